//! The keys that size a virtual machine, and the one that says what it boots.

use std::collections::BTreeMap;
use std::path::Path;

use ichor_talos_config::{ByteSize, Mac, Role};
use ichor_yaml::Node;
use url::Url;

use super::node::Member;
use super::{Shared, items, parsed};
use crate::rules::{INVALID_VALUE, TOO_LARGE, VM_TOO_SMALL};
use crate::variables::Scope;
use crate::vm::{Delivery, ImageLocation, Source, Vm, derived_uuid, digest, short_digest, vm_name_prefix};

const MIB: u64 = 1 << 20;
/// Anything less is a number whose unit was forgotten.
const SMALLEST: ByteSize = ByteSize::mib(16);
const LARGEST: ByteSize = ByteSize::gib(1 << 20);
const MOST_DATA_DISKS: usize = 16;
/// The maximum length of a virtio disk's serial number.
const LONGEST_SERIAL: usize = 20;

pub(super) fn read(
    member: &Member<'_>,
    shared: &Shared<'_>,
    setting: impl Fn(&'static str) -> Option<Node>,
    source: Option<Source>,
    patches: Vec<serde_json::Value>,
    scope: &Scope<'_>,
) -> Vm {
    let (cluster, node) = (shared.name, member.name.as_str());
    let (least_cpus, least_memory, usual_memory) = match member.role {
        Role::ControlPlane => (2, ByteSize::gib(2), ByteSize::gib(3)),
        Role::Worker => (1, ByteSize::gib(1), ByteSize::gib(2)),
    };
    let too_small = |key: &str, written: &Node, least: String| {
        let finding = VM_TOO_SMALL.finding(format!("Talos needs `{key}` of at least {least} on a {}", member.role));
        scope.add(finding.at(written, "").help("raise it, or remove it for the default"));
    };
    let sized = |key, least: ByteSize| {
        let written = setting(key)?;
        let size = size(&written, scope)?;
        if size < least {
            too_small(key, &written, least.to_string());
        }
        Some(size)
    };
    let cpus = setting("cpus").and_then(|written| {
        let count = parsed(&written)?;
        if count < least_cpus {
            too_small("cpus", &written, least_cpus.to_string());
        }
        Some(count)
    });
    // A locally administered MAC address, with 40 bits to distinguish the VMs on one host.
    let [a, b, c, d, e, ..] = digest(&["mac", cluster, node]);
    let prefix = vm_name_prefix(cluster);
    let boots_iso = source.as_ref().is_some_and(|source| source.is_iso);
    Vm {
        name: if node.starts_with(&prefix) { node.to_owned() } else { format!("{prefix}{node}") },
        uuid: (setting("uuid").as_ref().and_then(Node::as_str).map(str::to_ascii_lowercase))
            .unwrap_or_else(|| derived_uuid(&["machine", cluster, node])),
        mac: setting("link").as_ref().and_then(|link| parsed(link.get("mac")?)).unwrap_or(Mac([0x52, a, b, c, d, e])),
        cpus: cpus.unwrap_or(2),
        memory: sized("memory", least_memory).unwrap_or(usual_memory),
        disk: sized("disk", ByteSize::gib(10)).unwrap_or(ByteSize::gib(20)),
        data_disks: setting("dataDisks").map(|disks| data_disks(&disks, scope)).unwrap_or_default(),
        source,
        patches,
        hosts: items(setting("hosts").as_ref()).iter().filter_map(parsed).collect(),
        delivery: if boots_iso { Delivery::Api } else { shared.provider.capabilities().delivery },
    }
}

/// Rounded up, as QEMU would, so that what runs compares equal to what was asked for.
fn size(written: &Node, scope: &Scope<'_>) -> Option<ByteSize> {
    let size: ByteSize = parsed(written)?;
    if !(SMALLEST..=LARGEST).contains(&size) {
        let lacks_unit = written.shown().bytes().all(|byte| byte.is_ascii_digit());
        let is = if lacks_unit { "has no unit, so it counts bytes, and is" } else { "is" };
        let finding = INVALID_VALUE.finding(format!("`{}` {is} not between {SMALLEST} and {LARGEST}", written.shown()));
        scope.refuse(finding.at(written, "").help("write it with its unit, as in `4GiB`"));
        return None;
    }
    Some(ByteSize(size.bytes().next_multiple_of(MIB)))
}

fn data_disks(written: &Node, scope: &Scope<'_>) -> BTreeMap<String, ByteSize> {
    let disk = |(name, value): (&Node, &Node)| {
        let serial = name.as_str()?;
        let is_plain = serial.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_plain || !(1..=LONGEST_SERIAL).contains(&serial.len()) {
            let finding = INVALID_VALUE.finding(format!("`{}` cannot be a disk's serial number", name.shown()));
            scope.refuse(finding.at(name, "").help(format!("use up to {LONGEST_SERIAL} letters, digits, `-` and `_`")));
            return None;
        }
        Some((serial.to_owned(), size(value, scope)?))
    };
    let disks: BTreeMap<_, _> = written.entries().filter_map(disk).collect();
    if disks.len() > MOST_DATA_DISKS {
        let finding = TOO_LARGE.finding(format!("a machine has at most {MOST_DATA_DISKS} data disks"));
        scope.refuse(finding.at(written, "").help("use fewer and larger ones"));
    }
    disks
}

/// A missing file is not an error here, since it is needed only to create a VM.
pub(super) fn source(written: &Node, dir: &Path, scope: &Scope<'_>) -> Option<Source> {
    let text = written.as_str()?;
    let is_iso = |path: &str| {
        let path = path.to_ascii_lowercase();
        ["", ".gz", ".xz", ".zst"].iter().any(|packed| path.ends_with(&format!(".iso{packed}")))
    };
    let hidden = |shown: String| if written.secret { written.shown().into_owned() } else { shown };
    let path = match Url::parse(text).ok().filter(|_| text.contains("://")) {
        Some(url) if matches!(url.scheme(), "http" | "https") => {
            let shown = hidden(format!("{}{}", url.origin().ascii_serialization(), url.path()));
            return Some(Source::url(url.to_string(), shown, is_iso(url.path())));
        }
        Some(url) if url.scheme() == "file" => url.to_file_path().ok(),
        _ => (!text.is_empty() && !text.contains("://")).then(|| dir.join(text)),
    };
    let Some(path) = path else {
        let finding = INVALID_VALUE.finding("`image.source` is neither a file nor an http or https URL");
        scope
            .refuse(finding.at(written, "").help("name a disk image or an ISO, such as `images/nocloud-amd64.raw.xz`"));
        return None;
    };
    let whole = path.canonicalize().unwrap_or_else(|_| path.clone());
    let metadata = path.metadata().ok().filter(std::fs::Metadata::is_file);
    let changed = metadata.as_ref().and_then(|file| file.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok());
    let state = format!("{} {}", metadata.as_ref().map_or(0, |it| it.len()), changed.unwrap_or_default().as_nanos());
    Some(Source {
        id: short_digest(&[&whole.to_string_lossy(), &state]),
        is_iso: is_iso(text),
        shown: hidden(path.display().to_string()),
        location: ImageLocation::File { path: whole, exists: metadata.is_some() },
    })
}
