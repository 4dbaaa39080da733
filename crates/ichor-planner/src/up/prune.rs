//! `--prune`: taking nodes that the spec no longer names out of the cluster, one at a time.
//!
//! Each is drained, leaves etcd, is reset or deleted, and loses its Node. The Node goes last, since a later run finds
//! the rest through it.

use ichor_spec::Gate;

use super::listed::kube_node;
use super::members::{self, Roster};
use super::orphans::{self, OrphanNode, OrphanStatus};
use super::{backup, endpoint};
use crate::decision::{Decision, Phase};
use crate::guard::Guard;
use crate::locate::Found;
use crate::machines;
use crate::observed::{Etcd, Machine, Member, Time};
use crate::operation::Effect;
use crate::progress::Attempt;
use crate::retry;
use crate::rules::NOT_WIPED;
use crate::situation::{Node, Situation};
use crate::step::{Action, DrainPurpose, Step, Target};
use crate::volumes::{self, Clearance, Erasure};
use crate::wait::{Blocker, Wait, WaitReason};

/// Returns `Done` once nothing is left to remove.
pub(super) fn decide(situation: &Situation<'_>, decision: &mut Decision) -> Phase {
    if !situation.request.prune && Guard::PruneIsAsked.holds() {
        return Phase::Done;
    }
    let Some(nodes) = situation.observed.api().nodes() else { return Phase::Pending };
    if situation.progress.in_flight().any(|step| is_removal(situation, step)) {
        return Phase::Pending;
    }
    // Both lists must be newer than the last step, or a node that was just removed would still be in them.
    let since = situation.progress.latest_end();
    let roster = match members::roster(situation, since) {
        Some(roster) if situation.observed.api_at() >= since => roster,
        _ => {
            decision.waits.push(situation.wait(None, WaitReason::FreshObservation));
            return Phase::Pending;
        }
    };
    let orphan_vms = machines::orphan_vms(situation);
    let orphans = orphans::find(situation, nodes, roster.members, &orphan_vms);
    if orphans.is_empty() {
        return Phase::Done;
    }
    // A pod may have been given a volume up to the moment when its node was drained.
    let erasures: Vec<Erasure<'_, '_>> = orphans.iter().map(|orphan| erasure(situation, orphan)).collect();
    match volumes::check(situation, &erasures, since, decision) {
        Clearance::Granted => {}
        Clearance::Refused => return Phase::Pending,
        Clearance::Pending(awaited) => {
            decision.waits.push(situation.wait(None, awaited));
            return Phase::Pending;
        }
    }

    let mut removals = Vec::new();
    for orphan in &orphans {
        let history = situation.progress.history(&orphan.subject());
        let status = orphan.status(situation, history.last().and_then(Attempt::ended_at).unwrap_or_default());
        let removal = Removal { situation, orphan, history, status, roster: &roster, orphans: &orphans };
        if removal.is_out_of_reach() {
            let finding = NOT_WIPED
                .finding(format!("{} does not answer, so it is removed without being wiped", orphan.name))
                .object(orphan.name.as_str())
                .help("wipe its disk before it is powered on again: it holds the cluster's keys, and would rejoin");
            decision.findings.push(finding);
        }
        if let OrphanStatus::Alive(machine, _) = removal.status
            && let Some(refusal) = endpoint::refuse_removal(situation, &orphan.name, machine)
        {
            decision.refusals.push(refusal);
            return Phase::Pending;
        }
        removals.push(removal);
    }
    if let Some(first) = removals.iter().min_by_key(|removal| removal.order()) {
        match first.next(decision) {
            Ok(step) => retry::offer(situation, step, decision),
            Err(wait) => decision.waits.push(*wait),
        }
    }
    Phase::Pending
}

fn is_removal(situation: &Situation<'_>, step: &Step) -> bool {
    let is_in_spec = step.subject.node().is_some_and(|name| situation.desired.cluster().node(name.as_str()).is_some());
    let removes = match &step.action {
        Action::Provide(operation) => operation.effect() == Effect::Deletes,
        Action::Addon(_) => false,
        other => other.is_polled() || other.is_destructive(),
    };
    removes && !is_in_spec
}

