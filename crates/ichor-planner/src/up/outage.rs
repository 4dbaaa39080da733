//! Which steps make the Kubernetes API unavailable, so that the plan can say so.

use ichor_spec::Host;
use ichor_talos_config::Impact;

use super::endpoint;
use crate::locate::Found;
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
    let held: Vec<Host> = machine.hardware.nics.iter().flat_map(|nic| &nic.addresses).map(|it| Host::Ip(*it)).collect();
    let holds_endpoint = situation.observed.leads_only_to(&situation.desired.cluster().kubernetes.endpoint.host, &held);
    node.is_control_plane() && (is_alone(situation) || is_the_endpoint(situation, node) || holds_endpoint)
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

pub(super) fn is_the_endpoint(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    let mut own = vec![node.spec.address.clone()];
    if let Found::Member(machine, member) = node.found {
        own.extend(endpoint::own_addresses(situation, machine, member));
    }
    situation.observed.leads_only_to(&situation.desired.cluster().kubernetes.endpoint.host, &own)
}
