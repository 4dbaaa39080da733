//! What findings about bad patches say, and what they must never show.

use ichor_yaml::{Findings, Source};

use super::{base, patched};
use crate::{Config, Minor, Patch, Role};

#[test]
fn mistakes_are_named_at_their_line_with_a_fix() {
    let typed = |rest: &str| format!("apiVersion: v1alpha1\nkind: {rest}");
    for (talos, patch, code, line, words) in [
        (13, "machine:\n  instal: {}", "unknown-field", 2, "did you mean `install`?"),
        (13, "machine:\n  hostname: a", "unknown-field", 2, "belongs under machine.network"),
        (13, "install: {}", "unknown-field", 1, "belongs under machine"),
        (13, "machine:\n  cluster: {}", "unknown-field", 2, "belongs under the top of the document"),
        (13, "machine:\n  install:\n    $patch: replace", "unknown-field", 3, "only directive"),
        (13, "machine:\n  instal: {$patch: delete}", "unknown-field", 2, "did you mean `install`?"),
        (11, "machine:\n  install:\n    grubUseUKICmdline: true", "unknown-field", 3, "added in v1.12"),
        (13, "- op: add\n  path: /machine/instal\n  value: {}", "unknown-field", 2, "did you mean `install`?"),
        (11, &typed("LinkConfig\nname: a"), "unknown-kind", 2, "added in v1.12"),
        (13, &typed("HostNameConfig"), "unknown-kind", 2, "did you mean `HostnameConfig`?"),
        (13, "apiVersion: v1\nkind: ConfigMap", "unknown-kind", 2, "addons.manifests"),
        (13, "kind: LinkConfig", "malformed", 1, "apiVersion: v1alpha1"),
        (13, "machine", "malformed", 1, "a map or a list"),
        (13, "op: remove\npath: /debug", "malformed", 1, "a list of their own"),
        (13, "- machine: {}", "malformed", 1, "without a dash"),
        (13, "- op: remove\n  path: machine.install", "malformed", 2, "starts with `/`"),
        (13, "machine:\n  certSANs: a", "invalid-value", 2, "must be a list"),
        (13, "machine:\n  install:\n    wipe: 'true'", "invalid-value", 3, "remove the quotes"),
        (13, "machine:\n  files:\n    - permissions: '0644'", "invalid-value", 3, "machine.files[0].permissions"),
        (13, "machine:\n  time:\n    bootTimeout: 1d", "invalid-value", 3, "a day is 24h"),
        (
            13,
            "machine:\n  network:\n    interfaces:\n      - vlans: [{vlanId: 70000}]",
            "invalid-value",
            4,
            "0 to 65535",
        ),
        (12, "machine:\n  kubelet:\n    extraArgs: {a: [b]}", "invalid-value", 3, "a later release"),
        (13, &typed("HostnameConfig\nauto: false"), "invalid-value", 3, "write \"off\""),
        (13, &typed("LinkConfig\naddresses:\n  - address: 192.0.2.1"), "invalid-value", 4, "prefix length"),
        (13, "machine:\n  sysctls:\n    a: {$patch: delete}", "delete-failed", 3, "machine.sysctls.a"),
        (13, "machine:\n  files:\n    - {path: a, $patch: delete}", "delete-failed", 3, "no item"),
        (13, "machine:\n  files:\n    - path: {$patch: delete}", "delete-failed", 3, "inside an item"),
        (13, "$patch: delete", "delete-failed", 1, "main document"),
        (13, "- op: remove\n  path: /machine/install", "operation-failed", 2, "no such value"),
        (13, &"- {op: copy, from: /machine, path: /machine/a}\n".repeat(70), "operation-failed", 63, "too deeply"),
    ] {
        let (_, found) = patched(talos, &[patch]);
        let [finding] = &found[..] else { panic!("{patch}: {found:?}") };
        let said = format!("{} {}", finding.message(), finding.help_text().unwrap());
        assert_eq!((finding.code(), finding.span().unwrap().line()), (&*format!("patch-{code}"), line), "{patch}");
        assert!(finding.is_error() && said.contains(words), "{patch}: {said}");
    }
}

#[test]
fn a_config_is_checked_against_the_release_that_runs_it() {
    let mut found = Findings::new();
    base(Minor::v1(12), Role::Worker).check_fields(Minor::v1(11), &mut found);
    let found: Vec<_> = found.iter().map(|finding| (finding.code(), finding.field_path().unwrap())).collect();
    assert_eq!(found, [("patch-unknown-field", "machine.install.grubUseUKICmdline"), ("patch-unknown-kind", "kind")]);
}

#[test]
fn secrets_are_hidden_by_field_even_in_a_patch_that_is_refused() {
    for (patch, is_secret) in [
        ("machine: {token: hunter2}", true),
        ("machine: {tokn: hunter2}", true),
        ("machine: {ca: hunter2}", true),
        ("machine: {ca: {key: hunter2}}", true),
        ("machine: {registries: {config: {r: {auth: {password: hunter2}}}}}", true),
        ("machine: {registries: {config: [{r: {auth: {password: hunter2}}}]}}", true),
        ("registries: {config: {r: {auth: {password: hunter2}}}}", true),
        ("machine: {env: {API_TOKEN: hunter2}}", true),
        ("cluster: {inlineManifests: [{contents: \"kind: Secret\\ndata: {a: hunter2}\"}]}", true),
        ("{apiVersion: v1alpha1, kind: WireguardConfig, peers: [{presharedKey: hunter2}]}", true),
        ("{apiVersion: v1alpha1, kind: ExtensionServiceConfig, environment: [TS_AUTHKEY=hunter2]}", true),
        ("{apiVersion: v1alpha1, kind: SideroLinkConfig, apiUrl: 'https://a?jointoken=hunter2'}", true),
        ("{kind: RegistryAuthConfig, password: hunter2}", true),
        ("[{op: add, path: /cluster/secret, value: hunter2}]", true),
        ("[{op: add, path: /machine/registries/config/r/auth, value: {password: hunter2}}]", true),
        ("[{op: add, path: /machine/registries/config/r/auth/password, value: hunter2}]", true),
        ("[{op: ad, path: /machine/token, value: hunter2}]", true),
        ("machine: {network: {hostname: hunter2}}", false),
        ("machine: {files: [{content: hunter2}]}", false),
    ] {
        let source = Source::new("patch", patch);
        let (mut config, mut found) = patched(13, &[]);
        let parsed = Patch::parse(ichor_yaml::parse(&source).unwrap(), Minor::v1(13), &mut found);
        config.apply(&parsed, &mut found);
        assert_eq!(source.is_sensitive(), is_secret, "{patch}");
        assert_eq!(format!("{parsed:?} {config:?} {found:?}").contains("hunter2"), !is_secret, "{patch}");
    }
}

#[test]
fn a_config_read_back_hides_all_that_a_generated_one_hides() {
    for contract in [13, 14] {
        let generated = base(Minor::v1(contract), Role::ControlPlane);
        let read_back = Config::parse("node", generated.to_yaml().as_bytes()).unwrap();
        assert!(format!("{generated:?}").matches(ichor_yaml::REDACTED).count() > 5);
        assert_eq!(format!("{read_back:?}"), format!("{generated:?}"), "{contract}");
    }
}
