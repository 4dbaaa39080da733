//! The Kubernetes client for add-ons, tasks and providers. Every request has a timeout, and fails with [`ApiError`].

mod collection;
mod error;

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource};
use kube::Api;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams};
use serde_json::Value;
use tokio::time::timeout;

pub use self::collection::Collection;
use self::collection::split_api_version;
pub use self::error::ApiError;
pub(crate) use self::error::is_transient_message;

/// Longer than an admission webhook may take.
const LONG_TIMEOUT: Duration = Duration::from_secs(45);
const SHORT_TIMEOUT: Duration = Duration::from_secs(15);

type Result<T> = std::result::Result<T, ApiError>;

/// Reads and writes objects of any kind, as JSON.
#[derive(Clone)]
pub struct KubeClient {
    client: kube::Client,
    timeout: Duration,
}

#[derive(Default)]
pub struct List {
    pub items: Vec<Value>,
    /// Where a watch starts from.
    pub resource_version: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DryRun {
    Yes,
    No,
}

impl KubeClient {
    pub fn new(client: kube::Client) -> Self {
        Self { client, timeout: LONG_TIMEOUT }
    }

    /// For a caller that only reads, and so never waits for a webhook.
    pub(crate) fn with_short_timeout(client: kube::Client) -> Self {
        Self { client, timeout: SHORT_TIMEOUT }
    }

    /// `None` if there is no such object.
    pub async fn get(&self, collection: &Collection, name: &str) -> Result<Option<Value>> {
        if !collection.can_hold(name) {
            return Ok(None);
        }
        let found = optional(self.call(self.api(collection)?.get(name)).await)?;
        Ok(found.map(|object| collection.object(object.metadata, object.data)))
    }

    /// Like [`Self::get`], but the server sends only `metadata`.
    pub async fn get_metadata(&self, collection: &Collection, name: &str) -> Result<Option<Value>> {
        if !collection.can_hold(name) {
            return Ok(None);
        }
        let found = optional(self.call(self.api(collection)?.get_metadata(name)).await)?;
        Ok(found.map(|object| collection.object(object.metadata, Value::Null)))
    }

    /// `None` if the kind is not served.
    pub async fn list(&self, collection: &Collection, params: &ListParams) -> Result<Option<List>> {
        let Some(list) = optional(self.call(self.api(collection)?.list(params)).await)? else { return Ok(None) };
        let items = list.items.into_iter().map(|object| collection.object(object.metadata, object.data)).collect();
        Ok(Some(List { items, resource_version: list.metadata.resource_version }))
    }

    /// Like [`Self::list`], but the server sends only each object's `metadata`.
    pub async fn list_metadata(&self, collection: &Collection, params: &ListParams) -> Result<Option<List>> {
        let Some(list) = optional(self.call(self.api(collection)?.list_metadata(params)).await)? else {
            return Ok(None);
        };
        let items = list.items.into_iter().map(|object| collection.object(object.metadata, Value::Null)).collect();
        Ok(Some(List { items, resource_version: list.metadata.resource_version }))
    }

    /// Waits, with no time limit, for an object that matches `selector` to change after `resource_version`.
    ///
    /// Returns false if the server ends the watch first, or no longer has that version. Only metadata is transferred.
    pub async fn wait_for_change(
        &self,
        collection: &Collection,
        selector: &str,
        resource_version: &str,
    ) -> Result<bool> {
        let params = WatchParams::default().labels(selector).disable_bookmarks();
        let events = self.call(self.api(collection)?.watch_metadata(&params, resource_version)).await?;
        let first = std::pin::pin!(events).next().await;
        Ok(matches!(first, Some(Ok(WatchEvent::Added(_) | WatchEvent::Modified(_) | WatchEvent::Deleted(_)))))
    }

