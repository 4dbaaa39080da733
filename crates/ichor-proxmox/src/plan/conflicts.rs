//! What would make a run lose data, or touch a VM that is not the cluster's. None of it can be waived.

use ichor_planner::rules::{HOST_LACKS, IMAGE_MISSING, NAME_TAKEN, VM_FIXED};
use ichor_spec::{ImageLocation, NodeSpec};
use ichor_talos_config::ByteSize;
use ichor_yaml::{Diagnostic, Findings};

use super::{Lookup, PlanContext, Power, UnreadVm, Vm, addresses_in, has_data_disks, privileges};
use crate::rules::{VM_KEPT, VM_TWIN, VM_UNKNOWN};
use crate::vm::{
    Image, Mark, Options, Properties, SYSTEM_SERIAL, SYSTEM_SLOT, Wanted, family, own_disk, property, why_kept,
};

/// A storage rounds a disk up to its own block size.
const ROUNDING: ByteSize = ByteSize::mib(16);

pub(super) fn of_up(cx: &PlanContext<'_>) -> Findings {
    let mut found = twins(cx);
    for node in cx.run.selected() {
        let Some(wanted) = Wanted::of(cx.cluster, node) else { continue };
        let problems = match cx.vm_of(node) {
            Lookup::Found(vm, mark) => existing(cx, node, &wanted, vm, mark),
            // Once the run has begun, a host that stops answering is waited for.
            Lookup::Unknown(vm) if !cx.run.has_started => vec![unknown_vm(node, vm, &cx.cluster.name)],
            Lookup::Unknown(_) => Findings::new(),
            Lookup::Absent => copy_of(cx, node, &wanted).into_iter().collect(),
        };
        found.extend(problems.into_iter().map(|finding| finding.at(node.span.clone(), "").object(node.name.as_str())));
    }
    if cx.run.request.prune {
        let is_named = |name: &str| cx.cluster.nodes.iter().flat_map(|node| &node.vm).any(|vm| vm.name == name);
        let orphans = cx.own.values().filter(|(_, mark)| !is_named(&mark.vm));
        found.extend(orphans.filter_map(|(vm, mark)| kept(vm, mark, true)));
    }
    for finding in uncreatable(cx) {
        if found.iter().all(|earlier| earlier.message() != finding.message()) {
            found.push(finding);
        }
    }
    found
}

pub(super) fn of_down(cx: &PlanContext<'_>) -> Findings {
    let mut found = twins(cx);
    // The run's own deletions lock VMs and make them vanish. Each deletion checks its VM again.
    if cx.run.has_started {
        return found;
    }
    found.extend(cx.own.values().filter_map(|(vm, mark)| kept(vm, mark, true)));
    let may_be_ours = |vm: &&UnreadVm| vm.may_be(&cx.cluster.name, cx.options.pool.as_deref(), None);
    for vm in cx.datacenter.unread.iter().filter(may_be_ours) {
        let message =
            format!("VM {} may be one of this cluster's, and cannot be read on {}: {}", vm.id, vm.host, vm.failure);
        found.push(VM_UNKNOWN.finding(message).help(format!("bring the host back; {}", if_host_is_lost(vm))));
    }
    found
}

pub(crate) fn unknown_vm(node: &NodeSpec, vm: &UnreadVm, cluster: &str) -> Diagnostic {
    let (name, UnreadVm { id, host, failure, .. }) = (&node.name, vm);
    if vm.tagged_name(cluster).is_none() {
        let message = format!("the VM of {name} may be VM {id}, which cannot be read on {host}: {failure}");
        let help = "bring the host back; or set `pool` to a resource pool that does not have that VM";
        return VM_UNKNOWN.finding(message).help(help);
    }
    VM_UNKNOWN.finding(format!("VM {id} of {name} cannot be read on {host}: {failure}")).help(format!(
        "bring the host back, or set `maintenance: true` on {name} to go on without it; {}",
        if_host_is_lost(vm)
    ))
}

fn if_host_is_lost(UnreadVm { id, host, .. }: &UnreadVm) -> String {
    format!("if the host is lost for good, delete /etc/pve/nodes/{host}/qemu-server/{id}.conf on another host")
}

fn twins(cx: &PlanContext<'_>) -> Findings {
    let mut found = Findings::new();
    for (vm, mark) in cx.datacenter.vms_of(&cx.cluster.name) {
        if let Some((other, _)) = cx.own.get(mark.vm.as_str()).filter(|(other, _)| other.id != vm.id) {
            let message = format!("VM {} and VM {} are both marked as {}", vm.id, other.id, mark.vm);
            found.push(VM_TWIN.finding(message).help("delete one of them, or the `ichor:` line in its notes"));
        }
    }
    found
}

fn kept(vm: &Vm, mark: &Mark, is_whole: bool) -> Option<Diagnostic> {
    let (reason, help) =
        why_kept(&vm.options, mark, is_whole).or_else(|| why_kept(&vm.next_options, mark, is_whole))?;
    Some(VM_KEPT.finding(format!("{} {reason}", vm.title())).help(help))
}

fn macs(options: &Options) -> Vec<String> {
    let nics = options.iter().filter(|(key, _)| family(key) == "net");
    nics.filter_map(|(key, value)| Some(Properties::parse(key, value).get("macaddr")?.to_lowercase())).collect()
}

