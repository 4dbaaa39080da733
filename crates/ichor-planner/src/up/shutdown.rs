//! `ichor shutdown`: powering off some nodes, or the whole cluster.
//!
//! The whole cluster is neither drained nor cordoned. Its pods have nowhere to go, the API may be down already, and it
//! must be able to come back by itself when the power does.

use std::time::Duration;

use super::{drain, endpoint, lock, outage};
use crate::decision::Decision;
use crate::locate::Found;
use crate::machines;
use crate::observed::{Etcd, Stage};
use crate::request::Intent;
use crate::retry;
use crate::rules::{ENDPOINT_GOES_DOWN, NOT_SHUT_DOWN, SHUTDOWN_UNSAFE};
use crate::situation::{Node, Situation};
use crate::step::{Action, Step};
use crate::wait::{Blocker, Wait, WaitReason};

/// How long a node gets to stop. Talos gives its pods 30 seconds by default.
const STOPPING: Duration = Duration::from_secs(120);

enum Power {
    /// With the step that powers it off.
    On(Box<Step>),
    /// With no wait, a step is in flight.
    Stopping(Option<Box<Wait>>),
    Off,
}

pub(crate) fn is_whole_shutdown(situation: &Situation<'_>) -> bool {
    situation.request.intent == Intent::Shutdown && situation.nodes.iter().all(|node| node.selected)
}

pub(crate) fn decide(situation: &Situation<'_>, decision: &mut Decision) {
    decision.refusals.extend(machines::other_secrets(situation));
    let mut nodes: Vec<(&Node<'_>, Power)> =
        situation.selected().map(|node| (node, power(situation, node, decision))).collect();
    nodes.retain(|(_, power)| !matches!(power, Power::Off));
    // Pods may need the API to stop cleanly, and a worker may be reachable only through a control plane.
    // The endpoint's node goes last, since each drain needs the API.
    nodes.sort_by_cached_key(|(node, _)| (node.is_control_plane(), outage::after_shutdown(situation, node)));
    if is_whole_shutdown(situation) {
        all_at_once(situation, nodes, decision);
    } else {
        one_at_a_time(situation, nodes, decision);
        lock::decide(situation, decision);
    }
}

fn power(situation: &Situation<'_>, node: &Node<'_>, decision: &mut Decision) -> Power {
    let told = node.latest(|action| matches!(action, Action::Shutdown | Action::Provide(_)));
    let is_told = told.is_some_and(|told| told.is_done());
    let stopping = |awaited| {
        let since = node.last.and_then(|last| last.ended_at()).unwrap_or_default();
        Power::Stopping(Some(situation.wait_from(since, STOPPING, Some(node), awaited).into()))
    };
    let by_provider = machines::stop(situation, node).filter(|_| !is_told);
    let why_not = match (&node.found, by_provider) {
        (Found::Busy(_), _) => return Power::Stopping(None),
        (Found::Unknown, _) => return stopping(WaitReason::FreshObservation),
        (_, Some(operation)) => return Power::On(operation.step(node.subject()).into()),
        (Found::Member(_, member), _) if is_told || member.stage == Stage::ShuttingDown => {
            return stopping(WaitReason::Shutdown);
        }
        (Found::Member(machine, _), _) => return Power::On(node.step(machine, Action::Shutdown).into()),
        _ if told.is_some_and(|told| told.may_have_happened()) => return Power::Off,
        (Found::Silent { .. }, _) => "it does not answer, and may be off already",
        (Found::Unusable(reason), _) => reason,
        (Found::Blank(_), _) => "it is in maintenance mode",
        (Found::Conflict(finding), _) => finding.message(),
    };
    let name = node.spec.name.as_str();
    let finding = NOT_SHUT_DOWN.finding(format!("{name} was not told to shut down: {why_not}"));
    decision.findings.push(finding.object(name).help("if it is still on, use its power button"));
    Power::Off
}

fn all_at_once(situation: &Situation<'_>, nodes: Vec<(&Node<'_>, Power)>, decision: &mut Decision) {
    let mut has_worker_left = false;
    for (node, power) in nodes {
        if node.is_control_plane() && has_worker_left {
            return;
        }
        let (steps, waits) = (decision.steps.len(), decision.waits.len());
        let is_in_flight = matches!(power, Power::Stopping(None));
        match power {
            Power::On(step) => retry::offer(situation, *step, decision),
            Power::Stopping(wait) => decision.waits.extend(wait.map(|wait| *wait)),
            Power::Off => {}
        }
        // A worker that fails or hangs is reported, and does not keep the control planes from stopping.
        let has_hope = is_in_flight
            || decision.steps.len() > steps
            || decision.waits[waits..].iter().any(|wait| !wait.is_overdue(situation.now));
        has_worker_left |= has_hope && !node.is_control_plane();
    }
}

