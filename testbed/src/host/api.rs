//! The stand-in controllers' client: a cache that watches keep current, and writes that pass through it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::lock;
use crate::transport::Connection;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Resource {
    pub(crate) api_version: &'static str,
    pub(crate) kind: &'static str,
    pub(crate) plural: &'static str,
}

pub(crate) const VM: Resource = Resource::new("kubevirt.io/v1", "VirtualMachine", "virtualmachines");
pub(crate) const VMI: Resource = Resource::new("kubevirt.io/v1", "VirtualMachineInstance", "virtualmachineinstances");
pub(crate) const KUBEVIRT: Resource = Resource::new("kubevirt.io/v1", "KubeVirt", "kubevirts");
pub(crate) const DATA_VOLUME: Resource = Resource::new("cdi.kubevirt.io/v1beta1", "DataVolume", "datavolumes");
pub(crate) const ATTACHMENT: Resource =
    Resource::new("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "network-attachment-definitions");
pub(crate) const CLASS: Resource = Resource::new("storage.k8s.io/v1", "StorageClass", "storageclasses");
pub(crate) const CLAIM: Resource = Resource::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub(crate) const EVENT: Resource = Resource::new("v1", "Event", "events");
pub(crate) const NODE: Resource = Resource::new("v1", "Node", "nodes");
pub(crate) const POD: Resource = Resource::new("v1", "Pod", "pods");
pub(crate) const SECRET: Resource = Resource::new("v1", "Secret", "secrets");
pub(crate) const SERVICE: Resource = Resource::new("v1", "Service", "services");

impl Resource {
    pub(crate) const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural }
    }

    /// With no namespace, the objects of all.
    pub(crate) fn collection(self, namespace: &str) -> String {
        collection(self.api_version, self.plural, namespace)
    }

    pub(crate) fn path(self, object: &Value) -> String {
        format!("{}/{}", self.collection(namespace(object)), name(object))
    }

    /// `ownerReferences` for what goes when `owner`, which is of this kind, does.
    pub(crate) fn owning(self, owner: &Value) -> Value {
        let Self { api_version, kind, .. } = self;
        json!([{"apiVersion": api_version, "kind": kind, "name": name(owner), "uid": uid(owner), "controller": true}])
    }
}

fn collection(api_version: &str, plural: &str, namespace: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{api_version}{scope}/{plural}")
}

/// Why a request failed. The code is 0 where no answer came.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) code: u16,
    pub(crate) message: String,
}

impl Refusal {
    /// Whether it comes of a race or a busy machine, and so is mended by trying again.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self.code, 0 | 404 | 409 | 429 | 500..) || self.message.contains("being terminated")
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.message, self.code)
    }
}

impl std::error::Error for Refusal {}

#[derive(Default)]
struct Cache {
    objects: BTreeMap<(Resource, String, String), Value>,
    /// So that a late event does not bring one back.
    deleted: BTreeSet<String>,
}

pub(crate) struct Api {
    connection: Connection,
    cache: Mutex<Cache>,
    changed: watch::Sender<()>,
}