/// A restored backup has the node's UUID and MAC, and may be all that is left of it.
pub(super) fn copy_of(cx: &PlanContext<'_>, node: &NodeSpec, wanted: &Wanted) -> Option<Diagnostic> {
    let uuid = |options| property(options, "smbios1", "uuid").map(|uuid| uuid.to_lowercase());
    let own_macs = macs(&wanted.options);
    for other in &cx.datacenter.vms {
        let what = if uuid(&other.options) == uuid(&wanted.options) {
            "UUID"
        } else if macs(&other.options).iter().any(|mac| own_macs.contains(mac)) {
            "MAC address"
        } else {
            continue;
        };
        let title = other.title();
        let help = match &other.mark {
            Some(mark) if mark.cluster == cx.cluster.name && mark.vm == wanted.name && !other.is_template() => format!(
                "it is a copy of VM {}; to make it the node, change `vmid` in its notes to {}; otherwise delete it",
                mark.vmid, other.id
            ),
            None if other.options.get("name") == Some(&wanted.name) && !other.is_template() => {
                let mark = Mark {
                    vmid: other.id,
                    disks: wanted.data_disks.keys().cloned().collect(),
                    ..cx.new_mark(&wanted.name)
                };
                format!("if it is the node, and its notes were overwritten, add this line to them:\n  {}", mark.line())
            }
            _ => "change it in that VM; or set `uuid` and `link.mac` on the node".to_owned(),
        };
        let message = format!("{title} is not the VM of {}, but has the {what} that it needs", node.name);
        return Some(NAME_TAKEN.finding(message).help(help));
    }
    None
}

fn existing(cx: &PlanContext<'_>, node: &NodeSpec, wanted: &Wanted, vm: &Vm, mark: &Mark) -> Findings {
    let (name, request, mut found) = (&node.name, cx.run.request, Findings::new());
    let is_replaced = request.replace.contains(name);
    if is_replaced && !cx.run.has_started {
        found.extend(kept(vm, mark, !has_data_disks(vm)));
    }
    if !vm.has_system_disk()
        && let Some(volume) = property(&vm.options, SYSTEM_SLOT, "")
    {
        let message = format!("{} has lost its system disk, and {volume} is in its place", vm.title());
        let help = format!(
            "if that is the system disk, give it `serial={SYSTEM_SERIAL}`; otherwise move it off {SYSTEM_SLOT}"
        );
        found.push(VM_FIXED.finding(message).help(help));
    }
    // A new system disk is a new machine, which may differ in everything.
    let is_renewed = !vm.has_system_disk() || mark.new || (is_replaced && vm.power == Power::Stopped);
    let settings = [
        ("UUID", "smbios1", "uuid"),
        ("MAC address", "net0", "macaddr"),
        ("bridge", "net0", "bridge"),
        ("VLAN", "net0", "tag"),
        ("firmware", "bios", ""),
    ];
    for (what, key, part) in settings.into_iter().filter(|_| !is_renewed) {
        let [has, needs] =
            [&vm.options, &wanted.options].map(|it| property(it, key, part).unwrap_or_else(|| "none".to_owned()));
        if !has.eq_ignore_ascii_case(&needs) {
            found.push(VM_FIXED.finding(format!("the {what} of {name} cannot change, from {has} to {needs}")).help(format!(
                "revert the change, or make it in Proxmox too; or shut VM {} down, and run `ichor up --node {name} --replace {name}`; \
                 or, if the cluster never came up, start again with `ichor down`",
                vm.id
            )));
        }
    }
    // A node that runs is asked for its address. One that is off would come up with both.
    let is_moved = addresses_in(&vm.options).iter().any(|address| !addresses_in(&wanted.options).contains(address));
    if is_moved && vm.power == Power::Stopped && !is_renewed && !request.rebuild.contains(name) && !cx.run.has_started {
        let help =
            format!("revert the change and run `ichor up`; then make it again, with `ichor up --rebuild {name}`");
        found.push(VM_FIXED.finding(format!("the address of {name} cannot change while its VM is off")).help(help));
    }
    for (serial, size) in wanted.disks().filter(|(serial, _)| *serial != SYSTEM_SERIAL || !is_replaced) {
        let has = own_disk(&vm.options, serial).and_then(|drive| drive.size());
        if let Some(has) = has.filter(|has| has.bytes() > size.bytes() + ROUNDING.bytes()) {
            let finding = VM_FIXED.finding(format!("a disk of {name} cannot shrink, from {has} to {size}"));
            found.push(finding.help(format!("set it back to {has}")));
        }
    }
    found
}

fn uncreatable(cx: &PlanContext<'_>) -> Findings {
    if let Some(finding) = privileges::missing_to_create(cx) {
        return vec![finding];
    }
    let mut found = Findings::new();
    for node in cx.run.selected().filter(|node| cx.needs_system_disk(node)) {
        if let Some(pool) = cx.options.pool.as_ref().filter(|_| cx.datacenter.lacks_pool) {
            let finding = HOST_LACKS.finding(format!("Proxmox has no resource pool {pool}"));
            found.push(finding.help(format!("run `pveum pool add {pool}` on a host")));
        }
        if let Some(Image { source, .. }) = Image::of(cx.cluster, node)
            && matches!(source.location, ImageLocation::File { exists: false, .. })
        {
            let finding = IMAGE_MISSING.finding(format!("there is no file {source}"));
            found.push(finding.help("correct `image.source`, which is relative to the spec"));
        }
    }
    // Once the run has begun, a host that stops answering is waited for.
    if !cx.run.has_started || cx.datacenter.hosts.iter().all(|host| host.failure.is_none()) {
        found.extend(cx.placement().failures.iter().cloned());
    }
    found
}
