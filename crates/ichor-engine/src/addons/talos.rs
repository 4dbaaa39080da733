//! Talos's bootstrap manifests: kube-proxy, CoreDNS, Flannel, and those of the config. A node creates their objects,
//! and never updates or deletes one.

mod inventory;
mod record;
mod rendered;

use std::collections::BTreeSet;

use ichor_spec::{Addon, Manifests, Object};
use ichor_talos_api::Client;
use ichor_talos_config::NEVER_PRUNED;
use kube::api::DeleteParams;
use serde_json::Value;

use self::inventory::ObjectId;
use self::record::Record;
use self::rendered::Rendered;
use super::api::Api;
use super::{adopter, objects};
use crate::kube_api::{Collection, KubeClient};
use crate::step_error::StepError;

/// Talos's own field manager, so that a field that is removed from a manifest is removed from the object.
const MANAGER: &str = "talos";

/// Which objects are applied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// All, as `talosctl upgrade-k8s` does. Objects in Talos's inventory that are no longer rendered are deleted.
    Upgrade,
    /// Those whose manifest has changed since the record was written, so that the others keep any manual edits.
    /// With no record, all.
    Edited,
    /// The same; but with no record only kube-proxy and CoreDNS, which must follow the control plane's version.
    Followed,
}

/// Syncs the bootstrap manifests to the cluster.
pub(crate) struct Bootstrap<'a> {
    api: Api,
    /// An object that is also in one of these add-ons is left to the add-on.
    addons: &'a [Addon],
}

impl<'a> Bootstrap<'a> {
    pub(crate) fn new(client: &kube::Client, addons: &'a [Addon]) -> Self {
        Self { api: Api::new(KubeClient::new(client.clone()), MANAGER), addons }
    }

    /// Records what a control plane renders before its config changes, so that a later sync can tell what changed.
    pub(crate) async fn record(&self, control_plane: &Client) -> Result<(), StepError> {
        let rendered = Rendered::read(std::slice::from_ref(control_plane)).await?;
        let mut record = Record::read(&self.api).await?.unwrap_or_default();
        for object in &rendered.objects {
            record.digests.entry(ObjectId::of(object)).or_insert_with(|| rendered.digest(object));
        }
        record.write(&self.api).await
    }

    /// Applies what the control planes have rendered, and then deletes what none of them renders any more.
    pub(crate) async fn sync(&self, control_planes: &[Client], scope: Scope) -> Result<(), StepError> {
        let rendered = Rendered::read(control_planes).await?;
        let before = Record::read(&self.api).await?;
        let mut due = Vec::new();
        for object in &rendered.objects {
            let is_due = match (scope, &before) {
                (Scope::Upgrade, _) | (Scope::Edited, None) => true,
                (Scope::Followed, None) => follows_control_plane(object),
                (_, Some(before)) => before.digests.get(&ObjectId::of(object)) != Some(&rendered.digest(object)),
            };
            if is_due && self.prepare(object).await? {
                due.push(object.clone());
            }
        }
        objects::apply(&self.api, &Manifests::from_talos(due), |_| true).await?;

        let mut after = Record::default();
        if rendered.is_complete {
            let known = self.known_objects(before.as_ref(), scope).await?;
            self.prune(&known, &rendered).await?;
        } else if scope == Scope::Edited {
            return Err(StepError::retryable("a control plane has not downloaded or parsed all of its manifests"));
        } else {
            // The objects of a manifest that failed to download look as if they had been removed.
            after = before.unwrap_or_default();
        }
        after.digests.extend(rendered.objects.iter().map(|object| (ObjectId::of(object), rendered.digest(object))));
        after.write(&self.api).await
    }

    /// The objects that a Kubernetes upgrade would delete if it ran now.
    pub(crate) async fn obsolete_objects(&self, control_planes: &[Client]) -> Result<Vec<String>, StepError> {
        let rendered = Rendered::read(control_planes).await?;
        let known = self.known_objects(Record::read(&self.api).await?.as_ref(), Scope::Upgrade).await?;
        let mut obsolete = Vec::new();
        for id in &known {
            if let Fate::Delete(_) = self.fate(id, &rendered).await? {
                obsolete.push(id.to_string());
            }
        }
        Ok(obsolete)
    }

    async fn known_objects(&self, record: Option<&Record>, scope: Scope) -> Result<BTreeSet<ObjectId>, StepError> {
        let mut known: BTreeSet<ObjectId> = record.iter().flat_map(|record| record.digests.keys().cloned()).collect();
        if scope == Scope::Upgrade {
            known.extend(inventory::read(&self.api).await?);
        }
        Ok(known)
    }

