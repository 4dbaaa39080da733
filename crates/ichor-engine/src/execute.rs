//! Executing one step. Each connection is first checked to lead to the machine that the step was planned for.

use std::error::Error as _;
use std::time::Duration;

use ichor_planner::{Action, Component, Erase, Hardware, Image, Method, Outcome, Step, TRIAL, Target};
use ichor_talos_api::{ApplyMode, Client, Code, Error, Peer, RebootMode, Reset, Wipe};
use ichor_talos_config::Config;
use tokio::time::{sleep, timeout};
use tracing::debug;

use crate::access::{Access, why_unconnected};
use crate::addons::Scope;
use crate::observe::{read_hardware, running_config};
use crate::step_error::{StepError, StepErrorKind};
use crate::tasks::Sealing;
use crate::tasks::{self, gates, images, manifests, nodes, rotation, snapshot, vip};

pub(crate) const STEP_TIMEOUT: Duration = Duration::from_secs(20);
/// Talos keeps trying to change etcd's membership for five minutes.
const MEMBERSHIP_TIMEOUT: Duration = Duration::from_secs(6 * 60);
const FIREWALL_LOADS: Duration = Duration::from_secs(1);

pub(crate) async fn execute(access: &Access, step: &Step) -> Outcome {
    let Err(error) = attempt(access, step).await else { return Outcome::Done };
    log_causes(step, &error);
    let message = error.to_string();
    match error.kind() {
        StepErrorKind::Retryable => Outcome::Retryable(message),
        StepErrorKind::Unknown => Outcome::Unknown(message),
        StepErrorKind::Failed => Outcome::Failed(message),
    }
}

/// Logs the causes that add something to the message, which is logged with the step's outcome.
fn log_causes(step: &Step, error: &StepError) {
    let mut next = error.source();
    while let Some(cause) = next {
        let text = cause.to_string();
        if !error.message().contains(&text) {
            let text = ichor_secrecy::scrub_untrusted(&text);
            debug!(target: "ichor::decide", "{}: `{}` failed because of: {text}", step.subject, step.action.name());
        }
        next = cause.source();
    }
}

