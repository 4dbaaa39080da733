//! Steps that go to a provider, and when each may start.

use std::fmt;
use std::sync::Arc;

use crate::step::{Action, Step};
use crate::subject::Subject;
use crate::{kubevirt, libvirt};

/// Something for a provider to do. Each can be cut off at any point, and is then found to be still needed.
#[derive(Clone, Debug)]
pub enum Operation {
    Libvirt(libvirt::Operation),
    KubeVirt(kubevirt::Operation),
    Capi(crate::capi::Operation),
}

/// What an operation does to a machine, in terms that every provider shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// None, or nothing that a running one notices.
    Harmless,
    /// Makes one that has a new disk.
    Creates,
    Restarts,
    /// Deletes a machine, or what is left of one.
    Deletes,
}

impl Operation {
    pub fn effect(&self) -> Effect {
        match self {
            Self::Libvirt(operation) => operation.effect(),
            Self::KubeVirt(operation) => operation.effect(),
            Self::Capi(operation) => operation.effect(),
        }
    }

    /// Whether the node must be healthy again after the restart, before the next one goes.
    pub(crate) fn restarts_healthy_node(&self) -> bool {
        matches!(
            self,
            Self::Libvirt(libvirt::Operation::Resize { was_healthy: true, .. })
                | Self::KubeVirt(kubevirt::Operation::UpdateMachine { was_healthy: true, .. })
        )
    }

    /// What differs between the machines that it replaces and the new ones. Already redacted.
    pub fn changes(&self) -> &[ichor_talos_config::Change] {
        if let Self::Capi(operation) = self { &operation.changes } else { &[] }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Libvirt(operation) => operation.name(),
            Self::KubeVirt(operation) => operation.name(),
            Self::Capi(operation) => operation.name(),
        }
    }

    pub(crate) fn step(self, subject: Subject) -> Step {
        Step { subject, target: None, action: Action::Provide(Arc::new(self)) }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Libvirt(operation) => operation.fmt(f),
            Self::KubeVirt(operation) => operation.fmt(f),
            Self::Capi(operation) => operation.fmt(f),
        }
    }
}
