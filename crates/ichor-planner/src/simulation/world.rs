//! What machines, etcd and Kubernetes do by themselves as time passes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::data::Data;
use super::machine::{Boot, Disk, Machine, Owner, Phase};
use super::specs::{Address, Edit, NAMES, Setup, Slot, USUAL, lease};
use crate::Time;

/// The index of a machine that is meant for no node. Each other one is meant for the node in its slot.
pub(super) const INTRUDER: usize = NAMES.len();

/// What etcd holds: its own members, and Kubernetes's nodes.
#[derive(Clone, Default)]
pub(super) struct Cluster {
    pub(super) voters: Vec<Slot>,
    pub(super) learner: Option<Slot>,
    pub(super) nodes: Vec<Slot>,
    /// Each with the time at which its drain began.
    pub(super) cordoned: BTreeMap<Slot, Time>,
    pub(super) drained: BTreeSet<Slot>,
    /// The Nodes that `ichor drain` has cordoned.
    pub(super) out_of_service: BTreeSet<Slot>,
    /// The Nodes that say that the manifests are stale.
    pub(super) noted: BTreeSet<Slot>,
    pub(super) has_stale_manifests: bool,
    /// The Nodes that name a boot in which an installer was started.
    pub(super) installing: BTreeMap<Slot, u32>,
    pub(super) is_restored: bool,
}

#[derive(Clone, Copy, Debug)]
enum Chore {
    GetCertificate,
    Found,
    Join,
    StartEtcd,
    GetPromoted,
    StartApiServer,
    Register,
    Reload,
}

pub(super) struct World {
    pub(super) rng: Rng,
    pub(super) now: Time,
    pub(super) trace: Option<String>,
    pub(super) machines: Vec<Machine>,
    pub(super) cluster: Option<Cluster>,
    pub(super) founded_at: Time,
    /// When etcd last gained a quorum, if it has one.
    pub(super) quorum_since: Time,
    pub(super) endpoint_cut_until: Time,
    /// Unlike a VIP, a load balancer reaches an API server that has lost etcd.
    pub(super) has_balancer: bool,
    /// Whether Bootstrap ends the boot sequence at once. It does not while another service is still starting.
    pub(super) bootstrap_shows: bool,
    /// Whether the edited name server cuts a node off.
    pub(super) nameserver_is_fatal: bool,
    /// Whether the edited environment keeps etcd from starting.
    pub(super) environment_is_fatal: bool,
    /// The edit of a flag or a route that breaks what it touches.
    pub(super) fatal_edit: Option<Edit>,
    /// A firewall lets only the endpoint through, so no node's own API server can be asked.
    pub(super) hides_api_servers: bool,
    /// The most seconds between a healthy etcd and a ready API server.
    pub(super) longest_api_start: u64,
    /// The most seconds between accepting Bootstrap and the first write.
    pub(super) longest_pull: u64,
    pub(super) gate_closed_until: Time,
    pub(super) budget_blocks_until: Time,
    /// The machine on which no other Talos boots.
    pub(super) upgrade_fails_on: Option<usize>,
    pub(super) data: Data,
    /// `None` on bare metal.
    pub(super) host: Option<super::fake_provider::Host>,
    boots: u32,
}

impl World {
    /// With every machine switched off.
    pub(super) fn new(seed: u64, traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let machine = |serial| Machine { serial, lease: lease(serial), ..Machine::default() };
        Self {
            now: Time::ZERO,
            trace: traced.then(String::new),
            machines: (0..=INTRUDER).map(machine).collect(),
            cluster: None,
            founded_at: Time::ZERO,
            quorum_since: Time::ZERO,
            endpoint_cut_until: Time::ZERO,
            has_balancer: rng.bool(),
            bootstrap_shows: rng.bool(),
            nameserver_is_fatal: false,
            environment_is_fatal: false,
            fatal_edit: None,
            hides_api_servers: false,
            longest_api_start: 3,
            longest_pull: 60,
            gate_closed_until: Time::ZERO,
            budget_blocks_until: Time::ZERO,
            upgrade_fails_on: None,
            data: Data::default(),
            host: None,
            boots: 0,
            rng,
        }
    }

    pub(super) fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    /// A time that is some seconds away.
    pub(super) fn within(&mut self, seconds: Range<u64>) -> Time {
        self.now + Duration::from_millis(self.rng.u64(seconds.start * 1000..seconds.end * 1000) + 1)
    }

    /// The machine that ichor gets to at this address.
    pub(super) fn reach(&self, address: Address) -> Option<usize> {
        let index = self.machines.iter().rposition(|machine| machine.holds(address))?;
        let machine = &self.machines[index];
        let is_lost = self.nameserver_is_fatal && machine.boot.config.is_some_and(|it| it.has_nameserver);
        (self.now >= machine.cut_off_until && !is_lost).then_some(index)
    }

