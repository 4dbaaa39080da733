//! Changing a running cluster.

use ichor_testbed::{Phase, Point, Rpc, Stage, isolated};

use crate::project::{Ran, assert_one_healthy_cluster, counts, running};

#[test]
fn a_changed_patch_is_shown_field_by_field_with_only_secrets_hidden() {
    isolated(|| {
        let (project, testbed) = running();
        project.run("plan --exit-code").succeeds().says("No changes");
        let patch = |zone: &str, password: &str| {
            project.patch(&format!(
                "machine:\n  nodeLabels: {{zone: {zone}}}\n  registries:\n    config:\n      r.example.net:\n        \
                 auth: {{username: robot, password: {password}}}\n"
            ));
        };
        patch("attic", "first-password");
        project.run("up --yes").succeeds().never_says("first-password");
        patch("cellar", "second-password");
        for command in ["plan --exit-code", "plan --exit-code --json"] {
            project.run(command).exits(3).says("attic").says("cellar").says("(secret)").never_says("-password");
        }
        let plan = project.run("plan --node cp2").succeeds();
        plan.says("update the config and reboot").says("~ machine.nodeLabels.zone: attic -> cellar").never_says("cp1");
        assert_eq!(counts(&testbed, |node| node.applies + 10 * node.reboots), [12; 5]);
    });
}

#[test]
fn a_change_that_needs_a_reboot_says_so_and_rolls_even_across_a_kill() {
    isolated(|| {
        let (project, testbed) = running();
        project.patch("machine: {files: [{path: /var/note, op: create, permissions: 0o644, content: hello}]}");
        let planned = project.run("plan --json").succeeds();
        let says_so = |step: &serde_json::Value| step["reboot"] == (step["action"] == "update");
        assert!(planned.steps().len() == 15 && planned.json()["steps"].as_array().unwrap().iter().all(says_so));
        project.run("up").fails("not-confirmed").says("update the config and reboot");

        let hold = testbed.node(1).hold(Point::Phase(Phase::Rebooting));
        let mut up = project.start("up --yes");
        hold.wait();
        up.kill().unwrap();
        up.wait().unwrap();
        project.forget();
        project.run("up --yes --timeout 1s").exits(1);
        assert_eq!(counts(&testbed, |node| node.reboots), [1, 1, 0, 0, 0]);
        drop(hold);
        project.run("up --yes").succeeds();
        assert_eq!(counts(&testbed, |node| node.reboots), [1; 5]);
        assert_one_healthy_cluster(&project, &testbed);

        // With one control plane down, no other is rebooted.
        testbed.node(2).power_off();
        project.patch("machine: {files: [{path: /var/note, op: create, permissions: 0o644, content: bye}]}");
        project.run("up --yes --timeout 1s").fails("node-unreachable");
        assert_eq!(counts(&testbed, |node| node.reboots), [1; 5]);
    });
}

#[test]
fn a_rebooted_control_plane_is_not_back_until_its_api_server_is() {
    isolated(|| {
        let (project, testbed) = running();
        project.patch("machine: {env: {NOTE: hello}}");
        let hold = testbed.node(0).hold(Point::Phase(Phase::StartingApiServer));
        project.run("up --yes --node cp1 --timeout 3s").exits(1);
        // From here on, Talos itself finds nothing amiss.
        hold.wait().wait_until("the boot to end", |node| node.stage == Stage::Running && node.etcd_healthy);
        project.run("up --yes --timeout 1s").exits(1);
        assert_eq!(counts(&testbed, |node| node.reboots)[..3], [1, 0, 0]);
    });
}

#[test]
fn a_network_change_is_tried_before_it_is_kept() {
    isolated(|| {
        let (project, testbed) = running();
        project.edit("{address: 192.168.1.21}", "{address: 192.168.1.21, link: {mtu: 1400}}");
        let planned = project.run("plan --json").succeeds();
        assert_eq!(planned.steps(), ["wk1 keep", "wk1 update"]);

        let (worker, is_new) = (testbed.node(3), |config: Option<String>| config.unwrap().contains("mtu: 1400"));
        let hold = worker.hold(Point::After(Rpc::ApplyConfiguration));
        let mut up = project.start("up");
        hold.wait();
        up.kill().unwrap();
        assert_eq!(Ran::of(up).code, None);
        drop(hold);
        assert!(is_new(worker.inspect().config) && !is_new(worker.inspect().saved_config));
        assert_eq!(project.run("up --json").succeeds().steps(), ["wk1 keep"]);
        assert!(is_new(worker.inspect().saved_config));
    });
}

#[test]
fn what_cannot_change_in_place_or_unasked_is_refused() {
    isolated(|| {
        let (project, testbed) = running();
        let original = project.read("cluster.yaml");
        for (from, to, code, hint) in [
            ("wk1:", "wk9:", "change-not-in-place", "hostname"),
            ("v1.34.3}", "v1.34.3, dnsDomain: lab.local}", "change-not-in-place", "DNS domain"),
            ("v1.34.3}", "v1.34.3, podSubnets: [10.42.0.0/16]}", "change-not-in-place", "pod subnets"),
            ("192.168.1.21}", "192.168.1.21, installDisk: /dev/sdb}", "change-not-in-place", "install disk"),
            ("192.168.1.21}", "192.168.1.29, bootAddress: 192.168.1.21}", "change-not-in-place", "static address"),
            ("vip: 192.168.1.10", "vip: 192.168.1.9", "implicit-change", "endpoint: https://192.168.1.10:6443"),
            (&original[original.find("  wk:").unwrap()..], "", "implicit-change", "scheduleOnControlPlanes: false"),
        ] {
            project.write("cluster.yaml", &original);
            project.edit(from, to);
            project.run("up --yes").fails(code).says(hint);
        }
        assert_eq!(counts(&testbed, |node| node.applies), [1; 5]);
    });
}

#[test]
fn a_cluster_without_a_cni_is_up_once_its_nodes_register() {
    isolated(|| {
        let _testbed = ichor_testbed::Testbed::light(crate::project::five_machines());
        let project = crate::project::Project::new(crate::project::FIVE_NODES);
        project.patch("cluster: {network: {cni: {name: none}}}");
        project.run("up --yes").succeeds().says("stay NotReady");
    });
}
