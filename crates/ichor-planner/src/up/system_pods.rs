//! The last thing that `up` waits for: the pods of the CNI, kube-proxy and CoreDNS.
//!
//! A Node is Ready as soon as it has a CNI config, which says nothing of whether a pod can start on it.

use ichor_talos_config::Cni;

use crate::decision::Decision;
use crate::observed::{KubeNode, SystemPods, SystemRole, Workload};
use crate::situation::{Node, Situation};
use crate::step::Action;
use crate::wait::WaitReason;

/// Comes once nothing else is left to do or to wait for.
pub(crate) fn decide(situation: &Situation<'_>, decision: &mut Decision) {
    let Some(nodes) = situation.observed.api().nodes() else { return };
    let is_last = decision.steps.is_empty()
        && decision.waits.is_empty()
        && situation.progress.in_flight().next().is_none()
        && !decision.findings.iter().any(|finding| finding.is_error());
    // Without a Ready Node no pod is expected to run: the cluster has no CNI, and a finding says so.
    if !is_last || !nodes.iter().any(|node| node.ready) {
        return;
    }
    let reason = match situation.observed.system_pods(situation.progress.latest_end()) {
        SystemPods::Assumed => None,
        SystemPods::NotSeenYet => return decision.waits.push(situation.wait(None, WaitReason::SystemPods(None))),
        SystemPods::Unreadable(reason) => Some(reason.to_owned()),
        SystemPods::Seen(workloads) => not_created(situation, workloads)
            .or_else(|| workloads.iter().find_map(|workload| problem(workload, &Scope::of(situation, nodes)))),
    };
    if reason.is_some() {
        decision.waits.push(situation.wait(None, WaitReason::SystemPods(reason)));
    }
}

/// Talos creates these some time after a bootstrap. Later, one that is missing was deleted on purpose.
fn not_created(situation: &Situation<'_>, workloads: &[Workload]) -> Option<String> {
    let is_bootstrap_node =
        |node: &&Node<'_>| node.latest(|it| matches!(it, Action::Bootstrap { snapshot: None, .. })).is_some();
    let config = &situation.control_planes().find(is_bootstrap_node)?.member()?.config;
    let expected = [
        (SystemRole::Cni, "Flannel", config.cni().value == Cni::Flannel),
        (SystemRole::KubeProxy, "kube-proxy", config.kube_proxy_enabled().value),
        (SystemRole::CoreDns, "CoreDNS", config.core_dns_enabled()),
    ];
    for (role, name, is_expected) in expected {
        if is_expected && !workloads.iter().any(|workload| workload.role == role && !workload.pods.is_empty()) {
            return Some(format!("{name} has no pod yet"));
        }
    }
    None
}

/// The Nodes whose pods this run waits for.
struct Scope<'a> {
    /// The Nodes that are Ready, and that this run may change.
    nodes: Vec<&'a str>,
    /// A pod on a Node that is not Ready is never replaced.
    not_ready: Vec<&'a str>,
    is_whole_cluster: bool,
}

impl<'a> Scope<'a> {
    fn of(situation: &Situation<'a>, nodes: &'a [KubeNode]) -> Self {
        let is_whole_cluster = situation.request.only.is_none();
        let selected: Vec<&String> =
            situation.selected().filter_map(|node| node.member()?.node_name.as_ref()).collect();
        let benched = situation.nodes.iter().filter(|node| situation.request.leaves_alone(node.spec));
        let benched: Vec<&str> = benched.filter_map(|node| situation.desired.node_name(node.spec)).collect();
        let counts = |node: &KubeNode| {
            (is_whole_cluster || selected.contains(&&node.name)) && !benched.contains(&node.name.as_str())
        };
        let counted = nodes.iter().filter(|node| node.ready && counts(node));
        Self {
            nodes: counted.map(|node| node.name.as_str()).collect(),
            not_ready: nodes.iter().filter(|node| !node.ready).map(|node| node.name.as_str()).collect(),
            is_whole_cluster,
        }
    }
}

fn problem(workload: &Workload, scope: &Scope<'_>) -> Option<String> {
    let name = &workload.name;
    for pod in &workload.pods {
        if let (Some(node), Some(problem)) = (&pod.node, &pod.problem)
            && scope.nodes.contains(&node.as_str())
        {
            return Some(format!("the pod {} of {name} on {node}: {problem}", pod.name));
        }
    }
    if !scope.is_whole_cluster {
        return None;
    }
    if !workload.is_observed || workload.outdated > scope.not_ready.len() {
        // A DaemonSet replaces one pod at a time, so its pod on a dead Node blocks the rolling update for good.
        return Some(match scope.not_ready.first().filter(|_| workload.is_observed) {
            Some(dead) => {
                format!("{name} is rolling out, and may be blocked by {dead}, which is not Ready: fix or prune it")
            }
            None => format!("{name} is rolling out"),
        });
    }
    let has_ready_pod = workload.pods.iter().any(|pod| pod.problem.is_none());
    if workload.desired > 0 && !has_ready_pod {
        let problem = workload.pods.iter().find_map(|pod| pod.problem.as_deref());
        return Some(format!("{name} has no ready pod: {}", problem.unwrap_or("none has been created")));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observed::WorkloadPod;

    /// Pods are written as `NODE` if ready, and else as `NODE:PROBLEM`. `-` is no node.
    fn workload(desired: usize, outdated: usize, pods: &str) -> Workload {
        let pod = |text: &str| {
            let (node, problem) = text.split_once(':').map_or((text, None), |(node, problem)| (node, Some(problem)));
            WorkloadPod { name: "p".into(), node: (node != "-").then(|| node.into()), problem: problem.map(Into::into) }
        };
        let pods = pods.split_whitespace().map(pod).collect();
        Workload { role: SystemRole::CoreDns, name: "w".into(), is_observed: true, desired, outdated, pods }
    }

    #[test]
    fn only_pods_that_can_run_are_waited_for() {
        let scope = Scope { nodes: vec!["a", "b"], not_ready: vec!["dead"], is_whole_cluster: true };
        for (workload, expected) in [
            (workload(2, 0, "a b"), None),
            (workload(2, 0, "a b:CrashLoopBackOff"), Some("the pod p of w on b: CrashLoopBackOff")),
            (workload(3, 1, "a b dead:Pending"), None),
            (
                workload(3, 2, "a b dead:Pending"),
                Some("w is rolling out, and may be blocked by dead, which is not Ready: fix or prune it"),
            ),
            (workload(2, 0, "a -:Unschedulable"), None),
            (workload(2, 0, "-:Unschedulable -:Unschedulable"), Some("w has no ready pod: Unschedulable")),
            (workload(0, 0, ""), None),
            (Workload { is_observed: false, ..workload(2, 0, "a b") }, Some("w is rolling out")),
        ] {
            assert_eq!(problem(&workload, &scope).as_deref(), expected, "{workload:?}");
        }
        let narrow = Scope { nodes: vec!["a"], not_ready: Vec::new(), is_whole_cluster: false };
        assert_eq!(problem(&workload(2, 1, "a b:CrashLoopBackOff"), &narrow), None);
    }
}
