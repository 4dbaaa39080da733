//! One cluster from nothing to nothing, under v1beta2, as a user who has only the Role in the manual.

use ichor_test_support::tool;
use ichor_testbed::{ClusterApi, Phase, Point, isolated, wait_until};

use super::{all, healthy_nodes, management, name, objects, project};
use crate::examining::{codes, finds_guest_sound, names};
use crate::kubevirt::life::admit_tenant;
use crate::kubevirt::{halt, kill_when, restart, start, up_as_planned};
use crate::upkeep::volumes::{VOLUMES, local_volume};

#[test]
fn a_cluster_is_made_scaled_rolled_and_deleted_through_the_controllers() {
    isolated(|| {
        let (Some(_), Some(host)) = (tool("kubectl"), management(ClusterApi::default(), 6)) else { return };
        admit_tenant(&host, "docs/capi.md");
        let bystander =
            "{apiVersion: v1, kind: Secret, metadata: {name: theirs, labels: {cluster.x-k8s.io/cluster-name: lab}}}";
        host.apply(bystander, "guests").unwrap();
        let project = project(&host.kubeconfig_for("tenant"));
        let count = |plural| all(&host, "guests", plural).len();

        let report = names(&project, "", "cluster-absent", &["no Cluster lab in the namespace guests", "ichor up"]);
        assert!(codes(&report["findings"]).len() == 1 && !report.to_string().contains("lab-cp-1"), "{report:#}");

        host.hold_imports(true);
        kill_when(&project, "up", "the first object", || count("datavolumes") > 0);
        kill_when(&project, "up", "the machines", || count("virtualmachines") == 2);
        let starting = host.testbed.hold(Point::Phase(Phase::StartingApiServer));
        host.hold_imports(false);
        kill_when(&project, "up", "etcd", || !host.testbed.etcd_clusters().is_empty());
        drop(starting);
        project.forget();
        project.run("up").succeeds();
        assert_eq!(all(&host, "guests", "clusters")[0]["apiVersion"], "cluster.x-k8s.io/v1beta2");
        let first = healthy_nodes(&project);
        assert!(first.len() == 2 && first.iter().all(|node| host.node(node["name"].as_str().unwrap()).is_some()));
        assert_eq!(project.run("exec -- kubectl get nodes").succeeds().stdout.matches("lab-").count(), 2);
        assert_eq!(project.run("exec -- talosctl version").succeeds().stdout.matches("NODE:").count(), 2);

        let before = objects(&host);
        finds_guest_sound(&project, "");
        assert_eq!(up_as_planned(&project), [""; 0]);
        assert_eq!(objects(&host), before);

        project.edit("controlplane, count: 1", "controlplane, count: 3");
        project.edit("worker, count: 1", "worker, count: 2");
        let report = names(&project, "", "vm-not-running", &["the pool cp has 1 of its 3 machines"]);
        assert!(!report.to_string().contains("node-unreachable"), "{report:#}");
        assert_eq!(
            up_as_planned(&project),
            ["MachineDeployment lab-wk scale", "TalosControlPlane lab-control-plane scale"]
        );
        assert_eq!(host.testbed.etcd_clusters().concat().len(), 3);

        let moved = first[0]["name"].as_str().unwrap();
        let address = restart(&host, moved);
        wait_until("it to rejoin", || host.node(moved).is_some_and(|node| node.inspect().ready));
        assert_eq!(up_as_planned(&project), [""; 0]);
        assert!(healthy_nodes(&project).iter().any(|node| node["name"] == moved && node["address"] == address));
        project.run(&format!("exec -- talosctl version -n {address}")).succeeds();

        project.edit("worker, count: 2", "worker, count: 1");
        project.run("up").succeeds().says("warning[capi-surplus]");
        assert_eq!(count("machines"), 5);
        project.run("up --prune").fails("not-confirmed");
        project.run("up --prune --yes").succeeds();
        assert_eq!(count("machines"), 4);

        let old: Vec<String> = all(&host, "guests", "machines").iter().map(name).collect();
        let holder = healthy_nodes(&project).last().unwrap()["name"].as_str().unwrap().to_owned();
        project.edit("v1.34.3", "v1.35.0");
        project.edit("v1.12.6", "v1.12.7");
        project.run("up").fails("not-confirmed").says("replace 3 machines").says("v1.35.0");
        let volume = local_volume("orders", &holder, "/var/local/orders");
        project.write("volume.json", &volume.to_string());
        project.run(&format!("exec -- kubectl create --raw {VOLUMES} -f volume.json")).succeeds();
        project.run("up --yes").fails("data-would-be-lost").says("orders").says(&format!("--discard-data {holder}"));
        project.run("down").fails("not-confirmed").says("orders (claim shop/orders)");
        project.run(&format!("exec -- kubectl delete --raw {VOLUMES}/orders")).succeeds();
        let registering = host.testbed.hold(Point::Phase(Phase::RegisteringNode));
        kill_when(&project, "up --yes", "a rollout", || count("machines") > 4);
        let versions = || all(&host, "guests", "machinedeployments")[0]["spec"]["template"]["spec"]["version"].clone();
        assert_eq!(versions(), "v1.34.3");
        drop(registering);
        project.run("up --yes").succeeds();
        let nodes = healthy_nodes(&project);
        assert!(
            nodes.len() == 4
                && nodes.iter().all(|it| it["kubeletVersion"] == "v1.35.0" && it["talosVersion"] == "v1.12.7")
        );
        let proxy = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
        project
            .run(&format!("exec -- kubectl get --raw {proxy}"))
            .succeeds()
            .says("kube-proxy:v1.35.0")
            .never_says("v1.34.3");
        assert!(all(&host, "guests", "machines").iter().all(|machine| !old.contains(&name(machine))));
        assert_eq!((count("kubevirtmachinetemplates"), count("talosconfigtemplates")), (2, 1));
        assert!(host.testbed.nodes().iter().all(|node| node.inspect().applies == 0));

        host.hold_shutdowns(true);
        kill_when(&project, "down --yes", "the Cluster to go", || count("clusters") == 0);
        assert!(count("virtualmachineinstances") > 0);
        host.hold_shutdowns(false);
        project.run("down --yes").succeeds();
        assert_eq!(count("virtualmachineinstances"), 0);
        wait_until("the garbage collector", || objects(&host) == ["secrets/theirs"]);
        wait_until("the disks to be wiped", || host.testbed.etcd_clusters().is_empty());
    });
}

