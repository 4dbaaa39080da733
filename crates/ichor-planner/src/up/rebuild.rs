//! `--rebuild`: taking one live node at a time out of the cluster, wiping it, and letting `up` set it up again.
//!
//! Nothing records that a rebuild has begun. A node that still has the old config needs one, and a node in maintenance
//! mode only needs its old Node deleted.

use ichor_talos_config::Role;

use super::listed::{is_same_host, known_to, kube_node};
use super::{backup, drain, endpoint, members, prune};
use crate::assess::Rebuild;
use crate::decision::{Decision, Phase};
use crate::locate::Found;
use crate::observed::{Etcd, KubeNode, Machine, Member};
use crate::progress::Attempt;
use crate::retry;
use crate::rules::{NEEDS_BOOT_MEDIUM, NOTHING_TO_REBUILD, REBUILD_UNSAFE};
use crate::situation::{Node, Situation};
use crate::step::{Action, DrainPurpose, Step};
use crate::volumes::{self, Clearance, Erasure, Extent};
use crate::wait::{Blocker, WaitReason};

fn is_named(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    node.selected && situation.request.rebuild.contains(&node.spec.name)
}

/// What is still to be wiped on a node that `--rebuild` names.
pub(super) fn due(situation: &Situation<'_>, node: &Node<'_>) -> Option<Rebuild> {
    match node.found {
        // A node is never wiped twice in one run, even if the change has not worked.
        Found::Member(machine, member) if is_named(situation, node) && node.latest(Action::adds_node).is_none() => {
            situation.desired.assess_member(node.spec, machine, member).rebuild
        }
        _ => None,
    }
}

/// Returns `Done` once every named node is back in the cluster.
pub(super) fn decide(situation: &Situation<'_>, decision: &mut Decision) -> Phase {
    let mut queue = Vec::new();
    let mut phase = Phase::Done;
    for node in situation.nodes.iter().filter(|node| is_named(situation, node)) {
        let name = node.spec.name.as_str();
        match due(situation, node) {
            Some(rebuild) => queue.push((node, rebuild)),
            None if node.member().is_some() && node.last.is_none() => decision.findings.push(
                NOTHING_TO_REBUILD.finding(format!("{name} has no change that a rebuild would make")).object(name),
            ),
            None if !node.is_working() => phase = Phase::Pending,
            None => {}
        }
    }
    // A rebuild that has begun is finished first, and a control plane that has left etcd before any other.
    queue.sort_by_key(|(node, _)| {
        (node.last.is_none(), node.is_working(), drain::marked(situation, node).is_none(), node.is_control_plane())
    });
    let Some(&(node, rebuild)) = queue.first() else { return phase };
    let Found::Member(machine, member) = node.found else { return Phase::Pending };

    let mut erasures = Vec::new();
    for (node, rebuild) in &queue {
        // The only control plane has a refusal of its own, which moving the endpoint would not lift.
        if let Found::Member(machine, _) = node.found
            && situation.control_planes().count() > 1
            && let Some(refusal) = endpoint::refuse_removal(situation, node.spec.name.as_str(), machine)
        {
            decision.refusals.push(refusal);
            return Phase::Pending;
        }
        let extent = if *rebuild == Rebuild::SystemDisk { Extent::SystemDisk } else { Extent::Ephemeral };
        erasures.push(Erasure::of_node(situation, node, extent));
        if *rebuild == Rebuild::SystemDisk {
            let name = node.spec.name.as_str();
            let finding = NEEDS_BOOT_MEDIUM.finding(format!("{name} will have no Talos on any disk after its wipe"));
            decision
                .findings
                .push(finding.object(name).help("attach the ISO, or enable network boot, before you continue"));
        }
    }
    // A pod may have been given a volume up to the moment when its node was drained.
    let next = match volumes::check(situation, &erasures, situation.progress.latest_end(), decision) {
        Clearance::Granted => NodeRebuild { situation, node, machine, member, rebuild }.next(decision),
        Clearance::Refused => Ok(None),
        Clearance::Pending(awaited) => Err(awaited),
    };
    match next {
        Ok(Some(step)) => retry::offer(situation, step, decision),
        Ok(None) => {}
        Err(awaited) => decision.waits.push(situation.wait(Some(node), awaited)),
    }
    for (other, _) in &queue[1..] {
        let awaited = WaitReason::Turn(Blocker::Node(node.name()));
        decision.waits.push(situation.wait(Some(other), awaited).behind_others());
    }
    Phase::Pending
}

struct NodeRebuild<'s, 'a> {
    situation: &'s Situation<'a>,
    node: &'s Node<'a>,
    machine: &'a Machine,
    member: &'a Member,
    rebuild: Rebuild,
}

impl NodeRebuild<'_, '_> {
    /// `None` if the decision has a refusal or a wait instead.
    fn next(&self, decision: &mut Decision) -> Result<Option<Step>, WaitReason> {
        let Self { situation, node, machine, member, rebuild } = *self;
        let wiped = node.latest(|action| matches!(action, Action::Reset | Action::WipeSystemDisk));
        if !member.stage.is_steady() {
            return Err(WaitReason::Stage(member.stage));
        }
        if wiped.is_some_and(|wiped| wiped.is_done() && wiped.step.is_for_this_boot(member)) {
            return Err(WaitReason::Shutdown);
        }
        // A node whose role is to change cannot work in the spec's role before its own rebuild.
        let changes_role = |other: &Node<'_>| {
            due(situation, other).is_some() && other.member().and_then(Member::role) != Some(other.spec.role)
        };
        if let Some(awaited) = prune::unsettled(situation, |it| it.spec.name == node.spec.name || changes_role(it)) {
            return Err(awaited);
        }

