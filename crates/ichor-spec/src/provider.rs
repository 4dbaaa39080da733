//! What the spec needs to know of a provider, and what a provider needs to read and check its part of the spec.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use ichor_talos_config::{Config, Platform};
use ichor_yaml::{Findings, Node, Rule};
use serde_json::Value;

pub use crate::keys::{Key, Shape, formats};
use crate::model::Cluster;
pub use crate::names::{check_dns_name, dns_form};
pub use crate::read::{API_PORT, Files, items, parsed, variant};
pub use crate::report::{Report, Who};
pub use crate::variables::Scope;
use crate::vm::Delivery;

/// A value that the `provider` key can have.
pub struct ProviderKind {
    /// Its name, and the keys of its options.
    pub key: Key,
    /// Reads the options, which have already been validated against `key`.
    pub read: fn(&ProviderKeys<'_>) -> Provider,
    /// Every rule that the provider can report, so that a spec can waive them.
    pub rules: &'static [&'static [&'static Rule]],
}

/// The options under `provider`, with the context needed to read them.
pub struct ProviderKeys<'a> {
    /// `None` where the spec has only the provider's name.
    pub options: Option<&'a Node>,
    pub cluster_name: &'a Node,
    pub files: &'a Files<'a>,
    pub scope: &'a Scope<'a>,
}

/// The providers that a spec may name. Bare metal is always one of them, since it needs no provider at all.
pub struct Providers {
    kinds: Vec<&'static ProviderKind>,
    pub(crate) spec_shape: Shape,
}

impl Providers {
    /// This leaks the table of keys that it builds, so keep the result in a static.
    pub fn new(kinds: impl IntoIterator<Item = &'static ProviderKind>) -> Self {
        let mut all = vec![&METAL];
        all.extend(kinds.into_iter().filter(|kind| kind.key.name != METAL.key.name));
        Self { spec_shape: crate::keys::spec_shape(all.iter().map(|kind| kind.key).collect()), kinds: all }
    }

    pub(crate) fn only_metal() -> &'static Self {
        static ONLY_METAL: LazyLock<Providers> = LazyLock::new(|| Providers::new([]));
        &ONLY_METAL
    }

    pub fn rules(&self) -> impl Iterator<Item = &'static Rule> {
        self.kinds.iter().flat_map(|kind| kind.rules.iter().copied().flatten().copied())
    }

    /// An unknown name has already been reported. It is treated as bare metal, so that the rest can be checked.
    pub(crate) fn named(&self, name: &str) -> &'static ProviderKind {
        self.kinds.iter().find(|kind| kind.key.name == name).unwrap_or(&&METAL)
    }
}

/// Who creates and deletes a cluster's machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    /// The machines exist before the cluster does, and `down` resets them.
    Preexisting,
    /// `up` creates the machines, and `down` deletes them.
    Created,
    /// `up` requests the machines, and controllers create, bootstrap, replace and delete them.
    Delegated,
}

/// Where a node's address comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// The spec gives each node's address, whether static or from DHCP.
    InSpec,
    /// DHCP assigns the address, and the provider reports it once the machine is running.
    Dhcp,
    /// The address of a pod in a host cluster. It changes at each start, and only the provider can connect to it.
    PodNetwork,
}

/// The differences between providers that can be expressed as plain data.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub lifecycle: Lifecycle,
    pub addressing: Addressing,
    /// The Talos platform of a machine that boots a disk image.
    pub platform: Platform,
    pub longest_vm_name: usize,
    /// Whether the gateway of the nodes' subnet is also their DNS server, unless the spec names others.
    pub gateway_is_nameserver: bool,
    /// Whether the provider sets up a machine's firmware for Secure Boot when the spec asks for it.
    pub sets_up_secure_boot: bool,
    /// How a VM that boots a disk image gets its first config.
    pub delivery: Delivery,
    /// Whether the provider has several hosts, among which the `hosts` key chooses.
    pub chooses_host: bool,
    /// Whether the host tags `link.vlan`, so that the node itself sees an untagged link.
    pub tags_vlan: bool,
}

impl Capabilities {
    /// For VMs that ichor creates from a nocloud image, at addresses that the spec gives.
    pub const VIRTUAL_MACHINES: Self = Self {
        lifecycle: Lifecycle::Created,
        addressing: Addressing::InSpec,
        platform: Platform::NoCloud,
        longest_vm_name: 63,
        gateway_is_nameserver: false,
        sets_up_secure_boot: false,
        delivery: Delivery::AtCreation,
        chooses_host: false,
        tags_vlan: false,
    };
}