async fn attempt(access: &Access, step: &Step) -> Result<(), StepError> {
    let api = || access.kubernetes.as_ref().map(|kubernetes| &kubernetes.client).ok_or_else(no_credentials);
    let cluster = || access.cluster.as_deref().ok_or_else(no_credentials);
    let node = async || connect(access, step.target.as_ref(), &step.action).await;
    match &step.action {
        Action::Addon(action) => access.addons.as_ref().ok_or_else(no_credentials)?.execute(action).await,
        Action::Provide(operation) => access.provider.apply(operation).await,
        Action::Configure { config, .. } => send_config(config, apply(&node().await?, config, ApplyMode::Auto)).await,
        Action::Update { config, method, impact, .. } => {
            let client = node().await?;
            tasks::prepare_update(access, &client, impact).await?;
            send_config(config, update(&client, config, *method)).await
        }
        Action::Keep { config } => {
            if config.firewall().is_some() {
                // A connection that is opened before the new rules are loaded would prove nothing about them.
                sleep(FIREWALL_LOADS).await;
            }
            keep(&node().await?, config).await
        }
        Action::Bootstrap { snapshot: None, .. } => call_node(STEP_TIMEOUT, bootstrap(&node().await?)).await,
        Action::Bootstrap { snapshot: Some(path), .. } => snapshot::restore(&node().await?, cluster()?, path).await,
        Action::Reset | Action::WipeSystemDisk => {
            let wipe = if matches!(step.action, Action::Reset) { Wipe::StateAndEphemeral } else { Wipe::SystemDisk };
            // Not graceful: the last member cannot leave etcd, and there is nowhere to drain to.
            let reset = Reset { graceful: false, reboot: true, wipe };
            call_node(STEP_TIMEOUT, node().await?.reset(&reset)).await
        }
        Action::Gates(gates) => gates::check(api()?, cluster()?, &step.subject, gates).await,
        Action::Drain { node, purpose } => nodes::drain(api()?, node, *purpose).await,
        Action::ReturnToService(name) => nodes::return_to_service(api()?, name).await,
        Action::Shutdown => call_node(STEP_TIMEOUT, node().await?.shutdown()).await,
        Action::Stage { config } => send_config(config, apply(&node().await?, config, ApplyMode::Staged)).await,
        Action::Rotation { task, addresses } => rotation::run(access, *task, addresses).await,
        Action::RestartRestoredPods => rotation::restart_restored_pods(access, api()?).await,
        Action::RevokeTokens(ids) => rotation::revoke_tokens(api()?, ids).await,
        Action::Uncordon(name) => nodes::uncordon(api()?, name).await,
        Action::DeleteNode(name) => nodes::delete(api()?, name).await,
        Action::Backup(path) => {
            let owner = access.owner.as_deref();
            snapshot::take(&node().await?, &Sealing::of(cluster()?, owner)?, path).await
        }
        Action::CopyDatabase { path, revision } => {
            let sealing = Sealing::of(cluster()?, access.owner.as_deref())?;
            snapshot::copy_database(&node().await?, &sealing, path, *revision).await
        }
        Action::Pull(wanted) => {
            let client = node().await?;
            for image in wanted {
                images::pull(&client, image).await?;
            }
            Ok(())
        }
        Action::Upgrade(upgrade) => {
            let boot_id = step.target.as_ref().map_or("", |target| &target.boot_id);
            images::install(&node().await?, api()?, upgrade, boot_id).await
        }
        Action::ReleaseVip { config, vips } => send_config(config, vip::release(&node().await?, config, vips)).await,
        Action::Reboot { .. } => call_node(STEP_TIMEOUT, node().await?.reboot(RebootMode::Default)).await,
        Action::Component { skew, note_on, .. } => {
            let client = node().await?;
            // The node already has the image, unless it was down when the upgrade began. kube-proxy is a DaemonSet,
            // so this config does not start it.
            if skew.component != Component::Proxy {
                images::pull(&client, &Image { name: skew.image.clone(), used_by: skew.component.image_use() }).await?;
            }
            if let Some(name) = note_on {
                nodes::annotate_stale_manifests(api()?, name).await?;
            }
            send_config(&skew.config, apply(&client, &skew.config, ApplyMode::NoReboot)).await
        }
        Action::SyncManifests => manifests::sync(access, api()?, cluster()?, Scope::Upgrade).await,
        Action::SyncEditedManifests => manifests::sync(access, api()?, cluster()?, Scope::Edited).await,
        Action::SyncReplacedManifests { via, after_rollout } => {
            let scope = if *after_rollout { Scope::Edited } else { Scope::Followed };
            manifests::sync_replaced(access, api()?, cluster()?, via, scope).await
        }
        Action::LeaveEtcd(_) => {
            let client = node().await?;
            // This spares the other members an election. Leaving works without it.
            let _ = timeout(STEP_TIMEOUT, client.etcd_forfeit_leadership()).await;
            call_node(MEMBERSHIP_TIMEOUT, async { client.etcd_leave().await.map_err(retry_membership_change) }).await
        }
        Action::RemoveMember { id, via } => {
            let client = connect(access, Some(via), &step.action).await?;
            let remove = async {
                match client.etcd_remove_member(*id).await {
                    Err(Error::NotFound(_)) => Ok(()),
                    other => other.map_err(retry_membership_change),
                }
            };
            call_node(MEMBERSHIP_TIMEOUT, remove).await
        }
        Action::WipeEtcd => {
            let reset = Reset { graceful: false, reboot: true, wipe: Wipe::Ephemeral };
            call_node(STEP_TIMEOUT, node().await?.reset(&reset)).await
        }
    }
}

pub(crate) fn no_credentials() -> StepError {
    StepError::failed("there are no credentials")
}

