//! The steps that take more than one request.

pub(crate) mod gates;
pub(crate) mod images;
pub(crate) mod manifests;
pub(crate) mod nodes;
pub(crate) mod snapshot;
mod snapshot_owner;
mod taints;
pub(crate) mod vip;

use std::time::Duration;

use ichor_planner::Outcome;
use ichor_talos_api::Client;
use ichor_talos_config::Impact;
pub use snapshot::{Recipients, check_snapshot};
pub use snapshot_owner::check_snapshot_owner;
use tokio::time::timeout;

use crate::access::{Access, describe};
use crate::execute::STEP_TIMEOUT;

/// For a pull or a snapshot on a slow line. A node that dies meanwhile is noticed sooner, by its silence.
pub(crate) const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// Does in Kubernetes what a new config needs and the node will not do. It comes before the config, so that a run
/// that is killed in between still finds the change to be made.
pub(crate) async fn prepare_update(access: &Access, node: &Client, impact: &Impact) -> Outcome {
    let is_needed = impact.changes_manifests || !impact.taints.is_empty();
    let Some(kubernetes) = access.kubernetes.as_ref().filter(|_| is_needed) else { return Outcome::Done };
    let node_name = match timeout(STEP_TIMEOUT, node.node_name()).await {
        Ok(Ok(Some(name))) => name,
        _ => return Outcome::Retryable("the node does not say the name of its Node".to_owned()),
    };
    if impact.changes_manifests {
        return manifests::note_edit(&kubernetes.client, node, &node_name).await;
    }
    taints::change(&kubernetes.client, &node_name, &impact.taints)
        .await
        .map_or_else(Outcome::Retryable, |()| Outcome::Done)
}

/// Why the Kubernetes API did not do something.
pub(crate) struct Refusal {
    /// The HTTP status, or 0.
    pub(crate) code: u16,
    pub(crate) reason: String,
}

impl From<Refusal> for String {
    fn from(refusal: Refusal) -> Self {
        refusal.reason
    }
}

/// One request to the Kubernetes API, within a deadline.
pub(crate) async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Refusal> {
    match timeout(REQUEST_TIMEOUT, request).await {
        Ok(Ok(value)) => Ok(value),
        // Only the causes name the disruption budget.
        Ok(Err(kube::Error::Api(status))) => {
            let cause =
                status.details.iter().flat_map(|details| &details.causes).find(|it| it.reason == "DisruptionBudget");
            Err(Refusal { code: status.code, reason: cause.map_or(&status.message, |cause| &cause.message).clone() })
        }
        Ok(Err(error)) => Err(Refusal { code: 0, reason: describe(&error) }),
        Err(_) => Err(Refusal { code: 0, reason: "the Kubernetes API did not answer in time".to_owned() }),
    }
}
