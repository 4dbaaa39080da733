//! The containers that a node's runtime lists, and their logs.

use ichor_talos_api::proto::common::{ContainerDriver, Data};
use ichor_talos_api::proto::machine as wire;
use tonic::Status;

use super::Call;
use crate::pki;
use crate::transport::{Messages, messages};
use crate::world::{NodeState, World};

const NAMESPACE: &str = "k8s.io";

/// One run of a container.
struct Run {
    pod: String,
    name: &'static str,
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

fn runs(_: &World, node: &NodeState) -> Vec<Run> {
    let name = "kube-apiserver";
    let pod = format!("kube-system/{name}-{}", node.node_name());
    match &node.boot.api_server_error {
        Some(error) => {
            let line = format!(
                "2026-01-01T00:00:00.0Z stderr F E0101 00:00:00.000000 1 run.go:72] \"command failed\" err={error:?}"
            );
            vec![Run { pod, name, number: 4, is_running: false, log: vec![line] }]
        }
        None if node.boot.api_server => vec![Run { pod, name, number: 0, is_running: true, log: Vec::new() }],
        None => Vec::new(),
    }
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
            containers.push(info(&run.id(), pod, run.name, status));
        }
    }
    Ok(messages([wire::ContainersResponse { messages: vec![wire::Container { containers }] }]))
}

/// Given no run's id, Talos takes whichever run the runtime lists first. Here that is the newest.
pub(super) fn logs(call: &Call) -> Result<Messages, Status> {
    let request: wire::LogsRequest = call.request()?;
    require_cri(call, &request.namespace, request.driver())?;
    let is_asked = |run: &Run| request.id == run.id() || request.id == format!("{}:{}", run.pod, run.name);
    let run = call.node.read(runs).into_iter().filter(is_asked).max_by_key(|run| run.number);
    let log = run.ok_or_else(|| Status::unknown(format!("container {:?} not found", request.id)))?.log;
    let skipped = usize::try_from(request.tail_lines).map_or(0, |lines| log.len().saturating_sub(lines));
    Ok(messages(log.into_iter().skip(skipped).map(|line| Data { bytes: format!("{line}\n").into_bytes() })))
}
