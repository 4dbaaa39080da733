//! The rolling update: changing, upgrading and rebooting running nodes.

use super::pulls::Pulls;
use super::rotate::ConfigStage;
use super::state::{PendingChange, RolloutState, is_install};
use super::{backup, drain, rebuild, turn};
use crate::decision::{Decision, Phase};
use crate::situation::{Node, Situation};
use crate::step::Action;
use crate::step::Step;
use crate::wait::{Blocker, WaitReason};

/// Other work that a rollout has to wait for.
#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    /// Kubernetes, or a config that the pulls depend on, comes before Talos is upgraded.
    pub(super) upgrades_wait: bool,
    pub(super) pulls: Pulls,
    /// Nodes are still to be removed, and only broken ones are changed meanwhile.
    pub(super) is_pruning: bool,
    /// The same, for nodes that are still to be rebuilt.
    pub(super) is_rebuilding: bool,
    /// In a rotation, the change that is rolled out.
    pub(super) rotation: Option<ConfigStage>,
}

/// Returns `Done` once every selected node matches the spec.
pub(super) fn decide(situation: &Situation<'_>, pace: Pace, decision: &mut Decision) -> Phase {
    let nodes = situation.selected().filter(|node| rebuild::due(situation, node).is_none());
    let states: Vec<(&Node<'_>, RolloutState)> =
        nodes.map(|node| (node, RolloutState::of(situation, node, pace, decision))).collect();
    let turns = turn::Turns::new(situation, &states);
    for (node, state) in &states {
        match state {
            RolloutState::Current => {}
            RolloutState::Continuing(step) => match overtaken(situation, &states, node, step) {
                Some(reason) => {
                    let wait = situation.wait(Some(node), WaitReason::Turn(reason));
                    decision.waits.push(wait.behind_others().holding(step.clone()));
                }
                None => decision.steps.push(step.clone()),
            },
            RolloutState::Underway(wait) | RolloutState::Returning(wait) => decision.waits.extend(wait.clone()),
            RolloutState::Failed(finding) => decision.findings.push(finding.clone()),
            RolloutState::Behind(PendingChange { main_step, .. })
                if (pace.is_pruning || pace.is_rebuilding) && node.is_healthy() =>
            {
                let first = if pace.is_pruning { Blocker::Pruning } else { Blocker::Rebuild };
                let wait = situation.wait(Some(node), WaitReason::Turn(first));
                decision.waits.push(wait.behind_others().holding(main_step.clone()));
            }
            RolloutState::Behind(PendingChange { main_step, first, leads_to_upgrade }) => {
                let mut blocked_by = turns.blocked_by(node, main_step).map(|wait| wait.holding(main_step.clone()));
                if blocked_by.is_none() && *leads_to_upgrade {
                    // The snapshot comes after the pulls, so that it is as new as it can be.
                    blocked_by = pace
                        .pulls
                        .hold(situation, main_step)
                        .or_else(|| backup::before(situation, main_step, decision));
                }
                match (blocked_by, first) {
                    (Some(wait), _) => decision.waits.push(wait),
                    (None, Err(awaited)) => {
                        decision.waits.push(situation.wait(Some(node), awaited.clone()).holding(main_step.clone()));
                    }
                    (None, Ok(step)) => decision.steps.push(step.clone()),
                }
            }
        }
    }
    let is_current = states.iter().all(|(_, state)| matches!(state, RolloutState::Current));
    if is_current { Phase::Done } else { Phase::Pending }
}

/// Why a node whose update has begun may not continue, given what has been observed since.
fn overtaken(
    situation: &Situation<'_>,
    states: &[(&Node<'_>, RolloutState)],
    node: &Node<'_>,
    step: &Step,
) -> Option<Blocker> {
    // A broken node may have gone ahead of this one, and shown that the upgrade does not work.
    if is_install(&step.action) {
        let (failed, _) = states.iter().find(|(_, state)| matches!(state, RolloutState::Failed(_)))?;
        return Some(Blocker::Failed(failed.name()));
    }
    // While the API was down, nothing showed that an earlier run had left another control plane drained.
    let is_drained = |other: &Node<'_>| other.is_control_plane() && drain::marked(situation, other).is_some();
    let begins_drain = matches!(step.action, Action::Drain { .. }) && !is_drained(node);
    if begins_drain && node.is_control_plane() && node.is_healthy() {
        let drained = situation.selected().find(|other| is_drained(other))?;
        return Some(Blocker::Node(drained.name()));
    }
    None
}
