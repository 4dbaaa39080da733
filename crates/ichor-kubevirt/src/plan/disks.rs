//! Growing a VM's disks: first the claim, then a restart, since Talos grows its volumes only as it boots.

use ichor_planner::provider::Work;
use ichor_planner::rules::VM_FIXED;
use ichor_planner::{Drive, Machine, Subject};
use ichor_spec::NodeSpec;
use ichor_talos_config::ByteSize;
use ichor_yaml::{Findings, Severity};
use serde_json::{Value, json};

use super::{Operation, PlanContext};
use crate::config::{Manifest, Names, SHAPE_ANNOTATION};
use crate::plan::rules::DISK_TOO_SMALL;

/// The annotation on a VM's template, and so on its instance, with the sizes that its disks had grown to when it
/// started.
const GROWN_ANNOTATION: &str = "ichor/grown-disks";
/// On file storage a disk is a file, for which CDI and KubeVirt leave this percentage of the volume.
const USABLE_PERCENT: u64 = 94;

/// A disk of a VM that exists.
struct Disk<'a> {
    name: String,
    /// `None` for the system disk.
    serial: Option<&'a str>,
    wanted: ByteSize,
    /// The size that it was created with.
    made: ByteSize,
    claim: Option<&'a Manifest>,
}

#[derive(PartialEq, Eq)]
enum Growth {
    NotNeeded,
    /// Its storage class does not allow it.
    Impossible,
    Needed,
    Requested,
    Done,
}

fn size(quantity: &Value) -> Option<ByteSize> {
    quantity.as_str()?.parse().ok()
}

fn disks<'a>(cx: &PlanContext<'a>, node: &'a NodeSpec) -> Vec<Disk<'a>> {
    let mut disks = Vec::new();
    let (Some(vm), Some(live)) = (&node.vm, cx.machine(node).filter(|live| !live.is_deleting())) else {
        return disks;
    };
    let data = vm.data_disks.iter().map(|(serial, size)| (Some(serial.as_str()), *size));
    for (serial, wanted) in [(None, vm.disk)].into_iter().chain(data) {
        let name = Names::disk(&vm.name, serial);
        let template = live.items("/spec/dataVolumeTemplates").iter().find(|disk| disk["metadata"]["name"] == name);
        if let Some(made) = template.and_then(|disk| size(&disk["spec"]["storage"]["resources"]["requests"]["storage"]))
        {
            let claim = cx.inventory.find("PersistentVolumeClaim", &name);
            disks.push(Disk { name, serial, wanted, made, claim });
        }
    }
    disks
}

impl Disk<'_> {
    fn growth(&self, cx: &PlanContext<'_>) -> Growth {
        if self.wanted <= self.made {
            return Growth::NotNeeded;
        }
        // Only a claim that is bound can be resized.
        let Some(claim) = self.claim.filter(|claim| claim.text("/status/phase") == Some("Bound")) else {
            return Growth::Requested;
        };
        if size(&claim["spec"]["resources"]["requests"]["storage"]) < Some(self.wanted) {
            return if can_expand(cx, claim) { Growth::Needed } else { Growth::Impossible };
        }
        // Some drivers finish only when the volume is next mounted.
        let awaits_mount = claim.condition("FileSystemResizePending").is_some_and(|it| it["status"] == "True");
        let has_room = size(&claim["status"]["capacity"]["storage"]) >= Some(self.wanted);
        if has_room || awaits_mount { Growth::Done } else { Growth::Requested }
    }
}

/// If the storage classes may not be read, the resize is attempted and the API server decides.
fn can_expand(cx: &PlanContext<'_>, claim: &Manifest) -> bool {
    let Some(classes) = &cx.inventory.host_info().storage_classes else { return true };
    let is_its = |class: &&Manifest| Some(class.name()) == claim.text("/spec/storageClassName");
    classes.iter().find(is_its).is_some_and(|class| class["allowVolumeExpansion"] == true)
}

/// The disks of the node that cannot be given the spec's size.
pub(super) fn unresizable<'a>(cx: &PlanContext<'a>, node: &'a NodeSpec) -> Findings {
    let mut found = Findings::new();
    for disk in disks(cx, node) {
        let Disk { name, made, wanted, .. } = &disk;
        let is_remade = disk.serial.is_none() && cx.run.request.replace.contains(&node.name);
        if wanted < made {
            let finding = VM_FIXED.finding(format!("the disk {name} stays at {made}, although the spec says {wanted}"));
            let help = "a disk cannot shrink; the new size applies to new nodes";
            found.push(finding.with_severity(Severity::Warning).help(help));
        } else if disk.growth(cx) == Growth::Impossible && !is_remade {
            let message =
                format!("the disk {name} cannot grow to {wanted}: its storage class does not allow volume expansion");
            found.push(VM_FIXED.finding(message).help(
                "revert the size, and add a pool with larger disks; or set `allowVolumeExpansion` on the class, if its \
                 driver can expand volumes",
            ));
        }
    }
    found
}

