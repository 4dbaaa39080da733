//! `vmPatches`: maps of the options that `qm set` takes.

use ichor_spec::provider::{Files, Scope, items};
use ichor_spec::rules::INVALID_VALUE;
use ichor_yaml::{Node, closest};
use serde_json::{Map, Value};

use crate::rules::OPTION_UNKNOWN;
use crate::vm::{Properties, family, is_drive};

/// The options of `qm set` that describe a VM, without the numbers that some end in.
const OPTIONS: &str = "acpi affinity agent allow-ksm amd-sev audio autostart balloon bios boot bootdisk ciupgrade cores cpu \
    cpulimit cpuunits freeze hostpci hotplug hugepages intel-tdx ipconfig ivshmem keephugepages keyboard kvm localtime \
    machine memory migrate_downtime migrate_speed nameserver net numa onboot ostype parallel protection reboot rng \
    scsihw searchdomain serial shares smbios sockets spice_enhancements startdate startup tablet tags tdf usb vga \
    virtio virtiofs vmstatestorage watchdog";

/// Each patch, as a map from an option to its value in Proxmox's spelling. Null takes back an earlier patch.
pub(super) fn read(written: Option<&Node>, files: &Files<'_>, scope: &Scope<'_>) -> Vec<Value> {
    let documents = items(written).iter().flat_map(|item| files.documents(item, scope));
    documents.map(|document| patch(&document, scope)).collect()
}

fn patch(document: &Node, scope: &Scope<'_>) -> Value {
    if document.as_map().is_none() {
        let finding = INVALID_VALUE.finding("a VM patch must be a map of Proxmox's VM options").at(document, "");
        scope.refuse(finding.help("write it like `{cpu: host}`"));
    }
    let mut options = Map::new();
    for (key, value) in document.entries() {
        match option(key.spelling(), value) {
            Ok(text) => {
                if OPTIONS.split(' ').all(|known| known != family(key.spelling())) {
                    let finding = OPTION_UNKNOWN.finding(format!("Proxmox 9.1 has no VM option `{}`", key.shown()));
                    let near = closest(key.spelling(), OPTIONS.split(' '));
                    let help =
                        near.map_or("check it against `man qm`".to_owned(), |it| format!("did you mean `{it}`?"));
                    scope.add(finding.at(key, "").help(help));
                }
                options.insert(key.spelling().to_owned(), text.into());
            }
            Err(fix) => {
                let finding = INVALID_VALUE.finding(format!("a VM patch cannot set `{}` like this", key.shown()));
                scope.refuse(finding.at(key, "").help(fix));
            }
        }
    }
    options.into()
}

/// The error is the help text.
fn option(key: &str, value: &Node) -> Result<Option<String>, &'static str> {
    let is_name = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte);
    if key.is_empty() || !key.bytes().all(is_name) {
        return Err("write the option's name as `qm config` shows it");
    }
    if value.is_null() {
        return Ok(None);
    }
    if value.as_scalar().is_none() {
        return Err("write the value as `qm config` shows it, such as `hostpci0: \"mapping=gpu,pcie=1\"`");
    }
    if value.secret {
        return Err("remove the secret: anyone who may audit the VM could read it");
    }
    let text = value.as_bool().map_or_else(|| value.spelling().trim().to_owned(), |on| u8::from(on).to_string());
    if text.is_empty() || text.contains(char::is_control) {
        return Err("give it a value, on one line");
    }
    match refusal(key, &Properties::parse(key, &text)) {
        Some(fix) => Err(fix),
        None => Ok(Some(text)),
    }
}

fn refusal(key: &str, value: &Properties) -> Option<&'static str> {
    let has = |name: &str| value.get(name).is_some();
    Some(match family(key) {
        "cores" | "vcpus" | "smp" => "set the key `cpus` beside `vmPatches` instead",
        "memory" => "set the key `memory` beside `vmPatches` instead, as in `memory: 8GiB`",
        "node" => "use `hosts`",
        "bios" => "use `provider.proxmox.firmware`",
        "pool" | "storage" => "set it under `provider.proxmox`",
        "name" | "description" | "vmid" => "ichor recognises its VMs by this option, so remove it",
        "cicustom" | "cipassword" | "citype" | "ciuser" | "sshkeys" => {
            "Talos has no logins, and gets its config from ichor"
        }
        "args" | "arch" | "hookscript" | "lock" | "skiplock" | "vmgenid" => "Proxmox allows no API token to set this",
        "archive" | "cdrom" | "delete" | "digest" | "force" | "live-restore" | "revert" | "start" | "template"
        | "unique" | "unused" => "this would do something to the VM, and only its settings can be patched",
        "smbios" if has("uuid") => "use `uuid`",
        "net" if key == "net0" && (has("macaddr") || has("tag") || has("mtu")) => {
            "use `link.mac`, `link.vlan` or `link.mtu`"
        }
        "ipconfig" if key == "ipconfig0" && (has("ip") || has("ip6")) => "use `address`",
        "hostpci" | "usb" if value.main().is_some_and(|device| device != "spice") => {
            "an API token can attach only a mapped device: add one under Datacenter > Resource Mappings, and write \
             `mapping=NAME`"
        }
        _ if is_drive(key) && (value.main().is_some() || has("size") || has("serial") || has("import-from")) => {
            "use `disk` or `dataDisks`; a patch can only add settings to those disks, as in `virtio0: cache=none`"
        }
        _ if is_drive(key) && family(key) != "virtio" => "the system disk is `virtio0`, and data disks follow it",
        _ => return None,
    })
}
