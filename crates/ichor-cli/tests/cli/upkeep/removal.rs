//! `--prune` and `--replace`.

use ichor_testbed::{Phase, Point, Rpc, Stage, isolated};
use serde_json::json;

use super::{NODES, in_order, kill_at, kill_once_said, names, nodes, snapshots, up_as_planned};
use crate::project::{assert_one_healthy_cluster, counts, running};

#[test]
fn nodes_that_left_the_spec_are_pruned_only_when_asked_and_across_kills() {
    isolated(|| {
        let (project, testbed) = running();
        let guest = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "guest"}});
        testbed.kubernetes("POST", NODES, &guest);
        project.edit("      wk2: {address: 192.168.1.22}\n", "");
        project.run("up --yes").succeeds().says("node-not-in-spec").says("--prune");
        project.run("up --prune").fails("not-confirmed");
        assert_eq!(up_as_planned(&project, "--prune"), ["drain wk2", "reset wk2", "delete-node wk2"]);
        testbed.node(4).wait_for_maintenance();
        assert!(snapshots(&project).is_empty());

        // One of these holds the VIP, and leads etcd.
        project.edit("      cp1: {address: 192.168.1.11}\n      cp2: {address: 192.168.1.12}\n", "");
        let leave = Rpc::EtcdLeaveCluster;
        for point in
            [Point::After(leave), Point::Phase(Phase::Resetting), Point::Before(leave), Point::After(Rpc::Reset)]
        {
            kill_at(&project, &testbed, "up --yes --prune", point);
            project.forget();
        }
        project.run("up --yes --prune").succeeds().says("does not run Talos");
        (0..2).for_each(|index| testbed.node(index).wait_for_maintenance());
        assert_eq!((testbed.etcd_clusters(), testbed.quorum_losses()), (vec![vec!["cp3".to_owned()]], 0));
        assert_eq!(names(nodes(&testbed)), ["cp3", "guest", "wk1"]);
        assert!(!snapshots(&project).is_empty());
    });
}

#[test]
fn a_dead_node_is_pruned_unless_the_spec_names_it_otherwise() {
    isolated(|| {
        let (project, testbed) = running();
        [2, 4].into_iter().for_each(|index| testbed.node(index).power_off());
        project.edit("wk2:", "wk9:");
        project.edit("      cp3: {address: 192.168.1.13}\n", "");
        let plan = project.run("plan --prune --json").exits(1);
        assert_eq!(in_order(&plan.says("not-wiped").json()), ["backup etcd", "remove-member cp3", "delete-node cp3"]);
        kill_once_said(&project, "up --yes --prune", "cp3          done");
        assert_eq!(testbed.etcd_clusters(), [["cp1", "cp2"]]);
        assert_eq!(names(nodes(&testbed)), ["cp1", "cp2", "wk1", "wk2"]);
    });
}

#[test]
fn a_replaced_control_plane_loses_its_member_before_it_is_set_up() {
    isolated(|| {
        let (project, testbed) = running();
        testbed.node(1).swap_for_blank();
        let done = up_as_planned(&project, "--replace cp2");
        assert_eq!(done, ["backup etcd", "remove-member cp2", "delete-node cp2", "configure cp2"]);
        project.run("up --yes --replace cp2").succeeds().says("warning[replace-skipped]");

        testbed.node(2).swap_for_blank();
        let node = kill_at(&project, &testbed, "up --yes --replace cp3", Point::After(Rpc::EtcdRemoveMemberById));
        assert!(node.index() != 2 && testbed.node(2).inspect().stage == Stage::Maintenance);
        project.run("up --yes --replace cp3").succeeds().never_says("replace-skipped");
        assert_one_healthy_cluster(&project, &testbed);
        assert_eq!((counts(&testbed, |node| node.applies), testbed.quorum_losses()), (vec![1; 5], 0));
    });
}
