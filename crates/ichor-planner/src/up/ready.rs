//! Waiting for the cluster to be usable: etcd, then the API, then the nodes.

use std::time::Duration;

use ichor_spec::Delivery;
use ichor_talos_config::{Cni, VolumePhase};
use ichor_yaml::Findings;

use super::bootstrap::{self, BootstrapState};
use super::is_decided;
use super::listed::kube_node;
use crate::addons;
use crate::decision::Decision;
use crate::locate::Found;
use crate::observed::{Api, Etcd, KubeNode, Member, Stage};
use crate::progress::Attempt;
use crate::request::Intent;
use crate::rules::{NO_CNI, NODE_NOT_IN_SPEC, SECURE_BOOT_OFF, VOLUME_NOT_READY};
use crate::situation::{Node, Situation};
use crate::step::Action;
use crate::wait::{Wait, WaitReason};

/// Talos retries a failed volume this often, so just after a change or a boot the reported failure may be stale.
const VOLUMES_RETRIED: Duration = Duration::from_secs(30);

pub(super) fn decide(situation: &Situation<'_>, bootstrap_state: &BootstrapState, decision: &mut Decision) {
    let is_live = *bootstrap_state == BootstrapState::Live;
    let stays_unbootstrapped = !is_live && bootstrap::left_out(situation).is_some();
    let api = situation.observed.api();
    let awaited_api = awaited_api(api);
    for node in situation.selected() {
        let wait = match node.found {
            _ if is_decided(decision, node) => None,
            // Without a cluster, a worker's API may never open, and a control plane gets no further than this.
            Found::Member(..) if stays_unbootstrapped => None,
            _ if stays_unbootstrapped && !node.is_control_plane() && has_been_given_config(node) => None,
            Found::Member(..) if !is_live => Some(situation.wait(Some(node), WaitReason::Bootstrap).behind_others()),
            Found::Member(_, member) => await_member(situation, node, member, awaited_api.as_ref()),
            _ if !is_live && !stays_unbootstrapped && !node.is_control_plane() => {
                situation.wait_for_answer(node).map(Wait::behind_others)
            }
            _ => situation.wait_for_answer(node),
        };
        if is_live && wait.is_none() && !is_decided(decision, node) {
            let found = not_in_effect(situation, node);
            let changed = node.last.and_then(|last| last.ended_at());
            if found.is_empty() || changed.is_none_or(|at| situation.now >= at + VOLUMES_RETRIED) {
                decision.findings.extend(found);
            } else {
                decision.waits.push(situation.wait(Some(node), WaitReason::Settling));
            }
        }
        decision.waits.extend(wait);
    }
    if is_live {
        decision.waits.extend(awaited_api.map(|awaited| situation.wait(None, awaited)));
    }
    if let Some(listed) = api.nodes() {
        remark(situation, listed, decision);
    }
}

/// A step on a VM delivers its config only where the VM is created with it.
fn has_been_given_config(node: &Node<'_>) -> bool {
    let is_on_vm = |last: &Attempt| matches!(last.step.action, Action::Provide(_));
    node.last.is_some_and(|last| !is_on_vm(last) || node.spec.delivery() == Delivery::AtCreation)
}

/// What the spec asks of a node that is otherwise done, and that Talos's readiness does not cover.
fn not_in_effect(situation: &Situation<'_>, node: &Node<'_>) -> Findings {
    let mut found = Findings::new();
    let Found::Member(machine, _) = node.found else { return found };
    // A plan cannot tell whether a step will fix the problem.
    if situation.request.intent != Intent::Up || (situation.observed.is_predicted() && node.last.is_some()) {
        return found;
    }
    let name = &node.spec.name;
    for volume in machine.volumes.iter().filter(|volume| volume.phase == VolumePhase::Failed) {
        let finding = VOLUME_NOT_READY.finding(format!("Talos could not set up the volume {} on {name}", volume.id));
        found.push(finding.help("`ichor doctor` shows Talos's reason; correct the volume's config, or add its disk"));
    }
    let sets_it_up = situation.desired.cluster().provider.capabilities().sets_up_secure_boot;
    if sets_it_up && node.spec.image.secure_boot && !machine.boot.secure_boot {
        let finding = SECURE_BOOT_OFF.finding(format!("the firmware of {name} does not enforce Secure Boot"));
        found.push(finding.help(format!("shut its VM down, and run `ichor up --replace {name}`")));
    }
    let placed = found.into_iter().map(|finding| finding.at(node.spec.span.clone(), "").object(name.as_str()));
    placed.filter(|finding| !situation.desired.waives(finding)).collect()
}

