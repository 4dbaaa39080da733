//! Converts existing machine configs to a spec that produces them: their secrets, and the fewest keys and patches.

pub(crate) mod bundle;
mod diff_to_patches;

use std::path::Path;

use ichor_spec::Host;
use ichor_talos_config::settings::KUBERNETES_DOCUMENTS;
use ichor_talos_config::{CONTRACTS, Config, DiskSelector, Minor, Role, Secrets, Version, compatibility};
use ichor_yaml::{Diagnostic, Map, Node, emit_inline, map};

use crate::configs::{self, Existing};
use crate::model::{Machine, Project, is_disk_key};
use crate::rules::{ASSUMED, SOURCE};
use crate::work::Work;
use crate::{image, write};

const TALOSCTL_INSTALLER: &str = "ghcr.io/siderolabs/installer";

pub(crate) fn read(work: &mut Work<'_>) -> Result<Project, Diagnostic> {
    let source = &work.request.source;
    let mut existing = configs::read(source, work.env, &mut work.found)?;
    if source.is_dir() {
        existing = with_talosconfig(existing, &source.join("talosconfig"));
    }
    project(existing, work)
}

/// A config that serves a whole role is given to each of that role's addresses in the talosconfig.
fn with_talosconfig(existing: Vec<Existing>, path: &Path) -> Vec<Existing> {
    let source = ichor_yaml::Source::read(path).ok();
    let talosconfig =
        source.and_then(|source| ichor_yaml::parse(&source).ok()?.into_iter().next()).unwrap_or_else(Node::null);
    let context = talosconfig.str_at("context").and_then(|name| talosconfig.get("contexts")?.get(name));
    let hosts = |key| {
        context
            .map_or(&[][..], |it| it.items_at(key))
            .iter()
            .filter_map(|it| it.spelling().trim_end_matches(":50000").parse::<Host>().ok())
    };
    let is_taken = |host: &Host| {
        existing.iter().any(|it| {
            it.config.static_addresses().iter().any(|own| Some(own.value.addr()) == host.ip())
                || it.config.vips().iter().any(|vip| Some(vip.value) == host.ip())
        })
    };
    let mut all = Vec::new();
    for one in &existing {
        let is_alone = existing
            .iter()
            .filter(|it| role(&it.config) == role(&one.config) && it.config.static_addresses().is_empty())
            .count()
            == 1;
        let mut hosts: Vec<Host> = match role(&one.config) {
            Role::ControlPlane => hosts("endpoints").collect(),
            Role::Worker => hosts("nodes").filter(|node| !hosts("endpoints").any(|it| it == *node)).collect(),
        };
        hosts.retain(|host| {
            one.is_generic() && is_alone && !is_taken(host) && !host.ip().is_some_and(|ip| ip.is_loopback())
        });
        all.extend(hosts.iter().map(|host| Existing { address: Some(host.to_string()), label: None, ..one.clone() }));
        all.extend(hosts.is_empty().then(|| one.clone()));
    }
    all
}

fn role(config: &Config) -> Role {
    config.role().map_or(Role::Worker, |role| role.value)
}

pub(crate) fn project(mut existing: Vec<Existing>, work: &mut Work<'_>) -> Result<Project, Diagnostic> {
    existing.sort_by_key(|it| role(&it.config));
    let secrets = bundle::recover(&existing).map_err(|mut found| found.remove(0))?;
    let first = &existing[0];
    if let Some(other) = existing.iter().find(|it| it.config.at("machine.ca.crt") != first.config.at("machine.ca.crt"))
    {
        let finding = SOURCE.finding(format!(
            "{} and {} belong to different clusters",
            first.file.display(),
            other.file.display()
        ));
        return Err(finding.help("import one cluster's configs at a time"));
    }
    let lacks = |what| {
        SOURCE.finding(format!("{} has no {what}", first.file.display())).help("give the config as the node has it")
    };
    let name = first.config.cluster_name().ok_or_else(|| lacks("cluster name"))?.node;
    let mut project = Project::new(&name, write::SECRETS);
    let talos = talos_version(&existing, work);
    let images = first.config.kubernetes_images();
    let kubernetes =
        [images.api_server, images.kubelet].into_iter().flatten().find_map(|image| tag(&image)).unwrap_or_else(|| {
            let usual = compatibility::newest_kubernetes(talos.minor());
            let finding = ASSUMED.finding(format!("no image has a Kubernetes version, so {usual} was assumed"));
            work.note(finding.help("set `kubernetes.version` to what the nodes run"));
            usual
        });
    project.head.set("talos.version", talos.to_string());
    project.head.set("talos.contract", "");
    project.head.set("kubernetes.version", kubernetes.to_string());
    project.head.set("kubernetes.endpoint", first.config.endpoint().ok_or_else(|| lacks("endpoint"))?.node);
    cluster_keys(&first.config, &mut project.head);
    if let Some((registry, _)) = first
        .config
        .installer()
        .as_ref()
        .filter(|it| is_from_factory(&it.value))
        .and_then(|it| it.value.split_once('/'))
    {
        image::set_factory(&mut project.head, registry);
    }

    // The contract is not written in a config. It is the one that leaves the least to patch, and of those the newest.
    let oldest =
        existing.iter().filter_map(|it| tag(&it.config.installer()?.value)).min().unwrap_or_else(|| talos.clone());
    let newest = talos
        .minor()
        .min(oldest.minor().max(*first.config.contracts().start()))
        .clamp(*CONTRACTS.start(), *CONTRACTS.end());
    let samples = [Some(first), existing.iter().find(|it| role(&it.config) == Role::Worker)];
    let mut weight = |contract: &Minor| {
        let head = with_contract(&project.head, *contract, &first.config);
        let patches = samples
            .iter()
            .flatten()
            .flat_map(|it| machine(it, "node".into(), &"".into(), &head, &secrets, work).patches);
        patches.flat_map(|patch| patch.documents).map(|document| emit_inline(&document).len()).sum::<usize>()
    };
    let contract =
        (CONTRACTS.start().minor..=newest.minor).rev().map(Minor::v1).min_by_key(&mut weight).unwrap_or(newest);
    project.head = with_contract(&project.head, contract, &first.config);

    for one in &existing {
        let (name, address) = identity(one, &existing, &project, work);
        project.machines.push(machine(one, name, &address, &project.head, &secrets, work));
    }
    project.secrets = Some(secrets);
    Ok(project)
}

