//! Reading a configured node's volumes.

use ichor_planner::Hardware;
use ichor_talos_api::{Client, Error};
use ichor_talos_config::{VolumePhase, VolumeStatus};

use super::optional;

/// Empty before Talos 1.8, which does not report volumes.
pub(super) async fn read(client: &Client, hardware: &Hardware) -> Result<Vec<VolumeStatus>, Error> {
    let mut volumes = Vec::new();
    for volume in optional(client.volume_statuses().await)?.unwrap_or_default() {
        let phase = match volume.phase.as_str() {
            "failed" => VolumePhase::Failed,
            // Directories and overlays are volumes too, and have no device.
            "ready" if !volume.location.is_empty() => VolumePhase::Ready,
            _ => continue,
        };
        let disk_path = if volume.parent_location.is_empty() { &volume.location } else { &volume.parent_location };
        let drive = hardware.drives.iter().find(|drive| drive.disk.dev_path == *disk_path);
        volumes.push(VolumeStatus {
            phase,
            is_encrypted: !matches!(volume.encryption_provider.as_str(), "" | "none"),
            key_slot: volume.encryption_slot.map(i128::from),
            lacks_a_key: !volume.encryption_failed_syncs.is_empty(),
            size: volume.size,
            disk: drive.map(|drive| drive.disk.clone()),
            is_on_system_disk: drive.is_some_and(|drive| drive.is_system),
            id: volume.id,
        });
    }
    Ok(volumes)
}
