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
use std::time::Duration;

use http::Method;
use ichor_engine::lock;
use ichor_talos_config::ByteSize;
use login::Connection;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use crate::config::{CLUSTER_LABEL, KubeVirt, Manifest, Names, quantity};

pub use failure::RULES;
pub use failure::{Failure, NOT_ON_HOST};
pub use kind::{Kind, stamped};
pub use login::{current_context, host_variable};

/// Longer than an admission webhook may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);
const JSON: &str = "application/json";

type Result<T> = std::result::Result<T, Failure>;

/// Changes and deletes only what bears one cluster's labels.
pub struct HostCluster {
    cluster: String,
    options: KubeVirt,
    connection: OnceCell<Connection>,
    /// The version that each kind was last listed at, from which to watch it.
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

    /// For a caller whose own deadline has passed.
    pub fn too_slow(&self) -> Failure {
        let context = self.connection.get().map(|it| it.context.clone()).or(self.options.context.clone());
        Failure::Unreachable { context: context.unwrap_or_default(), reason: "timed out".to_owned() }
    }

    /// Selects what has our labels.
    pub fn selector(&self) -> String {
        Names::new(&self.cluster).selector()
    }

    /// The versions of a group that are served, the preferred one first.
    pub async fn versions(&self, group: &str) -> Result<Vec<String>> {
        let group = Manifest(self.read(&format!("/apis/{group}")).await?.unwrap_or_default());
        Ok(group.items("/versions").iter().filter_map(|it| it["version"].as_str()).map(str::to_owned).collect())
    }

    /// Its group alone proves nothing: an operator that has installed nothing yet has a kind of its own there.
    pub async fn serves(&self, kind: Kind) -> Result<bool> {
        let served = Manifest(self.read(&format!("/apis/{}", kind.api_version)).await?.unwrap_or_default());
        Ok(served.items("/resources").iter().any(|it| it["name"] == kind.plural))
    }

    /// Any path. `None` if there is no such thing.
    pub async fn read(&self, path: &str) -> Result<Option<Value>> {
        found(self.send(Method::GET, path, ("accept", JSON), None).await)
    }

    /// Of a Secret, only the metadata.
    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Manifest>> {
        let path = format!("{}/{name}", self.path(kind));
        let object = found(self.send(Method::GET, &path, ("accept", kind.accept(false)), None).await);
        Ok(object.map_err(|failure| self.naming(failure, "get", kind))?.map(|object| kind.stamp(object)))
    }

    /// Of Secrets, only the metadata. A kind that is not served has no objects.
    pub async fn list(&self, kind: Kind, selector: &str) -> Result<Vec<Manifest>> {
        let (objects, version) = self.list_at(kind, selector).await?;
        lock(&self.listed).extend(version.filter(|_| kind.namespaced).map(|version| (kind, version)));
        Ok(objects)
    }

    async fn list_at(&self, kind: Kind, selector: &str) -> Result<(Vec<Manifest>, Option<String>)> {
        let path = format!("{}?labelSelector={}", self.path(kind), escaped(selector));
        let list = found(self.send(Method::GET, &path, ("accept", kind.accept(true)), None).await);
        let list = Manifest(list.map_err(|failure| self.naming(failure, "list", kind))?.unwrap_or_default());
        let objects = list.items("/items").iter().map(|object| kind.stamp(object.clone())).collect();
        Ok((objects, list.text("/metadata/resourceVersion").map(str::to_owned)))
    }

    /// Server-side apply, which takes over the fields that others have set.
    pub async fn apply(&self, kind: Kind, object: &Manifest) -> Result<()> {
        self.apply_as(kind, object, "").await
    }

    /// What the host's schema or webhooks say against an object, in a dry run. Other failures are left to the real one.
    pub async fn objection(&self, kind: Kind, object: &Manifest) -> Option<String> {
        match self.apply_as(kind, object, "&dryRun=All").await.err().filter(Failure::is_about_the_object)? {
            Failure::Refused { message, .. } => Some(message),
            _ => None,
        }
    }

    async fn apply_as(&self, kind: Kind, object: &Manifest, options: &str) -> Result<()> {
        let mut body = object.clone();
        // With its UID, the request fails if another object has taken the name since.
        if let Some(live) = self.own(kind, object.name()).await? {
            body["metadata"]["uid"] = live["metadata"]["uid"].clone();
        }
        let path = format!(
            "{}/{}?fieldManager=ichor&force=true&fieldValidation=Strict{options}",
            self.path(kind),
            object.name()
        );
        let verb = if body["metadata"].get("uid").is_some() { "patch" } else { "create" };
        let applied = self.send(Method::PATCH, &path, ("content-type", "application/apply-patch+yaml"), Some(&body));
        applied.await.map(drop).map_err(|failure| self.naming(failure, verb, kind))
    }