pub(super) fn grow(cx: &PlanContext<'_>, work: &mut Work) {
    for node in cx.run.selected() {
        for disk in disks(cx, node) {
            let subject = Subject::Resource(format!("disk {}", disk.name));
            match (disk.growth(cx), disk.claim) {
                (Growth::Needed, Some(claim)) => {
                    let is_block = claim.text("/spec/volumeMode") == Some("Block");
                    let with_overhead = (disk.wanted.bytes() * 100 / USABLE_PERCENT).next_multiple_of(1 << 20);
                    let request = if is_block { disk.wanted } else { ByteSize(with_overhead) };
                    work.offer(subject, Operation::GrowDisk { claim: claim.clone(), to: disk.wanted, request });
                }
                (Growth::Requested, _) => {
                    work.wait(subject, format!("its volume to grow to {}", disk.wanted));
                }
                _ => {}
            }
        }
    }
}

/// Makes grown disks part of the VM's definition, so that it is restarted once for them, like for any other change.
pub(super) fn note_growth(cx: &PlanContext<'_>, node: &NodeSpec, machine: &mut Manifest) {
    let mut grown = Vec::new();
    let mut is_growing = false;
    for disk in disks(cx, node) {
        match disk.growth(cx) {
            Growth::Done => grown.push(format!("{} at {}", disk.name, disk.wanted)),
            Growth::NotNeeded => {}
            Growth::Impossible | Growth::Needed | Growth::Requested => is_growing = true,
        }
    }
    let earlier = cx.machine(node).and_then(noted_in_template).unwrap_or_default();
    let note = if is_growing || grown.is_empty() { earlier.to_owned() } else { grown.join(", ") };
    if note.is_empty() {
        return;
    }
    machine["spec"]["template"]["metadata"]["annotations"][GROWN_ANNOTATION] = json!(note);
    for annotations in ["/metadata/annotations", "/spec/template/metadata/annotations"] {
        if let Some(shape) = machine.pointer_mut(annotations).map(|annotations| &mut annotations[SHAPE_ANNOTATION]) {
            *shape = json!(ichor_spec::short_digest(&[shape.as_str().unwrap_or_default(), &note]));
        }
    }
}

fn noted_in_template(machine: &Manifest) -> Option<&str> {
    machine["spec"]["template"]["metadata"]["annotations"][GROWN_ANNOTATION].as_str()
}

/// Describes the disk growth that takes effect with this update of the VM.
pub(super) fn change(instance: Option<&Manifest>, live: &Manifest, wanted: &Manifest) -> Option<String> {
    let runs = instance.map_or_else(|| noted_in_template(live), |instance| instance.annotation(GROWN_ANNOTATION));
    let note = noted_in_template(wanted)?;
    (runs != Some(note)).then(|| format!("to use {note}"))
}

/// A volume of the right size proves nothing: the disk in it may be a smaller file. Only the node can say.
pub(super) fn confirm(cx: &PlanContext<'_>, node: &NodeSpec, machine: &Machine) -> Findings {
    let mut found = Findings::new();
    for disk in disks(cx, node) {
        let expected = match disk.growth(cx) {
            Growth::Done | Growth::NotNeeded => disk.wanted,
            Growth::Impossible | Growth::Needed | Growth::Requested => continue,
        };
        let is_it = |drive: &&Drive| disk.serial.map_or(drive.is_system, |serial| drive.disk.serial == serial);
        let Some(drive) = machine.hardware.drives.iter().find(is_it) else { continue };
        // Hosts differ a little in what they keep for the file system.
        if drive.disk.size.bytes() >= expected.bytes() / 10 * 9 {
            continue;
        }
        let (name, seen) = (&node.name, drive.disk.size);
        let message = format!("{name} sees {seen} of the disk {}, but the spec says {expected}", disk.name);
        found.push(
            DISK_TOO_SMALL.finding(message).object(name.as_str()).help(
                "add `ExpandDisks` to KubeVirt's feature gates, or run KubeVirt 1.9 or later; then restart the VM",
            ),
        );
    }
    found
}
