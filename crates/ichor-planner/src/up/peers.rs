//! Whether a node with a network config on trial still reaches the rest of the cluster.
//!
//! That ichor still reaches the node proves nothing of that: the way between nodes may be another link, VLAN or route.

use super::listed::kube_node;
use crate::guard::Guard;
use crate::observed::{Member, Time};
use crate::situation::{Node, Situation};

/// `since` is when the config was applied. The node is healthy.
pub(super) fn are_reached(situation: &Situation<'_>, node: &Node<'_>, member: &Member, since: Time) -> bool {
    if !Guard::TrialReachesPeers.holds() {
        return true;
    }
    let is_heard =
        |member: &Member| member.node_name.as_ref().is_some_and(|name| situation.observed.has_heard_from(name, since));
    if !node.is_control_plane() {
        // One that has never joined has no peers to lose.
        return member.has_kubelet_certificate == Some(false) || is_heard(member);
    }
    if member.etcd_members.as_ref().is_some_and(|members| members.len() > 1) {
        // Its etcd has just answered with a leader, which takes a majority of the members.
        return true;
    }
    let mut workers = Vec::new();
    for worker in situation.nodes.iter().filter(|other| !other.is_control_plane() && other.is_healthy()) {
        workers.extend(worker.member().filter(|it| kube_node(situation, it).is_some_and(|listed| listed.ready)));
    }
    workers.is_empty() || workers.into_iter().any(is_heard)
}
