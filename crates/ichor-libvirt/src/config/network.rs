//! A cluster's own network.

use std::net::{IpAddr, Ipv4Addr};

use ichor_spec::{Cluster, digest};
use ichor_talos_config::Mac;
use ipnet::{IpNet, Ipv4Net};

use super::xml::{Element, element, mark};
use super::{Attachment, Libvirt, Names};

/// The subnet and VIP of a cluster whose spec gives neither.
pub fn default_network(cluster: &str) -> (Ipv4Net, Ipv4Addr) {
    // This avoids the default subnets for pods and Services, and those of Docker, libvirt and most home routers.
    let [second, third, ..] = digest(&["subnet", cluster]);
    let vip = Ipv4Addr::new(10, 128 + second % 64, third, ichor_spec::VIP_OFFSET);
    (Ipv4Net::new_assert(vip, 24).trunc(), vip)
}

/// A DHCP reservation, which gives a node the same address in maintenance mode as when it is configured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub mac: Mac,
    pub address: Ipv4Addr,
    pub hostname: String,
}

impl Reservation {
    pub fn xml(&self) -> String {
        self.element().to_string()
    }

    fn element(&self) -> Element {
        let host = element("host").with("mac", self.mac).with("ip", self.address);
        if self.hostname.is_empty() { host } else { host.with("name", &self.hostname) }
    }
}

pub fn reservations(cluster: &Cluster) -> Vec<Reservation> {
    let reservations = cluster.nodes.iter().filter_map(|node| {
        let mut addresses = node.address.ip().into_iter().chain(node.addresses.iter().map(IpNet::addr));
        let address = addresses.find_map(|address| match address {
            IpAddr::V4(ip) if cluster.network.subnets.iter().any(|subnet| subnet.contains(&address)) => Some(ip),
            _ => None,
        })?;
        // libvirt takes only one label, which starts with a letter.
        let is_fit = |name: &&str| name.starts_with(char::is_alphabetic) && !name.contains('.');
        let hostname = Some(node.name.as_str()).filter(is_fit).unwrap_or_default().to_owned();
        Some(Reservation { mac: node.vm.as_ref()?.mac, address, hostname })
    });
    reservations.collect()
}

/// `None` where the machines join a network that exists.
///
/// It has no dynamic range, so every address that no node has is free for a VIP or a load balancer.
pub fn network_xml(cluster: &Cluster) -> Option<String> {
    let subnets = &cluster.network.subnets;
    let forward = match cluster.provider.config::<Libvirt>()?.network {
        Attachment::Nat => {
            let has_ipv6 = subnets.iter().any(|subnet| subnet.addr().is_ipv6());
            element("forward").with("mode", "nat").children(has_ipv6.then(|| element("nat").with("ipv6", "yes")))
        }
        Attachment::Routed => element("forward").with("mode", "route"),
        Attachment::Existing(_) | Attachment::Bridge(_) => return None,
    };
    let addresses = subnets.iter().filter_map(|subnet| {
        let gateway = cluster.network.gateways.iter().find(|gateway| subnet.contains(*gateway))?;
        let ip = element("ip").with("address", gateway).with("prefix", subnet.prefix_len());
        Some(match subnet {
            IpNet::V4(_) => ip.child(element("dhcp").children(reservations(cluster).iter().map(Reservation::element))),
            IpNet::V6(_) => ip.with("family", "ipv6"),
        })
    });
    let names = Names::new(&cluster.name);
    let network = element("network")
        .child(element("name").text(names.network()))
        .child(element("uuid").text(names.network_uuid()))
        .child(element("metadata").child(mark(&cluster.name)))
        .child(forward)
        .child(element("bridge").with("stp", "off").with("delay", 0))
        .children(addresses);
    Some(network.to_string())
}
