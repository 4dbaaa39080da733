//! From the Kubernetes endpoint to the Nodes.

use ichor_planner::{Api, Member};
use ichor_yaml::{Diagnostic, Severity};

use super::chain::{Check, Link};
use super::cni::{self, lacks_cni};
use super::evidence::{Evidence, NodeEvidence};
use super::in_words;
use super::log::quote;

ichor_yaml::rules! {
    pub(super) static RULES;

    API_UNREACHABLE = Error "api-unreachable" "The Kubernetes endpoint does not answer",
        "The API server starts once etcd is healthy, and the VIP is assigned by an etcd election. If both are working, \
         the problem is the endpoint's DNS name, load balancer or route.";

    VIP_NOT_HELD = Error "vip-not-held" "No control plane holds the VIP",
        "A VIP on a link that does not exist raises no error. Link names differ between machines, and `eth0` is rare \
         on real ones.";

    NODE_NOT_READY = Error "node-not-ready" "A Node is not Ready",
        "The message comes from the node's kubelet, or says that the kubelet has stopped reporting.";

    KUBELET_CSR_PENDING = Warning "kubelet-csr-pending" "A kubelet waits for its serving certificate",
        "With certificate rotation on, the kubelet serves nothing until its request is approved, which Kubernetes \
         never does by itself. There are then no pod logs, and Talos cannot see its static pods.";

    DRAIN_BLOCKED = Warning "drain-blocked" "A node is cordoned while a PodDisruptionBudget allows no disruptions",
        "A drain evicts each pod, and an eviction is refused for as long as it would violate the pod's \
         PodDisruptionBudget. With one replica, that is forever.";
}

pub(super) fn check(evidence: &Evidence) -> Vec<Check> {
    let mut checks = endpoint(evidence);
    match &evidence.api {
        Api::Ready(listed) => {
            checks.extend(cni::check(evidence, listed));
            checks.extend(evidence.nodes.iter().map(|node| registration(evidence, node).on(&node.name)));
            checks.extend(blocked_drain(evidence));
        }
        _ => checks.extend([Link::Cni, Link::Node].map(|it| Check::unseen(it, "the Kubernetes API cannot be read"))),
    }
    for (node, details) in evidence.nodes.iter().filter_map(|node| Some((node, node.diagnostic("kubelet-csr")?))) {
        let finding = KUBELET_CSR_PENDING
            .finding(format!("nobody has approved the serving certificate of the kubelet on {}: {}", node.name, quote(details)))
            .help("run `kubectl get csr` and `kubectl certificate approve NAME`, and install an approver that needs no CNI");
        checks.push(Check::aside(Link::Node, finding).on(&node.name));
    }
    checks
}

fn endpoint(evidence: &Evidence) -> Vec<Check> {
    let (link, url) = (Link::Endpoint, evidence.endpoint.as_deref().unwrap_or("the endpoint"));
    let reason = match &evidence.api {
        Api::Ready(_) => {
            let spare = unheld_vip(evidence).map(|(it, _)| Check::aside(link, it.with_severity(Severity::Warning)));
            return spare.into_iter().chain([Check::sound(link)]).collect();
        }
        Api::Silent(reason) | Api::Starting(reason) => reason,
        _ => return vec![Check::unseen(link, "there are no credentials for Kubernetes")],
    };
    let finding = API_UNREACHABLE.finding(format!("{url} is not ready: {reason}"));
    if evidence.outage() != Some(Link::Endpoint) || matches!(evidence.api, Api::Starting(_)) {
        let help = "it depends on etcd and the API server; `talosctl containers -k` lists what is running";
        return vec![Check::symptom(link, finding.help(help)).after(evidence.outage())];
    }
    // A node gives up the VIP as it begins to shut down, while its API server still runs.
    if evidence.control_planes().all(|node| node.member().is_some_and(|member| !member.stage.is_steady())) {
        let finding = finding.help("every control plane is shutting down or upgrading");
        return vec![Check::symptom(link, finding).after(Some(Link::Boot))];
    }
    vec![match (unheld_vip(evidence), evidence.endpoint_parts()) {
        (Some((finding, is_incurable)), _) => Check::cause(link, finding).incurable_if(is_incurable),
        (None, Some((_, None))) => {
            let help =
                format!("a URL without a port means 443, but the API server is at {}:6443", url.trim_end_matches('/'));
            Check::cause(link, finding.field("cluster.controlPlane.endpoint").help(help))
        }
        _ => {
            let help = "an API server is ready: check the endpoint's name, its load balancer, and the route to it";
            Check::symptom(link, finding.help(help))
        }
    }]
}

