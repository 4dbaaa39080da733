//! Restoring etcd, as Talos's disaster recovery does: save what is left, wipe it, and then bootstrap once.

mod source;
mod wipe;

pub(super) use source::snapshot;

use super::bootstrap::{self, BootstrapState};
use super::rotate::restored;
use super::{configure, lock, ready, survivors};
use crate::decision::{Decision, Phase};
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::{Api, LocalVolume, Time};
use crate::rules::RESTORE_NEEDLESS;
use crate::situation::{Node, Situation};
use crate::step::Action;
use crate::volumes::{self, Clearance, Erasure, Extent};
use crate::wait::WaitReason;

pub(crate) fn decide(situation: &Situation<'_>, decision: &mut Decision) {
    super::refuse_conflicts(situation, decision);
    decision.record.restoring_from.take_if(|_| !situation.record.restoring);
    let named_file = situation.request.snapshot.as_ref().map(|path| path.display().to_string());
    let is_resumed = situation.record.restored_from.is_some() && situation.record.restored_from == named_file;
    let has_quorum = survivors::has_quorum(situation);
    let was_asked = |node: &Node<'_>| node.latest(|action| matches!(action, Action::Bootstrap { .. })).is_some();
    let is_past_wiping = (has_quorum && is_resumed) || situation.control_planes().any(was_asked);
    let is_needless = has_quorum && !is_past_wiping && !situation.control_planes().any(was_wiped);
    if situation.request.from_survivor && is_needless && Guard::RestoreNeedsLostQuorum.holds() {
        let help = "to roll back to a snapshot, pass its file; `ichor up` finishes an interrupted restore, and `ichor \
            up --replace NODE` repairs one control plane";
        let finding = RESTORE_NEEDLESS.finding("etcd has a quorum, so there is nothing to recover");
        return decision.refusals.push(finding.help(help));
    }
    let bootstrap_state = BootstrapState::judge(situation);
    let source = source::choose(situation);
    let may_erase = is_past_wiping || may_erase(situation, is_resumed, decision);
    if !decision.refusals.is_empty()
        || crate::machines::up::decide(situation, &bootstrap_state, decision) == Phase::Pending
    {
        return;
    }
    let has_source = is_past_wiping || source.is_some();
    if !has_source {
        source::explain_absence(situation, decision);
    }
    if may_erase && has_source {
        let is_wiping = !is_past_wiping && wipe::decide(situation, source.as_ref(), is_resumed, decision);
        // A machine that was set up now would join the etcd that is about to be wiped.
        if !has_quorum || is_past_wiping {
            configure::decide(situation, &bootstrap_state, decision);
        }
        let is_saved = is_past_wiping || source.as_ref().is_some_and(|source| source.is_saved);
        if !is_wiping && is_saved {
            bootstrap::decide(situation, &bootstrap_state, decision);
        }
    }
    ready::decide(situation, &bootstrap_state, decision);
    if is_past_wiping {
        restored::decide(situation, decision);
    }
    restored::remember(situation, decision);
    lock::decide(situation, decision);

    let is_idle = decision.steps.is_empty() && situation.progress.in_flight().next().is_none();
    let wipes = decision.steps.iter().any(|step| matches!(step.action, Action::WipeEtcd));
    if wipes || (!has_quorum && !is_idle) {
        decision.record.restoring = true;
        // Once the last survivor is wiped, a later run can find the saved copy only through this record.
        if let Some(source) = source.filter(|source| source.is_saved && !is_past_wiping) {
            decision.record.restoring_from = Some(source.path.display().to_string());
        }
    } else if has_quorum && is_idle && decision.waits.is_empty() && !decision.record.restored_credentials {
        decision.record.restoring = false;
        decision.record.restored_from = None;
        decision.record.restoring_from = None;
    }
}

fn was_wiped(node: &Node<'_>) -> bool {
    node.latest(|action| matches!(action, Action::WipeEtcd)).is_some()
}

/// Whether it is known that no volume is lost with what the restore erases. If not, the decision says why.
fn may_erase(situation: &Situation<'_>, is_resumed: bool, decision: &mut Decision) -> bool {
    let mut erasures = Vec::new();
    for node in situation.control_planes() {
        let extent = match node.found {
            _ if was_wiped(node) => Extent::Ephemeral,
            Found::Member(_, member) if wipe::is_needed(member, is_resumed) => Extent::Ephemeral,
            Found::Blank(_) => Extent::SystemDisk,
            Found::Silent { .. } if situation.request.replace.contains(&node.spec.name) => Extent::SystemDisk,
            _ => continue,
        };
        erasures.push(Erasure::of_node(situation, node, extent));
    }
    let is_unread = survivors::find(situation).iter().any(|survivor| survivor.database.is_none());
    let has_data = |node: &Node<'_>| node.member().is_some_and(|member| member.has_etcd_data == Some(true));
    let has_unreadable_data = !is_resumed
        && !situation.control_planes().any(was_wiped)
        && situation.control_planes().any(has_data)
        && situation.observed.databases().next().is_none();
    let clearance = match (situation.observed.api(), situation.observed.volumes()) {
        (Api::Ready(_) | Api::Unknown, _) => volumes::check(situation, &erasures, Time::ZERO, decision),
        // This run has since taken the API down, so the last list still applies.
        (_, Some((listed, _))) if situation.control_planes().any(was_wiped) => {
            volumes::judge(situation, &erasures, listed, decision)
        }
        _ if is_unread => Clearance::Pending(WaitReason::EtcdDatabase(None)),
        // A snapshot lacks the volumes that were created since, so it cannot prove that a used disk is safe to erase.
        _ if has_unreadable_data => volumes::judge_unknown(situation, &erasures, "etcd's data is unreadable", decision),
        _ => match stored_volumes(situation) {
            Some(stored) => volumes::judge(situation, &erasures, stored, decision),
            // There is nothing to restore from either, and that is reported elsewhere.
            None if source::choose(situation).is_none() => Clearance::Granted,
            None => volumes::judge_unknown(situation, &erasures, "the list cannot be read from etcd's data", decision),
        },
    };
    if let Clearance::Pending(awaited) = &clearance {
        decision.waits.push(situation.wait(None, awaited.clone()));
    }
    matches!(clearance, Clearance::Granted)
}

/// The local volumes according to the newest of etcd's data: a database that this run has read, or the snapshot.
fn stored_volumes<'a>(situation: &Situation<'a>) -> Option<&'a [LocalVolume]> {
    // A snapshot's revisions can be from before an earlier restore, so a survivor's database is preferred.
    let newest = situation.observed.databases().max_by_key(|contents| contents.revision);
    newest.or(situation.request.snapshot_contents.as_ref())?.volumes.as_deref()
}
