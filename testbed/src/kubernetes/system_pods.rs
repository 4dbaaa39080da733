//! The pods of DaemonSets and of CoreDNS, where no container runs: whether each would start, and what its status says.
//!
//! Light mode works them out for each request. In full mode the real controllers make them, and one task stands in for
//! the scheduler and for every kubelet.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::kubelet::{NODES, connect, server};
use super::manifests::{DAEMON_SETS, DEPLOYMENTS};
use crate::config::components::unknown_flag;
use crate::node::Context;
use crate::node::static_pods::mirror_pods;
use crate::transport::Connection;
use crate::world::{NodeState, World};

const POLL: Duration = Duration::from_millis(400);

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The reason and the message with which the pod's container waits, if it cannot run anywhere.
fn fault(world: &World, pod: &Value) -> Option<(&'static str, String)> {
    let container = &pod["spec"]["containers"][0];
    let image = container["image"].as_str().unwrap_or_default();
    if world.withheld_images.iter().chain(&world.surroundings.missing_images).any(|part| image.contains(part)) {
        return Some(("ImagePullBackOff", format!("Back-off pulling image {image:?}")));
    }
    let error = error(pod)?;
    Some(("CrashLoopBackOff", format!("back-off 10s restarting failed container: {error}")))
}

/// What the pod's program says as it exits, if it does.
pub(crate) fn error(pod: &Value) -> Option<String> {
    unknown_flag(items(&pod["spec"]["containers"][0]["args"]).iter().filter_map(Value::as_str))
}

/// `daemon_pods` are the pods of every DaemonSet. While one of them fails, a pod off the host's network cannot start.
fn status(world: &World, pod: &Value, daemon_pods: &[&Value]) -> Value {
    let is_beside = |other: &&&Value| other["spec"]["nodeName"] == pod["spec"]["nodeName"];
    let lacks_network = pod["spec"]["hostNetwork"] != true
        && daemon_pods.iter().filter(is_beside).any(|other| fault(world, other).is_some());
    let waiting = fault(world, pod).or_else(|| lacks_network.then(|| ("ContainerCreating", String::new())));
    let ready = waiting.is_none();
    let (phase, restarts, state) = match waiting {
        None => ("Running", 0, json!({"running": {}})),
        Some((reason @ "CrashLoopBackOff", message)) => {
            ("Running", 3, json!({"waiting": {"reason": reason, "message": message}}))
        }
        Some((reason, message)) => ("Pending", 0, json!({"waiting": {"reason": reason, "message": message}})),
    };
    let container = &pod["spec"]["containers"][0];
    json!({
        "phase": phase,
        "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
        "containerStatuses": [{
            "name": container["name"], "image": container["image"], "imageID": "",
            "ready": ready, "restartCount": restarts, "state": state,
        }],
    })
}

fn is_ready(object: &Value) -> bool {
    items(&object["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
}

fn takes_pods(node: &&Value) -> bool {
    is_ready(node) && node["spec"]["unschedulable"] != true
}

/// The machine whose kubelet works for the Node of this name.
fn kubelet_of<'a>(world: &'a World, cluster: usize, name: &Value) -> Option<&'a NodeState> {
    let is_at_work = |state: &&NodeState| state.boot.registered == Some(cluster) && state.boot.kubelet;
    world.nodes.iter().filter(is_at_work).find(|state| *name == state.node_name())
}

