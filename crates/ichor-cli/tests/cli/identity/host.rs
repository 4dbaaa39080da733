//! Virtual machines, and the host cluster behind a kubectl context.

use ichor_testbed::{HostCluster, HostOptions, Mode, isolated};
use serde_json::{Value, json};

use crate::kubevirt::log_in;
use crate::project::Project;

const SPEC: &str = "\
version: 1
name: lab
provider: kubevirt
secrets: secrets.yaml
talos: {version: v1.12.6, contract: v1.6}
kubernetes: {version: v1.34.3}
pools:
  cp: {role: controlplane, count: 1}
";
const VMS: &str = "/apis/kubevirt.io/v1/namespaces/default/virtualmachines";

/// One kubeconfig with the contexts `attic` and `cellar`.
fn both(hosts: [&HostCluster; 2], current: &str) -> String {
    let mut merged = json!({"apiVersion": "v1", "kind": "Config", "current-context": current});
    let (mut clusters, mut users, mut contexts) = (Vec::new(), Vec::new(), Vec::new());
    for (host, name) in hosts.into_iter().zip(["attic", "cellar"]) {
        let own: Value = serde_json::from_str(&host.kubeconfig()).unwrap();
        clusters.push(json!({"name": name, "cluster": own["clusters"][0]["cluster"]}));
        users.push(json!({"name": name, "user": own["users"][0]["user"]}));
        contexts.push(json!({"name": name, "context": {"cluster": name, "user": name}}));
    }
    merged["clusters"] = clusters.into();
    merged["users"] = users.into();
    merged["contexts"] = contexts.into();
    merged.to_string()
}

#[test]
fn machines_are_made_and_deleted_only_where_and_by_whom_they_belong() {
    isolated(|| {
        let Some(attic) = HostCluster::start(HostOptions::new(Mode::Light, 1)) else { return };
        let Some(cellar) = HostCluster::start(HostOptions::new(Mode::Light, 1)) else { return };
        let hosts = [&attic, &cellar];
        let project = Project::new(SPEC);
        log_in(&project, &both(hosts, "attic"));
        project.run("up").succeeds().says("add `context: attic`");

        log_in(&project, &both(hosts, "cellar"));
        for command in ["up", "down --yes"] {
            project.run(command).fails("other-host").says("created in the namespace default of attic");
        }
        assert_eq!(cellar.items(VMS).len(), 0);
        project.forget();
        project.run("down --yes").succeeds().says("namespace default of cellar").never_says("is down");

        // Another project of the same name, whose age key is not at hand.
        let namesake = Project::empty();
        namesake.write("cluster.yaml", SPEC);
        namesake.run("init").succeeds();
        std::fs::remove_dir_all(namesake.home()).unwrap();
        log_in(&namesake, &both(hosts, "attic"));
        namesake.run("down --yes").fails("sops-no-key");
        namesake.write("secrets.yaml", "");
        namesake.run("down --yes").exits(1);
        assert_eq!(attic.items(VMS).len(), 1);

        std::fs::remove_file(namesake.path("secrets.yaml")).unwrap();
        namesake.run("down --yes").succeeds().says("warning[owner-unproven]");
        assert_eq!(attic.items(VMS).len(), 0);
    });
}
