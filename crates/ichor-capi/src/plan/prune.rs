//! What the spec no longer asks for: machines, which go only with `--prune`, and templates and images.

use ichor_kubevirt::config::Manifest;
use ichor_planner::{Blocker, Decision, WaitReason};
use serde_json::json;

use super::machine::MachineSpec;
use super::operation::{ObjectChange, Operation};
use super::rules::SURPLUS;
use super::{PlanContext, replicas};
use crate::config::Blueprint;

/// Without `--prune`, raises the blueprint's counts to the live ones, and says so.
pub(super) fn keep(cx: &PlanContext<'_>, blueprint: &mut Blueprint, decision: &mut Decision) {
    if cx.situation.request.prune {
        return;
    }
    let mut warn = |message: String| {
        decision.findings.push(SURPLUS.finding(message).help("to delete those machines, run `ichor up --prune`"));
    };
    for pool in blueprint.pools.iter_mut().filter(|pool| cx.selects(pool)) {
        let live = cx.live.live_object(&pool.owner).map_or(0, replicas);
        if live > pool.count {
            pool.owner["spec"]["replicas"] = json!(live);
            warn(format!(
                "the pool {} keeps its {live} machines, although the spec asks for {}",
                pool.name, pool.count
            ));
        }
    }
    for deployment in spare(cx, blueprint, &["MachineDeployment"]).filter(|it| !it.is_deleting()) {
        warn(format!("the {deployment} is kept, though the spec has no such pool"));
    }
}

/// This comes last: a pool's pods need somewhere to go, and a rollout needs the old templates until it ends.
pub(super) fn remove(cx: &PlanContext<'_>, blueprint: &Blueprint, decision: &mut Decision) {
    let is_busy = |decision: &Decision| {
        !decision.steps.is_empty() || !decision.waits.is_empty() || cx.situation.progress.in_flight().next().is_some()
    };
    let (is_held, mut needed) = (is_busy(decision), String::new());
    for deployment in spare(cx, blueprint, &["MachineDeployment"]) {
        if cx.situation.request.prune || deployment.is_deleting() {
            delete(cx, deployment, is_held, decision);
            continue;
        }
        let template = MachineSpec::of(deployment).machine_template;
        let template = template.and_then(|name| cx.live.find("KubevirtMachineTemplate", &name));
        needed.extend([deployment].into_iter().chain(template).map(|object| object["spec"].to_string()));
    }
    if !is_busy(decision) {
        let unused = spare(cx, blueprint, &["KubevirtMachineTemplate", "TalosConfigTemplate", "DataVolume"]);
        unused.filter(|it| !needed.contains(it.name())).for_each(|object| delete(cx, object, false, decision));
    }
}

pub(super) fn spare<'a>(
    cx: &PlanContext<'a>,
    blueprint: &Blueprint,
    kinds: &[&str],
) -> impl Iterator<Item = &'a Manifest> {
    let is_wanted =
        |live: &Manifest| blueprint.objects().any(|it| (it.kind(), it.name()) == (live.kind(), live.name()));
    cx.live.ours(&cx.cluster.name).filter(move |it| kinds.contains(&it.kind()) && !is_wanted(it))
}

fn delete(cx: &PlanContext<'_>, object: &Manifest, is_held: bool, decision: &mut Decision) {
    let operation = Operation::new(object, ObjectChange::Delete(cx.machines(object).len()));
    if object.is_deleting() {
        decision.waits.push(cx.wait(object, WaitReason::Resource("its deletion to finish".to_owned())));
    } else if is_held {
        let wait = cx.wait(object, WaitReason::Turn(Blocker::OtherPools));
        decision.waits.push(wait.behind_others().holding(operation.step()));
    } else {
        cx.offer(operation, decision);
    }
}
