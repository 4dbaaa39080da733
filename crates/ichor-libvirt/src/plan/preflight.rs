//! All that can be known against a run before it makes anything.

use std::collections::BTreeSet;

use ichor_planner::rules::{
    HOST_LACKS, HOST_MEMORY, HOST_SPACE, IMAGE_MISSING, LEFT_IN_PLACE, NAME_TAKEN, NO_KVM, SUBNET_CLASH, VM_FIXED,
};
use ichor_spec::{ImageLocation, NodeSpec, Vm};
use ichor_talos_config::{Arch, ByteSize};
use ichor_yaml::{Diagnostic, Findings, Severity};
use ipnet::IpNet;

use super::{Domain, Power, Site};
use crate::config::{self, Accelerator, Attachment, Names, OWN_POOL};

const SPACE_PER_NODE: ByteSize = ByteSize::gib(2);

/// What a user who knows better may waive.
pub(super) fn findings(site: &Site<'_>) -> Findings {
    let mut found: Findings = clashes(site).chain(dropped_disks(site)).collect();
    let arches: BTreeSet<Arch> = to_create(site).map(|(node, _)| node.image.arch).collect();
    for arch in arches.into_iter().filter(|arch| site.host.accelerators.get(arch) == Some(&Accelerator::Emulation)) {
        found.push(NO_KVM.finding(format!("the host has no KVM for {arch}, so the machines will be emulated, slowly")).help(
            "turn on virtualisation in the host's firmware, let QEMU's user open `/dev/kvm`, and set `image.arch` to the \
             host's own",
        ));
    }
    // Later, our own machines are what has used the memory up.
    if !site.context.has_started {
        found.extend(memory(site).into_iter().chain(space(site)));
    }
    found
}

pub(super) fn conflicts(site: &Site<'_>) -> Findings {
    let mut found: Findings = pool(site).into_iter().chain(network(site)).collect();
    for (node, vm) in selected(site) {
        let problems = match site.domain(node) {
            Some(domain) => fixed(site, node, vm, domain),
            None => unmakeable(site, node, vm).into_iter().collect(),
        };
        for finding in problems {
            if found.iter().all(|earlier| earlier.message() != finding.message()) {
                found.push(finding.at(node.span.clone(), ""));
            }
        }
    }
    found
}

fn selected<'a>(site: &Site<'a>) -> impl Iterator<Item = (&'a NodeSpec, &'a Vm)> {
    site.context.selected().filter_map(|node| Some((node, node.vm.as_ref()?)))
}

fn to_create<'a>(site: &Site<'a>) -> impl Iterator<Item = (&'a NodeSpec, &'a Vm)> {
    selected(site).filter(|(node, _)| site.domain(node).is_none())
}

fn clashes(site: &Site<'_>) -> impl Iterator<Item = Diagnostic> {
    let own = site.host.network_of(&site.cluster.name);
    let is_to_start = site.options.network.is_own() && !own.is_some_and(|own| own.is_active);
    let others = site.host.networks.iter().filter(move |other| own.is_none_or(|own| own.uuid != other.uuid));
    let networks = others.flat_map(|other| {
        other.gateways.iter().map(|gateway| (gateway.trunc(), format!("the libvirt network {}", other.name)))
    });
    // Shorter ones are default routes, or the halves of one that a VPN sets.
    let routes = site.host.routes.iter().filter(|route| route.to.prefix_len() >= 8);
    let routes = routes.filter(move |route| own.is_none_or(|own| own.bridge != route.link));
    let taken: Vec<(IpNet, String)> =
        networks.chain(routes.map(|route| (route.to, format!("the host's route on {}", route.link)))).collect();
    site.cluster.network.subnets.iter().filter(move |_| is_to_start).filter_map(move |subnet| {
        let (other, owner) = taken.iter().find(|(other, _)| other.contains(subnet) || subnet.contains(other))?;
        let finding = SUBNET_CLASH.finding(format!("the cluster's subnet {subnet} overlaps {other}, {owner}"));
        Some(finding.help("set `network.subnet` to one that the host does not use"))
    })
}

