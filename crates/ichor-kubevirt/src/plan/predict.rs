//! What the namespace and the nodes look like once an operation has gone well, and the host has done its part.

use std::sync::Arc;

use ichor_planner::provider::{Boot, booted, booted_from_disk};
use ichor_planner::{Desired, Observed, Time};
use ichor_spec::NodeSpec;
use serde_json::json;

use super::{Estate, Operation};
use crate::config::{Manifest, quantity};

/// Stands in a plan for an address that the host has yet to give.
const TO_BE_GIVEN: &str = "address-of-the-service";

pub(super) fn after(
    mut estate: Estate,
    desired: &Desired,
    observed: &mut Observed,
    node: Option<&NodeSpec>,
    operation: &Operation,
    now: Time,
) {
    match operation {
        Operation::CreateNamespace { namespace: object, .. } | Operation::ApplySecret { secret: object, .. } => {
            estate.put(object.clone());
        }
        Operation::ApplyService { service, .. } => {
            let mut service = service.clone();
            let given = estate.service().map(|live| live["spec"]["clusterIPs"].clone());
            service["spec"]["clusterIPs"] = given.unwrap_or_else(|| json!([TO_BE_GIVEN]));
            if service["spec"]["type"] == "LoadBalancer" {
                service["status"] = json!({"loadBalancer": {"ingress": [{"hostname": TO_BE_GIVEN}]}});
            }
            estate.put(service);
        }
        Operation::ImportImage { image, .. } => {
            let mut image = image.clone();
            image["status"] = json!({"phase": "Succeeded"});
            estate.put(image);
        }
        Operation::CreateMachine { secret, machine, .. } => {
            estate.put(secret.clone());
            start(&mut estate, machine);
        }
        Operation::UpdateMachine { machine, .. } => start(&mut estate, machine),
        Operation::DeleteMachine { parts, kept_disks } => {
            let machine = parts.iter().find_map(|part| part.label(crate::config::NODE_LABEL)).unwrap_or_default();
            let all: Vec<Manifest> = estate.parts_of(machine).into_iter().cloned().collect();
            for mut part in all {
                estate.take(&part);
                if kept_disks.iter().any(|name| name == part.name()) {
                    part["metadata"]["ownerReferences"] = json!([]);
                    estate.put(part);
                }
            }
        }
        Operation::GrowDisk { claim, request, .. } => {
            let mut claim = claim.clone();
            claim["spec"]["resources"]["requests"]["storage"] = json!(quantity(*request));
            claim["status"]["capacity"]["storage"] = json!(quantity(*request));
            estate.put(claim);
        }
        Operation::Delete { object } => estate.take(object),
    }
    let estate = Arc::new(estate);
    observed.saw_provider(estate.clone(), now);
    match (operation, node) {
        (Operation::CreateMachine { config, .. }, Some(node)) => {
            booted(desired, observed, node, Boot::First(Arc::clone(config)), now);
        }
        (Operation::UpdateMachine { machine, .. }, Some(node)) => {
            let first_config = super::machines::state(&estate, machine.name()).first_config;
            booted_from_disk(desired, observed, node, first_config, now);
        }
        _ => {}
    }
}

fn start(estate: &mut Estate, machine: &Manifest) {
    let template = &machine["spec"]["template"];
    let mut instance = Manifest(template.clone());
    instance["kind"] = json!("VirtualMachineInstance");
    instance["metadata"]["name"] = json!(machine.name());
    instance["status"] = json!({"phase": "Running"});
    estate.put(instance);
    estate.put(machine.clone());
}
