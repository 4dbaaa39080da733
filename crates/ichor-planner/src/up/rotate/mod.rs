//! `ichor rotate`: going through the stages of a rotation, from wherever the nodes' configs show it to be.

mod configs;
mod preflight;
pub(super) mod restored;
mod stages;

use std::sync::Arc;

pub(super) use configs::{ConfigStage, NodeRotation};
use ichor_talos_config::{Config, Credential, Role, RotatedField, Rotation, RotationPhase};
use stages::Stage;

use super::{backup, drain, lock, roll, system_pods};
use crate::decision::{Decision, Phase};
use crate::locate::Found;
use crate::retry;
use crate::situation::{Node, Situation};
use crate::step::{Action, ActionKind, RotationTask, Step};
use crate::subject::Subject;

pub(crate) fn decide(situation: &Situation<'_>, decision: &mut Decision) {
    let Some(rotation) = situation.request.rotation.as_deref() else { return };
    super::refuse_conflicts(situation, decision);
    preflight::check(situation, rotation, decision);
    if !decision.refusals.is_empty() {
        return;
    }
    let rotator = Rotator { situation, rotation };
    if rotator.advance(decision) == Phase::Done {
        decision.record.staged.clear();
    }
    lock::decide(situation, decision);
}

/// Offers a step that concerns no one node, unless this run has done it.
fn once(situation: &Situation<'_>, action: Action, decision: &mut Decision) -> Phase {
    let subject = Subject::Resource("rotation".to_owned());
    let history = situation.progress.history(&subject);
    if history.iter().any(|attempt| attempt.is_done() && attempt.step.action.kind() == action.kind()) {
        return Phase::Done;
    }
    if history.last().is_none_or(|last| last.end.is_some()) {
        retry::offer(situation, Step { subject, target: None, action }, decision);
    }
    Phase::Pending
}

struct Rotator<'s, 'a> {
    situation: &'s Situation<'a>,
    rotation: &'s Rotation,
}

