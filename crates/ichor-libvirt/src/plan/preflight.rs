//! The checks that run before anything is created.

use std::collections::BTreeSet;

use ichor_planner::rules::{
    HOST_LACKS, HOST_MEMORY, HOST_SPACE, IMAGE_MISSING, LEFT_IN_PLACE, NAME_TAKEN, NO_KVM, SUBNET_CLASH, VM_FIXED,
};
use ichor_spec::{ImageLocation, NodeSpec, Vm};
use ichor_talos_config::{Arch, ByteSize};
use ichor_yaml::{Diagnostic, Findings, Severity};
use ipnet::IpNet;

use super::{Domain, PlanContext, Power};
use crate::config::{self, Accelerator, Attachment, Names, OWN_POOL};

const SPACE_PER_NODE: ByteSize = ByteSize::gib(2);

/// Problems that the user may waive.
pub(super) fn findings(cx: &PlanContext<'_>) -> Findings {
    let mut found: Findings = clashes(cx).chain(dropped_disks(cx)).collect();
    let arches: BTreeSet<Arch> = to_create(cx).map(|(node, _)| node.image.arch).collect();
    for arch in arches.into_iter().filter(|arch| cx.host.accelerators.get(arch) == Some(&Accelerator::Emulation)) {
        found
            .push(NO_KVM.finding(format!("the host has no KVM for {arch}, so the VMs will be emulated and slow")).help(
            "enable virtualisation in the host's firmware, let QEMU's user open `/dev/kvm`, and set `image.arch` to \
             the host's architecture",
        ));
    }
    // Once the run has started, our own VMs are what has used up the memory.
    if !cx.run.has_started {
        found.extend(memory(cx).into_iter().chain(space(cx)));
    }
    found
}

pub(super) fn conflicts(cx: &PlanContext<'_>) -> Findings {
    let mut found: Findings = pool(cx).into_iter().chain(network(cx)).collect();
    for (node, vm) in selected(cx) {
        let problems = match cx.domain(node) {
            Some(domain) => fixed(cx, node, vm, domain),
            None => unmakeable(cx, node, vm).into_iter().collect(),
        };
        for finding in problems {
            if found.iter().all(|earlier| earlier.message() != finding.message()) {
                found.push(finding.at(node.span.clone(), ""));
            }
        }
    }
    found
}

fn selected<'a>(cx: &PlanContext<'a>) -> impl Iterator<Item = (&'a NodeSpec, &'a Vm)> {
    cx.run.selected().filter_map(|node| Some((node, node.vm.as_ref()?)))
}

fn to_create<'a>(cx: &PlanContext<'a>) -> impl Iterator<Item = (&'a NodeSpec, &'a Vm)> {
    selected(cx).filter(|(node, _)| cx.domain(node).is_none())
}

fn clashes(cx: &PlanContext<'_>) -> impl Iterator<Item = Diagnostic> {
    let own = cx.host.network_of(&cx.cluster.name);
    let is_to_start = cx.options.network.is_own() && !own.is_some_and(|own| own.is_active);
    let others = cx.host.networks.iter().filter(move |other| own.is_none_or(|own| own.uuid != other.uuid));
    let networks = others.flat_map(|other| {
        other.gateways.iter().map(|gateway| (gateway.trunc(), format!("the libvirt network {}", other.name)))
    });
    // Shorter prefixes are default routes, or the two halves of one that a VPN sets.
    let routes = cx.host.routes.iter().filter(|route| route.to.prefix_len() >= 8);
    let routes = routes.filter(move |route| own.is_none_or(|own| own.bridge != route.link));
    let taken: Vec<(IpNet, String)> =
        networks.chain(routes.map(|route| (route.to, format!("the host's route on {}", route.link)))).collect();
    cx.cluster.network.subnets.iter().filter(move |_| is_to_start).filter_map(move |subnet| {
        let (other, owner) = taken.iter().find(|(other, _)| other.contains(subnet) || subnet.contains(other))?;
        let finding = SUBNET_CLASH.finding(format!("the cluster's subnet {subnet} overlaps {other}, {owner}"));
        Some(finding.help("set `network.subnet` to one that the host does not use"))
    })
}

