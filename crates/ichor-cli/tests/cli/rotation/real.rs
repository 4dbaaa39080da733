//! Every rotation, on three real etcd members and API servers, with real kubelets and pods.

use ichor_test_support::tool;
use ichor_testbed::{Mode, Options, Testbed, isolated, wait_until};

use super::{assert_no_node_is_locked_out, kill_after_every_config};
use crate::project::{FIVE_NODES, Project, five_machines};

const TALOS: &str = "v1.14.9";

#[test]
fn every_credential_is_rotated_through_a_kill_at_every_config_while_a_client_writes() {
    isolated(|| {
        let machines = five_machines().into_iter().take(4).map(|machine| machine.with_talos(TALOS));
        let (Some(_), Some(testbed)) = (tool("kubectl"), Testbed::start(Options::new(Mode::Pods), machines)) else {
            return;
        };
        let spec = FIVE_NODES.replace("version: 1", "version: 2").replace("v1.13.9", TALOS);
        let project = Project::new(&spec.replace("      wk2: {address: 192.168.1.22}\n", ""));
        project.write("web.yaml", include_str!("../pods/web.yaml"));
        let kubectl = |arguments: &str| project.run(&format!("exec -- kubectl {arguments}")).succeeds().stdout;
        project.run("up --yes").succeeds();
        kubectl("apply -f web.yaml");
        kubectl("create secret generic kept --from-literal=word=before");
        let secret = || kubectl("get secret kept -o jsonpath={.data.word},{.metadata.resourceVersion}");
        let (before, proxies) = (secret(), kubectl("get pods -n kube-system -l k8s-app=kube-proxy -o name"));
        project.run("kubeconfig -o old.kubeconfig").succeeds();
        let snapshot = project.run("backup").succeeds().stdout;

        let (writer, losses) = (testbed.keep_writing(), testbed.quorum_losses());
        let command = "rotate talos-ca tokens kubernetes-ca service-account secretbox --yes --no-backup";
        assert_eq!(kill_after_every_config(&project, &testbed, command), 47);
        assert_eq!((testbed.lost_writes(&writer.stop()), testbed.quorum_losses()), (Vec::new(), losses));

        let after = secret();
        assert!(after != before && after.starts_with("YmVmb3Jl,"), "it was not rewritten: {before}, then {after}");
        let restarted = kubectl("get pods -n kube-system -l k8s-app=kube-proxy -o name");
        assert!(proxies.lines().all(|pod| !restarted.contains(pod)), "{proxies}{restarted}");
        let old = "kubectl --kubeconfig old.kubeconfig --insecure-skip-tls-verify get --raw /api";
        project.shell(old).exits(1).says("You must be logged in");
        let reaches_the_service =
            || project.run("exec -- kubectl exec deployment/web -- wget -qO- http://web").stdout.starts_with("web-");
        wait_until("a pod to reach the Service by its name", reaches_the_service);
        assert_no_node_is_locked_out(&project, &testbed);

        // The snapshot has the old Kubernetes CA, and Secrets that only the old secretbox key opens.
        project.run(&format!("restore --yes {}", snapshot.trim())).succeeds();
        assert!(secret().starts_with("YmVmb3Jl,"));
        // The snapshot's kube-proxy pods may have started with its CA.
        kubectl("rollout status -n kube-system daemonset/kube-proxy --timeout 5m");
        let restarted = kubectl("get pods -n kube-system -l k8s-app=kube-proxy -o name");
        assert!(proxies.lines().all(|pod| !restarted.contains(pod)), "{proxies}{restarted}");
        // The worker has run all along, and its kubelet and kube-proxy must follow the restored objects.
        kubectl("rollout restart deployment/web");
        kubectl("rollout status deployment/web --timeout 5m");
        wait_until("a new pod to reach the Service by its name", reaches_the_service);
    });
}
