//! The options of the providers that run on KubeVirt.

use ichor_spec::Provider;
use ichor_spec::provider::Shape::{Any, Choice, Formatted, List, Map, Section, Text, Variant};
use ichor_spec::provider::formats::{DOMAIN, Format, PATH, ensure};
use ichor_spec::provider::{Key, ProviderKind, check_dns_name};

pub static KIND: ProviderKind = ProviderKind {
    key: Key::new("kubevirt", Section(KUBEVIRT), "Virtual machines that ichor makes in a Kubernetes cluster."),
    read: |keys| Provider::new(super::read::options(keys.options, keys.files, keys.scope)),
    rules: &[super::RULES, crate::plan::rules::RULES, crate::io::host::RULES, ichor_doctor::pod_network::RULES],
};

static KUBEVIRT: &[Key] =
    &[KUBECONFIG, CONTEXT, NAMESPACE, STORAGE_CLASS, SERVICE_TYPE, NETWORK, NODE_SELECTOR, HOST_DOMAIN, VM_PATCHES];

pub const KUBECONFIG: Key =
    Key::new("kubeconfig", Formatted(&PATH), "The host cluster's kubeconfig. Default: the one that kubectl reads.");
pub const CONTEXT: Key = Key::new("context", Text, "The host cluster's context. Default: the current one.");
pub const NAMESPACE: Key =
    Key::new("namespace", Formatted(&LABEL), "Where the objects go; made if need be. Default: `default`.");
pub const STORAGE_CLASS: Key =
    Key::new("storageClass", Formatted(&DOMAIN), "For the image and the disks. Default: the host's default class.");
pub const SERVICE_TYPE: Key = Key::new(
    "serviceType",
    Choice(&["ClusterIP", "NodePort", "LoadBalancer"]),
    "Of the control planes' Service. Default: `ClusterIP`.",
);
pub const NETWORK: Key =
    Key::new("network", Variant(BINDINGS), "What the machines are plugged into. Default: `bridge`.");
pub const NODE_SELECTOR: Key =
    Key::new("nodeSelector", Map(&Text), "Labels of the host nodes that may run the machines.");
pub const HOST_DOMAIN: Key =
    Key::new("hostDomain", Formatted(&DOMAIN), "The DNS domain of the host's Services. Default: `cluster.local`.");
pub const VM_PATCHES: Key =
    Key::new("vmPatches", List(&Any), "Patches for the VirtualMachine on KubeVirt: each inline, a file or a folder.");

static BINDINGS: &[Key] = &[
    Key::new("bridge", Section(&[]), "The pod network. A machine has its pod's address."),
    Key::new("masquerade", Section(&[]), "The pod network, behind NAT. Only for a cluster of one node."),
    Key::new("multus", Formatted(&ATTACHMENT), "A NetworkAttachmentDefinition, on which nodes have fixed addresses."),
];

pub static LABEL: Format =
    Format { what: "a name", check: |text| ensure(is_label(text), "use up to 63 lower-case letters, digits and `-`") };

static ATTACHMENT: Format = Format {
    what: "`NAME` or `NAMESPACE/NAME`",
    check: |text| {
        let (namespace, name) = text.split_once('/').unwrap_or(("default", text));
        let is_fit = is_label(namespace) && check_dns_name(name).is_ok();
        ensure(is_fit, "write one that `kubectl get network-attachment-definitions -A` lists")
    },
};

fn is_label(text: &str) -> bool {
    check_dns_name(text).is_ok() && !text.contains('.')
}
