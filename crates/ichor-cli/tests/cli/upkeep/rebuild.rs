//! `up --rebuild`.

use ichor_testbed::{Point, Rpc, Testbed, isolated};

use super::volumes::add_volume;
use super::{assert_tidy, kill_at, names, nodes, up_as_planned};
use crate::project::{
    FIVE_NODES, Project, add_data_disk, assert_one_healthy_cluster, counts, five_machines, one_node, running,
};

#[test]
fn a_worker_is_renamed_and_another_readdressed_and_their_volumes_are_asked_about() {
    isolated(|| {
        let (project, testbed) = running();
        project.edit("wk1: {", "store: {");
        project.run("plan").fails("change-not-in-place").says("ichor up --rebuild store");
        add_volume(&testbed, "photos", "wk1", "/var/local/photos");
        project.run("up --yes --rebuild store").exits(1).says("photos").says("--discard-data");
        assert_eq!(counts(&testbed, |node| node.resets), [0; 5]);

        let done = up_as_planned(&project, "--rebuild store --discard-data store");
        assert_eq!(done, ["drain store", "reset store", "delete-node store", "configure store"]);
        project.run("up --yes --rebuild store").succeeds().says("nothing-to-rebuild");

        project.edit("192.168.1.22", "192.168.1.32");
        project.run("plan").fails("change-not-in-place").says("ichor up --rebuild wk2");
        kill_at(&project, &testbed, "up --yes --rebuild wk2", Point::After(Rpc::Reset));
        project.forget();
        project.run("up --yes --rebuild wk2").succeeds();
        assert_eq!(testbed.node(4).inspect().addresses, ["192.168.1.32".parse::<std::net::IpAddr>().unwrap()]);
        assert_eq!(counts(&testbed, |node| node.resets), [0, 0, 0, 1, 1]);
        assert_eq!(names(nodes(&testbed)), ["cp1", "cp2", "cp3", "store", "wk2"]);
        assert_tidy(&testbed);
    });
}

#[test]
fn control_planes_are_encrypted_one_at_a_time_through_kills() {
    isolated(|| {
        let (project, testbed) = running();
        let writer = testbed.keep_writing();
        project.edit("    role: controlplane\n", "    role: controlplane\n    encryption: nodeID\n");
        project.run("plan").fails("change-not-in-place").says("ichor up --rebuild cp1");

        let command = "up --yes --rebuild cp1,cp2,cp3";
        for call in
            [Rpc::EtcdSnapshot, Rpc::ApplyConfiguration, Rpc::EtcdLeaveCluster, Rpc::Reset, Rpc::ApplyConfiguration]
        {
            kill_at(&project, &testbed, command, Point::After(call));
            project.forget();
        }
        project.run(command).succeeds();
        assert_eq!(counts(&testbed, |node| node.resets), [1, 1, 1, 0, 0]);
        assert_eq!((testbed.lost_writes(&writer.stop()), testbed.quorum_losses()), (Vec::new(), 0));
        project.run("plan --exit-code").succeeds();
        assert_one_healthy_cluster(&project, &testbed);
        assert_tidy(&testbed);
    });
}

#[test]
fn talos_moves_to_another_disk() {
    isolated(|| {
        let mut machines = five_machines();
        add_data_disk(&mut machines[3]);
        let (project, testbed) = (Project::new(FIVE_NODES), Testbed::light(machines));
        project.run("up --yes").succeeds();
        project.edit("192.168.1.21}", "192.168.1.21, installDisk: /dev/sdb}");
        project.run("up --yes --rebuild wk1").succeeds().says("warning[rebuild-needs-boot-medium]");
        assert_eq!(testbed.node(3).inspect().installed_to.as_deref(), Some("/dev/sdb"));
    });
}

#[test]
fn the_only_control_plane_is_not_rebuilt() {
    isolated(|| {
        let (project, testbed) = (Project::new(&one_node("")), Testbed::light(five_machines().into_iter().take(1)));
        project.run("up --yes").succeeds();
        project.edit("cp1: {", "main: {");
        project.run("up --yes --rebuild main").fails("rebuild-unsafe");
        assert_eq!(counts(&testbed, |node| node.resets), [0]);
    });
}
