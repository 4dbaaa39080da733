//! Deleting the Cluster, and once its controllers have taken the machines away, all else that bears our labels.

use ichor_kubevirt::config::Manifest;
use ichor_planner::{Awaited, Decision, Record};

use super::operation::{Deed, Operation};
use super::{Site, preflight};
use crate::config::CLUSTER_NAME_LABEL;

pub(super) fn decide(site: &Site<'_>, decision: &mut Decision) {
    let (name, machines) = (&site.cluster.name, &site.live.machines);
    let cluster = site.live.find("Cluster", name);
    if let Some(finding) = cluster.and_then(|it| preflight::taken(site, it)).or_else(|| preflight::other_secrets(site))
    {
        return decision.object(finding);
    }
    // The controllers need the other objects to clean up, and would make machines anew while the Cluster stands.
    if let Some(cluster) = cluster {
        if !cluster.is_deleting() {
            return site.offer(Operation::new(cluster, Deed::Delete(machines.len())), decision);
        }
        let what = match machines.as_slice() {
            _ if cluster["spec"]["paused"] == true => "its `spec.paused` to be cleared".to_owned(),
            [] => "its controller to finish deleting it".to_owned(),
            [only] => format!("{} to be deleted", only.name),
            all => format!("{} machines to be deleted", all.len()),
        };
        return decision.waits.push(site.wait(cluster, Awaited::Resource(what)));
    }
    decision.record = Record::default();
    // The KubeVirt provider deletes them, and does not wait for them to stop.
    let is_its = |it: &&Manifest| it.kind() == "VirtualMachineInstance" && it.label(CLUSTER_NAME_LABEL) == Some(name);
    for instance in site.live.objects.iter().filter(is_its) {
        decision.waits.push(site.wait(instance, Awaited::Resource("it to stop".to_owned())));
    }
    for object in site.live.ours(name) {
        match object.is_deleting() {
            true => decision.waits.push(site.wait(object, Awaited::Resource("its deletion to finish".to_owned()))),
            false => site.offer(Operation::new(object, Deed::Delete(site.machines(object).len())), decision),
        }
    }
}
