//! What Talos goes on saying, or waiting for, after it has stopped being true.

use anyhow::Result;

use super::Context;
use crate::world::{Etcd, NodeState, World};

pub(super) fn start(node: &Context) {
    node.spawn("etcd health check", check_etcd);
    node.spawn("VIP election", wait_out_vip_leases);
}

/// A member that loses its quorum passes for healthy until the next check has timed out.
async fn check_etcd(node: Context) -> Result<()> {
    let is_healthy = |world: &World, state: &NodeState| world.healthy_in(state).is_some();
    loop {
        node.until(is_healthy).await;
        node.update(|state| state.boot.etcd_looks_healthy = true);
        node.until(|world, state| !is_healthy(world, state)).await;
        tokio::select! {
            () = node.delay(|delays| delays.etcd_health) => {}
            () = node.until(|world, state| state.boot.etcd != Etcd::Running || is_healthy(world, state)) => {}
        }
        if !node.read(is_healthy) {
            node.update(|state| state.boot.etcd_looks_healthy = false);
        }
    }
}

/// Holds the election again once the lease of a holder that never resigned has run out.
async fn wait_out_vip_leases(node: Context) -> Result<()> {
    loop {
        let (cluster, end) = node
            .find(|world, state| {
                let cluster = state.etcd_data?.cluster;
                Some((cluster, world.clusters[cluster].vip_lease_ends?))
            })
            .await;
        tokio::time::sleep_until(end.into()).await;
        node.update_world(|world| world.clusters[cluster].vip_lease_ends.take_if(|ends| *ends == end));
    }
}
