//! What Talos does with the Node that a real kubelet registers: it follows its readiness, and labels and taints it.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use super::sandbox::Sandbox;
use crate::kubernetes::kubelet::{NODES, Registration, Server, connect, server};
use crate::node::Context;

pub(super) async fn follow(node: &Context, sandbox: &Sandbox) -> Result<()> {
    loop {
        let server = node.find(server).await;
        if let Err(error) = follow_at(node, sandbox, &server).await {
            node.log(format!("watching the Node: {error:#}"));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Returns when the API server stops answering.
async fn follow_at(node: &Context, sandbox: &Sandbox, server: &Server) -> Result<()> {
    let connection = connect(server).await?;
    loop {
        let (code, list) = connection.json("GET", NODES, &Value::Null).await?;
        ensure!(code == 200, "listing Nodes: {code} {}", list["message"]);
        let name = node.read(|_, state| state.node_name());
        sandbox.write("/run/flannel/leases", &flannel_leases(&list, &name))?;

        if let Some(own) = items(&list["items"]).find(|object| object["metadata"]["name"] == name) {
            note_status(node, server.cluster, own);
            let wanted = node.read(|world, state| Registration::of(world, state, server.cluster));
            let wanted = wanted.context("no config")?.applied_to(own.clone());
            if wanted["metadata"] != own["metadata"] || wanted["spec"] != own["spec"] {
                // This leaves the status to the kubelet. After a conflict, the next round tries again.
                connection.json("PUT", &format!("{NODES}/{name}"), &wanted).await?;
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn note_status(node: &Context, cluster: usize, object: &Value) {
    let is_ready = items(&object["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True");
    if node.read(|_, state| state.boot.registered != Some(cluster) || state.boot.node_ready != Some(is_ready)) {
        node.update(|state| {
            state.log(if is_ready { "the Node is ready" } else { "the Node is not ready" });
            state.boot.registered = Some(cluster);
            state.boot.node_ready = Some(is_ready);
            state.kubelet_certificate = true;
        });
    }
}

/// What the stand-in for flanneld reads, since a shell script cannot watch Nodes.
fn flannel_leases(list: &Value, own_name: &str) -> String {
    let mut leases = String::new();
    for object in items(&list["items"]) {
        let internal = items(&object["status"]["addresses"]).find(|address| address["type"] == "InternalIP");
        let address = internal.and_then(|address| address["address"].as_str());
        if let (Some(subnet), Some(address)) = (object["spec"]["podCIDR"].as_str(), address) {
            let is_own = object["metadata"]["name"] == own_name;
            let _ = writeln!(leases, "{subnet} {}", if is_own { "local" } else { address });
        }
    }
    leases
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
