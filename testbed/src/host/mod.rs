//! A host cluster: a real etcd, API server and garbage collector, and stand-ins for KubeVirt, CDI and Services.
//!
//! The stand-in controllers run on threads with a network namespace of their own, from which pods can be dialled.

mod admission;
pub(crate) mod api;
mod capi;
mod cdi;
pub(crate) mod guest;
mod launcher;
mod machines;
mod servers;
mod services;
mod setup;
mod virt_api;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::runtime::Runtime;

use self::api::{Api, Refusal, Resource};
pub use self::capi::ClusterApi;
use self::launcher::Seats;
use self::servers::Servers;
pub use self::setup::Crd;
use crate::handle::Node;
use crate::machine::Machine;
use crate::testbed::{Mode, Options, Testbed};
use crate::wire::{self, Cable};

/// A webhook. It is given the stored object, or null, and may change the new one's metadata and spec.
pub(crate) type Admit = fn(&Value, &mut Value) -> Result<(), String>;

/// A stand-in for one of the host's controllers.
pub(crate) trait Controller: Send {
    /// The kinds that [`Api::all`] is to know.
    fn watches(&self) -> Vec<Resource>;

    fn admission(&self) -> Vec<(Resource, Admit)> {
        Vec::new()
    }

    /// Runs on each change, and ten times a second. An error that a retry cannot mend fails the test.
    fn reconcile<'a>(&'a mut self, api: &'a Api, nodes: &'a [Node]) -> BoxFuture<'a, Result<()>>;
}

#[derive(Clone, Debug)]
pub struct HostOptions {
    /// What stands behind the guests' etcd and Kubernetes API.
    pub mode: Mode,
    /// How many machines can have a system disk at once.
    pub capacity: usize,
    /// Without KubeVirt and CDI, it is an API server alone.
    pub kubevirt: bool,
    /// Beside those of KubeVirt, CDI and Multus.
    pub crds: Vec<Crd>,
    /// Whether the test itself can dial pods and Services, as a laptop outside the host cluster cannot.
    pub routed: bool,
    /// The folder with upstream's CRDs: `ICHOR_REFERENCE`. Without it, the kinds have no schema.
    pub reference: Option<PathBuf>,
}

impl HostOptions {
    pub fn new(mode: Mode, capacity: usize) -> Self {
        let reference = std::env::var_os("ICHOR_REFERENCE").map(PathBuf::from);
        Self { mode, capacity, kubevirt: true, crds: Vec::new(), routed: false, reference }
    }
}

/// What a test can keep from happening.
#[derive(Default)]
struct Switches {
    imports_held: AtomicBool,
    shutdowns_held: AtomicBool,
    no_load_balancer: AtomicBool,
    expands_disks: AtomicBool,
}

/// Three nodes, `host-1` to `host-3`, with 32 GiB each and the default storage class `local-path`.
///
/// Its pods are in 10.244.0.0/16 and its Services in 10.96.0.0/12, as on most hosts.
pub struct HostCluster {
    runtime: Runtime,
    api: Arc<Api>,
    servers: Servers,
    seats: Seats,
    switches: Arc<Switches>,
    failures: Arc<Mutex<Vec<String>>>,
    /// The stand-ins that machines boot into. Each is off until a VM needs it.
    pub testbed: Testbed,
}

impl HostCluster {
    /// `None` if a program is missing: skip the test.
    pub fn start(options: HostOptions) -> Option<Self> {
        Self::start_with(options, Vec::new())
    }

    pub(crate) fn start_with(options: HostOptions, mut controllers: Vec<Box<dyn Controller>>) -> Option<Self> {
        static HOSTS: AtomicU8 = AtomicU8::new(0);
        let number = HOSTS.fetch_add(1, Ordering::Relaxed);
        let mut servers = Servers::start(number)?;
        let spare = (1..=options.capacity).map(|seat| Machine::new(&format!("198.19.{number}.{seat}/24")));
        let testbed = Testbed::start(Options::new(options.mode), spare)?;
        let nodes = testbed.nodes();
        nodes.iter().for_each(Node::power_off);
        if !options.routed {
            wire::ip("route replace prohibit 10.244.0.0/16\nroute replace prohibit 10.96.0.0/12").expect("routes");
        }

        let (seats, switches) = (Seats::new(nodes.clone()), Arc::new(Switches::default()));
        if options.kubevirt {
            controllers.push(Box::new(cdi::Cdi(switches.clone())));
            controllers.push(Box::new(machines::Machines));
            controllers.push(Box::new(launcher::Launcher::new(number, seats.clone(), switches.clone())));
        }
        controllers.push(Box::new(services::Services::new(number, seats.clone(), switches.clone())));
        let address = Ipv4Addr::new(198, 18, number, 2);
        let runtime = runtime_inside(address).expect("the host's own network");
        let hooks: Vec<(Resource, Admit)> = controllers.iter().flat_map(|it| it.admission()).collect();
        let watched: Vec<Resource> = controllers.iter().flat_map(|it| it.watches()).collect();
        let (login, own_seats) = (servers.login(), seats.clone());
        let ready = runtime.spawn(async move {
            let api = login.connect().await?;
            virt_api::serve(&login, address, api.clone(), own_seats, hooks.clone()).await?;
            setup::install(&api, &options, &login, (number, address), &hooks).await?;
            api.watch(watched).await?;
            anyhow::Ok(api)
        });
        let api = runtime.block_on(ready).expect("no panic").unwrap_or_else(|it| panic!("{it:#}\n{}", servers.log()));
        servers.collect_garbage().expect("starting the garbage collector");
        let failures = Arc::default();
        for controller in controllers {
            runtime.spawn(drive(controller, api.clone(), nodes.clone(), Arc::clone(&failures)));
        }
        Some(Self { runtime, api, servers, seats, switches, failures, testbed })
    }

