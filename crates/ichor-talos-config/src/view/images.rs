//! The images that decide which Kubernetes a node runs.

use ichor_yaml::Node;

use super::kind;
use crate::Config;

/// None where a config names no image: a worker has only the kubelet's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KubernetesImages {
    pub kubelet: Option<String>,
    pub api_server: Option<String>,
    pub controller_manager: Option<String>,
    pub scheduler: Option<String>,
    pub proxy: Option<String>,
}

/// Each image's document, and its path in the main one, in the order of the fields above.
const PLACES: [(&str, &str); 5] = [
    ("KubeletConfig", "machine.kubelet.image"),
    ("KubeAPIServerConfig", "cluster.apiServer.image"),
    ("KubeControllerManagerConfig", "cluster.controllerManager.image"),
    ("KubeSchedulerConfig", "cluster.scheduler.image"),
    ("KubeProxyConfig", "cluster.proxy.image"),
];

impl Config {
    pub fn kubernetes_images(&self) -> KubernetesImages {
        let [kubelet, api_server, controller_manager, scheduler, proxy] = PLACES.map(|(kind, path)| {
            self.moved(kind, "image", path).and_then(Node::as_str).filter(|image| !image.is_empty()).map(str::to_owned)
        });
        KubernetesImages { kubelet, api_server, controller_manager, scheduler, proxy }
    }

    /// Replaces only the images that are set in both, so that a worker never gains control plane sections.
    pub fn set_kubernetes_images(&mut self, images: &KubernetesImages) {
        let KubernetesImages { kubelet, api_server, controller_manager, scheduler, proxy } = images;
        for ((own_kind, in_main), image) in
            PLACES.into_iter().zip([kubelet, api_server, controller_manager, scheduler, proxy])
        {
            let Some(image) = image else { continue };
            for document in &mut self.documents {
                let path = match kind(document) {
                    "" => in_main,
                    kind if kind == own_kind => "image",
                    _ => continue,
                };
                if let Some(old) = document.at(path).filter(|old| old.as_str() != Some(image)) {
                    let new = Node::from(image).derived_from(old);
                    document.set(path, new);
                }
            }
        }
    }
}
