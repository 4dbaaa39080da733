//! `--replace`: removing what is left of a dead node, before it is set up again.

use super::bootstrap::BootstrapState;
use super::listed::{is_called, kube_node_by_spec};
use super::{backup, members, survivors};
use crate::decision::{Decision, Phase};
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::{Api, Etcd, Time};
use crate::operation::Operation;
use crate::request::Intent;
use crate::retry;
use crate::rules::{DATA_UNCHECKED, REPLACE_SKIPPED, REPLACE_UNSAFE};
use crate::situation::{Node, Situation};
use crate::step::{Action, Step};
use crate::volumes::{self, Clearance, Erasure, Extent};
use crate::wait::WaitReason;

/// The Nodes that a blank machine is ready to replace. Each stays Ready for most of a minute after its old machine
/// stops.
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

/// Says why nothing happens to a running node that `--replace` names.
pub(super) fn remark(situation: &Situation<'_>, decision: &mut Decision) {
    for node in situation.selected() {
        let name = &node.spec.name;
        let is_set_up_again = node.latest(Action::adds_node).is_some();
        if situation.request.replace.contains(name) && node.member().is_some() && !is_set_up_again {
            let finding = REPLACE_SKIPPED.finding(format!("{name} responds, so it is not replaced"));
            let help = "to replace it anyway, drain it and power it off first";
            decision.findings.push(finding.object(name.as_str()).help(help));
        }
    }
}

/// Removes what is left of a node that `--replace` names: first its etcd member, then its VM, then its Node.
///
/// This comes before a blank machine is configured, and before a VM is created or started. `delete` removes everything
/// that the provider has of the old VM, except its data disks.
pub(crate) fn remove_old(
    situation: &Situation<'_>,
    node: &Node<'_>,
    delete: Option<Operation>,
    decision: &mut Decision,
) -> Phase {
    let is_set_up_again = node.latest(Action::adds_node).is_some() && Guard::VmIsReplacedOnce.holds();
    if !situation.request.replace.contains(&node.spec.name) || is_set_up_again {
        return Phase::Done;
    }
    let clearance = match node.found {
        Found::Unknown => Clearance::Pending(WaitReason::FreshObservation),
        Found::Blank(_) | Found::Silent { .. } => match check_safety(situation, node, delete.is_some(), decision) {
            Clearance::Granted if is_still_ready(situation, node, delete.is_some()) => {
                Clearance::Pending(WaitReason::NotReady)
            }
            other => other,
        },
        Found::Member(..) if !Guard::ReplacedVmIsSilent.holds() => Clearance::Granted,
        // A node that answers is not dead, and is left as it is.
        Found::Member(..) | Found::Busy(_) | Found::Unusable(_) | Found::Conflict(_) => return Phase::Done,
    };
    match clearance {
        Clearance::Granted => {}
        Clearance::Refused => return Phase::Pending,
        Clearance::Pending(awaited) => {
            decision.waits.push(situation.wait(Some(node), awaited));
            return Phase::Pending;
        }
    }
    if node.is_control_plane() && remove_etcd_member(situation, node, decision) == Phase::Pending {
        return Phase::Pending;
    }
    if let Some(operation) = delete {
        retry::offer(situation, operation.step(node.subject()), decision);
        return Phase::Pending;
    }
    let was_deleted = node.last.is_some_and(|last| last.is_done() && matches!(last.step.action, Action::DeleteNode(_)));
    if !was_deleted && let Some(listed) = kube_node_by_spec(situation, node) {
        let step = Step { subject: node.subject(), target: None, action: Action::DeleteNode(listed.name.clone()) };
        retry::offer(situation, step, decision);
        return Phase::Pending;
    }
    Phase::Done
}

/// Whether the old machine may still be running, with only its Talos API unreachable.
fn is_still_ready(situation: &Situation<'_>, node: &Node<'_>, has_vm: bool) -> bool {
    let may_exist = match node.found {
        // A blank machine at the node's own address shows that the old one is gone. One at its boot address does not.
        Found::Blank(machine) => machine.address != node.spec.address,
        _ => has_vm,
    };
    let is_ready = kube_node_by_spec(situation, node).is_some_and(|listed| listed.ready);
    may_exist && is_ready && node.last.is_none() && Guard::ReplacedNodeIsNotReady.holds()
}

