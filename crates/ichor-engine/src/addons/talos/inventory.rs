//! The list of objects that nodes from Talos 1.13 on, and `talosctl upgrade-k8s`, keep in the cluster.

use std::fmt;

use ichor_spec::Object;
use ichor_yaml::map;
use serde::{Deserialize, Serialize};

use super::system_config_maps;
use crate::addons::api::Api;
use crate::kube_api::Collection;
use crate::step_error::StepError;

pub(super) const NAME: &str = "talos-bootstrap-manifests-inventory";
/// On each object, with the name of the inventory that lists it.
pub(super) const ANNOTATION: &str = "config.k8s.io/owning-inventory";

/// Names an object in whichever version of its group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ObjectId {
    /// Empty where a manifest gives none.
    namespace: String,
    pub(super) name: String,
    group: String,
    pub(super) kind: String,
}

impl ObjectId {
    pub(super) fn of(object: &Object) -> Self {
        Self::within(object, "")
    }

    /// `namespace` is for an object that names none.
    pub(super) fn within(object: &Object, namespace: &str) -> Self {
        Self {
            namespace: object.namespace.as_deref().unwrap_or(namespace).to_owned(),
            name: object.name.clone(),
            group: object.group().to_owned(),
            kind: object.kind.clone(),
        }
    }

    /// Reads `NAMESPACE_NAME_GROUP_KIND`, in which the `:` of an RBAC name is written `__`.
    fn from_key(key: &str) -> Option<Self> {
        let (namespace, rest) = key.split_once('_')?;
        let (rest, kind) = rest.rsplit_once('_')?;
        let (name, group) = rest.rsplit_once('_')?;
        let name = name.replace("__", ":");
        let is_whole = !name.is_empty() && !kind.is_empty();
        is_whole.then(|| Self { namespace: namespace.to_owned(), name, group: group.to_owned(), kind: kind.to_owned() })
    }

    pub(super) fn has_same_name(&self, other: &Self) -> bool {
        (&self.group, &self.kind, &self.name) == (&other.group, &other.kind, &other.name)
    }

    pub(super) fn is_same_object(&self, other: &Self) -> bool {
        self.has_same_name(other) && self.namespace_or_default() == other.namespace_or_default()
    }

    fn namespace_or_default(&self) -> &str {
        if self.namespace.is_empty() { "default" } else { &self.namespace }
    }

    /// None if its kind is not served.
    pub(super) async fn resolve(&self, api: &Api) -> Result<Option<Collection>, StepError> {
        let api_version = if self.group.is_empty() { "v1".to_owned() } else { format!("{}/v1", self.group) };
        let body =
            map! { "apiVersion" => api_version, "kind" => &self.kind, "metadata" => map! { "name" => &self.name } };
        let object = Object::read(&body)?;
        match api.resolve(&object, self.namespace_or_default()).await? {
            None if !self.group.is_empty() => Ok(api.resolve_any_version(&object, self.namespace_or_default()).await?),
            collection => Ok(collection),
        }
    }
}

/// Such as `DaemonSet kube-system/kube-flannel`.
impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{separator}{}", self.kind, self.namespace, self.name)
    }
}

pub(super) async fn read(api: &Api) -> Result<Vec<ObjectId>, StepError> {
    let stored = api.client.get(&system_config_maps(), NAME).await?.unwrap_or_default();
    let keys = stored["data"].as_object().into_iter().flat_map(|data| data.keys());
    Ok(keys.filter_map(|key| ObjectId::from_key(key)).collect())
}

pub(super) async fn remove(api: &Api, gone: &[&ObjectId]) -> Result<(), StepError> {
    let Some(mut stored) = api.client.get(&system_config_maps(), NAME).await? else { return Ok(()) };
    let Some(data) = stored["data"].as_object_mut() else { return Ok(()) };
    let count = data.len();
    data.retain(|key, _| ObjectId::from_key(key).is_none_or(|id| gone.iter().all(|gone| !gone.is_same_object(&id))));
    if data.len() != count {
        api.client.replace(&system_config_maps(), NAME, stored).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_as_talos_writes_them() {
        for (key, expected) in [
            ("kube-system_kube-flannel_apps_DaemonSet", Some(("apps", "DaemonSet kube-system/kube-flannel"))),
            ("kube-system_coredns__ConfigMap", Some(("", "ConfigMap kube-system/coredns"))),
            (
                "_system__coredns_rbac.authorization.k8s.io_ClusterRole",
                Some(("rbac.authorization.k8s.io", "ClusterRole system:coredns")),
            ),
            ("kube-system___ConfigMap", None),
            ("note", None),
        ] {
            let found = ObjectId::from_key(key).map(|id| (id.group.clone(), id.to_string()));
            assert_eq!(found.as_ref().map(|(group, text)| (group.as_str(), text.as_str())), expected, "{key}");
        }
    }
}
