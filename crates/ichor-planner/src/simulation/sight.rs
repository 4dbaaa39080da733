//! Looking at the world: answers that come late, out of order, and read in two goes.

use std::collections::BTreeSet;
use std::sync::Arc;

use ichor_spec::Host;

use super::machine::{Owner, Phase};
use super::specs::{Address, NAMES, Slot, Spec, address_of, home, ip, lease, serial_of};
use super::world::World;
use crate::ClusterLock;
use crate::{Answer, Api, Condition, Etcd, EtcdMember, KubeNode, Machine, Member, Observed, Silence, Stage, Time};

enum Look {
    /// With the machine's index and boot.
    Machine(Box<Machine>, usize, u32),
    Other(Answer),
    Api(Api),
}

/// The gist of an answer, kept apart from [`Observed`] so that the judge does not depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Gist {
    pub(super) serial: Option<usize>,
    pub(super) blank: bool,
    pub(super) member: bool,
    pub(super) running: bool,
    /// With its etcd, if it has one.
    pub(super) healthy: bool,
    pub(super) etcd_data: bool,
    /// etcd's data, a kubelet's certificate or an API server.
    pub(super) sign_of_cluster: bool,
}

/// Looks at one address, or with none at the Kubernetes API, one look after the other.
struct Probe {
    address: Option<Address>,
    under_way: Option<(Time, Look)>,
    gist: Gist,
}

pub(super) struct Watcher {
    pub(super) observed: Observed,
    start: Time,
    probes: Vec<Probe>,
}

impl Watcher {
    /// Like the engine, it does not wait for addresses that nobody holds once every node has answered.
    pub(super) fn start(world: &mut World, spec: Spec) -> Self {
        let leases = spec.slots.iter().filter(|slot| lease(**slot) != home(**slot)).map(|slot| lease(*slot));
        let addresses = spec.slots.iter().map(|slot| home(*slot)).chain(leases).map(Some).chain([None]);
        let probes = addresses.map(|address| Probe { address, under_way: None, gist: Gist::default() }).collect();
        let mut watcher = Self { observed: Observed::default(), start: world.now, probes };
        let answers = |address| matches!(world.look_at(address, Time::ZERO), Look::Machine(..));
        let is_enough = spec.slots.iter().all(|slot| answers(lease(*slot)) || answers(home(*slot)));
        let has_data = spec.slots.iter().any(|slot| world.machines[*slot].disk.etcd_data);
        watcher.look(world, |_, look| match look {
            Look::Other(Answer::Silent(Silence::Unreachable(_))) => is_enough,
            Look::Api(Api::Silent(_)) => is_enough && !has_data,
            _ => false,
        });
        watcher
    }

    /// Like the engine in a run that prunes.
    pub(super) fn watch_orphans(&mut self, world: &mut World) {
        let is_new = |address: &Address| self.probes.iter().all(|probe| probe.address != Some(*address));
        let unwatched = crate::unwatched_addresses(&self.observed);
        let new: BTreeSet<Address> = unwatched.iter().map(address_of).filter(is_new).collect();
        if !new.is_empty() {
            self.probes.extend(new.into_iter().map(|it| Probe {
                address: Some(it),
                under_way: None,
                gist: Gist::default(),
            }));
            self.refresh(world, 0);
        }
    }

    /// One try for the cluster's lock.
    pub(super) fn tend_lock(&mut self, world: &World, has_rival: bool) {
        let lock = match world.api() {
            Api::Ready(_) if has_rival => ClusterLock::Theirs { holder: "a rival".into(), is_renewed: true },
            Api::Ready(_) => ClusterLock::Ours,
            _ if matches!(self.observed.lock(), ClusterLock::Theirs { .. }) => return,
            _ => ClusterLock::Failing(String::new()),
        };
        self.observed.saw_lock(lock, self.now(world));
    }

    pub(super) fn now(&self, world: &World) -> Time {
        world.now - self.start
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.probes.iter().any(|probe| probe.under_way.is_some())
    }

    /// Takes in the answers that were late, and asks everywhere else. Some of those answers are late in turn.
    pub(super) fn refresh(&mut self, world: &mut World, percent_late: u32) {
        self.look(world, |world, _| percent_late > 0 && world.chance(percent_late));
    }

