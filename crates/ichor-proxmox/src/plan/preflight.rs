//! The checks that run before anything is created, and that the user may waive.

use std::collections::BTreeMap;

use ichor_planner::rules::{HOST_LACKS, HOST_MEMORY, HOST_SPACE, LEFT_IN_PLACE};
use ichor_spec::NodeSpec;
use ichor_talos_config::ByteSize;
use ichor_yaml::{Diagnostic, Findings, Severity};

use super::{Host, Lookup, PlanContext, Power, Storage, addresses_in, conflicts, placement, privileges};
use crate::rules::{ADDRESS_IN_USE, VM_ELSEWHERE, VM_PAUSED, VM_UNKNOWN, VM_UNTAGGED};
use crate::vm::{Image, SYSTEM_SERIAL, Wanted, cluster_tag, drives, own_disk, property};

/// What a new node soon writes to a thin disk: Talos, and its first container images.
const SPACE_PER_NODE: ByteSize = ByteSize::gib(3);
/// No Talos image is smaller.
const SPACE_PER_IMAGE: ByteSize = ByteSize::mib(100);

pub(super) fn findings(cx: &PlanContext<'_>) -> Findings {
    let mut found = about_vms(cx);
    let host_of = |name: &str| Some(cx.placement().hosts.get(name)?.name.clone());
    found.extend(placement::shared_host(cx.cluster, cx.datacenter, host_of));
    // Once the run has started, our own VMs are what has the addresses and uses up the memory.
    if !cx.run.has_started {
        found.extend(addresses(cx));
        found.extend(passed_over(cx));
        found.extend(cx.run.selected().flat_map(|node| strayed(cx, node)));
        let mut is_unaudited = false;
        for host in &cx.datacenter.hosts {
            let nodes: Vec<&NodeSpec> = cx
                .run
                .selected()
                .filter(|node| host_of_node(cx, node).is_some_and(|it| it.name == host.name))
                .collect();
            found.extend(capacity(cx, host, &nodes, &mut is_unaudited));
        }
        found.extend(space(cx));
    }
    found
}

fn host_of_node<'a>(cx: &PlanContext<'a>, node: &NodeSpec) -> Option<&'a Host> {
    cx.placement().hosts.get(node.vm.as_ref()?.name.as_str()).copied()
}

fn about_vms(cx: &PlanContext<'_>) -> Findings {
    let mut found = Findings::new();
    let named: BTreeMap<&str, &ichor_spec::Vm> =
        cx.cluster.nodes.iter().flat_map(|node| &node.vm).map(|vm| (vm.name.as_str(), vm)).collect();
    for (name, (vm, mark)) in &cx.own {
        // A backup pauses a VM for a moment.
        if vm.power == Power::Paused && !vm.options.contains_key("lock") {
            let help = format!("check that its storage is not full, and run `qm resume {}` on {}", vm.id, vm.host);
            found.push(VM_PAUSED.finding(format!("{} is paused", vm.title())).help(help));
        }
        let Some(spec) = named.get(name) else { continue };
        for drive in drives(&vm.options).filter(|drive| drive.is_created_by_ichor(mark)) {
            if let Some(serial) = drive.serial().filter(|it| *it != SYSTEM_SERIAL && !spec.data_disks.contains_key(*it))
            {
                let help = format!(
                    "add it back to the spec, or run `qm disk unlink {} --idlist {} --force`",
                    vm.id, drive.slot
                );
                found.push(
                    LEFT_IN_PLACE.finding(format!("the disk {serial} of {name} is no longer in the spec")).help(help),
                );
            }
        }
    }
    for vm in cx.datacenter.unread.iter().filter(|_| cx.run.request.prune && !cx.run.has_started) {
        if let Some(name) = vm.tagged_name(&cx.cluster.name).filter(|name| !named.contains_key(name)) {
            let finding = VM_UNKNOWN
                .finding(format!("VM {} ({name}) is not deleted, since it cannot be read on {}", vm.id, vm.host));
            let help = "it will start again with its host; run `ichor up --prune` again once the host is back";
            found.push(finding.with_severity(Severity::Warning).help(help));
        }
    }
    found
}

