//! One history: how things stand, what the user does through the faults, and what is true after they stop.

use std::collections::BTreeSet;
use std::time::Duration;

use super::faults::{Fault, Weather};
use super::judge::{End, Memory, Promise, require};
use super::judge_tasks::Ledger;
use super::machine::{Disk, Owner, Phase};
use super::run::{Ending, awaited, deeds, messages};
use super::specs::{EDITS, Edit, NAMES, SHAPES, Setup, Slot, Spec, home, is_control_plane, lease, name};
use super::wire::Flight;
use super::world::{Cluster, World};
use crate::{Intent, Record, Request, Time, WaitReason};

/// Each may end by asking for one more flag.
const MOST_CALM_RUNS: usize = 6;
/// A control plane that only the largest spec names.
const UNDECLARED: Slot = 4;

pub(super) struct History {
    pub(super) world: World,
    pub(super) weather: Weather,
    pub(super) spec: Spec,
    pub(super) record: Record,
    pub(super) flights: Vec<Flight>,
    /// The number of the run that is going on, or of the next.
    pub(super) runs: u32,
    pub(super) memory: Memory,
    /// When a control plane last went down other than by this run's update.
    pub(super) last_upset: Time,
    pub(super) last_bootstrap: Time,
    pub(super) has_named_bootstrap_node: bool,
    /// The run that last changed each node's config.
    pub(super) changed_in: [u32; NAMES.len()],
    pub(super) ledger: Ledger,
    /// Whether a run on another machine holds the cluster's lock.
    pub(super) has_rival: bool,
}

impl History {
    pub(super) fn new(seed: u64, traced: bool) -> Self {
        let mut world = World::new(seed, traced);
        let slots = SHAPES[[0, 0, 0, 1, 1, 1, 2, 2, 2, 3][world.rng.usize(..10)]];
        Self {
            world,
            weather: Weather::default(),
            spec: Spec::new(slots, Edit::None),
            record: Record::default(),
            flights: Vec::new(),
            runs: 1,
            memory: Memory::default(),
            last_upset: Time::ZERO,
            last_bootstrap: Time::ZERO,
            has_named_bootstrap_node: false,
            changed_in: Default::default(),
            ledger: Ledger::default(),
            has_rival: false,
        }
    }

    pub(super) fn play(&mut self) -> Result<(), End> {
        let is_running = self.set_scene();
        if self.world.chance(92) {
            self.brew_storm();
        }
        let (mut intent, mut ending) = (Intent::Up, Ending::Done);
        for command in 0..self.world.rng.u32(1..4) {
            if (is_running || command > 0) && (matches!(ending, Ending::Done) || self.world.chance(15)) {
                intent = self.change_mind();
            }
            if self.weather.is_calm() {
                break;
            }
            (0..self.world.rng.u32(..3)).for_each(|_| self.fault());
            let until = if self.world.rng.bool() { self.world.within(0..2) } else { self.world.within(2..40) };
            self.pass(until)?;
            let request = self.whim(intent, &ending);
            ending = self.run(request)?;
            if self.weather.loses_record && self.world.rng.bool() {
                (self.record, self.memory) = Default::default();
            }
        }
        self.finish(intent)
    }

    /// Starts from blank machines, from configured ones with no etcd yet, or from a cluster that lacks some nodes.
    fn set_scene(&mut self) -> bool {
        let (world, spec) = (&mut self.world, self.spec);
        let (is_running, is_configured) = (world.chance(55), world.chance(40));
        let lacks = if world.chance(30) { 40 } else { 0 };
        let bootstrap_node = world.rng.choice(spec.control_planes().collect::<Vec<_>>()).unwrap();
        let mut members = Vec::new();
        for &slot in spec.slots {
            world.machines[slot].disk.has_talos = world.chance(20);
            world.machines[slot].second = (lease(slot) != home(slot) && world.chance(10)).then_some(lease(slot));
            if (is_running || is_configured) && (slot == bootstrap_node || !world.chance(lacks)) {
                members.push((slot, spec));
            } else {
                world.power_on(slot);
            }
        }
        if is_running && !spec.slots.contains(&UNDECLARED) && world.chance(10) {
            members.push((UNDECLARED, Spec::new(SHAPES[3], Edit::None)));
        }
        for &(slot, spec) in &members {
            world.install(slot, spec.config(slot));
        }
        if is_running && world.chance(12) {
            note!(world, "{} has founded etcd, and goes down before any other node has joined", NAMES[bootstrap_node]);
            world.now += Duration::from_secs(60);
            world.found(&[bootstrap_node]);
            world.machines[bootstrap_node].disk.kubelet_certificate = world.chance(30);
            let fault = if world.chance(75) { Fault::PowerCut } else { Fault::Death };
            world.suffer(fault, bootstrap_node);
            world.advance(world.now + Duration::from_secs(15));
            return true;
        }
        if is_running {
            world.found(&members.iter().map(|(slot, _)| *slot).collect::<Vec<_>>());
        }
        world.settle();
        world.now += Duration::from_secs(60);
        if is_configured && !is_running && world.chance(20) {
            note!(world, "the user has just bootstrapped {} by hand", NAMES[bootstrap_node]);
            (world.machines[bootstrap_node].boot.asked, world.machines[bootstrap_node].boot.finished) = (true, true);
            self.has_named_bootstrap_node = true;
        }
        is_running
    }

