//! A stand-in kubelet: it registers the Node, keeps it as the config says, and renews its lease. It runs no pods.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::config::Config;
use crate::hooks::Phase;
use crate::node::Context;
use crate::node::static_pods::{API_SERVER, is_upstream};
use crate::pki::{self, Subject};
use crate::transport::Connection;
use crate::world::{NodeState, World};

pub(super) const NODES: &str = "/api/v1/nodes";
pub(super) const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// What a node wants its Node to say.
#[derive(PartialEq)]
pub(super) struct Registration {
    name: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    taints: BTreeMap<String, String>,
    is_worker: bool,
    addresses: Vec<IpAddr>,
    info: Value,
    has_cni: bool,
}

/// An API server that a kubelet can reach and is admitted to.
pub(super) struct Server {
    pub(super) cluster: usize,
    pub(super) address: IpAddr,
    pub(super) config: Arc<Config>,
}

pub(crate) async fn run(node: Context) -> Result<()> {
    node.until(|world, state| server(world, state).is_some()).await;
    node.phase(Phase::RegisteringNode).await;
    loop {
        let (server, wanted) = node
            .find(|world, state| {
                let server = server(world, state)?;
                Registration::of(world, state, server.cluster).map(|wanted| (server, wanted))
            })
            .await;
        let is_real = node.shared.programs.is_some();
        if !is_real {
            let store = &mut node.shared.lock().clusters[server.cluster].store;
            put(store, &wanted);
        } else if let Err(error) = publish(&server, &wanted).await {
            node.log(format!("kubelet: {error:#}"));
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        }
        if node.read(|_, state| state.boot.registered != Some(server.cluster)) {
            node.update(|state| {
                state.log("the Node is registered");
                (state.boot.registered, state.kubelet_certificate) = (Some(server.cluster), true);
            });
        }
        tokio::select! {
            () = node.until(|world, state| Registration::of(world, state, server.cluster).as_ref() != Some(&wanted)) => {}
            () = node.until(|world, state| self::server(world, state).is_some_and(|it| it.cluster != server.cluster)) => {}
            () = tokio::time::sleep(Duration::from_secs(10)), if is_real => {}
            () = until_cni(&server), if !wanted.has_cni => node.update(|state| state.boot.cni_installed = true),
        }
    }
}

/// A kubelet with no certificate gets one from the CA that the control plane issues from at that time.
pub(crate) async fn note_issuer(node: Context) -> Result<()> {
    loop {
        let server = node.find(|world, state| state.kubelet_issuer.is_none().then(|| server(world, state))?).await;
        node.update(|state| state.kubelet_issuer = Some(server.config.kubernetes_ca().certificate));
    }
}

/// No pod runs, so a CNI counts as running once some DaemonSet mounts the folder that its config goes in.
async fn until_cni(server: &Server) {
    let is_cni = |daemon_set: &Value| {
        let mut volumes = daemon_set["spec"]["template"]["spec"]["volumes"].as_array().into_iter().flatten();
        volumes.any(|volume| volume["hostPath"]["path"] == "/etc/cni/net.d")
    };
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if let Ok(connection) = connect(server).await
            && let Ok((200, list)) = connection.json("GET", "/apis/apps/v1/daemonsets", &Value::Null).await
            && list["items"].as_array().into_iter().flatten().any(is_cni)
        {
            return;
        }
    }
}

pub(super) async fn connect(server: &Server) -> Result<Connection> {
    connect_to(&server.address.to_string(), &server.config).await
}

/// `config` is that of the control plane at `host`.
pub(super) async fn connect_to(host: &str, config: &Config) -> Result<Connection> {
    let authority = config.kubernetes_authority()?;
    let tls = pki::client_tls(&authority, Subject::client("stand-in-kubelet", "system:masters"))?;
    Connection::open(host, config.api_server_port(), tls).await
}

