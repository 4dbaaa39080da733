//! Carrying out one step, on a connection that is first shown to lead to the machine that the step was decided for.

use std::time::Duration;

use ichor_planner::{Action, Component, Erase, Hardware, Image, Method, Outcome, Step, TRIAL, Target};
use ichor_talos_api::{ApplyMode, Client, Code, Error, Peer, RebootMode, Reset, Wipe};
use ichor_talos_config::Config;
use tokio::time::timeout;

use crate::access::{Access, why_unconnected};
use crate::observe::read_hardware;
use crate::tasks::{self, gates, images, manifests, nodes, snapshot, vip};

pub(crate) const STEP_TIMEOUT: Duration = Duration::from_secs(20);
/// Talos keeps trying to change etcd's membership for five minutes.
const MEMBERSHIP_TIMEOUT: Duration = Duration::from_secs(6 * 60);

pub(crate) async fn execute(access: &Access, step: &Step) -> Outcome {
    attempt(access, step).await.unwrap_or_else(|outcome| outcome)
}

async fn attempt(access: &Access, step: &Step) -> Result<Outcome, Outcome> {
    let no_credentials = || Outcome::Failed("there are no credentials".to_owned());
    let api = || access.kubernetes.as_ref().map(|kubernetes| &kubernetes.client).ok_or_else(no_credentials);
    let cluster = || access.cluster.as_deref().ok_or_else(no_credentials);
    let via = async |target: Option<&Target>| reach(access, target, &step.action).await;
    let node = async || via(step.target.as_ref()).await;
    let done = |result: Result<(), String>| result.map_or_else(Outcome::Retryable, |()| Outcome::Done);
    Ok(match &step.action {
        Action::Addon(addon_action) => crate::addons::execute(access, addon_action).await,
        Action::Provide(operation) => access.provider.apply(operation).await,
        Action::Configure { config, .. } => {
            outcome(STEP_TIMEOUT, apply(&node().await?, config, ApplyMode::Auto), Some(config)).await
        }
        Action::Update { config, method, impact, .. } => {
            let client = node().await?;
            match tasks::prepare_update(access, &client, impact).await {
                Outcome::Done => outcome(STEP_TIMEOUT, update(&client, config, *method), Some(config)).await,
                unprepared => unprepared,
            }
        }
        Action::Keep { config } => {
            outcome(STEP_TIMEOUT, apply(&node().await?, config, ApplyMode::NoReboot), Some(config)).await
        }
        Action::Bootstrap { snapshot: None, .. } => outcome(STEP_TIMEOUT, bootstrap(&node().await?), None).await,
        Action::Bootstrap { snapshot: Some(path), .. } => snapshot::restore(&node().await?, cluster()?, path).await,
        Action::Reset => {
            // Not graceful: the last member cannot leave etcd, and there is nowhere to drain to.
            let reset = Reset { graceful: false, reboot: true, wipe: Wipe::StateAndEphemeral };
            outcome(STEP_TIMEOUT, node().await?.reset(&reset), None).await
        }
        Action::Gates(gates) => gates::pass(api()?, cluster()?, &step.subject, gates).await,
        Action::Drain { node, is_for_removal } => done(nodes::drain(api()?, node, *is_for_removal).await),
        Action::Uncordon(name) => done(nodes::uncordon(api()?, name).await),
        Action::DeleteNode(name) => done(nodes::delete(api()?, name).await),
        Action::Backup(path) => snapshot::take(&node().await?, cluster()?, path).await,
        Action::CopyDatabase { path, revision } => {
            snapshot::copy_database(&node().await?, cluster()?, path, *revision).await
        }
        Action::Pull(wanted) => {
            let client = node().await?;
            for image in wanted {
                images::pull(&client, image).await?;
            }
            Outcome::Done
        }
        Action::Upgrade(upgrade) => {
            let boot_id = step.target.as_ref().map_or("", |target| &target.boot_id);
            images::install(&node().await?, api()?, upgrade, boot_id).await?
        }
        Action::ReleaseVip { config, vips } => {
            outcome(STEP_TIMEOUT, vip::release(&node().await?, config, vips), Some(config)).await
        }
        Action::Reboot { .. } => outcome(STEP_TIMEOUT, node().await?.reboot(RebootMode::Default), None).await,
        Action::Component { skew, note_on, .. } => {
            let client = node().await?;
            // The node pulled it before the upgrade began, unless it was away then. kube-proxy's is not for it to start.
            if skew.component != Component::Proxy {
                images::pull(&client, &Image { name: skew.image.clone(), used_by: skew.component.image_use() }).await?;
            }
            if let Some(name) = note_on {
                nodes::note_stale_manifests(api()?, name).await.map_err(Outcome::Retryable)?;
            }
            outcome(STEP_TIMEOUT, apply(&client, &skew.config, ApplyMode::NoReboot), Some(&skew.config)).await
        }
        Action::SyncManifests => {
            manifests::sync(access, api()?, cluster()?, true).await.unwrap_or_else(Outcome::Retryable)
        }
        Action::SyncEditedManifests => {
            manifests::sync(access, api()?, cluster()?, false).await.unwrap_or_else(Outcome::Retryable)
        }
        Action::SyncReplacedManifests { via, after_rollout } => {
            manifests::sync_replaced(access, api()?, cluster()?, via, *after_rollout)
                .await
                .unwrap_or_else(Outcome::Retryable)
        }
        Action::LeaveEtcd(_) => {
            let client = node().await?;
            // Spares the rest an election. Leaving works without it.
            let _ = timeout(STEP_TIMEOUT, client.etcd_forfeit_leadership()).await;
            outcome(MEMBERSHIP_TIMEOUT, async { client.etcd_leave().await.map_err(passing) }, None).await
        }
        Action::RemoveMember { id, via: target } => {
            let client = via(Some(target)).await?;
            let remove = async {
                match client.etcd_remove_member(*id).await {
                    Err(Error::NotFound(_)) => Ok(()),
                    other => other.map_err(passing),
                }
            };
            outcome(MEMBERSHIP_TIMEOUT, remove, None).await
        }
        Action::WipeEtcd => {
            let reset = Reset { graceful: false, reboot: true, wipe: Wipe::Ephemeral };
            outcome(STEP_TIMEOUT, node().await?.reset(&reset), None).await
        }
    })
}

