//! What the token must be allowed, and the `pveum` lines that allow it.

use std::collections::{BTreeMap, BTreeSet};

use ichor_spec::{Cluster, NodeSpec};
use ichor_yaml::Diagnostic;

use super::{Datacenter, PlanContext, placement};
use crate::config::Proxmox;
use crate::rules::PRIVILEGES;
use crate::vm::{Image, Wanted};

/// A role's name, and its privileges.
type Role = (&'static str, &'static [&'static str]);

const VMS: Role = (
    "IchorVM",
    &[
        "VM.Allocate",
        "VM.Audit",
        "VM.PowerMgmt",
        "VM.Config.CDROM",
        "VM.Config.CPU",
        "VM.Config.Disk",
        "VM.Config.HWType",
        "VM.Config.Memory",
        "VM.Config.Network",
        "VM.Config.Options",
        "Pool.Audit",
    ],
);
const DISKS: Role = ("IchorDisks", &["Datastore.AllocateSpace", "Datastore.Audit"]);
const IMAGES: Role = ("IchorImages", &["Datastore.AllocateTemplate", "Datastore.Audit"]);
const NETWORK: Role = ("IchorNetwork", &["SDN.Use"]);
const DEVICE: Role = ("IchorDevice", &["Mapping.Use"]);
const START_ORDER: Role = ("IchorStartOrder", &["Sys.Modify"]);
const DOWNLOAD: Role = ("IchorDownload", &["Sys.AccessNetwork"]);
/// Without it, a host's memory is hidden.
const HOSTS: Role = ("IchorHosts", &["Sys.Audit"]);

/// A role that is needed at a path.
type Need = (String, Role);

pub(crate) fn vm_path(options: &Proxmox) -> String {
    options.pool.as_ref().map_or_else(|| "/vms".to_owned(), |pool| format!("/pool/{pool}"))
}

/// Every path that a check may look at.
pub(crate) fn paths(cluster: &Cluster, options: &Proxmox, hosts: &[String]) -> BTreeSet<String> {
    let needs = to_create(cluster, options, &Datacenter::default(), cluster.nodes.iter());
    needs.into_iter().map(|(path, _)| path).chain(hosts.iter().map(|host| format!("/nodes/{host}"))).collect()
}

fn to_create<'a>(
    cluster: &Cluster,
    options: &Proxmox,
    datacenter: &Datacenter,
    nodes: impl Iterator<Item = &'a NodeSpec>,
) -> BTreeSet<Need> {
    let mut needs = BTreeSet::from([
        (vm_path(options), VMS),
        (format!("/storage/{}", options.storage), DISKS),
        (format!("/storage/{}", options.image_storage), IMAGES),
    ]);
    let bridges = || datacenter.hosts.iter().flat_map(|host| &host.bridges);
    for wanted in nodes.filter_map(|node| Wanted::of(cluster, node)) {
        // A VNet's path has its zone in it, which the token cannot look up. It is listed only if the token has access.
        for (bridge, vlan) in wanted.bridges().filter(|(name, _)| !bridges().any(|it| it.is_vnet && it.name == *name)) {
            let vlan = vlan.map(|vlan| format!("/{vlan}")).unwrap_or_default();
            needs.insert((format!("/sdn/zones/localnetwork/{bridge}{vlan}"), NETWORK));
        }
        if wanted.options.contains_key("startup") {
            needs.insert(("/".to_owned(), START_ORDER));
        }
        for (family, kind) in [("hostpci", "pci"), ("usb", "usb")] {
            for device in wanted.properties_of(family) {
                needs.extend(device.get("mapping").map(|name| (format!("/mapping/{kind}/{name}"), DEVICE)));
            }
        }
    }
    needs
}

fn lacking<'a>(datacenter: &Datacenter, (path, (_, privileges)): &'a Need) -> Vec<&'a str> {
    let has = |privilege: &str| datacenter.privileges.get(path).is_some_and(|own| own.contains(privilege));
    let is_needed = |privilege: &str| privilege != "Pool.Audit" || path.starts_with("/pool/");
    privileges.iter().copied().filter(|privilege| is_needed(privilege) && !has(privilege)).collect()
}

fn on_each_host(datacenter: &Datacenter, role: Role) -> impl Iterator<Item = Need> {
    datacenter.hosts.iter().map(move |host| (format!("/nodes/{}", host.name), role))
}

