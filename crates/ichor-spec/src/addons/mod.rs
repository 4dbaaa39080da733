//! Add-ons, which are installed once the Kubernetes API is up, and the audit webhook.

pub(crate) mod cilium;
mod object;
pub(crate) mod rules;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use ichor_talos_config::Version;
use ichor_talos_config::settings::Settings;
use ichor_yaml::{Findings, Node, Span};
pub use object::Object;

/// One chart or one source of manifests.
#[derive(Clone, Debug)]
pub struct Addon {
    /// Such as `chart cilium` or `manifests extras/`. The name is unique, and cannot be mistaken for a node's.
    pub name: String,
    pub manage: Manage,
    /// Nodes become Ready only once the CNI is installed.
    pub is_cni: bool,
    pub content: Content,
    pub span: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manage {
    /// Kept in sync with the spec, until Flux or Argo CD adopts the add-on.
    Always,
    /// Created if it is missing, and never updated.
    Once,
}

#[derive(Clone, Debug)]
pub enum Content {
    Chart(Arc<Chart>),
    Manifests(Arc<Manifests>),
}

/// A Helm release.
#[derive(Clone, Debug)]
pub struct Chart {
    pub release: String,
    pub namespace: String,
    pub location: Location,
    /// The version from the spec, a local chart or an OCI tag. If `None`, a release keeps its installed version.
    pub version: Option<String>,
    /// The version for a first install if `version` is `None`. If both are `None`, the latest is installed.
    pub first_version: Option<String>,
    /// A hash of the chart's location, or of a local chart's files. It is short enough for a label value.
    pub digest: String,
    /// A map.
    pub values: Node,
}

/// Where helm finds a chart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// A folder or an archive.
    Local(PathBuf),
    /// In an OCI registry, or an archive on a web server.
    Url(String),
    Repository {
        url: String,
        chart: String,
    },
}

impl Location {
    /// Whether the location always gives the same chart version, whichever version is requested.
    pub fn is_pinned(&self) -> bool {
        match self {
            Self::Local(_) => true,
            Self::Url(_) => self.name_in_registry().is_none_or(|name| name.contains([':', '@'])),
            Self::Repository { .. } => false,
        }
    }

    /// The version in an address such as `oci://host/chart:1.2.3`. A tag has `_` in place of `+`.
    pub(crate) fn tagged_version(&self) -> Option<String> {
        let (_, tag) = self.name_in_registry()?.split('@').next()?.split_once(':')?;
        tag.split('_').next()?.parse::<Version>().is_ok().then(|| tag.replace('_', "+"))
    }

    fn name_in_registry(&self) -> Option<&str> {
        let Self::Url(url) = self else { return None };
        url.strip_prefix("oci://")?.rsplit('/').next()
    }
}

/// In a repository, helm finds `v1.2.3` when it is asked for `1.2.3`, and ignores what follows a `+`.
pub fn is_same_chart_version(a: &str, b: &str) -> bool {
    let bare = |version: &'_ str| version.trim_start_matches('v').split('+').next().map(str::to_owned);
    bare(a) == bare(b)
}

/// Objects that are applied together.
#[derive(Clone, Debug)]
pub struct Manifests {
    pub origin: Origin,
    /// The namespace for namespaced objects that do not set one.
    pub namespace: String,
    /// In the order in which they are applied. None until a URL is fetched or a kustomization built.
    pub objects: Option<Vec<Object>>,
}

#[derive(Clone, Debug)]
pub enum Origin {
    Files,
    Kustomize(PathBuf),
    /// The URL may be secret.
    Url(Node),
    /// Objects that ichor generates. They work with any version of their API that the cluster serves.
    Generated,
}

impl Manifests {
    /// The objects that a Talos node applies. If two have the same name, Talos creates the first and skips the second.
    pub fn from_talos(mut objects: Vec<Object>) -> Self {
        let mut seen = HashSet::new();
        objects.retain(|object| seen.insert((object.group().to_owned(), object.to_string())));
        objects.sort_by_key(Object::rank);
        Self { origin: Origin::Files, namespace: "default".to_owned(), objects: Some(objects) }
    }

    /// A copy with the objects in `documents`, which were fetched from the URL or built from the kustomization.
    pub fn with_documents(&self, documents: &[Node]) -> Result<Self, Findings> {
        Ok(Self { objects: Some(object::read_all(documents)?), ..self.clone() })
    }
}

impl Addon {
    pub fn chart(&self) -> Option<&Arc<Chart>> {
        match &self.content {
            Content::Chart(chart) => Some(chart),
            Content::Manifests(_) => None,
        }
    }

    pub fn manifests(&self) -> Option<&Arc<Manifests>> {
        match &self.content {
            Content::Manifests(manifests) => Some(manifests),
            Content::Chart(_) => None,
        }
    }

    /// The objects that are known so far. A chart has none.
    pub fn objects(&self) -> &[Object] {
        self.manifests().and_then(|manifests| manifests.objects.as_deref()).unwrap_or_default()
    }
}

/// The machine config settings that add-ons and the audit webhook imply, with their source locations.
#[derive(Clone, Debug, Default)]
pub(crate) struct Implied {
    /// The spec key that installs a CNI.
    pub(crate) cni: Option<Node>,
    pub(crate) cilium: Option<cilium::Cilium>,
    pub(crate) audit_policy: Option<Node>,
    pub(crate) audit_webhook: Option<Node>,
}

impl Implied {
    pub(crate) fn add_to(&self, settings: &mut Settings) {
        self.cni.iter().for_each(|origin| settings.without_flannel(origin));
        let replacing = self.cilium.iter().filter(|cilium| !cilium.keeps_kube_proxy);
        replacing.for_each(|cilium| settings.without_kube_proxy(&cilium.written));
        self.audit_policy.iter().for_each(|policy| settings.audit_policy(policy));
        self.audit_webhook.iter().for_each(|url| settings.audit_webhook(url));
    }
}

/// Merges `over` into `base` as helm merges values files: maps merge, and any other value replaces, including null.
pub(crate) fn merge_values(base: &mut Node, over: &Node) {
    match (base.as_map_mut(), over.as_map()) {
        (Some(base), Some(over)) => over.iter().for_each(|(key, value)| merge_values(base.entry(key), value)),
        _ => *base = over.clone(),
    }
}

/// helm and kubectl read YAML 1.1, in which a bare `yes` or `off` is a boolean.
pub(crate) fn settle_booleans(tree: &mut Node) {
    tree.visit_mut(&mut |node| {
        if let Some(value) = node.as_bool().filter(|_| node.as_scalar().is_some_and(|scalar| scalar.is_plain())) {
            *node = Node::from(value).derived_from(node);
        }
    });
}
