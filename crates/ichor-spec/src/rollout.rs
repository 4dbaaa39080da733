//! Settings for rolling updates and etcd backups.

use std::fmt;
use std::path::PathBuf;

/// The conditions for taking a node down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollout {
    /// How many nodes of its pool may be down at once. Always 1 for a control plane.
    pub max_unavailable: usize,
    pub gates: Vec<Gate>,
}

/// Something that must pass before a node is drained.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    /// A program and its arguments, which must exit with 0.
    Command(Vec<String>),
    Objects(ObjectGate),
}

/// Kubernetes objects, and the state that each must be in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectGate {
    pub api_version: String,
    pub kind: String,
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    /// `None` for every object of the kind.
    pub name: Option<String>,
    pub test: GateTest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GateTest {
    /// The condition of this type is `True`.
    Condition(String),
    /// The value at a dotted path is one of these.
    Field { path: String, values: Vec<String> },
}

/// The `backup` key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backups {
    pub folder: PathBuf,
    /// age public keys. If it is empty, the secrets file's recipients are used, or else the user's own key.
    pub recipients: Vec<String>,
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(words) => write!(f, "`{}`", words.join(" ")),
            Self::Objects(ObjectGate { kind, name, test, .. }) => {
                match name {
                    Some(name) => write!(f, "{kind} {name}")?,
                    None => write!(f, "every {kind}")?,
                }
                match test {
                    GateTest::Condition(condition) => write!(f, " is {condition}"),
                    GateTest::Field { path, values } => write!(f, " has {path} {}", values.join(" or ")),
                }
            }
        }
    }
}
