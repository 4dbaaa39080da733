//! Which machine is which node.

use ichor_spec::{Cluster, Delivery, Host, NodeSpec};
use ichor_talos_config::Mac;
use ichor_yaml::Diagnostic;

use crate::desired::Desired;
use crate::guard::Guard;
use crate::observed::{Answer, Machine, Member, Observed, Silence, Time};
use crate::progress::Attempt;
use crate::record::Record;
use crate::request::Intent;
use crate::rules::{FOREIGN_NODE, WRONG_MACHINE};
use crate::step::Step;

/// What was found at a node's address.
pub(crate) enum Found<'a> {
    /// A step is in flight, so the node's state is unknown.
    Busy(&'a Step),
    /// The node has not been observed since its last step.
    Unknown,
    Silent {
        address: &'a Host,
        silence: &'a Silence,
    },
    Unusable(&'a str),
    Blank(&'a Machine),
    Member(&'a Machine, &'a Member),
    /// Something that must not be touched.
    Conflict(Diagnostic),
}

pub(crate) fn locate<'a>(
    desired: &'a Desired,
    node: &'a NodeSpec,
    observed: &'a Observed,
    last: Option<&'a Attempt>,
    intent: Intent,
) -> Found<'a> {
    let not_before = match last.map(|last| (last, last.ended_at())) {
        Some((last, None)) => return Found::Busy(&last.step),
        Some((_, Some(ended))) => ended,
        None => Time::ZERO,
    };
    let search = Search { desired, node, observed, not_before };
    let home = search.at(&node.address);
    if matches!(home, Found::Member(..) | Found::Unusable(_)) {
        return home;
    }
    // DHCP may have given this node's boot address to someone else's node.
    let away = node.boot_address.iter().map(|address| search.at(address)).find(|found| match found {
        Found::Member(_, member) => desired.hostname(node).is_some_and(|name| goes_by(member, name)),
        _ => true,
    });
    let away = match away {
        member @ Some(Found::Member(..)) => member,
        // In a copied project, a node with this name belongs to the original, so `down` never goes by the name alone.
        other if intent == Intent::Down => other,
        other => search.at_former_address().or(other),
    };
    match (home, away) {
        (_, Some(member @ Found::Member(..))) => member,
        (Found::Conflict(finding), _) if finding.is(&FOREIGN_NODE) => Found::Conflict(finding),
        (Found::Blank(one), Some(Found::Blank(other))) if !std::ptr::eq(one, other) => Found::Conflict(
            WRONG_MACHINE
                .finding(format!(
                    "two machines in maintenance mode could be {}: one at {}, one at {}",
                    node.name, one.address, other.address
                ))
                .at(node.span.clone(), "")
                .object(node.name.as_str())
                .help("select one with `link: {mac: ...}` or `uuid`, and move the other off the node's address"),
        ),
        (blank @ Found::Blank(_), _) | (_, Some(blank @ Found::Blank(_))) => blank,
        (home, away) => search.by_pin().unwrap_or(match (home, away) {
            (conflict @ Found::Conflict(_), _) => conflict,
            (_, Some(conflict @ Found::Conflict(_))) if last.is_none() => conflict,
            (home, _) => home,
        }),
    }
}

/// The wiped machine of a node that is being rebuilt. If the node's address was edited, it may wait at the old one.
pub(crate) fn after_wipe<'a>(
    desired: &Desired,
    node: &NodeSpec,
    observed: &'a Observed,
    record: &Record,
    last: Option<&Attempt>,
) -> Option<&'a Machine> {
    let not_before = last.and_then(Attempt::ended_at).unwrap_or_default();
    let recorded = record.machines.get(node.name.as_str());
    let mut nodes = observed.api().nodes().into_iter().flatten();
    let listed = nodes.find(|listed| desired.node_name(node) == Some(&listed.name) && !listed.uuid.is_empty());
    let is_it = |machine: &Machine| match (recorded, listed) {
        (Some(recorded), _) => recorded.is_same_machine(&machine.hardware.identity),
        (None, Some(listed)) => {
            listed.uuid.eq_ignore_ascii_case(machine.hardware.identity.uuid())
                && machine.address.ip().is_some_and(|address| listed.addresses.contains(&address))
        }
        (None, None) => false,
    };
    observed.machines().find(|machine| machine.member.is_none() && machine.at >= not_before && is_it(machine))
}

struct Search<'a> {
    desired: &'a Desired,
    node: &'a NodeSpec,
    observed: &'a Observed,
    not_before: Time,
}

