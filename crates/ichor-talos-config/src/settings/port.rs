//! Which link carries a node's address: how it is named, and how to find it again in a config.

use std::net::IpAddr;

use ichor_yaml::Node;

use crate::view::kind;
use crate::{Config, DeviceSelector, Link, Mac};

/// The alias of a link that is not given by name. Patches may refer to it.
pub(super) const ALIAS: &str = "uplink";

/// The link that a node's addressing goes on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Port {
    /// The permanent MAC address, which is not affected by bonding or renaming.
    Mac(Mac),
    /// The current MAC address, for a driver that reports no permanent one.
    CurrentMac(Mac),
    Name(String),
    /// The reference that an existing config uses.
    Written(WrittenPort),
}

/// A config's reference to a link, kept so that the link can be referred to in exactly the same way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WrittenPort(pub(super) Reference);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reference {
    /// `interface`, in the main document.
    Interface(String),
    /// `deviceSelector`, in the main document.
    Device(DeviceSelector),
    /// A name in the link documents.
    Link(String),
    /// The expression behind [`ALIAS`].
    Alias(String),
}

impl Port {
    /// The most stable way to select a link that a machine reported.
    pub fn of(link: &Link) -> Self {
        let is_set = |mac: &Mac| *mac != Mac::default();
        match (link.permanent_mac.filter(is_set), link.mac.filter(is_set)) {
            (Some(mac), _) => Self::Mac(mac),
            (None, Some(mac)) => Self::CurrentMac(mac),
            (None, None) => Self::Name(link.name.clone()),
        }
    }
}

impl From<Reference> for Port {
    fn from(reference: Reference) -> Self {
        Self::Written(WrittenPort(reference))
    }
}

/// A link, or a VLAN of the main document, that a config gives some address.
struct Addressed {
    reference: Reference,
    vlan: Option<u16>,
    /// Its static addresses and its VIP.
    holds: Vec<IpAddr>,
    dhcp: bool,
}

fn ip(node: &Node) -> Option<IpAddr> {
    node.as_str()?.split('/').next()?.parse().ok()
}

/// What a node's patches do with its links, whatever the spec's keys say.
#[derive(Clone, Debug, Default)]
pub struct PatchedLinks {
    /// The link and VLAN on which the patches put the node's address.
    pub(super) carrier: Option<(Reference, Option<u16>)>,
    /// The names and expressions of their aliases.
    aliases: Vec<(String, String)>,
    /// The kinds and names of the links that the patches create.
    made: Vec<(&'static str, String)>,
    addressed: Vec<Reference>,
}

impl PatchedLinks {
    /// Reads a config that holds only the patches. `address` is the one that ichor connects to.
    pub fn new(patched: &Config, address: Option<IpAddr>) -> Self {
        let links = patched.addressed_links();
        let holder = links.iter().find(|link| address.is_some_and(|address| link.holds.contains(&address)));
        // A DHCP document turns off DHCP on every other link, so if there is only one, the address comes from its link.
        let mut leased = links.iter().filter(|link| link.dhcp && matches!(link.reference, Reference::Link(_)));
        let carrier = holder.or_else(|| leased.next().filter(|_| leased.next().is_none()));
        let made = ["BondConfig", "BridgeConfig", "VLANConfig"].into_iter().flat_map(|kind| {
            patched.of_kind(kind).filter_map(move |link| Some((kind, link.str_at("name")?.to_owned())))
        });
        Self {
            made: made.collect(),
            carrier: carrier.map(|link| (link.reference.clone(), link.vlan)),
            aliases: patched.aliases().map(|(name, selector)| (name.to_owned(), selector.to_owned())).collect(),
            addressed: links.into_iter().map(|link| link.reference).collect(),
        }
    }

    /// Talos gives a link one alias only, so a patch's alias for this address must be used rather than hidden.
    pub(super) fn alias_for(&self, mac: Mac) -> Option<&str> {
        let mac = mac.to_string();
        let names_it = |selector: &str| selector.contains(&mac) && !selector.contains('!');
        let mut aliases = self.aliases.iter();
        aliases.find(|(name, selector)| !name.contains('%') && names_it(selector)).map(|(name, _)| name.as_str())
    }

