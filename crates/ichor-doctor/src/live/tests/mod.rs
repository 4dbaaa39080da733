//! Rules whose causes the stand-in nodes cannot simulate, each with a similar case that must not trigger it.

mod bring_up;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ichor_planner::{Api, Drive, Etcd, EtcdMember, Hardware, KubeNode, Machine, Member, Nic, Service, Stage, Time};
use ichor_talos_config::{Config, Role};

use super::*;

fn service(id: &str, state: &str) -> Service {
    let mut service = Service::default();
    (service.id, service.state, service.healthy) = (id.into(), state.into(), Some(state == "Running"));
    service
}

fn entry(id: u64, name: &str, address: &str) -> EtcdMember {
    let mut entry = EtcdMember::default();
    (entry.id, entry.hostname, entry.addresses) = (id, name.into(), vec![address.parse().unwrap()]);
    entry
}

/// Three healthy control planes, `cp1` at 10.0.0.1 and so on.
fn healthy() -> Evidence {
    let numbered = |number: u64| (format!("cp{number}"), format!("10.0.0.{number}"));
    let node = |number| {
        let (name, address) = numbered(number);
        let (mut hardware, mut nic, mut drive) = (Hardware::default(), Nic::default(), Drive::default());
        (nic.addresses, drive.is_system) = (vec![address.parse().unwrap()], true);
        (hardware.nics, hardware.drives) = (vec![nic], vec![drive]);
        let mut member = Member::default();
        (member.stage, member.etcd, member.runtime_up) = (Stage::Running, Etcd::Healthy, true);
        (member.time_synced, member.has_etcd_data, member.node_name) = (Some(true), Some(true), Some(name.clone()));
        member.services = ["etcd", "kubelet", "trustd"].map(|id| service(id, "Running")).into();
        member.etcd_members = Some((1..=3).map(|id| entry(id, &numbered(id).0, &numbered(id).1)).collect());
        let mut machine = Machine::new(address.parse().unwrap(), Time::ZERO, Arc::new(hardware));
        (machine.talos, machine.member) = ("v1.12.6".parse().ok(), Some(member));
        let mut node = NodeEvidence::at(machine.address.clone());
        node.details.addresses = vec![format!("{address}/24").parse().unwrap()];
        node.details.pods = vec![Pod { component: "kube-apiserver".into(), is_ready: true, ..Pod::default() }];
        NodeEvidence { name, role: Some(Role::ControlPlane), machine: Some(machine), ..node }
    };
    let listed = |number| {
        let mut listed = KubeNode::default();
        (listed.name, listed.ready) = (numbered(number).0, true);
        listed
    };
    let (nodes, api) = ((1..=3).map(node).collect(), Api::Ready((1..=3).map(listed).collect()));
    let now = "2026-01-01T12:00:00Z".parse::<jiff::Timestamp>().map(SystemTime::from).ok();
    let endpoint = Some("https://lb.example.net:6443".into());
    Evidence { nodes, api, now, endpoint, network_pods: Some(Vec::new()), ..Evidence::default() }
}

fn member(evidence: &mut Evidence, index: usize) -> &mut Member {
    evidence.nodes[index].machine.as_mut().unwrap().member.as_mut().unwrap()
}

fn leave_out(evidence: &mut Evidence, index: usize) {
    let node = member(evidence, index);
    (node.etcd, node.has_etcd_data, node.etcd_members) = (Etcd::NotRunning, Some(false), None);
    node.services[0] = service("etcd", "Preparing");
}

/// Each cause, as `code: message; help`, on a line.
fn causes(change: impl FnOnce(&mut Evidence)) -> String {
    let mut evidence = healthy();
    change(&mut evidence);
    let line = |it: ichor_yaml::Diagnostic| format!("{}: {}; {}\n", it.code(), it.message(), it.help_text().unwrap());
    diagnose(&evidence).findings().into_iter().map(line).collect()
}

#[track_caller]
fn assert_names(said: &str, code: &str, text: &str) {
    assert!(said.starts_with(code) && said.contains(text) && said.lines().count() == 1, "{said}");
}

#[test]
fn a_healthy_cluster_has_no_cause_whatever_its_log_once_said() {
    let log = "user: warning: [2026-01-01T11:00:00Z]: [talos] retrying error: failed to pull image \"r.test/etcd:v3\": EOF\n\
               user: warning: [2026-01-01T11:00:01Z]: [talos] time query error with server \"a\"\n\
               user: warning: [2026-01-01T11:00:02Z]: [talos] dial tcp 127.0.0.1:7445: connect: connection refused\n";
    assert_eq!(causes(|it| it.nodes[0].details.kernel_log = log.into()), "");
}

