//! Decisions from states that a host passes through too quickly for a live test to catch.

use std::sync::{Arc, LazyLock};

use ichor_planner::{Answer, Api, Desired, Intent, Observed, Progress, Record, Request, Silence, Time};
use ichor_spec::{Environment, Providers};
use ichor_talos_config::Secrets;
use serde_json::{Value, json};

use super::{HostInfo, NamespaceInventory};
use crate::config::{Manifest, Objects};

static PROVIDERS: LazyLock<Providers> = LazyLock::new(|| Providers::new([&crate::KIND]));

const SPEC: &str = "{version: 1, name: lab, provider: kubevirt, talos: {version: v1.12.6}, kubernetes: {version: v1.34.3}, \
                    pools: {cp: {role: controlplane, count: 1}}}";

fn with(mut object: Manifest, path: &str, value: Value) -> Manifest {
    *path.split('/').fold(&mut object.0, |value, key| &mut value[key]) = value;
    object
}

/// `words` name what the namespace holds.
fn inventory(desired: &Desired, words: &str) -> NamespaceInventory {
    let (cluster, owners) = (desired.cluster(), || json!([{"kind": "Owner"}]));
    let (objects, node) = (Objects::of(cluster).unwrap(), &cluster.nodes[0]);
    let (image, machine) = (objects.image(node).unwrap(), objects.machine(node, desired.secrets()));
    let part = |kind: &str| {
        let disk = Manifest(machine["spec"]["dataVolumeTemplates"][0].clone());
        with(with(disk, "kind", json!(kind)), "status/phase", json!("Succeeded"))
    };
    let service = |address: &str| with(objects.service(), "spec/clusterIPs", json!([address]));
    let object = |word| match word {
        "service" => service("10.96.0.9"),
        "clashing-service" => service("10.95.0.9"),
        "importing" => with(image.clone(), "status", json!({"phase": "ImportInProgress", "progress": "12.50%"})),
        "image" => with(image.clone(), "status/phase", json!("Succeeded")),
        "deleted-image" => with(image.clone(), "metadata/deletionTimestamp", json!("now")),
        "deleted-service" => with(service("10.96.0.9"), "metadata/deletionTimestamp", json!("now")),
        "vm" => machine.clone(),
        "deleted-vm" => with(machine.clone(), "metadata/deletionTimestamp", json!("now")),
        "foreign-vm" => with(machine.clone(), "metadata/labels", json!({})),
        "secret" => objects.secret(machine.name(), Some(&Default::default())),
        "disk" => part("DataVolume"),
        "owned-disk" => with(part("DataVolume"), "metadata/ownerReferences", owners()),
        "claim" => part("PersistentVolumeClaim"),
        "owned-claim" => with(part("PersistentVolumeClaim"), "metadata/ownerReferences", owners()),
        other => panic!("{other}"),
    };
    let host_info = HostInfo { nodes: Some(Vec::new()), ..HostInfo::default() };
    NamespaceInventory::new("lab", Arc::new(host_info), words.split_whitespace().map(object))
}

fn observe(words: &str) -> (Desired, Observed) {
    let cluster =
        ichor_spec::load_text("cluster.yaml", SPEC, &Environment::default().with_providers(&PROVIDERS)).cluster;
    let desired = Desired::new(cluster.unwrap(), Secrets::placeholder());
    let mut observed = Observed::default();
    observed.saw_provider(Arc::new(inventory(&desired, words)), Time::ZERO);
    observed.saw(desired.cluster().nodes[0].address.clone(), Answer::Silent(Silence::PortClosed), Time::ZERO);
    observed.saw_api(Api::Silent(String::new()), Time::ZERO);
    (desired, observed)
}

fn decide(intent: Intent, words: &str) -> String {
    let (desired, observed) = observe(words);
    let request = Request { intent, ..Request::default() };
    let decision =
        ichor_planner::next(&desired, &request, &observed, &Record::default(), &Progress::default(), Time::ZERO);
    let refusals = decision.refusals.iter().map(|finding| finding.code().to_owned());
    let steps = decision.steps.iter().map(|step| step.action.name().to_owned());
    let waits = decision.waits.iter().filter(|wait| wait.deadline.is_some()).map(|wait| wait.awaited.to_string());
    refusals.chain(steps).chain(waits).collect::<Vec<_>>().join(" | ")
}

