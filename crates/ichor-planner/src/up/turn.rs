//! The order of a rollout: control planes one at a time, then workers.

use super::drain;
use super::state::{RolloutState, is_node_change, takes_down};
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::Etcd;
use crate::situation::{Node, Situation};
use crate::step::{Action, Method, Step};
use crate::wait::{Blocker, Wait, WaitReason};

type Entry<'s, 'a> = (&'s Node<'a>, RolloutState);

pub(super) struct Turns<'s, 'a> {
    situation: &'s Situation<'a>,
    states: &'s [Entry<'s, 'a>],
    /// The unfinished nodes, in rollout order.
    queue: Vec<&'s Entry<'s, 'a>>,
}

/// Nodes are updated in this order: the fields compare from first to last, and `false` comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RolloutOrder {
    /// A node whose update has begun is finished before another is touched.
    is_not_started: bool,
    is_worker: bool,
    /// Broken nodes go first, since the change may be what fixes them.
    is_healthy: bool,
    /// Among those, a control plane whose API server is down goes first, since the others wait for it.
    may_serve_api: bool,
    /// A node that an interrupted run drained is not left waiting.
    is_undrained: bool,
}

impl<'s, 'a> Turns<'s, 'a> {
    pub(super) fn new(situation: &'s Situation<'a>, states: &'s [Entry<'s, 'a>]) -> Self {
        let mut queue: Vec<_> = states.iter().filter(|(_, it)| !matches!(it, RolloutState::Current)).collect();
        queue.sort_by_cached_key(|(node, state)| RolloutOrder {
            is_not_started: matches!(state, RolloutState::Behind(_)),
            is_worker: !node.is_control_plane(),
            is_healthy: node.is_healthy(),
            may_serve_api: !node.api_server_is_down(),
            is_undrained: drain::marked(situation, node).is_none(),
        });
        Self { situation, states, queue }
    }

    /// What the step waits for, if it may not start.
    pub(super) fn blocked_by(&self, node: &Node<'_>, step: &Step) -> Option<Wait> {
        let Some(ahead) = self.ahead_of(node, step) else { return blocked_by(self.situation, node, step) };
        let reason = Blocker::Node(ahead.name());
        Some(self.situation.wait(Some(node), WaitReason::Turn(reason)).behind_others())
    }

    /// The node that this one has to wait for, if any.
    fn ahead_of(&self, node: &Node<'_>, step: &Step) -> Option<&'s Node<'a>> {
        if node.is_control_plane() && !Guard::OneAtATime.holds() {
            return None;
        }
        let mut queue = self.queue.clone();
        if !node.is_healthy() {
            // A broken node does not wait for one that is drained and not back, since it may be the reason.
            queue.retain(|(_, state)| !matches!(state, RolloutState::Returning(_)));
        }
        let position = queue.iter().position(|(other, _)| other.spec.name == node.spec.name).unwrap_or(queue.len());
        let ahead = &queue[..position];
        let (first, _) = ahead.first()?;

        let has_control_plane = queue.iter().any(|(other, _)| other.is_control_plane());
        let has_failure = queue.iter().any(|(_, state)| matches!(state, RolloutState::Failed(_)));
        if has_control_plane || has_failure {
            return Some(first);
        }
        let may_overlap =
            if takes_down(&step.action) { self.may_go_down_beside(node, ahead) } else { self.may_change_beside(step) };
        if may_overlap { None } else { Some(first) }
    }

    /// Once one worker of a pool has come back healthy, up to `maxUnavailable` of the pool's workers may be down at
    /// once.
    fn may_go_down_beside(&self, node: &Node<'_>, ahead: &[&Entry<'_, '_>]) -> bool {
        let is_in_pool = |other: &Node<'_>| other.spec.pool == node.spec.pool;
        let is_proven = self.finished().any(|other| is_in_pool(other) && other.latest(takes_down).is_some());
        let is_pools_turn = ahead.first().is_some_and(|(first, _)| is_in_pool(first));
        let is_other_pool_down =
            ahead.iter().any(|(other, state)| !is_in_pool(other) && !matches!(state, RolloutState::Behind(_)));
        let unavailable = ahead.iter().filter(|(other, _)| is_in_pool(other)).count();
        let has_room = unavailable < node.spec.rollout.max_unavailable || !Guard::MaxUnavailable.holds();
        is_proven && is_pools_turn && !is_other_pool_down && has_room
    }

    /// Once a non-disruptive change has worked on one worker, the other workers get it in parallel.
    fn may_change_beside(&self, step: &Step) -> bool {
        !is_disruptive(step)
            && self.finished().any(|other| !other.is_control_plane() && other.latest(is_node_change).is_some())
    }

    /// The nodes that need nothing more, and have been seen to work.
    fn finished(&self) -> impl Iterator<Item = &'s Node<'a>> {
        let current = self.states.iter().filter(|(_, state)| matches!(state, RolloutState::Current));
        current.map(|(node, _)| *node).filter(|node| node.is_working())
    }
}

fn is_disruptive(step: &Step) -> bool {
    let is_risky = matches!(&step.action, Action::Update { impact, .. } if !impact.risks.is_empty());
    is_risky
        || takes_down(&step.action)
        || matches!(step.action, Action::Update { method: Method::Try, .. } | Action::Provide(_))
}

