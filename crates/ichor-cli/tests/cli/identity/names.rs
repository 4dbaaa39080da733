//! Nodes whose names differ only in their domains.

use ichor_testbed::{Machine, Testbed, isolated};

use crate::project::{Project, counts};

const SPEC: &str = "\
version: 1
name: lab
provider: metal
secrets: secrets.yaml
talos: {version: v1.13.9}
kubernetes: {version: v1.34.3, scheduleOnControlPlanes: false}
network: {subnet: 192.168.1.0/24}
finalPatches: [machine: {kubelet: {registerWithFQDN: true}}]
pools:
  cp:
    role: controlplane
    installDisk: /dev/sda
    nodes:
      a.zero.test: {address: 192.168.1.11}
  wk:
    role: worker
    installDisk: /dev/sda
    nodes:
      a.one.test: {address: 192.168.1.21}
";

#[test]
fn names_are_compared_whole() {
    isolated(|| {
        let testbed = Testbed::light([11, 21, 22].map(|host| Machine::new(&format!("192.168.1.{host}/24"))));
        let project = Project::new(SPEC);
        project.run("up --yes").succeeds();

        project.write("cluster.yaml", &format!("{SPEC}      a.two.test: {{address: 192.168.1.22}}\n"));
        assert_eq!(project.run("plan --replace a.two.test --json").succeeds().steps(), ["a.two.test configure"]);
        project.run("up --yes").succeeds();

        testbed.node(2).swap_for_blank();
        project.run("up --yes --replace a.two.test").succeeds().says("delete its Node object, a.two.test");

        project.edit("      a.one.test: {address: 192.168.1.21}\n", "");
        project.run("up --yes --prune").succeeds().says("delete its Node object, a.one.test");
        assert_eq!(counts(&testbed, |node| node.resets), [0, 1, 0]);
        assert_eq!(testbed.etcd_clusters(), [["a"]]);
    });
}
