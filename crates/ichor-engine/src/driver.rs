//! Where machines come from, and how they are reached.

use std::io;

use async_trait::async_trait;
use ichor_doctor::live::{Check, Evidence};
use ichor_planner::provider::ProviderState;
use ichor_planner::{Inventory, Operation, Outcome};
use ichor_spec::{Cluster, Host, NodeSpec};
use ichor_yaml::Diagnostic;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::image::Transfer;

/// A connection to a port of a machine, by whatever way the provider has.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// The I/O of one kind of infrastructure. A driver makes no decisions.
///
/// Who makes the machines and how they get their first config are data of the spec: see [`ichor_spec::Lifecycle`] and
/// [`ichor_spec::Delivery`].
#[async_trait]
pub trait Driver: Send + Sync {
    /// All that the planner needs to know of it, or an error: never a part.
    async fn inventory(&self) -> Result<Inventory, Diagnostic>;

    /// Returns when the last inventory is known to be out of date. Never, for a provider that cannot tell.
    async fn changed(&self) {
        std::future::pending().await
    }

    /// Carries out an operation that the planner chose from its inventory, within a deadline of its own.
    async fn apply(&self, operation: &Operation) -> Outcome {
        Outcome::Failed(format!("this provider cannot {operation}"))
    }

    /// How far an operation in flight has got, if it moves data.
    fn transfer(&self, _operation: &Operation) -> Option<Transfer> {
        None
    }

    /// Every connection to the cluster is made here. The caller sets the deadline.
    async fn dial(&self, address: &Host, port: u16) -> io::Result<Box<dyn Stream>>;

    /// Whether other programs need a [`Tunnel`](crate::Tunnel) to get where [`Self::dial`] does.
    fn needs_tunnel(&self) -> bool {
        false
    }

    /// Each running machine's name, and the address by which a control plane reaches it now.
    ///
    /// `None` where those are the spec's. Otherwise the endpoint's host leads to a control plane on every port.
    async fn node_addresses(&self) -> Result<Option<Vec<(String, Host)>>, Diagnostic> {
        Ok(None)
    }

    /// What the node has written to its serial console since it was switched on. `None` if no log is kept.
    async fn console(&self, _node: &NodeSpec) -> Result<Option<String>, Diagnostic> {
        Ok(None)
    }

    /// The doctor's verdicts on what the inventory does not hold. It only reads, and has a few seconds.
    async fn examine(&self) -> Vec<Check> {
        Vec::new()
    }

    /// The doctor's verdicts on what the inventory holds. `state` is this driver's own.
    fn diagnose(&self, _cluster: &Cluster, _state: &dyn ProviderState, _evidence: &Evidence) -> Vec<Check> {
        Vec::new()
    }
}
