//! The steps that install or update an add-on.

use std::fmt;
use std::sync::Arc;

use ichor_spec::{Chart, Manifests, Object, is_same_chart_version};
use ichor_talos_config::{Change, Version};

use crate::step::{Action, Step};

#[derive(Clone, Debug)]
pub enum AddonAction {
    /// Have helm install or upgrade a release.
    Release {
        chart: Arc<Chart>,
        /// `None` for the newest version, or for whichever version is at a pinned URL.
        version: Option<String>,
        /// The chart version of the installed release, unless that release never succeeded.
        from: Option<String>,
        /// The latest revision, or 0. The step is abandoned if a later revision exists.
        after: u32,
        /// Whether revision `after` is pending, and must first be marked as failed.
        unlock: bool,
        /// The changes to the values, already redacted.
        changes: Arc<[Change]>,
    },
    /// Apply objects, which are given by their positions in `manifests`.
    Apply {
        manifests: Arc<Manifests>,
        create: Vec<usize>,
        update: Vec<usize>,
        /// The objects that are left for a later step, since their kinds do not exist yet.
        deferred: Vec<usize>,
        /// Already redacted.
        changes: Arc<[Change]>,
    },
}

impl Step {
    /// What the step does to an add-on, if it is about one.
    pub fn addon_action(&self) -> Option<&AddonAction> {
        if let Action::Addon(action) = &self.action { Some(action) } else { None }
    }
}

impl AddonAction {
    pub fn changes(&self) -> &[Change] {
        let (Self::Release { changes, .. } | Self::Apply { changes, .. }) = self;
        changes
    }

    /// The objects that the step creates.
    pub fn creates(&self) -> Vec<&Object> {
        let Self::Apply { manifests, create, .. } = self else { return Vec::new() };
        create.iter().filter_map(|position| manifests.objects.as_ref()?.get(*position)).collect()
    }

    pub(crate) fn is_downgrade(&self) -> bool {
        let Self::Release { version: Some(to), from: Some(from), .. } = self else { return false };
        matches!((to.parse::<Version>(), from.parse::<Version>()), (Ok(to), Ok(from)) if to < from)
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Release { from: None, .. } => "install",
            Self::Release { .. } => "upgrade",
            Self::Apply { .. } => "apply",
        }
    }
}

impl fmt::Display for AddonAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Release { chart, version, from, unlock, changes, .. } => {
                if *unlock {
                    f.write_str("clear the pending release left by an interrupted helm, and ")?;
                }
                match (from, version) {
                    (None, Some(version)) => write!(f, "install version {version} into {}", chart.namespace),
                    (None, None) if chart.location.is_pinned() => write!(f, "install into {}", chart.namespace),
                    (None, None) => write!(f, "install the newest version into {}", chart.namespace),
                    (Some(from), Some(to)) if self.is_downgrade() => write!(f, "downgrade from {from} to {to}"),
                    (Some(from), Some(to)) if !is_same_chart_version(from, to) => {
                        write!(f, "upgrade from {from} to {to}")
                    }
                    (Some(from), None) => write!(f, "change from {from} to the version at the chart's URL"),
                    (Some(from), _) if changes.is_empty() => write!(f, "upgrade, staying at version {from}"),
                    (Some(from), _) => write!(f, "change the values, staying at version {from}"),
                }
            }
            Self::Apply { create, update, .. } => {
                let objects = |count: usize| format!("{count} object{}", if count == 1 { "" } else { "s" });
                match (create.len(), update.len()) {
                    (new, 0) => write!(f, "create {}", objects(new)),
                    (0, changed) => write!(f, "update {}", objects(changed)),
                    (new, changed) => write!(f, "create {} and update {changed}", objects(new)),
                }
            }
        }
    }
}
