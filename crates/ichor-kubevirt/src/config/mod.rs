//! The options of the providers that run on KubeVirt, and the objects that make up a cluster there.

mod check;
pub mod keys;
mod machine;
mod manifest;
mod names;
mod objects;
mod patch;
pub mod read;
mod rules;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use ichor_spec::Cluster;
use ichor_spec::provider::{Addressing, Capabilities, Files, ProviderConfig, Report, Scope, Unusable};
use ichor_talos_config::Config;
use ichor_yaml::{Findings, Node};
use serde_json::Value;

pub use keys::KIND;
pub use manifest::{Manifest, to_yaml};
pub use names::{CLUSTER_LABEL, KEYS_ANNOTATION, NODE_LABEL, Names, ROLE_LABEL, SHAPE_ANNOTATION};
pub(crate) use objects::IMAGE_SIZE;
pub use objects::{Objects, quantity, render};
pub(crate) use rules::{MASQUERADE_SHARED, RULES, SERVICE_UNRESOLVED};

/// These defaults avoid what Talos, kubeadm, kind, k3s and Calico give a host cluster by default.
pub(crate) const POD_SUBNET: &str = "10.243.0.0/16";
pub(crate) const SERVICE_SUBNET: &str = "10.95.0.0/16";
pub(crate) const DNS_DOMAIN: &str = "cluster.internal";

/// Where on which host cluster the machines run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubeVirt {
    /// Without one, the file that kubectl would read.
    pub kubeconfig: Option<PathBuf>,
    /// Without one, the current context.
    pub context: Option<String>,
    pub namespace: String,
    /// Without one, the host's default.
    pub storage_class: Option<String>,
    pub service_type: ServiceType,
    pub network: Binding,
    pub node_selector: BTreeMap<String, String>,
    /// The DNS domain of the host's Services.
    pub host_domain: String,
    pub vm_patches: Vec<Value>,
}

impl KubeVirt {
    /// A namespace of the cluster that kubectl would talk to, with every other option at its default.
    pub fn in_namespace(namespace: &str) -> Self {
        Self {
            kubeconfig: None,
            context: None,
            namespace: namespace.to_owned(),
            storage_class: None,
            service_type: ServiceType::ClusterIp,
            network: Binding::default(),
            node_selector: BTreeMap::new(),
            host_domain: "cluster.local".to_owned(),
            vm_patches: Vec::new(),
        }
    }
}

/// How a VM is attached to the host's network.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Binding {
    /// The VM takes its pod's address, which changes at each start.
    #[default]
    Bridge,
    /// The VM has the address 10.0.2.2, behind its pod's address.
    Masquerade,
    /// The VM is on the network of this NetworkAttachmentDefinition, and not on the pod network.
    Multus(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ServiceType {
    #[default]
    ClusterIp,
    NodePort,
    LoadBalancer,
}

impl Binding {
    pub fn is_pod(&self) -> bool {
        !matches!(self, Self::Multus(_))
    }
}

impl fmt::Display for ServiceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ClusterIp => "ClusterIP",
            Self::NodePort => "NodePort",
            Self::LoadBalancer => "LoadBalancer",
        })
    }
}

impl KubeVirt {
    /// Each DNS name of this Service inside the host cluster, with the fully qualified one last.
    pub fn names_of(&self, service: &str) -> [String; 4] {
        let Self { namespace, host_domain, .. } = self;
        [
            service.to_owned(),
            format!("{service}.{namespace}"),
            format!("{service}.{namespace}.svc"),
            format!("{service}.{namespace}.svc.{host_domain}"),
        ]
    }
}

impl ProviderConfig for KubeVirt {
    fn name(&self) -> &'static str {
        KIND.key.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            addressing: if self.network.is_pod() { Addressing::PodNetwork } else { Addressing::InSpec },
            longest_vm_name: check::LONGEST_NAME,
            ..Capabilities::VIRTUAL_MACHINES
        }
    }

    fn apply_defaults(&self, cluster_name: &Node, kubernetes: &mut Node, network: &mut Node, scope: &Scope<'_>) {
        read::apply_defaults(self, cluster_name, kubernetes, network, scope);
    }

    fn service_names(&self, cluster_name: &str) -> Vec<String> {
        if self.network.is_pod() { self.names_of(&Names::new(cluster_name).service()).into() } else { Vec::new() }
    }

    fn read_vm_patches(&self, written: Option<&Node>, files: &Files<'_>, scope: &Scope<'_>) -> Option<Vec<Value>> {
        Some(read::vm_patches(written, files, scope))
    }

    fn report_unusable(&self, what: Unusable<'_>, written: &Node, scope: &Scope<'_>) {
        match what {
            Unusable::Address => read::ignore(written, "an address", scope),
            Unusable::BootAddress => read::ignore(written, "`bootAddress`", scope),
            Unusable::NodeList(_) | Unusable::NodeVariable(_) => {}
        }
    }

    fn check_config(&self, cluster: &Cluster, config: &Config, found: &mut Findings) {
        if self.network.is_pod() {
            check::config_on_pod_network(cluster, self, config, found);
        }
    }

    fn check(&self, cluster: &Cluster, pools: &Node, report: &Report) {
        check::check(cluster, pools, report);
    }
}
