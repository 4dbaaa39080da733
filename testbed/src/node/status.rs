//! A node's services and conditions, worked out from its state.

use super::kubelet_service::State;
use super::troubles;
use crate::world::{Api, Etcd, NodeState, Stage, World};

pub(crate) struct Service {
    pub(crate) id: &'static str,
    pub(crate) state: &'static str,
    pub(crate) healthy: Option<bool>,
    pub(crate) event: &'static str,
}

pub(crate) fn services(_: &World, node: &NodeState) -> Vec<Service> {
    let boot = &node.boot;
    let service = |id, up: bool, waiting_for| match up {
        true => Service { id, state: "Running", healthy: Some(true), event: "Health check successful" },
        false => Service { id, state: "Waiting", healthy: None, event: waiting_for },
    };
    let mut services = vec![
        service("apid", !matches!(boot.api, Api::Closed), "Waiting for api certificates"),
        service("containerd", true, ""),
        service("machined", true, ""),
    ];
    // The others are not even listed until `/var` is mounted.
    if boot.cri {
        let clock = "Waiting for time sync";
        let overlaps = troubles::addresses_overlap(node);
        let kubelet = match boot.time_synced && !boot.kubelet {
            // The kubelet is not even started without an address.
            _ if overlaps && !boot.kubelet => Service { id: "kubelet", state: "Initialized", healthy: None, event: "" },
            true => Service { id: "kubelet", state: "Preparing", healthy: None, event: "Running pre state" },
            false if !boot.kubelet => service("kubelet", false, clock),
            false => started_kubelet(boot.kubelet_service.state),
        };
        services.extend([service("cri", true, ""), kubelet]);
        if node.machine.has_guest_agent {
            let channel = "Waiting for file \"/dev/virtio-ports/org.qemu.guest_agent.0\" to exist";
            services.push(service("ext-qemu-guest-agent", !troubles::guest_agent_waits(node), channel));
        }
        if node.is_control_plane() {
            let (state, healthy, event) = match boot.etcd {
                Etcd::Waiting if overlaps => ("Waiting", None, "Waiting for etcd spec"),
                Etcd::Waiting => ("Waiting", None, clock),
                Etcd::Preparing => ("Preparing", None, "Running pre state"),
                Etcd::Running if boot.etcd_looks_healthy => ("Running", Some(true), "Health check successful"),
                Etcd::Running => ("Running", Some(false), "Health check failed: context deadline exceeded"),
                Etcd::Failed => ("Waiting", Some(false), "Error running Containerd(etcd), going to restart forever"),
                Etcd::Finished => ("Finished", None, "Service finished successfully"),
            };
            services
                .extend([Service { id: "etcd", state, healthy, event }, service("trustd", boot.time_synced, clock)]);
        }
    }
    services.sort_by_key(|service| service.id);
    services
}

pub(crate) fn started_kubelet(state: State) -> Service {
    const EXITED: &str =
        "Error running Containerd(kubelet), going to restart forever: task \"kubelet\" failed: exit code 1";
    let (state, healthy, event) = match state {
        State::Stopped => ("Preparing", Some(false), "Running pre state"),
        State::Starting => ("Running", None, "Started task kubelet (PID 2048) for container kubelet"),
        State::Healthy => ("Running", Some(true), "Health check successful"),
        State::Exited => ("Waiting", Some(false), EXITED),
    };
    Service { id: "kubelet", state, healthy, event }
}

/// Each one's name and reason. Talos evaluates them only while booting and running.
pub(crate) fn unmet_conditions(world: &World, node: &NodeState) -> Vec<(&'static str, String)> {
    let boot = &node.boot;
    let mut unmet = Vec::new();
    if !matches!(boot.stage, Stage::Booting | Stage::Running) {
        return unmet;
    }
    if !boot.time_synced {
        unmet.push(("time", "time is not synced".into()));
    }
    let services = services(world, node);
    let running = || services.iter().filter(|service| service.state == "Running");
    let sick = running().filter(|service| service.healthy == Some(false)).map(|it| format!("{} not healthy", it.id));
    let required: &[&str] = if node.is_control_plane() { &["kubelet", "etcd", "trustd"] } else { &["kubelet"] };
    let absent = required.iter().filter(|id| running().all(|service| service.id != **id));
    let problems: Vec<_> = sick.chain(absent.map(|id| format!("{id} not running"))).collect();
    if !problems.is_empty() {
        unmet.push(("services", problems.join(", ")));
    }
    // A pod that the kubelet has not reported is not missed.
    let unready = boot.static_pods.reported.iter().filter(|(_, status)| status["conditions"][0]["status"] != "True");
    let unready: Vec<_> =
        unready.map(|(name, _)| format!("kube-system/{name}-{} not ready", node.node_name())).collect();
    if !unready.is_empty() {
        unmet.push(("staticPods", unready.join(", ")));
    }
    if boot.registered.is_none() {
        unmet.push(("nodeReady", format!("node {:?} status is not available yet", node.node_name())));
    } else if !boot.registered.is_some_and(|it| boot.node_ready.unwrap_or(world.has_cni(it) || boot.cni_installed)) {
        unmet.push(("nodeReady", format!("node {:?} is not ready", node.node_name())));
    }
    unmet
}

pub(crate) fn api_server_ready(world: &World, node: &NodeState) -> bool {
    node.boot.api_server && world.healthy_in(node).is_some()
}

/// The system volumes that are folders on EPHEMERAL unless, from 1.14, the config gives them a partition.
pub(crate) const MOVABLE_VOLUMES: [&str; 4] = ["ETCD", "KUBELET", "CRI", "LOG"];

pub(crate) fn has_own_partition(node: &NodeState, volume: &str) -> bool {
    node.minor() >= 14 && node.boot.config.as_ref().is_some_and(|config| config.provisions(volume))
}
