//! The kinds of resource that the stand-in has, each worked out afresh from the node's state.

use std::time::SystemTime;

use prost::Message;
use serde_json::json;

use super::spec::{Spec, free_form};
use super::{diagnosis, hardware};
use crate::kubernetes::manifests::workloads;
use crate::node::status;
use crate::pki::PemPair;
use crate::world::{NodeState, Stage, World};

/// Each resource's id and spec.
pub(super) type Listing = Vec<(String, Spec)>;

pub(super) struct Kind {
    pub(super) namespace: &'static str,
    pub(super) name: &'static str,
    /// The minor that brought it.
    pub(super) since: u32,
    pub(super) list: fn(&World, &NodeState) -> Listing,
}

pub(super) const MACHINE_CONFIG: &str = "MachineConfigs.config.talos.dev";
const KUBELET_SPEC: &str = "KubeletSpecs.kubernetes.talos.dev";

const fn kind(
    namespace: &'static str,
    name: &'static str,
    since: u32,
    list: fn(&World, &NodeState) -> Listing,
) -> Kind {
    Kind { namespace, name, since, list }
}

pub(super) static KINDS: &[Kind] = &[
    kind("cluster", "Members.cluster.talos.dev", 0, diagnosis::members),
    kind("config", MACHINE_CONFIG, 0, machine_configs),
    kind("controlplane", "Manifests.kubernetes.talos.dev", 0, manifests),
    kind("etcd", "EtcdMembers.etcd.talos.dev", 0, etcd_member),
    kind("hardware", "SystemInformations.hardware.talos.dev", 0, hardware::system_information),
    kind("k8s", KUBELET_SPEC, 0, kubelet_spec),
    kind("k8s", "Nodenames.kubernetes.talos.dev", 0, node_name),
    kind("k8s", "StaticPods.kubernetes.talos.dev", 0, static_pod_manifests),
    kind("k8s", "StaticPodStatuses.kubernetes.talos.dev", 0, static_pods),
    kind("meta", "ResourceDefinitions.meta.cosi.dev", 0, definitions),
    kind("network", "AddressStatuses.net.talos.dev", 0, hardware::addresses),
    kind("network", "HostnameStatuses.net.talos.dev", 0, hostname),
    kind("network", "LinkStatuses.net.talos.dev", 0, hardware::links),
    kind("network", "ResolverStatuses.net.talos.dev", 0, diagnosis::resolvers),
    kind("network", "TimeServerStatuses.net.talos.dev", 0, diagnosis::time_servers),
    kind("runtime", "BlockDevices.block.talos.dev", 7, hardware::block_devices),
    kind("runtime", "Diagnostics.runtime.talos.dev", 8, diagnosis::diagnostics),
    kind("runtime", "DiscoveredVolumes.block.talos.dev", 7, hardware::discovered_volumes),
    kind("runtime", "Disks.block.talos.dev", 8, hardware::disks),
    kind("runtime", "ExtensionStatuses.runtime.talos.dev", 0, extensions),
    kind("runtime", "MachineStatuses.runtime.talos.dev", 0, machine_status),
    kind("runtime", "SecurityStates.talos.dev", 0, hardware::security_state),
    kind("runtime", "Services.v1alpha1.talos.dev", 0, services),
    kind("runtime", "SystemDisks.block.talos.dev", 8, hardware::system_disk),
    kind("runtime", "TimeStatuses.v1alpha1.talos.dev", 0, time),
    kind("runtime", "Versions.runtime.talos.dev", 10, version),
    kind("runtime", "VolumeStatuses.block.talos.dev", 8, hardware::volumes),
    kind("secrets", "KubernetesRootSecrets.secrets.talos.dev", 0, kubernetes_root),
    kind("secrets", "OSRootSecrets.secrets.talos.dev", 0, talos_root),
];

