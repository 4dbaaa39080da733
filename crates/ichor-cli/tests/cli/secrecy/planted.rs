//! Secrets in every form that people write them in reach the nodes, and no output, log or file that is meant for git.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ichor_testbed::{Machine, Testbed, isolated};

use super::{PLANTED, files_in, plant};
use crate::project::{Checked, Project, one_node};

pub(super) const PATCH: &str = include_str!("patch.yaml");
pub(super) const VALUES: &str = include_str!("values.yaml");

/// These have no sign of a secret. They are known by their origin, and hidden later because they have none.
const BY_ORIGIN: &str = "
machine:
  env: {A: '${{ vars.token }}', B: '${{ env.PRIVATE }}'}
  files: [{op: create, permissions: 0o644, path: /var/b, content: 'a line with ${{ vars.token }}'}]
";

/// Runs ichor with the whole log on standard error, and checks its status and that it shows nothing planted.
#[track_caller]
fn run(project: &Project, arguments: &str, status: i32) -> Checked {
    let checked = project.shell(&format!("PRIVATE={PLANTED}-env ICHOR_LOG=trace ichor {arguments}")).exits(status);
    project.watch.search(arguments, &checked.stdout);
    project.watch.search(arguments, &checked.stderr);
    checked
}

fn project_with(spec: &str) -> Project {
    let mut project = Project::new(spec);
    project.watch.secrets.push(PLANTED.to_owned());
    project
}

#[track_caller]
fn search_files(project: &Project, folder: &str) {
    let files = files_in(&project.path(folder));
    assert!(!files.is_empty(), "{folder} is empty");
    for file in files {
        project.watch.search(&file.display().to_string(), &fs::read_to_string(&file).unwrap());
    }
}

#[track_caller]
fn assert_has_all(text: &str, secrets: &[String]) {
    let missing: Vec<&String> = secrets.iter().filter(|secret| !text.contains(*secret)).collect();
    assert!(missing.is_empty(), "{missing:?} are not in\n{text}");
}

#[test]
fn a_clusters_whole_life_shows_no_secret() {
    isolated(|| {
        let testbed = Testbed::light([Machine::new("192.168.1.11/24")]);
        let project = project_with(&format!("{}varsFrom: vars.yaml\n", one_node("patches: [origin.yaml]")));
        project.write("vars.yaml", &format!("token: {PLANTED}-variable"));
        project.write("origin.yaml", BY_ORIGIN);
        let (patch, secrets) = plant(PATCH, "first");
        assert!(secrets.len() >= 50, "{}", secrets.len());
        project.patch(&patch);

        for json in ["", "--json"] {
            run(&project, &format!("check {json}"), 0);
            run(&project, &format!("nodes {json}"), 0).says("cp1");
            run(&project, &format!("image {json}"), 0).says("metal-amd64.iso");
            run(&project, &format!("discover 192.168.1.11 {json}"), 0).says("/dev/");
            run(&project, &format!("plan --exit-code {json}"), 3).says("cp1");
            run(&project, &format!("render {json}"), 0).says("rendered");
        }
        assert_has_all(&project.read("rendered/nodes/cp1.yaml"), &secrets);
        run(&project, "up --yes", 0).says("ApplyConfiguration: ok");
        assert_eq!(testbed.node(0).inspect().applies, 1);
        run(&project, "plan --exit-code", 0).says("No changes");
        for command in ["status", "status --json", "doctor", "doctor --json", "doctor --markdown"] {
            run(&project, command, 0).says("lab");
        }
        run(&project, "doctor --talosconfig .ichor/lab/talosconfig", 0).says("cp1");
        for command in ["doctor rendered/nodes patch.yaml", "doctor rendered/nodes patch.yaml --markdown"] {
            run(&project, command, 0).says("2 Talos files");
        }
        run(&project, "env", 0).says("KUBECONFIG");
        run(&project, "kubeconfig -o admin.kubeconfig", 0).says("Wrote");
        run(&project, "talosconfig -o admin.talosconfig", 0).says("Wrote");

        // Each secret is replaced by another, and then all are removed, with the files that said what they were.
        let (second_patch, second_secrets) = plant(PATCH, "second");
        for (patch, origin) in [(second_patch.as_str(), BY_ORIGIN), ("machine: {}", "machine: {}")] {
            project.patch(patch);
            project.write("origin.yaml", origin);
            for command in
                ["plan", "plan --json", "plan --against rendered/nodes", "plan --against rendered/nodes --json"]
            {
                run(&project, &format!("{command} --exit-code"), 3).says("/var/a/docker.json").says("(secret)");
            }
        }
        project.patch(&second_patch);
        let shown = project.shell("ichor plan --show-secrets --json").succeeds();
        assert_has_all(&shown.stdout, &[secrets, second_secrets].concat());

        project.patch(&patch.replace("Europe/Oslo", &format!("Europe/Oslo\n    NEW_TOKEN: {PLANTED}-new")));
        project.shell("ichor up --yes --show-secrets").succeeds().says(&format!("{PLANTED}-new"));
        run(&project, "down --yes", 0).says("1 node reset");

        assert_eq!(crate::log::logs(&project).len(), 3);
        search_files(&project, ".ichor/lab/logs");
        for file in [".ichor", "rendered"].into_iter().flat_map(|folder| files_in(&project.path(folder))) {
            if file.metadata().unwrap().permissions().mode() & 0o077 != 0 {
                project.watch.search(&file.display().to_string(), &fs::read_to_string(&file).unwrap());
            }
        }
    });
}