/// A VIP that no control plane holds, and whether the cause is a link that does not exist.
fn unheld_vip(evidence: &Evidence) -> Option<(Diagnostic, bool)> {
    let members: Vec<(&NodeEvidence, &Member)> =
        evidence.control_planes().map(|node| Some((node, node.member()?))).collect::<Option<_>>()?;
    // A control plane that was not examined may hold it.
    if super::etcd::has_unexamined_member(evidence) {
        return None;
    }
    let answers_at =
        |vip| evidence.api.nodes().is_some() && evidence.endpoint_host().and_then(|it| it.ip()) == Some(vip);
    let is_held = |vip| answers_at(vip) || members.iter().any(|(node, _)| node.held_addresses().any(|it| it == vip));
    let (node, member, vip) = members.iter().find_map(|(node, member)| {
        Some((node, member, member.config.vips().into_iter().map(|vip| vip.value).find(|vip| !is_held(*vip))?))
    })?;
    let nics = &node.machine.as_ref()?.hardware.nics;
    let mut links = member.config.links().into_iter().map(|selector| selector.value);
    let missing = links.find(|selector| nics.iter().all(|nic| selector.matches(&nic.link) == Some(false)));
    let finding = match &missing {
        Some(link) => {
            let real = in_words(nics.iter().filter(|nic| nic.link.physical));
            VIP_NOT_HELD
                .finding(format!("no node holds the VIP {vip}: {} has no link that matches {link}", node.name))
                .help(format!("select the link by its MAC address; {} has {real}", node.name))
        }
        None => VIP_NOT_HELD
            .finding(format!("no node holds the VIP {vip}"))
            .help("an election takes up to a minute; after that, check that the VIP is on a link that is up"),
    };
    Some((finding, missing.is_some()))
}

fn registration(evidence: &Evidence, node: &NodeEvidence) -> Check {
    let look = format!("read `talosctl logs kubelet -n {}`", node.address);
    match evidence.kube_node(node) {
        // This is normal for a moment after each boot, and Kubernetes marks the Node as NotReady if it lasts.
        Some(listed) if listed.ready && node.member().is_some_and(|member| listed.is_from_earlier_boot(member)) => {
            Check::unseen(Link::Node, format!("the kubelet on {} has not reported since the node booted", node.name))
        }
        Some(listed) if listed.ready => Check::sound(Link::Node),
        Some(listed) => {
            let finding = NODE_NOT_READY.finding(format!("{} is not ready: {}", node.name, quote(&listed.reason)));
            let is_everywhere = evidence.api.nodes().into_iter().flatten().all(|other| !other.ready);
            let upstream = (lacks_cni(listed) && is_everywhere).then_some(Link::Cni);
            Check::symptom(Link::Node, finding.help(look)).after(upstream)
        }
        // A node that is known only by its address has no name under which to look for its Node object.
        None if node.machine.is_none() && !evidence.has_spec => Check::unseen(Link::Node, node.why_unseen()),
        None => {
            let finding = NODE_NOT_READY.finding(format!("{} has not registered with Kubernetes", node.name));
            Check::symptom(Link::Node, finding.help(format!("it needs to reach the endpoint; {look}")))
        }
    }
}

fn blocked_drain(evidence: &Evidence) -> Option<Check> {
    let (nodes, budgets) = (&evidence.cordoned, &evidence.exhausted_budgets);
    (!nodes.is_empty() && !budgets.is_empty()).then(|| {
        let finding = DRAIN_BLOCKED
            .finding(format!("a drain of {} cannot evict the pods under {}", in_words(nodes), in_words(budgets)))
            .help(
                "add a replica that can run elsewhere, or relax the disruption budget; `kubectl get pdb -A` lists them",
            );
        Check::aside(Link::Node, finding)
    })
}