fn dropped_disks(site: &Site<'_>) -> Findings {
    let mut found = Findings::new();
    for vm in site.cluster.nodes.iter().filter_map(|node| node.vm.as_ref()) {
        let Some(domain) = site.domain_named(&vm.name) else { continue };
        for disk in &domain.disks {
            let Some(serial) = &disk.serial else { continue };
            if !vm.data_disks.contains_key(serial) && disk.path.ends_with(&site.names.data_disk(&vm.name, serial)) {
                let message = format!("the spec no longer names the disk {serial} of {}", vm.name);
                let help =
                    format!("name it again, or run `virsh detach-disk --persistent {} {}`", vm.name, disk.target);
                found.push(LEFT_IN_PLACE.finding(message).help(help));
            }
        }
    }
    found
}

fn sum(sizes: impl Iterator<Item = ByteSize>) -> ByteSize {
    ByteSize(sizes.map(ByteSize::bytes).fold(0, u64::saturating_add))
}

fn memory(site: &Site<'_>) -> Option<Diagnostic> {
    let holds = |node| site.domain(node).filter(|it| it.power != Power::Off).map_or(0, |it| it.memory.bytes());
    let more = sum(selected(site).map(|(node, vm)| ByteSize(vm.memory.bytes().saturating_sub(holds(node)))));
    let all = sum(selected(site).map(|(_, vm)| vm.memory));
    let finding = match (site.host.total_memory, site.host.available_memory) {
        _ if more.bytes() == 0 => return None,
        (Some(total), _) if all > total => {
            HOST_MEMORY.finding(format!("the machines need {all} of memory, and the host has {total} in all"))
        }
        (_, Some(available)) if more > available => HOST_MEMORY
            .finding(format!("the machines need {more} more memory, and the host has {available} free"))
            .with_severity(Severity::Warning),
        _ => return None,
    };
    Some(finding.help("lower `memory` or `count`, or free memory on the host"))
}

fn space(site: &Site<'_>) -> Option<Diagnostic> {
    let name = site.options.pool_name();
    let in_pool = site.host.pool(name).filter(|pool| pool.is_active).map(|pool| pool.available);
    let free = in_pool.or(site.host.free_space.filter(|_| site.options.pool.is_none()))?;
    let needed = sum(to_create(site).map(|(_, vm)| vm.disk.min(SPACE_PER_NODE)));
    (needed > free).then(|| {
        HOST_SPACE
            .finding(format!("the new machines need {needed} to start with, and the pool {name} has {free} free"))
            .help("free some space, or name a larger pool as `pool` under `provider.libvirt`")
    })
}

fn pool(site: &Site<'_>) -> Option<Diagnostic> {
    let lacks = |message: String, help: &str| Some(HOST_LACKS.finding(message).help(help));
    let Some(name) = &site.options.pool else {
        let namesake = site.host.pool(OWN_POOL).filter(|pool| !pool.is_own())?;
        let finding = NAME_TAKEN.finding(format!("the storage pool {} was not made by ichor", namesake.name));
        return Some(finding.help("to use it all the same, write `provider: {libvirt: {pool: ichor}}`"));
    };
    match site.host.pool(name) {
        None => lacks(format!("there is no storage pool {name}"), "`virsh pool-list` shows them; or remove `pool`"),
        Some(pool) if pool.folder.is_none() => {
            lacks(format!("the storage pool {name} does not hold files"), "name one of the type dir, fs or netfs")
        }
        Some(pool) if !pool.is_active => {
            lacks(format!("the storage pool {name} is not active"), "start it with `virsh pool-start`")
        }
        Some(_) => None,
    }
}

fn network(site: &Site<'_>) -> Option<Diagnostic> {
    let lacks = |message: String, help: &str| Some(HOST_LACKS.finding(message).help(help));
    let named = |name: &str| site.host.networks.iter().find(|network| network.name == name);
    let mode = match &site.options.network {
        Attachment::Existing(name) => {
            return match named(name) {
                None => lacks(format!("there is no libvirt network {name}"), "`virsh net-list --all` shows them"),
                Some(network) if network.is_active => None,
                Some(_) => {
                    lacks(format!("the libvirt network {name} is not active"), "start it with `virsh net-start`")
                }
            };
        }
        Attachment::Bridge(name) if site.host.links.as_ref().is_some_and(|links| !links.contains(name)) => {
            return lacks(format!("the host has no bridge {name}"), "`ip link show type bridge` shows them");
        }
        Attachment::Nat => "nat",
        Attachment::Routed => "route",
        _ => return None,
    };
    let Some(own) = site.host.network_of(&site.cluster.name) else {
        let finding =
            NAME_TAKEN.finding(format!("the network {} was not made by ichor", named(&site.names.network())?.name));
        return Some(finding.help("give the cluster another `name`, or rename that network"));
    };
    let wanted = &site.cluster.network;
    let is_wanted = |own: &IpNet| wanted.subnets.contains(&own.trunc()) && wanted.gateways.contains(&own.addr());
    let is_same =
        own.forward == mode && own.gateways.len() == wanted.subnets.len() && own.gateways.iter().all(is_wanted);
    (!is_same).then(|| {
        let gateways: Vec<String> = own.gateways.iter().map(IpNet::to_string).collect();
        VM_FIXED
            .finding(format!("the cluster's network was made otherwise: {}, at {}", own.forward, gateways.join(", ")))
            .help("put the spec back, or build a new cluster: `ichor down`, then `ichor up`")
    })
}

