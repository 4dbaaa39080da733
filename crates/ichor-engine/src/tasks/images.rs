//! Pulling images, and running a Talos installer.

use ichor_planner::{Image, ImageUse, Outcome, Upgrade, UpgradePath};
use ichor_talos_api::{Client, Error, ImageStore, SelfUpgrade};

use super::{TRANSFER_TIMEOUT, nodes};
use crate::execute::outcome;

/// An error is how the step ends. A pull changes nothing, so one whose reply is lost is simply repeated.
pub(crate) async fn pull(client: &Client, image: &Image) -> Result<(), Outcome> {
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
    pulled(outcome(TRANSFER_TIMEOUT, request, None).await)
}

fn pulled(outcome: Outcome) -> Result<(), Outcome> {
    match outcome {
        Outcome::Done => Ok(()),
        Outcome::Unknown(reason) => Err(Outcome::Retryable(reason)),
        other => Err(other),
    }
}

/// `boot_id` is the boot that the node is in.
pub(crate) async fn install(
    client: &Client,
    api: &kube::Client,
    upgrade: &Upgrade,
    boot_id: &str,
) -> Result<Outcome, Outcome> {
    if upgrade.path != UpgradePath::InstallOnly {
        let request = SelfUpgrade {
            installer: &upgrade.installer,
            preserve: upgrade.path == UpgradePath::Preserving,
            force: upgrade.skips_etcd_check,
            stage: upgrade.skips_drain,
        };
        return Ok(outcome(TRANSFER_TIMEOUT, client.self_upgrade(&request), None).await);
    }
    let mut stored = String::new();
    let request = async { client.pull_installer(&upgrade.installer).await.map(|name| stored = name) };
    pulled(outcome(TRANSFER_TIMEOUT, request, None).await)?;
    if let Some(node) = &upgrade.note_on {
        nodes::note_install(api, node, Some(boot_id)).await.map_err(Outcome::Retryable)?;
    }
    let ended = outcome(TRANSFER_TIMEOUT, client.run_installer(&stored), None).await;
    if let (Outcome::Retryable(_) | Outcome::Failed(_), Some(node)) = (&ended, &upgrade.note_on) {
        // A note that cannot be removed costs one needless reboot, and means nothing after that.
        let _ = nodes::note_install(api, node, None).await;
    }
    Ok(ended)
}
