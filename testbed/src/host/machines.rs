//! A stand-in for KubeVirt's VirtualMachine controller: disks from templates, one instance, and a status.

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::api::{Api, CLAIM, DATA_VOLUME, Resource, VM, VMI, condition, is_deleting, items, name, namespace, text};
use super::{Admit, Controller, admission};
use crate::handle::Node;

pub(super) struct Machines;

impl Controller for Machines {
    fn watches(&self) -> Vec<Resource> {
        vec![VM, VMI, DATA_VOLUME, CLAIM]
    }

    fn admission(&self) -> Vec<(Resource, Admit)> {
        vec![(VM, admission::machine), (VMI, admission::instance)]
    }

    fn reconcile<'a>(&'a mut self, api: &'a Api, _: &'a [Node]) -> BoxFuture<'a, Result<()>> {
        let pass = async move {
            for machine in api.all(VM) {
                reconcile(api, &machine).await?;
            }
            Ok(())
        };
        pass.boxed()
    }
}

async fn reconcile(api: &Api, machine: &Value) -> Result<()> {
    let (spec, within) = (&machine["spec"], namespace(machine));
    let mut instance = api.find(VMI, within, name(machine));
    let runs = spec["running"] == true || ["Always", "RerunOnFailure", "Once"].contains(&text(&spec["runStrategy"]));
    let is_over = |it: &&Value| !runs || is_deleting(machine) || it["status"]["phase"] == "Succeeded";
    if let Some(instance) = instance.as_ref().filter(is_over) {
        api.delete(VMI, instance).await?;
    }
    if is_deleting(machine) && instance.is_none() {
        return Ok(api.finalize(VM, machine, admission::VM_FINALIZER).await?);
    }
    let templates = items(&spec["dataVolumeTemplates"]).iter().filter(|_| !is_deleting(machine));
    for template in templates.filter(|template| api.find(DATA_VOLUME, within, name(template)).is_none()) {
        api.create(DATA_VOLUME, owned(machine, name(template), template)).await?;
    }
    let disks = disk_trouble(api, within, &spec["template"]["spec"]);
    let mut conditions = Vec::new();
    // Only a failure starts such a machine again, and no stand-in fails.
    let is_spent = spec["runStrategy"] == "RerunOnFailure" && machine["status"]["runStrategy"] == spec["runStrategy"];
    if runs && !is_spent && instance.is_none() && matches!(disks, None | Some("WaitingForVolumeBinding")) {
        match api.create(VMI, owned(machine, name(machine), &spec["template"])).await {
            Ok(made) => instance = Some(made),
            Err(refusal) if refusal.code == 422 => {
                conditions.push(condition("Failure", true, "FailedCreate", &refusal.message))
            }
            Err(refusal) => return Err(refusal.into()),
        }
    }
    let status = instance.as_ref().map_or(&Value::Null, |instance| &instance["status"]);
    conditions.extend(items(&status["conditions"]).iter().cloned());
    if instance.is_none() {
        conditions.push(condition("Ready", false, "VMINotExists", "VMI does not exist"));
    }
    let printable = match &instance {
        _ if is_deleting(machine) => "Terminating",
        Some(instance) if is_deleting(instance) => "Stopping",
        Some(_) if status["phase"] == "Running" => "Running",
        _ if conditions.iter().any(|it| it["reason"] == "Unschedulable") => "ErrorUnschedulable",
        Some(_) => disks.unwrap_or("Starting"),
        None => disks.filter(|_| runs).unwrap_or("Stopped"),
    };
    let ready = printable == "Running";
    let mut status =
        json!({"printableStatus": printable, "created": instance.is_some(), "ready": ready, "conditions": conditions});
    if instance.is_some() || machine["status"]["runStrategy"].is_string() {
        status["runStrategy"] = spec["runStrategy"].clone();
    }
    api.set_status(VM, machine, status).await?;
    Ok(())
}

fn owned(machine: &Value, name: &str, template: &Value) -> Value {
    let mut metadata = json!({"name": name, "namespace": namespace(machine), "ownerReferences": VM.owning(machine)});
    for key in ["labels", "annotations"] {
        metadata[key] = template["metadata"].get(key).cloned().unwrap_or_else(|| json!({}));
    }
    json!({"metadata": metadata, "spec": template["spec"]})
}

/// The `printableStatus` of a machine with this spec, if one of its disks is not ready.
pub(super) fn disk_trouble(api: &Api, within: &str, spec: &Value) -> Option<&'static str> {
    let trouble = |volume: &Value| {
        if let Some(claim) = volume["persistentVolumeClaim"]["claimName"].as_str() {
            return api.find(CLAIM, within, claim).is_none().then_some("ErrorPvcNotFound");
        }
        let Some(found) = api.find(DATA_VOLUME, within, volume["dataVolume"]["name"].as_str()?) else {
            return Some("ErrorDataVolumeNotFound");
        };
        match text(&found["status"]["phase"]) {
            "Succeeded" => None,
            "WaitForFirstConsumer" | "PendingPopulation" => Some("WaitingForVolumeBinding"),
            _ if items(&found["status"]["conditions"]).iter().any(|it| it["reason"] == "Error") => {
                Some("DataVolumeError")
            }
            _ => Some("Provisioning"),
        }
    };
    items(&spec["volumes"]).iter().filter_map(trouble).min_by_key(|status| *status == "WaitingForVolumeBinding")
}
