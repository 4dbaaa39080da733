//! Finding and applying the objects of manifests, whose kinds are known only through discovery.

use std::collections::BTreeMap;

use ichor_spec::Object;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::kube_api::{ApiError, Collection, DryRun, KubeClient};

/// A client with a field manager and a discovery cache.
pub(super) struct Api {
    pub(super) client: KubeClient,
    field_manager: &'static str,
    /// Each group's `apiVersion`s, the preferred one first.
    versions: Mutex<BTreeMap<String, Vec<String>>>,
    /// Each `apiVersion`'s resources.
    resources: Mutex<BTreeMap<String, Vec<APIResource>>>,
}

impl Api {
    pub(super) fn new(client: KubeClient, field_manager: &'static str) -> Self {
        Self { client, field_manager, versions: Mutex::default(), resources: Mutex::default() }
    }

    /// The same client with an empty cache, which will find the CRDs that were installed since.
    pub(super) fn without_cache(&self) -> Self {
        Self::new(self.client.clone(), self.field_manager)
    }

    /// Server-side apply, in the collection's `apiVersion`. Returns the resulting object.
    pub(super) async fn apply(
        &self,
        collection: &Collection,
        object: &Object,
        dry_run: DryRun,
    ) -> Result<Value, ApiError> {
        let mut body = object.body.clone();
        body.set("apiVersion", collection.api_version());
        self.client.apply(collection, &object.name, &body.to_json(), self.field_manager, dry_run).await
    }

    /// The object's collection, or `None` if its kind is not served.
    pub(super) async fn resolve(
        &self,
        object: &Object,
        default_namespace: &str,
    ) -> Result<Option<Collection>, ApiError> {
        self.resolve_in(&object.api_version, object, default_namespace).await
    }

    /// Like [`Api::resolve`], in whichever version of the object's group serves its kind.
    pub(super) async fn resolve_any_version(
        &self,
        object: &Object,
        default_namespace: &str,
    ) -> Result<Option<Collection>, ApiError> {
        for api_version in self.versions(object.group()).await? {
            if let Some(collection) = self.resolve_in(&api_version, object, default_namespace).await? {
                return Ok(Some(collection));
            }
        }
        Ok(None)
    }

    async fn resolve_in(
        &self,
        api_version: &str,
        object: &Object,
        default_namespace: &str,
    ) -> Result<Option<Collection>, ApiError> {
        let mut cache = self.resources.lock().await;
        if !cache.contains_key(api_version) {
            let resources = self.client.discover_resources(api_version).await?;
            cache.insert(api_version.to_owned(), resources);
        }
        let namespace = object.namespace.as_deref().unwrap_or(default_namespace);
        Ok(Collection::find(&cache[api_version], api_version, &object.kind, Some(namespace)))
    }

    async fn versions(&self, group: &str) -> Result<Vec<String>, ApiError> {
        let mut cache = self.versions.lock().await;
        if !cache.contains_key(group) {
            let served = self.client.discover_group(group).await?.unwrap_or_default();
            cache.insert(group.to_owned(), served.versions.into_iter().map(|version| version.group_version).collect());
        }
        Ok(cache[group].clone())
    }
}