    /// Prepares the live object for server-side apply. Returns false if an add-on or another tool manages it.
    async fn prepare(&self, object: &Object) -> Result<bool, StepError> {
        if self.is_in_addon(&ObjectId::of(object)) {
            return Ok(false);
        }
        let Some(collection) = self.api.resolve(object, "default").await? else { return Ok(true) };
        let Some(mut live) = self.api.client.get(&collection, &object.name).await? else { return Ok(true) };
        // Another tool's label in the manifest itself does not mean that the tool has adopted the object.
        let is_marked = object.body.get("metadata").is_some_and(|metadata| is_taken_over(&metadata.to_json()));
        if is_taken_over(&live["metadata"]) && !is_marked {
            return Ok(false);
        }
        if claim_created_fields(&mut live) {
            let replaced = self.api.client.replace(&collection, &object.name, live).await;
            replaced.map_err(|error| objects::about(object, error.into()))?;
        }
        Ok(true)
    }

    async fn prune(&self, known: &BTreeSet<ObjectId>, rendered: &Rendered) -> Result<(), StepError> {
        let mut gone = Vec::new();
        for id in known {
            match self.fate(id, rendered).await? {
                Fate::Keep => continue,
                Fate::Gone => {}
                Fate::Delete(collection) => {
                    self.api.client.delete(&collection, &id.name, &DeleteParams::background()).await?
                }
            }
            gone.push(id);
        }
        // A node never creates an object that the inventory lists, so it would not return if its manifest did.
        inventory::remove(&self.api, &gone).await
    }

    async fn fate(&self, id: &ObjectId, rendered: &Rendered) -> Result<Fate, StepError> {
        let is_rendered = rendered.objects.iter().any(|object| ObjectId::of(object).is_same_object(id));
        if is_rendered || NEVER_PRUNED.contains(&id.kind.as_str()) || self.is_in_addon(id) {
            return Ok(Fate::Keep);
        }
        let Some(collection) = id.resolve(&self.api).await? else { return Ok(Fate::Gone) };
        // A manifest may give a namespace to a cluster-scoped object, which is still the same object.
        let is_namespaced = collection.namespace().is_some();
        if !is_namespaced && rendered.objects.iter().any(|object| ObjectId::of(object).has_same_name(id)) {
            return Ok(Fate::Keep);
        }
        Ok(match self.api.client.get(&collection, &id.name).await? {
            None => Fate::Gone,
            Some(live) if is_taken_over(&live["metadata"]) => Fate::Keep,
            Some(_) => Fate::Delete(collection),
        })
    }

    fn is_in_addon(&self, id: &ObjectId) -> bool {
        self.addons.iter().filter_map(Addon::manifests).any(|manifests| {
            let mut objects = manifests.objects.iter().flatten();
            objects.any(|object| ObjectId::within(object, &manifests.namespace).is_same_object(id))
        })
    }
}

/// What becomes of an object that was once in the manifests.
enum Fate {
    Keep,
    Gone,
    Delete(Collection),
}

/// Where Talos's inventory and ichor's record are kept.
fn system_config_maps() -> Collection {
    Collection::new("v1", "ConfigMap", "configmaps", Some("kube-system"))
}

fn follows_control_plane(object: &Object) -> bool {
    object.namespace.as_deref() == Some("kube-system")
        && matches!(
            (object.kind.as_str(), object.name.as_str()),
            ("DaemonSet", "kube-proxy") | ("Deployment", "coredns")
        )
}

/// Whether Flux, Argo CD, Helm, `kubectl apply` or any other tool that applies objects now manages this one.
fn is_taken_over(metadata: &Value) -> bool {
    let annotations = &metadata["annotations"];
    let is_other_apply = |entry: &Value| {
        entry["operation"] == "Apply" && entry["manager"] != MANAGER && entry.get("subresource").is_none()
    };
    adopter(metadata).is_some()
        || metadata["managedFields"].as_array().is_some_and(|entries| entries.iter().any(is_other_apply))
        || annotations.get("kubectl.kubernetes.io/last-applied-configuration").is_some()
        || annotations.get("meta.helm.sh/release-name").is_some()
        || annotations.get(inventory::ANNOTATION).is_some_and(|owner| owner != inventory::NAME)
}

/// Up to Talos 1.12 a node creates objects with a plain request. Server-side apply treats those fields as another
/// manager's, and would keep them once they are removed from the manifest. Returns whether `live` was changed.
fn claim_created_fields(live: &mut Value) -> bool {
    let Some(entries) = live.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut) else { return false };
    let is_ours = |entry: &Value, operation: &str| {
        entry["manager"] == MANAGER && entry["operation"] == operation && entry.get("subresource").is_none()
    };
    let Some(position) = entries.iter().position(|entry| is_ours(entry, "Update")) else { return false };
    let mut created = entries.remove(position);
    match entries.iter_mut().find(|entry| is_ours(entry, "Apply")) {
        Some(applied) => merge_fields(&mut applied["fieldsV1"], &created["fieldsV1"]),
        None => {
            created["operation"] = "Apply".into();
            entries.push(created);
        }
    }
    true
}

fn merge_fields(fields: &mut Value, more: &Value) {
    let Some(fields) = fields.as_object_mut() else { return };
    for (key, nested) in more.as_object().into_iter().flatten() {
        merge_fields(fields.entry(key).or_insert_with(|| serde_json::json!({})), nested);
    }
}
