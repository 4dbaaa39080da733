//! Hints that are kept between runs. They only add caution or save repeated work. All other state is read from the
//! cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use ichor_spec::Host;
use ichor_talos_config::RotatedField;
use serde::{Deserialize, Serialize};

use crate::identity::HostLocation;
use crate::observed::Identity;

/// What is remembered of a cluster between runs. Fields that a release does not know are ignored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// The machine that each node's config went to.
    pub(crate) machines: BTreeMap<String, Identity>,
    /// The control plane that was asked to bootstrap etcd, until its data has been seen.
    pub(crate) asked_to_bootstrap: Option<String>,
    /// Whether etcd's data, or a node that had joined, has been seen.
    pub(crate) bootstrapped: bool,
    /// Nodes whose running config is in try mode, and will be rolled back unless it is confirmed.
    pub(crate) on_trial: BTreeSet<String>,
    /// The boot in which a Talos installer was started on each node, until the node is seen in another.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) installing: BTreeMap<String, String>,
    /// A restore was begun, so control planes with no data are not a new cluster.
    pub(crate) restoring: bool,
    /// The snapshot that the restore asked a control plane to bootstrap etcd from.
    pub(crate) restored_from: Option<String>,
    /// The file that the restore has chosen, noted before the control planes are wiped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) restoring_from: Option<String>,
    /// A restore may have brought back credentials that a rotation retired, and they are not yet out of use again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) restored_credentials: bool,
    /// An unfinished `ichor reboot`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reboots: Option<Reboots>,
    /// Where each wiped machine of an unfinished rebuild waits, which may be an address that the spec no longer has.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) wiped_at: BTreeMap<String, String>,
    /// The workers on which an unfinished rotation has staged the new trustd token.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) staged: BTreeSet<String>,
    /// The CAs from which some node issues already in an unfinished rotation. Every node then accepts their clients.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) issuing: BTreeSet<String>,
    /// The host cluster in which the machines were last seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) host: Option<HostLocation>,
}

impl Record {
    /// Whether the cluster was seen to exist, and has not been taken down from this folder since.
    pub fn has_cluster(&self) -> bool {
        self.bootstrapped || self.host.is_some()
    }

    pub fn wiped_addresses(&self) -> Vec<Host> {
        self.wiped_at.values().filter_map(|address| address.parse().ok()).collect()
    }

    /// Whether a client must come from the new CA of an unfinished rotation, to be sure that it is accepted.
    pub fn issues_from_new(&self, authority: RotatedField) -> bool {
        self.issuing.contains(&authority.to_string())
    }

    /// The file that a restore which has not finished was going to restore from.
    pub fn interrupted_restore(&self) -> Option<PathBuf> {
        self.restoring_from.as_ref().filter(|_| self.restoring).map(PathBuf::from)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reboots {
    /// The nodes that the command selected.
    pub(crate) of: BTreeSet<String>,
    /// Each node's boot ID at the time that it was last told to reboot.
    pub(crate) told_in: BTreeMap<String, String>,
}
