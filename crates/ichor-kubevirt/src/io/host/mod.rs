//! The Kubernetes cluster that hosts a cluster's machines: one namespace of it, as one user.

mod console;
mod dial;
mod failure;
mod host_info;
mod kind;
mod login;
mod watch;

use std::collections::BTreeMap;
use std::sync::Mutex;

use ichor_engine::{ApiError, Collection, DryRun, KubeClient, lock};
use ichor_talos_config::ByteSize;
use kube::api::{DeleteParams, ListParams, Preconditions};
use login::Connection;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::config::{CLUSTER_LABEL, KubeVirt, Manifest, Names, quantity};

pub use failure::RULES;
pub use failure::{Failure, NOT_ON_HOST};
pub use kind::Kind;
pub use login::{current_context, host_variable};

const FIELD_MANAGER: &str = "ichor";

type Result<T> = std::result::Result<T, Failure>;

/// Changes and deletes only the objects that have one cluster's labels.
pub struct HostCluster {
    cluster: String,
    options: KubeVirt,
    connection: OnceCell<Connection>,
    /// The `resourceVersion` of each kind's last list, from which to watch it.
    listed: Mutex<BTreeMap<Kind, String>>,
}

impl HostCluster {
    pub fn new(cluster: &str, options: &KubeVirt) -> Self {
        Self {
            cluster: cluster.to_owned(),
            options: options.clone(),
            connection: OnceCell::new(),
            listed: Mutex::default(),
        }
    }

    pub fn namespace(&self) -> &str {
        &self.options.namespace
    }

    /// The error for a caller whose own deadline has passed.
    pub fn timed_out(&self) -> Failure {
        self.failure(ApiError::timed_out())
    }

    /// The label selector for this cluster's objects.
    pub fn selector(&self) -> String {
        Names::new(&self.cluster).selector()
    }

    /// The versions of a group that are served, the preferred one first.
    pub async fn versions(&self, group: &str) -> Result<Vec<String>> {
        let served = self.client().await?.discover_group(group).await.map_err(|error| self.failure(error))?;
        Ok(served.unwrap_or_default().versions.into_iter().map(|served| served.version).collect())
    }

    /// The preferred `apiVersion` of a group. `None` if the group is not served.
    pub async fn preferred_version(&self, group: &str) -> Result<Option<String>> {
        let served = self.client().await?.discover_group(group).await.map_err(|error| self.failure(error))?;
        Ok(served.unwrap_or_default().preferred_version.map(|preferred| preferred.group_version))
    }

    /// The group alone proves nothing: an operator that has installed nothing yet has its own kind in that group.
    pub async fn serves(&self, kind: Kind) -> Result<bool> {
        let resources = self.client().await?.discover_resources(kind.api_version).await;
        Ok(resources.map_err(|error| self.failure(error))?.iter().any(|resource| resource.name == kind.plural))
    }

    /// Reads a whole object from any namespace, even a Secret's data. `None` if there is no such object.
    pub async fn get_from(&self, collection: &Collection, name: &str) -> Result<Option<Manifest>> {
        let object = self.client().await?.get(collection, name).await.map_err(|error| self.failure(error))?;
        Ok(object.map(manifest))
    }

    /// Lists whole objects from any namespace. `None` if the kind is not served.
    pub async fn list_from(&self, collection: &Collection, params: &ListParams) -> Result<Option<Vec<Manifest>>> {
        let list = self.client().await?.list(collection, params).await.map_err(|error| self.failure(error))?;
        Ok(list.map(|list| list.items.into_iter().map(manifest).collect()))
    }

    /// Reads only the metadata of a Secret.
    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Manifest>> {
        let client = self.client().await?;
        let object = if kind == Kind::SECRET {
            client.get_metadata(&self.collection(kind), name).await
        } else {
            client.get(&self.collection(kind), name).await
        };
        Ok(object.map_err(|error| self.failure_to("get", kind, error))?.map(manifest))
    }

    /// Reads only the metadata of Secrets. A kind that is not served has no objects.
    pub async fn list(&self, kind: Kind, selector: &str) -> Result<Vec<Manifest>> {
        let (objects, version) = self.list_with_version(kind, selector).await?;
        if kind.namespaced
            && let Some(version) = version
        {
            lock(&self.listed).insert(kind, version);
        }
        Ok(objects)
    }

    async fn list_with_version(&self, kind: Kind, selector: &str) -> Result<(Vec<Manifest>, Option<String>)> {
        let client = self.client().await?;
        let params = ListParams::default().labels(selector);
        let list = if kind == Kind::SECRET {
            client.list_metadata(&self.collection(kind), &params).await
        } else {
            client.list(&self.collection(kind), &params).await
        };
        let list = list.map_err(|error| self.failure_to("list", kind, error))?.unwrap_or_default();
        Ok((list.items.into_iter().map(manifest).collect(), list.resource_version))
    }

    /// Server-side apply, which takes over fields from other managers.
    pub async fn apply(&self, kind: Kind, object: &Manifest) -> Result<()> {
        self.apply_with(DryRun::No, kind, object).await
    }