    fn brew_storm(&mut self) {
        let (world, spec) = (&mut self.world, self.spec);
        self.weather = Weather::stormy(world);
        note!(world, "{:?}", self.weather);
        world.longest_pull = if world.chance(20) { 300 } else { 60 };
        // A node that is set up with a fatal config is lost for good, and no trial could prevent it.
        let is_whole = spec.slots.iter().all(|slot| world.machines[*slot].boot.kubelet);
        world.nameserver_is_fatal = is_whole && world.chance(20);
        world.environment_is_fatal = is_whole && world.chance(20);
        let [one, other] = [(); 2].map(|()| *world.rng.choice(spec.slots).unwrap());
        match world.rng.u8(..25) {
            0 => world.usurp(spec, one, Owner::OtherCa),
            1 | 2 => world.usurp(spec, one, Owner::OtherName),
            3 | 4 if one != other => {
                note!(world, "{} also has the boot address of {}", NAMES[one], NAMES[other]);
                world.machines[one].second = Some(lease(other));
                world.suffer(Fault::Death, other);
            }
            _ => {}
        }
    }

    fn change_mind(&mut self) -> Intent {
        if self.world.chance(20) {
            self.spec = Spec { protect: self.world.chance(15), ..Spec::new(self.spec.slots, Edit::None) };
            return Intent::Down;
        }
        self.spec = Spec::new(self.spec.slots, EDITS[[0, 0, 1, 2, 2, 3, 3, 3][self.world.rng.usize(..8)]]);
        Intent::Up
    }

    /// The flags that the last run asked for, or ones that are left over in the shell's history.
    fn whim(&mut self, intent: Intent, last: &Ending) -> Request {
        let mut request = Request { intent, ..Request::default() };
        if intent == Intent::Up {
            if self.world.chance(70) {
                self.heed(last, &mut request);
            }
            // The flag is the user's word that no silent machine holds data, which is seldom given wrongly.
            let is_false = self.world.machines.iter().any(|it| it.phase == Phase::Off && it.holds_cluster());
            if self.world.chance(if is_false { 4 } else { 25 }) {
                request.bootstrap = self.world.rng.choice(self.spec.control_planes().collect::<Vec<_>>()).map(name);
            }
            if self.world.chance(12) {
                let chosen = self.spec.slots.iter().filter(|_| self.world.rng.bool());
                request.only = Some(chosen.map(|slot| name(*slot)).collect()).filter(|it: &BTreeSet<_>| !it.is_empty());
            }
        }
        request
    }

    /// Adds the flags that the findings name, and says whether there were any new ones.
    fn heed(&self, ending: &Ending, request: &mut Request) -> bool {
        let Ending::Stopped(findings, waits) = ending else { return false };
        let flags = |it: &Request| (it.replace.len(), it.bootstrap.is_some(), it.discard_data.len());
        let before = flags(request);
        for help in findings.iter().filter_map(|finding| finding.help_text()) {
            let named = |slot: &&Slot| help.contains(&format!("--replace {}", NAMES[**slot]));
            request.replace.extend(self.spec.slots.iter().filter(named).map(|slot| name(*slot)));
            if let Some((_, names)) = help.split_once("--discard-data ") {
                request.discard_data.extend(names.trim_end_matches('`').split(',').map(str::to_owned));
            }
            if help.contains("--bootstrap NODE") {
                request.bootstrap = self.spec.control_planes().last().map(name);
            }
        }
        // The doctor's finding for this wait names the flag.
        let unanswered = waits.iter().filter(|wait| wait.awaited == WaitReason::Membership);
        request.replace.extend(unanswered.filter_map(|wait| wait.subject.node().cloned()));
        before != flags(request)
    }

