//! v1beta1, manifests that are applied by other hands, and KubeVirt in a second cluster.

use ichor_testbed::{ClusterApi, Crd, Factory, HostCluster, HostOptions, Mode, isolated, wait_until};
use serde_json::{Value, json};

use super::offline::substitute;
use super::{OLD, all, healthy_nodes, management, name, objects, project};
use crate::examining::{codes, names};
use crate::kubevirt::{up_as_planned, while_down_waits_for_the_images_claim};

const GUESTS: &str = "{apiVersion: v1, kind: Namespace, metadata: {name: guests}}";

#[test]
fn an_older_cluster_api_is_spoken_to_in_v1beta1_and_its_faults_are_named() {
    isolated(|| {
        let Some(host) = management(OLD, 4) else { return };
        let project = project(&host.kubeconfig());
        let refused = |from: &str, to: &str, code: &str, words: &str| {
            project.edit(from, to);
            project.run("up --yes").fails(code).says(words);
            project.edit(to, from);
            assert_eq!(objects(&host), [""; 0]);
        };
        refused("v1.12.6", "v1.13.9", "capi-version-mismatch", "clusterctl upgrade apply --bootstrap talos:v0.6.13");
        refused("guests}", "guests, apiVersion: v1beta2}", "capi-version-mismatch", "write `apiVersion: v1beta1`");
        refused("v1.34.3", "v1.34.3, podSubnets: [10.244.0.0/16]", "subnet-clash", "kubernetes.podSubnets");
        let status = "/apis/apps/v1/namespaces/cabpt-system/deployments/bootstrap-talos/status";
        let set_ready = |ready: u8| {
            host.request("PATCH", status, &json!({"status": {"readyReplicas": ready, "availableReplicas": ready}}))
        };
        set_ready(0);
        refused("version: 1", "version: 1 ", "capi-not-installed", "bootstrap provider has no pod that is ready");
        set_ready(1);
        let stranger = super::project(&host.kubeconfig_for("stranger"));
        stranger.run("up").fails("host-refused").says("this user lacks `").says("docs/capi.md");

        project.edit("guests}", "guests, serviceType: LoadBalancer}");
        assert_eq!(up_as_planned(&project).len(), 12);
        assert_eq!(all(&host, "guests", "clusters")[0]["apiVersion"], "cluster.x-k8s.io/v1beta1");
        healthy_nodes(&project);
        let service = host.get("/api/v1/namespaces/guests/services/lab-api");
        let outside = service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str().unwrap();
        project.run(&format!("exec -- talosctl version -n {outside}")).succeeds();
        super::project(&host.kubeconfig()).run("down --yes").fails("other-secrets");

        let unfit = "worker, count: 1, vmPatches: [{spec: {template: {spec: {hostname: No_Label}}}}]";
        project.edit("worker, count: 1", unfit);
        project.run("up --yes").fails("vm-rejected").says("DNS_LABEL");
        project.edit(unfit, "worker, count: 1, memory: 1TiB");
        wait_until("the scheduler's reason", || {
            project.run("up --yes --timeout 2s").fails("wait-timed-out").stderr.contains("Insufficient memory")
        });
        project.edit(", memory: 1TiB", "");
        project.run("up --yes").succeeds();
        assert_eq!(healthy_nodes(&project).len(), 2);
        while_down_waits_for_the_images_claim(&host, &project, || {});
        project.run("down --yes").succeeds();
        wait_until("the garbage collector", || objects(&host).is_empty());

        // A template needs nothing more of ichor.
        project.write("extra.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: carried}}");
        project.edit(
            "v1.34.3}",
            "v1.34.3, audit: {webhook: 'http://10.95.96.96:9900'}}\naddons: {manifests: [extra.yaml]}",
        );
        project.run("render --template").succeeds();
        let template = project.read("rendered/provider/cluster-template.yaml");
        host.apply(&substitute(&template, &[("CLUSTER_NAME", "demo"), ("NAMESPACE", "default")]), "default").unwrap();
        let is_running = |machine: &&Value| machine["status"]["phase"] == "Running";
        wait_until("two nodes", || all(&host, "default", "machines").iter().filter(is_running).count() == 2);
        let configs = all(&host, "default", "virtualmachines")
            .into_iter()
            .filter_map(|vm| host.node(&name(&vm))?.inspect().config);
        let carries = |config: &String| ["audit-webhook-config-file", "name: carried"].map(|it| config.contains(it));
        assert_eq!(configs.map(|config| carries(&config)).collect::<Vec<_>>(), [[true, true], [false, false]]);
    });
}

