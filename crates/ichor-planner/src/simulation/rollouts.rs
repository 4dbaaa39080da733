//! Histories of a change that may break what it touches, and the promises that such a change is held to.

use super::faults::Weather;
use super::history::History;
use super::judge::{BLIND_SPOT, End, Grounds, Promise, require};
use super::machine::Phase;
use super::run::{Ending, awaited, messages};
use super::specs::{Edit, NAMES, SHAPES, Setup, Slot, Spec, is_control_plane};
use crate::{Action, Request, Step, UpgradePath};

impl History {
    /// No machine fails here, so all harm is the change's, and all that hides it is how late the nodes tell.
    pub(super) fn play_rollout(&mut self) -> Result<(), End> {
        let whole = Spec::new(SHAPES[[0, 2, 2, 2][self.world.rng.usize(..4)]], Edit::None);
        if self.world.chance(25) {
            return self.grow_and_reboot();
        }
        self.start_from(whole);
        let edit = [Edit::ApiServerFlag, Edit::KubeletFlag, Edit::Route][self.world.rng.usize(..3)];
        self.world.fatal_edit = self.world.chance(70).then_some(edit);
        self.world.hides_api_servers = edit == Edit::Route && self.world.rng.bool();
        self.spec.edit = edit;
        self.weather = Weather::interruptions(&mut self.world);
        for _ in 0..self.world.rng.u32(1..4) {
            let mut request = Request::default();
            if edit != Edit::ApiServerFlag && self.world.chance(40) {
                let workers = whole.slots.iter().filter(|slot| !is_control_plane(**slot));
                request.only = Some(workers.map(|slot| super::specs::name(*slot)).collect());
            }
            let is_done = matches!(self.run(request)?, Ending::Done);
            let is_broken = whole.slots.iter().any(|slot| self.has_fatal_config(*slot));
            require(!(is_done && is_broken), Promise::DoneIsTrue, || "the run is done, and a node broken".to_owned())?;
            if self.weather.loses_record {
                (self.record, self.memory) = Default::default();
            }
            let until = self.world.within(0..10);
            self.pass(until)?;
        }
        if self.world.fatal_edit.is_some() {
            self.spec = whole;
        }
        self.converge_calmly()
    }

    /// One edit adds two control planes to a single one, and has that one reboot.
    fn grow_and_reboot(&mut self) -> Result<(), End> {
        self.start_from(Spec::new(SHAPES[0], Edit::None));
        self.spec = Spec::new(&[0, 1, 2, 5], Edit::Environment);
        self.world.longest_api_start = 50;
        self.world.power_on(1);
        self.world.power_on(2);
        self.converge_calmly()
    }

    fn converge_calmly(&mut self) -> Result<(), End> {
        self.weather = Weather::default();
        let until = self.world.within(100..140);
        self.pass(until)?;
        match self.run(Request::default())? {
            Ending::Stopped(findings, waits) => {
                let how = format!("it stops at {:?} {:?}", messages(&findings), awaited(&waits));
                Err(End::Broken(Promise::Converges, how))
            }
            Ending::Done | Ending::Killed => Ok(()),
        }
    }

    fn has_fatal_config(&self, slot: Slot) -> bool {
        let edit = self.world.machines[slot].boot.config.map(|config| config.edit);
        let touches_it = edit != Some(Edit::ApiServerFlag) || is_control_plane(slot);
        edit.is_some() && edit == self.world.fatal_edit && touches_it
    }

    /// `slot` is the machine that the step reaches.
    pub(super) fn judge_rollout(&mut self, slot: Slot, step: &Step, grounds: &Grounds) -> Result<(), End> {
        let Some(who) = NAMES.get(slot) else { return Ok(()) };
        let is_fatal = |config| Some(Setup::read(config).edit) == self.world.fatal_edit;
        match &step.action {
            Action::Update { config, .. } if is_fatal(config) => {
                let is_peer = |other: &&Slot| **other != slot && is_control_plane(**other) == is_control_plane(slot);
                let first = grounds.spec.slots.iter().filter(is_peer).find(|other| self.has_fatal_config(**other));
                // A trial undoes itself, and a later run cannot tell a worker on trial from a healthy one.
                let is_undone = self.world.fatal_edit == Some(Edit::Route) && !is_control_plane(slot);
                require(first.is_none() || is_undone, Promise::ChangesRoll, || {
                    format!("{who} gets the config that has broken {}", NAMES[*first.unwrap()])
                })?;
            }
            Action::Keep { config } => {
                let parts_it = is_fatal(config) && self.world.fatal_edit == Some(Edit::Route);
                require(!parts_it, Promise::ChangesRoll, || {
                    format!("{who} keeps a config that parts it from its peers")
                })?;
            }
            Action::Pull(_) => self.ledger.pulled[slot] = grounds.run,
            Action::Upgrade(upgrade) => {
                self.judge_pulls(slot, grounds)?;
                let boot = &self.world.machines[slot].boot;
                let is_known = grounds.memory.installing[slot] == Some(boot.id) && grounds.run == self.runs;
                let is_second = boot.installed_at.is_some_and(|at| at < grounds.at) && is_known;
                require(upgrade.path != UpgradePath::InstallOnly || !is_second, Promise::FallbackIsKept, || {
                    format!("a second installer overwrites the Talos that {who} runs")
                })?;
            }
            Action::LeaveEtcd(_) => {
                let has_vip = self.world.machines[slot].boot.config.is_some_and(|it| it.has_vip);
                require(!has_vip, Promise::ApiIsKept, || format!("{who} leaves etcd without resigning from the VIP"))?;
            }
            _ => {}
        }
        let is_foreseeable = self.weather.is_calm() && self.last_upset + BLIND_SPOT < grounds.at;
        let has_peers = grounds.spec.slots.contains(&slot) && grounds.spec.control_planes().count() >= 3;
        // The API server of a broken node may come up between the decision and its request.
        let is_rolled =
            matches!(step.action, Action::Update { was_healthy: true, .. } | Action::Reboot { was_healthy: true, .. });
        if is_rolled && step.action.reboots() && is_foreseeable && has_peers && self.world.serves_api(slot) {
            let is_served = grounds.spec.control_planes().any(|other| other != slot && self.world.serves_api(other));
            require(is_served, Promise::ApiIsKept, || format!("{who} reboots with the only API server"))?;
        }
        Ok(())
    }

    fn judge_pulls(&self, slot: Slot, grounds: &Grounds) -> Result<(), End> {
        let machines = &self.world.machines;
        let has_not_pulled = |other: &&Slot| {
            let is_behind =
                machines[**other].phase == Phase::Up && machines[**other].boot.talos == machines[slot].boot.talos;
            is_behind && grounds.gists[**other].healthy && self.ledger.pulled[**other] != grounds.run
        };
        let is_whole_run = self.weather.is_calm() && grounds.request.only.is_none();
        let late = grounds.spec.slots.iter().find(has_not_pulled).filter(|_| is_whole_run);
        require(late.is_none(), Promise::ImagesArePulledFirst, || {
            format!("{} is upgraded before {} has the installer", NAMES[slot], NAMES[*late.unwrap()])
        })
    }
}
