//! Reading from one node for a person: its logs, and its config.

use ichor_spec::Host;
use ichor_talos_api::{Client, LogLines, LogSource, Peer};
use ichor_talos_config::Config;
use ichor_yaml::Diagnostic;
use tokio::time::Instant;

use crate::access::{Access, why_unconnected};
use crate::execute::{STEP_TIMEOUT, call_node};
use crate::observe::running_config;
use crate::rules::LOG_UNAVAILABLE;

/// A connection to a configured node.
pub struct Inspector {
    client: Client,
    name: String,
}

impl Inspector {
    /// Connects directly, or else through one of `relays`, which are control planes.
    pub async fn connect(
        access: &Access,
        name: &str,
        address: &Host,
        relays: &[(Host, u16)],
    ) -> Result<Self, Diagnostic> {
        let mut met = access.talos_or_relay(address).await;
        for (relay, port) in relays {
            if met.is_err()
                && let Ok(Peer::Ours(relay)) = access.talos_by(Instant::now() + STEP_TIMEOUT, relay, *port).await
                && let Ok(client) = relay.relayed_to(&address.to_string())
            {
                met = Ok(Peer::Ours(client));
            }
        }
        let reason = match &met {
            Ok(Peer::Ours(client)) => return Ok(Self { client: client.clone(), name: name.to_owned() }),
            Ok(Peer::Maintenance { .. }) => "it is in maintenance mode",
            Ok(Peer::Foreign { .. }) => "it is a node of another cluster",
            Err(answer) => why_unconnected(answer),
        };
        let finding = LOG_UNAVAILABLE.finding(format!("cannot read from {name} at {address}: {reason}"));
        Err(finding.help("`ichor doctor` shows why, and `ichor console` shows a VM's serial log"))
    }

    /// The log of a Talos service, or of the newest container of that name. `None` is the kernel's log.
    pub async fn log(&self, name: Option<&str>, tail: Option<u16>, follow: bool) -> Result<Log, Diagnostic> {
        let source = match name {
            None | Some("kernel" | "dmesg") => LogSource::Kernel,
            Some(name) => self.source_named(name).await?,
        };
        let lines = call_node(STEP_TIMEOUT, self.client.log_lines(&source, tail, follow)).await;
        Ok(Log { lines: lines.map_err(|error| failed(&self.name, &error))?, node: self.name.clone() })
    }

    async fn source_named(&self, name: &str) -> Result<LogSource, Diagnostic> {
        let services = self.services().await?;
        // machined has a second log, which is not listed as a service.
        if services.iter().any(|service| service == name) || name == "controller-runtime" {
            return Ok(LogSource::Service(name.to_owned()));
        }
        let containers = call_node(STEP_TIMEOUT, self.client.containers()).await.unwrap_or_default();
        let named = containers.iter().filter(|container| container.name == name);
        if let Some(container) = named.max_by_key(|it| it.state == ichor_talos_api::ContainerState::Running) {
            return Ok(LogSource::Container(container.id.clone()));
        }
        let mut known: Vec<String> = services.into_iter().chain(containers.into_iter().map(|it| it.name)).collect();
        known.sort();
        known.dedup();
        let finding = LOG_UNAVAILABLE.finding(format!("{} has no service or container named {name:?}", self.name));
        Err(finding.help(format!("it has kernel, {}", known.join(", "))))
    }

    pub async fn services(&self) -> Result<Vec<String>, Diagnostic> {
        let services = call_node(STEP_TIMEOUT, self.client.services()).await;
        Ok(services.map_err(|error| failed(&self.name, &error))?.into_iter().map(|service| service.id).collect())
    }

    /// The running config, if the role may read it. From here on, its secrets are removed from every log.
    pub async fn config(&self) -> Option<Config> {
        let config = call_node(STEP_TIMEOUT, running_config(&self.client)).await.ok()?;
        config.documents().iter().for_each(ichor_secrecy::remember);
        Some(config)
    }
}

pub struct Log {
    lines: LogLines,
    node: String,
}

impl Log {
    /// The next lines, without secrets. `None` at the end. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Vec<String>>, Diagnostic> {
        let lines = self.lines.next().await.map_err(|error| failed(&self.node, &error))?;
        Ok(lines.map(|lines| lines.iter().map(|line| ichor_secrecy::scrub_untrusted(line)).collect()))
    }
}

fn failed(node: &str, error: &dyn std::fmt::Display) -> Diagnostic {
    let finding = LOG_UNAVAILABLE.finding(format!("cannot read the log of {node}: {error}"));
    finding.help("a talosconfig needs the role `os:reader`; if the node has rebooted, run the command again")
}
