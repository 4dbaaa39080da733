//! Rollouts move on what has been seen after a change, however late and stale Talos's own reports are.

use std::time::Duration;

use ichor_testbed::{Delays, Machine, Phase, Point, Rpc, Surroundings, Testbed, isolated, wait_until};
use serde_json::Value;

use crate::project::{FIVE_NODES, Project, Ran, counts, five_machines, one_node, running};

const SECOND: Duration = Duration::from_secs(1);

fn slow_down(testbed: &Testbed, change: impl Fn(&mut Delays)) {
    for node in testbed.nodes() {
        node.change_machine(|machine| change(&mut machine.delays));
    }
}

fn have(testbed: &Testbed, text: &str) -> Vec<usize> {
    counts(testbed, |node| usize::from(node.config.is_some_and(|config| config.contains(text))))
}

/// One control plane runs, and the spec has two more that `up` has yet to add.
fn growing_to_three_control_planes() -> (Project, Testbed) {
    let testbed = Testbed::light(five_machines().into_iter().take(3));
    let project = Project::new(&one_node(""));
    project.run("up --yes").succeeds();
    project.write("cluster.yaml", &FIVE_NODES[..FIVE_NODES.find("  wk:").unwrap()]);
    (project, testbed)
}

#[test]
fn the_only_api_server_is_left_alone_until_those_that_the_run_added_are_ready() {
    isolated(|| {
        let testbed = Testbed::light(five_machines().into_iter().take(3));
        let project = Project::new(&one_node("").replace("pools:", "defaults: {}\npools:"));
        project.run("up --yes").succeeds();

        let three = &FIVE_NODES[..FIVE_NODES.find("  wk:").unwrap()];
        project.write("cluster.yaml", three);
        project.patch("machine: {env: {NOTE: hello}}");
        let hold = testbed.hold(Point::Phase(Phase::StartingApiServer));
        let up = project.start("up --yes");
        wait_until("both new control planes to have joined etcd", || hold.arrivals().len() >= 2);
        // Nothing marks the moment at which a run decides not to do something.
        std::thread::sleep(5 * SECOND);
        assert_eq!(counts(&testbed, |node| node.reboots), [0, 0, 0]);
        drop(hold);
        Ran::of(up).succeeds();
        assert_eq!(counts(&testbed, |node| node.reboots), [1, 0, 0]);
    });
}

#[test]
fn an_api_server_that_has_opened_its_port_and_does_not_answer_yet_is_waited_for() {
    isolated(|| {
        let (project, testbed) = growing_to_three_control_planes();
        let hold = testbed.node(2).hold(Point::Phase(Phase::ApiServerListening));
        project.run_until("up --yes", || !hold.arrivals().is_empty());
        wait_until("`up` to name the API server", || {
            project.run("up --yes --timeout 8s").exits(1).stderr.contains("accepts connections, but does not answer")
        });
        drop(hold);
        project.run("up --yes").succeeds();
    });
}

#[test]
fn a_bad_api_server_flag_stops_at_the_first_node_when_its_status_is_as_late_as_on_talos() {
    isolated(|| {
        let (project, testbed) = running();
        slow_down(&testbed, |delays| (delays.pod_sync, delays.pod_status) = (20 * SECOND, 15 * SECOND));
        project.patch("cluster: {apiServer: {extraArgs: {no-such-flag: '1'}}}");
        project.run("up --yes").exits(1).says("unknown flag: --no-such-flag");
        assert_eq!(have(&testbed, "no-such-flag")[..3], [1, 0, 0]);

        // A later run does not take the node for done either, and the cure goes to it.
        slow_down(&testbed, |delays| (delays.pod_sync, delays.pod_status) = (Duration::ZERO, Duration::ZERO));
        project.forget();
        project.run("up --yes").exits(1).says("unknown flag: --no-such-flag");
        assert_eq!(have(&testbed, "no-such-flag")[..3], [1, 0, 0]);
        project.patch("cluster: {apiServer: {extraArgs: {v: '2'}}}");
        project.run("up --yes").succeeds();
        assert_eq!(have(&testbed, "no-such-flag"), [0; 5]);
    });
}

