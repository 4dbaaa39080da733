//! One cluster's day two with real etcd and a real API server, while a client keeps writing.

use ichor_test_support::tool;
use ichor_testbed::{Factory, Mode, Options, Phase, Point, Testbed, isolated, wait_until};
use serde_json::{Value, json};

use super::volumes::add_volume;
use super::{assert_tidy, edit, kill_at, kill_once_said, names, nodes, spec, talos_versions};
use crate::project::{Project, five_machines};

const PODS: &str = "/api/v1/namespaces/default/pods";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

/// Inline manifests that apply only in another order than they are written in, with one object given twice.
const MANIFESTS: &str = "\
cluster:
  inlineManifests:
    - name: a
      contents: |
        {apiVersion: example.net/v1, kind: Lamp, metadata: {name: hall, namespace: house, annotations: {lit: 'no'}}}
        ---
        {apiVersion: v1, kind: Namespace, metadata: {name: house, labels: {given: first}}}
    - name: b
      contents: |
        {apiVersion: v1, kind: Namespace, metadata: {name: house}}
        ---
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: lamps.example.net}
        spec:
          group: example.net
          scope: Namespaced
          names: {kind: Lamp, plural: lamps}
          versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";

fn assert_manifests_are_synced(testbed: &Testbed) {
    let get = |path| testbed.kubernetes("GET", path, &Value::Null).1;
    let proxy = get("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy");
    assert!(proxy.to_string().contains("kube-proxy:v1.34.3"), "{proxy}");
    let lamp = &get("/apis/example.net/v1/namespaces/house/lamps/hall")["metadata"];
    let marks = json!({"lit": "no", "config.k8s.io/owning-inventory": "talos-bootstrap-manifests-inventory"});
    assert_eq!((&lamp["annotations"], &lamp["managedFields"][0]["manager"]), (&marks, &json!("talos")));
    assert_eq!(get("/api/v1/namespaces/house")["metadata"]["labels"]["given"], "first");
}

/// A running pod on wk1, and a budget that lets it go nowhere. With no grace period, it needs no kubelet to stop it.
fn pin_a_pod(testbed: &Testbed) {
    let (labels, containers) = (json!({"app": "db"}), json!([{"name": "db", "image": "db"}]));
    let spec = json!({"nodeName": "wk1", "terminationGracePeriodSeconds": 0, "containers": containers});
    let pod = json!({"metadata": {"name": "db-0", "labels": labels}, "spec": spec});
    wait_until("the default service account", || matches!(testbed.kubernetes("POST", PODS, &pod).0, 201 | 409));
    edit(testbed, &format!("{PODS}/db-0/status"), |pod| {
        pod["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    });
    let budget =
        json!({"metadata": {"name": "keep-db"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": labels}}});
    testbed.kubernetes("POST", BUDGETS, &budget);
}

/// A pod that names wk1, and so comes back there each time that it is evicted.
fn keep_a_pod_coming_back(testbed: &Testbed) {
    let (labels, containers) = (json!({"app": "radio"}), json!([{"name": "radio", "image": "radio"}]));
    let spec = json!({"nodeName": "wk1", "terminationGracePeriodSeconds": 0, "containers": containers});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
    let set = json!({"metadata": {"name": "radio"}, "spec": spec});
    testbed.kubernetes("POST", "/apis/apps/v1/namespaces/default/replicasets", &set);
    wait_until("its pod", || testbed.kubernetes("GET", PODS, &Value::Null).1.to_string().contains("radio-"));
}

fn revision_after_writes(testbed: &Testbed) -> u64 {
    testbed.keep_writing().stop();
    let (_, list) = testbed.kubernetes("GET", PODS, &Value::Null);
    list["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

/// A client that still has this revision from before a restore must be told to list again.
fn assert_is_compacted(testbed: &Testbed, revision: u64) {
    let path = format!("{PODS}?resourceVersion={revision}&resourceVersionMatch=Exact");
    let (code, body) = testbed.kubernetes("GET", &path, &Value::Null);
    assert_eq!(code, 410, "{body}");
}

#[test]
fn no_acknowledged_write_is_lost_through_upgrades_removals_and_a_restore() {
    isolated(|| {
        let machines = five_machines().into_iter().take(4).map(|machine| machine.with_talos("v1.12.6"));
        let options = Options { validate: false, ..Options::new(Mode::Full) };
        let (Some(_), Some(testbed)) = (tool("etcdctl"), Testbed::start(options, machines)) else { return };
        let _factory = Factory::start();
        let project = Project::new(&spec("v1.12.6", "v1.34.2").replace("      wk2: {address: 192.168.1.22}\n", ""));
        project.write("manifests.yaml", MANIFESTS);
        project.edit("pools:", "defaults: {patches: [manifests.yaml]}\npools:");
        project.run("up --yes").succeeds();
        let writer = testbed.keep_writing();

        pin_a_pod(&testbed);
        keep_a_pod_coming_back(&testbed);
        kill_once_said(&project, "reboot --node wk1 --yes", "default/db-0: The disruption budget keep-db");
        assert_eq!(testbed.node(3).inspect().reboots, 0);
        ichor_testbed::wait_until("the doctor to name the budget", || {
            project.run("doctor").stdout.contains("a drain of wk1 cannot evict the pods under default/keep-db")
        });
        testbed.kubernetes("DELETE", &format!("{BUDGETS}/keep-db"), &Value::Null);

        project.edit("v1.12.6", "v1.13.9");
        project.edit("v1.34.2", "v1.34.3");
        kill_at(&project, &testbed, "up --yes", Point::Phase(Phase::Upgrading));
        project.run("up --yes").succeeds();
        assert_eq!(talos_versions(&testbed), ["v1.13.9"; 4]);
        let (code, bare_pod) = testbed.kubernetes("GET", &format!("{PODS}/db-0"), &Value::Null);
        assert!(code == 200 && bare_pod["metadata"]["deletionTimestamp"].is_null(), "{bare_pod}");
        assert_manifests_are_synced(&testbed);
        assert_tidy(&testbed);

        testbed.node(1).swap_for_blank();
        project.run("up --yes --replace cp2").succeeds();
        project.edit("      cp1: {address: 192.168.1.11}\n      cp2: {address: 192.168.1.12}\n", "");
        project.run("up --yes --prune").succeeds();
        assert_eq!(names(nodes(&testbed)), ["cp3", "wk1"]);
        let written = writer.stop();
        assert_eq!((testbed.lost_writes(&written), testbed.quorum_losses()), (Vec::new(), 0));

        // With the API down, the volumes are read from real etcd's database, in the API server's own encoding.
        add_volume(&testbed, "orders", "cp3", "/var/local/orders");
        project.run("backup -o snapshot").succeeds();
        let seen = revision_after_writes(&testbed);
        testbed.node(2).swap_for_blank();
        assert!(testbed.etcd_clusters().is_empty());
        project.run("restore snapshot --yes").fails("data-would-be-lost").says("orders (claim shop/orders)");
        project.run("restore snapshot --yes --discard-data cp3").succeeds();
        assert_eq!(testbed.lost_writes(&written), [""; 0]);
        assert_is_compacted(&testbed, seen);

        let seen = revision_after_writes(&testbed);
        project.run("restore snapshot --yes --discard-data cp3").succeeds();
        assert_is_compacted(&testbed, seen);
        println!("{} writes were acknowledged", written.len());
    });
}
