//! What a provider has.

use std::sync::Arc;

use ichor_spec::{Host, NodeSpec};

use crate::kubevirt::{Estate, Survey, instance_address};
use crate::libvirt::Hypervisor;

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// Where this cluster's machines may answer.
    pub addresses: Vec<Host>,
    pub holdings: Holdings,
}

/// The objects at a provider that makes machines: ours, and those that could be in their way.
#[derive(Clone, Debug, Default)]
pub enum Holdings {
    #[default]
    Nothing,
    Libvirt(Arc<Hypervisor>),
    KubeVirt(Arc<Estate>),
    Capi(Arc<crate::capi::Management>),
}

impl Inventory {
    pub fn new(addresses: Vec<Host>, holdings: Holdings) -> Self {
        Self { addresses, holdings }
    }
}

impl Holdings {
    /// Whether the cluster of this name has any machine or disk, which may hold a config.
    pub fn has_machines_of(&self, cluster: &str) -> bool {
        match self {
            Self::Nothing => false,
            Self::Libvirt(host) => {
                host.domains_of(cluster).next().is_some() || host.volumes_of(cluster).next().is_some()
            }
            Self::KubeVirt(estate) => !estate.machine_names().is_empty(),
            Self::Capi(live) => live.has_cluster(cluster),
        }
    }

    /// The namespace and the context that were looked in, where the spec alone does not say.
    pub fn place(&self) -> Option<String> {
        let location = &self.survey()?.location;
        Some(format!("the namespace {} of {}", location.namespace, location.context))
    }

    pub(crate) fn survey(&self) -> Option<&Survey> {
        match self {
            Self::KubeVirt(estate) => Some(estate.survey()),
            Self::Capi(live) => Some(&live.survey),
            _ => None,
        }
    }

    /// The address that the provider has given the node for now, where the spec has none.
    pub fn address_of(&self, node: &NodeSpec) -> Option<Host> {
        if let Self::Capi(live) = self {
            return live.address_of(node.name.as_str());
        }
        let Self::KubeVirt(estate) = self else { return None };
        let instance = estate.own("VirtualMachineInstance", &node.vm.as_ref()?.name)?;
        instance_address(instance).filter(|_| node.address.ip().is_none()).map(Host::Ip)
    }

    /// The addresses of a Service that leads to the control planes.
    pub(super) fn service_addresses(&self) -> Vec<Host> {
        match self {
            Self::KubeVirt(estate) => estate.service_addresses(),
            Self::Capi(live) => live.balanced.clone(),
            _ => Vec::new(),
        }
    }
}
