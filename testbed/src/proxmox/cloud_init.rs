//! What a VM's cloud-init drive tells its guest.

use ipnet::IpNet;

use super::Vm;
use super::options::property;

fn option<'a>(vm: &'a Vm, key: &str) -> &'a str {
    vm.options.get(key).map_or("", String::as_str)
}

pub(super) fn mac(vm: &Vm) -> String {
    property(option(vm, "net0"), "virtio").unwrap_or_default().to_lowercase()
}

/// There are none without the drive.
pub(super) fn addresses(vm: &Vm) -> Vec<IpNet> {
    let has_drive = vm.options.values().any(|value| value.contains("-cloudinit"));
    let written = ["ip", "ip6"].into_iter().filter_map(|name| property(option(vm, "ipconfig0"), name)?.parse().ok());
    written.filter(|_| has_drive).collect()
}

pub(super) fn dump(vm: &Vm, file: &str) -> String {
    let (name, domain) = (option(vm, "name"), option(vm, "searchdomain"));
    let gateway = property(option(vm, "ipconfig0"), "gw").unwrap_or_default();
    match (file, addresses(vm).first()) {
        ("user", _) => format!(
            "#cloud-config\nhostname: {name}\nmanage_etc_hosts: true\nfqdn: {name}.{domain}\nchpasswd:\n  expire: \
             False\nusers:\n  - default\npackage_upgrade: true\n"
        ),
        ("network", Some(address)) => format!(
            "version: 1\nconfig:\n    - type: physical\n      name: eth0\n      mac_address: '{}'\n      subnets:\n      \
             - type: static\n        address: '{}'\n        netmask: '{}'\n        gateway: '{gateway}'\n    - type: \
             nameserver\n      address:\n      - '{}'\n      search:\n      - '{domain}'\n",
            mac(vm),
            address.addr(),
            address.netmask(),
            option(vm, "nameserver"),
        ),
        _ => format!("instance-id: {}\n", &crate::pki::sha256_hex(name.as_bytes())[..40]),
    }
}
