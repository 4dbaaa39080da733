//! The libvirt provider's options, and the objects that a cluster is made of there.

mod domain;
mod names;
mod network;
mod rules;
mod uri;
mod xml;

use ichor_talos_config::{Arch, Secrets};

pub use domain::{Accelerator, Domain, data_disk_xml};
pub use names::{ImageFormat, LOG_FOLDER, Names, OWN_POOL, OWN_POOL_FOLDER, OWN_POOL_UUID, WholeImage};
pub(crate) use network::VIP;
pub use network::{Reservation, default_network, network_xml, reservations};
pub(crate) use rules::{NO_BOOT_IMAGE, RULES, VM_TOO_SMALL, VM_UNFIT};
pub use uri::{InvalidUri, Ssh, Uri};
pub use xml::{NAMESPACE, SEED_NAMESPACE, disk_xml, own_pool_xml};

use crate::model::{Cluster, NodeSpec, Provider};
use crate::vm::short_digest;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Libvirt {
    pub uri: Uri,
    /// A storage pool that exists already. Without one, ichor keeps its own.
    pub pool: Option<String>,
    pub network: Attachment,
    pub(crate) prefers_uefi: bool,
}

/// What the machines are plugged into.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Attachment {
    #[default]
    Nat,
    Routed,
    /// A libvirt network that somebody else keeps.
    Existing(String),
    Bridge(String),
}

impl Attachment {
    /// Whether ichor makes the network.
    pub fn is_own(&self) -> bool {
        matches!(self, Self::Nat | Self::Routed)
    }
}

impl Libvirt {
    pub fn pool_name(&self) -> &str {
        self.pool.as_deref().unwrap_or(OWN_POOL)
    }

    /// The network or bridge that the machines of this cluster are plugged into.
    pub fn attachment(&self, cluster: &str) -> String {
        match &self.network {
            Attachment::Nat | Attachment::Routed => Names::new(cluster).network(),
            Attachment::Existing(name) | Attachment::Bridge(name) => name.clone(),
        }
    }

    pub fn uses_uefi(&self, node: &NodeSpec) -> bool {
        self.prefers_uefi || node.image.secure_boot || node.image.arch == Arch::Arm64
    }
}

impl Provider {
    pub fn libvirt(&self) -> Option<&Libvirt> {
        match self {
            Self::Libvirt(options) => Some(options),
            _ => None,
        }
    }
}

/// Tells apart two clusters of one name, and gives nothing away.
pub fn fingerprint(secrets: &Secrets) -> String {
    short_digest(&[secrets.talos_ca().text()])
}

/// The file name and XML of each object that `up` would define on a new host with KVM.
pub fn render(cluster: &Cluster, secrets: &Secrets) -> Vec<(String, String)> {
    let Some(options) = cluster.provider.libvirt() else { return Vec::new() };
    let folder = if options.pool.is_some() { names::USUAL_POOL_FOLDER } else { OWN_POOL_FOLDER };
    let pool = options.pool.is_none().then(|| ("pool.xml".to_owned(), own_pool_xml()));
    let network = network_xml(cluster).map(|xml| ("network.xml".to_owned(), xml));
    let domains = cluster.nodes.iter().filter_map(|node| {
        let xml = Domain::of(cluster, node)?.xml(folder, Accelerator::Kvm, secrets);
        Some((format!("domain-{}.xml", node.name), xml))
    });
    pool.into_iter().chain(network).chain(domains).collect()
}
