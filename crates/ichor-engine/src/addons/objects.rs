//! Comparing manifests with the cluster, and applying them.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use ichor_planner::Presence;
use ichor_spec::{Manage, Manifests, Object, Origin};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::api::Api;
use super::{AT_ONCE, adopter, to_node};
use crate::kube_api::{ApiError, Collection, DryRun};
use crate::step_error::StepError;

/// How long a new CRD may take to be served.
const CRD_TIMEOUT: Duration = Duration::from_secs(20);
const MOST_COMPARISONS: usize = 3;

pub(super) async fn presences(api: &Api, manifests: &Manifests, manage: Manage) -> Result<Vec<Presence>, StepError> {
    let objects = manifests.objects.as_ref().ok_or_else(|| StepError::failed("its manifests could not be read"))?;
    let reads: Vec<_> = objects.iter().map(|object| presence(api, manifests, object, manage)).collect();
    Ok(futures::stream::iter(reads).buffered(AT_ONCE).try_collect().await?)
}

async fn presence(api: &Api, manifests: &Manifests, object: &Object, manage: Manage) -> Result<Presence, ApiError> {
    let Some(collection) = resolve(api, manifests, object).await? else {
        let is_defined = manifests.objects.iter().flatten().any(|other| other.defines(object));
        return Ok(if is_defined { Presence::Missing } else { Presence::Unserved });
    };
    // A Flux or Argo CD label in the manifest itself does not mean that either has adopted the object.
    let is_labelled = object.body.get("metadata").is_some_and(|metadata| adopter(&metadata.to_json()).is_some());
    let mut comparisons = 0;
    loop {
        let Some(live) = api.client.get(&collection, &object.name).await? else { return Ok(Presence::Missing) };
        if !is_labelled && let Some(adopter) = adopter(&live["metadata"]) {
            return Ok(Presence::Adopted(adopter));
        }
        if manage == Manage::Once {
            return Ok(Presence::Same);
        }
        let Ok(applied) = api.apply(&collection, object, DryRun::Yes).await else { return Ok(Presence::Disputed) };
        comparisons += 1;
        // A controller may write between the two requests, and its change must not be mistaken for drift.
        let is_same_version = applied["metadata"]["resourceVersion"] == live["metadata"]["resourceVersion"];
        if is_same_version || comparisons == MOST_COMPARISONS {
            let live = to_node(&without_server_fields(live));
            let applied = to_node(&without_server_fields(applied));
            return Ok(if live == applied { Presence::Same } else { Presence::Differs { live, applied } });
        }
    }
}

fn without_server_fields(mut object: Value) -> Value {
    let remove = |parent: Option<&mut Value>, keys: &[&str]| {
        if let Some(Value::Object(map)) = parent {
            map.retain(|key, _| !keys.contains(&key.as_str()));
        }
    };
    remove(Some(&mut object), &["status"]);
    remove(object.get_mut("metadata"), &["managedFields", "resourceVersion", "generation"]);
    remove(object.pointer_mut("/metadata/annotations"), &["kubectl.kubernetes.io/last-applied-configuration"]);
    object
}

async fn resolve(api: &Api, manifests: &Manifests, object: &Object) -> Result<Option<Collection>, ApiError> {
    match manifests.origin {
        Origin::Generated => api.resolve_any_version(object, &manifests.namespace).await,
        _ => api.resolve(object, &manifests.namespace).await,
    }
}

/// Applies the objects at the chosen indices, in order, and stops at the first that fails.
pub(super) async fn apply(
    api: &Api,
    manifests: &Manifests,
    is_chosen: impl Fn(usize) -> bool,
) -> Result<(), StepError> {
    for (index, object) in manifests.objects.iter().flatten().enumerate() {
        if is_chosen(index) {
            apply_one(api, manifests, object).await.map_err(|error| about(object, error))?;
        }
    }
    Ok(())
}

async fn apply_one(api: &Api, manifests: &Manifests, object: &Object) -> Result<(), StepError> {
    let deadline = Instant::now() + CRD_TIMEOUT;
    let mut found = resolve(api, manifests, object).await?;
    while found.is_none() && Instant::now() < deadline {
        sleep(Duration::from_millis(200)).await;
        found = resolve(&api.without_cache(), manifests, object).await?;
    }
    let Some(collection) = found else {
        return Err(StepError::failed(format!("the cluster does not serve this kind in {}", object.api_version)));
    };
    api.apply(&collection, object, DryRun::No).await?;
    Ok(())
}

/// Names the object in the error, and removes any of its secrets that the error quotes.
pub(super) fn about(object: &Object, error: StepError) -> StepError {
    error.without_secrets_of(&object.body).context(object)
}
