//! Cluster API's own controller, and its part for Clusters.

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::conditions::Conditions;
use super::{
    CONFIG, CONFIG_TEMPLATE, ClusterApi, KUBEVIRT_CLUSTER, KUBEVIRT_MACHINE, MACHINE_TEMPLATE, TALOS_CONTROL_PLANE,
    admission, adopt, deployment, follow, hold, is_control_plane, is_paused, machine, tolerate,
};
use crate::handle::Node;
use crate::host::api::{Api, Resource, SECRET, is_deleting, name, namespace};
use crate::host::{Admit, Controller};

const FINALIZER: &str = "cluster.cluster.x-k8s.io";

pub(super) struct Core(pub(super) ClusterApi);

impl Controller for Core {
    fn watches(&self) -> Vec<Resource> {
        let theirs =
            [KUBEVIRT_CLUSTER, KUBEVIRT_MACHINE, MACHINE_TEMPLATE, CONFIG, CONFIG_TEMPLATE, TALOS_CONTROL_PLANE];
        [self.0.clusters(), self.0.machines(), self.0.deployments(), SECRET].into_iter().chain(theirs).collect()
    }

    fn admission(&self) -> Vec<(Resource, Admit)> {
        vec![
            (self.0.clusters(), admission::cluster),
            (self.0.machines(), admission::machine),
            (self.0.deployments(), admission::deployment),
        ]
    }

    fn reconcile<'a>(&'a mut self, api: &'a Api, _: &'a [Node]) -> BoxFuture<'a, Result<()>> {
        let release = self.0;
        let pass = async move {
            for cluster in api.all(release.clusters()).iter().filter(|cluster| !is_paused(cluster)) {
                tolerate(reconcile(api, release, cluster).await)?;
                for deployment in deployments(api, release, cluster) {
                    tolerate(deployment::reconcile(api, release, cluster, &deployment).await)?;
                }
                for machine in release.machines_of(api, cluster) {
                    tolerate(machine::reconcile(api, release, cluster, &machine).await)?;
                }
            }
            Ok(())
        };
        pass.boxed()
    }
}

fn deployments(api: &Api, release: ClusterApi, cluster: &Value) -> Vec<Value> {
    let is_its = |it: &Value| namespace(it) == namespace(cluster) && it["spec"]["clusterName"] == name(cluster);
    api.all(release.deployments()).into_iter().filter(is_its).collect()
}

async fn reconcile(api: &Api, release: ClusterApi, cluster: &Value) -> Result<()> {
    let (clusters, spec) = (release.clusters(), &cluster["spec"]);
    let infrastructure = follow(api, KUBEVIRT_CLUSTER, cluster, &spec["infrastructureRef"]);
    let control_plane = follow(api, TALOS_CONTROL_PLANE, cluster, &spec["controlPlaneRef"]);
    if is_deleting(cluster) {
        // Workers, then control planes, then the infrastructure.
        let (deployments, machines) = (deployments(api, release, cluster), release.machines_of(api, cluster));
        let workers = machines.iter().filter(|machine| !is_control_plane(machine));
        let mut next: Vec<(Resource, &Value)> = deployments.iter().map(|it| (release.deployments(), it)).collect();
        next.extend(workers.map(|machine| (release.machines(), machine)));
        next.extend(
            control_plane.iter().map(|it| (TALOS_CONTROL_PLANE, it)).filter(|_| next.is_empty()).collect::<Vec<_>>(),
        );
        next.extend(machines.iter().map(|it| (release.machines(), it)).filter(|_| next.is_empty()).collect::<Vec<_>>());
        next.extend(
            infrastructure.iter().map(|it| (KUBEVIRT_CLUSTER, it)).filter(|_| next.is_empty()).collect::<Vec<_>>(),
        );
        for (resource, object) in &next {
            api.delete(*resource, object).await?;
        }
        if next.is_empty() {
            return Ok(api.finalize(clusters, cluster, FINALIZER).await?);
        }
        api.set_status(clusters, cluster, json!({"phase": "Deleting"})).await?;
        return Ok(());
    }
    let mut cluster = hold(api, clusters, cluster, FINALIZER).await?;
    for (resource, object) in [(KUBEVIRT_CLUSTER, &infrastructure), (TALOS_CONTROL_PLANE, &control_plane)] {
        if let Some(object) = object.as_ref().filter(|object| !is_deleting(object)) {
            adopt(api, (resource, object), clusters.owning(&cluster), name(&cluster)).await?;
        }
    }
    let (infrastructure, control_plane) = (infrastructure.unwrap_or_default(), control_plane.unwrap_or_default());
    let is_provisioned = infrastructure["status"]["ready"] == true;
    if is_provisioned && cluster["spec"]["controlPlaneEndpoint"]["host"].as_str().is_none_or(str::is_empty) {
        let endpoint = &infrastructure["spec"]["controlPlaneEndpoint"];
        cluster = api.patch(clusters, &cluster, json!({"spec": {"controlPlaneEndpoint": endpoint}})).await?;
    }

    let is_initialized = control_plane["status"]["initialized"] == true;
    let mut conditions = Conditions::of(&cluster).standard(release.v1beta2);
    let mut status = json!({"phase": if is_provisioned { "Provisioned" } else { "Provisioning" }});
    let (available, waiting, uninitialized) = match release.v1beta2 {
        true => ("ControlPlaneAvailable", "NotAvailable", "NotInitialized"),
        false => ("ControlPlaneReady", "WaitingForControlPlane", "WaitingForControlPlaneProviderInitialized"),
    };
    if !conditions.mirror("InfrastructureReady", &Conditions::of(&infrastructure), "Ready") {
        conditions.either("InfrastructureReady", false, "WaitingForInfrastructure");
    }
    if !conditions.mirror(available, &Conditions::of(&control_plane), "Ready") {
        conditions.either(available, false, waiting);
    }
    conditions.either("ControlPlaneInitialized", is_initialized, uninitialized);
    if release.v1beta2 {
        let is_available = conditions.is_met(available) && conditions.is_met("InfrastructureReady");
        conditions.either("Available", is_available, "NotAvailable");
        status["initialization"] =
            json!({"infrastructureProvisioned": is_provisioned, "controlPlaneInitialized": is_initialized});
    } else {
        conditions.summarize(&[available, "InfrastructureReady"]);
        status["infrastructureReady"] = json!(is_provisioned);
        status["controlPlaneReady"] = json!(control_plane["status"]["ready"] == true);
    }
    status["conditions"] = conditions.json();
    api.set_status(clusters, &cluster, status).await?;
    Ok(())
}
