//! Nodes that do not get through their boot, or their shutdown.

use ichor_test_support::tool;
use ichor_testbed::{Factory, Machine, Stage, Surroundings, UpgradeFailure, isolated};

use super::{both_name, codes, finds_nothing, lone_machine, start};
use crate::project::{FIVE_NODES, Project, Ran, five_machines, one_node};

#[test]
fn a_dead_nameserver_or_time_server_is_named_and_up_goes_on_once_it_answers() {
    isolated(|| {
        let testbed = start(five_machines());
        let spec = FIVE_NODES.replace("vip: ", "nameservers: [192.168.1.53], timeServers: [192.168.1.123], vip: ");
        let project = Project::new(&spec);
        let no_dns = Surroundings { nameservers: Some(Vec::new()), ..Surroundings::default() };
        testbed.set_surroundings(Surroundings { time_servers: Some(Vec::new()), ..no_dns.clone() });
        let mut up = project.command("sh").args(["-c", "exec ichor up --yes 2>log"]).spawn().unwrap();
        ichor_testbed::wait_until("`up` to say why it waits", || {
            assert!(up.try_wait().unwrap().is_none());
            project.path("log").exists() && project.read("log").contains("warning[node-clock]")
        });

        let report =
            both_name(&testbed, &project, "node-clock", &["with 192.168.1.123", "time query error", "UDP port 123"]);
        assert_eq!(codes(&report["findings"]), ["node-clock"; 3], "{report:#}");
        let symptoms = codes(&report["findings"][0]["symptoms"]);
        assert!(
            ["talos-api-closed", "etcd-never-bootstrapped", "api-unreachable"].iter().all(|it| symptoms.contains(it))
        );
        project.run("doctor").exits(1).says("✗ time").says("(also on cp2, cp3)").says("─ so wk1 is at 192.168.1.21");

        testbed.set_surroundings(no_dns);
        both_name(&testbed, &project, "image-pull-fails", &["cannot pull", "no answer from 192.168.1.53"]);

        testbed.set_surroundings(Surroundings::default());
        Ran::of(up).succeeds();
        finds_nothing(&testbed, &project, "");
    });
}

#[test]
fn up_stops_early_on_an_image_that_does_not_exist() {
    isolated(|| {
        let (project, testbed) = (Project::new(&one_node("").replace("v1.34.3", "v1.34.99")), start([lone_machine()]));
        testbed.set_surroundings(Surroundings { missing_images: vec!["v1.34.99".into()], ..Surroundings::default() });
        project.run("up --yes").fails("image-pull-fails").says("kubelet:v1.34.99: not found");
        both_name(&testbed, &project, "image-pull-fails", &["correct the image's name"]);
    });
}

#[test]
fn up_goes_on_once_etcds_image_is_corrected() {
    isolated(|| {
        let (project, testbed) = (Project::new(FIVE_NODES), start(five_machines()));
        testbed.set_surroundings(Surroundings { missing_images: vec!["v3.6.99".into()], ..Surroundings::default() });
        project.edit("role: controlplane", "role: controlplane\n    patches: [etcd.yaml]");
        project.write("etcd.yaml", "cluster: {etcd: {image: 'r.test/etcd:v3.6.99'}}");
        project.run("up --yes").fails("image-pull-fails");
        project.write("etcd.yaml", "cluster: {etcd: {image: 'r.test/etcd:v3.6.5'}}");
        project.run("up --yes").succeeds();
        finds_nothing(&testbed, &project, "");
    });
}

#[test]
fn up_stops_early_on_an_address_inside_the_service_subnet() {
    isolated(|| {
        let testbed = start([Machine::new("10.100.1.11/24")]);
        let spec = one_node("").replace("192.168.1", "10.100.1");
        let project = Project::new(&format!("{spec}waive: [node-in-cluster-subnet, address-in-cluster-subnet]\n"));
        project.run("up --yes").fails("no-usable-address");
        let report =
            both_name(&testbed, &project, "no-usable-address", &["10.100.1.11", "service subnet 10.96.0.0/12"]);
        assert_eq!(codes(&report["findings"]).len(), 1, "{report:#}");

        // Without the config, Talos's own diagnostic tells.
        project.run("talosconfig --role reader -o reader").succeeds();
        super::names(&testbed, &project, "--talosconfig reader", "no-usable-address", &["10.100.1.11/24"]);
    });
}

#[test]
fn up_stops_early_on_a_file_outside_var() {
    isolated(|| {
        let testbed = start([lone_machine()]);
        let project = Project::new(&format!("{}waive: [file-outside-var]\n", one_node("")));
        project.patch("machine: {files: [{path: /etc/motd, op: create, permissions: 0o644, content: hello}]}");
        project.run("up --yes").fails("boot-task-failed");
        let report = both_name(&testbed, &project, "boot-task-failed", &["writeUserFiles", "/etc/motd", "/var"]);
        assert_eq!(codes(&report["findings"]).len(), 1, "{report:#}");
    });
}

#[test]
fn an_extension_that_waits_for_a_device_is_named() {
    isolated(|| {
        let testbed = start([Machine { has_guest_agent: true, ..lone_machine() }]);
        let project = Project::new(&one_node(""));
        project.run("up --yes").fails("extension-waits");
        let report = both_name(&testbed, &project, "extension-waits", &["ext-qemu-guest-agent", "guest agent channel"]);
        assert_eq!(codes(&report["findings"]).len(), 1, "{report:#}");
        testbed.node(0).change_machine(|machine| machine.has_agent_channel = true);
        finds_nothing(&testbed, &project, "");
    });
}

#[test]
fn an_upgrade_that_was_rolled_back_is_named() {
    isolated(|| {
        let (_factory, testbed) = (Factory::start(), start([lone_machine().with_talos("v1.13.8")]));
        let project = Project::new(&one_node("").replace("v1.13.9", &format!("v1.13.8, factory: '{}'", Factory::URL)));
        project.run("up --yes").succeeds();
        testbed.node(0).fail_next_upgrade(UpgradeFailure::Boot);
        project.edit("v1.13.8", "v1.13.9");
        project.run("up --yes").fails("upgrade-undone");
        both_name(&testbed, &project, "upgrade-not-running", &["runs Talos v1.13.8", "installer of v1.13.9"]);
    });
}

#[test]
fn a_reboot_that_hangs_on_lost_storage_is_named() {
    isolated(|| {
        let Some(_) = tool("talosctl") else { return };
        let testbed = start([Machine { mounts_cluster_storage: true, ..lone_machine() }]);
        let project = Project::new(&one_node(""));
        project.run("up --yes").succeeds();
        project.run("exec -- talosctl reboot --wait=false").succeeds();
        testbed.node(0).wait_until("the reboot", |node| node.stage == Stage::Rebooting);
        both_name(&testbed, &project, "shutdown-stuck", &["unmountPodMounts", "libceph"]);
    });
}
