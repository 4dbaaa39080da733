//! Making the cluster match the spec. Each part decides for the nodes that the ones before it left alone.

mod backup;
mod bootstrap;
mod configure;
mod drain;
mod kubernetes;
mod lifecycle;
mod listed;
mod lock;
mod manifests;
mod members;
mod outage;
mod peers;
mod prune;
mod pulls;
mod ready;
pub(crate) mod reboot;
mod replace;
mod restart;
pub(crate) mod restore;
mod roll;
mod standing;
mod strays;
mod survivors;
pub(crate) mod system_pods;
mod talos;
pub(crate) mod teardown;
mod turn;
pub(crate) mod wiped;

pub(crate) use lifecycle::{may_create, restart_unreachable};
pub use listed::is_same_host;
pub(crate) use listed::{kube_node, kube_node_by_spec, other_etcd_member_named_as};
pub(crate) use replace::{clears_way, superseded};
pub(crate) use standing::CONTROLLERS_REACT;
pub(crate) use strays::Leftover;
pub use strays::unwatched_addresses;

use crate::decision::Decision;
use crate::kubevirt;
use crate::libvirt::Site;
use crate::locate::Found;
use crate::situation::{Node, Situation};

pub(crate) fn decide(situation: &Situation<'_>, decision: &mut Decision) {
    if let Some(site) = crate::capi::Site::of(situation) {
        site.up(decision);
        return system_pods::decide(situation, decision);
    }
    refuse_strangers(situation, decision);
    let founding = bootstrap::Founding::judge(situation);
    let Some(leftovers) = provide(situation, &founding, decision) else { return };
    configure::decide(situation, &founding, decision);
    kubernetes::survey(situation, decision);
    let is_kubernetes_first = talos::survey(situation, decision);
    let pulls = pulls::decide(situation, decision);
    let pace = roll::Pace {
        upgrades_wait: is_kubernetes_first || pulls == pulls::Pulls::AfterConfig,
        pulls,
        is_pruning: prune::decide(situation, &leftovers, decision),
    };
    let is_rolled = roll::decide(situation, pace, decision) && !pace.is_pruning;
    if is_rolled {
        kubernetes::decide(situation, pulls, decision);
    }
    bootstrap::decide(situation, &founding, decision);
    crate::addons::decide(situation, decision);
    if is_rolled {
        manifests::decide(situation, decision);
    }
    ready::decide(situation, &founding, decision);
    Site::of(situation).iter().for_each(|site| site.resize(decision));
    kubevirt::Site::of(situation).iter().for_each(|site| site.restart(decision));
    wiped::confirm_pruned(situation, decision);
    lock::decide(situation, decision);
    system_pods::decide(situation, decision);
}

/// Has the provider get a machine running for each node. Gives the machines that it has beyond those, or `None` while
/// no config can be rendered.
fn provide(
    situation: &Situation<'_>,
    founding: &bootstrap::Founding,
    decision: &mut Decision,
) -> Option<Vec<Leftover>> {
    let was_founded = *founding != bootstrap::Founding::NoSign;
    if let Some(site) = kubevirt::Site::of(situation) {
        return site.provide(was_founded, decision).then(|| site.leftovers());
    }
    let Some(site) = Site::of(situation) else { return Some(Vec::new()) };
    site.provide(was_founded, decision);
    Some(site.leftovers())
}

pub(crate) fn back_up(situation: &Situation<'_>, decision: &mut Decision) {
    backup::take(situation, decision);
}

fn refuse_strangers(situation: &Situation<'_>, decision: &mut Decision) {
    for node in situation.selected() {
        if let Found::Stranger(finding) = &node.found {
            decision.refusals.push(finding.clone());
        }
    }
}

/// Whether the decision already has something to say of this node.
fn is_decided(decision: &Decision, node: &Node<'_>) -> bool {
    matches!(node.found, Found::Busy(_)) || decision.concerns(&node.subject())
}
