//! `ichor down`. Workers are reset first, and only Talos's own partitions are wiped.

use crate::decision::Decision;
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::Stage;
use crate::record::Record;
use crate::retry;
use crate::rules::{NOT_SEEN_AGAIN, PROTECTED};
use crate::situation::{Node, Situation};
use crate::step::Action;
use crate::up::wiped::is_seen_blank;
use crate::wait::{Blocker, WaitReason};

pub(crate) fn decide(situation: &Situation<'_>, decision: &mut Decision) {
    let cluster = situation.desired.cluster();
    if cluster.protect && Guard::Protect.holds() {
        let finding = PROTECTED.finding(format!("the cluster {} is protected", cluster.name));
        return decision.add_finding(finding.help("to take it down, remove `protect: true` from the spec"));
    }
    if let Some(machines) = &situation.machines {
        return crate::machines::down::decide(situation, machines, decision);
    }
    if let Some(controllers) = situation.observed.controllers() {
        return controllers.down(situation, decision);
    }
    for worker in situation.nodes.iter().filter(|node| !node.is_control_plane()) {
        reset(situation, worker, None, decision);
    }
    // A configured worker's Talos API needs a control plane to sign its certificate.
    let reason = if Guard::WorkersFirst.holds() { first_unwiped_worker(situation, decision) } else { None };
    for control_plane in situation.control_planes() {
        reset(situation, control_plane, reason.as_ref(), decision);
    }
    if situation.nodes.iter().all(|node| is_wiped(situation, node)) {
        decision.record = Record::default();
    }
}

/// `decision` has only the workers' steps and waits so far. A worker that has timed out does not block the others.
fn first_unwiped_worker(situation: &Situation<'_>, decision: &Decision) -> Option<Blocker> {
    for worker in situation.nodes.iter().filter(|node| !node.is_control_plane()) {
        let subject = worker.subject();
        let has_step = decision.steps.iter().any(|step| step.subject == subject);
        let is_awaited = decision.waits.iter().any(|wait| wait.subject == subject && !wait.is_overdue(situation.now));
        if has_step || is_awaited || matches!(worker.found, Found::Busy(_)) {
            return Some(Blocker::Worker(worker.name()));
        }
    }
    None
}

/// After a reset, only the same machine counts: DHCP may have given its address to another one in maintenance mode.
fn is_wiped(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    match node.last {
        Some(reset) => is_seen_blank(situation, reset),
        None => matches!(node.found, Found::Blank(_)),
    }
}

fn reset(situation: &Situation<'_>, node: &Node<'_>, held_by: Option<&Blocker>, decision: &mut Decision) {
    let (machine, member) = match &node.found {
        Found::Busy(_) => return,
        _ if is_wiped(situation, node) => return,
        Found::Member(machine, member) => (machine, member),
        Found::Conflict(finding) if node.last.is_none() => return decision.findings.push(finding.clone()),
        _ => return await_maintenance(situation, node, decision),
    };
    let told = node.last.is_some_and(|last| last.is_done() && last.step.is_for_this_boot(member));
    if told || member.stage == Stage::Resetting {
        return decision.waits.push(situation.wait(Some(node), WaitReason::Shutdown));
    }
    let step = node.step(machine, Action::Reset);
    // Talos ignores a reset that comes during another sequence, and says so only in its event log.
    if !member.stage.is_steady() {
        return decision.waits.push(situation.wait(Some(node), WaitReason::Stage(member.stage)).holding(step));
    }
    if let Some(reason) = held_by {
        let wait = situation.wait(Some(node), WaitReason::Turn(reason.clone()));
        return decision.waits.push(wait.behind_others().holding(step));
    }
    retry::offer(situation, step, decision);
}

fn await_maintenance(situation: &Situation<'_>, node: &Node<'_>, decision: &mut Decision) {
    let Some(ended) = node.last.and_then(|last| last.ended_at()) else {
        // The timeout counts from the start of the run, so that the control planes' resets do not extend it.
        let wait = situation.wait_for_answer(node).map(|wait| {
            let time_limit =
                wait.awaited.time_limit().min(WaitReason::Maintenance(node.spec.address.clone()).time_limit());
            situation.wait_from(Default::default(), time_limit, Some(node), wait.awaited)
        });
        return decision.waits.extend(wait);
    };
    let address = node.spec.boot_address.as_ref().unwrap_or(&node.spec.address);
    let awaited = WaitReason::Maintenance(address.clone());
    let wait = situation.wait_from(ended, awaited.time_limit(), Some(node), awaited);
    if !wait.is_overdue(situation.now) {
        return decision.waits.push(wait);
    }
    let name = &node.spec.name;
    let finding = NOT_SEEN_AGAIN
        .finding(format!("{name} was told to reset, but was not seen in maintenance mode at {address}"))
        .object(name.as_str())
        .help(
            "it may still hold the cluster's keys: power it on, or find it with `ichor discover SUBNET` and set its \
             `bootAddress` to that address; then run `ichor down` again",
        );
    if !situation.desired.waives(&finding) {
        decision.findings.push(finding);
    }
}
