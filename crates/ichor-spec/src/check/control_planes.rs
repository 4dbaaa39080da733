//! Checks the control plane nodes and the Kubernetes endpoint.

use ichor_talos_config::Role;
use ichor_yaml::{Diagnostic, Node, Severity};

use super::uniqueness::UniquenessCheck;
use crate::model::{Cluster, NodeSpec};
use crate::report::Report;
use crate::rules::{ENDPOINT_UNSERVED, EVEN_CONTROL_PLANES, NO_CONTROL_PLANE, NO_SHARED_ENDPOINT, VIP_UNUSED};

pub(super) fn check(cluster: &Cluster, pools: &Node, uniqueness: &UniquenessCheck, report: &Report) {
    if report.is_damaged(&["pools", "role", "nodes", "count"]) {
        return;
    }
    let count = cluster.control_planes().count();
    if count == 0 {
        let finding = NO_CONTROL_PLANE.finding("the cluster has no control plane").at(pools, "");
        return report.refuse(finding.help("add a pool with `role: controlplane`, and one or three nodes"), None);
    }
    if count.is_multiple_of(2) {
        let finding =
            EVEN_CONTROL_PLANES.finding(format!("{count} control planes survive no more failures than {}", count - 1));
        report.add(finding.at(pools, "").help("add a control plane node, or turn one into a worker"), None);
    }
    if !report.is_damaged(&["patches", "vip", "network", "provider"]) {
        [endpoint(cluster, count, uniqueness), unused_vip(cluster, uniqueness)]
            .into_iter()
            .flatten()
            .for_each(|it| report.add(it, None));
    }
}

fn endpoint(cluster: &Cluster, control_planes: usize, uniqueness: &UniquenessCheck) -> Option<Diagnostic> {
    let (host, written) = (&cluster.kubernetes.endpoint.host, &cluster.recipe.endpoint_host);
    let holds =
        |node: &&NodeSpec| node.address == *host || node.addresses.iter().any(|own| Some(own.addr()) == host.ip());
    if cluster.implicit.endpoint || host.ip().is_some_and(|ip| uniqueness.vips.contains_key(&ip)) {
        return None;
    }
    let finding = match cluster.nodes.iter().find(holds) {
        Some(node) if node.role == Role::Worker => {
            ENDPOINT_UNSERVED.finding(format!("the endpoint is the worker {}, which runs no API server", node.name))
        }
        Some(node) if control_planes > 1 => NO_SHARED_ENDPOINT
            .finding(format!("the endpoint is {} alone, although there are {control_planes} control planes", node.name))
            .with_severity(Severity::Warning),
        None if host.ip().is_some() && cluster.network.vip.is_some_and(|vip| Some(vip) != host.ip()) => {
            ENDPOINT_UNSERVED.finding(format!("the endpoint is {}, which is not the VIP", written.shown()))
        }
        _ => return None,
    };
    let fix = match cluster.network.vip {
        Some(_) => "remove `kubernetes.endpoint`, so that it defaults to the VIP",
        None => "use `network.vip`, a load balancer or a DNS name that points to every control plane",
    };
    Some(finding.at(written, "").help(fix))
}

fn unused_vip(cluster: &Cluster, uniqueness: &UniquenessCheck) -> Option<Diagnostic> {
    let (vip, written) = cluster.network.vip.zip(cluster.recipe.vip.as_ref())?;
    (!uniqueness.vips.contains_key(&vip)).then(|| {
        let finding = VIP_UNUSED.finding("no control plane is given this VIP").at(written, "");
        finding.help("turn `auto.link` on, or put the VIP on an interface in a patch")
    })
}
