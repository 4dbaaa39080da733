//! What the user asked for, beyond the spec.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ichor_spec::{Cluster, NodeName, NodeSpec};
use ichor_talos_config::{Role, Rotation};
use ichor_yaml::Diagnostic;

use crate::observed::EtcdContents;
use crate::rules::NOT_OURS_TO_DO;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Intent {
    /// Make the cluster match the spec.
    #[default]
    Up,
    /// Destroy the cluster.
    Down,
    /// Do a rolling reboot of the nodes.
    Reboot,
    /// Write a snapshot of etcd to [`Request::backup_to`].
    Backup,
    /// Restore etcd from [`Request::snapshot`].
    Restore,
    /// Move the pods off the nodes, which stay cordoned.
    Drain,
    Uncordon,
    /// Power the nodes off.
    Shutdown,
    /// Carry out [`Request::rotation`].
    Rotate,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub intent: Intent,
    /// The nodes that may be changed; `None` for all. The others are still observed, since safety depends on them.
    pub only: Option<BTreeSet<NodeName>>,
    /// Known members that may be set up again on a blank machine.
    pub replace: BTreeSet<NodeName>,
    /// Live members that may be wiped and set up again, for a change that cannot be made in place.
    pub rebuild: BTreeSet<NodeName>,
    pub rotation: Option<Arc<Rotation>>,
    /// The node to bootstrap etcd on. The user vouches that unreachable control planes have no etcd data.
    pub bootstrap: Option<NodeName>,
    /// Whether nodes that are gone from the spec may be removed.
    pub prune: bool,
    /// Replaces the default timeout of every wait.
    pub timeout: Option<Duration>,
    pub allow_downgrade: bool,
    /// Take nodes down without draining them.
    pub no_drain: bool,
    /// The file for an etcd snapshot, if the run needs one. With `None`, the run takes no snapshot.
    pub backup_to: Option<PathBuf>,
    /// The file to restore from.
    pub snapshot: Option<PathBuf>,
    /// What that file holds, if it can be read.
    pub snapshot_contents: Option<EtcdContents>,
    /// Restore from the newest data that is left. `snapshot` is then the file that an interrupted restore had chosen.
    pub from_survivor: bool,
    /// The nodes whose local volumes may be lost. They need not be in the spec.
    pub discard_data: BTreeSet<String>,
    /// Whether the run shows no confirmation prompt.
    pub is_unattended: bool,
}

impl Request {
    /// Whether the run may change the node.
    pub fn selects(&self, node: &NodeSpec) -> bool {
        self.names(node) && !self.leaves_alone(node)
    }

    /// Whether the node is among those that `--node` and `--pool` name.
    pub(crate) fn names(&self, node: &NodeSpec) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&node.name))
    }

    /// Whether the node is skipped because the spec has it in maintenance.
    pub(crate) fn leaves_alone(&self, node: &NodeSpec) -> bool {
        let is_asked_for = self.replace.contains(&node.name) || self.rebuild.contains(&node.name);
        node.is_out_of_service && matches!(self.intent, Intent::Up | Intent::Reboot) && !is_asked_for
    }

    /// Whether a known member may be set up on a blank machine. A restore allows that for every control plane.
    pub(crate) fn replaces(&self, node: &NodeSpec) -> bool {
        self.replace.contains(&node.name) || (self.intent == Intent::Restore && node.role == Role::ControlPlane)
    }

    /// Refuses commands that do not apply where controllers own the machines.
    pub(crate) fn refusal(&self, cluster: &Cluster) -> Option<Diagnostic> {
        let (what, help) = match self.intent {
            _ if !cluster.provider.is_delegated() => return None,
            Intent::Reboot => (
                "`ichor reboot`",
                "change the spec and run `ichor up`, or act on the objects in the management cluster",
            ),
            Intent::Shutdown => {
                ("`ichor shutdown`", "its controllers would replace the machines; scale the pools down instead")
            }
            Intent::Rotate => (
                "`ichor rotate`",
                "its controllers keep their own copies of the secrets, and would give the old ones to new machines",
            ),
            Intent::Up if !self.rebuild.is_empty() => {
                ("`--rebuild`", "leave it out: `ichor up` replaces the machines whose config has changed")
            }
            Intent::Restore if !self.replace.is_empty() => {
                ("`ichor restore --replace`", "to restore without a lost node, pass `--bootstrap` with a working one")
            }
            _ => return None,
        };
        Some(NOT_OURS_TO_DO.finding(format!("{what} does not work with the provider {}", cluster.provider)).help(help))
    }
}
