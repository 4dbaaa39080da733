//! What a diff hides, and what it leaves readable.

use crate::view::tests::config;
use crate::{Change, Config, mark_secrets};

/// Text that starts with `sops-` is marked, as if it came from an encrypted file.
fn marked(yaml: &str) -> Config {
    let mut config = config(&yaml.replace(" --- ", "\n---\n"));
    for document in &mut config.documents {
        document.visit_mut(&mut |node| node.secret = node.as_str().is_some_and(|text| text.starts_with("sops-")));
        mark_secrets(document);
    }
    config
}

fn lines(changes: impl IntoIterator<Item = Change>) -> String {
    changes.into_iter().map(|change| change.to_string()).collect::<Vec<_>>().join("; ")
}

/// A row is the old config, the wanted one and the changes, with ` | ` between.
fn check(table: &str) {
    let mut wrong = String::new();
    for row in table.lines().map(str::trim).filter(|row| !row.is_empty()) {
        let [old, new, expected] = row.split(" | ").collect::<Vec<_>>()[..] else { panic!("{row}") };
        let found = lines(marked(old).diff(&marked(new)));
        if found != expected {
            wrong += &format!("{row}\n    found {found}\n");
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn secrets_are_hidden_and_still_show_as_changed() {
    check(
        r#"
        a: hush | a: sops-new | ~ a: (secret) -> (secret)
        a: [hush] | a: sops-new | ~ a: [(secret)] -> (secret)
        l: [hush, a, b] | l: [a, b, sops-new] | - l[0]: (secret); + l[2]: (secret)
        l: [{name: a, c: 1}] | l: [{name: a, c: 2}, {name: sops-new}] | ~ l[a].c: 1 -> 2; + l[1]: {name: (secret)}
        {a: x sops-kept y, b: sops-kept} | {b: sops-kept} | - a: (secret)
        {} | {} --- {kind: A, name: sops-name} | + A (secret): {kind: A, name: (secret)}
        machine: {token: hush, ca: {crt: a, key: hush2}} | machine: {token: new, ca: {crt: b}} | ~ machine.token: (secret) -> (secret); ~ machine.ca.crt: a -> b; - machine.ca.key: (secret)
        {cluster: {token: hush}, a: join hush} | {cluster: {token: hush}} | - a: (secret)
        {} --- {kind: RegistryAuthConfig, username: me, auth: hush} | {} | - RegistryAuthConfig: {kind: RegistryAuthConfig, username: me, auth: (secret)}
        cluster: {extraManifestHeaders: {X-Mine: hush}} | {} | - cluster.extraManifestHeaders.X-Mine: (secret)
        {kind: E, config: {keys: [{name: a, secret: hush}]}} | {kind: E} | - E: config.keys[a]: {name: a, secret: (secret)}
        {} | machine: {env: {DB_PASSWORD: '1234', MY_KEY: hush, TZ: UTC}} | + machine.env.DB_PASSWORD: (secret); + machine.env.MY_KEY: (secret); + machine.env.TZ: UTC
        {} | machine: {files: [{path: /var/token, content: hush}]} | + machine.files[/var/token]: {path: /var/token, content: (secret)}
        {} | cluster: {extraManifests: ['https://me:hush@h/x']} | + cluster.extraManifests[0]: (secret)
        "#,
    );
}

#[test]
fn free_text_that_only_the_node_has_is_hidden() {
    check(
        r#"
        machine: {env: {A: hush, B: '30', C: 10.0.0.0/8}} | {} | - machine.env.A: (secret); - machine.env.B: "30"; - machine.env.C: 10.0.0.0/8
        machine: {env: {A: hush}} | machine: {env: {A: plain}} | ~ machine.env.A: (secret) -> plain
        machine: {env: {A: plain}} | machine: {env: {B: plain}} | + machine.env.B: plain; - machine.env.A: plain
        environment: [A=hush, hush=, B=10.0.0.0/8] | {} | - environment[0]: A=(secret); - environment[1]: (secret); - environment[2]: B=10.0.0.0/8
        content: "a\n  hush\nc\n" | content: "a\n  b\nc\n" | ~ content: "a\n  (secret)\nc\n" -> "a\n  b\nc\n"
        extraArgs: {a: old, b: hush} | extraArgs: {a: new} | ~ extraArgs.a: old -> new; - extraArgs.b: (secret)
        pods: [{name: p, containers: [{image: i, args: [--v, hush], env: [{name: A, value: hush}]}]}] | {} | - pods[p]: {name: p, containers: [{image: i, args: [--v, (secret)], env: [{name: A, value: (secret)}]}]}
        cluster: {extraManifests: ['https://h/x?t=hush']} | {} | - cluster.extraManifests[0]: https://h/x?(secret)
        machine: {kubelet: {extraConfig: {a: hush, maxPods: 200}}} | {} | - machine.kubelet.extraConfig.a: (secret); - machine.kubelet.extraConfig.maxPods: 200
        content: "apiVersion: v1\nkind: Config\na: hush\n" | {} | - content: "apiVersion: v1\nkind: Config\na: (secret)\n"
        content: "hush=\n" | {} | - content: (secret)
        {} --- {kind: Newer, name: a, setting: hush} | {} | - Newer a: {kind: Newer, name: a, setting: (secret)}
        "#,
    );
}

#[test]
fn typed_fields_and_plain_objects_stay_readable() {
    check(
        r#"
        machine: {nodeLabels: {zone: attic}, sysctls: {kernel.keys.maxkeys: '2000'}} | {} | - machine.nodeLabels.zone: attic; - machine.sysctls["kernel.keys.maxkeys"]: "2000"
        machine: {install: {diskSelector: {serial: 9f8a7c6e5d4b3a2f1e0d}}} | {} | - machine.install.diskSelector.serial: 9f8a7c6e5d4b3a2f1e0d
        contents: "apiVersion: rbac.authorization.k8s.io/v1\nkind: RoleBinding\nroleRef: {kind: Role, name: view} # hush\n" | {} | - contents: "apiVersion: rbac.authorization.k8s.io/v1\nkind: RoleBinding\nroleRef: {kind: Role, name: view} # (secret)\n"
        contents: "apiVersion: v1\nkind: ConfigMap\ndata:\n  a: hush\n  b: >\n    hush\n    hush\nimmutable: true\n" | {} | - contents: "apiVersion: v1\nkind: ConfigMap\ndata:\n  a: (secret)\n  b: >\n    (secret)\n    (secret)\nimmutable: true\n"
        "#,
    );
}

#[test]
fn a_secret_hides_no_manifest_but_its_own() {
    let manifest = |name: &str, rest: &str| {
        format!(r#"{{name: {name}, contents: "apiVersion: v1\n{rest}metadata:\n  name: a\n"}}"#)
    };
    let (secret, plain) = (manifest("a", r"data:\n  b: hush\nkind: Secret\n"), manifest("b", r"kind: Namespace\n"));
    let shown = lines(marked("{}").diff(&marked(&format!("cluster: {{inlineManifests: [{secret}, {plain}]}}"))));
    assert!(!shown.contains("hush") && shown.contains("kind: Namespace"), "{shown}");
}

#[test]
fn a_change_is_revealed_only_on_request() {
    let changes = marked("machine: {token: old-hush}").diff(&marked("machine: {token: new-hush}"));
    assert!(!format!("{changes:?} {changes:#?}").contains("hush"));
    assert_eq!(lines(changes.iter().map(Change::revealed)), "~ machine.token: old-hush -> new-hush");
}
