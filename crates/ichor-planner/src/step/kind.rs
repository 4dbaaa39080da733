//! An action without its arguments. A step of the same kind as its subject's last one is a retry of that.

use ichor_talos_config::Credential;

use super::{Action, RotationTask};
use crate::upgrade::Component;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActionKind {
    Configure,
    Bootstrap,
    Restore,
    Update,
    Keep,
    Reset,
    /// With the name of what is done to the add-on.
    Addon(&'static str),
    /// With the provider's name for the operation.
    Provide(&'static str),
    Backup,
    CopyDatabase,
    Gates,
    Drain,
    Uncordon,
    Pull,
    Upgrade,
    Reboot,
    Component(Component),
    SyncManifests,
    ReleaseVip,
    LeaveEtcd,
    RemoveMember,
    DeleteNode,
    WipeEtcd,
    WipeSystemDisk,
    Shutdown,
    Stage,
    Rotation(RotationTask),
    RevokeTokens,
}

impl Action {
    pub fn kind(&self) -> ActionKind {
        match self {
            Self::Configure { .. } => ActionKind::Configure,
            Self::Bootstrap { snapshot: None, .. } => ActionKind::Bootstrap,
            Self::Bootstrap { snapshot: Some(_), .. } => ActionKind::Restore,
            Self::Update { .. } => ActionKind::Update,
            Self::Keep { .. } => ActionKind::Keep,
            Self::Reset => ActionKind::Reset,
            Self::Addon(addon_action) => ActionKind::Addon(addon_action.name()),
            Self::Provide(operation) => ActionKind::Provide(operation.name()),
            Self::Backup(_) => ActionKind::Backup,
            Self::CopyDatabase { .. } => ActionKind::CopyDatabase,
            Self::Gates(_) => ActionKind::Gates,
            Self::Drain { .. } => ActionKind::Drain,
            Self::Uncordon(_) | Self::ReturnToService(_) => ActionKind::Uncordon,
            Self::WipeSystemDisk => ActionKind::WipeSystemDisk,
            Self::Shutdown => ActionKind::Shutdown,
            Self::Stage { .. } => ActionKind::Stage,
            Self::Rotation { task, .. } => ActionKind::Rotation(*task),
            Self::RestartRestoredPods => {
                ActionKind::Rotation(RotationTask::RestartSystemPods(Credential::KubernetesCa))
            }
            Self::RevokeTokens(_) => ActionKind::RevokeTokens,
            Self::Pull(_) => ActionKind::Pull,
            Self::Upgrade(_) => ActionKind::Upgrade,
            Self::Reboot { .. } => ActionKind::Reboot,
            Self::Component { skew, .. } => ActionKind::Component(skew.component),
            Self::SyncManifests | Self::SyncEditedManifests | Self::SyncReplacedManifests { .. } => {
                ActionKind::SyncManifests
            }
            Self::ReleaseVip { .. } => ActionKind::ReleaseVip,
            Self::LeaveEtcd(_) => ActionKind::LeaveEtcd,
            Self::RemoveMember { .. } => ActionKind::RemoveMember,
            Self::DeleteNode(_) => ActionKind::DeleteNode,
            Self::WipeEtcd => ActionKind::WipeEtcd,
        }
    }

    /// The `action` in `--json`, which scripts rely on.
    pub fn name(&self) -> &'static str {
        match self.kind() {
            ActionKind::Configure => "configure",
            ActionKind::Bootstrap => "bootstrap",
            ActionKind::Restore => "restore",
            ActionKind::Update => "update",
            ActionKind::Keep => "keep",
            ActionKind::Reset => "reset",
            ActionKind::Backup => "backup",
            ActionKind::CopyDatabase => "copy-database",
            ActionKind::Gates => "check-gates",
            ActionKind::Drain => "drain",
            ActionKind::Uncordon => "uncordon",
            ActionKind::Pull => "pull-images",
            ActionKind::Upgrade => "upgrade",
            ActionKind::Reboot => "reboot",
            ActionKind::SyncManifests => "sync-manifests",
            ActionKind::ReleaseVip => "release-vip",
            ActionKind::LeaveEtcd => "leave-etcd",
            ActionKind::RemoveMember => "remove-member",
            ActionKind::DeleteNode => "delete-node",
            ActionKind::WipeEtcd => "wipe-etcd",
            ActionKind::WipeSystemDisk => "wipe-system-disk",
            ActionKind::Shutdown => "shutdown",
            ActionKind::Stage => "stage",
            ActionKind::RevokeTokens => "revoke-tokens",
            ActionKind::Rotation(RotationTask::CheckTalosApi(..)) => "check-talos-api",
            ActionKind::Rotation(RotationTask::CheckBootstrapToken) => "check-bootstrap-token",
            ActionKind::Rotation(RotationTask::RestartSystemPods(_)) => "restart-system-pods",
            ActionKind::Rotation(RotationTask::RewriteSecrets) => "rewrite-secrets",
            ActionKind::Rotation(RotationTask::CheckRefused(_)) => "check-refused",
            ActionKind::Component(component) => component.step_name(),
            ActionKind::Addon(name) | ActionKind::Provide(name) => name,
        }
    }
}
