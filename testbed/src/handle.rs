//! What a test holds of one machine: ways to look at it and to trouble it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::hold::Hold;
use crate::hooks::{Fault, Point, Rpc, UpgradeFailure};
use crate::machine::{self, Machine};
use crate::node::{self, Context};
use crate::waiting::{poll, wait_until};
use crate::world::{NodeState, Power, Stage};

pub(crate) fn blank(machine: Machine) -> NodeState {
    assert!(machine::minor(&machine.talos_version).is_some(), "{} is not like v1.13.9", machine.talos_version);
    NodeState::new(machine)
}

/// One place in the rack.
#[derive(Clone)]
pub struct Node(pub(crate) Context);

/// A machine at one moment. The counts are of requests that took effect, so not of dry runs or refusals.
#[derive(Clone)]
pub struct Snapshot {
    pub stage: Stage,
    /// Running, with no unmet condition.
    pub ready: bool,
    pub uuid: String,
    pub hostname: String,
    pub talos_version: String,
    pub schematic: Option<String>,
    pub platform: String,
    pub boot_id: String,
    /// What it answers on now, a VIP included.
    pub addresses: Vec<IpAddr>,
    /// Whether port 50000 is open.
    pub api_open: bool,
    /// What its console shows in maintenance mode.
    pub fingerprint: Option<String>,
    /// The running config, as it was sent.
    pub config: Option<String>,
    /// The config for its next boot.
    pub saved_config: Option<String>,
    /// The disk that holds Talos.
    pub installed_to: Option<String>,
    /// The labels of wiped partitions and the paths of wiped disks, in order.
    pub wiped: Vec<String>,
    pub has_etcd_data: bool,
    pub etcd_healthy: bool,
    pub applies: usize,
    pub bootstraps: usize,
    /// Those asked for, by Reboot, Upgrade or a config. The one after an install or a reset counts only in `boots`.
    pub reboots: usize,
    pub resets: usize,
    /// How often an installer has run over its Talos.
    pub upgrades: usize,
    pub boots: usize,
    /// Each image that it has downloaded, in order.
    pub downloads: Vec<String>,
    /// Every request that reached it, whatever came of it.
    pub calls: HashMap<Rpc, usize>,
    pub console: Vec<String>,
}

impl Node {
    /// Its place in the list that the testbed was started with.
    pub fn index(&self) -> usize {
        self.0.index
    }

    pub fn inspect(&self) -> Snapshot {
        self.0.read(|world, node| Snapshot {
            stage: node.boot.stage,
            ready: node.boot.stage == Stage::Running
                && node::status::unmet_conditions(world, node).is_empty()
                && (!node.is_control_plane() || node.boot.api_server && !node.boot.static_pods.reported.is_empty()),
            uuid: node.machine.uuid.clone(),
            hostname: node.hostname(),
            talos_version: node.boot.version.clone(),
            platform: node.boot.platform.clone(),
            boot_id: node.boot.id.clone(),
            addresses: node.boot.on_wire.iter().copied().collect(),
            api_open: node.boot.listening,
            fingerprint: node.boot.fingerprint.clone(),
            config: node.boot.config.as_ref().map(|config| config.text.clone()),
            saved_config: node.saved.as_ref().map(|config| config.text.clone()),
            installed_to: node.installed.as_ref().map(|installation| installation.disk.clone()),
            wiped: node.tally.wiped.clone(),
            has_etcd_data: node.etcd_data.is_some(),
            etcd_healthy: world.healthy_in(node).is_some(),
            applies: node.tally.applies,
            bootstraps: node.tally.bootstraps,
            reboots: node.tally.reboots,
            resets: node.tally.resets,
            upgrades: node.tally.upgrades,
            schematic: node.boot.schematic.clone(),
            boots: node.tally.boots,
            downloads: node.images.downloads.clone(),
            calls: node.tally.calls.clone(),
            console: node.tally.console.clone(),
        })
    }

    /// Waits, as [`wait_until`] does, for a snapshot that satisfies `condition`.
    #[track_caller]
    pub fn wait_until(&self, what: &str, condition: impl Fn(&Snapshot) -> bool) -> Snapshot {
        poll(&format!("node {}: {what}", self.index()), || Some(self.inspect()).filter(&condition))
    }

    /// Waits until it answers in maintenance mode.
    #[track_caller]
    pub fn wait_for_maintenance(&self) {
        self.wait_until("maintenance mode", |node| node.stage == Stage::Maintenance && node.api_open);
    }

    /// Stops this node when it reaches `point`, until the hold is dropped.
    pub fn hold(&self, point: Point) -> Hold {
        Hold::new(&self.0.shared, Some(self.index()), point)
    }

    /// Makes `fault` strike once, when this node next reaches `point`.
    pub fn inject(&self, point: Point, fault: Fault) {
        self.0.shared.lock().hooks.add_fault(Some(self.index()), point, fault);
    }

    /// Changes its hardware or what surrounds it. A new lease is taken up at the next boot.
    pub fn change_machine(&self, change: impl FnOnce(&mut Machine)) {
        self.0.update(|node| change(&mut node.machine));
    }

    pub fn fail_next_upgrade(&self, failure: UpgradeFailure) {
        self.0.note(|node| node.upgrade_failure = Some(failure));
    }

    /// Makes its next snapshot of etcd end halfway, with no error.
    pub fn cut_next_snapshot_short(&self) {
        self.0.note(|node| node.cuts_snapshot_short = true);
    }

    /// Has it make a new key for maintenance mode, as Talos does when its addresses or its clock change.
    pub fn renew_maintenance_key(&self) {
        let old = self.inspect().fingerprint;
        self.0.update(|node| node.boot.renews_maintenance_key = true);
        self.wait_until("a new key", |node| node.fingerprint != old);
    }

    /// Makes every call to it take this much longer.
    pub fn set_latency(&self, latency: Duration) {
        self.0.update(|node| node.latency = latency);
    }

    /// Cuts its power, and returns once it is dead. Open connections hear nothing.
    pub fn power_off(&self) {
        self.0.update(|node| node.power = Power::Off);
        wait_until("the machine to stop", || self.0.read(|_, node| !node.active));
    }

    /// Starts a boot, and does not wait for it.
    pub fn power_on(&self) {
        self.0.update(|node| node.power = Power::On);
    }

    /// Pulls its cable or puts it back. It keeps running.
    pub fn set_plugged(&self, plugged: bool) {
        self.0.update(|node| node.plugged = plugged);
        let done = || self.0.read(|world, node| node.boot.on_wire == world.wanted_on_wire(self.index()));
        wait_until("the cable", done);
    }

    /// Takes the machine away with its disks, puts a blank one in its place, and waits for maintenance mode.
    pub fn replace(&self, machine: Machine) {
        self.power_off();
        self.0.update(|node| *node = blank(machine));
        self.wait_for_maintenance();
    }

    /// Replaces it with a machine that differs only in UUID and serial number, and waits at the address it had.
    pub fn swap_for_blank(&self) {
        let (mut machine, held) = self.0.read(|_, node| (node.machine.clone(), node.boot.network.addresses.clone()));
        machine.uuid = crate::pki::random_uuid();
        machine.serial.push('B');
        if let Some(link) = machine.links.iter_mut().find(|link| !link.dhcp.is_empty() && !held.is_empty()) {
            link.dhcp = held.iter().filter(|entry| entry.reachable).map(|entry| entry.address).collect();
        }
        self.replace(machine);
    }
}
