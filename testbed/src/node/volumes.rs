//! Volumes, which are encrypted as they are made and never afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use super::Context;
use crate::config::Config;
use crate::world::NodeState;

/// What is on the disks.
#[derive(Default)]
pub(crate) struct Volumes {
    /// Each volume's keys, which are none for a plain one.
    pub(crate) made: BTreeMap<String, Vec<Value>>,
    /// The keys with which STATE is opened, since the config is on it. They follow the running config at once.
    state_keys_in_meta: Vec<Value>,
}

impl Volumes {
    /// Makes the volume if it is new. Its keys become those given, if one of them opens it.
    fn open(&mut self, id: &str, keys: &[Value]) -> Result<(), &'static str> {
        let on_disk = self.made.entry(id.to_owned()).or_insert_with(|| keys.to_vec());
        match (on_disk.is_empty(), keys.is_empty()) {
            (true, true) => {}
            (true, false) => return Err("block dev type mismatch: xfs != luks"),
            (false, true) => return Err("filesystem type mismatch: luks != xfs"),
            (false, false) if keys.iter().any(|key| on_disk.contains(key)) => *on_disk = keys.to_vec(),
            (false, false) => return Err("no handlers available to get encryption keys from"),
        }
        Ok(())
    }

    pub(crate) fn wipe(&mut self, labels: &[String], whole_disk: bool) {
        let is_system = |id: &str| id == "STATE" || id == "EPHEMERAL";
        self.made.retain(|id, _| !(labels.contains(id) || whole_disk && is_system(id)));
    }
}

fn open(state: &mut NodeState, id: &str, keys: &[Value]) -> bool {
    let result = state.volumes.open(id, keys);
    if let Err(error) = result {
        state.log(format!("volume {id} failed: {error}"));
    }
    state.boot.volumes.insert(id.to_owned(), result.is_ok());
    result.is_ok()
}

/// With a STATE that does not open, a node has neither its config nor maintenance mode.
pub(super) async fn open_state(node: &Context) {
    let is_locked_out = node.update(|state| {
        let keys = state.volumes.state_keys_in_meta.clone();
        let is_locked_out = state.volumes.made.contains_key("STATE") && !open(state, "STATE", &keys);
        state.boot.config.take_if(|_| is_locked_out);
        is_locked_out
    });
    if is_locked_out {
        std::future::pending().await
    }
}

/// Returns once EPHEMERAL is open.
pub(super) async fn open_others(node: &Context) {
    node.spawn("volumes", follow_config);
    node.until(|_, state| state.boot.volumes.get("EPHEMERAL") == Some(&true)).await;
}

/// A volume that is open stays as it is, whatever the config says.
async fn follow_config(node: Context) -> Result<()> {
    let mut applied: Option<Arc<Config>> = None;
    loop {
        let is_new = |config: &Arc<Config>| applied.as_ref().is_none_or(|applied| !Arc::ptr_eq(applied, config));
        let config = node.find(|_, state| state.boot.config.clone().filter(is_new)).await;
        node.update(|state| {
            let wanted = config.volume_keys();
            state.boot.volumes.retain(|id, _| wanted.iter().any(|(other, _)| other == id));
            for (id, keys) in wanted {
                if state.boot.volumes.get(&id) != Some(&true) {
                    open(state, &id, &keys);
                }
                if id == "STATE" {
                    state.volumes.state_keys_in_meta = keys;
                }
            }
        });
        applied = Some(config);
    }
}
