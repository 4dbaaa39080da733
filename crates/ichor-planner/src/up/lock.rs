//! Only the run that holds the cluster's lock changes configured nodes.
//!
//! The lock is kept in the Kubernetes API. While the API is down nothing is drained, and so no healthy node reboots.
//! Other changes continue, since one of them may fix the API.

use crate::decision::Decision;
use crate::guard::Guard;
use crate::identity::{ApiOwner, api_owner};
use crate::observed::ClusterLock;
use crate::operation::Effect;
use crate::rules::CLUSTER_LOCKED;
use crate::situation::Situation;
use crate::step::{Action, Step};
use crate::wait::{Wait, WaitReason};

pub(super) fn needs_lock(step: &Step) -> bool {
    match &step.action {
        Action::Configure { .. } | Action::Bootstrap { .. } | Action::Addon(_) => false,
        Action::Pull(_) | Action::Backup(_) => false,
        Action::Provide(operation) => matches!(operation.effect(), Effect::Restarts | Effect::Deletes),
        _ => true,
    }
}

/// Runs last, and holds back the steps that need the lock until this run has it.
pub(super) fn decide(situation: &Situation<'_>, decision: &mut Decision) {
    let is_waived = situation.desired.cluster().waived(CLUSTER_LOCKED.code, None);
    if !decision.steps.iter().any(needs_lock) || is_waived {
        return;
    }
    // Nothing is written to an API that may be another cluster's. The steps that rely on it wait for the proof instead.
    if api_owner(situation) == ApiOwner::Unproven {
        return;
    }
    decision.wants_lock = true;
    let awaited = match situation.observed.lock() {
        _ if !Guard::OneRunAtATime.holds() => return,
        ClusterLock::Ours => return,
        ClusterLock::Theirs { holder, is_renewed: true } => {
            let finding = CLUSTER_LOCKED.finding(format!("{holder} is changing this cluster"));
            return decision.refusals.push(finding.help(
                "wait for that run to finish, update your spec to include its changes, and run the command again",
            ));
        }
        ClusterLock::Theirs { holder, .. } => WaitReason::LockExpiry(holder.clone()),
        _ if situation.observed.api().nodes().is_none() => return,
        ClusterLock::Untried => WaitReason::FreshObservation,
        ClusterLock::Failing(reason) => WaitReason::Lock(reason.clone()),
    };
    // The first attempt is made only now, so time spent at the confirmation prompt must not count.
    let since = if awaited == WaitReason::FreshObservation { situation.now } else { situation.observed.lock_since() };
    let wait = situation.wait_from(since, awaited.time_limit(), None, awaited);
    for step in decision.steps.extract_if(.., |step| needs_lock(step)) {
        decision.waits.push(Wait { subject: step.subject.clone(), ..wait.clone() }.holding(step));
    }
}
