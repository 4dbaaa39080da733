//! `--prune`: taking nodes that the spec no longer names out of the cluster, one at a time.
//!
//! Each is drained, leaves etcd, is reset or deleted, and loses its Node. The Node goes last, since a later run finds
//! the rest through it.

use std::sync::Arc;

use ichor_spec::Gate;

use super::backup;
use super::listed::kube_node;
use super::members::{self, Roster};
use super::strays::{self, Leftover, Sight, Stray};
use crate::decision::Decision;
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::{Etcd, Member, Time};
use crate::operation::Effect;
use crate::progress::Attempt;
use crate::retry;
use crate::rules::NOT_WIPED;
use crate::situation::{Node, Situation};
use crate::step::{Action, Step, Target};
use crate::volumes::{self, Clearance, Erasure};
use crate::wait::{Awaited, Blocker, Wait};

/// Says whether anything is, or may be, left to remove.
pub(super) fn decide(situation: &Situation<'_>, leftovers: &[Leftover], decision: &mut Decision) -> bool {
    if !situation.request.prune && Guard::PruneIsAsked.holds() {
        return false;
    }
    let Some(nodes) = situation.observed.api().nodes() else { return true };
    let is_removal = |step: &Step| match &step.action {
        _ if step.subject.node().is_some_and(|name| situation.desired.cluster().node(name.as_str()).is_some()) => false,
        Action::Provide(operation) => operation.effect() == Effect::Deletes,
        Action::Addon(_) => false,
        other => other.is_polled() || other.is_destructive(),
    };
    if situation.progress.in_flight().any(is_removal) {
        return true;
    }
    let since = situation.progress.latest_end();
    let Some(roster) = members::roster(situation, since).filter(|_| situation.observed.api_at() >= since) else {
        decision.waits.push(situation.wait(None, Awaited::News));
        return true;
    };
    let strays = strays::find(situation, nodes, roster.members, leftovers);
    if strays.is_empty() {
        return false;
    }
    // A pod may have been given a volume up to the moment when its node was drained.
    let erasures: Vec<Erasure<'_, '_>> = strays.iter().map(|stray| erasure(situation, stray)).collect();
    match volumes::check(situation, &erasures, since, decision) {
        Clearance::Granted => {}
        Clearance::Refused => return true,
        Clearance::Pending(awaited) => {
            decision.waits.push(situation.wait(None, awaited));
            return true;
        }
    }
    let seen = strays.iter().map(|stray| {
        let history = situation.progress.history(&stray.subject());
        let since = history.last().and_then(Attempt::ended_at).unwrap_or_default();
        Removal { situation, stray, history, sight: stray.sight(situation, since), roster: &roster, strays: &strays }
    });
    let seen: Vec<Removal<'_, '_>> = seen.collect();
    decision.findings.extend(seen.iter().filter(|it| it.is_out_of_reach()).map(|it| {
        NOT_WIPED
            .finding(format!("{} does not answer, so it is removed without being wiped", it.stray.name))
            .object(it.stray.name.as_str())
            .help("wipe its disk before it is switched on again: it holds the cluster's keys, and would join again")
    }));
    // The dead go first: etcd takes no new member while one is down.
    let rank = |it: &&Removal<'_, '_>| (it.history.is_empty(), it.is_live(), it.stray.etcd.is_some() == it.is_live());
    let Some(first) = seen.iter().min_by_key(rank) else { return false };
    match first.next(decision) {
        Err(wait) => decision.waits.push(*wait),
        Ok(step) if matches!(step.action, Action::Provide(_)) => crate::retry::offer(situation, step, decision),
        Ok(step) => retry::offer(situation, step, decision),
    }
    true
}

/// A VM whose Node is gone is known to a volume by the name that the Node had: the VM's, with or without the cluster's.
fn erasure<'s, 'a>(situation: &Situation<'_>, stray: &Stray<'_>) -> Erasure<'s, 'a> {
    let Some(vm) = stray.leftover.filter(|_| stray.listed.is_none()) else {
        return Erasure::of_machine(&stray.name, None);
    };
    let short_name = vm.name.strip_prefix(&format!("{}-", situation.desired.cluster().name)).map(str::to_owned);
    Erasure::of_machine(&vm.name, short_name.into_iter().chain([stray.name.clone()]))
}

struct Removal<'s, 'a> {
    situation: &'s Situation<'a>,
    stray: &'s Stray<'a>,
    history: &'s [Attempt],
    sight: Sight<'a>,
    roster: &'s Roster<'a>,
    strays: &'s [Stray<'a>],
}

impl Removal<'_, '_> {
    fn has_done(&self, name: &str) -> bool {
        self.history.iter().any(|attempt| attempt.is_done() && attempt.step.action.name() == name)
    }

    /// A reset that it accepted in an earlier boot was lost with the power, and is asked for again.
    fn is_about_to_reset(&self, member: &Member) -> bool {
        let mut resets = self.history.iter().filter(|it| it.is_done() && matches!(it.step.action, Action::Reset));
        resets.any(|reset| reset.step.is_for_this_boot(member))
    }

    fn was_taken_down(&self) -> bool {
        let takes_down = |it: &Attempt| matches!(it.step.action, Action::Reset | Action::Provide(_));
        self.history.iter().any(|attempt| attempt.is_done() && takes_down(attempt))
    }

