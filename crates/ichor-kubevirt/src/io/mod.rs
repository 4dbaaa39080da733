//! Virtual machines in a Kubernetes cluster that runs KubeVirt and CDI.

pub mod examine;
pub mod host;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::try_join_all;
use ichor_doctor::live::Check;
use ichor_engine::{Driver, StepError, Stream, lock, own_operation};
use ichor_planner::{Inventory, Operation};
use ichor_spec::{Cluster, Host, NodeSpec};
use ichor_talos_config::Secrets;
use ichor_yaml::Diagnostic;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use self::examine::Subject;
use crate::config::{Manifest, Objects, SHAPE_ANNOTATION};
use crate::io::host::{Failure, HostCluster, Kind};
use crate::plan::{self, HostInfo, NamespaceInventory};

const KINDS: [Kind; 6] = [Kind::VM, Kind::VMI, Kind::DATA_VOLUME, Kind::CLAIM, Kind::SERVICE, Kind::SECRET];
const API_PORT: u16 = 6443;
const MANAGE: &[&str] = &["get", "create", "patch", "delete"];
/// A little more than a machine's grace period, unless a patch has changed that.
const SHUTDOWN: Duration = Duration::from_secs(150);
const STOP_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// `None` for a cluster that has another provider.
pub fn driver(cluster: &Cluster) -> Option<Arc<dyn Driver>> {
    Some(Arc::new(KubeVirt::new(cluster, cluster.provider.config()?)))
}

pub(crate) struct KubeVirt {
    cluster: Cluster,
    is_on_pods: bool,
    host: HostCluster,
    host_info: OnceCell<Arc<HostInfo>>,
    last: Mutex<Option<Arc<NamespaceInventory>>>,
}

impl KubeVirt {
    pub(crate) fn new(cluster: &Cluster, options: &crate::config::KubeVirt) -> Self {
        Self {
            cluster: cluster.clone(),
            is_on_pods: options.network.is_pod(),
            host: HostCluster::new(&cluster.name, options),
            host_info: OnceCell::new(),
            last: Mutex::default(),
        }
    }

    async fn observe(&self) -> Result<NamespaceInventory, Failure> {
        let mut objects = try_join_all(KINDS.map(|kind| self.host.list(kind, ""))).await?.concat();
        let host_info = self.host_info.get_or_try_init(|| self.host_info(&objects)).await?;
        if host_info.has_namespace == Some(false) {
            objects.extend(self.host.get(Kind::NAMESPACE, self.host.namespace()).await?);
        }
        Ok(NamespaceInventory::new(&self.cluster.name, Arc::clone(host_info), objects))
    }

    async fn host_info(&self, objects: &[Manifest]) -> Result<Arc<HostInfo>, Failure> {
        let mut needed = vec![(Kind::VM, MANAGE), (Kind::DATA_VOLUME, MANAGE), (Kind::SECRET, MANAGE)];
        needed.push((Kind::VMI, &["delete"]));
        if self.is_on_pods {
            needed.extend([(Kind::SERVICE, MANAGE), (Kind::PORT_FORWARD, &["get"])]);
        }
        let (host_info, denied, rejected) =
            tokio::try_join!(self.host.host_info(), self.host.denied(&needed), self.dry_run_machines(objects).map(Ok))?;
        Ok(Arc::new(HostInfo { denied, rejected, ..host_info }))
    }

    /// Dry-runs one VM for each template that is new or has changed. Returns why each rejected VM was rejected.
    async fn dry_run_machines(&self, live: &[Manifest]) -> BTreeMap<String, String> {
        let mut templates = BTreeSet::new();
        let mut rejected = BTreeMap::new();
        let Some(objects) = Objects::of(&self.cluster) else { return rejected };
        for node in &self.cluster.nodes {
            let machine = objects.machine(node, &Secrets::placeholder());
            let is_current = |live: &Manifest| {
                (live.kind(), live.name()) == (machine.kind(), machine.name())
                    && live.annotation(SHAPE_ANNOTATION) == machine.annotation(SHAPE_ANNOTATION)
            };
            if live.iter().any(is_current) || !templates.insert(objects.template(node)["spec"].to_string()) {
                continue;
            }
            if let Some(reason) = self.host.why_rejected(Kind::VM, &machine).await {
                rejected.insert(machine.name().to_owned(), reason);
            }
        }
        rejected
    }