/// Light mode's pods: mirror pods, one on each Node for each DaemonSet, and a Deployment's on Nodes that take pods.
pub(crate) fn modelled(world: &World, cluster: usize) -> Vec<Value> {
    let store = &world.clusters[cluster].store;
    let pod = |owner: &Value, suffix: &str, node: Option<&Value>| {
        let mut pod = owner["spec"]["template"].clone();
        let (name, kind) = (owner["metadata"]["name"].as_str().unwrap_or_default(), &owner["kind"]);
        pod["metadata"]["name"] = json!(format!("{name}-{suffix}"));
        pod["metadata"]["namespace"] = json!("kube-system");
        pod["metadata"]["uid"] = pod["metadata"]["name"].clone();
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "", "controller": true}]);
        pod["spec"]["nodeName"] = node.map_or(Value::Null, |node| node["metadata"]["name"].clone());
        pod
    };
    let mut pods = Vec::new();
    for node in store.list(NODES) {
        let name = node["metadata"]["name"].as_str().unwrap_or_default();
        pods.extend(store.list(DAEMON_SETS).map(|set| pod(set, name, Some(node))));
    }
    let failing: Vec<Value> = pods.iter().filter(|pod| fault(world, pod).is_some()).cloned().collect();
    let failing: Vec<&Value> = failing.iter().collect();
    for deployment in store.list(DEPLOYMENTS) {
        let open: Vec<&Value> = store.list(NODES).filter(takes_pods).collect();
        let mut places = open.into_iter().cycle();
        let replicas = deployment["spec"]["replicas"].as_u64().unwrap_or(1);
        pods.extend((0..replicas).map(|number| pod(deployment, &number.to_string(), places.next())));
    }
    for pod in &mut pods {
        let node = pod["spec"]["nodeName"].as_str().and_then(|name| store.get(NODES, name));
        let is_alive = node.is_some_and(|node| node["status"]["conditions"][0]["status"] != "Unknown");
        pod["status"] = if is_alive { status(world, pod, &failing) } else { json!({"phase": "Pending"}) };
    }
    let registered = world.nodes.iter().filter(|state| state.boot.registered == Some(cluster));
    pods.extend(registered.flat_map(|state| mirror_pods(world, state)));
    pods
}

/// Light mode's events: one for each pod that is waiting for its network.
pub(super) fn events(world: &World, cluster: usize) -> Vec<Value> {
    const MESSAGE: &str = "Failed to create pod sandbox: rpc error: code = Unknown desc = failed to setup network for \
        sandbox \"3f0c\": plugin type=\"flannel\" failed (add): loadFlannelSubnetEnv failed: open \
        /run/flannel/subnet.env: no such file or directory";
    let mut events = Vec::new();
    for pod in modelled(world, cluster) {
        if pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == "ContainerCreating" {
            let about = ["name", "namespace", "uid"].map(|key| (key.to_owned(), pod["metadata"][key].clone()));
            events.push(json!({
                "metadata": {}, "involvedObject": about.into_iter().collect::<Value>(), "count": 8,
                "reason": "FailedCreatePodSandBox", "message": MESSAGE, "source": {"host": pod["spec"]["nodeName"]},
            }));
        }
    }
    events
}

/// A DaemonSet or a Deployment of light mode, with the status that its controller would write.
pub(super) fn with_status(world: &World, cluster: usize, mut object: Value) -> Value {
    let nodes = world.clusters[cluster].store.list(NODES).count();
    let replicas = object["spec"]["replicas"].clone();
    object["metadata"]["generation"] = json!(1);
    object["status"] = if object["kind"] == "DaemonSet" {
        let ready = if fault(world, &object["spec"]["template"]).is_some() { 0 } else { nodes };
        json!({
            "observedGeneration": 1, "desiredNumberScheduled": nodes, "currentNumberScheduled": nodes,
            "updatedNumberScheduled": nodes, "numberReady": ready, "numberMisscheduled": 0,
        })
    } else {
        json!({"observedGeneration": 1, "replicas": replicas, "updatedReplicas": replicas})
    };
    object
}

/// Full mode: keeps this control plane's mirror pods, and on the node that runs the controllers, the system pods.
pub(crate) async fn keep(node: Context) -> Result<()> {
    let mut connection: Option<Connection> = None;
    loop {
        let server = node.find(|world, state| server(world, state).filter(|_| state.boot.registered.is_some())).await;
        let round = async {
            let open = match connection.take() {
                Some(open) => open,
                None => connect(&server).await?,
            };
            keep_once(&node, &open).await.map(|()| open)
        };
        connection = round.await.ok();
        tokio::time::sleep(POLL).await;
    }
}