    /// Server-side apply, which takes over fields from other managers. Returns the resulting object.
    ///
    /// `body` is sent as it is, so that the server can reject a misspelled field anywhere in it.
    pub async fn apply(
        &self,
        collection: &Collection,
        name: &str,
        body: &Value,
        field_manager: &str,
        dry_run: DryRun,
    ) -> Result<Value> {
        let params = PatchParams {
            dry_run: dry_run == DryRun::Yes,
            ..PatchParams::apply(field_manager).force().validation_strict()
        };
        let applied = self.call(self.api(collection)?.patch(name, &params, &Patch::Apply(body))).await?;
        Ok(collection.object(applied.metadata, applied.data))
    }

    pub async fn merge_patch(
        &self,
        collection: &Collection,
        name: &str,
        patch: &Value,
        field_manager: &str,
    ) -> Result<()> {
        let params = PatchParams { field_manager: Some(field_manager.to_owned()), ..PatchParams::default() };
        self.call(self.api(collection)?.patch(name, &params, &Patch::Merge(patch))).await?;
        Ok(())
    }

    /// Returns the created object.
    pub async fn create(&self, collection: &Collection, body: Value) -> Result<Value> {
        let created = self.call(self.api(collection)?.create(&PostParams::default(), &dynamic(body)?)).await?;
        Ok(collection.object(created.metadata, created.data))
    }

    /// Fails with 409 if the object has changed since `body` was read.
    pub async fn replace(&self, collection: &Collection, name: &str, body: Value) -> Result<()> {
        self.call(self.api(collection)?.replace(name, &PostParams::default(), &dynamic(body)?)).await?;
        Ok(())
    }

    /// Succeeds if the object is already gone. Fails with 409 if a precondition does not hold.
    pub async fn delete(&self, collection: &Collection, name: &str, params: &DeleteParams) -> Result<()> {
        optional(self.call(self.api(collection)?.delete(name, params)).await)?;
        Ok(())
    }

    /// The versions of an API group. `None` if the group is not served.
    pub async fn discover_group(&self, name: &str) -> Result<Option<APIGroup>> {
        let served = optional(self.call(self.client.list_api_groups()).await)?.unwrap_or_default();
        Ok(served.groups.into_iter().find(|group| group.name == name))
    }

    /// The resources and subresources of an `apiVersion`. Empty if it is not served.
    pub async fn discover_resources(&self, api_version: &str) -> Result<Vec<APIResource>> {
        let served = match split_api_version(api_version) {
            None => return Ok(Vec::new()),
            Some(("", version)) => self.call(self.client.list_core_api_resources(version)).await,
            Some(_) => self.call(self.client.list_api_group_resources(api_version)).await,
        };
        Ok(optional(served)?.unwrap_or_default().resources)
    }

    /// For a reply that is not JSON, such as a pod's log.
    pub async fn request_text(&self, request: http::Request<Vec<u8>>) -> Result<String> {
        self.call(self.client.request_text(request)).await
    }

    /// Returns the response whatever its status, for a caller that upgrades the connection.
    pub async fn send(&self, request: http::Request<Vec<u8>>) -> Result<http::Response<kube::client::Body>> {
        self.call(self.client.send(request.map(Into::into))).await
    }

    /// Runs any call of kube's with this client's timeout.
    pub async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        within(self.timeout, request).await
    }

    fn api(&self, collection: &Collection) -> Result<Api<DynamicObject>> {
        let resource = collection.resource()?;
        Ok(match collection.namespace() {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        })
    }
}

/// Runs one request of a typed [`Api`], such as `Api<Node>`, with the short timeout.
pub(crate) async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    within(SHORT_TIMEOUT, request).await
}

/// Turns 404 into `None`.
pub(crate) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.status() == Some(404) => Ok(None),
        Err(error) => Err(error),
    }
}

async fn within<T>(limit: Duration, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match timeout(limit, request).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(ApiError::timed_out()),
    }
}

/// This drops unknown fields of `metadata`, so it is not for a user's manifest.
fn dynamic(body: Value) -> Result<DynamicObject> {
    serde_json::from_value(body).map_err(|error| ApiError::new(400, format!("the object is invalid: {error}")))
}
