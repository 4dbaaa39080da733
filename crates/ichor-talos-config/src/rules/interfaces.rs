//! The constraints on `machine.network.interfaces`.

use std::collections::HashMap;

use ichor_yaml::Node;

use super::checker::{Checker, given, number, text};
use super::codes::{BOND_OPTION, DEPRECATED, LINK_MEMBER, SETTING_MISSING};
use super::demands::Demand::{self, AnyOf, Apart, Custom, May, Needs, Never, Within};
use super::demands::Shape::{OneOf, Text};
use super::demands::{apply, is_set};
use super::forms::{ADDRESS, ADDRESS_OR_PREFIX, HOST_AND_PORT, KEY_OF_32_BYTES, PREFIX};
use crate::view::is_true;

const ADDRESSES: &[Demand] = &[
    Apart("", &["addresses", "cidr"]),
    May("cidr", Text(&ADDRESS_OR_PREFIX)),
    May("addresses[]", Text(&ADDRESS_OR_PREFIX)),
    Needs("vip?.ip", Text(&ADDRESS)),
    May("routes[].network", Text(&PREFIX)),
    May("routes[].gateway", Text(&ADDRESS)),
    May("routes[].source", Text(&ADDRESS)),
];

const INTERFACE: &[Demand] = &[
    AnyOf("", &["interface", "deviceSelector"]),
    Apart("", &["interface", "deviceSelector"]),
    Custom("deviceSelector", selector),
    Within("", ADDRESSES),
    Within("vlans[]", ADDRESSES),
    AnyOf("routes[]", &["network", "gateway"]),
    Within("bond", BOND),
    Needs("wireguard?.privateKey", Text(&KEY_OF_32_BYTES)),
    Needs("wireguard.peers[].publicKey", Text(&KEY_OF_32_BYTES)),
    May("wireguard.peers[].endpoint", Text(&HOST_AND_PORT)),
    May("wireguard.peers[].allowedIPs[]", Text(&PREFIX)),
];

/// These constraints apply to an ignored interface too.
const ANY_INTERFACE: &[Demand] = &[Apart("", &["bond", "bridge"]), Apart("bond", &["interfaces", "deviceSelectors"])];

const BOND: &[Demand] = &[
    May("mode", OneOf("balance-rr active-backup balance-xor broadcast 802.3ad balance-tlb balance-alb")),
    May("xmitHashPolicy", OneOf("layer2 layer3+4 layer2+3 encap2+3 encap3+4")),
    May("lacpRate", OneOf("slow fast")),
    May("arpValidate", OneOf("none active backup all filter filter-active filter-backup")),
    May("arpAllTargets", OneOf("any all")),
    May("primaryReselect", OneOf("always better failure")),
    May("failOverMac", OneOf("none active follow")),
    May("adSelect", OneOf("stable bandwidth count")),
    Never("arpIPTarget", "is not supported"),
    Never("adActorSystem", "is not supported"),
    Custom("", bond_options),
];

/// Options, and the modes that have them.
const BY_MODE: [(&str, &str); 8] = [
    ("lacpRate", "802.3ad"),
    ("adActorSysPrio", "802.3ad"),
    ("adUserPortKey", "802.3ad"),
    ("arpValidate", "balance-rr active-backup balance-xor broadcast"),
    ("arpInterval", "balance-rr active-backup balance-xor broadcast"),
    ("primary", "active-backup balance-tlb balance-alb"),
    ("packetsPerSlave", "balance-rr"),
    ("tlbDynamicLb", "balance-tlb balance-alb"),
];

pub(super) fn check(checker: &Checker, network: &Node) {
    let interfaces = network.items_at("interfaces");
    let members = members(checker, interfaces);
    for interface in interfaces {
        apply(checker, interface, ANY_INTERFACE);
        if is_true(interface, "ignore") {
            continue;
        }
        apply(checker, interface, INTERFACE);
        if let Some(cidr) = given(interface, "cidr") {
            checker.flag(&DEPRECATED, cidr, "is deprecated").fix(format!("write `addresses: [{}]`", cidr.shown()));
        }
        let Some((member, _)) = interface.str_at("interface").and_then(|name| members.get(name)) else { continue };
        let addressing = ["dhcp", "cidr", "addresses", "vip"].into_iter().filter_map(|key| interface.get(key));
        for setting in addressing.filter(|setting| is_set(setting)) {
            checker
                .flag(&LINK_MEMBER, setting, "gives an address to a link that is a member of a bond or bridge")
                .against(member, "it is a member here")
                .fix("move it to the bond or bridge");
        }
    }
}

/// Each member of a bond or bridge, by name: where it is listed, and the name of what it belongs to.
fn members<'n>(checker: &Checker, interfaces: &'n [Node]) -> HashMap<&'n str, (&'n Node, Option<&'n str>)> {
    let mut members = HashMap::new();
    for interface in interfaces {
        let owner = interface.str_at("interface");
        for member in interface.items_at("bond.interfaces").iter().chain(interface.items_at("bridge.interfaces")) {
            if let Some((earlier, _)) = members.insert(text(member), (member, owner)).filter(|it| it.1 != owner) {
                checker
                    .flag(&LINK_MEMBER, member, format!("puts {} in a second bond or bridge", member.shown()))
                    .against(earlier, "it is already a member here")
                    .fix("list it in one of them only");
            }
        }
    }
    members
}

fn selector(checker: &Checker, selector: &Node) {
    let mut values = selector.as_map().into_iter().flat_map(|map| map.iter());
    if values.all(|(_, value)| text(value).is_empty()) {
        checker.flag(&SETTING_MISSING, selector, "is empty").fix("add `hardwareAddr`, or `physical: true`");
    }
}

fn bond_options(checker: &Checker, bond: &Node) {
    let mode = given(bond, "mode").map_or("balance-rr", text);
    for (name, modes) in BY_MODE.into_iter().filter(|(_, modes)| !modes.split(' ').any(|it| it == mode)) {
        let is_default = name == "packetsPerSlave" && number(bond, name) == 1;
        if let Some(option) = bond.get(name).filter(|option| is_set(option) && !is_default) {
            checker
                .flag(&BOND_OPTION, option, "does not exist in this bond's mode")
                .fix(format!("remove it, or set `mode` to {}", modes.replace(' ', " or ")));
        }
    }
    let interval = number(bond, "miimon");
    for name in ["updelay", "downdelay"] {
        let fits = |delay: &&Node| !is_set(delay) || number(bond, name).checked_rem(interval) == Some(0);
        if let Some(delay) = bond.get(name).filter(|delay| !fits(delay)) {
            checker
                .flag(&BOND_OPTION, delay, "is not a multiple of `miimon`")
                .fix(format!("write, for example, `miimon: 100` and `{name}: 200`"));
        }
    }
}
