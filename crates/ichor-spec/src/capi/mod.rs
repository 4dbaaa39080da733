//! Clusters whose machines Cluster API makes, with its KubeVirt provider and Talos's two.
//!
//! The controllers name the machines, so the nodes of such a [`Cluster`](crate::Cluster) only stand for their pools.

mod blueprint;
mod carried;
mod patches;
pub(crate) mod rules;
mod template;

use std::fmt;

pub use blueprint::{Blueprint, Choices, Pool};
pub use carried::{carried_manifests, is_carrier};
pub use patches::config;
pub(crate) use patches::{own_documents, pools};
pub use template::{Files, template};
pub(crate) use template::{NAME, NAMESPACE};

use crate::kubevirt::KubeVirt;
use crate::model::{NodeSpec, Provider};
use crate::names::Host;

/// Cluster API's own label for all that belongs to a cluster.
pub const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
pub const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io/v1alpha3";
pub const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io/v1alpha3";

/// The options of the provider `capi`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capi {
    /// Leads to the cluster and the namespace that the controllers work in.
    pub management: KubeVirt,
    /// Leads to the virtual machines: the same, unless there is an `infraCluster`.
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

impl Provider {
    pub fn capi(&self) -> Option<&Capi> {
        match self {
            Self::Capi(options) => Some(options),
            _ => None,
        }
    }
}

/// The Secret in which the bootstrap provider looks for a cluster's bundle before it makes one.
pub fn bundle_secret(cluster: &str) -> String {
    format!("{cluster}-talos")
}

/// What the names of a pool's objects start with. For a worker pool, it is its MachineDeployment's.
pub fn stem(cluster: &str, pool: &str) -> String {
    format!("{cluster}-{pool}").to_lowercase().replace(['_', '.'], "-")
}

impl NodeSpec {
    /// A machine of this node's pool, as a node. With no `address`, it is dialled by its name.
    pub fn as_machine(&self, name: &str, address: Option<Host>) -> Option<Self> {
        let mut node = self.clone();
        node.name = name.parse().ok()?;
        (node.address, node.uuid) = (address.unwrap_or_else(|| Host::Name(name.to_owned())), None);
        (node.recipe.name, node.recipe.address) = (name.into(), node.address.to_string().into());
        name.clone_into(&mut node.vm.as_mut()?.name);
        Some(node)
    }
}
