//! Taking the rotated credentials out of use again, after a snapshot from before the rotation has brought them back.

use super::once;
use crate::decision::{Decision, Phase};
use crate::observed::RetiredToken;
use crate::situation::Situation;
use crate::step::Action;
use crate::wait::WaitReason;

/// Notes the work before the snapshot is restored, so that `up` does it if the restore is interrupted.
pub(in crate::up) fn remember(situation: &Situation<'_>, decision: &mut Decision) {
    if decision.steps.iter().any(|step| matches!(step.action, Action::Bootstrap { .. })) {
        decision.record.restored_credentials = !actions(situation).is_empty();
    }
}

/// For `up`. A revoked token in the cluster shows a restore too, even one made from another checkout or with talosctl.
pub(in crate::up) fn resume(situation: &Situation<'_>, decision: &mut Decision) {
    let token = situation.observed.retired_token();
    if situation.record.restored_credentials || *token == RetiredToken::Present {
        decision.record.restored_credentials = true;
        decide(situation, decision);
    } else if let RetiredToken::Unreadable(reason) = token {
        let reason = format!("the Secrets of the old bootstrap tokens cannot be read: {reason}");
        decision.waits.push(situation.wait(None, WaitReason::Api(reason)));
    }
}

pub(in crate::up) fn decide(situation: &Situation<'_>, decision: &mut Decision) {
    if situation.observed.api().nodes().is_some()
        && actions(situation).into_iter().all(|action| once(situation, action, decision) == Phase::Done)
    {
        decision.record.restored_credentials = false;
    }
}

/// The snapshot's age does not matter: a workload that the rotation has marked as restarted is not restarted again.
fn actions(situation: &Situation<'_>) -> Vec<Action> {
    let retired = situation.desired.secrets().retired();
    let mut actions = Vec::new();
    // The workers start the restored pods before the controller manager has replaced the CA in `kube-root-ca.crt`.
    if !retired.kubernetes_cas.is_empty() {
        actions.push(Action::RestartRestoredPods);
    }
    // The snapshot has the Secrets of the bootstrap tokens of its time, which makes them valid again. They go last,
    // because they are what tells a run without the local record that this work is unfinished.
    if !retired.bootstrap_token_ids.is_empty() {
        actions.push(Action::RevokeTokens(retired.bootstrap_token_ids.clone()));
    }
    actions
}
