//! What Proxmox and the nodes look like once an operation has gone well.

use std::sync::Arc;

use ichor_planner::provider::{Boot, FirstConfig, booted, booted_from_disk, powered_off};
use ichor_planner::{Desired, Observed, Time};
use ichor_spec::NodeSpec;

use super::{Datacenter, Operation, Power, Target, Vm};
use crate::vm::{CDROM, ImageVolume, Mark, Properties, SYSTEM_SERIAL, Wanted, own_disk};

pub(super) fn after(
    mut datacenter: Datacenter,
    desired: &Desired,
    observed: &mut Observed,
    node: Option<&NodeSpec>,
    operation: &Operation,
    now: Time,
) {
    on_datacenter(&mut datacenter, operation);
    match (node, operation) {
        (Some(node), Operation::Create { .. }) => booted(desired, observed, node, Boot::Maintenance, now),
        (Some(node), Operation::Configure { target, .. })
            if target.mark.new && observed.machine_at(&node.address).is_none() =>
        {
            booted(desired, observed, node, Boot::Maintenance, now);
        }
        (Some(node), Operation::Configure { .. }) => {
            booted_from_disk(desired, observed, node, FirstConfig::NotUsed, now)
        }
        (Some(node), Operation::Stop(_)) => powered_off(observed, &node.address, now),
        _ => {}
    }
    observed.saw_provider(Arc::new(datacenter), now);
}

fn on_datacenter(datacenter: &mut Datacenter, operation: &Operation) {
    match operation {
        Operation::LoadImage { host, image } => {
            let is_shared = datacenter.host(host).is_some_and(|it| it.shares(&image.storage));
            for own in datacenter.hosts.iter_mut().filter(|own| is_shared || own.name == *host) {
                own.images.push(image.usual_volume().id);
            }
        }
        Operation::Create { target, wanted, image, .. } => {
            let mut target = target.clone();
            if target.mark.vmid == 0 {
                target.mark.vmid = datacenter.vms.iter().map(|vm| vm.id).max().unwrap_or_default().saturating_add(1);
                let (id, host, mark) = (target.mark.vmid, target.host.clone(), Some(target.mark.clone()));
                datacenter.vms.push(Vm { id, host, mark, ..Vm::default() });
            }
            change(datacenter, &target, |vm| {
                configure(vm, wanted, Some(image));
                configure(vm, wanted, None);
            });
        }
        Operation::Configure { target, wanted, .. } => change(datacenter, target, |vm| configure(vm, wanted, None)),
        Operation::Stop(target) => change(datacenter, target, |vm| vm.power = Power::Stopped),
        Operation::EjectIso(target) => change(datacenter, target, |vm| drop(vm.options.remove(CDROM))),
        Operation::DeleteSystemDisk(target) => change(datacenter, target, |vm| {
            let slot = own_disk(&vm.options, SYSTEM_SERIAL).map(|drive| drive.slot.to_owned());
            vm.options.retain(|key, _| Some(key) != slot.as_ref());
            vm.power = Power::Stopped;
        }),
        Operation::Delete(target) => datacenter.vms.retain(|vm| vm.id != target.mark.vmid),
    }
}

fn change(datacenter: &mut Datacenter, target: &Target, change: impl FnMut(&mut Vm)) {
    datacenter.vms.iter_mut().filter(|vm| vm.id == target.mark.vmid).for_each(change);
}

fn configure(vm: &mut Vm, wanted: &Wanted, image: Option<&ImageVolume>) {
    let changes = wanted.changes(&vm.options, vm.mark.as_ref(), image);
    vm.options.extend(changes.set);
    vm.options.retain(|key, _| !changes.delete.contains(key));
    for (slot, size) in changes.grow {
        let mut properties = Properties::parse(&slot, &vm.options[&slot]);
        properties.set("size", &size.bytes().to_string());
        vm.options.insert(slot, properties.to_string());
    }
    vm.mark = Mark::of(&vm.options);
    vm.power = Power::Running;
}