    /// Resizes this very claim. CDI made it, so it is patched in that one field and not applied.
    pub async fn request_storage(&self, claim: &Manifest, size: ByteSize) -> Result<()> {
        if claim.label(CLUSTER_LABEL) != Some(&self.cluster) {
            return Err(Failure::NotOurs(claim.to_string()));
        }
        let resources = json!({"requests": {"storage": quantity(size)}});
        let patch = json!({"metadata": {"uid": claim["metadata"]["uid"]}, "spec": {"resources": resources}});
        let path = format!("{}/{}?fieldManager=ichor", self.path(Kind::CLAIM), claim.name());
        let patched = self.send(Method::PATCH, &path, ("content-type", "application/merge-patch+json"), Some(&patch));
        patched.await.map(drop).map_err(|failure| self.naming(failure, "patch", Kind::CLAIM))
    }

    /// Deletes this very object, and then what it owns. One that is gone, or was replaced, is no error.
    pub async fn delete(&self, kind: Kind, seen: &Manifest) -> Result<()> {
        self.delete_with("Background", kind, seen).await
    }

    /// Like [`Self::delete`], but the objects that it owns stay.
    pub async fn orphan(&self, kind: Kind, seen: &Manifest) -> Result<()> {
        self.delete_with("Orphan", kind, seen).await
    }

    async fn delete_with(&self, propagation: &str, kind: Kind, seen: &Manifest) -> Result<()> {
        if !seen.is_of(&self.cluster) {
            return Err(Failure::NotOurs(seen.to_string()));
        }
        let options = json!({"propagationPolicy": propagation, "preconditions": {"uid": seen["metadata"]["uid"]}});
        let path = format!("{}/{}", self.path(kind), seen.name());
        match self.send(Method::DELETE, &path, ("content-type", JSON), Some(&options)).await {
            Ok(_) | Err(Failure::Refused { code: 404 | 409, .. }) => Ok(()),
            Err(failure) => Err(self.naming(failure, "delete", kind)),
        }
    }

    /// Fails if the object is there without our labels.
    async fn own(&self, kind: Kind, name: &str) -> Result<Option<Manifest>> {
        match self.get(kind, name).await? {
            Some(live) if !live.is_of(&self.cluster) => Err(Failure::NotOurs(live.to_string())),
            live => Ok(live),
        }
    }

    fn path(&self, kind: Kind) -> String {
        kind.path(&self.options.namespace)
    }

    /// RBAC's refusals name a verb. Others with the same code, from a quota or a webhook, keep their own words.
    fn naming(&self, failure: Failure, verb: &'static str, kind: Kind) -> Failure {
        let Failure::Refused { code: 403, message } = &failure else { return failure };
        let said = ["get", "list", "create", "patch", "delete"].into_iter();
        let mut said = said.filter(|said| message.contains(&format!(" cannot {said} resource ")));
        match said.next().or(message.contains(" cannot ").then_some(verb)) {
            Some(verb) => Failure::Forbidden {
                permission: kind.permission(verb),
                namespace: kind.namespaced.then(|| self.options.namespace.clone()),
            },
            None => failure,
        }
    }

    async fn send(&self, method: Method, path: &str, header: (&str, &str), body: Option<&Value>) -> Result<Value> {
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request = http::Request::builder().method(method).uri(path).header(header.0, header.1).body(body);
        let request = request.map_err(|error| Failure::Refused { code: 400, message: error.to_string() })?;
        self.answered(self.connect().await?.client.request(request)).await
    }

    async fn answered<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let reason = match timeout(REQUEST_TIMEOUT, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) => {
                return Err(Failure::Refused { code: status.code, message: status.message });
            }
            Ok(Err(error)) => ichor_engine::describe(&error),
            Err(_) => "timed out".to_owned(),
        };
        Err(Failure::Unreachable { context: self.connect().await?.context.clone(), reason })
    }

    async fn connect(&self) -> Result<&Connection> {
        self.connection.get_or_try_init(|| login::connect(&self.options)).await
    }
}

fn found(answer: Result<Value>) -> Result<Option<Value>> {
    match answer {
        Err(Failure::Refused { code: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}

fn escaped(selector: &str) -> String {
    selector.replace('=', "%3D").replace(',', "%2C").replace('/', "%2F")
}
