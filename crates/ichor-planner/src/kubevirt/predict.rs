//! What the namespace and the nodes look like once an operation has gone well, and the host has done its part.

use std::sync::Arc;

use ichor_spec::NodeSpec;
use ichor_spec::kubevirt::{Manifest, Names, Objects, quantity};
use serde_json::json;

use super::{Estate, Operation};
use crate::desired::Desired;
use crate::observed::{Holdings, Observed, Time};

/// Stands in a plan for an address that the host has yet to give.
const TO_BE_GIVEN: &str = "address-of-the-service";

pub(crate) fn after(
    desired: &Desired,
    observed: &mut Observed,
    node: Option<&NodeSpec>,
    operation: &Operation,
    now: Time,
) {
    let Holdings::KubeVirt(estate) = observed.holdings() else { return };
    let mut estate = Estate::clone(estate);
    let mut boots = None;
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
        Operation::CreateMachine { secret, machine, config, .. } => {
            estate.put(secret.clone());
            start(&mut estate, machine);
            boots = Some((Arc::clone(config), false));
        }
        Operation::UpdateMachine { machine, .. } => {
            start(&mut estate, machine);
            // A machine that was off cannot be asked, so it is taken to come back as the spec has it.
            boots = node.filter(|node| observed.machine_at(&node.address).is_none()).map(|node| {
                let secret = estate.own("Secret", &Names::secret(machine.name()));
                let config = crate::assess::first_config_behind(desired, node, None, estate.service_addresses());
                (Arc::new(config), secret.is_some_and(|it| it.annotation(Objects::HOLDS_CONFIG) == Some("false")))
            });
        }
        Operation::DeleteMachine { parts, kept_disks } => {
            let machine =
                parts.iter().find_map(|part| part.label(ichor_spec::kubevirt::NODE_LABEL)).unwrap_or_default();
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
    observed.saw_holdings(Ok(Holdings::KubeVirt(Arc::new(estate))), now);
    if let Some((node, (config, has_joined))) = node.zip(boots) {
        crate::libvirt::booted(desired, observed, node, (Some(config), has_joined), now);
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
