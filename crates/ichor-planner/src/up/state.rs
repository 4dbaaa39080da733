//! The state of one node in a rollout.
//!
//! A node is updated in this order: its config, if the running Talos understands it; its Talos upgrade; its config, if
//! that had to wait; a restart of its VM. Gates and a drain come before the first reboot, and the node is uncordoned
//! once it is back. A config of a newer contract also waits for the upgrades of the other nodes.

use std::sync::Arc;
use std::time::Duration;

use ichor_talos_config::{Change, Config};
use ichor_yaml::Diagnostic;

use super::listed::kube_node;
use super::roll::Pace;
use super::rotate::NodeRotation;
use super::{drain, outage, peers, ready, reboot, skew, talos, turn};
use crate::assess::MemberAssessment;
use crate::decision::Decision;
use crate::guard::Guard;
use crate::locate::Found;
use crate::machines::restart::{self, Restart};
use crate::observed::{Machine, Member};
use crate::progress::Attempt;
use crate::request::Intent;
use crate::retry::{self, Retry};
use crate::rules::{CHANGE_UNDONE, UPGRADE_UNDONE};
use crate::situation::{Node, Situation};
use crate::step::{Action, Method, Step, TRIAL};
use crate::upgrade::{Upgrade, UpgradePath};
use crate::wait::{Wait, WaitReason};

/// How long Talos's controllers are given to act on a new config. Earlier evidence may reflect the old config.
pub(crate) const CONTROLLERS_REACT: Duration = Duration::from_secs(2);
/// How many times a run starts an installer without seeing it finish.
const MOST_INSTALLS: usize = 3;

pub(super) enum RolloutState {
    /// The node matches the spec, or is not configured.
    Current,
    /// The node needs this change, which has not begun.
    Behind(PendingChange),
    /// The node's update has begun, and continues with this step.
    Continuing(Step),
    /// The node's update has begun, and is not finished. With no wait, a step is in flight.
    Underway(Option<Wait>),
    /// The node is drained and not back yet, which blocks all but broken nodes.
    Returning(Option<Wait>),
    Failed(Diagnostic),
}

pub(super) struct PendingChange {
    pub(super) main_step: Step,
    /// The main step itself, or the gate check or drain that comes before it.
    pub(super) first: Result<Step, WaitReason>,
    pub(super) leads_to_upgrade: bool,
}

/// Whether the action is the purpose of a rollout, as opposed to a gate check, a drain or an uncordon.
pub(super) fn is_node_change(action: &Action) -> bool {
    matches!(action, Action::Update { .. } | Action::Keep { .. } | Action::Upgrade(_) | Action::Reboot { .. })
        || restart::is_restart(action)
}

pub(super) fn is_install(action: &Action) -> bool {
    matches!(action, Action::Upgrade(_))
}

fn leads_down(action: &Action) -> bool {
    is_node_change(action) || action.is_polled()
}

/// Whether the node's pods are stopped for it, at once or by the reboot that follows.
pub(super) fn takes_down(action: &Action) -> bool {
    action.reboots() || is_install(action)
}

/// One configured node, as it was observed.
struct ObservedNode<'s, 'a> {
    situation: &'s Situation<'a>,
    node: &'s Node<'a>,
    machine: &'a Machine,
    member: &'a Member,
}

