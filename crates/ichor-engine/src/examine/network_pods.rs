//! The CNI, kube-proxy and DNS pods, and the pods whose sandbox could not be created.

use std::collections::BTreeSet;

use ichor_doctor::live::{NetworkPod, SandboxFailure};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;

use crate::observe::runs_steadily;

/// The `k8s-app` label of each, and the name of its main container.
pub(super) const COMPONENTS: [(&str, &str); 5] = [
    ("flannel", "kube-flannel"),
    ("cilium", "cilium-agent"),
    ("calico-node", "calico-node"),
    ("kube-proxy", "kube-proxy"),
    ("kube-dns", "coredns"),
];

pub(super) async fn list(client: &kube::Client) -> kube::Result<Vec<NetworkPod>> {
    let selector = format!("k8s-app in ({})", COMPONENTS.map(|(label, _)| label).join(","));
    let pods = kube::Api::<Pod>::all(client.clone()).list(&ListParams::default().labels(&selector)).await?;
    Ok(pods.into_iter().filter_map(network_pod).collect())
}

/// `None` for a pod that is being deleted, or has ended and waits to be.
fn network_pod(pod: Pod) -> Option<NetworkPod> {
    let label = pod.metadata.labels.as_ref()?.get("k8s-app")?;
    let (_, component) = COMPONENTS.iter().find(|(known, _)| known == label)?;
    let is_ready = runs_steadily(&pod);
    let status = pod.status.unwrap_or_default();
    if pod.metadata.deletion_timestamp.is_some() || matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return None;
    }
    let mut seen = NetworkPod {
        namespace: pod.metadata.namespace?,
        name: pod.metadata.name?,
        component: (*component).to_owned(),
        node: pod.spec.and_then(|spec| spec.node_name),
        is_ready,
        ..NetworkPod::default()
    };
    // While an init container fails, the others only say that the pod is initializing.
    for container in status.init_container_statuses.into_iter().chain(status.container_statuses).flatten() {
        seen.restarts = seen.restarts.max(container.restart_count.try_into().unwrap_or_default());
        if let Some(waiting) = container.state.and_then(|state| state.waiting)
            && seen.waiting.is_none()
        {
            seen.waiting = Some((waiting.reason.unwrap_or_default(), waiting.message.unwrap_or_default()));
        }
    }
    Some(seen)
}

/// Events are kept for an hour, so only those of pods that still have no sandbox count.
pub(super) async fn sandbox_failures(client: &kube::Client) -> kube::Result<Vec<SandboxFailure>> {
    let with_reason = ListParams::default().fields("reason=FailedCreatePodSandBox");
    let events = kube::Api::<Event>::all(client.clone()).list(&with_reason).await?.items;
    if events.is_empty() {
        return Ok(Vec::new());
    }
    let pending = ListParams::default().fields("status.phase=Pending");
    let pods = kube::Api::<Pod>::all(client.clone()).list(&pending).await?;
    let without_sandbox: BTreeSet<String> =
        pods.into_iter().filter(lacks_sandbox).filter_map(|it| it.metadata.uid).collect();
    Ok(failures(events, &without_sandbox))
}

/// A pod is given its address with its sandbox.
fn lacks_sandbox(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Pending") && status.pod_ip.is_none())
}

/// Each attempt names a new sandbox, so one pod has many events until Kubernetes begins to combine them.
fn failures(mut events: Vec<Event>, pod_uids: &BTreeSet<String>) -> Vec<SandboxFailure> {
    events.retain(|event| event.involved_object.uid.as_ref().is_some_and(|uid| pod_uids.contains(uid)));
    events.sort_by_key(|event| (event.involved_object.uid.clone(), event.last_timestamp.clone()));
    let mut failures = Vec::new();
    for of_one_pod in events.chunk_by(|one, other| one.involved_object.uid == other.involved_object.uid) {
        let Some(last) = of_one_pod.last() else { continue };
        let pod = last.involved_object.clone();
        let mut failure = SandboxFailure {
            pod: format!("{}/{}", pod.namespace.unwrap_or_default(), pod.name.unwrap_or_default()),
            node: last.source.clone().and_then(|source| source.host).unwrap_or_default(),
            message: last.message.clone().unwrap_or_default(),
            attempts: 0,
        };
        for event in of_one_pod {
            failure.attempts = failure.attempts.saturating_add(event.count.unwrap_or(1).unsigned_abs());
        }
        failures.push(failure);
    }
    failures
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::{SignedDuration, Timestamp};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_between_two_crashes_is_not_ready() {
        let ago = |seconds| Timestamp::now() - SignedDuration::from_secs(seconds);
        for (crashed, is_ready) in [(10, false), (600, true)] {
            let last =
                json!({"exitCode": 1, "reason": "Error", "startedAt": ago(crashed + 50), "finishedAt": ago(crashed)});
            let container = json!({
                "name": "kube-proxy", "image": "a", "imageID": "", "ready": true, "restartCount": 5,
                "state": {"running": {"startedAt": ago(crashed - 5)}}, "lastState": {"terminated": last},
            });
            let pod = json!({
                "metadata": {"name": "a", "namespace": "kube-system", "labels": {"k8s-app": "kube-proxy"}},
                "status": {"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [container]},
            });
            assert_eq!(network_pod(serde_json::from_value(pod).unwrap()).unwrap().is_ready, is_ready, "{crashed}");
        }
    }
}
