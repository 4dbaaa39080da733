//! What comes before a node goes down, and after it is back.
//!
//! A drain annotates the Node, so that a later run knows which node was being updated and that the cordon is ours.

use std::time::Duration;

use super::listed::{kube_node, kube_node_by_spec};
use super::ready;
use crate::guard::Guard;
use crate::observed::{Api, Member};
use crate::progress::Attempt;
use crate::situation::{Node, Situation};
use crate::step::{Action, DrainPurpose};
use crate::wait::WaitReason;

/// How long a node that this run has set up is given to register, before it is assumed to have no pods.
const REGISTERING: Duration = Duration::from_secs(60);

fn latest<'a>(node: &Node<'a>) -> Option<(&'a Action, &'a Attempt)> {
    let attempt = node.latest(|it| matches!(it, Action::Drain { .. } | Action::Uncordon(_) | Action::DeleteNode(_)))?;
    Some((&attempt.step.action, attempt))
}

/// The name of the node's Node, if it has our drain annotation. This run's own steps override what the API last said.
pub(super) fn marked<'a>(situation: &Situation<'a>, node: &Node<'a>) -> Option<&'a str> {
    match latest(node) {
        Some((Action::Uncordon(_), attempt)) if attempt.is_done() => None,
        Some((Action::Drain { node: name, .. } | Action::Uncordon(name), _)) => Some(name),
        _ if !Guard::TurnOutlivesTheRun.holds() => None,
        _ => {
            let listed = match node.member() {
                Some(member) => kube_node(situation, member),
                None => kube_node_by_spec(situation, node),
            };
            listed.filter(|listed| listed.has_turn).map(|listed| listed.name.as_str())
        }
    }
}

/// The gate check or drain that is still needed before the node may go down, or what must first be known.
pub(super) fn preparation(
    situation: &Situation<'_>,
    node: &Node<'_>,
    member: &Member,
) -> Result<Option<Action>, WaitReason> {
    let gates = &node.spec.rollout.gates;
    // A config change that needs the new Talos and a reboot shares its gate check with the upgrade.
    let is_of_upgrade = |action: &Action| matches!(action, Action::Upgrade(_) | Action::Reboot { into: Some(_), .. });
    let before = node.latest(|action| !is_of_upgrade(action));
    let has_passed = before.is_some_and(|it| it.is_done() && matches!(it.step.action, Action::Gates(_)));
    // A node that is drained or down may itself be why a gate fails.
    if !gates.is_empty()
        && !has_passed
        && !is_known_to_be_down(situation, node, member)
        && marked(situation, node).is_none()
        && Guard::GatesComeFirst.holds()
    {
        return Ok(Some(Action::Gates(gates.clone())));
    }
    let is_drained = matches!(latest(node), Some((Action::Drain { .. }, attempt)) if attempt.is_done());
    // The pods of the only node have nowhere to go.
    if is_drained || situation.request.no_drain || situation.nodes.len() == 1 || !Guard::DrainComesFirst.holds() {
        return Ok(None);
    }
    let is_new = !situation.progress.is_empty() && situation.now < situation.progress.latest_end() + REGISTERING;
    match (situation.observed.api(), kube_node(situation, member)) {
        (_, Some(listed)) if listed.ready || node.is_healthy() => {
            Ok(Some(Action::Drain { node: listed.name.clone(), purpose: DrainPurpose::Reboot }))
        }
        _ if !node.is_healthy() => Ok(None),
        (Api::Ready(_), _) if is_new => Err(WaitReason::Registration),
        (Api::Ready(_), _) => Ok(None),
        (api, _) => Err(ready::awaited_api(api).unwrap_or(WaitReason::FreshObservation)),
    }
}

/// Talos calls a node unhealthy for one waiting extension, while its pods may hold the only good replica of a volume.
fn is_known_to_be_down(situation: &Situation<'_>, node: &Node<'_>, member: &Member) -> bool {
    if node.is_healthy() {
        return false;
    }
    match situation.observed.api() {
        Api::Ready(_) => !kube_node(situation, member).is_some_and(|listed| listed.ready),
        // A broken control plane may be why the API is down, and then no gate could pass before it is fixed.
        _ => node.is_control_plane(),
    }
}

/// What a drained node waits for before it is uncordoned.
pub(super) fn absence(situation: &Situation<'_>, node: &Node<'_>, member: &Member) -> Option<WaitReason> {
    if let Some(awaited) = node.missing_evidence(member) {
        return Some(awaited);
    }
    let awaited_api = ready::awaited_api(situation.observed.api());
    match kube_node(situation, member) {
        None => awaited_api,
        Some(listed) if listed.is_from_earlier_boot(member) => Some(WaitReason::Registration),
        Some(listed) if !listed.ready && ready::can_be_ready(situation) => {
            Some(WaitReason::Ready(listed.reason.clone()))
        }
        Some(_) => None,
    }
}
