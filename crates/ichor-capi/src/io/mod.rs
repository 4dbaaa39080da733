//! A management cluster that runs Cluster API, and the KubeVirt cluster that runs its machines.

mod inventory;
mod kinds;

use std::any::Any;
use std::io;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ichor_doctor::live::{Check, Evidence};
use ichor_engine::{Driver, StepError, Stream, lock, own_operation};
use ichor_kubevirt::io::examine::{self, Subject};
use ichor_kubevirt::io::host::{Failure, HostCluster};
use ichor_planner::provider::{Controllers, ProviderState};
use ichor_planner::{Inventory, Operation};
use ichor_spec::{Cluster, Host, NodeSpec};
use ichor_yaml::Diagnostic;
use tokio::sync::OnceCell;

use crate::config::CLUSTER_NAME_LABEL;
use crate::plan::Management;

/// `None` for a cluster that has another provider.
pub fn driver(cluster: &Cluster) -> Option<Arc<dyn Driver>> {
    Some(Arc::new(Capi::new(cluster, cluster.provider.config()?)))
}

pub(crate) struct Capi {
    cluster: Cluster,
    options: crate::config::Capi,
    management: HostCluster,
    infra: Option<HostCluster>,
    /// What does not change during a run, with no objects.
    installed: OnceCell<Management>,
    last: Mutex<Option<Arc<Management>>>,
}

impl Capi {
    pub(crate) fn new(cluster: &Cluster, options: &crate::config::Capi) -> Self {
        Self {
            cluster: cluster.clone(),
            options: options.clone(),
            management: HostCluster::new(&cluster.name, &options.management),
            infra: options.infra_secret.as_ref().map(|_| HostCluster::new(&cluster.name, &options.host)),
            installed: OnceCell::new(),
            last: Mutex::default(),
        }
    }

    /// Where the machines are.
    fn host(&self) -> &HostCluster {
        self.infra.as_ref().unwrap_or(&self.management)
    }

    /// Selects ichor's objects, and also those that the controllers create, which have only this label.
    fn selector(&self) -> String {
        format!("{CLUSTER_NAME_LABEL}={}", self.cluster.name)
    }
}

fn finding(failure: &Failure) -> Diagnostic {
    match failure {
        Failure::Forbidden { .. } => failure.finding().help(crate::plan::GRANT),
        _ => failure.finding(),
    }
}

#[async_trait]
impl Driver for Capi {
    /// Only nodes that have a Machine are observed: see [`Management::populate`].
    async fn inventory(&self) -> Result<Inventory, Diagnostic> {
        let live = Arc::new(self.observe().await.map_err(|failure| finding(&failure))?);
        *lock(&self.last) = Some(Arc::clone(&live));
        let real = self.cluster.nodes.iter().filter(|node| live.has_machine(node.name.as_str()));
        Ok(Inventory { addresses: real.map(|node| node.address.clone()).collect(), state: Some(live) })
    }

    async fn changed(&self) {
        let selector = self.selector();
        let clusters = [&self.management].into_iter().chain(&self.infra);
        futures::future::select_all(clusters.map(|cluster| Box::pin(cluster.changed(&selector)))).await;
    }

    async fn apply(&self, operation: &Operation) -> Result<(), StepError> {
        let operation: &crate::plan::Operation = own_operation(operation)?;
        let object = &operation.object;
        let kind = kinds::of(object).ok_or_else(|| StepError::failed("its kind is not known"))?;
        let cluster = if kinds::HOSTED.contains(&kind) { self.host() } else { &self.management };
        if operation.deletes() {
            cluster.delete_whole(kind, object).await?;
        } else {
            cluster.apply(kind, object).await?;
        }
        Ok(())
    }

    async fn dial(&self, address: &Host, port: u16) -> io::Result<Box<dyn Stream>> {
        let is_endpoint = *address == self.cluster.kubernetes.endpoint.host;
        let is_empty = lock(&self.last).as_ref().is_some_and(|live| !live.has_instances());
        match address {
            // Until a machine runs, the endpoint's address may belong to another cluster.
            _ if is_empty => Err(io::Error::other("no VM of this cluster runs")),
            _ if self.needs_tunnel() && is_endpoint => self.host().dial_control_plane(port).await,
            _ if self.needs_tunnel() => self.host().port_forward(&address.to_string(), port).await,
            Host::Name(_) if !is_endpoint => Err(io::Error::other("its VM has no address")),
            _ => ichor_engine::dial_directly(address, port).await,
        }
    }

    fn needs_tunnel(&self) -> bool {
        self.options.host.network.is_pod()
    }

    async fn node_addresses(&self) -> Result<Option<Vec<(String, Host)>>, Diagnostic> {
        if !self.needs_tunnel() {
            return Ok(None);
        }
        self.host().node_addresses().await.map(Some).map_err(|failure| finding(&failure))
    }

    async fn examine(&self) -> Vec<Check> {
        examine::checks(&self.cluster, &self.management, self.infra.as_ref(), Subject::Cluster(&self.cluster.name))
            .await
    }

    fn diagnose(&self, cluster: &Cluster, state: &dyn ProviderState, _evidence: &Evidence) -> Vec<Check> {
        let Some(state) = (state as &dyn Any).downcast_ref::<Management>() else { return Vec::new() };
        crate::doctor::missing_machines(cluster, state)
    }

    async fn console(&self, node: &NodeSpec) -> Result<Option<String>, Diagnostic> {
        self.host().console(node.name.as_str()).await.map_err(|failure| finding(&failure))
    }
}
