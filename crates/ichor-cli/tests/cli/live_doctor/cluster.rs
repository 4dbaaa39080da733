//! From etcd to the Nodes.

use ichor_test_support::tool;
use ichor_testbed::{Link, Phase, Point, Testbed, isolated};

use super::{apply_by_hand, both_name, codes, examine, finds_nothing, lone_machine, names, running, start, talosctl};
use crate::project::{FIVE_NODES, Project, five_machines, one_node};

const CONTROL_PLANES: [(&str, &str); 3] = [("cp1", "192.168.1.11"), ("cp2", "192.168.1.12"), ("cp3", "192.168.1.13")];

#[test]
fn a_cluster_that_was_bootstrapped_never_or_twice_is_named() {
    isolated(|| {
        let Some(_) = tool("talosctl") else { return };
        let (project, testbed) = (Project::new(FIVE_NODES), start(five_machines()));
        apply_by_hand(&project, &[&CONTROL_PLANES[..], &[("wk1", "192.168.1.21"), ("wk2", "192.168.1.22")]].concat());
        names(
            &testbed,
            &project,
            super::WITHOUT_SPEC,
            "etcd-never-bootstrapped",
            &["talosctl bootstrap -n 192.168.1.11"],
        );
        let report = names(&testbed, &project, "", "etcd-never-bootstrapped", &["cp1, cp2 and cp3"]);
        assert_eq!(codes(&report["findings"][0]["symptoms"]), ["api-unreachable"]);

        let hold = testbed.hold(Point::Phase(Phase::FoundingEtcd));
        CONTROL_PLANES[..2].iter().for_each(|(_, address)| talosctl(&project, address, "bootstrap"));
        drop(hold);
        both_name(&testbed, &project, "etcd-split", &["cp1 and cp2"]);
        assert!(!testbed.take_violations().is_empty());
    });
}

#[test]
fn a_control_plane_that_cannot_reach_etcds_ports_is_named() {
    isolated(|| {
        let (project, testbed) = (Project::new(FIVE_NODES), start(five_machines()));
        testbed.node(0).change_machine(|machine| machine.filtered_ports = vec![2380]);
        project.run_until("up --yes", || testbed.node(0).inspect().ready);
        let report = both_name(&testbed, &project, "etcd-not-joining", &["cp2", "on cp1", "on 2380"]);
        assert_eq!(codes(&report["findings"]), ["etcd-not-joining"; 2]);
        testbed.node(0).change_machine(|machine| machine.filtered_ports.clear());
        finds_nothing(&testbed, &project, "");
    });
}

#[test]
fn a_removed_member_and_a_dead_one_are_named() {
    isolated(|| {
        let Some(_) = tool("talosctl") else { return };
        let (project, testbed) = running();
        testbed.node(2).power_off();
        project.edit("      cp3: {address: 192.168.1.13}\n", "");
        let report = names(&testbed, &project, "", "etcd-dead-member", &["member cp3"]);
        let fix = report["findings"][0]["help"].as_str().unwrap().split('`').nth(1).unwrap();
        project.run(&format!("exec -- {fix} -e 192.168.1.11")).succeeds();
        names(&testbed, &project, "", "etcd-two-members", &[]);

        project.edit("  wk:", "      cp3: {address: 192.168.1.13}\n  wk:");
        testbed.node(2).power_on();
        names(&testbed, &project, "", "etcd-member-removed", &["cp3", "EPHEMERAL -n 192.168.1.13"]);
    });
}

