//! A client that keeps calling a NodePort on every node, as a load balancer in front of the cluster would.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ichor_testbed::{Node, Stage, wait_until};

const NODE_PORT: u16 = 30080;
const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Report {
    pub(super) answers: usize,
    /// The pods that answered.
    pub(super) pods: BTreeSet<String>,
    /// The boot ids of the nodes through which an answer came.
    pub(super) boots: BTreeSet<String>,
    pub(super) failures: Vec<String>,
}

pub(super) struct Traffic {
    nodes: Vec<Node>,
    report: Arc<Mutex<Report>>,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Traffic {
    pub(super) fn start(nodes: Vec<Node>, addresses: &[IpAddr]) -> Self {
        let mut traffic = Self { nodes, report: Arc::default(), stop: Arc::default(), threads: Vec::new() };
        let start = Instant::now();
        for (node, address) in traffic.nodes.iter().cloned().zip(addresses.iter().copied()) {
            let (report, stop) = (traffic.report.clone(), traffic.stop.clone());
            traffic.threads.push(thread::spawn(move || {
                while !stop.load(Ordering::Relaxed) {
                    call(&node, address, start, &report);
                    thread::sleep(Duration::from_millis(100));
                }
            }));
        }
        traffic
    }

    /// Waits until the Service has answered through every node since that node last booted.
    pub(super) fn wait_for_every_node(&self) {
        wait_until("an answer through every node", || {
            let report = self.report.lock().unwrap();
            self.nodes.iter().all(|node| report.boots.contains(&node.inspect().boot_id))
        });
    }

    pub(super) fn finish(self) -> Report {
        self.stop.store(true, Ordering::Relaxed);
        for thread in self.threads {
            thread.join().unwrap();
        }
        std::mem::take(&mut self.report.lock().unwrap())
    }
}

/// A node is in service from its first answer in a boot until it shuts down. Any failure in between counts.
fn call(node: &Node, address: IpAddr, start: Instant, report: &Mutex<Report>) {
    let before = node.inspect();
    if before.stage != Stage::Running {
        return;
    }
    let result = get(address);
    let after = node.inspect();
    let stayed_up = after.stage == Stage::Running && after.boot_id == before.boot_id;

    let mut report = report.lock().unwrap();
    match result {
        Ok(pod) => {
            report.answers += 1;
            report.pods.insert(pod);
            report.boots.insert(before.boot_id);
        }
        Err(error) if stayed_up && report.boots.contains(&before.boot_id) => {
            report.failures.push(format!("after {:.1?}, through {}: {error}", start.elapsed(), before.hostname));
        }
        Err(_) => {}
    }
}

/// Returns the name of the pod that answered.
fn get(address: IpAddr) -> io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&SocketAddr::new(address, NODE_PORT), TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    match response.split_once("\r\n\r\n") {
        Some((_, body)) if body.starts_with("web-") => Ok(body.trim().to_owned()),
        _ => Err(io::Error::other(format!("unexpected response {response:?}"))),
    }
}