/// A control plane's kubelet also reaches its own API server, through KubePrism.
pub(super) fn server(world: &World, state: &NodeState) -> Option<Server> {
    let own = state
        .boot
        .kubelet_service
        .config
        .as_ref()
        .filter(|_| state.boot.kubelet_service.is_healthy() && !state.boot.is_cut_off)?;
    let mut ready =
        [state].into_iter().chain(world.control_planes_known_to(state)).filter(|node| is_upstream(world, state, node));
    ready.find_map(|node| {
        let config = node.boot.static_pods.running.get(API_SERVER)?.config.clone();
        let has_credentials = match &state.kubelet_issuer {
            Some(issuer) => config.kubernetes_trust().contains(issuer),
            None => config.bootstrap_token() == own.bootstrap_token(),
        };
        let admitted = has_credentials && own.kubernetes_trust().contains(&config.kubernetes_ca().certificate);
        admitted.then_some(Server { cluster: node.etcd_data?.cluster, address: node.address()?, config })
    })
}

fn put(store: &mut super::store::Store, wanted: &Registration) {
    let _ = match store.get(NODES, &wanted.name).cloned() {
        Some(existing) => store.update(NODES, &wanted.name, wanted.applied_to(existing)),
        None => store.create(NODES, wanted.applied_to(json!({}))),
    };
}

/// Light mode keeps no Leases of Nodes. It shows one, renewed each second, for each kubelet that reaches the API.
pub(super) fn modelled_leases(world: &World, cluster: usize) -> Vec<Value> {
    let renewed = format!("{}.000000Z", timestamp(false).trim_end_matches('Z'));
    let is_heard = |state: &&NodeState| state.boot.registered == Some(cluster) && server(world, state).is_some();
    let lease = |state: &NodeState| json!({"metadata": {"name": state.node_name()}, "spec": {"renewTime": renewed}});
    world.nodes.iter().filter(is_heard).map(lease).collect()
}

/// Light mode has no controller to notice a silent kubelet, so its Node stops being ready as the machine stops.
pub(crate) fn stopped(world: &mut World, index: usize) {
    let (name, Some(cluster)) = (world.nodes[index].node_name(), world.nodes[index].boot.registered) else { return };
    let store = &mut world.clusters[cluster].store;
    if let Some(mut node) = store.get(NODES, &name).cloned() {
        node["status"]["conditions"] =
            json!([ready("Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.")]);
        let _ = store.update(NODES, &name, node);
    }
}

/// Writes the Node and its lease to a real API server, as its administrator.
async fn publish(server: &Server, wanted: &Registration) -> Result<()> {
    let connection = connect(server).await?;
    let write = async |method, path: &str, object: &Value| {
        let (code, reply) = connection.json(method, path, object).await?;
        ensure!(code < 300, "{method} {path}: {code} {}", reply["message"]);
        Ok(reply)
    };

    let path = format!("{NODES}/{}", wanted.name);
    match connection.json("GET", &path, &Value::Null).await? {
        (200, mut existing) => {
            for (part, suffix) in [("metadata", ""), ("spec", ""), ("status", "/status")] {
                let node = wanted.applied_to(existing.clone());
                if node[part] != existing[part] {
                    existing = write("PUT", &format!("{path}{suffix}"), &node).await?;
                }
            }
        }
        _ => drop(write("POST", NODES, &wanted.applied_to(json!({}))).await?),
    }

    let path = format!("{LEASES}/{}", wanted.name);
    let (code, existing) = connection.json("GET", &path, &Value::Null).await?;
    let lease = json!({
        "metadata": if code == 200 { existing["metadata"].clone() } else { json!({"name": wanted.name}) },
        "spec": {"holderIdentity": wanted.name, "leaseDurationSeconds": 40, "renewTime": timestamp(true)},
    });
    if code == 200 { write("PUT", &path, &lease).await } else { write("POST", LEASES, &lease).await }.map(drop)
}

impl Registration {
    pub(super) fn of(world: &World, state: &NodeState, cluster: usize) -> Option<Self> {
        let config = state.boot.config.as_ref()?;
        let mut labels = config.labels();
        let standard = [("hostname", state.node_name()), ("arch", state.machine.arch.clone()), ("os", "linux".into())];
        labels.extend(standard.map(|(key, value)| (format!("kubernetes.io/{key}"), value)));
        Some(Self {
            name: state.node_name(),
            labels,
            annotations: config.annotations(),
            taints: config.taints(),
            is_worker: !config.is_control_plane(),
            addresses: state.boot.network.reachable().collect(),
            info: json!({
                "machineID": "", "systemUUID": state.machine.uuid, "bootID": state.boot.id, "kernelVersion": "stand-in",
                "osImage": format!("Talos ({})", state.boot.version), "containerRuntimeVersion": "stand-in://0",
                "kubeletVersion": state.boot.kubelet_service.config.as_ref().unwrap_or(config).version_of("kubelet"), "kubeProxyVersion": "", "operatingSystem": "linux",
                "architecture": state.machine.arch,
            }),
            has_cni: world.has_cni(cluster) || state.boot.cni_installed,
        })
    }

