//! A step on its way: the executor's checks, the node's answer, and what gets lost in between.

use super::history::History;
use super::judge::{End, Grounds};
use super::machine::{Owner, Phase};
use super::specs::{Setup, address_of};
use super::tasks::{is_for_kubernetes, subject_of};
use super::world::{World, label};
use crate::{Action, Method, Outcome, Step, TRIAL, Time};

pub(super) struct Flight {
    pub(super) step: Step,
    pub(super) grounds: Grounds,
    pub(super) due: Time,
    pub(super) leg: Leg,
}

pub(super) enum Leg {
    Connect,
    /// A request that ichor has given up on, for this machine and boot.
    Straggle(usize, u32),
    Reply(Outcome),
}

impl History {
    /// Lets time pass, and gives the steps of this run that ended meanwhile.
    pub(super) fn pass(&mut self, to: Time) -> Result<Vec<(Step, Outcome)>, End> {
        let mut ended = Vec::new();
        while let Some(first) = (0..self.flights.len()).min_by_key(|index| self.flights[*index].due)
            && self.flights[first].due <= to
        {
            let flight = self.flights.swap_remove(first);
            self.world.advance(flight.due);
            match flight.leg {
                Leg::Connect => self.send(flight)?,
                Leg::Straggle(index, boot) if self.world.machines[index].boot.id == boot => {
                    drop(self.land(&flight, index, true)?);
                }
                Leg::Reply(outcome) if flight.grounds.run == self.runs => ended.push((flight.step, outcome)),
                Leg::Straggle(..) | Leg::Reply(_) => {}
            }
        }
        self.world.advance(to);
        Ok(ended)
    }

    fn send(&mut self, flight: Flight) -> Result<(), End> {
        let lost = Outcome::Unknown("no reply came".to_owned());
        if let Action::Provide(operation) = &flight.step.action {
            let is_lost = self.weather.is_lossy && self.world.chance(30);
            let mut outcome = lost.clone();
            if !is_lost || self.world.rng.bool() {
                outcome = self.land_on_host(&flight, operation.downcast().unwrap())?;
            }
            let leg = Leg::Reply(if is_lost { lost } else { outcome });
            self.flights.push(Flight { due: self.world.within(0..5), leg, ..flight });
            return Ok(());
        }
        let (outcome, seconds) = match self.world.connect(&flight.step) {
            None => (Outcome::Retryable("it is not as it was seen".to_owned()), 0..1),
            Some(index) if !self.weather.is_lossy || self.world.chance(60) => (self.land(&flight, index, true)?, 0..1),
            Some(index) => match self.world.rng.u8(..if is_for_kubernetes(&flight.step.action) { 4 } else { 5 }) {
                0 => (lost, 0..20),
                1 => self.land(&flight, index, true).map(|_| (lost, 0..20))?,
                2 => self.land(&flight, index, false).map(|_| (lost, 0..20))?,
                3 => (self.land(&flight, index, true)?, 1..20),
                _ => {
                    let (due, leg) =
                        (self.world.within(1..15), Leg::Straggle(index, self.world.machines[index].boot.id));
                    self.flights.push(Flight { step: flight.step.clone(), grounds: flight.grounds.clone(), due, leg });
                    (lost, 0..1)
                }
            },
        };
        self.flights.push(Flight { due: self.world.within(seconds), leg: Leg::Reply(outcome), ..flight });
        Ok(())
    }

    /// A step that reboots is two requests, and without `whole` only the first arrives.
    fn land(&mut self, flight: &Flight, index: usize, whole: bool) -> Result<Outcome, End> {
        let action = &flight.step.action;
        note!(self.world, "{} gets: {action}{}", label(index), if whole { "" } else { " (the first request)" });
        if let Some(outcome) = self.world.objection(index, action) {
            return Ok(outcome);
        }
        self.judge(index, &flight.step, &flight.grounds)?;
        self.judge_rollout(index, &flight.step, &flight.grounds)?;
        self.judge_data(index, &flight.step, &flight.grounds)?;
        if action.is_part_of_sequence() {
            return Ok(self.world.carry_out(index, action));
        }
        self.world.obey(index, action, whole);
        Ok(Outcome::Done)
    }
}

