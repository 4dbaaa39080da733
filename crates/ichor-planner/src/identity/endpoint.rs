//! Which cluster owns the Kubernetes API at the endpoint, and so which etcd a new control plane would join.
//!
//! A certificate from our CA proves too little, because a copied project has the same CA. Only the nodes' configs have
//! the cluster's name, so the API is judged by the nodes that it lists.

use std::net::IpAddr;

use ichor_spec::Lifecycle;
use ichor_talos_config::Role;
use ichor_yaml::{Diagnostic, Findings};

use super::rules::{ETCD_NAME_TAKEN, FOREIGN_ENDPOINT};
use crate::decision::Decision;
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::{Api, KubeNode, Machine, Member};
use crate::operation::Effect;
use crate::request::Intent;
use crate::rules::CHANGE_NOT_IN_PLACE;
use crate::situation::Situation;
use crate::step::{Action, Step};
use crate::up::shutdown::is_whole_shutdown;
use crate::wait::{Wait, WaitReason};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ApiOwner {
    /// The endpoint has not been tried yet.
    Unknown,
    /// Nothing answers there.
    Nobody,
    Us,
    /// The API has our CA, but none of its nodes has reported which cluster it is in.
    Unproven,
    /// The API is another cluster's. The text gives the evidence.
    Other(String),
}

pub(crate) fn api_owner(situation: &Situation<'_>) -> ApiOwner {
    let api = situation.observed.api();
    let is_waived = situation.desired.cluster().waived(FOREIGN_ENDPOINT.code, None);
    if !is_waived {
        if api.has_other_ca() {
            return ApiOwner::Other("its certificate is not from this cluster's CA".to_owned());
        }
        if let Some(evidence) = foreign_control_plane(situation) {
            return ApiOwner::Other(evidence);
        }
    }
    match api {
        Api::Unknown => ApiOwner::Unknown,
        Api::Silent(_) => ApiOwner::Nobody,
        Api::Starting(_) | Api::Ready(_) if is_waived || is_proven(situation) => ApiOwner::Us,
        Api::Starting(_) | Api::Ready(_) => ApiOwner::Unproven,
    }
}

/// Every machine that trusts our CA, named in the spec or not.
fn members<'a>(situation: &Situation<'a>) -> impl Iterator<Item = (&'a Machine, &'a Member)> {
    situation.observed.machines().filter_map(|machine| Some((machine, machine.member.as_ref()?)))
}

/// The node's cluster name, if it is not ours. Before contract v1.8, a worker's config has no cluster name.
fn other_cluster_name(situation: &Situation<'_>, member: &Member) -> Option<String> {
    let name = member.config.cluster_name()?.value;
    (name != situation.desired.cluster_name()).then_some(name)
}

/// Describes a control plane of another cluster that the API lists, or that shares an etcd with ours.
fn foreign_control_plane(situation: &Situation<'_>) -> Option<String> {
    let nodes = situation.observed.api().nodes().unwrap_or_default();
    for (machine, member) in members(situation) {
        let Some(cluster) = other_cluster_name(situation, member) else { continue };
        if member.role() != Some(Role::ControlPlane) {
            continue;
        }
        let mut our_etcd = situation.members().flat_map(|ours| ours.etcd_members.iter().flatten());
        let is_listed = nodes.iter().any(|listed| is_node_of(listed, machine, member))
            || our_etcd.any(|listed| has_any_address(machine, &listed.addresses));
        if is_listed {
            let address = &machine.address;
            return Some(format!(
                "its control plane at {address} has the same secrets, but belongs to the cluster {cluster:?}"
            ));
        }
    }
    None
}

fn is_proven(situation: &Situation<'_>) -> bool {
    let nodes = situation.observed.api().nodes().unwrap_or_default();
    // An API that is starting, or that is new, has no nodes to be judged by. It is ours if we have an etcd for it.
    let has_nodes = nodes.iter().any(|listed| listed.is_talos);
    // The API is also ours if it lists a node with the spec's name and address, even a node that is down.
    let is_as_in_spec = |listed: &KubeNode| {
        situation.nodes.iter().any(|node| {
            situation.desired.node_name(node.spec) == Some(listed.name.as_str())
                && node.spec.address.ip().is_some_and(|address| listed.addresses.contains(&address))
        })
    };
    for (machine, member) in members(situation) {
        if other_cluster_name(situation, member).is_some() {
            continue;
        }
        if member.has_etcd_data == Some(true) && (!has_nodes || nodes.iter().any(is_as_in_spec)) {
            return true;
        }
        // A machine that is not in the spec counts only if its config has a cluster name.
        let is_ours =
            || member.config.cluster_name().is_some() || situation.members().any(|ours| std::ptr::eq(ours, member));
        if nodes.iter().any(|listed| is_node_of(listed, machine, member)) && is_ours() {
            return true;
        }
    }
    false
}