#[test]
fn each_kind_of_failed_pull_gets_its_own_fix() {
    for (reason, fix) in [
        ("dial tcp 1.2.3.4:443: connect: network is unreachable", "gateway"),
        ("tls: failed to verify certificate: x509: certificate signed by unknown authority", "registry's CA"),
        ("unexpected status from HEAD request: 401 Unauthorized", "credentials"),
        ("something new", "talosctl image pull"),
    ] {
        let said = |later: &str| {
            causes(|it| {
                leave_out(it, 2);
                it.nodes[2].details.kernel_log =
                    format!("[talos] failed to pull image \"r.test/etcd:v3\": {reason}\n{later}");
            })
        };
        assert_names(&said(""), "image-pull-fails", fix);
        assert_names(&said("[talos] etcd is waiting to join the cluster"), "etcd-not-joining", "a minute or two");
    }
    let pod = Pod {
        component: "kube-apiserver".into(),
        image: "r.test/api:v9".into(),
        waiting: Some("ImagePullBackOff".into()),
        ..Pod::default()
    };
    let said = causes(|it| {
        it.nodes[0].details.pods = vec![pod];
        member(it, 0).unmet.push(Default::default());
        member(it, 0).unmet[0].name = "staticPods".into();
    });
    assert_names(&said, "image-pull-fails", "r.test/api:v9");
}

#[test]
fn a_pull_that_was_cut_short_or_is_under_way_has_not_failed() {
    let failed = |reason| format!("retrying error: failed to pull image \"r.test/etcd:v3\": {reason}");
    let pulling = |news| format!("pulling image r.test/etcd:v3: {news}...");
    for (lines, code) in [
        (vec![failed("error getting writer status: context canceled"), pulling("starting")], "etcd-not-joining"),
        (vec![failed("EOF"), pulling("starting"), pulling("downloading 2 layers")], "etcd-not-joining"),
        (vec![failed("EOF"), pulling("extracting")], "etcd-not-joining"),
        (vec![failed("EOF"), failed("context canceled"), pulling("starting")], "image-pull-fails"),
        (vec![pulling("downloading 2 layers"), failed("EOF")], "image-pull-fails"),
        (vec![failed("EOF"), pulling("downloading 2 layers"), pulling("starting")], "image-pull-fails"),
    ] {
        let said = causes(|it| {
            leave_out(it, 2);
            it.nodes[2].details.kernel_log = lines.iter().flat_map(|line| ["[talos] ", line, "\n"]).collect();
        });
        assert_names(&said, code, if code == "image-pull-fails" { "etcd:v3: EOF" } else { "cp3" });
    }
}

#[test]
fn a_service_that_gave_up_on_its_image_is_said_to_need_a_reboot() {
    let said = causes(|it| {
        leave_out(it, 2);
        let failure = "failed to pull image \"r.test/etcd:v3\"";
        let etcd = &mut member(it, 2).services[0];
        etcd.state = "Failed".into();
        etcd.detail = format!("Failed to run pre stage: {failure}: 1 error(s) occurred:\n\t{failure}: EOF\n\ttimeout");
    });
    assert_names(&said, "image-pull-fails", "until the node is rebooted");
}

