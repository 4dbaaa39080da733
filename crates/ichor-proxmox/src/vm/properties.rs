//! Property strings, such as `virtio=BC:24:11:00:00:01,bridge=vmbr0`.

use std::fmt;

use super::{is_drive, is_on};

/// The options that hold properties, each with the name of the property that may go without its name.
const STRUCTURED: [(&str, &str); 20] = [
    ("agent", "enabled"),
    ("amd-sev", "type"),
    ("audio", ""),
    ("boot", "legacy"),
    ("cpu", "cputype"),
    ("hostpci", "host"),
    ("intel-tdx", "type"),
    ("ipconfig", ""),
    ("ivshmem", ""),
    ("machine", "type"),
    ("memory", "current"),
    ("net", "model"),
    ("rng", "source"),
    ("smbios", ""),
    ("spice_enhancements", ""),
    ("startup", "order"),
    ("usb", "host"),
    ("vga", "type"),
    ("virtiofs", "dirid"),
    ("watchdog", "model"),
];
const NIC_MODELS: [&str; 6] = ["virtio", "e1000", "i825", "ne2k", "rtl8139", "vmxnet3"];

/// An option's name without its index, such as `net` for `net0`.
pub(crate) fn family(key: &str) -> &str {
    key.trim_end_matches(|character: char| character.is_ascii_digit())
}

/// An option's value. Proxmox reorders and respells what it is sent, so values are compared in this form.
#[derive(Clone, Debug, Default)]
pub(crate) struct Properties(Vec<(String, String)>);

impl Properties {
    /// An option that has no properties is one unnamed value.
    pub(crate) fn parse(key: &str, text: &str) -> Self {
        let mut properties = Self::default();
        let main = STRUCTURED.iter().find(|(name, _)| *name == family(key)).map(|(_, main)| *main);
        let Some(main) = main.or(is_drive(key).then_some("file")) else {
            properties.set("", text);
            return properties;
        };
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            match part.split_once('=').unwrap_or(("", part)) {
                (model, mac) if family(key) == "net" && NIC_MODELS.iter().any(|start| model.starts_with(start)) => {
                    properties.set("", model);
                    properties.set("macaddr", mac);
                }
                (name, value) if name == main || (is_drive(key) && name == "volume") => properties.set("", value),
                (name, value) => properties.set(name, value),
            }
        }
        properties
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// The property that needs no name: a disk's volume, a CPU's type, and so on.
    pub(crate) fn main(&self) -> Option<&str> {
        self.get("")
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) {
        match self.0.iter_mut().find(|(own, _)| own == name) {
            Some((_, own)) => value.clone_into(own),
            None => self.0.insert(if name.is_empty() { 0 } else { self.0.len() }, (name.to_owned(), value.to_owned())),
        }
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.0.retain(|(own, _)| own != name);
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, value)| self.set(name, value));
    }

    /// Whether both have the same properties, in whatever order and spelling.
    pub(crate) fn means_the_same_as(&self, other: &Self) -> bool {
        let is_off = |value: &str| ["0", "off", "no", "false"].iter().any(|word| value.eq_ignore_ascii_case(word));
        let agrees = |name: &str| match (self.get(name), other.get(name)) {
            (Some(a), Some(b)) => a.eq_ignore_ascii_case(b) || (is_on(a) && is_on(b)) || (is_off(a) && is_off(b)),
            _ => false,
        };
        self.names().chain(other.names()).all(agrees)
    }
}

impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_nic = self.main().is_some() && self.get("macaddr").is_some();
        let mut parts = Vec::new();
        for (name, value) in &self.0 {
            match (name.as_str(), self.get("macaddr")) {
                ("", Some(mac)) => parts.push(format!("{value}={mac}")),
                ("", None) => parts.push(value.clone()),
                ("macaddr", _) if is_nic => {}
                _ => parts.push(format!("{name}={value}")),
            }
        }
        f.write_str(&parts.join(","))
    }
}
