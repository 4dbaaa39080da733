//! Clusters whose machines Cluster API creates, with its KubeVirt provider and Talos's two providers.
//!
//! The controllers name the machines, so the nodes of such a [`Cluster`] are only placeholders for their pools.

mod blueprint;
mod carried;
mod check;
mod keys;
mod patches;
mod read;
pub(crate) mod rules;
mod template;

use std::fmt;

use ichor_kubevirt::config::KubeVirt;
use ichor_spec::provider::{self, Addressing, Capabilities, ProviderConfig, Report, Scope, Unusable};
use ichor_spec::{Cluster, Host, Lifecycle, NodeSpec};
use ichor_talos_config::{Config, Platform};
use ichor_yaml::{Findings, Node};
use serde_json::Value;

pub use blueprint::{Blueprint, Choices, Pool};
pub use carried::{carried_manifests, is_carrier};
pub use keys::KIND;
pub use patches::config;
pub(crate) use patches::{own_documents, pools};
pub(crate) use template::NAMESPACE;
pub use template::{Files, template};

/// Cluster API's own label for all that belongs to a cluster.
pub const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
pub const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io/v1alpha3";
pub const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io/v1alpha3";

/// The options of the provider `capi`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capi {
    /// The cluster and the namespace that the controllers work in.
    pub management: KubeVirt,
    /// Where the virtual machines run. It is the same as `management`, unless there is an `infraCluster`.
    pub host: KubeVirt,
    /// With an `infraCluster`, the Secret that holds the controllers' kubeconfig for it.
    pub infra_secret: Option<String>,
    /// `None` leaves it to discovery.
    pub api_version: Option<ApiVersion>,
}

/// A version of Cluster API's own kinds. The default is the one that every release so far serves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ApiVersion {
    #[default]
    V1Beta1,
    V1Beta2,
}

impl ApiVersion {
    /// The newest first.
    pub const ALL: &[Self] = &[Self::V1Beta2, Self::V1Beta1];

    /// With its group, as in an object's `apiVersion`.
    pub fn with_group(self) -> &'static str {
        match self {
            Self::V1Beta1 => "cluster.x-k8s.io/v1beta1",
            Self::V1Beta2 => "cluster.x-k8s.io/v1beta2",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|version| version.to_string() == name)
    }
}

impl fmt::Display for ApiVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.with_group().rsplit('/').next().unwrap_or_default())
    }
}

/// KubeVirt runs the machines, so most of this adds to what that provider does.
impl ProviderConfig for Capi {
    fn name(&self) -> &'static str {
        KIND.key.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            lifecycle: Lifecycle::Delegated,
            addressing: if self.host.network.is_pod() { Addressing::PodNetwork } else { Addressing::Dhcp },
            platform: Platform::OpenStack,
            ..self.host.capabilities()
        }
    }

    fn base(&self) -> Option<&dyn ProviderConfig> {
        Some(&self.host)
    }

    fn apply_defaults(&self, cluster_name: &Node, kubernetes: &mut Node, network: &mut Node, scope: &Scope<'_>) {
        self.host.apply_defaults(cluster_name, kubernetes, network, scope);
        read::remove_unusable_keys(kubernetes, network, scope);
    }

    fn service_names(&self, cluster_name: &str) -> Vec<String> {
        self.host.service_names(cluster_name)
    }

    fn read_vm_patches(
        &self,
        written: Option<&Node>,
        files: &provider::Files<'_>,
        scope: &Scope<'_>,
    ) -> Option<Vec<Value>> {
        self.host.read_vm_patches(written, files, scope)
    }

    fn report_unusable(&self, what: Unusable<'_>, written: &Node, scope: &Scope<'_>) {
        match what {
            Unusable::Address if !self.host.network.is_pod() => read::refuse_address(written, scope),
            Unusable::Address | Unusable::BootAddress => self.host.report_unusable(what, written, scope),
            Unusable::NodeList(count) => read::refuse_node_list(written, count, scope),
            Unusable::NodeVariable(name) => read::refuse_node_variable(written, name, scope),
        }
    }

    fn check_config(&self, cluster: &Cluster, config: &Config, found: &mut Findings) {
        self.host.check_config(cluster, config, found);
    }

    fn check(&self, cluster: &Cluster, pools: &Node, report: &Report) {
        self.host.check(cluster, pools, report);
        check::check(cluster, pools, report);
    }
}

/// The Secret in which the bootstrap provider looks for a cluster's bundle before it generates one.
pub fn bundle_secret(cluster: &str) -> String {
    format!("{cluster}-talos")
}

/// The prefix of the names of a pool's objects. For a worker pool, it is the name of its MachineDeployment.
pub fn stem(cluster: &str, pool: &str) -> String {
    provider::dns_form(&format!("{cluster}-{pool}"))
}

/// A machine of this node's pool, as a node. With no `address`, it is reached by its name.
pub fn machine_like(node: &NodeSpec, name: &str, address: Option<Host>) -> Option<NodeSpec> {
    let mut machine = node.clone();
    machine.name = name.parse().ok()?;
    machine.address = address.unwrap_or_else(|| Host::Name(name.to_owned()));
    machine.uuid = None;
    machine.recipe.name = name.into();
    machine.recipe.address = machine.address.to_string().into();
    name.clone_into(&mut machine.vm.as_mut()?.name);
    Some(machine)
}

/// The newest contract that a known release of the bootstrap provider generates.
pub(crate) const NEWEST_CONTRACT: ichor_talos_config::Minor = ichor_talos_config::Minor::v1(14);
