//! Talos's control-plane provider: it makes the Machines, bootstraps etcd, and takes members out before they go.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::conditions::Conditions;
use super::workload::{self, PATIENCE, Pace, Workload};
use super::{
    CLONED_FROM, CLUSTER_NAME, CONFIG, CONTROL_PLANE, ClusterApi, KUBEVIRT_MACHINE, MACHINE_TEMPLATE,
    TALOS_CONTROL_PLANE as KIND, admission, cloned, follow, hold, is_control_plane, is_paused, offer_secret, owner,
    random_name, tolerate,
};
use crate::handle::Node;
use crate::host::api::{Api, Refusal, Resource, SECRET, is_deleting, items, name, namespace, text};
use crate::host::{Admit, Controller};
use crate::kubernetes::kubeconfig_text;
use crate::pki::Subject;

const FINALIZER: &str = "talos.controlplane.cluster.x-k8s.io";
const BOOTSTRAPPED: &str = "MachinesBootstrapped";
const CREATED: &str = "MachinesCreated";
const ETCD: &str = "EtcdClusterHealthyCondition";
const UP_TO_DATE: &str = "MachinesSpecUpToDate";

pub(super) struct Provider {
    release: ClusterApi,
    pace: Pace,
}

impl Controller for Provider {
    fn watches(&self) -> Vec<Resource> {
        vec![KIND]
    }

    fn admission(&self) -> Vec<(Resource, Admit)> {
        vec![(
            KIND,
            if self.release.control_plane < 12 { admission::old_control_plane } else { admission::control_plane },
        )]
    }

    fn reconcile<'a>(&'a mut self, api: &'a Api, _: &'a [Node]) -> BoxFuture<'a, Result<()>> {
        let pass = async move {
            for object in api.all(KIND) {
                let Some(cluster) = owner(api, self.release.clusters(), &object) else { continue };
                let is_due = self.release.has_infrastructure(&cluster) && !is_paused(&cluster);
                if is_due && self.pace.allows(&object, Duration::from_millis(400)) {
                    let mut machines = self.release.machines_of(api, &cluster);
                    machines.retain(is_control_plane);
                    let conditions = Conditions::of(&object);
                    tolerate(Pass { api, release: self.release, cluster, object, machines, conditions }.run().await)?;
                }
            }
            Ok(())
        };
        pass.boxed()
    }
}

impl Provider {
    pub(super) fn new(release: ClusterApi) -> Self {
        Self { release, pace: Pace::default() }
    }
}

struct Pass<'a> {
    api: &'a Api,
    release: ClusterApi,
    cluster: Value,
    object: Value,
    /// The oldest first.
    machines: Vec<Value>,
    conditions: Conditions,
}

