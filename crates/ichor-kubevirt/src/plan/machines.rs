//! Creating, starting and changing machines.

use std::sync::Arc;

use ichor_planner::provider::{FirstConfig, HowTo, MachineState, Work};
use ichor_planner::{Effect, ProviderOperation};
use ichor_spec::NodeSpec;
use ichor_talos_config::{ByteSize, Config};
use serde_json::Value;

use super::inventory::is_bound_to_go;
use super::{NamespaceInventory, Operation, PlanContext, is_running, shared};
use crate::config::{Manifest, Names, Objects, SHAPE_ANNOTATION};

pub(super) fn state(inventory: &NamespaceInventory, name: &str) -> MachineState {
    let has_system_disk = inventory.own("DataVolume", &Names::disk(name, None)).is_some();
    let Some(machine) = inventory.own("VirtualMachine", name) else {
        return MachineState { has_system_disk, ..MachineState::default() };
    };
    let first_config = match inventory.own("Secret", &Names::secret(name)) {
        None => FirstConfig::Missing,
        Some(secret) if secret.annotation(Objects::HOLDS_CONFIG) == Some("false") => FirstConfig::Erased,
        Some(_) => FirstConfig::Present,
    };
    let uuid = machine.text("/spec/template/spec/domain/firmware/uuid").map(str::to_owned);
    MachineState { uuid, exists: !machine.is_deleting(), has_system_disk, first_config }
}

pub(super) fn create(
    cx: &PlanContext<'_>,
    node: &NodeSpec,
    first_config: &dyn Fn() -> Arc<Config>,
    work: &mut Work,
) -> HowTo {
    let Some(vm) = &node.vm else { return HowTo::Done };
    if !shared::has_namespace(cx) {
        return HowTo::After("the namespace");
    }
    // What a deleted machine owned is about to be garbage-collected, and must not be mistaken for a disk with data.
    for part in cx.inventory.parts_of(&vm.name) {
        let stays = match part.kind() {
            "PersistentVolumeClaim" => cx.inventory.own("DataVolume", part.name()).is_some(),
            _ => !is_bound_to_go(part),
        };
        if !stays {
            return HowTo::Wait(format!("the old {part} to be deleted"));
        }
    }
    let has_disk = state(cx.inventory, &vm.name).has_system_disk;
    let has_image = has_disk || shared::image(cx, node, work);
    if !shared::is_prepared(cx) {
        return HowTo::After("the Service");
    }
    if !has_image {
        return HowTo::After("the image");
    }
    let config = first_config();
    let operation = Operation::CreateMachine {
        secret: cx.objects.secret(&vm.name, Some(&config)),
        machine: cx.wanted(node),
        config,
        is_blank: !has_disk,
        summary: format!(
            "cpus {}, memory {}, disk {}; in {}",
            vm.cpus,
            vm.memory,
            vm.disk,
            cx.inventory.host_info().place
        ),
    };
    HowTo::Do(operation.into())
}

pub(super) fn start(cx: &PlanContext<'_>, node: &NodeSpec) -> HowTo {
    let Some(machine) = cx.machine(node) else { return HowTo::Done };
    match update(cx, node, machine) {
        Some(operation) if operation.effect() == Effect::Restarts => HowTo::Done,
        Some(operation) => HowTo::Do(operation.into()),
        None => await_running(cx, machine).unwrap_or(HowTo::Done),
    }
}

pub(super) fn restart(cx: &PlanContext<'_>, node: &NodeSpec) -> HowTo {
    let Some(machine) = cx.machine(node).filter(|machine| !machine.is_deleting()) else { return HowTo::Done };
    // A node whose VM an interrupted run has told to stop may still answer, and look as if it were back.
    if let Some(wait) = await_running(cx, machine) {
        return wait;
    }
    match update(cx, node, machine) {
        Some(operation) if operation.effect() == Effect::Restarts => HowTo::Do(operation.into()),
        _ => HowTo::Done,
    }
}

pub(super) fn stop(cx: &PlanContext<'_>, node: &NodeSpec) -> HowTo {
    match cx.machine(node).filter(|machine| machine.text("/spec/runStrategy") != Some("Halted")) {
        Some(machine) => HowTo::Do(Operation::StopMachine { machine: machine.clone() }.into()),
        None => HowTo::Done,
    }
}

fn await_running(cx: &PlanContext<'_>, machine: &Manifest) -> Option<HowTo> {
    let why = cx.inventory.blocked_by(machine.name())?;
    Some(HowTo::Wait(format!("its VM to run ({why})")))
}

/// `None` if the machine is defined as it should be, and runs as it is defined.
fn update(cx: &PlanContext<'_>, node: &NodeSpec, live: &Manifest) -> Option<Operation> {
    let mut machine = cx.wanted(node);
    let shape = machine["spec"]["template"]["metadata"]["annotations"][SHAPE_ANNOTATION].as_str();
    let instance = cx.inventory.own("VirtualMachineInstance", live.name()).filter(|it| !it.is_deleting());
    let instance = instance.filter(|instance| instance.annotation(SHAPE_ANNOTATION) != shape);
    let is_defined = live.annotation(SHAPE_ANNOTATION) == machine.annotation(SHAPE_ANNOTATION);
    let is_halted = live.text("/spec/runStrategy") != machine.text("/spec/runStrategy");
    if is_defined && !is_halted && instance.is_none() {
        return None;
    }
    // A disk is created only once, so its template keeps its original source, whatever the spec says now.
    let disks = machine.pointer_mut("/spec/dataVolumeTemplates").and_then(Value::as_array_mut).into_iter().flatten();
    for disk in disks {
        let is_it = |made: &&Value| made["metadata"]["name"] == disk["metadata"]["name"];
        if let Some(made) = live.items("/spec/dataVolumeTemplates").iter().find(is_it) {
            disk["spec"] = made["spec"].clone();
        }
    }
    let runs = instance.map_or(&live["spec"]["template"]["spec"], |instance| &instance["spec"]);
    let mut changes = changes(runs, &machine["spec"]["template"]["spec"]);
    changes.extend(super::disks::change(instance, live, &machine));
    changes.extend(is_halted.then(|| "to run again".to_owned()));
    if changes.is_empty() {
        changes.push("its definition".to_owned());
    }
    let is_running = instance.is_some_and(is_running);
    Some(Operation::UpdateMachine { machine, instance: instance.cloned(), is_running, summary: changes.join(", ") })
}

pub(super) fn changes(old: &Value, new: &Value) -> Vec<String> {
    let shown = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    // KubeVirt's webhook normalises quantities: 4000000000 comes back as 4G.
    let amount = |value: &Value| shown(value).parse::<ByteSize>().map_err(|_| shown(value));
    let sized =
        [("cpus", "/domain/cpu/cores"), ("memory", "/domain/memory/guest")].into_iter().filter_map(|(what, at)| {
            let (old, new) = (old.pointer(at)?, new.pointer(at)?);
            (amount(old) != amount(new)).then(|| format!("{what} from {} to {}", shown(old), shown(new)))
        });
    let disks = |spec: &Value| -> Vec<String> {
        spec["volumes"].as_array().into_iter().flatten().map(|volume| shown(&volume["name"])).collect()
    };
    let (had, has) = (disks(old), disks(new));
    let added = has.iter().filter(|disk| !had.contains(disk)).map(|disk| format!("a new disk {disk}"));
    let removed = had.iter().filter(|disk| !has.contains(disk)).map(|disk| format!("detaching the disk {disk}"));
    sized.chain(added).chain(removed).collect()
}
