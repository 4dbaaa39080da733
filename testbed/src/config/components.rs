//! The parts of a config that each component of Kubernetes is started with.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Config, is_true, text, text_map, texts};

/// The stand-in has no list of real flags, so it takes those that begin like this for unknown ones.
const UNKNOWN_FLAG: &str = "no-such-";

/// What every static pod reads from the secrets that Talos renders for them.
const STATIC_POD_SECRETS: [&str; 5] = [
    "/cluster/aescbcEncryptionSecret",
    "/cluster/apiServer/certSANs",
    "/cluster/controlPlane",
    "/cluster/secretboxEncryptionSecret",
    "/cluster/serviceAccount",
];

impl Config {
    /// When this differs between two configs, Talos restarts the component.
    pub(crate) fn inputs_of(&self, component: &str) -> Value {
        let (sections, kinds): (&[&str], &[&str]) = match component {
            // One annotation on its pod counts the versions of every config file, the scheduler's included.
            "kube-apiserver" => (
                &["/cluster/apiServer", "/cluster/scheduler"],
                &["KubeA", "KubeClusterConfig", "KubeEtcdEncryption", "KubeScheduler", "KubeServiceAccount"],
            ),
            "kube-controller-manager" => (&["/cluster/controllerManager"], &["KubeControllerManager"]),
            "kube-scheduler" => (&["/cluster/scheduler"], &["KubeScheduler"]),
            _ => (&["/machine/kubelet", "/cluster/controlPlane/endpoint"], &["KubeletConfig", "KubeClusterConfig"]),
        };
        let secrets: &[&str] = if component == "kubelet" { &[] } else { &STATIC_POD_SECRETS };
        let mut inputs: Vec<&Value> = sections.iter().chain(secrets).map(|pointer| self.at(pointer)).collect();
        for document in &self.documents {
            let kind = document["kind"].as_str().unwrap_or_default();
            if kinds.iter().any(|start| kind.starts_with(start)) {
                inputs.push(document);
            }
        }
        if component == "kubelet" {
            return json!(inputs);
        }
        json!([inputs, self.kubernetes_secrets(), self.service_account_keys()])
    }

    /// The component's `extraArgs`, as its command line has them.
    pub(crate) fn flags_of(&self, component: &str) -> Vec<String> {
        let (old, kind) = match component {
            "kube-apiserver" => ("/cluster/apiServer/extraArgs", "KubeAPIServerConfig"),
            "kube-controller-manager" => ("/cluster/controllerManager/extraArgs", "KubeControllerManagerConfig"),
            "kube-scheduler" => ("/cluster/scheduler/extraArgs", "KubeSchedulerConfig"),
            "kube-proxy" => ("/cluster/proxy/extraArgs", "KubeProxyConfig"),
            "flannel" => {
                let old = "/cluster/network/cni/flannel/extraArgs";
                return texts(self.moved(old, "KubeFlannelCNIConfig", "/extraArgs"));
            }
            _ => ("/machine/kubelet/extraArgs", "KubeletConfig"),
        };
        let flags = text_map(self.moved(old, kind, "/extraArgs"));
        flags.into_iter().map(|(name, value)| format!("--{name}={value}")).collect()
    }

    /// What the component says as it exits, if this config makes it.
    pub(crate) fn error_of(&self, component: &str) -> Option<String> {
        let flags = self.flags_of(component);
        let error = unknown_flag(flags.iter().map(String::as_str));
        if component == "kube-apiserver" { error.or_else(|| self.api_server_error()) } else { error }
    }

    pub(crate) fn has_flannel(&self) -> bool {
        self.has_cni() && self.at("/cluster/network/cni/name") != "custom"
    }

    pub(crate) fn has_kube_proxy(&self) -> bool {
        !is_true(self.at("/cluster/proxy/disabled")) && self.document("KubeProxyConfig")["enabled"] != false
    }

    /// `None` if CoreDNS is turned off.
    pub(crate) fn core_dns_image(&self) -> Option<String> {
        if is_true(self.at("/cluster/coreDNS/disabled")) || self.document("KubeCoreDNSConfig")["enabled"] == false {
            return None;
        }
        let image = text(self.moved("/cluster/coreDNS/image", "KubeCoreDNSConfig", "/image"));
        Some(image.unwrap_or_else(|| "registry.k8s.io/coredns/coredns:v1.13.2".into()))
    }

    /// A blackhole route over the cluster's endpoint stands for any setting that parts a node from its peers.
    pub(crate) fn drops_packets_to_its_cluster(&self) -> bool {
        let routes = self.all("BlackholeRouteConfig");
        let mut subnets = routes.filter_map(|route| text(&route["name"])?.parse::<IpNet>().ok());
        subnets.any(|subnet| self.endpoint_addresses.iter().any(|address| subnet.contains(address)))
    }
}

/// What a Go program says of the first of these flags that it does not know.
pub(crate) fn unknown_flag<'a>(flags: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let flag = flags.into_iter().find(|flag| flag.trim_start_matches('-').starts_with(UNKNOWN_FLAG))?;
    Some(format!("unknown flag: {}", flag.split('=').next().unwrap_or_default()))
}
