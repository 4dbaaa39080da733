//! Talos's own manifests: what a control plane renders, and the objects that it creates where they are missing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::kubelet::connect_to;
use crate::config::Config;
use crate::node::Context;
use crate::node::status::api_server_ready;

pub(crate) const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets";
pub(crate) const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
pub(crate) const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";

/// Each manifest's ID, and of its objects the one that runs pods.
pub(crate) fn workloads(config: &Config) -> Vec<(&'static str, Value)> {
    let mut manifests = Vec::new();
    if config.has_flannel() {
        let image = "ghcr.io/siderolabs/flannel:v0.27.4";
        let container = json!({"name": "kube-flannel", "image": image, "args": config.flags_of("flannel")});
        let mut object = workload("DaemonSet", "kube-flannel", "flannel", container);
        object["spec"]["template"]["spec"]["volumes"] =
            json!([{"name": "cni", "hostPath": {"path": "/etc/cni/net.d"}}]);
        manifests.push(("05-flannel", object));
    }
    if let Some(image) = config.image("kube-proxy").filter(|_| config.has_kube_proxy()) {
        let container = json!({"name": "kube-proxy", "image": image, "args": config.flags_of("kube-proxy")});
        manifests.push(("10-kube-proxy", workload("DaemonSet", "kube-proxy", "kube-proxy", container)));
    }
    if let Some(image) = config.core_dns_image() {
        let mut object = workload("Deployment", "coredns", "kube-dns", json!({"name": "coredns", "image": image}));
        object["spec"]["replicas"] = json!(2);
        manifests.push(("11-core-dns", object));
    }
    manifests
}

fn workload(kind: &str, name: &str, app: &str, container: Value) -> Value {
    let labels = json!({"k8s-app": app});
    let pod = match kind {
        "DaemonSet" => json!({"containers": [container], "hostNetwork": true, "tolerations": [{"operator": "Exists"}]}),
        _ => {
            let toleration = json!({"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"});
            json!({"containers": [container], "tolerations": [toleration]})
        }
    };
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": "kube-system", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

/// Runs in each boot and for each new config. An object that exists is left as it is.
pub(crate) async fn create_missing(node: Context) -> Result<()> {
    let mut applied: Option<Arc<Config>> = None;
    loop {
        let (config, cluster) = node
            .find(|world, state| {
                let config = state.boot.config.clone().filter(|_| api_server_ready(world, state))?;
                let is_new = applied.as_ref().is_none_or(|applied| !Arc::ptr_eq(applied, &config));
                is_new.then_some((config, state.etcd_data?.cluster))
            })
            .await;
        match create(&node, &config, cluster).await {
            Ok(()) => applied = Some(config),
            Err(error) => {
                node.log(format!("applying manifests: {error:#}"));
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn create(node: &Context, config: &Config, cluster: usize) -> Result<()> {
    if node.shared.pods().is_some() {
        return super::pods::manifests::create_missing(config).await;
    }
    let token = super::pods::manifests::bootstrap_token(config);
    for object in workloads(config).into_iter().map(|(_, object)| object).chain([token]) {
        let collection = match object["kind"].as_str() {
            Some("DaemonSet") => DAEMON_SETS,
            Some("Secret") => SECRETS,
            _ => DEPLOYMENTS,
        };
        if node.shared.programs.is_none() {
            let _ = node.shared.lock().clusters[cluster].store.create(collection, object);
            continue;
        }
        let connection = connect_to("127.0.0.1", config).await?;
        let path = format!("{collection}/{}", object["metadata"]["name"].as_str().unwrap_or_default());
        let (code, _) = connection.json("GET", &path, &Value::Null).await?;
        if code != 200 {
            let path = format!("{path}?fieldManager=talos");
            let reply = connection.send("PATCH", &path, "application/apply-patch+yaml", &object).await?;
            ensure!(reply.status().is_success(), "{path}: {}", reply.status());
        }
    }
    Ok(())
}
