//! Manifests that cannot be read offline: those at a URL, and those that kustomize builds.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ichor_log::describe;
use ichor_spec::{Addon, Cluster, Content, Origin};
use ichor_yaml::{Diagnostic, Findings, Source, limits};
use tokio::process::Command;

use crate::program::{is_missing, run};
use crate::rules::{ADDON_UNAVAILABLE, TOOL_MISSING};

const LIMIT: Duration = Duration::from_secs(3 * 60);

/// Downloads or builds the objects of those add-ons. An add-on for which that fails gets none.
pub async fn gather_manifests(cluster: &mut Cluster) -> Findings {
    let results = futures::future::join_all(cluster.addons.iter_mut().map(gather)).await;
    let mut found = cluster.contested_objects();
    found.extend(cluster.placeholders_in_addons());
    found.retain(|finding| !cluster.waived(finding.code(), None));
    results.into_iter().filter_map(Result::err).flatten().chain(found).collect()
}

async fn gather(addon: &mut Addon) -> Result<(), Findings> {
    let Some(manifests) = addon.manifests() else { return Ok(()) };
    let bytes = match &manifests.origin {
        Origin::Url(url) => download(url.as_str().unwrap_or_default()).await.map_err(|why| {
            ADDON_UNAVAILABLE
                .finding(format!("cannot fetch {}: {why}", addon.name))
                .help("check the URL, or save the file beside the spec and name that")
        }),
        Origin::Kustomize(folder) => kustomize(folder).await,
        _ => return Ok(()),
    };
    let here = |finding: Diagnostic| finding.at(addon.span.clone(), "");
    let source = bytes.and_then(|bytes| Source::decode(&addon.name, &bytes)).map_err(|finding| vec![here(finding)])?;
    // It may hold Secrets, and the user has no file in which to look up a quoted line.
    source.mark_sensitive();
    let documents = ichor_yaml::parse(&source).map_err(|finding| vec![here(finding)])?;
    let filled =
        manifests.with_documents(&documents).map_err(|found| found.into_iter().map(here).collect::<Vec<_>>())?;
    if filled.objects.as_ref().is_some_and(Vec::is_empty) {
        let finding = ADDON_UNAVAILABLE.finding(format!("there is no object in {}", addon.name));
        return Err(vec![here(finding).help("name the manifest itself, or remove this item")]);
    }
    addon.content = Content::Manifests(Arc::new(filled));
    Ok(())
}

async fn download(url: &str) -> Result<Vec<u8>, String> {
    let why = |error: reqwest::Error| describe(&error.without_url());
    let client = reqwest::Client::builder().connect_timeout(Duration::from_secs(15)).timeout(LIMIT).user_agent("ichor");
    let mut reply = crate::log::send_http(client.build().map_err(why)?.get(url)).await.map_err(why)?;
    if !reply.status().is_success() {
        return Err(format!("the server says {}", reply.status()));
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(why)? {
        bytes.extend(chunk);
        if bytes.len() > limits::FILE_BYTES {
            return Err(format!("it is larger than {} MiB", limits::FILE_BYTES >> 20));
        }
    }
    Ok(bytes)
}

async fn kustomize(folder: &Path) -> Result<Vec<u8>, Diagnostic> {
    let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    match run(Command::new("kubectl").arg("kustomize").arg(&folder), "", LIMIT).await {
        Ok(text) => Ok(text.into_bytes()),
        Err(error) if is_missing(&error) => Err(TOOL_MISSING
            .finding("kustomize folders are built with `kubectl`, which is not on PATH")
            .help("install kubectl")),
        Err(error) => Err(ADDON_UNAVAILABLE
            .finding(format!("kustomize cannot build this folder: {error}"))
            .help("`kubectl kustomize FOLDER` shows the same")),
    }
}