fn tag(image: &str) -> Option<Version> {
    let tag = image.split('@').next()?.rsplit_once(':')?.1;
    tag.trim_end_matches("-fat").trim_end_matches("-slim").parse().ok()
}

fn is_from_factory(installer: &str) -> bool {
    installer
        .rsplit('/')
        .next()
        .and_then(|name| name.split(':').next())
        .is_some_and(ichor_talos_config::Schematic::is_id)
}

/// A config does not say what its node runs. Its installer does, unless the node was upgraded since.
fn talos_version(existing: &[Existing], work: &mut Work<'_>) -> Version {
    let least = *existing[0].config.contracts().start();
    let tagged = existing.iter().find_map(|it| tag(&it.config.installer()?.value));
    tagged.filter(|version| version.minor() >= least).unwrap_or_else(|| {
        let guess = Version::new(1, existing[0].config.contracts().end().minor, 0);
        let finding = ASSUMED.finding(format!("no installer has a Talos version, so {guess} was assumed"));
        work.note(finding.help("set `talos.version` to what `talosctl version` shows for the nodes"));
        guess
    })
}

fn cluster_keys(config: &Config, head: &mut Node) {
    for (key, subnets, usual) in [
        ("podSubnets", config.pod_subnets(), "10.244.0.0/16"),
        ("serviceSubnets", config.service_subnets(), "10.96.0.0/12"),
    ] {
        let is_usual = subnets.len() == 1 && subnets[0].node.spelling() == usual;
        if !is_usual && subnets.iter().all(|it| it.value == it.value.trunc()) {
            head.set(&format!("kubernetes.{key}"), Node::list(subnets.into_iter().map(|it| it.node)));
        }
    }
    if config.dns_domain().value != "cluster.local" {
        head.set("kubernetes.dnsDomain", config.dns_domain().node);
    }
    let is_old_key = config.at("cluster.allowSchedulingOnMasters").is_some()
        && config.at("cluster.allowSchedulingOnControlPlanes").is_none();
    head.set("kubernetes.scheduleOnControlPlanes", config.schedules_on_control_planes() && !is_old_key);
}

/// Also sets the API server's certSANs. An older contract adds the first of them automatically.
fn with_contract(head: &Node, contract: Minor, config: &Config) -> Node {
    let mut head = head.clone();
    head.set("talos.contract", contract.to_string());
    let in_document = config.of_kind("KubeAPIServerConfig").next().map(|it| it.items_at("certExtraSANs"));
    let names = in_document.or_else(|| config.at("cluster.apiServer.certSANs")?.as_list()).unwrap_or_default();
    let names = match names.split_first() {
        Some((first, rest))
            if contract < Minor::v1(12)
                && head.str_at("kubernetes.endpoint").is_some_and(|it| it.contains(first.spelling())) =>
        {
            rest
        }
        _ if contract < Minor::v1(12) => &[],
        _ => names,
    };
    if !names.is_empty() && names.iter().all(|name| name.spelling().trim_start_matches("*.").parse::<Host>().is_ok()) {
        head.set("kubernetes.certSANs", Node::list(names));
    }
    head
}