fn dropped_disks(cx: &PlanContext<'_>) -> Findings {
    let mut found = Findings::new();
    for vm in cx.cluster.nodes.iter().filter_map(|node| node.vm.as_ref()) {
        let Some(domain) = cx.domain_named(&vm.name) else { continue };
        for disk in &domain.disks {
            let Some(serial) = &disk.serial else { continue };
            if !vm.data_disks.contains_key(serial) && disk.path.ends_with(&cx.names.data_disk(&vm.name, serial)) {
                let message = format!("the disk {serial} of {} is no longer in the spec", vm.name);
                let help = format!(
                    "add it back to the spec, or run `virsh detach-disk --persistent {} {}`",
                    vm.name, disk.target
                );
                found.push(LEFT_IN_PLACE.finding(message).help(help));
            }
        }
    }
    found
}

fn sum(sizes: impl Iterator<Item = ByteSize>) -> ByteSize {
    ByteSize(sizes.map(ByteSize::bytes).fold(0, u64::saturating_add))
}

fn memory(cx: &PlanContext<'_>) -> Option<Diagnostic> {
    let holds = |node| cx.domain(node).filter(|it| it.power != Power::Off).map_or(0, |it| it.memory.bytes());
    let more = sum(selected(cx).map(|(node, vm)| ByteSize(vm.memory.bytes().saturating_sub(holds(node)))));
    let all = sum(selected(cx).map(|(_, vm)| vm.memory));
    let finding = match (cx.host.total_memory, cx.host.available_memory) {
        _ if more.bytes() == 0 => return None,
        (Some(total), _) if all > total => {
            HOST_MEMORY.finding(format!("the VMs need {all} of memory, but the host has {total} in total"))
        }
        (_, Some(available)) if more > available => HOST_MEMORY
            .finding(format!("the VMs need {more} more memory, but the host has {available} free"))
            .with_severity(Severity::Warning),
        _ => return None,
    };
    Some(finding.help("lower `memory` or `count`, or free memory on the host"))
}

fn space(cx: &PlanContext<'_>) -> Option<Diagnostic> {
    let name = cx.options.pool_name();
    let in_pool = cx.host.pool(name).filter(|pool| pool.is_active).map(|pool| pool.available);
    let free = in_pool.or(cx.host.free_space.filter(|_| cx.options.pool.is_none()))?;
    let needed = sum(to_create(cx).map(|(_, vm)| vm.disk.min(SPACE_PER_NODE)));
    (needed > free).then(|| {
        HOST_SPACE
            .finding(format!("the new VMs need {needed} to start with, but the pool {name} has {free} free"))
            .help("free some space, or set `pool` under `provider.libvirt` to a larger pool")
    })
}

fn pool(cx: &PlanContext<'_>) -> Option<Diagnostic> {
    let lacks = |message: String, help: &str| Some(HOST_LACKS.finding(message).help(help));
    let Some(name) = &cx.options.pool else {
        let namesake = cx.host.pool(OWN_POOL).filter(|pool| !pool.is_own())?;
        let finding = NAME_TAKEN.finding(format!("the storage pool {} was not created by ichor", namesake.name));
        return Some(finding.help("to use it anyway, write `provider: {libvirt: {pool: ichor}}`"));
    };
    match cx.host.pool(name) {
        None => lacks(format!("there is no storage pool {name}"), "`virsh pool-list` shows them; or remove `pool`"),
        Some(pool) if pool.folder.is_none() => {
            lacks(format!("the storage pool {name} is not file-based"), "use a pool of type dir, fs or netfs")
        }
        Some(pool) if !pool.is_active => {
            lacks(format!("the storage pool {name} is not active"), "start it with `virsh pool-start`")
        }
        Some(_) => None,
    }
}

fn network(cx: &PlanContext<'_>) -> Option<Diagnostic> {
    let lacks = |message: String, help: &str| Some(HOST_LACKS.finding(message).help(help));
    let named = |name: &str| cx.host.networks.iter().find(|network| network.name == name);
    let mode = match &cx.options.network {
        Attachment::Existing(name) => {
            return match named(name) {
                None => lacks(format!("there is no libvirt network {name}"), "`virsh net-list --all` shows them"),
                Some(network) if network.is_active => None,
                Some(_) => {
                    lacks(format!("the libvirt network {name} is not active"), "start it with `virsh net-start`")
                }
            };
        }
        Attachment::Bridge(name) if cx.host.links.as_ref().is_some_and(|links| !links.contains(name)) => {
            return lacks(format!("the host has no bridge {name}"), "`ip link show type bridge` shows them");
        }
        Attachment::Nat => "nat",
        Attachment::Routed => "route",
        _ => return None,
    };
    let Some(own) = cx.host.network_of(&cx.cluster.name) else {
        let finding =
            NAME_TAKEN.finding(format!("the network {} was not created by ichor", named(&cx.names.network())?.name));
        return Some(finding.help("give the cluster another `name`, or rename that network"));
    };
    let wanted = &cx.cluster.network;
    let is_wanted = |own: &IpNet| wanted.subnets.contains(&own.trunc()) && wanted.gateways.contains(&own.addr());
    let is_same =
        own.forward == mode && own.gateways.len() == wanted.subnets.len() && own.gateways.iter().all(is_wanted);
    (!is_same).then(|| {
        let gateways: Vec<String> = own.gateways.iter().map(IpNet::to_string).collect();
        VM_FIXED
            .finding(format!(
                "the cluster's network was created with different settings: {}, at {}",
                own.forward,
                gateways.join(", ")
            ))
            .help("revert the change, or create a new cluster: `ichor down`, then `ichor up`")
    })
}

