//! Which host each new VM goes to.

use std::collections::BTreeMap;

use ichor_planner::rules::HOST_LACKS;
use ichor_spec::{Cluster, NodeSpec};
use ichor_talos_config::Role;
use ichor_yaml::{Diagnostic, Findings, closest};

use super::{Datacenter, Host, Lookup, PlanContext, Power};
use crate::rules::ONE_HOST_HAS_QUORUM;
use crate::vm::{Image, Wanted, own_disk};

#[derive(Default)]
pub(super) struct Placement<'a> {
    /// By the VM's name, for every node whose VM exists or can be created.
    pub(super) hosts: BTreeMap<&'a str, &'a Host>,
    /// Why a selected node has no host.
    pub(super) failures: Findings,
}

/// What the cluster has put on one host.
#[derive(Clone, Copy, Default)]
struct Load {
    control_planes: usize,
    vms: usize,
    memory: u64,
    /// The memory of the VMs that do not run yet, which the host still counts as free.
    memory_to_come: u64,
}

/// A VM goes to the first host in this order: the fields compare from first to last, and `false` comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Preference {
    is_too_small: bool,
    /// Zero for a worker.
    control_planes: usize,
    lacks_free_memory: bool,
    vms: usize,
}

pub(super) fn place<'a>(cx: &PlanContext<'a>) -> Placement<'a> {
    let mut placement = Placement::default();
    let mut loads: BTreeMap<&str, Load> = BTreeMap::new();
    let mut nodes: Vec<&NodeSpec> = cx.cluster.nodes.iter().collect();
    nodes.sort_by_cached_key(|node| (current_host(cx, node).is_none(), node.role != Role::ControlPlane));
    for node in nodes {
        let Some(vm) = &node.vm else { continue };
        let is_selected = cx.run.request.selects(node);
        let host = match current_host(cx, node) {
            Some(host) if is_selected && (cx.needs_system_disk(node) || cx.changes_hardware(node)) => {
                lack(cx, host, node).map_or(Ok(host), Err)
            }
            Some(host) => Ok(host),
            None if is_selected && cx.needs_system_disk(node) => choose(cx, node, &loads),
            None => continue,
        };
        match host {
            Ok(host) => {
                let is_running = matches!(cx.vm_of(node), Lookup::Found(found, _) if found.power != Power::Stopped);
                let load = loads.entry(&host.name).or_default();
                load.vms += 1;
                load.control_planes += usize::from(node.role == Role::ControlPlane);
                load.memory += vm.memory.bytes();
                load.memory_to_come += if is_running { 0 } else { vm.memory.bytes() };
                placement.hosts.insert(&vm.name, host);
            }
            Err(finding) => placement.failures.push(finding),
        }
    }
    placement
}

fn current_host<'a>(cx: &PlanContext<'a>, node: &NodeSpec) -> Option<&'a Host> {
    let name = match cx.vm_of(node) {
        Lookup::Found(vm, _) => &vm.host,
        Lookup::Unknown(vm) => &vm.host,
        Lookup::Absent => cx.datacenter.creating.get(&node.vm.as_ref()?.name)?,
    };
    cx.datacenter.host(name)
}

/// The names of the hosts that the spec allows the node. If it is empty, all.
pub(super) fn allowed<'a>(cx: &'a PlanContext<'_>, node: &'a NodeSpec) -> &'a [String] {
    node.vm.as_ref().map(|vm| &vm.hosts).filter(|hosts| !hosts.is_empty()).unwrap_or(&cx.options.hosts)
}

pub(super) fn allows(cx: &PlanContext<'_>, node: &NodeSpec, host: &str) -> bool {
    let allowed = allowed(cx, node);
    allowed.is_empty() || allowed.iter().any(|name| name == host)
}

fn choose<'a>(cx: &PlanContext<'a>, node: &'a NodeSpec, loads: &BTreeMap<&str, Load>) -> Result<&'a Host, Diagnostic> {
    let (all, allowed) = (&cx.datacenter.hosts, allowed(cx, node));
    if let Some(name) = allowed.iter().find(|name| cx.datacenter.host(name).is_none()) {
        let help = choices("host", name, all.iter().map(|host| host.name.as_str()));
        return Err(HOST_LACKS.finding(format!("Proxmox has no host {name}")).help(help));
    }
    let (cpus, memory) = node.vm.as_ref().map_or((0, 0), |vm| (u64::from(vm.cpus), vm.memory.bytes()));
    let preference = |host: &&Host| {
        let load = loads.get(host.name.as_str()).copied().unwrap_or_default();
        Preference {
            is_too_small: host.capacity.is_some_and(|has| has.cpus < cpus || has.memory.bytes() < load.memory + memory),
            control_planes: if node.role == Role::ControlPlane { load.control_planes } else { 0 },
            lacks_free_memory: host.capacity.is_some_and(|has| has.free_memory.bytes() < load.memory_to_come + memory),
            vms: load.vms,
        }
    };
    let candidates = || all.iter().filter(|host| allows(cx, node, &host.name));
    let best = candidates().filter(|host| lack(cx, host, node).is_none()).min_by_key(preference);
    // A host that answers has the more useful reason.
    let reason = || lack(cx, candidates().min_by_key(|host| host.failure.is_some())?, node);
    best.ok_or_else(|| {
        reason().unwrap_or_else(|| HOST_LACKS.finding("Proxmox lists no host").help("check `pvecm status`"))
    })
}

