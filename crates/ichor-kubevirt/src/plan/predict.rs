//! What the namespace and the nodes look like once an operation has gone well, and the host has done its part.

use std::sync::Arc;

use ichor_planner::provider::{Boot, booted, booted_from_disk};
use ichor_planner::{Desired, Observed, Time};
use ichor_spec::NodeSpec;
use serde_json::json;

use super::inventory::is_bound_to_go;
use super::{NamespaceInventory, Operation};
use crate::config::{Manifest, quantity};

/// A placeholder in a plan for an address that the host has yet to assign.
const TO_BE_GIVEN: &str = "address-of-the-service";

pub(super) fn after(
    mut inventory: NamespaceInventory,
    desired: &Desired,
    observed: &mut Observed,
    node: Option<&NodeSpec>,
    operation: &Operation,
    now: Time,
) {
    match operation {
        Operation::CreateNamespace { namespace: object, .. }
        | Operation::ApplySecret { secret: object, .. }
        | Operation::ImportImage { image: object, .. } => inventory.put(object.clone()),
        Operation::ApplyService { service, .. } => {
            let mut service = service.clone();
            let given = inventory.service().map(|live| live["spec"]["clusterIPs"].clone());
            service["spec"]["clusterIPs"] = given.unwrap_or_else(|| json!([TO_BE_GIVEN]));
            inventory.put(balanced(service));
        }
        Operation::CreateMachine { secret, machine, .. } => {
            inventory.put(secret.clone());
            start(&mut inventory, machine);
        }
        Operation::UpdateMachine { machine, .. } => start(&mut inventory, machine),
        Operation::DeleteMachine { parts, kept_disks } => {
            let machine = parts.iter().find_map(|part| part.label(crate::config::NODE_LABEL)).unwrap_or_default();
            let all: Vec<Manifest> = inventory.parts_of(machine).into_iter().cloned().collect();
            for mut part in all {
                inventory.take(&part);
                if kept_disks.iter().any(|name| name == part.name()) {
                    part["metadata"]["ownerReferences"] = json!([]);
                    inventory.put(part);
                }
            }
        }
        Operation::StopMachine { machine } => {
            let mut machine = machine.clone();
            machine["spec"]["runStrategy"] = json!("Halted");
            inventory.put(machine);
            node.into_iter().for_each(|node| ichor_planner::provider::powered_off(observed, &node.address, now));
        }
        Operation::GrowDisk { claim, request, .. } => {
            let mut claim = claim.clone();
            claim["spec"]["resources"]["requests"]["storage"] = json!(quantity(*request));
            claim["status"]["capacity"]["storage"] = json!(quantity(*request));
            inventory.put(claim);
        }
        Operation::Delete { object } => inventory.take(object),
    }
    let inventory = Arc::new(inventory);
    observed.saw_provider(inventory.clone(), now);
    match (operation, node) {
        (Operation::CreateMachine { config, .. }, Some(node)) => {
            booted(desired, observed, node, Boot::First(Arc::clone(config)), now);
        }
        (Operation::UpdateMachine { machine, .. }, Some(node)) => {
            let first_config = super::machines::state(&inventory, machine.name()).first_config;
            booted_from_disk(desired, observed, node, first_config, now);
        }
        _ => {}
    }
}

/// The namespace once its deletions and imports have ended, and its load balancer has an address.
pub(super) fn settled(mut inventory: NamespaceInventory) -> NamespaceInventory {
    let mut gone: Vec<&Manifest> = inventory.images().chain(inventory.service()).collect();
    gone.retain(|object| object.is_deleting());
    for name in inventory.machine_names() {
        let leaves_disks = |machine: &Manifest| machine.items("/metadata/finalizers").iter().any(|it| it == "orphan");
        if inventory.own("VirtualMachine", name).is_none_or(|machine| machine.is_deleting() && !leaves_disks(machine)) {
            let parts = inventory.parts_of(name);
            // A disk that no VM owns stays, and so does the claim of the same name.
            let stays = |name: &str| inventory.own("DataVolume", name).is_some_and(|disk| !is_bound_to_go(disk));
            gone.extend(parts.into_iter().filter(|part| is_bound_to_go(part) && !stays(part.name())));
        }
    }
    for object in gone.into_iter().cloned().collect::<Vec<_>>() {
        inventory.take(&object);
    }
    for mut image in inventory.images().cloned().collect::<Vec<_>>() {
        image["status"] = json!({"phase": "Succeeded"});
        inventory.put(image);
    }
    // A running cluster may get the address back that its configs have, so no change is predicted for it.
    if let Some(service) = inventory.service().filter(|_| inventory.machine_names().is_empty()).cloned() {
        inventory.put(balanced(service));
    }
    inventory
}

fn balanced(mut service: Manifest) -> Manifest {
    if service["spec"]["type"] == "LoadBalancer" && service.items("/status/loadBalancer/ingress").is_empty() {
        service["status"] = json!({"loadBalancer": {"ingress": [{"hostname": TO_BE_GIVEN}]}});
    }
    service
}

fn start(inventory: &mut NamespaceInventory, machine: &Manifest) {
    let template = &machine["spec"]["template"];
    let mut instance = Manifest(template.clone());
    instance["kind"] = json!("VirtualMachineInstance");
    instance["metadata"]["name"] = json!(machine.name());
    instance["status"] = json!({"phase": "Running"});
    inventory.put(instance);
    inventory.put(machine.clone());
}