    /// Why the host's schema or webhooks reject an object in a dry run. Other errors are left for the real apply.
    pub async fn why_rejected(&self, kind: Kind, object: &Manifest) -> Option<String> {
        match self.apply_with(DryRun::Yes, kind, object).await {
            Err(Failure::Refused(error)) if error.is_object_rejected() => Some(error.to_string()),
            _ => None,
        }
    }

    async fn apply_with(&self, dry_run: DryRun, kind: Kind, object: &Manifest) -> Result<()> {
        let mut body = object.clone();
        if let Some(live) = self.get(kind, object.name()).await? {
            if !live.is_of(&self.cluster) {
                return Err(Failure::NotOurs(live.to_string()));
            }
            // With the UID, the request fails if another object has taken the name since it was read.
            body["metadata"]["uid"] = live["metadata"]["uid"].clone();
        }
        let verb = if body["metadata"].get("uid").is_some() { "patch" } else { "create" };
        let applied =
            self.client().await?.apply(&self.collection(kind), object.name(), &body, FIELD_MANAGER, dry_run).await;
        applied.map_err(|error| self.failure_to(verb, kind, error))?;
        Ok(())
    }

    /// Resizes the claim with this UID. CDI created it, so only that field is patched.
    pub async fn request_storage(&self, claim: &Manifest, size: ByteSize) -> Result<()> {
        self.patch_spec(Kind::CLAIM, claim, json!({"resources": {"requests": {"storage": quantity(size)}}})).await
    }

    pub async fn halt(&self, machine: &Manifest) -> Result<()> {
        self.patch_spec(Kind::VM, machine, json!({"runStrategy": "Halted"})).await
    }

    async fn patch_spec(&self, kind: Kind, seen: &Manifest, spec: serde_json::Value) -> Result<()> {
        if seen.label(CLUSTER_LABEL) != Some(&self.cluster) {
            return Err(Failure::NotOurs(seen.to_string()));
        }
        let patch = json!({"metadata": {"uid": seen["metadata"]["uid"]}, "spec": spec});
        let patched =
            self.client().await?.merge_patch(&self.collection(kind), seen.name(), &patch, FIELD_MANAGER).await;
        patched.map_err(|error| self.failure_to("patch", kind, error))
    }

    /// Deletes the object with this UID, and then its dependents. It succeeds if the object is gone or was replaced.
    pub async fn delete(&self, kind: Kind, seen: &Manifest) -> Result<()> {
        self.delete_with(DeleteParams::background(), kind, seen).await
    }

    /// Like [`Self::delete`], but a DataVolume stays until its claim is gone, so that waiting for it covers both.
    pub async fn delete_whole(&self, kind: Kind, seen: &Manifest) -> Result<()> {
        let params = if kind == Kind::DATA_VOLUME { DeleteParams::foreground() } else { DeleteParams::background() };
        self.delete_with(params, kind, seen).await
    }

    /// Like [`Self::delete`], but its dependents stay.
    pub async fn orphan(&self, kind: Kind, seen: &Manifest) -> Result<()> {
        self.delete_with(DeleteParams::orphan(), kind, seen).await
    }

    async fn delete_with(&self, params: DeleteParams, kind: Kind, seen: &Manifest) -> Result<()> {
        if !seen.is_of(&self.cluster) {
            return Err(Failure::NotOurs(seen.to_string()));
        }
        let uid = seen["metadata"]["uid"].as_str().map(str::to_owned);
        let params = params.preconditions(Preconditions { uid, resource_version: None });
        match self.client().await?.delete(&self.collection(kind), seen.name(), &params).await {
            // The precondition failed, so another object has this name now.
            Err(error) if error.status() == Some(409) => Ok(()),
            other => other.map_err(|error| self.failure_to("delete", kind, error)),
        }
    }

    fn collection(&self, kind: Kind) -> Collection {
        kind.in_namespace(&self.options.namespace)
    }

    fn failure(&self, error: ApiError) -> Failure {
        if error.status().is_some() {
            return Failure::Refused(error);
        }
        let context = match self.connection.get() {
            Some(connection) => connection.context.clone(),
            None => self.options.context.clone().unwrap_or_default(),
        };
        Failure::Unreachable { context, source: error }
    }

    /// Like [`Self::failure`], but names the missing permission if RBAC refused the request.
    fn failure_to(&self, verb: &'static str, kind: Kind, error: ApiError) -> Failure {
        let message = error.message();
        // A quota or a webhook also answers 403, but only RBAC says that the user "cannot" do something.
        if error.status() != Some(403) || !message.contains(" cannot ") {
            return self.failure(error);
        }
        // An apply may need two verbs, so the one in the message is preferred.
        let mut verbs = ["get", "list", "create", "patch", "delete"].into_iter();
        let named = verbs.find(|named| message.contains(&format!(" cannot {named} resource ")));
        Failure::Forbidden {
            permission: kind.permission(named.unwrap_or(verb)),
            namespace: kind.namespaced.then(|| self.options.namespace.clone()),
        }
    }

    async fn client(&self) -> Result<&KubeClient> {
        Ok(&self.connect().await?.client)
    }

    async fn connect(&self) -> Result<&Connection> {
        self.connection.get_or_try_init(|| login::connect(&self.options)).await
    }
}

/// Drops `managedFields`, which is large and which nothing here reads.
fn manifest(mut object: Value) -> Manifest {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    Manifest(object)
}
