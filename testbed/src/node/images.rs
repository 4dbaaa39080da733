//! The images that a node has, and the time that it takes to download one.

use std::time::{Duration, Instant};

use super::Context;
use crate::world::NodeState;

/// A containerd, and a namespace in it, by their numbers in Talos's API.
pub(crate) type Store = (i32, i32);

/// Where the kubelet's image is kept, and from Talos 1.13 the installer's.
pub(crate) const SERVICES: Store = (1, 1);
/// Where Talos up to 1.12 pulls an installer. It is in memory, and no call but `Upgrade` pulls into it.
pub(crate) const INSTALLERS: Store = (0, 1);

const BYTES_PER_MILLISECOND: u128 = 1000;

#[derive(Default)]
pub(crate) struct Images {
    /// On the EPHEMERAL partition.
    pub(crate) stored: Vec<(Store, String)>,
    /// Each image that was downloaded, in order.
    pub(crate) downloads: Vec<String>,
}

/// Returns at once for an image that the node has, whatever the registry has under that tag now.
pub(crate) async fn download(node: &Context, store: Store, image: &str) {
    let entry = (store, image.to_owned());
    if node.read(|_, state| state.images.stored.contains(&entry)) {
        return;
    }
    let duration = node.read(|_, state| state.machine.delays.pull);
    node.note(|state| state.boot.download = Some((Instant::now(), duration)));
    node.delay(|delays| delays.pull).await;
    node.note(|state| {
        state.log(format!("pulled {image}"));
        state.images.downloads.push(image.to_owned());
        if store != INSTALLERS {
            state.images.stored.push(entry);
        }
    });
}

/// The size of the file that containerd writes a layer to, while it downloads one.
pub(crate) fn ingested_bytes(state: &NodeState) -> Option<usize> {
    let (start, duration): (Instant, Duration) = state.boot.download?;
    let elapsed = start.elapsed();
    (elapsed < duration).then(|| (elapsed.as_millis() * BYTES_PER_MILLISECOND) as usize)
}
