//! Probing the etcd members that match no examined node.

use std::net::IpAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use ichor_doctor::live::{Evidence, untried_members};
use ichor_planner::{Etcd, EtcdMember};
use ichor_spec::Host;
use ichor_talos_api::{Client, Peer};
use tokio::time::{Instant, timeout_at};

use crate::access::{Access, dial};

/// Each member has this long to answer, however long the examination has taken so far.
const TIMEOUT: Duration = Duration::from_secs(3);
const PEER_PORT: u16 = 2380;

/// For each such member's id, whether it answered.
pub(super) async fn probe(access: &Access, evidence: &Evidence) -> Vec<(u64, bool)> {
    let members = untried_members(evidence);
    if members.is_empty() {
        return Vec::new();
    }
    let relay = connect_to_healthy_member(access, evidence).await;
    let deadline = Instant::now() + TIMEOUT;
    let answers = members.iter().map(async |member| {
        let answered = timeout_at(deadline, answers(access, relay.as_ref(), member)).await;
        (member.id, answered.unwrap_or(false))
    });
    let mut answers = join_all(answers).await;
    // A peer address may be on a network that only the nodes are on, so no response from here proves nothing.
    let has_address = |id: u64| members.iter().any(|member| member.id == id && !member.addresses.is_empty());
    answers.retain(|(id, answered)| *answered || (relay.is_some() && has_address(*id)));
    answers
}

async fn connect_to_healthy_member(access: &Access, evidence: &Evidence) -> Option<Client> {
    let mut machines = evidence.nodes.iter().filter_map(|node| node.machine.as_ref());
    let healthy = machines.find(|machine| machine.member.as_ref().is_some_and(|it| it.etcd == Etcd::Healthy))?;
    match access.talos_by(Instant::now() + TIMEOUT, &healthy.address, ichor_talos_api::PORT).await {
        Ok(Peer::Ours(client)) => Some(client),
        _ => None,
    }
}

async fn answers(access: &Access, relay: Option<&Client>, member: &EtcdMember) -> bool {
    let mut tries = FuturesUnordered::new();
    for address in &member.addresses {
        tries.push(answers_at(access, relay, *address));
    }
    while let Some(answered) = tries.next().await {
        if answered {
            return true;
        }
    }
    false
}

/// Queries the member's Talos API through a control plane, and connects to its peer port from here. Either answer
/// counts.
async fn answers_at(access: &Access, relay: Option<&Client>, address: IpAddr) -> bool {
    let through_relay = async {
        let services = relay?.relayed_to(&address.to_string()).ok()?.services().await.ok()?;
        services.iter().find(|service| service.id == "etcd" && service.state == "Running").map(drop)
    };
    let host = Host::Ip(address);
    tokio::select! {
        Some(()) = through_relay => true,
        Ok(_) = dial(&*access.provider, &host, PEER_PORT) => true,
        else => false,
    }
}
