//! Finding a node among Kubernetes's Nodes and etcd's members.

use std::net::IpAddr;

use crate::observed::{KubeNode, Member};
use crate::situation::{Node, Situation};

/// etcd drops the domain, and Kubernetes may too, and writes in lower case.
pub(crate) fn is_same_host(one: &str, other: &str) -> bool {
    one.split('.').zip(other.split('.')).take(1).all(|(one, other)| one.eq_ignore_ascii_case(other))
}

/// Whether a Node or an etcd member is this node's, by its host name or its address.
pub(super) fn is_called(situation: &Situation<'_>, node: &Node<'_>, name: &str, addresses: &[IpAddr]) -> bool {
    match situation.desired.hostname(node.spec) {
        Some(hostname) => is_same_host(name, hostname),
        None => node.spec.address.ip().is_some_and(|address| addresses.contains(&address)),
    }
}

/// The Node of a member, by the name that it gives itself.
pub(crate) fn kube_node<'a>(situation: &Situation<'a>, member: &Member) -> Option<&'a KubeNode> {
    situation.observed.api().nodes()?.iter().find(|listed| member.node_name.as_ref() == Some(&listed.name))
}

/// The Node of a node that cannot say its own name.
pub(super) fn kube_node_by_spec<'a>(situation: &Situation<'a>, node: &Node<'_>) -> Option<&'a KubeNode> {
    situation.observed.api().nodes()?.iter().find(|listed| is_called(situation, node, &listed.name, &listed.addresses))
}

/// Who lists the node.
pub(super) fn known_to(situation: &Situation<'_>, node: &Node<'_>) -> Option<&'static str> {
    let mut in_etcd = situation.members().flat_map(|member| member.etcd_members.iter().flatten());
    if in_etcd.any(|listed| is_called(situation, node, &listed.hostname, &listed.addresses)) {
        Some("etcd")
    } else {
        kube_node_by_spec(situation, node).map(|_| "Kubernetes")
    }
}

/// Whether those who would list the node have been heard.
pub(super) fn is_membership_known(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    situation.observed.api().nodes().is_some()
        && (!node.is_control_plane() || situation.members().any(|member| member.etcd_members.is_some()))
}