#[test]
fn the_only_api_server_gets_its_cure_though_talos_still_calls_it_ready() {
    isolated(|| {
        let _testbed = Testbed::light([Machine::new("192.168.1.11/24")]);
        let project = Project::new(&one_node(""));
        project.run("up --yes").succeeds();
        project.patch("machine: {kubelet: {extraArgs: {v: '2'}}}");
        project.run("plan").succeeds().says("the Kubernetes API will be down briefly");
        project.patch("cluster: {apiServer: {extraArgs: {no-such-flag: '1'}}}");
        project.run("plan").succeeds().says("the Kubernetes API will be down briefly");
        project.run("up --yes").exits(1).says("unknown flag: --no-such-flag");
        project.patch("cluster: {apiServer: {extraArgs: {v: '2'}}}");
        project.run("up --yes").succeeds();
    });
}

#[test]
fn a_bad_kubelet_flag_stops_at_the_first_node_however_long_the_old_kubelet_stays_healthy() {
    isolated(|| {
        let (project, testbed) = running();
        slow_down(&testbed, |delays| (delays.kubelet_stop, delays.health_check) = (4 * SECOND, 3 * SECOND));
        project.patch("machine: {kubelet: {extraArgs: {no-such-flag: '1'}}}");
        project.run("up --yes --pool wk").exits(1).says("unknown flag: --no-such-flag");
        assert_eq!(have(&testbed, "no-such-flag"), [0, 0, 0, 1, 0]);

        slow_down(&testbed, |delays| (delays.kubelet_stop, delays.health_check) = (Duration::ZERO, Duration::ZERO));
        project.patch("machine: {kubelet: {extraArgs: {v: '2'}}}");
        project.run("up --yes --pool wk").succeeds();
    });
}

#[test]
fn a_second_run_does_not_carry_a_bad_flag_from_the_only_control_plane_to_a_worker() {
    isolated(|| {
        let machines = five_machines();
        let testbed = Testbed::light([machines[0].clone(), machines[3].clone()]);
        let lines = FIVE_NODES.lines().filter(|line| !["cp2:", "cp3:", "wk2:"].iter().any(|node| line.contains(node)));
        let project = Project::new(&lines.map(|line| line.to_owned() + "\n").collect::<String>());
        project.run("up --yes").succeeds();
        project.patch("machine: {kubelet: {extraArgs: {no-such-flag: '1'}}}");
        for _ in 0..2 {
            project.run("up --yes --timeout 8s").exits(1);
            assert_eq!(have(&testbed, "no-such-flag"), [1, 0]);
        }
    });
}

#[test]
fn kubespan_is_not_kept_before_it_has_taken_over_the_traffic() {
    isolated(|| {
        let (project, testbed) = running();
        project.patch("machine: {network: {kubespan: {enabled: true}}}");
        project.run("up --yes --timeout 8s").exits(1);
        assert_eq!(have(&testbed, "kubespan"), [1, 0, 0, 0, 0]);
        assert!(!testbed.node(0).inspect().saved_config.unwrap().contains("kubespan"));
    });
}

#[test]
fn a_network_change_that_parts_a_node_from_its_peers_is_not_kept() {
    isolated(|| {
        let (project, testbed) = running();
        slow_down(&testbed, |delays| delays.etcd_health = 35 * SECOND);
        // It covers the control planes and the VIP, and not this machine.
        project.patch("{apiVersion: v1alpha1, kind: BlackholeRouteConfig, name: 192.168.1.8/29}");
        for (node, index) in [("wk1", 3), ("cp3", 2)] {
            project.run(&format!("up --yes --node {node} --timeout 8s")).exits(1);
            let seen = testbed.node(index).inspect();
            assert!(seen.config.unwrap().contains("Blackhole") && !seen.saved_config.unwrap().contains("Blackhole"));
        }
    });
}

