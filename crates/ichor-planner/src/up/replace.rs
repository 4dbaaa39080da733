//! `--replace`: clearing away what is left of a dead member, before its place is taken.

use super::listed::{is_called, kube_node_by_spec};
use super::{backup, members};
use crate::decision::Decision;
use crate::locate::Found;
use crate::observed::Etcd;
use crate::operation::{Effect, Operation};
use crate::request::Intent;
use crate::retry;
use crate::situation::{Node, Situation};
use crate::step::{Action, Step};
use crate::task::Task;
use crate::wait::Awaited;

/// The Nodes that a blank machine is ready to replace. Each stays Ready for most of a minute after its own has stopped.
pub(crate) fn superseded(situation: &Situation<'_>) -> Vec<String> {
    let is_it =
        |node: &&Node<'_>| situation.request.replace.contains(&node.spec.name) && matches!(node.found, Found::Blank(_));
    situation
        .nodes
        .iter()
        .filter(is_it)
        .filter_map(|node| Some(kube_node_by_spec(situation, node)?.name.clone()))
        .collect()
}

/// Says whether the node must wait for that: its etcd member goes first, then its machine, then its Node.
///
/// It is asked before a blank machine is configured, and by a provider before it makes or starts a machine. `delete`
/// takes away all that the provider has of the old one.
pub(crate) fn clears_way(
    situation: &Situation<'_>,
    node: &Node<'_>,
    delete: Option<Operation>,
    decision: &mut Decision,
) -> bool {
    let sets_up = |action: &Action| match action {
        Action::Provide(operation) => operation.effect() == Effect::Creates,
        other => matches!(other, Action::Configure { .. }),
    };
    if !situation.request.replace.contains(&node.spec.name) || node.latest(sets_up).is_some() {
        return false;
    }
    let subject = node.subject();
    let since = node.last.and_then(|last| last.ended_at()).unwrap_or_default();
    let listed = kube_node_by_spec(situation, node);
    let step = |task| Step { subject: subject.clone(), target: None, action: Action::Task(task) };
    let wait = |decision: &mut Decision, awaited| {
        decision.waits.push(situation.wait(Some(node), awaited));
        true
    };
    let has_machine = delete.is_some() || matches!(node.found, Found::Blank(_));
    let is_at_work = has_machine && node.last.is_none() && listed.is_some_and(|listed| listed.ready);
    match node.found {
        // A blank machine at its boot address, unlike one at its own, does not show that the old one is gone.
        Found::Blank(machine) if machine.address == node.spec.address => {}
        Found::Unknown => return wait(decision, Awaited::News),
        Found::Blank(_) | Found::Silent { .. } if is_at_work => {
            return wait(decision, Awaited::Task("Kubernetes to find it dead, as its Node is still Ready".to_owned()));
        }
        Found::Blank(_) | Found::Silent { .. } => {}
        _ => return false,
    }
    if node.is_control_plane() {
        let is_healthy = situation.members().any(|member| member.etcd == Etcd::Healthy);
        let roster = members::roster(situation, since);
        let is_it = |name: &str, addresses| is_called(situation, node, name, addresses);
        let member = roster.as_ref().and_then(|it| it.members.iter().find(|it| is_it(&it.hostname, &it.addresses)));
        match (&roster, member) {
            (Some(roster), Some(member)) => {
                let step = step(Task::RemoveMember { id: member.id, via: roster.via.clone().into() });
                let risk =
                    roster.risk(situation, member, 0).map(|it| situation.wait(Some(node), it).holding(step.clone()));
                match risk.or_else(|| backup::before(situation, &step, decision)) {
                    Some(wait) => decision.waits.push(wait),
                    None => retry::offer(situation, step, decision),
                }
                return true;
            }
            (None, _) if is_healthy => return wait(decision, Awaited::News),
            // Its disk may hold the last of the cluster's data.
            (None, _) if delete.is_some() && situation.request.intent != Intent::Restore => {
                return wait(
                    decision,
                    Awaited::Task("etcd to have a quorum; if that is lost, see `ichor restore`".to_owned()),
                );
            }
            // With no quorum there is nobody to ask. A member that joins later removes its namesake itself.
            _ => {}
        }
    }
    let was_deleted =
        node.last.is_some_and(|it| it.is_done() && matches!(it.step.action.task(), Some(Task::DeleteNode(_))));
    match (delete, listed.filter(|_| !was_deleted)) {
        (Some(operation), _) => crate::operation::offer(situation, operation.step(subject), decision),
        (None, Some(listed)) => retry::offer(situation, step(Task::DeleteNode(listed.name.clone())), decision),
        (None, None) => return false,
    }
    true
}
