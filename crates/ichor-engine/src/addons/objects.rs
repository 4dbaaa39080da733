//! Comparing manifests with the cluster, and applying them.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use ichor_planner::Presence;
use ichor_spec::{Manage, Manifests, Object, Origin};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::api::{Api, Place};
use super::{AT_ONCE, Setback, adopter, to_node};

/// How long a kind may take to be served once its definition is in.
const ESTABLISHING: Duration = Duration::from_secs(20);

pub(super) async fn presences(api: &Api, manifests: &Manifests, manage: Manage) -> Result<Vec<Presence>, Setback> {
    let objects = manifests.objects.as_ref().ok_or_else(|| Setback::lasting("its manifests could not be read"))?;
    let looks: Vec<_> = objects.iter().map(|object| presence(api, manifests, object, manage)).collect();
    futures::stream::iter(looks).buffered(AT_ONCE).try_collect().await
}

async fn presence(api: &Api, manifests: &Manifests, object: &Object, manage: Manage) -> Result<Presence, Setback> {
    let Some(place) = place(api, manifests, object).await? else {
        let is_defined = manifests.objects.iter().flatten().any(|other| other.defines(object));
        return Ok(if is_defined { Presence::Missing } else { Presence::Unserved });
    };
    // A controller may write between the two requests, and its change must not pass for ours.
    let mut tries = 1..3;
    loop {
        let Some(live) = api.get(&place.path).await? else { return Ok(Presence::Missing) };
        // A mark that the manifest itself carries was not left by anyone.
        let is_marked = || object.body.get("metadata").is_some_and(|metadata| adopter(&metadata.to_json()).is_some());
        if let Some(adopter) = adopter(&live["metadata"]).filter(|_| !is_marked()) {
            return Ok(Presence::Adopted(adopter));
        } else if manage == Manage::Once {
            return Ok(Presence::Same);
        }
        let Ok(applied) = api.apply(&place, object, true).await else { return Ok(Presence::Disputed) };
        if applied["metadata"]["resourceVersion"] == live["metadata"]["resourceVersion"] || tries.next().is_none() {
            let (live, applied) = (to_node(&declared(live)), to_node(&declared(applied)));
            return Ok(if live == applied { Presence::Same } else { Presence::Differs { live, applied } });
        }
    }
}

/// Without what the cluster keeps for itself.
fn declared(mut object: Value) -> Value {
    let remove = |map: Option<&mut Value>, keys: &[&str]| {
        map.and_then(Value::as_object_mut).into_iter().for_each(|map| map.retain(|key, _| !keys.contains(&&**key)));
    };
    remove(Some(&mut object), &["status"]);
    remove(object.get_mut("metadata"), &["managedFields", "resourceVersion", "generation"]);
    remove(object.pointer_mut("/metadata/annotations"), &["kubectl.kubernetes.io/last-applied-configuration"]);
    object
}

async fn place(api: &Api, manifests: &Manifests, object: &Object) -> Result<Option<Place>, Setback> {
    match manifests.origin {
        Origin::Generated => api.any_place(object, &manifests.namespace).await,
        _ => api.place(object, &manifests.namespace).await,
    }
}

/// Applies the objects at the chosen positions, in order, and stops at the first that fails.
pub(super) async fn apply(api: &Api, manifests: &Manifests, is_chosen: impl Fn(usize) -> bool) -> Result<(), Setback> {
    for (_, object) in manifests.objects.iter().flatten().enumerate().filter(|(position, _)| is_chosen(*position)) {
        let applied = async { api.apply(&served_place(api, manifests, object).await?, object, false).await };
        applied.await.map_err(|setback| setback.about(object))?;
    }
    Ok(())
}

async fn served_place(api: &Api, manifests: &Manifests, object: &Object) -> Result<Place, Setback> {
    let deadline = Instant::now() + ESTABLISHING;
    let mut found = place(api, manifests, object).await?;
    while found.is_none() && Instant::now() < deadline {
        sleep(Duration::from_millis(200)).await;
        found = place(&api.afresh(), manifests, object).await?;
    }
    found.ok_or_else(|| Setback::unserved(object))
}
