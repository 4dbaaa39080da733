//! Applying Talos's bootstrap manifests for new control planes.
//!
//! Neither Talos nor its control plane provider updates them, so kube-proxy would stay at its first version.

use ichor_planner::{Action, Decision, Step, Subject};
use ichor_spec::Host;

use super::operation::ObjectChange;
use super::{Operation, PlanContext};

/// Comes once the control planes are all there and the CNI is installed.
pub(super) fn decide(cx: &PlanContext<'_>, control_plane: &Subject, decision: &mut Decision) {
    let situation = cx.situation;
    let Some(nodes) = situation.observed.api().nodes() else { return };
    let rollout = situation.progress.history(control_plane).iter().rfind(|attempt| is_rollout(&attempt.step.action));
    let is_applied = match situation.progress.last(&Subject::Cluster) {
        Some(sync) if sync.end.is_none() => return,
        Some(sync) if sync.is_done() => true,
        _ => rollout.is_none() && nodes.iter().any(|node| node.has_applied_manifests),
    };
    let Some(machine) = cx.live.machines_of(None).next().filter(|_| !is_applied) else { return };
    let routed_address = cx.live.machine_address(&machine.name).filter(|_| !cx.cluster.provider.is_on_pod_network());
    let via = routed_address.unwrap_or_else(|| Host::Name(machine.name.clone()));
    let action = Action::SyncReplacedManifests { via, after_rollout: rollout.is_some() };
    ichor_planner::provider::offer(situation, Step { subject: Subject::Cluster, target: None, action }, decision);
}

fn is_rollout(action: &Action) -> bool {
    let Action::Provide(operation) = action else { return false };
    matches!(operation.downcast(), Some(Operation { change: ObjectChange::Replace { .. }, .. }))
}
