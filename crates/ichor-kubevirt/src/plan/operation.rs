//! What the host cluster can be asked to do.

use std::fmt;
use std::sync::Arc;

use ichor_planner::{Effect, ProviderOperation};
use ichor_talos_config::{ByteSize, Config};

use crate::config::Manifest;

/// Objects are applied or deleted in the order given, and never over an object of that name that lacks our labels.
#[derive(Clone, Debug)]
pub enum Operation {
    CreateNamespace {
        namespace: Manifest,
        place: String,
    },
    ApplyService {
        service: Manifest,
        is_new: bool,
    },
    ImportImage {
        image: Manifest,
        source: String,
    },
    /// The Secret, then the VirtualMachine.
    CreateMachine {
        secret: Manifest,
        machine: Manifest,
        config: Arc<Config>,
        /// Whether no disk is left of an earlier VM.
        is_blank: bool,
        summary: String,
    },
    /// A Secret with no config, once the node has saved its own; or one in place of a Secret that is gone.
    ApplySecret {
        secret: Manifest,
        is_new: bool,
    },
    /// Apply `machine`. Then delete `instance` and wait until that is gone, so that KubeVirt starts another.
    UpdateMachine {
        machine: Manifest,
        instance: Option<Manifest>,
        is_running: bool,
        summary: String,
    },
    /// Set the run strategy to `Halted`. KubeVirt starts a VM again whose guest has powered off by itself.
    StopMachine {
        machine: Manifest,
    },
    /// Raise the request of the claim behind a disk, so that the disk can grow to the size `to`.
    GrowDisk {
        claim: Manifest,
        to: ByteSize,
        request: ByteSize,
    },
    DeleteMachine {
        parts: Vec<Manifest>,
        /// The names of the DataVolumes that stay for the machine that replaces it. The VirtualMachine owns them, and
        /// is deleted in a way that leaves them.
        kept_disks: Vec<String>,
    },
    /// The Service, or an image.
    Delete {
        object: Manifest,
    },
}

impl ProviderOperation for Operation {
    fn effect(&self) -> Effect {
        match self {
            Self::CreateMachine { is_blank: true, .. } => Effect::Creates,
            Self::UpdateMachine { instance: Some(_), is_running: true, .. } => Effect::Restarts,
            Self::DeleteMachine { .. } => Effect::Deletes,
            _ => Effect::Harmless,
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::CreateNamespace { .. } => "create-namespace",
            Self::ApplyService { is_new: true, .. } => "create-service",
            Self::ApplyService { .. } => "update-service",
            Self::ImportImage { .. } => "load-image",
            Self::CreateMachine { .. } => "create",
            Self::ApplySecret { is_new: true, .. } => "create-secret",
            Self::ApplySecret { .. } => "erase-first-config",
            Self::UpdateMachine { instance: Some(_), .. } => "restart",
            Self::UpdateMachine { .. } => "update-vm",
            Self::StopMachine { .. } => "shutdown",
            Self::GrowDisk { .. } => "grow-disk",
            Self::DeleteMachine { .. } => "delete",
            Self::Delete { object } if object.kind() == "Service" => "delete-service",
            Self::Delete { .. } => "delete-image",
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreateNamespace { place, .. } => write!(f, "create {place}"),
            Self::ApplyService { service, is_new } => {
                let kind = service.text("/spec/type").unwrap_or_default();
                write!(f, "{} {} ({kind})", if *is_new { "create" } else { "update" }, service.name())
            }
            Self::ImportImage { source, .. } => write!(f, "import {source} into the host cluster"),
            Self::CreateMachine { summary, .. } => write!(f, "create the VM ({summary})"),
            Self::ApplySecret { is_new: true, .. } => f.write_str("recreate, as the VM cannot start without it"),
            Self::ApplySecret { .. } => {
                f.write_str("erase the initial config (the VM's cloud-init disk keeps its copy until the VM restarts)")
            }
            Self::UpdateMachine { instance: Some(_), summary, .. } => {
                write!(f, "change and restart the VM ({summary})")
            }
            Self::UpdateMachine { summary, .. } => write!(f, "change the VM ({summary})"),
            Self::DeleteMachine { kept_disks, .. } if !kept_disks.is_empty() => {
                f.write_str("delete the VM and its system disk, keeping its data disks")
            }
            Self::DeleteMachine { parts, .. } if parts.iter().any(|part| part.kind() == "VirtualMachine") => {
                f.write_str("delete the VM and its disks")
            }
            Self::DeleteMachine { .. } => f.write_str("delete what is left of the VM"),
            Self::StopMachine { .. } => f.write_str("shut down the VM"),
            Self::GrowDisk { to, .. } => write!(f, "grow to {to}"),
            Self::Delete { object } => write!(f, "delete {}", object.name()),
        }
    }
}
