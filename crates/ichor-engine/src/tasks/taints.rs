//! Changing a worker's taints, which Kubernetes forbids the worker itself to do.

use ichor_talos_config::{Taint, TaintChanges};
use k8s_openapi::api::core::v1;
use serde_json::json;

use super::nodes;
use crate::step_error::StepError;

/// A worker that has not registered yet gets its taints when it registers.
pub(super) async fn change(api: &kube::Client, node_name: &str, changes: &TaintChanges) -> Result<(), StepError> {
    let Some(node) = nodes::get(api, node_name).await? else { return Ok(()) };
    let mut taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
    // A Node has one taint for each key and effect.
    let is_same = |live: &v1::Taint, taint: &Taint| live.key == taint.key && live.effect == taint.effect;
    taints.retain(|live| !changes.removed.iter().chain(&changes.added).any(|taint| is_same(live, taint)));
    for taint in &changes.added {
        let value = Some(taint.value.clone()).filter(|value| !value.is_empty());
        taints.push(v1::Taint { key: taint.key.clone(), value, effect: taint.effect.clone(), time_added: None });
    }
    // The patch replaces the whole list, so it must fail if a controller has changed that meanwhile.
    let patch = json!({"metadata": {"resourceVersion": node.metadata.resource_version}, "spec": {"taints": taints}});
    nodes::patch(api, node_name, patch).await.map(drop)
}
