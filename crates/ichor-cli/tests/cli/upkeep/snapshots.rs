//! `backup` and `restore`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ichor_testbed::{Phase, Point, Rpc, isolated};

use super::{in_order, kill_at, snapshots};
use crate::project::{assert_one_healthy_cluster, counts, running};

#[test]
fn a_snapshot_is_whole_private_and_needed_before_anything_is_wiped() {
    isolated(|| {
        let (project, testbed) = running();
        testbed.node(0).cut_next_snapshot_short();
        let backup = project.run("backup").succeeds();
        backup.says("Created an age key");
        let [file] = &snapshots(&project)[..] else { panic!("{:?}", snapshots(&project)) };
        assert_eq!(backup.stdout.trim(), file);
        assert_eq!(counts(&testbed, |node| node.calls.get(&Rpc::EtcdSnapshot).copied().unwrap_or(0)), [1, 1, 0, 0, 0]);
        let sealed = fs::read(project.path(file)).unwrap();
        assert!(sealed.starts_with(b"age-encryption.org/v1") && !String::from_utf8_lossy(&sealed).contains("kubelet"));
        assert_eq!(project.path(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(project.read("backups/.gitignore"), "*\n");

        project.run("backup -o .ichor/lab/snapshot").fails("bad-argument").says("under .ichor");
        project.run("backup -o cluster.yaml").fails("bad-argument").says("never overwrites");
        (0..2).for_each(|index| testbed.node(index).swap_for_blank());
        fs::write(project.path("short"), &sealed[..sealed.len() - 1]).unwrap();
        for bad in ["short", "cluster.yaml", "missing"] {
            project.run(&format!("restore --yes {bad}")).fails("snapshot-unusable");
        }
        fs::remove_dir_all(project.home()).unwrap();
        project.run(&format!("restore --yes {file}")).fails("snapshot-unusable").says("none of your keys");
        assert!(testbed.node(2).inspect().has_etcd_data);
    });
}

#[test]
fn a_lost_quorum_and_lost_control_planes_are_restored_across_kills() {
    isolated(|| {
        let (project, testbed) = running();
        let written = testbed.keep_writing().stop();
        project.run("backup -o snapshot").succeeds();

        testbed.node(0).swap_for_blank();
        testbed.node(1).power_off();
        project.run("restore snapshot --yes --timeout 2s").exits(1).says("--bootstrap cp3");
        assert!(testbed.node(2).inspect().has_etcd_data);
        testbed.node(1).swap_for_blank();
        project.run("restore snapshot").fails("not-confirmed").says("wipe EPHEMERAL");
        let done = in_order(&project.run("restore snapshot --yes --json").succeeds().json());
        assert!(done.contains(&"wipe-etcd cp3".to_owned()) && done.ends_with(&["restore cp1".to_owned()]), "{done:?}");
        assert_eq!(testbed.lost_writes(&written), [""; 0]);

        (0..3).for_each(|index| testbed.node(index).swap_for_blank());
        project.forget();
        for point in [Point::Phase(Phase::Installing), Point::Before(Rpc::EtcdRecover), Point::After(Rpc::EtcdRecover)]
        {
            kill_at(&project, &testbed, "restore snapshot --yes", point);
        }
        project.run("up --yes").fails("etcd-data-lost").says("ichor restore");
        kill_at(&project, &testbed, "restore snapshot --yes", Point::After(Rpc::Bootstrap));
        project.run("restore snapshot --yes").succeeds();
        assert_eq!(testbed.lost_writes(&written), [""; 0]);
        assert_one_healthy_cluster(&project, &testbed);
    });
}
