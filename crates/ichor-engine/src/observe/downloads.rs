//! Detecting that a node is downloading an image. No Talos API reports the pulls that Talos makes by itself.

use std::time::Duration;

use ichor_planner::Time;
use ichor_talos_api::Client;

/// containerd writes each layer to a file under here until it has all of it.
const INGEST: &str = "/var/lib/containerd/io.containerd.content.v1.content/ingest";
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Downloads {
    checked_at: Option<Time>,
    bytes: Option<u64>,
    progressed_at: Option<Time>,
}

impl Downloads {
    /// When a download on the node was last seen to make progress.
    pub(super) async fn progressed_at(&mut self, client: &Client, at: Time) -> Option<Time> {
        // The first observation skips this call, since `plan` and `status` make only one.
        let checked_at = *self.checked_at.get_or_insert(at);
        if at >= checked_at + PAUSE {
            self.checked_at = Some(at);
            let bytes = client.folder_size(INGEST).await.ok();
            if self.bytes.zip(bytes).is_some_and(|(before, now)| before != now) {
                self.progressed_at = Some(at);
            }
            self.bytes = bytes;
        }
        self.progressed_at
    }
}