    /// Like Talos, it notes on the Node which keys are its own, so as to remove only those.
    pub(super) fn applied_to(&self, mut node: Value) -> Value {
        let before = node.clone();
        let mut disowned = |kind: &str, now: &BTreeMap<String, String>| {
            let note = &mut node["metadata"]["annotations"][format!("talos.dev/owned-{kind}")];
            let before: Vec<String> = serde_json::from_str(note.as_str().unwrap_or_default()).unwrap_or_default();
            *note = json!(json!(now.keys().collect::<Vec<_>>()).to_string());
            before.into_iter().filter(|key| !now.contains_key(key)).collect::<Vec<_>>()
        };
        let maps = [("labels", &self.labels), ("annotations", &self.annotations)];
        let maps = maps.map(|(kind, now)| (kind, now, disowned(kind, now)));
        let old_taints = disowned("taints", &self.taints);
        for (kind, now, old) in maps {
            let mut map = node["metadata"][kind].as_object().cloned().unwrap_or_default();
            map.retain(|key, _| !old.contains(key));
            map.extend(now.iter().map(|(key, value)| (key.clone(), json!(value))));
            node["metadata"][kind] = Value::Object(map);
        }
        self.apply_taints(&mut node["spec"], &old_taints);
        // NodeRestriction refuses a worker's change of its taints, and with it the labels in the same update.
        let is_registered = before.get("metadata").is_some();
        if self.is_worker && is_registered && node["spec"]["taints"] != before["spec"]["taints"] {
            node = before;
        }
        (node["apiVersion"], node["kind"], node["metadata"]["name"]) = (json!("v1"), json!("Node"), json!(self.name));

        let addresses =
            self.addresses.iter().map(|address| json!({"type": "InternalIP", "address": address.to_string()}));
        node["status"]["addresses"] = addresses.chain([json!({"type": "Hostname", "address": self.name})]).collect();
        node["status"]["nodeInfo"] = self.info.clone();
        let condition = match self.has_cni {
            true => ready("True", "KubeletReady", "kubelet is posting ready status"),
            false => {
                ready("False", "KubeletNotReady", "container runtime network not ready: cni plugin not initialized")
            }
        };
        if node["status"]["conditions"].pointer("/0/status") != Some(&condition["status"]) {
            node["status"]["conditions"] = json!([condition]);
        }
        node
    }

    fn apply_taints(&self, spec: &mut Value, old: &[String]) {
        let wanted = self.taints.iter().map(|(key, text)| match text.split_once(':') {
            Some((value, effect)) if !value.is_empty() => json!({"key": key, "value": value, "effect": effect}),
            _ => json!({"key": key, "effect": text.trim_start_matches(':')}),
        });
        let is_ours = |taint: &Value| old.iter().chain(self.taints.keys()).any(|key| taint["key"] == *key);
        let existing = spec["taints"].as_array().cloned().unwrap_or_default();
        let all: Vec<_> = wanted.chain(existing.iter().filter(|taint| !is_ours(taint)).cloned()).collect();
        if all.len() != existing.len() || !all.iter().all(|taint| existing.contains(taint)) {
            spec["taints"] = Value::Array(all);
        }
    }
}

fn ready(status: &str, reason: &str, message: &str) -> Value {
    let now = timestamp(false);
    json!({"type": "Ready", "status": status, "reason": reason, "message": message, "lastHeartbeatTime": now, "lastTransitionTime": now})
}

/// The present, as Kubernetes writes a Time or a MicroTime.
pub(crate) fn timestamp(microseconds: bool) -> String {
    format!("{:.*}", if microseconds { 6 } else { 0 }, jiff::Timestamp::now())
}