/// A node's name, and the address to connect to.
fn identity(one: &Existing, all: &[Existing], project: &Project, work: &mut Work<'_>) -> (String, Node) {
    let statics = one.config.static_addresses();
    // Most often the endpoint lies in the network by which the nodes are reached.
    let endpoint = one
        .config
        .endpoint()
        .and_then(|it| it.value.strip_prefix("https://")?.rsplit_once(':')?.0.parse::<Host>().ok());
    let near =
        statics.iter().find(|own| endpoint.as_ref().and_then(Host::ip).is_some_and(|ip| own.value.contains(&ip)));
    let address = one.address.clone().or_else(|| near.or(statics.first()).map(|own| own.value.addr().to_string()));
    let hostname = one.config.hostname().map(|it| it.value);
    let by_address =
        address.as_ref().map(|address| format!("{}-{}", role(&one.config), address.replace(['.', ':'], "-")));
    let wanted = hostname
        .clone()
        .or_else(|| one.label.clone().filter(|it| it.parse::<std::net::IpAddr>().is_err()))
        .or(by_address);
    let name = project.node_name(&wanted.unwrap_or_default(), &role(&one.config).to_string());
    let address = address.unwrap_or_else(|| {
        let is_only = role(&one.config) == Role::ControlPlane && all.iter().filter(|it| role(&it.config) == Role::ControlPlane).count() == 1;
        let is_vip = |host: &Host| one.config.vips().iter().any(|vip| Some(vip.value) == host.ip());
        let named = one.label.as_ref().and_then(|it| it.parse::<std::net::IpAddr>().ok()).map(Host::from);
        let guess = named.or(endpoint.filter(|host| is_only && !is_vip(host))).map_or_else(|| name.clone(), |host| host.to_string());
        let finding = ASSUMED.finding(format!("{} does not say where its node is, so ichor will connect to {name} at \
                                               {guess}", one.file.display()));
        work.note(finding.help("list each machine that has this config in the spec, with its `address`; or import what `talosctl get machineconfig -o yaml` prints"));
        guess
    });
    (name, address.into())
}

fn machine(
    one: &Existing,
    name: String,
    address: &Node,
    head: &Node,
    secrets: &Secrets,
    work: &mut Work<'_>,
) -> Machine {
    let config = &one.config;
    let mut machine = Machine::new(name, role(config), address);
    if config.hostname().is_none_or(|it| it.value != machine.name) {
        machine.settings.set("auto.hostname", false);
    }
    match config.install_disk().map(|disk| (disk.value, disk.node)) {
        Some((DiskSelector::Path(path), node)) if path.starts_with("/dev/") => {
            machine.settings.set("installDisk", node)
        }
        Some((DiskSelector::Attributes(_), node))
            if is_disk_key(&node) && config.at("machine.install.disk").is_none() =>
        {
            machine.settings.set("installDisk", node);
        }
        Some((DiskSelector::Cel(cel), _)) => {
            let path = cel
                .strip_prefix("disk.dev_path == \"")
                .and_then(|it| it.strip_suffix('"'))
                .filter(|it| !it.contains('"'));
            path.into_iter().for_each(|path| machine.settings.set("installDisk", path));
        }
        _ => {}
    }
    let talos: Version = head.str_at("talos.version").and_then(|it| it.parse().ok()).unwrap_or(Version::new(1, 0, 0));
    let contract = head.str_at("talos.contract").and_then(|it| it.parse::<Minor>().ok());
    let usual = |version: &Version| Node::from(format!("{TALOSCTL_INSTALLER}:{version}"));
    let installer = config.installer().map_or_else(|| usual(&talos), |it| it.node);
    let version = tag(installer.spelling()).filter(|it| Some(it.minor()) >= contract).unwrap_or_else(|| talos.clone());
    let mut keys = map! {};
    if installer == usual(&version) && version.minor() < Minor::v1(14) {
        machine.settings.set("auto.installer", false);
    } else {
        keys = image::keys(&installer, None, head, &version, work);
    }
    if version != talos {
        keys.set("version", version.to_string());
    }
    machine.settings.set("image", keys);
    work.variables.define("node.installer", installer);

    let base = |machine: &Machine, work: &Work<'_>| {
        machine.config_with(head, &work.variables, secrets, config.install_disk().is_some()).unwrap_or_default()
    };
    let plain = base(&machine, work);
    let node = config.of_kind("KubeNodeConfig").next();
    for (key, in_main) in [("labels", "machine.nodeLabels"), ("annotations", "machine.nodeAnnotations")] {
        let generated = plain.of_kind("KubeNodeConfig").next().map_or(plain.at(in_main), |it| it.get(key));
        let mut entries =
            node.map_or(config.at(in_main), |it| it.get(key)).and_then(Node::as_map).cloned().unwrap_or_else(Map::new);
        entries.retain(|name, value| generated.and_then(|it| it.get(name)) != Some(value));
        if !entries.is_empty() && node.is_some() == (contract >= Some(KUBERNETES_DOCUMENTS)) {
            machine.settings.set(key, entries);
        }
    }
    machine.patches = diff_to_patches::patches(&base(&machine, work), config);
    machine.expected = Some(config.clone());
    machine
}
