//! Machines that a provider makes, whichever provider that is.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use ichor_talos_config::{ByteSize, Mac, Minor};
use sha2::{Digest, Sha256};

use crate::model::{Cluster, NodeSpec, Provider};

/// Where a virtual machine's first disk appears.
pub const SYSTEM_DISK: &str = "/dev/vda";
const DISK_IMAGES_ENROL_KEYS: Minor = Minor::v1(14);

/// Who makes and removes a cluster's machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    /// They exist before the cluster, and `down` resets them.
    Owner,
    /// `up` makes them, and `down` deletes them.
    Ichor,
    /// `up` asks for them, and controllers make, bootstrap, replace and delete them.
    Controllers,
}

/// How a machine gets its first config.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// It waits in maintenance mode.
    Api,
    AtCreation,
}

/// A node's virtual hardware.
#[derive(Clone, Debug)]
pub struct Vm {
    /// Its name at the provider, where other clusters' machines are too.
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
    pub(crate) patches: Vec<serde_json::Value>,
}

/// An image to boot machines from. It displays without any credentials that its URL has.
#[derive(Clone, PartialEq, Eq)]
pub struct Source {
    pub location: ImageLocation,
    /// The same for the same image in any cluster. A file that is edited gets another.
    pub id: String,
    pub is_iso: bool,
    pub(crate) shown: String,
}

#[derive(Clone, PartialEq, Eq)]
pub enum ImageLocation {
    Url(String),
    File {
        path: PathBuf,
        /// When the spec was read.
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

impl Provider {
    pub fn lifecycle(&self) -> Lifecycle {
        match self {
            Self::Metal => Lifecycle::Owner,
            Self::Libvirt(_) | Self::KubeVirt(_) => Lifecycle::Ichor,
            Self::Capi(_) => Lifecycle::Controllers,
        }
    }
}

impl NodeSpec {
    pub fn delivery(&self) -> Delivery {
        match &self.vm {
            Some(vm) if !vm.source.as_ref().is_some_and(|source| source.is_iso) => Delivery::AtCreation,
            _ => Delivery::Api,
        }
    }
}

impl Cluster {
    /// What the node's virtual machine boots. `None` for a node that has none.
    pub fn boot_source(&self, node: &NodeSpec) -> Option<Source> {
        node.vm.as_ref()?.source.clone().or_else(|| {
            // Firmware with no keys enforces nothing, and before 1.14 only the ISO enrols Talos's. The node still reads
            // its config from cidata, and installs itself.
            let is_iso = self.provider.libvirt().is_some()
                && node.image.secure_boot
                && node.image.version.minor() < DISK_IMAGES_ENROL_KEYS;
            let url = node.image.addresses(&self.talos.factory)?.file(if is_iso { "iso" } else { "qcow2" });
            Some(Source::url(url.clone(), url, is_iso))
        })
    }
}

/// All that is derived from names comes from here, so it must never change.
pub(crate) fn digest(parts: &[&str]) -> [u8; 32] {
    Sha256::digest(parts.join("\0")).into()
}

pub fn short_digest(parts: &[&str]) -> String {
    hex(digest(parts).into_iter().take(8))
}

/// A UUID of version 8, the one for hashes of our own.
pub(crate) fn derived_uuid(parts: &[&str]) -> String {
    let mut bytes = digest(parts);
    bytes[6] = bytes[6] & 0x0f | 0x80;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let mut bytes = bytes.into_iter();
    [4, 2, 2, 2, 6].map(|length| hex(bytes.by_ref().take(length))).join("-")
}

fn hex(bytes: impl Iterator<Item = u8>) -> String {
    bytes.map(|byte| format!("{byte:02x}")).collect()
}
