//! Refusing the changes that would leave nothing at the cluster's endpoint.
//!
//! ichor needs the API to finish such a change, and to undo it.

use ichor_spec::{Endpoint, Host};
use ichor_talos_config::Config;
use ichor_yaml::Diagnostic;

use super::listed::kube_node;
use crate::locate::Found;
use crate::observed::{Etcd, Machine, Member};
use crate::rules::ENDPOINT_WOULD_BE_LOST;
use crate::situation::{Node, Situation};

/// The refusal to take this machine out of the cluster, if the endpoint of the spec or of another node depends on it.
pub(super) fn refuse_removal(situation: &Situation<'_>, name: &str, machine: &Machine) -> Option<Diagnostic> {
    // A node whose etcd has stopped serves no API, so there is nothing left to lose.
    let member = machine.member.as_ref().filter(|member| member.etcd != Etcd::NotRunning)?;
    let own = own_addresses(situation, machine, member);
    let is_other = |other: &Member| !std::ptr::eq(other, member);
    let mut endpoints = vec![situation.desired.cluster().kubernetes.endpoint.clone()];
    for other in situation.members().filter(|other| is_other(other)) {
        endpoints.extend(other.config.endpoint().and_then(|url| Endpoint::parse(&url.value)));
    }
    let staying = situation.control_planes().filter(|node| node.member().is_none_or(is_other));
    let lost = endpoints.iter().find(|it| depends_on(situation, &it.host, &own, staying.clone()));
    let finding = match lost {
        Some(endpoint) => ENDPOINT_WOULD_BE_LOST
            .finding(format!("the cluster's endpoint, {endpoint}, is at the address of {name}"))
            .help(format!(
                "undo your edit of {name}, point {} at a VIP, a load balancer or another control plane node, and run \
                 `ichor up`; then make the edit again",
                setting(endpoint)
            )),
        None => unresolved(endpoints.iter().find(|it| situation.observed.has_failed_to_resolve(&it.host))?, name),
    };
    Some(finding.object(name)).filter(|finding| !situation.desired.waives(finding))
}

/// The refusal of configs that take the VIP from every control plane, while it stays the endpoint.
pub(super) fn refuse_vip_removal(situation: &Situation<'_>) -> Option<Diagnostic> {
    let endpoint = &situation.desired.cluster().kubernetes.endpoint;
    let (mut dropped, mut kept) = (Vec::new(), Vec::new());
    for node in situation.control_planes() {
        // A node that does not answer, or is new, may be one that is to have the VIP.
        let Found::Member(machine, member) = node.found else { return None };
        dropped.extend(vips(&member.config));
        kept.extend(vips(&situation.desired.assess_member(node.spec, machine, member).config));
        kept.extend(own_addresses(situation, machine, member));
    }
    dropped.retain(|vip| !kept.contains(vip));
    let targets = situation.observed.resolved(&endpoint.host);
    let finding = if situation.observed.has_failed_to_resolve(&endpoint.host) {
        unresolved(endpoint, &format!("the VIP {}", dropped.first()?))
    } else if targets.iter().any(|target| kept.contains(target)) {
        return None;
    } else {
        let vip = dropped.iter().find(|vip| targets.contains(vip))?;
        ENDPOINT_WOULD_BE_LOST
            .finding(format!("no node would keep the VIP {vip}, which is still the endpoint, {endpoint}"))
            .help(format!("keep the VIP, or change {} too", setting(endpoint)))
    };
    Some(finding).filter(|finding| !situation.desired.waives(finding))
}

fn unresolved(endpoint: &Endpoint, removed: &str) -> Diagnostic {
    let name = &endpoint.host;
    ENDPOINT_WOULD_BE_LOST
        .finding(format!("{name} does not resolve, so the cluster's endpoint may lead to {removed}"))
        .help(format!("make {name} resolve on this computer, or move the endpoint in a run of its own"))
}

/// What a user changes to move the endpoint.
pub(super) fn setting(endpoint: &Endpoint) -> String {
    match &endpoint.host {
        Host::Ip(_) => "`kubernetes.endpoint`".to_owned(),
        Host::Name(name) => format!("`kubernetes.endpoint` or the DNS record of {name}"),
    }
}

/// Whether `endpoint` leads to one of the `lost` addresses, and to no other that a `staying` node serves.
///
/// A DNS record that is no node's counts for nothing, since it may be left over from a node that is gone.
pub(super) fn depends_on<'s, 'a: 's>(
    situation: &Situation<'_>,
    endpoint: &Host,
    lost: &[Host],
    mut staying: impl Iterator<Item = &'s Node<'a>>,
) -> bool {
    let (gone, left): (Vec<Host>, Vec<Host>) =
        situation.observed.resolved(endpoint).into_iter().partition(|target| lost.contains(target));
    let serves = |node: &Node<'_>| {
        let shared = node.member().into_iter().flat_map(|member| vips(&member.config));
        addresses(situation, node).into_iter().chain(shared).any(|address| left.contains(&address))
    };
    !gone.is_empty() && (left.is_empty() || !staying.any(serves))
}

/// The addresses that no other node takes over when this one goes down.
pub(super) fn addresses(situation: &Situation<'_>, node: &Node<'_>) -> Vec<Host> {
    let mut own = situation.observed.resolved(&node.spec.address);
    if let Found::Member(machine, member) = node.found {
        own.extend(own_addresses(situation, machine, member));
    }
    own
}

fn own_addresses(situation: &Situation<'_>, machine: &Machine, member: &Member) -> Vec<Host> {
    let mut own = situation.observed.resolved(&machine.address);
    own.extend(member.config.static_addresses().iter().map(|it| Host::Ip(it.value.addr())));
    // The Node has the addresses that came from DHCP or SLAAC. The links may also have a VIP that is not Talos's.
    own.extend(kube_node(situation, member).into_iter().flat_map(|it| &it.addresses).copied().map(Host::Ip));
    let shared = vips(&member.config);
    own.retain(|address| !shared.contains(address));
    own
}

fn vips(config: &Config) -> Vec<Host> {
    config.vips().iter().map(|vip| Host::Ip(vip.value)).collect()
}