#[test]
fn a_network_change_that_takes_the_endpoint_away_is_not_kept() {
    isolated(|| {
        let (project, testbed) = (Project::new(&one_node("")), Testbed::light([Machine::new("192.168.1.11/24")]));
        project.edit("{version: v1.34.3}", "{version: v1.34.3, endpoint: 'https://192.168.1.10:6443'}");
        project.run("up --yes").succeeds();
        project.edit(", vip: 192.168.1.10", "");
        project.run("plan").fails("endpoint-would-be-lost");

        project.edit("pools:", "waive: [endpoint-would-be-lost]\npools:");
        // The second run finds the first one's change in try mode, and has never seen the API up.
        for _ in 0..2 {
            project.run("up --yes --timeout 8s").exits(1);
            let seen = testbed.node(0).inspect();
            assert!(!seen.config.unwrap().contains("VIP") && seen.saved_config.unwrap().contains("VIP"));
        }
    });
}

#[test]
fn a_network_change_is_tried_before_the_reboot_that_the_same_edit_needs() {
    isolated(|| {
        let (project, testbed) = running();
        let edit = |subnet: &str| {
            let file = "machine: {files: [{path: /var/note, op: create, permissions: 0o644, content: hello}]}";
            project
                .patch(&format!("{file}\n---\n{{apiVersion: v1alpha1, kind: BlackholeRouteConfig, name: {subnet}}}"));
        };
        let boots = counts(&testbed, |node| node.boots);

        // It covers the control planes and the VIP, and not this machine.
        edit("192.168.1.8/29");
        project.run("up --yes --node wk1 --timeout 8s").exits(1);
        assert!(!testbed.node(3).inspect().saved_config.unwrap().contains("Blackhole"));
        assert_eq!(counts(&testbed, |node| node.boots), boots);

        edit("10.9.0.0/16");
        let report = project.run("up --yes --node wk2 --json").succeeds().json();
        let actions: Vec<_> = report["steps"].as_array().unwrap().iter().map(|step| &step["action"]).collect();
        assert_eq!(actions, ["update", "keep", "drain", "update", "uncordon"]);
        let seen = testbed.node(4).inspect();
        let saved = seen.saved_config.unwrap();
        assert!(saved.contains("10.9.0.0/16") && saved.contains("/var/note") && seen.boots == boots[4] + 1);

        // Without its `advertisedSubnets`, etcd could move to the new address.
        let link = "{apiVersion: v1alpha1, kind: DummyLinkConfig, name: storage, addresses: [{address: 10.0.0.11/24}]}";
        project.write("cp.yaml", &format!("cluster: {{etcd: {{advertisedSubnets: [192.168.1.0/24]}}}}\n---\n{link}"));
        project.edit("cp1: {", "cp1: {patches: [cp.yaml], ");
        project.run("plan --node cp1").succeeds().says("apply it separately");
    });
}

#[test]
fn up_is_not_done_while_a_system_pod_does_not_run() {
    isolated(|| {
        for (patch, words) in [
            ("cluster: {proxy: {extraArgs: {no-such-flag: '1'}}}", "kube-proxy"),
            ("cluster: {network: {cni: {name: flannel, flannel: {extraArgs: [--no-such-flag]}}}}", "kube-flannel"),
            ("cluster: {coreDNS: {image: registry.example.net/missing:v1}}", "coredns"),
        ] {
            let testbed = Testbed::light([Machine::new("192.168.1.11/24")]);
            testbed.set_surroundings(Surroundings { missing_images: vec!["missing".into()], ..Default::default() });
            let project = Project::new(&one_node(""));
            project.patch(patch);
            let log = std::fs::File::create(project.path("log")).unwrap();
            let mut up = project.command(crate::project::binary()).args(["up", "--yes"]).stderr(log).spawn().unwrap();
            let waits_for_pod = || project.read("log").lines().any(|it| it.contains("the pod") && it.contains(words));
            wait_until("a wait for the pod", || waits_for_pod() || up.try_wait().unwrap().is_some());
            up.kill().unwrap();
            assert_eq!(Ran::of(up).code, None, "{}", project.read("log"));
        }
    });
}

