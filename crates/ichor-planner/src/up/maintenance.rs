//! `ichor drain`, `ichor uncordon`, and the nodes that the spec has in maintenance.

use super::listed::{kube_node, kube_node_by_spec};
use super::{drain, lock, ready};
use crate::decision::Decision;
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::KubeNode;
use crate::progress::Attempt;
use crate::retry;
use crate::rules::{NODE_IN_MAINTENANCE, STEP_FAILED};
use crate::situation::{Node, Situation};
use crate::step::{Action, DrainPurpose, Step};
use crate::wait::WaitReason;

pub(super) fn remark(situation: &Situation<'_>, decision: &mut Decision) {
    let request = situation.request;
    for node in situation.nodes.iter().filter(|node| request.names(node.spec) && request.leaves_alone(node.spec)) {
        let name = node.spec.name.as_str();
        let finding = NODE_IN_MAINTENANCE.finding(format!("{name} has `maintenance: true`, and is left alone"));
        decision.findings.push(finding.object(name).help("when it is back, remove that key and run `ichor up`"));
    }
}

/// Drains one node at a time, so that each one's gates see the effect of the drain before it.
pub(crate) fn drain(situation: &Situation<'_>, decision: &mut Decision) {
    let is_drained = |node: &Node<'_>| node.has_done(|action| matches!(action, Action::Drain { .. }));
    if let Some(node) = situation.selected().find(|node| !is_drained(node))
        && let Some(listed) = find_node(situation, node, decision)
    {
        let gates = &node.spec.rollout.gates;
        // A node that is drained or down may itself be why a gate fails.
        let is_up = listed.ready || node.is_healthy();
        let is_gated = !gates.is_empty() && is_up && !listed.is_drained && Guard::GatesComeFirst.holds();
        let action = if is_gated && !node.has_done(|action| matches!(action, Action::Gates(_))) {
            Action::Gates(gates.clone())
        } else {
            Action::Drain { node: listed.name.clone(), purpose: DrainPurpose::Maintenance }
        };
        retry::offer(situation, Step { subject: node.subject(), target: None, action }, decision);
    }
    lock::decide(situation, decision);
}

/// A node gets pods again only once it works.
pub(crate) fn uncordon(situation: &Situation<'_>, decision: &mut Decision) {
    for node in situation.selected().filter(|node| !node.last.is_some_and(Attempt::is_done)) {
        let listed = find_node(situation, node, decision);
        let Some(listed) = listed.filter(|it| it.is_cordoned || it.is_drained || it.has_turn) else { continue };
        let step = Step { subject: node.subject(), target: None, action: Action::ReturnToService(listed.name.clone()) };
        let wait = match node.member() {
            Some(member) => drain::absence(situation, node, member).map(|it| situation.wait(Some(node), it)),
            None => situation.wait_for_answer(node).or(Some(situation.wait(Some(node), WaitReason::Registration))),
        };
        match wait {
            Some(wait) => decision.waits.push(wait.holding(step)),
            None => retry::offer(situation, step, decision),
        }
    }
    lock::decide(situation, decision);
}

/// The Node of a node that can take a step. If there is none, the decision says why, or a step is in flight.
fn find_node<'a>(situation: &Situation<'a>, node: &Node<'_>, decision: &mut Decision) -> Option<&'a KubeNode> {
    let awaited = match &node.found {
        Found::Busy(_) => return None,
        Found::Conflict(finding) => {
            decision.refusals.push(finding.clone());
            return None;
        }
        Found::Unknown => Some(WaitReason::FreshObservation),
        _ => ready::awaited_api(situation.observed.api()),
    };
    if let Some(awaited) = awaited {
        decision.waits.push(situation.wait(Some(node), awaited));
        return None;
    }
    let listed = node.member().and_then(|it| kube_node(situation, it)).or_else(|| kube_node_by_spec(situation, node));
    if listed.is_none() {
        let finding = STEP_FAILED.finding(format!("Kubernetes has no Node for {}", node.spec.name));
        decision.refusals.push(finding.help("it has not joined the cluster, so it has no pods; `ichor up` adds it"));
    }
    listed
}
