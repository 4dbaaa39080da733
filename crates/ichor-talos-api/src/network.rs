//! A node's links, addresses and names.

use ipnet::IpNet;
use serde::Deserialize;

use crate::error::optional;
use crate::{Client, Error, ResourceKind};

/// A network link, physical or not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub name: String,
    /// Other names that a config may use for it: its alias, then the kernel's alternatives.
    pub aliases: Vec<String>,
    /// In lower case. A bond gives its own to its members.
    pub mac: String,
    /// The permanent MAC address. Empty if the driver or the Talos version does not report it.
    pub permanent_mac: String,
    /// `bond`, `vlan`, `veth` and so on; empty for hardware.
    pub kind: String,
    /// Ethernet hardware, as Talos's `physical` selector means it.
    pub physical: bool,
    /// Whether it can carry traffic.
    pub up: bool,
    pub mtu: u32,
    pub driver: String,
    pub bus_path: String,
    pub pci_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LinkSpec {
    alias: String,
    alt_names: Vec<String>,
    r#type: String,
    hardware_addr: String,
    permanent_addr: String,
    kind: String,
    operational_state: String,
    mtu: u32,
    driver: String,
    bus_path: String,
    #[serde(rename = "pciID")]
    pci_id: String,
}

/// An address that a link holds now: loopback, link-local and a VIP too.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Address {
    pub address: IpNet,
    #[serde(rename = "linkName")]
    pub link: String,
}

/// A node's host name, split at its first dot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Hostname {
    pub hostname: String,
    pub domainname: String,
}

impl Client {
    pub async fn links(&self) -> Result<Vec<Link>, Error> {
        let link = |(name, spec): (String, LinkSpec)| Link {
            name,
            aliases: [spec.alias].into_iter().chain(spec.alt_names).filter(|alias| !alias.is_empty()).collect(),
            mac: spec.hardware_addr,
            permanent_mac: spec.permanent_addr,
            physical: spec.r#type == "ether" && spec.kind.is_empty(),
            kind: spec.kind,
            // Drivers that cannot sense a carrier say "unknown", which Talos also treats as up.
            up: matches!(spec.operational_state.as_str(), "up" | "unknown"),
            mtu: spec.mtu,
            driver: spec.driver,
            bus_path: spec.bus_path,
            pci_id: spec.pci_id,
        };
        Ok(self.list_specs(ResourceKind::LINK).await?.into_iter().map(link).collect())
    }

    pub async fn addresses(&self) -> Result<Vec<Address>, Error> {
        Ok(self.list_specs(ResourceKind::ADDRESS).await?.into_iter().map(|(_, address)| address).collect())
    }

    /// `None` until the node has one.
    pub async fn hostname(&self) -> Result<Option<Hostname>, Error> {
        optional(self.get_spec(ResourceKind::HOSTNAME, "hostname").await)
    }

    /// The name of its Kubernetes Node, once it has a config and a host name.
    pub async fn node_name(&self) -> Result<Option<String>, Error> {
        #[derive(Deserialize)]
        struct Spec {
            nodename: String,
        }
        Ok(optional(self.get_spec::<Spec>(ResourceKind::NODE_NAME, "nodename").await)?.map(|spec| spec.nodename))
    }
}
