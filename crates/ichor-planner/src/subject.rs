//! What a step or a wait is about.

use std::fmt;

use ichor_spec::NodeName;

/// Each subject has at most one step in flight, and one line of progress.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Node(NodeName),
    /// The images that a node pulls for an upgrade. This is separate, so that a pull does not block the node's steps.
    Images(NodeName),
    Cluster,
    /// By its name, such as `chart cilium`.
    Addon(String),
    /// Something at the provider, such as "the network".
    Resource(String),
}

impl Subject {
    pub fn node(&self) -> Option<&NodeName> {
        match self {
            Self::Node(name) | Self::Images(name) => Some(name),
            _ => None,
        }
    }
}

/// No node's name has a space in it, so the text of a node cannot be mistaken for another subject's.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => f.pad(name.as_str()),
            Self::Images(name) => f.pad(&format!("images on {name}")),
            Self::Addon(name) => f.pad(name),
            Self::Cluster => f.pad("the cluster"),
            Self::Resource(name) => f.pad(name),
        }
    }
}
