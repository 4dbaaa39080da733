//! Changes to volumes that exist already.
//!
//! Talos accepts any such change and leaves an open volume alone. It encrypts, places and formats only a new one, and
//! at the next boot it fails to open a volume that is not as its config says.

use ichor_yaml::Node;

use super::fixed::{Fixed, FixedSetting};
use super::impact::Impact;
use crate::view::{is_true, kind};
use crate::{ByteSize, Config, Disk, DiskSelector};

const DEFAULT_CIPHER: &str = "aes-xts-plain64";

/// The status that a running node reports for one volume.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeStatus {
    /// Such as `EPHEMERAL`, or `u-data` for the user volume `data`.
    pub id: String,
    pub phase: VolumePhase,
    pub is_encrypted: bool,
    /// The slot of the key that unlocked the volume.
    pub key_slot: Option<i128>,
    /// Whether a key in the config could not be added to the volume.
    pub lacks_a_key: bool,
    pub size: u64,
    pub disk: Option<Disk>,
    pub is_on_system_disk: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VolumePhase {
    /// The volume is still being located or opened, so nothing else is known about it.
    #[default]
    Pending,
    Ready,
    Failed,
}

/// One volume, as one config has it.
struct Volume<'a> {
    id: String,
    /// The name, in a form that is safe to show.
    name: String,
    /// STATE and EPHEMERAL exist even without a document.
    document: Option<&'a Node>,
    encryption: Option<&'a Node>,
}

impl<'a> Volume<'a> {
    fn at(&self, path: &str) -> Option<&'a Node> {
        self.document?.at(path)
    }

    fn text(&self, path: &str) -> Option<&'a str> {
        self.at(path)?.as_str().filter(|text| !text.is_empty())
    }

    fn max_size(&self) -> Option<&'a str> {
        self.text("provisioning.maxSize").filter(|size| *size != "0")
    }

    fn grows(&self) -> bool {
        self.at("provisioning.grow").and_then(Node::as_bool).unwrap_or(self.id == "EPHEMERAL")
    }

    fn keys(&self) -> Vec<Key<'a>> {
        self.encryption.map_or(&[][..], |encryption| encryption.items_at("keys")).iter().map(Key::read).collect()
    }
}

/// Everything that decides whether a key in the config unlocks its slot.
#[derive(PartialEq)]
struct Key<'a> {
    slot: i128,
    kind: &'static str,
    /// The passphrase, or the KMS's endpoint.
    source: Option<&'a str>,
    pcrs: Vec<i128>,
    is_locked_to_state: bool,
}

impl<'a> Key<'a> {
    fn read(key: &'a Node) -> Self {
        let kinds = ["static", "nodeID", "kms", "tpm"];
        let pcrs = key.at("tpm.options.pcrs").and_then(Node::as_list);
        Self {
            slot: key.get("slot").and_then(Node::as_int).unwrap_or(0),
            kind: kinds.into_iter().find(|kind| key.get(kind).is_some_and(|it| !it.is_null())).unwrap_or("none"),
            source: key.str_at("static.passphrase").or_else(|| key.str_at("kms.endpoint")),
            pcrs: pcrs.map_or(vec![7], |pcrs| pcrs.iter().filter_map(Node::as_int).collect()),
            is_locked_to_state: is_true(key, "lockToState"),
        }
    }
}

fn volumes(config: &Config) -> Vec<Volume<'_>> {
    let mut volumes = Vec::new();
    for name in ["STATE", "EPHEMERAL"] {
        let document = config.of_kind("VolumeConfig").find(|document| document.str_at("name") == Some(name));
        let in_main = config.at(&format!("machine.systemDiskEncryption.{}", name.to_lowercase()));
        let encryption = encryption_in(document).or(in_main.filter(|it| it.as_map().is_some()));
        volumes.push(Volume { id: name.to_owned(), name: name.to_owned(), document, encryption });
    }
    for document in config.documents() {
        let Some(name) = document.get("name") else { continue };
        let prefix = match kind(document) {
            "VolumeConfig" if !matches!(name.spelling(), "STATE" | "EPHEMERAL") => "",
            "UserVolumeConfig" => "u-",
            "RawVolumeConfig" => "r-",
            "SwapVolumeConfig" => "s-",
            "LVMLogicalVolumeConfig" => "lvm/",
            "RAIDArrayConfig" => "raid/",
            _ => continue,
        };
        let (id, name) = (format!("{prefix}{}", name.spelling()), name.shown().into_owned());
        volumes.push(Volume { id, name, document: Some(document), encryption: encryption_in(Some(document)) });
    }
    volumes
}

