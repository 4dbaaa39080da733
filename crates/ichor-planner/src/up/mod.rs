//! Making the cluster match the spec. Each part decides for the nodes that the ones before it left alone.

mod backup;
pub(crate) mod bootstrap;
mod configure;
mod drain;
mod endpoint;
mod kubernetes;
pub(crate) mod listed;
mod lock;
pub(crate) mod maintenance;
mod manifests;
mod members;
mod orphans;
pub(crate) mod outage;
mod peers;
mod prune;
mod pulls;
mod ready;
pub(crate) mod reboot;
mod rebuild;
pub(crate) mod replace;
pub(crate) mod restore;
mod roll;
pub(crate) mod rotate;
pub(crate) mod shutdown;
pub(crate) mod skew;
mod state;
mod survivors;
pub(crate) mod system_pods;
mod talos;
pub(crate) mod teardown;
mod turn;
pub(crate) mod wiped;

pub use listed::is_same_host;
pub(crate) use listed::{kube_node, kube_node_by_spec, other_etcd_member_named_as};
pub use orphans::unwatched_addresses;
pub(crate) use replace::superseded;
pub(crate) use state::CONTROLLERS_REACT;

use crate::decision::{Decision, Phase};
use crate::locate::Found;
use crate::machines;
use crate::situation::{Node, Situation};

pub(crate) fn decide(situation: &Situation<'_>, decision: &mut Decision) {
    if let Some(controllers) = situation.observed.controllers() {
        controllers.up(situation, decision);
        return system_pods::decide(situation, decision);
    }
    refuse_conflicts(situation, decision);
    decision.refusals.extend(endpoint::refuse_vip_removal(situation));
    maintenance::remark(situation, decision);
    replace::remark(situation, decision);
    let bootstrap_state = bootstrap::BootstrapState::judge(situation);

    // New nodes come first, all at once, since they may be what lets others be removed or changed.
    if machines::up::decide(situation, &bootstrap_state, decision) == Phase::Pending {
        return;
    }
    configure::decide(situation, &bootstrap_state, decision);

    // Versions are checked and images pulled before any node is touched, so that no upgrade stops halfway.
    kubernetes::check_versions(situation, decision);
    let is_talos_postponed = talos::check_versions(situation, decision);
    let pulls = pulls::decide(situation, decision);

    // Nodes are removed before the rest is changed, so that none is upgraded only to be wiped.
    let pruning = prune::decide(situation, decision);
    let rebuilding = rebuild::decide(situation, decision);
    let upgrades_wait = is_talos_postponed || pulls == pulls::Pulls::AfterConfig;
    let pace = roll::Pace {
        upgrades_wait,
        pulls,
        is_pruning: pruning == Phase::Pending,
        is_rebuilding: rebuilding == Phase::Pending,
        rotation: None,
    };
    let rollout = roll::decide(situation, pace, decision);
    let are_nodes_settled = pruning == Phase::Done && rebuilding == Phase::Done && rollout == Phase::Done;
    if are_nodes_settled {
        kubernetes::decide(situation, pulls, decision);
    }

    // Each of these waits for the steps above, which may restart what it relies on.
    bootstrap::decide(situation, &bootstrap_state, decision);
    // This one needs only the Kubernetes API, and waits for no step.
    rotate::restored::resume(situation, decision);
    crate::addons::decide(situation, decision);
    if are_nodes_settled {
        manifests::decide(situation, decision);
    }

    // The rest looks at what has been decided so far.
    ready::decide(situation, &bootstrap_state, decision);
    machines::restart::decide_for_unreachable(situation, decision);
    machines::up::verify(situation, decision);
    wiped::confirm_pruned(situation, decision);
    lock::decide(situation, decision);
    system_pods::decide(situation, decision);
}

pub(crate) fn back_up(situation: &Situation<'_>, decision: &mut Decision) {
    let _ = backup::take(situation, decision);
}

fn refuse_conflicts(situation: &Situation<'_>, decision: &mut Decision) {
    for node in situation.selected() {
        if let Found::Conflict(finding) = &node.found {
            decision.refusals.push(finding.clone());
        }
    }
}

/// Whether the node is busy, or the decision already has a step, a wait or an error for it.
fn is_decided(decision: &Decision, node: &Node<'_>) -> bool {
    matches!(node.found, Found::Busy(_)) || decision.concerns(&node.subject())
}
