//! The kubevirt provider, against a real API server. KubeVirt's controllers and the nodes are stand-ins.

mod changes;
mod disks;
pub(crate) mod life;
mod variants;

use std::fs;

use ichor_testbed::{HostCluster, wait_until};
use serde_json::{Value, json};

use crate::project::{Checked, Project, Ran};

const SPEC: &str = "\
version: 1
name: lab
provider: {kubevirt: {namespace: guests}}
secrets: secrets.yaml
talos: {version: v1.12.6}
kubernetes: {version: v1.34.3}
pools:
  cp: {role: controlplane, count: 1}
  wk: {role: worker, count: 1}
";

const VMS: &str = "/apis/kubevirt.io/v1/namespaces/guests/virtualmachines";
const INSTANCES: &str = "/apis/kubevirt.io/v1/namespaces/guests/virtualmachineinstances";
const VOLUMES: &str = "/apis/cdi.kubevirt.io/v1beta1/namespaces/guests/datavolumes";
const CORE: &str = "/api/v1/namespaces/guests";

#[test]
fn init_gives_a_project_whose_endpoint_follows_its_namespace() {
    let project = Project::empty();
    project.run("init --provider kubevirt --name lab").succeeds().never_says("warning");
    project.run("plan").fails("host-kubeconfig").says(".kube/config does not exist");
    let kept =
        project.shell("export KUBECONFIG=/absent; . ./.envrc; . ./.envrc; echo $ICHOR_HOST_KUBECONFIG; ichor plan");
    assert_eq!(kept.fails("host-kubeconfig").says("/absent does not exist").stdout, "/absent\n");
    project.edit("namespace: default", "namespace: guests");
    project.run("check").fails("endpoint-unserved").says("`https://lab-api.guests.svc.cluster.local:6443`");
}

pub(crate) fn project(kubeconfig: &str, edits: &[(&str, &str)]) -> Project {
    let project = Project::new(SPEC);
    edits.iter().for_each(|(from, to)| project.edit(from, to));
    log_in(&project, kubeconfig);
    project
}

pub(crate) fn log_in(project: &Project, kubeconfig: &str) {
    fs::create_dir_all(project.home().join(".kube")).unwrap();
    fs::write(project.home().join(".kube/config"), kubeconfig).unwrap();
}

/// Every object in the namespace of the kinds that a cluster is made of.
fn objects(host: &HostCluster) -> Vec<(String, Value)> {
    let core = ["persistentvolumeclaims", "secrets", "services"].map(|plural| format!("{CORE}/{plural}"));
    let collections = [VMS, INSTANCES, VOLUMES].map(str::to_owned).into_iter().chain(core);
    let named = |path: String| {
        let plural = path.rsplit('/').next().unwrap().to_owned();
        let items = host.items(&path).into_iter();
        items.map(move |item| (format!("{plural}/{}", item["metadata"]["name"].as_str().unwrap()), item))
    };
    collections.flat_map(named).collect()
}

fn names(host: &HostCluster) -> Vec<String> {
    objects(host).into_iter().map(|(name, _)| name).collect()
}

/// When ichor last wrote to each object, and each one's UID.
fn writes(host: &HostCluster) -> Vec<String> {
    let write = |(name, object): (String, Value)| {
        let mut managers = object["metadata"]["managedFields"].as_array().into_iter().flatten();
        format!("{name} {} {:?}", object["metadata"]["uid"], managers.find(|entry| entry["manager"] == "ichor"))
    };
    objects(host).into_iter().map(write).collect()
}

fn address(host: &HostCluster, name: &str) -> Option<String> {
    host.get(&format!("{INSTANCES}/{name}"))["status"]["interfaces"][0]["ipAddress"].as_str().map(str::to_owned)
}

