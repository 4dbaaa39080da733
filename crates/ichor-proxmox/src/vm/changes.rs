//! What has to be sent to Proxmox for a VM to be as the spec asks. Settings that ichor never made are left alone.

use std::collections::BTreeSet;

use ichor_talos_config::ByteSize;

use super::{
    CDROM, DATA_SLOTS, ImageVolume, Mark, Options, Properties, SYSTEM_SERIAL, SYSTEM_SLOT, Wanted, drives, is_drive,
    is_on, own_disk, property, split_tags,
};

/// The options that matter to Proxmox alone, or only at the next start. All others take a restart of the VM.
const WITHOUT_RESTART: [&str; 8] =
    ["description", "name", "nameserver", "onboot", "protection", "searchdomain", "startup", "tags"];
/// The properties that follow from the spec's keys, and so go when their key does.
const FROM_KEYS: [(&str, &[&str]); 2] = [("net0", &["tag", "mtu"]), ("ipconfig0", &["ip", "gw", "ip6", "gw6"])];

#[derive(Clone, Debug, Default)]
pub(crate) struct Changes {
    pub(crate) set: Options,
    pub(crate) delete: Vec<String>,
    /// The slot of each disk that is too small, and its new size.
    pub(crate) grow: Vec<(String, ByteSize)>,
    /// The same, for people.
    pub(crate) summary: Vec<String>,
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.set.is_empty() && self.delete.is_empty() && self.grow.is_empty()
    }

    pub(crate) fn need_restart(&self) -> bool {
        let mut keys = self.set.keys().chain(&self.delete);
        !self.grow.is_empty() || keys.any(|key| !WITHOUT_RESTART.contains(&key.as_str()))
    }
}

impl Wanted {
    /// The changes from `actual`. With `image`, the VM gets a new system disk, and is not ready to start until the
    /// changes have been made once more without one.
    pub(crate) fn changes(&self, actual: &Options, mark: Option<&Mark>, image: Option<&ImageVolume>) -> Changes {
        let mut changes = Changes::default();
        let mut result = actual.clone();
        if let Some(image) = image {
            result.extend(self.boot_drives(actual, image));
        }
        let mut created = mark.map(|mark| mark.disks.clone()).unwrap_or_default();
        self.size_disks(&mut result, &mut created, &mut changes);
        self.apply_options(&mut result, mark, image.is_some());
        if image.is_some() {
            // Until its disk has grown, the VM must not start with its host.
            result.insert("onboot".to_owned(), "0".to_owned());
        } else if self.patched.contains_key("tags") || mark.is_some_and(|mark| mark.patched.contains_key("tags")) {
            let tags = self.tags(actual, mark);
            if split_tags(&tags).ne(tags_of(actual)) {
                result.insert("tags".to_owned(), tags);
            }
        }

        for (key, value) in &result {
            let old = actual.get(key);
            if old.is_some_and(|old| Properties::parse(key, old).means_the_same_as(&Properties::parse(key, value))) {
                continue;
            }
            changes.set.insert(key.clone(), value.clone());
            match old {
                Some(old) if key == "memory" => changes.summary.push(format!("memory from {old} to {value} MiB")),
                Some(old) => changes.summary.push(format!("{key} from {old} to {value}")),
                None if is_drive(key) => {}
                None => changes.summary.push(format!("{key} {value}")),
            }
        }
        for key in actual.keys().filter(|key| !result.contains_key(*key)) {
            changes.delete.push(key.clone());
            changes.summary.push(format!("no {key}"));
        }
        if let Some(old) = mark {
            let new = Mark { disks: created, patched: self.patched.clone(), new: image.is_some(), ..old.clone() };
            if Mark::of(actual).as_ref() != Some(&new) {
                changes.set.insert("description".to_owned(), new.in_notes_of(actual));
            }
        }
        changes
    }

    /// The VM's tags, with ichor's own and those of the patches.
    pub(crate) fn tags(&self, actual: &Options, mark: Option<&Mark>) -> String {
        let dropped = mark.map(|mark| tags_of(&mark.patched)).unwrap_or_default();
        let mut tags = &tags_of(actual) - &dropped;
        tags.extend(tags_of(&self.patched).into_iter().chain([self.cluster_tag.clone(), self.name.clone()]));
        Vec::from_iter(tags).join(";")
    }

