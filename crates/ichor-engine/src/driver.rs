//! Where machines come from, and how they are reached.

use std::io;

use async_trait::async_trait;
use ichor_doctor::live::{Check, Evidence};
use ichor_planner::provider::ProviderState;
use ichor_planner::{Inventory, Operation, ProviderOperation};
use ichor_spec::{Cluster, Host, NodeSpec};
use ichor_yaml::Diagnostic;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::image::Transfer;
use crate::step_error::StepError;

/// A connection to a port of a machine, direct or through the provider's tunnel.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// The I/O of one kind of infrastructure. A driver makes no decisions.
///
/// The spec says who creates the machines and how they get their first config: see [`ichor_spec::Lifecycle`] and
/// [`ichor_spec::Delivery`].
#[async_trait]
pub trait Driver: Send + Sync {
    /// Everything that the planner needs to know about the infrastructure. It fails rather than return a part.
    async fn inventory(&self) -> Result<Inventory, Diagnostic>;

    /// Returns when the last inventory is known to be out of date. Never, for a provider that cannot tell.
    async fn changed(&self) {
        std::future::pending().await
    }

    /// Carries out an operation that the planner chose from its inventory, within a deadline of its own.
    async fn apply(&self, operation: &Operation) -> Result<(), StepError> {
        Err(StepError::failed(format!("this provider cannot {operation}")))
    }

    /// How far an operation in flight has got, if it moves data.
    fn transfer(&self, _operation: &Operation) -> Option<Transfer> {
        None
    }

    /// Every connection to the cluster is made here. The caller sets the deadline.
    async fn dial(&self, address: &Host, port: u16) -> io::Result<Box<dyn Stream>>;

    /// Whether other programs need a [`Tunnel`](crate::Tunnel) to reach the machines.
    fn needs_tunnel(&self) -> bool {
        false
    }

    /// Each running machine's name, and the address by which a control plane reaches it now.
    ///
    /// `None` if the addresses are those in the spec. Otherwise every port of the endpoint reaches a control plane.
    async fn node_addresses(&self) -> Result<Option<Vec<(String, Host)>>, Diagnostic> {
        Ok(None)
    }

    /// What the node has written to its serial console since it was powered on. `None` if no log is kept.
    async fn console(&self, _node: &NodeSpec) -> Result<Option<String>, Diagnostic> {
        Ok(None)
    }

    /// The doctor's checks that need more than the inventory. They only read, and must finish in a few seconds.
    async fn examine(&self) -> Vec<Check> {
        Vec::new()
    }

    /// The doctor's checks of the inventory. `state` comes from this driver's [`Self::inventory`].
    fn diagnose(&self, _cluster: &Cluster, _state: &dyn ProviderState, _evidence: &Evidence) -> Vec<Check> {
        Vec::new()
    }
}

/// The operation as the calling driver's own type.
pub fn own_operation<T: ProviderOperation>(operation: &Operation) -> Result<&T, StepError> {
    operation.downcast().ok_or_else(|| StepError::failed("the operation belongs to another provider"))
}
