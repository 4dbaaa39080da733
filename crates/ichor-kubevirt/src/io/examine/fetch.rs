//! The doctor's requests, all of them reads. Each kind is listed separately, so that one refusal loses only that kind.

use futures::future::join_all;
use ichor_doctor::files::Snapshot;
use ichor_engine::Collection;
use kube::api::ListParams;
use tokio::time::{Instant, timeout_at};

use self::Filter::{All, Fields, Labels, Limit};
use self::Scope::{ClusterWide, Namespace};
use crate::config::Manifest;
use crate::io::host::{Failure, HostCluster, Kind};

/// An `apiVersion`, or only a group if the version has to be discovered; a kind; and which of its objects to list.
type Wanted<'a> = (&'a str, &'static str, Scope, Filter);

#[derive(Clone, Copy)]
enum Scope {
    Namespace,
    ClusterWide,
}

#[derive(Clone, Copy)]
enum Filter {
    All,
    Labels(&'static str),
    Fields(&'static str),
    Limit(u32),
}

const CORE: &str = "cluster.x-k8s.io";
const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io";
const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io/v1alpha3";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
const DEFINITIONS: &str = "apiextensions.k8s.io/v1";

const CLUSTER_API: [Wanted; 15] = [
    (CORE, "Cluster", Namespace, All),
    (CORE, "MachineDeployment", Namespace, All),
    (CORE, "MachineSet", Namespace, All),
    (CORE, "Machine", Namespace, All),
    (CONTROL_PLANE, "TalosControlPlane", Namespace, All),
    (BOOTSTRAP, "TalosConfigTemplate", Namespace, All),
    (BOOTSTRAP, "TalosConfig", Namespace, All),
    (INFRASTRUCTURE, "KubevirtCluster", Namespace, All),
    (INFRASTRUCTURE, "KubevirtMachineTemplate", Namespace, All),
    (INFRASTRUCTURE, "KubevirtMachine", Namespace, All),
    ("clusterctl.cluster.x-k8s.io/v1alpha3", "Provider", ClusterWide, All),
    ("apps/v1", "Deployment", ClusterWide, Labels("cluster.x-k8s.io/provider")),
    (
        DEFINITIONS,
        "CustomResourceDefinition",
        ClusterWide,
        Fields("metadata.name=kubevirtclusters.infrastructure.cluster.x-k8s.io"),
    ),
    (
        DEFINITIONS,
        "CustomResourceDefinition",
        ClusterWide,
        Fields("metadata.name=talosconfigs.bootstrap.cluster.x-k8s.io"),
    ),
    (
        DEFINITIONS,
        "CustomResourceDefinition",
        ClusterWide,
        Fields("metadata.name=taloscontrolplanes.controlplane.cluster.x-k8s.io"),
    ),
];

const KUBEVIRT: [Wanted; 18] = [
    ("kubevirt.io/v1", "VirtualMachine", Namespace, All),
    ("kubevirt.io/v1", "VirtualMachineInstance", Namespace, All),
    ("cdi.kubevirt.io/v1beta1", "DataVolume", Namespace, All),
    ("cdi.kubevirt.io/v1beta1", "DataSource", Namespace, All),
    ("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", Namespace, All),
    ("networking.k8s.io/v1", "NetworkPolicy", Namespace, All),
    ("v1", "PersistentVolumeClaim", Namespace, All),
    ("v1", "Service", Namespace, All),
    ("v1", "Pod", Namespace, Labels("kubevirt.io/created-by")),
    ("v1", "Event", Namespace, Fields("type=Warning")),
    ("v1", "Node", ClusterWide, Limit(100)),
    ("storage.k8s.io/v1", "StorageClass", ClusterWide, All),
    ("networking.k8s.io/v1", "ServiceCIDR", ClusterWide, All),
    ("kubevirt.io/v1", "KubeVirt", ClusterWide, All),
    ("cdi.kubevirt.io/v1beta1", "CDI", ClusterWide, All),
    ("cdi.kubevirt.io/v1beta1", "StorageProfile", ClusterWide, All),
    ("apps/v1", "Deployment", ClusterWide, Labels("kubevirt.io")),
    ("apps/v1", "Deployment", ClusterWide, Fields("metadata.name=cdi-deployment")),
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
    /// Which kinds were listed, and which could not be. Its own `objects` stays empty.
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
        self.list(&CLUSTER_API.map(|(group, kind, scope, filter)| (versioned(group), kind, scope, filter))).await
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

    /// Reads those of these Secrets that exist, with their data.
    pub(super) async fn secrets(&mut self, names: &[String]) -> Vec<Manifest> {
        let secrets = Kind::SECRET.in_namespace(self.host.namespace());
        let answers = join_all(names.iter().map(|name| self.before_deadline(self.host.get_from(&secrets, name)))).await;
        match answers.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(secrets) => {
                self.notes.listed.push("Secret".to_owned());
                secrets.into_iter().flatten().collect()
            }
            Err(failure) => {
                self.notes.unseen.push(format!("secrets: {}", why(&failure)));
                Vec::new()
            }
        }
    }

    async fn preferred(&self, group: &str) -> Result<String, Failure> {
        let preferred = self.before_deadline(self.host.preferred_version(group)).await?;
        // If the group is not served, any version gives the same answer.
        Ok(preferred.unwrap_or_else(|| format!("{group}/v1beta1")))
    }

    async fn before_deadline<T>(&self, request: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        timeout_at(self.deadline, request).await.unwrap_or_else(|_| Err(self.host.timed_out()))
    }

    async fn list_one(&self, wanted: &Wanted<'_>) -> Result<Option<Vec<Manifest>>, Failure> {
        let &(api_version, kind, scope, filter) = wanted;
        let namespace = match scope {
            Namespace => Some(self.host.namespace()),
            ClusterWide => None,
        };
        let params = match filter {
            All => ListParams::default(),
            Labels(selector) => ListParams::default().labels(selector),
            Fields(selector) => ListParams::default().fields(selector),
            Limit(count) => ListParams::default().limit(count),
        };
        let collection = Collection::new(api_version, kind, &plural(kind), namespace);
        self.before_deadline(self.host.list_from(&collection, &params)).await
    }

    /// Fails only if every request fails, and none of them with 403.
    async fn list(&mut self, wanted: &[Wanted<'_>]) -> Result<(), Failure> {
        let mut requests = Vec::new();
        for one in wanted {
            requests.push(self.list_one(one));
        }
        let mut answers = join_all(requests).await;
        if answers.iter().all(|answer| matches!(answer, Err(failure) if !failure.is_forbidden())) {
            return answers.swap_remove(0).map(drop);
        }
        let mut failed: Vec<(String, Vec<String>)> = Vec::new();
        for ((_, kind, _, _), answer) in wanted.iter().zip(answers) {
            match answer {
                Ok(Some(objects)) => {
                    self.objects.extend(objects.into_iter().map(trimmed));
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
    if failure.is_forbidden() { "forbidden to this user".to_owned() } else { failure.to_string() }
}

/// Drops large fields that no rule reads.
fn trimmed(mut object: Manifest) -> Manifest {
    let unread = match object.kind() {
        "CustomResourceDefinition" => "spec",
        "Node" => "status",
        _ => return object,
    };
    if let Some(fields) = object.as_object_mut() {
        fields.remove(unread);
    }
    object
}
