//! Configuring, bootstrapping, rebooting and resetting a node.

use std::fmt;
use std::time::{Duration, SystemTime};

use prost::Message;

use crate::client::only;
use crate::error::optional;
use crate::proto::cosi::MachineConfigSpec;
use crate::proto::machine as wire;
use crate::{Client, Code, Error, Resource, ResourceKind};

/// When a config takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplyMode {
    /// Immediately if possible, otherwise with a reboot. From Talos 1.14, always immediately. Used for a first config.
    Auto,
    /// Immediately, or not at all.
    NoReboot,
    /// With a reboot. Removed in Talos 1.14.
    Reboot,
    /// At the next boot.
    Staged,
    /// Immediately, but not saved. It is rolled back after `timeout` unless another apply, even a dry run, comes first.
    Try { timeout: Duration },
}

/// A node's answer to a config.
#[derive(Clone, PartialEq, Eq)]
pub struct Applied {
    /// Whether a configured node reboots for it (in a dry run: would). A node in maintenance mode does not say.
    pub reboots: bool,
    pub warnings: Vec<String>,
    /// The node's own message. After a dry run it has a diff **with secrets in it**, so `Debug` leaves it out.
    pub details: String,
}

impl fmt::Debug for Applied {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Applied");
        fields.field("reboots", &self.reboots).field("warnings", &self.warnings).finish_non_exhaustive()
    }
}

/// Which of a node's two configs. They differ after an apply in staged or try mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigSlot {
    Running,
    /// The one for the next boot. It can be read from Talos 1.10, and only once a config has been saved in this boot.
    Persistent,
}

/// How a node restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RebootMode {
    /// By kexec where that works.
    Default,
    /// Through the firmware.
    PowerCycle,
}

/// What a reset does. Nothing has a default, because the protocol's defaults erase everything and power off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reset {
    /// Drain and leave etcd first. It fails on the last member, and nothing is wiped then.
    pub graceful: bool,
    /// Reboot afterwards, rather than power off.
    pub reboot: bool,
    pub wipe: Wipe,
}

/// What a reset erases. User volumes are never touched.
///
/// "All data" includes any partition that etcd, the kubelet, containerd or the logs have to themselves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wipe {
    /// The config and all data: Talos stays installed, and comes back in maintenance mode.
    StateAndEphemeral,
    /// All data: the node keeps its config, and joins again.
    Ephemeral,
    /// The whole system disk, Talos included.
    SystemDisk,
}

/// The YAML form of this resource changed shape in Talos 1.12; the protobuf form never has.
fn config_text(resource: &Resource) -> Result<String, Error> {
    let spec = MachineConfigSpec::decode(resource.proto.as_slice()).ok();
    let text = spec.and_then(|spec| String::from_utf8(spec.yaml_marshalled).ok());
    text.ok_or_else(|| Error::Malformed("the machine config is not text".into()))
}

impl Client {
    /// Sends a whole config. After [`Error::Lost`] the node may have taken it, and may be at another address.
    pub async fn apply_configuration(&self, config: &str, mode: ApplyMode) -> Result<Applied, Error> {
        self.apply(config, mode, false).await
    }

    /// Has the node validate a config and say what it would do. This also cancels a try mode rollback.
    pub async fn dry_run_configuration(&self, config: &str, mode: ApplyMode) -> Result<Applied, Error> {
        self.apply(config, mode, true).await
    }

    async fn apply(&self, config: &str, mode: ApplyMode, dry_run: bool) -> Result<Applied, Error> {
        let (mode, timeout) = match mode {
            ApplyMode::Auto => (wire::ApplyMode::Auto, None),
            ApplyMode::NoReboot => (wire::ApplyMode::NoReboot, None),
            ApplyMode::Reboot => (wire::ApplyMode::Reboot, None),
            ApplyMode::Staged => (wire::ApplyMode::Staged, None),
            ApplyMode::Try { timeout } => (wire::ApplyMode::Try, timeout.try_into().ok()),
        };
        let request = wire::ApplyConfigurationRequest {
            data: config.into(),
            mode: mode.into(),
            dry_run,
            try_mode_timeout: timeout,
        };
        let reply: wire::ApplyConfigurationResponse =
            self.unary("/machine.MachineService/ApplyConfiguration", request).await.map_err(without_diff)?;
        let reply = only(reply.messages)?;
        // "Reboot" is the enum's zero value, so a node that does not set the field also appears to say it.
        let reboots = reply.mode == i32::from(wire::ApplyMode::Reboot) && reply.mode_details.contains("with a reboot");
        Ok(Applied { reboots, warnings: reply.warnings, details: reply.mode_details })
    }