impl<'a> Search<'a> {
    fn at(&self, address: &'a Host) -> Found<'a> {
        let Some(probe_result) =
            self.observed.probe_result(address).filter(|probe_result| probe_result.at >= self.not_before)
        else {
            return Found::Unknown;
        };
        match &probe_result.answer {
            Answer::Silent(silence) => Found::Silent { address, silence },
            Answer::Unusable(reason) => Found::Unusable(reason),
            Answer::Foreign(name) => {
                let name = name.as_ref().map(|name| format!(" (it calls itself {name:?})")).unwrap_or_default();
                self.foreign(format!(
                    "{address} is a node of another cluster{name}: it does not trust this cluster's secrets"
                ))
            }
            Answer::Machine(_) => self.observed.machine_at(address).map_or(Found::Unknown, |it| self.judge(it)),
        }
    }

    fn judge(&self, machine: &'a Machine) -> Found<'a> {
        let (node, cluster) = (self.node, self.desired.cluster());
        let Some(member) = &machine.member else {
            return match pins_match(node, machine) {
                Some(false) => self.wrong_machine(machine, "which does not match the spec"),
                Some(true) => Found::Blank(machine),
                None => match pinned_by(cluster, machine) {
                    Some(owner) => self.wrong_machine(machine, &format!("which the spec assigns to {}", owner.name)),
                    None => Found::Blank(machine),
                },
            };
        };
        // Before contract v1.8, a worker's config has no cluster name.
        if let Some(name) = member.config.cluster_name().map(|name| name.value)
            && name != self.desired.cluster_name()
            && Guard::ClusterName.holds()
        {
            return self.foreign(format!(
                "{} trusts these secrets, but its cluster is named {name:?}, not {:?}",
                machine.address,
                self.desired.cluster_name()
            ));
        }
        Found::Member(machine, member)
    }

    /// A node whose static address was edited in the spec still runs at the address in its current config.
    fn at_former_address(&self) -> Option<Found<'a>> {
        if !self.node.is_static() {
            return None;
        }
        let (hostname, wanted) = (self.desired.hostname(self.node)?, self.node.address.ip()?);
        for machine in self.observed.machines().filter(|machine| machine.at >= self.not_before) {
            let Some(member) = machine.member.as_ref().filter(|member| goes_by(member, hostname)) else { continue };
            let is_edited = member.config.static_addresses().iter().all(|own| own.value.addr() != wanted);
            if is_edited
                && member.config.cluster_name().is_some()
                && let found @ Found::Member(..) = self.judge(machine)
            {
                return Some(found);
            }
        }
        None
    }

    /// Machines that swapped DHCP leases are still told apart by the MAC or UUID in the spec.
    fn by_pin(&self) -> Option<Found<'a>> {
        let is_it = |machine: &&Machine| machine.member.is_none() && pins_match(self.node, machine) == Some(true);
        self.observed.machines().filter(|machine| machine.at >= self.not_before).find(is_it).map(Found::Blank)
    }

    fn foreign(&self, message: String) -> Found<'a> {
        Found::Conflict(
            FOREIGN_NODE.finding(message).at(self.node.span.clone(), "").object(self.node.name.as_str()).help(
                "correct the address, restore that cluster's secrets, or reset the machine with its own tools; \
 after `talosctl rotate-ca`, run `ichor rotate --adopt`",
            ),
        )
    }

    fn wrong_machine(&self, machine: &Machine, why: &str) -> Found<'a> {
        let ports: Vec<String> =
            machine.hardware.nics.iter().filter(|nic| nic.link.physical).map(ToString::to_string).collect();
        Found::Conflict(
            WRONG_MACHINE
                .finding(format!(
                    "{} should be {}, but it is the machine with {}, {why}",
                    machine.address, self.node.name, machine.hardware.identity
                ))
                .at(self.node.span.clone(), "")
                .object(self.node.name.as_str())
                .help(format!("correct the node's address, MAC or `uuid`; that machine has {}", ports.join(", "))),
        )
    }
}

/// Whether the member's config gives it this host name.
pub(crate) fn goes_by(member: &Member, hostname: &str) -> bool {
    member.config.hostname().is_some_and(|own| own.value == hostname)
}

/// Whether the machine has the UUID and MACs that the spec gives the node; `None` if it gives none.
pub(crate) fn pins_match(node: &NodeSpec, machine: &Machine) -> Option<bool> {
    let identity = &machine.hardware.identity;
    let has = |mac: &Mac| identity.has_mac(*mac) || machine.hardware.nics.iter().any(|it| it.link.mac == Some(*mac));
    // A VM that gets its config in maintenance mode was created with a known MAC.
    let of_vm = node.vm.as_ref().filter(|_| node.delivery() == Delivery::Api).map(|vm| &vm.mac);
    let bonded = node.link.bond.iter().flat_map(|bond| &bond.macs);
    let mut macs = node.link.mac.iter().chain(of_vm).chain(bonded).peekable();
    let by_mac = macs.peek().is_some().then(|| macs.any(has));
    let by_uuid = node.uuid.as_ref().map(|uuid| uuid.eq_ignore_ascii_case(identity.uuid()));
    by_mac.into_iter().chain(by_uuid).reduce(|a, b| a && b)
}

fn pinned_by<'a>(cluster: &'a Cluster, machine: &Machine) -> Option<&'a NodeSpec> {
    cluster.nodes.iter().find(|node| pins_match(node, machine) == Some(true))
}
