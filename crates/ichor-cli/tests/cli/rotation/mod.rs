//! `ichor rotate`.

mod real;
mod talosctl;

use std::time::Duration;

use ichor_testbed::{Machine, Point, Rpc, Testbed, isolated, wait_until};

use crate::project::{FIVE_NODES, Project, Ran, assert_one_healthy_cluster, counts, five_machines, one_node, running};

const NEXT: &str = "secrets.next.yaml";

/// Runs the command, and kills it each time that a node has taken a config, until it ends. Returns the number of kills.
#[expect(clippy::print_stdout, reason = "the steps of each run are shown if the test fails")]
fn kill_after_every_config(project: &Project, testbed: &Testbed, command: &str) -> usize {
    for kills in 0.. {
        let hold = testbed.hold(Point::After(Rpc::ApplyConfiguration));
        let log = std::fs::File::create(project.path("log")).unwrap();
        let mut run = project.command(crate::project::binary()).args(command.split(' ')).stderr(log).spawn().unwrap();
        // Each of ichor's waits has a deadline of its own.
        while hold.arrivals().is_empty() && run.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(20));
        }
        let _ = run.kill();
        let (code, log) = (Ran::of(run).code, project.read("log"));
        project.watch.search(command, &log);
        println!("{}", log.lines().filter(|line| line.starts_with("20")).collect::<Vec<_>>().join("\n"));
        if let Some(code) = code {
            assert_eq!(code, 0, "{log}");
            return kills;
        }
        assert!(project.read(NEXT).contains("ENC["), "a node has a secret that is not saved");
        if kills % 2 == 1 {
            project.forget();
        }
    }
    unreachable!()
}

/// The path of the Secret that makes the bundle's bootstrap token valid.
fn token_secret(project: &Project) -> String {
    let bundle = project.read("secrets.yaml");
    let token = bundle.lines().find_map(|line| line.trim().strip_prefix("bootstraptoken: ")).unwrap();
    format!("/api/v1/namespaces/kube-system/secrets/bootstrap-token-{}", &token.trim_matches(['"', '\''])[..6])
}

/// A worker that missed a step has no API after its next boot.
fn assert_no_node_is_locked_out(project: &Project, testbed: &Testbed) {
    for node in testbed.nodes().iter().filter(|node| node.inspect().hostname.starts_with("wk")) {
        node.power_off();
        node.power_on();
    }
    project.run("up --yes").succeeds().says("No changes");
    assert!(!project.path(NEXT).exists());
    assert_one_healthy_cluster(project, testbed);
}

#[test]
fn the_talos_ca_is_rotated_through_a_kill_at_every_config_and_old_snapshots_still_restore() {
    isolated(|| {
        let (project, testbed) = running();
        project.run("talosconfig -o old.talosconfig").succeeds();
        let snapshot = project.run("backup").succeeds().stdout;
        project.run("rotate talos-ca").fails("not-confirmed").says("check that an old talosconfig is refused");
        assert!(!project.path(NEXT).exists());

        let applies = counts(&testbed, |node| node.applies);
        project.run_until("rotate talos-ca --yes", || testbed.node(0).inspect().applies == applies[0] + 2);
        for refused in ["up --yes", "plan", "render"] {
            project.run(refused).fails("rotation-unfinished");
        }
        project.run("rotate tokens --yes").fails("cannot-rotate").says("talos-ca is unfinished");
        project.run("status --exit-code").succeeds().says("warning[rotation-unfinished]");
        project.run("backup").succeeds();
        let left_behind = project.read(NEXT);

        assert!(kill_after_every_config(&project, &testbed, "rotate --yes --no-backup") >= 8);
        assert_eq!(counts(&testbed, |node| node.applies), applies.iter().map(|it| it + 3).collect::<Vec<_>>());
        assert_no_node_is_locked_out(&project, &testbed);
        project.run("status --talosconfig old.talosconfig --exit-code").exits(3).says("foreign");
        project.run("talosconfig -o old.talosconfig").succeeds();
        project.run("status --talosconfig old.talosconfig --exit-code").succeeds();
        project.run(&format!("restore --yes {}", snapshot.trim())).succeeds();

        // Another checkout may still have the file of the first rotation, whose CA the second one has retired.
        project.run("rotate talos-ca --yes").succeeds();
        project.write(NEXT, &left_behind);
        project.run("rotate --yes").fails("cannot-rotate").says("was not made from the secrets");
    });
}

