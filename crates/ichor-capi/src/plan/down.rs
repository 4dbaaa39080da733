//! Deleting the Cluster and, once its controllers have deleted the machines, everything else that has our labels.

use ichor_kubevirt::config::Manifest;
use ichor_planner::{Decision, Record, WaitReason};

use super::operation::{ObjectChange, Operation};
use super::{PlanContext, preflight};
use crate::config::CLUSTER_NAME_LABEL;

pub(super) fn decide(cx: &PlanContext<'_>, decision: &mut Decision) {
    let (name, machines) = (&cx.cluster.name, &cx.live.machines);
    let cluster = cx.live.find("Cluster", name);
    if let Some(finding) = cluster.and_then(|it| preflight::taken(cx, it)).or_else(|| preflight::other_secrets(cx)) {
        return decision.add_finding(finding);
    }
    // The controllers need the other objects to clean up, and would recreate machines while the Cluster exists.
    if let Some(cluster) = cluster {
        if !cluster.is_deleting() {
            return cx.offer(Operation::new(cluster, ObjectChange::Delete(machines.len())), decision);
        }
        let what = match machines.as_slice() {
            _ if cluster["spec"]["paused"] == true => "its `spec.paused` to be cleared".to_owned(),
            [] => "its controller to finish deleting it".to_owned(),
            [only] => format!("{} to be deleted", only.name),
            all => format!("{} machines to be deleted", all.len()),
        };
        return decision.waits.push(cx.wait(cluster, WaitReason::Resource(what)));
    }
    decision.record = Record::default();
    // The KubeVirt provider deletes the VMs, and does not wait for them to stop.
    let is_its = |it: &&Manifest| it.kind() == "VirtualMachineInstance" && it.label(CLUSTER_NAME_LABEL) == Some(name);
    for instance in cx.live.objects.iter().filter(is_its) {
        decision.waits.push(cx.wait(instance, WaitReason::Resource("it to stop".to_owned())));
    }
    for object in cx.live.ours(name) {
        match object.is_deleting() {
            true => decision.waits.push(cx.wait(object, WaitReason::Resource("its deletion to finish".to_owned()))),
            false => cx.offer(Operation::new(object, ObjectChange::Delete(cx.machines(object).len())), decision),
        }
    }
}
