//! One node, from its own keys and those that it inherits.

use std::rc::Rc;
use std::sync::Arc;

use ichor_talos_config::settings::{Addressing, Forms, NODE_ANNOTATIONS};
use ichor_talos_config::{Config, DiskAttributes, DiskSelector, Legacy, Minor, Platform, Release, Role};
use ichor_yaml::{Findings, Map, Node};

use super::link::Wiring;
use super::patches::Decoded;
use super::{Shared, Stated, extra_links, image, items, link, parsed, vm, volumes, waivers};
use crate::keys::NODE;
use crate::model::{Auto, NodeSpec};
use crate::names::{Host, NodeName};
use crate::provider::{Lifecycle, Unusable};
use crate::render::NodeRecipe;
use crate::report::Who;
use crate::rules::{ADDRESS_MISSING, INVALID_VALUE, NEEDS_NEWER_TALOS, NO_EFFECT};
use crate::variables::{Scope, uses_variables};
use crate::vm::SYSTEM_DISK;

/// A node as its pool gives it.
pub(super) struct Member<'a> {
    pub(super) name: NodeName,
    pub(super) written: &'a Node,
    pub(super) pool: &'a Node,
    pub(super) role: Role,
    pub(super) pool_keys: &'a Node,
    pub(super) keys: &'a Node,
}

