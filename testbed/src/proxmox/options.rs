//! A VM's options: who may set which, and how Proxmox spells them back.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::Value;

use super::Datacenter;
use super::request::{Refusal, Request};
use crate::host::guest::Image;

pub(super) type Options = BTreeMap<String, String>;

/// The parameters of a call that are not options of its VM.
const NOT_OPTIONS: [&str; 5] = ["vmid", "pool", "digest", "delete", "force"];

pub(super) fn sent_in(request: &Request) -> Options {
    request.parameters.clone().into_iter().filter(|(key, _)| !NOT_OPTIONS.contains(&key.as_str())).collect()
}

pub(super) fn family(key: &str) -> &str {
    key.trim_end_matches(|it: char| it.is_ascii_digit())
}

pub(super) fn is_drive(key: &str) -> bool {
    ["ide", "sata", "scsi", "virtio", "efidisk", "tpmstate", "unused"].contains(&family(key))
}

/// The volume of a drive.
pub(super) fn first(value: &str) -> &str {
    value.split(',').next().unwrap_or_default()
}

pub(super) fn property<'a>(value: &'a str, name: &str) -> Option<&'a str> {
    value.split(',').find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
}

/// In bytes.
pub(super) fn memory(options: &Options) -> u64 {
    options.get("memory").and_then(|mib| mib.parse::<u64>().ok()).unwrap_or(512) << 20
}

/// Some numbers come back as numbers, and others as strings.
pub(super) fn to_json(key: &str, value: &str) -> Value {
    let numbers = ["balloon", "cores", "numa", "onboot", "protection", "sockets", "template"];
    value.parse::<u64>().ok().filter(|_| numbers.contains(&key)).map_or(value.into(), Value::from)
}

fn matches(pattern: &str, text: &str) -> bool {
    Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(text))
}

/// The formats that the schemas only name.
pub(super) fn check_format(key: &str, value: &str) -> Result<(), Refusal> {
    let has_drive = |part: &str| is_drive(key) && value.contains(part);
    let problem = match family(key) {
        "name" if !matches(r"^[a-zA-Z0-9]([-a-zA-Z0-9.]*[a-zA-Z0-9])?$", value) => {
            "invalid format - value does not look like a valid DNS name\n".to_owned()
        }
        "net" if property(value, "virtio").is_some_and(|mac| !matches(r"(?i)^\w[02468ace](:\w\w){5}$", mac)) => {
            format!(
                "invalid format - format error\n{key}.macaddr: invalid format - value does not look like a valid unicast \
             MAC address\n\n"
            )
        }
        "tags" if !matches(r"(?i)^([a-z0-9_][-a-z0-9_+.]*[;, ]?)*$", value) => "invalid characters in tag".to_owned(),
        _ if has_drive("import-from=") && !first(value).ends_with(":0") => {
            "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>".to_owned()
        }
        _ if has_drive("import-from=") && has_drive(":iso/") => format!(
            "{} has wrong type 'iso' - needs to be 'images' or 'import'",
            property(value, "import-from").unwrap_or_default()
        ),
        _ if has_drive(":iso/") && !has_drive("media=cdrom") => {
            "explicit 'media=cdrom' is required for iso images".to_owned()
        }
        _ => return Ok(()),
    };
    Err(Refusal::parameter(key, problem))
}

/// `path` is the VM's, or its pool's while it is being created.
pub(super) fn authorize(dc: &Datacenter, request: &Request, path: &str, key: &str, value: &str) -> Result<(), Refusal> {
    let require = |path: &str, privilege: &str| dc.require(request, path, privilege);
    let privilege = match family(key) {
        "args" | "arch" | "hookscript" | "lock" => return Err(format!("only root can set '{key}' config").into()),
        "startup" => return require("/", "Sys.Modify"),
        "hostpci" => {
            let name =
                property(value, "mapping").ok_or(format!("only root can set '{key}' config for non-mapped devices"))?;
            require(&format!("/mapping/pci/{name}"), "Mapping.Use")?;
            "HWType"
        }
        "net" => {
            let vlan = property(value, "tag").map(|tag| format!("/{tag}")).unwrap_or_default();
            if let Some(bridge) = property(value, "bridge") {
                require(&format!("/sdn/zones/localnetwork/{bridge}{vlan}"), "SDN.Use")?;
            }
            "Network"
        }
        _ if is_drive(key) && (value.starts_with('/') || value.contains("import-from=/")) => {
            return Err("Only root can pass arbitrary filesystem paths.".to_owned().into());
        }
        _ if is_drive(key) && value.contains("media=cdrom") => "CDROM",
        _ if is_drive(key) => {
            if let Some((storage, _)) = value.split_once(':') {
                require(&format!("/storage/{storage}"), "Datastore.AllocateSpace")?;
            }
            "Disk"
        }
        "boot" => "Disk",
        "cores" | "cpu" | "numa" | "sockets" => "CPU",
        "balloon" | "memory" => "Memory",
        "ipconfig" | "nameserver" | "searchdomain" => "Network",
        "machine" | "rng" | "scsihw" | "serial" | "smbios" | "vga" => "HWType",
        _ => "Options",
    };
    require(path, &format!("VM.Config.{privilege}"))
}

