//! Upgrading Kubernetes in the order of `talosctl upgrade-k8s`: one image on one node at a time, then the manifests.
//!
//! Progress is read from the nodes' configs. An annotation on a Node records that the manifests are still to be
//! applied.

use std::cmp::Reverse;
use std::sync::Arc;

use ichor_talos_config::{Version, compatibility};
use ichor_yaml::Diagnostic;

use super::listed::kube_node;
use super::pulls::Pulls;
use super::{CONTROLLERS_REACT, backup, is_decided, outage, ready};
use crate::assess::{MemberAssessment, version_of};
use crate::decision::Decision;
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::{Machine, Member};
use crate::progress::Attempt;
use crate::retry;
use crate::rules::{UPGRADE_UNSUPPORTED, VERSION_DIFFERS};
use crate::situation::{Node, Situation};
use crate::step::{Action, Step};
use crate::subject::Subject;
use crate::upgrade::{Component, ComponentSkew};
use crate::wait::{Wait, WaitReason};

/// A run with `--node` or `--pool` upgrades nothing, since it would leave those nodes ahead of the rest.
pub(super) fn is_due(situation: &Situation<'_>, skew: &ComponentSkew) -> bool {
    situation.request.only.is_none()
        && benched_control_plane(situation).is_none()
        && (skew.wants > skew.runs || situation.request.allow_downgrade || !Guard::DowngradeIsAsked.holds())
}

/// No kubelet may be newer than an API server, so a control plane in maintenance postpones the upgrade.
fn benched_control_plane<'s, 'a>(situation: &'s Situation<'a>) -> Option<&'s Node<'a>> {
    situation.control_planes().find(|node| situation.request.leaves_alone(node.spec))
}

fn latest_change<'a>(node: &Node<'a>) -> Option<&'a Attempt> {
    node.latest(|action| matches!(action, Action::Component { .. }))
}

fn manifests_are_stale(situation: &Situation<'_>) -> bool {
    let changed =
        situation.nodes.iter().filter_map(latest_change).map(|it| it.ended_at().unwrap_or(situation.now)).max();
    match situation.progress.last(&Subject::Cluster).filter(|last| last.is_done()) {
        Some(synced) => changed > synced.ended_at(),
        None => {
            changed.is_some() || situation.observed.api().nodes().into_iter().flatten().any(|it| it.awaits_manifests)
        }
    }
}

/// Whether this run has begun the upgrade, or only its last part is left.
pub(super) fn is_underway(situation: &Situation<'_>) -> bool {
    situation.request.only.is_none()
        && manifests_are_stale(situation)
        && (situation.nodes.iter().any(|node| latest_change(node).is_some()) || next(situation).is_none())
}

/// Warns of versions that are left unchanged, and refuses version changes that Kubernetes does not allow.
pub(super) fn check_versions(situation: &Situation<'_>, decision: &mut Decision) {
    let component_skews: Vec<Arc<ComponentSkew>> =
        situation.assessed_in_service().flat_map(|(.., assessment)| assessment.component_skews.clone()).collect();
    if let Some(ComponentSkew { runs, wants, .. }) =
        component_skews.iter().find(|skew| !is_due(situation, skew)).map(|skew| &**skew)
    {
        let help = match benched_control_plane(situation) {
            Some(node) => format!(
                "Kubernetes is not upgraded while the control plane node {} has `maintenance: true`",
                node.spec.name
            ),
            None if wants < runs => {
                format!("set `version: {runs}` under `kubernetes`; or, to downgrade, pass `--allow-downgrade`")
            }
            None => "run `ichor up` without `--node` or `--pool`, which skip Kubernetes upgrades".to_owned(),
        };
        let message = format!("the cluster runs Kubernetes {runs}, but the spec says {wants}");
        decision.findings.push(VERSION_DIFFERS.finding(message).help(help));
    }
    let mut due = component_skews.iter().filter(|skew| is_due(situation, skew) && Guard::JumpIsSupported.holds());
    let refusal = due.find_map(|skew| jump(situation, skew)).filter(|finding| !situation.desired.waives(finding));
    decision.refusals.extend(refusal);
}

fn jump(situation: &Situation<'_>, ComponentSkew { runs, wants, .. }: &ComponentSkew) -> Option<Diagnostic> {
    let refusal = || UPGRADE_UNSUPPORTED.finding(format!("Kubernetes cannot go from {runs} to {wants}"));
    // An upgrade that stopped halfway can still be reverted.
    let has_stayed =
        |(.., it): (_, _, Arc<MemberAssessment>)| it.versions.iter().any(|(_, it)| it.minor() <= wants.minor());
    if wants.minor() < runs.minor() && !situation.assessed().any(has_stayed) {
        return Some(refusal().help(format!(
            "a downgrade to an earlier minor version is not supported: keep {}, or create a new cluster",
            runs.minor()
        )));
    }
    let mut between = compatibility::upgrade_steps(runs.minor(), wants.minor());
    between.pop();
    let stops: Vec<String> = between.iter().map(|minor| format!("the latest {minor}")).collect();
    let stops = Some(stops.join(", then ")).filter(|stops| !stops.is_empty())?;
    Some(
        refusal().help(format!("set `kubernetes.version` to {stops}, and then to {wants}, with `ichor up` after each")),
    )
}

