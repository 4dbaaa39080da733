//! The requests, all of them reads, and each kind by itself so that one refusal loses one kind.

use futures::future::join_all;
use ichor_doctor::files::Snapshot;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::config::Manifest;
use crate::io::host::{Failure, HostCluster, stamped};

/// A group, with its version unless that has to be discovered; a kind; and a query, if it is for the whole cluster.
type Wanted = (&'static str, &'static str, Option<&'static str>);

const CORE: &str = "cluster.x-k8s.io";
const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io";
const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io/v1alpha3";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
const DEFINITIONS: &str = "apiextensions.k8s.io/v1";

const CLUSTER_API: [Wanted; 15] = [
    (CORE, "Cluster", None),
    (CORE, "MachineDeployment", None),
    (CORE, "MachineSet", None),
    (CORE, "Machine", None),
    (CONTROL_PLANE, "TalosControlPlane", None),
    (BOOTSTRAP, "TalosConfigTemplate", None),
    (BOOTSTRAP, "TalosConfig", None),
    (INFRASTRUCTURE, "KubevirtCluster", None),
    (INFRASTRUCTURE, "KubevirtMachineTemplate", None),
    (INFRASTRUCTURE, "KubevirtMachine", None),
    ("clusterctl.cluster.x-k8s.io/v1alpha3", "Provider", Some("")),
    ("apps/v1", "Deployment", Some("labelSelector=cluster.x-k8s.io%2Fprovider")),
    (
        DEFINITIONS,
        "CustomResourceDefinition",
        Some("fieldSelector=metadata.name%3Dkubevirtclusters.infrastructure.cluster.x-k8s.io"),
    ),
    (
        DEFINITIONS,
        "CustomResourceDefinition",
        Some("fieldSelector=metadata.name%3Dtalosconfigs.bootstrap.cluster.x-k8s.io"),
    ),
    (
        DEFINITIONS,
        "CustomResourceDefinition",
        Some("fieldSelector=metadata.name%3Dtaloscontrolplanes.controlplane.cluster.x-k8s.io"),
    ),
];

const KUBEVIRT: [Wanted; 18] = [
    ("kubevirt.io/v1", "VirtualMachine", None),
    ("kubevirt.io/v1", "VirtualMachineInstance", None),
    ("cdi.kubevirt.io/v1beta1", "DataVolume", None),
    ("cdi.kubevirt.io/v1beta1", "DataSource", None),
    ("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", None),
    ("networking.k8s.io/v1", "NetworkPolicy", None),
    ("v1", "PersistentVolumeClaim", None),
    ("v1", "Service", None),
    ("v1", "Pod", None),
    ("v1", "Event", None),
    ("v1", "Node", Some("limit=100")),
    ("storage.k8s.io/v1", "StorageClass", Some("")),
    ("networking.k8s.io/v1", "ServiceCIDR", Some("")),
    ("kubevirt.io/v1", "KubeVirt", Some("")),
    ("cdi.kubevirt.io/v1beta1", "CDI", Some("")),
    ("cdi.kubevirt.io/v1beta1", "StorageProfile", Some("")),
    ("apps/v1", "Deployment", Some("labelSelector=kubevirt.io")),
    ("apps/v1", "Deployment", Some("fieldSelector=metadata.name%3Dcdi-deployment")),
];

fn plural(kind: &str) -> String {
    match kind {
        "NetworkAttachmentDefinition" => "network-attachment-definitions".to_owned(),
        "NetworkPolicy" => "networkpolicies".to_owned(),
        "StorageClass" => "storageclasses".to_owned(),
        _ => kind.to_lowercase() + "s",
    }
}

pub(super) struct Fetch<'h> {
    host: &'h HostCluster,
    deadline: Instant,
    pub(super) objects: Vec<Manifest>,
    /// All of a snapshot but its objects.
    pub(super) notes: Snapshot,
}

impl<'h> Fetch<'h> {
    pub(super) fn new(host: &'h HostCluster, deadline: Instant) -> Self {
        Self { host, deadline, objects: Vec::new(), notes: Snapshot::default() }
    }

    pub(super) async fn cluster_api(&mut self) -> Result<(), Failure> {
        let (core, bootstrap) = tokio::try_join!(self.preferred(CORE), self.preferred(BOOTSTRAP))?;
        let versioned = |group| match group {
            CORE => core.as_str(),
            BOOTSTRAP => bootstrap.as_str(),
            other => other,
        };
        self.list(&CLUSTER_API.map(|(group, kind, query)| (versioned(group), kind, query))).await
    }