    /// The config's text, secrets included, or `None` if the node has none in that slot.
    pub async fn machine_config(&self, slot: ConfigSlot) -> Result<Option<String>, Error> {
        let id = match slot {
            ConfigSlot::Running => "v1alpha1",
            ConfigSlot::Persistent => "persistent",
        };
        optional(self.get(ResourceKind::MACHINE_CONFIG, id).await)?.as_ref().map(config_text).transpose()
    }

    /// The running config, and when it last replaced another, by the node's clock.
    pub async fn running_config(&self) -> Result<(String, Option<SystemTime>), Error> {
        let resource = self.get(ResourceKind::MACHINE_CONFIG, "v1alpha1").await?;
        Ok((config_text(&resource)?, resource.changed))
    }

    /// Bootstraps etcd on this node. The node checks only its own disk, so bootstrapping a second node creates a second
    /// cluster.
    pub async fn bootstrap(&self) -> Result<(), Error> {
        self.acknowledged("/machine.MachineService/Bootstrap", wire::BootstrapRequest::default()).await
    }

    /// Starts a reboot. It has happened when the [boot id](Self::boot_id) has changed.
    pub async fn reboot(&self, mode: RebootMode) -> Result<(), Error> {
        let mode = match mode {
            RebootMode::Default => wire::reboot_request::Mode::Default,
            RebootMode::PowerCycle => wire::reboot_request::Mode::Powercycle,
        };
        self.acknowledged("/machine.MachineService/Reboot", wire::RebootRequest { mode: mode.into() }).await
    }

    /// Starts to power the machine off. The kubelet stops its pods first, and Talos does not drain the node.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.acknowledged("/machine.MachineService/Shutdown", wire::ShutdownRequest { force: true }).await
    }

    /// Starts a reset. The answer does not say that it will succeed.
    ///
    /// Until the node has found or made its partitions, it is refused with [`Code::FailedPrecondition`].
    pub async fn reset(&self, reset: &Reset) -> Result<(), Error> {
        let mut labels: Vec<String> = match reset.wipe {
            Wipe::StateAndEphemeral => vec!["STATE".into(), "EPHEMERAL".into()],
            Wipe::Ephemeral => vec!["EPHEMERAL".into()],
            Wipe::SystemDisk => Vec::new(),
        };
        if !labels.is_empty() {
            labels.extend(self.partitions_beside_ephemeral().await?);
        }
        let partition = |label| wire::ResetPartitionSpec { label, wipe: true };
        let request = wire::ResetRequest {
            graceful: reset.graceful,
            reboot: reset.reboot,
            system_partitions_to_wipe: labels.into_iter().map(partition).collect(),
            user_disks_to_wipe: Vec::new(),
            mode: wire::reset_request::WipeMode::SystemDisk.into(),
        };
        self.acknowledged("/machine.MachineService/Reset", request).await.map_err(too_early)
    }

    pub(crate) async fn acknowledged(
        &self,
        path: &'static str,
        request: impl Message + std::fmt::Debug + 'static,
    ) -> Result<(), Error> {
        self.unary::<_, wire::Acknowledgement>(path, request).await.map(drop)
    }
}

/// Talos has no specific status code for a reset that arrives before its volumes are ready.
fn too_early(error: Error) -> Error {
    const SIGNS: [&str; 3] = ["is not located", "is not ready", "failed to get volume status"];
    match error {
        Error::Refused { code: Code::Unknown, message } if SIGNS.iter().any(|sign| message.contains(sign)) => {
            Error::Refused { code: Code::FailedPrecondition, message }
        }
        other => other,
    }
}

/// A refusal to apply without a reboot goes on to quote the difference, secrets and all.
fn without_diff(error: Error) -> Error {
    const REFUSAL: &str = "this config change can't be applied in immediate mode";
    match error {
        Error::Refused { code, message } if message.contains(REFUSAL) => {
            Error::Refused { code, message: REFUSAL.into() }
        }
        other => other,
    }
}