    pub(super) fn gist(&self, slot: Slot) -> Gist {
        let is_its = |probe: &&Probe| probe.address == Some(home(slot)) || probe.address == Some(lease(slot));
        let gists = self.probes.iter().filter(is_its).map(|probe| probe.gist);
        gists.min_by_key(|gist| (!gist.member, !gist.blank)).unwrap_or_default()
    }

    pub(super) fn shows(&self, what: impl Fn(Gist) -> bool) -> bool {
        self.probes.iter().any(|probe| what(probe.gist))
    }

    fn look(&mut self, world: &mut World, is_late: impl Fn(&mut World, &Look) -> bool) {
        let now = self.now(world);
        world.show_vitals(&mut self.observed, now);
        if world.host.is_some() && (self.observed.provider().is_none() || !is_late(world, &Look::Api(Api::Unknown))) {
            world.show_vms(&mut self.observed, now);
        }
        for probe in &mut self.probes {
            let (at, look) = match probe.under_way.take() {
                Some((at, look)) if world.rng.bool() => (at, world.finish(look)),
                Some(late) => late,
                None => match probe.address.map_or_else(|| Look::Api(world.api()), |it| world.look_at(it, now)) {
                    look if is_late(world, &look) => {
                        probe.under_way = Some((now, look));
                        continue;
                    }
                    look => (now, look),
                },
            };
            let gist = world.gist(&look);
            if gist != probe.gist || at != now {
                note!(world, "    seen at {:?}, asked {:?} ago: {gist:?}", probe.address, now - at);
            }
            probe.gist = gist;
            match (look, probe.address) {
                (Look::Machine(machine, ..), _) => self.observed.saw_machine(*machine),
                (Look::Api(api), _) => self.observed.saw_api(api, at),
                (Look::Other(answer), address) => drop(self.observed.saw(Host::Ip(ip(address.unwrap())), answer, at)),
            }
        }
        world.show_data(&mut self.observed, now);
    }
}

fn unreachable() -> Look {
    Look::Other(Answer::Silent(Silence::Unreachable(String::new())))
}

impl World {
    fn look_at(&self, address: Address, at: Time) -> Look {
        let Some(index) = self.reach(address) else { return unreachable() };
        let machine = &self.machines[index];
        let member = match machine.owner {
            _ if machine.is_blank() => None,
            Owner::OtherCa => return Look::Other(Answer::Foreign(None)),
            _ if !machine.boot.api_certificate => return Look::Other(Answer::Silent(Silence::PortClosed)),
            _ => Some(self.member(index)),
        };
        let seen = Machine::new(Host::Ip(ip(address)), at, self.hardware_seen(index));
        Look::Machine(
            Box::new(Machine { member, talos: machine.boot.talos.parse().ok(), ..seen }),
            index,
            machine.boot.id,
        )
    }

    fn member(&self, index: usize) -> Member {
        let machine = &self.machines[index];
        let (boot, config) = (&machine.boot, machine.boot.config.unwrap());
        let etcd = self.etcd_flag(index);
        let stage = match machine.phase {
            Phase::Installing => Stage::Installing,
            Phase::Rebooting => Stage::Rebooting,
            Phase::Resetting => Stage::Resetting,
            _ if boot.finished => Stage::Running,
            _ => Stage::Booting,
        };
        let unmet = |name: &str| vec![Condition { name: name.to_owned(), reason: String::new() }];
        let mut member = Member {
            config: Arc::clone(&config.config),
            saved_config: machine.disk.config.map(|saved| Arc::clone(&saved.config)),
            boot_id: boot.id.to_string(),
            stage,
            unmet: match stage {
                Stage::Booting => unmet("services"),
                Stage::Running if machine.is_control_plane() && etcd != Etcd::Healthy => unmet("services"),
                Stage::Running if !boot.kubelet => unmet("nodeReady"),
                _ => Vec::new(),
            },
            time_synced: Some(true),
            runtime_up: machine.phase == Phase::Up,
            etcd,
            node_name: Some(NAMES[config.slot].to_owned()),
            ..Member::default()
        };
        self.report_kubernetes(index, &mut member);
        self.read_files(index, &mut member);
        member
    }

