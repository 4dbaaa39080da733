//! Checks for settings that work on physical machines but not on VMs, with any provider.

use std::collections::HashMap;

use ichor_talos_config::DiskSelector;
use ichor_yaml::{Diagnostic, Findings};

use crate::model::{Cluster, NodeSpec};
use crate::report::{Report, Who};
use crate::rules::DUPLICATE_HOSTNAME;
use crate::vm::SYSTEM_DISK;

ichor_yaml::rules! {
    pub(crate) static RULES;

    VM_UNFIT = Error "vm-unfit" "A setting does not work in a VM that ichor creates",
        "Each VM has one network interface, and has Talos on its first disk, `/dev/vda`. The provider may have more \
         requirements, such as an address that is known before the VM exists, or an image that the host can download.";

    VM_TOO_SMALL = Warning "vm-too-small" "A VM is smaller than Talos's minimum requirements",
        "Talos requires 2 CPUs and 2 GiB of memory on a control plane node, 1 GiB on a worker, and a 10 GiB disk. A \
         smaller VM still boots, but then runs out of memory or disk space.",
        recovery: Permanent;

    NO_BOOT_IMAGE = Error "no-boot-image" "There is no image to boot a virtual machine from",
        "The disk image comes from the Image Factory, and is selected by the node's schematic. An installer from \
         anywhere else has no schematic, so you must also set `image.source`.";
}

pub(super) fn check(cluster: &Cluster, report: &Report) {
    let longest = cluster.provider.capabilities().longest_vm_name;
    let mut named = HashMap::new();
    for (node, vm) in cluster.nodes.iter().filter_map(|node| Some((node, node.vm.as_ref()?))) {
        let mut found = hardware(node);
        if let Some(other) = named.insert(&vm.name, node).filter(|other| other.name != node.name) {
            let message = format!("the machines of {} and {} would both be named {}", other.name, node.name, vm.name);
            found.push(DUPLICATE_HOSTNAME.finding(message).help("rename one of the two"));
        }
        if vm.name.len() > longest {
            let message = format!("the machine's name is longer than {longest} characters");
            found.push(VM_UNFIT.finding(message).help("shorten the node's name"));
        }
        if cluster.boot_source(node).is_none() && !report.is_damaged(&["source"]) {
            let finding = NO_BOOT_IMAGE.finding("the node's installer does not come from an Image Factory");
            found.push(finding.at(&node.recipe.installer, "").help("set `image.source` to a nocloud disk image"));
        }
        found.into_iter().for_each(|finding| report.refuse(finding, Some(&Who::of(node))));
    }
}

fn unfit(message: &str, help: &str) -> Diagnostic {
    VM_UNFIT.finding(message).help(help)
}

fn hardware(node: &NodeSpec) -> Findings {
    let mut found = Findings::new();
    if node.link.bond.is_some() {
        found.push(unfit("a VM has only one network interface, so it cannot have a bond", "remove `link.bond`"));
    }
    if node.image.schematic.as_ref().is_some_and(|schematic| schematic.overlay().is_some()) {
        found.push(unfit("an overlay is for a single-board computer", "remove `image.overlay`"));
    }
    if node.install_disk.as_ref().is_some_and(|disk| *disk != DiskSelector::Path(SYSTEM_DISK.to_owned())) {
        let finding = unfit(&format!("Talos is on {SYSTEM_DISK} in a virtual machine"), "remove `installDisk`");
        found.push(finding.at(node.recipe.install_disk.as_ref().and_then(|disk| disk.span.clone()), ""));
    }
    found
}
