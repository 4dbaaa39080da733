//! Bringing the cluster in line with Talos's bootstrap manifests, and the notes on Nodes that say when that is due.

use ichor_planner::Outcome;
use ichor_spec::{Cluster, Host};
use ichor_talos_api::{Client, Peer};
use ichor_talos_config::Role;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{ask, nodes};
use crate::access::Access;
use crate::addons::{Bootstrap, Scope};
use crate::kubernetes::{APPLIED_MANIFESTS, EDITED_MANIFESTS, STALE_MANIFESTS};

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

/// Comes before a control plane gets a config that changes the manifests, so that a killed run leaves the note.
pub(crate) async fn note_edit(api: &kube::Client, control_plane: &Client, node_name: &str) -> Outcome {
    // With the API down, the change may be what brings it back. This run still applies the manifests afterwards.
    if list_nodes(api).await.is_err() {
        return Outcome::Done;
    }
    match Bootstrap::new(api, &[]).record(control_plane).await {
        Outcome::Done => annotate(api, node_name, json!({EDITED_MANIFESTS: "true"})).await,
        other => other,
    }
}

/// `is_upgrade` says that this run has upgraded Kubernetes. The Nodes say if an earlier one has.
pub(crate) async fn sync(
    access: &Access,
    api: &kube::Client,
    cluster: &Cluster,
    is_upgrade: bool,
) -> Result<Outcome, String> {
    let nodes = list_nodes(api).await?;
    let is_noted = |node: &Node, note: &str| node.annotations().contains_key(note);
    let is_upgrade = is_upgrade || nodes.iter().any(|node| is_noted(node, STALE_MANIFESTS));
    let scope = if is_upgrade { Scope::Upgrade } else { Scope::Edited };
    let outcome = Bootstrap::new(api, &cluster.addons).sync(&control_planes(access, cluster).await?, scope).await;
    if outcome != Outcome::Done {
        return Ok(outcome);
    }
    for node in nodes.iter().filter(|node| is_noted(node, STALE_MANIFESTS) || is_noted(node, EDITED_MANIFESTS)) {
        let notes = json!({"metadata": {"annotations": {STALE_MANIFESTS: null, EDITED_MANIFESTS: null}}});
        nodes::patch(api, &node.name_any(), notes).await?;
    }
    Ok(Outcome::Done)
}

/// Under Cluster API the control planes are all alike, and a change replaces them. A note on their Nodes goes with
/// them, so its absence says that the manifests are due.
pub(crate) async fn sync_replaced(
    access: &Access,
    api: &kube::Client,
    cluster: &Cluster,
    via: &Host,
    after_rollout: bool,
) -> Result<Outcome, String> {
    let scope = if after_rollout { Scope::Edited } else { Scope::Followed };
    let outcome = Bootstrap::new(api, &cluster.addons).sync(&[connect(access, via).await?], scope).await;
    if outcome != Outcome::Done {
        return Ok(outcome);
    }
    let mut control_planes = list_nodes(api).await?;
    control_planes.retain(|node| node.labels().contains_key(CONTROL_PLANE_ROLE));
    if control_planes.is_empty() {
        return Err("no Node is labelled as a control plane yet".to_owned());
    }
    for node in control_planes {
        nodes::patch(api, &node.name_any(), json!({"metadata": {"annotations": {APPLIED_MANIFESTS: "true"}}})).await?;
    }
    Ok(Outcome::Done)
}

pub(crate) async fn control_planes(access: &Access, cluster: &Cluster) -> Result<Vec<Client>, String> {
    let mut clients = Vec::new();
    for node in cluster.nodes.iter().filter(|node| node.role == Role::ControlPlane) {
        clients.push(connect(access, &node.address).await?);
    }
    Ok(clients)
}

async fn connect(access: &Access, address: &Host) -> Result<Client, String> {
    match access.talos(address).await {
        Ok(Peer::Ours(client)) => Ok(client),
        _ => Err(format!("the control plane at {address} does not answer")),
    }
}

async fn list_nodes(api: &kube::Client) -> Result<Vec<Node>, String> {
    Ok(ask(Api::<Node>::all(api.clone()).list(&ListParams::default())).await?.items)
}

async fn annotate(api: &kube::Client, node_name: &str, annotations: serde_json::Value) -> Outcome {
    let patched = nodes::patch(api, node_name, json!({"metadata": {"annotations": annotations}})).await;
    patched.map_or_else(Outcome::Retryable, |_| Outcome::Done)
}
