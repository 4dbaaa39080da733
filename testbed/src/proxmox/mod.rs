//! A stand-in for a Proxmox VE cluster, with its privileges, tasks and loose types. Running VMs are stand-in nodes.

mod access;
mod cloud_init;
mod cluster;
mod datacenter;
mod guests;
mod options;
mod qemu;
mod request;
mod schema;
mod storage;
mod tasks;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use tokio::runtime::Runtime;

use self::access::ROOT;
pub use self::datacenter::{Datacenter, Vm};
use self::guests::Guests;
use self::request::{Refusal, Request};
use self::schema::Schemas;
use crate::pki::{self, Authority, ClientAuth, Subject};
use crate::{Factory, Mode, Node, Testbed, transport};

type Observer = Box<dyn FnMut(&str) + Send>;

/// Serves at [`Proxmox::URL`] until it is dropped, and then panics if a request did not fit Proxmox's schemas.
///
/// Each host has the bridge `vmbr0`, and the storages `local` and `local-lvm`. There is no resource pool, and
/// [`Proxmox::TOKEN`] has no privileges.
pub struct Proxmox {
    /// As /etc/pve/pve-root-ca.pem has it.
    pub ca: String,
    /// That of the server's certificate.
    pub fingerprint: String,
    shared: Arc<Shared>,
    clock: Option<JoinHandle<()>>,
    _runtime: Runtime,
    pub factory: Arc<Factory>,
    pub testbed: Testbed,
}

struct Shared {
    datacenter: Mutex<Datacenter>,
    guests: Mutex<Guests>,
    schemas: Schemas,
    requests: Mutex<Vec<String>>,
    misfits: Mutex<Vec<String>>,
    observer: Mutex<Option<Observer>>,
    is_stopped: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Proxmox {
    pub const URL: &str = "https://pve.example.net:8006";
    pub const TOKEN: &str = "ichor@pve!ichor=5c0ffee0-7e57-4bed-8000-00000000cafe";

    /// With hosts named `pve1` and so on, and room for this many system disks. `None` if a program is missing.
    pub fn start(hosts: usize, guests: usize, mode: Mode) -> Option<Self> {
        let (testbed, factory) = (guests::testbed(guests, mode)?, Arc::new(Factory::start()));
        crate::add_host("pve.example.net", [127, 0, 0, 1].into());
        let authority = Authority::named("Proxmox Virtual Environment").expect("a CA");
        let subject =
            Subject { hosts: vec!["pve.example.net".into()], client: false, ..Subject::client("pve1", "PVE") };
        let leaf = authority.issue(subject).expect("a certificate");
        let tls = pki::server_tls(&leaf, ClientAuth::None, &["http/1.1"], 0).expect("TLS settings");
        let der = CertificateDer::from_pem_slice(leaf.certificate.as_bytes()).expect("a PEM certificate");
        let digest = hex::decode(pki::sha256_hex(&der)).expect("hexadecimal digits");
        let fingerprint = digest.iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":");

        let shared = Arc::new(Shared {
            datacenter: Mutex::new(Datacenter::new(hosts)),
            guests: Mutex::new(Guests::new(testbed.nodes(), factory.clone())),
            schemas: Schemas::load(),
            requests: Mutex::default(),
            misfits: Mutex::default(),
            observer: Mutex::default(),
            is_stopped: AtomicBool::new(false),
        });
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime");
        let listener = runtime.block_on(transport::listen(8006)).expect("only one Proxmox runs at a time");
        let served = shared.clone();
        runtime.spawn(async move {
            while let Ok(stream) = transport::accept(&listener).await {
                let (served, acceptor) = (served.clone(), tokio_rustls::TlsAcceptor::from(tls.clone()));
                tokio::spawn(async move {
                    if let Ok(stream) = acceptor.accept(stream).await {
                        transport::serve_http(stream, move |head, body| served.answer(&head, &body)).await;
                    }
                });
            }
        });
        let ticked = shared.clone();
        let clock = thread::spawn(move || {
            while !ticked.is_stopped.load(Ordering::Relaxed) {
                ticked.tick();
                thread::sleep(Duration::from_millis(10));
            }
        });
        let ca = authority.certificate;
        Some(Self { ca, fingerprint, shared, clock: Some(clock), _runtime: runtime, factory, testbed })
    }

