//! Which steps make the Kubernetes API unavailable, so that the plan can say so.

use ichor_spec::Host;
use ichor_talos_config::Impact;

use super::endpoint;
use crate::observed::Machine;
use crate::situation::{Node, Situation};
use crate::upgrade::Component;

/// With fewer than three control planes etcd loses its quorum, and an endpoint that is this node's own address has no
/// other server behind it. A VIP moves to another node as this one shuts down.
pub(crate) fn during_reboot(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    node.is_control_plane() && (situation.control_planes().count() < 3 || is_the_endpoint(situation, node))
}

/// A VIP stays where it is while the API server behind it restarts.
fn during_api_server_restart(situation: &Situation<'_>, node: &Node<'_>, machine: &Machine) -> bool {
    if !node.is_control_plane() {
        return false;
    }
    let mut held = endpoint::addresses(situation, node);
    held.extend(machine.hardware.nics.iter().flat_map(|nic| &nic.addresses).copied().map(Host::Ip));
    is_alone(situation) || loses_endpoint(situation, node, &held)
}

/// A node gives up the VIP while its kubelet restarts, which matters only if no other can take it.
fn during_kubelet_restart(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    node.is_control_plane() && is_alone(situation)
}

pub(super) fn during_live_change(
    situation: &Situation<'_>,
    node: &Node<'_>,
    machine: &Machine,
    impact: &Impact,
) -> bool {
    // The version of the scheduler's config is in an annotation of the API server's pod.
    let restarts_api_server = ["kube-apiserver", "kube-scheduler"].iter().any(|pod| impact.restarts.contains(pod));
    (restarts_api_server && during_api_server_restart(situation, node, machine))
        || (impact.restarts.contains("kubelet") && during_kubelet_restart(situation, node))
}

pub(super) fn during_upgrade_of(
    situation: &Situation<'_>,
    node: &Node<'_>,
    machine: &Machine,
    component: Component,
) -> bool {
    match component {
        Component::ApiServer | Component::Scheduler => during_api_server_restart(situation, node, machine),
        Component::Kubelet => during_kubelet_restart(situation, node),
        Component::ControllerManager | Component::Proxy => false,
    }
}

fn is_alone(situation: &Situation<'_>) -> bool {
    situation.control_planes().count() == 1
}

fn is_the_endpoint(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    loses_endpoint(situation, node, &endpoint::addresses(situation, node))
}

fn loses_endpoint(situation: &Situation<'_>, node: &Node<'_>, lost: &[Host]) -> bool {
    let others = situation.control_planes().filter(|other| other.spec.name != node.spec.name);
    endpoint::depends_on(situation, &situation.desired.cluster().kubernetes.endpoint.host, lost, others)
}

/// Whether the endpoint leads to this node, and to none that is still on after the shutdown.
pub(super) fn after_shutdown(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    let staying = situation.control_planes().filter(|other| !other.selected && other.member().is_some());
    let host = &situation.desired.cluster().kubernetes.endpoint.host;
    endpoint::depends_on(situation, host, &endpoint::addresses(situation, node), staying)
}
