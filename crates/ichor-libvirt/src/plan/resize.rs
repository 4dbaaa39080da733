//! Giving machines the processors, memory and disks that the spec asks for.

use ichor_spec::NodeSpec;

use super::{Domain, NewDisk, Operation, PlanContext, Power, Shape};
use crate::config::data_disk_xml;

/// `None` if the domain is as it should be.
pub(super) fn operation(cx: &PlanContext<'_>, node: &NodeSpec, domain: &Domain) -> Option<Operation> {
    let vm = node.vm.as_ref()?;
    let pool = cx.host.pool(cx.options.pool_name())?;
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
    let data = vm.data_disks.iter().map(|(serial, size)| (Some(serial), cx.names.data_disk(&vm.name, serial), *size));
    for (serial, name, size) in [(None, cx.names.system_disk(&vm.name), vm.disk)].into_iter().chain(data) {
        let label = serial.map_or("disk".to_owned(), |serial| format!("disk {serial}"));
        let volume = cx.host.volume(&name);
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
    if changes.is_empty() {
        return None;
    }
    let is_running = domain.power == Power::Running;
    Some(Operation::Resize { uuid: domain.uuid.clone(), is_running, shape, summary: changes.join(", ") })
}
