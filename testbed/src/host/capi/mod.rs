//! Stand-ins for Cluster API, its KubeVirt provider and Talos's two providers, with their webhooks' checks.
//!
//! They keep upstream's order of work, names and conditions. There are no MachineSets, and nothing is drained.

mod admission;
mod bootstrap;
mod cluster;
mod conditions;
mod control_plane;
mod deployment;
mod infrastructure;
mod machine;
mod workload;

use anyhow::Result;
use base64::Engine;
use serde_json::{Value, json};

use super::api::{Api, Refusal, Resource, SECRET, items, name, namespace, text, uid};
use super::{Controller, Crd, HostCluster, HostOptions};

const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
const CLONED_FROM: &str = "cluster.x-k8s.io/cloned-from-name";

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io/v1alpha3";
const KUBEVIRT_CLUSTER: Resource = Resource::new(INFRASTRUCTURE, "KubevirtCluster", "kubevirtclusters");
const KUBEVIRT_MACHINE: Resource = Resource::new(INFRASTRUCTURE, "KubevirtMachine", "kubevirtmachines");
const MACHINE_TEMPLATE: Resource = Resource::new(INFRASTRUCTURE, "KubevirtMachineTemplate", "kubevirtmachinetemplates");
const CONFIG: Resource = Resource::new(BOOTSTRAP, "TalosConfig", "talosconfigs");
const CONFIG_TEMPLATE: Resource = Resource::new(BOOTSTRAP, "TalosConfigTemplate", "talosconfigtemplates");
const TALOS_CONTROL_PLANE: Resource =
    Resource::new("controlplane.cluster.x-k8s.io/v1alpha3", "TalosControlPlane", "taloscontrolplanes");
const PROVIDER: Resource = Resource::new("clusterctl.cluster.x-k8s.io/v1alpha3", "Provider", "providers");

/// Which releases the stand-ins behave as.
#[derive(Clone, Copy, Debug)]
pub struct ClusterApi {
    /// Cluster API v1.14, whose objects must be v1beta2; or else v1.10, with v1beta1.
    pub v1beta2: bool,
    /// The last number of the bootstrap provider's version, v0.6.x.
    pub bootstrap: u8,
    /// The last number of the control-plane provider's version, v0.5.x.
    pub control_plane: u8,
}

impl Default for ClusterApi {
    fn default() -> Self {
        Self { v1beta2: true, bootstrap: 12, control_plane: 12 }
    }
}

impl ClusterApi {
    fn core(self, kind: &'static str, plural: &'static str) -> Resource {
        let version = if self.v1beta2 { "cluster.x-k8s.io/v1beta2" } else { "cluster.x-k8s.io/v1beta1" };
        Resource::new(version, kind, plural)
    }

    fn clusters(self) -> Resource {
        self.core("Cluster", "clusters")
    }

    fn machines(self) -> Resource {
        self.core("Machine", "machines")
    }

    fn deployments(self) -> Resource {
        self.core("MachineDeployment", "machinedeployments")
    }

    fn crds(self) -> Vec<Crd> {
        let folder = if self.v1beta2 { "cluster-api-v1.14.0" } else { "cluster-api-v1.10.10" };
        let core =
            [self.clusters(), self.machines(), self.deployments(), self.core("MachineSet", "machinesets"), PROVIDER];
        let providers: [(_, _, &[Resource]); 3] = [
            ("capk-v0.11.2", "v1alpha1", &[KUBEVIRT_CLUSTER, KUBEVIRT_MACHINE, MACHINE_TEMPLATE]),
            ("cabpt-v0.6.12", "v1alpha3", &[CONFIG, CONFIG_TEMPLATE]),
            ("cacppt-v0.5.12", "v1alpha3", &[TALOS_CONTROL_PLANE]),
        ];
        let providers = providers.into_iter().flat_map(|(folder, version, kinds)| {
            kinds
                .iter()
                .map(move |it| Crd { labels: vec![("cluster.x-k8s.io/v1beta1", version)], ..Crd::of(folder, *it) })
        });
        // Cluster API v1.14 still serves v1beta1, which Talos's providers need.
        let older_version = |resource: Resource| resource.api_version.ends_with("/v1beta2").then_some("v1beta1");
        let core = core.map(|resource| Crd { older_version: older_version(resource), ..Crd::of(folder, resource) });
        core.into_iter().chain(providers).collect()
    }

