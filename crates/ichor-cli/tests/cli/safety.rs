//! What `up` refuses.

use std::fs;

use ichor_testbed::{Machine, Point, Rpc, Testbed, isolated};

use crate::project::{FIVE_NODES, Project, Ran, assert_one_healthy_cluster, counts, five_machines, one_node, running};

#[test]
fn without_a_terminal_nothing_is_erased_unasked() {
    isolated(|| {
        let (project, testbed) = (Project::new(FIVE_NODES), Testbed::light(five_machines()));
        project.run("up").fails("not-confirmed").says("erasing /dev/sda (Stand-in SSD, 256 GB").says("--yes");
        assert_eq!(counts(&testbed, |node| node.applies), [0; 5]);
    });
}

#[test]
fn a_blank_replacement_for_the_first_control_plane_is_never_bootstrapped() {
    isolated(|| {
        let (project, testbed) = running();
        testbed.node(0).swap_for_blank();
        project.run("up --yes").fails("machine-changed").says("--replace cp1");
        project.forget();
        project.run("up --yes").fails("member-is-blank").says("--replace cp1");

        // Even with the others out of sight and nothing remembered.
        project.forget();
        (1..5).for_each(|index| testbed.node(index).set_plugged(false));
        project.run("up --yes --replace cp1 --timeout 5s").fails("node-unreachable");
        (1..5).for_each(|index| testbed.node(index).set_plugged(true));
        project.run("up --yes").succeeds();
        assert_one_healthy_cluster(&project, &testbed);
        assert_eq!(testbed.node(0).inspect().calls.get(&Rpc::Bootstrap).copied().unwrap_or(0), 0);
    });
}

#[test]
fn a_node_of_another_cluster_is_refused_and_nothing_changes() {
    isolated(|| {
        let testbed = Testbed::light(five_machines());
        let theirs = Project::new(&one_node(""));
        theirs.edit("192.168.1.10", "192.168.1.9");
        theirs.run("up --yes").succeeds();

        let ours = Project::new(FIVE_NODES);
        ours.run("up --yes").fails("foreign-node").says("192.168.1.11");
        // With their very keys, but under another name.
        ours.write("secrets.yaml", &theirs.read("secrets.yaml"));
        ours.edit("name: lab", "name: other");
        ours.run("up --yes").fails("foreign-node");
        ours.run("down --yes").fails("foreign-node");
        // And new secrets are not made over it.
        fs::remove_file(ours.path("secrets.yaml")).unwrap();
        ours.run("up --yes").fails("secrets-lost");
        assert!(!ours.path("secrets.yaml").exists());
        assert_eq!(counts(&testbed, |node| node.applies + node.resets), [1, 0, 0, 0, 0]);
    });
}

#[test]
fn two_runs_at_once_do_not_interleave() {
    isolated(|| {
        let (project, testbed) = (Project::new(FIVE_NODES), Testbed::light(five_machines()));
        let hold = testbed.hold(Point::Before(Rpc::Bootstrap));
        let first = project.start("up --yes");
        hold.wait();
        for second in ["up --yes", "down --yes"] {
            project.run(second).fails("already-running").says(&format!("process {}", first.id()));
        }
        drop(hold);
        Ran::of(first).succeeds();
        assert_eq!(counts(&testbed, |node| node.applies + node.bootstraps), [2, 1, 1, 1, 1]);
    });
}

#[test]
fn a_dead_worker_is_reported_and_blocks_nobody() {
    isolated(|| {
        let (project, testbed) = (Project::new(FIVE_NODES), Testbed::light(five_machines()));
        testbed.node(3).power_off();
        project.run_until("up --yes", || counts(&testbed, |node| node.ready.into()) == [1, 1, 1, 0, 1]);
        project.run("up --yes --node wk2 --pool cp").succeeds();
        project.run("up --yes --timeout 5s").fails("node-unreachable").says("wk1 does not answer at 192.168.1.21");
        project.run("up --node wk2 --pool cp").succeeds().says("No changes");

        testbed.node(3).power_on();
        testbed.node(3).wait_for_maintenance();
        assert_eq!(project.run("up --yes --json").succeeds().steps(), ["wk1 configure"]);
    });
}

#[test]
fn a_dead_control_plane_takes_the_users_word() {
    isolated(|| {
        let (project, testbed) = (Project::new(FIVE_NODES), Testbed::light(five_machines()));
        testbed.node(0).power_off();
        project.run("up --yes --timeout 1s").fails("node-unreachable");
        assert_eq!(counts(&testbed, |node| node.applies), [0; 5]);
        project.run_until("up --yes --bootstrap cp3", || counts(&testbed, |node| node.ready.into()) == [0, 1, 1, 1, 1]);
        project.run("up --yes --timeout 5s").fails("node-unreachable");
        assert_eq!(testbed.etcd_clusters(), [["cp2", "cp3"]]);
    });
}

#[test]
fn a_narrowed_run_changes_only_its_nodes() {
    isolated(|| {
        let (project, testbed) = (Project::new(FIVE_NODES), Testbed::light(five_machines()));
        project.run("up --yes --node cp9").fails("bad-argument");
        project.run("up --yes --node cp2").succeeds().says("not-bootstrapped");
        assert_eq!(counts(&testbed, |node| node.applies + node.bootstraps), [0, 1, 0, 0, 0]);
        project.run("up --yes --pool cp").succeeds();
        assert_eq!(counts(&testbed, |node| node.applies), [1, 1, 1, 0, 0]);
        let status = project.run("status --pool wk --json").succeeds().json();
        assert_eq!((&status["nodes"][0]["state"], &status["nodes"][2]), (&"maintenance".into(), &().into()));
    });
}

#[test]
fn a_wait_that_runs_out_names_its_cause() {
    isolated(|| {
        let testbed = Testbed::light([Machine::new("192.168.1.11/24")]);
        let no_time_server = testbed.hold(Point::Phase(ichor_testbed::Phase::TimeSync));
        let project = Project::new(&one_node(""));
        project.run_until("up --yes", || !no_time_server.arrivals().is_empty());
        project.run("up --yes --timeout 5s").fails("node-clock").says("timeServers").never_says("API answers");
    });
}