fn encryption_in(document: Option<&Node>) -> Option<&Node> {
    document?.get("encryption").filter(|encryption| !encryption.items_at("keys").is_empty())
}

pub(super) fn assess(old: &Config, new: &Config, statuses: &[VolumeStatus], impact: &mut Impact) {
    let before = volumes(old);
    for new in volumes(new) {
        let Some(old) = before.iter().find(|old| old.id == new.id) else { continue };
        let status = statuses.iter().find(|status| status.id == new.id && status.phase != VolumePhase::Pending);
        // Talos keeps trying a failed volume with the latest config, so a change may be what fixes it.
        if status.is_some_and(|status| status.phase == VolumePhase::Failed) {
            continue;
        }
        let mut change = VolumeChange { old, new: &new, status, impact };
        change.assess_encryption();
        change.assess_layout();
        change.assess_disk();
        change.assess_size();
        change.assess_min_size();
    }
}

struct VolumeChange<'a> {
    old: &'a Volume<'a>,
    new: &'a Volume<'a>,
    status: Option<&'a VolumeStatus>,
    impact: &'a mut Impact,
}

impl VolumeChange<'_> {
    fn refuse(&mut self, setting: FixedSetting, old: impl Into<String>, new: impl Into<String>, cause: Option<&Node>) {
        let fixed = Fixed::new(setting, old, new, cause.or(self.new.document));
        self.impact.fixed.push(Fixed { volume: Some(self.new.name.clone()), ..fixed });
    }

    fn assess_encryption(&mut self) {
        let is_encrypted = self.status.map_or(self.old.encryption.is_some(), |status| status.is_encrypted);
        match (is_encrypted, self.old.encryption, self.new.encryption) {
            (false, _, Some(new)) => self.refuse(FixedSetting::Encryption, "off", "on", Some(new)),
            (true, _, None) => self.refuse(FixedSetting::Encryption, "on", "off", None),
            (true, Some(old), Some(new)) => {
                self.assess_cipher(old, new);
                self.assess_keys(new);
            }
            // If the old config did not match the actual volume, the change corrects it.
            (true, None, Some(_)) | (false, _, None) => {}
        }
    }

    fn assess_cipher(&mut self, old: &Node, new: &Node) {
        for (field, default) in [("cipher", DEFAULT_CIPHER), ("keySize", "0"), ("blockSize", "0")] {
            let [before, after] = [old, new].map(|it| it.str_at(field).filter(|it| !it.is_empty()).unwrap_or(default));
            if before != after {
                self.refuse(FixedSetting::Encryption, format!("{field} {before}"), after, Some(new));
            }
        }
        self.impact.needs_reboot |= old.items_at("options") != new.items_at("options")
            || is_true(old, "allowDiscards") != is_true(new, "allowDiscards");
    }

    fn assess_keys(&mut self, encryption: &Node) {
        let (before, after) = (self.old.keys(), self.new.keys());
        if before.len() == after.len() && before.iter().all(|key| after.contains(key)) {
            return;
        }
        // When a key could not be added, only the one that opened the volume is known to work.
        let only_working_slot = self.status.filter(|status| status.lacks_a_key).and_then(|status| status.key_slot);
        let mut working = before.iter().filter(|key| only_working_slot.is_none_or(|slot| slot == key.slot));
        if working.any(|key| after.contains(key)) {
            // Talos adds and removes keys only as it opens a volume. A later edit relies on that having happened.
            self.impact.needs_reboot = true;
            return;
        }
        let describe = |keys: &[Key<'_>]| {
            keys.iter().map(|key| format!("{} in slot {}", key.kind, key.slot)).collect::<Vec<_>>().join(" and ")
        };
        let (old, new) = (describe(&before), describe(&after));
        let new = if old == new { "a different value in that slot".to_owned() } else { new };
        self.refuse(FixedSetting::EncryptionKeys, old, new, Some(encryption));
    }

    fn assess_layout(&mut self) {
        for (path, default) in [
            ("volumeType", "partition"),
            ("filesystem.type", "xfs"),
            ("type", "linear"),
            ("mirrors", "the default"),
            ("stripes", "the default"),
            ("provisioning.volumeGroup", "none"),
            ("level", "the default"),
            ("metadata", "the default"),
        ] {
            let [old, new] = [self.old, self.new].map(|volume| volume.text(path).unwrap_or(default));
            if old != new {
                self.refuse(FixedSetting::VolumeLayout, format!("{path} {old}"), new, self.new.at(path));
            }
        }
        let has_quotas =
            |volume: &Volume<'_>| volume.document.is_some_and(|it| is_true(it, "filesystem.projectQuotaSupport"));
        self.impact.needs_reboot |= has_quotas(self.old) != has_quotas(self.new);
    }

    fn assess_disk(&mut self) {
        const SELECTOR: &str = "provisioning.diskSelector.match";
        let [old, new] = [self.old, self.new].map(|volume| volume.text(SELECTOR).unwrap_or("system_disk").trim());
        if old == new || self.status.is_some_and(|status| is_on_matching_disk(status, new)) {
            return;
        }
        let shown =
            |volume: &Volume<'_>| volume.at(SELECTOR).map_or("system_disk".into(), |it| it.shown().into_owned());
        self.refuse(FixedSetting::VolumeDisk, shown(self.old), shown(self.new), self.new.at(SELECTOR));
    }

    /// Talos reads the minimum size only when it creates a volume.
    fn assess_min_size(&mut self) {
        const MIN_SIZE: &str = "provisioning.minSize";
        let (old, Some(new)) = (self.old.text(MIN_SIZE), self.new.text(MIN_SIZE)) else { return };
        let bytes = |text: &str| text.parse().ok().map(ByteSize::bytes);
        let reported = self.status.map(|status| status.size).filter(|size| *size > 0);
        let size = reported.or(self.old.max_size().and_then(bytes)).or(old.and_then(bytes));
        if old == Some(new) || size.zip(bytes(new)).is_none_or(|(size, min)| size >= min) {
            return;
        }
        if self.new.grows() {
            self.impact.needs_reboot = true;
        } else {
            let old = format!("minSize {}", old.unwrap_or("none"));
            self.refuse(FixedSetting::VolumeLayout, old, new, self.new.at(MIN_SIZE));
        }
    }

    fn assess_size(&mut self) {
        let (old, new) = (self.old.max_size(), self.new.max_size());
        let disk_size = self.status.and_then(|status| status.disk.as_ref()).map(|disk| disk.size.bytes());
        let (old_bytes, new_bytes) = (max_bytes(old, disk_size), max_bytes(new, disk_size));
        if old == new || (old_bytes.is_some() && old_bytes == new_bytes) {
            self.impact.needs_reboot |= self.new.grows() && !self.old.grows();
            return;
        }
        let size = self.status.map(|status| status.size).filter(|size| *size > 0).or(old_bytes);
        let fits = new.is_none() || size.zip(new_bytes).is_some_and(|(size, max)| size <= max);
        let is_raised = new.is_none() || old_bytes.zip(new_bytes).is_some_and(|(old, new)| new > old);
        let [old, new] = [old, new].map(|size| size.unwrap_or("no limit"));
        let cause = self.new.at("provisioning.maxSize");
        let is_logical_volume = self.new.document.is_some_and(|it| kind(it) == "LVMLogicalVolumeConfig");
        if !fits {
            self.refuse(FixedSetting::VolumeSize, old, new, cause);
        } else if is_raised && self.new.grows() {
            // A partition grows only when it is opened.
            self.impact.needs_reboot = true;
        } else if is_raised && !is_logical_volume {
            self.refuse(FixedSetting::VolumeSize, old, new, cause);
        }
    }
}

fn is_on_matching_disk(status: &VolumeStatus, selector: &str) -> bool {
    // Expressions are evaluated as for an install, when no disk is the system disk yet.
    let selector = selector.replace("system_disk", if status.is_on_system_disk { "true" } else { "false" });
    status.disk.as_ref().and_then(|disk| DiskSelector::Cel(selector).matches(disk)) == Some(true)
}

/// `None` if the size is unknown, since a percentage or a negative size is relative to the disk.
fn max_bytes(max_size: Option<&str>, disk_size: Option<u64>) -> Option<u64> {
    let Some(text) = max_size else { return Some(u64::MAX) };
    if let Some(left_free) = text.strip_prefix('-') {
        return Some(disk_size?.saturating_sub(max_bytes(Some(left_free), disk_size)?));
    }
    match text.strip_suffix('%') {
        Some(percent) => (disk_size? / 100).checked_mul(percent.trim().parse().ok()?),
        None => text.parse().ok().map(ByteSize::bytes),
    }
}
