//! A stand-in for CDI and a storage provisioner. It downloads nothing: a disk's content is its image's URL.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::api::{self, Api, CLAIM, CLASS, DATA_VOLUME, Resource, bytes, condition, items, name, namespace, text};
use super::guest::Image;
use super::{Admit, Controller, Switches, admission};
use crate::handle::Node;

/// On a claim that is filled: the URL of the image in it, or nothing for a blank one.
pub(super) const CONTENT: &str = "testbed.invalid/content";

/// On a claim that is filled: the size in bytes of the disk in it, which on file storage need not fill it.
pub(super) const DISK_SIZE: &str = "testbed.invalid/disk-size";

pub(super) struct Cdi(pub(super) Arc<Switches>);

impl Controller for Cdi {
    fn watches(&self) -> Vec<Resource> {
        vec![DATA_VOLUME, CLAIM, CLASS, api::VMI, api::EVENT]
    }

    fn admission(&self) -> Vec<(Resource, Admit)> {
        vec![(DATA_VOLUME, admission::data_volume)]
    }

    fn reconcile<'a>(&'a mut self, api: &'a Api, _: &'a [Node]) -> BoxFuture<'a, Result<()>> {
        let pass = async move {
            for volume in api.all(DATA_VOLUME).iter().filter(|volume| !api::is_deleting(volume)) {
                if volume["status"]["phase"] != "Succeeded" {
                    api.set_status(DATA_VOLUME, volume, self.advance(api, volume).await?).await?;
                }
            }
            for claim in api.all(CLAIM).iter().filter(|claim| !api::is_deleting(claim)) {
                self.expand(api, claim).await?;
            }
            Ok(())
        };
        pass.boxed()
    }
}

impl Cdi {
    /// The provisioner grows a volume whose request was raised. The disk in it follows only on a block volume, or
    /// where KubeVirt expands disks.
    async fn expand(&self, api: &Api, claim: &Value) -> Result<()> {
        let Some(disk_size) = claim["metadata"]["annotations"][DISK_SIZE].as_str() else { return Ok(()) };
        let request = &claim["spec"]["resources"]["requests"]["storage"];
        let fills_volume = claim["spec"]["volumeMode"] == "Block" || self.0.expands_disks.load(Ordering::Relaxed);
        if fills_volume && disk_size != bytes(request).to_string() {
            api.patch(CLAIM, claim, json!({"metadata": {"annotations": {DISK_SIZE: bytes(request).to_string()}}}))
                .await?;
        } else if bytes(&claim["status"]["capacity"]["storage"]) < bytes(request) {
            api.set_status(CLAIM, claim, json!({"phase": "Bound", "capacity": {"storage": request}})).await?;
        }
        Ok(())
    }

