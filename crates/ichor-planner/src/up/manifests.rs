//! Applying Talos's bootstrap manifests after a config change that affects them.
//!
//! Talos creates their objects and never updates or deletes one. After an upgrade of Kubernetes, that upgrade's last
//! step applies them instead.

use super::ready;
use crate::decision::Decision;
use crate::locate::Found;
use crate::observed::Time;
use crate::retry;
use crate::situation::Situation;
use crate::step::{Action, Step};
use crate::subject::Subject;
use crate::wait::{Blocker, WaitReason};

/// Comes once every node has its config, and after the decisions about Kubernetes and add-ons.
///
/// It does not wait for Nodes to be Ready: the change may be what makes them so.
pub(super) fn decide(situation: &Situation<'_>, decision: &mut Decision) {
    if situation.request.only.is_some() || !are_stale(situation) || is_cluster_busy(situation, decision) {
        return;
    }
    // The step asks each control plane for its manifests. The wait for one that is not up is added elsewhere.
    if situation.control_planes().any(|node| node.member().is_none_or(|member| !member.runtime_up)) {
        return;
    }
    let Some(node) = situation.control_planes().next() else { return };
    let Found::Member(machine, _) = node.found else { return };
    let step = Step { subject: Subject::Cluster, ..node.step(machine, Action::SyncEditedManifests) };

    if let Some(awaited) = ready::awaited_api(situation.observed.api()) {
        decision.waits.push(situation.wait_for(&step.subject, awaited).holding(step));
    } else if let Some(cni) = pending_cni(situation, decision) {
        // Flannel and kube-proxy are deleted only once what replaces them is there.
        let wait = situation.wait_for(&step.subject, WaitReason::Turn(Blocker::Addon(cni.to_owned())));
        decision.waits.push(wait.behind_others().holding(step));
    } else {
        retry::offer(situation, step, decision);
    }
}

fn is_sync(action: &Action) -> bool {
    matches!(action, Action::SyncManifests | Action::SyncEditedManifests)
}

fn are_stale(situation: &Situation<'_>) -> bool {
    let edits_manifests = |action: &Action| matches!(action, Action::Update { impact, .. } if impact.changes_manifests);
    let edits = situation.control_planes().filter_map(|node| node.latest(edits_manifests));
    let last_edit: Option<Time> = edits.map(|edit| edit.ended_at().unwrap_or(situation.now)).max();
    let history = situation.progress.history(&Subject::Cluster);
    match history.iter().rfind(|attempt| is_sync(&attempt.step.action) && attempt.is_done()) {
        // What was last seen of the Nodes may be older than this run's own work.
        Some(sync) => last_edit > sync.ended_at(),
        None => {
            let mut nodes = situation.observed.api().nodes().into_iter().flatten();
            last_edit.is_some() || nodes.any(|node| node.has_edited_manifests)
        }
    }
}

/// Whether an upgrade of Kubernetes, or another step for the whole cluster, is under way or has failed.
fn is_cluster_busy(situation: &Situation<'_>, decision: &Decision) -> bool {
    let held = decision.waits.iter().filter_map(|wait| wait.held.as_ref());
    let mut steps = decision.steps.iter().chain(situation.progress.in_flight()).chain(held);
    steps.any(|step| step.subject == Subject::Cluster || matches!(step.action, Action::Component { .. }))
        || decision.has_error_about(&Subject::Cluster)
}

fn pending_cni<'a>(situation: &Situation<'a>, decision: &Decision) -> Option<&'a str> {
    let cni = situation.desired.cluster().addons.iter().find(|addon| addon.is_cni)?;
    let subject = Subject::Addon(cni.name.clone());
    let is_pending = decision.concerns(&subject) || situation.progress.in_flight().any(|step| step.subject == subject);
    is_pending.then_some(&cni.name)
}
