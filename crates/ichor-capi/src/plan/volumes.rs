//! Cluster API deletes a machine with all its disks, so the local volumes are checked before it is asked to.

use ichor_planner::provider::{Clearance, Erasure, check_volumes};
use ichor_planner::{Action, Decision, Effect, ProviderOperation, Step, Time, WaitReason};

use super::machine::Machine;
use super::{PlanContext, changes, prune};
use crate::config::Blueprint;

/// Checks the machines that the run replaces, scales down or deletes.
pub(super) fn check(cx: &PlanContext<'_>, blueprint: &Blueprint, decision: &mut Decision) -> Clearance {
    let mut erasures = Vec::new();
    for machine in machines_at_risk(cx, blueprint) {
        // No pod has run on a machine that never became a Node.
        let has_node = machine.node.is_some() || cx.situation.observed.api().nodes().is_some();
        if has_node && !machine.is_deleting {
            erasures.push(Erasure::of_machine(&machine.name, machine.node.clone()));
        }
    }
    if erasures.is_empty() {
        return Clearance::Granted;
    }
    check_volumes(cx.situation, &erasures, Time::ZERO, decision)
}

/// Holds back the steps that delete machines. The API is often briefly down while the control planes roll.
pub(super) fn await_list(cx: &PlanContext<'_>, decision: &mut Decision) {
    let deletes = |step: &mut Step| matches!(&step.action, Action::Provide(it) if it.effect() == Effect::Deletes);
    for step in decision.steps.extract_if(.., deletes) {
        let awaited = WaitReason::Resource("the Kubernetes API to list the PersistentVolumes".to_owned());
        decision.waits.push(cx.situation.wait_for(&step.subject, awaited).holding(step));
    }
}

/// Cluster API chooses which machines to delete when a pool shrinks, so all of that pool's machines are at risk.
fn machines_at_risk<'a>(cx: &PlanContext<'a>, blueprint: &Blueprint) -> Vec<&'a Machine> {
    let mut machines = Vec::new();
    for pool in blueprint.pools.iter().filter(|pool| cx.selects(pool)) {
        if changes::of_owner(cx, pool).is_some_and(|operation| operation.effect() == Effect::Deletes) {
            machines.extend(cx.machines(&pool.owner));
        }
    }
    let request = cx.situation.request;
    if request.prune && request.only.is_none() {
        for deployment in prune::spare(cx, blueprint, &["MachineDeployment"]) {
            machines.extend(cx.machines(deployment));
        }
    }
    machines
}
