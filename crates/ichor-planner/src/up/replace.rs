//! `--replace`: clearing away what is left of a dead member, before its place is taken.

use super::bootstrap::Founding;
use super::listed::{is_called, kube_node_by_spec};
use super::{backup, members, survivors};
use crate::decision::Decision;
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::{Api, Etcd, Time};
use crate::operation::{Effect, Operation};
use crate::request::Intent;
use crate::retry;
use crate::rules::{DATA_UNCHECKED, REPLACE_UNSAFE};
use crate::situation::{Node, Situation};
use crate::step::{Action, Step};
use crate::volumes::{self, Clearance, Erasure, Extent};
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
/// takes away all that the provider has of the old one, except its data disks.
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
    let step = |task| Step { subject: subject.clone(), target: None, action: task };
    let wait = |decision: &mut Decision, awaited| {
        decision.waits.push(situation.wait(Some(node), awaited));
        true
    };
    let has_machine = delete.is_some() || matches!(node.found, Found::Blank(_));
    let is_at_work = has_machine && node.last.is_none() && listed.is_some_and(|listed| listed.ready);
    if matches!(node.found, Found::Blank(_) | Found::Silent { .. }) {
        match check_safety(situation, node, delete.is_some(), decision) {
            Clearance::Granted => {}
            Clearance::Refused => return true,
            Clearance::Pending(awaited) => return wait(decision, awaited),
        }
    }
    match node.found {
        // A blank machine at its boot address, unlike one at its own, does not show that the old one is gone.
        Found::Blank(machine) if machine.address == node.spec.address => {}
        Found::Unknown => return wait(decision, Awaited::News),
        Found::Blank(_) | Found::Silent { .. } if is_at_work => {
            return wait(decision, Awaited::NotReady);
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
                let step = step(Action::RemoveMember { id: member.id, via: roster.via.clone().into() });
                let risk =
                    roster.risk(situation, member, 0).map(|it| situation.wait(Some(node), it).holding(step.clone()));
                match risk.or_else(|| backup::before(situation, &step, decision)) {
                    Some(wait) => decision.waits.push(wait),
                    None => retry::offer(situation, step, decision),
                }
                return true;
            }
            (None, _) if is_healthy => return wait(decision, Awaited::News),
            // With no quorum there is nobody to ask. A member that joins later removes its namesake itself.
            _ => {}
        }
    }
    let was_deleted = node.last.is_some_and(|it| it.is_done() && matches!(it.step.action, Action::DeleteNode(_)));
    match (delete, listed.filter(|_| !was_deleted)) {
        (Some(operation), _) => crate::retry::offer(situation, operation.step(subject), decision),
        (None, Some(listed)) => retry::offer(situation, step(Action::DeleteNode(listed.name.clone())), decision),
        (None, None) => return false,
    }
    true
}

/// Whether the old machine may be erased: etcd can do without it, it is known to be dead, and no volume needs it.
fn check_safety(situation: &Situation<'_>, node: &Node<'_>, deletes_vm: bool, decision: &mut Decision) -> Clearance {
    let name = &node.spec.name;
    let erasure = Erasure::of_node(situation, node, Extent::SystemDisk);
    let is_blank = matches!(node.found, Found::Blank(_));
    let erases_data = deletes_vm || (is_blank && erasure.may_hold_volumes());
    // While no cluster has ever been seen, only a control plane that is out of sight could be hiding one.
    let is_in_sight = |other: &Node<'_>| match other.found {
        Found::Member(_, member) => member.runtime_up,
        _ => matches!(other.found, Found::Blank(_)) || other.last.is_some(),
    };
    let is_all_in_sight = situation.control_planes().all(is_in_sight);
    if Founding::judge(situation) == Founding::NoSign && (is_all_in_sight || !erases_data) {
        return Clearance::Granted;
    }
    let api = situation.observed.api();
    let is_restore = situation.request.intent == Intent::Restore;
    let starts_over = situation.request.bootstrap.is_some() && survivors::find(situation).is_empty();
    let has_quorum = survivors::has_quorum(situation);
    if !has_quorum && *api == Api::Unknown {
        return Clearance::Pending(Awaited::News);
    }
    // An outage that begins in the middle of a run is waited out.
    let mut refuse = |finding, awaited| {
        if !situation.progress.is_empty() {
            return Clearance::Pending(awaited);
        }
        decision.refusals.push(finding);
        Clearance::Refused
    };
    if !has_quorum && !is_restore && !starts_over && Guard::ReplaceNeedsQuorum.holds() {
        let finding = REPLACE_UNSAFE.finding(format!("etcd has no quorum, so {name} is not replaced"));
        return refuse(finding.help(without_quorum_help(situation)), Awaited::Quorum);
    }
    if let (true, Api::Silent(reason) | Api::Starting(reason)) = (deletes_vm, api) {
        let awaited = Awaited::Api(reason.clone());
        if !is_restore && !starts_over {
            let message = format!("the Kubernetes API is down ({reason}), so {name} is not known to be dead");
            let help = "bring the API back first, and run this again; `ichor doctor` says why it is down";
            return refuse(REPLACE_UNSAFE.finding(message).help(help), awaited);
        }
        if !erasure.is_agreed(situation) {
            let message = format!("{name} does not answer, so the data on its system disk cannot be checked or saved");
            let help = format!("get its VM to boot; or, to lose whatever is there, add `--discard-data {name}`");
            return refuse(DATA_UNCHECKED.finding(message).help(help), awaited);
        }
    }
    if deletes_vm && *api == Api::Unknown {
        return Clearance::Pending(Awaited::News);
    }
    // A restore checks the volumes of its control planes itself.
    if (!deletes_vm && !is_blank) || (is_restore && node.is_control_plane()) {
        return Clearance::Granted;
    }
    // A volume with replicas on several nodes is lost when they are replaced together.
    let is_replaced = |other: &&Node<'_>| {
        situation.request.replace.contains(&other.spec.name)
            && matches!(other.found, Found::Blank(_) | Found::Silent { .. })
    };
    let replaced = situation.selected().filter(is_replaced);
    let erasures: Vec<_> = replaced.map(|other| Erasure::of_node(situation, other, Extent::SystemDisk)).collect();
    volumes::check(situation, &erasures, Time::ZERO, decision)
}

fn without_quorum_help(situation: &Situation<'_>) -> String {
    const BRING_BACK: &str = "if control planes are off, or have only booted an installer, boot them from their disks";
    match survivors::find(situation).first() {
        Some(survivor) => format!(
            "{BRING_BACK}; if they are lost, `ichor restore` rebuilds etcd from the data that {} still has",
            survivor.node.spec.name
        ),
        None => format!(
            "{BRING_BACK}; if they are lost, run `ichor restore FILE`, or start an empty cluster by adding \
             `--bootstrap NODE`"
        ),
    }
}
