//! The KubeVirt infrastructure provider: a Service for each cluster, and a VirtualMachine for each machine.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::conditions::Conditions;
use super::workload::{Pace, Workload};
use super::{
    CLUSTER_NAME, ClusterApi, KUBEVIRT_CLUSTER, KUBEVIRT_MACHINE, MACHINE_TEMPLATE, admission, follow, hold,
    is_control_plane, is_paused, owner, secret_text, tolerate,
};
use crate::handle::Node;
use crate::host::api::{
    Api, DATA_VOLUME, Resource, SECRET, SERVICE, VM, VMI, is_deleting, items, name, namespace, text,
};
use crate::host::{Admit, Controller};

const CLUSTER_FINALIZER: &str = "kubevirtcluster.infrastructure.cluster.x-k8s.io";
const MACHINE_FINALIZER: &str = "kubevirtmachine.infrastructure.cluster.x-k8s.io";
const ROLE: &str = "cluster.x-k8s.io/role";
const BALANCED: &str = "LoadBalancerAvailable";
const PROVISIONED: &str = "VMProvisioned";

pub(super) struct Provider {
    release: ClusterApi,
    has_kubevirt: bool,
    infra: Option<Arc<Api>>,
    pace: Pace,
}

impl Controller for Provider {
    fn watches(&self) -> Vec<Resource> {
        [SERVICE].into_iter().chain([VM, VMI, DATA_VOLUME].into_iter().filter(|_| self.has_kubevirt)).collect()
    }

    fn admission(&self) -> Vec<(Resource, Admit)> {
        vec![(MACHINE_TEMPLATE, admission::immutable)]
    }

    fn reconcile<'a>(&'a mut self, api: &'a Api, _: &'a [Node]) -> BoxFuture<'a, Result<()>> {
        let pass = async move {
            for object in api.all(KUBEVIRT_CLUSTER) {
                tolerate(self.cluster(api, &object).await)?;
            }
            for object in api.all(KUBEVIRT_MACHINE) {
                tolerate(self.machine(api, &object).await)?;
            }
            Ok(())
        };
        pass.boxed()
    }
}

impl Provider {
    pub(super) fn new(release: ClusterApi, has_kubevirt: bool, infra: Option<Arc<Api>>) -> Self {
        Self { release, has_kubevirt, infra, pace: Pace::default() }
    }

    /// `Some(None)` for this very cluster, and `None` where the Secret does not lead anywhere.
    fn host(&self, api: &Api, infrastructure: &Value) -> Option<Option<Arc<Api>>> {
        let Some(secret) = infrastructure["spec"].get("infraClusterSecretRef") else { return Some(None) };
        let within = secret["namespace"].as_str().unwrap_or(namespace(infrastructure));
        secret_text(api, within, text(&secret["name"]), "kubeconfig").and(self.infra.clone()).map(Some)
    }

    async fn cluster(&self, api: &Api, object: &Value) -> Result<()> {
        let Some(cluster) = owner(api, self.release.clusters(), object).filter(|it| !is_paused(it)) else {
            return Ok(());
        };
        let Some(host) = self.host(api, object) else { return Ok(()) };
        let (host, template) = (host.as_deref().unwrap_or(api), &object["spec"]["controlPlaneServiceTemplate"]);
        let (own, within) =
            (format!("{}-lb", name(&cluster)), template["metadata"]["namespace"].as_str().unwrap_or(namespace(object)));
        let service = host.find(SERVICE, within, &own);
        if is_deleting(object) {
            if let Some(service) = service {
                host.delete(SERVICE, &service).await?;
            }
            return Ok(api.finalize(KUBEVIRT_CLUSTER, object, CLUSTER_FINALIZER).await?);
        }
        let mut object = hold(api, KUBEVIRT_CLUSTER, object, CLUSTER_FINALIZER).await?;
        let kind = template["spec"]["type"].as_str().unwrap_or("ClusterIP");
        let service = match service {
            Some(service) => service,
            None => {
                let metadata = json!({"name": own, "namespace": within, "labels": {CLUSTER_NAME: name(&cluster)}});
                let selector = json!({ROLE: "control-plane", CLUSTER_NAME: name(&cluster)});
                let spec = json!({"type": kind, "selector": selector, "ports": [{"port": 6443}]});
                host.create(SERVICE, json!({"metadata": metadata, "spec": spec})).await?
            }
        };
        let address = if kind == "LoadBalancer" {
            &service["status"]["loadBalancer"]["ingress"][0]["ip"]
        } else {
            &service["spec"]["clusterIP"]
        };
        let is_set = |object: &Value| !text(&object["spec"]["controlPlaneEndpoint"]["host"]).is_empty();
        if !is_set(&object) && address.is_string() {
            let endpoint = json!({"spec": {"controlPlaneEndpoint": {"host": address, "port": 6443}}});
            object = api.patch(KUBEVIRT_CLUSTER, &object, endpoint).await?;
        }
        let mut conditions = Conditions::of(&object);
        match is_set(&object) {
            true => conditions.met(BALANCED),
            false => conditions.unmet(
                BALANCED,
                "Warning",
                "LoadBalancerProvisioningFailed",
                "the load balancer external IP is not ready yet",
            ),
        }
        conditions.summarize(&[BALANCED]);
        let status = json!({"ready": is_set(&object), "conditions": conditions.json()});
        Ok(api.set_status(KUBEVIRT_CLUSTER, &object, status).await.map(drop)?)
    }