#[test]
fn the_tokens_and_the_kubernetes_ca_are_rotated_on_a_talos_that_must_reboot_for_it() {
    isolated(|| {
        let (project, testbed) = running();
        let (old_secret, snapshot) = (token_secret(&project), project.run("backup").succeeds().stdout);
        assert_eq!(testbed.kubernetes("GET", &old_secret, &serde_json::Value::Null).0, 200);
        let writer = testbed.keep_writing();

        // A worker that reboots into the staged token has no API until a control plane has that token.
        let first_reboot = testbed.hold(Point::Before(Rpc::Reboot));
        let mut run = project.start("rotate tokens kubernetes-ca --yes");
        wait_until("a reboot", || !first_reboot.arrivals().is_empty() || run.try_wait().unwrap().is_some());
        run.kill().unwrap();
        let ran = Ran::of(run);
        assert_eq!(ran.code, None, "{}", ran.stderr);
        testbed.node(3).power_off();
        testbed.node(3).power_on();
        drop(first_reboot);
        let resumed = project.run("rotate --yes").succeeds().stderr;
        let checks = resumed.lines().filter(|line| line.starts_with("20") && line.ends_with(" is refused"));
        assert_eq!(checks.count(), 2, "{resumed}");

        assert_eq!((testbed.lost_writes(&writer.stop()), testbed.quorum_losses()), (Vec::new(), 0));
        assert_no_node_is_locked_out(&project, &testbed);
        assert_eq!(testbed.kubernetes("GET", &old_secret, &serde_json::Value::Null).0, 404);

        // The snapshot has the old token, and gives pods the old CA.
        let get = |path: &str| testbed.kubernetes("GET", path, &serde_json::Value::Null);
        let restart_mark = || {
            let (_, kube_proxy) = get("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy");
            kube_proxy["spec"]["template"]["metadata"]["annotations"]["ichor/rotated-kubernetes-ca"].clone()
        };
        let (rotated, restore) = (restart_mark(), format!("restore --yes {}", snapshot.trim()));
        assert!(rotated.is_string());
        project.run(&restore).succeeds();
        assert_eq!((get(&old_secret).0, restart_mark()), (404, rotated.clone()));

        for forgets in [false, true] {
            let bootstrap = testbed.hold(Point::After(Rpc::Bootstrap));
            project.run_until(&restore, || !bootstrap.arrivals().is_empty());
            drop(bootstrap);
            if forgets {
                project.forget();
            }
            project.run("up --yes").succeeds();
            assert_eq!((get(&old_secret).0, restart_mark()), (404, rotated.clone()));
            project.run("up --yes").succeeds().says("No changes");
        }

        // The next CA is not published yet, so a restore must not wait for it.
        let applies = testbed.node(0).inspect().applies;
        project.run_until("rotate kubernetes-ca --yes --no-backup", || testbed.node(0).inspect().applies > applies);
        project.run(&restore).succeeds();
    });
}

