//! Waiting for objects to change.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ichor_engine::lock;
use tokio::time::sleep;

use super::{HostCluster, Kind, Result};
use crate::config::Manifest;

/// Changes come in bursts, so this pause lets one inventory see several.
const DEBOUNCE: Duration = Duration::from_millis(200);
/// The polling interval for a user who may not watch.
const POLL: Duration = Duration::from_secs(2);

impl HostCluster {
    /// Returns once an object that `selector` selects has changed since its kind was last listed.
    pub async fn changed(&self, selector: &str) {
        let listed = lock(&self.listed).clone();
        let watch = async |(kind, version): (Kind, String)| self.first_change(kind, selector, &version).await;
        match listed.into_iter().map(watch).collect::<FuturesUnordered<_>>().next().await {
            Some(Ok(())) => sleep(DEBOUNCE).await,
            _ => sleep(POLL).await,
        }
    }

    /// Also returns when the host ends the watch, or no longer has that version.
    async fn first_change(&self, kind: Kind, selector: &str, version: &str) -> Result<()> {
        let changed = self.client().await?.wait_for_change(&self.collection(kind), selector, version).await;
        if !changed.map_err(|error| self.failure(error))? {
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Returns once the object with this UID is gone, even if another has taken its name.
    pub async fn gone(&self, kind: Kind, seen: &Manifest) -> Result<()> {
        loop {
            let (all, version) = self.list_with_version(kind, &self.selector()).await?;
            if all.iter().all(|live| live["metadata"]["uid"] != seen["metadata"]["uid"]) {
                return Ok(());
            }
            if self.first_change(kind, &self.selector(), &version.unwrap_or_default()).await.is_err() {
                sleep(POLL).await;
            }
        }
    }
}
