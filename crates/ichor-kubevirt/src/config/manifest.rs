//! An object of the host cluster, as it is sent or as it was read.

use std::fmt;
use std::ops::{Deref, DerefMut};

use ichor_yaml::{Indent, Map, Node};
use serde_json::Value;

use super::names::{CLUSTER_LABEL, MANAGER, MANAGER_LABEL};

/// It is displayed as only its kind and name, since it may be a Secret.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Manifest(pub Value);

impl Manifest {
    pub fn kind(&self) -> &str {
        self.text("/kind").unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name").unwrap_or_default()
    }

    /// The text at a JSON pointer, unless it is empty.
    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    /// The items at a JSON pointer.
    pub fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    pub fn condition(&self, kind: &str) -> Option<&Value> {
        self.items("/status/conditions").iter().find(|condition| condition["type"] == kind)
    }

    /// The same data as a YAML tree, with no source locations.
    pub fn to_node(&self) -> Node {
        tree(self)
    }

    /// Whether it was deleted, and waits for its finalizers.
    pub fn is_deleting(&self) -> bool {
        self.text("/metadata/deletionTimestamp").is_some()
    }

    /// Whether it has the labels of the cluster of this name.
    pub fn is_of(&self, cluster: &str) -> bool {
        self.label(MANAGER_LABEL) == Some(MANAGER) && self.label(CLUSTER_LABEL) == Some(cluster)
    }
}

impl Deref for Manifest {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl DerefMut for Manifest {
    fn deref_mut(&mut self) -> &mut Value {
        &mut self.0
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.name())
    }
}

impl fmt::Debug for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One YAML document for each manifest.
pub fn to_yaml(manifests: &[Manifest]) -> String {
    let documents: Vec<Node> = manifests.iter().map(|manifest| tree(manifest)).collect();
    ichor_yaml::emit(&documents, Indent::Two)
}

fn tree(value: &Value) -> Node {
    match value {
        Value::String(text) => text.into(),
        Value::Array(items) => Node::list(items.iter().map(tree)),
        Value::Object(map) => map.iter().map(|(key, value)| (key, tree(value))).collect::<Map>().into(),
        other => Node::plain(other.to_string()),
    }
}