/// Why the host cannot take the node's VM.
pub(super) fn lack(cx: &PlanContext<'_>, host: &Host, node: &NodeSpec) -> Option<Diagnostic> {
    let (name, wanted, image) = (&host.name, Wanted::of(cx.cluster, node)?, Image::of(cx.cluster, node)?);
    let lacks = |message: String, help: String| Some(HOST_LACKS.finding(message).help(help));
    if let Some(failure) = &host.failure {
        return lacks(
            format!("the host {name} does not answer: {failure}"),
            "bring it back, or change `hosts`".to_owned(),
        );
    }
    let is_new = cx.needs_system_disk(node);
    let gets_disk = match cx.vm_of(node) {
        Lookup::Found(vm, _) => wanted.disks().any(|(serial, _)| own_disk(&vm.options, serial).is_none()),
        Lookup::Unknown(_) | Lookup::Absent => is_new,
    };
    let for_disks = gets_disk.then_some(("storage", &wanted.storage, "images"));
    for (key, id, content) in
        for_disks.into_iter().chain(is_new.then_some(("imageStorage", &image.storage, image.content())))
    {
        let Some(storage) = host.storage(id) else {
            let help = choices(&format!("`{key}`"), id, host.storages.iter().map(|storage| storage.name.as_str()));
            return lacks(format!("the host {name} has no storage {id}"), help);
        };
        if !storage.is_active {
            return lacks(
                format!("the storage {id} is not active on {name}"),
                "`pvesm status` there shows why".to_owned(),
            );
        }
        if !storage.content.iter().any(|own| own == content) {
            let holds_files = ["dir", "nfs", "cifs", "cephfs", "btrfs", "glusterfs"].contains(&storage.kind.as_str());
            let help = if holds_files || (content == "images" && storage.kind != "pbs") {
                let all: Vec<&str> = storage.content.iter().map(String::as_str).chain([content]).collect();
                format!("run `pvesm set {id} --content {}` on the host, or change `{key}`", all.join(","))
            } else {
                format!("set `{key}` to another storage; one of the type {} cannot hold that", storage.kind)
            };
            return lacks(format!("the storage {id} does not allow the content type `{content}`"), help);
        }
    }
    let (bridge, _) = wanted.bridges().find(|(bridge, _)| host.bridges.iter().all(|own| own.name != *bridge))?;
    let help = choices("`bridge`", &bridge, host.bridges.iter().map(|own| own.name.as_str()));
    lacks(format!("the host {name} has no bridge {bridge}"), help)
}

fn choices<'a>(what: &str, written: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    let all = known.clone().collect::<Vec<_>>().join(", ");
    match closest(written, known) {
        Some(near) => format!("correct the {what}: did you mean `{near}`?"),
        None if all.is_empty() => format!("correct the {what}"),
        None => format!("correct the {what}; the token sees {all}"),
    }
}

/// The warning for a host whose loss would cost etcd its quorum. With only one host, there is no choice.
pub(crate) fn shared_host(
    cluster: &Cluster,
    datacenter: &Datacenter,
    host_of: impl Fn(&str) -> Option<String>,
) -> Option<Diagnostic> {
    let hosts: Vec<String> = cluster.control_planes().filter_map(|node| host_of(&node.vm.as_ref()?.name)).collect();
    let all = cluster.control_planes().count();
    let (count, host) = hosts.iter().map(|host| (hosts.iter().filter(|other| *other == host).count(), host)).max()?;
    (all >= 3 && 2 * count > all && datacenter.hosts.len() > 1).then(|| {
        ONE_HOST_HAS_QUORUM
            .finding(format!("the host {host} has {count} of the {all} control plane nodes"))
            .help("migrate one of their VMs to another host, with `qm migrate VMID HOST --online --with-local-disks`")
    })
}