/// Something in a spec that a provider's [`Capabilities`] rule out.
#[derive(Clone, Copy, Debug)]
pub enum Unusable<'a> {
    Address,
    BootAddress,
    /// A pool's `nodes`, with their number.
    NodeList(usize),
    /// `${{ node.NAME }}`, with that name.
    NodeVariable(&'a str),
}

/// A provider with the options that one spec gives it.
pub trait ProviderConfig: Any + fmt::Debug + Send + Sync {
    /// The provider's name, as it is written in the spec.
    fn name(&self) -> &'static str;

    fn capabilities(&self) -> Capabilities;

    /// The provider that this one builds on, if another runs its machines.
    fn base(&self) -> Option<&dyn ProviderConfig> {
        None
    }

    /// Adds the provider's defaults to the `kubernetes` and `network` keys, and removes the keys that it ignores.
    fn apply_defaults(&self, _cluster_name: &Node, _kubernetes: &mut Node, _network: &mut Node, _scope: &Scope<'_>) {}

    /// The names of the provider's Service for the control plane nodes. The last is the default endpoint's host.
    fn service_names(&self, _cluster_name: &str) -> Vec<String> {
        Vec::new()
    }

    /// Reads a node's `vmPatches`. `None` if the provider has no use for them.
    fn read_vm_patches(&self, _written: Option<&Node>, _files: &Files<'_>, _scope: &Scope<'_>) -> Option<Vec<Value>> {
        None
    }

    /// Reports why the provider cannot use this part of the spec, and what to write instead.
    fn report_unusable(&self, _what: Unusable<'_>, _written: &Node, _scope: &Scope<'_>) {}

    /// Checks one node's rendered config.
    fn check_config(&self, _cluster: &Cluster, _config: &Config, _found: &mut Findings) {}

    /// Checks the whole cluster. `pools` is that key of the spec, for findings to point at.
    fn check(&self, _cluster: &Cluster, _pools: &Node, _report: &Report) {}
}

/// Where a cluster's machines come from.
#[derive(Clone, Debug)]
pub struct Provider(Arc<dyn ProviderConfig>);

impl Provider {
    pub fn new(config: impl ProviderConfig) -> Self {
        Self(Arc::new(config))
    }

    /// The provider's options, if they have this type.
    pub fn config<T: ProviderConfig>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    /// Like `config`, but falls back to the options of the base provider.
    pub fn config_or_base<T: ProviderConfig>(&self) -> Option<&T> {
        self.config().or_else(|| (self.base()? as &dyn Any).downcast_ref())
    }

    pub fn lifecycle(&self) -> Lifecycle {
        self.capabilities().lifecycle
    }

    pub fn is_delegated(&self) -> bool {
        self.lifecycle() == Lifecycle::Delegated
    }

    pub fn is_on_pod_network(&self) -> bool {
        self.capabilities().addressing == Addressing::PodNetwork
    }

    pub(crate) fn takes_addresses_from_spec(&self) -> bool {
        self.capabilities().addressing == Addressing::InSpec
    }
}

impl Deref for Provider {
    type Target = dyn ProviderConfig;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A provider's part of the spec that `ichor init` writes.
pub struct Starter {
    /// The cluster's name, which the provider may have had to adjust.
    pub name: String,
    /// What follows `provider:`.
    pub provider: String,
    /// What follows `endpoint: `, if that key is written out.
    pub endpoint: Option<String>,
    /// More keys of `kubernetes`, if any, and then the rest of the spec.
    pub rest: String,
}

pub static METAL: ProviderKind = ProviderKind {
    key: Key::new(
        "metal",
        Shape::Section(&[]),
        "Existing machines that are booted into maintenance mode. This provider has no options.",
    ),
    read: |_| Provider::new(Metal),
    rules: &[],
};

#[derive(Debug)]
struct Metal;

impl ProviderConfig for Metal {
    fn name(&self) -> &'static str {
        METAL.key.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { lifecycle: Lifecycle::Preexisting, platform: Platform::Metal, ..Capabilities::VIRTUAL_MACHINES }
    }
}
