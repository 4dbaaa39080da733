//! The libvirt provider's defaults and refusals.

use ichor_spec::Delivery;
use ichor_talos_config::Secrets;

use crate::{cluster, config, loaded, value, with_usual};

const POOLS: &str = "pools: {cp: {role: controlplane, count: 3}, wk: {role: worker, count: 2}}";

fn spec(text: &str) -> String {
    with_usual(["provider: libvirt", "network: {}", POOLS], text)
}

/// A running cluster depends on each of these values.
#[test]
fn the_defaults_never_move() {
    assert_eq!(loaded(&spec("")).findings.len(), 0);
    let lab = cluster(&spec(""));
    assert_eq!(lab.kubernetes.endpoint.url, "https://10.166.250.10:6443");
    let addresses: Vec<String> = lab.nodes.iter().map(|node| node.addresses[0].to_string()).collect();
    assert_eq!(addresses, [11, 12, 13, 21, 22].map(|host| format!("10.166.250.{host}/24")));
    let vm = lab.nodes[0].vm.as_ref().unwrap();
    assert_eq!(
        (vm.uuid.as_str(), vm.mac.to_string().as_str()),
        ("15058d11-c099-82f1-8052-bfe13f3f7ea8", "52:5e:6b:0f:3e:9e")
    );
    let first = config(&lab, "lab-cp-1");
    assert_eq!(value(&first, "machine.install.disk"), "/dev/vda");
    assert!(value(&first, "machine.install.image").contains("/nocloud-installer/"));
    assert!(first.to_yaml().contains(&vm.mac.to_string()));
    assert!(lab.render(&lab.nodes[0], &Secrets::placeholder(), &Default::default()).unbound.is_empty());
}

#[test]
fn a_vip_from_a_patch_is_the_only_one() {
    let patch = "{machine: {network: {interfaces: [{interface: eth0, vip: {ip: 10.166.250.5}}]}}}";
    let lab = cluster(&spec(&format!("pools: {{cp: {{role: controlplane, count: 3, patches: [{patch}]}}}}")));
    assert_eq!(lab.kubernetes.endpoint.url, "https://10.166.250.5:6443");
    assert_eq!(config(&lab, "lab-cp-1").vips().len(), 1);
}

#[test]
fn a_source_is_shown_without_its_credentials() {
    let lab = cluster(&spec("defaults: {image: {source: 'https://me:hunter2@images.test/talos.ISO?token=hunter2'}}"));
    let source = lab.boot_source(&lab.nodes[0]).unwrap();
    assert_eq!(
        (source.to_string().as_str(), lab.nodes[0].delivery()),
        ("https://images.test/talos.ISO", Delivery::Api)
    );
    assert!(!format!("{source:?}").contains("hunter2"));
}

#[test]
fn what_cannot_work_is_found_offline() {
    let bridge = "provider: {libvirt: {network: {bridge: br0}}}";
    for (text, code) in [
        ("defaults: {vmPatches: [{spec: {}}]}", "spec-no-effect"),
        ("provider: {libvirt: {uri: 'qemu:///session'}}", "spec-invalid-value"),
        ("provider: {libvirt: {uri: 'qemu+ssh://-oProxyCommand=x/system'}}", "spec-invalid-value"),
        ("provider: {libvirt: {uri: 'xen:///system'}}", "spec-invalid-value"),
        ("provider: {libvirt: {pool: --all}}", "spec-invalid-value"),
        ("provider: {libvirt: {network: bridge}}\nnetwork: {subnet: 10.9.0.0/24}", "spec-missing-key"),
        (&format!("{bridge}\npools: {{cp: {{role: controlplane, count: 1}}}}"), "address-missing"),
        (&format!("{bridge}\nnetwork: {{subnet: 10.9.0.0/24}}\ndefaults: {{image: {{source: a.iso}}}}"), "vm-unfit"),
        ("network: {gateway: []}", "spec-conflict"),
        ("defaults: {memory: 4096}", "spec-invalid-value"),
        ("defaults: {memory: 1GiB}", "vm-too-small"),
        ("defaults: {dataDisks: {'a<b': 1GiB}}", "spec-invalid-value"),
        ("defaults: {installDisk: /dev/sda}", "vm-unfit"),
        ("defaults: {link: {vlan: 7}}", "vm-unfit"),
        ("defaults: {image: {installer: registry.test/mine}}", "no-boot-image"),
        ("defaults: {image: {source: 'ftp://images.test/a.raw'}}", "spec-invalid-value"),
        (
            "pools: {cp: {role: controlplane, count: 1}, wk: {role: worker, nodes: {cp-1: {address: 10.166.250.40}}}}",
            "duplicate-hostname",
        ),
    ] {
        let found = loaded(&spec(text)).findings;
        assert_eq!(found.first().map(|finding| finding.code()), Some(code), "{text}: {found:#?}");
    }
}

#[test]
fn a_hosts_key_is_checked_unless_the_uri_says_otherwise() {
    for (query, verifies) in [
        ("", true),
        ("no_verify=0", true),
        ("known_hosts_verify=normal", true),
        ("no_verify=1", false),
        ("known_hosts_verify=ignore", false),
    ] {
        let uri: ichor_libvirt::config::Uri = format!("qemu+libssh://host/system?{query}").parse().unwrap();
        assert_eq!(uri.ssh().unwrap().verifies_host, verifies, "{query}");
    }
}
