//! The libvirt provider's options, and the libvirt objects that make up a cluster.

mod check;
mod domain;
mod names;
mod network;
mod read;
mod uri;
mod xml;

use ichor_spec::provider::{Capabilities, ProviderConfig, Report, Scope, items};
use ichor_spec::{Cluster, NodeSpec};
use ichor_talos_config::{Arch, Secrets};
use ichor_yaml::Node;

pub use domain::{Accelerator, Domain, data_disk_xml};
pub use names::{LOG_FOLDER, Names, OWN_POOL, OWN_POOL_FOLDER, OWN_POOL_UUID, WholeImage};
pub use network::{Reservation, default_network, network_xml, reservations};
pub use read::KIND;
pub use uri::{InvalidUri, Ssh, Uri};
pub use xml::{NAMESPACE, SEED_NAMESPACE, disk_xml, own_pool_xml};

/// A volume's name has to fit into a file name, with room for the mark.
const LONGEST_VM_NAME: usize = 150;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Libvirt {
    pub uri: Uri,
    /// A storage pool that exists already. Without one, ichor keeps its own.
    pub pool: Option<String>,
    pub network: Attachment,
    pub(crate) prefers_uefi: bool,
}

/// The network that the VMs are attached to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Attachment {
    #[default]
    Nat,
    Routed,
    /// A libvirt network that somebody else manages.
    Existing(String),
    Bridge(String),
}

impl Attachment {
    /// Whether ichor creates the network.
    pub fn is_own(&self) -> bool {
        matches!(self, Self::Nat | Self::Routed)
    }
}

impl Libvirt {
    pub fn pool_name(&self) -> &str {
        self.pool.as_deref().unwrap_or(OWN_POOL)
    }

    /// The network or bridge that this cluster's VMs are attached to.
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

impl ProviderConfig for Libvirt {
    fn name(&self) -> &'static str {
        KIND.key.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            longest_vm_name: LONGEST_VM_NAME,
            // The gateway is libvirt's dnsmasq, which resolves names as the host does.
            gateway_is_nameserver: self.network.is_own(),
            sets_up_secure_boot: true,
            ..Capabilities::VIRTUAL_MACHINES
        }
    }

    fn apply_defaults(&self, cluster_name: &Node, _kubernetes: &mut Node, network: &mut Node, _scope: &Scope<'_>) {
        if self.network.is_own() && items(network.get("subnet")).is_empty() {
            let (subnet, _) = default_network(cluster_name.as_str().unwrap_or_default());
            network.set("subnet", Node::from(subnet.to_string()).derived_from(cluster_name));
        }
    }

    fn check(&self, cluster: &Cluster, _pools: &Node, report: &Report) {
        check::check(cluster, self, report);
    }
}

/// The file name and XML of each object that `up` would define on a new host with KVM.
pub fn render(cluster: &Cluster, secrets: &Secrets) -> Vec<(String, String)> {
    let Some(options) = cluster.provider.config::<Libvirt>() else { return Vec::new() };
    let folder = if options.pool.is_some() { names::USUAL_POOL_FOLDER } else { OWN_POOL_FOLDER };
    let pool = options.pool.is_none().then(|| ("pool.xml".to_owned(), own_pool_xml()));
    let network = network_xml(cluster).map(|xml| ("network.xml".to_owned(), xml));
    let domains = cluster.nodes.iter().filter_map(|node| {
        let xml = Domain::of(cluster, node)?.xml(folder, Accelerator::Kvm, secrets);
        Some((format!("domain-{}.xml", node.name), xml))
    });
    pool.into_iter().chain(network).chain(domains).collect()
}
