//! How a plan words each step.

use std::fmt;

use ichor_talos_config::{Credential, Role, RotationPhase};

use super::{Action, Erase, Method, RotationTask};
use crate::upgrade::UpgradePath;

pub(crate) const API_IS_DOWN: &str = " (the Kubernetes API will be down during this step)";
const API_RESTARTS: &str = "; the Kubernetes API will be down briefly";

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outage = |interrupts_api: bool| if interrupts_api { API_IS_DOWN } else { "" };
        match self {
            Self::Configure { erase: Some(erase), .. } => write!(f, "configure and install, erasing {erase}"),
            Self::Configure { erase: None, .. } => f.write_str("configure (Talos is already on its disk)"),
            Self::Bootstrap { snapshot: Some(path), .. } => write!(f, "restore etcd from {}", path.display()),
            Self::Bootstrap { vouched: false, .. } => f.write_str("bootstrap etcd"),
            Self::Bootstrap { vouched: true, .. } => {
                f.write_str("bootstrap a new, empty etcd, as requested by --bootstrap")
            }
            Self::Update { method: Method::Live, interrupts_api: true, .. } => {
                write!(f, "update the config (no reboot){API_RESTARTS}")
            }
            Self::Update { method: Method::Live, .. } => f.write_str("update the config (no reboot)"),
            Self::Update { method: Method::Try, interrupts_api, .. } => {
                let outage = if *interrupts_api { API_RESTARTS } else { "" };
                write!(
                    f,
                    "update the config in try mode (no reboot; rolled back if the node loses connectivity){outage}"
                )
            }
            Self::Update { interrupts_api: true, .. } => {
                f.write_str("update the config and reboot (the Kubernetes API will be down during this step)")
            }
            Self::Update { .. } => f.write_str("update the config and reboot"),
            Self::Keep { .. } => f.write_str("confirm the new config"),
            Self::Addon(addon_action) => addon_action.fmt(f),
            Self::Provide(operation) => operation.fmt(f),
            Self::Reset => f.write_str("reset, wiping STATE and EPHEMERAL, and reboot into maintenance mode"),
            Self::Backup(path) => write!(f, "write an encrypted snapshot to {}", path.display()),
            Self::CopyDatabase { path, revision: Some(revision) } => {
                write!(f, "save etcd's newest database (revision {revision}), encrypted, to {}", path.display())
            }
            Self::CopyDatabase { path, .. } => write!(f, "save its etcd database, encrypted, to {}", path.display()),
            Self::Gates(gates) => {
                write!(f, "check the gates: {}", gates.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
            }
            Self::Drain { .. } => f.write_str("cordon and drain"),
            Self::Uncordon(_) | Self::ReturnToService(_) => f.write_str("uncordon"),
            Self::WipeSystemDisk => f.write_str("wipe its whole system disk, and reboot from the ISO or the network"),
            Self::Shutdown => f.write_str("shut down"),
            Self::Stage { .. } => f.write_str("stage the new trustd token for its next boot"),
            Self::Rotation { task, .. } => task.fmt(f),
            Self::RestartRestoredPods => RotationTask::RestartSystemPods(Credential::KubernetesCa).fmt(f),
            Self::RevokeTokens(_) => f.write_str("delete the Secrets of the old bootstrap tokens"),
            Self::Upgrade(upgrade) if upgrade.path == UpgradePath::InstallOnly => write!(f, "{upgrade}"),
            Self::Upgrade(upgrade) => write!(f, "{upgrade}, and reboot{}", outage(upgrade.interrupts_api)),
            Self::Reboot { into: Some(upgrade), interrupts_api, .. } => {
                write!(f, "reboot into Talos {}{}", upgrade.to, outage(*interrupts_api))
            }
            Self::Reboot { interrupts_api, .. } => write!(f, "reboot{}", outage(*interrupts_api)),
            Self::Component { skew, interrupts_api, .. } => {
                let outage = if *interrupts_api { API_RESTARTS } else { "" };
                let verb = if skew.wants < skew.runs { "downgrade" } else { "upgrade" };
                write!(f, "{verb} {} from {} to {} (no reboot){outage}", skew.component.name(), skew.runs, skew.wants)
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
            Self::WipeEtcd => f.write_str("wipe EPHEMERAL (etcd's data and everything else under /var), and reboot"),
        }
    }
}

impl fmt::Display for Erase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drive(drive) => drive.fmt(f),
            Self::Unverified(selector) => write!(f, "whichever disk Talos selects for {selector}"),
        }
    }
}

impl fmt::Display for RotationTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CheckTalosApi(phase, role) => {
                let nodes = if *role == Role::Worker { "worker" } else { "control plane node" };
                let does = match phase {
                    RotationPhase::Old => "can be reached directly",
                    RotationPhase::Accepting => "accepts a client of the new Talos CA",
                    RotationPhase::Issuing | RotationPhase::New => "has a certificate from the new Talos CA",
                };
                write!(f, "check that each {nodes} {does}")
            }
            Self::CheckBootstrapToken => f.write_str("check that a kubelet can join with the bootstrap token"),
            Self::RestartSystemPods(_) => f.write_str("restart the CNI, kube-proxy and CoreDNS"),
            Self::RewriteSecrets => f.write_str("rewrite every Secret with the new key"),
            Self::CheckRefused(Credential::TalosCa) => f.write_str("check that an old talosconfig is refused"),
            Self::CheckRefused(Credential::KubernetesCa) => f.write_str("check that an old kubeconfig is refused"),
            Self::CheckRefused(Credential::Tokens) => f.write_str("check that the old bootstrap token is refused"),
            Self::CheckRefused(Credential::ServiceAccount) => {
                f.write_str("check that a token signed with the old key is refused")
            }
            Self::CheckRefused(Credential::Secretbox) => f.write_str("check that no Secret needs the old key"),
        }
    }
}