#[test]
fn a_token_that_a_restore_brings_back_in_the_middle_of_its_rotation_is_revoked_again() {
    isolated(|| {
        let project = Project::new(&one_node(""));
        let testbed = Testbed::light([Machine::new("192.168.1.11/24")]);
        project.run("up --yes").succeeds();
        let (old_secret, snapshot) = (token_secret(&project), project.run("backup").succeeds().stdout);
        let status = || testbed.kubernetes("GET", &old_secret, &serde_json::Value::Null).0;

        // The reboot is for the trustd token, which comes after the bootstrap token has been revoked.
        let (boots, reboot) = (testbed.node(0).inspect().boots, testbed.hold(Point::After(Rpc::Reboot)));
        project.run_until("rotate tokens --yes --no-backup", || !reboot.arrivals().is_empty());
        drop(reboot);
        testbed.node(0).wait_until("it to be back", |node| node.boots > boots && node.ready);
        project.run(&format!("restore --yes {}", snapshot.trim())).succeeds();
        assert_eq!(status(), 200);
        project.run("rotate --yes --no-backup --timeout 30s").succeeds();
        assert_eq!(status(), 404);
    });
}

#[test]
fn what_cannot_be_rotated_safely_is_refused_and_nothing_is_left() {
    isolated(|| {
        let (project, testbed) = running();
        let (secrets, applies) = (project.read("secrets.yaml"), counts(&testbed, |node| node.applies));
        project.run("rotate etcd-ca --yes").fails("cannot-rotate").says("quorum");
        project.run("rotate secretbox --yes").fails("rotation-unsafe").says("unreadable").says("ichor migrate");
        project.run("rotate service-account --yes").fails("rotation-unsafe");
        project.run("rotate --yes").fails("bad-argument");
        project.run("rotate --adopt --yes").fails("cannot-rotate").says("nothing to adopt");

        project.edit("      wk2: {address: 192.168.1.22}\n", "");
        project.run("rotate talos-ca --yes").fails("rotation-unsafe").says("wk2 is not in the spec");
        project.write("cluster.yaml", FIVE_NODES);
        testbed.node(4).power_off();
        project.run("rotate talos-ca --yes").fails("cannot-rotate").says("wk2");
        assert_eq!((project.read("secrets.yaml"), counts(&testbed, |node| node.applies)), (secrets, applies));
        assert!(!project.path(NEXT).exists());
    });
}

#[test]
fn an_encrypted_bundle_stays_encrypted_to_the_same_people_with_a_new_data_key() {
    isolated(|| {
        let (project, _testbed) = (Project::empty(), Testbed::light(five_machines().into_iter().take(1)));
        project.write("cluster.yaml", &crate::project::one_node("").replace("secrets.yaml", "secrets.sops.yaml"));
        project.run("up --yes").succeeds();
        let before = project.read("secrets.sops.yaml");
        project.run("rotate talos-ca --yes").succeeds().says("secrets.next.sops.yaml");

        let after = project.read("secrets.sops.yaml");
        let lines =
            |text: &str, part: &str| text.lines().filter(|it| it.contains(part)).map(str::to_owned).collect::<Vec<_>>();
        assert_eq!(lines(&after, "recipient:"), lines(&before, "recipient:"));
        assert!(after.lines().filter(|line| line.contains(" key: ")).all(|line| line.contains("ENC[")));
        let wrapped = |text: &str| text.split("BEGIN AGE").nth(1).unwrap().split("END AGE").next().unwrap().to_owned();
        assert_ne!(wrapped(&after), wrapped(&before));
        project.run("plan --exit-code").succeeds();
    });
}

#[test]
fn a_resumed_rotation_waits_for_the_api_server_to_restart_with_the_last_config() {
    isolated(|| {
        let testbed = Testbed::light([Machine::new("192.168.1.11/24").with_talos("v1.15.0")]);
        let spec = one_node("").replace("version: 1", "version: 2").replace("v1.13.9", "v1.15.0");
        let project = Project::new(&spec);
        project.run("up --yes").succeeds();
        testbed.node(0).change_machine(|machine| machine.delays.pod_sync = Duration::from_secs(600));
        project.run_until("rotate secretbox --yes", || testbed.node(0).inspect().applies == 2);
        project.run("rotate --yes --timeout 5s").exits(1).says("has not restarted with the new config");
        assert_eq!(testbed.node(0).inspect().applies, 2);
    });
}
