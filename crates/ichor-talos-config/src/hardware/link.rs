//! Network links, and which of them a config selects.

use std::fmt;

use ichor_yaml::{Map, Node, emit_inline};

use super::cel::{self, Subject};
use super::{Mac, glob, text_field};

/// A link as Talos reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub name: String,
    /// Other names that a config may use for it.
    pub alt_names: Vec<String>,
    /// A bond gives its own address to its members.
    pub mac: Option<Mac>,
    /// The permanent hardware address, if the driver reports it.
    pub permanent_mac: Option<Mac>,
    pub driver: String,
    pub bus_path: String,
    pub pci_id: String,
    /// Ethernet hardware: not a bond, VLAN, bridge or tunnel.
    pub physical: bool,
    pub up: bool,
}

/// How a config names a link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkSelector {
    Name(String),
    /// A `deviceSelector`. Talos configures every link that matches.
    Device(DeviceSelector),
    /// The `match` of a `LinkAliasConfig`. Talos ignores the alias unless exactly one link matches.
    Cel(String),
    /// The `match` of a numbered alias, such as `net%d`, which names every link that matches.
    CelNumbered(String),
}

/// Attributes that a link must all match. Strings are globs, and addresses match only in lower case with colons.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceSelector {
    pub bus_path: Option<String>,
    pub hardware_addr: Option<String>,
    pub permanent_addr: Option<String>,
    pub pci_id: Option<String>,
    pub driver: Option<String>,
    pub physical: Option<bool>,
}

/// An address as selectors see it.
pub(super) fn address_text(mac: Option<Mac>) -> String {
    mac.map(|mac| mac.to_string()).unwrap_or_default()
}

impl DeviceSelector {
    pub(crate) fn from_yaml(selector: &Node) -> Self {
        let text = |key| text_field(selector, key);
        Self {
            bus_path: text("busPath"),
            hardware_addr: text("hardwareAddr"),
            permanent_addr: text("permanentAddr"),
            pci_id: text("pciID"),
            driver: text("driver"),
            physical: selector.get("physical").and_then(Node::as_bool),
        }
    }

    /// The value for `deviceSelector`.
    pub fn to_yaml(&self) -> Node {
        let patterns = [
            ("busPath", &self.bus_path),
            ("hardwareAddr", &self.hardware_addr),
            ("permanentAddr", &self.permanent_addr),
            ("pciID", &self.pci_id),
            ("driver", &self.driver),
        ];
        let patterns = patterns.into_iter().filter_map(|(key, pattern)| Some((key, Node::from(pattern.as_ref()?))));
        patterns.chain(self.physical.map(|physical| ("physical", physical.into()))).collect::<Map>().into()
    }

    fn matches(&self, link: &Link) -> bool {
        let patterns = [
            (&self.bus_path, &link.bus_path),
            (&self.hardware_addr, &address_text(link.mac)),
            (&self.permanent_addr, &address_text(link.permanent_mac)),
            (&self.pci_id, &link.pci_id),
            (&self.driver, &link.driver),
        ];
        let mut verdicts = patterns
            .into_iter()
            .filter_map(|(pattern, text)| Some(glob(pattern.as_deref().filter(|pattern| !pattern.is_empty())?, text)))
            .chain(self.physical.map(|physical| physical == link.physical))
            .peekable();
        // An empty selector matches nothing.
        verdicts.peek().is_some() && verdicts.all(|matches| matches)
    }
}

impl LinkSelector {
    /// Whether Talos would select `link`, or `None` if that is unknown.
    pub fn matches(&self, link: &Link) -> Option<bool> {
        match self {
            Self::Name(name) => Some(*name == link.name || link.alt_names.contains(name)),
            Self::Device(selector) => Some(selector.matches(link)),
            Self::Cel(_) | Self::CelNumbered(_) if !link.physical => Some(false),
            Self::Cel(expression) | Self::CelNumbered(expression) => cel::evaluate(expression, Subject::Link(link)),
        }
    }
}

impl fmt::Display for LinkSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(text) | Self::Cel(text) | Self::CelNumbered(text) => f.pad(text.trim()),
            Self::Device(selector) => f.pad(&emit_inline(&selector.to_yaml())),
        }
    }
}
