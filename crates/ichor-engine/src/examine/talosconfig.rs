//! Examining a cluster with only a talosconfig, and no spec.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use ichor_doctor::live::{Check, Evidence, Link, NodeEvidence};
use ichor_spec::Host;
use ichor_talos_api::{Client, Credentials, Peer};
use ichor_talos_config::{ClientCertificate, Role};
use ichor_yaml::{Diagnostic, Node};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use super::{FIRST_LOOK, KubernetesView, SECOND_LOOK, etcd_peers, node, probe_ports};
use crate::access::Access;
use crate::driver::Driver;
use crate::kubernetes::Kubernetes;
use crate::rules::TALOSCONFIG_UNUSABLE;

/// How long the cluster has to list its other nodes, which leaves time to examine them.
const SURVEY: Duration = Duration::from_millis(3500);

/// The current context of a talosconfig.
#[derive(Clone, Debug)]
pub struct Talosconfig {
    pub context: String,
    pub endpoints: Vec<(Host, u16)>,
    pub nodes: Vec<Host>,
    pub certificate: ClientCertificate,
    pub(crate) credentials: Credentials,
}

impl Talosconfig {
    pub fn read(file: &Node) -> Result<Self, Diagnostic> {
        let unusable = |why: &str| TALOSCONFIG_UNUSABLE.finding(format!("the talosconfig {why}"));
        let context = file.str_at("context").unwrap_or_default();
        let entry = file.get("contexts").and_then(|contexts| contexts.get(context)).ok_or_else(|| {
            unusable("has no current context").help("pass the file that talosctl uses, usually ~/.talos/config")
        })?;
        let client = ClientCertificate::from_talosconfig(file);
        let credentials = client.and_then(|it| {
            Some((Credentials::from_pem(it.ca().text(), it.certificate().text(), it.key().text()).ok()?, it))
        });
        let (credentials, certificate) = credentials.ok_or_else(|| {
            unusable(&format!("lacks a valid `ca`, `crt` or `key` in its context {context:?}")).help(
                "issue a new one from the cluster's secrets; a context that signs in through a service is not \
                 supported",
            )
        })?;
        let listed = |key: &str| {
            let parse = |item: &Node| {
                let text = item.as_str().unwrap_or_default();
                host_and_port(text).ok_or_else(|| {
                    unusable(&format!("has {text:?} under `{key}`")).help("give an address or a host name")
                })
            };
            entry.items_at(key).iter().map(parse).collect::<Result<Vec<_>, _>>()
        };
        let nodes = listed("nodes")?.into_iter().map(|(host, _)| host).collect();
        Ok(Self { context: context.to_owned(), endpoints: listed("endpoints")?, nodes, certificate, credentials })
    }
}

fn host_and_port(text: &str) -> Option<(Host, u16)> {
    let text = text.trim().trim_start_matches("https://").trim_end_matches('/');
    let with_port = || {
        let (host, port) = text.rsplit_once(':')?;
        Some((host.trim_matches(['[', ']']).parse().ok()?, port.parse().ok()?))
    };
    text.trim_matches(['[', ']']).parse().ok().map(|host| (host, ichor_talos_api::PORT)).or_else(with_port)
}

/// Connects to the talosconfig's addresses and the cluster's endpoint. Other nodes are queried through a control plane.
pub async fn examine_with_talosconfig(
    provider: Arc<dyn Driver>,
    talosconfig: &Talosconfig,
) -> Result<Evidence, Diagnostic> {
    let mut given = talosconfig.endpoints.clone();
    let others = talosconfig.nodes.iter().filter(|node| talosconfig.endpoints.iter().all(|(host, _)| host != *node));
    given.extend(others.map(|node| (node.clone(), ichor_talos_api::PORT)));
    if given.is_empty() {
        let finding = TALOSCONFIG_UNUSABLE.finding("the talosconfig has no endpoints and no nodes");
        return Err(finding.help("run `talosctl config endpoint ADDRESS...` with the control planes' addresses"));
    }
    let mut evidence = Evidence::default();
    evidence.cluster.clone_from(&talosconfig.context);
    if let Some(flaw) = talosconfig.credentials.flaw() {
        let finding = TALOSCONFIG_UNUSABLE.finding(format!("the talosconfig's certificate {flaw}")).help(
            "issue a new one: `ichor talosconfig`, or `talosctl gen config --with-secrets FILE -t talosconfig NAME \
             URL`",
        );
        evidence.checks.push(Check::cause(Link::TalosApi, finding));
        return Ok(evidence);
    }

    let access = Access::with_talosconfig(provider, talosconfig, None);
    let (access, start) = (&access, Instant::now());
    let (offer, relays) = mpsc::unbounded_channel();
    let direct = given.into_iter().map(move |(host, port)| {
        let offer = offer.clone();
        async move {
            let peer = access.talos_by(start + FIRST_LOOK, &host, port).await;
            if let Ok(Peer::Ours(client)) = &peer {
                let _ = offer.send(client.clone());
            }
            drop(offer);
            node::visit(host, peer, start + FIRST_LOOK).await
        }
    });
    let (direct, beyond) = tokio::join!(join_all(direct), look_beyond(access, &talosconfig.nodes, relays, start));
    let Beyond { nodes, endpoint, kubernetes } = beyond.unwrap_or_default();
    for node in direct.into_iter().chain(nodes) {
        merge(&mut evidence.nodes, node);
    }
    // Two nodes with one host name must still be told apart.
    let names: Vec<String> = evidence.nodes.iter().map(|node| node.name.clone()).collect();
    for node in evidence.nodes.iter_mut().filter(|node| names.iter().filter(|name| **name == node.name).count() > 1) {
        node.name = format!("{} at {}", node.name, node.address);
    }
    evidence.nodes.sort_by_key(|node| (node.role != Some(Role::ControlPlane), node.name.clone()));
    evidence.endpoint = endpoint;
    kubernetes.add_to(&mut evidence);
    probe_ports(&*access.provider, &mut evidence, start + SECOND_LOOK).await;
    let answers = etcd_peers::probe(access, &evidence).await;
    evidence.etcd_peers.extend(answers);
    Ok(evidence)
}

