//! What etcd is restored from: the file that the user named, or else the newest data that is left.

use std::path::{Path, PathBuf};

use crate::decision::Decision;
use crate::guard::Guard;
use crate::locate::Found;
use crate::request::Intent;
use crate::rules::NOTHING_TO_RESTORE;
use crate::situation::{Node, Situation};
use crate::step::Action;
use crate::up::survivors;
use crate::wait::WaitReason;

const EXTENSION: &str = ".snapshot.age";

pub(super) struct Source<'s, 'a> {
    pub(super) path: PathBuf,
    /// Whether the file is there yet.
    pub(super) is_saved: bool,
    /// The control plane whose database the file is a copy of, and its revision.
    pub(super) survivor: Option<(&'s Node<'a>, i64)>,
}

/// The file for the bootstrap request, if this run is a restore.
pub(in crate::up) fn snapshot(situation: &Situation<'_>) -> Option<PathBuf> {
    if situation.request.intent != Intent::Restore {
        return None;
    }
    for node in situation.control_planes() {
        let asked = node.latest(|action| matches!(action, Action::Bootstrap { .. }));
        if let Some(Action::Bootstrap { snapshot, .. }) = asked.map(|attempt| &attempt.step.action) {
            return snapshot.clone();
        }
    }
    choose(situation).map(|source| source.path)
}

/// The choice may change until every control plane has responded, and nothing is wiped before that.
pub(super) fn choose<'s, 'a>(situation: &'s Situation<'a>) -> Option<Source<'s, 'a>> {
    let request = situation.request;
    let mut best = request.snapshot.clone().map(|path| Source { path, is_saved: true, survivor: None });
    if !request.from_survivor {
        return best;
    }
    // Here the file is the one that an interrupted restore had chosen.
    let mut best_revision = request.snapshot_contents.as_ref().map(|contents| contents.revision);
    for node in situation.control_planes() {
        let Some((revision, is_saved)) = revision_of(situation, node) else { continue };
        let is_newer = Some(revision) > best_revision && Guard::NewestDataIsRestored.holds();
        if is_newer || best.is_none() {
            best = Some(Source { path: copy_path(situation, node), is_saved, survivor: Some((node, revision)) });
            best_revision = Some(revision);
        }
    }
    best
}

/// The revision of the node's database, and whether this run has saved it. A saved one counts after the wipe too.
fn revision_of(situation: &Situation<'_>, node: &Node<'_>) -> Option<(i64, bool)> {
    let copy = node.latest(|action| matches!(action, Action::CopyDatabase { .. }));
    if let Some(attempt) = copy
        && let Action::CopyDatabase { revision, .. } = &attempt.step.action
    {
        // A killed run's wipe may take effect while this run copies, and then there is nothing left to copy.
        let is_gone = node.member().is_some_and(|member| member.has_etcd_data == Some(false));
        return revision.filter(|_| attempt.is_done() || !is_gone).map(|revision| (revision, attempt.is_done()));
    }
    let member = node.member().filter(|member| member.has_etcd_data == Some(true))?;
    let contents = situation.observed.database(member)?.as_ref().ok()?;
    Some((contents.revision, false))
}

/// Where this run saves the node's data: beside the run's backup, with the node's name added.
pub(super) fn copy_path(situation: &Situation<'_>, node: &Node<'_>) -> PathBuf {
    let backup = situation.request.backup_to.as_deref().unwrap_or(Path::new("etcd"));
    let name = backup.file_name().unwrap_or_default().to_string_lossy();
    backup.with_file_name(format!("{}-{}{EXTENSION}", name.trim_end_matches(EXTENSION), node.spec.name))
}

/// Waits for a control plane that may still turn out to have data, or refuses if there is none.
pub(super) fn explain_absence(situation: &Situation<'_>, decision: &mut Decision) {
    let survivors = survivors::find(situation);
    let mut has_hope = survivors.iter().any(|survivor| survivor.database.is_none());
    for node in situation.control_planes() {
        match node.found {
            Found::Blank(_) => continue,
            Found::Silent { .. } if situation.request.bootstrap.is_some() => continue,
            Found::Member(_, member) if member.runtime_up => continue,
            Found::Member(_, member) => {
                decision.waits.push(situation.wait(Some(node), WaitReason::Stage(member.stage)))
            }
            _ => decision.waits.extend(situation.wait_for_answer(node)),
        }
        has_hope = true;
    }
    if has_hope {
        return;
    }
    let mut message = "no control plane has etcd data to restore from".to_owned();
    for survivor in survivors {
        if let Some(Err(reason)) = survivor.database {
            message += &format!("; the database of {} is unreadable ({reason})", survivor.node.spec.name);
        }
    }
    let folder = situation.desired.cluster().backups.folder.display();
    let help = format!("pass a snapshot, as in `ichor restore FILE`; ichor saves its snapshots in {folder}");
    decision.refusals.push(NOTHING_TO_RESTORE.finding(message).help(help));
}
