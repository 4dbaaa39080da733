//! What the Kubernetes API said.

use std::net::IpAddr;

use super::Member;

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
    /// The endpoint has someone else's API server, which counts as no response for everything that needs ours.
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
    pub is_cordoned: bool,
    /// `ichor drain` has drained the node, and it stays cordoned until `ichor uncordon`.
    pub is_drained: bool,
    /// A run has begun to drain the node, and no run has uncordoned it since.
    pub has_turn: bool,
    /// The boot ID at the time that a run last started a Talos installer on the node.
    pub installing_in: Option<String>,
    /// A run has changed the node's Kubernetes version, and no run has applied Talos's manifests since.
    pub awaits_manifests: bool,
    /// A run has made a config change that affects Talos's manifests, and no run has applied them since.
    pub has_edited_manifests: bool,
    /// Under Cluster API: the node is a control plane, and the manifests that it renders have been applied.
    pub has_applied_manifests: bool,
}

impl KubeNode {
    /// A Node stays Ready for most of a minute after its machine has gone down, and a reboot may take less.
    pub fn is_from_earlier_boot(&self, member: &Member) -> bool {
        !self.boot_id.is_empty() && !member.boot_id.is_empty() && self.boot_id != member.boot_id
    }
}

/// The state of the Lease that a run must hold to change nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ClusterLock {
    #[default]
    Untried,
    /// The Lease cannot be taken or renewed, for this reason.
    Failing(String),
    Ours,
    Theirs {
        holder: String,
        /// Whether a renewal has been seen, which shows that the holder is still running.
        is_renewed: bool,
    },
}

/// Whether the cluster has the Secret of a bootstrap token that a rotation has revoked. It is read before the API is
/// reported as ready.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum RetiredToken {
    #[default]
    Absent,
    Present,
    Unreadable(String),
}