#[test]
fn import_encrypts_every_form_and_gives_the_same_configs() {
    let project = project_with(&one_node("installDisk: /dev/sda"));
    let (patch, _) = plant(PATCH, "first");
    project.patch(&patch);
    run(&project, "render", 0);
    run(&project, "import talosctl rendered/nodes -o from-configs", 0);
    search_files(&project, "from-configs");
    run(&project, "plan -f from-configs --against rendered/nodes --exit-code", 0).says("No changes");
}

#[test]
fn import_encrypts_what_talhelper_had_in_the_clear_and_keeps_the_rest_as_written() {
    let project = project_with(&one_node(""));
    let (patch, mut secrets) = plant(PATCH, "first");
    project.write("old/patch.yaml", &patch.replace('$', "$$"));
    let (more, more_secrets) = plant(
        "clusterName: lab\nendpoint: https://192.168.1.11:6443\ntalosVersion: v1.12.6\nkubernetesVersion: v1.34.3\n\
         patches: ['@patch.yaml', 'machine: {env: {A_TOKEN: HUSH, B_TOKEN: \"${WORD}\", C: \"${DB_PASSWORD}\"}}']\n\
         nodes: [{hostname: cp1, ipAddress: 192.168.1.11, controlPlane: true, installDisk: /dev/sda}]\n\
         ---\nZONE: attic\nWORD: HUSH\nDB_PASSWORD: HUSH\n",
        "more",
    );
    secrets.extend(more_secrets);
    let (talconfig, talenv) = more.split_once("---\n").unwrap();
    project.write("old/talconfig.yaml", talconfig);
    project.write("old/talenv.yaml", talenv);
    project.write("old/talsecret.yaml", &project.read("secrets.yaml"));
    // The folder has a .gitignore of its own, which says nothing of a plain bundle.
    project.write("new/.gitignore", "*.tmp\n");

    run(&project, "import talhelper old -o new", 0);
    assert_eq!(project.read("new/private/.gitignore"), "*\n");
    run(&project, "render -f new -o configs", 0);
    assert_has_all(&project.read("configs/nodes/cp1.yaml"), &secrets);
    fs::remove_dir_all(project.path("new/private")).unwrap();
    search_files(&project, "new");
    let kept = project.read("new/patch.yaml");
    assert!(kept.starts_with("# The tests put") && kept.contains("TZ: Europe/Oslo"), "{kept}");
    assert!(project.read("new/talenv.yaml").contains("ZONE: attic"));
}

#[test]
fn rendered_helm_values_keep_all_but_their_secrets() {
    let addons = "addons: {cilium: {values: v.yaml}, charts: [{name: x, chart: 'oci://r.test/x', values: v.yaml}]}";
    let project = project_with(&(one_node("") + addons));
    project.write("v.yaml", &plant(VALUES, "first").0);
    run(&project, "render", 0);
    search_files(&project, "rendered/addons");
    for release in ["cilium", "x"] {
        let values = project.read(&format!("rendered/addons/{release}.values.yaml"));
        assert!(values.contains("existingSecret: grafana-admin") && values.contains("enabled: true"), "{values}");
    }
}

#[test]
fn cluster_apis_objects_take_no_secret() {
    let spec = "version: 1\nname: lab\nprovider: capi\nsecrets: secrets.yaml\ntalos: {version: v1.12.6}\n\
                kubernetes: {version: v1.34.3}\npools: {cp: {role: controlplane, count: 1}}\n";
    let manifest = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{args: [--token, HUSH]}]}}";
    run(&project_with(spec), "render", 0);
    for (more, code) in [
        ("defaults: {patches: [{machine: {env: {http_proxy: 'http://bot:HUSH@proxy.test'}}}]}", "capi-secret-in-patch"),
        ("defaults: {annotations: {example.test/token: HUSH}}", "capi-secret-in-patch"),
        ("defaults: {vmPatches: [{metadata: {annotations: {password: HUSH}}}]}", "capi-secret-in-patch"),
        ("addons: {manifests: [m.yaml]}", "capi-secret-in-patch"),
        ("addons: {manifests: ['https://git.test/m.yaml?private_token=HUSH']}", "capi-secret-in-patch"),
    ] {
        let project = project_with(&plant(&format!("{spec}{more}"), "first").0);
        project.write("m.yaml", &plant(manifest, "first").0);
        for command in ["render", "render --template"] {
            run(&project, command, 1).says(code);
            assert!(!project.path("rendered").exists(), "{more}");
        }
    }
}
