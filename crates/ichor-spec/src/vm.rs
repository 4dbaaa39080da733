//! The VM settings that all providers share.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use ichor_talos_config::{ByteSize, Mac, Minor, Secrets};
use sha2::{Digest, Sha256};

use crate::model::{Cluster, NodeSpec};
use crate::names::dns_form;

/// Where a virtual machine's first disk appears.
pub const SYSTEM_DISK: &str = "/dev/vda";
/// The default offset of the VIP into the subnet, for a cluster of VMs.
pub const VIP_OFFSET: u8 = 10;
const DISK_IMAGES_ENROL_KEYS: Minor = Minor::v1(14);

/// How a machine gets its first config.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The machine boots into maintenance mode, and the config is applied through the Talos API.
    Api,
    AtCreation,
}

/// A node's virtual hardware.
#[derive(Clone, Debug)]
pub struct Vm {
    /// The VM's name at the provider, where it shares a namespace with other clusters' VMs.
    pub name: String,
    pub uuid: String,
    pub mac: Mac,
    pub cpus: u32,
    /// In whole MiB, like the disks.
    pub memory: ByteSize,
    pub disk: ByteSize,
    /// By serial number.
    pub data_disks: BTreeMap<String, ByteSize>,
    /// The `image.source` key.
    pub(crate) source: Option<Source>,
    /// The node's own `vmPatches`.
    pub patches: Vec<serde_json::Value>,
    /// The `hosts` key: where the VM may be created. If it is empty, anywhere.
    pub hosts: Vec<String>,
    pub(crate) delivery: Delivery,
}

/// An image to boot machines from. It displays without any credentials that its URL has.
#[derive(Clone, PartialEq, Eq)]
pub struct Source {
    pub location: ImageLocation,
    /// Identifies the image across clusters. Editing a local file changes its ID.
    pub id: String,
    pub is_iso: bool,
    pub(crate) shown: String,
}

#[derive(Clone, PartialEq, Eq)]
pub enum ImageLocation {
    Url(String),
    File {
        path: PathBuf,
        /// Whether the file existed when the spec was read.
        exists: bool,
    },
}

impl Source {
    pub(crate) fn url(url: String, shown: String, is_iso: bool) -> Self {
        Self { id: short_digest(&[&url]), location: ImageLocation::Url(url), is_iso, shown }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.shown)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageFormat {
    Qcow2,
    Raw,
    Iso,
}

impl fmt::Display for ImageFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Qcow2 => "qcow2",
            Self::Raw => "raw",
            Self::Iso => "iso",
        })
    }
}

impl NodeSpec {
    pub fn delivery(&self) -> Delivery {
        self.vm.as_ref().map_or(Delivery::Api, |vm| vm.delivery)
    }
}

impl Cluster {
    /// What the node's virtual machine boots. `None` for a node that has none.
    pub fn boot_source(&self, node: &NodeSpec) -> Option<Source> {
        node.vm.as_ref()?.source.clone().or_else(|| {
            // Firmware with no keys enforces nothing, and before 1.14 only the ISO enrols Talos's keys. The node still
            // reads its cloud-init drive, and installs itself.
            let is_iso = self.provider.capabilities().sets_up_secure_boot
                && node.image.secure_boot
                && node.image.version.minor() < DISK_IMAGES_ENROL_KEYS;
            let url = node.image.addresses(&self.talos.factory)?.file(if is_iso { "iso" } else { "qcow2" });
            Some(Source::url(url.clone(), url, is_iso))
        })
    }
}

/// What the name of each of a cluster's VMs starts with.
pub fn vm_name_prefix(cluster: &str) -> String {
    format!("{}-", dns_form(cluster))
}

/// Every identifier that is derived from names uses this hash, so it must never change.
pub fn digest(parts: &[&str]) -> [u8; 32] {
    Sha256::digest(parts.join("\0")).into()
}

pub fn short_digest(parts: &[&str]) -> String {
    hex::encode(&digest(parts)[..8])
}

/// A version 8 UUID, which is the version for custom hashes.
pub fn derived_uuid(parts: &[&str]) -> String {
    let mut bytes = digest(parts);
    bytes[6] = bytes[6] & 0x0f | 0x80;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group])).join("-")
}

/// Distinguishes two clusters with the same name, without revealing any secret. It is stored in each VM's metadata.
///
/// It is a digest of the etcd CA, which no rotation changes.
pub fn fingerprint(secrets: &Secrets) -> String {
    short_digest(&[secrets.etcd_ca().text()])
}

/// Whether a stored fingerprint is of this cluster. Older VMs have a digest of the Talos CA of their time instead.
pub fn has_fingerprint(secrets: &Secrets, stored: &str) -> bool {
    let authorities = [secrets.etcd_ca(), secrets.talos_ca()].into_iter().chain(&secrets.retired().talos_cas);
    authorities.map(|authority| short_digest(&[authority.text()])).any(|digest| digest == stored)
}
