//! What the user asked for, beyond the spec.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use ichor_spec::{Cluster, NodeName, NodeSpec};
use ichor_talos_config::Role;
use ichor_yaml::Diagnostic;

use crate::observed::EtcdContents;
use crate::rules::NOT_OURS_TO_DO;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Intent {
    /// Make the cluster match the spec.
    #[default]
    Up,
    /// Take it away.
    Down,
    /// Reboot its nodes, each in its turn.
    Reboot,
    /// Write a snapshot of etcd to [`Request::backup_to`].
    Backup,
    /// Found etcd anew from [`Request::snapshot`].
    Restore,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub intent: Intent,
    /// The nodes that may be changed; `None` for all. The others are still observed, since safety depends on them.
    pub only: Option<BTreeSet<NodeName>>,
    /// Known members that may be set up again on a blank machine.
    pub replace: BTreeSet<NodeName>,
    /// Where to found etcd, on the user's word that silent control planes hold no data.
    pub bootstrap: Option<NodeName>,
    /// Whether nodes that are gone from the spec may be removed.
    pub prune: bool,
    /// How long any wait lasts, in place of its own patience.
    pub timeout: Option<Duration>,
    pub allow_downgrade: bool,
    /// Take nodes down with their pods on them.
    pub no_drain: bool,
    /// The file for a snapshot of etcd, if the run calls for one. With `None` it goes on without.
    pub backup_to: Option<PathBuf>,
    /// The file to restore from.
    pub snapshot: Option<PathBuf>,
    /// What that file holds, if it can be told.
    pub snapshot_contents: Option<EtcdContents>,
    /// Restore from the newest data that is left. `snapshot` is then the file that an interrupted restore had chosen.
    pub from_survivor: bool,
    /// The nodes whose local volumes may be lost. They need not be in the spec.
    pub discard_data: BTreeSet<String>,
    /// Nobody is asked about the plan.
    pub is_unattended: bool,
}

impl Request {
    pub fn selects(&self, node: &NodeSpec) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&node.name))
    }

    /// Whether a known member may be set up on a blank machine. A restore stands for every control plane.
    pub(crate) fn replaces(&self, node: &NodeSpec) -> bool {
        self.replace.contains(&node.name) || (self.intent == Intent::Restore && node.role == Role::ControlPlane)
    }

    /// Where something else owns the machines, it also upgrades, removes and repairs them.
    pub(crate) fn refusal(&self, cluster: &Cluster) -> Option<Diagnostic> {
        if self.intent != Intent::Reboot || !cluster.provider.is_delegated() {
            return None;
        }
        let finding =
            NOT_OURS_TO_DO.finding(format!("`ichor reboot` does not work with the provider {}", cluster.provider));
        Some(finding.help("change the spec and run `ichor up`, or act on the objects in the management cluster"))
    }
}
