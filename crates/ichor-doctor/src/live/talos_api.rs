//! Checks that a node's Talos API responds, and that it accepts our credentials.

use ichor_planner::{Answer, Silence, is_same_host};
use ichor_talos_config::Role;
use ichor_yaml::{Diagnostic, Severity};

use super::chain::{Check, Link};
use super::evidence::{Evidence, NodeEvidence};
use super::in_words;
use super::rules::NODE_CLOCK;

ichor_yaml::rules! {
    pub(super) static RULES;

    NODE_UNREACHABLE = Error "node-unreachable" "Nothing answers at a node's address",
        "The machine is off, has not booted Talos, or has a different address. In maintenance mode a machine takes its \
         address from DHCP, whatever the spec says; set that address as `bootAddress`.";

    NODE_MOVED = Error "node-moved" "A node is not at the address that ichor connects to",
        "DHCP gave it a new lease, or its config sets a different address or puts it on a link without a cable. A \
         control plane's address is also in etcd's membership, which can be corrected only while there is a quorum.";

    NODE_UNCONFIGURED = Error "node-unconfigured" "A node is in maintenance mode",
        "The node was never sent a config, was reset, or its install failed. Clients then report an unknown authority, \
         since maintenance mode has a throwaway CA.";

    TALOS_API_CLOSED = Error "talos-api-closed" "A machine is reachable, but its Talos API port is closed",
        "Up to Talos 1.12 the port is closed for the whole install, which lasts as long as the installer image takes \
         to pull. A worker's port is closed or unresponsive, on every boot, until it has reached a control plane on \
         port 50001. A node that takes more than seven seconds to complete the TLS handshake looks the same.";

    TRUSTD_UNREACHABLE = Error "trustd-unreachable" "A worker cannot get the certificate for its Talos API",
        "At each boot a worker requests its certificate from trustd, on port 50001 of the cluster's endpoint or of a \
         control plane node. It checks that trustd's certificate includes the address that it connected to. The \
         worker's kubelet does not wait for this.";

    TALOS_CREDENTIALS = Error "talos-credentials" "A node and its client do not trust each other",
        "A node trusts only the CA in its config, so regenerated secrets do not work. A client certificate lasts a \
         year by default, and must be for client authentication only.";

    ADDRESS_NOT_CERTIFIED = Error "address-not-certified" "A node's certificate lacks the address in use",
        "The certificate has the node's own addresses and `machine.certSANs`. A forwarded, NAT or load balancer \
         address is not the node's own, and the API server's `certSANs` are a separate list.";
}

const TRUSTD: u16 = 50001;

pub(super) fn check(evidence: &Evidence, node: &NodeEvidence) -> Vec<Check> {
    let NodeEvidence { name, address, .. } = node;
    let link = Link::TalosApi;
    let check = match (&node.machine, &node.answer) {
        (Some(machine), _) if machine.member.is_none() => {
            let help = match evidence.has_spec {
                true => "run `ichor up`".to_owned(),
                false => format!("send its config: `talosctl apply-config --insecure -n {address} -f FILE`"),
            };
            let help = super::etcd::help_without_quorum(evidence, node).unwrap_or(help);
            let message = format!("{name} waits in maintenance mode at {}, with no config", machine.address);
            Check::symptom(link, NODE_UNCONFIGURED.finding(message).help(help))
        }
        (Some(machine), _) if machine.address != *address => Check::aside(link, moved(node, &machine.address)),
        (Some(_), _) => match uncertified(evidence, node) {
            None => Check::sound(link),
            // Talos leaves a node's own address out of the certificate only if it is in the pod or service subnets.
            Some(finding) if node.holds_its_address() => Check::symptom(Link::Network, finding),
            Some(finding) => Check::aside(link, finding),
        },
        (None, Some(Answer::Foreign(other))) => {
            let other = other.as_ref().map(|other| format!(", which calls itself {other},")).unwrap_or_default();
            let finding =
                TALOS_CREDENTIALS.finding(format!("the node at {address}{other} has a different CA from ours"));
            let help = "if the secrets were regenerated, restore the old ones; otherwise correct the address";
            Check::cause(link, finding.help(help))
        }
        (None, Some(Answer::Unusable(reason))) if reason.contains("its clock is") => {
            let help =
                "check the date on this machine; then let the node reach a time server, or set its firmware's clock";
            Check::cause(link, NODE_CLOCK.finding(format!("{name}: {reason}")).help(help))
        }
        (None, Some(Answer::Unusable(reason))) => {
            let help = "issue a new client certificate from the cluster's secrets, with `ichor talosconfig` or \
                        `talosctl gen config --with-secrets FILE -t talosconfig NAME URL`";
            Check::cause(link, TALOS_CREDENTIALS.finding(format!("{name}: {reason}")).help(help))
        }
        (
            None,
            Some(Answer::Silent(silence @ (Silence::PortClosed | Silence::NoHandshake | Silence::HandshakeFailed(_)))),
        ) => closed(evidence, node, silence),
        (None, Some(Answer::Silent(Silence::Unreachable(reason)))) => unreachable(evidence, node, reason),
        (None, _) => Check::unseen(link, "it was not asked"),
    };
    let unseen = node.details.unseen.iter().map(|(link, why)| Check::unseen(*link, why));
    unseen.chain([check]).collect()
}

fn moved(node: &NodeEvidence, to: &dyn std::fmt::Display) -> Diagnostic {
    NODE_MOVED.finding(format!("{} is at {to}, and no longer at {}", node.name, node.address)).help(format!(
        "reserve {} for it at the DHCP server or give it that address in its config; or connect to it at {to} from now \
         on",
        node.address
    ))
}

