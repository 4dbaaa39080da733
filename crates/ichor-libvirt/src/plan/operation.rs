//! What libvirt can be asked to do. Networks and domains are addressed by UUID, never by a name that another may have.

use std::fmt;
use std::sync::Arc;

use ichor_planner::{Effect, ProviderOperation};
use ichor_spec::Source;
use ichor_talos_config::{ByteSize, Config};

use super::hypervisor::Volume;
use crate::config::{Reservation, WholeImage};

/// Whatever is started is also set to start with the host.
#[derive(Clone, Debug)]
pub enum Operation {
    /// ichor's own storage pool. With `xml`, it is defined first.
    StartPool {
        xml: Option<String>,
        is_active: bool,
    },
    CreateNetwork {
        xml: String,
        uuid: String,
        subnets: String,
    },
    StartNetwork {
        uuid: String,
        is_active: bool,
    },
    Reserve {
        network: String,
        remove: Vec<Reservation>,
        add: Vec<Reservation>,
    },
    /// Download the image, and upload it over whatever an earlier attempt left.
    LoadImage {
        pool: String,
        source: Source,
    },
    /// Create the missing disks and cidata, then define the domain and start it.
    CreateMachine {
        uuid: String,
        xml: String,
        disks: Vec<NewDisk>,
        seed: Option<Seed>,
        summary: String,
    },
    StartMachine {
        uuid: String,
        power: super::Power,
    },
    /// Replace cidata with one that has no config, and note that in the domain.
    RetireSeed {
        uuid: String,
        seed: Seed,
    },
    /// Shut down if it runs, change, and start.
    Resize {
        uuid: String,
        is_running: bool,
        shape: Shape,
        summary: String,
    },
    /// With no `uuid`, only the VM's volumes are left.
    DeleteMachine {
        uuid: Option<String>,
        is_active: bool,
        volumes: Vec<Volume>,
        log: String,
        /// Its data disks are not among `volumes`, and stay for the machine that replaces it.
        keeps_data_disks: bool,
    },
    DeleteNetwork {
        uuid: String,
        is_active: bool,
    },
    /// The volumes are deleted in order.
    DeleteImage {
        volumes: Vec<Volume>,
    },
    DeletePool,
}

#[derive(Clone, Debug)]
pub struct NewDisk {
    pub pool: String,
    pub name: String,
    pub size: ByteSize,
    /// In the same pool.
    pub backing: Option<WholeImage>,
}

/// A cidata volume.
#[derive(Clone, Debug)]
pub struct Seed {
    pub pool: String,
    pub name: String,
    /// The size of the existing volume, all of which must be overwritten or deleted.
    pub existing: Option<ByteSize>,
    pub hostname: String,
    pub config: Option<Arc<Config>>,
}

/// The size that a domain is to have.
#[derive(Clone, Debug)]
pub struct Shape {
    pub cpus: u32,
    pub memory: ByteSize,
    pub grow: Vec<(Volume, ByteSize)>,
    pub create: Vec<NewDisk>,
    /// The XML of each disk to add.
    pub attach: Vec<String>,
}

impl ProviderOperation for Operation {
    fn effect(&self) -> Effect {
        match self {
            Self::CreateMachine { disks, .. } if disks.iter().any(NewDisk::is_system) => Effect::Creates,
            Self::Resize { is_running: true, .. } => Effect::Restarts,
            Self::DeleteMachine { .. } => Effect::Deletes,
            _ => Effect::Harmless,
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::StartPool { xml: Some(_), .. } => "create-pool",
            Self::StartPool { .. } => "start-pool",
            Self::CreateNetwork { .. } => "create-network",
            Self::StartNetwork { .. } => "start-network",
            Self::Reserve { .. } => "reserve-addresses",
            Self::LoadImage { .. } => "load-image",
            Self::CreateMachine { .. } => "create",
            Self::StartMachine { .. } => "start",
            Self::RetireSeed { .. } => "erase-first-config",
            Self::Resize { .. } => "resize",
            Self::DeleteMachine { .. } => "delete",
            Self::DeleteNetwork { .. } => "delete-network",
            Self::DeleteImage { .. } => "delete-image",
            Self::DeletePool => "delete-pool",
        }
    }
}

impl NewDisk {
    fn is_system(&self) -> bool {
        self.name.ends_with(".system.qcow2")
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WITH_THE_HOST: &str = "enable autostart";
        match self {
            Self::StartPool { xml: Some(_), .. } => write!(f, "create in {}", crate::config::OWN_POOL_FOLDER),
            Self::StartPool { is_active: true, .. }
            | Self::StartNetwork { is_active: true, .. }
            | Self::StartMachine { power: super::Power::Running, .. } => f.write_str(WITH_THE_HOST),
            Self::StartPool { .. } | Self::StartNetwork { .. } => f.write_str("start"),
            Self::CreateNetwork { subnets, .. } => write!(f, "create ({subnets})"),
            Self::Reserve { add, .. } => {
                let addresses: Vec<String> = add.iter().map(|it| it.address.to_string()).collect();
                write!(f, "reserve {}", addresses.join(", "))
            }
            Self::LoadImage { source, .. } => write!(f, "load {source}"),
            Self::CreateMachine { summary, .. } => write!(f, "create and start the VM ({summary})"),
            Self::StartMachine { power: super::Power::Paused, .. } => f.write_str("resume the VM"),
            Self::StartMachine { .. } => f.write_str("start the VM"),
            Self::RetireSeed { .. } => f.write_str("erase the initial config, which the node has now saved"),
            Self::Resize { is_running: true, summary, .. } => {
                write!(f, "shut down, resize and start the VM ({summary})")
            }
            Self::Resize { summary, .. } => write!(f, "resize and start the VM ({summary})"),
            Self::DeleteMachine { keeps_data_disks: true, .. } => {
                f.write_str("delete the VM and its system disk, keeping its data disks")
            }
            Self::DeleteMachine { uuid: Some(_), .. } => f.write_str("delete the VM and its disks"),
            Self::DeleteMachine { .. } => f.write_str("delete the VM's leftover disks"),
            Self::DeleteNetwork { .. } => f.write_str("delete"),
            Self::DeleteImage { .. } => f.write_str("delete, as no VM uses it"),
            Self::DeletePool => f.write_str("delete, as it is empty"),
        }
    }
}
