//! Reading whether a control plane runs the static pods that Talos has rendered, and whether its API server is ready.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::io;
use std::time::Duration;

use ichor_planner::{ApiServer, ControlPlane, MirrorPod, RenderedPod};
use ichor_spec::Host;
use ichor_talos_api::{Client, Error, StaticPodManifest};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use tokio::time::timeout;

use super::optional;
use super::pods::is_ready;
use crate::kubernetes::Kubernetes;

const API_SERVER: &str = "kube-apiserver";
const COMPONENTS: [&str; 3] = [API_SERVER, "kube-controller-manager", "kube-scheduler"];
const DEFAULT_PORT: u16 = 6443;
/// A firewall may drop requests to a node's own API server, and each observation then takes this much longer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// Keeps its connection to the node's own API server between observations.
#[derive(Default)]
pub(super) struct Reader {
    own: Option<(u16, Kubernetes)>,
}

impl Reader {
    pub(super) async fn read(
        &mut self,
        talos: &Client,
        endpoint: &Kubernetes,
        address: &Host,
        node_name: &str,
    ) -> Result<ControlPlane, Error> {
        let mut manifests = optional(talos.static_pod_manifests().await)?.unwrap_or_default();
        manifests.retain(|manifest| COMPONENTS.contains(&manifest.name.as_str()));
        let Some(port) = manifests.iter().find(|manifest| manifest.name == API_SERVER).map(secure_port) else {
            return Ok(ControlPlane { rendered: Vec::new(), api_server: ApiServer::Unreachable });
        };
        if self.own.as_ref().is_none_or(|(known, _)| *known != port) {
            self.own = endpoint.at(address, port).ok().map(|own| (port, own));
        }
        let (mirrors, api_server) = match &self.own {
            Some((_, own)) => match mirror_pods(own, node_name).await {
                Ok(mirrors) => (Some(mirrors), readiness(own).await),
                Err(api_server) => (mirror_pods(endpoint, node_name).await.ok(), api_server),
            },
            None => (mirror_pods(endpoint, node_name).await.ok(), ApiServer::Unreachable),
        };
        // The connection may be older than a firewall rule. Only a new one shows whether the port is still open.
        if api_server == ApiServer::Silent {
            self.own = None;
        }
        let mut rendered = Vec::new();
        for manifest in manifests {
            let mirror = mirrors.as_ref().map_or(MirrorPod::Unknown, |mirrors| compare(&manifest, mirrors, node_name));
            rendered.push(RenderedPod { name: manifest.name, mirror });
        }
        Ok(ControlPlane { rendered, api_server })
    }
}

fn secure_port(manifest: &StaticPodManifest) -> u16 {
    let given = manifest.command.iter().find_map(|argument| argument.strip_prefix("--secure-port=")?.parse().ok());
    given.unwrap_or(DEFAULT_PORT)
}

/// On failure, returns what the error implies about the state of that API server.
async fn mirror_pods(server: &Kubernetes, node_name: &str) -> Result<Vec<Pod>, ApiServer> {
    let chosen = ListParams::default()
        .labels(&format!("k8s-app in ({})", COMPONENTS.join(",")))
        .fields(&format!("spec.nodeName={node_name}"));
    let pods = kube::Api::<Pod>::namespaced(server.client.clone(), "kube-system");
    match timeout(REQUEST_TIMEOUT, pods.list(&chosen)).await {
        Ok(Ok(list)) => Ok(list.items),
        Ok(Err(error)) => Err(failure(&error)),
        Err(_) => Err(timed_out(server)),
    }
}

async fn readiness(server: &Kubernetes) -> ApiServer {
    match timeout(REQUEST_TIMEOUT, server.readyz()).await {
        Ok(Ok(status)) if status.is_success() => ApiServer::Ready,
        Ok(Ok(status)) => ApiServer::NotReady(format!("/readyz says {status}")),
        Ok(Err(error)) => failure(&error),
        Err(_) => timed_out(server),
    }
}

fn timed_out(server: &Kubernetes) -> ApiServer {
    if server.has_connected() { ApiServer::Silent } else { ApiServer::Unreachable }
}

fn failure(error: &kube::Error) -> ApiServer {
    if let kube::Error::Api(status) = error {
        return ApiServer::NotReady(status.message.clone());
    }
    let mut causes = std::iter::successors(Some(error as &dyn StdError), |error| (*error).source());
    let is_refusal = |error: &io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if causes.any(|cause| cause.downcast_ref().is_some_and(is_refusal)) {
        ApiServer::Refused
    } else {
        ApiServer::Unreachable
    }
}

/// Talos notes in annotations which versions of its config and its secrets a pod was rendered from.
fn compare(manifest: &StaticPodManifest, mirrors: &[Pod], node_name: &str) -> MirrorPod {
    let name = format!("{}-{node_name}", manifest.name);
    let Some(mirror) = mirrors.iter().find(|pod| pod.name_any() == name) else { return MirrorPod::Missing };
    if !has_all(mirror.annotations(), &manifest.annotations) || mirror.metadata.deletion_timestamp.is_some() {
        return MirrorPod::Outdated;
    }
    let containers = mirror.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let container_id = containers.filter(|it| it.name == manifest.name).find_map(|it| it.container_id.clone());
    MirrorPod::Current { ready: is_ready(mirror), container_id: container_id.unwrap_or_default() }
}

fn has_all(annotations: &BTreeMap<String, String>, wanted: &BTreeMap<String, String>) -> bool {
    wanted.iter().all(|(key, value)| annotations.get(key) == Some(value))
}
