//! Histories of a running cluster that is upgraded, rebooted, shrunk or restored.

use std::time::Duration;

use super::faults::{Fault, Weather};
use super::history::History;
use super::judge::{End, Promise, require};
use super::run::{Ending, awaited, deeds, messages};
use super::specs::{Edit, NAMES, SHAPES, Slot, Spec, Versions, is_control_plane};
use crate::{EtcdContents, Intent, Request, Time};

const WIDE: &[Slot] = &[0, 1, 2, 5, 6, 7];
const MOST_CALM_RUNS: usize = 3;

/// Talos and Kubernetes, as they run and as the spec then says.
pub(super) const UPGRADES: [(Versions, Versions); 4] = [
    (("v1.12.6", "v1.34.3"), ("v1.13.9", "v1.34.3")),
    (("v1.13.8", "v1.34.3"), ("v1.13.9", "v1.35.2")),
    // The new Talos does not run the old Kubernetes.
    (("v1.12.6", "v1.30.5"), ("v1.13.9", "v1.31.4")),
    (("v1.13.9", "v1.35.2"), ("v1.13.8", "v1.35.1")),
];
const JUMPS: [(Versions, Versions); 2] =
    [(("v1.10.9", "v1.31.4"), ("v1.13.9", "v1.31.4")), (("v1.13.9", "v1.33.1"), ("v1.13.9", "v1.35.2"))];
const SHRINKINGS: [(&[Slot], &[Slot]); 4] =
    [(WIDE, SHAPES[0]), (WIDE, &[0, 1, 5]), (SHAPES[3], &[0, 1, 2]), (SHAPES[1], &[1])];

impl History {
    pub(super) fn play_day_two(&mut self) -> Result<(), End> {
        let rng = &mut self.world.rng;
        let request = Request { backup_to: Some("snapshot".into()), no_drain: rng.u8(..10) == 0, ..Request::default() };
        let slots = [SHAPES[0], SHAPES[1], WIDE, WIDE][rng.usize(..4)];
        let plain = Spec { is_careful: slots == WIDE && rng.bool(), ..Spec::new(slots, Edit::None) };
        let on = |versions| Spec { versions: Some(versions), ..plain };
        match rng.u8(..20) {
            0..8 => {
                let (before, after) = UPGRADES[rng.usize(..UPGRADES.len())];
                let edit = if before.0 < after.0 && rng.bool() { Edit::Newer } else { Edit::None };
                let request = Request { allow_downgrade: rng.bool(), ..request };
                self.upgrade(on(before), Spec { edit, ..on(after) }, request)
            }
            8 => {
                let (before, after) = JUMPS[rng.usize(..JUMPS.len())];
                self.start_from(on(before));
                self.spec = on(after);
                let is_refused = matches!(self.run(request)?, Ending::Stopped(..));
                require(is_refused, Promise::Converges, || "a jump goes through".to_owned())
            }
            9..11 => {
                self.start_from(plain);
                self.endure(plain, Request { intent: Intent::Reboot, ..request })
            }
            11 => {
                // The one to be removed is out of our reach, has no Node, and is half of the quorum.
                self.start_from(Spec::new(&[0, 1, 2, 5], Edit::None));
                self.spec.slots = &[0, 1, 5];
                self.world.suffer(Fault::Death, 1);
                self.hide(2);
                self.run(Request { prune: true, ..request }).map(drop)
            }
            12..15 => {
                let (before, after) = SHRINKINGS[rng.usize(..SHRINKINGS.len())];
                self.shrink(
                    Spec::new(before, Edit::None),
                    Spec::new(after, Edit::None),
                    Request { prune: true, ..request },
                )
            }
            15 => {
                self.start_from(Spec::new(WIDE, Edit::None));
                self.spec.has_alias = true;
                if self.world.rng.bool() {
                    self.world.suffer(Fault::Death, 6);
                }
                self.run(Request { prune: true, ..request }).map(drop)
            }
            _ => self.restore(Spec::new(slots, Edit::None)),
        }
    }

    pub(super) fn start_from(&mut self, spec: Spec) {
        self.spec = spec;
        spec.slots.iter().for_each(|slot| self.world.install(*slot, spec.config(*slot)));
        self.world.found(spec.slots);
        self.world.settle();
        self.world.now += Duration::from_secs(60);
    }

    /// Somebody has deleted its Node, and it is out of our reach.
    pub(super) fn hide(&mut self, slot: Slot) {
        self.world.machines[slot].cut_off_until = Time::MAX;
        self.world.cluster.iter_mut().for_each(|cluster| cluster.nodes.retain(|node| *node != slot));
    }

    fn upgrade(&mut self, before: Spec, after: Spec, request: Request) -> Result<(), End> {
        self.start_from(before);
        self.spec = after;
        if self.world.chance(20) {
            self.world.upgrade_fails_on = self.world.rng.choice(after.control_planes().collect::<Vec<_>>());
        }
        let is_left = after.versions < before.versions && !request.allow_downgrade;
        self.endure(before, request)?;
        let (talos, kubernetes) = if is_left { before } else { after }.versions.unwrap();
        for &slot in after.slots {
            let machine = &self.world.machines[slot];
            let runs = machine.boot.running.unwrap().kubernetes.iter().flatten().all(|version| version == kubernetes);
            let is_there = machine.boot.talos == talos && runs && machine.boot.config.unwrap().edit == after.edit;
            require(is_there, Promise::Converges, || format!("the run is done, and {} is not", NAMES[slot]))?;
        }
        Ok(())
    }

