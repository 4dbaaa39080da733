//! Holding upgrades, drains, removals and restores against the promises.

use std::time::Duration;

use super::history::History;
use super::judge::{BLIND_SPOT, End, Grounds, Promise, require};
use super::machine::Phase;
use super::specs::{Edit, NAMES, Setup, Slot, is_control_plane, minor, name};
use super::tasks::subject_of;
use crate::{Action, Component, ComponentSkew, Intent, Method, Step, Upgrade, UpgradePath};

/// What one run has got done, by the run's number.
#[derive(Clone, Copy, Default)]
pub(super) struct Ledger {
    pub(super) backed_up: u32,
    pub(super) gated: [u32; NAMES.len()],
    pub(super) touched: [u32; NAMES.len()],
    pub(super) pulled: [u32; NAMES.len()],
    pub(super) created: [u32; NAMES.len()],
    pub(super) failed_upgrade: u32,
}

/// The place of a component's version in [`Setup::kubernetes`].
fn place(component: Component) -> usize {
    component as usize
}

fn runs_on(talos: &str, kubernetes: &str) -> bool {
    (minor(talos) + 18..=minor(talos) + 23).contains(&minor(kubernetes))
}

impl History {
    /// What holds for any change to a member.
    pub(super) fn judge_change(&self, slot: Slot, action: &Action, grounds: &Grounds) -> Result<(), End> {
        let (machine, who) = (&self.world.machines[slot], NAMES[slot]);
        require(!grounds.sees_rival, Promise::OneRunAtATime, || format!("{who} is changed under another's lock"))?;
        if let Action::Update { config, .. } = action {
            let is_understood = Setup::read(config).edit != Edit::Newer || minor(machine.boot.talos) >= 13;
            require(is_understood, Promise::VersionsFit, || format!("{who} gets a config that it cannot read"))?;
        }
        let stops_pods = action.reboots() || matches!(action, Action::LeaveEtcd(_));
        let is_drained = self.world.cluster.as_ref().is_some_and(|cluster| cluster.drained.contains(&slot));
        let has_pods = grounds.had_pods[slot] && !is_drained && !grounds.request.no_drain;
        let is_asked = matches!(grounds.request.intent, Intent::Down | Intent::Restore);
        require(!(stops_pods && has_pods) || is_asked, Promise::PodsAreMoved, || {
            format!("{who} goes down with its pods")
        })
    }

    /// `index` is the machine that it reaches, which need not be its subject.
    pub(super) fn judge_task(
        &mut self,
        index: usize,
        step: &Step,
        task: &Action,
        grounds: &Grounds,
    ) -> Result<(), End> {
        let Some(slot) = subject_of(step) else {
            if matches!(task, Action::Backup(_)) {
                // The request of a run that was killed may arrive after that of the next.
                self.ledger.backed_up = self.ledger.backed_up.max(grounds.run);
            }
            return Ok(());
        };
        let (request, who) = (&grounds.request, NAMES[slot]);
        let is_named = grounds.spec.slots.contains(&slot);
        let is_ours =
            if is_named { request.only.as_ref().is_none_or(|only| only.contains(&name(slot))) } else { request.prune };
        require(is_ours, Promise::OnlyOursIsTouched, || format!("{who} is not part of this run"))?;
        self.judge_change(slot, &step.action, grounds)?;
        let removes = matches!(task, Action::LeaveEtcd(_) | Action::RemoveMember { .. } | Action::DeleteNode(_));
        let is_agreed = grounds.consent.iter().any(|shown| shown.subject == step.subject && shown.is_destructive());
        let is_given_up = request.replace.contains(&name(slot)) || request.rebuild.contains(&name(slot));
        let is_asked = match task {
            Action::Gates(_)
            | Action::Uncordon(_)
            | Action::ReturnToService(_)
            | Action::Backup(_)
            | Action::CopyDatabase { .. } => true,
            _ => is_agreed && (!removes || !is_named || is_given_up),
        };
        require(is_asked, Promise::NothingDestroyedUnasked, || format!("nobody asked for {who}: {task}"))?;
        let needs_backup = matches!(
            task,
            Action::Upgrade(_) | Action::Component { .. } | Action::LeaveEtcd(_) | Action::RemoveMember { .. }
        );
        let is_backed_up = !needs_backup || request.backup_to.is_none() || self.ledger.backed_up >= grounds.run;
        require(is_backed_up, Promise::BackedUpFirst, || format!("there is no snapshot before {who}: {task}"))?;
        match task {
            Action::Gates(_) => self.ledger.gated[slot] = self.ledger.gated[slot].max(grounds.run),
            Action::Drain { .. } if is_named => self.judge_drain(slot, grounds)?,
            Action::Upgrade(upgrade) => self.judge_upgrade(slot, upgrade, grounds)?,
            Action::Reboot { interrupts_api, .. } => {
                self.judge_update(slot, Method::Reboot, *interrupts_api, false, grounds)?
            }
            Action::Component { skew, .. } => self.judge_component(slot, skew, grounds)?,
            Action::LeaveEtcd(_) | Action::RemoveMember { .. } => self.judge_removal(slot, grounds)?,
            Action::WipeEtcd => self.judge_wipe(index, grounds)?,
            Action::Shutdown => self.judge_shutdown(slot, grounds)?,
            _ => {}
        }
        Ok(())
    }