    /// The Cluster that an object is labelled with.
    fn cluster_of(self, api: &Api, object: &Value) -> Option<Value> {
        api.find(self.clusters(), namespace(object), object["metadata"]["labels"][CLUSTER_NAME].as_str()?)
    }

    fn has_infrastructure(self, cluster: &Value) -> bool {
        let status = &cluster["status"];
        status["infrastructureReady"] == true || status["initialization"]["infrastructureProvisioned"] == true
    }

    fn machines_of(self, api: &Api, cluster: &Value) -> Vec<Value> {
        let is_its = |it: &Value| namespace(it) == namespace(cluster) && it["spec"]["clusterName"] == name(cluster);
        let mut machines: Vec<Value> = api.all(self.machines()).into_iter().filter(is_its).collect();
        machines.sort_by_key(|machine| text(&machine["metadata"]["creationTimestamp"]).to_owned());
        machines
    }

    fn reference(self, resource: Resource, object: &Value) -> Value {
        let Resource { api_version, kind, .. } = resource;
        match self.v1beta2 {
            true => json!({"apiGroup": api_version.split('/').next(), "kind": kind, "name": name(object)}),
            false => {
                json!({"apiVersion": api_version, "kind": kind, "name": name(object), "namespace": namespace(object)})
            }
        }
    }
}

impl HostCluster {
    /// A management cluster. `infra` is where an `infraClusterSecretRef` leads. `None` if a program is missing.
    pub fn with_cluster_api(mut options: HostOptions, release: ClusterApi, infra: Option<&Self>) -> Option<Self> {
        options.crds.extend(release.crds());
        let infrastructure = infrastructure::Provider::new(release, options.kubevirt, infra.map(|it| it.api.clone()));
        let controllers: Vec<Box<dyn Controller>> = vec![
            Box::new(cluster::Core(release)),
            Box::new(infrastructure),
            Box::new(bootstrap::Provider { release, talosctl: ichor_test_support::tool("talosctl")? }),
            Box::new(control_plane::Provider::new(release)),
        ];
        let host = Self::start_with(options, controllers)?;
        for (namespace, provider, kind, version) in [
            ("capi-system", "cluster-api", "Core", format!("v1.{}", if release.v1beta2 { "14.0" } else { "10.10" })),
            ("capk-system", "infrastructure-kubevirt", "Infrastructure", "v0.11.2".to_owned()),
            ("cabpt-system", "bootstrap-talos", "Bootstrap", format!("v0.6.{}", release.bootstrap)),
            ("cacppt-system", "control-plane-talos", "ControlPlane", format!("v0.5.{}", release.control_plane)),
        ] {
            host.note_provider(namespace, provider, kind, &version);
        }
        Some(host)
    }

    /// What `clusterctl init` leaves.
    fn note_provider(&self, namespace: &str, provider: &str, kind: &str, version: &str) {
        let metadata = json!({"name": provider, "labels": {"cluster.x-k8s.io/provider": provider}});
        let short = if kind == "Core" { provider } else { provider.rsplit('-').next().unwrap_or(provider) };
        let container = json!({"name": "manager", "image": format!("stand-in.invalid/{provider}:{version}")});
        let pods = json!({"metadata": {"labels": metadata["labels"]}, "spec": {"containers": [container]}});
        let deployment = json!({"selector": {"matchLabels": metadata["labels"]}, "template": pods});
        for object in [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment}),
            json!({"apiVersion": PROVIDER.api_version, "kind": "Provider", "metadata": metadata, "providerName": short, "type": format!("{kind}Provider"), "version": version}),
        ] {
            self.apply(&object.to_string(), namespace).expect("noting a provider");
        }
        let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{provider}/status");
        self.request("PATCH", &path, &json!({"status": {"replicas": 1, "readyReplicas": 1, "availableReplicas": 1}}));
    }
}

