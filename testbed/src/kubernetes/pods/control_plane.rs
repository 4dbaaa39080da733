//! What a control plane runs only in pods mode: the scheduler, and the release of each component that its config names.

use std::path::Path;

use anyhow::Result;

use super::Pods;
use crate::kubernetes::real::keep_running;
use crate::node::Context;
use crate::world::NodeState;

/// Flags that let the API server reach kubelets for logs and `exec`, and let pods reach it through its Service.
pub(in crate::kubernetes) const API_SERVER_FLAGS: [&str; 4] = [
    "--endpoint-reconciler-type=lease",
    "--kubelet-client-certificate=kubelet-client.crt",
    "--kubelet-client-key=kubelet-client.key",
    "--kubelet-preferred-address-types=InternalIP",
];

const SCHEDULER_FLAGS: [&str; 3] = ["--secure-port=0", "--kubeconfig=scheduler.json", "--leader-elect=false"];

/// Runs the controller manager and the scheduler.
pub(in crate::kubernetes) async fn run_controllers(
    node: &Context,
    pods: &Pods,
    folder: &Path,
    controller_manager_flags: &[String],
) -> Result<()> {
    let scheduler_flags = SCHEDULER_FLAGS.map(String::from);
    tokio::select! {
        result = follow_version(node, pods, "kube-controller-manager", folder, controller_manager_flags) => result,
        result = follow_version(node, pods, "kube-scheduler", folder, &scheduler_flags) => result,
    }
}

/// Runs a component, and replaces it whenever its static pod names another release of it.
async fn follow_version(node: &Context, pods: &Pods, name: &str, folder: &Path, flags: &[String]) -> Result<()> {
    let wanted = |state: &NodeState| Some(state.boot.static_pods.running.get(name)?.config.version_of(name));
    loop {
        let version = node.find(|_, state| wanted(state)).await;
        let run = async { keep_running(node, &pods.pull(node, name, &version).await, folder, flags).await };
        tokio::select! {
            () = node.until(|_, state| wanted(state).as_ref() != Some(&version)) => {}
            result = run => return result,
        }
    }
}
