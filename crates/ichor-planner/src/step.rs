//! One thing to do. The executor has no choices left.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ichor_spec::Host;
use ichor_talos_config::{Change, Config, Impact};

use crate::addons::Deed;
use crate::observed::{Drive, Identity, Machine, Member};
use crate::operation::{Effect, Operation};
use crate::subject::Subject;
use crate::task::{API_RESTARTS, Task};

/// How long a node keeps a config on trial before it goes back to the last one.
pub const TRIAL: Duration = Duration::from_secs(90);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    pub subject: Subject,
    /// For a step that goes to a node's Talos API.
    pub target: Option<Target>,
    pub action: Action,
}

/// The machine that a step was decided for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Target {
    pub address: Host,
    /// The step is void if another machine answers there.
    pub machine: Identity,
    /// The boot that the step was decided on; empty in maintenance mode.
    pub boot_id: String,
}

impl Target {
    pub(crate) fn of(machine: &Machine) -> Self {
        Self {
            address: machine.address.clone(),
            machine: machine.hardware.identity.clone(),
            boot_id: machine.member.as_ref().map(|member| member.boot_id.clone()).unwrap_or_default(),
        }
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Action {
    /// Give a machine in maintenance mode its first config.
    #[non_exhaustive]
    Configure {
        config: Arc<Config>,
        erase: Option<Erase>,
        fingerprint: Option<String>,
    },
    /// Found etcd, empty or from a snapshot. `vouched` is set where that rests on the user's word rather than on what was seen.
    #[non_exhaustive]
    Bootstrap {
        vouched: bool,
        snapshot: Option<PathBuf>,
    },
    /// Change a member's config.
    #[non_exhaustive]
    Update {
        config: Arc<Config>,
        /// Already redacted.
        changes: Arc<[Change]>,
        method: Method,
        /// What else the change takes, and why it needs consent.
        impact: Arc<Impact>,
        /// The Kubernetes API is down while the node reboots, or while its API server restarts.
        interrupts_api: bool,
        /// A node that was healthy must become so again before the change goes further.
        was_healthy: bool,
    },
    /// Save the config that is running, which ends its trial.
    #[non_exhaustive]
    Keep {
        config: Arc<Config>,
    },
    /// Wipe STATE and EPHEMERAL, and reboot into maintenance mode.
    Reset,
    /// Install or change an add-on.
    Addon(Box<Deed>),
    /// Have the provider do something.
    Provide(Arc<Operation>),
    Task(Task),
}

/// How a change takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    Live,
    /// Live, and undone by the node itself after [`TRIAL`] unless it is kept.
    Try,
    /// Staged, then the node is rebooted.
    Reboot,
}

/// The disk that an install overwrites.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Erase {
    Drive(Box<Drive>),
    /// Whatever this selector matches: the check was waived.
    Unverified(String),
}

impl Step {
    /// Whether it erases, reboots, or takes a risk, and so needs the user's consent.
    pub fn is_destructive(&self) -> bool {
        match &self.action {
            Action::Configure { erase, .. } => erase.is_some(),
            Action::Bootstrap { vouched, snapshot } => *vouched || snapshot.is_some(),
            Action::Task(task) => task.is_destructive(),
            Action::Update { method, impact, .. } => *method == Method::Reboot || !impact.risks.is_empty(),
            Action::Keep { .. } => false,
            Action::Reset => true,
            Action::Addon(deed) => deed.is_downgrade(),
            Action::Provide(operation) => matches!(operation.effect(), Effect::Restarts | Effect::Deletes),
        }
    }