impl Api {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, cache: Mutex::default(), changed: watch::Sender::new(()) }
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn all(&self, resource: Resource) -> Vec<Value> {
        let cache = lock(&self.cache);
        cache.objects.iter().filter(|((kind, ..), _)| *kind == resource).map(|(_, object)| object.clone()).collect()
    }

    pub(crate) fn find(&self, resource: Resource, namespace: &str, name: &str) -> Option<Value> {
        lock(&self.cache).objects.get(&(resource, namespace.to_owned(), name.to_owned())).cloned()
    }

    pub(crate) async fn create(&self, resource: Resource, mut object: Value) -> Result<Value, Refusal> {
        (object["apiVersion"], object["kind"]) = (json!(resource.api_version), json!(resource.kind));
        self.write(resource, "POST", &resource.collection(namespace(&object)), &object).await
    }

    /// A merge patch. It is sent only if it changes something, and only to the version of the object that was read.
    pub(crate) async fn patch(&self, resource: Resource, object: &Value, patch: Value) -> Result<Value, Refusal> {
        self.patch_at(resource, resource.path(object), object, patch).await
    }

    /// Merges into the status, where null removes a field.
    pub(crate) async fn set_status(&self, resource: Resource, object: &Value, status: Value) -> Result<Value, Refusal> {
        let subresource = if resource == VMI { "" } else { "/status" };
        self.patch_at(resource, resource.path(object) + subresource, object, json!({"status": status})).await
    }

    async fn patch_at(
        &self,
        resource: Resource,
        path: String,
        object: &Value,
        mut patch: Value,
    ) -> Result<Value, Refusal> {
        if holds(object, &patch) {
            return Ok(object.clone());
        }
        patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        self.write(resource, "PATCH", &path, &patch).await
    }

    pub(crate) async fn delete(&self, resource: Resource, object: &Value) -> Result<(), Refusal> {
        if !is_deleting(object) {
            let options = json!({"preconditions": {"uid": uid(object)}, "propagationPolicy": "Background"});
            let left = self.call("DELETE", &resource.path(object), "application/json", &options).await?;
            let stays = !items(&left["metadata"]["finalizers"]).is_empty();
            self.note(resource, if stays { left } else { object.clone() }, !stays);
        }
        Ok(())
    }

    /// Lets a deleted object go.
    pub(crate) async fn finalize(&self, resource: Resource, object: &Value, finalizer: &str) -> Result<(), Refusal> {
        let others: Vec<&Value> =
            items(&object["metadata"]["finalizers"]).iter().filter(|it| *it != finalizer).collect();
        let is_last = others.is_empty();
        self.patch(resource, object, json!({"metadata": {"finalizers": others}})).await?;
        if is_last {
            self.note(resource, object.clone(), true);
        }
        Ok(())
    }

    /// Records a warning about an object, once for each reason.
    pub(crate) async fn warn(
        &self,
        resource: Resource,
        object: &Value,
        reason: &str,
        message: &str,
    ) -> Result<(), Refusal> {
        let (event, namespace) = (format!("{}.{}", uid(object), reason.to_lowercase()), namespace(object));
        if self.find(EVENT, namespace, &event).is_none() {
            let Resource { api_version, kind, .. } = resource;
            let about = json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name(object), "uid": uid(object)});
            let metadata = json!({"name": event, "namespace": namespace});
            let event = json!({"metadata": metadata, "involvedObject": about, "type": "Warning", "reason": reason, "message": message});
            self.create(EVENT, event).await?;
        }
        Ok(())
    }

    /// Server-side apply of an object of any kind.
    pub(crate) async fn apply(&self, object: &Value, default_namespace: &str) -> Result<(), Refusal> {
        let api_version = text(&object["apiVersion"]);
        let served = self.call("GET", collection(api_version, "", "").trim_end_matches('/'), "", &Value::Null).await?;
        let is_it = |it: &&Value| it["kind"] == object["kind"] && !text(&it["name"]).contains('/');
        let unknown = || Refusal { code: 404, message: format!("{api_version} has no {}", object["kind"]) };
        let resource = items(&served["resources"]).iter().find(is_it).ok_or_else(unknown)?;
        let own = Some(namespace(object)).filter(|own| !own.is_empty()).unwrap_or(default_namespace);
        let within =
            collection(api_version, text(&resource["name"]), if resource["namespaced"] == true { own } else { "" });
        let path = format!("{within}/{}?fieldManager=test&force=true&fieldValidation=Strict", name(object));
        self.call("PATCH", &path, "application/apply-patch+yaml", object).await.map(drop)
    }

    pub(crate) async fn request(&self, method: &str, path: &str, body: &Value) -> Result<(u16, Value)> {
        self.exchange(method, path, content_type(method), body).await
    }

    async fn exchange(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<(u16, Value)> {
        let (head, body) = self.connection.send(method, path, content_type, body).await?.into_parts();
        Ok((head.status.as_u16(), serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default()))
    }

    async fn call(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<Value, Refusal> {
        match self.exchange(method, path, content_type, body).await {
            Ok((200..300, answer)) => Ok(answer),
            Ok((code, answer)) => Err(Refusal { code, message: text(&answer["message"]).to_owned() }),
            Err(error) => Err(Refusal { code: 0, message: format!("{error:#}") }),
        }
    }

    async fn write(&self, resource: Resource, method: &str, path: &str, body: &Value) -> Result<Value, Refusal> {
        let written = self.call(method, &format!("{path}?fieldValidation=Strict"), content_type(method), body).await?;
        self.note(resource, written.clone(), false);
        Ok(written)
    }

    fn note(&self, resource: Resource, mut object: Value, is_gone: bool) {
        let version = |object: &Value| text(&object["metadata"]["resourceVersion"]).parse::<u64>().unwrap_or_default();
        let (key, mut cache) = ((resource, namespace(&object).to_owned(), name(&object).to_owned()), lock(&self.cache));
        object["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
        if is_gone {
            cache.deleted.insert(uid(&object).to_owned());
            cache.objects.retain(|_, known| uid(known) != uid(&object));
        } else if !cache.deleted.contains(uid(&object))
            && cache.objects.get(&key).is_none_or(|it| version(it) < version(&object))
        {
            cache.objects.insert(key, object);
        }
        self.changed.send_replace(());
    }

    /// Returns once the cache has all that there is of these kinds.
    pub(super) async fn watch(self: &Arc<Self>, resources: Vec<Resource>) -> Result<()> {
        for resource in resources.into_iter().collect::<BTreeSet<_>>() {
            let (api, mut version) = (self.clone(), self.list(resource).await?);
            tokio::spawn(async move {
                loop {
                    let _ = api.follow(resource, &version).await;
                    tokio::time::sleep(Duration::from_millis(200)).await;
                    version = api.list(resource).await.unwrap_or(version);
                }
            });
        }
        Ok(())
    }

    async fn list(&self, resource: Resource) -> Result<String, Refusal> {
        let known = self.all(resource);
        let list = self.call("GET", &resource.collection(""), "", &Value::Null).await?;
        let listed = items(&list["items"]);
        let gone = known.into_iter().filter(|known| listed.iter().all(|object| uid(object) != uid(known)));
        gone.for_each(|object| self.note(resource, object, true));
        listed.iter().for_each(|object| self.note(resource, object.clone(), false));
        Ok(text(&list["metadata"]["resourceVersion"]).to_owned())
    }

    async fn follow(&self, resource: Resource, version: &str) -> Result<()> {
        let path = format!("{}?watch=true&resourceVersion={version}", resource.collection(""));
        let (mut body, mut pending) =
            (self.connection.send("GET", &path, "", &Value::Null).await?.into_body(), Vec::new());
        while let Some(frame) = body.frame().await {
            pending.extend(frame?.into_data().unwrap_or_default());
            while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
                let mut event: Value = serde_json::from_slice(&pending.drain(..=end).collect::<Vec<u8>>())?;
                anyhow::ensure!(event["type"] != "ERROR", "the watch has expired");
                self.note(resource, event["object"].take(), event["type"] == "DELETED");
            }
        }
        Ok(())
    }
}

fn content_type(method: &str) -> &'static str {
    if method == "PATCH" { "application/merge-patch+json" } else { "application/json" }
}

