//! What Talos has configured the kubelet to run, as opposed to the status that the kubelet last reported.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::Deserialize;

use crate::error::optional;
use crate::{Client, Error, ResourceKind};

const STATIC_POD_MANIFEST: ResourceKind = ResourceKind::new("k8s", "StaticPods.kubernetes.talos.dev");
/// Talos restarts the kubelet whenever one of these is written.
const KUBELET_INPUTS: [ResourceKind; 2] = [
    ResourceKind::new("k8s", "KubeletSpecs.kubernetes.talos.dev"),
    ResourceKind::new("secrets", "KubeletSecrets.secrets.talos.dev"),
];
/// A resource that is written this soon after a new config is assumed to result from that config.
const CONTROLLERS_REACT: Duration = Duration::from_secs(30);

/// A static pod as Talos renders it for the kubelet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaticPodManifest {
    /// Such as `kube-apiserver`.
    pub name: String,
    pub annotations: BTreeMap<String, String>,
    /// The command of the pod's first container.
    pub command: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodSpec {
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    command: Vec<String>,
}

impl Client {
    /// The control plane's static pods, and those that the config lists under `machine.pods`.
    pub async fn static_pod_manifests(&self) -> Result<Vec<StaticPodManifest>, Error> {
        let mut manifests = Vec::new();
        for resource in self.list(STATIC_POD_MANIFEST).await? {
            // A pod from the config may be of any shape, and must not hide the others.
            let Ok(pod) = resource.spec::<Pod>() else { continue };
            let command = pod.spec.containers.into_iter().next().unwrap_or_default().command;
            manifests.push(StaticPodManifest { name: resource.id, annotations: pod.metadata.annotations, command });
        }
        Ok(manifests)
    }

    /// Whether the config applied at `config_changed`, by the node's clock, gave the kubelet new settings.
    pub async fn kubelet_follows_config(&self, config_changed: SystemTime) -> Result<bool, Error> {
        // The upper bound excludes resources written early in the boot, while the clock was still ahead.
        let follows = |changed: SystemTime| (config_changed..config_changed + CONTROLLERS_REACT).contains(&changed);
        for kind in KUBELET_INPUTS {
            let input = optional(self.get(kind, "kubelet").await)?;
            if input.and_then(|input| input.changed).is_some_and(follows) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
