//! A VM's drives, and which of them ichor created.

use std::ops::RangeInclusive;

use ichor_talos_config::ByteSize;

use super::{Mark, Options, Properties, family, is_on};

/// On the VirtIO block bus, Talos sees the same device names and serial numbers as with every other provider.
pub(crate) const SYSTEM_SLOT: &str = "virtio0";
pub(crate) const SYSTEM_SERIAL: &str = "ichor-system";
pub(crate) const DATA_SLOTS: RangeInclusive<u8> = 1..=15;
/// The drive for an ISO.
pub(crate) const CDROM: &str = "ide0";

pub(crate) fn is_drive(key: &str) -> bool {
    key != family(key) && ["efidisk", "ide", "sata", "scsi", "tpmstate", "unused", "virtio"].contains(&family(key))
}

pub(crate) struct Drive<'a> {
    pub(crate) slot: &'a str,
    pub(crate) properties: Properties,
}

pub(crate) fn drives(options: &Options) -> impl Iterator<Item = Drive<'_>> {
    let drives = options.iter().filter(|(key, _)| is_drive(key));
    drives.map(|(slot, value)| Drive { slot, properties: Properties::parse(slot, value) })
}

/// The disk with this serial number, wherever it is attached. Of two, it is the one on the bus that ichor uses.
pub(crate) fn own_disk<'a>(options: &'a Options, serial: &str) -> Option<Drive<'a>> {
    drives(options).filter(|drive| drive.serial() == Some(serial)).min_by_key(|drive| family(drive.slot) != "virtio")
}

impl Drive<'_> {
    pub(crate) fn volume(&self) -> &str {
        self.properties.main().unwrap_or_default()
    }

    pub(crate) fn serial(&self) -> Option<&str> {
        self.properties.get("serial")
    }

    pub(crate) fn is_cloud_init(&self) -> bool {
        self.volume().ends_with("cloudinit") || self.volume().contains("-cloudinit.")
    }

    pub(crate) fn is_cdrom(&self) -> bool {
        self.properties.get("media") == Some("cdrom") || self.is_cloud_init()
    }

    /// The EFI variables, or the TPM's state.
    pub(crate) fn is_firmware(&self) -> bool {
        ["efidisk", "tpmstate"].contains(&family(self.slot))
    }

    pub(crate) fn size(&self) -> Option<ByteSize> {
        let text = self.properties.get("size")?;
        let has_unit = text.ends_with(['K', 'M', 'G', 'T']);
        if has_unit { format!("{text}iB").parse().ok() } else { text.parse().ok().map(ByteSize) }
    }

    pub(crate) fn is_created_by_ichor(&self, mark: &Mark) -> bool {
        self.serial().is_some_and(|serial| serial == SYSTEM_SERIAL || mark.disks.contains(serial))
    }

    /// Proxmox leaves a device of the host, and a volume that is named after another VMID, as a CSI driver's are.
    fn outlives(&self, vmid: u32) -> bool {
        let name = self.volume().rsplit(['/', ':']).next().unwrap_or_default();
        let folder = self.volume().split_once(':').and_then(|(_, path)| path.split_once('/')?.0.parse::<u32>().ok());
        let owner = name.strip_prefix("vm-").and_then(|rest| rest.split('-').next()?.parse::<u32>().ok());
        self.volume().starts_with('/') || (owner.is_some_and(|owner| owner != vmid) && folder != Some(vmid))
    }
}

/// Why the VM, or only its system disk, must not be deleted, and what the user can do about it.
pub(crate) fn why_kept(options: &Options, mark: &Mark, is_whole: bool) -> Option<(String, String)> {
    let vmid = mark.vmid;
    if let Some(lock) = options.get("lock") {
        let help = format!("wait for that job to end; if none runs, run `qm unlock {vmid}` on its host");
        return Some((format!("is locked ({lock})"), help));
    }
    if options.get("protection").is_some_and(|value| is_on(value)) {
        return Some(("is protected".to_owned(), format!("run `qm set {vmid} --protection 0` on its host")));
    }
    if !is_whole && options.contains_key("parent") {
        let help = format!("delete its snapshots, which `qm listsnapshot {vmid}` shows, with `qm delsnapshot`");
        return Some(("has a snapshot, which holds on to its system disk".to_owned(), help));
    }
    // A disk that was moved here from another node's VM still has the serial number that ichor gave it there.
    for drive in drives(options).filter(|drive| drive.is_created_by_ichor(mark)) {
        if let Some(other) = drives(options).find(|other| other.slot != drive.slot && other.serial() == drive.serial())
        {
            let reason = format!("has two disks with the same serial number, {} and {}", drive.slot, other.slot);
            return Some((reason, "move the one that ichor did not create to another VM, or delete it".to_owned()));
        }
    }
    let is_foreign = |drive: &Drive<'_>| !drive.is_cdrom() && !drive.is_firmware() && !drive.is_created_by_ichor(mark);
    let drive = drives(options).find(|drive| is_whole && is_foreign(drive) && !drive.outlives(vmid))?;
    let slot = drive.slot;
    Some((
        format!("has the disk {slot} ({}), which ichor did not create", drive.volume()),
        format!(
            "give that disk to another VM with `qm disk move {vmid} {slot} --target-vmid ID`, or delete it with `qm \
             disk unlink {vmid} --idlist {slot} --force`"
        ),
    ))
}