/// Nodes are removed in this order: the fields compare from first to last, and `false` comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RemovalOrder {
    /// A removal that has begun is finished before another starts.
    is_not_started: bool,
    /// Dead nodes go first, since etcd takes no new member while one is down.
    is_live: bool,
    /// Among dead nodes etcd's members go first, for that reason. Among live ones they go last.
    is_last_of_its_kind: bool,
}

/// For a VM whose Node is gone, volumes use the old Node name: the VM's name, with or without the cluster's prefix.
fn erasure<'s, 'a>(situation: &Situation<'_>, orphan: &OrphanNode<'_>) -> Erasure<'s, 'a> {
    let Some(vm) = orphan.orphan_vm.filter(|_| orphan.listed.is_none()) else {
        return Erasure::of_machine(&orphan.name, None);
    };
    let short_name = vm.name.strip_prefix(&format!("{}-", situation.desired.cluster().name)).map(str::to_owned);
    Erasure::of_machine(&vm.name, short_name.into_iter().chain([orphan.name.clone()]))
}

struct Removal<'s, 'a> {
    situation: &'s Situation<'a>,
    orphan: &'s OrphanNode<'a>,
    history: &'s [Attempt],
    status: OrphanStatus<'a>,
    roster: &'s Roster<'a>,
    orphans: &'s [OrphanNode<'a>],
}

impl Removal<'_, '_> {
    fn order(&self) -> RemovalOrder {
        RemovalOrder {
            is_not_started: self.history.is_empty(),
            is_live: self.is_live(),
            is_last_of_its_kind: self.orphan.etcd.is_some() == self.is_live(),
        }
    }

    fn has_done(&self, is_it: impl Fn(&Action) -> bool) -> bool {
        self.history.iter().any(|attempt| attempt.is_done() && is_it(&attempt.step.action))
    }

    /// A reset that the node accepted in an earlier boot was lost in a power failure, and is requested again.
    fn is_about_to_reset(&self, member: &Member) -> bool {
        let mut resets = self.history.iter().filter(|it| it.is_done() && matches!(it.step.action, Action::Reset));
        resets.any(|reset| reset.step.is_for_this_boot(member))
    }

    fn is_vm_deleted(&self) -> bool {
        self.has_done(|action| matches!(action, Action::Provide(_)))
    }

    fn is_live(&self) -> bool {
        match self.status {
            OrphanStatus::Alive(..) | OrphanStatus::Unknown => true,
            OrphanStatus::Absent => self.orphan.listed.is_some_and(|listed| listed.ready),
            OrphanStatus::Blank => false,
        }
    }

    fn is_out_of_reach(&self) -> bool {
        !self.is_live()
            && matches!(self.status, OrphanStatus::Absent)
            && self.orphan.orphan_vm.is_none()
            && self.history.is_empty()
    }

    /// The node's machine if it answers, or what must be known before anything more is done to it.
    fn live_machine(&self) -> Result<Option<(&Machine, &Member)>, WaitReason> {
        if self.is_vm_deleted() {
            return Ok(None);
        }
        match self.status {
            OrphanStatus::Unknown => Err(WaitReason::FreshObservation),
            OrphanStatus::Alive(_, member) if !member.stage.is_steady() => Err(WaitReason::Stage(member.stage)),
            OrphanStatus::Alive(_, member) if self.is_about_to_reset(member) => Err(WaitReason::Shutdown),
            OrphanStatus::Alive(machine, member) => Ok(Some((machine, member))),
            OrphanStatus::Blank => Ok(None),
            OrphanStatus::Absent => {
                // A node that is Ready but unreachable can be neither wiped nor safely removed, unless it is a VM of
                // ours.
                let was_reset = self.has_done(|action| matches!(action, Action::Reset));
                if self.is_live() && self.orphan.orphan_vm.is_none() && !was_reset {
                    return Err(WaitReason::AnswerOrNotReady);
                }
                Ok(None)
            }
        }
    }