/// A connection to the machine that the action was decided for, or how the step ends without one.
pub(crate) async fn reach(access: &Access, target: Option<&Target>, action: &Action) -> Result<Client, Outcome> {
    let target = target.ok_or_else(|| Outcome::Failed("the step names no machine".to_owned()))?;
    let connected = timeout(STEP_TIMEOUT, connect(access, target, action)).await;
    connected.unwrap_or_else(|_| Err("the node stopped answering".to_owned())).map_err(Outcome::Retryable)
}

/// What came of a request. `config` is the one that it sends, whose secrets a refusal may quote.
pub(crate) async fn outcome(
    limit: Duration,
    request: impl Future<Output = Result<(), Error>>,
    config: Option<&Config>,
) -> Outcome {
    config.iter().flat_map(|config| config.documents()).for_each(ichor_secrecy::remember);
    let reason = Error::without_config;
    match timeout(limit, request).await {
        Ok(Ok(())) => Outcome::Done,
        Err(_) => Outcome::Unknown("no reply came".to_owned()),
        Ok(Err(error @ Error::Lost(_))) => Outcome::Unknown(reason(&error)),
        Ok(Err(error @ Error::Refused { code: Code::FailedPrecondition | Code::DeadlineExceeded, .. })) => {
            Outcome::Retryable(reason(&error))
        }
        Ok(Err(error)) => Outcome::Failed(reason(&error)),
    }
}

async fn connect(access: &Access, target: &Target, action: &Action) -> Result<Client, String> {
    let peer = access
        .talos_or_relay(&target.address)
        .await
        .map_err(|answer| format!("cannot connect to {}: {}", target.address, why_unconnected(&answer)))?;
    let client = match (peer, action) {
        (Peer::Maintenance { client, fingerprint }, Action::Configure { fingerprint: pinned, .. })
            if pinned.as_ref().is_none_or(|pinned| *pinned == fingerprint.to_string()) =>
        {
            client
        }
        // The boot ID stands for the machine, and also for the state that the step was decided on.
        (Peer::Ours(client), action) if !matches!(action, Action::Configure { .. }) => {
            let is_same_boot = client.boot_id().await.map_err(|error| error.to_string())? == target.boot_id;
            return if is_same_boot { Ok(client) } else { Err("the node has rebooted since it was seen".to_owned()) };
        }
        _ => return Err(format!("something else now answers at {}", target.address)),
    };
    let hardware = read_hardware(&client).await.map_err(|error| error.to_string())?;
    if !hardware.identity.is_same_machine(&target.machine) {
        return Err(format!("another machine now answers at {}", target.address));
    }
    if !has_disks_as_shown(&hardware, action) {
        return Err("the machine's disks have changed since they were seen".to_owned());
    }
    Ok(client)
}

fn has_disks_as_shown(hardware: &Hardware, action: &Action) -> bool {
    match action {
        Action::Configure { erase: Some(Erase::Drive(drive)), .. } => hardware.drives.contains(drive),
        Action::Configure { erase: None, .. } => hardware.system_drive().is_some(),
        _ => true,
    }
}

async fn apply(client: &Client, config: &Config, mode: ApplyMode) -> Result<(), Error> {
    client.apply_configuration(&config.to_yaml(), mode).await.map(drop)
}

async fn update(client: &Client, config: &Config, method: Method) -> Result<(), Error> {
    match method {
        Method::Live => apply(client, config, ApplyMode::NoReboot).await,
        Method::Try => apply(client, config, ApplyMode::Try { timeout: TRIAL }).await,
        Method::Reboot => {
            // Staged, the change is on the node's disk, and takes effect even if this process does not get further.
            apply(client, config, ApplyMode::Staged).await?;
            client.reboot(RebootMode::Default).await
        }
    }
}

async fn bootstrap(client: &Client) -> Result<(), Error> {
    match client.bootstrap().await {
        Err(Error::Refused { message, .. }) if message.contains("etcd data directory is not empty") => Ok(()),
        other => other,
    }
}

/// etcd refuses a change of membership for some seconds after any member has connected, and Talos gives that no status.
fn passing(error: Error) -> Error {
    match error {
        Error::Refused { code: Code::Unknown, message } => Error::Refused { code: Code::FailedPrecondition, message },
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use ichor_yaml::{Node, map};

    use super::*;

    #[tokio::test]
    async fn a_refusal_loses_the_secrets_that_it_quotes() {
        let mut password = Node::from("correct horse");
        password.mark_secret();
        let config = Config::from_documents(vec![map! { "machine" => map! { "env" => map! { "X" => password } } }]);
        for (message, expected) in [
            ("1 error occurred:\n\t* bad value \"correct horse\"\n", "1 error occurred: * bad value \"(secret)\""),
            ("can't be applied in immediate mode\ndiff:\n-  token: old\n", "can't be applied in immediate mode"),
        ] {
            let refusal = async { Err(Error::Refused { code: Code::Unknown, message: message.to_owned() }) };
            let expected = Outcome::Failed(format!("the node refused (Unknown): {expected}"));
            assert_eq!(outcome(STEP_TIMEOUT, refusal, Some(&config)).await, expected);
        }
    }
}
