//! Cordoning, draining and deleting Node objects, and the annotations on them that outlive a run.

use futures::StreamExt;
use ichor_planner::DrainPurpose;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{EvictParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::kube_api::{ApiError, ask, optional};
use crate::kubernetes::{DRAINED, INSTALLING, STALE_MANIFESTS, TURN};
use crate::step_error::{StepError, StepErrorKind};

/// The values of [`TURN`]: whether ichor cordoned the Node, and so should uncordon it.
const CORDONED: &str = "cordoned";
const WAS_CORDONED: &str = "was-cordoned";
const AT_ONCE: usize = 8;
const MOST_NAMED: usize = 3;

/// Any status is retried: ichor builds these requests itself, and sends them while API servers are restarting.
pub(super) fn retry(error: ApiError) -> StepError {
    StepError::from_source(StepErrorKind::Retryable, error)
}

pub(crate) async fn list(client: &Client) -> Result<Vec<Node>, StepError> {
    let nodes = ask(Api::<Node>::all(client.clone()).list(&ListParams::default())).await.map_err(retry)?;
    Ok(nodes.items)
}

pub(crate) async fn get(client: &Client, name: &str) -> Result<Option<Node>, StepError> {
    ask(Api::<Node>::all(client.clone()).get_opt(name)).await.map_err(retry)
}

/// Returns the patched Node, or `None` if there is no such Node.
pub(crate) async fn patch(client: &Client, name: &str, patch: Value) -> Result<Option<Node>, StepError> {
    let params = PatchParams { field_manager: Some("ichor".to_owned()), ..PatchParams::default() };
    optional(ask(Api::<Node>::all(client.clone()).patch(name, &params, &Patch::Merge(patch))).await).map_err(retry)
}

/// Sets these annotations, and removes those whose value is null.
pub(crate) async fn annotate(client: &Client, name: &str, annotations: Value) -> Result<(), StepError> {
    patch(client, name, json!({"metadata": {"annotations": annotations}})).await?;
    Ok(())
}

/// Cordons the Node, and annotates it with [`TURN`] or [`DRAINED`].
async fn cordon(client: &Client, name: &str, purpose: DrainPurpose) -> Result<Option<Node>, StepError> {
    let Some(node) = get(client, name).await? else { return Ok(None) };
    if purpose == DrainPurpose::Maintenance {
        // Without `TURN`, no later run takes the cordon for its own.
        let annotations = json!({DRAINED: "true", TURN: null});
        return patch(client, name, json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}}))
            .await;
    }
    let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    if is_cordoned && node.annotations().contains_key(TURN) {
        return Ok(Some(node));
    }
    let mark = if is_cordoned { WAS_CORDONED } else { CORDONED };
    patch(client, name, json!({"metadata": {"annotations": {TURN: mark}}, "spec": {"unschedulable": true}})).await
}

/// A time no earlier than the Node's last cordon. It is from `managedFields`, so the same clock dates the pods.
fn cordoned_at(node: &Node) -> Option<&Time> {
    let holds_cordon = |fields: &Value| {
        fields["f:spec"].get("f:unschedulable").is_some()
            || fields["f:metadata"]["f:annotations"].get(format!("f:{TURN}")).is_some()
    };
    let writes = node.managed_fields().iter().filter(|it| it.fields_v1.as_ref().is_some_and(|it| holds_cordon(&it.0)));
    writes.filter_map(|write| write.time.as_ref()).max()
}