/// Runs a Talos API request within `limit`.
///
/// The Talos error is not kept as the source: it may end in a config diff, with secrets that the scrubber never saw.
pub(crate) async fn call_node<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, Error>>,
) -> Result<T, StepError> {
    let error = match timeout(limit, request).await {
        Ok(Ok(reply)) => return Ok(reply),
        Ok(Err(error)) => error,
        Err(_) => return Err(StepError::unknown("no reply came")),
    };
    let message = error.without_config();
    Err(match error {
        Error::Lost(_) => StepError::unknown(message),
        Error::Refused { code: Code::FailedPrecondition | Code::DeadlineExceeded, .. } => StepError::retryable(message),
        _ => StepError::failed(message),
    })
}

/// Like [`call_node`], for a request that sends `config`. The node's error may quote its secrets.
async fn send_config(config: &Config, request: impl Future<Output = Result<(), Error>>) -> Result<(), StepError> {
    for document in config.documents() {
        ichor_secrecy::remember(document);
    }
    call_node(STEP_TIMEOUT, request).await
}

/// Connects to the machine that the action was planned for.
async fn connect(access: &Access, target: Option<&Target>, action: &Action) -> Result<Client, StepError> {
    let target = target.ok_or_else(|| StepError::failed("the step names no machine"))?;
    match timeout(STEP_TIMEOUT, connect_and_verify(access, target, action)).await {
        Ok(result) => result,
        Err(_) => Err(StepError::retryable("the node stopped answering")),
    }
}

async fn connect_and_verify(access: &Access, target: &Target, action: &Action) -> Result<Client, StepError> {
    let address = &target.address;
    let retry = |error: Error| StepError::from_source(StepErrorKind::Retryable, error);
    let peer = match access.talos_or_relay(address).await {
        Ok(peer) => peer,
        Err(answer) => {
            return Err(StepError::retryable(format!("cannot connect to {address}: {}", why_unconnected(&answer))));
        }
    };
    let client = match (peer, action) {
        (Peer::Maintenance { client, fingerprint }, Action::Configure { fingerprint: pinned, .. })
            if pinned.as_ref().is_none_or(|pinned| *pinned == fingerprint.to_string()) =>
        {
            client
        }
        // The boot ID identifies the machine, and also the state that the step was planned from.
        (Peer::Ours(client), action) if !matches!(action, Action::Configure { .. }) => {
            if client.boot_id().await.map_err(retry)? != target.boot_id {
                return Err(StepError::retryable("the node has rebooted since it was seen"));
            }
            return Ok(client);
        }
        _ => return Err(StepError::retryable(format!("something else now answers at {address}"))),
    };
    let hardware = read_hardware(&client).await.map_err(retry)?;
    if !hardware.identity.is_same_machine(&target.machine) {
        return Err(StepError::retryable(format!("another machine now answers at {address}")));
    }
    if !has_disks_as_shown(&hardware, action) {
        return Err(StepError::retryable("the machine's disks have changed since they were seen"));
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
            // A staged config is on the node's disk, so it takes effect at the next boot even if ichor is killed now.
            apply(client, config, ApplyMode::Staged).await?;
            client.reboot(RebootMode::Default).await
        }
    }
}

/// A config that cuts ichor off lets it connect again once it is rolled back. It must not be applied for good then.
async fn keep(client: &Client, config: &Config) -> Result<(), StepError> {
    let running = call_node(STEP_TIMEOUT, running_config(client)).await;
    if !running.map_err(|error| StepError::retryable(error.message()))?.diff(config).is_empty() {
        return Err(StepError::retryable("the node has rolled the change back"));
    }
    send_config(config, apply(client, config, ApplyMode::NoReboot)).await
}

async fn bootstrap(client: &Client) -> Result<(), Error> {
    match client.bootstrap().await {
        Err(Error::Refused { message, .. }) if message.contains("etcd data directory is not empty") => Ok(()),
        other => other,
    }
}

/// etcd refuses membership changes for a few seconds after a member connects. Talos reports that as `Unknown`.
fn retry_membership_change(error: Error) -> Error {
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
            let error = send_config(&config, refusal).await.unwrap_err();
            assert_eq!(error.message(), format!("the node refused (Unknown): {expected}"));
            assert_eq!(error.kind(), StepErrorKind::Failed);
            assert!(error.source().is_none());
        }
    }
}