    /// The kind of document that configures the link of this name.
    pub(super) fn kind_of(&self, name: &Node) -> &'static str {
        self.made.iter().find(|(_, made)| Some(made.as_str()) == name.as_str()).map_or("LinkConfig", |(kind, _)| kind)
    }

    /// The physical link that an earlier rendering chose: the one with any of `addresses`, or else with a lease.
    pub fn port_in(&self, live: &Config, addresses: &[IpAddr]) -> Option<Port> {
        let alias = |wanted: &str| {
            let (_, selector) = live.aliases().find(|(name, _)| *name == wanted)?;
            let is_patched = self.aliases.iter().any(|(name, _)| name == wanted);
            Some(if is_patched { Reference::Link(wanted.to_owned()) } else { Reference::Alias(selector.to_owned()) })
        };
        if let Some(ours @ Reference::Alias(_)) = alias(ALIAS) {
            return Some(ours.into());
        }
        let links = live.addressed_links();
        let holder = links.iter().find(|link| link.holds.iter().any(|held| addresses.contains(held)));
        let link = holder.or_else(|| links.iter().find(|link| link.dhcp && !self.addressed.contains(&link.reference)));
        let reference = match &link?.reference {
            Reference::Link(name) => {
                let vlan = live.of_kind("VLANConfig").find(|vlan| vlan.str_at("name") == Some(name));
                let name = vlan.and_then(|vlan| vlan.str_at("parent")).unwrap_or(name);
                alias(name).unwrap_or_else(|| Reference::Link(name.to_owned()))
            }
            other => other.clone(),
        };
        // A bond or a bridge disappears once no config declares it, so it cannot be kept as the chosen link.
        let is_made = matches!(&reference, Reference::Interface(name) | Reference::Link(name) if live.is_logical(name));
        (!is_made).then(|| reference.into())
    }
}

impl Config {
    fn aliases(&self) -> impl Iterator<Item = (&str, &str)> {
        self.of_kind("LinkAliasConfig")
            .filter_map(|alias| Some((alias.str_at("name")?, alias.str_at("selector.match")?)))
    }

    fn addressed_links(&self) -> Vec<Addressed> {
        let mut links = Vec::new();
        for interface in self.at("machine.network.interfaces").and_then(Node::as_list).unwrap_or_default() {
            let reference = match (interface.get("deviceSelector"), interface.str_at("interface")) {
                (Some(selector), _) => Reference::Device(DeviceSelector::from_yaml(selector)),
                (None, Some(name)) => Reference::Interface(name.to_owned()),
                (None, None) => continue,
            };
            links.extend(std::iter::once(interface).chain(interface.items_at("vlans")).map(|entry| {
                let held = entry.items_at("addresses").iter().chain(entry.get("cidr")).chain(entry.at("vip.ip"));
                Addressed {
                    reference: reference.clone(),
                    vlan: entry.get("vlanId").and_then(|id| id.as_int()?.try_into().ok()),
                    holds: held.filter_map(ip).collect(),
                    dhcp: entry.get("dhcp").and_then(Node::as_bool) == Some(true),
                }
            }));
        }
        for document in &self.documents {
            let (name, holds, dhcp) = match kind(document) {
                "LinkConfig" | "BondConfig" | "BridgeConfig" | "VLANConfig" => {
                    let held = document.items_at("addresses").iter().filter_map(|item| ip(item.get("address")?));
                    ("name", held.collect(), false)
                }
                "Layer2VIPConfig" => ("link", document.get("name").and_then(ip).into_iter().collect(), false),
                "DHCPv4Config" => ("name", Vec::new(), true),
                _ => continue,
            };
            let reference = document.str_at(name).map(|name| Reference::Link(name.to_owned()));
            links.extend(reference.map(|reference| Addressed { reference, vlan: None, holds, dhcp }));
        }
        links
    }
}
