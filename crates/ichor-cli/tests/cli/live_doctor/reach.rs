//! Machines that cannot be set up, reached or trusted.

use std::io::copy;
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use ichor_test_support::tool;
use ichor_testbed::{Disk, Machine, Stage, isolated};

use super::{
    WITHOUT_SPEC, apply_by_hand, both_name, codes, finds_nothing, lone_machine, names, running, start, talosctl,
};
use crate::project::{FIVE_NODES, Project, one_node};

#[test]
fn what_keeps_a_blank_machine_from_being_set_up_is_the_cause() {
    isolated(|| {
        let testbed = start([lone_machine()]);
        let report = names(&testbed, &Project::new(&one_node("")), "", "node-unconfigured", &["ichor up"]);
        assert_eq!(codes(&report["findings"]).len(), 1, "{report:#}");

        let report = names(
            &testbed,
            &Project::new(&one_node("installDisk: /dev/vda")),
            "",
            "install-disk-unclear",
            &["/dev/sda"],
        );
        assert!(codes(&report["findings"][0]["symptoms"]).contains(&"node-unconfigured"));

        testbed.node(0).replace(lone_machine().with_talos("v1.11.5"));
        names(&testbed, &Project::new(&one_node("")), "", "talos-too-old", &["v1.11.5"]);
    });
}

#[test]
fn a_disk_image_that_ignored_the_install_section_is_noticed() {
    isolated(|| {
        let Some(_) = tool("talosctl") else { return };
        let stick = Disk { transport: "usb".into(), ..Disk::new("/dev/sdb", 32_000_000_000, "STICK") };
        let mut machine = lone_machine();
        machine.disks.insert(0, stick);
        let testbed = start([machine.with_disk_image()]);
        let project = Project::new(&one_node("image: {extensions: [iscsi-tools]}"));
        apply_by_hand(&project, &[("cp1", "192.168.1.11")]);
        talosctl(&project, "192.168.1.11", "bootstrap");
        let report = both_name(&testbed, &project, "runs-from-stick", &["/dev/sdb", "/dev/sda"]);
        assert_eq!(codes(&report["findings"]), ["runs-from-stick", "image-not-running"]);
    });
}

#[test]
fn firmware_that_boots_the_iso_again_is_suspected_or_named() {
    isolated(|| {
        let testbed = start([Machine { boots_iso_first: true, ..lone_machine() }]);
        let project = Project::new(&one_node(""));
        project.run_until("up --yes", || {
            testbed.node(0).inspect().console.iter().any(|line| line.contains("another media"))
        });
        names(&testbed, &project, "", "node-unreachable", &["booted the ISO again"]);

        testbed.node(0).replace(Machine { boots_iso_first: true, ..lone_machine().with_talos("v1.7.6") });
        let spec = one_node("").replace("v1.13.9", "v1.7.7").replace("v1.34.3", "v1.30.3");
        let (project, Some(_)) = (Project::new(&spec), tool("talosctl")) else { return };
        apply_by_hand(&project, &[("cp1", "192.168.1.11")]);
        talosctl(&project, "192.168.1.11", "bootstrap");
        both_name(&testbed, &project, "booted-the-iso", &["v1.7.7", "v1.7.6", "/dev/sr0"]);
    });
}

#[test]
fn a_node_with_a_new_lease_is_found_and_a_dead_one_is_a_cause_of_its_own() {
    isolated(|| {
        let (project, testbed) =
            (Project::new(&FIVE_NODES.replace("subnet: 192.168.1.0/24, ", "")), start(crate::project::five_machines()));
        project.run("up --yes").succeeds();
        let worker = testbed.node(3);
        worker.power_off();
        worker.change_machine(|machine| machine.links[0].dhcp = vec!["192.168.1.77/24".parse().unwrap()]);
        worker.power_on();
        worker.wait_until("its boot", |node| node.ready);
        names(&testbed, &project, "", "node-moved", &["wk1 is at 192.168.1.77"]);

        testbed.node(2).power_off();
        let report = names(&testbed, &project, "", "node-unreachable", &["cp3"]);
        assert_eq!(codes(&report["findings"]), ["node-unreachable", "node-moved"]);
        assert_eq!(codes(&report["findings"][0]["symptoms"]), ["etcd-dead-member", "node-not-ready"]);

        testbed.node(1).power_off();
        let report = both_name(&testbed, &project, "node-unreachable", &["192.168.1.12"]);
        assert_eq!(codes(&report["findings"][0]["symptoms"]), ["etcd-no-quorum", "api-unreachable"]);
    });
}

