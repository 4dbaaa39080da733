//! What a test holds: the running machines, and ways to look at them and to trouble them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ichor_test_support::{talosctls, tool};
use tokio::sync::watch;

use crate::config::validate::Validators;
use crate::handle::{Node, blank};
use crate::hold::Hold;
use crate::hooks::{Fault, Hooks, Point};
use crate::kubernetes::pods::Pods;
use crate::machine::Machine;
use crate::node::troubles::Surroundings;
use crate::node::{self, Context, Programs, Shared};
use crate::world::{Power, World};

/// What stands behind a node's etcd and Kubernetes API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Models of both, with no servers started.
    Light,
    /// Real etcd, kube-apiserver and kube-controller-manager.
    Full,
    /// Also the real scheduler, and a real kubelet and containerd on each node, all of the config's Kubernetes release.
    Pods,
}

/// The machines' surroundings.
#[derive(Clone, Debug)]
pub struct Options {
    pub mode: Mode,
    /// Have real `talosctl` validate each config.
    pub validate: bool,
    /// Let nodes find control planes as if the discovery service could be reached, not only at the cluster endpoint.
    pub discovery: bool,
    /// An address that leads to a control plane with a running API server, for an endpoint that no node holds.
    pub load_balancer: Option<IpAddr>,
}

impl Options {
    /// No discovery and no load balancer. Light mode does not validate.
    pub fn new(mode: Mode) -> Self {
        Self { mode, validate: mode != Mode::Light, discovery: false, load_balancer: None }
    }
}

