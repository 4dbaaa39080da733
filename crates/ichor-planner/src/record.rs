//! Hints that outlive a run. They only ever add caution or save a repeat, and all else can be had from the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::identity::HostLocation;
use crate::observed::Identity;

/// What is remembered of a cluster between runs. Fields that a release does not know are ignored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// The machine that each node's config went to.
    pub(crate) machines: BTreeMap<String, Identity>,
    /// The control plane that was asked to found etcd, until its data has been seen.
    pub(crate) asked_to_bootstrap: Option<String>,
    /// Whether etcd's data, or a node that had joined, has been seen.
    pub(crate) bootstrapped: bool,
    /// Nodes whose running config will be undone unless it is sent again.
    pub(crate) on_trial: BTreeSet<String>,
    /// The boot in which a Talos installer was started on each node, until the node is seen in another.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) installing: BTreeMap<String, String>,
    /// A restore was begun, so control planes with no data are not a new cluster.
    pub(crate) restoring: bool,
    /// The snapshot that it asked a control plane to found etcd from.
    pub(crate) restored_from: Option<String>,
    /// The file that it has chosen to restore from, noted before the control planes are wiped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) restoring_from: Option<String>,
    /// An `ichor reboot` that is not through yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reboots: Option<Reboots>,
    /// The host cluster in which its machines were last seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) host: Option<HostLocation>,
}

impl Record {
    /// Whether the cluster was seen to exist, and has not been taken down from this folder since.
    pub fn has_cluster(&self) -> bool {
        self.bootstrapped || self.host.is_some()
    }
}

impl Record {
    /// The file that a restore which has not finished was going to restore from.
    pub fn interrupted_restore(&self) -> Option<PathBuf> {
        self.restoring_from.as_ref().filter(|_| self.restoring).map(PathBuf::from)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reboots {
    /// The nodes that it was asked for.
    pub(crate) of: BTreeSet<String>,
    /// The boot in which each was last told to reboot.
    pub(crate) told_in: BTreeMap<String, String>,
}