    /// Whether consent to `shown` covers this step: the same thing, to the same disk of the same machine.
    pub fn is_covered_by(&self, shown: &Step) -> bool {
        let same_deed = match (&self.action, &shown.action) {
            (Action::Configure { erase, .. }, Action::Configure { erase: other, .. }) => erase == other,
            (Action::Update { method, impact, .. }, Action::Update { method: other, impact: agreed, .. }) => {
                method == other && impact.risks.iter().all(|risk| agreed.risks.contains(risk))
            }
            (Action::Bootstrap { vouched, .. }, Action::Bootstrap { vouched: other, .. }) => vouched == other,
            // Whatever takes a node down stops its pods less gently.
            (Action::Task(Task::Drain { .. }), _) => shown.is_destructive(),
            (Action::Task(task), Action::Task(other)) => task.is_covered_by(other),
            (Action::Keep { .. }, Action::Keep { .. }) | (Action::Reset, Action::Reset) => true,
            (Action::Addon(deed), Action::Addon(other)) => deed.is_downgrade() == other.is_downgrade(),
            (Action::Provide(operation), Action::Provide(other)) => operation.effect() == other.effect(),
            // The disk that it erases was made by this run.
            (Action::Configure { .. }, Action::Provide(other)) => other.effect() == Effect::Creates,
            _ => false,
        };
        let targets = self.target.as_ref().zip(shown.target.as_ref());
        same_deed && self.subject == shown.subject && targets.is_none_or(|(a, b)| a.machine.is_same_machine(&b.machine))
    }

    /// Whether the member has not rebooted since the step was decided.
    pub(crate) fn is_for_this_boot(&self, member: &Member) -> bool {
        self.target.as_ref().is_some_and(|target| target.boot_id == member.boot_id)
    }
}

impl Action {
    pub fn task(&self) -> Option<&Task> {
        match self {
            Self::Task(task) => Some(task),
            _ => None,
        }
    }

    /// Whether it is part of a change to a running node, whose effects may still be to come.
    pub(crate) fn changes_member(&self) -> bool {
        matches!(self, Self::Update { .. } | Self::Keep { .. } | Self::Task(_))
    }

    /// Whether the machine restarts for it.
    pub fn reboots(&self) -> bool {
        match self {
            Self::Update { method: Method::Reboot, .. } | Self::Configure { erase: Some(_), .. } | Self::Reset => true,
            Self::Provide(operation) => operation.effect() == Effect::Restarts,
            other => other.task().is_some_and(Task::reboots),
        }
    }

    /// A stable name, for programs.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Configure { .. } => "configure",
            Self::Bootstrap { snapshot: Some(_), .. } => "restore",
            Self::Bootstrap { .. } => "bootstrap",
            Self::Task(task) => task.name(),
            Self::Update { .. } => "update",
            Self::Keep { .. } => "keep",
            Self::Reset => "reset",
            Self::Addon(deed) => deed.name(),
            Self::Provide(operation) => operation.name(),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Configure { erase: Some(erase), .. } => write!(f, "configure and install, erasing {erase}"),
            Self::Configure { erase: None, .. } => f.write_str("configure (Talos is already on its disk)"),
            Self::Task(task) => task.fmt(f),
            Self::Bootstrap { snapshot: Some(path), .. } => write!(f, "restore etcd from {}", path.display()),
            Self::Bootstrap { vouched: false, .. } => f.write_str("bootstrap etcd"),
            Self::Bootstrap { vouched: true, .. } => f.write_str("bootstrap a new, empty etcd, as --bootstrap asks"),
            Self::Update { method: Method::Live, interrupts_api: true, .. } => {
                write!(f, "update the config (no reboot){API_RESTARTS}")
            }
            Self::Update { method: Method::Live, .. } => f.write_str("update the config (no reboot)"),
            Self::Update { method: Method::Try, interrupts_api, .. } => {
                let outage = if *interrupts_api { API_RESTARTS } else { "" };
                write!(f, "update the config on trial (no reboot; undone if the node drops off the network){outage}")
            }
            Self::Update { interrupts_api: true, .. } => {
                f.write_str("update the config and reboot (the Kubernetes API will be down meanwhile)")
            }
            Self::Update { .. } => f.write_str("update the config and reboot"),
            Self::Keep { .. } => f.write_str("keep the config that is running"),
            Self::Addon(deed) => deed.fmt(f),
            Self::Provide(operation) => operation.fmt(f),
            Self::Reset => f.write_str("reset, wiping STATE and EPHEMERAL, and reboot into maintenance mode"),
        }
    }
}

impl fmt::Display for Erase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drive(drive) => drive.fmt(f),
            Self::Unverified(selector) => write!(f, "whichever disk Talos takes for {selector}"),
        }
    }
}
