//! Waiting for objects to change.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ichor_engine::lock;
use serde_json::Value;
use tokio::time::sleep;

use super::{HostCluster, Kind, Result, escaped};

/// One change brings others, which one look can then take in together.
const LULL: Duration = Duration::from_millis(200);
/// Between looks, for a user who may not watch.
const POLL: Duration = Duration::from_secs(2);

impl HostCluster {
    /// Returns once an object that `selector` selects has changed since its kind was last listed.
    pub async fn changed(&self, selector: &str) {
        let listed = lock(&self.listed).clone();
        let watch = async |(kind, version): (Kind, String)| self.first_change(kind, selector, &version).await;
        match listed.into_iter().map(watch).collect::<FuturesUnordered<_>>().next().await {
            Some(Ok(())) => sleep(LULL).await,
            _ => sleep(POLL).await,
        }
    }

    /// Also returns when the host ends the watch, or no longer has that version.
    async fn first_change(&self, kind: Kind, selector: &str, version: &str) -> Result<()> {
        let path =
            format!("{}?watch=true&resourceVersion={version}&labelSelector={}", self.path(kind), escaped(selector));
        let request =
            http::Request::get(path).header("accept", kind.accept(false)).body(Vec::new()).unwrap_or_default();
        let events = self.answered(self.connect().await?.client.request_events::<Value>(request)).await?;
        match std::pin::pin!(events).next().await {
            Some(Ok(kube::core::WatchEvent::Error(_)) | Err(_)) | None => sleep(POLL).await,
            Some(Ok(_)) => {}
        }
        Ok(())
    }

    /// Returns once this very object is gone, whether or not another has its name by then.
    pub async fn gone(&self, kind: Kind, seen: &crate::config::Manifest) -> Result<()> {
        loop {
            let (all, version) = self.list_at(kind, &self.selector()).await?;
            if all.iter().all(|live| live["metadata"]["uid"] != seen["metadata"]["uid"]) {
                return Ok(());
            }
            if self.first_change(kind, &self.selector(), &version.unwrap_or_default()).await.is_err() {
                sleep(POLL).await;
            }
        }
    }
}
