//! What runs on a node and what has exited, as its container runtime and its service manager see it.
//!
//! None of this needs a Kubernetes API server, unlike the status of static pods.

use crate::client::only;
use crate::files::join;
use crate::proto::common::ContainerDriver;
use crate::proto::machine as wire;
use crate::{Client, Error};

const KUBERNETES_NAMESPACE: &str = "k8s.io";
const SYSTEM_NAMESPACE: &str = "system";

/// One run of a container. The kubelet keeps the last run that exited beside the current one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodContainer {
    /// What [`Client::container_log`] and `talosctl logs -k` take.
    pub id: String,
    /// Such as `kube-system/kube-apiserver-cp1`.
    pub pod: String,
    pub name: String,
    pub image: String,
    pub state: ContainerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerState {
    Running,
    Exited,
    /// Created and not yet started, or unknown to the runtime.
    Other,
}

/// How often one of Talos's services has exited since it was last started from scratch or found healthy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceExits {
    pub service: String,
    pub count: usize,
    /// Talos's event for the last exit.
    pub message: String,
}

impl Client {
    /// The containers of the node's pods, in no order.
    pub async fn containers(&self) -> Result<Vec<PodContainer>, Error> {
        let request =
            wire::ContainersRequest { namespace: KUBERNETES_NAMESPACE.into(), driver: ContainerDriver::Cri.into() };
        let reply: wire::ContainersResponse = self.unary("/machine.MachineService/Containers", request).await?;
        let mut containers = Vec::new();
        for info in only(reply.messages)?.containers {
            let is_sandbox = info.id == info.pod_id;
            if is_sandbox {
                continue;
            }
            let state = match info.status.as_str() {
                "CONTAINER_RUNNING" => ContainerState::Running,
                "CONTAINER_EXITED" => ContainerState::Exited,
                _ => ContainerState::Other,
            };
            containers.push(PodContainer { id: info.id, pod: info.pod_id, name: info.name, image: info.image, state });
        }
        Ok(containers)
    }

    /// The last lines of the log of the container with this [`PodContainer::id`].
    pub async fn container_log(&self, id: &str, lines: u16) -> Result<String, Error> {
        self.log(KUBERNETES_NAMESPACE, ContainerDriver::Cri, id, lines).await
    }

    /// The last lines of the log of one of Talos's services, such as `kubelet`.
    pub async fn service_log(&self, service: &str, lines: u16) -> Result<String, Error> {
        self.log(SYSTEM_NAMESPACE, ContainerDriver::Containerd, service, lines).await
    }

    /// The services that have exited lately. Talos restarts them within seconds, so their state seldom shows it.
    pub async fn service_exits(&self) -> Result<Vec<ServiceExits>, Error> {
        let reply: wire::ServiceListResponse = self.unary("/machine.MachineService/ServiceList", ()).await?;
        Ok(only(reply.messages)?.services.into_iter().filter_map(exits_of).collect())
    }

    async fn log(&self, namespace: &str, driver: ContainerDriver, id: &str, lines: u16) -> Result<String, Error> {
        let request = wire::LogsRequest {
            namespace: namespace.into(),
            id: id.into(),
            driver: driver.into(),
            follow: false,
            tail_lines: lines.into(),
        };
        let bytes = join(self.collect("/machine.MachineService/Logs", request).await?);
        // A log is only shown to a person, and one bad byte must not hide the rest of it.
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

fn exits_of(service: wire::ServiceInfo) -> Option<ServiceExits> {
    let mut exits = Vec::new();
    for event in service.events?.events {
        if event.state == "Preparing" || event.msg == "Health check successful" {
            exits.clear();
        } else if event.msg.contains("going to restart") {
            exits.push(event.msg);
        }
    }
    Some(ServiceExits { service: service.id, count: exits.len(), message: exits.pop()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exits_are_counted_since_the_service_was_last_healthy_or_started_afresh() {
        let exit = ("Waiting", "Error running Containerd(kubelet), going to restart forever: exit code 1");
        let start = ("Running", "Started task kubelet (PID 7) for container kubelet");
        let unhealthy = ("Running", "Health check failed: connection refused");
        for (events, expected) in [
            (vec![start, exit, start, unhealthy, exit, start], Some(2)),
            (vec![start, exit, start, ("Running", "Health check successful"), unhealthy], None),
            (vec![exit, start, exit, ("Preparing", "Running pre state"), start, exit], Some(1)),
            (vec![], None),
        ] {
            let event = |(state, msg): &(&str, &str)| wire::ServiceEvent {
                msg: (*msg).to_owned(),
                state: (*state).to_owned(),
                ts: None,
            };
            let history = wire::ServiceEvents { events: events.iter().map(event).collect() };
            let service = wire::ServiceInfo { events: Some(history), ..Default::default() };
            assert_eq!(exits_of(service).map(|exits| exits.count), expected, "{events:?}");
        }
    }
}