    /// Looks at or changes what Proxmox has, as root on a host can.
    pub fn with<T>(&self, action: impl FnOnce(&mut Datacenter) -> T) -> T {
        let result = action(&mut lock(&self.shared.datacenter));
        self.shared.tick();
        result
    }

    /// Makes a call as root, and waits until no task runs. The form goes in the query.
    #[track_caller]
    pub fn call(&self, method: &str, path_and_query: &str) -> Value {
        let reply = self.with(|it| cluster::route(it, &Request::new(ROOT, method, path_and_query)));
        self.wait_for_tasks();
        reply.unwrap_or_else(|refusal| panic!("{method} {path_and_query}: {refusal:?}"))
    }

    pub fn wait_for_tasks(&self) {
        crate::wait_until("Proxmox's tasks", || self.with(|it| it.tasks.iter().all(|task| task.result.is_some())));
    }

    /// Each VM that has a name, by that name.
    #[track_caller]
    pub fn vms(&self) -> BTreeMap<String, Vm> {
        let mut named = BTreeMap::new();
        for vm in self.with(|it| it.vms.clone()).into_values() {
            if let Some(name) = vm.options.get("name").cloned() {
                assert!(named.insert(name.clone(), vm).is_none(), "two VMs are named {name}");
            }
        }
        named
    }

    /// The stand-in node that has booted this VM's system disk.
    #[track_caller]
    pub fn guest(&self, name: &str) -> Node {
        let id = self.vms()[name].id;
        lock(&self.shared.guests).of(id).expect("the VM has booted")
    }

    /// The requests that came with a token since this was last called, as `METHOD PATH` and the names in the form.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.shared.requests))
    }

    /// The requests that a schema refused, for a test that sends them on purpose.
    pub fn take_misfits(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.shared.misfits))
    }

    /// Calls `observer` once each request has taken effect, and before the client hears of it.
    pub fn observe(&self, observer: impl FnMut(&str) + Send + 'static) {
        *lock(&self.shared.observer) = Some(Box::new(observer));
    }
}

impl Shared {
    fn answer(&self, head: &http::request::Parts, body: &[u8]) -> transport::Response {
        let mut title = format!("{} {}", head.method, head.uri.path().trim_start_matches("/api2/json"));
        let token = lock(&self.datacenter).access.authenticate(&head.headers);
        let result = token.and_then(|token| Request::parse(&token, head, body)).and_then(|request| {
            title = request.title();
            self.check(&request)?;
            cluster::route(&mut lock(&self.datacenter), &request)
        });
        if let Some(observer) = lock(&self.observer).as_mut() {
            observer(&title);
        }
        lock(&self.requests).push(title);
        request::respond(result)
    }

    fn check(&self, request: &Request) -> Result<(), Refusal> {
        let Some((version, refusal)) = self.schemas.misfit(request) else { return Ok(()) };
        lock(&self.misfits).push(format!("{} does not fit {version}: {refusal:?}", request.title()));
        // The schemas have only some of the paths, so the router decides about the others.
        if refusal.status == 501 { Ok(()) } else { Err(refusal) }
    }

    fn tick(&self) {
        let mut datacenter = lock(&self.datacenter);
        datacenter.finish_tasks();
        datacenter.gather_statistics();
        lock(&self.guests).follow(&mut datacenter);
    }
}

impl Drop for Proxmox {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Ordering::Relaxed);
        let has_panicked = self.clock.take().is_some_and(|clock| clock.join().is_err());
        if !thread::panicking() {
            assert!(!has_panicked, "the stand-in Proxmox panicked");
            assert_eq!(self.take_misfits(), [""; 0]);
        }
    }
}
