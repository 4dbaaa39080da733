//! Making machines, all at once, and changing them, one at a time.

use std::sync::Arc;

use ichor_spec::kubevirt::{Manifest, Names, Objects, SHAPE_ANNOTATION};
use ichor_spec::{NodeSpec, Vm};
use ichor_talos_config::{ByteSize, Config};
use serde_json::Value;

use super::estate::is_bound_to_go;
use super::{Operation, Site, is_running, shared};
use crate::decision::Decision;
use crate::locate::Found;
use crate::observed::Identity;
use crate::situation::Node;
use crate::step::Action;
use crate::subject::Subject;
use crate::up::{clears_way, kube_node, may_create, restart_unreachable};
use crate::wait::{Awaited, Blocker};

pub(super) fn decide(site: &Site<'_, '_>, was_founded: bool, has_service: bool, decision: &mut Decision) {
    let situation = site.situation;
    // A first config is erased only once its node has joined, so this holds even while no machine runs.
    let has_joined = |node: &Node<'_>| site.machine(node.spec).is_some_and(|it| holds_config(site, it) == Some(false));
    let was_founded = was_founded || situation.nodes.iter().any(has_joined);
    for node in situation.selected().filter(|node| !matches!(node.found, Found::Busy(_))) {
        let Some(vm) = &node.spec.vm else { continue };
        let last = node.last.filter(|last| matches!(last.step.action, Action::Provide(_)));
        let (seen_at, failure) = situation.observed.inventory_state();
        if last.and_then(|last| last.ended_at()).is_some_and(|ended| seen_at < ended) {
            let awaited = failure.map_or(Awaited::Inventory, |reason| Awaited::Provider(reason.to_owned()));
            decision.waits.push(crate::Wait { subject: node.subject(), ..situation.wait(None, awaited) });
            continue;
        }
        if situation.replaces_machine(node) && clears_way(situation, node, site.replacement(&vm.name), decision) {
            continue;
        }
        match site.machine(node.spec).filter(|machine| !machine.is_deleting()) {
            Some(machine) => existing(site, node, machine, was_founded, decision),
            None => absent(site, node, vm, (was_founded, has_service), decision),
        }
    }
}

fn holds_config(site: &Site<'_, '_>, machine: &Manifest) -> Option<bool> {
    let secret = site.estate.own("Secret", &Names::secret(machine.name()))?;
    Some(secret.annotation(Objects::HOLDS_CONFIG) != Some("false"))
}

fn first_config(site: &Site<'_, '_>, node: &NodeSpec) -> Config {
    let running = site.situation.control_planes().find_map(Node::member).map(|member| &*member.config);
    crate::assess::first_config_behind(site.situation.desired, node, running, site.estate.service_addresses())
}

fn absent(site: &Site<'_, '_>, node: &Node<'_>, vm: &Vm, state: (bool, bool), decision: &mut Decision) {
    let (situation, (was_founded, has_service)) = (site.situation, state);
    let has_disk = site.estate.own("DataVolume", &Names::disk(&vm.name, None)).is_some();
    // What a deleted machine owned is about to be collected, and must not be taken for a disk with data.
    let stays = |part: &&Manifest| match part.kind() {
        "PersistentVolumeClaim" => site.estate.own("DataVolume", part.name()).is_some(),
        _ => !is_bound_to_go(part),
    };
    if let Some(going) = site.estate.parts_of(&vm.name).into_iter().find(|part| !stays(part)) {
        return decision.waits.push(site.wait(node.subject(), format!("the old {going} to be deleted")));
    }
    let has_image = has_disk || shared::image(site, node.spec, decision);
    if !has_service || !has_image {
        let reason = Blocker::Resource(if has_service { "the image" } else { "the Service" });
        return decision.waits.push(situation.wait(Some(node), Awaited::Turn(reason)).behind_others());
    }
    let config = Arc::new(first_config(site, node.spec));
    let operation = Operation::CreateMachine {
        secret: site.objects.secret(&vm.name, Some(&config)),
        machine: site.wanted(node.spec),
        config,
        is_blank: !has_disk,
        summary: format!("cpus {}, memory {}, disk {}; in {}", vm.cpus, vm.memory, vm.disk, site.estate.survey().place),
    };
    let step = operation.step(node.subject());
    match may_create(situation, node, was_founded && !has_disk) {
        Err(refusal) => decision.object(refusal),
        Ok(Some(wait)) => decision.waits.push(wait.holding(step)),
        Ok(None) => {
            // So that a later run is as patient with its first boot as this one.
            decision.record.machines.insert(node.spec.name.to_string(), Identity::new(&vm.uuid, [vm.mac]));
            crate::retry::offer(situation, step, decision);
        }
    }
}

