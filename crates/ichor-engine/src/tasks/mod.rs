//! Carrying out the tasks of a running cluster.

mod gates;
mod images;
pub(crate) mod manifests;
mod nodes;
mod snapshot;
mod snapshot_owner;
mod taints;
mod vip;

use std::time::Duration;

use ichor_planner::{Component, Image, Outcome, Step, Target, Task};
use ichor_talos_api::{ApplyMode, Client, Code, Error, RebootMode, Reset, Wipe};
use ichor_talos_config::Impact;
pub(crate) use snapshot::restore;
pub use snapshot::{Recipients, check_snapshot};
pub use snapshot_owner::check_snapshot_owner;
use tokio::time::timeout;

use crate::access::{Access, describe};
use crate::execute::{STEP_TIMEOUT, outcome, reach};

/// For a pull or a snapshot on a slow line. A node that dies meanwhile is noticed sooner, by its silence.
pub(crate) const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Talos keeps trying to change etcd's membership for five minutes.
const MEMBERSHIP_TIMEOUT: Duration = Duration::from_secs(6 * 60);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) async fn execute(access: &Access, step: &Step, task: &Task) -> Outcome {
    attempt(access, step, task).await.unwrap_or_else(|outcome| outcome)
}

async fn attempt(access: &Access, step: &Step, task: &Task) -> Result<Outcome, Outcome> {
    let no_credentials = || Outcome::Failed("there are no credentials".to_owned());
    let (kubernetes, cluster) = access.kubernetes.as_ref().zip(access.cluster.as_deref()).ok_or_else(no_credentials)?;
    let api = &kubernetes.client;
    let via = async |target: Option<&Target>| reach(access, target, &step.action).await;
    let node = async || via(step.target.as_ref()).await;
    let done = |result: Result<(), String>| result.map_or_else(Outcome::NotYet, |()| Outcome::Done);
    Ok(match task {
        Task::Gates(gates) => gates::pass(api, cluster, &step.subject, gates).await,
        Task::Drain { node, is_for_removal, .. } => done(nodes::drain(api, node, *is_for_removal).await),
        Task::Uncordon(name) => done(nodes::uncordon(api, name).await),
        Task::DeleteNode(name) => done(nodes::delete(api, name).await),
        Task::Backup(path) => snapshot::take(&node().await?, cluster, path).await,
        Task::CopyDatabase { path, revision, .. } => {
            snapshot::copy_database(&node().await?, cluster, path, *revision).await
        }
        Task::Pull(wanted) => {
            let client = node().await?;
            for image in wanted {
                images::pull(&client, image).await?;
            }
            Outcome::Done
        }
        Task::Upgrade(upgrade) => {
            let boot_id = step.target.as_ref().map_or("", |target| &target.boot_id);
            images::install(&node().await?, api, upgrade, boot_id).await?
        }
        Task::ReleaseVip { config, vips } => {
            outcome(STEP_TIMEOUT, vip::release(&node().await?, config, vips), Some(config)).await
        }
        Task::Reboot { .. } => outcome(STEP_TIMEOUT, node().await?.reboot(RebootMode::Default), None).await,
        Task::Component { lag, note_on, .. } => {
            let client = node().await?;
            // The node pulled it before the upgrade began, unless it was away then. kube-proxy's is not for it to start.
            if lag.component != Component::Proxy {
                images::pull(&client, &Image { name: lag.image.clone(), used_by: lag.component.image_use() }).await?;
            }
            if let Some(name) = note_on {
                nodes::note_stale_manifests(api, name).await.map_err(Outcome::NotYet)?;
            }
            let apply =
                async { client.apply_configuration(&lag.config.to_yaml(), ApplyMode::NoReboot).await.map(drop) };
            outcome(STEP_TIMEOUT, apply, Some(&lag.config)).await
        }
        Task::SyncManifests => manifests::sync(access, api, cluster, true).await.unwrap_or_else(Outcome::NotYet),
        Task::SyncEditedManifests => manifests::sync(access, api, cluster, false).await.unwrap_or_else(Outcome::NotYet),
        Task::SyncReplacedManifests { via, after_rollout } => {
            manifests::sync_replaced(access, api, cluster, via, *after_rollout).await.unwrap_or_else(Outcome::NotYet)
        }
        Task::LeaveEtcd(_) => {
            let client = node().await?;
            // Spares the rest an election. Leaving works without it.
            let _ = timeout(STEP_TIMEOUT, client.etcd_forfeit_leadership()).await;
            outcome(MEMBERSHIP_TIMEOUT, async { client.etcd_leave().await.map_err(passing) }, None).await
        }
        Task::RemoveMember { id, via: target, .. } => {
            let client = via(Some(target)).await?;
            let remove = async {
                match client.etcd_remove_member(*id).await {
                    Err(Error::NotFound(_)) => Ok(()),
                    other => other.map_err(passing),
                }
            };
            outcome(MEMBERSHIP_TIMEOUT, remove, None).await
        }
        Task::WipeEtcd => {
            let reset = Reset { graceful: false, reboot: true, wipe: Wipe::Ephemeral };
            outcome(STEP_TIMEOUT, node().await?.reset(&reset), None).await
        }
        _ => Outcome::Failed("this release cannot do that".to_owned()),
    })
}

/// Does in Kubernetes what a new config needs and the node will not do. It comes before the config, so that a run
/// that is killed in between still finds the change to be made.
pub(crate) async fn prepare_update(access: &Access, node: &Client, impact: &Impact) -> Outcome {
    let is_needed = impact.changes_manifests || !impact.taints.is_empty();
    let Some(kubernetes) = access.kubernetes.as_ref().filter(|_| is_needed) else { return Outcome::Done };
    let node_name = match timeout(STEP_TIMEOUT, node.node_name()).await {
        Ok(Ok(Some(name))) => name,
        _ => return Outcome::NotYet("the node does not say the name of its Node".to_owned()),
    };
    if impact.changes_manifests {
        return manifests::note_edit(&kubernetes.client, node, &node_name).await;
    }
    taints::change(&kubernetes.client, &node_name, &impact.taints)
        .await
        .map_or_else(Outcome::NotYet, |()| Outcome::Done)
}

/// etcd refuses a change of membership for some seconds after any member has connected, and Talos gives that no status.
fn passing(error: Error) -> Error {
    match error {
        Error::Refused { code: Code::Unknown, message } => Error::Refused { code: Code::FailedPrecondition, message },
        other => other,
    }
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