pub(super) fn read(member: &Member<'_>, shared: &Shared<'_>, pool: &Scope<'_>) -> (NodeSpec, Stated) {
    let layers = [&shared.defaults, member.pool_keys, member.keys];
    let or_empty = |value: Option<Node>| value.unwrap_or_else(|| Map::new().into());
    let name = Node::from(member.name.as_str()).derived_from(member.written);
    let who = Who { name: member.name.clone(), span: name.span.clone() };

    // Each `node.*` variable is defined only once its value is known, so that no value can depend on itself.
    let mut scope = pool.nested(member.keys.as_map().and_then(|keys| keys.get("vars")), Some(who));
    let is_nameless = shared.provider.lifecycle() == Lifecycle::Delegated;
    scope.learn("name", if is_nameless { Node::null() } else { name.clone() });
    scope.learn("role", member.role.to_string().into());
    scope.learn("pool", member.pool.shown().as_ref().into());
    let mut addresses: Vec<Node> =
        items(scope.settle(&layers, NODE, "address").as_ref()).iter().map(canonical).collect();
    if !shared.provider.takes_addresses_from_spec() {
        if let Some(address) = addresses.first() {
            shared.provider.report_unusable(Unusable::Address, address, &scope);
        }
        addresses = vec![name.clone()];
    }
    for address in addresses.iter().take(1) {
        scope.learn("address", if is_nameless { Node::null() } else { address.clone() });
    }
    let auto = auto(&or_empty(scope.settle(&layers, NODE, "auto")));
    let image_keys = or_empty(scope.settle(&layers, NODE, "image"));
    let is_virtual = shared.provider.lifecycle() != Lifecycle::Preexisting;
    let source = image_keys
        .get("source")
        .filter(|_| is_virtual)
        .and_then(|it| vm::source(it, shared.files.folder_of(it), &scope));
    let boots_iso = source.as_ref().is_some_and(|source| source.is_iso);
    let platform = if boots_iso { Platform::Metal } else { shared.provider.capabilities().platform };
    let (image, installer) = image::read(&image_keys, auto.installer, platform, shared, &scope);
    scope.learn("installer", installer.clone());
    scope.learn("talos.version", image.version.to_string().into());

    let (scope, talos) = (&scope, image.version.minor());
    let setting = |key| scope.settle(&layers, NODE, key);
    let entries = |key| setting(key).filter(|value| value.as_map().is_some_and(|map| !map.is_empty()));
    report_idle_keys(setting, &image_keys, shared, scope);
    ["labels", "annotations"].into_iter().for_each(|key| report_idle_nulls(&layers, key, scope));

    let lists: Vec<&Node> = layers.iter().filter_map(|layer| layer.as_map()?.get("patches")).collect();
    let waivers = waivers(setting("waive").as_ref(), scope);
    let release = Release::from(&image.version)
        .waiving(|rule| waivers.contains(&rule.code) || shared.waivers.contains(&rule.code));
    let mut patches = shared.patches.of(&lists, release, scope);
    patches.extend(shared.patches.of(shared.final_patches.as_slice(), release, scope));
    let patched = patched_alone(&patches, member.role, shared);
    let statics = patched.static_addresses();
    let from_patch = statics.first().map(|first| Node::from(first.value.addr().to_string()).derived_from(&first.node));
    let dialled = addresses.first().cloned().or(from_patch).unwrap_or_else(|| {
        missing_address(&name, scope);
        name.clone()
    });

    let link_keys = entries("link");
    let extra_link_keys = entries("links");
    let is_wired = auto.link || link_keys.is_some() || extra_link_keys.is_some();
    let link_keys = or_empty(link_keys);
    let link = link::read(&link_keys, talos, scope);
    let spare_vip = shared.network.spare_vip.as_ref().filter(|_| patched.vips().is_empty());
    let vip = shared.network.vip.as_ref().or(spare_vip).filter(|_| member.role == Role::ControlPlane);
    let wiring =
        Wiring { keys: &link_keys, link: &link, addresses: &addresses, dialled: &dialled, vip, patched: &patched };
    let mut addressing = if is_wired { wiring.addressing(shared.network, scope) } else { Addressing::default() };
    if shared.provider.capabilities().tags_vlan {
        addressing.vlan = None;
    }
    addressing.extra_links = extra_links::read(extra_link_keys.as_ref(), &link, &addresses, scope);
    let subnets = shared.network.subnets.iter().map(|subnet| subnet.net).chain(statics.iter().map(|it| it.value));
    let own = if addresses.is_empty() { std::slice::from_ref(&dialled) } else { &addresses };
    let (pins_kubelet, pins_etcd) = (patches.iter().any(|it| it.pins_kubelet), patches.iter().any(|it| it.pins_etcd));
    let node_subnets = match pins_kubelet && (pins_etcd || member.role == Role::Worker) {
        true => Vec::new(),
        false => extra_links::node_subnets(&addressing.extra_links, own, &subnets.collect::<Vec<_>>(), scope),
    };
    let [kubelet_subnets, etcd_subnets] =
        [pins_kubelet, pins_etcd].map(|is_patched| if is_patched { Vec::new() } else { node_subnets.clone() });
    let from_keys = addressing.addresses.iter().filter_map(parsed);

    let disk = setting("installDisk").or_else(|| (is_virtual && auto.install_disk).then(|| SYSTEM_DISK.into()));
    let disk_is_patched = patched.install_disk().is_some();
    let (fingerprint, uuid) = (setting("fingerprint"), setting("uuid"));
    let mut boot_address = setting("bootAddress");
    if shared.provider.is_on_pod_network()
        && let Some(written) = boot_address.take()
    {
        shared.provider.report_unusable(Unusable::BootAddress, &written, scope);
    }
    let macs = link_keys.get("mac").into_iter().chain(items(link_keys.at("bond.macs")));
    // Several VLANs may name the same interface.
    let interfaces = extra_link_keys.iter().flat_map(Node::entries).filter(|(_, keys)| keys.get("vlan").is_none());
    let macs = macs.chain(interfaces.filter_map(|(_, keys)| keys.get("mac")));
    let vm_patches = vm_patches(setting("vmPatches").as_ref(), shared, scope);
    let vm = is_virtual.then(|| vm::read(member, shared, setting, source, vm_patches, scope));
    let node = NodeSpec {
        name: member.name.clone(),
        pool: member.pool.shown().into_owned(),
        role: member.role,
        address: parsed(&dialled).unwrap_or_else(|| Host::Name(member.name.to_string())),
        addresses: from_keys.chain(statics.iter().map(|address| address.value)).collect(),
        boot_address: boot_address.as_ref().and_then(parsed),
        fingerprint: fingerprint.as_ref().and_then(parsed),
        is_out_of_service: setting("maintenance").and_then(|value| value.as_bool()).unwrap_or(false),
        uuid: uuid
            .as_ref()
            .and_then(Node::as_str)
            .map(str::to_ascii_lowercase)
            .or(vm.as_ref().map(|vm| vm.uuid.clone())),
        image,
        install_disk: disk
            .as_ref()
            .and_then(|disk| disk_selector(disk, "installDisk", scope))
            .filter(|_| !disk_is_patched),
        link,
        volumes: volumes::read(setting("volumes").as_ref(), talos, scope),
        auto,
        rollout: super::rollout::read(member, setting("gates").as_ref(), scope),
        vm,
        span: name.span.clone(),
        waivers,
        recipe: NodeRecipe {
            name,
            address: dialled,
            boot_address,
            hardware: macs.cloned().chain(fingerprint).chain(uuid).collect(),
            addressing,
            kubelet_subnets,
            etcd_subnets,
            encryption_keys: volumes::encryption_keys(setting("encryption").as_ref(), scope),
            forms: Forms::of(&patched),
            installer,
            install_disk: disk,
            disk_is_patched,
            nameservers_are_patched: patched.names_nameservers(),
            labels: entries("labels"),
            annotations: entries("annotations").filter(|annotations| takes_annotations(annotations, talos, scope)),
            taints: entries("taints"),
            patches: patches.iter().map(|decoded| Arc::clone(&decoded.patch)).collect(),
            written: patches.iter().map(|decoded| decoded.written()).collect(),
            legacy: Legacy::default(),
        },
    };
    let stated = (member.role == Role::ControlPlane).then(|| Stated {
        endpoint: patched.endpoint().map(|endpoint| endpoint.node),
        vip: patched.vips().into_iter().next().map(|vip| vip.node),
        scheduling: patches.iter().any(|decoded| decoded.states_scheduling),
    });
    (node, stated.unwrap_or_default())
}

