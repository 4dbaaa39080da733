//! What is normal, or only slow, between a blank machine and its first boot from disk.

use ichor_testbed::{Fault, Machine, Phase, Point, Rpc, Stage, isolated};

use super::{codes, lone_machine, names, start};
use crate::project::{Project, Ran, one_node};

#[test]
fn an_install_is_not_reported_as_a_failed_volume() {
    isolated(|| {
        let (project, testbed) = (Project::new(&one_node("")), start([lone_machine()]));
        let installing = testbed.hold(Point::Phase(Phase::Installing));
        let up = project.start("up --yes");
        testbed.node(0).wait_until("its API", |node| node.stage == Stage::Installing && node.api_open);
        let report = names(&testbed, &project, "", "node-busy", &["cp1 is still installing"]);
        assert_eq!(codes(&report["findings"]), ["node-busy"], "{report:#}");
        drop(installing);
        Ran::of(up).succeeds().never_says("volume-failed");
    });
}

#[test]
fn a_blank_machine_that_is_slow_is_missed_at_its_boot_address() {
    isolated(|| {
        let testbed = start([Machine::new("192.168.1.231/24")]);
        let project = Project::new(&one_node("bootAddress: 192.168.1.231"));
        testbed.node(0).set_latency(std::time::Duration::from_secs(600));
        project
            .run("up --yes --timeout 1s")
            .fails("node-unreachable")
            .says("does not answer at its boot address 192.168.1.231")
            .never_says("the Talos API at 192.168.1.11");
    });
}

#[test]
fn a_maintenance_key_that_changes_within_a_boot_matters_only_if_it_is_pinned() {
    isolated(|| {
        let testbed = start([lone_machine()]);
        let node = testbed.node(0);
        // The first request for the config is lost, so the second meets the new key.
        let up_through_a_new_key = |project: &Project| {
            node.inject(Point::Before(Rpc::ApplyConfiguration), Fault::Disconnect);
            let request = node.hold(Point::Before(Rpc::ApplyConfiguration));
            let up = project.start("up --yes");
            request.wait();
            node.renew_maintenance_key();
            drop(request);
            Ran::of(up)
        };

        let pinned = Project::new(&one_node(&format!("fingerprint: '{}'", node.inspect().fingerprint.unwrap())));
        up_through_a_new_key(&pinned).fails("fingerprint-mismatch").says(&node.inspect().fingerprint.unwrap());
        assert_eq!(node.inspect().applies, 0);

        up_through_a_new_key(&Project::new(&one_node(""))).succeeds();
        assert_eq!(node.inspect().applies, 1);
    });
}
