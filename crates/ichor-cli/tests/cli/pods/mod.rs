//! Real pods, on stand-in nodes that each run a real kubelet and containerd.

mod traffic;

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::process::Command;

use ichor_test_support::tool;
use ichor_testbed::{Machine, Mode, Options, Testbed, isolated, wait_until};

use self::traffic::Traffic;
use crate::project::{Project, counts};

const OLD: &str = "v1.33.4";
const NEW: &str = "v1.34.3";

const SPEC: &str = "\
version: 1
name: lab
provider: metal
secrets: secrets.yaml
talos: {version: v1.13.9}
kubernetes: {version: v1.33.4, scheduleOnControlPlanes: false}
network: {subnet: 192.168.1.0/24, vip: 192.168.1.10}
pools:
  cp:
    role: controlplane
    installDisk: /dev/sda
    nodes:
      cp1: {address: 192.168.1.11}
  wk:
    role: worker
    installDisk: /dev/sda
    nodes:
      wk1: {address: 192.168.1.21}
      wk2: {address: 192.168.1.22}
";

#[test]
fn a_deployment_keeps_serving_through_a_rolling_reboot_and_a_kubernetes_upgrade() {
    isolated(|| {
        let addresses = [11, 21, 22].map(|host| IpAddr::from([192, 168, 1, host]));
        let machines = addresses.map(|address| Machine::new(&format!("{address}/24")));
        let (Some(_), Some(testbed)) = (tool("kubectl"), Testbed::start(Options::new(Mode::Pods), machines)) else {
            return;
        };
        let project = Project::new(SPEC);
        project.patch("machine: {kubelet: {extraConfig: {maxPods: 42}, extraArgs: {node-labels: rack=a}}}");
        project.write("web.yaml", include_str!("web.yaml"));
        // The logs of the runs tell when each step was taken, should a request fail.
        let ichor = |arguments: &str| println!("{}", project.run(arguments).succeeds().stderr);
        let kubectl = |arguments: &str| project.run(&format!("exec -- kubectl {arguments}")).succeeds().stdout;

        ichor("up --yes");
        assert_eq!(kubectl("get nodes -l rack=a -o jsonpath={.items[*].status.capacity.pods}"), "42 42 42");
        kubectl("apply -f web.yaml");
        kubectl("rollout status deployment/web --timeout=5m");
        assert_eq!(running_versions(), every_component_at(OLD));
        let reaches_service_by_name = || {
            wait_until("a pod to reach the Service by its name", || {
                let ran = project.run("exec -- kubectl exec deployment/web -- wget -qO- http://web");
                print!("{}", ran.stderr);
                ran.stdout.starts_with("web-")
            });
        };
        reaches_service_by_name();
        let traffic = Traffic::start(testbed.nodes(), &addresses);
        traffic.wait_for_every_node();
        let first_pods = kubectl("get pods -o name");

        ichor("reboot --yes");
        assert_eq!(counts(&testbed, |node| node.reboots), [1, 1, 1]);
        kubectl("rollout status deployment/web --timeout=5m");
        let second_pods = kubectl("get pods -o name");
        assert!(first_pods.lines().all(|pod| !second_pods.contains(pod)), "not evicted: {first_pods}{second_pods}");
        traffic.wait_for_every_node();

        project.edit(OLD, NEW);
        ichor("up --yes");
        assert_eq!(running_versions(), every_component_at(NEW));
        reaches_service_by_name();

        let report = traffic.finish();
        println!("{} answers from {:?}", report.answers, report.pods);
        assert!(report.failures.is_empty(), "requests failed:\n{}", report.failures.join("\n"));
        assert!(report.pods.len() >= 4, "the first pods and their replacements must all have answered");
    });
}

const COMPONENTS: [&str; 5] = ["kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler", "kubelet"];

fn every_component_at(version: &str) -> BTreeSet<String> {
    COMPONENTS.map(|name| format!("{name} Kubernetes {version}")).into()
}

/// What the program of each running Kubernetes process says its version is. The test sees only its own processes.
fn running_versions() -> BTreeSet<String> {
    let mut versions = BTreeSet::new();
    for process in fs::read_dir("/proc").unwrap() {
        let link = process.unwrap().path().join("exe");
        let Ok(program) = fs::read_link(&link) else { continue };
        if let Some(name) = COMPONENTS.into_iter().find(|name| program.ends_with(name))
            && let Ok(output) = Command::new(&link).arg("--version").output()
        {
            versions.insert(format!("{name} {}", String::from_utf8_lossy(&output.stdout).trim()));
        }
    }
    versions
}
