//! Which of a node's services and system pods run, and the logs of those that have exited.

use futures::future::join_all;
use ichor_doctor::live::{Exit, Pod, ServiceExit};
use ichor_talos_api::{Client, ContainerState, PodContainer, StaticPodStatus};

use super::network_pods;

/// Enough to get past the stack trace of a panic.
const LOG_LINES: u16 = 100;
const CONTROL_PLANE: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

pub(super) async fn pods(client: &Client) -> Vec<Pod> {
    let (statuses, containers) = tokio::join!(client.static_pods(), client.containers());
    let (statuses, containers) = (statuses.unwrap_or_default(), containers.ok());
    let components = CONTROL_PLANE.into_iter().chain(network_pods::COMPONENTS.map(|(_, container)| container));
    let pods = components.map(|component| pod(client, component, &statuses, containers.as_deref()));
    join_all(pods).await.into_iter().flatten().collect()
}

/// `None` if the node has no trace of the component.
async fn pod(
    client: &Client,
    component: &str,
    statuses: &[StaticPodStatus],
    containers: Option<&[PodContainer]>,
) -> Option<Pod> {
    let mut pod = Pod { component: component.to_owned(), ..Pod::default() };

    let status = statuses.iter().find(|status| status.id.starts_with(&format!("kube-system/{component}-")));
    if let Some(status) = status {
        pod.is_ready = status.ready;
        if let Some(container) = status.containers.iter().find(|container| container.name == component) {
            pod.image.clone_from(&container.image);
            pod.waiting.clone_from(&container.waiting);
            let started = container.started_at.as_ref().and_then(|time| time.parse::<jiff::Timestamp>().ok());
            pod.started = started.map(Into::into);
        }
    }

    let is_run = |container: &&PodContainer| container.name == component && container.pod.starts_with("kube-");
    let runs: Vec<&PodContainer> = containers.unwrap_or_default().iter().filter(is_run).collect();
    if status.is_none() && runs.is_empty() {
        return None;
    }
    pod.is_running = containers.map(|_| runs.iter().any(|run| run.state == ContainerState::Running));
    if pod.is_running == Some(false) {
        // The runtime lists runs in no order and with no times, so only their logs tell which was last.
        let exited = runs.iter().filter(|run| run.state == ContainerState::Exited);
        let exits = exited.map(async |run| Exit {
            container_id: run.id.clone(),
            log: client.container_log(&run.id, LOG_LINES).await.unwrap_or_default(),
        });
        pod.last_exit = join_all(exits).await.into_iter().max_by_key(Exit::time);
    }
    Some(pod)
}

pub(super) async fn service_exits(client: &Client) -> Vec<ServiceExit> {
    let mut exits = Vec::new();
    for reported in client.service_exits().await.unwrap_or_default() {
        let log = client.service_log(&reported.service, LOG_LINES).await.unwrap_or_default();
        exits.push(ServiceExit { service: reported.service, count: reported.count, message: reported.message, log });
    }
    exits
}
