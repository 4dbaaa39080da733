//! Cluster API deletes a machine with all its disks, so the local volumes are checked before it is asked to.

use ichor_planner::provider::{Clearance, Erasure, check_volumes};
use ichor_planner::{Action, Awaited, Decision, Effect, ProviderOperation, Step, Time};

use super::machine::Machine;
use super::{Site, changes, surplus};
use crate::config::Blueprint;

/// Checks the machines that the run replaces, scales down or deletes.
pub(super) fn check(site: &Site<'_>, blueprint: &Blueprint, decision: &mut Decision) -> Clearance {
    let mut erasures = Vec::new();
    for machine in machines_at_risk(site, blueprint) {
        // No pod has run on a machine that never became a Node.
        let has_node = machine.node.is_some() || site.situation.observed.api().nodes().is_some();
        if has_node && !machine.is_deleting {
            erasures.push(Erasure::of_machine(&machine.name, machine.node.clone()));
        }
    }
    if erasures.is_empty() {
        return Clearance::Granted;
    }
    check_volumes(site.situation, &erasures, Time::ZERO, decision)
}

/// Holds back the steps that delete machines. The API is often away for a moment while the control planes roll.
pub(super) fn await_list(site: &Site<'_>, decision: &mut Decision) {
    let deletes = |step: &mut Step| matches!(&step.action, Action::Provide(it) if it.effect() == Effect::Deletes);
    for step in decision.steps.extract_if(.., deletes) {
        let awaited = Awaited::Resource("the Kubernetes API to list the PersistentVolumes".to_owned());
        decision.waits.push(site.situation.wait_for(&step.subject, awaited).holding(step));
    }
}

/// Cluster API chooses which machines go when a pool shrinks, so all of that pool's count.
fn machines_at_risk<'a>(site: &Site<'a>, blueprint: &Blueprint) -> Vec<&'a Machine> {
    let mut machines = Vec::new();
    for pool in blueprint.pools.iter().filter(|pool| site.selects(pool)) {
        if changes::of_owner(site, pool).is_some_and(|operation| operation.effect() == Effect::Deletes) {
            machines.extend(site.machines(&pool.owner));
        }
    }
    let request = site.situation.request;
    if request.prune && request.only.is_none() {
        for deployment in surplus::spare(site, blueprint, &["MachineDeployment"]) {
            machines.extend(site.machines(deployment));
        }
    }
    machines
}