    fn is_live(&self) -> bool {
        match self.sight {
            Sight::Alive(..) | Sight::Unknown => true,
            Sight::Absent => self.stray.listed.is_some_and(|listed| listed.ready),
            Sight::Blank => false,
        }
    }

    fn is_out_of_reach(&self) -> bool {
        !self.is_live()
            && matches!(self.sight, Sight::Absent)
            && self.stray.leftover.is_none()
            && self.history.is_empty()
    }

    fn next(&self, decision: &mut Decision) -> Result<Step, Box<Wait>> {
        let (situation, stray, subject) = (self.situation, self.stray, self.stray.subject());
        let wait = |awaited| Box::new(situation.wait_for(&subject, awaited));
        let was_deleted = self.history.iter().any(|it| it.is_done() && matches!(it.step.action, Action::Provide(_)));
        let alive = match self.sight {
            _ if was_deleted => None,
            Sight::Unknown => return Err(wait(Awaited::News)),
            Sight::Alive(_, member) if !member.stage.is_steady() => return Err(wait(Awaited::Stage(member.stage))),
            Sight::Alive(_, member) if self.is_about_to_reset(member) => return Err(wait(Awaited::Shutdown)),
            Sight::Alive(machine, member) => Some((machine, member)),
            Sight::Absent if self.is_live() && stray.leftover.is_none() && !self.was_taken_down() => {
                return Err(wait(Awaited::AnswerOrNotReady));
            }
            Sight::Absent | Sight::Blank => None,
        };
        let step = |action| Step { subject: subject.clone(), target: alive.map(|(it, _)| Target::of(it)), action };
        let task = |task| step(task);
        let removal = match (stray.etcd, stray.leftover, alive, stray.listed) {
            (Some(etcd), _, Some((_, member)), _) if member.etcd == Etcd::Healthy => task(leave(member, etcd.id)),
            (Some(etcd), ..) => task(Action::RemoveMember { id: etcd.id, via: self.roster.via.clone().into() }),
            (_, Some(leftover), ..) => leftover.delete.clone().step(subject.clone()),
            (_, _, Some(_), _) => step(Action::Reset),
            (.., listed) => return Ok(task(Action::DeleteNode(listed.map_or(&stray.name, |it| &it.name).clone()))),
        };
        let has_begun = self.history.iter().any(|it| !it.step.action.is_polled());
        let is_live = self.is_live() && !was_deleted;
        let risk = stray.etcd.and_then(|etcd| self.roster.risk(situation, etcd, self.other_healthy_members()));
        if let Some(awaited) = risk.or_else(|| (is_live && !has_begun).then(|| unsettled(situation)).flatten()) {
            return Err(Box::new(wait(awaited).holding(removal)));
        }
        if let Some(wait) = stray.etcd.and_then(|_| backup::before(situation, &removal, decision)) {
            return Err(Box::new(wait));
        }
        let Some(listed) = stray.listed.filter(|listed| is_live && listed.ready && !has_begun) else {
            return Ok(removal);
        };
        let gates = all_gates(situation);
        Ok(match self.history {
            _ if self.has_done("drain") => removal,
            _ if !gates.is_empty() && !listed.has_turn && !self.has_done("check-gates") => task(Action::Gates(gates)),
            _ if situation.request.no_drain || !Guard::DrainComesFirst.holds() => removal,
            _ => task(Action::Drain { node: listed.name.clone(), is_for_removal: true }),
        })
    }

    /// Those that are to go later still count until then.
    fn other_healthy_members(&self) -> usize {
        let others = self.strays.iter().filter(|other| other.name != self.stray.name && other.etcd.is_some());
        let is_healthy = |other: &&Stray<'_>| match other.sight(self.situation, Time::ZERO) {
            Sight::Alive(machine, member) => {
                self.situation.is_recent(machine) && member.stage.is_steady() && member.etcd == Etcd::Healthy
            }
            _ => false,
        };
        others.filter(is_healthy).count()
    }
}

/// A member that has left etcd cannot resign from the VIP's election, whether it holds the VIP or is next in line.
fn leave(member: &Member, id: u64) -> Action {
    let vips: Vec<_> = member.config.vips().into_iter().map(|vip| vip.value).collect();
    if vips.is_empty() || !Guard::VipIsHandedOver.holds() {
        return Action::LeaveEtcd(id);
    }
    Action::ReleaseVip { config: Arc::new(member.config.without_vips()), vips }
}

/// A node that has left the spec has no gates of its own.
fn all_gates(situation: &Situation<'_>) -> Vec<Gate> {
    let mut gates = Vec::new();
    for gate in situation.nodes.iter().flat_map(|node| &node.spec.rollout.gates) {
        if !gates.contains(gate) {
            gates.push(gate.clone());
        }
    }
    gates
}

/// A working node goes only once those that may be meant to take over have joined.
fn unsettled(situation: &Situation<'_>) -> Option<Awaited> {
    let is_settled = |node: &&Node<'_>| match node.found {
        Found::Member(_, member) => node.is_working() && kube_node(situation, member).is_some(),
        _ => false,
    };
    let node = situation.nodes.iter().find(|node| !is_settled(node))?;
    Some(Awaited::Turn(Blocker::NotJoined(node.name())))
}