/// What people have done to a node's VM, and ichor does not undo.
fn strayed(cx: &PlanContext<'_>, node: &NodeSpec) -> Findings {
    let (mut found, allowed) = (Findings::new(), placement::allowed(cx, node));
    let (Lookup::Found(vm, mark), Some(wanted)) = (cx.vm_of(node), Wanted::of(cx.cluster, node)) else { return found };
    if !placement::allows(cx, node, &vm.host) {
        let finding = VM_ELSEWHERE.finding(format!("{} is on {}, which is not in `hosts`", vm.title(), vm.host));
        found
            .push(finding.help(format!("run `qm migrate {} {} --online --with-local-disks` there", vm.id, allowed[0])));
    }
    let has_tags = vm.has_tag(&wanted.cluster_tag) && vm.has_tag(&wanted.name);
    if !mark.new && !has_tags {
        let help = format!("run `qm set {} --tags '{}'` on {}", vm.id, wanted.tags(&vm.options, Some(mark)), vm.host);
        found.push(VM_UNTAGGED.finding(format!("{} lacks ichor's tags", vm.title())).help(help));
    }
    found
}

fn addresses(cx: &PlanContext<'_>) -> Findings {
    let mut needs = Vec::new();
    for node in cx.run.selected().filter(|node| matches!(cx.vm_of(node), Lookup::Absent)) {
        // A copy of the node's VM has an error of its own.
        let wanted = Wanted::of(cx.cluster, node).filter(|wanted| conflicts::copy_of(cx, node, wanted).is_none());
        let own = wanted.map(|wanted| addresses_in(&wanted.options)).unwrap_or_default();
        needs.extend(
            own.into_iter().map(|address| (address, format!("the address of {}", node.name), node.span.clone())),
        );
    }
    if !needs.is_empty() && cx.own.is_empty() && cx.datacenter.unread.is_empty() {
        needs.extend(cx.cluster.network.vip.map(|vip| (vip, "the VIP".to_owned(), None)));
    }
    let mut holders = BTreeMap::new();
    for vm in cx.datacenter.vms.iter().filter(|vm| !vm.is_template()) {
        for address in addresses_in(&vm.options) {
            if vm.power != Power::Stopped || !holders.contains_key(&address) {
                holders.insert(address, vm);
            }
        }
    }
    let mut found = Findings::new();
    for (address, what, span) in needs {
        let finding = match holders.get(&address) {
            Some(vm) if vm.power != Power::Stopped => {
                ADDRESS_IN_USE.finding(format!("{} has {address}, {what}", vm.title()))
            }
            _ if cx.datacenter.answering.contains(&address) => {
                ADDRESS_IN_USE.finding(format!("something already answers at {address}, {what}"))
            }
            Some(vm) => ADDRESS_IN_USE
                .finding(format!("{} is off, and has {address}, {what}", vm.title()))
                .with_severity(Severity::Warning),
            None => continue,
        };
        let help = match holders.get(&address).and_then(|vm| vm.mark_of(&cx.cluster.name)) {
            Some(_) => {
                "a node with a new name is a new VM; give it a free address, and remove the old one with `--prune`"
            }
            None => "choose a free address, or remove what has this one",
        };
        found.push(finding.at(span, "").help(help));
    }
    found
}

/// A host that lacks something gets no VM. That may be meant, but should not be a surprise.
fn passed_over(cx: &PlanContext<'_>) -> Findings {
    let is_new = |node: &&NodeSpec| matches!(cx.vm_of(node), Lookup::Absent) && host_of_node(cx, node).is_some();
    let mut found = Findings::new();
    for host in &cx.datacenter.hosts {
        let may_use = |node: &&NodeSpec| placement::allows(cx, node, &host.name);
        let lack = cx.run.selected().filter(is_new).filter(may_use).find_map(|node| placement::lack(cx, host, node));
        found.extend(lack.map(|finding| {
            let message = format!("no new VM goes to {}: {}", host.name, finding.message());
            finding.with_message(message).with_severity(Severity::Warning)
        }));
    }
    found
}

