//! Talos's own manifests: kube-proxy, CoreDNS, Flannel and inline ones. A node creates them, and never updates them.

use ichor_planner::{Outcome, Presence};
use ichor_spec::{Manage, Manifests, Object};
use ichor_talos_api::{Client, ResourceKind};
use ichor_yaml::{Node, Source};
use tokio::time::timeout;

use super::api::Api;
use super::{Setback, objects};
use crate::execute::STEP_TIMEOUT;

/// Fields are applied in Talos's own name, so that one which has left a manifest leaves the object.
const MANAGER: &str = "talos";
/// The annotation by which `talosctl upgrade-k8s` knows an object for Talos's. An apply without it would remove it.
const INVENTORY: (&str, &str) = ("config.k8s.io/owning-inventory", "talos-bootstrap-manifests-inventory");

/// Applies what a control plane has rendered. What Flux or Argo CD has taken over is left to them.
pub(crate) async fn sync_manifests(node: &Client, client: &kube::Client) -> Outcome {
    let api = Api::new(client.clone(), MANAGER);
    let sync = async {
        let manifests = Manifests::from_talos(read(node).await?);
        let found = objects::presences(&api, &manifests, Manage::Once).await?;
        objects::apply(&api, &manifests, |at| !matches!(found.get(at), Some(Presence::Adopted(_)))).await
    };
    super::outcome(sync.await)
}

async fn read(node: &Client) -> Result<Vec<Object>, Setback> {
    let listed = timeout(STEP_TIMEOUT, node.list(ResourceKind::MANIFEST)).await;
    let listed = listed.map_err(|_| Setback::passing("the node stopped answering"))?;
    let mut manifests = listed.map_err(|error| Setback::passing(error.to_string()))?;
    if manifests.is_empty() {
        return Err(Setback::passing("the node has not rendered its manifests yet"));
    }
    // Their IDs begin with their rank.
    manifests.sort_by(|one, other| one.id.cmp(&other.id));
    let mut objects = Vec::new();
    for manifest in manifests {
        let unreadable = |_| Setback::lasting(format!("the node's manifest {} cannot be read", manifest.id));
        let documents = ichor_yaml::parse(&Source::new(&manifest.id, &manifest.yaml)).map_err(unreadable)?;
        for item in documents.iter().filter_map(|list| list.as_list()).flatten() {
            objects.push(Object::read(&inventoried(item)).map_err(unreadable)?);
        }
    }
    Ok(objects)
}

fn inventoried(object: &Node) -> Node {
    let mut annotations = object.at("metadata.annotations").and_then(Node::as_map).cloned().unwrap_or_default();
    annotations.insert(INVENTORY.0, INVENTORY.1);
    let mut object = object.clone();
    object.set("metadata.annotations", annotations);
    object
}
