//! `check`, `render`, `explain` and the other commands that dial nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ichor_test_support::talosctls;

use crate::project::{FIVE_NODES, Project};

#[test]
fn a_bad_spec_gets_all_its_errors_at_once_and_nothing_changes() {
    let project = Project::new(FIVE_NODES);
    project.edit("role: worker", "role: wroker");
    project.edit("{address: 192.168.1.12}", "{adress: 192.168.1.12}");
    project.patch("machine:\n  nodeLables: {a: b}\n");
    for command in ["check", "render", "plan", "up --yes"] {
        let failed = project.run(command).exits(1);
        failed.says("--> cluster.yaml:15:13").says("cp2: {adress: 192.168.1.12}").says("`address`").says("wroker");
        assert_eq!(failed.stdout, "");
    }
    assert!(!project.path(".ichor").exists() && !project.path("rendered").exists());

    project.edit("wroker", "worker");
    project.edit("adress", "address");
    let report = project.run("check --json").exits(1).json();
    let finding = report["findings"][0].as_object().unwrap();
    let keys = ["code", "severity", "message", "help", "file", "line", "object", "field"];
    assert!(finding.keys().eq(keys), "{finding:?}");
    assert_eq!((&finding["file"], &finding["line"]), (&"patch.yaml".into(), &2.into()));
    project.run(&format!("explain {}", finding["code"].as_str().unwrap())).succeeds();
}

#[test]
fn a_generated_value_is_blamed_on_its_key_and_not_on_a_patch_beside_it() {
    let project = Project::new(&FIVE_NODES.replace("v1.34.3", "v1.25.0"));
    project.patch("machine: {kubelet: {extraArgs: {v: 2}}}");
    project.run("check").fails("kubernetes-version").says("--> cluster.yaml:6").never_says("patch.yaml");
}

#[test]
fn rendered_files_are_private_and_talosctl_accepts_them() {
    for version in ["v1.12.6", "v1.13.9"] {
        let project = Project::new(&FIVE_NODES.replace("v1.13.9", version));
        project.edit("role: worker", "role: worker\n    image: {extensions: [iscsi-tools]}");
        project.patch("machine: {sysctls: {vm.nr_hugepages: 1024}}");
        let rendered = project.run("render -o out --json").succeeds().says("cp1, cp2, cp3").json();
        let files = rendered["files"].as_array().unwrap();
        assert_eq!(files.len(), 5 + 1 + 2);
        for file in files {
            let mode = fs::metadata(project.path(file.as_str().unwrap())).unwrap().permissions().mode();
            assert_eq!(mode & 0o777, 0o600, "{file}");
        }
        assert_eq!(project.read("out/.gitignore"), "*\n");
        for talosctl in talosctls() {
            let validate = format!("'{}' validate --strict --mode metal --config $node", talosctl.display());
            project
                .shell(&format!("for node in out/nodes/cp1.yaml out/nodes/wk1.yaml; do {validate}; done"))
                .succeeds();
        }
    }
}

#[test]
fn rendering_into_a_folder_in_use_hides_only_the_rendered_files_from_git() {
    let project = Project::new(FIVE_NODES);
    project.run("render -o .").succeeds();
    assert_eq!((project.read(".gitignore"), project.read("nodes/.gitignore")), ("/talosconfig\n".into(), "*\n".into()));
}

#[test]
fn rendering_replaces_no_persons_file_and_leaves_no_credentials_for_git() {
    for (theirs, said) in [
        ("nodes/cp1.yaml", "`--force`"),
        ("nodes/notes", "was not created by `ichor render`"),
        ("talosconfig", "`--force`"),
        (".gitignore", "`/talosconfig`"),
    ] {
        let project = Project::new(FIVE_NODES);
        project.write(theirs, "mine\n");
        project.run("render -o .").fails("bad-argument").says(said);
        assert_eq!(project.read(theirs), "mine\n");
        assert!(!project.path("schematics").exists());
    }
}

#[test]
fn rendering_names_the_files_of_nodes_that_left_and_keeps_them() {
    let project = Project::new(FIVE_NODES);
    project.run("render").succeeds();
    project.run("render").succeeds().never_says("left-behind");
    let fewer: Vec<_> = FIVE_NODES.lines().filter(|line| !line.contains("wk2")).collect();
    project.write("cluster.yaml", &fewer.join("\n"));
    project.run("render").succeeds().says("left-behind").says("nodes/wk2.yaml").never_says("nodes/wk1.yaml");
    assert!(project.path("rendered/nodes/wk2.yaml").exists());
}

#[test]
fn a_damaged_plain_bundle_is_never_quoted() {
    let project = Project::new(FIVE_NODES);
    project.write("secrets.yaml", "cluster:\n  secret: \"planted-secret\n  id: [\n");
    project.run("check").exits(1).says("secrets.yaml:").never_says("planted-secret");
}

#[test]
fn wrong_usage_and_a_missing_spec_are_told_apart() {
    let project = Project::empty();
    project.run("up --timeout soon").exits(2);
    project.run("check").fails("no-spec").says("ichor init");
    project.run("explain membr-is-blank").fails("bad-argument").says("did you mean `member-is-blank`?");
    project.run("explain gateway").fails("bad-argument").says("`gateway-is-node` or `gateway-outside-subnet`");
    assert_eq!(project.shell("ichor schema | head -c 1").succeeds().stderr, "");
}
