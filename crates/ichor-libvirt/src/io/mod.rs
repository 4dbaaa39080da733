//! Virtual machines on one libvirt host, driven through `virsh`.

mod apply;
mod cidata;
mod host;
mod inventory;
mod logs;
mod parse;
mod rules;
mod ssh;
mod virsh;
mod volumes;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ichor_doctor::live::{Check, Evidence};
use ichor_engine::{Driver, ImageCache, Meter, StateFolder, StepError, Stream, Transfer, lock, own_operation};
use ichor_planner::provider::ProviderState;
use ichor_planner::{Inventory, Operation};
use ichor_spec::{Cluster, Host, NodeSpec};
use ichor_yaml::Diagnostic;
use tokio::sync::OnceCell;

use self::ssh::Tunnel;
use self::virsh::Virsh;
use crate::config::{Attachment, Names};
use crate::plan::{self, Hypervisor, Power};

pub(crate) use rules::RULES;

/// `None` for a cluster that has another provider.
pub fn driver(cluster: &Cluster) -> Option<Arc<dyn Driver>> {
    Some(Arc::new(Libvirt::new(cluster, cluster.provider.config()?)))
}

pub(crate) struct Libvirt {
    cluster: Cluster,
    options: crate::config::Libvirt,
    virsh: Virsh,
    /// Set if the host is reached over SSH.
    tunnel: Option<Tunnel>,
    cache: ImageCache,
    /// The host's capabilities, without its domains, networks or volumes. They are read once.
    facts: OnceCell<Hypervisor>,
    /// This cluster's domains that were running at the last inventory.
    running: Mutex<Option<BTreeSet<String>>>,
    /// By the image's ID.
    meters: Mutex<BTreeMap<String, Meter>>,
    /// libvirt refreshes a pool after each upload, which fails any other operation on that pool.
    storage: tokio::sync::Mutex<()>,
}

impl Libvirt {
    pub(crate) fn new(cluster: &Cluster, options: &crate::config::Libvirt) -> Self {
        Self {
            cluster: cluster.clone(),
            options: options.clone(),
            virsh: Virsh::new(&options.uri),
            tunnel: options.uri.ssh().cloned().map(Tunnel::new),
            cache: ImageCache::of_user(StateFolder::of(cluster).path("cache").as_path()),
            facts: OnceCell::new(),
            running: Mutex::default(),
            meters: Mutex::default(),
            storage: tokio::sync::Mutex::default(),
        }
    }

    /// Until a machine runs, its address may be routed to an unrelated machine outside the host.
    fn is_off(&self, address: &Host) -> bool {
        let vm = self.cluster.nodes.iter().find(|node| node.address == *address).and_then(|node| node.vm.as_ref());
        let running = lock(&self.running);
        let Some(running) = running.as_ref() else { return false };
        match vm {
            Some(vm) => !running.contains(&vm.name),
            None => running.is_empty(),
        }
    }
}

#[async_trait]
impl Driver for Libvirt {
    async fn inventory(&self) -> Result<Inventory, Diagnostic> {
        let host = inventory::observe(self).await.map_err(|failure| failure.finding(&self.options.uri))?;
        let running = host.domains_of(&self.cluster.name).filter(|domain| domain.power == Power::Running);
        *lock(&self.running) = Some(running.map(|domain| domain.name.clone()).collect());
        Ok(Inventory { addresses: self.cluster.node_addresses(), state: Some(Arc::new(host)) })
    }

    async fn apply(&self, operation: &Operation) -> Result<(), StepError> {
        apply::apply(self, own_operation(operation)?).await
    }

    fn transfer(&self, operation: &Operation) -> Option<Transfer> {
        let plan::Operation::LoadImage { source, .. } = operation.downcast()? else { return None };
        lock(&self.meters).get(&source.id)?.get()
    }

    async fn dial(&self, address: &Host, port: u16) -> io::Result<Box<dyn Stream>> {
        if self.is_off(address) {
            return Err(io::Error::other("no VM runs there"));
        }
        match self.tunnel.as_ref().filter(|_| self.needs_tunnel()) {
            Some(tunnel) => tunnel.dial(address, port).await,
            None => ichor_engine::dial_directly(address, port).await,
        }
    }

    /// A bridge puts the machines on the host's own network, which is reached directly.
    fn needs_tunnel(&self) -> bool {
        self.tunnel.is_some() && !matches!(self.options.network, Attachment::Bridge(_))
    }

    fn diagnose(&self, _cluster: &Cluster, state: &dyn ProviderState, evidence: &Evidence) -> Vec<Check> {
        let Some(state) = (state as &dyn Any).downcast_ref::<Hypervisor>() else { return Vec::new() };
        crate::doctor::check(state, evidence)
    }

    async fn console(&self, node: &NodeSpec) -> Result<Option<String>, Diagnostic> {
        let Some(vm) = &node.vm else { return Ok(None) };
        let log = logs::read(self, &Names::new(&self.cluster.name).serial_log(&vm.name)).await;
        log.map_err(|failure| failure.finding(&self.options.uri))
    }
}
