//! The capi provider, against a real API server. The controllers and the nodes are stand-ins.

mod attempts;
mod life;
mod offline;
mod schemaless;
mod variants;

use ichor_testbed::{ClusterApi, HostCluster, HostOptions, Mode, wait_until};
use serde_json::Value;

use crate::kubevirt::log_in;
use crate::project::Project;

const SPEC: &str = "\
version: 1
name: lab
provider: {capi: {namespace: guests}}
secrets: secrets.yaml
talos: {version: v1.12.6}
kubernetes: {version: v1.34.3}
waive: [pod-network-quorum]
pools:
  cp: {role: controlplane, count: 1}
  wk: {role: worker, count: 1}
";

const OLD: ClusterApi = ClusterApi { v1beta2: false, bootstrap: 11, control_plane: 10 };

pub(crate) fn management(release: ClusterApi, capacity: usize) -> Option<HostCluster> {
    HostCluster::with_cluster_api(HostOptions::new(Mode::Light, capacity), release, None)
}

pub(crate) fn project(kubeconfig: &str) -> Project {
    let project = Project::new(SPEC);
    log_in(&project, kubeconfig);
    project
}

fn collection(host: &HostCluster, namespace: &str, plural: &str) -> String {
    let group = match plural {
        "secrets" | "services" | "persistentvolumeclaims" => return format!("/api/v1/namespaces/{namespace}/{plural}"),
        "datavolumes" => "cdi.kubevirt.io",
        "taloscontrolplanes" => "controlplane.cluster.x-k8s.io",
        _ if plural.starts_with("virtualmachine") => "kubevirt.io",
        _ if plural.starts_with("kubevirt") => "infrastructure.cluster.x-k8s.io",
        _ if plural.starts_with("talos") => "bootstrap.cluster.x-k8s.io",
        _ => "cluster.x-k8s.io",
    };
    let served = host.get(&format!("/apis/{group}"));
    format!(
        "/apis/{}/namespaces/{namespace}/{plural}",
        served["preferredVersion"]["groupVersion"].as_str().unwrap_or(group)
    )
}

fn all(host: &HostCluster, namespace: &str, plural: &str) -> Vec<Value> {
    host.items(&collection(host, namespace, plural))
}

fn name(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().to_owned()
}

/// Every object in `guests` of the kinds that a cluster is made of, and when ichor last wrote to it.
fn objects(host: &HostCluster) -> Vec<String> {
    let kinds = "clusters machinedeployments machines kubevirtclusters kubevirtmachinetemplates kubevirtmachines \
                 taloscontrolplanes talosconfigtemplates talosconfigs virtualmachines virtualmachineinstances \
                 datavolumes persistentvolumeclaims secrets services";
    let line = |plural: &str, object: Value| {
        let mut managers = object["metadata"]["managedFields"].as_array().into_iter().flatten();
        let written = managers.find(|entry| entry["manager"] == "ichor").map(|entry| format!(" {}", entry["time"]));
        format!("{plural}/{}{}", name(&object), written.unwrap_or_default())
    };
    kinds
        .split(' ')
        .flat_map(|plural| all(host, "guests", plural).into_iter().map(move |it| line(plural, it)))
        .collect()
}

/// The reason and the message of the first such condition that is false.
fn trouble(host: &HostCluster, namespace: &str, plural: &str, condition: &str) -> String {
    let objects = all(host, namespace, plural);
    let mut conditions = objects.iter().filter_map(|object| object["status"]["conditions"].as_array()).flatten();
    let found = conditions.find(|it| it["type"] == condition && it["status"] == "False");
    found.map(|it| format!("{}: {}", it["reason"], it["message"])).unwrap_or_default()
}

/// The nodes in `status`, which must all be healthy and run the config that ichor itself would render.
#[track_caller]
fn healthy_nodes(project: &Project) -> Vec<Value> {
    let mut status = Value::Null;
    // The controllers call a machine ready a moment before Talos does.
    wait_until("a healthy cluster", || {
        status = project.run("status --json").succeeds().json();
        status["healthy"] == true
    });
    let nodes = status["nodes"].as_array().unwrap();
    assert!(nodes.iter().all(|node| node["changes"] == 0), "{status:#}");
    nodes.clone()
}
