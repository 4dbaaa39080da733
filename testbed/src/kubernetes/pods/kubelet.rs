//! Runs the real kubelet as Talos does: with the config's settings, checked for health, and again when it exits.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::sandbox::{PROGRAMS, Sandbox};
use super::{Pods, kube_prism, static_pods};
use crate::config::Config;
use crate::node::Context;
use crate::node::kubelet_service::{self, State};
use crate::world::NodeState;

const HEALTH_PORT: u16 = 10248;
const CA_FILE: &str = "/etc/kubernetes/pki/ca.crt";
const CONFIG_FILE: &str = "/etc/kubernetes/kubelet.yaml";
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubeconfig";

/// How long Talos waits before it starts a service that has exited.
const RESTART_DELAY: Duration = Duration::from_secs(5);

pub(crate) struct RealKubelet<'a> {
    pub(super) node: &'a Context,
    pub(super) pods: &'a Pods,
    pub(super) sandbox: &'a Sandbox,
}

impl RealKubelet<'_> {
    /// Keeps a kubelet running with the settings of `config`. It returns only if the stand-in fails.
    pub(crate) async fn run(&self, config: &Arc<Config>) -> Result<()> {
        let version = config.version_of("kubelet");
        self.pods.pull(self.node, "kubelet", &version).await;
        self.sandbox.write(CA_FILE, &config.kubernetes_trust())?;
        self.sandbox.write(CONFIG_FILE, &configuration(config).to_string())?;
        self.sandbox.write(BOOTSTRAP_KUBECONFIG, &bootstrap_kubeconfig(config).to_string())?;
        let program = format!("{PROGRAMS}/{version}/kubelet");
        loop {
            let started_with = self.node.find(|_, state| flags(state, config)).await;
            let mut kubelet = self.sandbox.start_daemon("kubelet", &program, &started_with)?;
            self.node.update(|state| {
                state.log(format!("kubelet {version} started"));
                state.boot.kubelet = true;
                state.boot.kubelet_service.config = Some(config.clone());
                state.boot.kubelet_service.enter(State::Starting);
            });
            let has_moved = |state: &NodeState| flags(state, config).is_some_and(|now| now != started_with);
            let log = tokio::select! {
                log = kubelet.exited() => log,
                () = self.node.until(|_, state| has_moved(state)) => continue,
                () = self.report_health() => continue,
            };
            self.node.update(|state| {
                state.log(format!("kubelet exited: {log}"));
                state.boot.kubelet_service.error = log.lines().last().map(String::from);
                kubelet_service::stop(state, State::Exited);
            });
            tokio::time::sleep(RESTART_DELAY).await;
        }
    }

    pub(crate) fn forget_certificate(&self) {
        for file in ["/var/lib/kubelet/pki/kubelet-client-current.pem", "/etc/kubernetes/kubeconfig-kubelet"] {
            // After a wipe or a reboot, they are gone already.
            let _ = self.sandbox.remove(file);
        }
    }

    /// Reports the first health check that passes, and never returns.
    async fn report_health(&self) {
        loop {
            // The kubelet that this one replaces may answer for a moment more.
            tokio::time::sleep(Duration::from_millis(500)).await;
            if is_healthy().await.unwrap_or(false) {
                break;
            }
        }
        self.node.update(|state| {
            state.boot.kubelet_service.error = None;
            state.boot.kubelet_service.enter(State::Healthy);
        });
        std::future::pending().await
    }
}

async fn is_healthy() -> Result<bool> {
    let mut stream = TcpStream::connect(("127.0.0.1", HEALTH_PORT)).await?;
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await?;
    Ok(response.starts_with("HTTP/1.0 200"))
}

/// `None` while the node has no address.
fn flags(state: &NodeState, config: &Config) -> Option<Vec<String>> {
    let address = state.boot.network.reachable().find(|address| !state.boot.ignored.contains(address))?;
    let mut flags = vec![
        format!("--config={CONFIG_FILE}"),
        format!("--bootstrap-kubeconfig={BOOTSTRAP_KUBECONFIG}"),
        "--kubeconfig=/etc/kubernetes/kubeconfig-kubelet".to_owned(),
        "--cert-dir=/var/lib/kubelet/pki".to_owned(),
        format!("--hostname-override={}", state.node_name()),
        format!("--node-ip={address}"),
    ];
    flags.extend(config.flags_of("kubelet"));
    Some(flags)
}

/// The KubeletConfiguration: Talos's defaults, then the config's own fields, then those that no config can change.
fn configuration(config: &Config) -> Value {
    let mut defaults = json!({
        "clusterDNS": config.cluster_dns(),
        "clusterDomain": config.cluster_domain(),
        "failSwapOn": false,
        "seccompDefault": config.kubelet_uses_seccomp(),
        "serializeImagePulls": false,
        // A mirror pod that could not be made while the API was down waits for the next sync, by default a minute.
        "syncFrequency": "5s",
    });
    // The taint is there from the start, so that no pod is scheduled before the node applies its own.
    let role = "node-role.kubernetes.io/control-plane";
    if config.taints().contains_key(role) {
        defaults["registerWithTaints"] = json!([{"key": role, "effect": "NoSchedule"}]);
    }
    let fixed_by_talos = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": CA_FILE}},
        "rotateCertificates": true,
        "staticPodPath": static_pods::FOLDER,
    });
    // A node has no cgroups of its own, and the memory and disk that it sees are this machine's.
    let fixed_by_testbed = json!({
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "0%"},
        "oomScoreAdj": 0,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    });
    let mut configuration = json!({});
    for layer in [&defaults, config.kubelet_configuration(), &fixed_by_talos, &fixed_by_testbed] {
        for (key, value) in layer.as_object().into_iter().flatten() {
            configuration[key] = value.clone();
        }
    }
    configuration["featureGates"]["KubeletInUserNamespace"] = json!(true);
    configuration
}

fn bootstrap_kubeconfig(config: &Config) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {"server": kube_prism::URL, "certificate-authority": CA_FILE}}],
        "users": [{"name": "kubelet", "user": {"token": config.bootstrap_token()}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "kubelet"}}],
        "current-context": "local",
    })
}
