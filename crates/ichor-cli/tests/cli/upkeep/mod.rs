//! Day two: upgrading, rebooting, shrinking, repairing and restoring a running cluster.

mod kept;
mod maintenance;
mod real;
mod rebuild;
mod recovery;
mod removal;
mod snapshots;
mod soak;
mod turns;
mod upgrades;
pub(crate) mod volumes;

use ichor_testbed::{Factory, Node, Point, Testbed};
use serde_json::Value;

use crate::project::{FIVE_NODES, Project, Ran, five_machines};

const NODES: &str = "/api/v1/nodes";
const LOCK: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/ichor";

/// The five nodes on these versions, under a contract that the oldest Talos reads.
fn spec(talos: &str, kubernetes: &str) -> String {
    let talos = format!("{{version: {talos}, contract: v1.6, factory: '{}'}}", Factory::URL);
    FIVE_NODES.replace("{version: v1.13.9}", &talos).replace("v1.34.3", kubernetes)
}

/// A running light cluster. A [`Factory`] must be running.
fn running_on(talos: &str, kubernetes: &str) -> (Project, Testbed) {
    let project = Project::new(&spec(talos, kubernetes).replace("pools:", "defaults: {installDisk: /dev/sda}\npools:"));
    let testbed = Testbed::light(five_machines().into_iter().map(|machine| machine.with_talos(talos)));
    project.run("up --yes").succeeds();
    (project, testbed)
}

/// The steps of `plan --json` or `up --json`, in their order.
fn in_order(report: &Value) -> Vec<String> {
    let step = |step: &Value| format!("{} {}", step["action"].as_str().unwrap(), step["subject"].as_str().unwrap());
    report["steps"].as_array().unwrap().iter().map(step).collect()
}

/// Runs `up`, and checks that each subject got what `plan` showed, and that nothing is left. Gives the steps.
#[track_caller]
fn up_as_planned(project: &Project, flags: &str) -> Vec<String> {
    let planned = in_order(&project.run(&format!("plan --json {flags}")).succeeds().json());
    let done = in_order(&project.run(&format!("up --yes --json {flags}")).succeeds().json());
    let by_subject = |mut steps: Vec<String>| {
        steps.sort_by_key(|step| step.split_once(' ').unwrap().1.to_owned());
        steps
    };
    assert_eq!(by_subject(done.clone()), by_subject(planned));
    project.run(&format!("plan --exit-code {flags}")).succeeds();
    done
}

/// Runs the command until a node reaches the point, and kills it there. Gives that node.
#[track_caller]
fn kill_at(project: &Project, testbed: &Testbed, command: &str, point: Point) -> Node {
    let hold = testbed.hold(point);
    let mut run = project.start(command);
    ichor_testbed::wait_until(&format!("{point:?}"), || {
        !hold.arrivals().is_empty() || run.try_wait().unwrap().is_some()
    });
    run.kill().unwrap();
    let ran = Ran::of(run);
    assert_eq!(ran.code, None, "it ended before {point:?}:\n{}", ran.stderr);
    hold.wait()
}

/// Runs the command until it has said this, and kills it.
#[track_caller]
fn kill_once_said(project: &Project, command: &str, text: &str) {
    let log = std::fs::File::create(project.path("log")).unwrap();
    let mut run = project.command(crate::project::binary()).args(command.split(' ')).stderr(log).spawn().unwrap();
    ichor_testbed::wait_until(text, || project.read("log").contains(text) || run.try_wait().unwrap().is_some());
    run.kill().unwrap();
    run.wait().unwrap();
    assert!(project.read("log").contains(text), "{}", project.read("log"));
}

fn nodes(testbed: &Testbed) -> Vec<Value> {
    testbed.kubernetes("GET", NODES, &Value::Null).1["items"].as_array().unwrap().clone()
}

fn names(nodes: impl IntoIterator<Item = Value>) -> Vec<String> {
    nodes.into_iter().map(|node| node["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

fn cordoned(testbed: &Testbed) -> Vec<String> {
    names(nodes(testbed).into_iter().filter(|node| node["spec"]["unschedulable"] == true))
}

/// Changes an object, and tries again if something else got in between.
fn edit(testbed: &Testbed, path: &str, change: impl Fn(&mut Value)) {
    ichor_testbed::wait_until(path, || {
        let (_, mut object) = testbed.kubernetes("GET", path, &Value::Null);
        change(&mut object);
        testbed.kubernetes("PUT", path, &object).0 == 200
    });
}

fn talos_versions(testbed: &Testbed) -> Vec<String> {
    testbed.nodes().iter().map(|node| node.inspect().talos_version).collect()
}

/// No node is cordoned, and no note of ichor's is left.
#[track_caller]
fn assert_tidy(testbed: &Testbed) {
    assert_eq!(cordoned(testbed), [""; 0]);
    assert!(nodes(testbed).iter().all(|node| !node["metadata"]["annotations"].to_string().contains("\"ichor/")));
}

/// The names of the files that `backup` has written, oldest first.
fn snapshots(project: &Project) -> Vec<String> {
    let files = std::fs::read_dir(project.path("backups")).into_iter().flatten();
    let files = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut files: Vec<String> =
        files.filter(|name| !name.starts_with('.')).map(|name| format!("backups/{name}")).collect();
    files.sort();
    files
}
