//! Whether pods get a network: the CNI, kube-proxy and CoreDNS.
//!
//! A Ready Node is no proof of that. Flannel writes its CNI config from an init container, whatever flanneld then does.

use ichor_planner::KubeNode;
use ichor_talos_config::Cni;

use super::chain::{Check, Link};
use super::evidence::{Evidence, NetworkPod, NodeEvidence, SandboxFailure};
use super::exit::Exit;
use super::log::quote;
use super::settings::Advice;

ichor_yaml::rules! {
    pub(super) static RULES;

    CNI_NOT_RUNNING = Error "cni-not-running" "The nodes have no CNI",
        "A kubelet reports NotReady until a CNI has written its config on that node. With `cni.name: none`, Talos \
         installs none, and `talosctl health` waits until it times out, up to Talos 1.12.";

    SYSTEM_POD_FAILS = Error "system-pod-fails" "A pod of the CNI, kube-proxy or CoreDNS crashes or cannot start",
        "A Node is Ready as soon as a CNI config is on its disk, whether or not these pods run. Without them, pods get \
         no address, Services are unreachable, or names do not resolve.";

    POD_SANDBOX_FAILS = Error "pod-sandbox-fails" "Pods stay in ContainerCreating with FailedCreatePodSandBox",
        "The kubelet calls the CNI plugin for each new pod, and the plugin needs its agent on that node. Flannel's \
         needs /run/flannel/subnet.env, which flanneld writes once it has started.";
}

/// A CNI may exit once or twice on a new node, until kube-proxy lets it reach the API.
const NORMAL_RESTARTS: u32 = 2;
/// The kubelet tries about every 12 seconds, and fails until the CNI's image has been pulled.
const NORMAL_SANDBOX_ATTEMPTS: u32 = 5;
const DNS: &str = "coredns";

pub(super) fn check(evidence: &Evidence, listed: &[KubeNode]) -> Vec<Check> {
    // Every pod of a node that is down looks unready, which says nothing about the CNI.
    let is_stale = |node: &KubeNode| {
        node_evidence(evidence, &node.name)
            .and_then(NodeEvidence::member)
            .is_some_and(|it| node.is_from_earlier_boot(it))
    };
    let is_up =
        |name: &str| listed.iter().any(|node| node.name == name && (node.ready || lacks_cni(node)) && !is_stale(node));
    let mut pods: Vec<&NetworkPod> = evidence.network_pods.iter().flatten().collect();
    pods.retain(|pod| !pod.is_ready && pod.node.as_deref().is_some_and(is_up));
    let (dns_pods, mut node_pods): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| pod.component == DNS);
    // The CNI may need kube-proxy, and CoreDNS needs both.
    node_pods.sort_by_key(|pod| pod.component != "kube-proxy");

    let mut checks: Vec<Check> = node_pods.iter().filter_map(|pod| failing(evidence, pod)).collect();
    let mut failures: Vec<&SandboxFailure> = evidence.sandbox_failures.iter().filter(|it| is_up(&it.node)).collect();
    failures.sort_by_key(|failure| (&failure.node, std::cmp::Reverse(failure.attempts)));
    failures.dedup_by_key(|failure| &failure.node);
    for failure in failures {
        let is_explained = node_pods.iter().any(|pod| pod.node.as_ref() == Some(&failure.node));
        checks.push(sandbox(evidence, failure, is_explained));
    }
    if checks.is_empty() {
        checks.extend(dns_pods.iter().filter_map(|pod| failing(evidence, pod)));
    }

    if !listed.iter().any(|node| node.ready) {
        checks.push(no_ready_node(evidence, listed));
    } else if evidence.network_pods.is_none() {
        checks.push(Check::unseen(Link::Cni, "the pods cannot be listed"));
    } else if checks.is_empty() {
        checks.push(match node_pods.iter().chain(&dns_pods).next() {
            Some(pod) => Check::unseen(Link::Cni, format!("{}/{} is still starting", pod.namespace, pod.name)),
            None => Check::sound(Link::Cni),
        });
    }
    checks
}

pub(super) fn lacks_cni(node: &KubeNode) -> bool {
    !node.ready && (node.reason.contains("cni plugin not initialized") || node.reason.contains("NetworkPluginNotReady"))
}

