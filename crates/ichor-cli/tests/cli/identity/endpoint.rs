//! A copy of a project that still has the original's endpoint, and a node whose address was edited.

use ichor_testbed::{Machine, Testbed, isolated};

use crate::project::{Project, counts, one_node};

#[test]
fn a_copied_project_stays_out_of_the_original_cluster() {
    isolated(|| {
        let testbed = Testbed::light([11, 111].map(|host| Machine::new(&format!("192.168.1.{host}/24"))));
        let original = Project::new(&one_node(""));
        original.run("up --yes").succeeds();

        // Its node keeps its name, so that only its machine tells it from the original's.
        let copy = Project::new(&one_node("").replace("name: lab", "name: staging").replace(".1.11,", ".1.111,"));
        copy.run("up --yes --timeout 20s").fails("foreign-endpoint").says("not from this cluster's CA");
        copy.write("secrets.yaml", &original.read("secrets.yaml"));
        for command in ["plan", "up --yes --timeout 20s", "up --yes --timeout 20s --replace cp1", "reboot --yes"] {
            copy.run(command).fails("foreign-endpoint").says("belongs to the cluster \"lab\"").never_says("--replace");
        }
        copy.run("down --yes").succeeds();

        // With a VIP of its own, the two would still meet in the discovery service.
        original.write("staging.yaml", &copy.read("cluster.yaml").replace("192.168.1.10", "192.168.1.110"));
        original.run("up --yes -f staging.yaml").fails("secrets-shared").says("the cluster lab was built from");

        assert_eq!(counts(&testbed, |node| node.applies + node.resets), [1, 0]);
        assert_eq!(testbed.etcd_clusters(), [["cp1"]]);
    });
}

#[test]
fn an_edited_address_is_a_change_that_cannot_be_made_in_place() {
    isolated(|| {
        let _testbed = Testbed::light([11, 21].map(|host| Machine::new(&format!("192.168.1.{host}/24"))));
        let worker =
            "  wk:\n    role: worker\n    installDisk: /dev/sda\n    nodes:\n      wk1: {address: 192.168.1.21}\n";
        let project = Project::new(&(one_node("") + worker));
        project.run("up --yes").succeeds();
        project.edit("192.168.1.21", "192.168.1.31");
        project.run("plan").fails("change-not-in-place").says("192.168.1.21").never_says("DHCP");
    });
}
