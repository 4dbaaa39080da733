//! What `init` writes so that a cluster stays itself.

use ichor_testbed::{Machine, Testbed, isolated};

use crate::kubevirt::log_in;
use crate::project::{FIVE_NODES, Project, one_node};

#[test]
fn two_specs_in_one_folder_get_two_bundles() {
    let project = Project::new(&FIVE_NODES.replace("secrets: secrets.yaml\n", ""));
    let bundle = project.read("secrets.yaml");
    project.write("secrets.sops.yaml", &bundle);
    project.run("init -f staging.yaml").succeeds().never_says("Kept");
    let spec = project.read("staging.yaml");
    assert!(spec.contains("\nname: staging\n") && spec.contains("\nsecrets: staging.secrets.sops.yaml\n"), "{spec}");
    assert!(project.read("staging.secrets.sops.yaml").contains("sops:"));
    assert_eq!(project.read("secrets.sops.yaml"), bundle);
    project.run("check").succeeds().says("0 warnings");
    project.run("init -f other.yaml --name lab").fails("project-exists");

    project.write("copy.yaml", &project.read("cluster.yaml").replace("name: lab", "name: copy"));
    project.run("init -f copy.yaml").fails("secrets-shared").says("secrets: copy.secrets.sops.yaml");
    project.run("check -f copy.yaml").succeeds().says("warning[secrets-shared]");
}

#[test]
fn a_new_spec_takes_no_bundle_that_is_there_already() {
    let project = Project::new(FIVE_NODES);
    project.write("new/secrets.sops.yaml", &project.read("secrets.yaml"));
    project.write("new/prod.yaml", "name: [new\n");
    project.run("init new -f staging.yaml").succeeds().never_says("Kept");
    let spec = project.read("new/staging.yaml");
    assert!(spec.contains("\nname: staging\n") && spec.contains("\nsecrets: staging.secrets.sops.yaml\n"), "{spec}");
}

#[test]
fn no_cluster_is_founded_on_the_bundle_of_a_spec_in_another_folder() {
    isolated(|| {
        let testbed = Testbed::light([Machine::new("192.168.1.11/24")]);
        let project = Project::new(FIVE_NODES);
        let staging = one_node("").replace("name: lab", "name: staging").replace("secrets.yaml", "../secrets.yaml");
        project.write("staging/cluster.yaml", &staging);
        project.run("up --yes -f staging").fails("secrets-shared");
        assert_eq!(testbed.node(0).inspect().applies, 0);
    });
}

#[test]
fn init_writes_down_the_current_context() {
    for provider in ["kubevirt", "capi"] {
        let project = Project::new(FIVE_NODES);
        log_in(&project, "{apiVersion: v1, kind: Config, current-context: 'admin@home: #1'}");
        project.run(&format!("init new --provider {provider}")).succeeds();
        let spec = ichor_yaml::parse(&ichor_yaml::Source::new("spec", &project.read("new/cluster.yaml"))).unwrap();
        assert_eq!(spec[0].str_at(&format!("provider.{provider}.context")), Some("admin@home: #1"));
    }
}