fn capacity(cx: &PlanContext<'_>, host: &Host, nodes: &[&NodeSpec], is_unaudited: &mut bool) -> Option<Diagnostic> {
    let (name, mut all, mut more, mut cpus) = (&host.name, 0, 0, 0);
    for (node, vm) in nodes.iter().filter_map(|node| Some((node, node.vm.as_ref()?))) {
        let holds = match cx.vm_of(node) {
            Lookup::Found(found, _) if found.power != Power::Stopped => property(&found.options, "memory", "")
                .and_then(|mib| mib.parse().ok())
                .map_or(0, |mib| ByteSize::mib(mib).bytes()),
            Lookup::Unknown(_) => vm.memory.bytes(),
            _ => 0,
        };
        all += vm.memory.bytes();
        more += vm.memory.bytes().saturating_sub(holds);
        cpus = cpus.max(u64::from(vm.cpus));
    }
    let Some(has) = host.capacity else {
        // One warning has the fix for every host.
        if !nodes.iter().any(|node| cx.needs_system_disk(node)) || std::mem::replace(is_unaudited, true) {
            return None;
        }
        let help =
            privileges::missing_to_audit(cx, name).unwrap_or_else(|| "check that `pvestatd` runs there".to_owned());
        let finding = HOST_MEMORY.finding(format!("Proxmox does not show the memory of {name}, so it was not checked"));
        return Some(finding.with_severity(Severity::Warning).help(help));
    };
    if cpus > has.cpus {
        let finding = HOST_LACKS.finding(format!("a VM needs {cpus} CPUs, but the host {name} has {}", has.cpus));
        return Some(finding.help("lower `cpus`"));
    }
    let (all, more) = (ByteSize(all), ByteSize(more));
    let finding = if more.bytes() > 0 && all > has.memory {
        HOST_MEMORY
            .finding(format!("the VMs on {name} need {all} of memory, but it has {} in total", whole_mib(has.memory)))
    } else if more > has.free_memory {
        let message =
            format!("the VMs on {name} need {more} more memory, but it has {} free", whole_mib(has.free_memory));
        HOST_MEMORY.finding(message).with_severity(Severity::Warning)
    } else {
        return None;
    };
    Some(finding.help("lower `memory` or `count`, free memory on the host, or change `hosts`"))
}

fn whole_mib(size: ByteSize) -> ByteSize {
    ByteSize(size.bytes() >> 20 << 20)
}

/// What a run adds to one storage.
#[derive(Default)]
struct Demand {
    at_once: u64,
    when_full: u64,
}

fn space(cx: &PlanContext<'_>) -> Findings {
    let mut demands: BTreeMap<String, (&Storage, Demand)> = BTreeMap::new();
    for node in cx.run.selected() {
        let (Some(host), Some(wanted)) = (host_of_node(cx, node), Wanted::of(cx.cluster, node)) else { continue };
        let mut add = |id: &str, thin: u64, full: u64| {
            let Some(storage) = host.storage(id) else { return };
            let title = if storage.is_shared { id.to_owned() } else { format!("{id} on {}", host.name) };
            let (_, demand) = demands.entry(title).or_insert((storage, Demand::default()));
            demand.at_once += if storage.kind == "lvm" { full } else { thin };
            demand.when_full += full;
        };
        for (serial, size) in wanted.disks() {
            let drive = match cx.vm_of(node) {
                Lookup::Found(vm, _) => own_disk(&vm.options, serial),
                Lookup::Unknown(_) => continue,
                Lookup::Absent => None,
            };
            match drive {
                Some(drive) => {
                    let id = drive.volume().split(':').next().unwrap_or_default();
                    add(id, 0, size.bytes().saturating_sub(drive.size().unwrap_or(size).bytes()));
                }
                None if serial == SYSTEM_SERIAL => add(&wanted.storage, size.min(SPACE_PER_NODE).bytes(), size.bytes()),
                None => add(&wanted.storage, 0, size.bytes()),
            }
        }
        if let Some(image) =
            Image::of(cx.cluster, node).filter(|it| cx.needs_system_disk(node) && it.among(&host.images).is_none())
        {
            add(&image.storage, SPACE_PER_IMAGE.bytes(), SPACE_PER_IMAGE.bytes());
        }
    }
    let mut found = Findings::new();
    for (title, (storage, demand)) in demands {
        let Some(free) = storage.available.map(whole_mib) else { continue };
        let (at_once, when_full) = (ByteSize(demand.at_once), ByteSize(demand.when_full));
        let finding = if at_once > free {
            HOST_SPACE.finding(format!("the VMs need {at_once} to start with, but the storage {title} has {free} free"))
        } else if when_full > free {
            let message = format!("the new disks can grow to {when_full}, but the storage {title} has {free} free");
            HOST_SPACE.finding(message).with_severity(Severity::Warning)
        } else {
            continue;
        };
        found.push(finding.help("free some space, use smaller disks, or choose another storage"));
    }
    found
}

/// The VMs that look like the cluster's, and that `down` leaves.
pub(super) fn unmarked(cx: &PlanContext<'_>) -> Findings {
    let mut found = Findings::new();
    for vm in cx.datacenter.vms.iter().filter(|vm| vm.mark_of(&cx.cluster.name).is_none()) {
        if vm.has_tag(&cluster_tag(&cx.cluster.name)) {
            let finding = LEFT_IN_PLACE.finding(format!("{} has this cluster's tag but not its mark", vm.title()));
            found.push(finding.help("it is a copy, or its notes were overwritten; delete it in Proxmox if you wish"));
        }
    }
    found
}
