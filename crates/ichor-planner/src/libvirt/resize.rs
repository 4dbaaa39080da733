//! Giving machines the processors, memory and disks that the spec asks for.

use ichor_spec::libvirt::data_disk_xml;

use super::machines::seed_subject;
use super::{Domain, NewDisk, Operation, Power, Shape, Site};
use crate::decision::Decision;
use crate::situation::Node;
use crate::up::restart_unreachable;
use crate::wait::Awaited;

/// Restarts the VMs whose node does not answer. The others take their turn in the rollout.
pub(super) fn decide(site: &Site<'_, '_>, decision: &mut Decision) {
    for node in site.situation.selected() {
        if let Ok(Some(operation)) = restart(site, node, decision) {
            restart_unreachable(site.situation, node, operation, decision);
        }
    }
}

/// The restart that a running machine needs, or what it has to wait for.
pub(super) fn restart(
    site: &Site<'_, '_>,
    node: &Node<'_>,
    decision: &Decision,
) -> Result<Option<crate::Operation>, Awaited> {
    let domain = site.domain(node.spec).filter(|domain| domain.power == Power::Running);
    let Some(operation) = domain.and_then(|domain| operation(site, node, domain)) else { return Ok(None) };
    // These write the domain's definition too.
    let subjects = [node.subject(), seed_subject(node)];
    let mut under_way = decision.steps.iter().chain(site.situation.progress.in_flight());
    if under_way.any(|step| subjects.contains(&step.subject)) {
        return Err(Awaited::Resource("another change to its VM".to_owned()));
    }
    Ok(Some(crate::Operation::Libvirt(operation)))
}

/// `None` if the domain is as it should be.
pub(super) fn operation(site: &Site<'_, '_>, node: &Node<'_>, domain: &Domain) -> Option<Operation> {
    let vm = node.spec.vm.as_ref()?;
    let pool = site.host.pool(site.options.pool_name())?;
    let mut shape =
        Shape { cpus: vm.cpus, memory: vm.memory, grow: Vec::new(), create: Vec::new(), attach: Vec::new() };
    let mut changes = Vec::new();
    if domain.cpus != vm.cpus {
        changes.push(format!("cpus from {} to {}", domain.cpus, vm.cpus));
    }
    if domain.memory != vm.memory {
        changes.push(format!("memory from {} to {}", domain.memory, vm.memory));
    }
    let mut free_targets = ('b'..='y').map(|letter| format!("vd{letter}"));
    let data = vm.data_disks.iter().map(|(serial, size)| (Some(serial), site.names.data_disk(&vm.name, serial), *size));
    for (serial, name, size) in [(None, site.names.system_disk(&vm.name), vm.disk)].into_iter().chain(data) {
        let label = serial.map_or("disk".to_owned(), |serial| format!("disk {serial}"));
        let volume = site.host.volume(&name);
        if let Some(volume) = volume.filter(|volume| volume.capacity < size) {
            changes.push(format!("{label} from {} to {size}", volume.capacity));
            shape.grow.push((volume.clone(), size));
        }
        if let Some(serial) = serial.filter(|serial| domain.disks.iter().all(|it| it.serial.as_ref() != Some(serial))) {
            changes.push(format!("a new {label} of {size}"));
            let target = free_targets.find(|target| domain.disks.iter().all(|disk| disk.target != *target))?;
            shape.attach.push(data_disk_xml(&format!("{}/{name}", pool.folder.as_ref()?), &target, serial));
            shape.create.extend(volume.is_none().then(|| NewDisk {
                pool: pool.name.clone(),
                name,
                size,
                backing: None,
            }));
        }
    }
    let is_running = domain.power == Power::Running;
    let is_needed = !changes.is_empty();
    if is_running && node.is_control_plane() && site.situation.control_planes().count() < 3 {
        changes.push("the Kubernetes API will be down meanwhile".to_owned());
    }
    is_needed.then(|| Operation::Resize {
        uuid: domain.uuid.clone(),
        is_running,
        was_healthy: node.is_healthy(),
        shape,
        summary: changes.join(", "),
    })
}
