//! The options of the provider `capi`.

use ichor_kubevirt::config::keys::{
    HOST_DOMAIN, LABEL, NAMESPACE, NETWORK, NODE_SELECTOR, SERVICE_TYPE, STORAGE_CLASS, VM_PATCHES,
};
use ichor_spec::Provider;
use ichor_spec::provider::Shape::{Choice, Formatted, Section, Text};
use ichor_spec::provider::formats::{DOMAIN, PATH};
use ichor_spec::provider::{Key, ProviderKind};

pub static KIND: ProviderKind = ProviderKind {
    key: Key::new("capi", Section(CAPI), "Virtual machines that Cluster API creates with KubeVirt."),
    read: |keys| Provider::new(super::read::options(keys.options, keys.cluster_name, keys.files, keys.scope)),
    rules: &[super::rules::RULES, crate::plan::RULES],
};

static CAPI: &[Key] = &[
    Key::new(
        "kubeconfig",
        Formatted(&PATH),
        "The management cluster's kubeconfig. Default: the one that kubectl reads.",
    ),
    Key::new("context", Text, "The management cluster's context. Default: the current one."),
    NAMESPACE,
    Key::new(
        "apiVersion",
        Choice(&["v1beta1", "v1beta2"]),
        "The API version of Cluster API's own kinds. Default: the newest that is served, or `v1beta1` for `render`.",
    ),
    Key::new(
        "infraCluster",
        Section(INFRA_CLUSTER),
        "The cluster where KubeVirt runs, if that is not the management cluster.",
    ),
    STORAGE_CLASS,
    SERVICE_TYPE,
    NETWORK,
    NODE_SELECTOR,
    HOST_DOMAIN,
    VM_PATCHES,
];

static INFRA_CLUSTER: &[Key] = &[
    Key::new(
        "kubeconfig",
        Formatted(&PATH),
        "Your kubeconfig for that cluster. Default: the same as for the management cluster.",
    ),
    Key::new(
        "context",
        Text,
        "That cluster's context. Required unless `kubeconfig` is set, in which case it defaults to the current \
         context.",
    ),
    Key::new(
        "namespace",
        Formatted(&LABEL),
        "An existing namespace in that cluster, for the VMs. Default: the provider's `namespace`.",
    ),
    Key::new(
        "secret",
        Formatted(&DOMAIN),
        "The Secret in the management cluster that holds the controllers' `kubeconfig` for that cluster. Default: \
         `<name>-infra`.",
    ),
];
