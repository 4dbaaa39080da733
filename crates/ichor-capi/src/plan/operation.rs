//! What is done to an object. Machines are never touched: they follow their owners.

use std::fmt;

use ichor_kubevirt::config::Manifest;
use ichor_planner::{Effect, ProviderOperation, Step, Subject};
use ichor_talos_config::Change;

#[derive(Clone, Debug)]
pub struct Operation {
    /// To apply, or to delete.
    pub object: Manifest,
    pub(super) change: ObjectChange,
    /// Already redacted.
    pub(crate) changes: Vec<Change>,
}

/// The numbers are of machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ObjectChange {
    Create(usize),
    Update,
    Scale { from: usize, to: usize },
    Replace { from: usize, to: usize },
    Delete(usize),
}

impl Operation {
    pub(super) fn new(object: &Manifest, change: ObjectChange) -> Self {
        Self { object: object.clone(), change, changes: Vec::new() }
    }

    pub fn deletes(&self) -> bool {
        matches!(self.change, ObjectChange::Delete(_))
    }

    pub(super) fn step(self) -> Step {
        let subject = subject(&self.object);
        ichor_planner::Operation::from(self).step(subject)
    }
}

impl ProviderOperation for Operation {
    fn effect(&self) -> Effect {
        match self.change {
            ObjectChange::Create(0) if self.object.kind() == "DataVolume" => Effect::Creates,
            // The object may own machines by the time that it is deleted.
            ObjectChange::Delete(_) if matches!(self.object.kind(), "Cluster" | "MachineDeployment") => Effect::Deletes,
            ObjectChange::Create(0) | ObjectChange::Update | ObjectChange::Delete(0) => Effect::Harmless,
            ObjectChange::Scale { from, to } if to < from => Effect::Deletes,
            ObjectChange::Create(_) | ObjectChange::Scale { .. } => Effect::Creates,
            ObjectChange::Replace { .. } | ObjectChange::Delete(_) => Effect::Deletes,
        }
    }

    fn name(&self) -> &'static str {
        match self.change {
            ObjectChange::Create(_) => "create-object",
            ObjectChange::Update => "update-object",
            ObjectChange::Scale { .. } => "scale",
            ObjectChange::Replace { .. } => "roll-out",
            ObjectChange::Delete(_) => "delete-object",
        }
    }

    fn changes(&self) -> &[Change] {
        &self.changes
    }
}

pub(super) fn subject(object: &Manifest) -> Subject {
    Subject::Resource(object.to_string())
}

fn machines(count: usize) -> String {
    format!("{count} machine{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.change {
            ObjectChange::Create(0) => f.write_str("create"),
            ObjectChange::Create(count) => write!(f, "create, for {}", machines(count)),
            ObjectChange::Update => f.write_str("update"),
            ObjectChange::Scale { from, to } if to < from => {
                write!(f, "scale from {from} to {to}, deleting {} with all disks", machines(from - to))
            }
            ObjectChange::Scale { from, to } => write!(f, "scale from {from} to {to}"),
            ObjectChange::Replace { from, to } => {
                write!(f, "replace {} with {to} new, one at a time, deleting the old disks", machines(from))
            }
            ObjectChange::Delete(0) => f.write_str("delete"),
            ObjectChange::Delete(count) => write!(f, "delete, with {} and all disks", machines(count)),
        }
    }
}
