//! A control plane's Kubernetes API, real or modelled, and every node's kubelet.

mod audit;
mod database;
pub(crate) mod kubelet;
mod light;
pub(crate) mod manifests;
pub(crate) mod pods;
mod real;
pub(crate) mod store;
pub(crate) mod system_pods;

use std::net::IpAddr;

use anyhow::{Context as _, Result};
use ipnet::IpNet;
use serde_json::json;

use crate::config::Config;
use crate::hooks::Phase;
use crate::node::Context;
use crate::node::static_pods::API_SERVER;
use crate::pki::{self, Authority, PemPair, Subject};
use crate::world::{Etcd, NodeState};

/// What an API server is started with. A change restarts it, as a change of its static pod does.
#[derive(PartialEq)]
struct Settings {
    pod_version: u32,
    hosts: Vec<String>,
    port: u16,
    version: String,
    endpoint: String,
    audit: Option<audit::Audit>,
    error: Option<String>,
}

impl Settings {
    fn of(state: &NodeState) -> Option<Self> {
        let pod = state.boot.static_pods.running.get(API_SERVER)?;
        let config = &pod.config;
        let network = &state.boot.network;
        let own = network.addresses.iter().chain(&network.vips).map(|entry| entry.address.addr());
        let service = config.service_subnets().into_iter().filter_map(|subnet| first_service_address(&subnet));
        let addresses = own.chain(service).map(|address| address.to_string());
        let fixed =
            ["127.0.0.1", "localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(String::from);
        let hosts =
            addresses.chain(fixed).chain(config.endpoint_host()).chain(config.api_server_sans()).chain([state.fqdn()]);
        Some(Self {
            pod_version: pod.version,
            hosts: hosts.collect(),
            port: config.api_server_port(),
            version: config.version_of("kube-apiserver"),
            endpoint: config.endpoint(),
            audit: audit::Audit::of(config),
            error: config.error_of(API_SERVER),
        })
    }

    fn certificate(&self, authority: &Authority) -> Result<PemPair> {
        let hosts = self.hosts.clone();
        authority.issue(Subject { name: "kube-apiserver", organization: "kube-master", hosts, ..Subject::default() })
    }
}

fn first_service_address(subnet: &str) -> Option<IpAddr> {
    let subnet: IpNet = subnet.parse().ok()?;
    subnet.hosts().find(|address| *address != subnet.network())
}

/// Talos starts kube-apiserver once etcd is healthy, and leaves it running while etcd runs.
pub(crate) async fn run_control_plane(node: Context) -> Result<()> {
    let booted_with = node.config().await;
    loop {
        let pod = |state: &NodeState| state.boot.static_pods.running.get(API_SERVER).cloned();
        node.until(|world, state| world.healthy_in(state).is_some() && pod(state).is_some()).await;
        node.phase(Phase::StartingApiServer).await;
        let Some((pod, settings)) = node.read(|_, state| pod(state).zip(Settings::of(state))) else { continue };
        let is_outdated =
            |state: &NodeState| state.boot.etcd != Etcd::Running || Settings::of(state).as_ref() != Some(&settings);
        tokio::select! {
            biased;
            () = node.until(|_, state| is_outdated(state)) => {}
            result = serve(&node, &pod.config, &booted_with, &settings) => result?,
        }
        node.update(|state| (state.boot.api_server, state.boot.api_server_error) = (false, None));
    }
}

async fn serve(node: &Context, config: &Config, booted_with: &Config, settings: &Settings) -> Result<()> {
    if settings.error.is_some() {
        node.update(|state| state.boot.api_server_error.clone_from(&settings.error));
        return std::future::pending().await;
    }
    let authority = config.kubernetes_authority().context("reading the Kubernetes CA")?;
    match &node.shared.programs {
        Some(programs) => real::serve(node, programs, config, booted_with, settings, &authority).await,
        None => light::serve(node, settings, &authority).await,
    }
}

fn announce_api_server(node: &Context) {
    node.update(|state| {
        state.log("kube-apiserver is ready");
        state.boot.api_server = true;
    });
}

pub(crate) fn kubeconfig_text(
    cluster: &str,
    server: &str,
    authority: &Authority,
    subject: Subject<'_>,
) -> Result<String> {
    let user = format!("{}@{cluster}", subject.name);
    let pair = authority.issue(subject)?;
    let (ca, certificate, key) =
        (pki::base64(&authority.trusted), pki::base64(pair.certificate), pki::base64(pair.key));
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": {"server": server, "certificate-authority-data": ca}}],
        "users": [{"name": user, "user": {"client-certificate-data": certificate, "client-key-data": key}}],
        "contexts": [{"name": user, "context": {"cluster": cluster, "namespace": "default", "user": user}}],
        "current-context": user,
    });
    Ok(format!("{kubeconfig:#}\n"))
}
