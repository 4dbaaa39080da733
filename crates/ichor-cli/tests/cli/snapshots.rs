//! All that the commands print, so that a change of wording or of a plan is seen in review.
//!
//! `INSTA_UPDATE=always cargo test -p ichor-cli snapshots::` rewrites the files in `snapshots/`.

use ichor_testbed::{ClusterApi, Factory, HostCluster, HostOptions, LibvirtHost, Mode, Testbed, isolated};

use crate::project::{FIVE_NODES, Project, five_machines};
use crate::{capi, kubevirt, libvirt, proxmox};

const REPORTS: [&str; 6] = ["plan", "plan --json", "status", "status --json", "doctor", "doctor --json"];

/// Compares the exit status and both streams of each command with the snapshot of this name.
#[track_caller]
fn assert_transcript(name: &str, project: &Project, commands: &[&str]) {
    let mut transcript = String::new();
    for command in commands {
        let ran = project.run(command);
        transcript += &format!("$ ichor {command}\nexit: {}\n", ran.code.unwrap());
        for (stream, text) in [("stdout", &ran.stdout), ("stderr", &ran.stderr)] {
            if !text.is_empty() {
                transcript += &format!("--- {stream}\n{text}");
            }
        }
        transcript.push('\n');
    }
    let mut settings = insta::Settings::clone_current();
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.add_filter(r"/[\w./-]*/it's \$a lab", "[PROJECT]");
    settings.add_filter(r"\d{8}T\d{6}\.\d{3}Z", "[TIME]");
    // Which of these comes first depends on how busy the machine is.
    settings.add_filter(r"is unreachable \(.*\)", "is unreachable");
    settings.add_filter("no route to host|timed out|no VM runs there", "[NO ANSWER]");
    settings.bind(|| insta::assert_snapshot!(name, transcript));
}

#[test]
fn help() {
    let project = Project::empty();
    let overview = project.run("--help").succeeds().stdout;
    let listed = overview.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let mut commands = vec!["--help".to_owned()];
    for line in listed.filter(|line| !line.starts_with("   ")) {
        commands.push(format!("help {}", line.split_whitespace().next().unwrap()));
    }
    assert_transcript("help", &project, &commands.iter().map(String::as_str).collect::<Vec<_>>());
}

#[test]
fn metal() {
    isolated(|| {
        let (project, _testbed) = (Project::new(FIVE_NODES), Testbed::light(five_machines()));
        assert_transcript("metal_new", &project, &REPORTS);
        project.run("up --yes").succeeds();
        assert_transcript("metal_running", &project, &["plan", "status", "status --json", "reboot", "down"]);
        project.edit("v1.13.9", "v1.13.10");
        project.edit("      wk2: {address: 192.168.1.22}\n", "");
        project.edit("role: worker", "role: worker\n    labels: {zone: attic}");
        assert_transcript("metal_edited", &project, &["plan --prune", "plan --prune --json"]);
    });
}

#[test]
fn proxmox() {
    isolated(|| {
        let (project, _proxmox) = proxmox::ready(&[]);
        assert_transcript("proxmox_new", &project, &REPORTS);
    });
}

#[test]
fn libvirt() {
    isolated(|| {
        let Some(_host) = LibvirtHost::start() else { return };
        let _factory = Factory::start();
        // Whether the host has KVM is not ichor's doing.
        let project = libvirt::project(&[("waive: [", "waive: [no-kvm, host-space, ")]);
        assert_transcript("libvirt_new", &project, &REPORTS);
    });
}

#[test]
fn kubevirt() {
    isolated(|| {
        let Some(host) = HostCluster::start(HostOptions::new(Mode::Light, 2)) else { return };
        kubevirt::life::admit_tenant(&host, "docs/kubevirt.md");
        assert_transcript("kubevirt_new", &kubevirt::project(&host.kubeconfig_for("tenant"), &[]), &REPORTS);
    });
}

#[test]
fn capi() {
    isolated(|| {
        let Some(host) = capi::management(ClusterApi::default(), 2) else { return };
        kubevirt::life::admit_tenant(&host, "docs/capi.md");
        assert_transcript("capi_new", &capi::project(&host.kubeconfig_for("tenant")), &REPORTS);
    });
}