/// The value as it is stored. New disks are allocated here.
pub(super) fn store(dc: &mut Datacenter, host: &str, id: u32, key: &str, value: &str) -> Result<String, String> {
    Ok(match family(key) {
        "tags" => {
            let mut tags: Vec<String> = value.split([';', ',', ' ']).map(str::to_lowercase).collect();
            tags.sort();
            tags.dedup();
            tags.join(";")
        }
        "net" if first(value) == "virtio" => {
            value.replacen("virtio", &format!("virtio=BC:24:11:00:00:{:02X}", dc.unique_number() as u8), 1)
        }
        _ if is_drive(key) && first(value) != "none" => {
            let volume = allocate(dc, host, id, key, value)?;
            let size = dc.volume(host, &volume).ok_or(format!("volume '{volume}' does not exist"))?.size;
            let is_cloud_init = volume.contains("cloudinit");
            with_size(
                value,
                &volume,
                if is_cloud_init { "media=cdrom".into() } else { format!("size={}", spell(size)) },
            )
        }
        _ => value.to_owned(),
    })
}

/// The drive with this volume and this property, and with its properties in order.
pub(super) fn with_size(drive: &str, volume: &str, size: String) -> String {
    let is_kept = |part: &&str| !part.starts_with("size=") && !part.starts_with("import-from=") && **part != size;
    let mut parts: Vec<&str> = drive.split(',').skip(1).filter(is_kept).chain([size.as_str()]).collect();
    parts.sort_unstable();
    format!("{volume},{}", parts.join(","))
}

pub(super) fn spell(size: u64) -> String {
    let unit =
        [(40, "T"), (30, "G"), (20, "M"), (10, "K")].into_iter().find(|(bits, _)| size.trailing_zeros() >= *bits);
    unit.map_or(size.to_string(), |(bits, unit)| format!("{}{unit}", size >> bits))
}

fn allocate(dc: &mut Datacenter, host: &str, id: u32, key: &str, value: &str) -> Result<String, String> {
    let (storage, wanted) = first(value).split_once(':').ok_or(format!("unable to parse volume ID '{value}'"))?;
    let source = property(value, "import-from").map(|source| {
        dc.volume(host, source).cloned().ok_or(format!("failed to stat '{}'", super::storage::path_of(source)))
    });
    let (size, image) = match (source.transpose()?, wanted.parse::<f64>()) {
        (Some(source), _) if source.size == 0 => return Err("could not parse the image's header".to_owned()),
        (Some(source), _) => {
            (source.image.as_deref().and_then(Image::at).map_or(64 << 20, |image| image.size()), source.image)
        }
        (None, _) if wanted == "cloudinit" => (4 << 20, None),
        (None, Ok(_)) if key == "efidisk0" => (528 << 10, None),
        (None, Ok(_)) if key == "tpmstate0" => (4 << 20, None),
        (None, Ok(gib)) => ((gib * f64::from(1 << 30)) as u64, None),
        (None, Err(_)) => return Ok(first(value).to_owned()),
    };
    let is_folder = dc.storage_for(storage, "images")?.kind == "dir";
    let is_taken =
        |name: &String| dc.volumes.iter().any(|it| it.id.split('.').next().is_some_and(|it| it.ends_with(name)));
    let free = (0..).map(|number| format!("vm-{id}-disk-{number}")).find(|name| !is_taken(name));
    let name = free.filter(|_| wanted != "cloudinit").unwrap_or(format!("vm-{id}-cloudinit"));
    let format = if image.is_some() || wanted == "cloudinit" { "qcow2" } else { "raw" };
    let (volume, size) = match is_folder {
        true => (format!("{storage}:{id}/{name}.{format}"), size),
        // LVM allocates whole extents.
        false => (format!("{storage}:{name}"), size.next_multiple_of(4 << 20)),
    };
    dc.put_volume(host, &volume, size, image);
    Ok(volume)
}