        let since = node.last.and_then(Attempt::ended_at).unwrap_or_default();
        let roster = members::roster(situation, since).ok_or(WaitReason::Quorum)?;
        let own_name = member.node_name.as_deref().unwrap_or(node.spec.name.as_str());
        let holds = |address| machine.hardware.nics.iter().any(|nic| nic.addresses.contains(address));
        let runs_etcd = member.role() == Some(Role::ControlPlane);
        let members = || roster.members.iter().filter(|_| runs_etcd);
        // A member keeps the hostname that it started with, which the node may have lost since.
        let in_etcd = members()
            .find(|listed| is_same_host(&listed.hostname, own_name))
            .or_else(|| members().find(|listed| listed.addresses.iter().any(holds)));
        // A working member that cannot be told from the others would be wiped without any of the checks below.
        if runs_etcd && in_etcd.is_none() && member.etcd == Etcd::Healthy {
            return Err(WaitReason::Quorum);
        }
        let removal = match in_etcd {
            None if rebuild == Rebuild::SystemDisk => Action::WipeSystemDisk,
            None => Action::Reset,
            Some(listed) => roster.next_removal(listed.id, Some(member)),
        };
        let removal = node.step(machine, removal);

        if let Some(listed) = in_etcd {
            let staying = roster.members.iter().filter(|other| other.id != listed.id && !other.is_learner).count();
            if staying == 0 {
                let finding = REBUILD_UNSAFE.finding(format!("{} has the only copy of etcd's data", node.spec.name));
                decision.refusals.push(finding.help("add another control plane node first"));
                return Ok(None);
            }
            let others = situation.control_planes().filter(|other| other.spec.name != node.spec.name);
            if others.filter(|other| situation.etcd_of(other) == Etcd::Healthy).count() * 2 <= staying {
                return Err(WaitReason::RemainingQuorum(staying));
            }
            if let Some(wait) = backup::before(situation, &removal, decision) {
                decision.waits.push(wait);
                return Ok(None);
            }
        }

        // Once the node has left etcd, or has begun to, it has been drained by this run or an earlier one.
        let has_begun = node.latest(|action| !action.is_polled() && action.is_destructive()).is_some();
        let preparation = if has_begun { None } else { drain::preparation(situation, node, member)? };
        Ok(Some(match preparation {
            Some(Action::Drain { node: name, .. }) => {
                node.step(machine, Action::Drain { node: name, purpose: DrainPurpose::Removal })
            }
            Some(action) => node.step(machine, action),
            None => removal,
        }))
    }
}

/// Deletes the Node that a wiped machine had, under its old name or its new one. This comes before it is configured.
pub(super) fn delete_old_node(
    situation: &Situation<'_>,
    node: &Node<'_>,
    machine: &Machine,
    decision: &mut Decision,
) -> Phase {
    if !is_named(situation, node) || node.latest(Action::adds_node).is_some() {
        return Phase::Done;
    }
    let since = node.last.and_then(Attempt::ended_at).unwrap_or_default();
    let is_in_etcd = known_to(situation, node) == Some("etcd");
    // A member that was not taken out of etcd is not in the middle of a rebuild, and needs `--replace`.
    if is_in_etcd && node.last.is_none() {
        return Phase::Done;
    }
    let nodes = situation.observed.api().nodes().filter(|_| situation.observed.api_at() >= since && !is_in_etcd);
    let Some(nodes) = nodes else {
        decision.waits.push(situation.wait(Some(node), WaitReason::Membership));
        return Phase::Pending;
    };
    let Some(old) = nodes.iter().find(|listed| was_node_of(situation, node, machine, listed)) else {
        return Phase::Done;
    };
    let erasure = Erasure::of_node(situation, node, Extent::SystemDisk);
    let is_unchecked = node.last.is_none() && erasure.may_hold_volumes();
    match if is_unchecked { volumes::check(situation, &[erasure], since, decision) } else { Clearance::Granted } {
        Clearance::Granted => {
            // Without its Node, only the record leads to a machine that waits at a former address.
            decision.record.machines.insert(node.spec.name.to_string(), machine.hardware.identity.clone());
            decision.record.wiped_at.insert(node.spec.name.to_string(), machine.address.to_string());
            let step = Step { subject: node.subject(), target: None, action: Action::DeleteNode(old.name.clone()) };
            retry::offer(situation, step, decision);
        }
        Clearance::Refused => {}
        Clearance::Pending(awaited) => decision.waits.push(situation.wait(Some(node), awaited)),
    }
    Phase::Pending
}

/// Cheap boards share one UUID, so the name or an address must match too.
fn was_node_of(situation: &Situation<'_>, node: &Node<'_>, machine: &Machine, listed: &KubeNode) -> bool {
    let uuid = machine.hardware.identity.uuid();
    if !listed.is_talos || !(listed.uuid.is_empty() || listed.uuid.eq_ignore_ascii_case(uuid)) {
        return false;
    }
    let has_its_name = |node: &Node<'_>| situation.desired.node_name(node.spec) == Some(&listed.name);
    let is_in_use = situation.members().any(|member| kube_node(situation, member) == Some(listed));
    let addresses = [&machine.address, &node.spec.address];
    let has_its_address = addresses.iter().filter_map(|host| host.ip()).any(|ip| listed.addresses.contains(&ip));
    !is_in_use && (has_its_name(node) || (has_its_address && !situation.nodes.iter().any(has_its_name)))
}