/// As `virtctl restart` does. Gives the new address.
pub(crate) fn restart(host: &HostCluster, name: &str) -> String {
    let old = address(host, name);
    assert_eq!(host.request("DELETE", &format!("{INSTANCES}/{name}"), &Value::Null).0, 200);
    wait_until("a new address", || address(host, name).is_some_and(|new| Some(new) != old));
    host.node(name).unwrap().wait_until("it to be back", |node| node.ready);
    address(host, name).unwrap()
}

pub(crate) fn halt(host: &HostCluster, name: &str) {
    let path = format!("{VMS}/{name}");
    host.request("PATCH", &path, &json!({"spec": {"runStrategy": "Halted"}}));
    wait_until("the VM to stop", || host.get(&path)["status"]["printableStatus"] == "Stopped");
}

/// Starts halted VMs together, and waits for their Talos API.
pub(crate) fn start(host: &HostCluster, names: &[impl AsRef<str>]) {
    let names = || names.iter().map(AsRef::as_ref);
    for name in names() {
        host.request("PATCH", &format!("{VMS}/{name}"), &json!({"spec": {"runStrategy": "Always"}}));
    }
    wait_until("the VMs to boot", || names().all(|name| host.node(name).is_some_and(|node| node.inspect().api_open)));
}

/// `up` gives up in time, and says this. A first run may end before the host has got that far.
#[track_caller]
fn stalls_on(project: &Project, words: &str) {
    wait_until(words, || {
        project.run("up --timeout 1s").exits(1).stderr.split("error[").skip(1).any(|it| it.contains(words))
    });
}

/// A claim stays while a pod that clones it runs. `down` must not end until it is gone.
pub(crate) fn while_down_waits_for_the_images_claim(host: &HostCluster, project: &Project, meanwhile: impl FnOnce()) {
    let claim = names(host).into_iter().find(|name| name.starts_with("persistentvolumeclaims/lab-image-")).unwrap();
    let set_finalizers = |finalizers: &[&str]| {
        let patch = json!({"metadata": {"finalizers": finalizers}});
        assert_eq!(host.request("PATCH", &format!("{CORE}/{claim}"), &patch).0, 200);
    };
    set_finalizers(&["kubernetes.io/pvc-protection"]);
    let is_deleted = || !host.get(&format!("{CORE}/{claim}"))["metadata"]["deletionTimestamp"].is_null();
    kill_when(project, "down --yes", "the claim to be deleted", is_deleted);
    project.run("down --yes --timeout 1s").exits(1).says("lab-image-");
    meanwhile();
    set_finalizers(&[]);
}

pub(crate) fn kill_when(project: &Project, arguments: &str, what: &str, mut condition: impl FnMut() -> bool) {
    let mut child = project.start(arguments);
    wait_until(what, || condition() || child.try_wait().unwrap().is_some());
    child.kill().unwrap();
    let ran = Ran::of(child);
    assert_eq!(ran.code, None, "it ended before {what}:\n{}", ran.stderr);
}

/// Runs a command that looks only once, until no node was too slow for it. A dial passes through three busy servers.
#[track_caller]
fn look(project: &Project, arguments: &str) -> Checked {
    let mut last = None;
    wait_until("every node to answer in time", || {
        let ran = last.insert(project.run(arguments));
        !["timed out", "stopped answering"].iter().any(|it| ran.stdout.contains(it) || ran.stderr.contains(it))
    });
    last.unwrap().succeeds()
}

/// Runs `up`, and gives its steps, which must be those of the plan.
#[track_caller]
pub(crate) fn up_as_planned(project: &Project) -> Vec<String> {
    let steps = |ran: Checked| {
        let report = ran.json();
        let step = |it: &Value| format!("{} {}", it["subject"].as_str().unwrap(), it["action"].as_str().unwrap());
        let mut steps: Vec<String> = report["steps"].as_array().unwrap().iter().map(step).collect();
        steps.sort();
        steps
    };
    let planned = steps(look(project, "plan --json"));
    assert_eq!(steps(project.run("up --yes --json").succeeds()), planned);
    planned
}
