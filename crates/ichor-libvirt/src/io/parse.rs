//! Reading libvirt's XML, and virsh's lists.

use ichor_talos_config::ByteSize;
use ipnet::IpNet;
use roxmltree::{Document, Node};

use super::virsh::Failure;
use crate::config::{NAMESPACE, Reservation, SEED_NAMESPACE};
use crate::plan::{Disk, Domain, Mark, Network, Pool, Shape, Volume};

/// What a list with `--uuid` printed. virsh 10.7 prints its whole table of domains, with the UUID last.
pub(super) fn uuids(list: &str) -> Vec<&str> {
    list.lines().filter_map(|row| row.split_whitespace().next_back()).collect()
}

/// What `vol-list` printed. A row is a name, which has no slash, and then a path.
pub(super) fn volume_names(table: &str) -> Vec<&str> {
    table.lines().filter_map(|row| Some(row.split_once(" /")?.0.trim())).collect()
}

/// Reads one object. libvirt always gives sizes in bytes, and memory in KiB.
pub(super) fn read<T>(xml: &str, reader: impl FnOnce(Node<'_, '_>) -> T) -> Result<T, Failure> {
    let unreadable = |error| Failure::Refused(format!("its XML cannot be read: {error}"));
    Ok(reader(Document::parse(xml).map_err(unreadable)?.root_element()))
}

fn children<'a, 'x>(node: Node<'a, 'x>, name: &'static str) -> impl Iterator<Item = Node<'a, 'x>> {
    node.children().filter(move |child| child.has_tag_name(name))
}

/// The first element at a path such as `target/path`.
fn at<'a, 'x>(node: Node<'a, 'x>, path: &'static str) -> Option<Node<'a, 'x>> {
    path.split('/').try_fold(node, |node, name| children(node, name).next())
}

fn text(node: Node<'_, '_>, path: &'static str) -> Option<String> {
    at(node, path)?.text().map(str::to_owned)
}

fn attribute(node: Node<'_, '_>, path: &'static str, name: &str) -> Option<String> {
    at(node, path)?.attribute(name).map(str::to_owned)
}

fn number(node: Node<'_, '_>, path: &'static str) -> u64 {
    text(node, path).and_then(|text| text.parse().ok()).unwrap_or_default()
}

fn metadata<'a, 'x>(node: Node<'a, 'x>, namespace: &str) -> Option<Node<'a, 'x>> {
    at(node, "metadata")?.children().find(|child| child.tag_name().namespace() == Some(namespace))
}

fn mark(node: Node<'_, '_>) -> Option<Mark> {
    let element = metadata(node, NAMESPACE)?;
    let value = |name| element.attribute(name).unwrap_or_default().to_owned();
    Some(Mark { cluster: value("cluster"), address: value("address"), keys: value("keys") })
}

/// libvirt lists the emulator only where swtpm is installed.
pub(super) fn has_tpm_emulator(capabilities: &str) -> bool {
    let has_emulator = |root: Node<'_, '_>| {
        let choices = at(root, "devices/tpm").into_iter().flat_map(|tpm| children(tpm, "enum"));
        let backends = choices.filter(|choice| choice.attribute("name") == Some("backendModel"));
        backends.flat_map(|choice| children(choice, "value")).any(|value| value.text() == Some("emulator"))
    };
    read(capabilities, has_emulator).unwrap_or(false)
}

pub(super) fn has_uefi(capabilities: &str) -> bool {
    let has_efi = |root: Node<'_, '_>| {
        let choices = at(root, "os").into_iter().flat_map(|os| children(os, "enum"));
        let firmwares = choices.filter(|choice| choice.attribute("name") == Some("firmware"));
        firmwares.flat_map(|choice| children(choice, "value")).any(|value| value.text() == Some("efi"))
    };
    read(capabilities, has_efi).unwrap_or(false)
}

/// The user and group that machines run as.
pub(super) fn qemu_user(capabilities: &str) -> Option<String> {
    let label = |root: Node<'_, '_>| {
        let mut models = children(at(root, "host")?, "secmodel");
        text(models.find(|model| text(*model, "model").as_deref() == Some("dac"))?, "baselabel")
    };
    read(capabilities, label).ok()?
}

pub(super) fn pool(root: Node<'_, '_>) -> Pool {
    let holds_files = matches!(root.attribute("type"), Some("dir" | "fs" | "netfs"));
    Pool {
        name: text(root, "name").unwrap_or_default(),
        uuid: text(root, "uuid").unwrap_or_default(),
        folder: text(root, "target/path").filter(|_| holds_files).map(|path| path.trim_end_matches('/').to_owned()),
        available: ByteSize(number(root, "available")),
        ..Pool::default()
    }
}

