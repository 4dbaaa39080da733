//! One item of `addons.manifests`.

use std::path::{Path, PathBuf};

use ichor_yaml::Node;
use url::Url;

use crate::addons::rules::MANIFEST_INVALID;
use crate::addons::{Manifests, Origin};
use crate::read::files::Files;
use crate::variables::Scope;

/// Also returns the add-on's name.
pub(super) fn read(item: &Node, files: &Files<'_>, scope: &Scope<'_>) -> Option<(String, Manifests)> {
    let source = if item.as_map().is_some() { item.get("source")? } else { item };
    let (text, namespace) = (source.as_str()?, item.str_at("namespace").unwrap_or("default").to_owned());
    let unread = |origin| Manifests { origin, namespace, objects: None };
    let invalid = |message: &str, fix: &str| {
        scope.refuse(MANIFEST_INVALID.finding(message).at(source, "").help(fix));
        None
    };
    if text.contains("://") {
        let Some(url) = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return invalid("this is not an http or https URL", "write it like `https://example.net/install.yaml`");
        };
        // The rest of a URL is long, and may hold a token.
        let file = url.path_segments().and_then(|mut path| path.rfind(|part| !part.is_empty()));
        let name = file.or(url.host_str()).filter(|_| !source.secret).unwrap_or("from a URL");
        return Some((format!("manifests {name}"), unread(Origin::Url(source.clone()))));
    }
    let (name, path) = (format!("manifests {text}"), files.path(source, scope)?);
    if let Some(kustomization) = kustomization_in(&path) {
        check_resources(&path, &kustomization, scope);
        return Some((name, unread(Origin::Kustomize(path))));
    }
    let read = files.manifests(source, scope).into_iter().collect::<Option<Vec<_>>>()?;
    let documents: Vec<Node> = read.iter().flat_map(|file| file.documents.iter().cloned()).collect();
    if documents.iter().any(is_kustomization) {
        return invalid("this is a kustomization, and not a manifest", "name its folder");
    }
    match unread(Origin::Files).with_documents(&documents) {
        Ok(manifests) if manifests.objects.as_ref().is_some_and(Vec::is_empty) => invalid(
            &format!("there are no objects in {text}"),
            "list each folder that directly contains YAML or JSON files",
        ),
        Ok(manifests) => Some((name, manifests)),
        Err(findings) => {
            findings.into_iter().for_each(|finding| scope.refuse(finding));
            None
        }
    }
}

fn is_kustomization(document: &Node) -> bool {
    document.str_at("apiVersion").is_some_and(|version| version.starts_with("kustomize.config.k8s.io/"))
}

fn kustomization_in(folder: &Path) -> Option<PathBuf> {
    let names = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
    names.into_iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

/// Building a kustomization needs kubectl and perhaps the network, but a wrong path can be detected without either.
fn check_resources(folder: &Path, kustomization: &Path, scope: &Scope<'_>) {
    let documents = ichor_sops::read(kustomization, scope.env.keys()).map_err(|finding| scope.refuse(finding));
    for document in documents.iter().flatten() {
        for resource in ["resources", "components"].into_iter().flat_map(|key| document.items_at(key)) {
            let path = resource.as_str().unwrap_or_default();
            let starts_with_host = path.split_once('/').is_some_and(|(first, _)| first.trim_matches('.').contains('.'));
            if !path.contains(':') && !starts_with_host && !folder.join(path).exists() {
                let finding = MANIFEST_INVALID.finding(format!("{} does not exist", folder.join(path).display()));
                scope.refuse(finding.at(resource, "").help("correct the path, which is relative to the kustomization"));
            }
        }
    }
}