    fn boot_drives(&self, actual: &Options, image: &ImageVolume) -> Options {
        let (storage, mut new) = (&self.storage, Options::new());
        let mut set = |key: &str, value: String| new.insert(key.to_owned(), value);
        if image.is_iso {
            set(SYSTEM_SLOT, self.new_disk(SYSTEM_SERIAL, self.disk));
            set(CDROM, format!("{},media=cdrom", image.id));
            set("boot", format!("order={SYSTEM_SLOT};{CDROM}"));
        } else {
            // An imported disk starts as large as its image.
            set(SYSTEM_SLOT, format!("{},import-from={}", self.new_disk(SYSTEM_SERIAL, ByteSize(0)), image.id));
            set("boot", format!("order={SYSTEM_SLOT}"));
        }
        if !drives(actual).any(|drive| drive.is_cloud_init()) {
            set("ide2", format!("{storage}:cloudinit"));
        }
        // Firmware with no keys lets Talos enrol its own.
        if self.options["bios"] == "ovmf" && !actual.contains_key("efidisk0") {
            set("efidisk0", format!("{storage}:1,efitype=4m,pre-enrolled-keys=0"));
        }
        if self.has_tpm && !actual.contains_key("tpmstate0") {
            set("tpmstate0", format!("{storage}:1,version=v2.0"));
        }
        new
    }

    fn new_disk(&self, serial: &str, size: ByteSize) -> String {
        // Proxmox takes GiB. A whole number of MiB has an exact decimal form.
        let gib = (size.bytes() >> 20) as f64 / 1024.0;
        format!("{}:{gib},discard=on,serial={serial}", self.storage)
    }

    fn size_disks(&self, options: &mut Options, created: &mut BTreeSet<String>, changes: &mut Changes) {
        for (serial, size) in self.disks() {
            let label = if serial == SYSTEM_SERIAL { "disk".to_owned() } else { format!("disk {serial}") };
            if let Some(drive) = own_disk(options, serial) {
                if let Some(old) = drive.size().filter(|old| *old < size) {
                    changes.grow.push((drive.slot.to_owned(), size));
                    changes.summary.push(format!("{label} from {old} to {size}"));
                }
                continue;
            }
            let slot = DATA_SLOTS.map(|index| format!("virtio{index}")).find(|slot| !options.contains_key(slot));
            if let Some(slot) = slot.filter(|_| serial != SYSTEM_SERIAL) {
                options.insert(slot, self.new_disk(serial, size));
                created.insert(serial.to_owned());
                changes.summary.push(format!("a new {label} of {size}"));
            }
        }
    }

    /// Each disk's serial number and size, the system disk first.
    pub(crate) fn disks(&self) -> impl Iterator<Item = (&str, ByteSize)> {
        let data = self.data_disks.iter().map(|(serial, size)| (serial.as_str(), *size));
        [(SYSTEM_SERIAL, self.disk)].into_iter().chain(data)
    }

    fn apply_options(&self, options: &mut Options, mark: Option<&Mark>, is_new: bool) {
        // Tags are set in a call of their own: with rights on a pool only, Proxmox 9 fails to create a tagged VM.
        let was_patched = mark.iter().flat_map(|mark| &mark.patched).filter(|(key, _)| *key != "tags");
        for (key, old) in was_patched {
            let Some(mut value) = options.get(key).map(|value| Properties::parse(key, value)) else { continue };
            if self.options.contains_key(key) || is_drive(key) {
                Properties::parse(key, old).names().for_each(|name| value.remove(name));
                options.insert(key.clone(), value.to_string());
            } else if key != "boot" {
                options.remove(key);
            }
        }
        for (key, wanted) in self.options.iter().filter(|(key, _)| *key != "tags") {
            let old = options.get(key).map(|value| Properties::parse(key, value));
            // The node may still run an image with the agent, which would hang without its channel.
            let has_agent = || property(options, key, "").is_some_and(|enabled| is_on(&enabled));
            let keeps_agent = key == "agent" && !is_new && !self.patched.contains_key(key) && has_agent();
            if keeps_agent || (is_drive(key) && old.is_none()) {
                continue;
            }
            let mut value = old.unwrap_or_default();
            for (_, names) in FROM_KEYS.iter().filter(|(own, _)| own == key) {
                names.iter().for_each(|name| value.remove(name));
            }
            value.merge(&Properties::parse(key, wanted));
            options.insert(key.clone(), value.to_string());
        }
    }
}

fn tags_of(options: &Options) -> BTreeSet<String> {
    options.get("tags").into_iter().flat_map(|tags| split_tags(tags)).collect()
}
