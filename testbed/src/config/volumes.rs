//! How a config wants each volume encrypted.

use serde_json::Value;

use super::{Config, items, text};

impl Config {
    /// Each volume's ID with its keys, which are none for a plain one.
    pub(crate) fn volume_keys(&self) -> Vec<(String, Vec<Value>)> {
        let keys_in = |encryption: &Value| items(&encryption["keys"]).map(with_slot).collect::<Vec<_>>();
        let mut volumes = Vec::new();
        for name in ["STATE", "EPHEMERAL"] {
            let document = self.all("VolumeConfig").find(|document| document["name"] == name);
            let mut keys = document.map(|document| keys_in(&document["encryption"])).unwrap_or_default();
            if keys.is_empty() {
                keys = keys_in(self.at(&format!("/machine/systemDiskEncryption/{}", name.to_lowercase())));
            }
            volumes.push((name.to_owned(), keys));
        }
        for document in self.all("UserVolumeConfig") {
            let id = format!("u-{}", text(&document["name"]).unwrap_or_default());
            volumes.push((id, keys_in(&document["encryption"])));
        }
        volumes
    }
}

fn with_slot(key: &Value) -> Value {
    let mut key = key.clone();
    key["slot"] = key["slot"].as_u64().unwrap_or(0).into();
    key
}
