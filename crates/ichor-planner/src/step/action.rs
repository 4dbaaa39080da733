//! Every kind of step, and what each does to the cluster.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ichor_spec::{Gate, Host};
use ichor_talos_config::{Change, Config, Credential, Impact, Role, RotationPhase};

use super::Target;
use crate::addons::AddonAction;
use crate::observed::Drive;
use crate::operation::{Effect, Operation};
use crate::upgrade::{ComponentSkew, Image, Upgrade, UpgradePath};

#[derive(Clone, Debug)]
pub enum Action {
    /// Give a machine in maintenance mode its first config.
    Configure {
        config: Arc<Config>,
        erase: Option<Erase>,
        fingerprint: Option<String>,
    },
    /// Bootstrap etcd, empty or from a snapshot. `vouched` is set if `--bootstrap` overrides a safety check.
    Bootstrap {
        vouched: bool,
        snapshot: Option<PathBuf>,
    },
    /// Change the config of a configured node.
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
    /// Confirm a change that was applied in try mode, by saving the running config.
    Keep {
        config: Arc<Config>,
    },
    /// Wipe STATE and EPHEMERAL, and reboot into maintenance mode.
    Reset,
    /// Wipe the whole system disk and reboot, so that Talos can be installed on another.
    WipeSystemDisk,
    /// Install or change an add-on.
    Addon(Box<AddonAction>),
    /// Have the provider do something.
    Provide(Operation),
    /// Write an encrypted snapshot of the target's etcd to this file.
    Backup(PathBuf),
    /// Write an encrypted copy of the target's etcd database to this file, which needs no quorum.
    CopyDatabase {
        path: PathBuf,
        /// Set for a copy that is to be restored from. The step fails if the database is at another revision.
        revision: Option<i64>,
    },
    /// Try each gate once.
    Gates(Vec<Gate>),
    /// Annotate and cordon the Node of this name, and evict its pods. The step is done once the pods are gone.
    Drain {
        node: String,
        purpose: DrainPurpose,
    },
    /// Undo what a drain did to the Node.
    Uncordon(String),
    /// Uncordon the Node of this name, whoever cordoned it.
    ReturnToService(String),
    Shutdown,
    /// Save a config for the next boot, and leave the running one as it is.
    Stage {
        config: Arc<Config>,
    },
    /// A part of a rotation that changes no config. It concerns the nodes at these addresses, or else the endpoint.
    Rotation {
        task: RotationTask,
        addresses: Vec<Host>,
    },
    /// Delete the Secrets of the bootstrap tokens with these IDs.
    RevokeTokens(Vec<String>),
    /// Restart the CNI, kube-proxy and CoreDNS after a restore, once for the Kubernetes CA that the cluster has now.
    RestartRestoredPods,
    /// Have the target pull these images, and change nothing.
    Pull(Vec<Image>),
    Upgrade(Arc<Upgrade>),
    Reboot {
        /// The upgrade that is installed, and takes effect with this reboot.
        into: Option<Arc<Upgrade>>,
        interrupts_api: bool,
        /// A node that was healthy must become so again before the next one goes.
        was_healthy: bool,
    },
    /// Pull the new image of one Kubernetes component, and change only that image in the config.
    Component {
        skew: Arc<ComponentSkew>,
        /// The Node to annotate first, to record that the manifests will be out of date.
        note_on: Option<String>,
        interrupts_api: bool,
    },
    /// Apply the target's bootstrap manifests, and remove the annotations that mark them as out of date.
    SyncManifests,
    /// Like `SyncManifests`, after a config change, for only the objects that were changed or removed.
    SyncEditedManifests,
    /// Like `SyncManifests`, under Cluster API, for new control planes.
    SyncReplacedManifests {
        via: Host,
        /// Whether this run replaced the control planes, and so has consent for all the manifests that they render.
        after_rollout: bool,
    },
    /// Remove the VIPs from the config of a control plane that is about to leave etcd, so that it releases them.
    ReleaseVip {
        config: Arc<Config>,
        vips: Vec<IpAddr>,
    },
    /// The target, which is the member with this ID, leaves etcd.
    LeaveEtcd(u64),
    /// Have a healthy control plane remove the member with this ID.
    RemoveMember {
        id: u64,
        via: Box<Target>,
    },
    DeleteNode(String),
    /// Wipe EPHEMERAL and reboot, keeping the config.
    WipeEtcd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainPurpose {
    /// The node comes back, and is uncordoned by ichor. Pods with no controller stay.
    Reboot,
    /// Pods with no controller are evicted too, from a node that is not coming back.
    Removal,
    /// Like `Reboot`, but the node stays cordoned until the user uncordons it.
    Maintenance,
}

/// Each of these can be repeated without harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RotationTask {
    /// See the Talos API of the nodes of this role behave as it should in this phase.
    CheckTalosApi(RotationPhase, Role),
    /// See the API server accept the bootstrap token of the new bundle.
    CheckBootstrapToken,
    /// Restart the CNI, kube-proxy and CoreDNS, once for this credential.
    RestartSystemPods(Credential),
    /// Write every Secret again, until none is left that needs the old key.
    RewriteSecrets,
    /// See the old credential refused, and the new one accepted.
    CheckRefused(Credential),
}