impl RolloutState {
    pub(super) fn of(situation: &Situation<'_>, node: &Node<'_>, pace: Pace, decision: &mut Decision) -> Self {
        let Found::Member(machine, member) = node.found else { return Self::without_answer(situation, node, decision) };
        let seen = ObservedNode { situation, node, machine, member };

        // `ichor reboot` changes nothing, and so does not compare the node with the spec.
        let mut assessment = None;
        if situation.request.intent == Intent::Up {
            let assessed = situation.desired.assess_member(node.spec, machine, member);
            assessed.findings.iter().for_each(|finding| decision.add_finding(finding.clone()));
            assessment = Some(assessed);
        }
        if let Some(awaited) = node.latest(is_node_change).and_then(|last| taking_effect(last, machine, member)) {
            return seen.underway(awaited);
        }
        if let Some(stage) = pace.rotation {
            return match stage.next_for(situation, node, machine, member) {
                NodeRotation::DoneWithoutReboot if !seen.is_unwell() => Self::Current,
                NodeRotation::Done | NodeRotation::DoneWithoutReboot => seen.finish(),
                NodeRotation::Waits(awaited) => seen.underway(awaited),
                NodeRotation::Needs(action) => seen.pursue(action, false),
                NodeRotation::Failed(failure) => seen.at_rest(Some(failure)),
            };
        }
        let Some(assessment) = assessment else {
            return if reboot::is_done(situation, node) {
                seen.finish()
            } else {
                seen.pursue(seen.reboot(None), false)
            };
        };

        let upgrade = if pace.upgrades_wait { None } else { talos::upgrade(situation, node, member, &assessment) };
        match seen.needed(&assessment, upgrade.as_ref()) {
            Ok(Some(Action::Upgrade(_))) if restart::comes_before_upgrade(situation, node) => {}
            Ok(Some(action)) => return seen.pursue(action, upgrade.is_some()),
            Err(failure) => return seen.at_rest(Some(failure)),
            Ok(None) if seen.is_unwell() => return seen.finish(),
            Ok(None) => {}
        }
        match restart::of(situation, node, decision) {
            Restart::NotNeeded => seen.finish(),
            Restart::Needed(operation) => seen.pursue(Action::Provide(operation), upgrade.is_some()),
            Restart::Pending(awaited) => seen.underway(awaited),
            Restart::Failed(failure) => seen.at_rest(Some(failure)),
        }
    }

    /// For a node that does not answer as a configured node of this cluster.
    fn without_answer(situation: &Situation<'_>, node: &Node<'_>, decision: &Decision) -> Self {
        // No answer will come from a VM that has failed to start.
        let wait = || situation.wait_for_answer(node).filter(|_| !decision.has_error_about(&node.subject()));
        // A restart that has failed halfway is followed by a step that only starts the VM.
        if let Some(last) = node.last
            && (leads_down(&last.step.action)
                || matches!(last.step.action, Action::Uncordon(_))
                || node.latest(restart::is_restart).is_some())
        {
            return Self::Underway(wait());
        }
        match node.found {
            _ if drain::marked(situation, node).is_none() => Self::Current,
            Found::Silent { .. } | Found::Unknown | Found::Busy(_) => Self::Returning(wait()),
            // The node counts as unavailable until it is replaced, which deletes its Node.
            Found::Blank(_) => Self::Returning(None),
            _ => Self::Current,
        }
    }
}

impl ObservedNode<'_, '_> {
    fn underway(&self, awaited: WaitReason) -> RolloutState {
        RolloutState::Underway(Some(self.situation.wait(Some(self.node), awaited)))
    }

    /// For a node that needs this action.
    fn pursue(&self, action: Action, leads_to_upgrade: bool) -> RolloutState {
        if matches!(action, Action::Keep { .. }) && !self.reaches_peers() {
            return self.underway(WaitReason::Peers);
        }
        match self.given_up(&action) {
            Some(failure) => self.at_rest(Some(failure)),
            None => self.towards(action, leads_to_upgrade),
        }
    }

    /// For a node that needs nothing more. One that this run has changed must first be seen to work.
    fn finish(&self) -> RolloutState {
        if self.is_unwell() { self.underway(ready::unhealthy(self.node, self.member)) } else { self.at_rest(None) }
    }

    fn interrupts_api(&self) -> bool {
        outage::during_reboot(self.situation, self.node)
    }

    fn was_healthy(&self) -> bool {
        match self.node.latest(is_node_change).map(|last| &last.step.action) {
            Some(Action::Update { was_healthy, .. } | Action::Reboot { was_healthy, into: None, .. }) => *was_healthy,
            Some(Action::Provide(operation)) => operation.was_healthy,
            Some(Action::Keep { .. }) => false,
            // An upgrade has succeeded only once the node is healthy.
            Some(_) => true,
            None => self.node.is_healthy(),
        }
    }

    /// Whether the node was healthy before this run changed it, and has not been seen to work since.
    fn is_unwell(&self) -> bool {
        self.is_expected_to_work() && !self.node.is_working()
    }

    fn is_expected_to_work(&self) -> bool {
        self.node.latest(is_node_change).is_some() && self.was_healthy()
    }