impl<'a> Rotator<'_, 'a> {
    fn advance(&self, decision: &mut Decision) -> Phase {
        let situation = self.situation;
        for node in &situation.nodes {
            if node.has_done(|action| action.kind() == ActionKind::Stage) {
                decision.record.staged.insert(node.spec.name.to_string());
            }
        }
        // A node that misses a stage is locked out, so nothing is done while one cannot be seen.
        let unheard = situation.nodes.iter().filter(|node| self.config_of(node).is_none());
        if unheard.clone().any(|node| !self.waits_for_trustd(node)) {
            decision.waits.extend(unheard.filter_map(|node| situation.wait_for_answer(node)));
            return Phase::Pending;
        }

        let stages = stages::of(situation, self.rotation);
        let has_begun =
            |stage: &Stage| matches!(stage, Stage::Configs(stage) if self.progress_of(*stage).contains(&true));
        let latest_begun = stages.iter().rposition(has_begun);
        decision.record.issuing.clear();
        for stage in stages.iter().filter(|stage| has_begun(stage)) {
            if let Stage::Configs(ConfigStage { field, phase: RotationPhase::Issuing, .. }) = stage {
                decision.record.issuing.insert(field.to_string());
            }
        }
        if latest_begun.is_none() {
            decision.record.staged.clear();
            if backup::take(situation, decision) == Phase::Pending {
                return Phase::Pending;
            }
        }
        for (index, stage) in stages.iter().enumerate() {
            // A stage begins only once those before it have been seen to work, in this run or an earlier one.
            let is_passed = latest_begun.is_some_and(|begun| index < begun);
            if self.run_stage(*stage, is_passed, decision) == Phase::Pending {
                return Phase::Pending;
            }
        }
        Phase::Done
    }

    fn run_stage(&self, stage: Stage, is_passed: bool, decision: &mut Decision) -> Phase {
        let situation = self.situation;
        match stage {
            // A worker that reboots by itself takes its staged token ahead of its turn. That is no sign that the last
            // control plane node has come back from its own reboot.
            Stage::Configs(stage)
                if is_passed && !self.progress_of(stage).contains(&false) && !self.is_in_a_turn(stage) =>
            {
                Phase::Done
            }
            Stage::Configs(stage) => {
                roll::decide(situation, roll::Pace { rotation: Some(stage), ..roll::Pace::default() }, decision)
            }
            // talosctl goes through all the configs of a CA's rotation, and restarts no pod.
            Stage::Task(task @ RotationTask::RestartSystemPods(Credential::KubernetesCa)) => {
                self.run_task(task, decision)
            }
            _ if is_passed => Phase::Done,
            Stage::Task(task) => self.run_task(task, decision),
            Stage::RevokeTokens => {
                let ids = self.rotation.new_secrets().retired().bootstrap_token_ids.clone();
                once(situation, Action::RevokeTokens(ids), decision)
            }
            Stage::SaveTrustdToken => self.stage_trustd_token(decision),
            Stage::AwaitSystemPods => {
                if let Some(awaited) = super::ready::awaited_api(situation.observed.api()) {
                    decision.waits.push(situation.wait(None, awaited));
                }
                system_pods::decide(situation, decision);
                let is_busy = situation.progress.in_flight().next().is_some();
                if decision.waits.is_empty() && !is_busy { Phase::Done } else { Phase::Pending }
            }
        }
    }

    /// Whether a node is still drained for the reboot that the stage needs.
    fn is_in_a_turn(&self, stage: ConfigStage) -> bool {
        let mut nodes = self.situation.nodes.iter().filter(|node| node.spec.role == stage.role);
        stage.field == RotatedField::TrustdToken && nodes.any(|node| drain::marked(self.situation, node).is_some())
    }

    fn run_task(&self, task: RotationTask, decision: &mut Decision) -> Phase {
        let is_concerned = |node: &&Node<'_>| match task {
            RotationTask::CheckTalosApi(_, role) => node.spec.role == role,
            RotationTask::CheckRefused(Credential::TalosCa) => true,
            _ => node.is_control_plane() && !node.api_servers_are_hidden,
        };
        let addresses: Vec<_> =
            self.situation.nodes.iter().filter(is_concerned).map(|it| it.spec.address.clone()).collect();
        if addresses.is_empty() && matches!(task, RotationTask::CheckTalosApi(..)) {
            return Phase::Done;
        }
        once(self.situation, Action::Rotation { task, addresses }, decision)
    }

    /// Before Talos 1.14 the token changes only with a reboot. A worker that booted with the old one after the last
    /// control plane had changed would never get a certificate, so every worker has the new one on disk first.
    fn stage_trustd_token(&self, decision: &mut Decision) -> Phase {
        let mut phase = Phase::Done;
        for node in self.situation.nodes.iter().filter(|node| !node.is_control_plane()) {
            let is_staged = node.has_done(|action| action.kind() == ActionKind::Stage);
            if is_staged || self.phase_of(node, RotatedField::TrustdToken) == RotationPhase::New {
                continue;
            }
            phase = Phase::Pending;
            let Found::Member(machine, member) = node.found else {
                decision.waits.extend(self.situation.wait_for_answer(node));
                continue;
            };
            let config = self.rotation.in_phase(RotatedField::TrustdToken, RotationPhase::New, &member.config);
            retry::offer(self.situation, node.step(machine, Action::Stage { config: Arc::new(config) }), decision);
        }
        phase
    }

    /// For each node that the stage concerns and that can be seen, whether its config has reached the stage.
    fn progress_of(&self, stage: ConfigStage) -> Vec<bool> {
        let nodes = self.situation.nodes.iter().filter(|node| node.spec.role == stage.role);
        let seen = nodes.filter(|node| self.config_of(node).is_some());
        seen.map(|node| self.phase_of(node, stage.field) >= stage.phase).collect()
    }

    fn phase_of(&self, node: &Node<'a>, field: RotatedField) -> RotationPhase {
        match self.config_of(node) {
            Some(config) => self.rotation.phase_of(field, config).unwrap_or(RotationPhase::Old),
            // Only a worker that has booted with the new trustd token gets here.
            None => RotationPhase::New,
        }
    }

    /// The running config. While the node is busy with a step of this run, or rebooting for one, it is the config that
    /// the node was last seen with or sent.
    fn config_of(&self, node: &Node<'a>) -> Option<&'a Config> {
        if let Some(member) = node.member() {
            return Some(&member.config);
        }
        let last = node.last?;
        match &last.step.action {
            Action::Update { config, .. } if last.may_have_happened() => Some(config),
            _ => Some(&self.situation.observed.machine_at(&node.spec.address)?.member.as_ref()?.config),
        }
    }

    /// Whether the node is a worker that may have rebooted into the staged token, and so has no API until a control
    /// plane has that token too.
    fn waits_for_trustd(&self, node: &Node<'a>) -> bool {
        let control_planes =
            ConfigStage { field: RotatedField::TrustdToken, phase: RotationPhase::New, role: Role::ControlPlane };
        let progress = self.progress_of(control_planes);
        let is_staged = self.situation.record.staged.contains(node.spec.name.as_str());
        !node.is_control_plane() && is_staged && progress.contains(&false) && matches!(node.found, Found::Silent { .. })
    }
}