fn existing(site: &Site<'_, '_>, node: &Node<'_>, machine: &Manifest, was_founded: bool, decision: &mut Decision) {
    // After a reset, Talos reads its cloud-init disk again, and would rejoin with the config of the day it was made.
    let has_joined = node.member().is_some_and(|member| {
        member.runtime_up
            && (member.has_kubelet_certificate == Some(true) || kube_node(site.situation, member).is_some())
    });
    let holds = holds_config(site, machine);
    if holds.is_none() || (holds == Some(true) && has_joined) {
        let config = (!was_founded && !has_joined).then(|| first_config(site, node.spec));
        let secret = site.objects.secret(machine.name(), config.as_ref());
        let subject = Subject::Resource(format!("{} Secret", node.spec.name));
        site.offer(subject, Operation::ApplySecret { secret, is_new: holds.is_none() }, decision);
    }
    match (update(site, node, machine), site.estate.hindrance(machine.name())) {
        (Some(Operation::UpdateMachine { instance: Some(_), is_running: true, .. }), _) | (None, None) => {}
        (Some(operation), _) => site.offer(node.subject(), operation, decision),
        (None, Some(why)) => decision.waits.push(site.wait(node.subject(), format!("its VM to run ({why})"))),
    }
}

/// Restarts the VMs whose node does not answer. The others take their turn in the rollout.
pub(super) fn restart(site: &Site<'_, '_>, decision: &mut Decision) {
    for node in site.situation.selected() {
        if let Ok(Some(operation)) = restart_of(site, node) {
            restart_unreachable(site.situation, node, operation, decision);
        }
    }
}

/// The restart that a running machine needs, or what it has to wait for.
pub(super) fn restart_of(site: &Site<'_, '_>, node: &Node<'_>) -> Result<Option<crate::Operation>, Awaited> {
    let Some(machine) = site.machine(node.spec).filter(|machine| !machine.is_deleting()) else { return Ok(None) };
    // A node whose VM an interrupted run has told to stop may still answer, and look as if it were back.
    if let Some(why) = site.estate.hindrance(machine.name()) {
        return Err(Awaited::Resource(format!("its VM to run ({why})")));
    }
    let restart = update(site, node, machine).filter(|operation| operation.effect() == crate::Effect::Restarts);
    Ok(restart.map(crate::Operation::KubeVirt))
}

/// `None` if the machine is defined as it should be, and runs as it is defined.
fn update(site: &Site<'_, '_>, node: &Node<'_>, live: &Manifest) -> Option<Operation> {
    let mut machine = site.wanted(node.spec);
    let shape = machine["spec"]["template"]["metadata"]["annotations"][SHAPE_ANNOTATION].as_str();
    let instance = site.estate.own("VirtualMachineInstance", live.name()).filter(|it| !it.is_deleting());
    let instance = instance.filter(|instance| instance.annotation(SHAPE_ANNOTATION) != shape);
    let is_defined = live.annotation(SHAPE_ANNOTATION) == machine.annotation(SHAPE_ANNOTATION);
    let is_halted = live.text("/spec/runStrategy") != machine.text("/spec/runStrategy");
    if is_defined && !is_halted && instance.is_none() {
        return None;
    }
    // A disk is made once, so what it was made from stays, whatever the spec says today.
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
    if is_running && node.is_control_plane() && site.situation.control_planes().count() < 3 {
        changes.push("the Kubernetes API will be down meanwhile".to_owned());
    }
    Some(Operation::UpdateMachine {
        machine,
        instance: instance.cloned(),
        is_running,
        was_healthy: node.is_healthy(),
        summary: changes.join(", "),
    })
}

pub(super) fn changes(old: &Value, new: &Value) -> Vec<String> {
    let shown = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    // KubeVirt's webhook respells a quantity: 4000000000 comes back as 4G.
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
