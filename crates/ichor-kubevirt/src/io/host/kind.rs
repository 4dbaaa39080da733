//! The kinds of object that ichor reads or writes in the host cluster.

use ichor_engine::Collection;

use crate::plan::Permission;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

impl Kind {
    pub const VM: Self = Self::new("kubevirt.io/v1", "VirtualMachine", "virtualmachines");
    pub const VMI: Self = Self::new("kubevirt.io/v1", "VirtualMachineInstance", "virtualmachineinstances");
    pub const PORT_FORWARD: Self = Self::new("subresources.kubevirt.io/v1", "", "virtualmachineinstances/portforward");
    pub const DATA_VOLUME: Self = Self::new("cdi.kubevirt.io/v1beta1", "DataVolume", "datavolumes");
    pub const CLAIM: Self = Self::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
    pub const SERVICE: Self = Self::new("v1", "Service", "services");
    pub const SECRET: Self = Self::new("v1", "Secret", "secrets");
    pub const POD: Self = Self::new("v1", "Pod", "pods");
    pub const DEPLOYMENT: Self = Self::new("apps/v1", "Deployment", "deployments");
    pub const NAMESPACE: Self = Self::cluster_scoped("v1", "Namespace", "namespaces");

    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural, namespaced: true }
    }

    pub const fn cluster_scoped(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural, namespaced: false }
    }

    pub fn permission(self, verb: &'static str) -> Permission {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group);
        Permission { verb, resource: self.plural.to_owned(), group: group.to_owned() }
    }

    /// A cluster-scoped kind ignores `namespace`.
    pub fn in_namespace(self, namespace: &str) -> Collection {
        Collection::new(self.api_version, self.kind, self.plural, self.namespaced.then_some(namespace))
    }

    pub fn cluster_wide(self) -> Collection {
        Collection::new(self.api_version, self.kind, self.plural, None)
    }
}
