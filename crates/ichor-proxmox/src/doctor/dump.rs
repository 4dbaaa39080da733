//! The output of `qm config`, or a VM's file under /etc/pve, alone or in pasted text.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ichor_doctor::files::VmDump;
use ichor_yaml::Source;

use super::settings;
use crate::vm::{Options, drives, family};

/// Options that other YAML seldom has. A run of `key: value` lines is a VM if it has enough of them.
const TYPICAL: [&str; 14] = [
    "boot", "cores", "efidisk", "ide", "meta", "net", "numa", "ostype", "sata", "scsi", "scsihw", "smbios", "virtio",
    "vmgenid",
];
const FEWEST_TYPICAL: usize = 4;

/// Consecutive `key: value` lines.
#[derive(Default)]
struct Block {
    options: Options,
    places: BTreeMap<String, Range<usize>>,
    /// What each line starts with, such as an indent or `> `.
    margin: String,
    /// Whether it follows a heading such as `[before-upgrade]`, and so is a snapshot or pending changes.
    is_section: bool,
}

/// Finds each VM in the text, and its faults.
pub fn read_vm_dumps(source: &Arc<Source>) -> Vec<VmDump> {
    let mut dumps = Vec::new();
    for Block { options, places, .. } in blocks(source.text()).into_iter().filter(is_vm) {
        let name = options.get("name").cloned().unwrap_or_else(|| "VM".to_owned());
        let first = places.values().min_by_key(|place| place.start);
        let faults = settings::faults(&options, "VMID").into_iter().chain(settings::size_faults(&options));
        let findings = faults.map(|(key, finding)| {
            let place = places.get(&key).or(first).map(|place| source.span(place.clone()));
            finding.at(place, "").object(name.as_str()).field(key)
        });
        dumps.push(VmDump { findings: findings.collect(), install_disks: settings::install_disks(&options), name });
    }
    dumps
}

fn is_vm(block: &Block) -> bool {
    let typical = block.options.keys().filter(|key| TYPICAL.contains(&family(key))).count();
    // A tool's own settings have such keys too, but no volume that Proxmox has named.
    let has_volume = drives(&block.options).any(|drive| drive.volume().contains(':'));
    let has_uuid = block.options.get("smbios1").is_some_and(|value| value.starts_with("uuid="));
    !block.is_section && typical >= FEWEST_TYPICAL && (has_uuid || (has_volume && block.margin.is_empty()))
}

fn blocks(text: &str) -> Vec<Block> {
    let (mut blocks, mut block, mut offset) = (Vec::new(), Block::default(), 0);
    for whole in text.split_inclusive('\n') {
        let line = whole.trim_start_matches([' ', '\t', '\u{a0}', '>']);
        let (margin, start) = (&whole[..whole.len() - line.len()], offset + whole.len() - line.len());
        let line = line.trim_end();
        offset += whole.len();
        // A forum may put an empty line after each, and a VM's file has its notes as comments.
        if line.is_empty() || (line.starts_with('#') && !line.contains("qm config")) {
            continue;
        }
        let is_key = |key: &str| {
            key.starts_with(|first: char| first.is_ascii_lowercase())
                && key.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte))
        };
        let is_entry =
            |(key, value): &(&str, &str)| is_key(key) && value.chars().next().is_none_or(char::is_whitespace);
        let entry = line.split_once(':').filter(is_entry);
        if entry.is_none_or(|(key, _)| block.options.contains_key(key)) {
            let is_section = line.starts_with('[') && line.ends_with(']') && !line.to_lowercase().contains("code");
            let next = Block { is_section: is_section && !block.options.is_empty(), ..Block::default() };
            blocks.extend(Some(std::mem::replace(&mut block, next)).filter(|ended| !ended.options.is_empty()));
        }
        // People add remarks and quotes when they paste a dump.
        let entry =
            entry.map(|(key, value)| (key, value.split(" #").next().unwrap_or_default().trim().trim_matches('"')));
        if let Some((key, value)) = entry.filter(|(_, value)| !value.is_empty()) {
            margin.clone_into(&mut block.margin);
            block.options.insert(key.to_owned(), value.to_owned());
            block.places.insert(key.to_owned(), start..start + line.len());
        }
    }
    blocks.push(block);
    blocks
}
