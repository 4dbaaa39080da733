//! What Proxmox has: its hosts, and the VMs that the token may see.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ichor_spec::vm_name_prefix;
use ichor_talos_config::ByteSize;
use ipnet::IpNet;

use crate::vm::{Mark, Options, Properties, SYSTEM_SERIAL, cluster_tag, family, own_disk, split_tags};

#[derive(Clone, Debug, Default)]
pub(crate) struct Datacenter {
    /// Sorted by name.
    pub(crate) hosts: Vec<Host>,
    pub(crate) vms: Vec<Vm>,
    /// The VMs that are listed, and whose settings could not be read.
    pub(crate) unread: Vec<UnreadVm>,
    /// What the token may do, at each path that the spec needs.
    pub(crate) privileges: BTreeMap<String, BTreeSet<String>>,
    /// Whether the spec's resource pool is missing.
    pub(crate) lacks_pool: bool,
    /// The addresses of new VMs at which something answered when the run began.
    pub(crate) answering: BTreeSet<IpAddr>,
    /// The host of each VM that this run is creating, by the VM's name. Proxmox does not list it yet.
    pub(crate) creating: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Host {
    pub(crate) name: String,
    /// Why it could not be asked.
    pub(crate) failure: Option<String>,
    /// Whether it did not answer at all, and has not only failed to list its storages or bridges.
    pub(crate) is_down: bool,
    /// `None` if the token may not audit the host.
    pub(crate) capacity: Option<Capacity>,
    pub(crate) storages: Vec<Storage>,
    pub(crate) bridges: Vec<Bridge>,
    /// The volumes of the image storage.
    pub(crate) images: Vec<String>,
    /// Whether a VM is being created, which has no name or mark until that ends.
    pub(crate) is_creating: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    pub(crate) cpus: u64,
    pub(crate) memory: ByteSize,
    pub(crate) free_memory: ByteSize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Storage {
    pub(crate) name: String,
    /// Such as `dir` or `lvmthin`.
    pub(crate) kind: String,
    pub(crate) content: Vec<String>,
    pub(crate) is_active: bool,
    pub(crate) is_shared: bool,
    pub(crate) available: Option<ByteSize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Bridge {
    pub(crate) name: String,
    pub(crate) is_vnet: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Vm {
    pub(crate) id: u32,
    pub(crate) host: String,
    /// Those in effect, without pending changes.
    pub(crate) options: Options,
    /// With pending changes. Empty unless the VM has a mark and runs.
    pub(crate) next_options: Options,
    pub(crate) mark: Option<Mark>,
    pub(crate) power: Power,
    /// Whether high availability starts it again when its guest powers off.
    pub(crate) is_highly_available: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Power {
    #[default]
    Stopped,
    Running,
    Paused,
}

#[derive(Clone, Debug)]
pub(crate) struct UnreadVm {
    pub(crate) id: u32,
    pub(crate) host: String,
    /// It comes from statistics, which expire a few minutes after a host dies.
    pub(crate) name: Option<String>,
    pub(crate) pool: Option<String>,
    pub(crate) tags: Vec<String>,
    pub(crate) failure: String,
}

impl Datacenter {
    /// The VMs that have the cluster's mark with their own VMID.
    pub(crate) fn vms_of<'a>(&'a self, cluster: &'a str) -> impl Iterator<Item = (&'a Vm, &'a Mark)> {
        self.vms.iter().filter_map(move |vm| Some((vm, vm.mark_of(cluster)?)))
    }

    pub(crate) fn host(&self, name: &str) -> Option<&Host> {
        self.hosts.iter().find(|host| host.name == name)
    }
}

impl Host {
    pub(crate) fn storage(&self, name: &str) -> Option<&Storage> {
        self.storages.iter().find(|storage| storage.name == name)
    }

    pub(crate) fn shares(&self, storage: &str) -> bool {
        self.storage(storage).is_some_and(|storage| storage.is_shared)
    }
}

impl Vm {
    /// Its mark, if it is one of this cluster's VMs. A template is nobody's node.
    pub(crate) fn mark_of(&self, cluster: &str) -> Option<&Mark> {
        self.mark.as_ref().filter(|mark| mark.cluster == cluster && mark.vmid == self.id && !self.is_template())
    }

    pub(crate) fn is_template(&self) -> bool {
        self.options.get("template").is_some_and(|value| value == "1")
    }

    pub(crate) fn has_tag(&self, tag: &str) -> bool {
        self.options.get("tags").is_some_and(|tags| split_tags(tags).any(|own| own == tag))
    }

    /// False for a VM that is kept only for its data disks, while its node is replaced.
    pub(crate) fn has_system_disk(&self) -> bool {
        own_disk(&self.options, SYSTEM_SERIAL).is_some()
    }

    /// Such as "VM 105 (lab-cp-1)".
    pub(crate) fn title(&self) -> String {
        match self.options.get("name") {
            Some(name) => format!("VM {} ({name})", self.id),
            None => format!("VM {}", self.id),
        }
    }
}

/// The static addresses that cloud-init gives a VM.
pub(crate) fn addresses_in(options: &Options) -> Vec<IpAddr> {
    let mut addresses = Vec::new();
    for (key, value) in options.iter().filter(|(key, _)| family(key) == "ipconfig") {
        let properties = Properties::parse(key, value);
        let own = ["ip", "ip6"].into_iter().filter_map(|name| properties.get(name)?.parse::<IpNet>().ok());
        addresses.extend(own.map(|address| address.addr()));
    }
    addresses
}

impl UnreadVm {
    /// The name in its tags, if those say that it is one of this cluster's VMs.
    pub(crate) fn tagged_name(&self, cluster: &str) -> Option<&str> {
        let prefix = vm_name_prefix(cluster);
        let name = self.tags.iter().find(|tag| tag.starts_with(&prefix))?;
        self.tags.contains(&cluster_tag(cluster)).then_some(name)
    }

    /// Whether nothing rules out that it is the cluster's VM of this name or, without a name, any of its VMs. Tags may
    /// have been refused or removed, so a VM without them rules out nothing.
    pub(crate) fn may_be(&self, cluster: &str, pool: Option<&str>, name: Option<&str>) -> bool {
        let fits = |own: &str| name.map_or_else(|| own.starts_with(&vm_name_prefix(cluster)), |name| own == name);
        if self.tagged_name(cluster).is_some() {
            return self.tags.iter().any(|tag| fits(tag));
        }
        let is_another_clusters =
            !self.tags.contains(&cluster_tag(cluster)) && self.tags.iter().any(|tag| tag.starts_with("ichor."));
        let is_in_other_pool = pool.is_some() && self.pool.as_deref() != pool;
        !is_another_clusters && !is_in_other_pool && self.name.as_deref().is_none_or(fits)
    }
}
