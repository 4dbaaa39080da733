//! The steps that only a running cluster needs: upgrading, removing, and what goes around them.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ichor_spec::{Gate, Host};
use ichor_talos_config::{Config, Version};

use crate::step::Target;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Task {
    /// Write an encrypted snapshot of the target's etcd to this file.
    Backup(PathBuf),
    /// Write an encrypted copy of the target's etcd database to this file, which needs no quorum.
    #[non_exhaustive]
    CopyDatabase {
        path: PathBuf,
        /// Set for a copy that is to be restored from. The step fails if the database is at another revision.
        revision: Option<i64>,
    },
    /// Try each gate once.
    Gates(Vec<Gate>),
    /// Mark the Node of this name as having its turn, cordon it, and ask its pods to leave. Done once they have.
    #[non_exhaustive]
    Drain {
        node: String,
        /// Pods with no controller are evicted only from a node that is not coming back.
        is_for_removal: bool,
    },
    /// Undo what a drain did to the Node.
    Uncordon(String),
    /// Have the target download these, and change nothing.
    Pull(Vec<Image>),
    Upgrade(Arc<Upgrade>),
    #[non_exhaustive]
    Reboot {
        /// The upgrade that is installed, and waits for this.
        into: Option<Arc<Upgrade>>,
        interrupts_api: bool,
        /// A node that was healthy must become so again before the next one goes.
        was_healthy: bool,
    },
    /// Pull one image of Kubernetes, and change nothing else in the config.
    #[non_exhaustive]
    Component {
        lag: Arc<Lag>,
        /// The Node on which to note first that the manifests will be out of date.
        note_on: Option<String>,
        interrupts_api: bool,
    },
    /// Apply the target's bootstrap manifests, and remove those notes.
    SyncManifests,
    /// The same after a change of the config, for only the objects that it changed or removed.
    SyncEditedManifests,
    /// The same under Cluster API, for control planes that are new.
    SyncReplacedManifests {
        via: Host,
        /// Whether this run replaced them, and so has consent for all that they render.
        after_rollout: bool,
    },
    /// Send a control plane that is about to leave etcd its config without the VIPs, so that it resigns from them.
    ReleaseVip {
        config: Arc<Config>,
        vips: Vec<IpAddr>,
    },
    /// The target, which is the member with this ID, leaves etcd.
    LeaveEtcd(u64),
    /// Have a healthy control plane remove the member with this ID.
    #[non_exhaustive]
    RemoveMember {
        id: u64,
        via: Box<Target>,
    },
    DeleteNode(String),
    /// Wipe EPHEMERAL and reboot, keeping the config.
    WipeEtcd,
}

/// Another Talos for a node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Upgrade {
    pub installer: String,
    pub from: Version,
    pub to: Version,
    pub schematic: Option<String>,
    pub path: UpgradePath,
    /// Talos refuses an etcd of two members unless it is told not to look.
    pub skips_etcd_check: bool,
    /// Up to 1.12 Talos drains the node itself, unless the upgrade is staged.
    pub skips_drain: bool,
    pub interrupts_api: bool,
    /// The Node on which to note that an installer has been started.
    pub note_on: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Image {
    pub name: String,
    pub used_by: ImageUse,
}

/// A node keeps the images of its own services apart from those of pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageUse {
    Talos,
    Pods,
}

/// How a node is upgraded, which depends on the Talos that it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UpgradePath {
    /// Up to 1.7: the node does it all, and must be told to keep its data.
    Preserving,
    /// The node does it all.
    ByNode,
    /// From 1.13: the node only installs, and a reboot is a step of its own.
    InstallOnly,
}

/// The parts of Kubernetes, in the order in which they are upgraded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Component {
    ApiServer,
    ControllerManager,
    Scheduler,
    Proxy,
    Kubelet,
}

/// A part of Kubernetes whose version on a node is not the spec's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lag {
    pub component: Component,
    pub runs: Version,
    pub wants: Version,
    pub image: String,
    /// The node's running config, with that image.
    pub config: Arc<Config>,
}

impl Component {
    pub fn name(self) -> &'static str {
        &self.step_name()["upgrade-".len()..]
    }

    pub fn image_use(self) -> ImageUse {
        if self == Self::Kubelet { ImageUse::Talos } else { ImageUse::Pods }
    }

    fn step_name(self) -> &'static str {
        match self {
            Self::ApiServer => "upgrade-kube-apiserver",
            Self::ControllerManager => "upgrade-kube-controller-manager",
            Self::Scheduler => "upgrade-kube-scheduler",
            Self::Proxy => "upgrade-kube-proxy",
            Self::Kubelet => "upgrade-kubelet",
        }
    }
}

