//! ichor's record of each object's manifest as it was last applied.

use std::collections::BTreeMap;

use ichor_spec::Object;
use ichor_yaml::map;

use super::inventory::ObjectId;
use super::system_config_maps;
use crate::addons::api::Api;
use crate::kube_api::DryRun;
use crate::step_error::StepError;

const NAME: &str = "ichor-bootstrap-manifests";

#[derive(Default)]
pub(super) struct Record {
    pub(super) digests: BTreeMap<ObjectId, String>,
}

impl Record {
    /// `None` if the ConfigMap is missing or cannot be parsed.
    pub(super) async fn read(api: &Api) -> Result<Option<Self>, StepError> {
        let stored = api.client.get(&system_config_maps(), NAME).await?.unwrap_or_default();
        let text = stored["data"]["objects"].as_str().unwrap_or_default();
        let entries = serde_json::from_str::<Vec<(ObjectId, String)>>(text).ok();
        Ok(entries.map(|entries| Self { digests: entries.into_iter().collect() }))
    }

    pub(super) async fn write(&self, api: &Api) -> Result<(), StepError> {
        let entries = serde_json::json!(self.digests.iter().collect::<Vec<_>>()).to_string();
        let body = map! {
            "apiVersion" => "v1",
            "kind" => "ConfigMap",
            "metadata" => map! { "name" => NAME, "namespace" => "kube-system" },
            "data" => map! { "objects" => entries },
        };
        let object = Object::read(&body)?;
        api.apply(&system_config_maps(), &object, DryRun::No).await?;
        Ok(())
    }
}
