//! What Cluster API cannot express.

use ichor_kubevirt::config::{KubeVirt, Objects};
use ichor_spec::provider::{Report, Who, dns_form};
use ichor_spec::rules::INVALID_VALUE;
use ichor_spec::{Bindings, Cluster, NodeSpec};
use ichor_talos_config::{Config, Role, Secrets};
use ichor_yaml::{Diagnostic, Findings, Node};

use crate::config::rules::{
    ADDRESS_UNREPORTED, CONTRACT_UNRELEASED, INEXPRESSIBLE, PER_NODE, SECRET_IN_PATCH, UNREACHABLE,
};
use crate::config::{self, Capi, NEWEST_CONTRACT};

/// Leaves room in a host name for a template's hash and a machine's random suffix.
const LONGEST_STEM: usize = 48;

pub(super) fn check(cluster: &Cluster, pools: &Node, report: &Report) {
    let Some(options) = cluster.provider.config::<Capi>() else { return };
    let refuse = |finding| report.refuse(finding, None);
    let name = &cluster.recipe.base.cluster_name;
    let plain = dns_form(&cluster.name);
    if plain != cluster.name || !plain.starts_with(|first: char| first.is_ascii_lowercase()) {
        let finding =
            INVALID_VALUE.finding("the cluster's name is not valid for a Cluster and its Service").at(name, "");
        refuse(finding.help("start with a letter, and use only lower-case letters, digits and `-`"));
    }
    if cluster.talos.contract > NEWEST_CONTRACT {
        let message =
            format!("ichor knows no release of the bootstrap provider for contract {}", cluster.talos.contract);
        let help = format!("check that yours supports it, or write `talos.contract: {NEWEST_CONTRACT}`");
        report.add(CONTRACT_UNRELEASED.finding(message).help(help), None);
    }
    let all = config::pools(cluster);
    for (index, (node, _)) in all.iter().enumerate() {
        let place = pools.as_map().and_then(|pools| pools.key(&node.pool)).and_then(|key| key.span.clone());
        if index > 0 && node.role == Role::ControlPlane {
            let finding = INEXPRESSIBLE.finding("the control planes are in more than one pool").at(place.clone(), "");
            refuse(finding.help("put them all in one pool"));
        }
        if config::stem(&cluster.name, &node.pool).len() > LONGEST_STEM {
            let finding =
                INVALID_VALUE.finding("the names of this pool's machines would be too long").at(place.clone(), "");
            refuse(
                finding
                    .help(format!("keep the cluster's name and the pool's under {LONGEST_STEM} characters together")),
            );
        }
        let config = cluster.render(node, &Secrets::placeholder(), &Bindings::default()).config;
        one_machines_own(cluster, node, &config).into_iter().chain(marked_secrets(cluster, node)).for_each(refuse);
        let doubts = [apparent_secret(cluster, node), image(cluster, node), reach(cluster, options, node)];
        for finding in doubts.into_iter().flatten() {
            let finding = if finding.span().is_some() { finding } else { finding.at(place.clone(), "") };
            report.add(finding, Some(&Who::of(node)));
        }
    }
}

fn one_machines_own(cluster: &Cluster, node: &NodeSpec, config: &Config) -> Findings {
    let shared = |what: &str, written: &Node, help: &str| {
        PER_NODE.finding(format!("every machine of the pool would have this {what}")).at(written, "").help(help)
    };
    let named = config.hostname().filter(|it| it.value != node.name.as_str());
    let mut found: Findings = named.map(|it| shared("host name", &it.node, "remove it")).into_iter().collect();
    // On the pod network, the KubeVirt checks already report a static address.
    let fixed = config.static_addresses().into_iter().take(1).filter(|_| !cluster.provider.is_on_pod_network());
    found.extend(fixed.map(|it| shared("address", &it.node, "let the network's DHCP or IPAM assign addresses")));
    found.extend(node.recipe.hardware.iter().map(|it| shared("hardware address", it, "remove it")));
    found
}

fn first_secret<'a>(documents: impl IntoIterator<Item = &'a Node>, counts: impl Fn(&Node) -> bool) -> Option<&'a Node> {
    let mut first = None;
    for document in documents {
        document.visit(&mut |node| first = first.or((node.secret && counts(node)).then_some(node)));
    }
    first
}

fn exposed(secret: &Node) -> Diagnostic {
    SECRET_IN_PATCH.finding("this secret would be stored in plain text in the management cluster").at(secret, "")
}

