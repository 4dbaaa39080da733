//! `drain`, `uncordon`, `shutdown` and `maintenance: true`.

use ichor_testbed::{Phase, Point, Rpc, Stage, Testbed, isolated, wait_until};
use serde_json::json;

use super::{NODES, assert_tidy, cordoned, edit, in_order, kill_at};
use crate::project::{FIVE_NODES, assert_one_healthy_cluster, counts, running};

fn is_off(testbed: &Testbed, index: usize) -> bool {
    testbed.node(index).inspect().stage == Stage::Off
}

#[test]
fn a_drained_node_stays_cordoned_until_it_is_uncordoned() {
    isolated(|| {
        let (project, testbed) = running();
        project.edit("pools:", "defaults: {gates: [{command: [test, -e, open]}]}\npools:");
        project.run("drain wk1 --yes --timeout 1s").fails("gate-closed");
        assert_eq!(cordoned(&testbed), [""; 0]);
        project.write("open", "");
        project.run("drain wk1").fails("not-confirmed");
        let done = in_order(&project.run("drain wk1 wk2 --yes --json").succeeds().json());
        assert_eq!(done, ["check-gates wk1", "drain wk1", "check-gates wk2", "drain wk2"]);
        project.run("status").succeeds().says("drained");

        project.run("reboot --node wk1 --yes").succeeds();
        project.run("up --yes").succeeds();
        assert_eq!(cordoned(&testbed), ["wk1", "wk2"]);

        testbed.node(4).power_off();
        project.run("uncordon wk1 wk2 --timeout 2s").exits(1);
        assert_eq!(cordoned(&testbed), ["wk2"]);
        testbed.node(4).power_on();
        project.run("uncordon wk1 wk2").succeeds();
        assert_tidy(&testbed);
    });
}

#[test]
fn a_node_in_maintenance_may_be_off_and_still_counts_against_the_quorum() {
    isolated(|| {
        let (project, testbed) = running();
        edit(&testbed, &format!("{NODES}/wk2"), |node| node["spec"]["unschedulable"] = json!(true));
        let done = in_order(&project.run("shutdown --node wk1 --yes --json").succeeds().json());
        assert_eq!(done, ["drain wk1", "shutdown wk1"]);
        project.edit("192.168.1.21}", "192.168.1.21, maintenance: true}");
        project.run("plan --exit-code").succeeds().says("node-in-maintenance");
        project.run("status --exit-code").succeeds().says("maintenance: true");
        project.patch("machine: {env: {NOTE: one}}");
        project.run("up --yes").succeeds();
        assert_eq!(counts(&testbed, |node| node.reboots), [1, 1, 1, 0, 1]);

        kill_at(&project, &testbed, "shutdown --node cp3 --yes", Point::After(Rpc::Shutdown));
        project.run("shutdown --node cp3 --yes").succeeds();
        project.edit("192.168.1.13}", "192.168.1.13, maintenance: true}");
        project.run("up --yes").succeeds();
        project.run("shutdown --node cp1 --yes").fails("shutdown-loses-quorum");
        project.run("reboot --node cp1 --yes --timeout 2s").exits(1);
        assert_eq!((testbed.node(0).inspect().reboots, testbed.quorum_losses()), (1, 0));

        project.write("cluster.yaml", FIVE_NODES);
        project.patch("machine: {env: {NOTE: one}}");
        [2, 3].into_iter().for_each(|index| testbed.node(index).power_on());
        project.run("up --yes").succeeds();
        assert_eq!(cordoned(&testbed), ["wk2"], "only ichor's own cordons are lifted");
    });
}

#[test]
fn the_whole_cluster_stops_workers_first_whatever_is_broken_and_comes_back() {
    isolated(|| {
        let (project, testbed) = running();
        let written = testbed.keep_writing().stop();
        project.run("shutdown").fails("not-confirmed");
        testbed.node(4).power_off();
        project.edit("pools:", "defaults: {gates: [{command: ['false']}]}\naddons: {charts: 7}\npools:");

        let stopping = testbed.node(3).hold(Point::Phase(Phase::Rebooting));
        let mut run = project.start("shutdown --yes");
        stopping.wait();
        std::thread::sleep(std::time::Duration::from_secs(1));
        assert_eq!(counts(&testbed, |node| node.calls.get(&Rpc::Shutdown).copied().unwrap_or(0)), [0, 0, 0, 1, 0]);
        run.kill().unwrap();
        run.wait().unwrap();
        drop(stopping);
        project.run("shutdown --yes").succeeds().says("wk2 was not told to shut down");
        wait_until("every node to be off", || (0..5).all(|index| is_off(&testbed, index)));

        project.write("cluster.yaml", FIVE_NODES);
        testbed.nodes().iter().for_each(ichor_testbed::Node::power_on);
        project.run("up --yes").succeeds();
        assert_eq!(testbed.lost_writes(&written), [""; 0]);
        assert_tidy(&testbed);
        assert_one_healthy_cluster(&project, &testbed);
    });
}