#[test]
fn a_machine_is_made_only_on_firm_ground() {
    for (held, expected) in [
        ("", "create-service | load-image"),
        ("image", "create-service"),
        ("service importing", "the import of lab-image-ID (ImportInProgress, 12.50%)"),
        ("service image", "create"),
        ("service image secret", "create"),
        ("service disk owned-claim", "create"),
        ("service image vm secret", "its VM to run (KubeVirt has not processed it yet)"),
        ("service image vm", "create-secret | its VM to run (KubeVirt has not processed it yet)"),
        ("service image deleted-vm", "the old VirtualMachine lab-cp-1 to be deleted"),
        ("service image owned-disk", "the old DataVolume lab-cp-1-system to be deleted"),
        ("service image owned-claim", "the old PersistentVolumeClaim lab-cp-1-system to be deleted"),
        ("service image claim", "name-taken"),
        ("service image foreign-vm", "name-taken"),
        ("clashing-service image", "subnet-clash"),
    ] {
        let decided = decide(Intent::Up, held);
        let id = decided.split_once("lab-image-").map_or("ID", |(_, rest)| &rest[..10]);
        assert_eq!(decided.replace(id, "ID"), expected, "{held}");
    }
}

#[test]
fn a_plan_shows_the_steps_that_follow_the_hosts_own_work() {
    for (held, expected) in [
        ("service importing", "create bootstrap"),
        ("service deleted-image", "load-image create bootstrap"),
        ("deleted-service image", "create-service create bootstrap"),
        ("service image deleted-vm owned-disk owned-claim", "create bootstrap"),
        ("service image owned-claim", "create bootstrap"),
    ] {
        let (desired, observed) = observe(held);
        let plan = ichor_planner::plan(&desired, &Request::default(), &observed, &Record::default(), Time::ZERO);
        let steps = plan.steps().map(|step| step.action.name()).filter(|name| *name != "erase-first-config");
        assert_eq!(steps.collect::<Vec<_>>().join(" "), expected, "{held}");
    }
}

#[test]
fn down_ends_only_when_the_host_has_let_go() {
    for (held, expected) in [
        ("service image vm owned-disk", "delete"),
        ("service image secret", "delete"),
        ("service image deleted-vm", "the VirtualMachine lab-cp-1 to be deleted"),
        ("service image owned-claim", "the PersistentVolumeClaim lab-cp-1-system to be deleted"),
        ("service image", "delete-image | delete-service"),
        ("foreign-vm claim", ""),
    ] {
        assert_eq!(decide(Intent::Down, held), expected, "{held}");
    }
}

#[test]
fn an_import_is_told_in_the_words_that_say_most() {
    for (running, message, expected) in [
        ("False", "got 404", "ImportInProgress, got 404, PVC a Pending"),
        ("False", "", "ImportInProgress, PVC a Pending"),
        ("False", " and ", "ImportInProgress, PVC a Pending"),
        ("True", "", "ImportInProgress"),
    ] {
        let conditions = json!([
            {"type": "Bound", "status": "False", "message": "PVC a Pending"},
            {"type": "Running", "status": running, "message": message},
        ]);
        let status = json!({"phase": "ImportInProgress", "progress": "N/A", "conditions": conditions});
        assert_eq!(super::import_state(&Manifest(json!({"status": status}))).unwrap(), expected);
    }
}

#[test]
fn a_size_that_the_host_has_respelled_is_no_change() {
    let sized = |cores: u8, memory: &str| json!({"domain": {"cpu": {"cores": cores}, "memory": {"guest": memory}}});
    assert_eq!(super::machines::changes(&sized(2, "4G"), &sized(4, "4000000000")), ["cpus from 2 to 4"]);
    assert_eq!(super::machines::changes(&sized(2, "4G"), &sized(2, "4Gi")), ["memory from 4G to 4Gi"]);
}
