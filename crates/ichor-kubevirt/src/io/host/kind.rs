//! The kinds of object that are asked for, and where each is served.

use serde_json::{Value, json};

use crate::config::Manifest;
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
    pub const NAMESPACE: Self = Self { namespaced: false, ..Self::new("v1", "Namespace", "namespaces") };

    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural, namespaced: true }
    }

    pub fn permission(self, verb: &'static str) -> Permission {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group);
        Permission { verb, resource: self.plural.to_owned(), group: group.to_owned() }
    }

    pub(super) fn path(self, namespace: &str) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let scope = if self.namespaced { format!("/namespaces/{namespace}") } else { String::new() };
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }

    /// What is in a Secret is never fetched.
    pub(super) fn accept(self, is_list: bool) -> &'static str {
        match (self == Self::SECRET, is_list) {
            (true, true) => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            (true, false) => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            (false, _) => super::JSON,
        }
    }

    pub(super) fn stamp(self, object: Value) -> Manifest {
        stamped(object, self.api_version, self.kind)
    }
}

/// With its kind, which the items of a list do not all state, and without the record of who set which field.
pub fn stamped(object: Value, api_version: &str, kind: &str) -> Manifest {
    let mut object = if let Value::Object(object) = object { object } else { Default::default() };
    object.extend([("apiVersion".to_owned(), json!(api_version)), ("kind".to_owned(), json!(kind))]);
    object.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("managedFields"));
    Manifest(object.into())
}
