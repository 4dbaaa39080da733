//! What one machine reported about itself.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use ichor_spec::Host;
use ichor_talos_config::{Config, Role, Version, VolumeStatus};

use super::{ControlPlane, Hardware, Time};

/// A machine in maintenance mode, or one that trusts our CA.
#[derive(Clone, Debug)]
pub struct Machine {
    /// Where it answered.
    pub address: Host,
    /// When it was asked.
    pub at: Time,
    pub hardware: Arc<Hardware>,
    /// Before Talos 1.10, maintenance mode does not report the version.
    pub talos: Option<Version>,
    /// The Image Factory schematic that it runs.
    pub schematic: Option<String>,
    pub boot: BootMode,
    /// The volumes of a configured node, if it reports them.
    pub volumes: Vec<VolumeStatus>,
    /// The certificate fingerprint that its console shows in maintenance mode.
    pub fingerprint: Option<String>,
    /// `None` in maintenance mode.
    pub member: Option<Member>,
    /// The addresses of the Service in front of its cluster, as the provider last said.
    pub(crate) service: Vec<Host>,
}

/// How a machine booted, which its next installer must match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BootMode {
    /// Such as `metal` or `nocloud`.
    pub platform: Option<String>,
    /// Whether its firmware enforces Secure Boot.
    pub secure_boot: bool,
    /// Whether it booted a unified kernel image instead of GRUB. `None` if it does not report that.
    pub uki: Option<bool>,
}

impl Machine {
    /// A machine in maintenance mode of which only the hardware is known so far.
    pub fn new(address: Host, at: Time, hardware: Arc<Hardware>) -> Self {
        Self {
            address,
            at,
            hardware,
            talos: None,
            schematic: None,
            boot: BootMode::default(),
            volumes: Vec::new(),
            fingerprint: None,
            member: None,
            service: Vec::new(),
        }
    }
}

/// The part that only a configured machine has. Each `None` means unknown.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub config: Arc<Config>,
    /// The config for the next boot, if the node reports it.
    pub saved_config: Option<Arc<Config>>,
    /// Empty if the credentials may not read it.
    pub boot_id: String,
    pub stage: Stage,
    /// What keeps it from being ready.
    pub unmet: Vec<Condition>,
    pub services: Vec<Service>,
    pub time_synced: Option<bool>,
    /// Whether the container runtime was healthy, and `/var` mounted, before the two paths below were looked at.
    pub runtime_up: bool,
    /// Whether `/var/lib/etcd/member` exists.
    pub has_etcd_data: Option<bool>,
    /// Whether the kubelet holds a client certificate, which only a working cluster issues.
    pub has_kubelet_certificate: Option<bool>,
    pub etcd: Etcd,
    /// etcd's members as this node's own etcd lists them.
    pub etcd_members: Option<Vec<EtcdMember>>,
    /// The name of its Node object.
    pub node_name: Option<String>,
    /// The pods of the control plane as its kubelet last reported them to Talos, which may be long ago.
    pub pods: Vec<StaticPod>,
    /// `None` for a worker, and when only the Talos API is queried.
    pub control_plane: Option<ControlPlane>,
    /// The kubelet that runs was started for an earlier config, and Talos is about to restart it.
    pub kubelet_is_outdated: bool,
    /// When the running config replaced another in this boot, by the node's clock.
    pub config_changed: Option<SystemTime>,
    /// When it was last seen to be downloading an image.
    pub downloaded_at: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StaticPod {
    /// Such as `kube-apiserver`.
    pub name: String,
    pub image: String,
    pub ready: bool,
    pub container_id: String,
}

impl Member {
    /// The role in the config or, if the config may not be read, the role that the services imply.
    pub fn role(&self) -> Option<Role> {
        let has = |id| self.services.iter().any(|service| service.id == id);
        let by_services =
            || if has("etcd") { Some(Role::ControlPlane) } else { has("kubelet").then_some(Role::Worker) };
        self.config.role().map(|role| role.value).or_else(by_services)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Unknown,
    Installing,
    Booting,
    Running,
    Rebooting,
    ShuttingDown,
    Resetting,
    Upgrading,
}

impl Stage {
    /// Whether the node is staying up, rather than on its way to a reboot.
    pub fn is_steady(self) -> bool {
        matches!(self, Self::Booting | Self::Running)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unknown => "starting",
            Self::Installing => "installing",
            Self::Booting => "booting",
            Self::Running => "running",
            Self::Rebooting => "rebooting",
            Self::ShuttingDown => "shutting down",
            Self::Resetting => "resetting",
            Self::Upgrading => "upgrading",
        })
    }
}

/// One of Talos's own conditions for readiness.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    pub name: String,
    pub reason: String,
}

/// A Talos service.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    pub id: String,
    pub state: String,
    pub healthy: Option<bool>,
    /// When `healthy` last changed, by the node's clock.
    pub health_changed: Option<SystemTime>,
    /// What it waits for, or why its health check fails.
    pub detail: String,
}

/// The etcd service on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Etcd {
    #[default]
    Unknown,
    NotRunning,
    /// Running, and not known to be part of a quorum.
    Unhealthy,
    Healthy,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EtcdMember {
    pub id: u64,
    /// Empty until the member has started.
    pub hostname: String,
    pub addresses: Vec<IpAddr>,
    pub is_learner: bool,
}