fn one_at_a_time(situation: &Situation<'_>, nodes: Vec<(&Node<'_>, Power)>, decision: &mut Decision) {
    let stops_etcd = nodes.iter().any(|(node, _)| node.member().is_some_and(|it| it.etcd != Etcd::NotRunning));
    if stops_etcd && situation.progress.is_empty() && !keeps_quorum(situation) && situation.observed.is_predicted() {
        let finding = SHUTDOWN_UNSAFE.finding("without these nodes, etcd would have no quorum");
        let help =
            "bring the other control plane nodes back first, or shut down the whole cluster with `ichor shutdown`";
        return decision.refusals.push(finding.help(help));
    }
    if let Some((node, _)) = nodes.iter().rfind(|(node, _)| outage::after_shutdown(situation, node)) {
        let name = node.spec.name.as_str();
        let finding = ENDPOINT_GOES_DOWN.finding(format!(
            "the Kubernetes API will be down while {name} is off, because its address is the endpoint"
        ));
        let help = format!(
            "to avoid that, first point {} at a VIP, a load balancer or another control plane node, and run `ichor up`",
            endpoint::setting(&situation.desired.cluster().kubernetes.endpoint)
        );
        decision.findings.push(finding.object(name).help(help));
    }
    let Some((node, power)) = nodes.into_iter().next() else { return };
    let stop = match power {
        Power::On(step) => *step,
        Power::Stopping(wait) => return decision.waits.extend(wait.map(|wait| *wait)),
        Power::Off => return,
    };
    let Found::Member(machine, member) = node.found else { return retry::offer(situation, stop, decision) };
    let preparation = if member.etcd != Etcd::NotRunning && !keeps_quorum(situation) {
        Err(WaitReason::RemainingQuorum(situation.control_planes().count()))
    } else if let Some(peer) = unready_successor(situation, node) {
        Err(WaitReason::Turn(Blocker::ApiServerNotReady(peer.name())))
    } else {
        drain::preparation(situation, node, member)
    };
    match preparation {
        Ok(action) => retry::offer(situation, action.map_or(stop, |action| node.step(machine, action)), decision),
        Err(awaited) => decision.waits.push(situation.wait(Some(node), awaited).holding(stop)),
    }
}

/// A control plane that stays on, and cannot take over from this node's API server. One whose etcd is down cannot win
/// the VIP, and is left to the check of the quorum.
fn unready_successor<'s, 'a>(situation: &'s Situation<'a>, node: &Node<'_>) -> Option<&'s Node<'a>> {
    if !node.is_control_plane() || node.api_server_is_down() {
        return None;
    }
    let mut staying = situation.control_planes().filter(|it| !it.selected && situation.etcd_of(it) == Etcd::Healthy);
    staying.find(|peer| !peer.has_working_api_server())
}

fn keeps_quorum(situation: &Situation<'_>) -> bool {
    let staying = situation.control_planes().filter(|node| !node.selected && situation.etcd_of(node) == Etcd::Healthy);
    let listed = situation.members().filter_map(|member| Some(member.etcd_members.as_ref()?.len())).max();
    let voters = situation.control_planes().count().max(listed.unwrap_or_default());
    staying.count() * 2 > voters
}