/// Secrets that came from an encrypted file, or from a secret variable. There is one finding for each patch.
fn marked_secrets(cluster: &Cluster, node: &NodeSpec) -> Findings {
    let mut own = config::own_documents(cluster, node, &Bindings::default());
    let base = &cluster.recipe.base;
    own.extend([&base.cluster_name, &base.endpoint].into_iter().chain(&base.dns_domain).cloned());
    own.extend(base.pod_subnets.iter().chain(&base.service_subnets).cloned());
    let patches = node.recipe.patches.iter().map(|patch| patch.documents()).chain([&own[..]]);
    let help = "if it is not secret, move it to an unencrypted file; otherwise deliver it another way, or use \
        `provider: kubevirt`";
    patches.filter_map(|documents| first_secret(documents, |_| true)).map(|it| exposed(it).help(help)).collect()
}

/// A value that is written in plain text, and looks like a secret by its field or by its form.
fn apparent_secret(cluster: &Cluster, node: &NodeSpec) -> Option<Diagnostic> {
    if !marked_secrets(cluster, node).is_empty() {
        return None;
    }
    let help =
        "deliver it another way, or use `provider: kubevirt`; if it is not secret, add `waive: [capi-secret-in-patch]`";
    // The spec's own keys, such as `annotations`, are sent as patches too.
    let mut own = config::own_documents(cluster, node, &Bindings::default());
    own.iter_mut().for_each(ichor_talos_config::mark_secrets);
    let shared_vm_patches = cluster.provider.config_or_base::<KubeVirt>().into_iter().flat_map(|host| &host.vm_patches);
    for patch in shared_vm_patches.chain(node.vm.iter().flat_map(|vm| &vm.patches)) {
        let mut patch = ichor_yaml::parse_str("vmPatches", &patch.to_string()).unwrap_or_else(|_| Node::null());
        ichor_secrecy::mark(&mut patch);
        own.push(patch);
    }
    if let Some(secret) = first_secret(&own, |_| true) {
        return Some(exposed(secret).help(help));
    }
    let mut unpatched = node.clone();
    unpatched.recipe.patches.clear();
    let mut config = cluster.render(&unpatched, &Secrets::placeholder(), &Bindings::default()).config;
    let mut generated = Vec::new();
    for document in config.documents() {
        document.visit(&mut |node| generated.extend(node.secret.then(|| node.clone())));
    }
    // Checked after each patch, since a secret that a later patch removes is still sent.
    node.recipe.patches.iter().find_map(|patch| {
        config.apply(patch, &mut Findings::new());
        let secret = first_secret(config.documents(), |secret| !generated.contains(secret))?;
        Some(exposed(secret).help(help))
    })
}

/// An Image Factory's file names start with the platform.
fn image(cluster: &Cluster, node: &NodeSpec) -> Option<Diagnostic> {
    let source = cluster.boot_source(node).filter(|source| !source.is_iso)?.to_string();
    let platform = ["metal", "nocloud"].into_iter().find(|it| {
        source.rsplit('/').next().and_then(|file| file.strip_prefix(it)).is_some_and(|rest| rest.starts_with('-'))
    })?;
    let finding =
        INEXPRESSIBLE.finding(format!("a {platform} image cannot read the config drive that Cluster API provides"));
    Some(finding.help("give `image.source` an openstack image, or remove it"))
}

fn reach(cluster: &Cluster, options: &Capi, node: &NodeSpec) -> Option<Diagnostic> {
    let machine = Objects::of(cluster)?.template(node);
    let has = |list: &str, keys: &[&str]| {
        let mut items = machine.items(&format!("/spec/template/spec/{list}")).iter();
        items.any(|item| keys.iter().any(|key| item.get(key).is_some()))
    };
    if has("volumes", &["cloudInitNoCloud", "cloudInitConfigDrive"]) {
        let finding = INEXPRESSIBLE.finding("a VM patch adds a cloud-init volume, which hides the one with the config");
        return Some(finding.help("remove it from `vmPatches`"));
    }
    if node.role != Role::ControlPlane {
        return None;
    }
    if has("domain/devices/interfaces", &["masquerade"]) {
        let finding = UNREACHABLE
            .finding("with masquerade, a node's certificate lacks the address that the controller connects to");
        return Some(finding.help("use `network: bridge`, which is the default"));
    }
    // The extensions of a schematic that is given by its ID are unknown.
    let lacks_agent = node.image.schematic.as_ref().is_some_and(|it| !it.canonical().contains("qemu-guest-agent"));
    (!options.host.network.is_pod() && lacks_agent).then(|| {
        ADDRESS_UNREPORTED.finding("the machines are on a Multus network, and have no guest agent").help(
            "add `image: {extensions: [qemu-guest-agent]}`; if the network has IPAM, add `waive: \
             [capi-address-unreported]`",
        )
    })
}
