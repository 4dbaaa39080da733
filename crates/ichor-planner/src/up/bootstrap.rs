//! Bootstrapping etcd exactly once.
//!
//! Talos's own check is local: any control plane with an empty data directory starts a second cluster when asked.

use std::time::Duration;

use super::is_decided;
use crate::decision::Decision;
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::{Api, Member, Stage};
use crate::request::Intent;
use crate::retry::{self, Retry};
use crate::rules::{ETCD_DATA_LOST, NOT_BOOTSTRAPPED};
use crate::situation::{Node, Situation};
use crate::step::Action;
use crate::wait::WaitReason;

/// How long a node that accepted the request may take to write its first data, before it is asked again.
/// It is pulling etcd's image meanwhile, and a second request starts that over.
const FIRST_WRITE: Duration = Duration::from_secs(10 * 60);

/// Whether this cluster's etcd was ever bootstrapped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum BootstrapState {
    /// Its data is on a node that answers, or its API server runs.
    Live,
    /// etcd was bootstrapped, by this evidence, but no reachable node has its data.
    Past(String),
    /// There is no evidence of a bootstrap. That proves nothing until every control plane has responded.
    NotSeen,
}

impl BootstrapState {
    pub(super) fn judge(situation: &Situation<'_>) -> Self {
        let has_data = situation.members().any(|member| member.has_etcd_data == Some(true));
        let api_runs = matches!(situation.observed.api(), Api::Starting(_) | Api::Ready(_));
        if (has_data && Guard::EtcdDataIsEvidence.holds()) || (api_runs && Guard::EndpointIsEvidence.holds()) {
            return Self::Live;
        }
        let has_joined = |node: &&Node<'_>| node.member().is_some_and(|it| it.has_kubelet_certificate == Some(true));
        match situation.nodes.iter().find(has_joined) {
            Some(node) if Guard::KubeletIsEvidence.holds() => {
                Self::Past(format!("{} has been part of it", node.spec.name))
            }
            _ if situation.record.bootstrapped && Guard::RecordIsEvidence.holds() => {
                Self::Past("ichor saw it earlier".to_owned())
            }
            _ => Self::NotSeen,
        }
    }
}

pub(super) fn decide(situation: &Situation<'_>, bootstrap_state: &BootstrapState, decision: &mut Decision) {
    if *bootstrap_state == BootstrapState::Live {
        return;
    }
    if let Some(left_out) = left_out(situation) {
        return decision.findings.push(
            NOT_BOOTSTRAPPED
                .finding(format!("etcd is not bootstrapped by this run, which leaves out {}", left_out.spec.name))
                .help("run `ichor up` for all control planes"),
        );
    }
    let restores = situation.request.intent == Intent::Restore;
    // `--bootstrap` excuses an unreachable control plane, unless it may hold the data of a cluster that is known to
    // exist.
    let excuses_silence =
        situation.request.bootstrap.is_some() && (*bootstrap_state == BootstrapState::NotSeen || restores);
    let is_excused = |node: &Node<'_>| match node.found {
        Found::Silent { .. } if excuses_silence && node.last.is_none() => true,
        Found::Silent { .. } | Found::Unknown => !Guard::EveryControlPlaneAnswers.holds(),
        _ => false,
    };
    let all_heard = situation.control_planes().all(|node| is_excused(node) || is_known_empty(situation, node))
        && !situation.nodes.iter().any(may_yet_testify)
        && *situation.observed.api() != Api::Unknown;
    if !all_heard {
        return await_hearing(situation, decision);
    }
    let asked = asked_before(situation);
    let mut vouched = situation.control_planes().any(is_excused);
    let loss = match (bootstrap_state, asked) {
        _ if restores => None,
        _ if situation.record.restoring && Guard::RestoreIsRemembered.holds() => Some("a restore was started"),
        (BootstrapState::Past(sign), None) => Some(sign.as_str()),
        _ => None,
    };
    if let Some(sign) = loss {
        vouched = true;
        if situation.request.bootstrap.is_none() {
            return decision.add_finding(
                ETCD_DATA_LOST
                    .finding(format!("etcd was already bootstrapped ({sign}), but no control plane has its data"))
                    .help(
                        "restore a snapshot with `ichor restore FILE`, or start again with an empty cluster: \
                         `ichor up --bootstrap NODE`",
                    ),
            );
        }
    }
    let Some(node) = bootstrap_node(situation) else { return };
    // A reboot makes a node forget the request, so changes to control planes go first.
    if situation.control_planes().any(|node| node.member().is_some() && is_decided(decision, node)) {
        return;
    }
    ask(situation, node, vouched, decision);
}

