//! The Nodes, etcd members and VMs that are not in the spec.

use std::net::IpAddr;

use ichor_spec::Host;

use super::listed::{ListedName, is_same_host};
use crate::guard::Guard;
use crate::locate::{Found, pins_match};
use crate::machines::OrphanVm;
use crate::observed::{Answer, EtcdMember, KubeNode, Machine, Member, Observed, Time};
use crate::situation::{Node, Situation};
use crate::subject::Subject;

pub(super) struct OrphanNode<'a> {
    pub(super) name: String,
    addresses: Vec<IpAddr>,
    pub(super) listed: Option<&'a KubeNode>,
    pub(super) etcd: Option<&'a EtcdMember>,
    pub(super) orphan_vm: Option<&'a OrphanVm>,
}

/// What answers at an orphan node's addresses.
pub(super) enum OrphanStatus<'a> {
    Unknown,
    Alive(&'a Machine, &'a Member),
    Blank,
    /// Nothing, or a different node.
    Absent,
}

/// The addresses of nodes that the cluster lists, and that have not been probed yet.
pub fn unwatched_addresses(observed: &Observed) -> Vec<Host> {
    let seen = || observed.machines().filter_map(|machine| machine.member.as_ref());
    let nodes = observed.api().nodes().into_iter().flatten().filter(|node| node.is_talos);
    let members = seen().filter_map(|member| member.etcd_members.as_ref()).flatten();
    let nodes = nodes.map(|node| (ListedName::Whole(&node.name), &node.addresses));
    let listed = nodes.chain(members.map(|member| (ListedName::FirstLabel(&member.hostname), &member.addresses)));
    let is_seen = |name: ListedName<'_>| seen().any(|member| member.node_name.as_deref().is_some_and(|it| name.is(it)));
    let addresses = listed.filter(|(name, _)| !is_seen(*name)).flat_map(|(_, addresses)| addresses);
    addresses.map(|address| Host::Ip(*address)).filter(|host| observed.probe_result(host).is_none()).collect()
}

/// Whether a Node or a member of this name is, or may be, this node of the spec, under whatever name the spec has.
fn may_be(situation: &Situation<'_>, node: &Node<'_>, name: ListedName<'_>, addresses: &[IpAddr]) -> bool {
    let node_name = situation.desired.node_name(node.spec);
    if node_name.is_some_and(|node_name| name.is(node_name)) {
        return true;
    }
    if !Guard::NamedMachineStays.holds() {
        return false;
    }
    let places = [Some(&node.spec.address), node.spec.boot_address.as_ref()];
    let is_there = places.into_iter().flatten().any(|host| host.ip().is_some_and(|ip| addresses.contains(&ip)));
    match (&node.found, node.member().and_then(|member| member.node_name.as_deref())) {
        (_, Some(own)) if !name.is_empty() => name.is(own),
        (Found::Blank(_), _) => false,
        _ => is_there || (node_name.is_none() && node.spec.address.ip().is_none()),
    }
}

