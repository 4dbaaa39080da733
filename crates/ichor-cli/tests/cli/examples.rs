//! The examples work: those under `examples/`, and each piece of YAML and each command in the manual.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use ichor_yaml::{Indent, Node, Source, emit, map, parse_str};

use crate::project::{FIVE_NODES, Project, Ran, repository, without_install_disk};

/// The files that the manual's examples name.
const FILES: [(&str, &str); 8] = [
    ("audit-policy.yaml", "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata}]}"),
    ("extras/a.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"),
    ("host.kubeconfig", "{}"),
    ("overlays/lab/kustomization.yaml", "{resources: []}"),
    ("patches/all.yaml", "{machine: {env: {A: b}}}"),
    ("patches/network/a.yaml", "{machine: {env: {C: d}}}"),
    ("seed.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: seed}}"),
    ("vars.sops.yaml", "{tailscaleKey: hunter2, mirrorPassword: hunter2, diskPassphrase: hunter2}"),
];

const RECIPIENT: &str = "age1c5tmeuc99lzlpe2x4934xd7muh8tnn4a9p6awlct8ey45xqagppqt0vsyh";

fn files_in(folder: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path())
}

/// The blocks in this language, page by page.
fn blocks(language: &str) -> Vec<Vec<String>> {
    let pages = files_in("docs").filter(|page| page.extension().is_some_and(|it| it == "md"));
    let texts = pages.chain([repository().join("README.md")]).map(|page| fs::read_to_string(page).unwrap());
    let opening = format!("```{language}\n");
    let block = |rest: &str| rest.split("```").next().unwrap().to_owned();
    texts.map(|text| text.split(&opening).skip(1).map(block).collect()).collect()
}

fn overlay(base: &mut Node, part: &Node) {
    match (base.as_map_mut(), part.as_map()) {
        (Some(base), Some(part)) => part.iter().for_each(|(key, value)| overlay(base.entry(key), value)),
        _ => part.clone_into(base),
    }
}

#[test]
fn every_example_passes_check() {
    let project = Project::empty();
    for example in files_in("examples") {
        let mut check = project.command(crate::project::binary());
        check.envs(crate::homelab::VARIABLES);
        Ran::of(check.arg("check").arg("-f").arg(example).spawn().unwrap()).succeeds();
    }
}

/// A part of a spec is laid over the last whole one on its page.
#[test]
fn every_spec_and_patch_in_the_manual_passes_check() {
    let (project, mut checked, mut refused) = (Project::empty(), 0, Vec::new());
    FILES.into_iter().for_each(|(name, text)| project.write(name, text));
    let password_manager = project.watch.folder.join("op");
    fs::write(&password_manager, "#!/bin/sh\necho 'tailscaleKey: hunter2'\n").unwrap();
    fs::set_permissions(&password_manager, fs::Permissions::from_mode(0o755)).unwrap();
    for page in blocks("yaml") {
        let mut whole = parse_str("base", &without_install_disk(FIVE_NODES)).unwrap();
        overlay(&mut whole, &parse_str("current", "{version: 2, talos: {version: v1.14.3}}").unwrap());
        for block in page {
            // A block that starts with a file's name is that file.
            if let Some(name) = block.lines().next().unwrap().strip_prefix("# ").filter(|it| it.ends_with(".yaml")) {
                project.write(name, &block);
                if block.contains("extends:") {
                    project.run(&format!("check -f {name}")).succeeds().says(" 0 warnings");
                }
                continue;
            }
            let part = ichor_yaml::parse(&Source::new("block", &block)).unwrap().remove(0);
            let is_talos_document = part.str_at("apiVersion") == Some("v1alpha1");
            let first_key = part.as_map().and_then(|map| map.iter().next()).map(|(key, _)| key);
            let part = match first_key.filter(|_| !is_talos_document) {
                // A Role and a `.sops.yaml` are other programs' files.
                Some("apiVersion" | "creation_rules") => continue,
                Some("version") => {
                    whole = part.clone();
                    part
                }
                Some("patches") => map! { "defaults" => part },
                Some("vmPatches") => map! { "provider" => map! { "kubevirt" => part } },
                None | Some("machine") => {
                    project.write("patch.yaml", &block);
                    parse_str("part", "{pools: {cp: {patches: [patch.yaml]}}}").unwrap()
                }
                Some(_) => part,
            };
            let mut spec = whole.clone();
            overlay(&mut spec, &part);
            project.write("cluster.yaml", &emit([&spec], Indent::Two));
            let ran = project.run("check");
            // These are only warnings, but an example that has one does not do what it says.
            let wrong =
                ["[patch-", "[setting-overridden", "[image-", "[pod-security", "[chart-", "[extension", "[encryption"];
            let is_wrong = wrong.iter().any(|code| ran.stderr.contains(code));
            refused.extend((ran.code != Some(0) || is_wrong).then(|| format!("{block}\n{}", ran.stderr)));
            checked += 1;
        }
    }
    assert!(refused.is_empty(), "{}", refused.join("\n"));
    assert!(checked > 15, "only {checked} were found");
}

/// `--help` is looked at only after the words before it have been understood.
#[test]
fn every_command_in_the_manual_is_understood() {
    let (project, mut checked) = (Project::empty(), 0);
    let workflows = files_in("examples/automation").filter(|file| file.extension().is_some_and(|it| it == "yml"));
    let steps = workflows.map(|file| fs::read_to_string(file).unwrap().replace("\"$RECIPIENT\"", RECIPIENT));
    let steps = steps.map(|text| text.lines().filter(|line| line.contains("- run: ")).collect::<Vec<_>>().join("\n"));
    let scripts: Vec<String> = blocks("sh").into_iter().flatten().chain(steps).collect();
    for line in scripts.iter().flat_map(|script| script.lines()) {
        let line = line.replace("age1...", RECIPIENT);
        let code = line.split(" #").next().unwrap();
        for (at, _) in code.match_indices("ichor ").filter(|(at, _)| *at == 0 || code[..*at].ends_with([' ', '('])) {
            let call = code[at..].split(['&', '|', '>', ')', '\\']).next().unwrap().split(" -- ").next().unwrap();
            project.run(&format!("{} --help", &call["ichor ".len()..])).succeeds();
            checked += 1;
        }
    }
    assert!(checked > 30, "only {checked} were found");
    project.run("up --no-such-flag --help").exits(2);
}

#[test]
fn the_renovate_rule_finds_both_versions_in_a_new_project() {
    let config = fs::read_to_string(repository().join("examples/automation/renovate.json")).unwrap();
    let config: serde_json::Value = serde_json::from_str(&config).unwrap();
    let pattern = regex::Regex::new(config["customManagers"][0]["matchStrings"][0].as_str().unwrap()).unwrap();
    let project = Project::empty();
    project.run("init --provider libvirt").succeeds();
    let spec = project.read("cluster.yaml");
    let found: Vec<_> = pattern.captures_iter(&spec).collect();
    let names: Vec<_> = found.iter().map(|it| &it["depName"]).collect();
    assert_eq!(serde_json::json!(names), config["packageRules"][0]["matchDepNames"]);
    assert!(found.iter().all(|it| it["currentValue"].starts_with("v1.")), "{spec}");
}