/// The next image to change. A downgrade goes in the opposite order, so that no kubelet is newer than an API server.
fn next<'s, 'a>(situation: &'s Situation<'a>) -> Option<(&'s Node<'a>, &'a Machine, Arc<ComponentSkew>)> {
    let component_skews = situation.assessed_in_service().flat_map(|(node, machine, assessment)| {
        assessment.component_skews.clone().into_iter().map(move |skew| (node, machine, skew))
    });
    // A node that was unreachable during the Talos upgrade gets its new Talos first.
    let fits = |machine: &Machine, skew: &ComponentSkew| {
        let supported = machine.talos.as_ref().and_then(|it| compatibility::supports(it.minor(), skew.wants.minor()));
        supported != Some(false) || !Guard::PairsAreSupported.holds()
    };
    component_skews.filter(|(_, machine, skew)| is_due(situation, skew) && fits(machine, skew)).min_by_key(
        |(node, _, skew)| {
            let component = Some(skew.component).filter(|_| Guard::KubernetesInOrder.holds());
            let place = if skew.wants < skew.runs { Ok(Reverse(component)) } else { Err(component) };
            (place, !node.is_control_plane(), !is_broken(situation, node, skew), Reverse(skew.component))
        },
    )
}

/// Whether the component is failing, so that replacing its image may fix it.
fn is_broken(situation: &Situation<'_>, node: &Node<'_>, skew: &ComponentSkew) -> bool {
    node.member().is_some_and(|member| {
        // With no API server up, Talos has no status of the pods, or an old one.
        let is_down = skew.component == Component::ApiServer && node.api_server_is_down();
        member.runtime_up && (is_down || is_running(situation, member, skew.component, &skew.runs) == Some(false))
    })
}

/// Whether the component runs at this version, or `None` if that is unknown.
fn is_running(situation: &Situation<'_>, member: &Member, component: Component, version: &Version) -> Option<bool> {
    if component == Component::Kubelet {
        let reported: Version = kube_node(situation, member)?.kubelet_version.parse().ok()?;
        return Some(reported == *version);
    }
    let pod = member.pods.iter().find(|pod| pod.name == component.name())?;
    if pod.ready { Some(version_of(&pod.image)? == *version) } else { Some(false) }
}

/// Comes once no other change is left to make.
pub(super) fn decide(situation: &Situation<'_>, pulls: Pulls, decision: &mut Decision) {
    let is_in_flight = |step: &Step| matches!(step.action, Action::Component { .. } | Action::SyncManifests);
    if situation.request.only.is_some() || situation.progress.in_flight().any(is_in_flight) {
        return;
    }
    let (step, is_cure) = match next(situation) {
        Some((node, machine, skew)) => {
            let is_cure =
                is_broken(situation, node, &skew) && situation.nodes.iter().all(|it| latest_change(it).is_none());
            let note_on = node.member().and_then(|member| kube_node(situation, member)).map(|it| it.name.clone());
            let interrupts_api = outage::during_upgrade_of(situation, node, machine, skew.component);
            (node.step(machine, Action::Component { skew, note_on, interrupts_api }), is_cure)
        }
        None if manifests_are_stale(situation) => {
            let Some((node, machine, _)) = situation.assessed_in_service().find(|(node, ..)| node.is_control_plane())
            else {
                return;
            };
            (Step { subject: Subject::Cluster, ..node.step(machine, Action::SyncManifests) }, false)
        }
        None => return,
    };
    if let Some(wait) = pulls.hold(situation, &step) {
        return decision.waits.push(wait);
    }
    if !is_cure {
        let unsettled = situation.nodes.iter().find_map(|node| Some((node, unsettled(situation, node)?)));
        if let Some((node, wait)) = unsettled.filter(|_| Guard::ComponentSettles.holds()) {
            return decision.waits.extend((!is_decided(decision, node)).then(|| wait.holding(step)));
        }
        if let Some(awaited) = ready::awaited_api(situation.observed.api()) {
            return decision.waits.push(situation.wait_for(&step.subject, awaited).holding(step));
        }
    }
    match (step.subject != Subject::Cluster).then(|| backup::before(situation, &step, decision)).flatten() {
        Some(wait) => decision.waits.push(wait),
        None => retry::offer(situation, step, decision),
    }
}

/// The wait for a node that is not healthy, or does not yet run the images in its config.
fn unsettled(situation: &Situation<'_>, node: &Node<'_>) -> Option<Wait> {
    let wait = |awaited| Some(situation.wait(Some(node), awaited));
    let (machine, member) = match node.found {
        _ if situation.request.leaves_alone(node.spec) => return None,
        Found::Member(machine, member) => (machine, member),
        // A dead worker is reported, and does not block the upgrade.
        Found::Silent { .. } if !node.is_control_plane() && node.last.is_none() => return None,
        _ => return situation.wait_for_answer(node).or_else(|| wait(WaitReason::FreshObservation)),
    };
    if let Some(awaited) = node.missing_evidence(member) {
        return wait(awaited);
    }
    let changed = latest_change(node).and_then(|it| match &it.step.action {
        Action::Component { skew, .. } => Some((skew.component, it.ended_at()?)),
        _ => None,
    });
    let versions = &situation.desired.assess_member(node.spec, machine, member).versions;
    for (component, version) in versions.iter().filter(|(component, _)| *component != Component::Proxy) {
        let is_recent = changed.is_some_and(|(it, at)| it == *component && machine.at < at + CONTROLLERS_REACT);
        if !is_running(situation, member, *component, version).unwrap_or(!is_recent) {
            return wait(WaitReason::ComponentVersion(*component, version.clone()));
        }
    }
    match kube_node(situation, member) {
        None if situation.observed.api().nodes().is_some() => wait(WaitReason::Registration),
        Some(listed) if listed.is_from_earlier_boot(member) && !situation.observed.is_predicted() => {
            wait(WaitReason::Registration)
        }
        Some(listed) if !listed.ready && ready::can_be_ready(situation) => {
            wait(WaitReason::Ready(listed.reason.clone()))
        }
        _ => None,
    }
}
