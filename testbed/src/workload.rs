//! A test's own use of the Kubernetes API: single requests, and a client that keeps writing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use crate::node::Shared;
use crate::node::status::api_server_ready;
use crate::pki::{self, Subject};
use crate::testbed::Testbed;
use crate::transport::Connection;
use crate::waiting::wait_until;

const WRITTEN: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

/// One request as an administrator, to the cluster's endpoint.
fn request(shared: &Shared, method: &str, path: &str, body: &Value) -> Result<(u16, Value)> {
    let config = {
        let world = shared.lock();
        world.nodes.iter().find(|node| api_server_ready(&world, node)).and_then(|node| node.boot.config.clone())
    };
    let config = config.context("no API server is ready")?;
    let tls = pki::client_tls(&config.kubernetes_authority()?, Subject::client("test", "system:masters"))?;
    let host = config.endpoint_host().context("no endpoint")?;
    let exchange =
        async { Connection::open(&host, config.api_server_port(), tls).await?.json(method, path, body).await };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(20), exchange).await? })
}

impl Testbed {
    /// Repeats a request to the Kubernetes API until it is answered, with a status below 500.
    #[track_caller]
    pub fn kubernetes(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let mut reply = None;
        wait_until(&format!("an answer to {method} {path}"), || {
            reply = request(&self.shared, method, path, body).ok().filter(|(code, _)| *code < 500);
            reply.is_some()
        });
        reply.unwrap_or_default()
    }

    /// Starts a client that creates one object after another, and returns once it has made the first.
    pub fn keep_writing(&self) -> Writer {
        let (shared, stop, count) =
            (self.shared.clone(), Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
        let (is_stopped, counted, series) = (stop.clone(), count.clone(), fastrand::u32(..));
        let thread = thread::spawn(move || {
            let mut acknowledged = Vec::new();
            for number in (0..).take_while(|_| !is_stopped.load(Ordering::Relaxed)) {
                let name = format!("write-{series}-{number}");
                let lease =
                    json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}});
                if matches!(request(&shared, "POST", WRITTEN, &lease), Ok((201, _))) {
                    acknowledged.push(name);
                    counted.fetch_add(1, Ordering::Relaxed);
                }
                thread::sleep(Duration::from_millis(250));
            }
            acknowledged
        });
        wait_until("a first write", || count.load(Ordering::Relaxed) > 0);
        Writer { stop, thread: Some(thread) }
    }

    /// Those of a [`Writer`]'s objects that the cluster does not have.
    pub fn lost_writes(&self, written: &[String]) -> Vec<String> {
        let (_, list) = self.kubernetes("GET", WRITTEN, &Value::Null);
        let has =
            |name: &String| list["items"].as_array().into_iter().flatten().any(|it| it["metadata"]["name"] == *name);
        written.iter().filter(|name| !has(name)).cloned().collect()
    }
}

/// Writes until it is stopped or dropped.
pub struct Writer {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Vec<String>>>,
}

impl Writer {
    /// The names of the objects whose creation was acknowledged.
    pub fn stop(mut self) -> Vec<String> {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().map(|thread| thread.join().expect("the writer")).unwrap_or_default()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
