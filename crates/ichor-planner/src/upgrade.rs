//! What an upgrade of Talos or Kubernetes is made of.

use std::fmt;
use std::sync::Arc;

use ichor_talos_config::{Config, Version};

/// A change of the Talos that one node runs.
#[derive(Clone, Debug)]
pub struct Upgrade {
    pub installer: String,
    pub from: Version,
    pub to: Version,
    pub schematic: Option<String>,
    pub path: UpgradePath,
    /// Talos refuses to upgrade a member of a two-member etcd unless this check is skipped.
    pub skips_etcd_check: bool,
    /// Up to 1.12 Talos drains the node itself, unless the upgrade is staged.
    pub skips_drain: bool,
    pub interrupts_api: bool,
    /// The Node to annotate, to record that an installer has been started.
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
pub enum UpgradePath {
    /// Up to 1.7: the node drains, installs and reboots by itself, and must be told to keep its data.
    Preserving,
    /// The node drains, installs and reboots by itself.
    ByNode,
    /// From 1.13: the node only installs, and a reboot is a step of its own.
    InstallOnly,
}

/// The Kubernetes components, in the order in which they are upgraded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    ApiServer,
    ControllerManager,
    Scheduler,
    Proxy,
    Kubelet,
}

/// A Kubernetes component whose version on a node differs from the spec's.
#[derive(Clone, Debug)]
pub struct ComponentSkew {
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

    pub(crate) fn step_name(self) -> &'static str {
        match self {
            Self::ApiServer => "upgrade-kube-apiserver",
            Self::ControllerManager => "upgrade-kube-controller-manager",
            Self::Scheduler => "upgrade-kube-scheduler",
            Self::Proxy => "upgrade-kube-proxy",
            Self::Kubelet => "upgrade-kubelet",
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