pub(super) fn volume(root: Node<'_, '_>) -> Volume {
    Volume {
        name: text(root, "name").unwrap_or_default(),
        path: text(root, "target/path").unwrap_or_default(),
        capacity: ByteSize(number(root, "capacity")),
        backing: text(root, "backingStore/path"),
        ..Volume::default()
    }
}

pub(super) fn network(root: Node<'_, '_>) -> Network {
    let gateway = |ip: Node<'_, '_>| {
        let address = ip.attribute("address")?.parse().ok()?;
        match (ip.attribute("prefix"), ip.attribute("netmask")) {
            (Some(prefix), _) => IpNet::new(address, prefix.parse().ok()?).ok(),
            (_, Some(mask)) => IpNet::with_netmask(address, mask.parse().ok()?).ok(),
            _ => Some(address.into()),
        }
    };
    let reservation = |host: Node<'_, '_>| {
        let (mac, address) = (host.attribute("mac")?.parse().ok()?, host.attribute("ip")?.parse().ok()?);
        Some(Reservation { mac, address, hostname: host.attribute("name").unwrap_or_default().to_owned() })
    };
    let hosts = children(root, "ip").filter_map(|ip| at(ip, "dhcp")).flat_map(|dhcp| children(dhcp, "host"));
    Network {
        name: text(root, "name").unwrap_or_default(),
        uuid: text(root, "uuid").unwrap_or_default(),
        mark: mark(root),
        forward: attribute(root, "forward", "mode").unwrap_or_default(),
        bridge: attribute(root, "bridge", "name").unwrap_or_default(),
        gateways: children(root, "ip").filter_map(gateway).collect(),
        reservations: hosts.filter_map(reservation).collect(),
        ..Network::default()
    }
}

pub(super) fn domain(root: Node<'_, '_>) -> Domain {
    let devices = |kind| at(root, "devices").into_iter().flat_map(move |devices| children(devices, kind));
    let disk = |node| Disk {
        path: attribute(node, "source", "file").unwrap_or_default(),
        target: attribute(node, "target", "dev").unwrap_or_default(),
        serial: text(node, "serial"),
    };
    let sources =
        |interface| ["network", "bridge"].into_iter().filter_map(move |it| attribute(interface, "source", it));
    Domain {
        name: text(root, "name").unwrap_or_default(),
        uuid: text(root, "uuid").unwrap_or_default(),
        mark: mark(root),
        has_first_config: metadata(root, SEED_NAMESPACE).is_some(),
        arch: attribute(root, "os/type", "arch").unwrap_or_default(),
        uses_uefi: attribute(root, "os", "firmware").is_some_and(|firmware| firmware == "efi")
            || attribute(root, "os/loader", "type").is_some_and(|kind| kind == "pflash"),
        cpus: number(root, "vcpu").try_into().unwrap_or(u32::MAX),
        cpu_model: text(root, "cpu/model"),
        memory: ByteSize(number(root, "memory").saturating_mul(1024)),
        disks: devices("disk").map(disk).collect(),
        macs: devices("interface").filter_map(|interface| attribute(interface, "mac", "address")).collect(),
        attachments: devices("interface").flat_map(sources).collect(),
        ..Domain::default()
    }
}

/// The domain's XML with its new size. Everything else is kept, including manual edits.
pub(super) fn reshaped(xml: &str, shape: &Shape) -> Result<String, Failure> {
    let mut edits = read(xml, |root| {
        let replaced = [
            ("memory", format!("<memory unit=\"KiB\">{}</memory>", shape.memory.bytes() / 1024)),
            ("currentMemory", String::new()),
            ("vcpu", format!("<vcpu>{}</vcpu>", shape.cpus)),
        ];
        let replaced = replaced.into_iter().filter_map(|(name, new)| Some((at(root, name)?.range(), new)));
        let end = at(root, "devices").and_then(|devices| devices.last_child()).map(|last| last.range().end);
        replaced.chain(end.map(|end| (end..end, shape.attach.concat()))).collect::<Vec<_>>()
    })?;
    edits.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
    let mut xml = xml.to_owned();
    edits.into_iter().for_each(|(range, new)| xml.replace_range(range, &new));
    Ok(xml)
}

#[cfg(test)]
mod tests {
    #[test]
    fn uuids_are_found_in_a_list_and_in_a_table() {
        for printed in ["1c40-a\n1c40-b\n\n", " 1   my guest   running    1c40-a\n -   other      shut off   1c40-b\n"]
        {
            assert_eq!(super::uuids(printed), ["1c40-a", "1c40-b"]);
        }
    }
}
