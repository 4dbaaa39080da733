//! `down`.

use ichor_testbed::{Phase, Point, Rpc, Stage, isolated};

use crate::project::{assert_one_healthy_cluster, counts, running};

#[test]
fn down_takes_workers_first_and_wipes_only_talos_state() {
    isolated(|| {
        let (project, testbed) = running();
        project.run("down").fails("not-confirmed");
        project.edit("name: lab", "name: lab\nprotect: true");
        project.run("down --yes").fails("protected");
        project.edit("protect: true", "");
        assert_eq!(counts(&testbed, |node| node.resets), [0; 5]);

        // Killed while a worker resets, and again between the control planes' requests and their replies.
        for point in [Point::Phase(Phase::Resetting), Point::After(Rpc::Reset)] {
            let first_time = matches!(point, Point::Phase(_));
            let hold = testbed.node(if first_time { 4 } else { 0 }).hold(point);
            let mut down = project.start("down --yes");
            hold.wait();
            down.kill().unwrap();
            down.wait().unwrap();
            assert!(!first_time || counts(&testbed, |node| node.resets)[..3] == [0; 3]);
        }
        project.run("down --yes").succeeds();
        for node in testbed.nodes().iter().map(|node| node.inspect()) {
            assert_eq!((node.stage, node.installed_to.as_deref()), (Stage::Maintenance, Some("/dev/sda")));
            assert_eq!(
                node.wiped.iter().rev().take(2).filter(|it| ["STATE", "EPHEMERAL"].contains(&it.as_str())).count(),
                2
            );
            assert_eq!(node.resets, 1);
        }
        project.run("down").succeeds();

        // Talos is still on the disks, so coming back erases nothing and needs no consent.
        project.run("up").succeeds();
        assert_one_healthy_cluster(&project, &testbed);
    });
}

#[test]
fn down_says_in_maintenance_mode_only_of_a_node_that_it_saw_there() {
    isolated(|| {
        let (project, testbed) = running();
        // A waiver hides the warning, and must not change what is said of the node.
        project.edit("name: lab", "name: lab\nwaive: [not-seen-again]");
        let _never_boots = testbed.node(0).hold(Point::Phase(Phase::Firmware));
        let down = project.run("down --yes --timeout 15s").succeeds();
        let last_word = |node: &str| down.stderr.lines().rfind(|line| line.contains(&format!("Z {node} "))).unwrap();
        assert!(last_word("cp1").ends_with("reset, but not seen since"), "{}", down.stderr);
        assert!(last_word("wk1").ends_with("in maintenance mode"), "{}", down.stderr);
    });
}