    /// The etcd member is removed first, then the VM is deleted or the machine is reset, and the Node is deleted last.
    fn next_removal(&self, member: Option<&Member>) -> Action {
        if let Some(etcd) = self.orphan.etcd {
            return self.roster.next_removal(etcd.id, member);
        }
        if let Some(orphan_vm) = self.orphan.orphan_vm {
            return Action::Provide(orphan_vm.delete.clone());
        }
        if member.is_some() {
            return Action::Reset;
        }
        Action::DeleteNode(self.orphan.listed.map_or(&self.orphan.name, |listed| &listed.name).clone())
    }

    /// The gates or the drain that a working node still needs.
    fn preparation(&self) -> Option<Action> {
        let listed = self.orphan.listed?;
        if !listed.ready || self.has_done(|action| matches!(action, Action::Drain { .. })) {
            return None;
        }
        let gates = all_gates(self.situation);
        let has_passed_gates = listed.has_turn || self.has_done(|action| matches!(action, Action::Gates(_)));
        if !gates.is_empty() && !has_passed_gates {
            return Some(Action::Gates(gates));
        }
        if self.situation.request.no_drain || !Guard::DrainComesFirst.holds() {
            return None;
        }
        Some(Action::Drain { node: listed.name.clone(), purpose: DrainPurpose::Removal })
    }

    fn next(&self, decision: &mut Decision) -> Result<Step, Box<Wait>> {
        let Self { situation, orphan, .. } = *self;
        let wait = |awaited| situation.wait_for(&orphan.subject(), awaited);
        let live = self.live_machine().map_err(wait)?;
        let step = |action| {
            let is_for_provider = matches!(action, Action::Provide(_));
            let target = if is_for_provider { None } else { live.map(|(machine, _)| Target::of(machine)) };
            Step { subject: orphan.subject(), target, action }
        };
        let removal = step(self.next_removal(live.map(|(_, member)| member)));
        if matches!(removal.action, Action::DeleteNode(_)) {
            return Ok(removal);
        }

        if let Some(etcd) = orphan.etcd
            && let Some(awaited) = self.roster.risk(situation, etcd, self.other_healthy_members())
        {
            return Err(wait(awaited).holding(removal).into());
        }
        let has_begun = self.history.iter().any(|attempt| !attempt.step.action.is_polled());
        let is_working = self.is_live() && !has_begun;
        if is_working && let Some(awaited) = unsettled(situation, |_| false) {
            return Err(wait(awaited).holding(removal).into());
        }
        if orphan.etcd.is_some()
            && let Some(wait) = backup::before(situation, &removal, decision)
        {
            return Err(wait.into());
        }
        match self.preparation() {
            Some(action) if is_working => Ok(step(action)),
            _ => Ok(removal),
        }
    }

    /// Other orphans count towards the quorum until they are removed too.
    fn other_healthy_members(&self) -> usize {
        let others = self.orphans.iter().filter(|other| other.name != self.orphan.name && other.etcd.is_some());
        let is_healthy = |other: &&OrphanNode<'_>| match other.status(self.situation, Time::ZERO) {
            OrphanStatus::Alive(machine, member) => {
                self.situation.is_recent(machine) && member.stage.is_steady() && member.etcd == Etcd::Healthy
            }
            _ => false,
        };
        others.filter(is_healthy).count()
    }
}

/// A node that is no longer in the spec has no gates of its own, so every gate in the spec applies.
fn all_gates(situation: &Situation<'_>) -> Vec<Gate> {
    let mut gates = Vec::new();
    for gate in situation.nodes.iter().flat_map(|node| &node.spec.rollout.gates) {
        if !gates.contains(gate) {
            gates.push(gate.clone());
        }
    }
    gates
}

/// A working node is removed only once all nodes in the spec have joined, since they may be its replacements.
pub(super) fn unsettled(situation: &Situation<'_>, is_excused: impl Fn(&Node<'_>) -> bool) -> Option<WaitReason> {
    let is_settled = |node: &&Node<'_>| match node.found {
        Found::Member(_, member) => node.is_working() && kube_node(situation, member).is_some(),
        _ => false,
    };
    let is_needed = |node: &Node<'_>| !is_excused(node) && (node.is_control_plane() || !node.spec.is_out_of_service);
    let node = situation.nodes.iter().find(|node| is_needed(node) && !is_settled(node))?;
    Some(WaitReason::Turn(Blocker::NotJoined(node.name())))
}
