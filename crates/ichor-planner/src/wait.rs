//! What the run waits for. No wait is silent or endless.

use std::fmt;
use std::time::Duration;

use ichor_spec::Host;

use crate::observed::{Silence, Stage, Time};
use crate::step::Step;
use crate::subject::Subject;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Wait {
    pub subject: Subject,
    pub awaited: Awaited,
    /// When to give up. `None` for a wait that stands behind others, and ends when they do.
    pub deadline: Option<Time>,
    /// The step that follows, where that is already known.
    pub held: Option<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Awaited {
    /// A new look at the subject.
    News,
    /// The provider's inventory, as it is after the last step. It has been asked for, and is answered or fails by itself.
    Inventory,
    /// Any answer from the Talos API.
    #[non_exhaustive]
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
    /// etcd to be founded.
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
    /// The node to reach its peers with the network config that is on trial.
    Peers,
    /// The pods of the CNI, kube-proxy and CoreDNS, with what is amiss once they have been looked at.
    SystemPods(Option<String>),
    /// What an add-on needs, in words.
    Addon(String),
    /// What an upgrade, a removal or a restore needs, in words.
    Task(String),
    /// The add-on that brings the CNI, without which no node is ready.
    Cni,
    /// The provider to say what it has, with the reason why it does not.
    Provider(String),
    /// What the provider has yet to do, in words.
    Resource(String),
    /// Other nodes, with the reason.
    Turn(String),
}

impl Awaited {
    /// How long it may take on slow hardware and a slow line.
    pub(crate) fn patience(&self) -> Duration {
        const MINUTE: Duration = Duration::from_secs(60);
        match self {
            Self::News | Self::Provider(_) | Self::Usable(_) | Self::Membership | Self::Retry(_) => 2 * MINUTE,
            Self::Answer { silence: Silence::Unreachable(_), .. } => MINUTE,
            Self::LeavingMaintenance | Self::Settling | Self::TimeSync | Self::Maintenance(_) => 5 * MINUTE,
            Self::Task(_) | Self::Inventory => 5 * MINUTE,
            Self::Addon(_) => 10 * MINUTE,
            _ => 15 * MINUTE,
        }
    }

    /// Whether it only lasts until ichor has looked again, and so is not worth showing.
    pub fn is_momentary(&self) -> bool {
        matches!(self, Self::News | Self::Inventory)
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
                | Self::Task(_)
                | Self::Turn(_)
        )
    }
}

impl Wait {
    pub fn is_overdue(&self, now: Time) -> bool {
        self.deadline.is_some_and(|deadline| now >= deadline)
    }

    pub(crate) fn holding(self, step: Step) -> Self {
        Self { held: Some(step), ..self }
    }

    /// The same wait, with no deadline of its own.
    pub(crate) fn behind_others(self) -> Self {
        Self { deadline: None, ..self }
    }
}

/// Completes "waiting for ...".
impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::News | Self::Inventory => f.write_str("an answer"),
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
            Self::LeavingMaintenance => f.write_str("the node to take up its config"),
            Self::Retry(reason) => write!(f, "another try ({reason})"),
            Self::Stage(Stage::Running) => f.write_str("the node's container runtime to be healthy"),
            Self::Stage(stage) => write!(f, "the node to finish {stage}"),
            Self::Shutdown => f.write_str("the node to go down"),
            Self::Maintenance(address) => write!(f, "maintenance mode at {address}"),
            Self::TimeSync => f.write_str("the node's clock to be in sync"),
            Self::Bootstrap => f.write_str("etcd to be bootstrapped"),
            Self::Etcd => f.write_str("etcd to be healthy"),
            Self::Membership => f.write_str("the cluster to say whether this node is already a member"),
            Self::Api(reason) => write!(f, "the Kubernetes API ({reason})"),
            Self::Registration => f.write_str("the node to register with Kubernetes"),
            Self::Ready(reason) => write!(f, "the node to be ready ({reason})"),
            Self::Settling => f.write_str("the change to settle"),
            Self::Peers => f.write_str("the node to reach its peers with the new network config"),
            Self::SystemPods(None) => f.write_str("the system pods"),
            Self::SystemPods(Some(reason)) => write!(f, "the system pods ({reason})"),
            Self::Addon(what) | Self::Resource(what) | Self::Task(what) => f.write_str(what),
            Self::Cni => f.write_str("the CNI to be installed"),
            Self::Provider(reason) => write!(f, "the provider ({reason})"),
            Self::Turn(reason) => write!(f, "its turn ({reason})"),
        }
    }
}
