//! `down` beside other people's work, and resets that do not happen.

use ichor_testbed::{Fault, Phase, Point, Rpc, isolated};

use crate::project::{Project, Ran, counts, running};

fn second_checkout(project: &Project) -> Project {
    let other = Project::new(&project.read("cluster.yaml"));
    other.write("secrets.yaml", &project.read("secrets.yaml"));
    other
}

#[test]
fn down_stops_at_another_runs_lock_and_at_nodes_that_it_does_not_know() {
    isolated(|| {
        let (project, testbed) = running();
        let other = second_checkout(&project);
        let hold = testbed.node(4).hold(Point::Phase(Phase::Rebooting));
        let reboot = project.start("reboot --yes --node wk2");
        hold.wait();
        other.run("down --yes --timeout 60s").fails("cluster-locked");
        drop(hold);
        Ran::of(reboot).succeeds();

        other.edit("      wk2: {address: 192.168.1.22}\n", "");
        other.run("down --yes").fails("running-nodes-not-in-spec").says("wk2");
        assert_eq!(counts(&testbed, |node| node.resets), [0; 5]);

        testbed.node(4).power_off();
        other.run("down --yes").succeeds().says("warning[down-incomplete]: wk2").never_says("is down");
        assert_eq!(counts(&testbed, |node| node.resets), [1, 1, 1, 1, 0]);
    });
}

#[test]
fn a_node_that_loses_power_as_it_resets_is_not_said_to_be_wiped() {
    isolated(|| {
        let (project, testbed) = running();
        for worker in [3, 4] {
            testbed.node(worker).inject(Point::Phase(Phase::Resetting), Fault::PowerOff);
        }
        project.edit("      wk2: {address: 192.168.1.22}\n", "");
        project.run("up --yes --prune --timeout 20s").succeeds().says("warning[not-wiped]: wk2 was told to reset");
        project.run("down --yes --timeout 20s").fails("not-seen-again").says("wk1").never_says("is down");
        for worker in [3, 4].map(|index| testbed.node(index).inspect()) {
            assert!(worker.calls.contains_key(&Rpc::Reset) && worker.saved_config.is_some());
        }
    });
}
