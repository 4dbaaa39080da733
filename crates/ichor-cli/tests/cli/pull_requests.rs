//! `plan --against git:REV` and `plan --markdown`.

use ichor_sops::Keys;
use ichor_test_support::tool;

use crate::project::{FIVE_NODES, Project};

const COMMIT: &str = "git add -A && git -c user.name=test -c user.email=test@example.net commit -qm change";

/// Encrypts to a key that no later command has.
fn encrypt(project: &Project, name: &str, text: &str) {
    let elsewhere = tempfile::tempdir().unwrap();
    let (keys, document) =
        (Keys::from_environment([("HOME", elsewhere.path())]), ichor_yaml::parse_str(name, text).unwrap());
    project.write(name, &ichor_sops::encrypt(&document, &project.path(name), &keys).unwrap().text);
}

#[test]
fn a_revision_is_compared_without_any_key() {
    if tool("git").is_none() {
        return;
    }
    let project = Project::empty();
    let spec = FIVE_NODES
        .replace("pools:", "varsFrom: [vars.sops.yaml, local.yaml]\ndefaults: {patches: [patch.yaml]}\npools:");
    project.write("home/cluster.yaml", &spec);
    project.write("home/patch.yaml", "machine:\n  env:\n    TOKEN: ${{ vars.token }}\n    SITE: ${{ vars.site }}\n");
    project.write("home/local.yaml", "site: attic\n");
    project.write(".gitignore", "local.yaml\n");
    encrypt(&project, "home/vars.sops.yaml", "token: planted-token");
    encrypt(&project, "home/secrets.yaml", "certs: {}");
    let plan = |flags: &str| project.run(&format!("plan -f home --against git:HEAD --exit-code {flags}"));
    plan("").fails("bad-revision");
    project.shell(&format!("git init -q && {COMMIT}")).succeeds();
    plan("").succeeds().says("No changes").says("encrypted-values-masked");
    project.run("plan -f home --against git:--help").fails("bad-revision");

    let edited =
        spec.replace("v1.13.9", "v1.13.10").replace("wk2: {address: 192.168.1.22}", "wk3: {address: 192.168.1.23}");
    project.write("home/cluster.yaml", &edited);
    encrypt(&project, "home/vars.sops.yaml", "token: planted-other");
    let page = plan("--markdown").exits(3);
    page.says("### ichor plan: `lab`").says("from v1.13.9 to v1.13.10").says("machine.env.TOKEN").never_says("planted");
    page.says("\n+ node wk3").says("\n- node wk2").never_says("SITE");
    assert_eq!(plan("--json").exits(3).json()["nodes"][0]["upgrade"]["to"], "v1.13.10");
    assert_eq!(project.shell("git status --porcelain").succeeds().stdout.lines().count(), 2);
}

#[test]
fn settings_and_renames_are_shown_and_a_revision_runs_no_command() {
    if tool("git").is_none() {
        return;
    }
    let project = Project::empty();
    let with = |keys: &str| project.write("cluster.yaml", &FIVE_NODES.replace("pools:", &format!("{keys}\npools:")));
    let plan = || project.run("plan --against git:HEAD --exit-code");
    std::fs::create_dir_all(project.home()).unwrap();
    let runs = || std::fs::read_to_string(project.home().join("ran")).unwrap().lines().count();
    let vars = r#"varsFrom: [{command: [sh, -c, 'echo >> "$HOME/ran"; echo "a: b"']}]"#;
    with(&format!("protect: true\n{vars}"));
    project.shell(&format!("git init -q && {COMMIT}")).succeeds();
    plan().succeeds().says("No changes");
    assert_eq!(runs(), 1);
    with("protect: true");
    plan().fails("bad-revision").says("is not run");
    assert_eq!(runs(), 1);

    with(&format!(
        "backup: {{keep: 1}}\nwaive: [foreign-snapshot]\ndefaults: {{gates: [{{command: [date]}}]}}\n{vars}"
    ));
    project.edit("wk1:", "wk9:");
    let shown = plan().exits(3);
    shown.says("~ protect: true -> false").says("~ backup.keep: unset -> 1").says("~ waive").says("wk2: gates");
    shown.says("`ichor up --rebuild wk9`").never_says("--prune");
}