fn remove_etcd_member(situation: &Situation<'_>, node: &Node<'_>, decision: &mut Decision) -> Phase {
    let since = node.last.and_then(|last| last.ended_at()).unwrap_or_default();
    let Some(roster) = members::roster(situation, since) else {
        if situation.members().any(|member| member.etcd == Etcd::Healthy) {
            decision.waits.push(situation.wait(Some(node), WaitReason::FreshObservation));
            return Phase::Pending;
        }
        // Without a quorum, no member can be removed. A node that joins later removes the old member of its name
        // itself.
        return Phase::Done;
    };
    let mut listed = roster.members.iter();
    let Some(member) = listed.find(|member| is_called(situation, node, &member.hostname, &member.addresses)) else {
        return Phase::Done;
    };
    let action = Action::RemoveMember { id: member.id, via: roster.via.clone().into() };
    let step = Step { subject: node.subject(), target: None, action };
    if let Some(awaited) = roster.risk(situation, member, 0) {
        decision.waits.push(situation.wait(Some(node), awaited).holding(step));
    } else if let Some(wait) = backup::before(situation, &step, decision) {
        decision.waits.push(wait);
    } else {
        retry::offer(situation, step, decision);
    }
    Phase::Pending
}

/// Whether the old machine may be erased: etcd can do without it, it is known to be dead, and no volume needs it.
fn check_safety(situation: &Situation<'_>, node: &Node<'_>, deletes_vm: bool, decision: &mut Decision) -> Clearance {
    let name = &node.spec.name;
    let erasure = Erasure::of_node(situation, node, Extent::SystemDisk);
    let is_blank = matches!(node.found, Found::Blank(_));
    let erases_data = deletes_vm || (is_blank && erasure.may_hold_volumes());
    // If no cluster has ever been seen, only an unreachable control plane could be hiding one.
    let is_in_sight = |other: &Node<'_>| match other.found {
        Found::Member(_, member) => member.runtime_up,
        _ => matches!(other.found, Found::Blank(_)) || other.last.is_some(),
    };
    let is_all_in_sight = situation.control_planes().all(is_in_sight);
    if BootstrapState::judge(situation) == BootstrapState::NotSeen && (is_all_in_sight || !erases_data) {
        return Clearance::Granted;
    }
    let api = situation.observed.api();
    let is_restore = situation.request.intent == Intent::Restore;
    let starts_over = situation.request.bootstrap.is_some() && survivors::find(situation).is_empty();
    let has_quorum = survivors::has_quorum(situation);
    if !has_quorum && *api == Api::Unknown {
        return Clearance::Pending(WaitReason::FreshObservation);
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
        return refuse(finding.help(without_quorum_help(situation)), WaitReason::Quorum);
    }
    if deletes_vm
        && Guard::ReplaceNeedsApi.holds()
        && let Api::Silent(reason) | Api::Starting(reason) = api
    {
        let awaited = WaitReason::Api(reason.clone());
        if !is_restore && !starts_over {
            let message = format!("the Kubernetes API is down ({reason}), so ichor cannot confirm that {name} is dead");
            let help = "bring the API back first, and run the command again; `ichor doctor` shows why it is down";
            return refuse(REPLACE_UNSAFE.finding(message).help(help), awaited);
        }
        if !erasure.is_agreed(situation) {
            let message = format!("{name} does not answer, so the data on its system disk cannot be checked or saved");
            let help = format!("get its VM to boot; or, to accept the loss of that data, add `--discard-data {name}`");
            return refuse(DATA_UNCHECKED.finding(message).help(help), awaited);
        }
    }
    if deletes_vm && *api == Api::Unknown {
        return Clearance::Pending(WaitReason::FreshObservation);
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
    const BRING_BACK: &str =
        "if control planes are powered off, or have booted the installer by mistake, boot them from their disks";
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
