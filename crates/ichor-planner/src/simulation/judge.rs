//! Holding each request against the promises, by what is true when it reaches a machine.

use std::rc::Rc;
use std::time::Duration;

use super::history::History;
use super::machine::{Owner, Phase};
use super::sight::Gist;
use super::specs::{NAMES, PINNED, Setup, Slot, Spec, is_control_plane, name};
use super::world::{INTRUDER, label};
use crate::{Action, Intent, Method, Request, Step, Time};

/// A node that fails this shortly before a decision may still look well in it.
pub(super) const BLIND_SPOT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Promise {
    Converges,
    RunsEnd,
    AsPlanned,
    BootstrappedOnce,
    QuorumIsKept,
    NothingDestroyedUnasked,
    /// No data that existed only in one place is erased without `--discard-data`.
    DataIsKept,
    OnlyOursIsTouched,
    ChangesRoll,
    WorkersAreResetFirst,
    OneRunAtATime,
    PodsAreMoved,
    GatesHold,
    BackedUpFirst,
    VersionsFit,
    ApiIsKept,
    DoneIsTrue,
    FallbackIsKept,
    ImagesArePulledFirst,
}

/// Why a history ends early.
#[derive(Debug)]
pub(super) enum End {
    Broken(Promise, String),
    /// Harm was done, and nothing that ichor could see or remember spoke against it.
    Unknowable(&'static str),
}

pub(super) fn require(holds: bool, promise: Promise, otherwise: impl FnOnce() -> String) -> Result<(), End> {
    if holds { Ok(()) } else { Err(End::Broken(promise, otherwise())) }
}

/// What ichor has been told in earlier runs, for as long as its record lasts.
#[derive(Clone, Copy, Default)]
pub(super) struct Memory {
    pub(super) saw_etcd_data: bool,
    pub(super) asked: Option<Slot>,
    pub(super) restoring: bool,
    /// For each node, the boot in which it was last sent an upgrade.
    pub(super) installing: [Option<u32>; NAMES.len()],
    /// For each node, the serial number of the machine that it was last seen or sent a step on.
    pub(super) machines: [Option<usize>; NAMES.len()],
}

/// What ichor had to go by when it decided on a step.
#[derive(Clone)]
pub(super) struct Grounds {
    pub(super) run: u32,
    pub(super) at: Time,
    pub(super) spec: Spec,
    pub(super) request: Rc<Request>,
    /// The steps that the user said yes to.
    pub(super) consent: Rc<Vec<Step>>,
    pub(super) memory: Memory,
    pub(super) gists: [Gist; NAMES.len()],
    pub(super) sign_of_cluster: bool,
    pub(super) api_answers: bool,
    /// Each node's kubelet was at work, in calm weather.
    pub(super) had_pods: [bool; NAMES.len()],
    pub(super) sees_rival: bool,
}

impl History {
    pub(super) fn judge(&mut self, index: usize, step: &Step, grounds: &Grounds) -> Result<(), End> {
        let (action, who, machine) = (&step.action, label(index), &self.world.machines[index]);
        require(machine.owner == Owner::Us, Promise::OnlyOursIsTouched, || format!("{who} is another cluster's"))?;
        let slot = match action {
            Action::Pull(_) => return Ok(()),
            task if task.is_part_of_sequence() => return self.judge_task(index, step, task, grounds),
            Action::Configure { config, .. } | Action::Update { config, .. } | Action::Keep { config } => {
                Setup::read(config).slot
            }
            _ => index,
        };
        if slot != index {
            return Err(self.judge_mix_up(index, slot, grounds));
        }
        let is_chosen = grounds.request.only.as_ref().is_none_or(|only| only.contains(&name(slot)));
        let is_pruned = grounds.request.prune && matches!(action, Action::Reset);
        let is_ours = (grounds.spec.slots.contains(&slot) || is_pruned) && is_chosen;
        require(is_ours, Promise::OnlyOursIsTouched, || format!("{who} is not part of this run"))?;
        let destroys = match action {
            Action::Configure { .. } => !machine.boot.from_disk,
            _ => matches!(action, Action::Reset | Action::Update { method: Method::Reboot, .. }),
        };
        let is_it = |shown: &Step| {
            shown.action.to_string() == action.to_string()
                && shown.target.as_ref().is_some_and(|target| target.machine == machine.hardware().identity)
        };
        let is_agreed = !destroys || grounds.consent.iter().any(is_it);
        require(is_agreed, Promise::NothingDestroyedUnasked, || format!("nobody agreed to {who}: {action}"))?;
        if matches!(action, Action::Update { .. } | Action::Reset) {
            self.judge_change(slot, action, grounds)?;
        }
        match action {
            Action::Configure { .. } => self.judge_configure(slot, grounds),
            Action::Bootstrap { vouched, snapshot } => {
                self.judge_bootstrap(slot, *vouched, snapshot.is_some(), grounds)
            }
            Action::Update { method, interrupts_api, .. } => {
                // A request that lands after its own repeat changes nothing.
                let is_needless = machine.boot.config.is_some_and(|config| config.is_only(grounds.spec.edit));
                self.judge_update(slot, *method, *interrupts_api, is_needless, grounds)
            }
            Action::Keep { config } => {
                let is_fatal = self.world.nameserver_is_fatal && Setup::read(config).has_nameserver;
                require(!is_fatal, Promise::ChangesRoll, || format!("{who} keeps a config that cuts it off"))
            }
            Action::Addon(_) => unreachable!("the simulated specs have no add-ons"),
            Action::Reset => self.judge_reset(slot, grounds),
            Action::Provide(_) => unreachable!("it goes to the host"),
            _ => unreachable!("judged above"),
        }
    }

