//! Taking a member out of etcd.

use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::{Etcd, EtcdMember, Time};
use crate::situation::Situation;
use crate::step::Target;
use crate::wait::WaitReason;

/// etcd's members, as a healthy control plane of the spec lists them.
pub(super) struct Roster<'a> {
    pub(super) members: &'a [EtcdMember],
    pub(super) via: Target,
}

/// The newest member list from an observation that began at `since` or later.
pub(super) fn roster<'a>(situation: &Situation<'a>, since: Time) -> Option<Roster<'a>> {
    let lists = situation.control_planes().filter_map(|node| match node.found {
        Found::Member(machine, member) if machine.at >= since && member.etcd == Etcd::Healthy => {
            Some((machine.at, Roster { members: member.etcd_members.as_ref()?, via: Target::of(machine) }))
        }
        _ => None,
    });
    lists.max_by_key(|(at, _)| *at).map(|(_, roster)| roster)
}

impl Roster<'_> {
    /// What removing `member` waits for. A member that we cannot reach may still be needed for the quorum.
    pub(super) fn risk(
        &self,
        situation: &Situation<'_>,
        member: &EtcdMember,
        also_healthy: usize,
    ) -> Option<WaitReason> {
        let staying = self.members.iter().filter(|other| other.id != member.id && !other.is_learner).count();
        let healthy = situation.control_planes().filter(|node| situation.etcd_of(node) == Etcd::Healthy).count();
        let is_safe = member.is_learner || (healthy + also_healthy) * 2 > staying || !Guard::RemovalKeepsQuorum.holds();
        (!is_safe).then_some(WaitReason::RemainingQuorum(staying))
    }
}