async fn keep_once(node: &Context, api: &Connection) -> Result<()> {
    let (name, cluster, runs_controllers, mirrors) = node.read(|world, state| {
        let cluster = state.boot.registered.unwrap_or_default();
        let runs_controllers = world.clusters[cluster].controller_manager == Some(node.index);
        (state.node_name(), cluster, runs_controllers, mirror_pods(world, state))
    });
    let filter = if runs_controllers { String::new() } else { format!("?fieldSelector=spec.nodeName%3D{name}") };
    let (code, list) = api.json("GET", &format!("/api/v1/pods{filter}"), &Value::Null).await?;
    anyhow::ensure!(code == 200, "listing pods: {code}");
    let pods = items(&list["items"]);
    for mirror in &mirrors {
        let existing = pods.iter().find(|pod| pod["metadata"]["name"] == mirror["metadata"]["name"]);
        match existing {
            Some(old) if old["metadata"]["annotations"] == mirror["metadata"]["annotations"] => {
                write_status(api, old, &mirror["status"]).await?;
            }
            Some(old) => delete(api, old).await?,
            None => drop(api.json("POST", "/api/v1/namespaces/kube-system/pods", mirror).await?),
        }
    }
    if !runs_controllers {
        return Ok(());
    }
    let is_daemon = |pod: &&Value| pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet";
    let daemon_pods: Vec<&Value> = pods.iter().filter(is_daemon).collect();
    let core_dns = pods.iter().filter(|pod| pod["metadata"]["labels"]["k8s-app"] == "kube-dns");
    for pod in daemon_pods.iter().copied().chain(core_dns) {
        let place = &pod["spec"]["nodeName"];
        if place.is_null() {
            schedule(api, pod).await?;
        } else if node.read(|world, _| kubelet_of(world, cluster, place).is_none()) {
            continue;
        } else if !pod["metadata"]["deletionTimestamp"].is_null() {
            delete(api, pod).await?;
        } else {
            write_status(api, pod, &node.read(|world, _| status(world, pod, &daemon_pods))).await?;
        }
    }
    Ok(())
}

fn path_of(pod: &Value) -> String {
    let [namespace, name] = ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap_or_default());
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

async fn delete(api: &Connection, pod: &Value) -> Result<()> {
    api.json("DELETE", &format!("{}?gracePeriodSeconds=0", path_of(pod)), &Value::Null).await.map(drop)
}

async fn write_status(api: &Connection, pod: &Value, status: &Value) -> Result<()> {
    let gist = |status: &Value| {
        let container = &status["containerStatuses"][0];
        json!([is_ready(&json!({"status": status})), container["containerID"], container["state"]["waiting"]["reason"]])
    };
    if pod["status"]["containerStatuses"].is_null() || gist(&pod["status"]) != gist(status) {
        let path = format!("{}/status", path_of(pod));
        api.send("PATCH", &path, "application/merge-patch+json", &json!({"status": status})).await?;
    }
    Ok(())
}

/// A DaemonSet's pod names its Node in its affinity. Any other goes to the first Node that takes pods.
async fn schedule(api: &Connection, pod: &Value) -> Result<()> {
    let affinity = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution";
    let named = pod.pointer(&format!("{affinity}/nodeSelectorTerms/0/matchFields/0/values/0")).cloned();
    let name = match named {
        Some(name) => name,
        None => {
            let (_, nodes) = api.json("GET", NODES, &Value::Null).await?;
            let Some(open) = items(&nodes["items"]).iter().find(takes_pods) else { return Ok(()) };
            open["metadata"]["name"].clone()
        }
    };
    let binding = json!({"metadata": {"name": pod["metadata"]["name"]}, "target": {"kind": "Node", "name": name}});
    api.json("POST", &format!("{}/binding", path_of(pod)), &binding).await.map(drop)
}
