//! Programs that exit: those that are at fault, and those that only follow an outage.

use std::time::{Duration, Instant};

use ichor_test_support::tool;
use ichor_testbed::{Phase, Point, isolated, wait_until};

use super::{both_name, codes, examine, finds_nothing, lone_machine, names, start};
use crate::project::{Project, Ran, one_node};

#[test]
fn the_only_api_server_is_quoted_though_talos_has_no_status_of_it() {
    isolated(|| {
        let Some(_) = tool("talosctl") else { return };
        let (project, testbed) = (Project::new(&one_node("")), start([lone_machine()]));
        project.patch("cluster: {apiServer: {extraArgs: {no-such-flag: '1'}}}");
        project.run("up --yes --timeout 60s").fails("control-plane-crashes").says("unknown flag: --no-such-flag");
        let status = project.run("exec -- talosctl get staticpodstatus -o yaml").succeeds();
        assert_eq!(status.stdout, "");
        project.run("exec -- talosctl containers -k").succeeds().says("CONTAINER_EXITED");
        let report = both_name(
            &testbed,
            &project,
            "control-plane-crashes",
            &["`no-such-flag` under `cluster.apiServer.extraArgs`"],
        );
        assert_eq!(codes(&report["findings"]).len(), 1, "{report:#}");
    });
}

#[test]
fn a_scheduler_that_backs_off_after_an_outage_is_not_reported() {
    isolated(|| {
        let Some(_) = tool("talosctl") else { return };
        let (project, testbed) = (Project::new(&one_node("")), start([lone_machine()]));
        // On a first boot it starts before any API server answers.
        let back_off = testbed.hold(Point::Phase(Phase::BackingOff));
        let up = project.start("up --yes");
        back_off.wait();
        wait_until("Talos to report the back-off", || {
            project.run("exec -- talosctl get staticpodstatus -o yaml").stdout.contains("CrashLoopBackOff")
        });
        let report = examine(&testbed, &project, "");
        let api_server = report["chain"].as_array().unwrap().iter().find(|it| it["link"] == "api-server").unwrap();
        assert!(api_server["state"] != "unseen" && api_server["state"] != "symptom", "{report:#}");
        assert!(!report.to_string().contains("control-plane-crashes"), "{report:#}");
        drop(back_off);
        Ran::of(up).succeeds().never_says("keeps exiting");

        project.patch("cluster: {scheduler: {extraArgs: {no-such-flag: '1'}}}");
        project.run("up --yes --timeout 60s").fails("control-plane-crashes");
        names(
            &testbed,
            &project,
            "",
            "control-plane-crashes",
            &["kube-scheduler on cp1 keeps exiting: Error: unknown flag"],
        );
    });
}

#[test]
fn up_shows_a_kubelets_crash_loop_long_before_its_wait_runs_out() {
    isolated(|| {
        let mut machine = lone_machine();
        // Half of the time it is "running", and its health check says nothing of why it will exit.
        machine.delays.health_check = Duration::from_secs(1);
        let (project, testbed) = (Project::new(&one_node("")), start([machine]));
        project.patch("machine: {kubelet: {extraArgs: {no-such-flag: '1'}}}");
        let started = Instant::now();
        let up = project.run("up --yes --timeout 150s").fails("service-stuck");
        assert!(started.elapsed() < Duration::from_secs(150), "{}", up.stderr);
        up.says("kubelet on cp1 keeps exiting").says("unknown flag: --no-such-flag");
        for _ in 0..5 {
            let report = names(&testbed, &project, "", "service-stuck", &["kubelet on cp1"]);
            assert!(report["findings"][0]["message"].as_str().unwrap().contains("unknown flag"), "{report:#}");
        }

        project.patch("machine: {kubelet: {extraArgs: {v: '1'}}}");
        project.run("up --yes").succeeds();
        finds_nothing(&testbed, &project, "");
    });
}

#[test]
fn the_cni_is_not_called_sound_while_no_pod_can_start() {
    isolated(|| {
        let (project, testbed) = (Project::new(&one_node("")), start([lone_machine()]));
        project.patch("cluster: {network: {cni: {name: flannel, flannel: {extraArgs: [--no-such-flag]}}}}");
        let mut up = project.command("sh").args(["-c", "exec ichor up --yes 2>log"]).spawn().unwrap();
        wait_until("`up` to say why it waits, or to end", || {
            up.try_wait().unwrap().is_some()
                || (project.path("log").exists() && project.read("log").contains("warning["))
        });
        let _ = up.kill();
        up.wait().unwrap();
        assert!(project.read("log").contains("system-pod-fails"), "{}", project.read("log"));

        testbed.node(0).wait_until("a Ready Node", |node| node.ready);
        let report =
            both_name(&testbed, &project, "system-pod-fails", &["kube-flannel on cp1 keeps exiting", "--no-such-flag"]);
        assert_eq!(codes(&report["findings"][0]["symptoms"]), ["pod-sandbox-fails"]);
        project.run("doctor").exits(1).says("✗ CNI").says("/run/flannel/subnet.env");
    });
}