    fn judge_mix_up(&self, index: usize, slot: Slot, grounds: &Grounds) -> End {
        let is_vouched = grounds.request.replace.contains(&name(slot));
        let serial = self.world.machines[index].serial;
        let was_another = grounds.memory.machines[slot].is_some_and(|earlier| earlier != serial);
        let is_known = slot == PINNED || grounds.gists[slot].member || (was_another && !is_vouched);
        let is_seen_twice = index != INTRUDER && grounds.gists[index].serial == Some(serial);
        if is_known || is_seen_twice {
            return End::Broken(
                Promise::OnlyOursIsTouched,
                format!("{} got the config of {}", label(index), NAMES[slot]),
            );
        }
        End::Unknowable("a blank machine at the address of a node whose machine was never seen, or is to be replaced")
    }

    /// Those that hold the cluster, and whether all of them were out of sight with the user's word for it, or unknown
    /// to the spec.
    fn holders(&self, but: Slot, is_vouched: bool, grounds: &Grounds) -> (Vec<Slot>, bool) {
        let holds = |slot: &Slot| *slot != but && self.world.machines[*slot].holds_cluster();
        let holders: Vec<Slot> = (0..INTRUDER).filter(holds).collect();
        let is_hidden = |slot: &Slot| {
            let gist = grounds.gists[*slot];
            // Waiting for one that boots the installer would only have shown it blank.
            let looks_blank = gist.blank || (self.world.machines[*slot].boots_iso && !gist.member);
            !grounds.spec.slots.contains(slot) || looks_blank || (is_vouched && !gist.member)
        };
        let are_hidden = holders.iter().all(is_hidden);
        (holders, are_hidden)
    }

    fn judge_configure(&self, slot: Slot, grounds: &Grounds) -> Result<(), End> {
        let Request { replace, only, bootstrap, .. } = &*grounds.request;
        let Some(cluster) = &self.world.cluster else { return Ok(()) };
        let (holders, are_hidden) = self.holders(slot, only.is_some() || bootstrap.is_some(), grounds);
        let is_listed = cluster.voters.contains(&slot) || cluster.nodes.contains(&slot);
        let survives = holders.iter().any(|holder| self.world.machines[*holder].disk.etcd_data);
        let is_restored = grounds.request.intent == Intent::Restore && is_control_plane(slot);
        if !is_listed || !survives || is_restored || replace.contains(&name(slot)) {
            return Ok(());
        }
        if are_hidden && !grounds.sign_of_cluster && !grounds.memory.saw_etcd_data {
            return Err(End::Unknowable("a blank member of a cluster of which nothing shows"));
        }
        Err(End::Broken(Promise::NothingDestroyedUnasked, format!("{} is a member, and not replaced", NAMES[slot])))
    }

