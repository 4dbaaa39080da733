//! What the run waits for. Every wait is reported, and ends.

mod blocker;

use std::fmt;
use std::time::Duration;

pub use blocker::Blocker;
use ichor_spec::{Host, NodeName};
use ichor_talos_config::Version;

use crate::observed::{Silence, Stage, Time};
use crate::step::Step;
use crate::subject::Subject;
use crate::upgrade::Component;

#[derive(Clone, Debug)]
pub struct Wait {
    pub subject: Subject,
    pub awaited: WaitReason,
    /// When to give up. `None` for a wait that is queued behind others, and ends when they do.
    pub deadline: Option<Time>,
    /// The step that follows, where that is already known.
    pub held: Option<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// A new observation of the subject.
    FreshObservation,
    /// The provider's inventory as of the last step. The request is in flight, and has its own timeout.
    Inventory,
    /// Any answer from the Talos API.
    Answer {
        address: Host,
        silence: Silence,
    },
    /// A node of ours, to become usable.
    Usable(String),
    /// The node has its config, and still shows maintenance mode.
    LeavingMaintenance,
    /// A pause before a step is repeated.
    Retry(String),
    /// The node to get past this stage or, if it is running, its container runtime to be healthy.
    Stage(Stage),
    /// The node to go down, as it was told to.
    Shutdown,
    /// The node to be back in maintenance mode.
    Maintenance(Host),
    TimeSync,
    /// etcd to be bootstrapped.
    Bootstrap,
    /// etcd on this node to be a healthy member.
    Etcd,
    /// The cluster to say whether it knows this node.
    Membership,
    Api(String),
    /// The Node object to exist.
    Registration,
    /// The node to be ready, with Talos's or the kubelet's reason why it is not.
    Ready(String),
    /// A change to show its effects.
    Settling,
    /// The node to reach its peers with the network config that is in try mode.
    Peers,
    /// The kubelet to restart with its new credentials, and then to reach the API.
    KubeletRejoin,
    /// The pods of the CNI, kube-proxy and CoreDNS, with the problem once they have been observed.
    SystemPods(Option<String>),
    /// What an add-on needs, in words.
    Addon(String),
    /// A drained node's pods to be evicted, with what blocks them.
    Eviction(String),
    /// A gate to pass, with what it said.
    Gate(String),
    /// Proof that the Kubernetes API at the endpoint is this cluster's.
    EndpointOwner {
        url: String,
        cluster: String,
    },
    /// The API to list the PersistentVolumes, with the reason why it does not.
    VolumeList(String),
    /// A control plane from which a snapshot can be taken.
    SnapshotSource,
    /// etcd's database file to be read: this node's, or those of all that have one.
    EtcdDatabase(Option<NodeName>),
    /// A Kubernetes component to run at this version.
    ComponentVersion(Component, Version),
    /// A node whose Talos API is unreachable to answer again, or its Node to stop being Ready.
    AnswerOrNotReady,
    /// The Node of a machine that is to be replaced to stop being Ready.
    NotReady,
    /// The Lease of this holder to expire.
    LockExpiry(String),
    /// The cluster's Lease, with the reason why it cannot be taken.
    Lock(String),
    /// The Kubernetes API to come back, so that the Lease can be taken.
    ApiForLock,
    Quorum,
    /// A quorum of the etcd members that stay after a removal, of which there are this many.
    RemainingQuorum(usize),
    /// An answer from this node, which is in the cluster and not in the spec.
    OrphanAnswer(String),
    /// An unreachable control plane, which may have newer data than the survivor.
    NewerData {
        silent: NodeName,
        survivor: NodeName,
    },
    /// The add-on that brings the CNI, without which no node is ready.
    Cni,
    /// The provider's inventory, with the reason why it is unavailable.
    Provider(String),
    /// What the provider has yet to do, in the provider's words.
    Resource(String),
    /// Something else that has to come first.
    Turn(Blocker),
}

impl WaitReason {
    /// The default timeout, which allows for slow hardware and a slow network.
    pub(crate) fn time_limit(&self) -> Duration {
        let minutes = match self {
            Self::Answer { silence: Silence::Unreachable(_), .. } => 1,
            Self::FreshObservation | Self::Provider(_) | Self::Usable(_) | Self::Membership | Self::Retry(_) => 2,
            Self::Inventory
            | Self::LeavingMaintenance
            | Self::Settling
            | Self::TimeSync
            | Self::Maintenance(_)
            | Self::Eviction(_)
            | Self::Gate(_)
            | Self::EndpointOwner { .. }
            | Self::VolumeList(_)
            | Self::SnapshotSource
            | Self::EtcdDatabase(_)
            | Self::ComponentVersion(..)
            | Self::AnswerOrNotReady
            | Self::NotReady
            | Self::LockExpiry(_)
            | Self::Lock(_)
            | Self::ApiForLock
            | Self::Quorum
            | Self::RemainingQuorum(_)
            | Self::OrphanAnswer(_)
            | Self::NewerData { .. } => 5,
            Self::Addon(_) => 10,
            Self::Answer { .. }
            | Self::Stage(_)
            | Self::Shutdown
            | Self::Bootstrap
            | Self::Etcd
            | Self::Api(_)
            | Self::Registration
            | Self::Ready(_)
            | Self::Peers
            | Self::KubeletRejoin
            | Self::SystemPods(_)
            | Self::Cni
            | Self::Resource(_)
            | Self::Turn(_) => 15,
        };
        Duration::from_secs(60 * minutes)
    }

