//! Pulling images, and running a Talos installer.

use ichor_planner::{Image, ImageUse, Upgrade, UpgradePath};
use ichor_talos_api::{Client, Error, ImageStore, SelfUpgrade};

use super::{TRANSFER_TIMEOUT, nodes, transfer};
use crate::execute::call_node;
use crate::step_error::{StepError, StepErrorKind};

pub(crate) async fn pull(client: &Client, image: &Image) -> Result<(), StepError> {
    let store = match image.used_by {
        ImageUse::Talos => ImageStore::System,
        ImageUse::Pods => ImageStore::Pods,
    };
    let request = async {
        match client.pull_image(&image.name, store).await {
            Err(Error::NotSupported(_)) => Ok(()),
            other => other,
        }
    };
    transfer(request).await
}

/// `boot_id` is the node's current boot.
pub(crate) async fn install(
    client: &Client,
    api: &kube::Client,
    upgrade: &Upgrade,
    boot_id: &str,
) -> Result<(), StepError> {
    if upgrade.path != UpgradePath::InstallOnly {
        let request = SelfUpgrade {
            installer: &upgrade.installer,
            preserve: upgrade.path == UpgradePath::Preserving,
            force: upgrade.skips_etcd_check,
            stage: upgrade.skips_drain,
        };
        return call_node(TRANSFER_TIMEOUT, client.self_upgrade(&request)).await;
    }
    let installer = transfer(client.pull_installer(&upgrade.installer)).await?;
    if let Some(node) = &upgrade.note_on {
        nodes::annotate_install(api, node, Some(boot_id)).await?;
    }
    let result = call_node(TRANSFER_TIMEOUT, client.run_installer(&installer)).await;
    // After a lost reply the installer may have run, so the annotation stays.
    if let Err(error) = &result
        && error.kind() != StepErrorKind::Unknown
        && let Some(node) = &upgrade.note_on
    {
        // If this fails, the annotation costs one needless reboot, and has no effect after that.
        let _ = nodes::annotate_install(api, node, None).await;
    }
    result
}
