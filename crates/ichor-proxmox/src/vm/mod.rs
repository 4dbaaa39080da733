//! A VM's options: their syntax, what the spec asks for, and how to get from one to the other.

mod changes;
mod disks;
mod image;
mod mark;
mod properties;
#[cfg(test)]
mod tests;
mod wanted;

use std::collections::BTreeMap;

pub(crate) use changes::Changes;
pub(crate) use disks::{CDROM, DATA_SLOTS, Drive, SYSTEM_SERIAL, SYSTEM_SLOT, drives, is_drive, own_disk, why_kept};
pub(crate) use image::{Image, ImageVolume};
pub(crate) use mark::{Mark, cluster_tag, split_tags};
pub(crate) use properties::{Properties, family};
pub(crate) use wanted::Wanted;

/// A VM's options, as `qm config` prints them.
pub(crate) type Options = BTreeMap<String, String>;

/// One property of one option. The empty name stands for the property that needs no name.
pub(crate) fn property(options: &Options, key: &str, name: &str) -> Option<String> {
    Properties::parse(key, options.get(key)?).get(name).map(str::to_owned)
}

/// Proxmox has several words for true.
pub(crate) fn is_on(value: &str) -> bool {
    ["1", "on", "yes", "true"].iter().any(|word| value.eq_ignore_ascii_case(word))
}