impl World {
    /// The executor goes on only if the machine, its disks and its boot are those that the step was decided on.
    fn connect(&self, step: &Step) -> Option<usize> {
        let target = match &step.action {
            action if is_for_kubernetes(action) => return subject_of(step),
            Action::RemoveMember { via, .. } => via,
            _ => step.target.as_ref()?,
        };
        let index = self.reach(address_of(&target.address))?;
        let machine = &self.machines[index];
        let is_as_seen = match &step.action {
            Action::Configure { erase, .. } => {
                machine.is_blank()
                    && machine.hardware().identity == target.machine
                    && erase.is_some() != machine.boot.from_disk
            }
            _ => {
                !machine.is_blank() && machine.owner != Owner::OtherCa && target.boot_id == machine.boot.id.to_string()
            }
        };
        is_as_seen.then_some(index)
    }

    /// The answer to a request that has no effect.
    fn objection(&self, index: usize, action: &Action) -> Option<Outcome> {
        let machine = &self.machines[index];
        let is_steady = matches!(machine.phase, Phase::Early | Phase::Up);
        let read_at_boot = |config: &Setup| config.has_environment;
        match action {
            Action::Configure { .. } => (!machine.is_blank()).then(|| Outcome::Unknown("the port closed".to_owned())),
            Action::Bootstrap { .. } if machine.phase != Phase::Up => {
                Some(Outcome::Retryable("not available".to_owned()))
            }
            Action::Bootstrap { .. } if !machine.is_control_plane() => Some(Outcome::Failed("a worker".to_owned())),
            Action::Bootstrap { .. } => machine.disk.etcd_data.then_some(Outcome::Done),
            Action::Addon(_) => unreachable!("the simulated specs have no add-ons"),
            // Another sequence holds the lock, which only the event log tells.
            Action::Reset | Action::Update { method: Method::Reboot, .. } => (!is_steady).then_some(Outcome::Done),
            Action::Update { config, .. } | Action::Keep { config } => {
                let needs_reboot = machine.boot.config.is_some_and(read_at_boot) != read_at_boot(Setup::read(config));
                needs_reboot.then(|| Outcome::Failed("can't be applied in immediate mode".to_owned()))
            }
            Action::Provide(_) => unreachable!("it goes to the host"),
            other => self.objection_to(index, other),
        }
    }

    fn obey(&mut self, index: usize, action: &Action, whole: bool) {
        let machine = &mut self.machines[index];
        match action {
            Action::Configure { config, .. } => {
                machine.boot.config = Some(Setup::read(config));
                self.enter(index, Phase::Accepted, Some(0..3));
            }
            Action::Bootstrap { snapshot, .. } => {
                machine.boot.recovers = snapshot.is_some();
                (machine.boot.asked, machine.boot.chore_due) = (true, None);
                machine.boot.finished |= self.bootstrap_shows;
            }
            Action::Update { config, method: Method::Reboot, .. } => {
                (machine.disk.config, machine.boot.trial_ends) = (Some(Setup::read(config)), None);
                if whole {
                    self.enter(index, Phase::Rebooting, Some(0..5));
                }
            }
            Action::Update { config, method: Method::Try, .. } => {
                (machine.boot.config, machine.boot.trial_ends) = (Some(Setup::read(config)), Some(self.now + TRIAL));
            }
            Action::Update { config, .. } | Action::Keep { config } => {
                let config = Some(Setup::read(config));
                (machine.boot.config, machine.disk.config, machine.boot.trial_ends) = (config, config, None);
            }
            Action::Addon(_) => unreachable!("the simulated specs have no add-ons"),
            Action::Reset => self.enter(index, Phase::Resetting, Some(0..5)),
            _ => {}
        }
    }
}
