//! One cluster from nothing to nothing, with real etcd, kube-apiserver, kubectl and talosctl, from outside the host.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;

use ichor_test_support::tool;
use ichor_testbed::{HostCluster, HostOptions, Mode, isolated, wait_until};

use super::{CORE, address, names, project, restart, up_as_planned, writes};
use crate::project::{Ran, repository};

/// Gives the user `tenant` the Role on this page of the manual, and nothing else.
pub(crate) fn admit_tenant(host: &HostCluster, page: &str) {
    let page = fs::read_to_string(repository().join(page)).unwrap();
    let role = page.split("```yaml\n").find(|block| block.contains("kind: Role")).unwrap().split("```").next().unwrap();
    let binding = "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: ichor}, \
                   roleRef: {kind: Role, name: ichor}, subjects: [{kind: User, name: tenant}]}";
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: guests}}";
    host.apply(&[namespace, role, binding].join("\n---\n"), "guests").unwrap();
}

#[test]
fn a_tenant_with_the_documented_role_gets_a_cluster_that_the_real_tools_reach() {
    isolated(|| {
        let (Some(_), Some(host)) = (tool("kubectl"), HostCluster::start(HostOptions::new(Mode::Full, 2))) else {
            return;
        };
        admit_tenant(&host, "docs/kubevirt.md");
        let project = project(&host.kubeconfig_for("tenant"), &[]);
        project.run("plan").succeeds().says("warning[host-unread]");
        let steps = up_as_planned(&project);
        assert!(steps[0].ends_with(" load-image") && steps.len() == 7, "{steps:?}");
        assert!(host.testbed.nodes().iter().map(|node| node.inspect()).all(|it| (it.applies, it.boots) == (0, 1)));
        let secret = host.get(&format!("{CORE}/secrets/lab-cp-1-config"));
        assert!(secret["data"]["userdata"].as_str().unwrap().len() < 30, "the keys are still on the host");

        let first = address(&host, "lab-cp-1").unwrap();
        assert!(TcpStream::connect((first.as_str(), 50000)).is_err(), "the test can dial pods without the tunnel");
        let service = host.get(&format!("{CORE}/services/lab-api"))["spec"]["clusterIP"].as_str().unwrap().to_owned();
        let ready = |listing: &str| listing.lines().filter(|line| line.contains(" Ready ")).count();
        assert_eq!(ready(&project.run("exec -- kubectl get nodes").succeeds().stdout), 2);
        assert_eq!(project.run("exec -- talosctl version").succeeds().stdout.matches("NODE:").count(), 2);
        // Each of these is checked against the certificate: by kubectl, and by the node that relays the call.
        for name in [&service, "lab-api.guests.svc.cluster.local"] {
            project.run(&format!("exec -- kubectl --tls-server-name {name} get --raw /readyz")).succeeds();
            project.run(&format!("exec -- talosctl -n {name} version")).succeeds();
        }
        project.run("exec -- ichor status").succeeds().says(&first);
        project.run("console lab-wk-1").succeeds().says("stand-in for Talos v1.12.6");

        // The stand-in's log ends, so something else has to keep the command running until the signal.
        project.write("follow.sh", &format!("talosctl dmesg -f -n {first}\nexec sleep 600\n"));
        let mut following = project.start("exec -- sh follow.sh");
        let mut lines = BufReader::new(following.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("founded an etcd cluster")));
        project.shell(&format!("kill {}", following.id())).succeeds();
        assert_eq!(following.wait().unwrap().code(), Some(143));

        let before = writes(&host);
        assert_eq!(up_as_planned(&project), [""; 0]);
        assert_eq!(writes(&host), before);

        let tunnel = project.start("tunnel --kubernetes-port 7443");
        let talosconfig = project.path(".ichor/lab/tunnel/talosconfig");
        wait_until("the tunnel", || talosconfig.exists());
        project.run("tunnel").fails("cannot-listen");
        let second = restart(&host, "lab-cp-1");
        assert_eq!(up_as_planned(&project), [""; 0]);
        wait_until("the new address", || fs::read_to_string(&talosconfig).unwrap().contains(&second));
        let used =
            project.shell("eval \"$(ichor env)\"; cd /; kubectl get nodes -v6; talosctl etcd members -n 127.0.0.1");
        used.succeeds().says("https://127.0.0.1:7443/api/v1/nodes").says(&format!("https://{second}:2380"));
        project.shell(&format!("kill {}", tunnel.id())).succeeds();
        Ran::of(tunnel).succeeds().says("export KUBECONFIG=");
        project.shell("grep -rF --exclude-dir=logs 10.244. .ichor").exits(1);

        project.run("logs lab-wk-1").succeeds().says("stand-in for Talos");
        project.run("rotate talos-ca --yes").succeeds();
        project.run("shutdown --yes").succeeds();
        ichor_testbed::wait_until("the VMs to stop", || address(&host, "lab-cp-1").is_none());
        project.run("up").succeeds().says("to run again");

        fs::remove_file(project.path("secrets.yaml")).unwrap();
        project.forget();
        project.run("up").fails("secrets-lost");
        project.run("down").fails("not-confirmed");
        project.run("down --yes").succeeds();
        assert_eq!(names(&host), [""; 0]);
        wait_until("the disks to be wiped", || host.testbed.etcd_clusters().is_empty());
    });
}
