//! Syncing Talos's bootstrap manifests to the cluster, and the Node annotations that say when a sync is due.

use ichor_spec::{Cluster, Host};
use ichor_talos_api::{Client, Peer};
use ichor_talos_config::Role;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::json;

use super::nodes;
use crate::access::Access;
use crate::addons::{Bootstrap, Scope};
use crate::kubernetes::{APPLIED_MANIFESTS, EDITED_MANIFESTS, STALE_MANIFESTS};
use crate::step_error::StepError;

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

/// Runs before a control plane gets a config that changes the manifests, so that the sync survives a killed run.
pub(crate) async fn record_edit(api: &kube::Client, control_plane: &Client, node_name: &str) -> Result<(), StepError> {
    // With the API down, the change may be what brings it back. This run still applies the manifests afterwards.
    if nodes::list(api).await.is_err() {
        return Ok(());
    }
    Bootstrap::new(api, &[]).record(control_plane).await?;
    nodes::annotate(api, node_name, json!({EDITED_MANIFESTS: "true"})).await
}

/// The scope widens to [`Scope::Upgrade`] if a Node's annotation says that an earlier run upgraded Kubernetes.
pub(crate) async fn sync(
    access: &Access,
    api: &kube::Client,
    cluster: &Cluster,
    scope: Scope,
) -> Result<(), StepError> {
    let nodes = nodes::list(api).await?;
    let has = |node: &Node, annotation: &str| node.annotations().contains_key(annotation);
    let scope = if nodes.iter().any(|node| has(node, STALE_MANIFESTS)) { Scope::Upgrade } else { scope };
    Bootstrap::new(api, &cluster.addons).sync(&control_planes(access, cluster).await?, scope).await?;
    for node in &nodes {
        if has(node, STALE_MANIFESTS) || has(node, EDITED_MANIFESTS) {
            nodes::annotate(api, &node.name_any(), json!({STALE_MANIFESTS: null, EDITED_MANIFESTS: null})).await?;
        }
    }
    Ok(())
}

/// Under Cluster API all control planes have the same config, and a change replaces them. Their annotations are
/// deleted with their Nodes, so here a missing annotation means that a sync is due.
pub(crate) async fn sync_replaced(
    access: &Access,
    api: &kube::Client,
    cluster: &Cluster,
    via: &Host,
    scope: Scope,
) -> Result<(), StepError> {
    Bootstrap::new(api, &cluster.addons).sync(&[connect(access, via).await?], scope).await?;
    let mut control_planes = nodes::list(api).await?;
    control_planes.retain(|node| node.labels().contains_key(CONTROL_PLANE_ROLE));
    if control_planes.is_empty() {
        return Err(StepError::retryable("no Node is labelled as a control plane yet"));
    }
    for node in control_planes {
        nodes::annotate(api, &node.name_any(), json!({APPLIED_MANIFESTS: "true"})).await?;
    }
    Ok(())
}

pub(crate) async fn control_planes(access: &Access, cluster: &Cluster) -> Result<Vec<Client>, StepError> {
    let mut clients = Vec::new();
    for node in cluster.nodes.iter().filter(|node| node.role == Role::ControlPlane) {
        clients.push(connect(access, &node.address).await?);
    }
    Ok(clients)
}

async fn connect(access: &Access, address: &Host) -> Result<Client, StepError> {
    match access.talos(address).await {
        Ok(Peer::Ours(client)) => Ok(client),
        _ => Err(StepError::retryable(format!("the control plane at {address} does not answer"))),
    }
}
