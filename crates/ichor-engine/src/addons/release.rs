//! Helm releases, read straight from helm's Secrets, so that observing one does not need helm.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, TryStreamExt};
use ichor_planner::{Adopter, Installed, Release, ReleaseState};
use ichor_spec::{Chart, Object};
use ichor_yaml::{Map, Source};
use kube::api::ListParams;
use serde_json::Value;

use super::api::Api;
use super::{AT_ONCE, adopter, to_node};
use crate::kube_api::{ApiError, Collection};
use crate::step_error::{StepError, StepErrorKind};

/// The chart's digest. Later revisions inherit labels, even if ichor did not create them.
pub(super) const DIGEST_LABEL: &str = "ichor/chart";
/// The number of the revision that ichor created. In a revision that only inherited the label, it does not match.
pub(super) const REVISION_LABEL: &str = "ichor/revision";
const LARGEST_RELEASE: u64 = 256 << 20;

pub(super) async fn look(api: &Api, chart: &Chart) -> Result<Installed, StepError> {
    let revisions = revisions(api, chart).await?;
    let Some(revision) = revisions.iter().map(number).max() else {
        return Ok(workload_adopter(api, chart).await?.map_or(Installed::Nothing, Installed::Adopted));
    };
    let (secret, release) = read(api, chart, revision).await?;
    if let Some(adopter) = object_adopter(api, chart, release["manifest"].as_str().unwrap_or_default()).await? {
        return Ok(Installed::Adopted(adopter));
    }
    let labels = &secret["metadata"]["labels"];
    let statuses = [&labels["status"], &release["info"]["status"]].map(|it| it.as_str().unwrap_or_default());
    let is_under_way = |status: &&str| status.starts_with("pending") || *status == "uninstalling";
    let state = match statuses {
        ["deployed", "deployed"] => ReleaseState::Deployed,
        [_, "uninstalled"] => ReleaseState::Uninstalled,
        _ if statuses.iter().any(is_under_way) || is_superseded_by_install(&release) => {
            let since = release["info"]["last_deployed"].as_str().and_then(|time| time.parse().ok());
            let age = since.and_then(|since| jiff::Timestamp::now().duration_since(since).try_into().ok());
            let is_labelled = labels[REVISION_LABEL].as_str().is_some_and(|label| label.parse() == Ok(revision));
            let by_ichor = is_labelled && !statuses.contains(&"uninstalling");
            ReleaseState::Pending { by_ichor, age: age.unwrap_or_default() }
        }
        _ => ReleaseState::Failed,
    };
    let latest = |status: &str| revisions.iter().filter(|it| it["labels"]["status"] == status).map(number).max();
    let is_removed = statuses.iter().any(|status| status.starts_with("uninstall"));
    // helm never prunes the deployed revision. But after a failed rollback, or a kill at the very end of an upgrade, no
    // revision has that status. The release is running all the same, so it needs an upgrade and not an install.
    let was_deployed = match (latest("deployed"), latest("superseded")) {
        (None, Some(earlier)) if !is_removed => !is_superseded_by_install(&read(api, chart, earlier).await?.1),
        (deployed, _) => deployed.is_some(),
    };
    Ok(Installed::Release(Release {
        revision,
        state,
        was_deployed,
        chart_version: release["chart"]["metadata"]["version"].as_str().unwrap_or_default().to_owned(),
        digest: labels[DIGEST_LABEL].as_str().map(str::to_owned),
        values: if release["config"].is_object() { to_node(&release["config"]) } else { Map::new().into() },
    }))
}

/// helm writes this description on an uninstalled revision just before it installs the next one.
fn is_superseded_by_install(release: &Value) -> bool {
    release["info"]["description"] == "superseded by new release"
}

/// Checks that `after` is still the latest revision. `unlock` marks it as failed, so that helm can upgrade from it.
pub(super) async fn prepare(api: &Api, chart: &Chart, after: u32, unlock: bool) -> Result<(), StepError> {
    if revisions(api, chart).await?.iter().map(number).max().unwrap_or(0) != after {
        return Err(StepError::retryable("the release has changed since it was seen"));
    }
    if !unlock {
        return Ok(());
    }
    let (mut secret, mut release) = read(api, chart, after).await?;
    if secret["metadata"]["labels"]["status"] == "deployed" && release["info"]["status"] == "deployed" {
        return Err(StepError::retryable("the pending release has finished"));
    }
    let set = |tree: &mut Value, pointer: &str, text: &str| {
        if let Some(value) = tree.pointer_mut(pointer) {
            *value = text.into();
        }
    };
    set(&mut release, "/info/status", "failed");
    set(&mut release, "/info/description", "Interrupted");
    let encoded = encode(&release).map_err(|error| StepError::from_source(StepErrorKind::Failed, error))?;
    set(&mut secret, "/data/release", &encoded);
    set(&mut secret, "/metadata/labels/status", "failed");
    Ok(api.client.replace(&secrets(chart), &secret_name(chart, after), secret).await?)
}

