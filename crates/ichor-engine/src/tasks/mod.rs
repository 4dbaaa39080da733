//! The steps that take more than one request.

pub(crate) mod gates;
pub(crate) mod images;
pub(crate) mod manifests;
pub(crate) mod nodes;
pub(crate) mod rotation;
pub(crate) mod snapshot;
mod snapshot_owner;
mod taints;
pub(crate) mod vip;

use std::time::Duration;

use ichor_talos_api::{Client, Error};
use ichor_talos_config::Impact;
pub use snapshot::{Recipients, Sealing, check_snapshot, configured_recipients, owner_mark, snapshot_directly};
pub use snapshot_owner::check_snapshot_owner;
use tokio::time::timeout;

use crate::access::Access;
use crate::execute::{STEP_TIMEOUT, call_node};
use crate::step_error::{StepError, StepErrorKind};

/// For a pull or a snapshot over a slow connection. A node that dies meanwhile is noticed much sooner.
pub(crate) const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Makes the changes in Kubernetes that a new config needs and that the node does not make itself.
///
/// This comes before the config is applied, so that if ichor is killed in between, the next run still sees the change.
pub(crate) async fn prepare_update(access: &Access, node: &Client, impact: &Impact) -> Result<(), StepError> {
    if !impact.changes_manifests && impact.taints.is_empty() {
        return Ok(());
    }
    let Some(kubernetes) = &access.kubernetes else { return Ok(()) };
    let Ok(Ok(Some(node_name))) = timeout(STEP_TIMEOUT, node.node_name()).await else {
        return Err(StepError::retryable("the node does not report its Kubernetes node name"));
    };
    if impact.changes_manifests {
        return manifests::record_edit(&kubernetes.client, node, &node_name).await;
    }
    taints::change(&kubernetes.client, &node_name, &impact.taints).await
}

/// Runs an image pull or an upload. It is harmless to repeat, so a lost reply is simply retried.
async fn transfer<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T, StepError> {
    match call_node(TRANSFER_TIMEOUT, request).await {
        Err(error) if error.kind() == StepErrorKind::Unknown => Err(error.with_kind(StepErrorKind::Retryable)),
        other => other,
    }
}
