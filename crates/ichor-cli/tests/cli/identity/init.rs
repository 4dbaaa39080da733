//! What `init` writes so that a cluster stays itself.

use crate::kubevirt::log_in;
use crate::project::{FIVE_NODES, Project};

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
fn init_writes_down_the_current_context() {
    for provider in ["kubevirt", "capi"] {
        // With a bundle at hand, `init` has no keys to make.
        let project = Project::new(FIVE_NODES);
        project.write("new/secrets.sops.yaml", &project.read("secrets.yaml"));
        log_in(&project, "{apiVersion: v1, kind: Config, current-context: 'admin@home: #1'}");
        project.run(&format!("init new --provider {provider}")).succeeds().says("Kept");
        let spec = ichor_yaml::parse(&ichor_yaml::Source::new("spec", &project.read("new/cluster.yaml"))).unwrap();
        assert_eq!(spec[0].str_at(&format!("provider.{provider}.context")), Some("admin@home: #1"));
    }
}
