//! Three control planes: killing `up` and `down`, scaling, and VMs that restart, stop, vanish or are replaced.

use ichor_testbed::{HostCluster, HostOptions, Mode, Point, Rpc, isolated, wait_until};
use serde_json::Value;

use super::{
    CORE, INSTANCES, VMS, VOLUMES, address, halt, kill_when, look, names, project, restart, stalls_on, start,
    up_as_planned, writes,
};

const CONTROL_PLANES: [&str; 3] = ["lab-cp-1", "lab-cp-2", "lab-cp-3"];

fn etcd_clusters(host: &HostCluster) -> Vec<Vec<String>> {
    let mut clusters = host.testbed.etcd_clusters();
    clusters.iter_mut().for_each(|members| members.sort());
    clusters
}

#[test]
fn a_cluster_outlives_kills_restarts_and_changes() {
    isolated(|| {
        let Some(host) = HostCluster::start(HostOptions::new(Mode::Light, 5)) else { return };
        let project = project(&host.kubeconfig(), &[("controlplane, count: 1", "controlplane, count: 3")]);
        let is_healthy = || project.run("status --json").succeeds().json()["healthy"] == true;

        host.hold_imports(true);
        kill_when(&project, "up", "the import", || !host.items(VOLUMES).is_empty());
        stalls_on(&project, "ImportInProgress, 50.00%");
        host.hold_imports(false);
        let hold = host.testbed.hold(Point::After(Rpc::Bootstrap));
        kill_when(&project, "up", "a first config", || !host.items(&format!("{CORE}/secrets")).is_empty());
        kill_when(&project, "up", "the bootstrap", || !hold.arrivals().is_empty());
        drop(hold);
        project.forget();
        project.run("up").succeeds().says("warning[pod-network-quorum]");
        assert_eq!(host.testbed.etcd_clusters(), [CONTROL_PLANES]);
        assert_eq!(host.testbed.nodes().iter().map(|node| node.inspect().bootstraps).sum::<usize>(), 1);
        assert_eq!(host.items(VOLUMES).iter().filter(|it| it["spec"]["source"]["http"].is_object()).count(), 1);
        let mut hosts =
            CONTROL_PLANES.map(|it| host.get(&format!("{INSTANCES}/{it}"))["status"]["nodeName"].to_string());
        hosts.sort();
        assert_eq!(hosts, [1, 2, 3].map(|number| format!("\"host-{number}\"")));
        let before = writes(&host);
        assert_eq!(up_as_planned(&project), [""; 0]);
        assert_eq!(writes(&host), before);

        project.edit("worker, count: 1", "worker, count: 2");
        assert_eq!(up_as_planned(&project), ["lab-wk-2 Secret erase-first-config", "lab-wk-2 create"]);

        let moved = restart(&host, "lab-cp-2");
        assert_eq!(up_as_planned(&project), [""; 0]);
        project.run("status").succeeds().says(&moved);

        // The testbed fails if two control planes are ever down together.
        project.edit("controlplane, count: 3", "controlplane, count: 3, memory: 4GiB, dataDisks: {logs: 1GiB}");
        project.run("up").fails("not-confirmed").says("memory from 3Gi to 4Gi, a new disk data-logs");
        let kill_at_a_shutdown = |arguments| {
            let is_going = |it: &Value| !it["metadata"]["deletionTimestamp"].is_null();
            host.hold_shutdowns(true);
            kill_when(&project, arguments, "a VM to be stopped", || host.items(INSTANCES).iter().any(is_going));
            host.hold_shutdowns(false);
        };
        kill_at_a_shutdown("up --yes");
        project.run("up --yes").succeeds();
        let memory = |name| host.get(&format!("{INSTANCES}/{name}"))["spec"]["domain"]["memory"]["guest"].clone();
        assert_eq!(CONTROL_PLANES.map(memory), ["4Gi"; 3]);
        assert_eq!(CONTROL_PLANES.map(|name| host.node(name).unwrap().inspect().boots), [2, 3, 2]);
        wait_until("a healthy cluster", is_healthy);

        halt(&host, "lab-wk-1");
        project.run("status").succeeds().says("its VM does not run: Stopped");
        assert_eq!(up_as_planned(&project), ["lab-wk-1 update-vm"]);

        host.request("DELETE", &format!("{VMS}/lab-wk-2"), &Value::Null);
        project.run("up").fails("member-is-blank");
        project.run("up --replace lab-wk-2 --yes").succeeds();
        assert!(address(&host, "lab-wk-2").is_some());

        // The founder of etcd, whose VM and disks are still there.
        let uids = || {
            let parts = [(VMS, ""), (VOLUMES, "-system"), (VOLUMES, "-data-logs")];
            parts.map(|(all, ending)| host.get(&format!("{all}/lab-cp-1{ending}"))["metadata"]["uid"].clone())
        };
        let dead = uids();
        halt(&host, "lab-cp-1");
        project.run("up --replace lab-cp-1").fails("not-confirmed").says("system disk, keeping its data disks");
        project.run("up --replace lab-cp-1 --yes").succeeds();
        assert!(uids().iter().all(Value::is_string));
        assert_eq!(uids().map(|uid| dead.contains(&uid)), [false, false, true], "only the data disk is kept");
        assert_eq!(etcd_clusters(&host), [CONTROL_PLANES]);
        assert_eq!(host.node("lab-cp-1").unwrap().inspect().bootstraps, 0);

        project.edit("worker, count: 2", "worker, count: 1, disk: 15GiB");
        look(&project, "plan").says("warning[left-in-place]").says("stays at 20 GiB").says("No changes");

        kill_at_a_shutdown("up --yes --prune");
        project.run("up --yes --prune").succeeds();
        project.edit("controlplane, count: 3", "controlplane, count: 2");
        project.run("up --yes --prune").succeeds();
        assert_eq!(etcd_clusters(&host), [&CONTROL_PLANES[..2]]);
        let is_pruned = |name: &String| name.contains("lab-wk-2") || name.contains("lab-cp-3");
        wait_until("the pruned machines to be gone", || !names(&host).iter().any(is_pruned));
        look(&project, "plan --exit-code").never_says("node-not-in-spec");

        // A Service that is made again has another address, which the certificates need.
        host.request("DELETE", &format!("{CORE}/services/lab-api"), &Value::Null);
        look(&project, "plan").says("create lab-api").says("-> address-of-the-service");

        host.apply("{apiVersion: v1, kind: Secret, metadata: {name: lab-wk-9-config}}", "guests").unwrap();
        kill_at_a_shutdown("down --yes");
        project.run("down --yes").succeeds();
        assert_eq!(names(&host), ["secrets/lab-wk-9-config"]);
        wait_until("the disks to be wiped", || host.testbed.etcd_clusters().is_empty());
    });
}