    /// Whether the node's connectivity allows a change in try mode to be confirmed.
    fn reaches_peers(&self) -> bool {
        match self.node.latest(|action| matches!(action, Action::Update { .. })) {
            // A node that was already broken may have had no peers to lose, and the change may be only part of the fix.
            Some(Attempt { step: Step { action: Action::Update { was_healthy: false, .. }, .. }, .. }) => true,
            Some(update @ Attempt { step: Step { action: Action::Update { changes, .. }, .. }, .. }) => {
                let applied = update.ended_at().unwrap_or(self.situation.now) + CONTROLLERS_REACT;
                peers::are_reached_with(self.situation, self.node, self.member, changes, applied)
            }
            // No change of this run is in try mode, nor one of an earlier run, so there is nothing to prove.
            _ if !self.is_on_trial() => true,
            // A config that still runs after try mode's timeout is no longer in try mode.
            _ if !self.node.is_healthy() => self.machine.at > TRIAL || self.situation.observed.is_predicted(),
            // The earlier run's change may be why the API is down, which only a rollback can show.
            _ if self.node.is_control_plane() && self.situation.observed.api().nodes().is_none() => {
                self.situation.observed.is_predicted() || self.machine.at > TRIAL
            }
            _ => peers::are_reached(self.situation, self.node, self.member, Duration::ZERO),
        }
    }

    /// Whether the config is in try mode. If the record is lost, a running config that differs from the saved one shows
    /// it.
    fn is_on_trial(&self) -> bool {
        let is_unsaved = self.member.saved_config.as_ref().is_some_and(|saved| {
            !Arc::ptr_eq(saved, &self.member.config)
                && saved.diff(&self.member.config).iter().any(Change::touches_network)
        });
        is_unsaved || self.situation.record.on_trial.contains(self.node.spec.name.as_str())
    }

    /// Whether an installer was started in this boot, and may have finished.
    ///
    /// A second installer would mistake the slot that the first one wrote for the old Talos, and overwrite the running
    /// one.
    fn may_have_installed(&self, last_install: Option<&Attempt>) -> bool {
        if !Guard::InstallsOnce.holds() {
            return false;
        }
        if let Some(install) = last_install.filter(|install| install.step.is_for_this_boot(self.member)) {
            return install.may_have_happened();
        }
        let recorded = self.situation.record.installing.get(self.node.spec.name.as_str());
        let noted = kube_node(self.situation, self.member).and_then(|listed| listed.installing_in.as_ref());
        recorded.into_iter().chain(noted).any(|boot_id| *boot_id == self.member.boot_id)
    }

    fn reboot(&self, into: Option<Arc<Upgrade>>) -> Action {
        Action::Reboot { into, interrupts_api: self.interrupts_api(), was_healthy: self.was_healthy() }
    }

    /// The next action that the node needs, or the error if the last one was rolled back.
    fn needed(
        &self,
        assessment: &MemberAssessment,
        upgrade: Option<&Arc<Upgrade>>,
    ) -> Result<Option<Action>, Diagnostic> {
        let node = self.node;
        let sent = node.latest(|action| matches!(action, Action::Update { .. } | Action::Keep { .. }));
        // If a change in try mode could not be confirmed, trying it again would end the same way.
        let tried = match sent {
            Some(keep) if !keep.is_done() && matches!(keep.step.action, Action::Keep { .. }) => {
                node.latest(|action| matches!(action, Action::Update { method: Method::Try, .. }))
            }
            _ => sent,
        };
        let is_held = || Guard::NewConfigWaits.holds() && skew::holds_config(self.situation, node, assessment);
        if !assessment.changes.is_empty() && !is_held() {
            return self
                .next_for_config(assessment, tried.filter(|sent| sent.is_done() && !self.was_downgraded_since()));
        }
        let just_kept = sent.is_some_and(|last| last.is_done() && matches!(last.step.action, Action::Keep { .. }));
        let is_on_trial = self.situation.record.on_trial.contains(node.spec.name.as_str());
        if assessment.changes.is_empty() && !just_kept && (!assessment.is_saved || is_on_trial) {
            return Ok(self.keep(&assessment.config));
        }
        match upgrade {
            Some(upgrade) => self.next_for_upgrade(assessment, Arc::clone(upgrade)),
            None => Ok(None),
        }
    }

    /// A config keeps its newer installer until the downgrade is done, so the node then needs one more.
    fn was_downgraded_since(&self) -> bool {
        let last = self.node.latest(|action| is_install(action) || matches!(action, Action::Update { .. }));
        matches!(last.map(|last| &last.step.action), Some(Action::Upgrade(upgrade)) if upgrade.to < upgrade.from)
    }

