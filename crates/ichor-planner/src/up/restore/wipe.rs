//! Wiping the control planes for a restore. None is wiped before the data of all is saved.

use std::time::Duration;

use super::source::{Source, copy_path};
use super::was_wiped;
use crate::decision::Decision;
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::{Etcd, Member, Stage};
use crate::retry;
use crate::situation::{Node, RECENT, Situation};
use crate::step::Action;
use crate::wait::{Blocker, WaitReason};

/// How long an etcd that an interrupted restore bootstrapped is given to become healthy, before it is wiped again.
const STARTING: Duration = Duration::from_secs(120);

/// Whether the node must be wiped. A node that has finished booting without data either was asked to bootstrap an empty
/// cluster or has left one, and a reboot clears both states.
pub(super) fn is_needed(member: &Member, is_resumed: bool) -> bool {
    member.has_etcd_data == Some(true) || (member.stage == Stage::Running && !is_resumed)
}

/// Returns whether any control plane is still to be wiped.
pub(super) fn decide(
    situation: &Situation<'_>,
    source: Option<&Source<'_, '_>>,
    is_resumed: bool,
    decision: &mut Decision,
) -> bool {
    let unheard =
        situation.control_planes().find(|node| !is_heard(situation, node) && Guard::WipeHearsEveryone.holds());
    let unsaved = situation.control_planes().find(|node| !is_saved(situation, node));
    let newest = source.and_then(|source| source.survivor);
    let mut is_wiping = false;
    for node in situation.control_planes() {
        let Found::Member(machine, member) = node.found else { continue };
        if !is_needed(member, is_resumed) {
            continue;
        }
        is_wiping = true;
        let wipe = node.step(machine, Action::WipeEtcd);
        let revision = newest.filter(|(it, _)| it.spec.name == node.spec.name).map(|(_, revision)| revision);
        let wait = |awaited| situation.wait(Some(node), awaited).holding(wipe.clone());
        let behind = |blocker| wait(WaitReason::Turn(blocker)).behind_others();
        if node.last.is_some_and(|last| last.is_done() && last.step.is_for_this_boot(member)) && is_last_wipe(node) {
            decision.waits.push(situation.wait(Some(node), WaitReason::Shutdown));
        } else if !member.stage.is_steady() {
            decision.waits.push(wait(WaitReason::Stage(member.stage)));
        } else if is_resumed && situation.now < STARTING {
            decision.waits.push(wait(WaitReason::Etcd));
        } else if let Some(other) = unheard {
            decision.waits.push(wait(WaitReason::NewerData { silent: other.name(), survivor: node.name() }));
        } else if !is_saved(situation, node) {
            let save = save_task(situation, node, member, revision);
            retry::offer(situation, node.step(machine, save), decision);
        } else if let Some(other) = unsaved {
            decision.waits.push(behind(Blocker::UnsavedData(other.name())));
        } else if let Some(other) = revision.and_then(|_| other_with_data(situation, node)) {
            decision.waits.push(behind(Blocker::OlderData(other.name())));
        } else {
            retry::offer(situation, wipe, decision);
        }
    }
    is_wiping
}

fn is_last_wipe(node: &Node<'_>) -> bool {
    node.last.is_some_and(|last| matches!(last.step.action, Action::WipeEtcd))
}

/// Whether it is known if the control plane has data.
fn is_heard(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    match node.found {
        _ if node.latest(leaves_nothing_unknown).is_some() => true,
        Found::Member(machine, member) => member.runtime_up && situation.now.saturating_sub(machine.at) <= RECENT,
        Found::Silent { .. } => situation.request.bootstrap.is_some(),
        _ => matches!(node.found, Found::Blank(_)),
    }
}

/// A VM that was only started may have any data on its disk.
fn leaves_nothing_unknown(action: &Action) -> bool {
    match action {
        Action::Provide(operation) => matches!(operation.effect(), crate::Effect::Creates | crate::Effect::Deletes),
        _ => true,
    }
}

fn is_save(action: &Action) -> bool {
    action.saves_to().is_some()
}

/// Whether the node has no data, or this run has saved it, or another member's snapshot covers it.
fn is_saved(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    if was_wiped(node) || !Guard::EtcdIsSavedFirst.holds() {
        return true;
    }
    if let Some(save) = node.latest(is_save) {
        return save.is_done();
    }
    let Some(member) = node.member().filter(|member| member.has_etcd_data == Some(true)) else { return true };
    // The members of one quorum have the same data, so the first of them is saved for all.
    let is_same_quorum = |other: &Node<'_>| {
        let snapshot = other.latest(|action| matches!(action, Action::Backup(_)));
        let shares_members = other.member().is_some_and(|it| it.etcd_members == member.etcd_members);
        let is_being_saved = snapshot.is_some() && other.member().is_none();
        other.spec.name < node.spec.name && (shares_members || is_being_saved)
    };
    member.etcd == Etcd::Healthy && member.etcd_members.is_some() && situation.control_planes().any(is_same_quorum)
}

/// `revision` is given for the node that etcd is restored from.
fn save_task(situation: &Situation<'_>, node: &Node<'_>, member: &Member, revision: Option<i64>) -> Action {
    let path = copy_path(situation, node);
    if member.etcd == Etcd::Healthy && revision.is_none() {
        return Action::Backup(path);
    }
    Action::CopyDatabase { path, revision }
}

/// The node with the newest data is wiped last. A run that is killed, and whose record is lost, then finds either
/// that data or none, and never takes older data for the newest.
fn other_with_data<'s, 'a>(situation: &'s Situation<'a>, node: &Node<'_>) -> Option<&'s Node<'a>> {
    let may_have_data = |other: &&Node<'_>| match other.member() {
        Some(member) => !member.runtime_up || !member.stage.is_steady() || member.has_etcd_data != Some(false),
        None => was_wiped(other) || other.latest(is_save).is_some(),
    };
    let mut others = situation.control_planes().filter(|other| other.spec.name != node.spec.name);
    others.find(may_have_data).filter(|_| Guard::NewestDataIsWipedLast.holds())
}
