//! Reading the pods of the CNI, kube-proxy and CoreDNS, and the kubelets' heartbeats.

use ichor_planner::{SystemRole, Workload, WorkloadPod};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::core::Selector;
use kube::{Api, Client, ResourceExt};

use crate::kube_api::ask;

const SYSTEM: &str = "kube-system";
/// Whatever its name, a CNI puts its config here on each node.
const CNI_CONFIG: &str = "/etc/cni/net.d";

/// The `renewTime` of each Node's Lease, by the Node's name.
pub(super) async fn heartbeats(client: &Client) -> Result<Vec<(String, String)>, String> {
    let leases = ask(Api::<Lease>::namespaced(client.clone(), "kube-node-lease").list(&ListParams::default())).await?;
    let renewal = |lease: Lease| Some((lease.name_any(), lease.spec?.renew_time?.0.to_string()));
    Ok(leases.into_iter().filter_map(renewal).collect())
}

pub(crate) async fn system_workloads(client: &Client) -> Result<Vec<Workload>, String> {
    let (daemon_sets, deployments) =
        (Api::<DaemonSet>::all(client.clone()), Api::<Deployment>::namespaced(client.clone(), SYSTEM));
    let everything = ListParams::default();
    let (daemon_sets, core_dns) = tokio::join!(ask(daemon_sets.list(&everything)), ask(deployments.get_opt("coredns")));
    let mut found: Vec<Found> = daemon_sets?.into_iter().filter_map(system_daemon_set).collect();
    found.extend(core_dns?.and_then(core_dns_deployment));
    futures::future::try_join_all(found.into_iter().map(|found| with_pods(client, found))).await
}

/// A workload whose pods have not been read yet.
struct Found {
    role: SystemRole,
    metadata: ObjectMeta,
    selector: LabelSelector,
    observed_generation: Option<i64>,
    desired: i32,
    updated: i32,
}

fn system_daemon_set(set: DaemonSet) -> Option<Found> {
    let is_kube_proxy = set.namespace().as_deref() == Some(SYSTEM) && set.name_any() == "kube-proxy";
    let spec = set.spec?;
    let volumes = spec.template.spec.iter().flat_map(|pod| pod.volumes.iter().flatten());
    let mut host_paths = volumes.filter_map(|volume| volume.host_path.as_ref());
    let role = if is_kube_proxy {
        SystemRole::KubeProxy
    } else if host_paths.any(|mount| mount.path.trim_end_matches('/') == CNI_CONFIG) {
        SystemRole::Cni
    } else {
        return None;
    };
    let status = set.status.unwrap_or_default();
    // Under this strategy the pods are replaced only when somebody deletes them.
    let is_on_delete = spec.update_strategy.and_then(|strategy| strategy.type_).as_deref() == Some("OnDelete");
    let updated = if is_on_delete {
        status.current_number_scheduled
    } else {
        status.updated_number_scheduled.unwrap_or_default()
    };
    Some(Found {
        role,
        metadata: set.metadata,
        selector: spec.selector,
        observed_generation: status.observed_generation,
        desired: status.desired_number_scheduled,
        updated,
    })
}

fn core_dns_deployment(deployment: Deployment) -> Option<Found> {
    let spec = deployment.spec?;
    let status = deployment.status.unwrap_or_default();
    Some(Found {
        role: SystemRole::CoreDns,
        metadata: deployment.metadata,
        selector: spec.selector,
        observed_generation: status.observed_generation,
        desired: spec.replicas.unwrap_or(1),
        updated: status.updated_replicas.unwrap_or_default(),
    })
}

async fn with_pods(client: &Client, found: Found) -> Result<Workload, String> {
    let namespace = found.metadata.namespace.unwrap_or_default();
    let name = format!("{namespace}/{}", found.metadata.name.unwrap_or_default());
    let selector = Selector::try_from(found.selector).map_err(|error| format!("the selector of {name}: {error}"))?;
    let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
    let pods = ask(pods.list(&ListParams::default().labels_from(&selector))).await?;
    let count = |number: i32| usize::try_from(number).unwrap_or_default();
    Ok(Workload {
        role: found.role,
        name,
        is_observed: found.observed_generation >= found.metadata.generation,
        desired: count(found.desired),
        outdated: count(found.desired - found.updated),
        pods: pods.into_iter().filter(|pod| !has_ended(pod)).map(workload_pod).collect(),
    })
}

/// A reboot leaves pods behind that have failed, and are never started again.
fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.metadata.deletion_timestamp.is_some() || matches!(phase, Some("Succeeded" | "Failed"))
}

pub(super) fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Whether the pod is Ready, and not merely between two crashes.
pub(crate) fn runs_steadily(pod: &Pod) -> bool {
    is_ready(pod) && recent_crash(pod, Timestamp::now()).is_none()
}