    async fn machine(&mut self, api: &Api, object: &Value) -> Result<()> {
        let Some(machine) = owner(api, self.release.machines(), object) else { return Ok(()) };
        let Some(cluster) = self.release.cluster_of(api, &machine).filter(|it| !is_paused(it)) else { return Ok(()) };
        let infrastructure = follow(api, KUBEVIRT_CLUSTER, &cluster, &cluster["spec"]["infrastructureRef"]);
        let Some(host) = infrastructure.and_then(|it| self.host(api, &it)) else { return Ok(()) };
        let host = host.as_deref().unwrap_or(api);
        let within =
            object["spec"]["virtualMachineTemplate"]["metadata"]["namespace"].as_str().unwrap_or(namespace(object));
        let data = text(&machine["spec"]["bootstrap"]["dataSecretName"]);
        let user_data = format!("{data}-userdata");
        if is_deleting(object) {
            // It does not wait for them to go.
            for (resource, own) in [(SECRET, user_data.as_str()), (VM, name(object))] {
                if let Some(found) = host.find(resource, within, own) {
                    host.delete(resource, &found).await?;
                }
            }
            return Ok(api.finalize(KUBEVIRT_MACHINE, object, MACHINE_FINALIZER).await?);
        }
        let mut object = hold(api, KUBEVIRT_MACHINE, object, MACHINE_FINALIZER).await?;
        let (mut conditions, mut status) = (Conditions::of(&object), json!({"ready": false}));
        match (secret_text(api, namespace(&machine), data, "value"), host.find(VM, within, name(&object))) {
            _ if !self.release.has_infrastructure(&cluster) => {
                conditions.either(PROVISIONED, false, "WaitingForClusterInfrastructure")
            }
            (None, _) => conditions.either(PROVISIONED, false, "WaitingForBootstrapData"),
            (Some(_), None)
                if conditions.has(PROVISIONED) && !self.pace.allows(&object, Duration::from_millis(500)) => {}
            (Some(config), None) => {
                if host.find(SECRET, within, &user_data).is_none() {
                    let metadata =
                        json!({"name": user_data, "namespace": within, "labels": {CLUSTER_NAME: name(&cluster)}});
                    host.create(SECRET, json!({"metadata": metadata, "stringData": {"userdata": config}})).await?;
                }
                match host.create(VM, virtual_machine(&object, &machine, within, &user_data)).await {
                    Err(refusal) if matches!(refusal.code, 400 | 403 | 404 | 422) => {
                        conditions.unmet(
                            PROVISIONED,
                            "Error",
                            "VMCreateFailed",
                            &format!("Failed vm creation: {}", refusal.message),
                        );
                    }
                    other => drop(other?),
                }
            }
            (Some(_), Some(vm)) => match host
                .find(VMI, within, name(&vm))
                .filter(|it| Conditions::of(it).is_met("Ready"))
            {
                None => {
                    let (reason, message) = hindrance(host, &vm);
                    conditions.unmet(PROVISIONED, "Info", reason, &message);
                }
                Some(instance) => {
                    conditions.met(PROVISIONED);
                    if let Some(address) = instance["status"]["interfaces"][0]["ipAddress"].as_str() {
                        let id = format!("kubevirt://{}", name(&object));
                        object = api.patch(KUBEVIRT_MACHINE, &object, json!({"spec": {"providerID": id}})).await?;
                        let own = name(&object);
                        let addresses =
                            [("Hostname", own), ("InternalIP", address), ("ExternalIP", address), ("InternalDNS", own)];
                        status = json!({"ready": true, "addresses": addresses.map(|(kind, it)| json!({"type": kind, "address": it}))});
                        let is_due = object["status"]["ready"] == true && object["status"]["nodeupdated"] != true;
                        if is_due
                            && self.pace.allows(&object, Duration::from_millis(300))
                            && mark_node(api, &cluster, own, &id).await
                        {
                            status["nodeupdated"] = json!(true);
                        }
                    }
                }
            },
        }
        conditions.summarize(&[PROVISIONED]);
        status["conditions"] = conditions.json();
        Ok(api.set_status(KUBEVIRT_MACHINE, &object, status).await.map(drop)?)
    }
}