/// Writes the talosconfig `forwarded`, whose endpoint passes each connection on to the node after `delay`.
fn forward(project: &Project, delay: Duration) {
    let listener = TcpListener::bind("198.18.0.1:0").unwrap();
    let endpoint = listener.local_addr().unwrap().to_string();
    let pass_on = move |near: TcpStream| {
        thread::sleep(delay);
        let far = TcpStream::connect("192.168.1.11:50000").unwrap();
        for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
            thread::spawn(move || copy(&mut from, &mut to));
        }
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|near| drop(thread::spawn(move || pass_on(near)))));
    project.write("forwarded", &project.read(".ichor/lab/talosconfig").replacen("192.168.1.11", &endpoint, 1));
}

#[test]
fn a_slow_forwarded_address_is_named_for_its_certificate_and_a_mute_one_is_not_called_closed() {
    isolated(|| {
        let (project, testbed) = (Project::new(&one_node("")), start([lone_machine()]));
        project.run("up --yes").succeeds();
        forward(&project, Duration::from_millis(4200));
        let report = names(
            &testbed,
            &project,
            "--talosconfig forwarded",
            "address-not-certified",
            &["192.168.1.11", "not for 198.18.0.1"],
        );
        assert_eq!(codes(&report["findings"]).len(), 1);

        forward(&project, Duration::from_secs(3600));
        names(
            &testbed,
            &project,
            "--talosconfig forwarded",
            "talos-api-closed",
            &["finishes no TLS handshake", "only slow"],
        );
    });
}

#[test]
fn each_reason_for_distrust_is_told_apart() {
    isolated(|| {
        let (project, testbed) = (Project::new(&one_node("")), start([lone_machine()]));
        project.run("env").succeeds();
        names(&testbed, &project, WITHOUT_SPEC, "node-unconfigured", &["apply-config --insecure -n 192.168.1.11"]);
        project.run("up --yes").succeeds();

        let regenerated = Project::new(&one_node(""));
        regenerated.run("env").succeeds();
        both_name(&testbed, &regenerated, "talos-credentials", &["calls itself cp1", "restore the old"]);

        project.run("talosconfig --ttl 1s -o brief").succeeds();
        thread::sleep(Duration::from_secs(2));
        names(&testbed, &project, "--talosconfig brief", "talosconfig-unusable", &["expired on"]);

        let node = testbed.node(0);
        node.power_off();
        node.change_machine(|machine| machine.clock_skew = 3 * 24 * 3600);
        node.power_on();
        both_name(&testbed, &project, "node-clock", &["ahead"]);
    });
}

#[test]
fn a_worker_that_cannot_reach_trustd_is_named() {
    isolated(|| {
        let (project, testbed) = running();
        let filter = |ports: &[u16]| {
            (0..3).for_each(|index| {
                testbed.node(index).change_machine(|machine| machine.filtered_ports = ports.to_vec())
            });
        };
        filter(&[50001]);
        testbed.node(3).power_off();
        testbed.node(3).power_on();
        testbed.node(3).wait_until("its boot", |node| node.stage == Stage::Booting && node.boots == 3);
        both_name(&testbed, &project, "trustd-unreachable", &["wk1", "port 50001 is closed"]);
        filter(&[]);
        finds_nothing(&testbed, &project, "");
    });
}