#[test]
fn each_release_of_talos_is_understood_on_why_it_has_no_time() {
    for (message, fields, fix) in [
        (r#"time query error with server "a""#, r#""error": "i/o timeout""#, "; let it reach UDP port 123"),
        (r#"failed looking up "a", ignored"#, r#""error": "lookup a: i/o timeout""#, "no answer from 10.0.0.53"),
        ("time query error", r#""server": "a", "error": "i/o timeout""#, "; let it reach UDP port 123"),
        ("time query error", r#""error": "NTS session for a: dial tcp: i/o timeout""#, "TCP port 4460"),
        ("time query error", r#""error": "NTS session for a: lookup a: i/o timeout""#, "no answer from 10.0.0.53"),
        ("failed looking up server, ignored", r#""error": "lookup a: no such host""#, "unknown to 10.0.0.53"),
    ] {
        let said = causes(|it| {
            member(it, 0).time_synced = Some(false);
            let source = r#""component": "controller-runtime", "controller": "time.SyncController""#;
            it.nodes[0].details.kernel_log = format!("[talos] {message} {{{source}, {fields}}}\n");
            it.nodes[0].details.nameservers = vec!["10.0.0.53".parse().unwrap()];
        });
        assert_names(&said, "node-clock", &format!("{message} {{{fields}}}"));
        assert_names(&said, "node-clock", fix);
    }
}

#[test]
fn a_service_that_was_never_started_has_nothing_to_quote() {
    let said = causes(|it| member(it, 0).services[1] = service("kubelet", "Initialized"));
    assert_names(&said, "service-stuck", "kubelet on cp1 has not been started; ");
}

#[test]
fn a_joiner_is_told_of_a_namesake_or_of_a_member_on_another_network() {
    let said = causes(|it| {
        leave_out(it, 2);
        member(it, 2).node_name = Some("cp1".into());
    });
    assert_names(&said, "etcd-not-joining", "10.0.0.1 has the same host name");
    let said = causes(|it| {
        leave_out(it, 2);
        member(it, 0).etcd_members.as_mut().unwrap()[0] = entry(1, "cp1", "172.16.0.1");
    });
    assert_names(&said, "etcd-not-joining", "advertisedSubnets: [\"10.0.0.0/24\"]");
}

#[test]
fn control_planes_without_data_are_bootstrapped_only_if_there_never_was_a_cluster() {
    let said = |change: fn(&mut Evidence)| {
        causes(|it| {
            it.api = Api::Silent("connection refused".into());
            for index in 0..3 {
                leave_out(it, index);
                member(it, index).stage = Stage::Booting;
            }
            change(it);
        })
    };
    assert_names(&said(|_| {}), "etcd-never-bootstrapped", "talosctl bootstrap");
    assert_names(&said(|it| member(it, 1).has_kubelet_certificate = Some(true)), "etcd-wiped", "snapshot");
    assert_names(&said(|it| member(it, 1).has_etcd_data = None), "etcd-no-quorum", "cp2 cannot be checked");
    assert_names(&said(|it| member(it, 1).stage = Stage::Running), "service-stuck", "cp2 was told to bootstrap");
}

#[test]
fn a_shutdown_is_stuck_only_once_a_task_has_run_too_long() {
    for (minutes, ended, code) in [(60, "", "shutdown-stuck"), (2, "", "node-busy"), (60, "done, 1s", "node-busy")] {
        let said = causes(|it| {
            let since = jiff::Timestamp::try_from(it.now.unwrap() - Duration::from_secs(minutes * 60)).unwrap();
            let line = |news| format!("user: warning: [{since}]: [talos] task stopAllPods (1/1): {news}\n");
            it.nodes[1].details.kernel_log = line("starting") + &line(ended);
            member(it, 1).stage = Stage::Upgrading;
        });
        assert_names(&said, code, "upgrading");
    }
}

#[test]
fn a_budget_blocks_nothing_until_a_node_is_cordoned() {
    assert_eq!(causes(|it| it.exhausted_budgets = vec!["db/main".into()]), "");
    assert_eq!(causes(|it| it.cordoned = vec!["cp1".into()]), "");
    let both = causes(|it| (it.exhausted_budgets, it.cordoned) = (vec!["db/main".into()], vec!["cp1".into()]));
    assert_names(&both, "drain-blocked", "db/main");
}

#[test]
fn a_failed_volume_explains_a_boot_that_does_not_go_on() {
    let said = causes(|it| {
        leave_out(it, 2);
        (member(it, 2).runtime_up, member(it, 2).stage) = (false, Stage::Booting);
        it.nodes[2].details.failed_volumes = vec![("EPHEMERAL".into(), "no disks matched for volume".into())];
    });
    assert_names(&said, "volume-failed", "no disks matched");
}

#[test]
fn only_an_installer_newer_than_the_running_talos_is_remarked_on() {
    let said = |tag: &str| {
        let text = format!("version: v1alpha1\nmachine: {{install: {{image: 'r.test:5000/installer:{tag}'}}}}");
        causes(|it| member(it, 0).config = Arc::new(Config::parse("config", text.as_bytes()).unwrap()))
    };
    assert_names(&said("v1.13.0"), "upgrade-not-running", "--image r.test:5000/installer:v1.13.0");
    assert_eq!(said("v1.12.6") + &said("v1.11.0") + &said("latest"), "");
}

#[test]
fn a_node_with_no_schematic_lacks_nothing_of_the_empty_one() {
    let said = |id: &str| {
        let text = format!("version: v1alpha1\nmachine: {{install: {{image: 'r.test/installer/{id}:v1.12.6'}}}}");
        causes(|it| member(it, 0).config = Arc::new(Config::parse("config", text.as_bytes()).unwrap()))
    };
    assert_eq!(said(&ichor_talos_config::Schematic::default().id()), "");
    assert_names(&said(&"a".repeat(64)), "image-not-running", "runs no schematic");
}

#[test]
fn a_worker_without_an_api_is_told_what_the_endpoint_lacks() {
    let said = |forwards: bool, names: &[&str]| {
        causes(|it| {
            let mut worker = NodeEvidence::at("10.0.0.9".parse().unwrap());
            worker.answer = Some(ichor_planner::Answer::Silent(ichor_planner::Silence::PortClosed));
            let Api::Ready(listed) = &mut it.api else { return };
            listed.push(listed[0].clone());
            listed[3].name.clone_from(&worker.name);
            for node in &mut it.nodes {
                node.details.certified_names =
                    names.iter().map(ToString::to_string).chain([node.address.to_string()]).collect();
            }
            it.nodes.push(worker);
            it.endpoint_lacks_trustd = !forwards;
        })
    };
    assert_names(&said(false, &[]), "trustd-unreachable", "lb.example.net does not forward");
    assert_names(&said(true, &[]), "trustd-unreachable", "certSANs: [\"lb.example.net\"]");
    assert_names(&said(true, &["*.example.net"]), "talos-api-closed", "50001");
}