    fn judge_drain(&self, slot: Slot, grounds: &Grounds) -> Result<(), End> {
        let Some(cluster) = self
            .world
            .cluster
            .as_ref()
            .filter(|it| !it.cordoned.contains_key(&slot) && !it.out_of_service.contains(&slot))
        else {
            return Ok(());
        };
        if !grounds.gists[slot].healthy {
            return Ok(());
        }
        let is_gated = !grounds.spec.is_careful || self.ledger.gated[slot] >= grounds.run;
        require(is_gated, Promise::GatesHold, || format!("{} is drained before its gates", NAMES[slot]))?;
        // No run can know of a request that a killed one left on its way.
        let counts = |other: &&Slot| {
            let is_chosen = grounds.request.only.as_ref().is_none_or(|only| only.contains(&name(**other)));
            let is_known =
                |at: &Duration| *at + 2 * BLIND_SPOT < grounds.at || self.ledger.touched[**other] == grounds.run;
            is_chosen
                && is_control_plane(**other) == is_control_plane(slot)
                && cluster.cordoned.get(other).is_some_and(is_known)
        };
        let allowed = if grounds.spec.is_careful && !is_control_plane(slot) { 2 } else { 1 };
        // The nodes of a shutdown all stay drained.
        let is_within = grounds.spec.slots.iter().filter(counts).count() < allowed
            || grounds.run != self.runs
            || grounds.request.intent == Intent::Shutdown;
        require(is_within, Promise::ChangesRoll, || format!("{} is drained while too many others are", NAMES[slot]))
    }

    fn judge_upgrade(&mut self, slot: Slot, upgrade: &Upgrade, grounds: &Grounds) -> Result<(), End> {
        let (boot, who, to) = (&self.world.machines[slot].boot, NAMES[slot], upgrade.to.to_string());
        let is_asked = upgrade.to >= boot.talos.parse().unwrap() || grounds.request.allow_downgrade;
        require(is_asked, Promise::NothingDestroyedUnasked, || format!("{who} is downgraded"))?;
        let fits = minor(&to) <= minor(boot.talos) + 2
            && (upgrade.path == UpgradePath::InstallOnly) == (minor(boot.talos) >= 13)
            && boot.config.iter().flat_map(|config| &config.kubernetes).flatten().all(|it| runs_on(&to, it));
        require(fits, Promise::VersionsFit, || format!("{who} cannot become Talos {to}"))?;
        if self.world.upgrade_fails_on == Some(slot) {
            self.ledger.failed_upgrade = grounds.run;
        } else {
            let is_stopped = self.ledger.failed_upgrade == grounds.run;
            require(!is_stopped, Promise::ChangesRoll, || format!("{who} is upgraded after another fell back"))?;
        }
        match upgrade.path {
            UpgradePath::InstallOnly => Ok(()),
            _ => self.judge_update(slot, Method::Reboot, upgrade.interrupts_api, false, grounds),
        }
    }

    fn judge_component(&self, slot: Slot, skew: &ComponentSkew, grounds: &Grounds) -> Result<(), End> {
        let (machines, who, to) = (&self.world.machines, NAMES[slot], skew.wants.to_string());
        let is_upgrade = skew.wants > skew.runs;
        require(is_upgrade || grounds.request.allow_downgrade, Promise::NothingDestroyedUnasked, || {
            format!("{who} is downgraded")
        })?;
        let fits = minor(&to) <= minor(&skew.runs.to_string()) + 1 && runs_on(machines[slot].boot.talos, &to);
        require(fits, Promise::VersionsFit, || format!("{who} cannot run Kubernetes {to}"))?;
        let mut earlier = grounds
            .spec
            .control_planes()
            .flat_map(|it| machines[it].disk.config)
            .flat_map(|it| &it.kubernetes[..place(skew.component)]);
        let is_in_order = !is_upgrade || earlier.all(|version| version.as_ref() == Some(&to));
        require(is_in_order, Promise::VersionsFit, || format!("{} on {who} goes out of order", skew.component.name()))?;
        let restarting = grounds.spec.slots.iter().find(|other| machines[**other].is_reloading());
        let is_alone = restarting.is_none() || !self.weather.is_calm() || grounds.run != self.runs;
        require(is_alone, Promise::ChangesRoll, || format!("{who} changes before {} runs", NAMES[*restarting.unwrap()]))
    }

    fn judge_removal(&self, slot: Slot, grounds: &Grounds) -> Result<(), End> {
        let world = &self.world;
        let staying: Vec<Slot> =
            world.cluster.iter().flat_map(|it| &it.voters).copied().filter(|it| *it != slot).collect();
        let survives = staying.iter().filter(|other| world.machines[**other].runs_etcd()).count() * 2 > staying.len();
        let is_unforeseen = self.last_upset + BLIND_SPOT >= grounds.at || grounds.run != self.runs;
        require(survives || is_unforeseen, Promise::QuorumIsKept, || {
            format!("removing {} costs the quorum", NAMES[slot])
        })
    }

    fn judge_wipe(&mut self, slot: Slot, grounds: &Grounds) -> Result<(), End> {
        let is_unheard = |other: &Slot| {
            let gist = grounds.gists[*other];
            !gist.member
                && !gist.blank
                && self.ledger.touched[*other] < grounds.run
                && grounds.request.bootstrap.is_none()
        };
        let holds = |other: &Slot| {
            self.world.machines[*other].disk.etcd_data && self.world.machines[*other].phase != Phase::Maintenance
        };
        let is_wanted = !grounds.gists[slot].healthy || !grounds.request.from_survivor;
        let is_lost = is_wanted && !grounds.spec.control_planes().filter(holds).any(|it| is_unheard(&it));
        self.last_upset = self.world.now;
        let is_asked = grounds.request.intent == Intent::Restore && is_lost;
        require(is_asked, Promise::NothingDestroyedUnasked, || {
            format!("{} is wiped, and may have a quorum", NAMES[slot])
        })
    }
}