/// A machine counts once, even if it was reached in several ways.
fn merge(nodes: &mut Vec<NodeEvidence>, new: NodeEvidence) {
    let is_same = |known: &&mut NodeEvidence| {
        let identities =
            known.machine.iter().zip(&new.machine).map(|(a, b)| (&a.hardware.identity, &b.hardware.identity));
        identities.into_iter().any(|(one, other)| one.is_same_machine(other))
            || (known.address == new.address && (known.machine.is_none() || new.machine.is_none()))
    };
    match nodes.iter_mut().find(is_same) {
        None => nodes.push(new),
        Some(known) if known.machine.is_some() => {}
        Some(known) if new.machine.is_some() => *known = new,
        Some(known) => (known.name, known.role) = (new.name, new.role),
    }
}

#[derive(Default)]
struct Beyond {
    nodes: Vec<NodeEvidence>,
    endpoint: Option<String>,
    kubernetes: KubernetesView,
}

/// Examines everything that can be found through the first control plane to answer.
async fn look_beyond(
    access: &Access,
    named: &[Host],
    mut relays: mpsc::UnboundedReceiver<Client>,
    start: Instant,
) -> Option<Beyond> {
    let find_relay = async {
        loop {
            let client = relays.recv().await?;
            if client.services().await.is_ok_and(|services| services.iter().any(|service| service.id == "etcd")) {
                return Some(client);
            }
        }
    };
    let relay = timeout_at(start + FIRST_LOOK, find_relay).await.ok()??;
    let until = (Instant::now() + SURVEY).min(start + FIRST_LOOK);
    let view = async {
        let (endpoint, kubernetes) = timeout_at(until, kubernetes(access, &relay)).await.ok().flatten().unzip();
        (endpoint, KubernetesView::of(kubernetes.as_ref(), until + Duration::from_secs(1)).await)
    };
    let (discovered, members, (endpoint, kubernetes)) =
        tokio::join!(timeout_at(until, relay.discovered_members()), timeout(SURVEY / 2, relay.etcd_members()), view);

    let mut roster = Roster(named.iter().cloned().map(NodeEvidence::at).collect());
    for member in members.into_iter().flatten().flatten() {
        let addresses = member.peer_urls.iter().filter_map(|url| host_and_port(url)?.0.ip()).collect::<Vec<_>>();
        roster.add(&member.hostname, &addresses, Some(Role::ControlPlane));
    }
    for node in kubernetes.api.nodes().into_iter().flatten() {
        roster.add(&node.name, &node.addresses, None);
    }
    for member in discovered.into_iter().flatten().flatten() {
        let role = if member.machine_type == "worker" { Role::Worker } else { Role::ControlPlane };
        roster.add(&member.hostname, &member.addresses, Some(role));
    }
    let relay = &relay;
    let visits = roster.0.into_iter().map(|listed| async move {
        let peer = Peer::Ours(relay.relayed_to(&listed.address.to_string()).ok()?);
        let mut seen = node::visit(listed.address, Ok(peer), start + SECOND_LOOK - Duration::from_secs(1)).await;
        if seen.machine.is_none() {
            (seen.name, seen.role) = (listed.name, listed.role);
        }
        Some(seen)
    });
    Some(Beyond { nodes: join_all(visits).await.into_iter().flatten().collect(), endpoint, kubernetes })
}

/// Only an administrator is given a kubeconfig.
async fn kubernetes(access: &Access, control_plane: &Client) -> Option<(String, Kubernetes)> {
    let file = ichor_yaml::parse_str("kubeconfig", &control_plane.kubeconfig().await.ok()?).ok()?;
    let endpoint = file.items_at("clusters").first()?.str_at("cluster.server")?;
    let admin = ClientCertificate::from_kubeconfig(&file)?;
    Some((endpoint.to_owned(), Kubernetes::new(Arc::clone(&access.provider), endpoint, &admin).await.ok()?))
}

/// The nodes that the talosconfig, etcd, Kubernetes or discovery lists, each once.
struct Roster(Vec<NodeEvidence>);

impl Roster {
    fn add(&mut self, name: &str, addresses: &[IpAddr], role: Option<Role>) {
        let Some(first) = addresses.first() else { return };
        let is_it =
            |node: &NodeEvidence| node.address.ip().is_some_and(|ip| addresses.contains(&ip)) || node.name == name;
        let place = self.0.iter().position(is_it).unwrap_or_else(|| {
            self.0.push(NodeEvidence::at(Host::Ip(*first)));
            self.0.len() - 1
        });
        let node = &mut self.0[place];
        node.role = node.role.or(role);
        if !name.is_empty() {
            name.clone_into(&mut node.name);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn endpoints_are_read_as_talosctl_takes_them() {
        for (text, expected) in [
            ("10.0.0.1", Some("10.0.0.1 50000")),
            ("10.0.0.1:50123", Some("10.0.0.1 50123")),
            ("https://talos.example.net:443", Some("talos.example.net 443")),
            ("fd00::1", Some("fd00::1 50000")),
            ("[fd00::1]:50001", Some("fd00::1 50001")),
            ("two words", None),
            ("host:99999", None),
        ] {
            let read = super::host_and_port(text).map(|(host, port)| format!("{host} {port}"));
            assert_eq!(read.as_deref(), expected, "{text}");
        }
    }
}
