//! What a node's network allows: a firewall before the workers, and no DNS but the router's.

use ichor_testbed::{Machine, Surroundings, Testbed, isolated};

use crate::project::{Project, counts, one_node};

#[test]
fn a_worker_that_only_a_control_plane_can_reach_is_reached_through_it() {
    isolated(|| {
        let testbed = Testbed::light([11, 21].map(|host| Machine::new(&format!("192.168.1.{host}/24"))));
        let worker =
            "  wk:\n    role: worker\n    installDisk: /dev/sda\n    nodes:\n      wk1: {address: 192.168.1.21}\n";
        let project = Project::new(&(one_node("") + worker));
        project.run("up --yes").succeeds();

        // Packets from here to the worker are dropped, as its firewall would drop them.
        project.shell("ip neighbour replace 192.168.1.21 lladdr 02:ff:ff:ff:ff:ff dev bridge0").succeeds();
        project.run("plan").succeeds().says("No changes");
        project.edit("1.21}", "1.21, labels: {tier: web}}");
        project.run("up --yes").succeeds();
        assert!(testbed.node(1).inspect().config.unwrap().contains("tier: web"));
        project.run("reboot --yes --node wk1").succeeds();
        assert_eq!(counts(&testbed, |node| node.reboots), [0, 1]);
    });
}

#[test]
fn a_node_that_leaves_dhcp_keeps_its_dns_servers() {
    isolated(|| {
        let router = vec!["192.168.1.1".parse().unwrap()];
        let testbed = Testbed::light([Machine { dhcp_nameservers: router.clone(), ..Machine::new("192.168.1.11/24") }]);
        testbed.set_surroundings(Surroundings { nameservers: Some(router), ..Surroundings::default() });
        let project = Project::new(&one_node(""));
        project.run("up --yes --timeout 60s").succeeds();
        project.forget();
        project.run("plan").succeeds().says("No changes");

        project.edit("vip: ", "nameservers: [192.168.1.53], vip: ");
        project.run("plan").succeeds().says("192.168.1.53").says("ichor/dhcp-nameservers");
    });
}