impl Pass<'_> {
    async fn run(mut self) -> Result<()> {
        let api = self.api;
        if is_deleting(&self.object) {
            for machine in &self.machines {
                api.delete(self.release.machines(), machine).await?;
            }
            if self.machines.is_empty() {
                api.finalize(KIND, &self.object, FINALIZER).await?;
            }
            return Ok(());
        }
        self.object = hold(api, KIND, &self.object, FINALIZER).await?;
        let selector = format!("{CLUSTER_NAME}={},{CONTROL_PLANE}=", name(&self.cluster));
        let status = json!({"observedGeneration": self.object["metadata"]["generation"], "selector": selector});
        self.object = api.set_status(KIND, &self.object, status).await?;
        // From v0.5.8 nothing falls back on the object's own namespace, and only the log says so.
        let reference = &self.object["spec"]["infrastructureTemplate"];
        let is_blind = reference["namespace"].is_null() && self.release.control_plane >= 8;
        let Some(template) = follow(api, MACHINE_TEMPLATE, &self.object, reference).filter(|_| !is_blind) else {
            return Ok(());
        };
        let owner = self.release.clusters().owning(&self.cluster);
        api.patch(MACHINE_TEMPLATE, &template, json!({"metadata": {"ownerReferences": owner}})).await?;
        self.write_kubeconfig().await?;

        for (kind, reason) in [("Available", "WaitingForTalosBoot"), (BOOTSTRAPPED, "WaitingForMachines")] {
            if !self.conditions.has(kind) {
                self.conditions.either(kind, false, reason);
            }
        }
        match timeout(PATIENCE, self.check_etcd()).await.context("context deadline exceeded").flatten() {
            Ok(()) => self.conditions.met(ETCD),
            Err(error) => self.conditions.unmet(ETCD, "Warning", "EtcdClusterUnhealthy", &format!("{error:#}")),
        }
        self.resize(&template).await?;

        let is_bootstrapped = self.conditions.is_met(BOOTSTRAPPED);
        let mut status = json!({"replicas": self.machines.len(), "bootstrapped": is_bootstrapped});
        if is_bootstrapped && let Ok(nodes) = async { Workload::open(api, &self.cluster).await?.nodes().await }.await {
            let is_its = |node: &&Value| !node["metadata"]["labels"]["node-role.kubernetes.io/control-plane"].is_null();
            let ready = nodes.iter().filter(is_its).filter(|node| Conditions::of(node).is_met("Ready")).count();
            (status["initialized"], status["ready"], status["readyReplicas"]) =
                (json!(true), json!(ready > 0), json!(ready));
            self.conditions.met("Available");
        }
        self.conditions.summarize(&[CREATED, "Resized", "Available", BOOTSTRAPPED]);
        status["conditions"] = self.conditions.json();
        // What was done stays done, whoever has changed the object meanwhile.
        let object = api.find(KIND, namespace(&self.object), name(&self.object)).unwrap_or(self.object);
        Ok(api.set_status(KIND, &object, status).await.map(drop)?)
    }

    async fn write_kubeconfig(&self) -> Result<()> {
        let (own, endpoint) = (name(&self.cluster), &self.cluster["spec"]["controlPlaneEndpoint"]);
        let secret = format!("{own}-kubeconfig");
        if self.api.find(SECRET, namespace(&self.cluster), &secret).is_none()
            && let Ok(authority) = workload::authority(self.api, &self.cluster)
        {
            let server = format!("https://{}:{}", text(&endpoint["host"]), endpoint["port"]);
            let value =
                kubeconfig_text(own, &server, &authority, Subject::client("kubernetes-admin", "system:masters"))?;
            offer_secret(self.api, &self.cluster, &secret, json!({"value": value}), KIND.owning(&self.object)).await?;
        }
        Ok(())
    }

    async fn resize(&mut self, template: &Value) -> Result<()> {
        let (spec, count) = (&self.object["spec"], self.machines.len());
        let wanted = spec["replicas"].as_u64().unwrap_or(1) as usize;
        let is_current = |machine: &Value| {
            let infrastructure = follow(self.api, KUBEVIRT_MACHINE, machine, &machine["spec"]["infrastructureRef"]);
            let config = follow(self.api, CONFIG, machine, &machine["spec"]["bootstrap"]["configRef"]);
            machine["spec"]["version"] == spec["version"]
                && infrastructure.is_none_or(|it| it["metadata"]["annotations"][CLONED_FROM] == name(template))
                && config.is_none_or(|it| it["spec"] == spec["controlPlaneConfig"]["controlplane"])
        };
        let outdated = self.machines.iter().find(|it| !is_deleting(it) && !is_current(it)).cloned();
        match outdated {
            Some(_) => self.conditions.unmet(
                UP_TO_DATE,
                "Warning",
                "RollingUpdateInProgress",
                "Rolling replicas with outdated spec",
            ),
            None if self.conditions.has(UP_TO_DATE) => self.conditions.met(UP_TO_DATE),
            None => {}
        }
        let scaling = |way: &str| format!("Scaling {way} control plane to {wanted} replicas (actual {count})");
        if count < wanted + usize::from(outdated.is_some()) {
            self.conditions.unmet("Resized", "Warning", "ScalingUp", &scaling("up"));
            match self.create(template).await {
                Err((reason, refusal)) if !refusal.is_passing() => {
                    self.conditions.unmet(CREATED, "Error", reason, &refusal.message)
                }
                _ => {}
            }
        } else if count > wanted {
            self.conditions.unmet("Resized", "Warning", "ScalingDown", &scaling("down"));
            let is_steady = self.machines.iter().all(|it| !is_deleting(it) && !it["status"]["nodeRef"].is_null());
            let going = outdated.as_ref().unwrap_or(&self.machines[0]);
            if is_steady
                && self.conditions.is_met(ETCD)
                && let Ok(client) = workload::talos(self.api, &self.cluster, going).await
            {
                // Upstream deletes the Machine whether or not it could leave.
                let _ =
                    timeout(PATIENCE, async { (client.etcd_forfeit_leadership().await, client.etcd_leave().await) })
                        .await;
                self.api.delete(self.release.machines(), going).await?;
            }
        } else {
            if !self.conditions.is_met(BOOTSTRAPPED) {
                match timeout(2 * PATIENCE, self.bootstrap()).await.context("context deadline exceeded").flatten() {
                    Ok(()) => self.conditions.met(BOOTSTRAPPED),
                    Err(error) => {
                        self.conditions.unmet(BOOTSTRAPPED, "Info", "WaitingForTalosBoot", &format!("{error:#}"))
                    }
                }
            }
            ["Resized", CREATED].into_iter().for_each(|kind| self.conditions.met(kind));
        }
        Ok(())
    }

    /// The three objects each get a random name of their own.
    async fn create(&self, template: &Value) -> Result<(), (&'static str, Refusal)> {
        let (api, object, owner) = (self.api, &self.object, KIND.owning(&self.object));
        let labels = json!({CLUSTER_NAME: name(&self.cluster), CONTROL_PLANE: ""});
        let metadata =
            || json!({"name": random_name(name(object)), "namespace": namespace(object), "ownerReferences": owner});
        let config = json!({"metadata": metadata(), "spec": object["spec"]["controlPlaneConfig"]["controlplane"]});
        let config = api.create(CONFIG, config).await.map_err(|it| ("BootstrapTemplateCloningFailed", it))?;
        let infrastructure =
            api.create(KUBEVIRT_MACHINE, cloned(template, &random_name(name(template)), &labels, owner.clone()));
        let infrastructure = infrastructure.await.map_err(|it| ("InfrastructureTemplateCloningFailed", it))?;
        let spec = json!({
            "clusterName": name(&self.cluster),
            "version": object["spec"]["version"],
            "infrastructureRef": self.release.reference(KUBEVIRT_MACHINE, &infrastructure),
            "bootstrap": {"configRef": self.release.reference(CONFIG, &config)},
        });
        let mut machine = json!({"metadata": metadata(), "spec": spec});
        machine["metadata"]["labels"] = labels;
        api.create(self.release.machines(), machine).await.map(drop).map_err(|it| ("MachineGenerationFailed", it))
    }

    /// Only once every machine answers, and none has etcd's data.
    async fn bootstrap(&self) -> Result<()> {
        let mut clients = Vec::new();
        for machine in &self.machines {
            let address = items(&machine["status"]["addresses"]).iter().find(|it| it["type"] == "InternalIP");
            clients.push((
                address.map(|it| text(&it["address"])),
                workload::talos(self.api, &self.cluster, machine).await?,
            ));
        }
        for (_, client) in &clients {
            if client.path_exists("/var/lib/etcd/member").await? {
                return Ok(());
            }
        }
        let (_, first) =
            clients.iter().min_by_key(|(address, _)| *address).context("no machine addresses to use for bootstrap")?;
        Ok(first.bootstrap().await?)
    }

    async fn check_etcd(&self) -> Result<()> {
        let staying: Vec<&Value> = self.machines.iter().filter(|machine| !is_deleting(machine)).collect();
        ensure!(
            self.conditions.is_met(BOOTSTRAPPED) || staying.is_empty(),
            "service \"etcd\" not in expected state \"Running\""
        );
        for machine in &staying {
            let check = async {
                let members = workload::talos(self.api, &self.cluster, machine).await?.etcd_members().await?;
                let voters = members.iter().filter(|member| !member.is_learner).count();
                ensure!(
                    (voters, members.len()) == (staying.len(), staying.len()),
                    "expected to have {} members, got {voters}",
                    staying.len()
                );
                Ok(())
            };
            check.await.with_context(|| format!("error checking etcd health on machine {:?}", name(machine)))?;
        }
        Ok(())
    }
}
