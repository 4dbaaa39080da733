//! What the Kubernetes API said.

use std::net::IpAddr;

/// The state of the cluster's endpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Api {
    /// Not tried yet.
    #[default]
    Unknown,
    /// Nothing with a certificate from our CA answered, and why.
    Silent(String),
    /// Our API server is there, and why it is not ready.
    Starting(String),
    Ready(Vec<KubeNode>),
}

const OTHER_CA: &str = "its certificate is from another CA";

impl Api {
    /// What answers at the endpoint is not our API server, and so is as good as silent to all that needs one.
    pub fn with_other_ca() -> Self {
        Self::Silent(OTHER_CA.to_owned())
    }

    pub(crate) fn has_other_ca(&self) -> bool {
        matches!(self, Self::Silent(reason) if reason == OTHER_CA)
    }

    pub fn nodes(&self) -> Option<&[KubeNode]> {
        match self {
            Self::Ready(nodes) => Some(nodes),
            _ => None,
        }
    }
}

/// A Node object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KubeNode {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub ready: bool,
    /// The kubelet's reason for not being ready.
    pub reason: String,
    pub kubelet_version: String,
    /// Its machine's SMBIOS UUID.
    pub uuid: String,
    /// The boot in which its kubelet last reported.
    pub boot_id: String,
    pub is_talos: bool,
    /// A run has begun to drain it, and none has uncordoned it since.
    pub has_turn: bool,
    /// The boot in which a run last started a Talos installer on it.
    pub installing_in: Option<String>,
    /// A run has changed its Kubernetes version, and none has applied Talos's manifests since.
    pub awaits_manifests: bool,
    /// The same for a change of its config that goes into those manifests.
    pub has_edited_manifests: bool,
    /// Under Cluster API: it is a control plane, and the manifests that it renders have been applied.
    pub has_applied_manifests: bool,
}

/// Who may change the cluster's members.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ClusterLock {
    #[default]
    Untried,
    /// It cannot be taken or renewed, and why.
    Failing(String),
    Ours,
    Theirs {
        holder: String,
        /// Whether it has been seen to be renewed, so that its holder is still running.
        is_renewed: bool,
    },
}
