//! Machines that wait in maintenance mode.

use std::fmt::Write;

use ichor_planner::{Drive, Machine, Nic};
use ichor_yaml::{Node, emit_inline};
use serde_json::{Value, json};

use super::{BOLD, printable};

fn physical(machine: &Machine) -> impl Iterator<Item = &Nic> {
    machine.hardware.nics.iter().filter(|nic| nic.link.physical)
}

fn talos(machine: &Machine) -> String {
    machine.talos.as_ref().map_or("Talos older than v1.10".to_owned(), |version| format!("Talos {version}"))
}

pub(crate) fn text(machine: &Machine) -> String {
    let hardware = &machine.hardware;
    let mut out = format!("  {}  {}\n  uuid  {}\n", talos(machine), hardware.product, hardware.identity.uuid());
    let _ = machine.fingerprint.iter().try_for_each(|fingerprint| writeln!(out, "  key   {fingerprint}"));
    let _ = hardware.drives.iter().try_for_each(|drive| writeln!(out, "  disk  {drive}"));
    let _ = physical(machine).try_for_each(|nic| writeln!(out, "  link  {nic}"));
    format!("{BOLD}{}{BOLD:#}{}", machine.address, printable(&out))
}

/// An entry for a pool's `nodes`. A disk is preselected only where it is the only choice and no data is found on it.
pub(crate) fn entry(name: &str, machine: &Machine, indent: usize) -> String {
    let hardware = &machine.hardware;
    let comment = |text: &str| printable(text).replace(['\n', '\u{2028}', '\u{2029}'], " ");
    let mut lines = vec![
        format!("{name}: # {}", comment(format!("{} {}", talos(machine), hardware.product).trim())),
        format!("  address: {}", emit_inline(&Node::from(machine.address.to_string()))),
    ];
    let mac = hardware.nic_holding(&machine.address).and_then(Nic::mac);
    lines.extend(mac.map(|mac| format!("  link: {{mac: \"{mac}\"}}")));
    let fit: Vec<&Drive> = hardware.drives.iter().filter(|drive| drive.unfit().is_none()).collect();
    let plain_choice = hardware.system_drive().or_else(|| hardware.default_drive().ok());
    for drive in fit {
        let mark = if plain_choice == Some(drive) { "" } else { "# " };
        let selector = emit_inline(&hardware.selector_for(drive));
        lines.push(format!("  {mark}installDisk: {selector} # {}", comment(&drive.to_string())));
    }
    lines.iter().map(|line| format!("{:indent$}{line}\n", "")).collect()
}

pub(crate) fn json(machine: &Machine) -> Value {
    let link = |nic: &Nic| {
        let mac = nic.mac().map(|mac| mac.to_string());
        json!({"name": nic.link.name, "mac": mac, "up": nic.link.up, "driver": nic.link.driver, "addresses": nic.addresses})
    };
    json!({
        "address": machine.address.to_string(),
        "talosVersion": machine.talos.as_ref().map(ToString::to_string),
        "schematic": machine.schematic,
        "product": machine.hardware.product,
        "uuid": machine.hardware.identity.uuid(),
        "fingerprint": machine.fingerprint,
        "disks": machine.hardware.drives.iter().map(drive_json).collect::<Value>(),
        "links": physical(machine).map(link).collect::<Value>(),
    })
}

pub(crate) fn drive_json(drive: &Drive) -> Value {
    let disk = &drive.disk;
    json!({
        "path": disk.dev_path,
        "size": disk.size.bytes(),
        "model": disk.model,
        "serial": disk.serial,
        "wwid": disk.wwid,
        "transport": disk.transport,
        "symlinks": disk.symlinks,
        "contents": drive.contents,
        "system": drive.is_system,
        "unfit": drive.unfit(),
    })
}
