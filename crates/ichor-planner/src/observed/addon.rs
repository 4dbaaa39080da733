//! What the cluster holds of an add-on.

use std::fmt;
use std::time::Duration;

use ichor_yaml::Node;

/// One look at one add-on.
#[derive(Clone, Debug)]
pub enum Installed {
    /// With the reason.
    Unreadable(String),
    Nothing,
    /// A chart whose objects something else now looks after.
    Adopted(Adopter),
    Release(Release),
    /// One for each object of the manifests, in their order.
    Objects(Vec<Presence>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adopter {
    Flux,
    ArgoCd,
}

impl fmt::Display for Adopter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Flux => "Flux",
            Self::ArgoCd => "Argo CD",
        })
    }
}

/// The latest revision of a Helm release.
#[derive(Clone, Debug)]
pub struct Release {
    pub revision: u32,
    pub state: ReleaseState,
    /// Whether this revision or an earlier one succeeded.
    pub was_deployed: bool,
    pub chart_version: String,
    /// The digest of the chart that ichor last gave it, if ichor ever did.
    pub digest: Option<String>,
    /// Those that were given, without the chart's defaults. Nothing marks the secrets among them.
    pub values: Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseState {
    Deployed,
    Failed,
    /// Removed, with its history kept.
    Uninstalled,
    /// A helm is at work on it, or was killed.
    Pending {
        by_ichor: bool,
        age: Duration,
    },
}

/// How an object in the cluster compares with its manifest.
#[derive(Clone, Debug)]
pub enum Presence {
    Missing,
    /// The API server does not know its kind, and its own manifests do not define it.
    Unserved,
    Same,
    /// As it is, and as the API server says that it would be.
    Differs {
        live: Node,
        applied: Node,
    },
    /// It exists, and the API server would not take the manifest as things are.
    Disputed,
    Adopted(Adopter),
}
