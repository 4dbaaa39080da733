//! Talos's bootstrap manifests, whole enough for their pods to run.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::kube_prism;
use crate::config::Config;
use crate::kubernetes::kubelet::connect_to;
use crate::pki;

const RBAC: &str = "rbac.authorization.k8s.io";
const BOOTSTRAPPERS: &str = "system:bootstrappers:nodes";

/// Each manifest's ID and its objects.
pub(crate) fn all(config: &Config) -> Vec<(&'static str, Vec<Value>)> {
    let mut manifests = vec![("00-kubelet-bootstrapping-token", kubelet_access(config))];
    if config.has_flannel() {
        manifests.push(("05-flannel", flannel()));
    }
    if let Some(image) = config.image("kube-proxy").filter(|_| config.has_kube_proxy()) {
        manifests.push(("10-kube-proxy", kube_proxy(config, &image)));
    }
    if let Some(image) = config.core_dns_image() {
        manifests.push(("11-core-dns", core_dns(config, &image)));
    }
    manifests
}

/// Creates the objects that this control plane's API server lacks, and changes none.
pub(crate) async fn create_missing(config: &Config) -> Result<()> {
    let connection = connect_to("127.0.0.1", config).await?;
    for object in all(config).into_iter().flat_map(|(_, objects)| objects) {
        let path = path_of(&object);
        let (code, _) = connection.json("GET", &path, &Value::Null).await?;
        if code != 200 {
            let path = format!("{path}?fieldManager=talos");
            let reply = connection.send("PATCH", &path, "application/apply-patch+yaml", &object).await?;
            ensure!(reply.status().is_success(), "{path}: {}", reply.status());
        }
    }
    Ok(())
}

fn path_of(object: &Value) -> String {
    let version = object["apiVersion"].as_str().unwrap_or_default();
    let root = if version == "v1" { "api" } else { "apis" };
    let namespace = if object["metadata"]["namespace"].is_null() { "" } else { "namespaces/kube-system/" };
    let kind = object["kind"].as_str().unwrap_or_default().to_lowercase();
    format!("/{root}/{version}/{namespace}{kind}s/{}", object["metadata"]["name"].as_str().unwrap_or_default())
}

pub(crate) fn bootstrap_token(config: &Config) -> Value {
    let token = config.bootstrap_token().unwrap_or_default();
    let (id, secret) = token.split_once('.').unwrap_or_default();

    let data = json!({
        "token-id": pki::base64(id),
        "token-secret": pki::base64(secret),
        "usage-bootstrap-authentication": pki::base64("true"),
        "auth-extra-groups": pki::base64(BOOTSTRAPPERS),
    });
    let token = json!({"type": "bootstrap.kubernetes.io/token", "data": data});
    namespaced("v1", "Secret", &format!("bootstrap-token-{id}"), token)
}

/// Lets a kubelet trade the bootstrap token for a certificate, and renew it.
fn kubelet_access(config: &Config) -> Vec<Value> {
    let group = |name: &str| json!({"apiGroup": RBAC, "kind": "Group", "name": name});
    let requests = "system:certificates.k8s.io:certificatesigningrequests";
    vec![
        bootstrap_token(config),
        binding("system-bootstrap-node-bootstrapper", "system:node-bootstrapper", group(BOOTSTRAPPERS)),
        binding("system-bootstrap-approve-node-client-csr", &format!("{requests}:nodeclient"), group(BOOTSTRAPPERS)),
        binding("system-bootstrap-node-renewal", &format!("{requests}:selfnodeclient"), group("system:nodes")),
    ]
}

fn flannel() -> Vec<Value> {
    let plugins = json!([{"type": "flannel"}, {"type": "portmap", "capabilities": {"portMappings": true}}]);
    let network = json!({"name": "cbr0", "cniVersion": "1.0.0", "plugins": plugins});
    let image = "ghcr.io/siderolabs/flannel:v0.27.4";
    let pod = json!({
        "initContainers": [{
            "name": "install-config",
            "image": image,
            "command": ["cp", "-f", "/etc/kube-flannel/cni-conf.json", "/etc/cni/net.d/10-flannel.conflist"],
            "volumeMounts": [mount("cni", "/etc/cni/net.d"), mount("flannel-cfg", "/etc/kube-flannel")],
        }],
        "containers": [{
            "name": "kube-flannel",
            "image": image,
            "command": ["/opt/bin/flanneld"],
            "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}},
            "volumeMounts": [mount("run", "/run/flannel")],
        }],
        "volumes": [
            {"name": "run", "hostPath": {"path": "/run/flannel"}},
            {"name": "cni", "hostPath": {"path": "/etc/cni/net.d"}},
            {"name": "flannel-cfg", "configMap": {"name": "kube-flannel-cfg"}},
        ],
    });
    vec![
        namespaced("v1", "ServiceAccount", "flannel", json!({})),
        namespaced("v1", "ConfigMap", "kube-flannel-cfg", json!({"data": {"cni-conf.json": network.to_string()}})),
        daemon_set("kube-flannel", "flannel", pod),
    ]
}

