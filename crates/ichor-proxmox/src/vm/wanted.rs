//! The VM that the spec asks for.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ichor_spec::{Cluster, NodeSpec};
use ichor_talos_config::ByteSize;

use super::{Options, Properties, cluster_tag};
use crate::config::Proxmox;

/// What Talos needs, where Proxmox's API has other defaults.
const SETTINGS: [(&str, &str); 9] = [
    // The default, kvm64, is too old for Talos. This type can migrate between any two hosts.
    ("cpu", "x86-64-v2-AES"),
    ("sockets", "1"),
    ("balloon", "0"),
    ("machine", "q35"),
    ("ostype", "l26"),
    // For the disks that a CSI driver attaches.
    ("scsihw", "virtio-scsi-pci"),
    ("serial0", "socket"),
    ("rng0", "source=/dev/urandom"),
    ("onboot", "1"),
];

#[derive(Clone, Debug)]
pub(crate) struct Wanted {
    pub(crate) name: String,
    pub(crate) cluster_tag: String,
    /// With the patches applied. Of a drive there is only what a patch adds.
    pub(crate) options: Options,
    /// The patches, merged.
    pub(crate) patched: Options,
    pub(crate) storage: String,
    pub(crate) disk: ByteSize,
    pub(crate) data_disks: BTreeMap<String, ByteSize>,
    pub(crate) has_tpm: bool,
}

impl Wanted {
    pub(crate) fn of(cluster: &Cluster, node: &NodeSpec) -> Option<Self> {
        let (provider, vm) = (cluster.provider.config::<Proxmox>()?, node.vm.as_ref()?);
        let mut options: Options =
            SETTINGS.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
        let mut set = |key: &str, value: String| options.insert(key.to_owned(), value);
        set("name", vm.name.clone());
        set("smbios1", format!("uuid={}", vm.uuid));
        set("memory", (vm.memory.bytes() >> 20).to_string());
        set("bios", if provider.prefers_uefi || node.image.secure_boot { "ovmf" } else { "seabios" }.to_owned());
        set("agent", u8::from(may_have_agent(node)).to_string());
        let tag = node.link.vlan.map(|vlan| format!(",tag={vlan}")).unwrap_or_default();
        let mtu = node.link.mtu.map(|mtu| format!(",mtu={mtu}")).unwrap_or_default();
        set("net0", format!("virtio={},bridge={}{tag}{mtu}", vm.mac, provider.bridge));
        set("ipconfig0", ip_config(cluster, node));
        let servers: Vec<&str> = cluster.recipe.nameservers.iter().map(|server| server.spelling()).collect();

        // They count as patched, so that they are unset when they leave the spec.
        let mut patched =
            Options::from_iter((!servers.is_empty()).then(|| ("nameserver".to_owned(), servers.join(" "))));
        for (key, value) in vm.patches.iter().filter_map(|patch| patch.as_object()).flatten() {
            match value.as_str() {
                Some(value) => merge(&mut patched, key, value),
                None => drop(patched.remove(key)),
            }
        }
        patched.iter().for_each(|(key, value)| merge(&mut options, key, value));

        let mut wanted = Self {
            name: vm.name.clone(),
            cluster_tag: cluster_tag(&cluster.name),
            options,
            patched,
            storage: provider.storage.clone(),
            disk: vm.disk,
            data_disks: vm.data_disks.clone(),
            has_tpm: node.image.secure_boot,
        };
        wanted.options.insert("cores".to_owned(), (vm.cpus / wanted.sockets().unwrap_or(1)).to_string());
        Some(wanted)
    }

    /// `None` if a patch has set it to nonsense.
    pub(crate) fn sockets(&self) -> Option<u32> {
        self.options.get("sockets")?.parse().ok().filter(|sockets| *sockets > 0)
    }

    /// Each network device's bridge and VLAN.
    pub(crate) fn bridges(&self) -> impl Iterator<Item = (String, Option<String>)> {
        self.properties_of("net")
            .filter_map(|nic| Some((nic.get("bridge")?.to_owned(), nic.get("tag").map(str::to_owned))))
    }

    pub(crate) fn properties_of(&self, family: &str) -> impl Iterator<Item = Properties> {
        let options = self.options.iter().filter(move |(key, _)| super::family(key) == family);
        options.map(|(key, value)| Properties::parse(key, value))
    }
}

fn merge(options: &mut Options, key: &str, value: &str) {
    let mut properties = options.get(key).map(|old| Properties::parse(key, old)).unwrap_or_default();
    properties.merge(&Properties::parse(key, value));
    options.insert(key.to_owned(), properties.to_string());
}

/// An image with the agent does not finish booting without its channel, so an unknown image gets one.
fn may_have_agent(node: &NodeSpec) -> bool {
    let Some(schematic) = &node.image.schematic else { return true };
    schematic.extensions().iter().any(|extension| extension.spelling().ends_with("qemu-guest-agent"))
}

/// What makes Talos wait in maintenance mode at the node's own address.
fn ip_config(cluster: &Cluster, node: &NodeSpec) -> String {
    let mut parts = Vec::new();
    for (suffix, is_ipv4) in [("", true), ("6", false)] {
        let of_family = || node.addresses.iter().filter(|own| own.addr().is_ipv4() == is_ipv4);
        let is_in_subnet = |ip: IpAddr| cluster.network.subnets.iter().any(|subnet| subnet.contains(&ip));
        // Any other address that a patch gives may be for another link.
        let address = of_family()
            .find(|own| Some(own.addr()) == node.address.ip())
            .or_else(|| of_family().find(|own| node.address.ip().is_none() || is_in_subnet(own.addr())));
        let Some(address) = address else { continue };
        parts.push(format!("ip{suffix}={address}"));
        let is_its_gateway = |gateway: &&IpAddr| gateway.is_ipv4() == is_ipv4;
        parts.extend(
            cluster.network.gateways.iter().find(is_its_gateway).map(|gateway| format!("gw{suffix}={gateway}")),
        );
    }
    if parts.is_empty() { "ip=dhcp".to_owned() } else { parts.join(",") }
}