fn unreachable(evidence: &Evidence, node: &NodeEvidence, reason: &str) -> Check {
    let NodeEvidence { name, address, .. } = node;
    let registered = evidence.kube_node(node).filter(|listed| listed.ready).map(|listed| &listed.addresses);
    let mut peers = evidence.nodes.iter().flat_map(|other| &other.details.peers);
    let known = registered.or(peers.find(|peer| is_same_host(&peer.hostname, name)).map(|peer| &peer.addresses));
    // If the nodes are reached by name or through NAT, a different address does not mean that this one has moved.
    let are_dialled_directly = evidence.nodes.iter().any(NodeEvidence::holds_its_address);
    if let Some((known, own)) = known.zip(address.ip())
        && let Some(now) = known.iter().find(|other| other.is_ipv4() == own.is_ipv4())
        && !known.contains(&own)
        && are_dialled_directly
    {
        return Check::aside(Link::TalosApi, moved(node, now));
    }
    let help = match registered {
        Some(_) => {
            "its Node is Ready, but a Node stays Ready for a minute after its machine dies; if it is still Ready after \
             that, check the route and the firewalls between here and its port 50000"
        }
        None => {
            "look at its console: it may be off, have halted because of its CPU or because it booted the ISO again, or \
             have a different address, which `ichor discover SUBNET` finds"
        }
    };
    // A machine with no config has never had the node's own address.
    let message = match &node.at_boot_address {
        Some((boot_address, Answer::Silent(silence))) if registered.is_none() => {
            let there = match silence {
                Silence::PortClosed => "the port is closed",
                Silence::NoHandshake => "no TLS handshake in time",
                Silence::Unreachable(reason) | Silence::HandshakeFailed(reason) => reason,
            };
            format!(
                "{name} does not answer at its boot address {boot_address} ({there}), nor at {address} ({reason}), \
                 which its config gives it"
            )
        }
        _ => format!("{name} does not answer at {address} ({reason})"),
    };
    Check::symptom(Link::TalosApi, NODE_UNREACHABLE.finding(message).help(help))
}

fn closed(evidence: &Evidence, node: &NodeEvidence, silence: &Silence) -> Check {
    let who = if node.name == node.address.to_string() { "a machine" } else { &node.name };
    let (state, if_slow) = match silence {
        Silence::HandshakeFailed(reason) => (&*format!("accepts a connection, but {reason}"), ""),
        Silence::NoHandshake => (
            "accepts a connection but finishes no TLS handshake in time",
            "; if it is only slow, check its load and the path MTU",
        ),
        _ => ("is closed", ""),
    };
    let finding = TALOS_API_CLOSED.finding(format!("{who} is at {}, and its port 50000 {state}", node.address));
    if node.role == Some(Role::ControlPlane) {
        let help = "read its console: it may be installing, unable to pull its image, or not running Talos";
        return Check::symptom(Link::TalosApi, finding.help(format!("{help}{if_slow}")));
    }
    // If the node's kubelet runs, the install is over and only the certificate for the Talos API is missing.
    let has_booted = evidence.kube_node(node).is_some_and(|listed| listed.ready || listed.reason.contains("cni"));
    if let Some((reason, help)) = trustd_obstacle(evidence).filter(|_| has_booted) {
        let message = format!("{} gets no certificate for its Talos API: {reason}", node.name);
        return Check::aside(Link::TalosApi, TRUSTD_UNREACHABLE.finding(message).help(help));
    }
    let help = "read its console, and check that it can reach a control plane on port 50001";
    Check::symptom(Link::TalosApi, finding.help(format!("{help}{if_slow}"))).after(evidence.outage())
}

fn trustd_obstacle(evidence: &Evidence) -> Option<(String, String)> {
    let mut signers = evidence.control_planes().filter(|node| node.runs("trustd"));
    signers.clone().next()?;
    if signers.clone().all(|node| node.details.closed_ports.contains(&TRUSTD)) {
        let reason = format!("trustd runs on {}, and its port 50001 is closed", in_words(signers.map(|it| &it.name)));
        return Some((reason, "let the workers reach TCP port 50001 of every control plane".to_owned()));
    }
    let (host, _) = evidence.endpoint_parts()?;
    if evidence.endpoint_lacks_trustd {
        let help =
            format!("have {host} forward TCP port 50001 to the control planes, and add it to `machine.certSANs`");
        return Some((format!("the endpoint {host} does not forward port 50001"), help));
    }
    let lacks_it = |node: &NodeEvidence| !node.details.certified_names.is_empty() && !node.is_certified_for(host);
    signers.all(lacks_it).then(|| {
        let help = format!("patch the control planes with `machine: {{certSANs: [\"{host}\"]}}`");
        (format!("no control plane's certificate is valid for the endpoint {host}"), help)
    })
}

fn uncertified(evidence: &Evidence, node: &NodeEvidence) -> Option<Diagnostic> {
    let (names, address) = (&node.details.certified_names, node.address.to_string());
    if names.is_empty() || node.is_certified_for(&address) {
        return None;
    }
    let finding = ADDRESS_NOT_CERTIFIED
        .finding(format!("the certificate of {} is valid for {}, not for {address}", node.name, in_words(names)))
        .field("machine.certSANs")
        .help(format!("patch it with `machine: {{certSANs: [\"{address}\"]}}`, or connect to one of those names"));
    // ichor verifies the certificate's issuer but not its names, so with a spec this stops only talosctl.
    Some(if evidence.has_spec { finding.with_severity(Severity::Warning) } else { finding })
}
