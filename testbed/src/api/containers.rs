//! The containers that a node's runtime lists, and their logs.

use std::time::SystemTime;

use futures::StreamExt;
use ichor_talos_api::proto::common::{ContainerDriver, Data};
use ichor_talos_api::proto::machine as wire;
use serde_json::Value;
use tonic::Status;

use super::Call;
use crate::kubernetes::system_pods;
use crate::node::static_pods::{self, API_SERVER, COMPONENTS};
use crate::pki;
use crate::transport::{Messages, messages};
use crate::world::{NodeState, World};

const NAMESPACE: &str = "k8s.io";

/// One run of a container.
struct Run {
    pod: String,
    name: String,
    /// How many runs came before it.
    number: u32,
    is_running: bool,
    /// Each line as the runtime stores it.
    log: Vec<String>,
}

impl Run {
    fn id(&self) -> String {
        let hash = pki::sha256_hex(format!("{}{}", self.pod, self.number).as_bytes());
        format!("{}:{}:{}", self.pod, self.name, &hash[..12])
    }
}

/// A line as Kubernetes's programs log it. `level` is `I` or `E`.
fn klog(level: char, message: &str) -> String {
    format!("{level}0101 00:00:00.000000       1 run.go:72] {message}")
}

fn stored(time: SystemTime, line: &str) -> String {
    format!("{} stderr F {line}", jiff::Timestamp::try_from(time).unwrap_or_default())
}

/// A mistake in the flags is reported before the logger is set up.
fn last_words(error: &str) -> String {
    if error.starts_with("unknown flag") {
        return format!("Error: {error}");
    }
    klog('E', &format!("\"command failed\" err={error:?}"))
}

/// The kubelet keeps the last run that exited, also beside one that runs.
fn runs(world: &World, node: &NodeState) -> Vec<Run> {
    let (now, mut runs) = (SystemTime::now(), Vec::new());
    let running = |pod: &str, name: &str, number| Run {
        pod: format!("kube-system/{pod}"),
        name: name.to_owned(),
        number,
        is_running: true,
        log: vec![stored(now, &klog('I', "attempting to acquire leader lease"))],
    };
    let exited = |pod: &str, name: &str, number, time, line: &str| Run {
        is_running: false,
        log: vec![stored(time, &klog('I', "Version: v1")), stored(time, line)],
        ..running(pod, name, number)
    };
    let clients = &node.boot.api_clients;
    for name in node.boot.static_pods.running.keys() {
        let pod = format!("{name}-{}", node.node_name());
        if let Some(error) = static_pods::error(node, name) {
            runs.push(exited(&pod, name, 0, now, &last_words(&error)));
        } else if *name == API_SERVER {
            runs.push(running(&pod, name, 0));
        } else {
            runs.extend((!clients.backs_off).then(|| running(&pod, name, clients.restarts + 1)));
            let exit =
                clients.last_exit.map(|(time, error)| exited(&pod, name, clients.restarts, time, &klog('E', error)));
            runs.extend(exit);
        }
    }
    let pods = node.boot.registered.map(|cluster| system_pods::modelled(world, cluster)).unwrap_or_default();
    for pod in pods.iter().filter(|pod| pod["spec"]["nodeName"] == node.node_name()) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (name, container) = (text(&pod["metadata"]["name"]), text(&pod["spec"]["containers"][0]["name"]));
        if let Some(error) = system_pods::error(pod) {
            runs.push(exited(&name, &container, 0, now, &last_words(&error)));
        } else if pod["status"]["phase"] == "Running" && !COMPONENTS.contains(&container.as_str()) {
            runs.push(running(&name, &container, 0));
        }
    }
    runs
}

fn require_cri(call: &Call, namespace: &str, driver: ContainerDriver) -> Result<(), Status> {
    if namespace != NAMESPACE || driver != ContainerDriver::Cri {
        return Err(Status::unimplemented("the stand-in has only the CRI's containers"));
    }
    if !call.node.read(|_, state| state.boot.cri) {
        return Err(Status::unavailable(
            "dial unix /run/containerd/containerd.sock: connect: no such file or directory",
        ));
    }
    Ok(())
}

/// Each pod's sandbox is listed as a container too.
pub(super) fn list(call: &Call) -> Result<Messages, Status> {
    let request: wire::ContainersRequest = call.request()?;
    require_cri(call, &request.namespace, request.driver())?;
    let info = |id: &str, pod: &str, name: &str, status: &str| wire::ContainerInfo {
        namespace: NAMESPACE.into(),
        id: id.into(),
        pod_id: pod.into(),
        name: name.into(),
        status: status.into(),
        image: String::new(),
    };
    let mut containers = Vec::new();
    for of_one_pod in call.node.read(runs).chunk_by(|one, other| one.pod == other.pod) {
        let pod = &of_one_pod[0].pod;
        containers.push(info(pod, pod, pod, "SANDBOX_READY"));
        for run in of_one_pod {
            let status = if run.is_running { "CONTAINER_RUNNING" } else { "CONTAINER_EXITED" };
            containers.push(info(&run.id(), pod, &run.name, status));
        }
    }
    Ok(messages([wire::ContainersResponse { messages: vec![wire::Container { containers }] }]))
}

/// Given no run's id, Talos takes whichever run the runtime lists first. Here that is the newest.
pub(super) fn logs(call: &Call) -> Result<Messages, Status> {
    let request: wire::LogsRequest = call.request()?;
    let so_far = log_so_far(call, &request)?;
    Ok(if request.follow { so_far.chain(futures::stream::pending()).boxed() } else { so_far })
}

fn log_so_far(call: &Call, request: &wire::LogsRequest) -> Result<Messages, Status> {
    if request.id == "kubelet" {
        let error = call.node.read(|_, state| state.boot.kubelet_service.error.clone());
        let line = error.map(|error| last_words(&format!("failed to parse kubelet flag: {error}")));
        return Ok(messages(line.map(|line| Data { bytes: format!("{line}\n").into_bytes() })));
    }
    if request.namespace == "system" {
        let service =
            call.node.read(crate::node::status::services).into_iter().find(|service| service.id == request.id);
        let service = service.ok_or_else(|| Status::unknown(format!("log {:?} was not registered", request.id)))?;
        return Ok(messages([Data { bytes: format!("{}: {}\n", service.id, service.event).into_bytes() }]));
    }
    require_cri(call, &request.namespace, request.driver())?;
    let is_asked = |run: &Run| request.id == run.id() || request.id == format!("{}:{}", run.pod, run.name);
    let run = call.node.read(runs).into_iter().filter(is_asked).max_by_key(|run| run.number);
    let log = run.ok_or_else(|| Status::unknown(format!("container {:?} not found", request.id)))?.log;
    let skipped = usize::try_from(request.tail_lines).map_or(0, |lines| log.len().saturating_sub(lines));
    Ok(messages(log.into_iter().skip(skipped).map(|line| Data { bytes: format!("{line}\n").into_bytes() })))
}