/// The error for a token that cannot see the cluster's VMs. It lists all that a first `up` needs.
pub(crate) fn missing_to_see(cluster: &Cluster, options: &Proxmox, datacenter: &Datacenter) -> Option<Diagnostic> {
    if !lacking(datacenter, &(vm_path(options), VMS)).iter().any(|privilege| privilege.ends_with(".Audit")) {
        return None;
    }
    let mut needs = to_create(cluster, options, datacenter, cluster.nodes.iter());
    needs.extend(on_each_host(datacenter, DOWNLOAD).chain(on_each_host(datacenter, HOSTS)));
    finding(options, datacenter, needs)
}

pub(super) fn missing_to_change(cx: &PlanContext<'_>) -> Option<Diagnostic> {
    finding(cx.options, cx.datacenter, [(vm_path(cx.options), VMS)].into())
}

/// A storage or a bridge that the token may not use looks absent, so this comes before the hosts are checked.
pub(super) fn missing_to_create(cx: &PlanContext<'_>) -> Option<Diagnostic> {
    let nodes: Vec<&NodeSpec> =
        cx.run.selected().filter(|node| cx.needs_system_disk(node) || cx.changes_hardware(node)).collect();
    if nodes.is_empty() {
        return None;
    }
    let mut needs = to_create(cx.cluster, cx.options, cx.datacenter, nodes.iter().copied());
    for node in nodes.into_iter().filter(|node| cx.needs_system_disk(node)) {
        let Some(image) = Image::of(cx.cluster, node).filter(|image| image.download().is_some()) else { continue };
        let hosts = cx.datacenter.hosts.iter().filter(|host| placement::allows(cx, node, &host.name));
        for host in hosts.filter(|host| host.failure.is_none() && image.among(&host.images).is_none()) {
            needs.insert((format!("/nodes/{}", host.name), DOWNLOAD));
        }
    }
    finding(cx.options, cx.datacenter, needs)
}

pub(super) fn missing_to_audit(cx: &PlanContext<'_>, host: &str) -> Option<String> {
    let need = (format!("/nodes/{host}"), HOSTS);
    (!lacking(cx.datacenter, &need).is_empty()).then(|| commands(cx.options, false, &[("/nodes".to_owned(), HOSTS)]))
}

fn finding(options: &Proxmox, datacenter: &Datacenter, needs: BTreeSet<Need>) -> Option<Diagnostic> {
    let unmet: Vec<Need> = needs.into_iter().filter(|need| !lacking(datacenter, need).is_empty()).collect();
    let first = unmet.first()?;
    let what = match unmet.len() {
        1 => format!("{} on {}", lacking(datacenter, first).join(", "), first.0),
        _ => {
            let paths: BTreeSet<&str> = unmet.iter().map(|(path, _)| path.as_str()).collect();
            format!("privileges on {}", Vec::from_iter(paths).join(", "))
        }
    };
    let mut help = commands(options, datacenter.lacks_pool, &unmet);
    help += "\na role or pool that exists already is no problem; but check the names in the spec first, since a token cannot tell a misspelt one from one that it may not see";
    if unmet.iter().any(|(path, _)| path == "/vms") {
        help += "\nto give the token access to only this cluster's VMs instead, set `pool` to a resource pool";
    }
    if unmet.iter().any(|(_, role)| *role == START_ORDER) {
        help += "\nSys.Modify opens the datacenter's settings, and only `startup` needs it; prefer to set that option by hand";
    }
    if unmet.iter().any(|(_, role)| *role == NETWORK) {
        help += "\nfor an SDN VNet, write its zone in place of `localnetwork`";
    }
    Some(PRIVILEGES.finding(format!("the API token lacks {what}")).help(help))
}

fn commands(options: &Proxmox, lacks_pool: bool, needs: &[Need]) -> String {
    let Ok(token) = &options.token else { return String::new() };
    // Whatever follows `--tokens` is hidden as a secret, unless it is a variable.
    let mut lines = vec!["run this as root on a Proxmox host:".to_owned(), format!("  ID='{}'", token.id)];
    lines.extend(options.pool.iter().filter(|_| lacks_pool).map(|pool| format!("  pveum pool add {pool}")));
    let roles: BTreeMap<&str, &[&str]> = needs.iter().map(|(_, role)| *role).collect();
    for (name, privileges) in roles {
        lines.push(format!("  pveum role add {name} --privs {}", privileges.join(",")));
    }
    // A token has no more than its user, and root has everything.
    let user = if token.user() == "root@pam" { String::new() } else { format!(" --users '{}'", token.user()) };
    for (path, (role, _)) in needs {
        let is_plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.".contains(&byte));
        let path = if is_plain { path.clone() } else { format!("'{}'", path.replace('\'', r"'\''")) };
        lines.push(format!("  pveum acl modify {path} --roles {role}{user} --tokens \"$ID\""));
    }
    lines.join("\n")
}
