//! Finding a node among Kubernetes's Nodes and etcd's members.

use std::net::IpAddr;

use crate::observed::{KubeNode, Member};
use crate::situation::{Node, Situation};

/// Whether two names may be one host's, where either may have lost its domain. Two domains must be equal.
pub fn is_same_host(one: &str, other: &str) -> bool {
    if one.contains('.') && other.contains('.') {
        return one.eq_ignore_ascii_case(other);
    }
    first_label(one).eq_ignore_ascii_case(first_label(other))
}

fn first_label(name: &str) -> &str {
    name.split_once('.').map_or(name, |(label, _)| label)
}

/// The name under which the cluster lists a node.
#[derive(Clone, Copy)]
pub(super) enum ListedName<'a> {
    /// A Node's name. With `registerWithFQDN`, `a.one.test` and `a.two.test` are two nodes.
    Whole(&'a str),
    /// All that etcd keeps of a host name.
    FirstLabel(&'a str),
}

impl<'a> ListedName<'a> {
    /// An etcd member takes the full name of the Node at its address, if there is one.
    pub(super) fn of_etcd_member(situation: &Situation<'a>, hostname: &'a str, addresses: &[IpAddr]) -> Self {
        for listed in situation.observed.api().nodes().unwrap_or_default() {
            let shares_address = listed.addresses.iter().any(|address| addresses.contains(address));
            if shares_address && is_same_host(&listed.name, hostname) {
                return Self::Whole(&listed.name);
            }
        }
        Self::FirstLabel(hostname)
    }

    pub(super) fn is(self, node_name: &str) -> bool {
        match self {
            Self::Whole(name) => name.eq_ignore_ascii_case(node_name),
            Self::FirstLabel(label) => is_same_host(label, node_name),
        }
    }

    /// An etcd member has no name until it has started.
    pub(super) fn is_empty(self) -> bool {
        matches!(self, Self::FirstLabel(""))
    }
}

/// A node whose name is left to DHCP or Talos is known by its address.
fn is_listed_as(situation: &Situation<'_>, node: &Node<'_>, name: ListedName<'_>, addresses: &[IpAddr]) -> bool {
    match situation.desired.node_name(node.spec) {
        Some(node_name) => name.is(node_name),
        None => node.spec.address.ip().is_some_and(|address| addresses.contains(&address)),
    }
}

/// Whether the etcd member with this host name and these addresses is this node's.
pub(super) fn is_called(situation: &Situation<'_>, node: &Node<'_>, hostname: &str, addresses: &[IpAddr]) -> bool {
    let name = ListedName::of_etcd_member(situation, hostname, addresses);
    let is_its = |node: &Node<'_>| is_listed_as(situation, node, name, addresses);
    // A worker may share its first label with a control plane, and then the member is the control plane's.
    is_its(node) && (node.is_control_plane() || !situation.control_planes().any(is_its))
}

/// The full name of another node whose etcd member has the name that this node's member would have.
pub(crate) fn other_etcd_member_named_as<'a>(situation: &Situation<'a>, node: &Node<'_>) -> Option<&'a str> {
    let node_name = situation.desired.node_name(node.spec)?;
    for member in situation.members().flat_map(|member| member.etcd_members.iter().flatten()) {
        if let ListedName::Whole(name) = ListedName::of_etcd_member(situation, &member.hostname, &member.addresses)
            && is_same_host(&member.hostname, node_name)
            && !is_same_host(name, node_name)
        {
            return Some(name);
        }
    }
    None
}

/// The Node of a configured node, by the name that the node reports.
pub(crate) fn kube_node<'a>(situation: &Situation<'a>, member: &Member) -> Option<&'a KubeNode> {
    situation.observed.api().nodes()?.iter().find(|listed| member.node_name.as_ref() == Some(&listed.name))
}

/// The Node of a node that cannot report its own name.
pub(crate) fn kube_node_by_spec<'a>(situation: &Situation<'a>, node: &Node<'_>) -> Option<&'a KubeNode> {
    let nodes = situation.observed.api().nodes()?;
    nodes.iter().find(|listed| is_listed_as(situation, node, ListedName::Whole(&listed.name), &listed.addresses))
}

/// "etcd" or "Kubernetes", if either lists the node.
pub(crate) fn known_to(situation: &Situation<'_>, node: &Node<'_>) -> Option<&'static str> {
    let mut in_etcd = situation.members().flat_map(|member| member.etcd_members.iter().flatten());
    if in_etcd.any(|listed| is_called(situation, node, &listed.hostname, &listed.addresses)) {
        Some("etcd")
    } else {
        kube_node_by_spec(situation, node).map(|_| "Kubernetes")
    }
}

/// Whether Kubernetes, and for a control plane etcd too, has returned its list of members.
pub(crate) fn is_membership_known(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    situation.observed.api().nodes().is_some()
        && (!node.is_control_plane() || situation.members().any(|member| member.etcd_members.is_some()))
}
