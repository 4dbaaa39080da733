//! Where the objects of one kind are served.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, ObjectMeta};
use kube::Resource;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::core::request::{self, Request};
use serde_json::{Value, json};

use super::ApiError;

/// The objects of one kind, in one namespace or in the whole cluster.
#[derive(Clone, Debug)]
pub struct Collection {
    api_version: String,
    kind: String,
    plural: String,
    namespace: Option<String>,
}

impl Collection {
    /// `namespace` is `None` for a cluster-scoped kind, and to list across all namespaces.
    pub fn new(api_version: &str, kind: &str, plural: &str, namespace: Option<&str>) -> Self {
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            plural: plural.to_owned(),
            namespace: namespace.map(str::to_owned),
        }
    }

    /// Finds `kind` among the `resources` that discovery lists. A cluster-scoped kind ignores `namespace`.
    pub(crate) fn find(
        resources: &[APIResource],
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
    ) -> Option<Self> {
        // A subresource, such as `pods/status`, can have the same kind as its parent.
        let resource = resources.iter().find(|resource| resource.kind == kind && !resource.name.contains('/'))?;
        let namespace = if resource.namespaced { namespace } else { None };
        Some(Self::new(api_version, kind, &resource.name, namespace))
    }

    pub(crate) fn api_version(&self) -> &str {
        &self.api_version
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// Builds a request that [`KubeClient`](super::KubeClient) has no method for, such as one for a subresource.
    pub fn request(
        &self,
        build: impl FnOnce(&Request) -> Result<http::Request<Vec<u8>>, request::Error>,
    ) -> Result<http::Request<Vec<u8>>, ApiError> {
        let builder = Request::new(DynamicObject::url_path(&self.resource()?, self.namespace()));
        build(&builder).map_err(|error| kube::Error::BuildRequest(error).into())
    }

    /// Fails if the `apiVersion` or the namespace could alter the request's path. kube checks only an object's name.
    pub(super) fn resource(&self) -> Result<ApiResource, ApiError> {
        let Some((group, version)) = split_api_version(&self.api_version) else {
            return Err(ApiError::new(400, format!("{:?} is not a valid apiVersion", self.api_version)));
        };
        if let Some(namespace) = self.namespace()
            && !is_path_segment(namespace)
        {
            return Err(ApiError::new(400, format!("{namespace:?} is not a valid namespace")));
        }
        Ok(ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, &self.kind), &self.plural))
    }

    /// Whether an object with this name could exist here.
    pub(super) fn can_hold(&self, name: &str) -> bool {
        is_path_segment(name) && self.resource().is_ok()
    }

    /// Always sets `apiVersion` and `kind`: list items may lack them, and a metadata-only reply has its own.
    pub(super) fn object(&self, metadata: ObjectMeta, other_fields: Value) -> Value {
        let mut object = json!({"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata});
        if let Value::Object(fields) = other_fields {
            for (key, value) in fields {
                object[key] = value;
            }
        }
        object
    }
}

/// The group, which is empty for the core group, and the version. `None` if this cannot be an `apiVersion`.
pub(super) fn split_api_version(api_version: &str) -> Option<(&str, &str)> {
    let is_valid = |part: &str| {
        is_path_segment(part) && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
    };
    match api_version.split_once('/') {
        Some((group, version)) => (is_valid(group) && is_valid(version)).then_some((group, version)),
        None => is_valid(api_version).then_some(("", api_version)),
    }
}

/// Kubernetes's rule for any name in a path. Encoding is not enough: the API server decodes a path before splitting it.
fn is_path_segment(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '%'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_alters_the_path() {
        for (api_version, namespace, name, expected) in [
            ("v1", "shop", "a", Some("/api/v1/namespaces/shop/roles/a")),
            ("rbac.test/v1", "shop", "system:a", Some("/apis/rbac.test/v1/namespaces/shop/roles/system:a")),
            ("v1", "a?b", "c?d#e", Some("/api/v1/namespaces/a%3Fb/roles/c%3Fd%23e")),
            ("v1", "shop", "a/status", None),
            ("v1", "shop", "a%2Fstatus", None),
            ("v1", "shop", "..", None),
            ("v1", "..", "a", None),
            ("v1", "shop/secrets", "a", None),
            ("v1?watch=true", "shop", "a", None),
            ("apps/v1/deployments", "shop", "a", None),
            ("../v1", "shop", "a", None),
        ] {
            let collection = Collection::new(api_version, "Role", "roles", Some(namespace));
            let request = collection.request(|roles| roles.get(name, &Default::default())).ok();
            assert_eq!(request.as_ref().map(|request| request.uri().path()), expected, "{collection:?} {name}");
            assert_eq!(collection.can_hold(name), expected.is_some(), "{collection:?} {name}");
        }
    }
}
