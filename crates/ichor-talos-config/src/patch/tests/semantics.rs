//! Tests of patch semantics that need no external programs.

use ichor_yaml::{Findings, parse_str};

use super::{apply, base, patched};
use crate::{CONTRACTS, Config, Minor, Role};

/// Patches are separated by ` | `. `path` is in the last document.
fn check(talos: u16, patches: &str, path: &str, expected: &str, codes: &[&str]) {
    let (config, found) = patched(talos, &patches.split(" | ").collect::<Vec<_>>());
    let expected = parse_str("expected", expected).unwrap();
    assert_eq!(
        config.documents().last().unwrap().at(path),
        Some(&expected).filter(|node| !node.is_null()),
        "{patches}"
    );
    assert_eq!(found.iter().map(|finding| finding.code()).collect::<Vec<_>>(), codes, "{patches}");
}

#[test]
fn values_of_one_field_merge_by_its_type() {
    const IGNORED: &[&str] = &["patch-no-effect"];
    for (path, values, expected, codes) in [
        ("machine.install.disk", "a | b", "b", &[][..]),
        ("machine.install.disk", "a | ''", "a", IGNORED),
        ("machine.install.disk", "a | null", "a", IGNORED),
        ("machine.install.wipe", "true | off", "false", &[]),
        ("machine.certSANs", "[a] | [a, 1.10]", "[a, a, '1.10']", &[]),
        ("machine.certSANs", "[a] | []", "[a]", IGNORED),
        ("cluster.network.podSubnets", "[a] | [b]", "[b]", &[]),
        ("cluster.network.podSubnets", "[a] | []", "[]", &[]),
        ("machine.sysctls", "{a: 1, b: off} | {a: 010, c: ~}", "{a: '010', b: 'off', c: ''}", &[]),
        ("machine.sysctls", "{a: 1} | {a: ''}", "{a: '1'}", IGNORED),
        ("machine.sysctls", "{a: 1} | {$patch: replace}", "{a: '1', $patch: replace}", IGNORED),
        ("machine.sysctls", "{a: 1, b: 2} | {a: {$patch: delete}}", "{b: '2'}", &[]),
        ("machine.sysctls", "{a: 1} | {$patch: delete} | {b: 2}", "{b: '2'}", &[]),
        ("machine.kubelet.extraArgs", "{a: [x], b: y} | {a: [z], b: ''}", "{a: [z], b: ''}", &[]),
        ("machine.kubelet.extraConfig", "{a: [1], m: {n: 0644}} | {a: [1.0]}", "{a: [1, 1], m: {n: 420}}", &[]),
        ("machine.kubelet.extraConfig", "{n: 1} | {n: 0}", "{n: 1}", IGNORED),
        ("machine.kubelet.extraConfig", "{n: 1} | {n: a}", "{n: 1}", &["patch-type-conflict"]),
        ("machine.kubelet.extraConfig", "{n: 1} | {n: ~}", "{n: 1}", &["patch-type-conflict"]),
        ("machine.kubelet.extraConfig", "{a: 2001-01-01}", "{a: '2001-01-01T00:00:00Z'}", &[]),
        ("machine.kubelet.extraConfig", "{n: 1.5} | {n: 0.0}", "{n: 1.5}", IGNORED),
        ("cluster.apiServer.auditPolicy", "{a: 1} | {b: 2}", "{b: 2}", &[]),
        ("machine.time.bootTimeout", "90s", "1m30s", &[]),
        ("cluster.controlPlane.endpoint", "'https://a/x' | 'https://b'", "'https://b/x'", &["patch-side-effect"]),
        ("machine.ca", "{crt: YQ==, key: Yg==} | {crt: Yw==}", "{crt: Yw==, key: ''}", &["patch-side-effect"]),
        ("machine.files", "[{permissions: 0644}]", "[{content: '', permissions: 0o644, path: '', op: ''}]", &[]),
        (
            "machine.files",
            "[{permissions: 644}]",
            "[{content: '', permissions: 0o1204, path: '', op: ''}]",
            &["patch-number-spelling"],
        ),
        (
            "machine.network.interfaces",
            "[{interface: a, mtu: 1}, {deviceSelector: {driver: d}}] | [{deviceSelector: {driver: d}, mtu: 2}, {interface: a, dhcp: yes}]",
            "[{interface: a, mtu: 1, dhcp: true}, {deviceSelector: {driver: d}, mtu: 2}]",
            &[],
        ),
        (
            "machine.network.interfaces",
            "[{interface: a}, {interface: b}] | [{interface: a, $patch: delete}]",
            "[{interface: b}]",
            &[],
        ),
    ] {
        let patch = |value: &str| path.rsplit('.').fold(value.to_owned(), |inner, key| format!("{{{key}: {inner}}}"));
        check(13, &values.split(" | ").map(patch).collect::<Vec<_>>().join(" | "), path, expected, codes);
    }
}