#[test]
fn control_planes_that_all_restart_on_new_addresses_are_restored_with_every_write() {
    isolated(|| {
        let Some(host) = HostCluster::start(HostOptions::new(Mode::Light, 4)) else { return };
        let project = project(&host.kubeconfig(), &[("controlplane, count: 1", "controlplane, count: 3")]);
        project.run("up").succeeds();
        let lease = "{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: last-write}}";
        project.write("lease.yaml", lease);
        project.run("exec -- kubectl create --validate=false -f lease.yaml").succeeds();

        // Their host reboots.
        CONTROL_PLANES.into_iter().for_each(|name| halt(&host, name));
        project.run("up --replace lab-cp-1 --yes").fails("replace-unsafe");
        start(&host, &CONTROL_PLANES);
        assert!(CONTROL_PLANES.iter().all(|name| !host.node(name).unwrap().inspect().etcd_healthy));

        project.run("restore --yes").succeeds();
        assert_eq!(etcd_clusters(&host), [CONTROL_PLANES]);
        project.run("exec -- kubectl get lease last-write").succeeds();
    });
}

#[test]
fn a_resize_waits_for_the_gates_and_drains_the_node() {
    isolated(|| {
        let Some(host) = HostCluster::start(HostOptions::new(Mode::Light, 2)) else { return };
        let gated = "worker, count: 1, gates: [{command: [test, -e, settled]}]";
        let project = project(&host.kubeconfig(), &[("worker, count: 1", gated)]);
        project.run("up").succeeds();

        project.edit("worker, count: 1", "worker, count: 1, memory: 3GiB");
        let stopped = || project.run("up --yes --timeout 3s").exits(1).stderr;
        wait_until("the gate to stop the run", || stopped().contains("error[gate-closed]"));
        assert_eq!(host.node("lab-wk-1").unwrap().inspect().boots, 1);

        project.write("settled", "");
        let turn = ["lab-wk-1 check-gates", "lab-wk-1 drain", "lab-wk-1 restart", "lab-wk-1 uncordon"];
        assert_eq!(up_as_planned(&project), turn);
        assert_eq!(host.node("lab-wk-1").unwrap().inspect().boots, 2);
    });
}
