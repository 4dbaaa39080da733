//! The installed state of an add-on.

use std::fmt;
use std::time::Duration;

use ichor_yaml::Node;

/// One observation of one add-on.
#[derive(Clone, Debug)]
pub enum Installed {
    /// With the reason.
    Unreadable(String),
    Nothing,
    /// A chart whose objects Flux or Argo CD now manages.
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
    /// The digest of the chart that ichor last installed, if it ever did.
    pub digest: Option<String>,
    /// The user-supplied values, without the chart's defaults. Secrets among them are not marked.
    pub values: Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseState {
    Deployed,
    Failed,
    /// Removed, with its history kept.
    Uninstalled,
    /// A helm process is working on the release, or was killed.
    Pending {
        by_ichor: bool,
        age: Duration,
    },
}

/// How an object in the cluster compares with its manifest.
#[derive(Clone, Debug)]
pub enum Presence {
    Missing,
    /// The API server does not know the object's kind, and the add-on's own manifests do not define it.
    Unserved,
    Same,
    /// The live object, and the result of a dry-run apply.
    Differs {
        live: Node,
        applied: Node,
    },
    /// The object exists, and the API server would currently reject the manifest.
    Disputed,
    Adopted(Adopter),
}
