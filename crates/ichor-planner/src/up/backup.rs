//! One snapshot of etcd in a run, before its first upgrade or removal of a control plane.

use std::path::Path;

use super::survivors::{self, Survivor};
use crate::decision::{Decision, Phase};
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::Etcd;
use crate::request::Intent;
use crate::retry;
use crate::rules::BACKUP_WITHOUT_QUORUM;
use crate::situation::Situation;
use crate::step::{Action, Step};
use crate::subject::Subject;
use crate::wait::{Blocker, Wait, WaitReason};

/// Starts the backup if one is due. Until it is done, returns the wait for the step that needs it.
pub(super) fn before(situation: &Situation<'_>, step: &Step, decision: &mut Decision) -> Option<Wait> {
    let is_due = Guard::BackupComesFirst.holds() && take(situation, decision) == Phase::Pending;
    let awaited = WaitReason::Turn(Blocker::Backup);
    is_due.then(|| situation.wait_for(&step.subject, awaited).behind_others().holding(step.clone()))
}

/// Saves one snapshot of etcd in this run, if the request has a file for it.
pub(super) fn take(situation: &Situation<'_>, decision: &mut Decision) -> Phase {
    let subject = subject();
    let last = situation.progress.last(&subject);
    let Some(path) = situation.request.backup_to.as_ref().filter(|_| !last.is_some_and(|last| last.is_done())) else {
        return Phase::Done;
    };
    if last.is_some_and(|last| last.end.is_none()) || decision.concerns(&subject) {
        return Phase::Pending;
    }
    let sources: Vec<_> = situation
        .control_planes()
        .filter_map(|node| match node.found {
            Found::Member(machine, member) if member.etcd == Etcd::Healthy => Some((node, machine)),
            _ => None,
        })
        .collect();
    if sources.is_empty() && situation.request.intent == Intent::Backup && copy_newest(situation, path, decision) {
        return Phase::Pending;
    }
    // Each retry asks a different control plane.
    match sources.iter().cycle().nth(last.map_or(0, |last| last.count as usize)) {
        Some((node, machine)) => {
            let step = Step { subject, ..node.step(machine, Action::Backup(path.clone())) };
            retry::offer(situation, step, decision);
        }
        None => {
            decision.waits.push(situation.wait_for(&subject, WaitReason::SnapshotSource));
        }
    }
    Phase::Pending
}

fn subject() -> Subject {
    Subject::Resource("etcd".to_owned())
}

/// Without a quorum, saves the newest survivor's database instead. Returns whether there is, or may be, such a
/// survivor.
fn copy_newest(situation: &Situation<'_>, path: &Path, decision: &mut Decision) -> bool {
    let survivors = survivors::find(situation);
    if let Some(unread) = survivors.iter().find(|survivor| survivor.database.is_none()) {
        let awaited = WaitReason::EtcdDatabase(Some(unread.node.name()));
        decision.waits.push(situation.wait_for(&subject(), awaited));
        return true;
    }
    let readable = survivors.iter().filter_map(|survivor| Some((survivor, survivor.contents()?.revision)));
    let Some((Survivor { node, machine, .. }, revision)) = readable.max_by_key(|(_, revision)| *revision) else {
        return false;
    };
    decision.findings.push(
        BACKUP_WITHOUT_QUORUM
            .finding(format!("etcd has no quorum, so the backup is a copy of the database of {}", node.spec.name))
            .help("if the other control planes are lost, `ichor restore` rebuilds the cluster from that data"),
    );
    let copy = Action::CopyDatabase { path: path.to_owned(), revision: Some(revision) };
    retry::offer(situation, Step { subject: subject(), ..node.step(machine, copy) }, decision);
    true
}