fn is_control_plane(machine: &Value) -> bool {
    !machine["metadata"]["labels"][CONTROL_PLANE].is_null()
}

fn is_paused(cluster: &Value) -> bool {
    cluster["spec"]["paused"] == true
}

/// What a reference in `from` leads to. Under v1beta2 it has no namespace.
fn follow(api: &Api, resource: Resource, from: &Value, reference: &Value) -> Option<Value> {
    let within = reference["namespace"].as_str().unwrap_or(namespace(from));
    api.find(resource, within, text(&reference["name"])).filter(|_| reference["kind"] == resource.kind)
}

fn owner(api: &Api, resource: Resource, object: &Value) -> Option<Value> {
    let reference = items(&object["metadata"]["ownerReferences"]).iter().find(|it| it["kind"] == resource.kind)?;
    api.find(resource, namespace(object), text(&reference["name"])).filter(|found| reference["uid"] == uid(found))
}

/// Makes `owner` its only owner, and gives it the cluster's label.
async fn adopt(
    api: &Api,
    (resource, object): (Resource, &Value),
    owner: Value,
    cluster: &str,
) -> Result<Value, Refusal> {
    api.patch(resource, object, json!({"metadata": {"ownerReferences": owner, "labels": {CLUSTER_NAME: cluster}}}))
        .await
}

async fn hold(api: &Api, resource: Resource, object: &Value, finalizer: &str) -> Result<Value, Refusal> {
    let mut all = items(&object["metadata"]["finalizers"]).to_vec();
    all.extend((!all.contains(&json!(finalizer))).then(|| json!(finalizer)));
    api.patch(resource, object, json!({"metadata": {"finalizers": all}})).await
}

/// An object made from a KubevirtMachineTemplate or a TalosConfigTemplate.
fn cloned(template: &Value, name: &str, labels: &Value, owner: Value) -> Value {
    let annotations = json!({CLONED_FROM: self::name(template)});
    let metadata = json!({"name": name, "namespace": namespace(template), "labels": labels, "annotations": annotations, "ownerReferences": owner});
    json!({"metadata": metadata, "spec": template["spec"]["template"]["spec"]})
}

/// As the API server ends a generated name.
fn random_name(stem: &str) -> String {
    let letters = (0..5).filter_map(|_| fastrand::choice(*b"bcdfghjklmnpqrstvwxz2456789")).map(char::from);
    format!("{:.58}{}", format!("{stem}-"), letters.collect::<String>())
}

fn secret_text(api: &Api, namespace: &str, name: &str, key: &str) -> Option<String> {
    decoded(&api.find(SECRET, namespace, name)?["data"][key])
}

fn decoded(value: &Value) -> Option<String> {
    String::from_utf8(base64::engine::general_purpose::STANDARD.decode(value.as_str()?).ok()?).ok()
}

/// Makes the Secret unless there is one.
async fn offer_secret(api: &Api, cluster: &Value, name: &str, data: Value, owner: Value) -> Result<(), Refusal> {
    if api.find(SECRET, namespace(cluster), name).is_none() {
        let labels = json!({CLUSTER_NAME: self::name(cluster)});
        let metadata =
            json!({"name": name, "namespace": namespace(cluster), "labels": labels, "ownerReferences": owner});
        api.create(SECRET, json!({"metadata": metadata, "stringData": data})).await?;
    }
    Ok(())
}

/// One object's passing trouble does not keep the others waiting.
fn tolerate(result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.downcast_ref().is_some_and(Refusal::is_passing) { Ok(()) } else { Err(error) })
}
