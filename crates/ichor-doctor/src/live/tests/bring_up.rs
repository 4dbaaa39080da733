//! Programs that exit, and the states that every healthy cluster passes through.

use super::*;

const LEASE_LOST: &str = r#"E0101 00:00:00.0 1 server.go:309] "Leaderelection lost""#;
const NO_API: &str = r#"E0101 00:00:00.0 1 run.go:72] "command failed" err="unable to load configmap based request-header-client-ca-file: Get \"https://127.0.0.1:7445/api\": EOF""#;

/// A pod whose container logged `line` and exited, this many minutes before the examination.
fn exited(component: &str, line: &str, minutes_ago: u32) -> Pod {
    let log = format!("2026-01-01T11:{:02}:00Z stderr F {line}\n", 60 - minutes_ago);
    let last_exit = Some(Exit { container_id: format!("kube-system/{component}-cp1:{component}:abc"), log });
    Pod { component: component.into(), is_running: Some(false), last_exit, ..Pod::default() }
}

fn backing_off(pod: Pod) -> Pod {
    Pod { waiting: Some("CrashLoopBackOff".into()), ..pod }
}

fn set_config(evidence: &mut Evidence, text: &str) {
    let config = Config::parse("config", format!("version: v1alpha1\n{text}").as_bytes()).unwrap();
    member(evidence, 0).config = Arc::new(config);
}

fn with_no_api(api_server: Pod, config: &str) -> Diagnosis {
    let mut evidence = healthy();
    evidence.api = Api::Silent("connection refused".into());
    evidence.nodes.truncate(1);
    member(&mut evidence, 0).etcd_members = Some(vec![entry(1, "cp1", "10.0.0.1")]);
    evidence.nodes[0].details.pods = vec![api_server];
    set_config(&mut evidence, config);
    diagnose(&evidence)
}

#[test]
fn the_only_api_server_is_judged_by_its_container_whatever_its_status_says() {
    let broken = exited("kube-apiserver", "exec /usr/local/bin/kube-apiserver: no such file or directory", 1);
    let stale = Pod { is_ready: true, ..broken.clone() };
    let running_again = backing_off(Pod { is_running: Some(true), last_exit: None, ..broken.clone() });
    let replaced = exited("kube-apiserver", "I0101 00:00:00.0 1 controller.go:128] Shutting down reconciler", 1);
    let lost_etcd = exited("kube-apiserver", "F0101 00:00:00.0 1 instance.go:226] Error creating leases: timeout", 1);
    for (pod, code, text) in [
        (broken, "control-plane-crashes", "keeps exiting: exec /usr/local/bin/kube-apiserver: no such file"),
        (stale, "control-plane-crashes", "no such file"),
        (running_again, "service-stuck", "not ready yet"),
        (replaced, "service-stuck", "not ready yet"),
        (lost_etcd, "service-stuck", "while etcd did not answer"),
    ] {
        let diagnosis = with_no_api(pod, "");
        let [cause] = &diagnosis.causes[..] else { panic!("{diagnosis:#?}") };
        assert_eq!(cause.finding.code(), code);
        assert!(cause.finding.message().contains(text), "{cause:?}");
        assert_eq!(cause.is_certain(), code == "control-plane-crashes");
    }
}

#[test]
fn a_patch_is_blamed_only_if_there_is_one_and_for_certain_only_while_it_has_the_rejected_flag() {
    let invalid = r#"Error: invalid argument "high" for "--v" flag: parse error"#;
    for (error, arguments, help, is_incurable) in [
        ("Error: unknown flag: --nope", "{}", "`talosctl logs -k kube-system/kube-apiserver-cp1:", false),
        (
            "Error: unknown flag: --nope",
            "{nope: '1'}",
            "correct or remove `nope` under `cluster.apiServer.extraArgs`",
            true,
        ),
        ("Error: unknown flag: --nope", "{no: '1'}", "if the error is about `cluster.apiServer.extraArgs`", false),
        (invalid, "{v: high}", "correct or remove `v`", true),
        (invalid, "{v: '2'}", "if the error is about", false),
    ] {
        let config = format!("cluster: {{apiServer: {{extraArgs: {arguments}}}}}");
        let cause = with_no_api(exited("kube-apiserver", error, 1), &config).causes.remove(0);
        assert!(cause.finding.help_text().unwrap().starts_with(help), "{arguments}: {cause:?}");
        assert_eq!(cause.is_incurable, is_incurable, "{arguments}");
    }
}

#[test]
fn the_scheduler_may_exit_in_an_api_outage_and_back_off() {
    let said = |api_server_minutes: u64, scheduler: Pod| {
        causes(|it| {
            it.nodes[0].details.pods[0].started = Some(it.now.unwrap() - Duration::from_secs(api_server_minutes * 60));
            it.nodes[0].details.pods.push(backing_off(scheduler));
        })
    };
    let scheduler = |line, minutes_ago| exited("kube-scheduler", line, minutes_ago);
    assert_eq!(said(1, scheduler(LEASE_LOST, 2)), "");
    assert_eq!(said(4, scheduler(NO_API, 4)), "");
    assert_eq!(said(30, Pod { is_running: Some(true), last_exit: None, ..scheduler("", 1) }), "");
    assert_eq!(said(1, Pod { is_running: None, last_exit: None, ..scheduler("", 1) }), "");

    assert_names(&said(30, scheduler(NO_API, 1)), "control-plane-crashes", "127.0.0.1:7445");
    assert_names(&said(1, scheduler("Error: unknown flag: --x", 1)), "control-plane-crashes", "unknown flag: --x");
    assert!(!said(30, scheduler(NO_API, 1)).contains("patch"));
}

