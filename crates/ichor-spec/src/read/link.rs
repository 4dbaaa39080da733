//! The `link` key, and the addresses to put on the node's interface.

use ichor_talos_config::settings::{Addressing, PERMANENT_MAC, PatchedLinks, Port};
use ichor_talos_config::{Config, Located, Mac, Minor};
use ichor_yaml::Node;
use ipnet::IpNet;

use super::network::NodeNetwork;
use super::{items, parsed};
use crate::model::{Bond, LinkSpec};
use crate::rules::{DUPLICATE_HARDWARE, MISSING_KEY, NEEDS_NEWER_TALOS};
use crate::variables::Scope;

pub(super) fn read(keys: &Node, talos: Minor, scope: &Scope<'_>) -> LinkSpec {
    LinkSpec {
        name: keys.get("name").and_then(parsed),
        mac: keys.get("mac").and_then(parsed),
        vlan: keys.get("vlan").and_then(parsed),
        bond: keys.get("bond").and_then(|keys| bond(keys, talos, scope)),
        dhcp: keys.get("dhcp").and_then(Node::as_bool),
        mtu: keys.get("mtu").and_then(parsed),
    }
}

fn bond(keys: &Node, talos: Minor, scope: &Scope<'_>) -> Option<Bond> {
    let mut macs: Vec<Mac> = Vec::new();
    for (mac, node) in items(keys.get("macs")).iter().filter_map(|node| Some((parsed(node)?, node))) {
        if macs.contains(&mac) {
            let finding = DUPLICATE_HARDWARE.finding(format!("the bond lists {} twice", node.shown())).at(node, "");
            scope.add(finding.help("list each member once"));
        } else {
            macs.push(mac);
        }
    }
    if talos < PERMANENT_MAC {
        let finding = NEEDS_NEWER_TALOS.finding(format!("Talos {talos} cannot select a bond's members by MAC"));
        scope.refuse(
            finding.at(keys, "").help(format!("run {PERMANENT_MAC} or newer, or bond by interface name in a patch")),
        );
        return None;
    }
    let bond = keys.get("mode").and_then(parsed).filter(|_| !macs.is_empty()).map(|mode| Bond { mode, macs });
    if bond.is_none() && !scope.report.is_damaged(&["mode", "macs"]) {
        let finding = MISSING_KEY.finding("a bond needs a `mode` and `macs`").at(keys, "");
        scope.refuse(
            finding.help("write it like `{mode: active-backup, macs: [52:54:00:aa:bb:01, 52:54:00:aa:bb:02]}`"),
        );
    }
    bond
}

/// What the keys and the patches of one node say about its network interface.
pub(super) struct Wiring<'a> {
    pub(super) keys: &'a Node,
    pub(super) link: &'a LinkSpec,
    pub(super) addresses: &'a [Node],
    pub(super) dialled: &'a Node,
    pub(super) vip: Option<&'a Node>,
    pub(super) patched: &'a Config,
}

impl Wiring<'_> {
    /// Omits whatever the patches already configure.
    pub(super) fn addressing(&self, network: &NodeNetwork, scope: &Scope<'_>) -> Addressing {
        let has_vip = |vip: &Node| self.patched.vips().iter().any(|it| Some(it.value) == parsed(vip));
        let mut addressing = Addressing {
            vip: self.vip.filter(|vip| !has_vip(vip)).cloned(),
            dhcp: self.link.dhcp,
            mtu: self.keys.get("mtu").cloned(),
            vlan: self.keys.get("vlan").cloned(),
            bond: self.keys.at("bond.mode").cloned().zip(self.link.bond.as_ref().map(|bond| bond.macs.clone())),
            port: self.link.mac.map(Port::Mac).or_else(|| self.link.name.clone().map(Port::Name)),
            patched: PatchedLinks::new(self.patched, parsed(self.dialled)),
            origin: ["mac", "name", "bond"].iter().find_map(|key| self.keys.get(key)).or(Some(self.dialled)).cloned(),
            ..Addressing::default()
        };
        let patched = self.patched.static_addresses();
        let is_patched =
            |address: &Node| patched.iter().any(|it: &Located<IpNet>| Some(it.value.addr()) == parsed(address));
        for address in self.addresses.iter().filter(|address| self.link.dhcp != Some(true) && !is_patched(address)) {
            let Some((own, subnet)) = network.holding(address, scope) else { continue };
            addressing.addresses.push(Node::from(own.to_string()).derived_from(address));
            addressing.gateways.extend(subnet.gateway.clone().filter(|gateway| !addressing.gateways.contains(gateway)));
        }
        addressing
    }
}