    /// An administrator's.
    pub fn kubeconfig(&self) -> String {
        self.servers.login().kubeconfig("admin", "system:masters").expect("a certificate")
    }

    /// For a user who may do nothing until a binding names them.
    pub fn kubeconfig_for(&self, user: &str) -> String {
        self.servers.login().kubeconfig(user, "").expect("a certificate")
    }

    /// As an administrator. A `PATCH` is a merge patch.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        self.runtime.block_on(self.api.request(method, path, body)).expect("the host's API server answers")
    }

    /// Null if there is no such object.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        Some(self.request("GET", path, &Value::Null)).filter(|(code, _)| *code == 200).unwrap_or_default().1
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        api::items(&self.get(path)["items"]).to_vec()
    }

    /// Applies each document, under strict validation. `namespace` is for those that name none.
    pub fn apply(&self, yaml: &str, namespace: &str) -> Result<(), String> {
        let documents: Vec<Value> = serde_saphyr::from_str_multiple(yaml).map_err(|error| error.to_string())?;
        let mut documents = documents.iter().filter(|document| !document.is_null());
        documents.try_for_each(|it| self.runtime.block_on(self.api.apply(it, namespace)).map_err(|it| it.message))
    }

    /// The stand-in that runs in the VirtualMachineInstance of this name.
    pub fn node(&self, instance: &str) -> Option<Node> {
        self.seats.running(|running| running.name == instance)
    }

    /// Keeps imports half done, or lets them finish.
    pub fn hold_imports(&self, held: bool) {
        self.switches.imports_held.store(held, Ordering::Relaxed);
    }

    /// Keeps deleted instances running, as in their grace period, or lets them stop.
    pub fn hold_shutdowns(&self, held: bool) {
        self.switches.shutdowns_held.store(held, Ordering::Relaxed);
    }

    /// Whether a disk on file storage is grown to fill its volume. At first it is not, as in KubeVirt before 1.9.
    pub fn set_expand_disks(&self, expands: bool) {
        self.switches.expands_disks.store(expands, Ordering::Relaxed);
    }

    /// Whether Services of type LoadBalancer get an address, as they do at first.
    pub fn set_load_balancer(&self, present: bool) {
        self.switches.no_load_balancer.store(!present, Ordering::Relaxed);
    }
}

impl Drop for HostCluster {
    fn drop(&mut self) {
        let failures = lock(&self.failures).join("\n");
        #[expect(clippy::print_stderr, reason = "they may explain a failing test")]
        if std::thread::panicking() {
            eprintln!("{failures}");
        } else {
            assert!(failures.is_empty(), "the host's stand-in controllers failed:\n{failures}");
        }
    }
}

/// A runtime whose threads are on a cable of their own. Only what is spawned on it opens its sockets there.
fn runtime_inside(address: Ipv4Addr) -> Result<Runtime> {
    let start = move || {
        Cable::connect()?.hold([address.into()].into())?;
        Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?)
    };
    std::thread::spawn(start).join().ok().context("starting a thread")?
}

async fn drive(
    mut controller: Box<dyn Controller>,
    api: Arc<Api>,
    nodes: Vec<Node>,
    failures: Arc<Mutex<Vec<String>>>,
) {
    let mut changes = api.changes();
    loop {
        let pass = std::panic::AssertUnwindSafe(controller.reconcile(&api, &nodes));
        let result = futures::FutureExt::catch_unwind(pass).await.unwrap_or_else(|_| Err(anyhow::anyhow!("a panic")));
        if let Some(error) = result.err().filter(|it| !it.downcast_ref().is_some_and(Refusal::is_passing)) {
            let (mut failures, error) = (lock(&failures), format!("{error:#}"));
            if !failures.contains(&error) {
                failures.push(error);
            }
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
        let _ = tokio::time::timeout(Duration::from_millis(90), changes.changed()).await;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