#[test]
fn control_planes_that_an_old_spec_lacks_are_not_taken_for_dead() {
    isolated(|| {
        let (project, testbed) = running();
        // The VIP moves to a control plane that the old spec will not name.
        testbed.node(0).power_off();
        testbed.node(0).power_on();
        finds_nothing(&testbed, &project, "");
        project.edit("      cp2: {address: 192.168.1.12}\n      cp3: {address: 192.168.1.13}\n", "");
        let report = examine(&testbed, &project, "");
        assert_eq!(codes(&report["findings"]), ["etcd-member-not-in-spec"; 2], "{report:#}");

        // With no API to ask, only the members' own addresses tell. A firewall hides etcd's port from here.
        project.edit("v1.34.3", "v1.34.3, endpoint: 'https://192.168.1.11:6444'");
        project.edit("pools:", "waive: [endpoint-port]\npools:");
        testbed.node(1).change_machine(|machine| machine.filtered_ports = vec![2380]);
        let report = examine(&testbed, &project, "");
        assert_eq!(report.to_string().matches("not in the spec").count(), 2, "{report:#}");
        assert!(!report.to_string().contains("remove-member"), "{report:#}");
    });
}

#[test]
fn an_endpoint_that_leads_nowhere_is_named() {
    isolated(|| {
        let Some(_) = tool("talosctl") else { return };
        let mut machine = lone_machine();
        machine.links[0].name = "enp1s0".into();
        machine.links.push(Link::new("enp2s0", "52:54:00:00:00:02"));
        let testbed = start([machine]);
        let spec = one_node("link: {name: eth0}").replace("subnet: 192.168.1.0/24, ", "");
        let project = Project::new(&spec.replace("version: v1.13.9", "version: v1.13.9, contract: v1.11"));
        apply_by_hand(&project, &CONTROL_PLANES[..1]);
        talosctl(&project, "192.168.1.11", "bootstrap");
        both_name(&testbed, &project, "vip-not-held", &["192.168.1.10", "eth0", "enp1s0"]);

        testbed.node(0).replace(lone_machine());
        let spec = one_node("").replace("v1.34.3", "v1.34.3, endpoint: 'https://192.168.1.11'");
        let project = Project::new(&format!("{spec}waive: [endpoint-port]\n"));
        project.run_until("up --yes", || testbed.node(0).inspect().ready);
        both_name(&testbed, &project, "api-unreachable", &["https://192.168.1.11:6443"]);
    });
}

#[test]
fn up_stops_early_on_a_patch_that_the_api_server_exits_on() {
    isolated(|| {
        let testbed = start([lone_machine()]);
        let project = Project::new(&format!("{}waive: [exemption-repeated, argument-file-unmounted]\n", one_node("")));
        project.patch("cluster: {apiServer: {extraArgs: {oidc-ca-file: /var/oidc/ca.crt}}}");
        project.run("up --yes").fails("control-plane-crashes");
        let report = both_name(&testbed, &project, "control-plane-crashes", &["stat /var/oidc/ca.crt", "extraVolumes"]);
        assert_eq!(codes(&report["findings"]).len(), 1, "{report:#}");

        let exempt = "{name: PodSecurity, configuration: {exemptions: {namespaces: [kube-system]}}}";
        project.patch(&format!("cluster: {{apiServer: {{admissionControl: [{exempt}]}}}}"));
        project.run("up --yes").fails("control-plane-crashes").says("Duplicate value");
        project.patch("cluster: {apiServer: {extraArgs: {v: '1'}}}");
        project.run("up --yes").succeeds();
        finds_nothing(&testbed, &project, "");
    });
}

#[test]
fn a_missing_cni_an_unapproved_kubelet_and_blocked_discovery_are_each_named() {
    isolated(|| {
        let (project, testbed) = (Project::new(FIVE_NODES), Testbed::light(five_machines()));
        project.patch(
            "{cluster: {network: {cni: {name: none}}}, machine: {kubelet: {extraArgs: {rotate-server-certificates: true}}}}",
        );
        project.run("up --yes").succeeds();
        let report = both_name(&testbed, &project, "cni-not-running", &["not to install one"]);
        assert_eq!(codes(&report["findings"][0]["symptoms"]), ["node-not-ready"; 5]);
        assert_eq!(codes(&report["findings"])[1..], [["discovery-broken"; 5], ["kubelet-csr-pending"; 5]].concat());
        project.write("cluster.yaml", &format!("{}waive: [discovery-broken]\n", project.read("cluster.yaml")));
        project.run("doctor").exits(1).says("pending CSRs").never_says("discovered");
    });
}