fn unmakeable(cx: &PlanContext<'_>, node: &NodeSpec, vm: &Vm) -> Option<Diagnostic> {
    if let Some(other) = cx.host.domains.iter().find(|other| other.name == vm.name || other.uuid == vm.uuid) {
        let what = if other.name == vm.name { "name" } else { "UUID" };
        let message = format!(
            "the VM {} does not belong to this cluster, but has the {what} that {} needs",
            other.name, node.name
        );
        return Some(NAME_TAKEN.finding(message).help("rename the cluster, the node or that VM"));
    }
    let arch = node.image.arch;
    let (qemu, firmware) = if arch == Arch::Arm64 { ("arm", "qemu-efi-aarch64") } else { ("x86", "ovmf") };
    let lacks = |what: &str, package: &str| {
        let finding = HOST_LACKS.finding(format!("the host has no {what} for {arch}"));
        Some(finding.help(format!("install it there; Debian and Ubuntu call it `{package}`")))
    };
    if !cx.host.accelerators.contains_key(&arch) {
        return lacks("QEMU", &format!("qemu-system-{qemu}"));
    }
    if cx.options.uses_uefi(node) && !cx.host.has_uefi.contains(&arch) {
        return lacks("UEFI firmware", firmware);
    }
    if node.image.secure_boot && !cx.host.has_tpm.contains(&arch) {
        return lacks("TPM emulator", "swtpm-tools");
    }
    let source = cx.cluster.boot_source(node)?;
    if matches!(source.location, ImageLocation::File { exists: false, .. }) {
        let finding = IMAGE_MISSING.finding(format!("there is no file {source}"));
        return Some(finding.help("correct `image.source`, which is relative to the spec"));
    }
    let image = cx.host.whole_image(cx.options.pool_name(), &Names::image(&source))?;
    (!source.is_iso && image.size > vm.disk).then(|| {
        let finding =
            VM_FIXED.finding(format!("the image needs a disk of {}, but `disk` is only {}", image.size, vm.disk));
        finding.help("raise `disk`")
    })
}

fn fixed(cx: &PlanContext<'_>, node: &NodeSpec, vm: &Vm, domain: &Domain) -> Findings {
    let system = cx.host.volume(&cx.names.system_disk(&vm.name));
    let attachment = cx.options.attachment(&cx.cluster.name);
    let differences = [
        ("address", domain.mark.as_ref().is_some_and(|mark| mark.address != node.address.to_string())),
        ("UUID", domain.uuid != vm.uuid),
        ("MAC address", !domain.macs.contains(&vm.mac.to_string())),
        ("network", !domain.attachments.contains(&attachment)),
        ("storage pool", system.is_some_and(|volume| volume.pool != cx.options.pool_name())),
        ("architecture", domain.arch != config::Domain::machine(node.image.arch).0),
        ("firmware", domain.uses_uefi != cx.options.uses_uefi(node)),
    ];
    let changed = differences.into_iter().filter(|(_, differs)| *differs).map(|(what, _)| {
        VM_FIXED
            .finding(format!("the {what} of {} cannot change", node.name))
            .help("revert the change; or add a new node with that setting, or run `ichor down` and then `ichor up`")
    });
    let data =
        vm.data_disks.iter().map(|(serial, size)| (cx.host.volume(&cx.names.data_disk(&vm.name, serial)), *size));
    let shrunk = [(system, vm.disk)].into_iter().chain(data).filter_map(|(volume, size)| {
        let has = volume.map(|volume| volume.capacity).filter(|capacity| *capacity > size)?;
        let finding = VM_FIXED.finding(format!("a disk of {} cannot shrink, from {has} to {size}", node.name));
        Some(finding.help(format!("set it back to {has}")))
    });
    changed.chain(shrunk).collect()
}