/// Tries once to evict each pod. The error names those that are still there.
pub(crate) async fn drain(client: &Client, name: &str, purpose: DrainPurpose) -> Result<(), StepError> {
    let Some(node) = cordon(client, name, purpose).await? else { return Ok(()) };
    let on_node = ListParams::default().fields(&format!("spec.nodeName={name}"));
    let pods = ask(Api::<Pod>::all(client.clone()).list(&on_node)).await.map_err(retry)?;
    let since = cordoned_at(&node);
    let pods = pods.into_iter().filter(|pod| must_leave(pod, since));
    let evictions: Vec<_> = pods.map(|pod| evict(client, pod, purpose == DrainPurpose::Removal)).collect();
    let answers: Vec<_> = futures::stream::iter(evictions).buffered(AT_ONCE).collect().await;
    let mut remaining: Vec<RemainingPod> = answers.into_iter().flatten().collect();
    // The pods of a node that is down are never reported as stopped.
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if purpose == DrainPurpose::Maintenance && conditions.any(|it| it.type_ == "Ready" && it.status == "Unknown") {
        remaining.retain(|pod| !pod.is_terminating);
    }
    if remaining.is_empty() {
        return Ok(());
    }
    remaining.sort();
    let mut named: Vec<String> = remaining.iter().take(MOST_NAMED).map(|pod| pod.description.clone()).collect();
    if remaining.len() > MOST_NAMED {
        named.push(format!("and {} more", remaining.len() - MOST_NAMED));
    }
    Err(StepError::retryable(named.join("; ")))
}

/// A pod that holds up a drain. Pods whose eviction was refused sort first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RemainingPod {
    is_terminating: bool,
    description: String,
}

/// Evicting a DaemonSet's pod is useless, since it comes straight back. So is evicting a pod that was created after the
/// cordon, through a toleration or `nodeName`. A static pod cannot be evicted.
fn must_leave(pod: &Pod, cordoned_at: Option<&Time>) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    !matches!(phase, Some("Succeeded" | "Failed"))
        && cordoned_at.is_none_or(|since| pod.metadata.creation_timestamp.as_ref() <= Some(since))
        && !pod.annotations().contains_key("kubernetes.io/config.mirror")
        && !pod.owner_references().iter().any(|owner| owner.controller == Some(true) && owner.kind == "DaemonSet")
}

/// `None` if the pod stays on the node without holding up the drain.
async fn evict(client: &Client, pod: Pod, is_for_removal: bool) -> Option<RemainingPod> {
    let namespace = pod.namespace().unwrap_or_default();
    let name = pod.name_any();
    let terminating = RemainingPod { is_terminating: true, description: format!("{namespace}/{name} is stopping") };
    if pod.metadata.deletion_timestamp.is_some() {
        return Some(terminating);
    }
    // Nothing would recreate a pod that has no controller, so it stays through a reboot. A dry run still checks its
    // PodDisruptionBudget.
    let has_controller = pod.owner_references().iter().any(|owner| owner.controller == Some(true));
    let stays = !has_controller && !is_for_removal;
    let params = EvictParams { post_options: PostParams { dry_run: stays, field_manager: None }, delete_options: None };
    match optional(ask(Api::<Pod>::namespaced(client.clone(), &namespace).evict(&name, &params)).await) {
        Err(error) => Some(RemainingPod { is_terminating: false, description: format!("{namespace}/{name}: {error}") }),
        Ok(_) if stays => None,
        Ok(_) => Some(terminating),
    }
}

pub(crate) async fn uncordon(client: &Client, name: &str) -> Result<(), StepError> {
    let Some(node) = get(client, name).await? else { return Ok(()) };
    let mut change = json!({"metadata": {"annotations": {TURN: null, INSTALLING: null}}});
    if node.annotations().get(TURN).is_some_and(|mark| mark == CORDONED) {
        change["spec"] = json!({"unschedulable": null});
    }
    patch(client, name, change).await.map(drop)
}

pub(crate) async fn return_to_service(client: &Client, name: &str) -> Result<(), StepError> {
    let annotations = json!({DRAINED: null, TURN: null});
    patch(client, name, json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": null}}))
        .await
        .map(drop)
}

pub(crate) async fn delete(client: &Client, name: &str) -> Result<(), StepError> {
    optional(ask(Api::<Node>::all(client.clone()).delete(name, &Default::default())).await).map_err(retry)?;
    Ok(())
}

/// Records the boot in which an installer is about to run. `None` removes the annotation.
pub(crate) async fn annotate_install(client: &Client, name: &str, boot_id: Option<&str>) -> Result<(), StepError> {
    annotate(client, name, json!({INSTALLING: boot_id})).await
}

pub(crate) async fn annotate_stale_manifests(client: &Client, name: &str) -> Result<(), StepError> {
    annotate(client, name, json!({STALE_MANIFESTS: "true"})).await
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