    /// Whether the wait lasts only until the next observation, and so is not worth showing.
    pub fn is_momentary(&self) -> bool {
        matches!(self, Self::FreshObservation | Self::Inventory)
    }

    /// Whether it can be a wait for a program whose image is still being downloaded.
    pub(crate) fn may_need_an_image(&self) -> bool {
        matches!(
            self,
            Self::Stage(_)
                | Self::Bootstrap
                | Self::Etcd
                | Self::Api(_)
                | Self::Registration
                | Self::Ready(_)
                | Self::SystemPods(_)
                | Self::Addon(_)
                | Self::Eviction(_)
                | Self::Gate(_)
                | Self::EndpointOwner { .. }
                | Self::SnapshotSource
                | Self::ComponentVersion(..)
                | Self::Quorum
                | Self::RemainingQuorum(_)
                | Self::Turn(_)
        )
    }
}

impl Wait {
    pub fn is_overdue(&self, now: Time) -> bool {
        self.deadline.is_some_and(|deadline| now >= deadline)
    }

    #[must_use]
    pub fn holding(self, step: Step) -> Self {
        Self { held: Some(step), ..self }
    }

    /// The same wait, with no deadline of its own.
    #[must_use]
    pub fn behind_others(self) -> Self {
        Self { deadline: None, ..self }
    }
}

/// Completes "waiting for ...".
impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FreshObservation | Self::Inventory => f.write_str("an answer"),
            Self::Answer { address, silence: Silence::PortClosed } => {
                write!(f, "the Talos API at {address} (the port is closed)")
            }
            Self::Answer { address, silence: Silence::NoHandshake } => {
                write!(f, "the Talos API at {address} (no TLS handshake)")
            }
            Self::Answer { address, silence: Silence::Unreachable(reason) | Silence::HandshakeFailed(reason) } => {
                write!(f, "the Talos API at {address} ({reason})")
            }
            Self::Usable(reason) => write!(f, "the Talos API ({reason})"),
            Self::LeavingMaintenance => f.write_str("the node to apply its config"),
            Self::Retry(reason) => write!(f, "a retry ({reason})"),
            Self::Stage(Stage::Running) => f.write_str("the node's container runtime to be healthy"),
            Self::Stage(stage) => write!(f, "the node to finish {stage}"),
            Self::Shutdown => f.write_str("the node to go down"),
            Self::Maintenance(address) => write!(f, "maintenance mode at {address}"),
            Self::TimeSync => f.write_str("the node's clock to be in sync"),
            Self::Bootstrap => f.write_str("etcd to be bootstrapped"),
            Self::Etcd => f.write_str("etcd to be healthy"),
            Self::Membership => f.write_str("the cluster to report whether this node is already a member"),
            Self::Api(reason) => write!(f, "the Kubernetes API ({reason})"),
            Self::Registration => f.write_str("the node to register with Kubernetes"),
            Self::Ready(reason) => write!(f, "the node to be ready ({reason})"),
            Self::Settling => f.write_str("the change to settle"),
            Self::Peers => f.write_str("the node to reach its peers and the endpoint with the new network config"),
            Self::KubeletRejoin => f.write_str("the kubelet to restart and reach the API"),
            Self::SystemPods(None) => f.write_str("the system pods"),
            Self::SystemPods(Some(reason)) => write!(f, "the system pods ({reason})"),
            Self::Addon(what) | Self::Resource(what) => f.write_str(what),
            Self::Eviction(reason) => write!(f, "its pods to be evicted ({reason})"),
            Self::Gate(reason) => write!(f, "a gate ({reason})"),
            Self::EndpointOwner { url, cluster } => {
                write!(
                    f,
                    "proof that the Kubernetes API at {url} belongs to {cluster}, from one of the nodes that it lists"
                )
            }
            Self::VolumeList(reason) => write!(f, "the list of PersistentVolumes: {reason}"),
            Self::SnapshotSource => f.write_str("a control plane with a healthy etcd to take a snapshot from"),
            Self::EtcdDatabase(Some(node)) => write!(f, "the database of {node} to be read"),
            Self::EtcdDatabase(None) => f.write_str("etcd's databases to be read"),
            Self::ComponentVersion(component, version) => write!(f, "{} {version} to run", component.name()),
            Self::AnswerOrNotReady => f.write_str("its Talos API, or for its Node to become NotReady"),
            Self::NotReady => f.write_str("its Node to become NotReady, which confirms that it is dead"),
            Self::LockExpiry(holder) => write!(f, "the lock of {holder} to expire"),
            Self::Lock(reason) => write!(f, "the cluster's lock ({reason})"),
            Self::ApiForLock => f.write_str("the Kubernetes API, to take the cluster's lock"),
            Self::Quorum => f.write_str("etcd to have a quorum"),
            Self::RemainingQuorum(count) => {
                write!(f, "a quorum of the {count} remaining etcd members to be healthy")
            }
            Self::OrphanAnswer(node) => write!(f, "an answer from {node}, which is not in the spec"),
            Self::NewerData { silent, survivor } => {
                write!(
                    f,
                    "{silent}, which may have newer data; if it is permanently lost, pass `--bootstrap {survivor}`"
                )
            }
            Self::Cni => f.write_str("the CNI to be installed"),
            Self::Provider(reason) => write!(f, "the provider ({reason})"),
            Self::Turn(reason) => write!(f, "a prerequisite ({reason})"),
        }
    }
}
