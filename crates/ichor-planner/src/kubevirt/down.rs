//! Deleting all that bears the cluster's labels, whatever the spec says today. No node is asked anything.

use ichor_spec::kubevirt::{Manifest, Names};

use super::{Operation, Site, preflight, shared};
use crate::decision::Decision;
use crate::record::Record;
use crate::subject::Subject;
use crate::up::Leftover;

pub(super) fn decide(site: &Site<'_, '_>, decision: &mut Decision) {
    if let Some(finding) = preflight::other_secrets(site) {
        return decision.object(finding);
    }
    let machines = site.estate.machine_names();
    for name in &machines {
        let node = site.cluster.nodes.iter().find(|node| node.vm.as_ref().is_some_and(|vm| vm.name == *name));
        let subject = node.map_or_else(|| Subject::Resource(format!("VM {name}")), |it| Subject::Node(it.name.clone()));
        site.delete_machine(name, subject, decision);
    }
    if !machines.is_empty() {
        return;
    }
    decision.record = Record::default();
    let service = site.estate.service().map(|service| (shared::service_subject(), service));
    for (subject, object) in site.estate.images().map(|it| (shared::image_subject(it.name()), it)).chain(service) {
        match object.is_deleting() {
            true => decision.waits.push(site.wait(subject, going(object))),
            false => site.offer(subject, Operation::Delete { object: object.clone() }, decision),
        }
    }
}

impl Site<'_, '_> {
    /// Deletes one machine with its disks and its Secret, and then waits until the host has let go of them all.
    fn delete_machine(&self, name: &str, subject: Subject, decision: &mut Decision) {
        match (self.deletion(name), self.estate.parts_of(name).first()) {
            (Some(operation), _) => crate::retry::offer(self.situation, operation.step(subject), decision),
            (None, Some(first)) => decision.waits.push(self.wait(subject, going(first))),
            (None, None) => {}
        }
    }

    /// `None` if all that is left of the machine is on its way out.
    fn deletion(&self, name: &str) -> Option<crate::Operation> {
        let parts = self.standing_parts(name);
        (!parts.is_empty())
            .then_some(crate::Operation::KubeVirt(Operation::DeleteMachine { parts, kept_disks: Vec::new() }))
    }

    /// Deletes all of a machine but its data disks. `None` if nothing else is left of it.
    pub(super) fn replacement(&self, name: &str) -> Option<crate::Operation> {
        let is_data_disk = |part: &Manifest| part.kind() == "DataVolume" && part.name() != Names::disk(name, None);
        let (kept, parts): (Vec<Manifest>, Vec<Manifest>) =
            self.standing_parts(name).into_iter().partition(is_data_disk);
        let kept_disks = kept.iter().map(|disk| disk.name().to_owned()).collect();
        (!parts.is_empty()).then_some(crate::Operation::KubeVirt(Operation::DeleteMachine { parts, kept_disks }))
    }

    /// A claim goes with its DataVolume, and is left out.
    fn standing_parts(&self, name: &str) -> Vec<Manifest> {
        let stands = |part: &&Manifest| !part.is_deleting() && part.kind() != "PersistentVolumeClaim";
        self.estate.parts_of(name).into_iter().filter(stands).cloned().collect()
    }

    /// The cluster's machines, or their parts, that are no node's.
    pub(crate) fn leftovers(&self) -> Vec<Leftover> {
        let leftover = |name: &str| {
            let machine = self.estate.own("VirtualMachine", name);
            let uuid = machine.and_then(|it| it.pointer("/spec/template/spec/domain/firmware/uuid")?.as_str());
            Some(Leftover { name: name.to_owned(), uuid: uuid.map(str::to_owned), delete: self.deletion(name)? })
        };
        let names = self.estate.machine_names().into_iter();
        names.filter(|name| !self.situation.names_machine(name)).filter_map(leftover).collect()
    }
}

fn going(object: &Manifest) -> String {
    let finalizers: Vec<&str> = object.items("/metadata/finalizers").iter().filter_map(|it| it.as_str()).collect();
    match finalizers.is_empty() {
        true => format!("the {object} to be deleted"),
        false => format!("the {object} to be deleted (held by {})", finalizers.join(", ")),
    }
}
