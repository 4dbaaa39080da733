//! A hypervisor's own description of a VM. Its provider reads it, and it is compared here with the Talos configs.

use std::sync::Arc;

use ichor_yaml::{Findings, Source};

use super::checks::INSTALL_DISK_ABSENT;
use super::read::Inputs;
use super::report::{Found, Link};

/// Finds the VMs that a file describes in one provider's format.
pub type VmDumpReader = fn(&Arc<Source>) -> Vec<VmDump>;

#[derive(Clone, Debug)]
pub struct VmDump {
    pub name: String,
    pub findings: Findings,
    /// For a VM that is installed from an ISO, its disks as Talos names them.
    pub install_disks: Option<Vec<String>>,
}

pub(super) fn check(inputs: &Inputs, found: &mut Found) {
    for vm in &inputs.vm_dumps {
        found.about("", &[&vm.name]);
        vm.findings.iter().for_each(|finding| found.add(Link::Vm, finding.clone()));
    }
    // Nothing says which config is for which VM, so a disk counts as absent only if no VM has it.
    let disks: Option<Vec<&Vec<String>>> = inputs.vm_dumps.iter().map(|vm| vm.install_disks.as_ref()).collect();
    let disks: Vec<&str> = disks.into_iter().flatten().flatten().map(String::as_str).collect();
    found.about("", &[]);
    for document in inputs.loose.iter().flat_map(|loose| &loose.documents) {
        let written =
            document.at("machine.install.disk").filter(|_| document.at("machine.install.diskSelector").is_none());
        let (Some(written), Some(first)) = (written, disks.first()) else { continue };
        let path = written.as_str().unwrap_or_default();
        if ["/dev/sd", "/dev/vd", "/dev/nvme"].iter().any(|start| path.starts_with(start)) && !disks.contains(&path) {
            let finding = INSTALL_DISK_ABSENT.finding(format!("the VM has no disk {path}")).at(written, "");
            found.add(Link::Disk, finding.help(format!("set `machine.install.disk` to {first}")));
        }
    }
}
