//! `init`, `render` and `render --template`.

use std::fs;

use ichor_test_support::tool;

use super::SPEC;
use crate::project::{Project, Ran, repository};

/// As clusterctl does, but for `$$`.
pub(super) fn substitute(template: &str, given: &[(&str, &str)]) -> String {
    let mut pieces = template.split("${");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        let (variable, rest) = piece.split_once('}').unwrap();
        let (name, default) = variable.split_once(":=").map_or((variable, None), |(name, it)| (name, Some(it)));
        let value = given.iter().find(|(known, _)| *known == name).map(|(_, value)| *value).or(default);
        text + value.unwrap_or_else(|| panic!("{name} has no value")) + rest
    })
}

#[test]
fn manifests_for_gitops_hold_the_secrets_only_encrypted() {
    let project = Project::empty();
    project.write("cluster.yaml", &SPEC.replace("v1.12.6}", "v1.12.6, contract: v1.6}"));
    project.run("init").succeeds();
    project.run("render -o git").succeeds().never_says("warning");
    assert_eq!(project.read("git/.gitignore"), "/talosconfig\n");
    let files =
        |names: &[&str]| names.iter().map(|name| project.read(&format!("git/provider/{name}"))).collect::<String>();
    let written = files(&["capi.yaml", "secrets.sops.yaml"]);
    assert_eq!(fs::read_dir(project.path("git/provider")).unwrap().count(), 2);
    let config = ichor_yaml::parse_str("config", &project.read("git/nodes/lab-cp-1.yaml")).unwrap();
    for path in ["machine.token", "machine.ca.key", "cluster.secret", "cluster.token", "cluster.ca.key"] {
        assert!(!written.contains(config.str_at(path).unwrap()), "{path}");
    }
    project.run("render -o git").succeeds();
    assert_eq!(files(&["capi.yaml", "secrets.sops.yaml"]), written);
    if tool("sops").is_some() {
        let opened = project.shell("sops decrypt git/provider/secrets.sops.yaml").succeeds();
        opened.says("name: lab-talos").says(config.str_at("machine.token").unwrap());
    }

    let plain = Project::new(SPEC);
    plain
        .run("render")
        .succeeds()
        .says("warning[capi-secret-left-out]")
        .says("kubectl create secret generic -n guests");
    assert_eq!(fs::read_dir(plain.path("rendered/provider")).unwrap().count(), 1);
}

#[test]
fn the_example_gives_a_template_without_any_secrets() {
    let project = Project::empty();
    let mut render = project.command(crate::project::binary());
    render.args(["render", "--template", "-o", "out", "-f"]).arg(repository().join("examples/capi-template"));
    Ran::of(render.spawn().unwrap()).succeeds().never_says("warning");
    let template = project.read("out/provider/cluster-template.yaml");
    for words in [
        "audit-webhook-config-file",
        "inlineManifests",
        "clusterIP: 10.95.96.96",
        "extraManifests",
        "${CLUSTER_NAME}-api.${NAMESPACE}.svc",
    ] {
        assert!(template.contains(words), "no {words} in\n{template}");
    }
    assert!(!template.contains("audited") && !template.contains("kind: Secret"));

    project.write("cluster.yaml", &SPEC.replace("capi", "kubevirt"));
    project.run("render --template").fails("spec-unsupported").says("provider: capi");
}

#[test]
fn init_writes_a_spec_that_passes() {
    let project = Project::empty();
    // A bundle that is there already spares the test an RSA key.
    project.write("secrets.sops.yaml", &Project::new(SPEC).read("secrets.yaml"));
    project.run("init --provider capi --name 2nd").succeeds();
    project.run("check").succeeds().says("cluster-2nd: 3 nodes, no errors, 0 warnings");
    project.run("render --template").succeeds();
}
