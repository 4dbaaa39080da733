//! The `network` key: subnets and their gateways.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ichor_yaml::Node;
use ipnet::IpNet;

use super::{items, parsed};
use crate::model::Network;
use crate::rules::{CONFLICT, MISSING_KEY, OUTSIDE_SUBNET};
use crate::variables::Scope;

pub(super) struct Subnet {
    pub(super) net: IpNet,
    pub(super) node: Node,
    pub(super) gateway: Option<Node>,
}

pub(super) struct NodeNetwork {
    pub(super) subnets: Vec<Subnet>,
    pub(super) vip: Option<Node>,
    /// The provider's default VIP, used if neither a key nor a patch sets one.
    pub(super) spare_vip: Option<Node>,
}

/// The address `steps` after `first`, if there is one.
pub(super) fn offset(first: IpAddr, steps: u32) -> Option<IpAddr> {
    match first {
        IpAddr::V4(ip) => ip.to_bits().checked_add(steps).map(|bits| Ipv4Addr::from_bits(bits).into()),
        IpAddr::V6(ip) => ip.to_bits().checked_add(steps.into()).map(|bits| Ipv6Addr::from_bits(bits).into()),
    }
}

impl NodeNetwork {
    pub(super) fn read(keys: &Node, scope: &Scope<'_>) -> Self {
        let twice = |what: &str, second: &Node, first: &Node| {
            let finding = CONFLICT.finding(format!("there are two {what} of the same IP family")).at(second, "");
            scope.refuse(finding.at(first, "the first").help("keep one IPv4 and one IPv6; a patch can add more"));
            scope.report.damage("subnet");
        };
        let mut network = Self { subnets: Vec::new(), vip: keys.get("vip").cloned(), spare_vip: None };
        for (net, node) in items(keys.get("subnet")).iter().filter_map(|node| Some((parsed::<IpNet>(node)?, node))) {
            match network.of_family(net.addr()) {
                Some(first) => twice("subnets", node, &first.node),
                None => network.subnets.push(Subnet { net, node: node.clone(), gateway: None }),
            }
        }
        for (ip, node) in items(keys.get("gateway")).iter().filter_map(|node| Some((parsed::<IpAddr>(node)?, node))) {
            match network.subnets.iter_mut().find(|subnet| subnet.net.addr().is_ipv4() == ip.is_ipv4()) {
                Some(Subnet { gateway: Some(first), .. }) => twice("gateways", node, first),
                Some(subnet) => subnet.gateway = Some(node.clone()),
                None if scope.report.is_damaged(&["subnet"]) => {}
                None => {
                    let finding = MISSING_KEY.finding("this gateway has no `network.subnet` of the same IP family");
                    scope.refuse(finding.at(node, "").help("add the subnet, or remove the gateway to keep DHCP's"));
                }
            }
        }
        let is_routed = keys.get("gateway").and_then(Node::as_list).is_none_or(|list| !list.is_empty());
        for subnet in network.subnets.iter_mut().filter(|subnet| is_routed && subnet.gateway.is_none()) {
            let first = offset(subnet.net.network(), 1).filter(|first| subnet.net.contains(first));
            subnet.gateway = first.map(|first| Node::from(first.to_string()).derived_from(&subnet.node));
        }
        network
    }

    pub(super) fn of_family(&self, address: IpAddr) -> Option<&Subnet> {
        self.subnets.iter().find(|subnet| subnet.net.addr().is_ipv4() == address.is_ipv4())
    }

    /// The subnet that gives a node's `address` its prefix.
    pub(super) fn holding(&self, address: &Node, scope: &Scope<'_>) -> Option<(IpNet, &Subnet)> {
        let ip = parsed::<IpAddr>(address);
        let subnet = ip.and_then(|ip| self.of_family(ip)).or(self.subnets.first())?;
        if let Some(ip) = ip.filter(|ip| subnet.net.contains(ip)) {
            return Some((IpNet::new(ip, subnet.net.prefix_len()).ok()?, subnet));
        }
        if !scope.report.is_damaged(&["subnet"]) {
            let (shown, net) = (address.shown(), subnet.node.shown());
            let finding = OUTSIDE_SUBNET.finding(format!("{shown} is not an address in {net}")).at(address, "");
            let fix = "write one of the subnet's addresses, or leave this one to DHCP with `link: {dhcp: true}`";
            scope.add(finding.at(&subnet.node, "the node subnet").help(fix));
        }
        None
    }

    pub(super) fn model(&self, vip: Option<IpAddr>) -> Network {
        Network {
            subnets: self.subnets.iter().map(|subnet| subnet.net).collect(),
            gateways: self.subnets.iter().filter_map(|subnet| parsed(subnet.gateway.as_ref()?)).collect(),
            vip,
        }
    }
}