fn kube_proxy(config: &Config, image: &str) -> Vec<Value> {
    let account = "/var/run/secrets/kubernetes.io/serviceaccount";
    let cluster = json!({"server": kube_prism::URL, "certificate-authority": format!("{account}/ca.crt")});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{"name": "pod", "user": {"tokenFile": format!("{account}/token")}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "pod"}}],
        "current-context": "local",
    });
    let pod = json!({
        "containers": [{
            "name": "kube-proxy",
            "image": image,
            "command": [
                "/usr/local/bin/kube-proxy",
                format!("--cluster-cidr={}", config.pod_subnets().join(",")),
                "--conntrack-max-per-core=0",
                "--hostname-override=$(NODE_NAME)",
                "--kubeconfig=/etc/kubernetes/kubeconfig",
                "--proxy-mode=nftables",
            ],
            "args": config.flags_of("kube-proxy"),
            "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
            "securityContext": {"privileged": true},
            "volumeMounts": [mount("kubeconfig", "/etc/kubernetes")],
        }],
        "volumes": [{"name": "kubeconfig", "configMap": {"name": "kubeconfig-in-cluster"}}],
    });
    vec![
        namespaced("v1", "ServiceAccount", "kube-proxy", json!({})),
        binding("kube-proxy", "system:node-proxier", service_account("kube-proxy")),
        namespaced("v1", "ConfigMap", "kubeconfig-in-cluster", json!({"data": {"kubeconfig": kubeconfig.to_string()}})),
        daemon_set("kube-proxy", "kube-proxy", pod),
    ]
}

fn core_dns(config: &Config, image: &str) -> Vec<Value> {
    let domain = config.cluster_domain();
    let corefile = format!(".:53 {{\n  errors\n  ready\n  kubernetes {domain} in-addr.arpa ip6.arpa\n}}\n");
    let labels = json!({"k8s-app": "kube-dns"});
    let pod = json!({
        "containers": [{
            "name": "coredns",
            "image": image,
            "args": ["-conf", "/etc/coredns/Corefile"],
            "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 2, "timeoutSeconds": 5},
            "volumeMounts": [mount("config-volume", "/etc/coredns")],
        }],
        "dnsPolicy": "Default",
        "priorityClassName": "system-cluster-critical",
        "serviceAccountName": "coredns",
        "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"}],
        "volumes": [{"name": "config-volume", "configMap": {"name": "coredns"}}],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let deployment = json!({"spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}});
    let ports = json!([{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53}]);
    let service =
        json!({"spec": {"clusterIP": config.dns_service_addresses().first(), "selector": labels, "ports": ports}});
    let role = json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRole",
        "metadata": {"name": "system:coredns"},
        "rules": [{
            "apiGroups": ["", "discovery.k8s.io"],
            "resources": ["endpoints", "endpointslices", "namespaces", "pods", "services"],
            "verbs": ["list", "watch"],
        }],
    });
    vec![
        namespaced("v1", "ServiceAccount", "coredns", json!({})),
        role,
        binding("system:coredns", "system:coredns", service_account("coredns")),
        namespaced("v1", "ConfigMap", "coredns", json!({"data": {"Corefile": corefile}})),
        namespaced("apps/v1", "Deployment", "coredns", deployment),
        namespaced("v1", "Service", "kube-dns", service),
    ]
}

/// A DaemonSet on every node's own network. `app` is both its label and its service account.
fn daemon_set(name: &str, app: &str, mut pod: Value) -> Value {
    pod["hostNetwork"] = json!(true);
    pod["priorityClassName"] = json!("system-node-critical");
    pod["serviceAccountName"] = json!(app);
    pod["tolerations"] = json!([{"operator": "Exists"}]);
    let labels = json!({"k8s-app": app});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    namespaced(
        "apps/v1",
        "DaemonSet",
        name,
        json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}),
    )
}

fn namespaced(api_version: &str, kind: &str, name: &str, mut object: Value) -> Value {
    object["apiVersion"] = json!(api_version);
    object["kind"] = json!(kind);
    object["metadata"] = json!({"name": name, "namespace": "kube-system"});
    if let Some(labels) = object.pointer("/spec/selector/matchLabels").cloned() {
        object["metadata"]["labels"] = labels;
    }
    object
}

fn binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}

fn service_account(name: &str) -> Value {
    json!({"kind": "ServiceAccount", "name": name, "namespace": "kube-system"})
}

fn mount(volume: &str, path: &str) -> Value {
    json!({"name": volume, "mountPath": path})
}