/// talosctl resolves the names that people type through these.
fn definitions(_: &World, node: &NodeState) -> Listing {
    let definition = |kind: &Kind| {
        let plural = kind.name.split('.').next().unwrap_or_default();
        let singular = plural.strip_suffix("es").filter(|stem| stem.ends_with('s')).or(plural.strip_suffix('s'));
        let singular = singular.unwrap_or(plural);
        let short = [("LinkStatus", "links"), ("AddressStatus", "addresses"), ("ExtensionStatus", "extensions")];
        let short = short.into_iter().filter(|(of, _)| *of == singular).map(|(_, alias)| alias);
        let aliases: Vec<_> = [plural, singular].into_iter().chain(short).map(str::to_lowercase).collect();
        let spec = Spec::default()
            .text("type", 1, kind.name)
            .text("displayType", 2, singular)
            .text("defaultNamespace", 3, kind.namespace)
            .texts("aliases", 4, &aliases)
            .texts("allAliases", 5, &aliases);
        (kind.name.to_lowercase(), spec)
    };
    KINDS.iter().filter(|kind| kind.since <= node.minor()).map(definition).collect()
}

fn machine_configs(_: &World, node: &NodeState) -> Listing {
    let saved = node.saved.as_ref().filter(|_| node.minor() >= 10 && node.boot.has_saved);
    let slots = [("v1alpha1", node.boot.config.as_ref()), ("persistent", saved)];
    let entry = |(id, text): (&str, &String)| {
        // From 1.12 the YAML form is a string that holds the config.
        let yaml = if node.minor() >= 12 { format!("{}\n", json!(text)) } else { text.clone() };
        (id.into(), Spec::opaque(yaml, text.clone().into_bytes()))
    };
    slots.into_iter().filter_map(|(id, config)| Some((id, &config?.text))).map(entry).collect()
}

fn issuing_ca(id: &str, tag: u32, ca: &PemPair) -> (String, Spec) {
    let pair = Spec::default().text("crt", 1, &ca.certificate).text("key", 2, &ca.key);
    (id.into(), Spec::default().nested("issuingCA", tag, pair))
}

fn talos_root(_: &World, node: &NodeState) -> Listing {
    node.boot.config.iter().map(|config| issuing_ca("os", 1, &config.talos_ca())).collect()
}

fn kubernetes_root(_: &World, node: &NodeState) -> Listing {
    let configs = node.boot.config.iter().filter(|_| node.is_control_plane());
    configs.map(|config| issuing_ca("k8s", 7, &config.kubernetes_ca())).collect()
}

fn etcd_member(world: &World, node: &NodeState) -> Listing {
    let member = world.member(node).filter(|_| world.healthy_in(node).is_some());
    let entry = |id: u64| ("local".into(), Spec::default().text("memberID", 1, &format!("{id:016x}")));
    member.map(|member| entry(member.id)).into_iter().collect()
}

fn node_name(_: &World, node: &NodeState) -> Listing {
    let entry = |_| ("nodename".into(), Spec::default().text("nodename", 1, &node.node_name()));
    node.boot.config.iter().map(entry).collect()
}

/// When a resource last changed, for the kinds whose times tell a client something.
pub(super) fn changed(node: &NodeState, kind: &Kind) -> Option<SystemTime> {
    match kind.name {
        MACHINE_CONFIG => node.boot.config_changed,
        KUBELET_SPEC => node.boot.kubelet_service.spec.filter(|(version, _)| *version > 1).map(|(_, time)| time),
        _ => None,
    }
}

fn kubelet_spec(_: &World, node: &NodeState) -> Listing {
    let image = node.boot.config.as_ref().and_then(|config| config.image("kubelet"));
    let entry = |image: String| ("kubelet".into(), Spec::default().text("image", 1, &image));
    image.filter(|_| node.boot.kubelet_service.spec.is_some()).map(entry).into_iter().collect()
}

fn free_form_spec(value: &serde_json::Value) -> Spec {
    Spec::opaque(serde_saphyr::to_string(value).unwrap_or_default(), free_form(value).encode_to_vec())
}

fn static_pod_manifests(_: &World, node: &NodeState) -> Listing {
    let rendered = node.boot.static_pods.rendered.iter();
    rendered.map(|(name, manifest)| ((*name).to_owned(), free_form_spec(&manifest.pod(name)))).collect()
}

fn static_pods(_: &World, node: &NodeState) -> Listing {
    let reported = node.boot.static_pods.reported.iter();
    reported
        .map(|(name, status)| (format!("kube-system/{name}-{}", node.node_name()), free_form_spec(status)))
        .collect()
}