    pub(super) fn has_quorum(&self) -> bool {
        self.has_quorum_of(|slot| self.machines[slot].runs_etcd() && !self.is_parted(slot))
    }

    pub(super) fn has_quorum_of(&self, counts: impl Fn(Slot) -> bool) -> bool {
        let Some(Cluster { voters, .. }) = &self.cluster else { return false };
        voters.iter().filter(|slot| counts(**slot)).count() * 2 > voters.len()
    }

    /// Whether its config parts it from the other members of etcd.
    fn is_parted(&self, slot: Slot) -> bool {
        self.suffers(slot, Edit::Route) && self.cluster.as_ref().is_some_and(|cluster| cluster.voters.len() > 1)
    }

    pub(super) fn is_voter(&self, slot: Slot) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.voters.contains(&slot))
    }

    pub(super) fn etcd_is_healthy(&self, slot: Slot) -> bool {
        self.machines[slot].runs_etcd() && self.is_voter(slot) && self.has_quorum() && !self.is_parted(slot)
    }

    pub(super) fn has_api_server(&self) -> bool {
        self.machines.iter().any(|machine| machine.phase == Phase::Up && machine.boot.api_server)
    }

    pub(super) fn enter(&mut self, index: usize, phase: Phase, lasts: Option<Range<u64>>) {
        let ends = lasts.map(|seconds| self.within(seconds));
        note!(self, "  {} is {phase:?}", label(index));
        let machine = &mut self.machines[index];
        (machine.phase, machine.phase_ends, machine.boot.chore_due) = (phase, ends, None);
        if phase == Phase::Off {
            machine.boot = Boot::default();
        }
    }

    pub(super) fn power_on(&mut self, index: usize) {
        self.boots += 1;
        let has_trustd = self.has_trustd();
        let machine = &mut self.machines[index];
        let from_disk = machine.disk.has_talos && !machine.boots_iso;
        let config = machine.disk.config.filter(|_| from_disk);
        let talos = machine.disk.talos.filter(|_| from_disk).unwrap_or(USUAL.0);
        machine.boot = Boot { id: self.boots, from_disk, config, talos, running: config, ..Boot::default() };
        machine.boot.api_certificate = has_trustd || machine.is_control_plane() || machine.owner != Owner::Us;
        match config {
            None => self.enter(index, Phase::Maintenance, None),
            Some(_) if machine.mounts_slowly => self.enter(index, Phase::Early, Some(30..200)),
            Some(_) => self.enter(index, Phase::Early, Some(0..4)),
        }
    }

    /// Puts a machine straight into the state of a node that has booted with this config.
    pub(super) fn install(&mut self, index: usize, config: &'static Setup) {
        self.machines[index].disk =
            Disk { has_talos: true, talos: Some(config.talos), config: Some(config), ..Disk::default() };
        self.power_on(index);
        self.end_phase(index);
    }

    /// Lets time pass until nothing more happens by itself.
    pub(super) fn settle(&mut self) {
        while let Some(due) = self.next_event() {
            self.advance(due);
        }
    }

    pub(super) fn next_event(&mut self) -> Option<Time> {
        let mut next = Time::MAX;
        for index in 0..self.machines.len() {
            if self.machines[index].phase == Phase::Up && self.machines[index].boot.chore_due.is_none() {
                self.machines[index].boot.chore_due = self.chore(index).map(|chore| match chore {
                    Chore::Found => self.within(1..self.longest_pull),
                    Chore::StartApiServer => self.within(0..self.longest_api_start),
                    Chore::Reload => self.within(0..20),
                    _ => self.within(0..3),
                });
            }
            let machine = &self.machines[index];
            if let Some(due) = machine.due() {
                next = next.min(due);
            }
        }
        (next != Time::MAX).then_some(next)
    }

    pub(super) fn advance(&mut self, to: Time) {
        while let Some(due) = self.next_event().filter(|due| *due <= to) {
            self.now = due;
            self.check_etcd();
            let index = self.machines.iter().position(|machine| machine.due() == Some(due)).unwrap();
            let machine = &mut self.machines[index];
            if machine.phase_ends == Some(due) {
                self.end_phase(index);
            } else if machine.boot.trial_ends == Some(due) {
                (machine.boot.config, machine.boot.trial_ends) = (machine.disk.config, None);
                note!(self, "  {} ends its trial", label(index));
            } else {
                machine.boot.chore_due = None;
                self.do_chore(index);
            }
        }
        self.now = to;
        self.check_etcd();
    }

    fn end_phase(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        match machine.phase {
            Phase::Off => self.power_on(index),
            Phase::Accepted if machine.boot.from_disk => {
                machine.disk.config = machine.boot.config;
                self.power_on(index);
            }
            Phase::Accepted => {
                machine.disk = Disk::default();
                machine.boot.api_certificate = machine.is_control_plane();
                self.enter(index, Phase::Installing, Some(1..10));
            }
            Phase::Installing => {
                machine.disk = Disk { has_talos: true, config: machine.boot.config, ..Disk::default() };
                machine.boots_iso = false;
                self.enter(index, Phase::Off, Some(1..6));
            }
            Phase::Early => {
                machine.mounts_slowly = false;
                machine.boot.finished = !machine.is_control_plane();
                self.enter(index, Phase::Up, None);
            }
            Phase::Resetting => {
                machine.disk = Disk { has_talos: true, ..Disk::default() };
                self.enter(index, Phase::Off, Some(1..6));
            }
            Phase::Rebooting => self.enter(index, Phase::Off, Some(1..6)),
            Phase::Maintenance | Phase::Up => unreachable!("these last until something ends them"),
        }
    }

    fn has_trustd(&self) -> bool {
        self.machines.iter().any(|it| it.phase == Phase::Up && it.owner == Owner::Us && it.is_control_plane())
    }

    fn chore(&self, index: usize) -> Option<Chore> {
        let machine @ Machine { boot, disk, .. } = &self.machines[index];
        if machine.owner != Owner::Us {
            return None;
        }
        let learner = self.cluster.as_ref().and_then(|cluster| cluster.learner);
        let may_join = || self.has_quorum() && learner.is_none_or(|learner| learner == index);
        Some(match machine.is_control_plane() {
            false if !boot.api_certificate && self.has_trustd() => Chore::GetCertificate,
            true if self.environment_is_fatal && boot.config.is_some_and(|it| it.has_environment) => {
                return None;
            }
            true if !disk.etcd_data && boot.asked => Chore::Found,
            true if !disk.etcd_data && !boot.has_left && may_join() => Chore::Join,
            true if disk.etcd_data && !boot.etcd => Chore::StartEtcd,
            true if boot.etcd && learner == Some(index) && self.has_quorum() => Chore::GetPromoted,
            true if !boot.api_server && self.etcd_is_healthy(index) && !self.suffers(index, Edit::ApiServerFlag) => {
                Chore::StartApiServer
            }
            _ if !boot.kubelet && self.has_api_server() && self.has_quorum() => Chore::Register,
            _ if machine.is_reloading() => Chore::Reload,
            _ => return None,
        })
    }

    fn do_chore(&mut self, index: usize) {
        let Some(chore) = self.chore(index) else { return };
        note!(self, "  {}: {chore:?}", label(index));
        if !self.has_quorum() {
            self.quorum_since = self.now;
        }
        let Machine { boot, disk, .. } = &mut self.machines[index];
        match (chore, &mut self.cluster) {
            (Chore::GetCertificate, _) => boot.api_certificate = true,
            (Chore::Found, cluster) => {
                let nodes = cluster.take().filter(|_| boot.recovers).map(|old| old.nodes).unwrap_or_default();
                *cluster =
                    Some(Cluster { voters: vec![index], nodes, is_restored: boot.recovers, ..Cluster::default() });
                (disk.etcd_data, boot.etcd, boot.asked) = (true, true, false);
            }
            (Chore::Reload, _) => self.reload(index),
            (Chore::StartEtcd, _) => boot.etcd = true,
            (Chore::StartApiServer, _) => (boot.api_server, boot.finished, boot.lag.has_pods) = (true, true, true),
            // A joiner first removes any member that has its name.
            (Chore::Join, Some(cluster)) => {
                cluster.voters.retain(|voter| *voter != index);
                (cluster.learner, disk.etcd_data, boot.etcd) = (Some(index), true, true);
            }
            (Chore::GetPromoted, Some(cluster)) => cluster.voters.extend(cluster.learner.take()),
            (Chore::Register, Some(cluster)) => {
                cluster.nodes.retain(|node| *node != index);
                cluster.nodes.push(index);
                (disk.kubelet_certificate, boot.kubelet) = (true, true);
            }
            (_, None) => unreachable!("these need a quorum"),
        }
        if matches!(chore, Chore::Found) {
            self.founded_at = self.now;
            self.machines.iter_mut().for_each(|machine| machine.boot.kubelet = false);
        }
    }
}

pub(super) fn label(index: usize) -> &'static str {
    NAMES.get(index).unwrap_or(&"the intruder")
}
