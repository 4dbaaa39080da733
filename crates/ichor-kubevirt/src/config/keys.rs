//! The options of the providers that run on KubeVirt.

use ichor_spec::Provider;
use ichor_spec::provider::Shape::{Any, Choice, Formatted, List, Map, Section, Text, Variant};
use ichor_spec::provider::formats::{DOMAIN, Format, PATH, ensure};
use ichor_spec::provider::{Key, ProviderKind, check_dns_name};

pub static KIND: ProviderKind = ProviderKind {
    key: Key::new(
        "kubevirt",
        Section(KUBEVIRT),
        "Virtual machines that ichor creates with KubeVirt in a Kubernetes cluster.",
    ),
    read: |keys| Provider::new(super::read::options(keys.options, keys.files, keys.scope)),
    rules: &[super::RULES, crate::plan::rules::RULES, crate::io::host::RULES, ichor_doctor::pod_network::RULES],
};

static KUBEVIRT: &[Key] =
    &[KUBECONFIG, CONTEXT, NAMESPACE, STORAGE_CLASS, SERVICE_TYPE, NETWORK, NODE_SELECTOR, HOST_DOMAIN, VM_PATCHES];

pub const KUBECONFIG: Key =
    Key::new("kubeconfig", Formatted(&PATH), "The host cluster's kubeconfig. Default: the one that kubectl reads.");
pub const CONTEXT: Key = Key::new("context", Text, "The host cluster's context. Default: the current one.");
pub const NAMESPACE: Key = Key::new(
    "namespace",
    Formatted(&LABEL),
    "The namespace for the cluster's objects. It is created if needed. Default: `default`.",
);
pub const STORAGE_CLASS: Key = Key::new(
    "storageClass",
    Formatted(&DOMAIN),
    "The storage class for the image and the disks. Default: the host cluster's default class.",
);
pub const SERVICE_TYPE: Key = Key::new(
    "serviceType",
    Choice(&["ClusterIP", "NodePort", "LoadBalancer"]),
    "The type of the control planes' Service. Default: `ClusterIP`.",
);
pub const NETWORK: Key =
    Key::new("network", Variant(BINDINGS), "The network that the VMs are attached to. Default: `bridge`.");
pub const NODE_SELECTOR: Key =
    Key::new("nodeSelector", Map(&Text), "Labels of the host cluster's nodes that may run the VMs.");
pub const HOST_DOMAIN: Key = Key::new(
    "hostDomain",
    Formatted(&DOMAIN),
    "The DNS domain of the host cluster's Services. Default: `cluster.local`.",
);
pub const VM_PATCHES: Key = Key::new(
    "vmPatches",
    List(&Any),
    "Patches for the KubeVirt VirtualMachine. Each is inline, a file or a directory.",
);

static BINDINGS: &[Key] = &[
    Key::new("bridge", Section(&[]), "The pod network. Each VM gets its pod's address."),
    Key::new("masquerade", Section(&[]), "The pod network, behind NAT. Only for a single-node cluster."),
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
