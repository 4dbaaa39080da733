//! The parts of a config that a real kubelet is started with.

use ipnet::IpNet;
use serde_json::Value;

use super::{Config, is_true, text, texts};

impl Config {
    /// The fields that the config sets in the KubeletConfiguration.
    pub(crate) fn kubelet_configuration(&self) -> &Value {
        self.moved("/machine/kubelet/extraConfig", "KubeletConfig", "/config")
    }

    pub(crate) fn kubelet_uses_seccomp(&self) -> bool {
        let field = "/defaultRuntimeSeccompProfileEnabled";
        is_true(self.moved(&format!("/machine/kubelet{field}"), "KubeletConfig", field))
    }

    pub(crate) fn cluster_domain(&self) -> String {
        let domain = self.moved("/cluster/network/dnsDomain", "KubeNetworkConfig", "/dnsDomain");
        text(domain).unwrap_or_else(|| "cluster.local".into())
    }

    /// The name servers of pods. By default they are the tenth address of each service subnet.
    pub(crate) fn cluster_dns(&self) -> Vec<String> {
        let given = texts(self.moved("/machine/kubelet/clusterDNS", "KubeletConfig", "/clusterDNS"));
        if given.is_empty() { self.dns_service_addresses() } else { given }
    }

    pub(crate) fn dns_service_addresses(&self) -> Vec<String> {
        let tenth = |subnet: &String| {
            let subnet: IpNet = subnet.parse().ok()?;
            Some(subnet.hosts().filter(|address| *address != subnet.network()).nth(9)?.to_string())
        };
        self.service_subnets().iter().filter_map(tenth).collect()
    }
}
