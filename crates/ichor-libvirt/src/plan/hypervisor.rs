//! What a libvirt host has.

use std::collections::{BTreeMap, BTreeSet};

use ichor_talos_config::{Arch, ByteSize};
use ipnet::IpNet;

use crate::config::{Accelerator, Names, OWN_POOL_UUID, Reservation, WholeImage};

/// Each `None` means unknown.
#[derive(Clone, Debug, Default)]
pub struct Hypervisor {
    /// The best accelerator for each architecture in the spec. An architecture that the host cannot run is missing.
    pub accelerators: BTreeMap<Arch, Accelerator>,
    pub has_uefi: BTreeSet<Arch>,
    pub has_tpm: BTreeSet<Arch>,
    pub total_memory: Option<ByteSize>,
    pub available_memory: Option<ByteSize>,
    /// The free space where ichor's own pool would be.
    pub free_space: Option<ByteSize>,
    pub routes: Vec<Route>,
    pub links: Option<Vec<String>>,
    pub pools: Vec<Pool>,
    /// The volumes of every pool in which ichor has any.
    pub volumes: Vec<Volume>,
    pub networks: Vec<Network>,
    pub domains: Vec<Domain>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    pub to: IpNet,
    pub link: String,
}

#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub name: String,
    pub uuid: String,
    /// `None` unless its volumes are files.
    pub folder: Option<String>,
    pub is_active: bool,
    pub autostarts: bool,
    pub available: ByteSize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub pool: String,
    pub name: String,
    pub path: String,
    pub capacity: ByteSize,
    /// The path of its backing image.
    pub backing: Option<String>,
}

/// What ichor wrote into an object's metadata. A network's has only the cluster.
#[derive(Clone, Debug, Default)]
pub struct Mark {
    pub cluster: String,
    pub address: String,
    /// The fingerprint of the secrets that it was created with.
    pub keys: String,
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    pub name: String,
    pub uuid: String,
    pub mark: Option<Mark>,
    pub is_active: bool,
    pub autostarts: bool,
    pub forward: String,
    pub bridge: String,
    /// The host's addresses in it.
    pub gateways: Vec<IpNet>,
    pub reservations: Vec<Reservation>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    #[default]
    Off,
    Paused,
    Running,
}

/// A domain as it runs, or as it would start.
#[derive(Clone, Debug, Default)]
pub struct Domain {
    pub name: String,
    pub uuid: String,
    pub mark: Option<Mark>,
    /// Whether its cidata still holds a config.
    pub has_first_config: bool,
    pub power: Power,
    pub autostarts: bool,
    pub arch: String,
    pub uses_uefi: bool,
    pub cpus: u32,
    /// `None` where it follows the host's.
    pub cpu_model: Option<String>,
    pub memory: ByteSize,
    pub disks: Vec<Disk>,
    pub macs: Vec<String>,
    /// The networks and bridges that it is attached to.
    pub attachments: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Disk {
    pub path: String,
    pub target: String,
    pub serial: Option<String>,
}

impl Pool {
    pub(super) fn is_own(&self) -> bool {
        self.uuid == OWN_POOL_UUID
    }
}

impl Hypervisor {
    pub fn domains_of<'a>(&'a self, cluster: &'a str) -> impl Iterator<Item = &'a Domain> + Clone {
        self.domains.iter().filter(move |domain| is_marked(domain.mark.as_ref(), cluster))
    }

    pub(crate) fn volumes_of(&self, cluster: &str) -> impl Iterator<Item = &Volume> {
        let names = Names::new(cluster);
        self.volumes.iter().filter(move |volume| names.domain_of(&volume.name).is_some())
    }

    pub(super) fn network_of(&self, cluster: &str) -> Option<&Network> {
        self.networks.iter().find(|network| is_marked(network.mark.as_ref(), cluster))
    }

    pub(super) fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == name)
    }

    /// One of a cluster's volumes, in whichever pool it is.
    pub(super) fn volume(&self, name: &str) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.name == name)
    }

    /// An image in this pool whose upload is complete.
    pub(super) fn whole_image(&self, pool: &str, volume: &str) -> Option<WholeImage> {
        let mut in_pool = self.volumes.iter().filter(|it| it.pool == pool);
        in_pool.clone().find(|it| it.name == volume)?;
        in_pool.find_map(|it| WholeImage::from_marker(&it.name).filter(|image| image.volume == volume))
    }
}

fn is_marked(mark: Option<&Mark>, cluster: &str) -> bool {
    mark.is_some_and(|mark| mark.cluster == cluster)
}
