//! A node's disks, and what is on them.

use serde::Deserialize;

use crate::client::only;
use crate::error::optional;
use crate::proto::storage::{self, disk::DiskType};
use crate::{Client, Error, ResourceKind};

/// A block device, loop devices and optical drives included. Text that the hardware does not give is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Disk {
    /// The kernel's name, such as `sda`.
    #[serde(skip)]
    pub id: String,
    pub dev_path: String,
    /// In bytes.
    pub size: u64,
    pub model: String,
    pub serial: String,
    pub wwid: String,
    pub uuid: String,
    pub modalias: String,
    pub bus_path: String,
    /// `nvme`, `sata`, `virtio`, `usb`, `mmc` and so on. Before Talos 1.8 only `nvme`, `mmc` and `usb` can be detected.
    pub transport: String,
    pub rotational: bool,
    pub readonly: bool,
    pub cdrom: bool,
    /// Such as `/dev/disk/by-id/...`. Older versions give none.
    pub symlinks: Vec<String>,
}

/// What probing found on a disk or a partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct DiscoveredVolume {
    /// The kernel's name, such as `sda` or `sda1`.
    #[serde(skip)]
    pub id: String,
    /// The id of a partition's disk; empty for a whole disk.
    pub parent: String,
    /// `gpt`, `xfs`, `iso9660` and so on; empty if nothing was recognised.
    #[serde(rename = "name")]
    pub format: String,
    pub label: String,
    #[serde(alias = "partitionLabel")]
    pub partition_label: String,
    /// In bytes; zero for a partition that Talos has not examined.
    pub size: u64,
}

impl Client {
    /// Every block device.
    pub async fn disks(&self) -> Result<Vec<Disk>, Error> {
        match self.list_specs(ResourceKind::DISK).await {
            Ok(disks) => Ok(disks.into_iter().map(|(id, disk)| Disk { id, ..disk }).collect()),
            Err(Error::NotSupported(_)) => Ok(self.disks_by_rpc().await?.into_iter().map(from_rpc).collect()),
            Err(error) => Err(error),
        }
    }

    /// The device path of the disk that Talos is installed on.
    pub async fn system_disk(&self) -> Result<Option<String>, Error> {
        #[derive(Deserialize)]
        struct Spec {
            #[serde(rename = "devPath")]
            dev_path: String,
        }
        match optional(self.get_spec::<Spec>(ResourceKind::SYSTEM_DISK, "system-disk").await) {
            Ok(spec) => Ok(spec.map(|spec| spec.dev_path)),
            Err(Error::NotSupported(_)) => {
                Ok(self.disks_by_rpc().await?.into_iter().find(|disk| disk.system_disk).map(|disk| disk.device_name))
            }
            Err(error) => Err(error),
        }
    }

    /// An entry for each disk and partition, empty ones too. [`Error::NotSupported`] before Talos 1.7.
    pub async fn discovered_volumes(&self) -> Result<Vec<DiscoveredVolume>, Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Device {
            parent: String,
        }
        let (probed, devices) = futures::try_join!(
            self.list_specs(ResourceKind::DISCOVERED_VOLUME),
            self.list_specs::<Device>(ResourceKind::BLOCK_DEVICE)
        )?;
        let mut volumes: Vec<_> = probed.into_iter().map(|(id, volume)| DiscoveredVolume { id, ..volume }).collect();
        // Talos reads only GPT. A full disk with an MBR table looks blank to it, and only the kernel knows better.
        for (id, Device { parent }) in devices {
            if !parent.is_empty() && volumes.iter().all(|volume| volume.id != id) {
                volumes.push(DiscoveredVolume { id, parent, ..DiscoveredVolume::default() });
            }
        }
        Ok(volumes)
    }

    /// The labels of the partitions that hold data which is otherwise on EPHEMERAL, as Talos allows from 1.14.
    pub(crate) async fn partitions_beside_ephemeral(&self) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Spec {
            r#type: String,
        }
        let mut labels = Vec::new();
        for label in ["ETCD", "KUBELET", "CRI", "LOG"] {
            match self.get_spec::<Spec>(ResourceKind::VOLUME, label).await {
                Ok(spec) if spec.r#type == "partition" => labels.push(label.to_owned()),
                Ok(_) | Err(Error::NotFound(_) | Error::NotSupported(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(labels)
    }

    async fn disks_by_rpc(&self) -> Result<Vec<storage::Disk>, Error> {
        let reply: storage::DisksResponse = self.unary("/storage.StorageService/Disks", ()).await?;
        Ok(only(reply.messages)?.disks)
    }
}

fn from_rpc(disk: storage::Disk) -> Disk {
    let kind = disk.r#type();
    let id = disk.device_name.trim_start_matches("/dev/").to_owned();
    let transport = match kind {
        DiskType::Nvme => "nvme",
        DiskType::Sd => "mmc",
        _ if disk.bus_path.contains("/usb") => "usb",
        _ => "",
    };
    Disk {
        cdrom: kind == DiskType::Cd || id.starts_with("sr"),
        id,
        dev_path: disk.device_name,
        size: disk.size,
        model: disk.model,
        serial: disk.serial,
        wwid: disk.wwid,
        uuid: disk.uuid,
        modalias: disk.modalias,
        bus_path: disk.bus_path,
        transport: transport.into(),
        rotational: kind == DiskType::Hdd,
        readonly: disk.readonly,
        symlinks: Vec::new(),
    }
}
