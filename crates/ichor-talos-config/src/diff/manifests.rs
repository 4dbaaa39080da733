//! What a change takes out of Talos's bootstrap manifests, and so deletes from the cluster.

use std::collections::BTreeSet;

use ichor_yaml::{Node, Source};

use super::impact::Impact;
use crate::view::is_true;
use crate::{Cni, Config};

/// Kinds whose deletion would also delete other objects or data.
pub const NEVER_PRUNED: [&str; 4] =
    ["Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim"];

const DELETED: &str = "its objects are deleted from the cluster";

pub(super) fn assess(old: &Config, new: &Config, impact: &mut Impact) {
    if !impact.changes_manifests {
        return;
    }
    if old.cni().value == Cni::Flannel && new.cni().value != Cni::Flannel {
        impact.add_risk("Flannel", DELETED);
    } else if old.cni().value != Cni::Flannel && new.cni().value == Cni::Flannel {
        impact.add_risk("Flannel", "it is installed in addition to any CNI that the cluster already has");
    }
    if old.kube_proxy_enabled().value && !new.kube_proxy_enabled().value {
        impact.add_risk("kube-proxy", DELETED);
    }
    if old.core_dns_enabled() && !new.core_dns_enabled() {
        impact.add_risk("CoreDNS", DELETED);
    }

    // A URL may contain a token, so it is not repeated here. The diff shows as much of it as is safe.
    let kept_urls = new.manifest_urls();
    if old.manifest_urls().iter().any(|url| !kept_urls.contains(url)) {
        impact.add_risk("a manifest's URL", "objects that came only from the old URL are deleted from the cluster");
    }
    let kept_objects: BTreeSet<String> =
        inline_manifests(new).into_iter().flat_map(|(_, text)| objects(text)).collect();
    for (name, text) in inline_manifests(old) {
        let lost: Vec<String> = objects(text).into_iter().filter(|object| !kept_objects.contains(object)).collect();
        if !lost.is_empty() {
            let why = format!("objects removed from it are deleted from the cluster: {}", lost.join(", "));
            impact.add_risk(format!("the inline manifest {}", name.shown()), why);
        }
    }
}

impl Config {
    /// Where a control plane downloads manifests from.
    fn manifest_urls(&self) -> Vec<&str> {
        let mut urls = self.listed_manifest_urls();
        urls.extend(self.of_kind("KubeExternalManifestConfig").filter_map(|document| document.str_at("url")));
        urls
    }

    /// Those of the main document, which also serve as the manifests' names.
    fn listed_manifest_urls(&self) -> Vec<&str> {
        let mut lists = vec!["cluster.extraManifests"];
        if self.cni().value == Cni::Custom {
            lists.push("cluster.network.cni.urls");
        }
        if self.main().is_some_and(|main| is_true(main, "cluster.externalCloudProvider.enabled")) {
            lists.push("cluster.externalCloudProvider.manifests");
        }
        lists.into_iter().filter_map(|path| self.at(path)?.as_list()).flatten().filter_map(Node::as_str).collect()
    }

    /// The names of a control plane's bootstrap manifests beyond those that are built into Talos.
    pub fn extra_manifest_names(&self) -> Vec<&str> {
        let mut names = self.listed_manifest_urls();
        names.extend(self.of_kind("KubeExternalManifestConfig").filter_map(|document| document.str_at("name")));
        names.extend(inline_manifests(self).into_iter().map(|(name, _)| name.spelling()));
        names
    }
}

/// The name and the text of each.
fn inline_manifests(config: &Config) -> Vec<(&Node, &str)> {
    let mut manifests = Vec::new();
    for entry in config.at("cluster.inlineManifests").and_then(Node::as_list).unwrap_or_default() {
        manifests.extend(entry.get("name").zip(entry.str_at("contents")));
    }
    for document in config.of_kind("KubeInlineManifestConfig") {
        manifests.extend(document.get("name").zip(document.str_at("manifest")));
    }
    manifests
}

/// Such as `ConfigMap shop/settings`. Text that does not parse has no objects, just as for Talos.
fn objects(text: &str) -> Vec<String> {
    let documents = ichor_yaml::parse(&Source::new("inline manifest", text)).unwrap_or_default();
    let mut objects = Vec::new();
    for document in &documents {
        let members = document.get("items").and_then(Node::as_list).unwrap_or(std::slice::from_ref(document));
        for object in members {
            let (Some(kind), Some(name)) = (object.str_at("kind"), object.str_at("metadata.name")) else { continue };
            if NEVER_PRUNED.contains(&kind) {
                continue;
            }
            objects.push(match object.str_at("metadata.namespace") {
                None | Some("" | "default") => format!("{kind} {name}"),
                Some(namespace) => format!("{kind} {namespace}/{name}"),
            });
        }
    }
    objects
}
