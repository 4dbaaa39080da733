//! A cluster as its spec describes it, with inheritance, variables and defaults resolved.

use std::net::IpAddr;
use std::path::PathBuf;

use ichor_talos_config::settings::{ExtraLink, Port, VolumeSettings};
use ichor_talos_config::{
    Arch, Config, DiskSelector, Factory, ImageAddresses, KubernetesImages, Mac, Minor, Platform, Role, Schematic,
    Version,
};
use ichor_yaml::Span;
use ipnet::IpNet;

use crate::addons::Addon;
use crate::command::SecretsSource;
use crate::names::{Endpoint, Host, NodeName};
use crate::provider::Provider;
use crate::render::{NodeRecipe, Recipe};
use crate::rollout::{Backups, Rollout};
use crate::vm::Vm;

/// A spec that passed every check. Endpoint, subnets, VIP and installers are those of the resulting configs.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub spec_version: SpecVersion,
    pub name: String,
    /// The folder that holds the spec.
    pub dir: PathBuf,
    pub provider: Provider,
    pub protect: bool,
    pub secrets: SecretsSource,
    /// The files that the spec extends, the most general one first.
    pub bases: Vec<PathBuf>,
    pub backups: Backups,
    pub talos: Talos,
    pub kubernetes: Kubernetes,
    pub network: Network,
    /// Sorted by name.
    pub nodes: Vec<NodeSpec>,
    /// In the order in which they are installed.
    pub addons: Vec<Addon>,
    pub implicit: Implicit,
    pub recipe: Recipe,
    pub(crate) waivers: Vec<&'static str>,
}

impl Cluster {
    pub fn node(&self, name: &str) -> Option<&NodeSpec> {
        self.nodes.get(self.nodes.binary_search_by(|node| node.name.as_str().cmp(name)).ok()?)
    }

    /// Sorted by name.
    pub fn control_planes(&self) -> impl Iterator<Item = &NodeSpec> {
        self.nodes.iter().filter(|node| node.role == Role::ControlPlane)
    }

    /// Every address at which, according to the spec, a node may respond.
    pub fn node_addresses(&self) -> Vec<Host> {
        let mut addresses = Vec::new();
        for node in &self.nodes {
            addresses.push(node.address.clone());
            addresses.extend(node.boot_address.clone());
        }
        addresses
    }

    /// Whether the rule with this code is waived for the whole cluster, or for `node`.
    pub fn waived(&self, code: &str, node: Option<&NodeName>) -> bool {
        self.waivers.contains(&code)
            || node.and_then(|name| self.node(name.as_str())).is_some_and(|node| node.waivers.contains(&code))
    }
}

/// The spec's `version` key. The versions have the same keys, and differ only in their defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SpecVersion {
    /// The default contract is no newer than v1.13.
    V1 = 1,
    /// The default contract is the minor version of `talos.version`.
    V2 = 2,
}

impl SpecVersion {
    /// The version that new specs use.
    pub const NEWEST: Self = Self::V2;

    pub const fn number(self) -> u32 {
        self as u32
    }
}

#[derive(Clone, Debug)]
pub struct Talos {
    /// The version that nodes run, unless `image.version` overrides it.
    pub version: Version,
    pub contract: Minor,
    pub factory: Factory,
}

#[derive(Clone, Debug)]
pub struct Kubernetes {
    pub version: Version,
    pub endpoint: Endpoint,
    pub pod_subnets: Vec<IpNet>,
    pub service_subnets: Vec<IpNet>,
    pub dns_domain: String,
    pub schedule_on_control_planes: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    /// At most one for each IP family. If it is empty, the spec's keys assign no static addresses.
    pub subnets: Vec<IpNet>,
    pub gateways: Vec<IpAddr>,
    pub vip: Option<IpAddr>,
}

/// Which values were derived from other keys, rather than set by a key or a patch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Implicit {
    pub contract: bool,
    pub endpoint: bool,
    pub scheduling: bool,
}

