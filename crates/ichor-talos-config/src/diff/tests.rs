use super::*;
use crate::view::tests::{config, golden};

/// Text that starts with `sops-` is marked, as if it came from an encrypted file.
fn wanted(yaml: &str) -> Config {
    let mut wanted = config(yaml);
    for document in &mut wanted.documents {
        document.visit_mut(&mut |node| node.secret = node.as_str().is_some_and(|text| text.starts_with("sops-")));
    }
    wanted
}

pub(super) fn lines<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join("; ")
}

/// A row is the old config, the wanted one and the outcome, with ` | ` between; `---` starts a document.
pub(super) fn check(table: &str, outcome: impl Fn(&Config, &Config) -> String) {
    let mut wrong = String::new();
    for row in table.lines().map(str::trim).filter(|row| !row.is_empty()) {
        let [old, new, expected] = row.split(" | ").collect::<Vec<_>>()[..] else { panic!("{row}") };
        let [old, new] = [old, new].map(|yaml| yaml.replace(" --- ", "\n---\n"));
        let found = outcome(&config(&old), &wanted(&new));
        if found != expected.replace("nothing", "") {
            wrong += &format!("{row}\n    found {found}\n");
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

fn check_diff(table: &str) {
    check(table, |old, new| lines(&old.diff(new)));
}

#[test]
fn only_what_talos_can_tell_apart_differs() {
    check_diff(
        r#"
        {machine: {a: 1, b: 0o644}} --- {kind: A} --- {kind: B} | {kind: B} --- {kind: A} --- {machine: {b: 420, a: '1'}} | nothing
        machine: {certSANs: [], network: {}, ca: {key: ''}, install: {wipe: false}, time: null} | machine: {} | nothing
        machine: {network: {interfaces: [{interface: a, mtu: 0, dhcp: false}]}} | machine: {network: {interfaces: [{interface: a}]}} | nothing
        {kind: KubeProxyConfig} | {kind: KubeProxyConfig, enabled: false} | + KubeProxyConfig: enabled: false
        {kind: UnattendedInstallConfig} | {kind: UnattendedInstallConfig, provisioning: {wipe: false}} | + UnattendedInstallConfig: provisioning.wipe: false
        {} | machine: {nodeLabels: {a.b/c: ''}} | + machine.nodeLabels["a.b/c"]: ""
        {} | machine: {kubelet: {extraConfig: {a: false, b: 0, c: {}}}} | + machine.kubelet.extraConfig.a: false; + machine.kubelet.extraConfig.b: 0; + machine.kubelet.extraConfig.c: {}
        machine: {kubelet: {extraConfig: {a: 1}}} | machine: {kubelet: {extraConfig: {a: '1'}}} | ~ machine.kubelet.extraConfig.a: 1 -> "1"
        {kind: V, keys: [{slot: 0, nodeID: {}}]} | {kind: V, keys: [{slot: 0, tpm: {}}]} | + V: keys[0].tpm: {}; - V: keys[0].nodeID: {}
        {kind: A, name: a} | {kind: A, name: b} | + A b: {kind: A, name: b}; - A a: {kind: A, name: a}
        "#,
    );
}

#[test]
fn lists_show_only_the_items_that_changed() {
    check_diff(
        "
        l: [a, b, c] | l: [a, x, b, c] | + l[1]: x
        l: [a, b, c] | l: [a, c] | - l[1]: b
        l: [a, b, c] | l: [a, x, c] | ~ l[1]: b -> x
        l: [a] | l: [a, a] | + l[1]: a
        l: [a, b, c] | l: [b, c, a] | - l[0]: a; + l[2]: a
        {} | l: [''] | + l[0]: \"\"
        l: [{path: /a, c: 1}, {path: /b, c: 2}] | l: [{path: /z}, {path: /a, c: 1}, {path: /b, c: 3}] | + l[/z]: {path: /z}; ~ l[/b].c: 2 -> 3
        l: [{name: a, c: 1}] | l: [{name: b, c: 1}] | - l[a]: {name: a, c: 1}; + l[b]: {name: b, c: 1}
        l: [{path: /a, c: 1}, {path: /a, c: 2}] | l: [{path: /a, c: 1}, {path: /a, c: 3}] | ~ l[1].c: 2 -> 3
        l: [a] | l: {a: b} | ~ l: [a] -> {a: b}
        ",
    );
}

#[test]
fn no_secret_of_an_upstream_config_survives_its_removal() {
    let Some(bundle) = ichor_test_support::reference("data/talos/golden/secrets.yaml") else { return };
    let bundle = config(&std::fs::read_to_string(bundle).unwrap());
    let paths = ["cluster.secret", "secrets.bootstraptoken", "secrets.secretboxencryptionsecret", "trustdinfo.token"];
    let keys = ["os", "etcd", "k8s", "k8saggregator", "k8sserviceaccount"].map(|name| format!("certs.{name}.key"));
    for minor in 6..=14 {
        let live = Config::from_documents(golden(minor, "overrides-controlplane").unwrap().documents);
        assert_eq!(live.diff(&Config::from_documents(golden(minor, "overrides-controlplane").unwrap().documents)), []);
        let mut changes = live.diff(&Config::default());
        changes.extend(Config::default().diff(&live));
        let values = changes.iter().flat_map(|change| change.old.iter().chain(&change.new));
        let shown =
            lines(&values.inspect(|value| assert!(value.span.is_none())).map(Node::to_json).collect::<Vec<_>>());
        for path in paths.into_iter().chain(keys.iter().map(String::as_str)) {
            assert!(!shown.contains(bundle.main().unwrap().str_at(path).unwrap()), "{minor} {path}");
        }
        assert!(!shown.contains("PRIVATE KEY") && shown.contains("https://base:6443"), "{minor}");
    }
}