/// How a change takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Live,
    /// In Talos's try mode: the node rolls the change back after [`TRIAL`] unless it is confirmed.
    Try,
    /// Staged, then the node is rebooted.
    Reboot,
}

/// The disk that an install overwrites.
#[derive(Clone, Debug, PartialEq)]
pub enum Erase {
    Drive(Box<Drive>),
    /// Whatever this selector matches: the check was waived.
    Unverified(String),
}

impl Action {
    /// Whether it erases, reboots, or takes a risk, and so needs the user's consent.
    pub(crate) fn is_destructive(&self) -> bool {
        match self {
            Self::Configure { erase, .. } => erase.is_some(),
            Self::Bootstrap { vouched, snapshot } => *vouched || snapshot.is_some(),
            Self::Update { method, impact, .. } => *method == Method::Reboot || !impact.risks.is_empty(),
            Self::Addon(addon_action) => addon_action.is_downgrade(),
            Self::Provide(operation) => matches!(operation.effect(), Effect::Restarts | Effect::Deletes),
            // A Kubernetes upgrade reboots nothing, but cannot be taken back.
            Self::Component { .. }
            | Self::Reset
            | Self::WipeSystemDisk
            | Self::Shutdown
            | Self::Drain { .. }
            | Self::Upgrade(_)
            | Self::Reboot { .. }
            | Self::ReleaseVip { .. }
            | Self::LeaveEtcd(_)
            | Self::RemoveMember { .. }
            | Self::DeleteNode(_)
            | Self::WipeEtcd => true,
            Self::Keep { .. }
            | Self::Backup(_)
            | Self::CopyDatabase { .. }
            | Self::Gates(_)
            | Self::Uncordon(_)
            | Self::ReturnToService(_)
            | Self::Stage { .. }
            | Self::Rotation { .. }
            | Self::RevokeTokens(_)
            | Self::RestartRestoredPods
            | Self::Pull(_)
            | Self::SyncManifests
            | Self::SyncEditedManifests
            | Self::SyncReplacedManifests { .. } => false,
        }
    }

    /// Whether it is part of changing a node that is already in the cluster.
    pub(crate) fn changes_member(&self) -> bool {
        !matches!(
            self,
            Self::Configure { .. }
                | Self::Bootstrap { .. }
                | Self::Reset
                | Self::WipeSystemDisk
                | Self::Addon(_)
                | Self::Provide(_)
        )
    }

    /// Whether it is one of the several steps that an upgrade, a reboot, a removal or a restore takes.
    pub fn is_part_of_sequence(&self) -> bool {
        self.changes_member() && !matches!(self, Self::Update { .. } | Self::Keep { .. })
    }

    /// Whether the machine restarts for it.
    pub fn reboots(&self) -> bool {
        match self {
            Self::Configure { erase, .. } => erase.is_some(),
            Self::Update { method, .. } => *method == Method::Reboot,
            Self::Upgrade(upgrade) => upgrade.path != UpgradePath::InstallOnly,
            Self::Provide(operation) => operation.effect() == Effect::Restarts,
            _ => matches!(self, Self::Reset | Self::WipeSystemDisk | Self::Reboot { .. } | Self::WipeEtcd),
        }
    }

    /// Whether it is an operation of the provider's that has this effect.
    pub fn has_effect(&self, effect: Effect) -> bool {
        matches!(self, Self::Provide(operation) if operation.effect() == effect)
    }

    /// Whether it gives a new or blank machine its first config.
    pub(crate) fn adds_node(&self) -> bool {
        matches!(self, Self::Configure { .. }) || self.has_effect(Effect::Creates)
    }

    /// The file that it saves etcd's data to.
    pub fn saves_to(&self) -> Option<&Path> {
        match self {
            Self::Backup(path) | Self::CopyDatabase { path, .. } => Some(path),
            _ => None,
        }
    }

    /// Whether it is repeated until something else has settled, so that a repeat is not worth reporting.
    pub fn is_polled(&self) -> bool {
        matches!(self, Self::Gates(_) | Self::Drain { .. } | Self::Rotation { .. } | Self::RestartRestoredPods)
    }
}