    pub(super) async fn kubevirt(&mut self) -> Result<(), Failure> {
        self.list(&KUBEVIRT).await
    }

    pub(super) fn absorb(&mut self, other: Fetch) {
        self.objects.extend(other.objects);
        self.notes.listed.extend(other.notes.listed);
        self.notes.unserved.extend(other.notes.unserved);
        self.notes.unseen.extend(other.notes.unseen);
    }

    /// Gives those of these Secrets that exist.
    pub(super) async fn secrets(&mut self, names: &[String]) -> Vec<Manifest> {
        let namespace = self.host.namespace();
        let paths: Vec<String> =
            names.iter().map(|name| format!("/api/v1/namespaces/{namespace}/secrets/{name}")).collect();
        let answers = join_all(paths.iter().map(|path| self.read(path))).await;
        match answers.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(secrets) => {
                self.notes.listed.push("Secret".to_owned());
                secrets.into_iter().flatten().map(|secret| trimmed(secret, "v1", "Secret")).collect()
            }
            Err(failure) => {
                self.notes.unseen.push(format!("secrets: {}", why(&failure)));
                Vec::new()
            }
        }
    }

    async fn preferred(&self, group: &str) -> Result<String, Failure> {
        let served = self.read(&format!("/apis/{group}")).await?.unwrap_or_default();
        // Where the group is not served, any version gives the same answer.
        Ok(served["preferredVersion"]["groupVersion"].as_str().map_or(format!("{group}/v1beta1"), str::to_owned))
    }

    async fn read(&self, path: &str) -> Result<Option<Value>, Failure> {
        timeout_at(self.deadline, self.host.read(path)).await.unwrap_or_else(|_| Err(self.host.too_slow()))
    }

    /// Fails only if the server answers none of the requests.
    async fn list(&mut self, wanted: &[(&str, &'static str, Option<&str>)]) -> Result<(), Failure> {
        let path = |(api, kind, query): &(&str, &str, Option<&str>)| {
            let (root, plural) = (if api.contains('/') { "apis" } else { "api" }, plural(kind));
            match (query, *kind) {
                (Some(query), _) => format!("/{root}/{api}/{plural}?{query}"),
                (None, "Event") => {
                    format!("/api/v1/namespaces/{}/events?fieldSelector=type%3DWarning", self.host.namespace())
                }
                (None, "Pod") => {
                    format!("/api/v1/namespaces/{}/pods?labelSelector=kubevirt.io%2Fcreated-by", self.host.namespace())
                }
                (None, _) => format!("/{root}/{api}/namespaces/{}/{plural}", self.host.namespace()),
            }
        };
        let paths: Vec<String> = wanted.iter().map(path).collect();
        let mut answers = join_all(paths.iter().map(|path| self.read(path))).await;
        if answers
            .iter()
            .all(|answer| answer.as_ref().is_err_and(|it| !matches!(it, Failure::Refused { code: 403, .. })))
        {
            return answers.swap_remove(0).map(drop);
        }
        let mut failed: Vec<(String, Vec<String>)> = Vec::new();
        for ((api, kind, _), answer) in wanted.iter().zip(answers) {
            match answer {
                Ok(Some(mut list)) => {
                    let items = list.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take);
                    self.objects.extend(items.into_iter().flatten().map(|item| trimmed(item, api, kind)));
                    self.notes.listed.push((*kind).to_owned());
                }
                Ok(None) => {
                    self.notes.listed.push((*kind).to_owned());
                    self.notes.unserved.push((*kind).to_owned());
                }
                Err(failure) => match failed.iter_mut().find(|(reason, _)| *reason == why(&failure)) {
                    Some((_, kinds)) => kinds.push(plural(kind)),
                    None => failed.push((why(&failure), vec![plural(kind)])),
                },
            }
        }
        for (reason, mut kinds) in failed {
            kinds.dedup();
            self.notes.unseen.push(format!("{}: {reason}", kinds.join(", ")));
        }
        Ok(())
    }
}

fn why(failure: &Failure) -> String {
    match failure {
        Failure::Refused { code: 403, .. } => "forbidden to this user".to_owned(),
        other => other.to_string(),
    }
}

/// Without the bulk that no rule reads.
fn trimmed(object: Value, api: &str, kind: &str) -> Manifest {
    let mut object = stamped(object, api, kind);
    let bulk = match kind {
        "CustomResourceDefinition" => "spec",
        "Node" => "status",
        _ => return object,
    };
    object.as_object_mut().map(|fields| fields.remove(bulk));
    object
}
