//! Kubernetes objects, as manifests give them.

use std::collections::HashMap;
use std::fmt;

use ichor_yaml::{Diagnostic, Findings, Node};

use super::rules::MANIFEST_INVALID;
use super::{Manage, settle_booleans};
use crate::model::Cluster;

#[derive(Clone, Debug)]
pub struct Object {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    /// The whole object. The data of a Secret is marked as secret.
    pub body: Node,
}

impl Object {
    /// Fails unless `document` has an API version, a kind and a name.
    pub fn read(document: &Node) -> Result<Self, Diagnostic> {
        let text = |path: &str| document.str_at(path).filter(|text| !text.is_empty()).map(str::to_owned);
        let required = |path: &str| {
            text(path).ok_or_else(|| {
                let finding = MANIFEST_INVALID.finding(format!("this is not a Kubernetes object: it has no `{path}`"));
                finding.at(document, "").help("give each document `apiVersion`, `kind` and `metadata.name`")
            })
        };
        let mut body = document.clone();
        settle_booleans(&mut body);
        if body.str_at("kind") == Some("Secret") {
            body.span.iter().for_each(|span| span.source().mark_sensitive());
            let fields = body.as_map_mut().into_iter().flat_map(|map| map.iter_mut());
            fields
                .filter(|(key, _)| matches!(*key, "data" | "stringData"))
                .for_each(|(_, data)| ichor_secrecy::hide(data));
        }
        if document.at("sops.mac").is_some() {
            let finding = MANIFEST_INVALID.finding("this object is still encrypted").at(document, "");
            return Err(finding.help("list its file directly under `addons.manifests`, so that ichor decrypts it"));
        }
        Ok(Self {
            api_version: required("apiVersion")?,
            kind: required("kind")?,
            name: required("metadata.name")?,
            namespace: text("metadata.namespace"),
            body,
        })
    }

    /// Empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn is_definition(&self) -> bool {
        self.kind == "CustomResourceDefinition"
    }

    /// Whether this is the CustomResourceDefinition of `other`'s kind.
    pub fn defines(&self, other: &Self) -> bool {
        self.is_definition()
            && self.body.str_at("spec.group") == Some(other.group())
            && self.body.str_at("spec.names.kind") == Some(&other.kind)
    }

    /// Webhooks are applied last, since they would block the objects that their own server needs.
    pub(super) fn rank(&self) -> u8 {
        match self.kind.as_str() {
            "Namespace" => 0,
            "CustomResourceDefinition" => 1,
            "ServiceAccount" | "PriorityClass" | "Role" | "ClusterRole" => 2,
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => 4,
            _ => 3,
        }
    }
}

/// Such as `Service audit/sink`.
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// The objects in `documents`, with lists flattened, in the order in which they can be applied.
pub(super) fn read_all(documents: &[Node]) -> Result<Vec<Object>, Findings> {
    let is_empty = |document: &&Node| document.is_null() || document.as_map().is_some_and(|map| map.is_empty());
    let (mut objects, mut found) = (Vec::new(), Findings::new());
    let mut places = HashMap::new();
    for document in documents.iter().filter(|document| !is_empty(document)).flat_map(members) {
        match Object::read(document) {
            Err(finding) => found.push(finding),
            Ok(object) => {
                if let Some(first) = places.insert((object.group().to_owned(), object.to_string()), document) {
                    let finding = MANIFEST_INVALID.finding(format!("{object} is defined twice")).at(document, "");
                    found.push(
                        finding.at(first, "the other").help("remove one of them, since each would overwrite the other"),
                    );
                }
                objects.push(object);
            }
        }
    }
    objects.sort_by_key(Object::rank);
    if found.is_empty() { Ok(objects) } else { Err(found) }
}

impl Cluster {
    /// Reports objects that two add-ons define differently, since every run would change them back and forth.
    pub fn contested_objects(&self) -> Findings {
        let (mut first, mut found) = (HashMap::new(), Findings::new());
        let applied = self.addons.iter().filter(|addon| addon.manage == Manage::Always);
        for (addon, manifests) in applied.filter_map(|addon| Some((addon, addon.manifests()?))) {
            for object in addon.objects() {
                let namespace = object.namespace.as_ref().unwrap_or(&manifests.namespace);
                let key = (object.group(), &object.kind, namespace, &object.name);
                let (other, body) = *first.entry(key).or_insert((addon, &object.body));
                if *body != object.body {
                    let message = format!("{} and {} define {object} differently", other.name, addon.name);
                    let finding = MANIFEST_INVALID.finding(message).at(addon.span.clone(), "");
                    found.push(finding.help("keep it in only one add-on, or combine the two in a kustomization"));
                }
            }
        }
        found
    }
}

fn members(document: &Node) -> &[Node] {
    let is_list = document.str_at("kind").is_some_and(|kind| kind.ends_with("List"));
    document.get("items").and_then(Node::as_list).filter(|_| is_list).unwrap_or(std::slice::from_ref(document))
}
