//! Founding etcd anew from a snapshot, as Talos's disaster recovery does: wipe what is left, then bootstrap once.

use std::time::Duration;

use super::bootstrap::{self, Founding};
use super::{configure, ready};
use crate::decision::Decision;
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::{Etcd, Member, Stage};
use crate::retry;
use crate::rules::RESTORE_NEEDLESS;
use crate::situation::{Node, Situation};
use crate::step::Action;
use crate::task::Task;
use crate::wait::Awaited;

/// How long an etcd that an interrupted restore founded is given to become healthy, before that is done over.
const STARTING: Duration = Duration::from_secs(120);

pub(crate) fn decide(situation: &Situation<'_>, decision: &mut Decision) {
    super::refuse_strangers(situation, decision);
    let snapshot = situation.request.snapshot.as_ref().map(|path| path.display().to_string());
    let is_resumed = situation.record.restored_from.is_some() && situation.record.restored_from == snapshot;
    let has_quorum =
        situation.members().any(|member| member.etcd == Etcd::Healthy) || situation.observed.api().nodes().is_some();
    if has_quorum && !is_resumed && Guard::RestoreNeedsLostQuorum.holds() {
        return decision
            .refusals
            .push(RESTORE_NEEDLESS.finding("etcd has a quorum, so there is nothing to restore").help(
            "`ichor up` finishes an interrupted restore, and `--replace` mends a control plane; to really go back to \
             the snapshot, run `ichor down` first",
        ));
    }
    let founding = Founding::judge(situation);
    if super::provide(situation, &founding, decision).is_none() {
        return;
    }
    configure::decide(situation, &founding, decision);
    let was_asked = |node: &Node<'_>| node.latest(|action| matches!(action, Action::Bootstrap { .. })).is_some();
    let is_past_wiping = (has_quorum && is_resumed) || situation.control_planes().any(was_asked);
    if is_past_wiping || !wipe(situation, is_resumed, decision) {
        bootstrap::decide(situation, &founding, decision);
    }
    ready::decide(situation, &founding, decision);
    let is_idle = decision.steps.is_empty() && situation.progress.in_flight().next().is_none();
    if !has_quorum && !is_idle {
        decision.record.restoring = true;
    } else if has_quorum && is_idle && decision.waits.is_empty() {
        (decision.record.restoring, decision.record.restored_from) = (false, None);
    }
}

/// Says whether any control plane is still to be wiped.
fn wipe(situation: &Situation<'_>, is_resumed: bool, decision: &mut Decision) -> bool {
    // One that is past booting with no data was asked to found an empty cluster, or has left one, and a reboot ends both.
    let is_used =
        |member: &Member| member.has_etcd_data == Some(true) || (member.stage == Stage::Running && !is_resumed);
    let is_heard = |node: &&Node<'_>| match node.found {
        _ if node.last.is_some() => true,
        Found::Member(machine, member) => {
            member.runtime_up && situation.now.saturating_sub(machine.at) <= crate::situation::RECENT
        }
        Found::Silent { .. } => situation.request.bootstrap.is_some(),
        _ => matches!(node.found, Found::Blank(_)),
    };
    let unheard = situation.control_planes().find(|node| !is_heard(node) && Guard::WipeHearsEveryone.holds());
    let mut is_needed = false;
    for node in situation.control_planes() {
        let Found::Member(machine, member) = node.found else { continue };
        if !is_used(member) {
            continue;
        }
        is_needed = true;
        let step = node.step(machine, Action::Task(Task::WipeEtcd));
        let awaited = match unheard {
            _ if node.last.is_some_and(|last| last.is_done() && last.step.is_for_this_boot(member)) => {
                decision.waits.push(situation.wait(Some(node), Awaited::Shutdown));
                continue;
            }
            _ if !member.stage.is_steady() => Awaited::Stage(member.stage),
            _ if is_resumed && situation.now < STARTING => Awaited::Etcd,
            Some(other) => Awaited::Task(format!(
                "{0}, with which there may still be a quorum; if it is gone for good, pass `--bootstrap {1}`",
                other.spec.name, node.spec.name
            )),
            None => {
                retry::offer(situation, step, decision);
                continue;
            }
        };
        decision.waits.push(situation.wait(Some(node), awaited).holding(step));
    }
    is_needed
}