/// The metadata of each revision's Secret.
async fn revisions(api: &Api, chart: &Chart) -> Result<Vec<Value>, ApiError> {
    let params = ListParams::default().labels(&format!("owner=helm,name={}", chart.release));
    list_metadata(api, &secrets(chart), &params).await
}

async fn list_metadata(api: &Api, collection: &Collection, params: &ListParams) -> Result<Vec<Value>, ApiError> {
    let list = api.client.list_metadata(collection, params).await?.unwrap_or_default();
    Ok(list.items.into_iter().map(|mut object| object["metadata"].take()).collect())
}

fn number(metadata: &Value) -> u32 {
    metadata["labels"]["version"].as_str().and_then(|number| number.parse().ok()).unwrap_or(0)
}

fn secrets(chart: &Chart) -> Collection {
    Collection::new("v1", "Secret", "secrets", Some(&chart.namespace))
}

fn secret_name(chart: &Chart, revision: u32) -> String {
    format!("sh.helm.release.v1.{}.v{revision}", chart.release)
}

/// The Secret, and the release in it.
async fn read(api: &Api, chart: &Chart, revision: u32) -> Result<(Value, Value), StepError> {
    let secret = api.client.get(&secrets(chart), &secret_name(chart, revision)).await?.unwrap_or_default();
    let release = secret["data"]["release"].as_str().and_then(decode);
    let release = release.ok_or_else(|| StepError::retryable(format!("revision {revision} cannot be read")))?;
    Ok((secret, release))
}

/// A release is gzipped JSON, in base64 twice: once by helm, and once as a Secret's data.
fn decode(data: &str) -> Option<Value> {
    let compressed = STANDARD.decode(STANDARD.decode(data).ok()?).ok()?;
    let mut json = Vec::new();
    flate2::read::GzDecoder::new(compressed.as_slice()).take(LARGEST_RELEASE).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}

fn encode(release: &Value) -> std::io::Result<String> {
    let mut compressor = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    compressor.write_all(release.to_string().as_bytes())?;
    Ok(STANDARD.encode(STANDARD.encode(compressor.finish()?)))
}

/// Argo CD writes no helm revision, so only the release's objects show that it has adopted them.
async fn object_adopter(api: &Api, chart: &Chart, manifest: &str) -> Result<Option<Adopter>, StepError> {
    // Each document is parsed separately, since helm accepts some that are not strict YAML.
    let documents = manifest.split("\n---").filter_map(|text| ichor_yaml::parse(&Source::new("release", text)).ok());
    let objects: Vec<Object> = documents.flatten().filter_map(|document| Object::read(&document).ok()).collect();
    if objects.is_empty() {
        return workload_adopter(api, chart).await;
    }
    let looks: Vec<_> = objects.iter().map(|object| adopter_of(api, chart, object)).collect();
    let adopters: Vec<Option<Adopter>> = futures::stream::iter(looks).buffered(AT_ONCE).try_collect().await?;
    Ok(adopters.into_iter().flatten().next())
}

async fn adopter_of(api: &Api, chart: &Chart, object: &Object) -> Result<Option<Adopter>, StepError> {
    // Namespaces and CRDs are often shared, so who manages them says nothing about the release.
    if object.kind == "Namespace" || object.is_definition() {
        return Ok(None);
    }
    let Some(collection) = api.resolve(object, &chart.namespace).await? else { return Ok(None) };
    let live = match api.client.get_metadata(&collection, &object.name).await {
        // An aggregated API server may be unable to send only the metadata.
        Err(error) if error.status() == Some(406) => api.client.get(&collection, &object.name).await?,
        other => other?,
    };
    Ok(live.and_then(|live| adopter(&live["metadata"])))
}

/// For a release whose Secrets were deleted after another tool adopted it.
async fn workload_adopter(api: &Api, chart: &Chart) -> Result<Option<Adopter>, StepError> {
    for (kind, plural) in [("DaemonSet", "daemonsets"), ("Deployment", "deployments"), ("StatefulSet", "statefulsets")]
    {
        let workloads = Collection::new("apps/v1", kind, plural, Some(&chart.namespace));
        for metadata in list_metadata(api, &workloads, &ListParams::default()).await? {
            let is_in_release = metadata["annotations"]["meta.helm.sh/release-name"] == chart.release
                || metadata["name"] == chart.release
                || metadata["labels"]["app.kubernetes.io/instance"] == chart.release;
            if is_in_release && let Some(adopter) = adopter(&metadata) {
                return Ok(Some(adopter));
            }
        }
    }
    Ok(None)
}