/// Whether `object` says all that `part` does. It may say more, as the API server's defaults do.
pub(crate) fn holds(object: &Value, part: &Value) -> bool {
    match part {
        Value::Object(part) => part.iter().all(|(key, value)| holds(&object[key], value)),
        Value::Array(part) => {
            items(object).len() == part.len() && items(object).iter().zip(part).all(|(a, b)| holds(a, b))
        }
        _ => object == part,
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub(crate) fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

pub(crate) fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub(crate) fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// The claim that a machine's volume names, by itself or as a DataVolume.
pub(crate) fn claim_of(volume: &Value) -> Option<&str> {
    volume["dataVolume"]["name"].as_str().or(volume["persistentVolumeClaim"]["claimName"].as_str())
}

/// One of `status.conditions`.
pub(crate) fn condition(kind: &str, holds: bool, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message})
}

/// A quantity of bytes. 0 if it is none.
pub(crate) fn bytes(quantity: &Value) -> u64 {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = unit.chars().next().and_then(|first| "KMGT".find(first.to_ascii_uppercase())).map_or(0, |it| it + 1);
    let base: f64 = if unit.ends_with('i') { 1024.0 } else { 1000.0 };
    (number.parse::<f64>().unwrap_or_default() * base.powi(power as i32)) as u64
}
