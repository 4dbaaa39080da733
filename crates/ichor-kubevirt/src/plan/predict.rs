//! What the namespace and the nodes look like once an operation has gone well, and the host has done its part.

use std::sync::Arc;

use ichor_planner::provider::{Boot, booted, booted_from_disk};
use ichor_planner::{Desired, Observed, Time};
use ichor_spec::NodeSpec;
use serde_json::json;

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
        Operation::CreateNamespace { namespace: object, .. } | Operation::ApplySecret { secret: object, .. } => {
            inventory.put(object.clone());
        }
        Operation::ApplyService { service, .. } => {
            let mut service = service.clone();
            let given = inventory.service().map(|live| live["spec"]["clusterIPs"].clone());
            service["spec"]["clusterIPs"] = given.unwrap_or_else(|| json!([TO_BE_GIVEN]));
            if service["spec"]["type"] == "LoadBalancer" {
                service["status"] = json!({"loadBalancer": {"ingress": [{"hostname": TO_BE_GIVEN}]}});
            }
            inventory.put(service);
        }
        Operation::ImportImage { image, .. } => {
            let mut image = image.clone();
            image["status"] = json!({"phase": "Succeeded"});
            inventory.put(image);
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
        Operation::Delete { object } => {
            inventory.take(object);
            let claims: Vec<Manifest> = inventory.claims_of_deleted_images().cloned().collect();
            claims.iter().for_each(|claim| inventory.take(claim));
        }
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

fn start(inventory: &mut NamespaceInventory, machine: &Manifest) {
    let template = &machine["spec"]["template"];
    let mut instance = Manifest(template.clone());
    instance["kind"] = json!("VirtualMachineInstance");
    instance["metadata"]["name"] = json!(machine.name());
    instance["status"] = json!({"phase": "Running"});
    inventory.put(instance);
    inventory.put(machine.clone());
}
