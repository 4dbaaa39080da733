//! What the cluster's namespace holds, and what its statuses mean.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::HostInfo;
use crate::config::{CLUSTER_LABEL, Manifest, NODE_LABEL, Names};

/// In the order in which they can be deleted without any being recreated.
const MACHINE_PARTS: [&str; 5] =
    ["VirtualMachine", "VirtualMachineInstance", "DataVolume", "PersistentVolumeClaim", "Secret"];

/// Our objects, and those that could conflict with them. For a Secret, this has only the metadata.
#[derive(Clone, Debug, Default)]
pub struct NamespaceInventory {
    cluster: String,
    host_info: Arc<HostInfo>,
    /// By kind, then name.
    objects: BTreeMap<String, BTreeMap<String, Manifest>>,
}

impl NamespaceInventory {
    pub fn new(cluster: &str, host_info: Arc<HostInfo>, objects: impl IntoIterator<Item = Manifest>) -> Self {
        let mut inventory = Self { cluster: cluster.to_owned(), host_info, objects: BTreeMap::new() };
        objects.into_iter().for_each(|object| inventory.put(object));
        inventory
    }

    pub fn host_info(&self) -> &HostInfo {
        &self.host_info
    }

    /// Every object of this kind, other clusters' included.
    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Manifest> + use<'_> {
        self.objects.get(kind).into_iter().flat_map(BTreeMap::values)
    }

    /// The object of this name, even if it is another cluster's.
    pub fn find(&self, kind: &str, name: &str) -> Option<&Manifest> {
        self.objects.get(kind)?.get(name)
    }

    /// The object of this name, if it has our labels.
    pub fn own(&self, kind: &str, name: &str) -> Option<&Manifest> {
        self.find(kind, name).filter(|object| object.is_of(&self.cluster))
    }

    pub(super) fn put(&mut self, object: Manifest) {
        self.objects.entry(object.kind().to_owned()).or_default().insert(object.name().to_owned(), object);
    }

    pub(super) fn take(&mut self, object: &Manifest) {
        self.objects.get_mut(object.kind()).map(|named| named.remove(object.name()));
    }

    /// CDI copies our labels to a claim, but names itself as the manager. A claim is deleted along with its DataVolume.
    fn parts(&self) -> impl Iterator<Item = (&str, &Manifest)> {
        let is_ours = |object: &&Manifest| match object.kind() {
            "PersistentVolumeClaim" => object.label(CLUSTER_LABEL) == Some(&self.cluster) && is_bound_to_go(object),
            _ => object.is_of(&self.cluster),
        };
        let objects = MACHINE_PARTS.into_iter().flat_map(|kind| self.all(kind)).filter(is_ours);
        objects.filter_map(|object| Some((object.label(NODE_LABEL)?, object)))
    }

    /// Each machine of ours that has any object left, whether or not it is in the spec.
    pub fn machine_names(&self) -> BTreeSet<&str> {
        self.parts().map(|(machine, _)| machine).collect()
    }

    pub(super) fn parts_of(&self, machine: &str) -> Vec<&Manifest> {
        self.parts().filter(|(name, _)| *name == machine).map(|(_, object)| object).collect()
    }

    /// Our DataVolumes that belong to no machine.
    pub(super) fn images(&self) -> impl Iterator<Item = &Manifest> {
        self.all("DataVolume").filter(|volume| volume.is_of(&self.cluster) && volume.label(NODE_LABEL).is_none())
    }

    pub fn service(&self) -> Option<&Manifest> {
        self.own("Service", &Names::new(&self.cluster).service())
    }

    /// Why the machine of this name does not run, in KubeVirt's and CDI's words. `None` if it does.
    pub fn blocked_by(&self, machine: &str) -> Option<String> {
        let instance = self.own("VirtualMachineInstance", machine);
        if instance.is_some_and(is_running) {
            return None;
        }
        let Some(vm) = self.own("VirtualMachine", machine) else { return Some("there is no VM".to_owned()) };
        let state = vm.text("/status/printableStatus").unwrap_or("KubeVirt has not processed it yet");
        let message = |object: &Manifest, kind: &str, status: &str| {
            let condition = object.condition(kind).filter(|condition| condition["status"] == status)?;
            condition["message"].as_str().filter(|message| !message.is_empty()).map(str::to_owned)
        };
        let unready = |name: &str| Some(format!("{name}: {}", import_state(self.find("DataVolume", name)?)?));
        let mut disks = vm.items("/spec/dataVolumeTemplates").iter().filter_map(|it| it["metadata"]["name"].as_str());
        let detail = message(vm, "Failure", "True")
            .or_else(|| ["PodScheduled", "Synchronized"].into_iter().find_map(|it| message(instance?, it, "False")))
            .or_else(|| disks.find_map(unready));
        Some(detail.map_or_else(|| state.to_owned(), |detail| format!("{state}; {detail}")))
    }
}

/// Whether it is being deleted, or will be when its owner is.
pub(super) fn is_bound_to_go(object: &Manifest) -> bool {
    object.is_deleting() || !object.items("/metadata/ownerReferences").is_empty()
}

/// Whether a VirtualMachineInstance's guest is running, and staying so.
pub fn is_running(instance: &Manifest) -> bool {
    let is_paused = instance.condition("Paused").is_some_and(|condition| condition["status"] == "True");
    instance.text("/status/phase") == Some("Running") && !instance.is_deleting() && !is_paused
}

/// The current address of a VirtualMachineInstance on the host's network.
pub fn instance_address(instance: &Manifest) -> Option<IpAddr> {
    instance.text("/status/interfaces/0/ipAddress")?.parse().ok()
}

/// How far a DataVolume has got, and what CDI says is blocking it. `None` once it is complete.
pub fn import_state(volume: &Manifest) -> Option<String> {
    let phase = volume.text("/status/phase").unwrap_or("CDI has not processed it yet");
    let progress = volume.text("/status/progress").filter(|progress| progress.ends_with('%'));
    // On CSI storage the claim is bound only once it is full, so `Bound` is false all through an import.
    let is_filling = volume.condition("Running").is_some_and(|it| it["status"] == "True");
    let conditions = ["Running", "Bound"].into_iter().filter_map(|kind| volume.condition(kind));
    let unmet = conditions.filter(|it| !is_filling && it["status"] != "True");
    // A clone's message joins those of its two pods, even when both are empty.
    let messages = unmet.filter_map(|it| it["message"].as_str()).filter(|it| !matches!(it.trim(), "" | "and"));
    let parts: Vec<&str> = [phase].into_iter().chain(progress).chain(messages).collect();
    (phase != "Succeeded").then(|| parts.join(", "))
}