    /// For a node whose running config is not the wanted one. `sent` is the last config step, if it succeeded.
    fn next_for_config(
        &self,
        assessment: &MemberAssessment,
        sent: Option<&Attempt>,
    ) -> Result<Option<Action>, Diagnostic> {
        let only_reboot_is_left = assessment.method == Method::Reboot && !assessment.impact.touches_network;
        match sent.map(|sent| &sent.step.action) {
            Some(Action::Keep { .. }) if only_reboot_is_left => {}
            Some(Action::Update { method: Method::Try, .. }) if only_reboot_is_left => {
                return Ok(self.keep(&self.member.config));
            }
            // The node has booted with that config, which left the firewall's last restriction to try mode.
            Some(Action::Update { method: Method::Reboot, config, .. })
                if config.diff(&self.member.config).is_empty() => {}
            Some(_) => return Err(self.undone(assessment)),
            None if only_reboot_is_left && self.is_on_trial() => return Ok(self.keep(&self.member.config)),
            None => {}
        }
        let (config, changes, impact, method) = match &assessment.network_first {
            Some(network) => (&network.config, &network.changes, &network.impact, Method::Try),
            None => (&assessment.config, &assessment.changes, &assessment.impact, assessment.method),
        };
        let interrupts_api = match method {
            Method::Reboot => self.interrupts_api(),
            _ => outage::during_live_change(self.situation, self.node, self.machine, impact),
        };
        let was_healthy = match self.node.latest(|action| matches!(action, Action::Update { .. })) {
            Some(Attempt { step: Step { action: Action::Update { was_healthy: true, .. }, .. }, .. }) => true,
            _ if self.node.latest(|action| matches!(action, Action::Keep { .. })).is_some() => self.node.is_healthy(),
            _ => self.was_healthy(),
        };
        Ok(Some(Action::Update {
            config: Arc::clone(config),
            impact: Arc::clone(impact),
            changes: Arc::clone(changes),
            method,
            interrupts_api,
            was_healthy,
        }))
    }

    /// A config that harms the node is not confirmed, so the node rolls back to the one that worked. Its static pods may
    /// take longer to restart than try mode lasts, and are waited for afterwards.
    fn keep(&self, config: &Arc<Config>) -> Option<Action> {
        let does_harm = self.is_expected_to_work() && !self.node.is_healthy();
        (!does_harm).then(|| Action::Keep { config: Arc::clone(config) })
    }

    fn next_for_upgrade(
        &self,
        assessment: &MemberAssessment,
        upgrade: Arc<Upgrade>,
    ) -> Result<Option<Action>, Diagnostic> {
        let last_install = self.node.latest(is_install);
        let in_this_boot = last_install.filter(|install| install.step.is_for_this_boot(self.member));
        if in_this_boot.is_some_and(Attempt::is_done) {
            return Ok(Some(self.reboot(Some(upgrade))));
        }
        if in_this_boot.is_none() {
            if last_install.is_some_and(Attempt::is_done) || self.node.count(is_install) >= MOST_INSTALLS {
                return if Guard::RollbackStops.holds() { Err(self.rolled_back(assessment)) } else { Ok(None) };
            }
            if self.is_unwell() {
                return Ok(None);
            }
        }
        // Only a reboot shows whether that installer finished. If it did not, the installer runs again after the
        // reboot.
        if upgrade.path == UpgradePath::InstallOnly && self.may_have_installed(last_install) {
            return Ok(Some(self.reboot(Some(upgrade))));
        }
        Ok(Some(Action::Upgrade(upgrade)))
    }

    /// Why the action, or what had to come before it, is not tried again.
    fn given_up(&self, action: &Action) -> Option<Diagnostic> {
        let is_for_it = |it: &Action| it.kind() == action.kind() || it.is_polled();
        let last = self.node.latest(leads_down).filter(|last| !last.is_done() && is_for_it(&last.step.action))?;
        match retry::after(self.situation, last) {
            Retry::Never(finding) => Some(finding),
            _ => None,
        }
    }