fn unmakeable(site: &Site<'_>, node: &NodeSpec, vm: &Vm) -> Option<Diagnostic> {
    if let Some(other) = site.host.domains.iter().find(|other| other.name == vm.name || other.uuid == vm.uuid) {
        let what = if other.name == vm.name { "name" } else { "UUID" };
        let message =
            format!("the VM {} is not this cluster's, and has the {what} that {} needs", other.name, node.name);
        return Some(NAME_TAKEN.finding(message).help("rename the cluster, the node or that VM"));
    }
    let arch = node.image.arch;
    let (qemu, firmware) = if arch == Arch::Arm64 { ("arm", "qemu-efi-aarch64") } else { ("x86", "ovmf") };
    let lacks = |what: &str, package: &str| {
        let finding = HOST_LACKS.finding(format!("the host has no {what} for {arch}"));
        Some(finding.help(format!("install it there; Debian and Ubuntu call it `{package}`")))
    };
    if !site.host.accelerators.contains_key(&arch) {
        return lacks("QEMU", &format!("qemu-system-{qemu}"));
    }
    if site.options.uses_uefi(node) && !site.host.has_uefi.contains(&arch) {
        return lacks("UEFI firmware", firmware);
    }
    if node.image.secure_boot && !site.host.has_tpm.contains(&arch) {
        return lacks("TPM emulator", "swtpm-tools");
    }
    let source = site.cluster.boot_source(node)?;
    if matches!(source.location, ImageLocation::File { exists: false, .. }) {
        let finding = IMAGE_MISSING.finding(format!("there is no file {source}"));
        return Some(finding.help("correct `image.source`, which is relative to the spec"));
    }
    let image = site.host.whole_image(site.options.pool_name(), &Names::image(&source))?;
    (!source.is_iso && image.size > vm.disk).then(|| {
        let finding =
            VM_FIXED.finding(format!("the image is a disk of {}, and `disk` is only {}", image.size, vm.disk));
        finding.help("raise `disk`")
    })
}

fn fixed(site: &Site<'_>, node: &NodeSpec, vm: &Vm, domain: &Domain) -> Findings {
    let system = site.host.volume(&site.names.system_disk(&vm.name));
    let attachment = site.options.attachment(&site.cluster.name);
    let differences = [
        ("address", domain.mark.as_ref().is_some_and(|mark| mark.address != node.address.to_string())),
        ("UUID", domain.uuid != vm.uuid),
        ("MAC address", !domain.macs.contains(&vm.mac.to_string())),
        ("network", !domain.attachments.contains(&attachment)),
        ("storage pool", system.is_some_and(|volume| volume.pool != site.options.pool_name())),
        ("architecture", domain.arch != config::Domain::machine(node.image.arch).0),
        ("firmware", domain.uses_uefi != site.options.uses_uefi(node)),
    ];
    let changed = differences.into_iter().filter(|(_, differs)| *differs).map(|(what, _)| {
        VM_FIXED
            .finding(format!("the {what} of {} cannot change", node.name))
            .help("put it back; or add a node that is as you want it, or run `ichor down` and then `ichor up`")
    });
    let data =
        vm.data_disks.iter().map(|(serial, size)| (site.host.volume(&site.names.data_disk(&vm.name, serial)), *size));
    let shrunk = [(system, vm.disk)].into_iter().chain(data).filter_map(|(volume, size)| {
        let has = volume.map(|volume| volume.capacity).filter(|capacity| *capacity > size)?;
        let finding = VM_FIXED.finding(format!("a disk of {} cannot shrink, from {has} to {size}", node.name));
        Some(finding.help(format!("write {has} again")))
    });
    changed.chain(shrunk).collect()
}
