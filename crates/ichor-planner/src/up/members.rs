//! Taking a member out of etcd.

use std::sync::Arc;

use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::{Etcd, EtcdMember, Member, Time};
use crate::situation::Situation;
use crate::step::{Action, Target};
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
    /// The next step in taking the member with this ID out of etcd. `node` is its node, if that answers.
    pub(super) fn next_removal(&self, id: u64, node: Option<&Member>) -> Action {
        let by_another = Action::RemoveMember { id, via: self.via.clone().into() };
        let Some(node) = node else { return by_another };
        // A member that has left etcd cannot resign from the VIP's election, whether it holds the VIP or is next in
        // line. One that was only slow to answer may be either.
        let vips: Vec<_> = node.config.vips().into_iter().map(|vip| vip.value).collect();
        let may_hold_vip = !vips.is_empty() && matches!(node.etcd, Etcd::Healthy | Etcd::Unknown);
        if may_hold_vip && Guard::VipIsHandedOver.holds() {
            return Action::ReleaseVip { config: Arc::new(node.config.without_vips()), vips };
        }
        if node.etcd == Etcd::Healthy { Action::LeaveEtcd(id) } else { by_another }
    }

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
