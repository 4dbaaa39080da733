//! What is refused before anything is made, and the other networks and Services.

use ichor_test_support::tool;
use ichor_testbed::{HostCluster, HostOptions, Mode, isolated, wait_until};
use serde_json::{Value, json};

use super::{
    CORE, VMS, VOLUMES, log_in, names, project, stalls_on, up_as_planned, while_down_waits_for_the_images_claim,
};
use crate::project::{Project, repository};

const OPTIONS: &str = "namespace: guests";
const NO_WORKER: (&str, &str) = ("  wk: {role: worker, count: 1}\n", "");

#[test]
fn what_cannot_work_is_refused_and_the_other_networks_work() {
    isolated(|| {
        let (Some(_), Some(host)) = (tool("talosctl"), HostCluster::start(HostOptions::new(Mode::Light, 2))) else {
            return;
        };
        host.apply("{apiVersion: v1, kind: Namespace, metadata: {name: guests}}", "").unwrap();
        refusals(&host);
        examples(&host);
        stalls(&host);
        masquerade_behind_a_load_balancer(&host);
        multus(&host);
    });
}

fn refusals(host: &HostCluster) {
    let option = |more: &str| (OPTIONS, format!("{OPTIONS}, {more}"));
    let kubernetes = |more: &str| ("v1.34.3", format!("v1.34.3, {more}"));
    let patch = |instance: &str| option(&format!("vmPatches: [{{spec: {{template: {{spec: {instance}}}}}}}]"));
    let mut cases = vec![
        (kubernetes("podSubnets: 10.244.0.0/16"), "subnet-clash", "10.244.1.0/24"),
        (kubernetes("serviceSubnets: 10.96.0.0/12"), "subnet-clash", "`kubernetes.serviceSubnets`"),
        (option("hostDomain: other.test"), "host-lacks", "`hostDomain: cluster.local`"),
        (option("storageClass: fast"), "host-lacks", "the host has local-path"),
        (option("context: elsewhere"), "host-kubeconfig", "there are: admin@host"),
        (option("kubeconfig: absent"), "host-kubeconfig", "does not exist"),
        (patch("{hostname: Not_A_Label}"), "vm-rejected", "DNS_LABEL"),
    ];
    if ichor_test_support::reference("data/crds").is_some() {
        cases.push((patch("{priorityClass: high}"), "vm-rejected", "priorityClass"));
    }
    for ((from, to), code, words) in cases {
        project(&host.kubeconfig(), &[(from, &to)]).run("up --yes").fails(code).says(words);
    }
    let (from, to) = kubernetes("dnsDomain: cluster.local");
    project(&host.kubeconfig(), &[(from, &to)]).run("plan").succeeds().says("warning[domain-clash]");

    let project = project(&host.kubeconfig_for("reader"), &[]);
    project.run("up").fails("host-refused").says("this user lacks `list` on `").says("in the namespace guests");
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader}, \
                rules: [{apiGroups: ['', kubevirt.io, cdi.kubevirt.io], resources: ['*'], verbs: [get, list]}]}\n---\n\
                {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: reader}, \
                roleRef: {kind: Role, name: reader}, subjects: [{kind: User, name: reader}]}";
    host.apply(role, "guests").unwrap();
    wait_until("the role to count", || project.run("status").code == Some(0));
    let refused = project.run("up").fails("host-forbids");
    refused
        .says("`create` on `virtualmachines` of the group `kubevirt.io`")
        .says("virtualmachineinstances/portforward");
    log_in(&project, &host.kubeconfig().replace(":16443", ":16442"));
    project.run("up").fails("host-unreachable");
    assert_eq!(names(host), [""; 0]);

    log_in(&project, &host.kubeconfig());
    host.apply("{apiVersion: v1, kind: Service, metadata: {name: lab-api}, spec: {ports: [{port: 1}]}}", "guests")
        .unwrap();
    project.run("up").fails("name-taken").says("Service lab-api");
    project.run("down --yes").succeeds();
    assert_eq!(names(host), ["services/lab-api"]);
    host.request("DELETE", &format!("{CORE}/services/lab-api"), &Value::Null);
}

