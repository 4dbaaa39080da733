//! `backup` and `restore` after a loss of quorum, and a restore of a healthy cluster. No write is wiped without a copy.

use ichor_test_support::tool;
use ichor_testbed::{Mode, Options, Point, Rpc, Testbed, isolated, wait_until};
use serde_json::{Value, json};

use super::volumes::{VOLUMES, add_volume, local_volume};
use super::{in_order, kill_at, snapshots};
use crate::project::{FIVE_NODES, Project, assert_one_healthy_cluster, counts, five_machines, one_node, running};

#[test]
fn a_healthy_cluster_goes_back_to_a_snapshot_and_forward_again() {
    isolated(|| {
        let (project, testbed) = running();
        // A machine that booted faster than the others are told to reset would join them again.
        testbed
            .nodes()
            .iter()
            .for_each(|node| node.change_machine(|it| it.delays.firmware = std::time::Duration::from_secs(3)));
        let early = testbed.keep_writing().stop();
        project.run("backup -o early").succeeds();
        let late = testbed.keep_writing().stop();
        project.run("restore --yes").fails("restore-needless");
        project.run("restore early").fails("not-confirmed").says("wipe EPHEMERAL");

        let done = in_order(&project.run("restore early --yes --json").succeeds().json());
        assert_eq!((done[0].as_str(), done.len()), ("backup cp1", 5), "{done:?}");
        assert_eq!((testbed.lost_writes(&early), testbed.lost_writes(&late)), (Vec::new(), late.clone()));
        assert_eq!(counts(&testbed, |node| node.resets), [1, 1, 1, 0, 0]);

        let [saved] = &snapshots(&project)[..] else { panic!("{:?}", snapshots(&project)) };
        project.run(&format!("restore {saved} --yes")).succeeds();
        assert_eq!(testbed.lost_writes(&late), [""; 0]);
        assert_one_healthy_cluster(&project, &testbed);
    });
}

#[test]
fn the_newest_survivor_is_saved_and_restored_across_kills() {
    isolated(|| {
        let (project, testbed) = (Project::new(FIVE_NODES), Testbed::light(five_machines()));
        project.edit("      wk1: {address: 192.168.1.21}\n", "");
        project.edit("192.168.1.13}\n", "192.168.1.13}\n      cp4: {address: 192.168.1.21}\n");
        project.run("up --yes").succeeds();
        // cp1 misses the last writes, and comes back only when there is no quorum left to tell it of them.
        testbed.node(0).power_off();
        let written = testbed.keep_writing().stop();
        [1, 3].into_iter().for_each(|index| testbed.node(index).swap_for_blank());
        testbed.node(0).power_on();
        wait_until("both survivors to be seen", || {
            let plan = project.run("restore --timeout 1s").exits(1).stderr;
            plan.contains("cp1  save its etcd database") && plan.contains("cp3  save etcd's newest database")
        });
        project.run("backup -o rescued").succeeds().says("backup-without-quorum").says("database of cp3");

        let first = kill_at(&project, &testbed, "restore --yes", Point::After(Rpc::Reset));
        assert_eq!((first.index(), snapshots(&project).len()), (0, 2));
        project.forget();
        kill_at(&project, &testbed, "restore --yes", Point::Before(Rpc::EtcdRecover));
        assert!(testbed.etcd_clusters().is_empty());
        project.run("restore --yes").succeeds();
        assert_eq!(testbed.lost_writes(&written), [""; 0]);
        assert_eq!(testbed.etcd_clusters().concat().len(), 4);

        (0..4).for_each(|index| testbed.node(index).swap_for_blank());
        (0..4).for_each(|index| testbed.node(index).wait_for_maintenance());
        project.run("restore --yes").fails("nothing-to-restore");
        project.run("restore rescued --yes").succeeds();
        assert_eq!(testbed.lost_writes(&written), [""; 0]);
    });
}

#[test]
fn a_database_that_talosctl_copied_is_restored_unless_it_is_damaged() {
    isolated(|| {
        let Some(_) = tool("talosctl") else { return };
        let (project, testbed) = (Project::new(&one_node("")), Testbed::light(five_machines().into_iter().take(1)));
        project.run("up --yes").succeeds();
        let written = testbed.keep_writing().stop();
        project.shell("ichor exec -- talosctl -n 192.168.1.11 read /var/lib/etcd/member/snap/db > copied").succeeds();
        let copied = std::fs::read(project.path("copied")).unwrap();
        let start = &copied[..copied.len() - 4096];
        for (bytes, why) in
            [(start.to_vec(), "it is truncated"), ([start, &[0xff; 4096]].concat(), "pages are damaged")]
        {
            std::fs::write(project.path("damaged"), bytes).unwrap();
            project.run("restore damaged --yes").fails("snapshot-unusable").says(why);
        }
        project.run("restore copied --yes").succeeds();
        assert_eq!(testbed.lost_writes(&written), [""; 0]);
    });
}

/// Adds a `hostPath` volume that only its pod ties to cp2, and one that is deleted again.
fn add_less_plain_volumes(testbed: &Testbed) {
    let mut loose = local_volume("loose", "", "");
    loose["spec"]["hostPath"] = json!({"path": "/var/loose"});
    loose["spec"]["claimRef"]["namespace"] = json!("default");
    loose["spec"].as_object_mut().unwrap().retain(|field, _| field != "local" && field != "nodeAffinity");
    assert_eq!(testbed.kubernetes("POST", VOLUMES, &loose).0, 201);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "loose"}}]);
    let spec = json!({"nodeName": "cp2", "volumes": volumes, "containers": [{"name": "db", "image": "db"}]});
    let pod = json!({"metadata": {"name": "db"}, "spec": spec});
    wait_until("the pod", || testbed.kubernetes("POST", "/api/v1/namespaces/default/pods", &pod).0 == 201);

    add_volume(testbed, "deleted", "cp2", "/var/local/deleted");
    let deleted = format!("{VOLUMES}/deleted");
    wait_until("a volume to be deleted", || testbed.kubernetes("DELETE", &deleted, &Value::Null).0 == 404);
}

#[test]
fn a_survivor_of_real_etcd_gives_back_every_write() {
    isolated(|| {
        let options = Options { validate: false, ..Options::new(Mode::Full) };
        let machines = five_machines().into_iter().take(2);
        let (Some(_), Some(testbed)) = (tool("etcdctl"), Testbed::start(options, machines)) else { return };
        let (two_control_planes, _) = FIVE_NODES.split_once("      cp3").unwrap();
        let project = Project::new(two_control_planes);
        project.run("up --yes").succeeds();
        let writer = testbed.keep_writing();
        add_volume(&testbed, "orders", "cp2", "/var/local/orders");
        add_less_plain_volumes(&testbed);
        let written = writer.stop();
        testbed.node(0).swap_for_blank();
        testbed.node(0).wait_for_maintenance();

        wait_until("the quorum to be missed", || !project.run("restore").exits(1).stderr.contains("restore-needless"));
        let refused = project.run("restore --yes").fails("data-would-be-lost");
        refused.says("PersistentVolumes loose (claim default/loose), orders (claim shop/orders)");
        refused.never_says("shop/deleted");
        project.run("restore --yes --discard-data cp2").succeeds();
        assert_eq!(testbed.lost_writes(&written), [""; 0]);
    });
}
