//! What a spec asks of a host cluster and is not there at all, so that no object can say why.

use ichor_planner::Holdings;
use ichor_planner::capi::Management;
use ichor_planner::kubevirt::Estate;
use ichor_spec::{Cluster, NodeSpec};

use super::chain::{Check, Link};
use super::rules::{CLUSTER_ABSENT, VM_NOT_RUNNING};

/// Each is only a symptom, since the host's objects may show what keeps it from being made.
pub(super) fn check(cluster: &Cluster, holdings: &Holdings) -> Vec<Check> {
    match holdings {
        Holdings::KubeVirt(estate) => cluster.nodes.iter().filter_map(|node| machine(estate, node)).collect(),
        Holdings::Capi(management) => pools(cluster, management),
        _ => Vec::new(),
    }
}

fn machine(estate: &Estate, node: &NodeSpec) -> Option<Check> {
    estate.own("VirtualMachine", &node.vm.as_ref()?.name).is_none().then(|| {
        let finding = VM_NOT_RUNNING.finding(format!("{} has no VM in {}", node.name, estate.survey().place));
        Check::symptom(Link::Vm, finding.help("run `ichor up`")).on(node.name.as_str())
    })
}

fn pools(cluster: &Cluster, management: &Management) -> Vec<Check> {
    if let Some(options) = cluster.provider.capi().filter(|_| management.find("Cluster", &cluster.name).is_none()) {
        let finding = CLUSTER_ABSENT
            .finding(format!("there is no Cluster {} in the namespace {}", cluster.name, options.management.namespace))
            .help("run `ichor up`; if it was made already, check the provider's `context` and `namespace`");
        return vec![Check::symptom(Link::ClusterApi, finding)];
    }
    let short = |(pool, has, wants)| {
        let finding = VM_NOT_RUNNING.finding(format!("the pool {pool} has {has} of its {wants} machines"));
        Check::symptom(Link::ClusterApi, finding.help("run `ichor up`")).after(Some(Link::Boot))
    };
    management.short_pools(cluster).into_iter().map(short).collect()
}