pub(super) fn find<'a>(
    situation: &Situation<'a>,
    nodes: &'a [KubeNode],
    members: &'a [EtcdMember],
    orphan_vms: &'a [OrphanVm],
) -> Vec<OrphanNode<'a>> {
    let is_declared =
        |name: ListedName<'_>, addresses| situation.nodes.iter().any(|it| may_be(situation, it, name, addresses));
    let new = |name: &str, addresses: &[IpAddr]| OrphanNode {
        name: name.to_owned(),
        addresses: addresses.to_vec(),
        listed: None,
        etcd: None,
        orphan_vm: None,
    };
    // A Node that does not run Talos was joined by somebody else.
    let listed =
        nodes.iter().filter(|node| node.is_talos && !is_declared(ListedName::Whole(&node.name), &node.addresses));
    let mut orphans: Vec<OrphanNode<'a>> =
        listed.map(|it| OrphanNode { listed: Some(it), ..new(&it.name, &it.addresses) }).collect();
    for member in members {
        let name = ListedName::of_etcd_member(situation, &member.hostname, &member.addresses);
        if is_declared(name, &member.addresses) {
            continue;
        }
        let unnamed = || format!("etcd member {:x}", member.id);
        match orphans.iter_mut().find(|it| name.is(&it.name)) {
            Some(orphan) => orphan.etcd = Some(member),
            None if member.hostname.is_empty() => {
                orphans.push(OrphanNode { etcd: Some(member), ..new(&unnamed(), &[]) })
            }
            None => orphans.push(OrphanNode { etcd: Some(member), ..new(&member.hostname, &member.addresses) }),
        }
    }
    let cluster = &situation.desired.cluster().name;
    for orphan_vm in orphan_vms {
        let has_uuid = |uuid: &str| orphan_vm.uuid.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(uuid));
        let is_it = |orphan: &&mut OrphanNode<'_>| {
            orphan.listed.is_some_and(|listed| has_uuid(&listed.uuid))
                || [orphan.name.clone(), format!("{cluster}-{}", orphan.name)].contains(&orphan_vm.name)
        };
        let is_in_use = nodes.iter().any(|node| has_uuid(&node.uuid))
            || situation.assessed().any(|(_, machine, _)| has_uuid(machine.hardware.identity.uuid()));
        match orphans.iter_mut().find(is_it) {
            Some(orphan) => orphan.orphan_vm = Some(orphan_vm),
            None if is_in_use && Guard::VmInUseStays.holds() => {}
            None => {
                orphans.push(OrphanNode { orphan_vm: Some(orphan_vm), ..new(&format!("VM {}", orphan_vm.name), &[]) })
            }
        }
    }
    orphans.retain(|orphan| !orphan.is_pinned(situation));
    orphans
}

impl<'a> OrphanNode<'a> {
    pub(super) fn subject(&self) -> Subject {
        self.name.parse().map_or_else(|_| Subject::Resource(self.name.clone()), Subject::Node)
    }

    /// Uses only the observations that began at `since` or later.
    pub(super) fn status(&self, situation: &Situation<'a>, since: Time) -> OrphanStatus<'a> {
        let mut status = OrphanStatus::Absent;
        for host in self.addresses.iter().map(|address| Host::Ip(*address)) {
            let answer = situation.observed.probe_result(&host).filter(|it| it.at >= since).map(|it| &it.answer);
            let machine = answer.and_then(|_| situation.observed.machine_at(&host));
            match (answer, machine.map(|machine| (machine, &machine.member))) {
                (_, Some((machine, Some(member)))) if self.is(situation, member) => {
                    return OrphanStatus::Alive(machine, member);
                }
                (None | Some(Answer::Unusable(_)), _) => status = OrphanStatus::Unknown,
                (_, Some((_, None))) if !matches!(status, OrphanStatus::Unknown) => status = OrphanStatus::Blank,
                _ => {}
            }
        }
        status
    }

    /// Whether `member` is this node. Its old address may belong to another machine by now.
    fn is(&self, situation: &Situation<'_>, member: &Member) -> bool {
        let own = member.node_name.clone().or_else(|| member.config.hostname().map(|name| name.value));
        let cluster = member.config.cluster_name();
        own.is_some_and(|own| is_same_host(&own, &self.name))
            && cluster.is_none_or(|name| name.value == situation.desired.cluster_name())
    }

    /// Whether the spec names this node's machine by UUID or MAC.
    fn is_pinned(&self, situation: &Situation<'a>) -> bool {
        let OrphanStatus::Alive(machine, _) = self.status(situation, Time::ZERO) else { return false };
        let is_it = |node: &Node<'_>| pins_match(node.spec, machine) == Some(true);
        situation.nodes.iter().any(is_it) && Guard::NamedMachineStays.holds()
    }
}
