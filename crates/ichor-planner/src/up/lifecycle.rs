//! When the cluster can bear a machine being made or restarted, whichever provider does it.

use ichor_yaml::Diagnostic;

use super::listed::{is_membership_known, known_to, kube_node_by_spec};
use crate::decision::Decision;
use crate::locate::Found;
use crate::operation::Operation;
use crate::rules::MEMBER_IS_BLANK;
use crate::situation::{Node, Situation};
use crate::wait::{Awaited, Blocker, Wait};

/// A machine that is made with its config joins by itself, so whether it was a member before is asked first.
pub(crate) fn may_create(
    situation: &Situation<'_>,
    node: &Node<'_>,
    joins_a_cluster: bool,
) -> Result<Option<Wait>, Diagnostic> {
    let name = &node.spec.name;
    if !joins_a_cluster || situation.request.replaces(node.spec) || node.last.is_some() {
        return Ok(None);
    }
    if let Some(witness) = known_to(situation, node) {
        return Err(MEMBER_IS_BLANK
            .finding(format!("the machine of {name} is gone, but {witness} knows it as a member"))
            .at(node.spec.span.clone(), "")
            .object(name.as_str())
            .help(format!("to make it anew, with an empty disk, run `ichor up --replace {name}`")));
    }
    Ok((!is_membership_known(situation, node)).then(|| situation.wait(Some(node), Awaited::Membership)))
}

/// Restarts the VM of a node that does not answer, and so can be neither drained nor part of the rollout. More memory
/// may be its cure.
pub(crate) fn restart_unreachable(
    situation: &Situation<'_>,
    node: &Node<'_>,
    operation: Operation,
    decision: &mut Decision,
) {
    let step = operation.step(node.subject());
    let has_step = decision.steps.iter().any(|other| other.subject == step.subject);
    if has_step || matches!(node.found, Found::Member(..) | Found::Busy(_)) {
        return;
    }
    let is_inventory_stale = node.last.and_then(|last| last.ended_at()) > Some(situation.observed.inventory_state().0);
    match restart_hindrance(situation, decision, node).filter(|_| !is_inventory_stale) {
        Some(wait) => decision.waits.push(wait.holding(step)),
        None => crate::retry::offer(situation, step, decision),
    }
}

/// What the restart waits for, given all else that was decided. One node is down at a time.
fn restart_hindrance(situation: &Situation<'_>, decision: &Decision, node: &Node<'_>) -> Option<Wait> {
    let wait = |awaited| situation.wait(Some(node), awaited);
    let behind = |blocker| wait(Awaited::Turn(blocker)).behind_others();
    if matches!(node.found, Found::Unknown) {
        return Some(wait(Awaited::News));
    }
    // It is rebooting for another step of its turn, or its config is on trial.
    let is_updating = node.last.is_some_and(|last| last.step.action.changes_member());
    if is_updating && decision.waits.iter().any(|wait| wait.subject == node.subject()) {
        return Some(behind(Blocker::OwnConfig));
    }
    // Its pods may be at work, and only its Talos API out of reach.
    if kube_node_by_spec(situation, node).is_some_and(|listed| listed.ready) {
        return Some(wait(Awaited::AnswerOrNotReady));
    }
    let others = || situation.nodes.iter().filter(|other| other.spec.name != node.spec.name);
    for other in others() {
        let name = &other.spec.name;
        let has_step = decision.steps.iter().any(|step| step.subject == other.subject());
        let has_failed = decision.findings.iter().any(|it| it.is_error() && it.object_name() == Some(name.as_str()));
        if has_step || has_failed || matches!(other.found, Found::Busy(_)) {
            return Some(behind(Blocker::Node(other.name())));
        }
    }
    // One that does not answer may still be part of the quorum.
    let peers = || others().filter(|other| node.is_control_plane() && other.is_control_plane());
    let unhealthy = peers().find(|other| !other.is_healthy()).filter(|_| peers().any(Node::is_healthy))?;
    Some(wait(Awaited::Turn(Blocker::NotHealthy { node: unhealthy.name(), reason: None })))
}
