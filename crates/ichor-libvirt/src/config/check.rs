//! What cannot work on the network that libvirt gives the machines.

use ichor_spec::provider::{Report, Who};
use ichor_spec::rules::{CONFLICT, VM_UNFIT};
use ichor_spec::{Cluster, Delivery, NodeSpec};
use ichor_yaml::{Diagnostic, Findings};

use super::Libvirt;

pub(super) fn check(cluster: &Cluster, options: &Libvirt, report: &Report) {
    let network = &cluster.network;
    let is_routed = |subnet: &ipnet::IpNet| network.gateways.iter().any(|gateway| subnet.contains(gateway));
    if options.network.is_own() && !network.subnets.iter().all(is_routed) {
        let finding =
            CONFLICT.finding("the network that ichor creates needs a gateway address for the host in each subnet");
        report.refuse(finding.help("remove `network.gateway`, or give it an address in the subnet"), None);
    }
    for node in &cluster.nodes {
        for finding in wiring(cluster, options, node) {
            report.refuse(finding, Some(&Who::of(node)));
        }
    }
}

fn unfit(message: &str, help: &str) -> Diagnostic {
    VM_UNFIT.finding(message).help(help)
}

fn wiring(cluster: &Cluster, options: &Libvirt, node: &NodeSpec) -> Findings {
    let mut found = Findings::new();
    if node.link.vlan.is_some() && options.network.is_own() {
        found.push(unfit("the network that ichor creates has no VLANs", "remove `link.vlan`, or attach to a `bridge`"));
    }
    let is_inside = node.address.ip().is_some_and(|ip| cluster.network.subnets.iter().any(|net| net.contains(&ip)));
    // A static address outside the subnet has its own finding.
    if options.network.is_own() && !is_inside && node.link.dhcp == Some(true) {
        let finding =
            unfit("the node's address is outside the network that ichor creates", "pick one in `network.subnet`");
        found.push(finding.at(&node.recipe.address, ""));
    }
    let has_lease = options.network.is_own() && node.address.ip().is_some_and(|ip| ip.is_ipv4());
    if node.delivery() == Delivery::Api && !has_lease && node.is_static() && node.boot_address.is_none() {
        found.push(unfit(
            "on this network, ichor cannot know which address a VM that boots an ISO will get",
            "boot a disk image; or set `link.mac`, reserve a lease for it, and give that as `bootAddress`",
        ));
    }
    found
}
