//! Snapshots of another cluster, which the same age key opens.

use std::fs;
use std::io::Read;

use ichor_sops::Keys;
use ichor_testbed::{Machine, Testbed, isolated};

use crate::project::{Project, counts, one_node};

#[test]
fn only_this_clusters_snapshot_is_restored() {
    isolated(|| {
        let testbed = Testbed::light([Machine::new("192.168.1.11/24")]);
        let project = Project::new(&one_node(""));
        project.run("up --yes").succeeds();
        project.run("backup -o sealed").succeeds();
        project.run("down --yes").succeeds();
        // Decrypted, it is what talosctl writes, with no header to say whose it is.
        let keys = Keys::only(fs::read_to_string(project.home().join(".config/sops/age/keys.txt")).unwrap().as_str());
        let (sealed, mut plain) = (fs::read(project.path("sealed")).unwrap(), Vec::new());
        ichor_sops::unseal(&sealed[..], &[], &keys).unwrap().read_to_end(&mut plain).unwrap();
        fs::write(project.path("plain"), plain).unwrap();

        project.edit("name: lab", "name: prod");
        project.run("restore --yes sealed").fails("foreign-snapshot").says("the cluster \"lab\"");
        project.edit("name: prod", "name: lab");
        let own = project.read("secrets.yaml");
        project.write("secrets.yaml", &Project::new("").read("secrets.yaml"));
        for file in ["sealed", "plain"] {
            project.run(&format!("restore --yes {file}")).fails("foreign-snapshot").says("Kubernetes CA");
        }
        assert_eq!(counts(&testbed, |node| node.bootstraps), [1]);

        project.write("secrets.yaml", &own);
        fs::copy(project.path("plain"), project.path("staging-20260102T030405.678Z.snapshot.age")).unwrap();
        project.run("restore --yes staging-20260102T030405.678Z.snapshot.age").fails("foreign-snapshot");
        project.run("restore --yes plain").succeeds().never_says("snapshot-unproven");
    });
}
