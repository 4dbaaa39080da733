//! Cordoning, draining and deleting Node objects, and the notes that outlive a run on them.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{EvictParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::ask;
use crate::kubernetes::{INSTALLING, STALE_MANIFESTS, TURN};

/// The values of [`TURN`]: whether the cordon is ours to lift.
const CORDONED: &str = "cordoned";
const WAS_CORDONED: &str = "was-cordoned";
const AT_ONCE: usize = 8;
const MOST_NAMED: usize = 3;

pub(crate) async fn get(client: &Client, name: &str) -> Result<Option<Node>, String> {
    Ok(ask(Api::<Node>::all(client.clone()).get_opt(name)).await?)
}

/// Gives the Node as it is afterwards, if there is one.
pub(crate) async fn patch(client: &Client, name: &str, patch: Value) -> Result<Option<Node>, String> {
    let as_ourselves = PatchParams { field_manager: Some("ichor".to_owned()), ..PatchParams::default() };
    match ask(Api::<Node>::all(client.clone()).patch(name, &as_ourselves, &Patch::Merge(patch))).await {
        Err(refusal) if refusal.code != 404 => Err(refusal.into()),
        other => Ok(other.ok()),
    }
}

/// Marks the Node as having its turn, and cordons it.
async fn cordon(client: &Client, name: &str) -> Result<Option<Node>, String> {
    let Some(node) = get(client, name).await? else { return Ok(None) };
    let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    if is_cordoned && node.annotations().contains_key(TURN) {
        return Ok(Some(node));
    }
    let mark = if is_cordoned { WAS_CORDONED } else { CORDONED };
    patch(client, name, json!({"metadata": {"annotations": {TURN: mark}}, "spec": {"unschedulable": true}})).await
}

/// When it was last cordoned or marked, or later. The API server notes that by the clock that also dates the pods.
fn cordoned_at(node: &Node) -> Option<&Time> {
    let holds_cordon = |fields: &Value| {
        fields["f:spec"].get("f:unschedulable").is_some()
            || fields["f:metadata"]["f:annotations"].get(format!("f:{TURN}")).is_some()
    };
    let writes = node.managed_fields().iter().filter(|it| it.fields_v1.as_ref().is_some_and(|it| holds_cordon(&it.0)));
    writes.filter_map(|write| write.time.as_ref()).max()
}

/// Asks each pod once. An error names those that are still there.
pub(crate) async fn drain(client: &Client, name: &str, is_for_removal: bool) -> Result<(), String> {
    let Some(node) = cordon(client, name).await? else { return Ok(()) };
    let on_node = ListParams::default().fields(&format!("spec.nodeName={name}"));
    let pods = ask(Api::<Pod>::all(client.clone()).list(&on_node)).await?;
    let since = cordoned_at(&node);
    let pods = pods.into_iter().filter(|pod| must_leave(pod, since));
    let evictions: Vec<_> = pods.map(|pod| evict(client, pod, is_for_removal)).collect();
    let answers: Vec<_> = futures::stream::iter(evictions).buffered(AT_ONCE).collect().await;
    let mut left: Vec<(bool, String)> = answers.into_iter().flatten().collect();
    // Those that refuse are named before those that are on their way.
    left.sort();
    let mut named: Vec<String> = left.iter().take(MOST_NAMED).map(|(_, why)| why.clone()).collect();
    named.extend((left.len() > MOST_NAMED).then(|| format!("and {} more", left.len() - MOST_NAMED)));
    if named.is_empty() { Ok(()) } else { Err(named.join("; ")) }
}

/// A DaemonSet's pod would come straight back, as would one that has come in spite of the cordon, by a toleration or
/// by naming the node. A static one is not the API's to stop.
fn must_leave(pod: &Pod, cordoned_at: Option<&Time>) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    !matches!(phase, Some("Succeeded" | "Failed"))
        && cordoned_at.is_none_or(|since| pod.metadata.creation_timestamp.as_ref() <= Some(since))
        && !pod.annotations().contains_key("kubernetes.io/config.mirror")
        && !pod.owner_references().iter().any(|owner| owner.controller == Some(true) && owner.kind == "DaemonSet")
}

/// Whether the pod is on its way, and what to say of it. `None` if it stays, and holds nothing up.
async fn evict(client: &Client, pod: Pod, is_for_removal: bool) -> Option<(bool, String)> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let stopping = Some((true, format!("{namespace}/{name} is stopping")));
    if pod.metadata.deletion_timestamp.is_some() {
        return stopping;
    }
    // Nothing would make a pod with no controller again, so it stays for a reboot. A dry run still asks its budget.
    let has_controller = pod.owner_references().iter().any(|owner| owner.controller == Some(true));
    let stays = !has_controller && !is_for_removal;
    let mut options = EvictParams::default();
    options.post_options.dry_run = stays;
    match ask(Api::<Pod>::namespaced(client.clone(), &namespace).evict(&name, &options)).await {
        Err(refusal) if refusal.code != 404 => Some((false, format!("{namespace}/{name}: {}", refusal.reason))),
        _ if stays => None,
        _ => stopping,
    }
}

pub(crate) async fn uncordon(client: &Client, name: &str) -> Result<(), String> {
    let Some(node) = get(client, name).await? else { return Ok(()) };
    let mut change = json!({"metadata": {"annotations": {TURN: null, INSTALLING: null}}});
    if node.annotations().get(TURN).is_some_and(|mark| mark == CORDONED) {
        change["spec"] = json!({"unschedulable": null});
    }
    patch(client, name, change).await.map(drop)
}

pub(crate) async fn delete(client: &Client, name: &str) -> Result<(), String> {
    match ask(Api::<Node>::all(client.clone()).delete(name, &Default::default())).await {
        Err(refusal) if refusal.code != 404 => Err(refusal.into()),
        _ => Ok(()),
    }
}

/// Notes the boot in which an installer is about to run, or removes that note.
pub(crate) async fn note_install(client: &Client, name: &str, boot_id: Option<&str>) -> Result<(), String> {
    patch(client, name, json!({"metadata": {"annotations": {INSTALLING: boot_id}}})).await.map(drop)
}

pub(crate) async fn note_stale_manifests(client: &Client, name: &str) -> Result<(), String> {
    patch(client, name, json!({"metadata": {"annotations": {STALE_MANIFESTS: "true"}}})).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_running_pods_that_can_move_must_leave() {
        let owned = |kind: &str| {
            let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": "x", "uid": "1", "controller": true});
            json!({"metadata": {"ownerReferences": [owner]}})
        };
        for (pod, expected) in [
            (json!({"metadata": {}}), true),
            (owned("ReplicaSet"), true),
            (owned("DaemonSet"), false),
            (json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}}), false),
            (json!({"metadata": {}, "status": {"phase": "Succeeded"}}), false),
            (json!({"metadata": {"creationTimestamp": "2026-01-01T12:00:00Z"}}), true),
            (json!({"metadata": {"creationTimestamp": "2026-01-01T12:00:01Z"}}), false),
        ] {
            let since = Time("2026-01-01T12:00:00Z".parse().unwrap());
            assert_eq!(must_leave(&serde_json::from_value(pod.clone()).unwrap(), Some(&since)), expected, "{pod}");
        }
    }
}