pub(super) fn awaited_api(api: &Api) -> Option<WaitReason> {
    match api {
        Api::Ready(_) => None,
        Api::Silent(reason) | Api::Starting(reason) => Some(WaitReason::Api(reason.clone())),
        Api::Unknown => Some(WaitReason::Api("not tried yet".to_owned())),
    }
}

/// No Node is ready without a CNI.
pub(super) fn can_be_ready(situation: &Situation<'_>) -> bool {
    !lacks_cni(situation) && addons::has_cni(situation) != Some(false)
}

fn await_member(situation: &Situation<'_>, node: &Node<'_>, member: &Member, api: Option<&WaitReason>) -> Option<Wait> {
    let wait = |awaited| Some(situation.wait(Some(node), awaited));
    if member.stage != Stage::Running || (node.is_control_plane() && !is_voter(situation, member)) {
        return wait(unhealthy(node, member));
    }
    if let Some(api) = api {
        return wait(api.clone()).map(Wait::behind_others);
    }
    match kube_node(situation, member) {
        None => wait(WaitReason::Registration),
        Some(_) if !node.is_working() => wait(unhealthy(node, member)),
        Some(listed) if listed.is_from_earlier_boot(member) && !situation.observed.is_predicted() => {
            wait(WaitReason::Registration)
        }
        Some(listed) if !listed.ready && addons::has_cni(situation) == Some(false) => {
            wait(WaitReason::Cni).map(Wait::behind_others)
        }
        Some(listed) if !listed.ready && !lacks_cni(situation) => wait(WaitReason::Ready(listed.reason.clone())),
        Some(_) => None,
    }
}

/// Whether its etcd is healthy and lists every control plane that has data, as one side of a split cluster does not.
fn is_voter(situation: &Situation<'_>, member: &Member) -> bool {
    let with_data = situation.members().filter(|other| other.has_etcd_data == Some(true)).count();
    member.etcd == Etcd::Healthy && member.etcd_members.as_ref().is_some_and(|listed| listed.len() >= with_data)
}

/// The wait reason for a node that is not working, or whose etcd does not list every member.
pub(super) fn unhealthy(node: &Node<'_>, member: &Member) -> WaitReason {
    node.missing_evidence(member).unwrap_or(WaitReason::Etcd)
}

/// Only control planes and add-ons install a CNI, so the workers' configs are irrelevant.
fn lacks_cni(situation: &Situation<'_>) -> bool {
    addons::has_cni(situation).is_none()
        && situation.control_planes().filter_map(Node::member).any(|member| member.config.cni().value == Cni::None)
}

fn remark(situation: &Situation<'_>, listed: &[KubeNode], decision: &mut Decision) {
    if lacks_cni(situation) && listed.iter().any(|node| !node.ready) {
        let help = match situation.desired.cluster().addons.iter().find(|addon| addon.is_cni) {
            Some(_) => "run `ichor up` without `--node` or `--pool`, which skip add-ons",
            None => "add `addons: {cilium: true}`; or list another CNI under `addons`, with `cni: true`",
        };
        decision.findings.push(
            NO_CNI.finding("the cluster has no CNI, so its nodes stay NotReady until one is installed").help(help),
        );
    }
    // A Node is known to be missing from the spec only once every node in the spec has reported its name.
    let names: Option<Vec<&String>> = situation.nodes.iter().map(|node| node.member()?.node_name.as_ref()).collect();
    let Some(names) = names else { return };
    let is_left = |node: &&KubeNode| !(names.contains(&&node.name) || situation.request.prune && node.is_talos);
    for unnamed in listed.iter().filter(is_left) {
        decision.findings.push(
            NODE_NOT_IN_SPEC
                .finding(format!("the cluster has a node {} that is not in the spec", unnamed.name))
                .object(unnamed.name.as_str())
                .help(match unnamed.is_talos {
                    true => "it is left alone; add it to a pool, or remove it with `ichor up --prune`",
                    false => "it does not run Talos, and is left alone",
                }),
        );
    }
}
