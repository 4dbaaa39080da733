//! What the spec no longer asks for: machines, which go only with `--prune`, and templates and images.

use ichor_kubevirt::config::Manifest;
use ichor_planner::{Awaited, Blocker, Decision};
use serde_json::json;

use super::machine::Mould;
use super::operation::{Deed, Operation};
use super::rules::SURPLUS;
use super::{Site, replicas};
use crate::config::Blueprint;

/// Without `--prune`, raises the blueprint's counts to the live ones, and says so.
pub(super) fn keep(site: &Site<'_>, blueprint: &mut Blueprint, decision: &mut Decision) {
    if site.situation.request.prune {
        return;
    }
    let mut warn = |message: String| {
        decision.findings.push(SURPLUS.finding(message).help("to delete those machines, run `ichor up --prune`"));
    };
    for pool in blueprint.pools.iter_mut().filter(|pool| site.selects(pool)) {
        let live = site.live.twin(&pool.owner).map_or(0, replicas);
        if live > pool.count {
            pool.owner["spec"]["replicas"] = json!(live);
            warn(format!("the pool {} keeps its {live} machines, though the spec counts {}", pool.name, pool.count));
        }
    }
    for deployment in spare(site, blueprint, &["MachineDeployment"]).filter(|it| !it.is_deleting()) {
        warn(format!("the {deployment} is kept, though the spec has no such pool"));
    }
}

/// It comes last: a pool's pods need somewhere to go, and a rollout needs the old templates until it ends.
pub(super) fn remove(site: &Site<'_>, blueprint: &Blueprint, decision: &mut Decision) {
    let is_busy = |decision: &Decision| {
        !decision.steps.is_empty() || !decision.waits.is_empty() || site.situation.progress.in_flight().next().is_some()
    };
    let (is_held, mut needed) = (is_busy(decision), String::new());
    for deployment in spare(site, blueprint, &["MachineDeployment"]) {
        if site.situation.request.prune || deployment.is_deleting() {
            delete(site, deployment, is_held, decision);
            continue;
        }
        let template = Mould::of(deployment).machine_template;
        let template = template.and_then(|name| site.live.find("KubevirtMachineTemplate", &name));
        needed.extend([deployment].into_iter().chain(template).map(|object| object["spec"].to_string()));
    }
    if !is_busy(decision) {
        let unused = spare(site, blueprint, &["KubevirtMachineTemplate", "TalosConfigTemplate", "DataVolume"]);
        unused.filter(|it| !needed.contains(it.name())).for_each(|object| delete(site, object, false, decision));
    }
}

pub(super) fn spare<'a>(site: &Site<'a>, blueprint: &Blueprint, kinds: &[&str]) -> impl Iterator<Item = &'a Manifest> {
    let is_wanted =
        |live: &Manifest| blueprint.objects().any(|it| (it.kind(), it.name()) == (live.kind(), live.name()));
    site.live.ours(&site.cluster.name).filter(move |it| kinds.contains(&it.kind()) && !is_wanted(it))
}

fn delete(site: &Site<'_>, object: &Manifest, is_held: bool, decision: &mut Decision) {
    let operation = Operation::new(object, Deed::Delete(site.machines(object).len()));
    if object.is_deleting() {
        decision.waits.push(site.wait(object, Awaited::Resource("its deletion to finish".to_owned())));
    } else if is_held {
        let wait = site.wait(object, Awaited::Turn(Blocker::OtherPools));
        decision.waits.push(wait.behind_others().holding(operation.step()));
    } else {
        site.offer(operation, decision);
    }
}