/// Running machines. Dropping it stops them, and panics if a promise was broken.
pub struct Testbed {
    pub(crate) shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Testbed {
    /// Starts machines in light mode, which needs no outside program.
    pub fn light(machines: impl IntoIterator<Item = Machine>) -> Self {
        Self::start(Options::new(Mode::Light), machines).expect("light mode needs no program")
    }

    /// Starts machines in full mode, or says that the test is skipped.
    pub fn full(machines: impl IntoIterator<Item = Machine>) -> Option<Self> {
        Self::start(Options::new(Mode::Full), machines)
    }

    /// Starts machines and waits until all are in maintenance mode. `None` if a program is missing: skip the test.
    pub fn start(options: Options, machines: impl IntoIterator<Item = Machine>) -> Option<Self> {
        assert!(crate::isolation::is_isolated(), "a testbed must be started inside `isolated`");
        let nodes: Vec<_> = machines.into_iter().map(blank).collect();
        let count = nodes.len();
        let programs = match options.mode {
            Mode::Light => None,
            Mode::Full | Mode::Pods => Some(Programs {
                etcd: tool("etcd")?,
                api_server: tool("kube-apiserver")?,
                controller_manager: tool("kube-controller-manager")?,
                pods: match options.mode {
                    Mode::Pods => Some(Pods::prepare(count).expect("preparing to run pods")?),
                    _ => None,
                },
            }),
        };
        let validators = match options.validate {
            true => Validators::new(Some(talosctls()).filter(|found| !found.is_empty())?).expect("asking talosctl"),
            false => Validators::default(),
        };
        let shared = Arc::new(Shared {
            world: Mutex::new(World {
                nodes,
                clusters: Vec::new(),
                hooks: Hooks::default(),
                violations: Vec::new(),
                discovery: options.discovery,
                runs_pods: options.mode == Mode::Pods,
                surroundings: Surroundings::default(),
                withheld_images: Vec::new(),
                quorum_losses: 0,
                vip_outages: 0,
                load_balancer: options.load_balancer.map(|address| (address, None)),
                services: Vec::new(),
            }),
            wakers: (0..count).map(|_| watch::Sender::new(())).collect(),
            ports: vec![OnceLock::new(); count],
            programs,
            validators,
            folder: tempfile::tempdir_in(crate::isolation::SCRATCH).expect("a temporary folder"),
        });
        let threads = (0..count).map(|index| node::spawn(Context { shared: shared.clone(), index })).collect();
        let testbed = Self { shared, threads };
        for node in testbed.nodes() {
            node.wait_for_maintenance();
        }
        Some(testbed)
    }

    /// The machine at this place in the list that the testbed was started with.
    pub fn node(&self, index: usize) -> Node {
        assert!(index < self.threads.len(), "there is no node {index}");
        Node(Context { shared: self.shared.clone(), index })
    }

    pub fn nodes(&self) -> Vec<Node> {
        (0..self.threads.len()).map(|index| self.node(index)).collect()
    }

    /// Waits until the nodes have got as far as they will without help. A crash loop or a retry is no progress.
    #[track_caller]
    pub fn wait_until_settled(&self) {
        // It is longer than any default delay. Looks are counted, since a starved process may not run for a while.
        const STEADY_LOOKS: u32 = 25;
        let progress = |node: Node| {
            let seen = node.inspect();
            let said: BTreeSet<String> = seen.console.into_iter().collect();
            (seen.stage, seen.ready, seen.api_open, seen.etcd_healthy, seen.boots, seen.addresses, said)
        };
        let (mut last, mut steady_looks) = (Vec::new(), 0);
        crate::wait_until("the nodes to settle", || {
            thread::sleep(Duration::from_millis(50));
            let now: Vec<_> = self.nodes().into_iter().map(progress).collect();
            steady_looks = if now == last { steady_looks + 1 } else { 0 };
            last = now;
            steady_looks == STEADY_LOOKS
        });
    }

    /// Stops every node that reaches `point`, until the hold is dropped.
    pub fn hold(&self, point: Point) -> Hold {
        Hold::new(&self.shared, None, point)
    }

    /// Makes `fault` strike once, at the next node to reach `point`.
    pub fn inject(&self, point: Point, fault: Fault) {
        self.shared.lock().hooks.add_fault(None, point, fault);
    }

    /// Takes effect at once: what was failing is tried again.
    pub fn set_surroundings(&self, surroundings: Surroundings) {
        self.shared.update_all(|world| world.surroundings = surroundings);
    }

    /// For each etcd cluster of which any data is left, the sorted host names of its voting members.
    pub fn etcd_clusters(&self) -> Vec<Vec<String>> {
        let world = self.shared.lock();
        let standing = world.clusters.iter().enumerate().filter(|(index, _)| world.holders(*index).next().is_some());
        let names = standing.map(|(_, cluster)| {
            let voters = cluster.members.iter().filter(|member| !member.learner);
            let mut names: Vec<_> = voters.map(|member| member.hostname.clone()).collect();
            names.sort();
            names
        });
        names.collect()
    }

    /// How often a majority of an etcd's voting members has ceased to be up.
    pub fn quorum_losses(&self) -> usize {
        self.shared.lock().quorum_losses
    }

    /// How often the VIP has been silent because its holder went without resigning.
    pub fn vip_outages(&self) -> usize {
        self.shared.lock().vip_outages
    }

    /// Makes every image with `part` in its name missing from its registry.
    pub fn withhold_images(&self, part: &str) {
        self.shared.lock().withheld_images.push(part.to_owned());
    }

    /// The promises broken so far, and any failure of the stand-in itself.
    pub fn violations(&self) -> Vec<String> {
        self.shared.lock().all_violations()
    }

    /// Returns the violations and forgets them, for a test that breaks a promise on purpose.
    pub fn take_violations(&self) -> Vec<String> {
        let mut world = self.shared.lock();
        let violations = world.all_violations();
        world.violations.clear();
        world.clusters.iter_mut().for_each(|cluster| cluster.doubtful_resets.clear());
        violations
    }
}

impl Drop for Testbed {
    #[expect(clippy::print_stderr, reason = "the consoles explain a failing test")]
    fn drop(&mut self) {
        let violations = self.violations();
        if thread::panicking() || !violations.is_empty() {
            for (index, node) in self.shared.lock().nodes.iter().enumerate().take(10) {
                let console = &node.tally.console;
                let tail = console[console.len().saturating_sub(25)..].join("\n    ");
                eprintln!("console of node {index} ({}, {:?}):\n    {tail}", node.hostname(), node.boot.stage);
            }
        }
        self.shared.update_all(|world| world.nodes.iter_mut().for_each(|node| node.power = Power::Retired));
        let failed = self.threads.drain(..).filter_map(|thread| thread.join().err()).count();
        if !thread::panicking() {
            assert!(violations.is_empty(), "promises were broken:\n{}", violations.join("\n"));
            assert_eq!(failed, 0, "stand-ins panicked");
        }
    }
}