/// A control plane that this run does not select, and without which etcd cannot be bootstrapped.
pub(super) fn left_out<'s, 'a>(situation: &'s Situation<'a>) -> Option<&'s Node<'a>> {
    let blank = situation.control_planes().filter(|node| matches!(node.found, Found::Blank(_)));
    blank.chain(bootstrap_node(situation)).find(|node| !node.selected)
}

fn bootstrap_node<'s, 'a>(situation: &'s Situation<'a>) -> Option<&'s Node<'a>> {
    let named =
        || situation.control_planes().find(|node| situation.request.bootstrap.as_ref() == Some(&node.spec.name));
    // The controllers would delete such a machine, and the restored etcd with it, as soon as they can.
    let stays = |node: &&Node<'_>| {
        situation.observed.controllers().is_none_or(|controllers| !controllers.is_deleting(node.spec.name.as_str()))
    };
    asked_before(situation).or_else(named).or_else(|| situation.control_planes().find(stays))
}

/// An unreachable worker may just be waiting for the cluster, but one not yet observed may show that a cluster exists.
fn may_yet_testify(node: &Node<'_>) -> bool {
    !node.is_control_plane() && matches!(node.found, Found::Busy(_) | Found::Unknown)
}

fn is_known_empty(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    let Found::Member(machine, member) = node.found else { return false };
    situation.is_recent(machine)
        && (member.runtime_up || !Guard::VarIsMounted.holds())
        && (member.has_etcd_data == Some(false) || !Guard::EtcdDataIsEvidence.holds())
}

/// Between accepting the request and its first write a node looks empty, and asking another would split the cluster.
fn asked_before<'s, 'a>(situation: &'s Situation<'a>) -> Option<&'s Node<'a>> {
    let answering = situation.control_planes().filter(|node| node.member().is_some());
    let recorded = situation.record.asked_to_bootstrap.as_deref().filter(|_| Guard::AskTheSameNode.holds());
    let by_record = answering.clone().find(|node| recorded == Some(node.spec.name.as_str()));
    answering.clone().find(|node| node.member().is_some_and(looks_asked)).or(by_record)
}

/// A control plane stays in `booting` until its etcd is up or it has been asked to bootstrap.
fn looks_asked(member: &Member) -> bool {
    member.stage == Stage::Running && Guard::RunningMeansAsked.holds()
}

fn await_hearing(situation: &Situation<'_>, decision: &mut Decision) {
    if *situation.observed.api() == Api::Unknown {
        decision.waits.push(situation.wait(None, WaitReason::FreshObservation));
    }
    let unheard = situation.control_planes().filter(|node| !is_known_empty(situation, node));
    for node in unheard.chain(situation.nodes.iter().filter(|node| may_yet_testify(node))) {
        let wait = match node.found {
            _ if is_decided(decision, node) => None,
            Found::Member(_, member) if member.runtime_up => {
                Some(situation.wait(Some(node), WaitReason::FreshObservation))
            }
            Found::Member(_, member) => Some(situation.wait(Some(node), WaitReason::Stage(member.stage))),
            _ => situation.wait_for_answer(node),
        };
        decision.waits.extend(wait);
    }
}

fn ask(situation: &Situation<'_>, node: &Node<'_>, vouched: bool, decision: &mut Decision) {
    let Found::Member(machine, member) = node.found else {
        return decision.waits.extend(situation.wait_for_answer(node));
    };
    let snapshot = super::restore::snapshot(situation);
    let step = node.step(machine, Action::Bootstrap { vouched, snapshot });
    let accepted_at = match node.last.filter(|last| matches!(last.step.action, Action::Bootstrap { .. })) {
        Some(last) if last.step.is_for_this_boot(member) && (last.is_done() || looks_asked(member)) => last.ended_at(),
        _ => looks_asked(member).then(Default::default),
    };
    let awaited = match member {
        _ if accepted_at.is_some_and(|at| situation.now < at + FIRST_WRITE) => Some(WaitReason::Etcd),
        Member { stage, .. } if !stage.is_steady() => Some(WaitReason::Stage(*stage)),
        Member { time_synced: Some(false), .. } => Some(WaitReason::TimeSync),
        _ => None,
    };
    match (awaited, retry::of(situation, &step)) {
        (Some(WaitReason::Etcd), _) => decision.waits.push(situation.wait(Some(node), WaitReason::Etcd)),
        (_, Retry::Never(finding)) => decision.findings.push(finding),
        (Some(awaited), _) => decision.waits.push(situation.wait(Some(node), awaited).holding(step)),
        (None, Retry::Later(wait)) => decision.waits.push(wait.holding(step)),
        (None, Retry::Now) => decision.steps.push(step),
    }
}
