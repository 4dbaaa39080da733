//! One snapshot of etcd in a run, before its first upgrade or removal of a control plane.

use crate::decision::Decision;
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::Etcd;
use crate::retry;
use crate::situation::Situation;
use crate::step::{Action, Step};
use crate::subject::Subject;
use crate::task::Task;
use crate::wait::{Awaited, Wait};

/// Sees to the backup. Until there is one, gives the wait of the step that needs it.
pub(super) fn before(situation: &Situation<'_>, step: &Step, decision: &mut Decision) -> Option<Wait> {
    let is_due = Guard::BackupComesFirst.holds() && !take(situation, decision);
    let awaited = Awaited::Turn("a backup comes first".to_owned());
    is_due.then(|| situation.wait_for(&step.subject, awaited).behind_others().holding(step.clone()))
}

/// Says whether there is nothing left to do for it.
pub(super) fn take(situation: &Situation<'_>, decision: &mut Decision) -> bool {
    let subject = Subject::Resource("etcd".to_owned());
    let last = situation.progress.last(&subject);
    let Some(path) = situation.request.backup_to.as_ref().filter(|_| !last.is_some_and(|last| last.is_done())) else {
        return true;
    };
    if last.is_some_and(|last| last.end.is_none()) || decision.concerns(&subject) {
        return false;
    }
    let sources: Vec<_> = situation
        .control_planes()
        .filter_map(|node| match node.found {
            Found::Member(machine, member) if member.etcd == Etcd::Healthy => Some((node, machine)),
            _ => None,
        })
        .collect();
    // Each repeat asks another.
    match sources.iter().cycle().nth(last.map_or(0, |last| last.count as usize)) {
        Some((node, machine)) => {
            let step = Step { subject, ..node.step(machine, Action::Task(Task::Backup(path.clone()))) };
            retry::offer(situation, step, decision);
        }
        None => {
            let awaited = "a control plane with a healthy etcd to take a snapshot from".to_owned();
            decision.waits.push(situation.wait_for(&subject, Awaited::Task(awaited)));
        }
    }
    false
}
