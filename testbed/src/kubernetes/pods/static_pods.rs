//! Idle static pods in the place of the control plane's, whose programs run beside the node and not in containers.
//!
//! They have the names, labels and annotations that Talos renders, so the real kubelet makes the mirror pods.

use anyhow::Result;
use serde_json::json;

use super::sandbox::Sandbox;
use crate::node::Context;
use crate::node::static_pods::{COMPONENTS, Manifests};

pub(super) const FOLDER: &str = "/etc/kubernetes/manifests";

pub(super) async fn follow(node: &Context, sandbox: &Sandbox) -> Result<()> {
    let mut written = Manifests::new();
    loop {
        node.until(|_, state| state.boot.static_pods.running != written).await;
        let wanted = node.read(|_, state| state.boot.static_pods.running.clone());
        for component in COMPONENTS {
            let path = format!("{FOLDER}/{component}.json");
            match wanted.get(component) {
                Some(manifest) => {
                    let mut pod = manifest.pod(component);
                    let script = "trap exit TERM; sleep infinity & wait";
                    pod["spec"]["containers"] =
                        json!([{"name": component, "image": "busybox:1", "command": ["sh", "-c", script]}]);
                    sandbox.write(&path, &pod.to_string())?;
                }
                None if written.contains_key(component) => sandbox.remove(&path)?,
                None => {}
            }
        }
        written = wanted;
    }
}
