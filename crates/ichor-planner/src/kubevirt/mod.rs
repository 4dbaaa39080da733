//! What to do in a cluster that runs KubeVirt, from what it has.

mod disks;
mod down;
mod estate;
mod machines;
mod operation;
mod predict;
mod preflight;
mod shared;
mod survey;
#[cfg(test)]
mod tests;

use ichor_spec::kubevirt::{KubeVirt, Manifest, Names, Objects};
use ichor_spec::{Cluster, NodeSpec};

pub use estate::{Estate, import_state, instance_address, is_running};
pub use operation::Operation;
pub(crate) use predict::after;
pub(crate) use shared::holds;
pub use survey::{Permission, Survey, host_findings};

use crate::decision::Decision;
use crate::observed::Holdings;
use crate::record::Record;
use crate::situation::{Node, Situation};
use crate::subject::Subject;
use crate::wait::{Awaited, Wait};

/// A situation in a namespace of the host.
pub(crate) struct Site<'s, 'a> {
    situation: &'s Situation<'a>,
    cluster: &'a Cluster,
    options: &'a KubeVirt,
    estate: &'a Estate,
    objects: Objects<'a>,
    names: Names,
}

impl<'s, 'a> Site<'s, 'a> {
    pub(crate) fn of(situation: &'s Situation<'a>) -> Option<Self> {
        let cluster = situation.desired.cluster();
        let Holdings::KubeVirt(estate) = situation.observed.holdings() else { return None };
        let (options, objects) = (cluster.provider.kubevirt()?, Objects::of(cluster)?);
        Some(Self { situation, cluster, options, estate, objects, names: Names::new(&cluster.name) })
    }

    /// Gets a machine running for each node. `was_founded` says that there is a sign of an etcd.
    ///
    /// Says whether configs can be rendered yet, which takes the Service's addresses.
    pub(crate) fn provide(&self, was_founded: bool, decision: &mut Decision) -> bool {
        let is_new = self.estate.machine_names().is_empty();
        if is_new {
            decision.record = Record::default();
        }
        let found = preflight::findings(self).into_iter();
        found.filter(|finding| !self.situation.desired.waives(finding)).for_each(|finding| decision.object(finding));
        // Not to be waived: these would have us touch what is not ours, or cut a node off.
        decision.refusals.extend(preflight::conflicts(self));
        if !decision.refusals.is_empty() || !shared::namespace(self, decision) {
            return false;
        }
        let has_service = shared::service(self, decision);
        machines::decide(self, was_founded && !is_new, has_service, decision);
        disks::grow(self, decision);
        shared::sweep_images(self, decision);
        decision.refusals.extend(preflight::forbidden(self, decision, &["get", "create", "patch"]));
        has_service
    }

    /// Restarts changed machines whose node does not answer. It comes last, and so sees what the others wait for.
    pub(crate) fn restart(&self, decision: &mut Decision) {
        machines::restart(self, decision);
        disks::confirm(self, decision);
    }

    pub(crate) fn restart_of(&self, node: &Node<'_>) -> Result<Option<crate::Operation>, Awaited> {
        machines::restart_of(self, node)
    }

    pub(crate) fn other_secrets(&self) -> Option<ichor_yaml::Diagnostic> {
        preflight::other_secrets(self)
    }

    pub(crate) fn remove(&self, decision: &mut Decision) {
        down::decide(self, decision);
        decision.refusals.extend(preflight::forbidden(self, decision, &["delete"]));
    }

    /// The node's VirtualMachine, if it has one with our labels.
    fn machine(&self, node: &NodeSpec) -> Option<&'a Manifest> {
        self.estate.own("VirtualMachine", &node.vm.as_ref()?.name)
    }

    fn wanted(&self, node: &NodeSpec) -> Manifest {
        let mut machine = self.objects.machine(node, self.situation.desired.secrets());
        disks::note_growth(self, node, &mut machine);
        machine
    }

    fn offer(&self, subject: Subject, operation: Operation, decision: &mut Decision) {
        crate::retry::offer(self.situation, operation.step(subject), decision);
    }

    /// A wait for the host's controllers, or for word from the host where that is what lacks.
    fn wait(&self, subject: Subject, what: String) -> Wait {
        let (_, failure) = self.situation.observed.inventory_state();
        let awaited = failure.map_or(Awaited::Resource(what), |reason| Awaited::Provider(reason.to_owned()));
        Wait { subject, ..self.situation.wait(None, awaited) }
    }
}
