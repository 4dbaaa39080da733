//! ichor's record of how each object was rendered when the cluster last had it.

use std::collections::BTreeMap;

use ichor_spec::Object;
use ichor_yaml::map;

use super::inventory::ObjectId;
use crate::addons::Setback;
use crate::addons::api::{Api, Place};

const NAME: &str = "ichor-bootstrap-manifests";

#[derive(Default)]
pub(super) struct Record {
    pub(super) digests: BTreeMap<ObjectId, String>,
}

fn place() -> Place {
    Place { api_version: "v1".to_owned(), path: format!("/api/v1/namespaces/kube-system/configmaps/{NAME}") }
}

impl Record {
    /// None if there is none, or someone has spoilt it.
    pub(super) async fn read(api: &Api) -> Result<Option<Self>, Setback> {
        let stored = api.get(&place().path).await?.unwrap_or_default();
        let text = stored["data"]["objects"].as_str().unwrap_or_default();
        let entries = serde_json::from_str::<Vec<(ObjectId, String)>>(text).ok();
        Ok(entries.map(|entries| Self { digests: entries.into_iter().collect() }))
    }

    pub(super) async fn write(&self, api: &Api) -> Result<(), Setback> {
        let entries = serde_json::json!(self.digests.iter().collect::<Vec<_>>()).to_string();
        let body = map! {
            "apiVersion" => "v1",
            "kind" => "ConfigMap",
            "metadata" => map! { "name" => NAME, "namespace" => "kube-system" },
            "data" => map! { "objects" => entries },
        };
        let object = Object::read(&body).map_err(|finding| Setback::lasting(finding.message()))?;
        api.apply(&place(), &object, false).await.map(drop)
    }
}