#[test]
fn control_planes_that_all_restart_on_new_addresses_are_restored_with_every_write() {
    isolated(|| {
        let (Some(_), Some(host)) = (tool("kubectl"), management(ClusterApi::default(), 4)) else { return };
        let project = project(&host.kubeconfig());
        project.edit("controlplane, count: 1", "controlplane, count: 3");
        project.run("up").succeeds();
        project.run("backup").succeeds();
        project.write("lease.yaml", "{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: last-write}}");
        project.run("exec -- kubectl create --validate=false -f lease.yaml").succeeds();

        let control_planes = host.testbed.etcd_clusters().remove(0);
        control_planes.iter().for_each(|name| halt(&host, name));
        start(&host, &control_planes);
        assert!(control_planes.iter().all(|name| !host.node(name).unwrap().inspect().etcd_healthy));

        project.run(&format!("restore --yes --replace {}", control_planes[0])).fails("not-ours-to-do");
        // The spec is ahead of the cluster, and no machine will come for the second worker.
        project.edit("worker, count: 1", "worker, count: 2");
        project.run("restore --yes").succeeds();
        assert_eq!(host.testbed.etcd_clusters().iter().map(Vec::len).collect::<Vec<_>>(), [3]);
        project.run("exec -- kubectl get lease last-write").succeeds();
    });
}