    fn towards(&self, action: Action, leads_to_upgrade: bool) -> RolloutState {
        let (situation, node) = (self.situation, self.node);
        let last = node.last.map(|last| (&last.step.action, last.is_done()));
        // After an install of an earlier run, the node may have been given pods again.
        let follows_install = matches!(action, Action::Reboot { .. }) && node.latest(is_install).is_some();
        let has_begun = matches!(action, Action::Keep { .. })
            || follows_install
            || last.is_some_and(|(last, is_done)| last.kind() == action.kind() && !is_done);
        let is_prepared_for = last.is_some_and(|(last, _)| last.is_polled());
        let preparation =
            if takes_down(&action) && !has_begun { drain::preparation(situation, node, self.member) } else { Ok(None) };
        let main_step = node.step(self.machine, action);
        let first = preparation.map(|it| it.map_or_else(|| main_step.clone(), |it| node.step(self.machine, it)));
        if !has_begun && !is_prepared_for {
            return RolloutState::Behind(PendingChange { main_step, first, leads_to_upgrade });
        }
        let wait = match first.map(|step| (retry::of(situation, &step), step)) {
            Err(awaited) => situation.wait(Some(node), awaited),
            Ok((Retry::Never(finding), _)) => return RolloutState::Failed(finding),
            Ok((Retry::Later(wait), _)) => wait,
            // The cluster may have changed since the node's update began, so the safety checks are repeated for each
            // step.
            Ok((Retry::Now, step)) => match turn::blocked_by(situation, node, &main_step) {
                None => return RolloutState::Continuing(step),
                Some(wait) => wait,
            },
        };
        RolloutState::Underway(Some(wait.holding(main_step)))
    }

    /// For a node with nothing more to do. A node that works is uncordoned, even if its change failed.
    fn at_rest(&self, failure: Option<Diagnostic>) -> RolloutState {
        let (situation, node) = (self.situation, self.node);
        let Some(name) = drain::marked(situation, node) else {
            return failure.map_or(RolloutState::Current, RolloutState::Failed);
        };
        let step = node.step(self.machine, Action::Uncordon(name.to_owned()));
        match (drain::absence(situation, node, self.member), retry::of(situation, &step)) {
            (_, Retry::Never(finding)) => RolloutState::Failed(failure.unwrap_or(finding)),
            (Some(awaited), _) => match (situation.wait(Some(node), awaited).holding(step), failure) {
                (wait, Some(failure)) if wait.is_overdue(situation.now) => RolloutState::Failed(failure),
                (wait, Some(_)) => RolloutState::Underway(Some(wait)),
                (wait, None) => RolloutState::Returning(Some(wait)),
            },
            (None, Retry::Later(wait)) => RolloutState::Underway(Some(wait.holding(step))),
            (None, Retry::Now) => RolloutState::Continuing(step),
        }
    }

    fn undone(&self, assessment: &MemberAssessment) -> Diagnostic {
        let spec = self.node.spec;
        CHANGE_UNDONE
            .finding(format!("{} accepted the new config, but is running the old one", spec.name))
            .at(spec.span.clone(), "")
            .object(spec.name.as_str())
            .help(retry::if_cut_off(&assessment.config))
    }

    fn rolled_back(&self, assessment: &MemberAssessment) -> Diagnostic {
        let spec = self.node.spec;
        let runs = assessment.talos_skew.as_ref().map_or("its old Talos", |talos_skew| &talos_skew.difference);
        UPGRADE_UNDONE
            .finding(format!("{} came back from its upgrade with {runs}", spec.name))
            .at(spec.span.clone(), "")
            .object(spec.name.as_str())
            .help(
                "its console shows why the installer or the new Talos failed; run the command again to retry the \
                 upgrade",
            )
    }
}

/// What must happen before the node's state says anything about the last step.
fn taking_effect(last: &Attempt, machine: &Machine, member: &Member) -> Option<WaitReason> {
    match &last.step.action {
        Action::Keep { .. } => None,
        _ if !last.may_have_happened() => None,
        _ if !member.stage.is_steady() || !member.runtime_up => Some(WaitReason::Stage(member.stage)),
        action if action.reboots() => {
            (last.step.is_for_this_boot(member) && last.is_done()).then_some(WaitReason::Shutdown)
        }
        Action::Update { changes, .. } if changes.iter().all(is_read_by_installer_only) => None,
        Action::Update { .. } => (machine.at < last.ended_at()? + CONTROLLERS_REACT).then_some(WaitReason::Settling),
        _ => None,
    }
}

/// Every upgrade comes with such a change, and nothing that runs looks at it.
fn is_read_by_installer_only(change: &Change) -> bool {
    match &change.document {
        Some(document) => document.starts_with("UnattendedInstallConfig"),
        None => change.path.starts_with("machine.install"),
    }
}
