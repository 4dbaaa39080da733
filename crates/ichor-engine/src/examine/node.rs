//! Examines one node, with whatever permissions the client has.

use std::sync::Arc;

use ichor_doctor::live::{Link, NodeDetails, NodeEvidence, Peer as Known};
use ichor_planner::{Answer, Machine, Silence, Stage, Time};
use ichor_spec::Host;
use ichor_talos_api::{Client, ConfigSlot, Error, Peer};
use ichor_talos_config::Config;
use tokio::time::{Instant, timeout_at};

use super::programs;
use crate::observe::{read_machine, read_member};

pub(super) async fn visit(address: Host, peer: Result<Peer, Answer>, deadline: Instant) -> NodeEvidence {
    let mut node_evidence = NodeEvidence::at(address);
    let read = async {
        match peer? {
            Peer::Foreign { name } => Err(Answer::Foreign(name)),
            Peer::Maintenance { client, fingerprint } => {
                let mut machine =
                    read_machine(&client, &node_evidence.address, Time::ZERO).await.map_err(answer_for)?;
                machine.fingerprint = Some(fingerprint.to_string());
                Ok((machine, None))
            }
            Peer::Ours(client) => {
                let machine = read_configured(&client, &node_evidence.address, &mut node_evidence.details)
                    .await
                    .map_err(answer_for)?;
                Ok((machine, Some(client)))
            }
        }
    };
    let stopped = || Err(Answer::Silent(Silence::Unreachable("timed out".to_owned())));
    match timeout_at(deadline, read).await.unwrap_or_else(|_| stopped()) {
        Err(answer) => node_evidence.answer = Some(answer),
        Ok((machine, client)) => {
            let member = machine.member.as_ref();
            let is_well = member.is_some_and(|member| member.stage == Stage::Running && member.unmet.is_empty());
            if let Some(client) = client {
                let _ = timeout_at(deadline, look_closer(&client, is_well, &mut node_evidence.details)).await;
            }
            node_evidence.role = member.and_then(|member| member.role());
            node_evidence.name = member.and_then(|member| member.node_name.clone()).unwrap_or(node_evidence.name);
            node_evidence.answer = Some(Answer::Machine(machine.hardware.identity.clone()));
            node_evidence.machine = Some(machine);
        }
    }
    node_evidence
}

fn answer_for(error: Error) -> Answer {
    match error {
        // A relaying node passes on the error from its own connection attempt.
        Error::Lost(reason) if reason.contains("connection refused") => Answer::Silent(Silence::PortClosed),
        Error::Lost(reason) => {
            let deepest = reason.rsplit(": ").next().unwrap_or_default().trim_matches('"');
            Answer::Silent(Silence::Unreachable(deepest.to_owned()))
        }
        other => Answer::Unusable(other.to_string()),
    }
}

async fn read_configured(client: &Client, address: &Host, details: &mut NodeDetails) -> Result<Machine, Error> {
    let config = async {
        let reason = match client.machine_config(ConfigSlot::Running).await {
            Ok(Some(text)) => match Config::parse("the node's config", text.as_bytes()) {
                Ok(config) => return Ok((Arc::new(config), None)),
                Err(_) => "its config cannot be parsed",
            },
            Ok(None) => "it reports no config",
            Err(lost @ Error::Lost(_)) => return Err(lost),
            Err(_) => "only `os:admin` may read its config",
        };
        details.unseen.push((Link::Boot, reason.to_owned()));
        Ok((Arc::default(), None))
    };
    // Only `os:admin` may read the boot ID.
    let boot_id = async { Ok(client.boot_id().await.unwrap_or_default()) };
    let (mut machine, mut member, boot_id) =
        tokio::try_join!(read_machine(client, address, Time::ZERO), read_member(client, config), boot_id)?;
    member.boot_id = boot_id;
    machine.member = Some(member);
    Ok(machine)
}

/// Each answer is kept as it comes, so a deadline loses only the rest.
async fn look_closer(client: &Client, is_well: bool, details: &mut NodeDetails) {
    details.certified_names = client.certified_names().to_vec();
    tokio::join!(
        async { details.nameservers = client.nameservers().await.unwrap_or_default() },
        async { details.time_servers = client.time_servers().await.unwrap_or_default() },
        async { details.failed_volumes = client.failed_volumes().await.unwrap_or_default() },
        async { details.addresses = client.addresses().await.into_iter().flatten().map(|it| it.address).collect() },
        async {
            let found = client.diagnostics().await.into_iter().flatten();
            details.diagnostics = found.map(|it| (it.id, it.details.join("; "))).collect();
        },
        async {
            let known = |member: ichor_talos_api::DiscoveredMember| {
                let mut peer = Known::default();
                (peer.hostname, peer.addresses) = (member.hostname, member.addresses);
                peer
            };
            details.peers = client.discovered_members().await.into_iter().flatten().map(known).collect();
        },
        async { details.pods = programs::pods(client).await },
        async { details.service_exits = programs::service_exits(client).await },
        async {
            if !is_well {
                match client.dmesg().await {
                    Ok(log) => details.kernel_log = log,
                    Err(error) => {
                        details.unseen.push((Link::Images, format!("its kernel log cannot be read: {error}")))
                    }
                }
            }
        },
    );
}
