//! Restarting a running VM to give it another size or definition.
//!
//! For a node that answers, that is part of the rollout like any reboot, with gates and a drain.

use ichor_yaml::Diagnostic;

use crate::decision::Decision;
use crate::locate::Found;
use crate::operation::{Effect, Operation};
use crate::provider::HowTo;
use crate::retry;
use crate::situation::{Node, Situation};
use crate::step::Action;
use crate::up::listed::kube_node_by_spec;
use crate::up::outage;
use crate::wait::{Blocker, Wait, WaitReason};

pub(crate) enum Restart {
    NotNeeded,
    Needed(Operation),
    /// The provider is still working on the VM, or has not reported its result yet.
    Pending(WaitReason),
    Failed(Diagnostic),
}

pub(crate) fn is_restart(action: &Action) -> bool {
    action.has_effect(Effect::Restarts)
}

pub(crate) fn comes_before_upgrade(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    situation.machines.as_ref().is_some_and(|machines| machines.provider.restarts_before_upgrade(node.spec))
}

/// Whether a node in the rollout needs a restart. `decision` has the provider's other planned steps.
pub(crate) fn of(situation: &Situation<'_>, node: &Node<'_>, decision: &Decision) -> Restart {
    let Some(last) = node.latest(is_restart) else { return by_inventory(situation, node, decision) };
    if let Some(awaited) = situation.awaited_inventory(last) {
        return Restart::Pending(awaited);
    }
    match by_inventory(situation, node, decision) {
        Restart::Needed(_) if last.is_done() => Restart::Failed(retry::failure(situation, last, retry::NO_EFFECT)),
        other => other,
    }
}

fn by_inventory(situation: &Situation<'_>, node: &Node<'_>, decision: &Decision) -> Restart {
    let Some(machines) = &situation.machines else { return Restart::NotNeeded };
    let mut operation = match machines.provider.restart(node.spec) {
        HowTo::Done => return Restart::NotNeeded,
        HowTo::Wait(what) => return Restart::Pending(WaitReason::Resource(what)),
        HowTo::After(resource) => return Restart::Pending(WaitReason::Turn(Blocker::Resource(resource))),
        HowTo::Do(operation) => operation,
    };
    // Steps for these subjects may also write the VM's definition.
    let subjects = [node.subject(), machines.first_config_subject(node)];
    let mut under_way = decision.steps.iter().chain(situation.progress.in_flight());
    if under_way.any(|step| subjects.contains(&step.subject)) {
        return Restart::Pending(WaitReason::Resource("another change to its VM".to_owned()));
    }
    operation.was_healthy = node.is_healthy();
    operation.interrupts_api = outage::during_reboot(situation, node);
    Restart::Needed(operation)
}

/// Restarts the VMs whose nodes are unreachable, and so can be neither drained nor part of the rollout. More memory may
/// be what fixes them. This comes last, so that it sees what the other nodes wait for.
pub(crate) fn decide_for_unreachable(situation: &Situation<'_>, decision: &mut Decision) {
    for node in situation.selected() {
        if matches!(node.found, Found::Member(..) | Found::Busy(_)) {
            continue;
        }
        let Restart::Needed(operation) = by_inventory(situation, node, decision) else { continue };
        let step = operation.step(node.subject());
        let is_inventory_stale = node.last.is_some_and(|last| situation.awaited_inventory(last).is_some());
        match restart_blocked_by(situation, decision, node) {
            Some(wait) if !is_inventory_stale => decision.waits.push(wait.holding(step)),
            _ => retry::offer(situation, step, decision),
        }
    }
}

/// What the restart waits for, given all else that was decided. One node is down at a time.
fn restart_blocked_by(situation: &Situation<'_>, decision: &Decision, node: &Node<'_>) -> Option<Wait> {
    let wait = |awaited| situation.wait(Some(node), awaited);
    let behind = |blocker| wait(WaitReason::Turn(blocker)).behind_others();
    if matches!(node.found, Found::Unknown) {
        return Some(wait(WaitReason::FreshObservation));
    }
    // The node is rebooting for another step of its rollout, or its config is in try mode.
    let is_updating = node.last.is_some_and(|last| last.step.action.changes_member());
    if is_updating && decision.waits.iter().any(|wait| wait.subject == node.subject()) {
        return Some(behind(Blocker::OwnConfig));
    }
    // The node may still be running pods, with only its Talos API unreachable.
    if kube_node_by_spec(situation, node).is_some_and(|listed| listed.ready) {
        return Some(wait(WaitReason::AnswerOrNotReady));
    }
    let others = || situation.nodes.iter().filter(|other| other.spec.name != node.spec.name);
    for other in others() {
        let has_step = decision.steps.iter().any(|step| step.subject == other.subject());
        let has_failed = decision.has_error_about(&other.subject());
        // The cluster may be healthy, and only out of reach, so a restart that has not helped is the last one. A worker
        // cannot answer before a control plane does, and so holds none back.
        let is_awaited = other.latest(is_restart).is_some()
            && !matches!(other.found, Found::Member(..) | Found::Blank(_))
            && (other.is_control_plane() || !node.is_control_plane());
        if has_step || has_failed || is_awaited || matches!(other.found, Found::Busy(_)) {
            return Some(behind(Blocker::Node(other.name())));
        }
    }
    // An unreachable control plane may still be part of the quorum.
    let peers = || others().filter(|other| node.is_control_plane() && other.is_control_plane());
    let unhealthy = peers().find(|other| !other.is_healthy()).filter(|_| peers().any(Node::is_healthy))?;
    Some(wait(WaitReason::Turn(Blocker::NotHealthy { node: unhealthy.name(), reason: None })))
}
