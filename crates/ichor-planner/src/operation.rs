//! Steps that go to a provider.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use ichor_talos_config::Change;

use crate::step::{API_IS_DOWN, Action, Step};
use crate::subject::Subject;

/// Something for a provider to do. If an operation is interrupted at any point, the next run finds it still needed.
pub trait ProviderOperation: Any + fmt::Debug + fmt::Display + Send + Sync {
    /// The `action` in `--json`, which scripts rely on.
    fn name(&self) -> &'static str;

    fn effect(&self) -> Effect;

    /// What differs between the machines that it replaces and the new ones. Already redacted.
    fn changes(&self) -> &[Change] {
        &[]
    }
}

/// What an operation does to a machine, in terms that every provider shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// No effect that a running machine notices.
    Harmless,
    /// Creates a machine with a new disk.
    Creates,
    Restarts,
    /// Deletes a machine, or what is left of one.
    Deletes,
}

/// An operation of any provider, with what the planner knows of the node that it restarts.
#[derive(Clone, Debug)]
pub struct Operation {
    inner: Arc<dyn ProviderOperation>,
    /// A node that was healthy must become so again before the next one restarts.
    pub(crate) was_healthy: bool,
    pub(crate) interrupts_api: bool,
}

impl<T: ProviderOperation> From<T> for Operation {
    fn from(operation: T) -> Self {
        Self { inner: Arc::new(operation), was_healthy: false, interrupts_api: false }
    }
}

impl Operation {
    /// The provider's own type for the operation. A run has one provider, so that provider always gets `Some`.
    pub fn downcast<T: ProviderOperation>(&self) -> Option<&T> {
        (&*self.inner as &dyn Any).downcast_ref()
    }

    pub fn name(&self) -> &'static str {
        self.inner.name()
    }

    pub fn effect(&self) -> Effect {
        self.inner.effect()
    }

    pub fn changes(&self) -> &[Change] {
        self.inner.changes()
    }

    pub fn step(self, subject: Subject) -> Step {
        Step { subject, target: None, action: Action::Provide(self) }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.inner, if self.interrupts_api { API_IS_DOWN } else { "" })
    }
}