#[test]
fn machines_run_in_an_infra_cluster_on_multus() {
    isolated(|| {
        let Some(metal) = HostCluster::start(HostOptions::new(Mode::Light, 2)) else { return };
        // KubeVirt's operator alone makes its group be served.
        let operator = Crd {
            folder: "",
            api_version: "kubevirt.io/v1",
            kind: "KubeVirt",
            plural: "kubevirts",
            labels: Vec::new(),
            older_version: None,
        };
        let bare = HostOptions { kubevirt: false, crds: vec![operator], ..HostOptions::new(Mode::Light, 0) };
        let Some(kind) = HostCluster::with_cluster_api(bare, ClusterApi::default(), Some(&metal)) else { return };
        let (project, factory) = (project(&metal.kubeconfig()), Factory::start());
        let init =
            "`clusterctl init --infrastructure kubevirt --bootstrap talos:v0.6.13 --control-plane talos:v0.5.14`";
        project.run("up").fails("capi-not-installed").says(init);
        let report = names(&project, "", "controller-missing", &["Cluster API is not installed"]);
        assert!(codes(&report["findings"][0]["symptoms"]).contains(&"cluster-absent"), "{report:#}");
        crate::kubevirt::log_in(&project, &kind.kubeconfig());
        project.run("up").fails("host-lacks").says("KubeVirt is not installed");

        let config = json!({"type": "bridge", "ipam": {"subnet": "192.168.7.0/24"}}).to_string();
        let lan = json!({"apiVersion": "k8s.cni.cncf.io/v1", "kind": "NetworkAttachmentDefinition", "metadata": {"name": "lan"}, "spec": {"config": config}});
        metal.apply(&format!("{GUESTS}\n---\n{lan}"), "guests").unwrap();
        project.write("metal.yaml", &metal.kubeconfig());
        project.edit(
            "{namespace: guests}}",
            "{network: {multus: lan}, infraCluster: {kubeconfig: metal.yaml, namespace: guests}}}
network: {vip: 192.168.7.200}
defaults: {image: {extensions: [qemu-guest-agent]}}",
        );
        project.edit("v1.12.6", &format!("v1.12.6, factory: '{}'", Factory::URL));
        project.run("up").fails("capi-infra-secret").says("kubectl create secret generic -n default lab-infra");
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "lab-infra"}, "stringData": {"kubeconfig": metal.kubeconfig()}});
        kind.apply(&secret.to_string(), "default").unwrap();

        up_as_planned(&project);
        assert_eq!(factory.schematics().len(), 1);
        assert_eq!(all(&metal, "guests", "virtualmachines").len(), 2);
        assert!(healthy_nodes(&project).iter().all(|node| node["address"].as_str().unwrap().starts_with("192.168.7.")));
        assert_eq!(project.run("exec -- talosctl version").succeeds().stdout.matches("NODE:").count(), 2);
        project.shell("eval \"$(ichor env)\"; talosctl version").succeeds();

        project.run("down --yes").succeeds();
        wait_until("the garbage collector", || objects(&metal).is_empty());
        wait_until("the controllers' Secrets to go", || {
            all(&kind, "default", "secrets").iter().map(name).eq(["lab-infra"])
        });
    });
}