    async fn carry_out(&self, operation: &plan::Operation) -> Result<(), Failure> {
        use plan::Operation::*;
        let host = &self.host;
        let kind_of = |object: &Manifest| KINDS.into_iter().find(|kind| kind.kind == object.kind());
        let (applied, deleted) = match operation {
            CreateNamespace { namespace, .. } => return host.apply(Kind::NAMESPACE, namespace).await,
            StopMachine { machine } => return host.halt(machine).await,
            GrowDisk { claim, request, .. } => return host.request_storage(claim, *request).await,
            ApplyService { service: object, .. } | ImportImage { image: object, .. } => (vec![object], Vec::new()),
            ApplySecret { secret, .. } => (vec![secret], Vec::new()),
            CreateMachine { secret, machine, .. } => (vec![secret, machine], Vec::new()),
            UpdateMachine { machine, instance, .. } => (vec![machine], instance.iter().collect()),
            DeleteMachine { parts, .. } => (Vec::new(), parts.iter().collect()),
            Delete { object } => (Vec::new(), vec![object]),
        };
        for (kind, object) in applied.into_iter().filter_map(|object| Some((kind_of(object)?, object))) {
            host.apply(kind, object).await?;
        }
        let keeps_disks = matches!(operation, DeleteMachine { kept_disks, .. } if !kept_disks.is_empty());
        for (kind, object) in deleted.into_iter().filter_map(|object| Some((kind_of(object)?, object))) {
            // Only the object that the plan saw is deleted. If it was replaced, the next inventory finds the new one.
            if keeps_disks && kind.kind == Kind::VM.kind {
                host.orphan(kind, object).await?;
            } else if matches!(operation, Delete { .. }) {
                host.delete_whole(kind, object).await?;
            } else {
                host.delete(kind, object).await?;
            }
        }
        match operation {
            // Until the old VMI is gone, the node may still answer and seem to have restarted.
            UpdateMachine { instance: Some(instance), .. } => host.gone(Kind::VMI, instance).await,
            // Until the VMI is gone, its kubelet could recreate its Node. After this timeout, the planner waits.
            DeleteMachine { parts, .. } => match parts.iter().find(|part| part.kind() == Kind::VMI.kind) {
                Some(instance) => timeout(SHUTDOWN, host.gone(Kind::VMI, instance)).await.unwrap_or(Ok(())),
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    /// The name of this cluster's VM that has the address, either in the spec or from the host.
    fn machine_at(&self, address: &Host) -> Option<String> {
        let named = self.cluster.nodes.iter().find(|node| node.address == *address).and_then(|node| node.vm.as_ref());
        if let Some(vm) = named {
            return Some(vm.name.clone());
        }
        let ip = address.ip()?;
        let inventory = lock(&self.last).clone()?;
        let mut ours = inventory.all(Kind::VMI.kind).filter(|instance| instance.is_of(&self.cluster.name));
        let instance = ours.find(|instance| plan::instance_address(instance) == Some(ip))?;
        Some(instance.name().to_owned())
    }

    /// Until a machine runs, its address may belong to another, and a port-forward would only load the host.
    fn is_off(&self, machine: &str) -> Option<io::Error> {
        let why = lock(&self.last).as_ref()?.blocked_by(machine)?;
        Some(io::Error::other(format!("its VM does not run: {why}")))
    }
}

#[async_trait]
impl Driver for KubeVirt {
    async fn inventory(&self) -> Result<Inventory, Diagnostic> {
        let inventory = Arc::new(self.observe().await.map_err(|failure| failure.finding())?);
        *lock(&self.last) = Some(Arc::clone(&inventory));
        Ok(Inventory { addresses: self.cluster.node_addresses(), state: Some(inventory) })
    }

    /// Selects by the only label of ours that CDI copies to claims.
    async fn changed(&self) {
        self.host.changed(&format!("{}={}", crate::config::CLUSTER_LABEL, self.cluster.name)).await;
    }

    async fn apply(&self, operation: &Operation) -> Result<(), StepError> {
        match timeout(STOP_TIMEOUT, self.carry_out(own_operation(operation)?)).await {
            Ok(result) => Ok(result?),
            Err(_) => Err(StepError::unknown("the VM has not stopped")),
        }
    }

    async fn dial(&self, address: &Host, port: u16) -> io::Result<Box<dyn Stream>> {
        let machine = self.machine_at(address);
        if let Some(error) = machine.as_deref().and_then(|machine| self.is_off(machine)) {
            return Err(error);
        }
        let endpoint = &self.cluster.kubernetes.endpoint;
        match machine {
            _ if !self.is_on_pods => ichor_engine::dial_directly(address, port).await,
            Some(machine) => self.host.port_forward(&machine, port).await,
            // The user's own endpoint may forward any port to the API server's.
            None if *address == endpoint.host => {
                self.host.dial_control_plane(if port == endpoint.port { API_PORT } else { port }).await
            }
            None => Err(io::Error::other("no VM of this cluster has that address")),
        }
    }

    /// Multus puts the machines on a network outside the host cluster, which is reached directly.
    fn needs_tunnel(&self) -> bool {
        self.is_on_pods
    }

    async fn node_addresses(&self) -> Result<Option<Vec<(String, Host)>>, Diagnostic> {
        if !self.is_on_pods {
            return Ok(None);
        }
        self.host.node_addresses().await.map(Some).map_err(|failure| failure.finding())
    }

    async fn examine(&self) -> Vec<Check> {
        examine::checks(&self.cluster, &self.host, None, Subject::Ours(&self.cluster.name)).await
    }

    async fn console(&self, node: &NodeSpec) -> Result<Option<String>, Diagnostic> {
        let Some(vm) = &node.vm else { return Ok(None) };
        self.host.console(&vm.name).await.map_err(|failure| failure.finding())
    }
}
