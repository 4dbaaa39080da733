//! Preflight checks for a Kubernetes upgrade.

use std::collections::BTreeSet;

use ichor_planner::{Action, ComponentSkew, Plan};
use ichor_spec::Cluster;
use ichor_talos_config::{Minor, Role};
use ichor_yaml::{Diagnostic, Findings};
use kube::api::ListParams;

use crate::addons::Bootstrap;
use crate::kube_api::{Collection, KubeClient};
use crate::kubernetes::Kubernetes;
use crate::observe::Watcher;
use crate::rules::{API_REMOVED, API_STILL_REQUESTED, MANIFESTS_PRUNED};
use crate::tasks::manifests;

/// Resources that Kubernetes removes entirely: the minor version that does, the `apiVersion`, the kind and the plural.
/// A resource that only loses a version is not listed, since its objects are still served in another.
const REMOVED_RESOURCES: [(u16, &str, &str, &str); 5] = [
    (25, "policy/v1beta1", "PodSecurityPolicy", "podsecuritypolicies"),
    (29, "networking.k8s.io/v1alpha1", "ClusterCIDR", "clustercidrs"),
    (32, "resource.k8s.io/v1alpha3", "PodSchedulingContext", "podschedulingcontexts"),
    (37, "scheduling.k8s.io/v1alpha2", "Workload", "workloads"),
    (37, "scheduling.k8s.io/v1alpha2", "PodGroup", "podgroups"),
];
const REQUESTED_METRIC: &str = "apiserver_requested_deprecated_apis{";
const DEFAULT_PORT: u16 = 6443;

/// What the plan's Kubernetes upgrade would break or delete. Empty if the plan has no such upgrade.
pub async fn check_kubernetes_upgrade(watcher: &Watcher, cluster: &Cluster, plan: &Plan) -> Findings {
    let mut found = Findings::new();
    let is_api_up = watcher.observed().api().nodes().is_some();
    // With the API down nothing can be checked, and changing the version may be what brings it back.
    let Some(kubernetes) = watcher.access.kubernetes.as_ref().filter(|_| is_api_up) else { return found };
    let actions: Vec<&Action> = plan.steps().map(|step| &step.action).collect();
    if let Some(ComponentSkew { runs, wants, .. }) = actions.iter().find_map(|action| new_minor(action)) {
        found.extend(removed_resources(kubernetes, runs.minor(), wants.minor()).await);
        found.extend(requested_apis(kubernetes, cluster, wants.minor()).await);
    }
    if actions.iter().any(|action| matches!(action, Action::SyncManifests)) {
        found.extend(obsolete_objects(watcher, kubernetes, cluster).await);
    }
    found.retain(|finding| !cluster.waived(finding.code(), None));
    found
}

fn new_minor(action: &Action) -> Option<&ComponentSkew> {
    match action {
        Action::Component { skew, .. } if skew.wants.minor() > skew.runs.minor() => Some(skew),
        _ => None,
    }
}

async fn read_metrics(server: &Kubernetes) -> Option<String> {
    let request = http::Request::get("/metrics").body(Vec::new()).ok()?;
    KubeClient::with_short_timeout(server.client.clone()).request_text(request).await.ok()
}

async fn removed_resources(kubernetes: &Kubernetes, from: Minor, to: Minor) -> Findings {
    let mut found = Findings::new();
    let client = KubeClient::with_short_timeout(kubernetes.client.clone());
    for (removed_in, api_version, kind, resource) in REMOVED_RESOURCES {
        if !(from < Minor::v1(removed_in) && Minor::v1(removed_in) <= to) {
            continue;
        }
        let collection = Collection::new(api_version, kind, resource, None);
        let problem = match client.list(&collection, &ListParams::default().limit(1)).await {
            Ok(Some(list)) if !list.items.is_empty() => "the cluster has some".to_owned(),
            Ok(_) => continue,
            Err(error) => format!("they cannot be listed: {error}"),
        };
        let group = api_version.split('/').next().unwrap_or_default();
        let finding =
            API_REMOVED.finding(format!("Kubernetes {to} removes {resource} of {api_version}, and {problem}"));
        found.push(finding.help(format!("find them with `kubectl get {resource}.{group} -A`, and delete them first")));
    }
    found
}

/// Each API server counts only its own requests, and forgets them when it restarts.
async fn requested_apis(endpoint: &Kubernetes, cluster: &Cluster, to: Minor) -> Option<Diagnostic> {
    let control_planes = cluster.nodes.iter().filter(|node| node.role == Role::ControlPlane);
    let mut servers: Vec<Kubernetes> =
        control_planes.filter_map(|node| endpoint.at(&node.address, DEFAULT_PORT).ok()).collect();
    servers.push(endpoint.clone());
    let metrics = futures::future::join_all(servers.iter().map(read_metrics)).await;
    let apis: BTreeSet<String> = metrics.into_iter().flatten().flat_map(|text| removed_by(&text, to)).collect();
    if apis.is_empty() {
        return None;
    }
    let message =
        format!("something still requests APIs that Kubernetes {to} removes: {}", Vec::from_iter(apis).join(", "));
    Some(
        API_STILL_REQUESTED
            .finding(message)
            .help("update those clients first; the audit log names them, by the annotation `k8s.io/removed-release`"),
    )
}

/// The APIs in an API server's metrics that were requested, and are gone in `to`.
fn removed_by(metrics: &str, to: Minor) -> Vec<String> {
    let mut apis = Vec::new();
    for labels in metrics.lines().filter_map(|line| line.strip_prefix(REQUESTED_METRIC)) {
        let label = |name: &str| {
            let value = labels.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix("=\""));
            value.and_then(|value| value.split('"').next()).unwrap_or_default()
        };
        if label("removed_release").parse::<Minor>().is_ok_and(|removed_in| removed_in <= to) {
            let api_version = format!("{}/{}", label("group"), label("version"));
            apis.push(format!("{} of {}", label("resource"), api_version.trim_start_matches('/')));
        }
    }
    apis
}

async fn obsolete_objects(watcher: &Watcher, kubernetes: &Kubernetes, cluster: &Cluster) -> Option<Diagnostic> {
    let look = async {
        let control_planes = manifests::control_planes(&watcher.access, cluster).await?;
        Bootstrap::new(&kubernetes.client, &cluster.addons).obsolete_objects(&control_planes).await
    };
    let message = match look.await {
        Ok(objects) if objects.is_empty() => return None,
        Ok(objects) => format!("the upgrade deletes what has left Talos's manifests: {}", objects.join(", ")),
        Err(reason) => {
            format!("the upgrade deletes what has left Talos's manifests, which cannot be listed now: {reason}")
        }
    };
    Some(MANIFESTS_PRUNED.finding(message).help("to keep an object, list it under `addons.manifests`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_requests_for_what_the_new_version_removes_count() {
        let line = |group: &str, release: &str, resource: &str| {
            format!(
                "{REQUESTED_METRIC}group=\"{group}\",removed_release=\"{release}\",resource=\"{resource}\",\
                 subresource=\"status\",version=\"v1beta3\"}} 1\n"
            )
        };
        let metrics = [line("flow", "1.32", "schemas"), line("", "", "endpoints"), line("later", "1.33", "things")];
        assert_eq!(removed_by(&metrics.concat(), Minor::v1(32)), ["schemas of flow/v1beta3"]);
    }
}
