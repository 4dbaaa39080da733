//! The volumes that Talos manages, and how the node was booted.

use serde::Deserialize;

use crate::error::optional;
use crate::{Client, Error, ResourceKind};

const SECURITY_STATE: ResourceKind = ResourceKind::new("runtime", "SecurityStates.talos.dev");

/// A volume such as `EPHEMERAL`, or `u-data` for the user volume `data`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeStatus {
    #[serde(skip)]
    pub id: String,
    /// `waiting`, `ready`, `failed` and so on.
    pub phase: String,
    /// The device path of its partition, or of its whole disk.
    pub location: String,
    /// The device path of a partition's disk.
    pub parent_location: String,
    /// In bytes.
    pub size: u64,
    /// `luks2`, or empty.
    pub encryption_provider: String,
    /// The slot of the key that opened it.
    pub encryption_slot: Option<i64>,
    /// Why keys of the config could not be added to it, or others removed.
    pub encryption_failed_syncs: Vec<String>,
}

/// How the firmware started the node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityState {
    pub secure_boot: bool,
    /// Whether it booted a unified kernel image, and not through GRUB. Always false before Talos 1.10.
    #[serde(rename = "bootedWithUKI")]
    pub booted_with_uki: bool,
}

impl Client {
    /// [`Error::NotSupported`] before Talos 1.8.
    pub async fn volume_statuses(&self) -> Result<Vec<VolumeStatus>, Error> {
        let volumes = self.list_specs(ResourceKind::VOLUME).await?;
        Ok(volumes.into_iter().map(|(id, volume)| VolumeStatus { id, ..volume }).collect())
    }

    /// `None` very early in a boot.
    pub async fn security_state(&self) -> Result<Option<SecurityState>, Error> {
        optional(self.get_spec(SECURITY_STATE, "securitystate").await)
    }
}