/// The wait for a step that the cluster's health does not allow yet.
pub(super) fn blocked_by(situation: &Situation<'_>, node: &Node<'_>, step: &Step) -> Option<Wait> {
    let member = node.member()?;
    if !member.stage.is_steady() {
        return Some(situation.wait(Some(node), WaitReason::Stage(member.stage)));
    }
    // Only the API can show that a worker still reaches its peers, so without it try mode could only time out.
    let is_on_trial = matches!(step.action, Action::Update { method: Method::Try, .. });
    if is_on_trial
        && !node.is_control_plane()
        && node.is_healthy()
        && member.has_kubelet_certificate != Some(false)
        && let Some(awaited) = super::ready::awaited_api(situation.observed.api())
    {
        return Some(situation.wait(Some(node), awaited).behind_others());
    }
    let reason = match step.action {
        Action::Keep { .. } => None,
        _ if node.is_control_plane() && is_disruptive(step) => {
            risk_to_quorum(situation, node).or_else(|| unhealthy_peer(situation, node))
        }
        // A worker's API opens, on each boot, only once a control plane has signed its certificate.
        _ if step.action.changes_member()
            && takes_down(&step.action)
            && !situation.control_planes().any(Node::is_healthy) =>
        {
            Some(Blocker::NoHealthyControlPlane)
        }
        // The same change may be what broke the only control plane, in an earlier run.
        Action::Update { .. }
            if !node.is_control_plane() && node.is_healthy() && every_control_plane_is_broken(situation) =>
        {
            Some(Blocker::NoHealthyControlPlane)
        }
        _ => unhealthy_peer(situation, node),
    };
    reason.map(|reason| situation.wait(Some(node), WaitReason::Turn(reason)))
}

fn every_control_plane_is_broken(situation: &Situation<'_>) -> bool {
    situation.control_planes().all(|node| node.selected && node.member().is_some() && !node.is_healthy())
}

/// A healthy node is not changed while another of its role is unhealthy: the same change may be what broke that one.
fn unhealthy_peer(situation: &Situation<'_>, node: &Node<'_>) -> Option<Blocker> {
    if !Guard::QuorumSurvives.holds() {
        return None;
    }
    let mut peers = situation.nodes.iter().filter(|other| other.spec.role == node.spec.role);
    if node.is_control_plane() {
        return peers.filter(|other| other.spec.name != node.spec.name).find_map(|it| unready(situation, node, it));
    }
    // A dead worker is reported, and blocks nothing. Neither does a worker that this run has set up, or found broken.
    let counts = |other: &Node<'_>| other.selected && other.member().is_some() && other.last.is_none();
    let unhealthy = peers.find(|other| node.is_healthy() && counts(other) && !other.is_healthy())?;
    Some(not_healthy(unhealthy))
}

/// Why the state of `peer`, another control plane, blocks a change to `node`. Any change may stop its API server.
fn unready(situation: &Situation<'_>, node: &Node<'_>, peer: &Node<'_>) -> Option<Blocker> {
    if !Guard::OtherApiServersServe.holds() {
        return (node.is_healthy() && !peer.is_healthy() && peer.last.is_none()).then(|| not_healthy(peer));
    }
    if !node.is_healthy() {
        // The old API server of a peer that was just changed goes on answering until the kubelet replaces it.
        let is_in_doubt =
            peer.api_server_is_down() || (peer.latest(is_node_change).is_some() && peer.api_server_is_unproven());
        return (node.serves_api() && is_in_doubt).then(|| Blocker::ApiServerNotReady(peer.name()));
    }
    match peer.found {
        Found::Member(machine, _) if !situation.is_recent(machine) => Some(Blocker::NotSeenLately(peer.name())),
        Found::Member(_, member) => peer.missing_evidence(member).map(|awaited| match awaited {
            WaitReason::Ready(reason) => Blocker::NotHealthy { node: peer.name(), reason: Some(reason) },
            _ => not_healthy(peer),
        }),
        _ => Some(not_healthy(peer)),
    }
}

fn risk_to_quorum(situation: &Situation<'_>, node: &Node<'_>) -> Option<Blocker> {
    let member = node.member()?;
    let etcd_of = |other: &Node<'_>| situation.etcd_of(other);
    let quorum_is_gone = situation.control_planes().all(|it| matches!(etcd_of(it), Etcd::NotRunning | Etcd::Unhealthy));
    if etcd_of(node) == Etcd::NotRunning || quorum_is_gone || !Guard::QuorumSurvives.holds() {
        return None;
    }
    let mut others = situation.control_planes().filter(|other| other.spec.name != node.spec.name);
    if let Some(other) = others.find(|other| etcd_of(other) != Etcd::Healthy) {
        return Some(Blocker::EtcdNotHealthy(other.name()));
    }
    let peers = situation.control_planes().filter_map(Node::member);
    let Some(listed) = std::iter::once(member).chain(peers).find_map(|it| it.etcd_members.as_ref()) else {
        return Some(Blocker::EtcdMembersUnknown);
    };
    let declared = situation.control_planes().count();
    let is_whole = listed.len() == declared && listed.iter().all(|listed| !listed.is_learner);
    (!is_whole).then(|| {
        let in_etcd = listed.iter().map(|listed| listed.hostname.clone()).collect();
        Blocker::EtcdMembersDiffer { in_spec: declared, in_etcd }
    })
}

fn not_healthy(node: &Node<'_>) -> Blocker {
    Blocker::NotHealthy { node: node.name(), reason: None }
}