/// The examined node that has this Node object.
fn node_evidence<'a>(evidence: &'a Evidence, node_name: &str) -> Option<&'a NodeEvidence> {
    evidence.nodes.iter().find(|node| evidence.kube_node(node).is_some_and(|listed| listed.name == node_name))
}

/// `None` for a pod that is only starting.
fn failing(evidence: &Evidence, pod: &NetworkPod) -> Option<Check> {
    let NetworkPod { namespace, name, component, .. } = pod;
    let node_name = pod.node.as_deref()?;
    let node = node_evidence(evidence, node_name);
    let place = node.map_or(node_name, |node| &node.name);
    let (state, detail) = pod.waiting.as_ref().map_or(("", ""), |(state, detail)| (state, detail));
    let exit = node.and_then(|node| node.pod(component)?.last_exit.as_ref());

    let check = if state.contains("Image") || state.ends_with("Error") {
        let finding = SYSTEM_POD_FAILS
            .finding(format!("{component} on {place} cannot start ({state}): {}", quote(detail)))
            .help(format!("see `kubectl describe pod -n {namespace} {name}`"));
        Check::cause(Link::Cni, finding)
    } else if state == "CrashLoopBackOff" || (exit.is_some() && pod.restarts > 0) {
        let reason = exit.and_then(Exit::reason);
        let said = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let finding = SYSTEM_POD_FAILS.finding(format!("{component} on {place} keeps exiting{said}"));
        // Only a control plane's config has the settings of Talos's manifests.
        let config = evidence.control_planes().find_map(NodeEvidence::member).map(|it| it.config.clone());
        let log_command = format!("kubectl logs -n {namespace} {name} --previous");
        let advice = Advice::new(&config.unwrap_or_default(), component, &reason.unwrap_or_default(), &log_command);
        if advice.is_certain || pod.restarts > NORMAL_RESTARTS {
            Check::cause(Link::Cni, advice.add_to(finding))
        } else {
            Check::symptom(Link::Cni, advice.add_to(finding))
        }
    } else {
        return None;
    };
    Some(check.on(place))
}

fn sandbox(evidence: &Evidence, failure: &SandboxFailure, is_explained: bool) -> Check {
    let place = node_evidence(evidence, &failure.node).map_or(&failure.node, |node| &node.name);
    // What comes before this is the sandbox's id and the runtime's wrapping.
    let error = failure.message.find("plugin type=").map_or(&*failure.message, |start| &failure.message[start..]);
    let finding = POD_SANDBOX_FAILS
        .finding(format!("{} cannot start on {place}: {}", failure.pod, quote(error)))
        .help(format!(
            "read the log of the CNI's pod on that node; `kubectl get pods -A --field-selector spec.nodeName={}` lists it",
            failure.node
        ));
    if is_explained || failure.attempts <= NORMAL_SANDBOX_ATTEMPTS {
        Check::symptom(Link::Cni, finding).on(place)
    } else {
        Check::cause(Link::Cni, finding).on(place)
    }
}

fn no_ready_node(evidence: &Evidence, listed: &[KubeNode]) -> Check {
    if !listed.iter().any(lacks_cni) {
        return Check::unseen(Link::Cni, "no kubelet has reported on it");
    }
    let configs = evidence.control_planes().filter_map(NodeEvidence::member).map(|member| &member.config);
    let is_off = configs.filter(|config| config.main().is_some()).any(|config| config.cni().value == Cni::None);
    let finding = if is_off {
        CNI_NOT_RUNNING.finding("no node has a CNI, and the config tells Talos not to install one").help(
            "install one, with `addons: {cilium: true}` in a spec; if one is there, see why its pods do not start",
        )
    } else {
        CNI_NOT_RUNNING
            .finding("no node has a CNI yet")
            .help("see why its pods do not start: `kubectl get pods -n kube-system -o wide`")
    };
    // A pod of the CNI that fails on a control plane explains this.
    let has_failing_pod = evidence.network_pods.iter().flatten().any(|pod| failing(evidence, pod).is_some());
    Check::symptom(Link::Cni, finding).after(has_failing_pod.then_some(Link::Cni))
}