    /// The second go of a look.
    fn read_files(&self, index: usize, member: &mut Member) {
        let machine = &self.machines[index];
        // A reboot stops the runtime and unmounts `/var` while the API still answers.
        let is_mounted = machine.phase == Phase::Up;
        member.has_etcd_data = Some(is_mounted && machine.disk.etcd_data);
        member.has_kubelet_certificate = Some(is_mounted && machine.disk.kubelet_certificate);
        let listed = |slot: &Slot, is_learner| EtcdMember {
            id: *slot as u64,
            hostname: NAMES[*slot].to_owned(),
            addresses: vec![ip(home(*slot))],
            is_learner,
        };
        let cluster = self.cluster.as_ref().filter(|_| member.etcd == Etcd::Healthy && self.etcd_is_healthy(index));
        member.etcd_members = cluster.map(|cluster| {
            let learner = cluster.learner.iter().map(|slot| listed(slot, true));
            cluster.voters.iter().map(|slot| listed(slot, false)).chain(learner).collect()
        });
        member.etcd = member.etcd.confirmed(member.etcd_members.is_some());
    }

    fn finish(&self, mut look: Look) -> Look {
        if let Look::Machine(seen, index, boot) = &mut look {
            if self.machines[*index].boot.id != *boot {
                return unreachable();
            }
            if let Some(member) = &mut seen.member {
                self.read_files(*index, member);
            }
        }
        look
    }

    pub(super) fn api(&self) -> Api {
        let node = |slot: &Slot| KubeNode {
            name: NAMES[*slot].to_owned(),
            ready: self.machines[*slot].phase == Phase::Up && self.machines[*slot].boot.kubelet,
            addresses: vec![ip(home(*slot))],
            kubelet_version: self.machines[*slot]
                .boot
                .running
                .and_then(|it| it.kubernetes[4].clone())
                .unwrap_or_default(),
            is_talos: true,
            uuid: if self.host.is_some() { super::specs::uuid(*slot) } else { String::new() },
            has_turn: self.cluster.as_ref().is_some_and(|cluster| cluster.cordoned.contains_key(slot)),
            is_drained: self.cluster.as_ref().is_some_and(|cluster| cluster.out_of_service.contains(slot)),
            installing_in: self.cluster.as_ref().and_then(|cluster| Some(cluster.installing.get(slot)?.to_string())),
            awaits_manifests: self.cluster.as_ref().is_some_and(|cluster| cluster.noted.contains(slot)),
            ..KubeNode::default()
        };
        match &self.cluster {
            _ if self.now < self.endpoint_cut_until || !self.has_api_server() => Api::Silent(String::new()),
            Some(cluster) if self.has_quorum() => Api::Ready(cluster.nodes.iter().map(node).collect()),
            _ if self.has_balancer => Api::Starting(String::new()),
            _ => Api::Silent(String::new()),
        }
    }

    fn gist(&self, look: &Look) -> Gist {
        match look {
            Look::Machine(seen, index, _) => match &seen.member {
                None => Gist { serial: Some(serial_of(&seen.hardware.identity)), blank: true, ..Gist::default() },
                Some(_) if self.machines[*index].owner != Owner::Us => Gist::default(),
                Some(member) => Gist {
                    serial: Some(serial_of(&seen.hardware.identity)),
                    blank: false,
                    member: true,
                    running: member.stage == Stage::Running,
                    healthy: member.stage == Stage::Running
                        && member.unmet.iter().all(|it| it.name == "nodeReady")
                        && member.etcd != Etcd::Unknown
                        && member.services.iter().all(|it| it.healthy == Some(true))
                        && !member.kubelet_is_outdated
                        && member.control_plane.iter().all(|it| it.api_server == crate::ApiServer::Ready),
                    etcd_data: member.has_etcd_data == Some(true),
                    sign_of_cluster: member.has_etcd_data == Some(true) || member.has_kubelet_certificate == Some(true),
                },
            },
            Look::Api(api) => Gist { sign_of_cluster: !matches!(api, Api::Silent(_)), ..Gist::default() },
            Look::Other(_) => Gist::default(),
        }
    }
}
