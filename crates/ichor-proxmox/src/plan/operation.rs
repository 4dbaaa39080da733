//! What Proxmox can be asked to do. Each operation reads its VM again, and checks the mark, before it changes it.

use std::fmt;
use std::sync::Arc;

use ichor_planner::{Effect, ProviderOperation};

use crate::vm::{Image, ImageVolume, Mark, Wanted};

/// One of the cluster's VMs, where it was last seen.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) host: String,
    pub(crate) mark: Mark,
}

#[derive(Clone, Debug)]
pub(crate) enum Operation {
    LoadImage {
        host: String,
        image: Image,
    },
    /// Creates the VM and starts it. If `target` has a VMID, that VM is left from a replaced node, and gets a new
    /// system disk.
    Create {
        target: Target,
        wanted: Arc<Wanted>,
        image: ImageVolume,
        summary: String,
    },
    /// Makes the VM's settings match, and leaves it running.
    Configure {
        target: Target,
        wanted: Arc<Wanted>,
        how: How,
        summary: String,
    },
    /// For a VM that high availability would start again.
    Stop(Target),
    /// Proxmox does not migrate a VM that has a local ISO.
    EjectIso(Target),
    /// Proxmox deletes a VM's disks with it, so the VM stays when its data disks are to.
    DeleteSystemDisk(Target),
    Delete(Target),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum How {
    Start,
    WhileRunning,
    Restart,
}

impl ProviderOperation for Operation {
    fn name(&self) -> &'static str {
        match self {
            Self::LoadImage { .. } => "load-image",
            Self::Create { .. } => "create",
            Self::Configure { how: How::Start, .. } => "start",
            Self::Configure { how: How::WhileRunning, .. } => "set-options",
            Self::Configure { how: How::Restart, .. } => "resize",
            Self::Stop(_) => "stop",
            Self::EjectIso(_) => "eject-iso",
            Self::DeleteSystemDisk(_) | Self::Delete(_) => "delete",
        }
    }

    fn effect(&self) -> Effect {
        match self {
            Self::Create { .. } => Effect::Creates,
            Self::Configure { how: How::Restart, .. } => Effect::Restarts,
            Self::DeleteSystemDisk(_) | Self::Delete(_) => Effect::Deletes,
            Self::LoadImage { .. } | Self::Configure { .. } | Self::Stop(_) | Self::EjectIso(_) => Effect::Harmless,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LoadImage { image, .. } => {
                let verb = if image.download().is_some() { "download" } else { "upload" };
                write!(f, "{verb} {} to the storage {}", image.source, image.storage)
            }
            Self::Create { target, summary, .. } if target.mark.vmid == 0 => {
                write!(f, "create and start the VM on {} ({summary})", target.host)
            }
            Self::Create { target, summary, .. } => {
                write!(f, "add a new system disk to {target}, and start it ({summary})")
            }
            Self::Configure { target, how, summary, .. } => {
                let summary = if summary.is_empty() { String::new() } else { format!(" ({summary})") };
                match how {
                    How::Start => write!(f, "start {target}{summary}"),
                    How::WhileRunning => write!(f, "set the options of {target}{summary}"),
                    How::Restart => write!(f, "shut down, change and start {target}{summary}"),
                }
            }
            Self::Stop(target) => write!(f, "shut down {target}"),
            Self::EjectIso(_) => f.write_str("eject the ISO, as Talos is installed"),
            Self::DeleteSystemDisk(target) => write!(f, "delete the system disk of {target}, keeping its data disks"),
            Self::Delete(target) => write!(f, "delete {target}, with its disks"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VM {} on {}", self.mark.vmid, self.host)
    }
}
