//! Helm releases, as the Secrets that helm keeps them in. Reading one needs no helm.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, TryStreamExt};
use ichor_planner::{Adopter, Installed, Release, ReleaseState};
use ichor_spec::{Chart, Object};
use ichor_yaml::{Map, Source};
use serde_json::Value;

use super::api::Api;
use super::{AT_ONCE, Setback, adopter, to_node};

/// The chart's digest. Later revisions inherit labels, whoever makes them.
pub(super) const DIGEST_LABEL: &str = "ichor/chart";
/// The revision that ichor's helm was to make, which tells it from those that inherit the label.
pub(super) const REVISION_LABEL: &str = "ichor/revision";
const LARGEST_RELEASE: u64 = 256 << 20;

pub(super) async fn look(api: &Api, chart: &Chart) -> Result<Installed, Setback> {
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
        _ if statuses.iter().any(is_under_way) || gave_way_to_an_install(&release) => {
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
    // helm never prunes the revision that is deployed. But a rollback that fails leaves none so marked, as does a kill
    // at the very end of an upgrade, and what runs then must not be installed over.
    let was_deployed = match (latest("deployed"), latest("superseded")) {
        (None, Some(earlier)) if !is_removed => !gave_way_to_an_install(&read(api, chart, earlier).await?.1),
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

/// What helm writes on an uninstalled revision, just before it makes the next.
fn gave_way_to_an_install(release: &Value) -> bool {
    release["info"]["description"] == "superseded by new release"
}

/// Checks that `after` is still the latest revision. `unlock` marks it as failed, after which helm goes on from it.
pub(super) async fn prepare(api: &Api, chart: &Chart, after: u32, unlock: bool) -> Result<(), Setback> {
    if revisions(api, chart).await?.iter().map(number).max().unwrap_or(0) != after {
        return Err(Setback::passing("the release has changed since it was seen"));
    } else if !unlock {
        return Ok(());
    }
    let (mut secret, mut release) = read(api, chart, after).await?;
    if secret["metadata"]["labels"]["status"] == "deployed" && release["info"]["status"] == "deployed" {
        return Err(Setback::passing("the pending release has finished"));
    }
    let set = |tree: &mut Value, pointer: &str, text: &str| {
        tree.pointer_mut(pointer).into_iter().for_each(|value| *value = text.into());
    };
    set(&mut release, "/info/status", "failed");
    set(&mut release, "/info/description", "Interrupted");
    let encoded = encode(&release).map_err(|error| Setback::lasting(error.to_string()))?;
    set(&mut secret, "/data/release", &encoded);
    set(&mut secret, "/metadata/labels/status", "failed");
    api.replace(&path(chart, after), &secret).await
}

/// The metadata of each.
async fn revisions(api: &Api, chart: &Chart) -> Result<Vec<Value>, Setback> {
    let Chart { namespace, release, .. } = chart;
    api.list(&format!("/api/v1/namespaces/{namespace}/secrets?labelSelector=owner%3Dhelm,name%3D{release}")).await
}

fn number(metadata: &Value) -> u32 {
    metadata["labels"]["version"].as_str().and_then(|number| number.parse().ok()).unwrap_or(0)
}

fn path(chart: &Chart, revision: u32) -> String {
    format!("/api/v1/namespaces/{}/secrets/sh.helm.release.v1.{}.v{revision}", chart.namespace, chart.release)
}

/// The Secret, and the release in it.
async fn read(api: &Api, chart: &Chart, revision: u32) -> Result<(Value, Value), Setback> {
    let secret = api.get(&path(chart, revision)).await?.unwrap_or_default();
    let release = secret["data"]["release"].as_str().and_then(decode);
    let release = release.ok_or_else(|| Setback::passing(format!("revision {revision} cannot be read")))?;
    Ok((secret, release))
}

/// JSON, compressed, in helm's base64, in the Secret's.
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

/// Argo CD writes no revision, so only the objects tell.
async fn object_adopter(api: &Api, chart: &Chart, manifest: &str) -> Result<Option<Adopter>, Setback> {
    // One by one, since helm lets through documents that are no strict YAML.
    let documents = manifest.split("\n---").filter_map(|text| ichor_yaml::parse(&Source::new("release", text)).ok());
    let objects: Vec<Object> = documents.flatten().filter_map(|document| Object::read(&document).ok()).collect();
    if objects.is_empty() {
        return workload_adopter(api, chart).await;
    }
    let looks: Vec<_> = objects.iter().map(|object| adopter_of(api, chart, object)).collect();
    let adopters: Vec<Option<Adopter>> = futures::stream::iter(looks).buffered(AT_ONCE).try_collect().await?;
    Ok(adopters.into_iter().flatten().next())
}

async fn adopter_of(api: &Api, chart: &Chart, object: &Object) -> Result<Option<Adopter>, Setback> {
    // Namespaces and definitions are often shared, so their being taken over says nothing of the release.
    if object.kind == "Namespace" || object.is_definition() {
        return Ok(None);
    }
    let Some(place) = api.place(object, &chart.namespace).await? else { return Ok(None) };
    Ok(api.metadata(&place.path).await?.as_ref().and_then(adopter))
}

/// For a release whose Secrets were removed once something else had taken it over.
async fn workload_adopter(api: &Api, chart: &Chart) -> Result<Option<Adopter>, Setback> {
    for kind in ["daemonsets", "deployments", "statefulsets"] {
        let workloads = api.list(&format!("/apis/apps/v1/namespaces/{}/{kind}", chart.namespace)).await?;
        let is_its = |metadata: &&Value| {
            let names = [&metadata["annotations"]["meta.helm.sh/release-name"], &metadata["name"]];
            names.into_iter().chain([&metadata["labels"]["app.kubernetes.io/instance"]]).any(|it| *it == chart.release)
        };
        if let Some(adopter) = workloads.iter().filter(is_its).find_map(adopter) {
            return Ok(Some(adopter));
        }
    }
    Ok(None)
}
