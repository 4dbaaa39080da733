//! The options of the provider `capi`.

use ichor_kubevirt::config::keys::{
    HOST_DOMAIN, LABEL, NAMESPACE, NETWORK, NODE_SELECTOR, SERVICE_TYPE, STORAGE_CLASS, VM_PATCHES,
};
use ichor_spec::Provider;
use ichor_spec::provider::Shape::{Choice, Formatted, Section, Text};
use ichor_spec::provider::formats::{DOMAIN, PATH};
use ichor_spec::provider::{Key, ProviderKind};

pub static KIND: ProviderKind = ProviderKind {
    key: Key::new("capi", Section(CAPI), "Virtual machines that Cluster API makes with KubeVirt."),
    read: |keys| Provider::new(super::read::options(keys.options, keys.cluster_name, keys.files, keys.scope)),
    rules: &[super::rules::RULES, crate::plan::RULES],
};

static CAPI: &[Key] = &[
    Key::new("kubeconfig", Formatted(&PATH), "The management cluster's. Default: the one that kubectl reads."),
    Key::new("context", Text, "The management cluster's context. Default: the current one."),
    NAMESPACE,
    Key::new(
        "apiVersion",
        Choice(&["v1beta1", "v1beta2"]),
        "Of Cluster API's own kinds. Default: the newest that is served; for `render`, `v1beta1`.",
    ),
    Key::new("infraCluster", Section(INFRA_CLUSTER), "Where KubeVirt runs, if not beside the controllers."),
    STORAGE_CLASS,
    SERVICE_TYPE,
    NETWORK,
    NODE_SELECTOR,
    HOST_DOMAIN,
    VM_PATCHES,
];

static INFRA_CLUSTER: &[Key] = &[
    Key::new("kubeconfig", Formatted(&PATH), "Yours for that cluster. Default: the same as for the controllers'."),
    Key::new("context", Text, "That cluster's context. Default, with a `kubeconfig` of its own: the current one."),
    Key::new("namespace", Formatted(&LABEL), "One that exists there, for the machines. Default: `namespace`."),
    Key::new(
        "secret",
        Formatted(&DOMAIN),
        "The Secret beside the controllers with their own `kubeconfig` for that cluster. Default: `<name>-infra`.",
    ),
];