/// What `render` writes meets the schemas and the webhooks.
fn examples(host: &HostCluster) {
    for example in ["kubevirt", "kubevirt-single-vm", "kubevirt-multus"] {
        let project = project("", &[]);
        project.shell(&format!("cp -r '{}'/. .", repository().join("examples").join(example).display())).succeeds();
        project.edit("\ntalos:", "\nsecrets: secrets.yaml\ntalos:");
        let files = project.run("render --json").succeeds().json()["files"].as_array().unwrap().clone();
        let mut sent = 0;
        for file in files.iter().filter_map(Value::as_str).filter(|file| file.contains("provider/")) {
            let text = project.read(file).replace("namespace: ", "namespace: rendered-");
            let namespace = text.split("namespace: ").nth(1).unwrap().lines().next().unwrap();
            host.apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {namespace}}}}}"), "").unwrap();
            host.apply(&text.replace("runStrategy: Always", "runStrategy: Halted"), "").unwrap();
            sent += text.matches("kind: VirtualMachine").count();
        }
        assert_eq!(sent, project.run("nodes --json").succeeds().json()["nodes"].as_array().unwrap().len());
    }
}

/// The host's own reason is the error, and a mended spec carries on. On CSI storage, CDI has more to say.
fn stalls(host: &HostCluster) {
    let class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: csi}, provisioner: csi.test, \
                 volumeBindingMode: WaitForFirstConsumer}";
    host.apply(class, "").unwrap();
    let settings = "controlplane, memory: 64GiB, image: {source: 'https://images.test/absent.qcow2'}";
    let project = project(&host.kubeconfig(), &[NO_WORKER, ("controlplane", settings)]);
    project.edit(OPTIONS, &format!("{OPTIONS}, storageClass: csi"));
    stalls_on(&project, "got 404");
    project.edit(", image: {source: 'https://images.test/absent.qcow2'}", "");
    stalls_on(&project, "ErrorUnschedulable; 0/3 nodes are available: 3 Insufficient memory");
    project.edit("64GiB", "4GiB");
    project.run("up").succeeds();
    assert_eq!(host.items(VOLUMES).len(), 2, "the image that failed is left");

    let other = super::project(&host.kubeconfig(), &[NO_WORKER]);
    other.run("up").fails("other-secrets");
    other.run("down --yes").fails("other-secrets");
    project.edit(OPTIONS, &format!("{OPTIONS}, network: {{multus: lan}}"));
    project.edit("pools:", "network: {subnet: 192.168.1.0/24}\npools:");
    project.run("up --yes").fails("vm-fixed");
    take_down(host, &project);
}

fn masquerade_behind_a_load_balancer(host: &HostCluster) {
    let options = format!("{OPTIONS}, network: masquerade, serviceType: LoadBalancer, nodeSelector: {{disk: fast}}");
    let project = project(&host.kubeconfig(), &[NO_WORKER, (OPTIONS, &options)]);
    host.set_load_balancer(false);
    project.run("plan").succeeds().says("no node of the host has the labels");
    stalls_on(&project, "a load balancer to give it an address");
    assert!(host.items(VMS).is_empty());
    project.run("plan --exit-code").exits(3).says("create the VM");
    host.set_load_balancer(true);
    host.request("PATCH", "/api/v1/nodes/host-2", &json!({"metadata": {"labels": {"disk": "fast"}}}));
    project.run("up").succeeds();
    let node = host.node("lab-cp-1").unwrap().inspect();
    let balanced = host.get(&format!("{CORE}/services/lab-api"))["status"]["loadBalancer"]["ingress"][0]["ip"].clone();
    assert_eq!((node.applies, node.config.unwrap().matches(balanced.as_str().unwrap()).count()), (0, 2));
    project.run("exec -- talosctl dmesg").succeeds().says("founded an etcd cluster");
    take_down(host, &project);
}

fn multus(host: &HostCluster) {
    let options = format!("{OPTIONS}, network: {{multus: lan}}");
    let project =
        project(&host.kubeconfig(), &[(OPTIONS, &options), ("pools:", "network: {subnet: 192.168.1.0/24}\npools:")]);
    project.run("up").fails("host-lacks").says("NetworkAttachmentDefinition lan");
    host.apply("{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {name: lan}}", "guests")
        .unwrap();
    assert_eq!(up_as_planned(&project).len(), 6);
    project.run("exec -- talosctl version").succeeds().says("192.168.1.21");
    project.run("tunnel").fails("bad-argument");
    assert!(host.items(&format!("{CORE}/services")).is_empty());
    while_down_waits_for_the_images_claim(host, &project, || {
        project.run("plan --exit-code").exits(3).says("import ").says("create the VM");
    });
    take_down(host, &project);
}

fn take_down(host: &HostCluster, project: &Project) {
    project.run("down --yes").succeeds();
    assert_eq!(names(host), [""; 0]);
    wait_until("the disks to be wiped", || host.testbed.etcd_clusters().is_empty());
}
