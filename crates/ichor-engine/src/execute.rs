//! Carrying out one step, on a connection that is first shown to lead to the machine that the step was decided for.

use std::time::Duration;

use ichor_planner::{Action, Erase, Hardware, Method, Outcome, Step, TRIAL, Target};
use ichor_talos_api::{ApplyMode, Client, Code, Error, Peer, RebootMode, Reset, Wipe};
use ichor_talos_config::Config;
use tokio::time::timeout;

use crate::access::{Access, why_unconnected};
use crate::observe::read_hardware;

pub(crate) const STEP_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) async fn execute(access: &Access, step: &Step) -> Outcome {
    if let Action::Addon(deed) = &step.action {
        return crate::addons::execute(access, deed).await;
    }
    if let Action::Provide(operation) = &step.action {
        return access.provider.apply(operation).await;
    }
    if let Action::Task(task) = &step.action {
        return crate::tasks::execute(access, step, task).await;
    }
    let client = match reach(access, step.target.as_ref(), &step.action).await {
        Ok(client) => client,
        Err(outcome) => return outcome,
    };
    if let Action::Update { impact, .. } = &step.action {
        let prepared = crate::tasks::prepare_update(access, &client, impact).await;
        if prepared != Outcome::Done {
            return prepared;
        }
    }
    let config = match (&step.action, &access.cluster) {
        (Action::Bootstrap { snapshot: Some(path), .. }, Some(cluster)) => {
            return crate::tasks::restore(&client, cluster, path).await;
        }
        (Action::Configure { config, .. } | Action::Update { config, .. } | Action::Keep { config, .. }, _) => {
            Some(&**config)
        }
        _ => None,
    };
    outcome(STEP_TIMEOUT, act(&client, &step.action), config).await
}

/// A connection to the machine that the action was decided for, or how the step ends without one.
pub(crate) async fn reach(access: &Access, target: Option<&Target>, action: &Action) -> Result<Client, Outcome> {
    let target = target.ok_or_else(|| Outcome::Failed("the step names no machine".to_owned()))?;
    let connected = timeout(STEP_TIMEOUT, connect(access, target, action)).await;
    connected.unwrap_or_else(|_| Err("the node stopped answering".to_owned())).map_err(Outcome::NotYet)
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
        Err(_) => Outcome::Lost("no reply came".to_owned()),
        Ok(Err(error @ Error::Lost(_))) => Outcome::Lost(reason(&error)),
        Ok(Err(error @ Error::Refused { code: Code::FailedPrecondition | Code::DeadlineExceeded, .. })) => {
            Outcome::NotYet(reason(&error))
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

async fn act(client: &Client, action: &Action) -> Result<(), Error> {
    let apply = async |config: &Config, mode| client.apply_configuration(&config.to_yaml(), mode).await.map(drop);
    match action {
        Action::Configure { config, .. } => apply(config, ApplyMode::Auto).await,
        Action::Update { config, method: Method::Reboot, .. } => {
            // Staged, the change is on the node's disk, and takes effect even if this process does not get further.
            apply(config, ApplyMode::Staged).await?;
            client.reboot(RebootMode::Default).await
        }
        Action::Update { config, method: Method::Try, .. } => apply(config, ApplyMode::Try { timeout: TRIAL }).await,
        Action::Update { config, .. } | Action::Keep { config, .. } => apply(config, ApplyMode::NoReboot).await,
        Action::Bootstrap { snapshot: None, .. } => match client.bootstrap().await {
            Err(Error::Refused { message, .. }) if message.contains("etcd data directory is not empty") => Ok(()),
            other => other,
        },
        // Not graceful: the last member cannot leave etcd, and there is nowhere to drain to.
        Action::Reset => client.reset(&Reset { graceful: false, reboot: true, wipe: Wipe::StateAndEphemeral }).await,
        other => Err(Error::NotSupported(other.name().to_owned())),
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
