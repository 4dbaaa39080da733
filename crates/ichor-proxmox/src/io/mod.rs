//! Virtual machines on Proxmox VE, driven through its HTTP API.

mod apply;
mod client;
mod create;
mod error;
mod image;
mod inventory;
mod replies;
mod tasks;
#[cfg(test)]
mod tests;
mod tls;

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use ichor_doctor::live::{Check, Evidence};
use ichor_engine::{Driver, ImageCache, Meter, StateFolder, StepError, Stream, Transfer, lock, own_operation};
use ichor_planner::provider::ProviderState;
use ichor_planner::{Inventory, Operation};
use ichor_spec::{Cluster, Host, NodeSpec};
use ichor_yaml::Diagnostic;

use self::client::Client;
use crate::config;
use crate::plan::{self, Datacenter};
use crate::rules::NO_CONSOLE_LOG;

/// How soon the inventory is taken again while it shows something that is about to change by itself.
const UNSETTLED_PAUSE: Duration = Duration::from_secs(2);

/// `None` for a cluster that has another provider.
pub fn driver(cluster: &Cluster) -> Option<Arc<dyn Driver>> {
    Some(Arc::new(Proxmox {
        cluster: cluster.clone(),
        options: cluster.provider.config::<config::Proxmox>()?.clone(),
        client: OnceLock::new(),
        inventories: inventory::Memory::default(),
        creations: create::Creations::default(),
        cache: ImageCache::of_user(StateFolder::of(cluster).path("cache").as_path()),
        meters: Mutex::default(),
    }))
}

struct Proxmox {
    cluster: Cluster,
    options: config::Proxmox,
    client: OnceLock<Result<Client, Diagnostic>>,
    inventories: inventory::Memory,
    creations: create::Creations,
    cache: ImageCache,
    /// By the host and the image's ID.
    meters: Mutex<BTreeMap<(String, String), Meter>>,
}

impl Proxmox {
    fn client(&self) -> Result<&Client, Diagnostic> {
        self.client.get_or_init(|| Client::new(&self.options)).as_ref().map_err(Clone::clone)
    }
}

#[async_trait]
impl Driver for Proxmox {
    async fn inventory(&self) -> Result<Inventory, Diagnostic> {
        let datacenter = inventory::take(self).await?;
        Ok(Inventory { addresses: self.cluster.node_addresses(), state: Some(datacenter) })
    }

    async fn changed(&self) {
        let last = self.inventories.last();
        let is_locked = last.vms_of(&self.cluster.name).any(|(vm, _)| vm.options.contains_key("lock"));
        let is_busy = last.hosts.iter().any(|host| host.is_creating);
        if !is_locked && !is_busy && last.unread.is_empty() {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(UNSETTLED_PAUSE).await;
    }

    async fn apply(&self, operation: &Operation) -> Result<(), StepError> {
        Ok(apply::apply(self, self.client()?, own_operation(operation)?).await?)
    }

    fn transfer(&self, operation: &Operation) -> Option<Transfer> {
        let plan::Operation::LoadImage { host, image } = operation.downcast()? else { return None };
        lock(&self.meters).get(&(host.clone(), image.source.id.clone()))?.get()
    }

    async fn console(&self, node: &NodeSpec) -> Result<Option<String>, Diagnostic> {
        let help = format!("open the console of the VM of {} in Proxmox's web interface", node.name);
        Err(NO_CONSOLE_LOG.finding("Proxmox keeps no log of a VM's console").help(help))
    }

    async fn dial(&self, address: &Host, port: u16) -> io::Result<Box<dyn Stream>> {
        ichor_engine::dial_directly(address, port).await
    }

    fn diagnose(&self, cluster: &Cluster, state: &dyn ProviderState, evidence: &Evidence) -> Vec<Check> {
        let Some(datacenter) = (state as &dyn Any).downcast_ref::<Datacenter>() else { return Vec::new() };
        crate::doctor::check(cluster, datacenter, evidence)
    }
}
