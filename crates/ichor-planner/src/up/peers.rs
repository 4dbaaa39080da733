//! Whether a node with a network change in try mode still reaches the rest of the cluster.
//!
//! Being reachable from ichor does not prove that: traffic between nodes may use another link, VLAN or route.

use std::time::Duration;

use ichor_talos_config::Change;

use crate::guard::Guard;
use crate::observed::{Member, Time};
use crate::situation::{Node, Situation};

/// KubeSpan takes over the traffic to a peer only once it has discovered that peer, which it looks for every 30
/// seconds.
const KUBESPAN_TAKES_OVER: Duration = Duration::from_secs(40);

/// Whether the node reaches its peers with `changes`, which were in effect at `since`. The node must be healthy.
pub(super) fn are_reached_with(
    situation: &Situation<'_>,
    node: &Node<'_>,
    member: &Member,
    changes: &[Change],
    since: Time,
) -> bool {
    let is_of_kubespan = |change: &Change| {
        change.document.as_deref() == Some("KubeSpanConfig") || change.path.starts_with("machine.network.kubespan")
    };
    if !changes.iter().any(is_of_kubespan) {
        return are_reached(situation, node, member, since);
    }
    let since = since + KUBESPAN_TAKES_OVER;
    let has_taken_over = situation.observed.is_predicted() || situation.now >= since;
    has_taken_over && are_reached(situation, node, member, since)
}

/// `since` is when the config was in effect. The node must be healthy.
pub(super) fn are_reached(situation: &Situation<'_>, node: &Node<'_>, member: &Member, since: Time) -> bool {
    if !Guard::TrialReachesPeers.holds() {
        return true;
    }
    let is_heard =
        |member: &Member| member.node_name.as_ref().is_some_and(|name| situation.observed.has_heard_from(name, since));
    if !node.is_control_plane() {
        // A worker that has never joined has no peers to lose.
        return member.has_kubelet_certificate == Some(false) || is_heard(member);
    }
    // The change may have removed the VIP, or whatever else the endpoint depends on.
    if situation.observed.has_lost_api_since(since) {
        return false;
    }
    if member.etcd_members.as_ref().is_some_and(|members| members.len() > 1) {
        // Its etcd has just answered with a leader, which takes a majority of the members.
        return true;
    }
    // The workers are judged by Talos alone. The API may be down, or list them as NotReady, because of this change.
    let mut workers = Vec::new();
    for worker in situation.nodes.iter().filter(|other| !other.is_control_plane() && other.is_healthy()) {
        workers.extend(worker.member().filter(|it| it.has_kubelet_certificate != Some(false)));
    }
    workers.is_empty() || workers.into_iter().any(is_heard)
}