impl Task {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Backup(_) => "backup",
            Self::CopyDatabase { .. } => "copy-database",
            Self::Gates(_) => "check-gates",
            Self::Drain { .. } => "drain",
            Self::Uncordon(_) => "uncordon",
            Self::Pull(_) => "pull-images",
            Self::ReleaseVip { .. } => "release-vip",
            Self::Upgrade(_) => "upgrade",
            Self::Reboot { .. } => "reboot",
            Self::Component { lag, .. } => lag.component.step_name(),
            Self::SyncManifests | Self::SyncEditedManifests | Self::SyncReplacedManifests { .. } => "sync-manifests",
            Self::LeaveEtcd(_) => "leave-etcd",
            Self::RemoveMember { .. } => "remove-member",
            Self::DeleteNode(_) => "delete-node",
            Self::WipeEtcd => "wipe-etcd",
        }
    }

    /// The file that it saves etcd's data to.
    pub fn saves_to(&self) -> Option<&Path> {
        match self {
            Self::Backup(path) | Self::CopyDatabase { path, .. } => Some(path),
            _ => None,
        }
    }

    /// Whether it is repeated until something else has settled, so that a repeat is no news.
    pub fn is_polled(&self) -> bool {
        matches!(self, Self::Gates(_) | Self::Drain { .. })
    }

    pub(crate) fn reboots(&self) -> bool {
        match self {
            Self::Upgrade(upgrade) => upgrade.path != UpgradePath::InstallOnly,
            other => matches!(other, Self::Reboot { .. } | Self::WipeEtcd),
        }
    }

    /// A new Kubernetes reboots nothing, and cannot be taken back.
    pub(crate) fn is_destructive(&self) -> bool {
        self.saves_to().is_none()
            && !matches!(
                self,
                Self::Gates(_)
                    | Self::Pull(_)
                    | Self::Uncordon(_)
                    | Self::SyncManifests
                    | Self::SyncEditedManifests
                    | Self::SyncReplacedManifests { .. }
            )
    }

    /// Whether consent to `shown`, for the same node, covers this.
    pub(crate) fn is_covered_by(&self, shown: &Self) -> bool {
        match (self, shown) {
            (Self::Reboot { .. }, Self::Upgrade(_)) | (Self::Upgrade(_), Self::Reboot { into: Some(_), .. }) => true,
            (Self::LeaveEtcd(id) | Self::RemoveMember { id, .. }, Self::LeaveEtcd(other)) => id == other,
            (Self::RemoveMember { id, .. }, Self::RemoveMember { id: other, .. }) => id == other,
            _ => self.name() == shown.name(),
        }
    }
}

const API_IS_DOWN: &str = " (the Kubernetes API will be down meanwhile)";
pub(crate) const API_RESTARTS: &str = "; the Kubernetes API will be down briefly";

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outage = |interrupts_api: bool| if interrupts_api { API_IS_DOWN } else { "" };
        match self {
            Self::Backup(path) => write!(f, "write an encrypted snapshot to {}", path.display()),
            Self::CopyDatabase { path, revision: Some(revision) } => {
                write!(f, "save etcd's newest database (revision {revision}), encrypted, to {}", path.display())
            }
            Self::CopyDatabase { path, .. } => write!(f, "save its etcd database, encrypted, to {}", path.display()),
            Self::Gates(gates) => {
                write!(f, "pass the gates: {}", gates.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
            }
            Self::Drain { .. } => f.write_str("cordon and drain"),
            Self::Uncordon(_) => f.write_str("uncordon"),
            Self::Upgrade(upgrade) if upgrade.path == UpgradePath::InstallOnly => write!(f, "{upgrade}"),
            Self::Upgrade(upgrade) => write!(f, "{upgrade}, and reboot{}", outage(upgrade.interrupts_api)),
            Self::Reboot { into: Some(upgrade), interrupts_api, .. } => {
                write!(f, "reboot into Talos {}{}", upgrade.to, outage(*interrupts_api))
            }
            Self::Reboot { interrupts_api, .. } => write!(f, "reboot{}", outage(*interrupts_api)),
            Self::Component { lag, interrupts_api, .. } => {
                let outage = if *interrupts_api { API_RESTARTS } else { "" };
                let verb = if lag.wants < lag.runs { "downgrade" } else { "upgrade" };
                write!(f, "{verb} {} from {} to {} (no reboot){outage}", lag.component.name(), lag.runs, lag.wants)
            }
            Self::SyncManifests | Self::SyncReplacedManifests { .. } => {
                f.write_str("apply Talos's manifests, such as kube-proxy and CoreDNS")
            }
            Self::SyncEditedManifests => f.write_str("apply what has changed in Talos's manifests"),
            Self::Pull(images) => {
                let names: Vec<&str> = images.iter().map(|image| image.name.as_str()).collect();
                write!(f, "pull {}", names.join(", "))
            }
            Self::ReleaseVip { .. } => f.write_str("hand the VIP over to the other control planes"),
            Self::LeaveEtcd(_) => f.write_str("leave etcd"),
            Self::RemoveMember { .. } => f.write_str("remove its member from etcd"),
            Self::DeleteNode(name) => write!(f, "delete its Node object, {name}"),
            Self::WipeEtcd => f.write_str("wipe EPHEMERAL (etcd's data and all else under /var), and reboot"),
        }
    }
}

impl fmt::Display for Upgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.from.cmp(&self.to) {
            std::cmp::Ordering::Less => write!(f, "upgrade Talos from {} to {}", self.from, self.to),
            std::cmp::Ordering::Equal => write!(f, "install {}", self.installer),
            std::cmp::Ordering::Greater => write!(f, "downgrade Talos from {} to {}", self.from, self.to),
        }
    }
}
