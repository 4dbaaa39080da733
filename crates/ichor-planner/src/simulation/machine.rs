//! One machine: what is on its disk, and what lasts only for a boot.

use std::sync::Arc;

use super::lag::Lag;
use super::specs::{Address, Setup, hardware, home, is_control_plane};
use crate::{Hardware, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Off,
    Maintenance,
    /// It has taken a config, and maintenance mode still answers.
    Accepted,
    Installing,
    /// The API is up, and `/var` is not mounted.
    Early,
    Up,
    Rebooting,
    Resetting,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Owner {
    #[default]
    Us,
    OtherCa,
    /// A cluster with our secrets and another name.
    OtherName,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Disk {
    pub(super) has_talos: bool,
    /// Unless it is the usual one.
    pub(super) talos: Option<&'static str>,
    pub(super) config: Option<&'static Setup>,
    pub(super) etcd_data: bool,
    pub(super) kubelet_certificate: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Boot {
    pub(super) id: u32,
    pub(super) from_disk: bool,
    pub(super) config: Option<&'static Setup>,
    pub(super) talos: &'static str,
    /// The config whose Kubernetes runs.
    pub(super) running: Option<&'static Setup>,
    pub(super) trial_ends: Option<Time>,
    /// A worker has none until a control plane signs it.
    pub(super) api_certificate: bool,
    /// It has accepted Bootstrap.
    pub(super) asked: bool,
    /// That was with a snapshot.
    pub(super) recovers: bool,
    pub(super) has_left: bool,
    pub(super) etcd: bool,
    pub(super) api_server: bool,
    pub(super) kubelet: bool,
    /// The boot sequence is through.
    pub(super) finished: bool,
    /// When an installer last wrote the other slot of its disk.
    pub(super) installed_at: Option<Time>,
    pub(super) lag: Lag,
    /// When the next thing that it does by itself is done.
    pub(super) chore_due: Option<Time>,
}

#[derive(Clone, Default)]
pub(super) struct Machine {
    pub(super) serial: usize,
    pub(super) owner: Owner,
    /// Its address while it has no config.
    pub(super) lease: Address,
    /// The address of a second link, which no config touches.
    pub(super) second: Option<Address>,
    pub(super) phase: Phase,
    pub(super) phase_ends: Option<Time>,
    pub(super) disk: Disk,
    pub(super) boot: Boot,
    /// Until when ichor cannot reach it. Other nodes can.
    pub(super) cut_off_until: Time,
    pub(super) boots_iso: bool,
    pub(super) mounts_slowly: bool,
}

impl Machine {
    pub(super) fn hardware(&self) -> &'static Arc<Hardware> {
        hardware(self.serial, self.boot.from_disk)
    }

    /// When it next changes by itself.
    pub(super) fn due(&self) -> Option<Time> {
        match (self.phase_ends.or(self.boot.chore_due), self.boot.trial_ends) {
            (Some(one), Some(other)) => Some(one.min(other)),
            (one, other) => one.or(other),
        }
    }

    pub(super) fn is_blank(&self) -> bool {
        matches!(self.phase, Phase::Maintenance | Phase::Accepted)
    }

    pub(super) fn holds(&self, address: Address) -> bool {
        let first = match self.boot.config {
            Some(config) if !self.is_blank() => home(config.slot),
            _ => self.lease,
        };
        self.phase != Phase::Off && (first == address || self.second == Some(address))
    }

    pub(super) fn is_control_plane(&self) -> bool {
        self.boot.config.is_some_and(|config| is_control_plane(config.slot))
    }

    /// Whether a part of Kubernetes has yet to restart with its new config. kube-proxy's is not the node's to start.
    pub(super) fn is_reloading(&self) -> bool {
        self.phase == Phase::Up && (self.kubelet_is_outdated() || (0..3).any(|place| self.pod_is_outdated(place)))
    }

    pub(super) fn runs_etcd(&self) -> bool {
        self.phase == Phase::Up && self.boot.etcd
    }

    /// Whether it holds etcd's data, or is about to.
    pub(super) fn holds_cluster(&self) -> bool {
        self.owner == Owner::Us && (self.disk.etcd_data || (self.boot.asked && self.phase == Phase::Up))
    }
}