/// The name is not enough: a copied project keeps its nodes' names.
fn is_node_of(listed: &KubeNode, machine: &Machine, member: &Member) -> bool {
    if member.node_name.as_ref() != Some(&listed.name) {
        return false;
    }
    let uuid = machine.hardware.identity.uuid();
    listed.boot_id == member.boot_id
        || (!uuid.is_empty() && listed.uuid.eq_ignore_ascii_case(uuid))
        || has_any_address(machine, &listed.addresses)
}

fn has_any_address(machine: &Machine, addresses: &[IpAddr]) -> bool {
    machine.address.ip().is_some_and(|address| addresses.contains(&address))
        || machine.hardware.nics.iter().flat_map(|nic| &nic.addresses).any(|address| addresses.contains(address))
}

/// `down`, `backup` and a whole shutdown join no nodes.
/// Under Cluster API the endpoint is reached through the cluster's own machines.
fn relies_on_endpoint(situation: &Situation<'_>) -> bool {
    !matches!(situation.request.intent, Intent::Down | Intent::Backup)
        && !is_whole_shutdown(situation)
        && situation.desired.cluster().provider.lifecycle() != Lifecycle::Delegated
}

pub(super) fn refusals(situation: &Situation<'_>) -> Findings {
    let mut found = Findings::new();
    if !relies_on_endpoint(situation) {
        return found;
    }
    let ApiOwner::Other(evidence) = api_owner(situation) else { return found };
    // If our own control planes have another CA than the bundle, the API is ours and the bundle has changed.
    for (_, _, assessment) in situation.assessed() {
        found.extend(assessment.findings.iter().filter(|it| it.is(&CHANGE_NOT_IN_PLACE)).cloned());
        if !found.is_empty() {
            return found;
        }
    }
    for node in situation.selected() {
        if let Found::Conflict(finding) = &node.found {
            found.push(finding.clone());
        }
    }
    let cluster = situation.desired.cluster();
    let url = &cluster.kubernetes.endpoint.url;
    found.push(FOREIGN_ENDPOINT.finding(format!("the cluster at {url} is not {}: {evidence}", cluster.name)).help(
        "give this cluster its own `network.vip` and `kubernetes.endpoint`; in a copied project, also delete the \
         copied secrets file and run `ichor init`",
    ));
    found
}

pub(super) fn review(situation: &Situation<'_>, decision: &mut Decision) {
    if !relies_on_endpoint(situation) {
        return;
    }
    let namesakes: Findings = decision.steps.iter().filter_map(|step| etcd_namesake(situation, step)).collect();
    decision.refusals.extend(namesakes);
    match api_owner(situation) {
        ApiOwner::Unknown => {
            // The first connection attempt has its own timeout, so this wait never expires.
            let wait = situation.wait_from(
                situation.now,
                WaitReason::FreshObservation.time_limit(),
                None,
                WaitReason::FreshObservation,
            );
            // Whether `--replace` is refused depends on the API, and only a run that has done nothing is refused.
            let is_held: fn(&Step) -> bool = if situation.request.replace.is_empty() { adds_node } else { |_| true };
            hold(decision, is_held, &wait);
        }
        ApiOwner::Unproven if Guard::EndpointIsEvidence.holds() => {
            let cluster = situation.desired.cluster();
            let url = &cluster.kubernetes.endpoint.url;
            let awaited = WaitReason::EndpointOwner { url: url.clone(), cluster: cluster.name.clone() };
            hold(decision, needs_proof, &situation.wait(None, awaited));
        }
        ApiOwner::Nobody | ApiOwner::Us | ApiOwner::Unproven | ApiOwner::Other(_) => {}
    }
}

fn hold(decision: &mut Decision, is_held: fn(&Step) -> bool, wait: &Wait) {
    for step in decision.steps.extract_if(.., |step| is_held(step)) {
        decision.waits.push(Wait { subject: step.subject.clone(), ..wait.clone() }.holding(step));
    }
}

fn adds_node(step: &Step) -> bool {
    step.action.adds_node()
}

/// Steps that go only to our own nodes are not held back, since they may be what provides the proof.
fn needs_proof(step: &Step) -> bool {
    match &step.action {
        Action::Provide(operation) => operation.effect() != Effect::Harmless,
        Action::Bootstrap { .. } | Action::Keep { .. } | Action::Backup(_) | Action::WipeEtcd => false,
        _ => true,
    }
}

fn etcd_namesake(situation: &Situation<'_>, step: &Step) -> Option<Diagnostic> {
    if !adds_node(step) {
        return None;
    }
    let node = situation.control_planes().find(|node| node.subject() == step.subject)?;
    let other = crate::up::other_etcd_member_named_as(situation, node)?;
    let name = &node.spec.name;
    Some(
        ETCD_NAME_TAKEN
            .finding(format!("{name} would replace {other} in etcd, where both have the same member name"))
            .at(node.spec.span.clone(), "")
            .object(name.as_str())
            .help(format!("give it a name that differs before the first dot, or prune {other} first")),
    )
}