    /// The faults stop, and the user runs the command until it is through.
    fn finish(&mut self, intent: Intent) -> Result<(), End> {
        note!(self.world, "CALM");
        (self.weather, self.spec.protect, self.last_upset) = (Weather::default(), false, self.world.now);
        if let Some(last) = self.flights.iter().map(|flight| flight.due).max() {
            self.pass(last + Duration::from_secs(40))?;
        }
        self.world.mend(self.spec);
        match intent {
            Intent::Down => self.wipe_stranded_workers(),
            _ => self.world.wipe_hopeless_etcd(),
        }
        if self.world.rng.bool() {
            self.world.settle();
        }
        let mut request = Request { intent, ..Request::default() };
        for _ in 0..MOST_CALM_RUNS {
            let was_at_rest = self.world.next_event().is_none();
            match self.run(request.clone())? {
                Ending::Done => return self.check_outcome(intent),
                ending if self.heed(&ending, &mut request) => {}
                // Machines that were still starting may have stopped the run.
                _ if !was_at_rest => self.world.settle(),
                Ending::Stopped(findings, waits) => {
                    let how = format!("it stops at {:?} {:?}", messages(&findings), awaited(&waits));
                    return Err(End::Broken(Promise::Converges, how));
                }
                Ending::Killed => unreachable!("the weather is calm"),
            }
        }
        Err(End::Broken(Promise::Converges, format!("not there after {MOST_CALM_RUNS} runs")))
    }

    /// A worker that boots with no control plane left has no API, and can only be wiped at its console.
    fn wipe_stranded_workers(&mut self) {
        self.world.settle();
        for &slot in self.spec.slots {
            let machine = &mut self.world.machines[slot];
            if machine.phase == Phase::Up && !machine.boot.api_certificate {
                machine.disk = Disk::default();
                self.world.power_on(slot);
            }
        }
    }

    fn check_outcome(&mut self, intent: Intent) -> Result<(), End> {
        for &slot in self.spec.slots {
            let machine = &self.world.machines[slot];
            let is_wanted = |config: &Setup| config.slot == slot && config.is_only(self.spec.edit);
            let is_there = match intent {
                Intent::Down => machine.phase == Phase::Maintenance && machine.disk.config.is_none(),
                _ => {
                    [machine.boot.config, machine.disk.config].iter().all(|config| config.is_some_and(is_wanted))
                        && machine.boot.kubelet
                        && (!is_control_plane(slot) || self.world.etcd_is_healthy(slot))
                }
            };
            require(is_there, Promise::Converges, || format!("the run is done, and {} is not", NAMES[slot]))?;
        }
        self.world.settle();
        let (plan, _) = self.plan(&Request { intent, ..Request::default() });
        let is_empty = plan.steps().next().is_none() && plan.refusals.is_empty();
        require(is_empty, Promise::Converges, || {
            format!("planning again shows {:?} {:?}", deeds(plan.steps()), messages(&plan.refusals))
        })
    }
}

impl World {
    /// Makes these machines, which have booted, a healthy cluster.
    pub(super) fn found(&mut self, members: &[Slot]) {
        let voters = members.iter().copied().filter(|slot| is_control_plane(*slot)).collect();
        self.cluster = Some(Cluster { voters, nodes: members.to_vec(), ..Cluster::default() });
        for &slot in members {
            let (machine, runs_etcd) = (&mut self.machines[slot], is_control_plane(slot));
            (machine.disk.etcd_data, machine.boot.etcd, machine.boot.api_server) = (runs_etcd, runs_etcd, runs_etcd);
            (machine.disk.kubelet_certificate, machine.boot.kubelet) = (true, true);
            (machine.boot.finished, machine.boot.api_certificate) = (true, true);
            machine.boot.lag.has_pods = runs_etcd;
        }
    }
}
