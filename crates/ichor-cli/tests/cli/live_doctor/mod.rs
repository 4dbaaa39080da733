//! `ichor doctor` on stand-in nodes. Each test sets up a cause, and the nodes work out its symptoms.

mod boot;
mod cluster;
mod crashes;
mod first_boot;
mod reach;

use ichor_testbed::{Machine, Mode, Options, Testbed, isolated, wait_until};
use serde_json::Value;

use crate::examining::{begins_with, codes, report};
use crate::project::{FIVE_NODES, Project, counts, five_machines, one_node};

/// With nothing but what talosctl has.
const WITHOUT_SPEC: &str = "--talosconfig .ichor/lab/talosconfig";

/// A network on which discovery works.
fn start(machines: impl IntoIterator<Item = Machine>) -> Testbed {
    Testbed::start(Options { discovery: true, ..Options::new(Mode::Light) }, machines).unwrap()
}

fn lone_machine() -> Machine {
    Machine::new("192.168.1.11/24")
}

fn running() -> (Project, Testbed) {
    let (project, testbed) = (Project::new(FIVE_NODES), start(five_machines()));
    project.run("up --yes").succeeds();
    (project, testbed)
}

/// Has talosctl send each node its rendered config, as somebody without ichor's checks would.
fn apply_by_hand(project: &Project, nodes: &[(&str, &str)]) {
    project.edit("pools:", "defaults: {installDisk: /dev/sda}\npools:");
    project.run("render").succeeds();
    project.run("env").succeeds();
    for (name, address) in nodes {
        project.shell(&format!("talosctl apply-config -i -n {address} -f rendered/nodes/{name}.yaml")).succeeds();
    }
}

/// Repeats the command until the node takes it.
fn talosctl(project: &Project, node: &str, command: &str) {
    let line = format!("exec -- talosctl -e {node} -n {node} {command}");
    wait_until(command, || project.run(&line).code == Some(0));
}

/// The doctor gets one try, once the nodes show the state that the test has set up.
#[track_caller]
fn examine(testbed: &Testbed, project: &Project, arguments: &str) -> Value {
    testbed.wait_until_settled();
    report(project, arguments)
}

/// Checks that the first finding has this code and says all of these things.
#[track_caller]
fn names(testbed: &Testbed, project: &Project, arguments: &str, code: &str, texts: &[&str]) -> Value {
    let report = examine(testbed, project, arguments);
    assert!(begins_with(&report, code, texts), "expected {code} with {texts:?}: {report:#}");
    report
}

/// [`names`] with the spec, and with only a talosconfig.
#[track_caller]
fn both_name(testbed: &Testbed, project: &Project, code: &str, texts: &[&str]) -> Value {
    names(testbed, project, WITHOUT_SPEC, code, texts);
    names(testbed, project, "", code, texts)
}

#[track_caller]
fn finds_nothing(testbed: &Testbed, project: &Project, arguments: &str) -> Value {
    let report = examine(testbed, project, arguments);
    assert!(codes(&report["findings"]).is_empty(), "{report:#}");
    report
}

/// Checks that the report for people has all of these.
#[track_caller]
fn shows(project: &Project, arguments: &str, texts: &[&str]) {
    let ran = project.run(&format!("doctor {arguments}")).succeeds();
    let said = format!("{}{}", ran.stdout, ran.stderr);
    assert!(texts.iter().all(|text| said.contains(text)), "expected {texts:?}: {said}");
}

#[test]
fn a_healthy_cluster_has_no_finding_and_is_not_changed() {
    isolated(|| {
        let (project, testbed) = running();
        let applies = counts(&testbed, |node| node.applies + node.bootstraps + node.reboots);
        for arguments in ["", WITHOUT_SPEC] {
            let report = finds_nothing(&testbed, &project, arguments);
            assert!(report["chain"].as_array().unwrap().iter().all(|link| link["state"] == "sound"), "{report:#}");
        }
        shows(&project, "", &["✓ etcd         cp1, cp2, cp3", "All checks passed."]);

        // A reader, who was told of one endpoint, finds the other nodes through it.
        let reader = project.run("talosconfig --role reader").succeeds().stdout.clone();
        let others = |line: &&str| !line.contains("- 192.168.1.") || line.ends_with(".11");
        project.write("reader", &reader.lines().filter(others).collect::<Vec<_>>().join("\r\n"));
        finds_nothing(&testbed, &project, "--talosconfig reader");
        let texts = ["cp1, cp2, cp3, wk1, wk2", "only `os:admin` may read", "among the checks that could be made"];
        shows(&project, "--talosconfig reader", &texts);
        assert_eq!(counts(&testbed, |node| node.applies + node.bootstraps + node.reboots), applies);
    });
}

#[test]
fn a_talosconfig_that_is_none_is_refused_without_being_quoted() {
    let project = Project::new(&one_node(""));
    let whole = project.run("talosconfig").succeeds().stdout.clone();
    let key = whole.lines().find(|line| line.contains("key: ")).unwrap();
    let without = |part: &str| whole.lines().filter(|line| !line.contains(part)).collect::<Vec<_>>().join("\n");
    for (text, expected) in [
        (String::new(), "no current context"),
        ("[a list]".to_owned(), "no current context"),
        (without("crt: "), "lacks a valid `ca`, `crt` or `key`"),
        (without("192.168.1.11"), "has no endpoints"),
        (whole.replace("192.168.1.11", "two words"), "\"two words\" under"),
    ] {
        project.write("config", &text);
        project.run("doctor --talosconfig config").fails("talosconfig-unusable").says(expected).never_says(key.trim());
    }
}