/// Only a Node of the KubevirtMachine's own name gets the provider ID.
async fn mark_node(api: &Api, cluster: &Value, own: &str, id: &str) -> bool {
    let work = async {
        let control_plane = follow(api, super::TALOS_CONTROL_PLANE, cluster, &cluster["spec"]["controlPlaneRef"]);
        control_plane.filter(|it| it["status"]["initialized"] == true)?;
        let workload = Workload::open(api, cluster).await.ok()?;
        let mut node = workload.nodes().await.ok()?.into_iter().find(|node| name(node) == own)?;
        node["spec"]["providerID"] = json!(id);
        workload.update_node(&node).await.ok()
    };
    work.await.is_some()
}

/// Its disks get its name in front, and the config goes last, on a config drive.
fn virtual_machine(object: &Value, machine: &Value, within: &str, user_data: &str) -> Value {
    let (own, mut vm) = (name(object), object["spec"]["virtualMachineTemplate"].clone());
    (vm["metadata"]["name"], vm["metadata"]["namespace"]) = (json!(own), json!(within));
    let role = if is_control_plane(machine) { "control-plane" } else { "worker" };
    for (key, value) in
        [("kubevirt.io/vm", own), ("name", own), (ROLE, role), (CLUSTER_NAME, text(&machine["spec"]["clusterName"]))]
    {
        vm["metadata"]["labels"][key] = json!(value);
        vm["spec"]["template"]["metadata"]["labels"][key] = json!(value);
    }
    let disks: Vec<Value> = items(&vm["spec"]["dataVolumeTemplates"]).iter().map(|disk| json!(name(disk))).collect();
    let prefix = |name: &mut Value| *name = json!(format!("{own}-{}", text(name)));
    let templates = vm["spec"].get_mut("dataVolumeTemplates").and_then(Value::as_array_mut).into_iter().flatten();
    templates.for_each(|disk| prefix(&mut disk["metadata"]["name"]));
    let spec = &mut vm["spec"]["template"]["spec"];
    let used = spec["volumes"].as_array_mut().into_iter().flatten().filter_map(|it| match it.get("dataVolume") {
        Some(_) => it.pointer_mut("/dataVolume/name"),
        None => it.pointer_mut("/persistentVolumeClaim/claimName"),
    });
    used.filter(|name| disks.contains(name)).for_each(prefix);
    let append = |list: &mut Value, item| *list = items(list).iter().cloned().chain([item]).collect();
    append(
        &mut spec["volumes"],
        json!({"name": "cloudinitvolume", "cloudInitConfigDrive": {"secretRef": {"name": user_data}}}),
    );
    append(&mut spec["domain"]["devices"]["disks"], json!({"name": "cloudinitvolume", "disk": {"bus": "virtio"}}));
    vm
}

fn hindrance(host: &Api, vm: &Value) -> (&'static str, String) {
    if let Some(found) = items(&vm["status"]["conditions"]).iter().find(|it| it["reason"] == "Unschedulable") {
        return ("Unschedulable", text(&found["message"]).to_owned());
    }
    let disks = items(&vm["spec"]["dataVolumeTemplates"]).iter();
    let mut disks = disks.filter_map(|disk| host.find(DATA_VOLUME, namespace(vm), name(disk)));
    let Some(disk) = disks.find(|disk| disk["status"]["phase"] != "Succeeded") else {
        return ("VMNotReady", format!("VM is not ready: {}", text(&vm["status"]["printableStatus"])));
    };
    let (own, phase) = (name(&disk), text(&disk["status"]["phase"]));
    let stopped =
        items(&disk["status"]["conditions"]).iter().find(|it| it["type"] == "Running" && it["status"] == "False");
    match (phase, stopped) {
        ("Pending", _) => ("DVPending", format!("DataVolume {own} is not ready; Phase: {phase}")),
        (_, Some(found)) => {
            ("DVNotReady", format!("DataVolume {own} import is not running: {}", text(&found["message"])))
        }
        _ => ("DVNotReady", format!("DataVolume {own} is not ready; Phase: {phase}")),
    }
}