fn workload_pod(pod: Pod) -> WorkloadPod {
    let now = Timestamp::now();
    let problem = match is_ready(&pod) {
        true => recent_crash(&pod, now).or_else(|| has_just_started(&pod, now).then(|| "has just started".to_owned())),
        false => Some(why_not_ready(&pod)),
    };
    WorkloadPod { name: pod.name_any(), node: pod.spec.and_then(|spec| spec.node_name), problem }
}

/// A container without a readiness probe is Ready from its start until the kubelet notices that it has exited.
fn has_just_started(pod: &Pod, now: Timestamp) -> bool {
    const NOTICED_WITHIN: i64 = 5;
    let has_probe = |status: &ContainerStatus| {
        let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        containers.any(|container| container.name == status.name && container.readiness_probe.is_some())
    };
    let age = |status: &ContainerStatus| {
        Some(now.as_second() - status.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0.as_second())
    };
    let mut statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    // A node's clock may be ahead of ours, and that must not make the wait long.
    statuses.any(|status| !has_probe(status) && age(status).is_some_and(|age| age.abs() < NOTICED_WITHIN))
}

/// Flannel and kube-proxy have no readiness probe, so a crash loop is Ready between its crashes. A container that last
/// failed soon after its start counts only once it has outlived that run.
fn recent_crash(pod: &Pod, now: Timestamp) -> Option<String> {
    const LONGEST_CRASHING_RUN: i64 = 60;
    const MARGIN: i64 = 5;
    let has_crashed = |container: &ContainerStatus| {
        let last = container.last_state.as_ref()?.terminated.as_ref()?;
        let last_run = last.finished_at.as_ref()?.0.as_second() - last.started_at.as_ref()?.0.as_second();
        let this_run = now.as_second() - container.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0.as_second();
        let has_failed = last.reason.as_deref() == Some("Error") && last_run < LONGEST_CRASHING_RUN;
        (has_failed && this_run < last_run + MARGIN).then(|| format!("restarted after exit code {}", last.exit_code))
    };
    pod.status.as_ref()?.container_statuses.iter().flatten().find_map(has_crashed)
}

fn why_not_ready(pod: &Pod) -> String {
    let Some(status) = &pod.status else { return "Pending".to_owned() };
    for container in status.init_container_statuses.iter().chain(&status.container_statuses).flatten() {
        if let Some(reason) = container.state.as_ref().and_then(|state| state.waiting.as_ref()?.reason.clone()) {
            return reason;
        }
    }
    let mut conditions = status.conditions.iter().flatten();
    let unschedulable = conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    match (unschedulable.and_then(|condition| condition.message.clone()), status.phase.as_deref()) {
        (Some(message), _) => message,
        (None, Some("Running")) => "running, but not ready".to_owned(),
        (None, _) => "Pending".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_container_without_a_probe_counts_as_ready_only_once_a_crash_would_have_been_reported() {
        for (probe, age, is_ready) in
            [(json!(null), 1, false), (json!(null), 60, true), (json!(null), -600, true), (json!({}), 1, true)]
        {
            let started = Timestamp::now() - k8s_openapi::jiff::SignedDuration::from_secs(age);
            let container = json!({
                "name": "a", "image": "a", "imageID": "", "ready": true, "restartCount": 0,
                "state": {"running": {"startedAt": started}},
            });
            let pod = json!({
                "spec": {"containers": [{"name": "a", "readinessProbe": probe}]},
                "status": {"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [container]},
            });
            assert_eq!(workload_pod(serde_json::from_value(pod).unwrap()).problem.is_none(), is_ready, "{probe} {age}");
        }
    }

    #[test]
    fn a_container_between_two_crashes_does_not_count_as_ready() {
        let at = |second: i64| Timestamp::from_second(second).unwrap();
        for (reason, last_start, now, is_crashing) in [
            ("Error", 970, 1_020, true),
            ("Error", 970, 1_050, false),
            ("Error", 100, 1_011, false),
            ("Unknown", 970, 1_011, false),
        ] {
            let last = json!({"exitCode": 1, "reason": reason, "startedAt": at(last_start), "finishedAt": at(1_000)});
            let container = json!({
                "name": "a", "image": "a", "imageID": "", "ready": true, "restartCount": 1,
                "state": {"running": {"startedAt": at(1_010)}}, "lastState": {"terminated": last},
            });
            let pod = serde_json::from_value(json!({"status": {"containerStatuses": [container]}})).unwrap();
            assert_eq!(recent_crash(&pod, at(now)).is_some(), is_crashing, "{reason} {last_start} {now}");
        }
    }
}
