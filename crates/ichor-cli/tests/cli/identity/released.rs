//! What ichor 0.1.0 stored still opens. It wrote the files in `released/`, so they are never regenerated.

use std::fs;
use std::time::SystemTime;

use ichor_talos_config::{Credential, Minor, Secrets};
use ichor_testbed::{Machine, Point, Rpc, Testbed, isolated, wait_until};

use crate::project::{Project, Ran, one_node};

/// A project that has the secrets which those files were made with.
fn project(spec: &str) -> Project {
    let project = Project::empty();
    project.write("cluster.yaml", spec);
    project.write("secrets.yaml", include_str!("released/secrets.sops.yaml"));
    let config = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let folder = project.home().join(config).join("sops/age");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("keys.txt"), include_str!("released/keys.txt")).unwrap();
    project
}

#[test]
fn its_snapshot_is_opened_and_sent_to_a_node() {
    isolated(|| {
        let testbed = Testbed::light([Machine::new("192.168.1.11/24")]);
        let project = project(&one_node(""));
        fs::write(project.path("snapshot"), include_bytes!("released/lab.snapshot.age")).unwrap();
        // It is of that release's stand-in for etcd, whose data today's cannot start from.
        let hold = testbed.hold(Point::Before(Rpc::Bootstrap));
        let mut restore = project.start("restore --yes snapshot");
        wait_until("the upload", || !hold.arrivals().is_empty() || restore.try_wait().unwrap().is_some());
        restore.kill().unwrap();
        assert!(!hold.arrivals().is_empty(), "{}", Ran::of(restore).stderr);
    });
}

#[test]
fn its_machines_have_the_marks_that_are_looked_for() {
    let is_mark = |line: &&str| line.contains("ichor:mark") || line.contains(".ichor-") || line.contains("ichor/");
    for (provider, file, stored) in [
        ("kubevirt", "vm-lab-cp-1.yaml", include_str!("released/vm.yaml")),
        ("libvirt", "domain-lab-cp-1.xml", include_str!("released/domain.xml")),
    ] {
        let project = project(&format!(
            "{{version: 1, name: lab, provider: {provider}, secrets: secrets.yaml, kubernetes: {{version: v1.34.3}}, \
             talos: {{version: v1.12.6, contract: v1.6}}, pools: {{cp: {{role: controlplane, count: 1}}}}}}"
        ));
        project.run("render").succeeds();
        let rendered = project.read(&format!("rendered/provider/{file}"));
        let marks: Vec<&str> = stored.lines().filter(is_mark).collect();
        let with_keys = marks.iter().find(|mark| mark.contains("keys")).unwrap();
        let stored = with_keys
            .split("keys")
            .nth(1)
            .unwrap()
            .split(|it: char| !it.is_ascii_hexdigit())
            .find(|it| it.len() > 4)
            .unwrap();

        // The released fingerprint is of the Talos CA, and is still recognised once that has been rotated twice.
        let keys = ichor_sops::Keys::only(include_str!("released/keys.txt"));
        let bundle = ichor_sops::read(&project.path("secrets.yaml"), &keys).unwrap();
        let mut secrets = Secrets::from_yaml(&bundle[0], &mut Vec::new()).unwrap();
        let current = ichor_spec::fingerprint(&secrets);
        for _ in 0..3 {
            assert!(ichor_spec::has_fingerprint(&secrets, stored) && ichor_spec::fingerprint(&secrets) == current);
            secrets = secrets.renewed(&[Credential::TalosCa], SystemTime::now()).unwrap();
        }
        assert!(!ichor_spec::has_fingerprint(&Secrets::generate(Minor::v1(6), SystemTime::now()).unwrap(), stored));
        for mark in marks.iter().map(|mark| mark.replace(stored, &current)) {
            assert!(rendered.contains(&mark), "no {mark:?} for {provider}");
        }
    }
}
