//! A node's addresses, its peers and its clock.

use ichor_planner::{Member, Stage};
use ichor_yaml::Diagnostic;

use super::chain::{Check, Link};
use super::evidence::{Evidence, NodeEvidence};
use super::in_words;
use super::log::{Log, quote};
use super::rules::NODE_CLOCK;

ichor_yaml::rules! {
    pub(super) static RULES;

    NO_USABLE_ADDRESS = Error "no-usable-address" "Every address of a node is in the pod or service subnets",
        "Talos does not give such addresses to etcd or the kubelet, which then wait forever, although the bootstrap \
         call succeeds. The default service subnet spans 10.96 to 10.111.",
        recovery: Permanent;

    DISCOVERY_BROKEN = Warning "discovery-broken" "A node has not discovered any other node",
        "The discovery service cannot be reached, or only the Kubernetes registry is on, which stopped working with \
         Kubernetes 1.32. `talosctl health` then sees one node, and KubeSpan and KubePrism lack their peers.";
}

pub(super) fn check(evidence: &Evidence, node: &NodeEvidence, member: &Member) -> Check {
    let alone = || alone(evidence, node).map(|finding| Check::aside(Link::Network, finding));
    overlap(node, member).or_else(alone).unwrap_or(Check::sound(Link::Network))
}

fn overlap(node: &NodeEvidence, member: &Member) -> Option<Check> {
    let config = &member.config;
    let kinds = [("pod", config.pod_subnets()), ("service", config.service_subnets())];
    let covering = |address| {
        let mut subnets = kinds.iter().flat_map(|(kind, subnets)| subnets.iter().map(move |it| (*kind, it.value)));
        subnets.find(|(_, subnet)| subnet.contains(&address)).map(|(kind, subnet)| (address, kind, subnet))
    };
    let covered: Option<Vec<_>> = node.held_addresses().map(covering).collect();
    let finding = match covered.as_deref().filter(|_| config.main().is_some()) {
        Some([(address, kind, subnet), ..]) => NO_USABLE_ADDRESS
            .finding(format!("the address of {}, {address}, is inside the {kind} subnet {subnet}", node.name))
            .field(format!("cluster.network.{kind}Subnets")),
        _ => NO_USABLE_ADDRESS.finding(format!(
            "every address of {} is inside the pod or service subnets: {}",
            node.name,
            quote(node.diagnostic("address-overlap")?)
        )),
    };
    let help = "choose pod and service subnets that do not overlap the node network, and recreate the cluster";
    Some(Check::cause(Link::Network, finding.help(help)))
}

/// With discovery off a node lists nobody, not even itself.
fn alone(evidence: &Evidence, node: &NodeEvidence) -> Option<Diagnostic> {
    let running =
        evidence.nodes.iter().filter_map(NodeEvidence::member).filter(|it| it.stage == Stage::Running).count();
    (node.details.peers.len() == 1 && running > 1).then(|| {
        DISCOVERY_BROKEN.finding(format!("{} has discovered only itself, of {running} running nodes", node.name)).help(
            "let it reach the discovery service over HTTPS; or, without KubeSpan, patch \
             `cluster: {discovery: {enabled: false}}`",
        )
    })
}

pub(super) fn clock(node: &NodeEvidence, member: &Member) -> Option<Check> {
    if member.time_synced? {
        return Some(Check::sound(Link::Time));
    }
    let servers = match &node.details.time_servers[..] {
        [] => String::new(),
        servers => format!(" with {}", in_words(servers)),
    };
    let message = format!("the clock of {} is not in sync{servers}, and its services wait for that", node.name);
    let help = "let it reach UDP port 123, or name a server that it can reach under `network.timeServers` \
                (`machine.time.servers` in a Talos config)";
    // From Talos 1.14 the server is among the fields, and no longer in the message.
    let failure = Log(&node.details.kernel_log).last(&["time query error", "failed looking up"]);
    Some(match failure {
        Some((line, _)) => {
            let help = if line.contains("failed looking up") || line.contains("lookup ") {
                dns_help(node, line)
            } else if line.contains("NTS session") {
                format!("it uses NTS, which needs TCP port 4460 as well: {help}")
            } else {
                help.to_owned()
            };
            Check::cause(Link::Time, NODE_CLOCK.finding(format!("{message}: {}", quote(line))).help(help))
        }
        None if member.stage == Stage::Installing => Check::unseen(Link::Time, "it is installing"),
        None => Check::symptom(Link::Time, NODE_CLOCK.finding(message).help(help)),
    })
}

pub(super) fn dns_help(node: &NodeEvidence, error: &str) -> String {
    let (outcome, fix) = match error.contains("no such host") {
        true => ("the name is unknown to", "correct it, or name a server that knows it"),
        false => ("it gets no answer from", "name a server that it can reach"),
    };
    let asked = match &node.details.nameservers[..] {
        [] => String::new(),
        servers => format!("{outcome} {}: ", in_words(servers)),
    };
    format!("{asked}{fix} under `network.nameservers` (`machine.network.nameservers` in a Talos config)")
}