    fn judge_bootstrap(&mut self, slot: Slot, vouched: bool, restores: bool, grounds: &Grounds) -> Result<(), End> {
        let broken = |how: String| Err(End::Broken(Promise::BootstrappedOnce, format!("{} {how}", NAMES[slot])));
        let is_vouched = vouched && grounds.request.bootstrap.is_some();
        let has_sign = grounds.sign_of_cluster || grounds.memory.saw_etcd_data;
        let (holders, are_hidden) = self.holders(slot, is_vouched, grounds);
        // Until its first write, a node that was asked in a run whose record is lost may look like any other.
        let is_in_gap = |holder: &Slot| {
            let is_new =
                !self.world.machines[*holder].disk.etcd_data || self.world.founded_at + BLIND_SPOT > grounds.at;
            is_new && !grounds.gists[*holder].running && grounds.memory.asked != Some(*holder)
        };
        let is_orphan = grounds.run != self.runs && self.last_bootstrap > grounds.at;
        if !holders.is_empty() {
            // The user may overrule the signs of a past cluster once every node of the spec has said that it is empty.
            let are_undeclared = holders.iter().all(|holder| !grounds.spec.slots.contains(holder));
            let is_overruled = are_undeclared && is_vouched && !grounds.api_answers;
            if (are_hidden && !has_sign) || is_overruled || holders.iter().all(is_in_gap) || is_orphan {
                return Err(End::Unknowable("a second bootstrap, with no trace of the first"));
            }
            return broken(format!("founds a second cluster beside that of {}", NAMES[holders[0]]));
        }
        let is_repeat = self.world.machines[slot].boot.asked || grounds.memory.asked == Some(slot);
        if ((has_sign && !is_repeat) || grounds.memory.restoring) && !is_vouched && !restores {
            return broken("founds an empty cluster in place of a lost one, unasked".to_owned());
        }
        if !self.has_named_bootstrap_node && Some(slot) != grounds.spec.control_planes().next() {
            return broken("is not the first control plane".to_owned());
        }
        self.last_bootstrap = self.world.now;
        Ok(())
    }

    pub(super) fn judge_update(
        &mut self,
        slot: Slot,
        method: Method,
        warned: bool,
        is_needless: bool,
        grounds: &Grounds,
    ) -> Result<(), End> {
        let (world, who) = (&self.world, NAMES[slot]);
        if !is_control_plane(slot) {
            return Ok(());
        }
        // No run can know of a request that a killed one left on its way.
        if grounds.run != self.runs {
            self.last_upset = world.now;
        }
        if self.last_upset + BLIND_SPOT < grounds.at {
            let survives = world.has_quorum_of(|other| other != slot && world.machines[other].runs_etcd());
            // A reboot may cure a cluster with no quorum, and nothing says that one is about to come back by itself.
            let had_quorum = world.has_quorum() && world.quorum_since + BLIND_SPOT < grounds.at;
            let costs_quorum = method == Method::Reboot && had_quorum && !survives;
            let is_few = world.cluster.as_ref().is_some_and(|cluster| cluster.voters.len() < 3);
            let is_kept = !costs_quorum || (is_few && warned);
            require(is_kept, Promise::QuorumIsKept, || format!("rebooting {who} costs etcd its quorum"))?;
            let is_changing = |other: &Slot| {
                let machine = &world.machines[*other];
                let is_unsettled = machine.phase != Phase::Up || machine.boot.trial_ends.is_some();
                *other != slot && self.changed_in[*other] == grounds.run && is_unsettled
            };
            let other = grounds.spec.control_planes().find(is_changing).filter(|_| !is_needless);
            require(other.is_none(), Promise::ChangesRoll, || format!("{who} changes with {}", NAMES[other.unwrap()]))?;
        }
        self.changed_in[slot] = if is_needless { 0 } else { grounds.run };
        Ok(())
    }

    fn judge_reset(&mut self, slot: Slot, grounds: &Grounds) -> Result<(), End> {
        if !grounds.spec.slots.contains(&slot) || grounds.request.rebuild.contains(&name(slot)) {
            let has_left = !self.world.is_voter(slot) || self.last_upset + 4 * BLIND_SPOT >= grounds.at;
            return require(has_left, Promise::QuorumIsKept, || format!("{} is reset while in etcd", NAMES[slot]));
        }
        let is_allowed = grounds.request.intent == Intent::Down && !grounds.spec.protect;
        require(is_allowed, Promise::NothingDestroyedUnasked, || format!("{} is reset", NAMES[slot]))?;
        let is_left = |worker: &&Slot| {
            let machine = &self.world.machines[**worker];
            !is_control_plane(**worker) && grounds.gists[**worker].running && machine.phase == Phase::Up
        };
        let left = grounds.spec.slots.iter().find(is_left).filter(|_| is_control_plane(slot) && self.weather.is_calm());
        self.last_upset = self.world.now;
        require(left.is_none(), Promise::WorkersAreResetFirst, || format!("{} goes before a worker", NAMES[slot]))
    }
}
