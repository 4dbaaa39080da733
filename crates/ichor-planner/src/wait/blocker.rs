//! Why a step that is needed may not start yet.

use std::fmt;

use ichor_spec::NodeName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// This node is ahead in the rollout.
    Node(NodeName),
    /// `down` resets this worker before any control plane.
    Worker(NodeName),
    Addon(String),
    ControlPlanes,
    OtherPools,
    /// Something that the provider has to make first, such as "the network".
    Resource(&'static str),
    Backup,
    ImagePulls,
    Pruning,
    Rebuild,
    /// The node's own config change is not finished.
    OwnConfig,
    Changing(NodeName),
    Failed(NodeName),
    NotHealthy {
        node: NodeName,
        reason: Option<String>,
    },
    NotJoined(NodeName),
    NotSeenLately(NodeName),
    NoHealthyControlPlane,
    ApiServerNotReady(NodeName),
    /// This control plane has not said whether it has etcd data.
    EtcdDataUnknown(NodeName),
    EtcdNotHealthy(NodeName),
    EtcdMembersUnknown,
    EtcdMembersDiffer {
        in_spec: usize,
        in_etcd: Vec<String>,
    },
    /// A restore saves this node's etcd data before it wipes any.
    UnsavedData(NodeName),
    /// A restore wipes this node before the one with the newest data.
    OlderData(NodeName),
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(node) => write!(f, "{node} goes first"),
            Self::Worker(node) => write!(f, "the worker {node} goes first"),
            Self::Addon(addon) => write!(f, "{addon} goes first"),
            Self::ControlPlanes => f.write_str("the control planes go first"),
            Self::OtherPools => f.write_str("the other pools go first"),
            Self::Resource(resource) => write!(f, "{resource} comes first"),
            Self::Backup => f.write_str("a backup comes first"),
            Self::ImagePulls => f.write_str("every node pulls the new images first"),
            Self::Pruning => f.write_str("pruning comes first"),
            Self::Rebuild => f.write_str("the rebuild comes first"),
            Self::OwnConfig => f.write_str("its new config goes first"),
            Self::Changing(node) => write!(f, "{node} is being changed"),
            Self::Failed(node) => write!(f, "{node} has failed"),
            Self::NotHealthy { node, reason: None } => write!(f, "{node} is not healthy"),
            Self::NotHealthy { node, reason: Some(reason) } => write!(f, "{node} is not healthy: {reason}"),
            Self::NotJoined(node) => write!(f, "{node} is not a healthy member yet"),
            Self::NotSeenLately(node) => write!(f, "{node} has not responded recently"),
            Self::NoHealthyControlPlane => f.write_str("no control plane is healthy"),
            Self::ApiServerNotReady(node) => write!(f, "the API server of {node} is not ready"),
            Self::EtcdDataUnknown(node) => write!(f, "{node} has not reported whether it has etcd data"),
            Self::EtcdNotHealthy(node) => write!(f, "etcd on {node} is not known to be healthy"),
            Self::EtcdMembersUnknown => f.write_str("etcd's members are not known"),
            Self::EtcdMembersDiffer { in_spec, in_etcd } => {
                let names = in_etcd.join(", ");
                write!(f, "etcd's voting members do not match the spec's {in_spec} control planes: it lists {names}")
            }
            Self::UnsavedData(node) => write!(f, "the data of {node} is saved first"),
            Self::OlderData(node) => write!(f, "{node} has older data, and goes first"),
        }
    }
}
