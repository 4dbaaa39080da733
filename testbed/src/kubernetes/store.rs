//! What light mode keeps in place of etcd's data: objects by path, and every change to them.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::database::{self, Record};
use super::kubelet::NODES;
use crate::pki::random_uuid;

pub(super) const VOLUMES: &str = "/api/v1/persistentvolumes";
/// The collections that are stored under the keys which a real API server gives them.
const KEY_PREFIXES: [(&str, &str); 2] = [(NODES, "/registry/minions"), (VOLUMES, "/registry/persistentvolumes")];

/// A status code, and the `reason` that goes with it.
pub(crate) type Rejection = (u16, &'static str);

pub(crate) const NOT_FOUND: Rejection = (404, "NotFound");
const CONFLICT: Rejection = (409, "Conflict");

#[derive(Default)]
pub(crate) struct Store {
    /// By collection, such as `/api/v1/nodes`, and name.
    objects: BTreeMap<(String, String), Value>,
    /// Each change's collection and watch event. The one at index `n` made revision `n + 2`.
    history: Vec<(String, Value)>,
    changed: watch::Sender<()>,
    /// For each etcd member that is out of the quorum, the last revision that reached it.
    behind: BTreeMap<u64, u64>,
}

impl Store {
    /// Starts at one, because a client that asks from revision zero means "any".
    pub(crate) fn revision(&self) -> u64 {
        self.history.len() as u64 + 1
    }

    pub(crate) fn get(&self, collection: &str, name: &str) -> Option<&Value> {
        self.objects.get(&(collection.into(), name.into()))
    }

    pub(crate) fn list<'a>(&'a self, collection: &'a str) -> impl Iterator<Item = &'a Value> {
        self.objects.iter().filter(move |((within, _), _)| within == collection).map(|(_, object)| object)
    }

    pub(crate) fn events_after<'a>(&'a self, collection: &'a str, revision: u64) -> impl Iterator<Item = &'a Value> {
        let later = self.history.iter().skip(revision.saturating_sub(1) as usize);
        later.filter(move |(within, _)| within == collection).map(|(_, event)| event)
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn create(&mut self, collection: &str, mut object: Value) -> Result<Value, Rejection> {
        let name = object["metadata"]["name"].as_str().ok_or((422, "Invalid"))?.to_owned();
        if self.get(collection, &name).is_some() {
            return Err((409, "AlreadyExists"));
        }
        object["metadata"]["uid"] = json!(random_uuid());
        object["metadata"]["creationTimestamp"] = json!(super::kubelet::timestamp(false));
        Ok(self.record(collection, &name, "ADDED", object))
    }

    /// Refuses an object that names another `resourceVersion` than the stored one's.
    pub(crate) fn update(&mut self, collection: &str, name: &str, mut object: Value) -> Result<Value, Rejection> {
        let stored = &self.get(collection, name).ok_or(NOT_FOUND)?["metadata"];
        if object["metadata"]["name"] != name {
            return Err((400, "BadRequest"));
        }
        meets(stored, &object["metadata"])?;
        for key in ["uid", "creationTimestamp"] {
            object["metadata"][key] = stored[key].clone();
        }
        Ok(self.record(collection, name, "MODIFIED", object))
    }

    pub(crate) fn delete(&mut self, collection: &str, name: &str, preconditions: &Value) -> Result<Value, Rejection> {
        let object = self.get(collection, name).ok_or(NOT_FOUND)?.clone();
        meets(&object["metadata"], preconditions)?;
        let object = self.record(collection, name, "DELETED", object);
        self.objects.remove(&(collection.into(), name.into()));
        Ok(object)
    }

    /// A JSON merge patch.
    pub(crate) fn patch(&mut self, collection: &str, name: &str, patch: &Value) -> Result<Value, Rejection> {
        let mut object = self.get(collection, name).ok_or(NOT_FOUND)?.clone();
        merge(&mut object, patch);
        self.update(collection, name, object)
    }

    /// Notes which of the members are part of a quorum, and so get what is written from now on.
    pub(crate) fn replicate_to(&mut self, members: impl Iterator<Item = u64>, in_quorum: &[u64]) {
        let revision = self.revision();
        for member in members {
            if in_quorum.contains(&member) {
                self.behind.remove(&member);
            } else {
                self.behind.entry(member).or_insert(revision);
            }
        }
    }

    /// The file that a member keeps on its disk.
    pub(crate) fn database_of(&self, member: u64) -> Vec<u8> {
        self.database_at(self.behind.get(&member).copied().unwrap_or(self.revision()))
    }

    fn database_at(&self, revision: u64) -> Vec<u8> {
        let mut records = Vec::new();
        for (collection, event) in &self.history[..revision as usize - 1] {
            let prefix = KEY_PREFIXES.iter().find(|(known, _)| known == collection).map_or(&**collection, |it| it.1);
            let name = event["object"]["metadata"]["name"].as_str().unwrap_or_default();
            let value = if event["type"] == "DELETED" { String::new() } else { event["object"].to_string() };
            records.push(Record { key: format!("{prefix}/{name}"), value: value.into_bytes() });
        }
        database::write(&records)
    }

    /// Like etcd's: the database, and then its SHA-256.
    pub(crate) fn snapshot(&self) -> Vec<u8> {
        let bytes = self.database_at(self.revision());
        let checksum = Sha256::digest(&bytes);
        [&bytes[..], &checksum[..]].concat()
    }

    pub(crate) fn restore(snapshot: &[u8]) -> anyhow::Result<Self> {
        let (bytes, checksum) = snapshot.split_at(snapshot.len().saturating_sub(32));
        anyhow::ensure!(Sha256::digest(bytes)[..] == *checksum, "error verifying snapshot");
        let mut store = Self::default();
        for Record { key, value } in database::read(bytes)? {
            let (prefix, name) = key.rsplit_once('/').unwrap_or_default();
            let collection = KEY_PREFIXES.iter().find(|(_, known)| *known == prefix).map_or(prefix, |it| it.0);
            if value.is_empty() {
                let _ = store.delete(collection, name, &Value::Null);
            } else {
                store.record(collection, name, "ADDED", serde_json::from_slice(&value)?);
            }
        }
        Ok(store)
    }

    fn record(&mut self, collection: &str, name: &str, change: &str, mut object: Value) -> Value {
        object["metadata"]["resourceVersion"] = json!((self.revision() + 1).to_string());
        self.history.push((collection.into(), json!({"type": change, "object": object})));
        self.objects.insert((collection.into(), name.into()), object.clone());
        self.changed.send_replace(());
        object
    }
}

fn merge(object: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return patch.clone_into(object) };
    for (key, value) in fields {
        match (value, object.as_object_mut()) {
            (Value::Null, Some(map)) => drop(map.remove(key)),
            (Value::Null, None) => {}
            _ => merge(&mut object[key], value),
        }
    }
}

fn meets(stored: &Value, expected: &Value) -> Result<(), Rejection> {
    let holds = |key| expected[key].is_null() || expected[key] == stored[key];
    if holds("uid") && holds("resourceVersion") { Ok(()) } else { Err(CONFLICT) }
}
