//! Reaching a worker through a control plane, as talosctl does. Talos's recommended firewall allows no other way.

use std::time::Duration;

use futures::FutureExt;
use futures::future::select_ok;
use ichor_planner::{Answer, Silence};
use ichor_spec::Host;
use ichor_talos_api::{Client, Peer};
use tokio::time::{sleep, timeout};

use crate::access::Access;

/// How long the direct connection is tried alone. A directly reachable node has answered by then.
const HEAD_START: Duration = Duration::from_secs(1);
const RELAY_TIMEOUT: Duration = Duration::from_secs(4);

impl Access {
    /// A new connection to the Talos API of the node at `address`: a direct one, or else through a control plane.
    pub(crate) async fn talos_or_relay(&self, address: &Host) -> Result<Peer, Answer> {
        let relays = self.relays_for(address);
        if relays.is_empty() {
            return self.talos(address).await;
        }
        let direct = self.talos(address);
        let relayed = async {
            sleep(HEAD_START).await;
            let attempts = relays.into_iter().map(|relay| self.relay(relay, address).boxed());
            let (client, _) = timeout(RELAY_TIMEOUT, select_ok(attempts)).await.ok()?.ok()?;
            Some(Peer::Ours(client))
        };
        tokio::pin!(direct, relayed);
        tokio::select! {
            answer = &mut direct => match answer {
                Err(silent @ Answer::Silent(Silence::Unreachable(_))) => relayed.await.ok_or(silent),
                answer => answer,
            },
            peer = &mut relayed => match peer {
                Some(peer) => Ok(peer),
                None => direct.await,
            },
        }
    }

    /// Empty for a control plane, which ichor has to reach itself; for a boot address, since a node in maintenance mode
    /// takes no relayed call; and where the provider's tunnel reaches each machine.
    fn relays_for(&self, address: &Host) -> Vec<&Host> {
        let Some(cluster) = self.cluster.as_deref().filter(|_| !self.provider.needs_tunnel()) else {
            return Vec::new();
        };
        let control_planes: Vec<&Host> = cluster.control_planes().map(|node| &node.address).collect();
        let is_boot_address =
            cluster.nodes.iter().any(|node| node.boot_address.as_ref() == Some(address) && node.address != *address);
        if control_planes.contains(&address) || is_boot_address { Vec::new() } else { control_planes }
    }

    /// The control plane checks the worker's certificate against our CA, so an answer comes from a node of ours.
    async fn relay(&self, relay: &Host, address: &Host) -> Result<Client, ()> {
        let Ok(Peer::Ours(control_plane)) = self.talos(relay).await else { return Err(()) };
        let client = control_plane.relayed_to(&address.to_string()).map_err(drop)?;
        client.version().await.map_err(drop)?;
        Ok(client)
    }
}