#[test]
fn documents_merge_by_kind_and_name() {
    let volume = |name: &str, rest: &str| format!("{{apiVersion: v1alpha1, kind: VolumeConfig, name: {name}, {rest}}}");
    let first = volume("a", "provisioning: {minSize: 1GB, maxSize: 2GB}");
    for (second, expected, codes) in [
        (volume("b", "provisioning: {grow: no}"), "{grow: false}", &[][..]),
        (volume("a", "provisioning: {minSize: 1Gi}"), "{minSize: 1Gi, maxSize: 2GB}", &[]),
        (volume("a", "provisioning: {grow: no}"), "{grow: false, maxSize: 2GB}", &["patch-side-effect"]),
        (
            volume("a", "provisioning: {minSize: 1GB, maxSize: 9%}"),
            "{minSize: 1GB, maxSize: 2GB}",
            &["patch-no-effect"],
        ),
        (volume("a", "$patch: delete"), "null", &[]),
        (volume("b", "$patch: delete"), "{minSize: 1GB, maxSize: 2GB}", &[]),
    ] {
        check(13, &format!("{first} | {second}"), "provisioning", expected, codes);
        check(13, &format!("{first}\n---\n---\n{second}"), "provisioning", expected, codes);
    }
}

#[test]
fn operations_follow_talosctl() {
    let start = "machine: {certSANs: [a, b]}";
    for (operations, path, expected, codes) in [
        ("[{op: add, path: /machine/certSANs/-, value: c}]", "machine.certSANs", "[a, b, c]", &[][..]),
        ("[{op: move, from: /machine/certSANs/-1, path: /machine/certSANs/0}]", "machine.certSANs", "[b, a]", &[]),
        ("[{op: replace, path: /machine/sysctls, value: {a: b}}]", "machine.sysctls", "{a: b}", &[]),
        ("[{op: add, path: /machine/type, value: 1.10}]", "machine.type", "'1.1'", &["patch-number-spelling"]),
        ("[{op: add, path: /machine/sysctls/a, value: b}]", "machine.sysctls", "null", &["patch-operation-failed"]),
        (
            "[{op: add, path: /machine/sysctls, value: {}}] | [{op: add, path: /machine/sysctls/a~1b, value: c}]",
            "machine.sysctls",
            "{a/b: c}",
            &[],
        ),
        (
            "[{op: remove, path: /machine/certSANs/0}, {op: test, path: /version, value: x}]",
            "machine.certSANs",
            "[a, b]",
            &["patch-operation-failed"],
        ),
    ] {
        check(13, &format!("{start} | {operations}"), path, expected, codes);
    }
}

#[test]
fn a_newer_talos_gets_what_is_unknown_as_written() {
    const PASSED: &[&str] = &["patch-not-checked"; 2];
    check(99, "machine: {new: {a: [1.10]}} | machine: {new: {a: [2]}}", "machine.new", "{a: [1.10, 2]}", PASSED);
    check(
        99,
        "{apiVersion: v2, kind: New, a: {b: 1}} | {apiVersion: v2, kind: New, a: {c: 2}}",
        "a",
        "{b: 1, c: 2}",
        PASSED,
    );
    check(99, "{apiVersion: v1alpha1, kind: HostnameConfig, auto: new}", "auto", "new", &PASSED[1..]);
}

#[test]
fn generated_configs_read_back_equal_and_outlast_an_empty_patch() {
    for contract in (CONTRACTS.start().minor..=CONTRACTS.end().minor).map(Minor::v1) {
        for role in [Role::ControlPlane, Role::Worker] {
            let (mut config, mut found) = (base(contract, role), Findings::new());
            let text = config.to_yaml();
            assert_eq!(Config::parse("node", text.as_bytes()).unwrap().to_yaml(), text, "{contract} {role}");
            apply(&mut config, "patch", "machine: {}\n---\n[]", contract, &mut found);
            config.check_fields(contract, &mut found);
            assert_eq!((config.to_yaml(), found.len()), (text, 0), "{contract} {role}");
        }
    }
}

#[test]
fn origins_survive_later_patches() {
    let (config, _) = patched(
        13,
        &[
            "machine:\n  install:\n    disk: a\n  certSANs:\n    - x",
            "- op: add\n  path: /machine/certSANs/-\n  value: y",
            "machine:\n  install:\n\n    wipe: no",
        ],
    );
    let sans = config.main().unwrap().items_at("machine.certSANs");
    let nodes =
        [config.at("machine.install.disk").unwrap(), config.at("machine.install.wipe").unwrap(), &sans[0], &sans[1]];
    assert_eq!(
        nodes.map(|node| node.span.clone().unwrap().to_string()),
        ["0.yaml:3", "2.yaml:4", "0.yaml:5", "1.yaml:3"]
    );
}