/// Warns of keys that this provider has no use for.
fn report_idle_keys(
    setting: impl Fn(&'static str) -> Option<Node>,
    image: &Node,
    shared: &Shared<'_>,
    scope: &Scope<'_>,
) {
    let report = |key: &str, value: Node| report_no_effect(key, &value, shared, scope);
    if shared.provider.lifecycle() == Lifecycle::Preexisting && !scope.report.is_damaged(&["provider"]) {
        for key in ["cpus", "memory", "disk", "dataDisks"] {
            setting(key).into_iter().for_each(|value| report(key, value));
        }
        image.get("source").into_iter().for_each(|value| report("image.source", value.clone()));
    }
    if !shared.provider.capabilities().chooses_host && !scope.report.is_damaged(&["provider"]) {
        setting("hosts").into_iter().for_each(|value| report("hosts", value));
    }
    if shared.provider.lifecycle() != Lifecycle::Preexisting {
        image.get("platform").into_iter().for_each(|value| report("image.platform", value.clone()));
    }
}

fn vm_patches(written: Option<&Node>, shared: &Shared<'_>, scope: &Scope<'_>) -> Vec<serde_json::Value> {
    let patches = shared.provider.read_vm_patches(written, shared.files, scope);
    if let (None, Some(written)) = (&patches, written) {
        report_no_effect("vmPatches", written, shared, scope);
    }
    patches.unwrap_or_default()
}

fn report_no_effect(key: &str, written: &Node, shared: &Shared<'_>, scope: &Scope<'_>) {
    let finding = NO_EFFECT.finding(format!("`{key}` has no effect on {}", shared.provider));
    scope.add(finding.at(written, "").help("remove it"));
}

/// A label with no value is null, which removes an inherited label instead of adding an empty one.
fn report_idle_nulls(layers: &[&Node], key: &str, scope: &Scope<'_>) {
    let maps: Vec<&Node> = layers.iter().filter_map(|layer| layer.get(key)).collect();
    for (depth, map) in maps.iter().enumerate() {
        let may_be_inherited = |name: &str| maps[..depth].iter().any(|it| it.get(name).is_some() || uses_variables(it));
        for (name, _) in map.entries().filter(|(name, value)| value.is_null() && !may_be_inherited(name.spelling())) {
            let finding = NO_EFFECT.finding(format!("`{}` has no value, so it is left out", name.shown())).at(name, "");
            scope.add(finding.help(
                "for an empty value, write `\"\"`; to remove one of Talos's own, use `$patch: delete` in a patch",
            ));
        }
    }
}

/// The config that the patches produce by themselves, without any of the spec's keys.
fn patched_alone(patches: &[Rc<Decoded>], role: Role, shared: &Shared<'_>) -> Config {
    let mut config = shared.blank[usize::from(role == Role::Worker)].clone();
    // A patch may fail here only because it needs something that a key adds. Real errors are reported when the node is
    // rendered.
    let bearing = patches.iter().filter(|decoded| decoded.bears_on_keys);
    bearing.for_each(|decoded| config.apply(&decoded.patch, &mut Findings::new()));
    config
}

fn canonical(address: &Node) -> Node {
    parsed::<Host>(address).map_or_else(|| address.clone(), |host| Node::from(host.to_string()).derived_from(address))
}

fn auto(keys: &Node) -> Auto {
    let is_on = |key| keys.get(key).and_then(Node::as_bool).unwrap_or(true);
    Auto {
        hostname: is_on("hostname"),
        cert_sans: is_on("certSANs"),
        installer: is_on("installer"),
        link: is_on("link"),
        install_disk: is_on("installDisk"),
    }
}

fn missing_address(name: &Node, scope: &Scope<'_>) {
    if !scope.report.is_damaged(&["address", "firstAddress", "subnet", "network", "provider", "role", "patches"]) {
        let finding = ADDRESS_MISSING.finding(format!("{} has no address", name.shown())).at(name, "");
        scope.add(finding.help("add `address`, with the node's static address or the one that DHCP gives it"));
    }
}

/// `key` is the key whose value `disk` is.
pub(super) fn disk_selector(disk: &Node, key: &str, scope: &Scope<'_>) -> Option<DiskSelector> {
    if let Some(path) = disk.as_str() {
        return Some(DiskSelector::Path(path.to_owned()));
    }
    let attributes = DiskAttributes::from_yaml(disk).filter(|attributes| *attributes != DiskAttributes::default());
    let keys: Vec<_> = NODE.key("installDisk")?.shape.keys().map(|key| key.name).collect();
    if attributes.is_none() && !scope.report.is_damaged(&keys) {
        let finding = INVALID_VALUE.finding(format!("`{key}` would match every disk")).at(disk, "");
        scope.refuse(
            finding.help("select one disk, as in `{serial: S4EVNX0R}`; `ichor discover` lists a machine's disks"),
        );
    }
    attributes.map(DiskSelector::Attributes)
}

fn takes_annotations(annotations: &Node, talos: Minor, scope: &Scope<'_>) -> bool {
    if talos < NODE_ANNOTATIONS {
        let finding =
            NEEDS_NEWER_TALOS.finding(format!("Talos {talos} does not support node annotations")).at(annotations, "");
        scope.add(finding.help(format!("run {NODE_ANNOTATIONS} or newer, or use `kubectl annotate`")));
    }
    talos >= NODE_ANNOTATIONS
}
