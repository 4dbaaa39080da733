//! What a node tells of its own troubles and surroundings.

use super::resources::Listing;
use super::spec::Spec;
use crate::node::troubles::{addresses_overlap, kubelet_awaits_approval};
use crate::world::{NodeState, World};

pub(super) fn diagnostics(_: &World, node: &NodeState) -> Listing {
    let held: Vec<String> = node.boot.network.addresses.iter().map(|entry| entry.address.to_string()).collect();
    let overlap = addresses_overlap(node).then(|| {
        (
            "address-overlap",
            "host and Kubernetes pod/service CIDR addresses overlap",
            format!("host routed addresses: {held:?}"),
        )
    });
    let pending = kubelet_awaits_approval(node).then(|| {
        let message = "kubelet server certificate rotation is enabled, but CSR is not approved";
        ("kubelet-csr", message, format!("pending CSRs: csr-{}", &node.boot.id[..5]))
    });
    let entry = |(id, message, detail): (&str, &str, String)| {
        (id.into(), Spec::default().text("message", 1, message).texts("details", 2, &[detail]))
    };
    overlap.into_iter().chain(pending).map(entry).collect()
}

/// A node with discovery on lists itself, whether or not it reaches the service.
pub(super) fn members(world: &World, node: &NodeState) -> Listing {
    let cluster = |state: &NodeState| state.boot.config.as_ref()?.discovery_id();
    let own = cluster(node);
    let is_known =
        |other: &&NodeState| own.is_some() && (std::ptr::eq(*other, node) || world.discovery && cluster(other) == own);
    let entry = |other: &NodeState| {
        let (role, number) = if other.is_control_plane() { ("controlplane", 2) } else { ("worker", 3) };
        let addresses: Vec<_> = other.boot.network.addresses.iter().map(|entry| entry.address.addr()).collect();
        let spec = Spec::default().addresses("addresses", 2, &addresses).text("hostname", 3, &other.fqdn());
        (other.hostname(), spec.named("machineType", 4, role, number))
    };
    world.nodes.iter().filter(is_known).map(entry).collect()
}

pub(super) fn resolvers(_: &World, node: &NodeState) -> Listing {
    let spec = |servers: Vec<_>| ("resolvers".into(), Spec::default().addresses("dnsServers", 1, &servers));
    let servers = match &node.boot.config {
        Some(config) => config.nameservers(),
        None if node.machine.dhcp_nameservers.is_empty() => vec![[1, 1, 1, 1].into(), [8, 8, 8, 8].into()],
        None => node.machine.dhcp_nameservers.clone(),
    };
    vec![spec(servers)]
}

pub(super) fn time_servers(_: &World, node: &NodeState) -> Listing {
    let spec = |servers: Vec<_>| ("timeservers".into(), Spec::default().texts("timeServers", 1, &servers));
    node.boot.config.iter().map(|config| spec(config.time_servers())).collect()
}
