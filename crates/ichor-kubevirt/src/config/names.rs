//! The names of objects on the host, and the labels that mark them as ours.

use ichor_spec::provider::dns_form;
use ichor_spec::{Source, short_digest};
use ichor_talos_config::ByteSize;
use serde_json::{Value, json};

use super::objects::{IMAGE_SIZE, quantity};

pub const CLUSTER_LABEL: &str = "ichor/cluster";
pub const ROLE_LABEL: &str = "ichor/role";
/// The label on everything that belongs to one machine. Its value is the machine's name.
pub const NODE_LABEL: &str = "ichor/node";
/// A fingerprint of the secrets that a machine was created with.
pub const KEYS_ANNOTATION: &str = "ichor/keys";
/// A digest of a machine's definition. Its running instance keeps the one that it was started with.
pub const SHAPE_ANNOTATION: &str = "ichor/shape";
pub(super) const MANAGER_LABEL: &str = "app.kubernetes.io/managed-by";
pub(super) const MANAGER: &str = "ichor";

/// The names of one cluster's objects.
#[derive(Clone, Debug)]
pub struct Names {
    cluster: String,
    prefix: String,
}

impl Names {
    pub fn new(cluster: &str) -> Self {
        Self { cluster: cluster.to_owned(), prefix: dns_form(cluster) }
    }

    /// The cluster's name, in a form that is valid in an object's name.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The control planes' Service, whose name must start with a letter.
    pub fn service(&self) -> String {
        match self.prefix.starts_with(|first: char| first.is_ascii_digit()) {
            true => format!("api-{}", self.prefix),
            false => format!("{}-api", self.prefix),
        }
    }

    /// A DataVolume's source and size cannot change, so there is one for each image and size.
    pub(super) fn image(&self, source: &Source, size: ByteSize) -> String {
        let id = if size == IMAGE_SIZE { source.id.clone() } else { short_digest(&[&source.id, &quantity(size)]) };
        format!("{}-image-{id:.10}", self.prefix)
    }

    pub fn secret(machine: &str) -> String {
        format!("{machine}-config")
    }

    /// A machine's DataVolume: its system disk, or the data disk with this serial number.
    pub fn disk(machine: &str, serial: Option<&str>) -> String {
        format!("{machine}-{}", Self::volume(serial))
    }

    /// The same disk's name inside its machine.
    pub(super) fn volume(serial: Option<&str>) -> String {
        let is_fit = |serial: &str| {
            !serial.ends_with('-') && serial.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        match serial {
            None => "system".to_owned(),
            Some(serial) if is_fit(serial) => format!("data-{serial}"),
            Some(serial) => format!("data-{}", short_digest(&[serial])),
        }
    }

    pub fn labels(&self) -> Value {
        json!({MANAGER_LABEL: MANAGER, CLUSTER_LABEL: self.cluster})
    }

    /// Selects what has [`Self::labels`].
    pub fn selector(&self) -> String {
        format!("{MANAGER_LABEL}={MANAGER},{CLUSTER_LABEL}={}", self.cluster)
    }
}
