//! What to do on a libvirt host, from what it has.

mod down;
mod hypervisor;
mod machines;
mod operation;
mod predict;
mod preflight;
mod resize;
mod shared;

use ichor_spec::libvirt::{Libvirt, Names};
use ichor_spec::{Cluster, NodeSpec};

pub use hypervisor::{Disk, Domain, Hypervisor, Mark, Network, Pool, Power, Route, Volume};
pub use operation::{NewDisk, Operation, Seed, Shape};
pub(crate) use predict::{after, booted};
pub(crate) use preflight::OTHER_SECRETS_HELP;

use crate::decision::Decision;
use crate::observed::Holdings;
use crate::record::Record;
use crate::situation::{Node, Situation};
use crate::subject::Subject;
use crate::up::Leftover;
use crate::wait::Awaited;

/// A situation on a libvirt host.
pub(crate) struct Site<'s, 'a> {
    situation: &'s Situation<'a>,
    cluster: &'a Cluster,
    options: &'a Libvirt,
    host: &'a Hypervisor,
    names: Names,
}

impl<'s, 'a> Site<'s, 'a> {
    pub(crate) fn of(situation: &'s Situation<'a>) -> Option<Self> {
        let cluster = situation.desired.cluster();
        let Holdings::Libvirt(host) = situation.observed.holdings() else { return None };
        Some(Self { situation, cluster, options: cluster.provider.libvirt()?, host, names: Names::new(&cluster.name) })
    }

    /// Gets a machine running for each node. `was_founded` says that there is a sign of an etcd.
    pub(crate) fn provide(&self, was_founded: bool, decision: &mut Decision) {
        let is_new = !self.situation.observed.holdings().has_machines_of(&self.cluster.name);
        if is_new {
            decision.record = Record::default();
        }
        let found = preflight::findings(self).into_iter();
        found.filter(|finding| !self.situation.desired.waives(finding)).for_each(|finding| decision.object(finding));
        // Not to be waived: these would have us touch what is not ours, or lose data.
        decision.refusals.extend(preflight::conflicts(self));
        if decision.refusals.is_empty() {
            machines::decide(self, was_founded && !is_new, decision);
        }
    }

    /// Resizes running machines whose node does not answer. It comes last, and so sees what the others wait for.
    pub(crate) fn resize(&self, decision: &mut Decision) {
        resize::decide(self, decision);
    }

    pub(crate) fn restart_of(&self, node: &Node<'_>, decision: &Decision) -> Result<Option<crate::Operation>, Awaited> {
        resize::restart(self, node, decision)
    }

    pub(crate) fn other_secrets(&self) -> Option<ichor_yaml::Diagnostic> {
        preflight::other_secrets(self)
    }

    pub(crate) fn remove(&self, decision: &mut Decision) {
        down::decide(self, decision);
    }

    /// The cluster's machines, or their disks, that are no node's.
    pub(crate) fn leftovers(&self) -> Vec<Leftover> {
        let leftover = |name: &str| {
            let uuid = self.host.domains_of(&self.cluster.name).find(|it| it.name == name).map(|it| it.uuid.clone());
            Leftover { name: name.to_owned(), uuid, delete: crate::Operation::Libvirt(down::deletion(self, name)) }
        };
        down::machines(self).into_iter().filter(|name| !self.situation.names_machine(name)).map(leftover).collect()
    }

    /// The node's domain, if it has one with our mark.
    fn domain(&self, node: &NodeSpec) -> Option<&'a Domain> {
        self.host
            .domains_of(&self.cluster.name)
            .find(|domain| node.vm.as_ref().is_some_and(|vm| vm.name == domain.name))
    }

    fn offer(&self, subject: Subject, operation: Operation, decision: &mut Decision) {
        crate::retry::offer(self.situation, operation.step(subject), decision);
    }
}