    /// Gives the DataVolume's status.
    async fn advance(&self, api: &Api, volume: &Value) -> Result<Value> {
        let (own, within) = (name(volume), namespace(volume));
        let wanted = volume["spec"].get("storage").unwrap_or(&volume["spec"]["pvc"]);
        let is_chosen = |class: &Value| match wanted["storageClassName"].as_str() {
            Some(named) => name(class) == named,
            None => class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true",
        };
        let class = api.all(CLASS).into_iter().find(is_chosen);
        let unbound = |phase: &str, reason: &str, message: &str| json!({"phase": phase, "progress": "N/A", "conditions": [condition("Bound", false, reason, message)]});
        // CDI has a profile for no class here.
        if items(&wanted["accessModes"]).is_empty() {
            let message = "DataVolume.storage spec is missing accessMode and no storageClass to choose profile";
            api.warn(DATA_VOLUME, volume, "ErrClaimNotValid", message).await?;
            return Ok(unbound("Pending", "ErrClaimNotValid", message));
        }
        let claim = match api.find(CLAIM, within, own) {
            Some(claim) if claim["metadata"]["ownerReferences"][0]["uid"] == api::uid(volume) => claim,
            Some(_) => {
                let message = format!("Resource {own:?} already exists and is not managed by DataVolume");
                return Ok(unbound("Pending", "ErrResourceExists", &message));
            }
            None => api.create(CLAIM, claim_for(volume, wanted)).await?,
        };
        let Some(class) = class else { return Ok(unbound("Pending", "Pending", &format!("PVC {own} Pending"))) };
        let uses = |instance: &Value| {
            namespace(instance) == within
                && items(&instance["spec"]["volumes"]).iter().any(|it| api::claim_of(it) == Some(own))
        };
        // With a CSI driver, CDI fills another claim, and this one is bound only when that is done.
        let is_populated = class["provisioner"] != "rancher.io/local-path";
        if class["volumeBindingMode"] == "WaitForFirstConsumer"
            && volume["metadata"]["annotations"]["cdi.kubevirt.io/storage.bind.immediate.requested"].is_null()
            && !api.all(api::VMI).iter().any(uses)
        {
            let phase = if is_populated { "PendingPopulation" } else { "WaitForFirstConsumer" };
            return Ok(unbound(phase, "Pending", &format!("PVC {own} Pending")));
        }
        let size = &claim["spec"]["resources"]["requests"]["storage"];
        let filled = self.fill(api, volume, bytes(size));
        let (status, bound) = match is_populated && filled.is_err() {
            true => (json!({}), condition("Bound", false, "Pending", &format!("PVC {own} Pending"))),
            false => (
                json!({"phase": "Bound", "capacity": {"storage": size}}),
                condition("Bound", true, "Bound", &format!("PVC {own} Bound")),
            ),
        };
        let claim = api.set_status(CLAIM, &claim, status).await?;
        match filled {
            Ok(content) => {
                // CDI grows a disk that it imports, and only copies one that it clones.
                let original = api.find(CLAIM, within, text(&volume["spec"]["source"]["pvc"]["name"]));
                let copied = original.and_then(|it| it["metadata"]["annotations"].get(DISK_SIZE).cloned());
                let disk_size = copied.unwrap_or_else(|| json!(bytes(size).to_string()));
                let annotations = json!({CONTENT: content, DISK_SIZE: disk_size});
                api.patch(CLAIM, &claim, json!({"metadata": {"annotations": annotations}})).await?;
                let done =
                    [bound, condition("Ready", true, "", ""), condition("Running", false, "Completed", "Complete")];
                Ok(json!({"phase": "Succeeded", "progress": "100.0%", "claimName": own, "conditions": done}))
            }
            Err((phase, None)) => {
                let conditions = [bound, condition("Running", true, "Pod is running", "")];
                Ok(json!({"phase": phase, "progress": "50.00%", "claimName": own, "conditions": conditions}))
            }
            Err((phase, Some(why))) => {
                let conditions = [bound, condition("Running", false, "Error", &why)];
                Ok(
                    json!({"phase": phase, "progress": "N/A", "claimName": own, "restartCount": 3, "conditions": conditions}),
                )
            }
        }
    }

    /// The content; or the phase that it stays in, with the error if there is one.
    fn fill(&self, api: &Api, volume: &Value, size: u64) -> Result<String, (&'static str, Option<String>)> {
        let source = &volume["spec"]["source"];
        if let Some(url) = source["http"]["url"].as_str() {
            let failed = |why: String| Err(("ImportInProgress", Some(why)));
            return match Image::at(url) {
                None => failed("Unable to connect to http data source: expected status code 200, got 404".to_owned()),
                Some(image) if image.size() > size => failed(format!(
                    "Virtual image size {} is larger than the reported available storage {size}",
                    image.size()
                )),
                Some(_) if self.0.imports_held.load(Ordering::Relaxed) => Err(("ImportInProgress", None)),
                Some(_) => Ok(url.to_owned()),
            };
        }
        if !source["pvc"].is_object() {
            return Ok(String::new());
        }
        let (from, within) =
            (text(&source["pvc"]["name"]), source["pvc"]["namespace"].as_str().unwrap_or(namespace(volume)));
        let waiting = |why: Option<String>| ("CloneScheduled", why);
        let original =
            api.find(CLAIM, within, from).ok_or(waiting(Some(format!("The source pvc {from} doesn't exist"))))?;
        if bytes(&original["spec"]["resources"]["requests"]["storage"]) > size {
            return Err(waiting(Some("target resources requests storage size is smaller than the source".to_owned())));
        }
        original["metadata"]["annotations"][CONTENT].as_str().map(str::to_owned).ok_or(waiting(None))
    }
}

fn claim_for(volume: &Value, wanted: &Value) -> Value {
    let mut labels = volume["metadata"]["labels"].clone();
    labels["app.kubernetes.io/managed-by"] = json!("cdi-controller");
    let mut owners = DATA_VOLUME.owning(volume);
    owners[0]["blockOwnerDeletion"] = json!(true);
    json!({"metadata": {"name": name(volume), "namespace": namespace(volume), "labels": labels, "ownerReferences": owners}, "spec": wanted})
}
