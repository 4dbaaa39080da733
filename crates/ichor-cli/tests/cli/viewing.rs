//! `status`, `logs` and `support`, with the cluster's secrets and without them.

use std::io::{BufRead, BufReader};
use std::time::{Duration, SystemTime};

use ichor_talos_config::{Minor, Secrets};
use ichor_test_support::notice;
use ichor_testbed::{Testbed, isolated, wait_until};

use crate::project::{FIVE_NODES, Project, five_machines, one_node, running};

/// A folder with nothing but a talosconfig of this role.
pub(crate) fn teammate(project: &Project, role: &str) -> Project {
    let teammate = Project::empty();
    teammate.write("talosconfig", &project.run(&format!("talosconfig --role {role}")).stdout);
    teammate
}

#[test]
fn a_reader_needs_no_secrets_and_no_spec() {
    isolated(|| {
        let (project, testbed) = running();
        let reader = teammate(&project, "reader");
        let run = |command: &str| reader.run(&format!("{command} --talosconfig talosconfig"));
        for has_spec in [false, true] {
            if has_spec {
                reader.write("cluster.yaml", FIVE_NODES);
            }
            let status = run("status --json --exit-code").succeeds().json();
            assert_eq!((&status["api"], &status["nodes"][4]["name"]), (&"unknown".into(), &"wk2".into()), "{status}");
            run("logs wk1").succeeds().says("the Node is registered");
            run("logs cp1 etcd").succeeds().says("etcd: ");
            run("logs cp1 kubelt").fails("log-unavailable").says("kubelet");
            run("logs wk9").fails("bad-argument");
        }
        run("support -o support.tar.gz").succeeds();
        reader.shell("tar -tzf support.tar.gz").succeeds().says("nodes/wk1/kernel.log").never_says("config.txt");

        testbed.node(4).power_off();
        run("status --exit-code").exits(3).says("unreachable");
        project.run("status --exit-code").exits(3);
        project.run("status --exit-code --pool cp").succeeds();
    });
}

#[test]
fn a_followed_log_shows_new_lines() {
    isolated(|| {
        let (project, _testbed) = running();
        let mut follower = project.start("logs wk1 --follow");
        let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains("the Node is registered")));
        project.run("shutdown --node wk1 --yes").succeeds();
        assert!(lines.any(|line| line.contains("shutdown requested")));
        assert_eq!(follower.wait().unwrap().code(), Some(1), "a log that breaks off is not a success");
    });
}

#[test]
fn the_support_archive_has_no_secret_even_from_a_broken_cluster() {
    isolated(|| {
        let (project, testbed) = (Project::new(FIVE_NODES), Testbed::light(five_machines()));
        project.patch(
            "machine:\n  env: {SETTING: planted-in-env}\n  files: [{op: create, path: /var/a, content: planted-in-file}]\n  \
             registries: {config: {r.example.net: {auth: {username: u, password: planted-password}}}}",
        );
        project.run("up --yes").succeeds();
        testbed.node(4).power_off();
        project.run("support -o support.tar.gz").succeeds();
        project.run("support -o support.tar.gz").fails("bad-argument");

        let names = project.shell("tar -tzf support.tar.gz").succeeds();
        names
            .says("doctor.txt")
            .says("nodes/cp1/config.txt")
            .says("nodes/cp1/etcd.log")
            .says("nodes/wk2/error.txt")
            .says("ichor/");
        let contents = project.shell("tar -xzOf support.tar.gz").succeeds();
        project.watch.search("the archive", &contents.stdout);
        contents.says("r.example.net").never_says("planted");
    });
}

#[test]
fn status_warns_long_before_a_certificate_expires() {
    isolated(|| {
        let (project, _testbed) = (Project::new(&one_node("")), Testbed::light(five_machines().into_iter().take(1)));
        let old = Secrets::generate(Minor::v1(6), SystemTime::now() - Duration::from_hours(24 * 3400)).unwrap();
        project.write("secrets.yaml", &ichor_yaml::emit([&old.to_yaml()], ichor_yaml::Indent::Four));
        project.run("up --yes").succeeds();
        project.run("status").succeeds().says("the Talos CA expires on").says("the etcd CA expires on");
        project.run("rotate talos-ca --yes").succeeds();
        project.run("talosconfig --ttl 10d -o short").succeeds();
        project.run("status --talosconfig short").succeeds().says("certificate expires on").never_says("the Talos CA");
    });
}

#[test]
fn the_live_view_follows_the_cluster_in_a_terminal() {
    isolated(|| {
        if std::process::Command::new("tmux").arg("-V").output().is_err() {
            return notice("tmux is not installed");
        }
        let (project, testbed) = running();
        project.run("status --watch").fails("bad-argument");
        let socket = tempfile::tempdir().unwrap();
        let tmux = |arguments: &str| {
            project.shell(&format!("tmux -u -S {}/tmux {arguments}", socket.path().display())).succeeds().stdout
        };
        let shows = |text: &str| {
            wait_until(text, || tmux("capture-pane -p").contains(text));
            println!("{}", tmux("capture-pane -p"));
        };
        tmux("new-session -d -x 80 -y 24 'ichor status --watch; echo ended with $?; sleep 60'");
        shows("VIP 192.168.1.10 on cp");
        shows("5/5 nodes healthy");

        let rebooting = testbed.hold(ichor_testbed::Point::Phase(ichor_testbed::Phase::Rebooting));
        let mut reboot = project.start("reboot --node wk1 --yes");
        shows("is changing the cluster, and is at wk1");
        drop(rebooting);
        assert!(reboot.wait().unwrap().success());
        testbed.node(4).power_off();
        shows("doctor: wk2");

        tmux("send-keys Enter");
        shows("trustd");
        tmux("send-keys l");
        shows("kube-apiserver is ready");
        tmux("send-keys q");
        shows("ended with 0");
        tmux("kill-server");
    });
}

#[test]
fn words_from_other_tools_lead_to_the_right_command() {
    let project = Project::empty();
    for (typed, hint) in [
        ("apply", "`ichor up`"),
        ("diff", "`ichor plan`"),
        ("validate", "`ichor check`"),
        ("upgrade", "`talos.version`"),
        ("destroy", "`ichor down`"),
        ("up --dry-run", "`ichor plan`"),
        ("logs cp1 -f", "`--follow`"),
    ] {
        project.run(typed).exits(2).says(hint).never_says("restore");
    }
}

#[test]
fn a_kubeconfig_can_be_for_a_user_who_is_no_administrator() {
    let project = Project::new(FIVE_NODES);
    project.run("kubeconfig --user alice --group viewers -o alice").succeeds();
    let config = ichor_yaml::parse_str("alice", &project.read("alice")).unwrap();
    assert_eq!(config.str_at("current-context"), Some("alice@lab"));
    let certificate = ichor_talos_config::ClientCertificate::from_kubeconfig(&config).unwrap();
    let text = String::from_utf8_lossy(certificate.certificate().der()).into_owned();
    assert!(text.contains("viewers") && !text.contains("system:masters"));
    project.run("kubeconfig --group viewers").exits(2);
    project.run("kubeconfig --user alice --group a,b").exits(2);
}
