//! The `provider` key, and the network and the endpoint that a provider implies.

use std::net::IpAddr;

use ichor_yaml::Node;
use ipnet::IpNet;

use super::API_PORT;
use super::files::Files;
use super::network::{NodeNetwork, offset};
use crate::provider::{Lifecycle, Provider, ProviderKeys};
use crate::rules::NO_SHARED_ENDPOINT;
use crate::variables::Scope;
use crate::vm::VIP_OFFSET;

pub(super) fn read(written: Option<&Node>, cluster_name: &Node, files: &Files<'_>, scope: &Scope<'_>) -> Provider {
    let (name, options) = written.and_then(variant).unwrap_or_default();
    (scope.env.providers().named(name).read)(&ProviderKeys { options, cluster_name, files, scope })
}

/// A name, or a map of that name alone.
pub fn variant(node: &Node) -> Option<(&str, Option<&Node>)> {
    let entry = || node.as_map()?.iter().next().map(|(name, value)| (name, Some(value)));
    node.as_str().map(|name| (name, None)).or_else(entry)
}

/// Reads the `network` key, and gives it the name servers and the VIP that a cluster of VMs has by default.
pub(super) fn network(provider: &Provider, keys: &mut Node, scope: &Scope<'_>) -> NodeNetwork {
    let mut network = NodeNetwork::read(keys, scope);
    if provider.lifecycle() == Lifecycle::Preexisting {
        return network;
    }
    if provider.capabilities().gateway_is_nameserver && keys.get("nameservers").is_none() {
        keys.set("nameservers", Node::list(network.subnets.iter().filter_map(|subnet| subnet.gateway.clone())));
    }
    let place = |net: IpNet| offset(net.network(), VIP_OFFSET.into()).filter(|vip: &IpAddr| net.contains(vip));
    if let Some(subnet) = network.subnets.first().filter(|_| network.vip.is_none()) {
        network.spare_vip = place(subnet.net).map(|vip| Node::from(vip.to_string()).derived_from(&subnet.node));
    }
    network
}

/// The control planes' Service, by its fully qualified name.
pub(super) fn service_endpoint(provider: &Provider, cluster_name: &Node) -> Option<Node> {
    let host = provider.service_names(cluster_name.as_str()?).pop()?;
    Some(Node::from(format!("https://{host}:{API_PORT}")).derived_from(cluster_name))
}

/// The error for machines whose addresses are not known in advance.
pub(super) fn no_endpoint(pools: &Node, scope: &Scope<'_>) -> Node {
    if !scope.report.is_damaged(&["endpoint", "kubernetes", "vip", "network", "provider", "patches"]) {
        let finding = NO_SHARED_ENDPOINT.finding("the cluster has no Kubernetes endpoint").at(pools, "");
        scope.refuse(finding.help("add `network: {vip: <an unused address>}`, or set `kubernetes.endpoint`"));
    }
    "https://localhost:6443".into()
}