#[test]
fn a_kubelet_that_keeps_exiting_gets_the_same_finding_at_any_moment() {
    let said = |state: &str, healthy, count| {
        causes(|it| {
            let kubelet = &mut member(it, 0).services[1];
            (kubelet.state, kubelet.healthy, kubelet.detail) = (state.into(), healthy, "healthz: refused".into());
            let message = r#"going to restart forever: exit code 1 (last log "Error: unknown flag: --x")"#.into();
            it.nodes[0].details.service_exits =
                vec![ServiceExit { service: "kubelet".into(), count, message, log: String::new() }];
        })
    };
    for (state, healthy) in [("Waiting", Some(false)), ("Running", Some(false)), ("Running", None)] {
        assert_names(
            &said(state, healthy, 2),
            "service-stuck",
            "kubelet on cp1 keeps exiting: Error: unknown flag: --x",
        );
        assert_names(&said(state, healthy, 1), "service-stuck", "kubelet on cp1 has exited: Error: unknown flag: --x");
    }
    assert_eq!(said("Running", Some(true), 2), "");
}

#[test]
fn volumes_may_fail_until_there_is_a_system_disk() {
    let no_disk = "error evaluating disk locator: no such attribute(s): system_disk";
    for (stage, reason, code) in [
        (Stage::Installing, no_disk, "node-busy"),
        (Stage::Booting, no_disk, "node-busy"),
        (Stage::Booting, "error locking disk: resource temporarily unavailable", "node-busy"),
        (Stage::Booting, "no disks matched for volume", "volume-failed"),
    ] {
        let said = causes(|it| {
            leave_out(it, 2);
            (member(it, 2).runtime_up, member(it, 2).stage) = (false, stage);
            Arc::make_mut(&mut it.nodes[2].machine.as_mut().unwrap().hardware).drives.clear();
            it.nodes[2].details.failed_volumes = vec![("STATE".into(), reason.into())];
        });
        assert_names(&said, code, "cp3");
    }
}

#[test]
fn a_running_node_is_not_said_to_be_still_running() {
    assert_names(&causes(|it| member(it, 0).runtime_up = false), "node-busy", "the container runtime of cp1");
}

fn network_pod(component: &str, state: &str, restarts: u32) -> NetworkPod {
    NetworkPod {
        namespace: "kube-system".into(),
        name: format!("{component}-x"),
        component: component.into(),
        node: Some("cp1".into()),
        is_ready: false,
        restarts,
        waiting: Some((state.into(), "the kubelet's message".into())),
    }
}

fn no_sandbox(attempts: u32) -> Vec<SandboxFailure> {
    let message = r#"Failed to create pod sandbox: plugin type="flannel" failed (add): open /run/flannel/subnet.env"#;
    vec![SandboxFailure { pod: "kube-system/coredns-x".into(), node: "cp1".into(), message: message.into(), attempts }]
}

#[test]
fn ready_nodes_do_not_make_the_cni_sound() {
    let flannel = causes(|it| {
        it.network_pods = Some(vec![
            network_pod("coredns", "ContainerCreating", 0),
            network_pod("kube-flannel", "CrashLoopBackOff", 4),
        ]);
        it.nodes[0].details.pods.push(exited("kube-flannel", "E0101 00:00:00.0 1 main.go:359] no pod CIDR", 1));
        it.sandbox_failures = no_sandbox(10);
    });
    assert_names(&flannel, "system-pod-fails", "kube-flannel on cp1 keeps exiting: no pod CIDR");
    assert_names(&causes(|it| it.sandbox_failures = no_sandbox(10)), "pod-sandbox-fails", "subnet.env");
    for (component, state) in [("kube-proxy", "ImagePullBackOff"), ("coredns", "CrashLoopBackOff")] {
        let said = causes(|it| it.network_pods = Some(vec![network_pod(component, state, 3)]));
        assert_names(&said, "system-pod-fails", component);
    }

    for pods in [None, Some(vec![network_pod("coredns", "ContainerCreating", 0)])] {
        let diagnosis = diagnose(&Evidence { network_pods: pods, ..healthy() });
        let cni = diagnosis.links.iter().find(|state| state.link == Link::Cni).unwrap();
        assert!(diagnosis.causes.is_empty() && cni.sound.is_empty() && cni.unseen.len() == 1, "{diagnosis:#?}");
    }
}

#[test]
fn the_first_stumbles_of_a_cni_are_not_certain_faults() {
    let mut evidence = healthy();
    evidence.network_pods = Some(vec![network_pod("kube-flannel", "CrashLoopBackOff", 1)]);
    evidence.sandbox_failures = no_sandbox(2);
    let causes = diagnose(&evidence).causes;
    assert!(causes.len() == 1 && !causes[0].is_certain(), "{causes:#?}");
}

#[test]
fn removing_a_member_is_advised_only_once_its_own_address_was_tried() {
    let said = |answered: Option<bool>| {
        causes(|it| {
            it.has_spec = true;
            it.nodes.truncate(2);
            let Api::Ready(listed) = &mut it.api else { return };
            listed.truncate(2);
            assert_eq!(untried_members(it).len(), 1);
            it.etcd_peers.extend(answered.map(|answered| (3, answered)));
        })
    };
    assert_eq!(said(None), "");
    assert_names(&said(Some(true)), "etcd-member-not-in-spec", "cp3");
    assert_names(&said(Some(false)), "etcd-dead-member", "does not answer at 10.0.0.3");
}
