//! What cannot work in a VM on Proxmox.

use ichor_spec::provider::{Report, Who};
use ichor_spec::rules::VM_UNFIT;
use ichor_spec::{Cluster, NodeSpec};
use ichor_talos_config::{Arch, Platform};
use ichor_yaml::{Findings, Severity};

use crate::vm::{DATA_SLOTS, Image, Options, SYSTEM_SERIAL, Wanted};

/// The patches are recorded in the VM's notes, which hold 8,192 characters.
const LONGEST_PATCHES: usize = 3000;

pub(super) fn check(cluster: &Cluster, report: &Report) {
    for node in &cluster.nodes {
        for finding in problems(cluster, node) {
            report.refuse(finding, Some(&Who::of(node)));
        }
        for finding in harmful_patches(cluster, node) {
            report.add(finding, Some(&Who::of(node)));
        }
    }
}

/// What the doctor would say of the patched options.
fn harmful_patches(cluster: &Cluster, node: &NodeSpec) -> Findings {
    let (Some(wanted), Some(image)) = (Wanted::of(cluster, node), Image::of(cluster, node)) else {
        return Findings::new();
    };
    let options = wanted.changes(&Options::new(), None, Some(&image.usual_volume())).set;
    let faults = crate::doctor::faults(&options, "VMID").into_iter();
    let patched =
        faults.filter(|(key, finding)| wanted.patched.contains_key(key) && finding.severity() != Severity::Info);
    patched.map(|(key, finding)| finding.help(format!("change or remove `{key}` in `vmPatches`"))).collect()
}

fn problems(cluster: &Cluster, node: &NodeSpec) -> Findings {
    let mut found = Findings::new();
    let (Some(vm), Some(wanted)) = (&node.vm, Wanted::of(cluster, node)) else { return found };
    let mut unfit = |message: &str, help: &str| found.push(VM_UNFIT.finding(message).help(help));
    if node.image.arch != Arch::Amd64 {
        unfit("an API token can create only amd64 VMs", "remove `image.arch`");
    }
    if !node.is_static() && node.link.mac.is_none() && node.boot_address.is_none() {
        unfit(
            "ichor cannot know which address DHCP will give a new VM",
            "set `network.subnet` for static addresses; or set `link.mac`, and reserve the address for it",
        );
    }
    if node.image.platform == Platform::Metal && node.is_static() && node.boot_address.is_none() {
        unfit(
            "a VM that boots this ISO does not read its address from cloud-init",
            "boot a nocloud disk image; or set `link.mac`, reserve a lease for it, and give that as `bootAddress`",
        );
    }
    if vm.data_disks.len() > DATA_SLOTS.count() {
        unfit(&format!("a Proxmox VM has at most {} data disks", DATA_SLOTS.count()), "use fewer and larger ones");
    }
    if vm.data_disks.contains_key(SYSTEM_SERIAL) {
        unfit(&format!("`{SYSTEM_SERIAL}` is the system disk's serial number"), "rename the data disk");
    }
    if wanted.sockets().is_none_or(|sockets| !vm.cpus.is_multiple_of(sockets)) {
        unfit("`cpus` is not a multiple of the patched `sockets`", "give each socket the same number of CPUs");
    }
    if wanted.patched.iter().map(|(key, value)| key.len() + value.len() + 6).sum::<usize>() > LONGEST_PATCHES {
        unfit(&format!("the VM's patches are longer than {LONGEST_PATCHES} characters"), "remove some");
    }
    found
}
