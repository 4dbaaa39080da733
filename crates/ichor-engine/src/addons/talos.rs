//! Talos's own manifests: kube-proxy, CoreDNS, Flannel and inline ones. A node creates them, and never updates them.

use ichor_planner::Outcome;
use ichor_spec::Object;
use ichor_talos_api::{Client, ResourceKind};
use ichor_yaml::Source;
use tokio::time::timeout;

use super::api::Api;
use super::{Setback, adopter};
use crate::execute::STEP_TIMEOUT;

/// Applies what a control plane has rendered. What Flux or Argo CD has taken over is left to them.
pub(crate) async fn sync_manifests(node: &Client, client: &kube::Client) -> Outcome {
    let api = Api::new(client.clone());
    let sync = async {
        for object in read(node).await? {
            apply(&api, &object).await.map_err(|setback| setback.about(&object))?;
        }
        Ok(())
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
            objects.push(Object::read(item).map_err(unreadable)?);
        }
    }
    Ok(objects)
}

async fn apply(api: &Api, object: &Object) -> Result<(), Setback> {
    let place = api.place(object, "default").await?.ok_or_else(|| Setback::unserved(object))?;
    match api.metadata(&place.path).await? {
        Some(metadata) if adopter(&metadata).is_some() => Ok(()),
        _ => api.apply(&place, object, false).await.map(drop),
    }
}