#[test]
fn a_node_that_was_ready_before_its_power_cut_is_not_done_until_its_kubelet_reports_again() {
    isolated(|| {
        let (project, testbed) = running();
        let path = "/api/v1/nodes/wk1";
        let (_, before) = testbed.kubernetes("GET", path, &Value::Null);
        let hold = testbed.node(3).hold(Point::Phase(Phase::RegisteringNode));
        testbed.node(3).power_off();
        testbed.node(3).power_on();
        wait_until("the kubelet to start", || !hold.arrivals().is_empty());
        // The simulated API marks a Node as NotReady at once, where Kubernetes takes most of a minute.
        let (_, mut stale) = testbed.kubernetes("GET", path, &Value::Null);
        stale["status"] = before["status"].clone();
        assert_eq!(testbed.kubernetes("PUT", path, &stale).0, 200);

        project.run("up --yes --timeout 4s").exits(1).says("register with Kubernetes");
        let status = project.run("status --json --exit-code").exits(3).json();
        assert_eq!((&status["nodes"][3]["ready"], &status["nodes"][4]["ready"]), (&false.into(), &true.into()));
        project.run("doctor").succeeds().says("the kubelet on wk1 has not reported since the node booted");
        drop(hold);
        project.run("up --yes").succeeds();
        project.run("status --exit-code").succeeds();
    });
}

#[test]
fn a_wait_does_not_run_out_while_an_image_is_downloaded() {
    isolated(|| {
        let mut machine = Machine::new("192.168.1.11/24");
        machine.delays.pull = 16 * SECOND;
        let _testbed = Testbed::light([machine]);
        Project::new(&one_node("")).run("up --yes --timeout 10s").succeeds();
    });
}

fn prune_the_vips_holder(is_etcd_slow: bool) {
    let (project, testbed) = running();
    slow_down(&testbed, |delays| delays.vip_lease = 60 * SECOND);
    let vip = "192.168.1.10".parse().unwrap();
    let holder = testbed.nodes().into_iter().find(|it| it.inspect().addresses.contains(&vip)).unwrap();
    let line = FIVE_NODES.lines().find(|line| line.contains(&format!("{}:", holder.inspect().hostname))).unwrap();
    project.edit(&format!("{line}\n"), "");
    let _hold = is_etcd_slow.then(|| holder.hold(Point::Before(Rpc::EtcdMemberList)));
    project.run("up --yes --prune").succeeds();
    assert_eq!((testbed.etcd_clusters()[0].len(), testbed.vip_outages()), (2, 0));
}

#[test]
fn the_vip_is_handed_over_before_its_holder_leaves_etcd() {
    isolated(|| prune_the_vips_holder(false));
}

#[test]
fn the_vip_is_handed_over_even_if_its_holders_etcd_is_slow_to_answer() {
    isolated(|| prune_the_vips_holder(true));
}

#[test]
fn the_only_working_api_server_is_not_shut_down() {
    isolated(|| {
        let (project, testbed) = growing_to_three_control_planes();
        let hold = testbed.hold(Point::Phase(Phase::StartingApiServer));
        project.run_until("up --yes", || hold.arrivals().len() >= 2);

        project.run("shutdown --node cp1 --yes --timeout 5s").exits(1).says("cp2");
        assert!(testbed.node(0).inspect().api_open);
        drop(hold);
        project.write("cp2.yaml", "cluster: {scheduler: {extraArgs: {no-such-flag: '1'}}}");
        project.edit("cp2: {", "cp2: {patches: [cp2.yaml], ");
        project.run("up --yes").exits(1).says("unknown flag: --no-such-flag");
        project.run("shutdown --node cp1 --yes").succeeds();
    });
}