/// One machine.
#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub name: NodeName,
    pub pool: String,
    pub role: Role,
    /// The address to connect to once the node is configured. On a pod network it is the node's name, which only the
    /// provider can connect to.
    pub address: Host,
    /// Its static addresses, from keys and patches alike. None on DHCP.
    pub addresses: Vec<IpNet>,
    /// Where it waits in maintenance mode, if not at `address`.
    pub boot_address: Option<Host>,
    /// The maintenance certificate's fingerprint, as the console shows it: 32 bytes in base64.
    pub fingerprint: Option<String>,
    /// Its SMBIOS UUID, in lower case.
    pub uuid: Option<String>,
    /// The `maintenance` key. This is not Talos's maintenance mode.
    pub is_out_of_service: bool,
    pub image: Image,
    /// The `installDisk` key. Also `None` if a patch sets the disk, since the patch takes precedence.
    pub install_disk: Option<DiskSelector>,
    pub link: LinkSpec,
    /// The `volumes` key.
    pub volumes: Vec<VolumeSettings>,
    pub auto: Auto,
    pub rollout: Rollout,
    /// `None` if the provider does not create machines.
    pub vm: Option<Vm>,
    /// The location of the node's name in the spec, or of its pool's `count`.
    pub span: Option<Span>,
    pub recipe: NodeRecipe,
    pub(crate) waivers: Vec<&'static str>,
}

/// What a node boots and installs.
#[derive(Clone, Debug)]
pub struct Image {
    pub version: Version,
    pub arch: Arch,
    pub platform: Platform,
    /// Whether the `platform` key is set. The installer is then that platform's even before Talos 1.10.
    pub names_platform: bool,
    pub secure_boot: bool,
    /// What to register with the factory. None where only an ID or an installer was given.
    pub schematic: Option<Schematic>,
    /// None for an installer that is not a factory's.
    pub schematic_id: Option<String>,
    pub installer: String,
    /// Whether the spec defines the image's contents. If not, an upgrade keeps the schematic that the node runs.
    pub names_schematic: bool,
}

impl Image {
    /// Where `factory` serves this image. None without a schematic's ID.
    pub fn addresses(&self, factory: &Factory) -> Option<ImageAddresses> {
        let id = self.schematic_id.as_ref()?;
        let mut addresses = ImageAddresses::new(factory.clone(), id, self.version.clone(), self.platform);
        addresses.arch = self.arch;
        addresses.names_platform |= self.names_platform;
        addresses.secure_boot = self.secure_boot;
        addresses.overlay = self.schematic.as_ref().is_some_and(|schematic| schematic.overlay().is_some());
        Some(addresses)
    }
}

/// The `link` key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LinkSpec {
    pub name: Option<String>,
    pub mac: Option<Mac>,
    pub vlan: Option<u16>,
    pub bond: Option<Bond>,
    pub dhcp: Option<bool>,
    pub mtu: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bond {
    pub mode: String,
    pub macs: Vec<Mac>,
}

/// The settings that ichor adds to Talos's base config by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Auto {
    pub hostname: bool,
    pub(crate) cert_sans: bool,
    pub installer: bool,
    pub link: bool,
    pub install_disk: bool,
}

/// The choices that can be made only by inspecting a live machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bindings {
    /// Replaces the `installDisk` key, but not a patch's disk.
    pub install_disk: Option<DiskSelector>,
    /// The node's running config has no install disk, and none should be added.
    pub diskless: bool,
    /// Used where neither a key nor a patch selects the interface. See [`Port::of`].
    pub link: Option<Port>,
    pub kubernetes_images: Option<KubernetesImages>,
    /// The addresses that a host cluster gave the control planes' Service.
    pub service: Vec<Host>,
    /// The DNS servers that DHCP gave the machine before it had a static address. Used where the spec names none.
    pub nameservers: Vec<IpAddr>,
    /// Whether EPHEMERAL was encrypted with `lockToState`, which depends on the contract at that time.
    pub locks_ephemeral: Option<bool>,
    /// The firewall lets anyone reach the Talos and Kubernetes APIs. A first config, and one that needs a reboot,
    /// cannot be applied in try mode, so it must not be the one that could lock ichor out.
    pub opens_apis: bool,
}

impl NodeSpec {
    /// The `links` key.
    pub fn extra_links(&self) -> &[ExtraLink] {
        &self.recipe.addressing.extra_links
    }
}

/// A choice that a config needs, but that has not been made yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unbound {
    /// The config has a selector that matches no disk, so nothing is erased.
    InstallDisk,
    /// The config selects the machine's only physical interface.
    Link,
}

/// One node's config.
#[derive(Clone, Debug)]
pub struct Rendered {
    pub config: Config,
    pub unbound: Vec<Unbound>,
}
