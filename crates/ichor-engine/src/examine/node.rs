//! A close look at one node, with whatever rights the client has.

use std::sync::Arc;

use ichor_doctor::live::{Insight, Link, Patient, Peer as Known};
use ichor_planner::{Answer, Machine, Silence, Stage, Time};
use ichor_spec::Host;
use ichor_talos_api::{Client, ConfigSlot, Error, Peer};
use ichor_talos_config::Config;
use tokio::time::{Instant, timeout_at};

use super::programs;
use crate::observe::{read_machine, read_member};

pub(super) async fn visit(address: Host, peer: Result<Peer, Answer>, deadline: Instant) -> Patient {
    let mut patient = Patient::at(address);
    let read = async {
        match peer? {
            Peer::Foreign { name } => Err(Answer::Foreign(name)),
            Peer::Maintenance { client, fingerprint } => {
                let mut machine = read_machine(&client, &patient.address, Time::ZERO).await.map_err(answer_for)?;
                machine.fingerprint = Some(fingerprint.to_string());
                Ok((machine, None))
            }
            Peer::Ours(client) => {
                let machine =
                    read_configured(&client, &patient.address, &mut patient.insight).await.map_err(answer_for)?;
                Ok((machine, Some(client)))
            }
        }
    };
    let stopped = || Err(Answer::Silent(Silence::Unreachable("timed out".to_owned())));
    match timeout_at(deadline, read).await.unwrap_or_else(|_| stopped()) {
        Err(answer) => patient.answer = Some(answer),
        Ok((machine, client)) => {
            let member = machine.member.as_ref();
            let is_well = member.is_some_and(|member| member.stage == Stage::Running && member.unmet.is_empty());
            if let Some(client) = client {
                let _ = timeout_at(deadline, look_closer(&client, is_well, &mut patient.insight)).await;
            }
            patient.role = member.and_then(|member| member.role());
            patient.name = member.and_then(|member| member.node_name.clone()).unwrap_or(patient.name);
            patient.answer = Some(Answer::Machine(machine.hardware.identity.clone()));
            patient.machine = Some(machine);
        }
    }
    patient
}

fn answer_for(error: Error) -> Answer {
    match error {
        // A relaying node passes on what its own dial said.
        Error::Lost(reason) if reason.contains("connection refused") => Answer::Silent(Silence::PortClosed),
        Error::Lost(reason) => {
            let deepest = reason.rsplit(": ").next().unwrap_or_default().trim_matches('"');
            Answer::Silent(Silence::Unreachable(deepest.to_owned()))
        }
        other => Answer::Unusable(other.to_string()),
    }
}

async fn read_configured(client: &Client, address: &Host, insight: &mut Insight) -> Result<Machine, Error> {
    let config = async {
        let reason = match client.machine_config(ConfigSlot::Running).await {
            Ok(Some(text)) => match Config::parse("the node's config", text.as_bytes()) {
                Ok(config) => return Ok((Arc::new(config), None)),
                Err(_) => "its config is not understood",
            },
            Ok(None) => "it shows no config",
            Err(lost @ Error::Lost(_)) => return Err(lost),
            Err(_) => "only `os:admin` may read its config",
        };
        insight.unseen.push((Link::Boot, reason.to_owned()));
        Ok((Arc::default(), None))
    };
    let (mut machine, member) =
        tokio::try_join!(read_machine(client, address, Time::ZERO), read_member(client, config))?;
    machine.member = Some(member);
    Ok(machine)
}

/// Each answer is kept as it comes, so a deadline loses only the rest.
async fn look_closer(client: &Client, is_well: bool, insight: &mut Insight) {
    insight.certified_names = client.certified_names().to_vec();
    tokio::join!(
        async { insight.nameservers = client.nameservers().await.unwrap_or_default() },
        async { insight.time_servers = client.time_servers().await.unwrap_or_default() },
        async { insight.failed_volumes = client.failed_volumes().await.unwrap_or_default() },
        async { insight.addresses = client.addresses().await.into_iter().flatten().map(|it| it.address).collect() },
        async {
            let found = client.diagnostics().await.into_iter().flatten();
            insight.diagnostics = found.map(|it| (it.id, it.details.join("; "))).collect();
        },
        async {
            let known = |member: ichor_talos_api::DiscoveredMember| {
                let mut peer = Known::default();
                (peer.hostname, peer.addresses) = (member.hostname, member.addresses);
                peer
            };
            insight.peers = client.discovered_members().await.into_iter().flatten().map(known).collect();
        },
        async { insight.pods = programs::pods(client).await },
        async { insight.service_exits = programs::service_exits(client).await },
        async {
            if !is_well {
                match client.dmesg().await {
                    Ok(log) => insight.kernel_log = log,
                    Err(error) => {
                        insight.unseen.push((Link::Images, format!("its kernel log cannot be read: {error}")))
                    }
                }
            }
        },
    );
}
