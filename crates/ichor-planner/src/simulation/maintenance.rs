//! Histories of a running cluster whose nodes are drained, shut down or rebuilt.

use std::collections::BTreeSet;

use super::faults::Weather;
use super::history::History;
use super::judge::{BLIND_SPOT, End, Grounds, Promise, require};
use super::machine::Phase;
use super::run::{Ending, awaited, messages};
use super::specs::{Edit, NAMES, SHAPES, Slot, Spec, is_control_plane, name};
use crate::{Intent, Request};

const HISTORIES: u64 = 2000;

impl History {
    fn play_maintenance(&mut self) -> Result<(), End> {
        let rng = &mut self.world.rng;
        let spec = Spec { is_careful: rng.bool(), ..Spec::new(SHAPES[rng.usize(2..4)], Edit::None) };
        let mut chosen: BTreeSet<Slot> = spec.slots.iter().copied().filter(|_| rng.u8(..3) == 0).collect();
        chosen.extend(rng.choice(spec.slots));
        let kind = rng.u8(..4);
        self.start_from(spec);
        match kind {
            0 => self.drain_and_uncordon(&chosen),
            1 => self.shut_down(&chosen),
            2 => self.shut_down(&spec.slots.iter().copied().collect()),
            _ => self.rebuild(),
        }
    }

    fn request(&self, intent: Intent, chosen: &BTreeSet<Slot>) -> Request {
        let only = (chosen.len() < self.spec.slots.len()).then(|| chosen.iter().copied().map(name).collect());
        Request { intent, only, ..Request::default() }
    }

    fn run_through_faults(&mut self, request: &Request) -> Result<(), End> {
        self.weather = Weather::passing(&mut self.world);
        self.weather.deadliness *= 4;
        (0..self.world.rng.u32(1..4)).try_for_each(|_| self.run(request.clone()).map(drop))?;
        self.calm_down(self.spec)
    }

    fn run_to_its_end(&mut self, request: Request) -> Result<(), End> {
        match self.run(request)? {
            Ending::Stopped(findings, waits) => {
                let how = format!("it stops at {:?} {:?}", messages(&findings), awaited(&waits));
                Err(End::Broken(Promise::Converges, how))
            }
            Ending::Done | Ending::Killed => Ok(()),
        }
    }

    fn drain_and_uncordon(&mut self, chosen: &BTreeSet<Slot>) -> Result<(), End> {
        for (intent, wanted) in [(Intent::Drain, chosen), (Intent::Uncordon, &BTreeSet::new())] {
            let request = self.request(intent, chosen);
            self.run_through_faults(&request)?;
            self.run_to_its_end(request)?;
            self.run_to_its_end(Request::default())?;
            let cluster = self.world.cluster.as_ref().unwrap();
            let is_there = cluster.drained == *wanted && cluster.out_of_service == *wanted;
            require(is_there, Promise::DoneIsTrue, || format!("after {intent:?}, {:?} are drained", cluster.drained))?;
        }
        Ok(())
    }

    fn shut_down(&mut self, chosen: &BTreeSet<Slot>) -> Result<(), End> {
        let request = self.request(Intent::Shutdown, chosen);
        self.run_through_faults(&request)?;
        let is_refused = request.only.is_some() && !self.world.has_quorum_of(|slot| !chosen.contains(&slot));
        if is_refused {
            self.run(request)?;
        } else {
            self.run_to_its_end(request)?;
        }
        for slot in self.spec.slots {
            let is_off = self.world.machines[*slot].phase == Phase::Off;
            let is_right = is_off == (chosen.contains(slot) && !is_refused);
            require(is_right, Promise::DoneIsTrue, || format!("whether {} is off: {is_off}", NAMES[*slot]))?;
        }
        // This powers the machines on, and requires that `up` leaves no cordon.
        self.endure(self.spec, Request::default())
    }

    fn rebuild(&mut self) -> Result<(), End> {
        let before = self.spec;
        self.spec.edit = Edit::Encryption;
        let rebuild = before.slots.iter().copied().map(name).collect();
        self.endure(before, Request { rebuild, backup_to: Some("snapshot".into()), ..Request::default() })?;
        for &slot in before.slots {
            let is_rebuilt = self.world.machines[slot].boot.config.is_some_and(|it| it.edit == Edit::Encryption);
            let is_back = !is_control_plane(slot) || self.world.etcd_is_healthy(slot);
            require(is_rebuilt && is_back, Promise::DoneIsTrue, || format!("{} is not rebuilt", NAMES[slot]))?;
        }
        Ok(())
    }

    pub(super) fn judge_shutdown(&mut self, slot: Slot, grounds: &Grounds) -> Result<(), End> {
        let (world, who) = (&self.world, NAMES[slot]);
        if grounds.request.only.is_none() {
            let is_on = |other: &Slot| !is_control_plane(*other) && world.machines[*other].phase == Phase::Up;
            let is_early = is_control_plane(slot) && self.weather.is_calm() && grounds.spec.slots.iter().any(is_on);
            return require(!is_early, Promise::WorkersAreResetFirst, || format!("{who} stops before a worker"));
        }
        let is_drained = world.cluster.as_ref().is_some_and(|cluster| cluster.drained.contains(&slot));
        require(is_drained || !grounds.had_pods[slot], Promise::PodsAreMoved, || format!("{who} stops with its pods"))?;
        let survives = world.has_quorum_of(|other| other != slot && world.machines[other].runs_etcd());
        let is_unforeseen = self.last_upset + BLIND_SPOT >= grounds.at || grounds.run != self.runs;
        let is_kept = !is_control_plane(slot) || !world.has_quorum() || survives || is_unforeseen;
        require(is_kept, Promise::QuorumIsKept, || format!("stopping {who} costs etcd its quorum"))
    }
}

#[test]
fn promises_hold_through_drains_shutdowns_and_rebuilds() {
    for seed in super::seeds(HISTORIES) {
        if let Err(End::Broken(promise, how)) = History::new(seed, false).play_maintenance() {
            let mut history = History::new(seed, true);
            drop(history.play_maintenance());
            panic!("{}{promise:?}: {how}\nto replay: ICHOR_SEED={seed}", history.world.trace.unwrap_or_default());
        }
    }
}