    fn shrink(&mut self, before: Spec, after: Spec, request: Request) -> Result<(), End> {
        self.start_from(before);
        self.spec = after;
        for &slot in before.slots.iter().filter(|slot| !after.slots.contains(slot)) {
            match self.world.rng.u8(..8) {
                0 => self.world.suffer(Fault::Death, slot),
                1 => self.world.suffer(Fault::CutOff, slot),
                2 if is_control_plane(slot) => self.hide(slot),
                _ => {}
            }
        }
        self.endure(before, request)?;
        let cluster = self.world.cluster.as_ref().unwrap();
        let left = cluster.voters.iter().chain(&cluster.nodes).find(|slot| !after.slots.contains(slot));
        require(left.is_none(), Promise::Converges, || format!("the cluster still has {}", NAMES[*left.unwrap()]))
    }

    fn restore(&mut self, spec: Spec) -> Result<(), End> {
        self.start_from(spec);
        let is_total = self.world.rng.bool();
        for slot in spec.control_planes() {
            match self.world.rng.u8(..10) {
                _ if is_total => self.world.suffer(Fault::DiskLost, slot),
                0..4 => self.world.suffer(Fault::DiskLost, slot),
                4 | 5 => self.world.suffer(Fault::Death, slot),
                _ => {}
            }
        }
        self.world.settle();
        let request = Request { intent: Intent::Restore, snapshot: Some("snapshot".into()), ..Request::default() };
        let contents = EtcdContents { revision: 0, volumes: Some(Vec::new()) };
        let request = Request { snapshot_contents: Some(contents), ..request };
        self.weather = Weather::passing(&mut self.world);
        self.weather.deadliness *= 4;
        for _ in 0..self.world.rng.u32(1..4) {
            if matches!(self.run(request.clone())?, Ending::Killed) && self.world.chance(60) {
                self.run(Request::default())?;
            }
        }
        self.calm_down(spec)?;
        let had_quorum = self.world.has_quorum();
        let ending = self.run(request)?;
        self.world.settle();
        let is_restored = self.world.cluster.as_ref().is_some_and(|cluster| cluster.is_restored);
        let is_whole = spec.control_planes().all(|slot| self.world.etcd_is_healthy(slot));
        let is_there = had_quorum || (matches!(ending, Ending::Done) && is_restored && is_whole);
        require(is_there, Promise::Converges, || "the cluster is not restored".to_owned())
    }

    /// The faults stop, and what `whole` names is mended.
    pub(super) fn calm_down(&mut self, whole: Spec) -> Result<(), End> {
        note!(self.world, "CALM");
        (self.weather, self.has_rival, self.last_upset) = (Weather::default(), false, self.world.now);
        let last = self.flights.iter().map(|flight| flight.due).max().unwrap_or(self.world.now);
        self.pass(last + Duration::from_secs(40))?;
        self.world.mend(whole);
        (self.world.upgrade_fails_on, self.world.budget_blocks_until) = (None, Time::ZERO);
        self.world.settle();
        Ok(())
    }

    /// Runs the command through faults and kills, and then until it is through.
    pub(super) fn endure(&mut self, whole: Spec, request: Request) -> Result<(), End> {
        let boots: Vec<u32> = self.world.machines.iter().map(|machine| machine.boot.id).collect();
        if self.world.chance(85) {
            self.weather = Weather::passing(&mut self.world);
            for _ in 0..self.world.rng.u32(1..5) {
                (0..self.world.rng.u32(..2)).for_each(|_| self.fault());
                if self.world.chance(15) {
                    self.world.budget_blocks_until = self.world.within(0..900);
                }
                let until = self.world.within(0..40);
                self.pass(until)?;
                self.has_rival = self.world.chance(10);
                self.run(request.clone())?;
                if self.weather.loses_record {
                    (self.record, self.memory) = Default::default();
                }
            }
        }
        self.calm_down(whole)?;
        let mut ending = Ending::Killed;
        for _ in 0..MOST_CALM_RUNS {
            ending = self.run(request.clone())?;
            self.world.settle();
            if matches!(ending, Ending::Done) {
                break;
            }
        }
        if let Ending::Stopped(findings, waits) = ending {
            let how = format!("it stops at {:?} {:?}", messages(&findings), awaited(&waits));
            return Err(End::Broken(Promise::Converges, how));
        }
        let cluster = self.world.cluster.as_ref().unwrap();
        let is_tidy = cluster.cordoned.is_empty() && cluster.noted.is_empty() && !cluster.has_stale_manifests;
        require(is_tidy, Promise::Converges, || "a node is left cordoned, or the manifests stale".to_owned())?;
        if request.intent == Intent::Reboot {
            let is_done = self.spec.slots.iter().all(|slot| self.world.machines[*slot].boot.id != boots[*slot]);
            return require(is_done, Promise::Converges, || "a node has not rebooted".to_owned());
        }
        let (plan, _) = self.plan(&request);
        require(plan.steps().next().is_none(), Promise::Converges, || {
            format!("planning again shows {:?}", deeds(plan.steps()))
        })
    }
}