/// Inline manifests, and of all else that Talos renders, the objects that run pods.
fn manifests(world: &World, node: &NodeState) -> Listing {
    let Some(config) = node.boot.config.as_ref().filter(|_| node.is_control_plane()) else { return Vec::new() };
    let own = if world.runs_pods {
        crate::kubernetes::pods::manifests::all(config)
    } else {
        workloads(config).into_iter().map(|(id, object)| (id, vec![object])).collect()
    };
    let own = own.into_iter().map(|(id, objects)| (id.to_owned(), objects));
    let inline = config.inline_manifests().into_iter();
    let inline =
        inline.map(|(name, text)| (format!("99-{name}"), serde_saphyr::from_multiple(&text).unwrap_or_default()));
    let entry = |(id, objects): (String, Vec<serde_json::Value>)| {
        let as_field = |bytes| Spec::opaque(String::new(), bytes).proto;
        let mut spec = Spec::opaque(serde_saphyr::to_string(&objects).unwrap_or_default(), Vec::new());
        spec.proto = objects.iter().flat_map(|it| as_field(as_field(free_form(it).encode_to_vec()))).collect();
        (id, spec)
    };
    own.chain(inline).map(entry).collect()
}

/// Only a config names a machine, since DHCP gives no names here.
fn hostname(_: &World, node: &NodeState) -> Listing {
    if node.boot.config.is_none() {
        return Vec::new();
    }
    let fqdn = node.fqdn();
    let (hostname, domain) = fqdn.split_once('.').unwrap_or((&fqdn, ""));
    vec![("hostname".into(), Spec::default().text("hostname", 1, hostname).text("domainname", 2, domain))]
}

fn extensions(_: &World, node: &NodeState) -> Listing {
    let entry = |id: &String| {
        let metadata = Spec::default().text("name", 1, "schematic").text("version", 2, id);
        ("0".into(), Spec::default().text("image", 1, "0.sqsh").nested("metadata", 2, metadata))
    };
    node.boot.schematic.iter().map(entry).collect()
}

pub(super) fn stage_on_wire(stage: Stage) -> (&'static str, u64) {
    match stage {
        Stage::Off => ("unknown", 0),
        Stage::Booting => ("booting", 1),
        Stage::Installing => ("installing", 2),
        Stage::Maintenance => ("maintenance", 3),
        Stage::Running => ("running", 4),
        Stage::Rebooting => ("rebooting", 5),
        Stage::ShuttingDown => ("shutting down", 6),
        Stage::Resetting => ("resetting", 7),
        Stage::Upgrading => ("upgrading", 8),
    }
}

pub(super) fn readiness(world: &World, node: &NodeState) -> Spec {
    let unmet = status::unmet_conditions(world, node);
    let conditions = unmet.iter().map(|(name, reason)| Spec::default().text("name", 1, name).text("reason", 2, reason));
    Spec::default().flag("ready", 1, unmet.is_empty()).list("unmetConditions", 2, conditions)
}

fn machine_status(world: &World, node: &NodeState) -> Listing {
    let (name, number) = stage_on_wire(node.boot.stage);
    vec![(
        "machine".into(),
        Spec::default().named("stage", 1, name, number).nested("status", 2, readiness(world, node)),
    )]
}

fn services(world: &World, node: &NodeState) -> Listing {
    let entry = |service: status::Service| {
        let spec = Spec::default().flag("running", 1, true).flag("healthy", 2, service.healthy == Some(true));
        (service.id.into(), spec.flag("unknown", 3, service.healthy.is_none()))
    };
    status::services(world, node).into_iter().filter(|service| service.state == "Running").map(entry).collect()
}

fn time(_: &World, node: &NodeState) -> Listing {
    let disabled = node.boot.config.as_ref().is_some_and(|config| config.time_sync_disabled());
    let synced = node.boot.time_synced || node.boot.stage == Stage::Maintenance;
    vec![(
        "node".into(),
        Spec::default().flag("synced", 1, synced).number("epoch", 2, 0).flag("syncDisabled", 3, disabled),
    )]
}

fn version(_: &World, node: &NodeState) -> Listing {
    vec![("version".into(), Spec::default().text("name", 2, "Talos").text("version", 1, &node.boot.version))]
}
