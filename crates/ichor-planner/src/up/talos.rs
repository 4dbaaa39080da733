//! Which nodes get another Talos, by which path, and whether Kubernetes must be upgraded first.

use std::sync::Arc;

use ichor_talos_config::{Minor, compatibility};
use ichor_yaml::Diagnostic;

use super::listed::kube_node;
use super::{kubernetes, outage, skew};
use crate::assess::{MemberAssessment, TalosSkew};
use crate::decision::Decision;
use crate::guard::Guard;
use crate::observed::Member;
use crate::rules::{TALOS_MINOR_SKIPPED, UPGRADE_UNSUPPORTED, VERSION_DIFFERS};
use crate::situation::{Node, Situation};
use crate::upgrade::{Upgrade, UpgradePath};

/// Checks each node's versions against the spec. Returns whether Talos upgrades must wait, for the Kubernetes upgrade
/// or for the configs of the workers.
pub(super) fn check_versions(situation: &Situation<'_>, decision: &mut Decision) -> bool {
    let mut is_postponed = kubernetes::is_underway(situation);
    for (node, _, assessment) in situation.assessed_in_service().filter(|(node, ..)| node.selected) {
        let name = &node.spec.name;
        let about = |finding: Diagnostic| finding.at(node.spec.span.clone(), "").object(name.as_str());
        decision.findings.extend(skew::left_waiting(situation, node, &assessment).map(about));
        let Some(talos_skew) = &assessment.talos_skew else { continue };
        if !is_asked_for(situation, talos_skew) {
            let finding =
                VERSION_DIFFERS.finding(format!("{name} runs {}, and is left unchanged", talos_skew.difference));
            let help =
                format!("set `version: {}` in the spec; or, to downgrade, pass `--allow-downgrade`", talos_skew.runs);
            decision.findings.push(finding.object(name.as_str()).help(help));
            continue;
        }
        let mut found = Vec::from_iter(jump(talos_skew));
        found.extend(talos_skew.findings.iter().cloned());
        found.extend(skew::etcd_jump(situation, node, &assessment, talos_skew));
        match skew::waits_for_workers(situation, node, talos_skew) {
            Ok(waits) => is_postponed |= waits,
            Err(refusal) => found.push(refusal),
        }
        for finding in found.into_iter().map(about) {
            if !situation.desired.waives(&finding) {
                decision.add_finding(finding);
            }
        }
        let runs_on = |talos: Minor, kubernetes: Minor| compatibility::supports(talos, kubernetes) != Some(false);
        let in_the_way =
            assessment.component_skews.iter().find(|skew| !runs_on(talos_skew.wants.minor(), skew.runs.minor()));
        let Some(skew) = in_the_way.filter(|_| Guard::PairsAreSupported.holds()) else { continue };
        is_postponed = true;
        let help = if !runs_on(talos_skew.runs.minor(), skew.wants.minor()) {
            format!(
                "Talos {} does not support {} either: upgrade Talos and Kubernetes alternately, by one minor version \
                 in each run",
                talos_skew.runs, skew.wants
            )
        } else if situation.request.only.is_some() {
            "run `ichor up` without `--node` or `--pool`, so that Kubernetes is upgraded first".to_owned()
        } else if !kubernetes::is_due(situation, skew) {
            format!("keep Talos {}, which supports it", talos_skew.runs)
        } else {
            continue;
        };
        let message =
            format!("Talos {} does not support Kubernetes {}, which {name} runs", talos_skew.wants, skew.runs);
        decision.add_finding(about(UPGRADE_UNSUPPORTED.finding(message).help(help)));
    }
    is_postponed
}

fn is_asked_for(situation: &Situation<'_>, talos_skew: &TalosSkew) -> bool {
    talos_skew.wants >= talos_skew.runs || situation.request.allow_downgrade || !Guard::DowngradeIsAsked.holds()
}

fn jump(TalosSkew { runs, wants, .. }: &TalosSkew) -> Option<Diagnostic> {
    let (from, to) = (runs.minor(), wants.minor());
    let mut between = compatibility::upgrade_steps(from.min(to), from.max(to));
    between.pop();
    if to < from {
        between.reverse();
    }
    let stops: Vec<String> = between.iter().map(|minor| format!("the latest {minor}")).collect();
    let help =
        format!("set `talos.version` to {}, and then to {wants}, with `ichor up` after each", stops.join(", then "));
    if compatibility::installs_over(to).is_some_and(|over| !over.contains(&from)) && Guard::JumpIsSupported.holds() {
        return Some(UPGRADE_UNSUPPORTED.finding(format!("Talos {wants} cannot be installed over {runs}")).help(help));
    }
    let finding = TALOS_MINOR_SKIPPED.finding(format!("Talos would go directly from {runs} to {wants}"));
    (!between.is_empty()).then(|| finding.help(help))
}

/// The node's upgrade, once it has joined: until then it may still be installing.
pub(super) fn upgrade(
    situation: &Situation<'_>,
    node: &Node<'_>,
    member: &Member,
    assessment: &MemberAssessment,
) -> Option<Arc<Upgrade>> {
    let has_joined = member.has_kubelet_certificate == Some(true) || kube_node(situation, member).is_some();
    wanted_upgrade(situation, node, assessment).filter(|_| member.runtime_up && has_joined)
}

pub(super) fn wanted_upgrade(
    situation: &Situation<'_>,
    node: &Node<'_>,
    assessment: &MemberAssessment,
) -> Option<Arc<Upgrade>> {
    let talos_skew = assessment.talos_skew.as_ref().filter(|talos_skew| is_asked_for(situation, talos_skew))?;
    let listed = node.member().and_then(|member| kube_node(situation, member));
    let control_planes = node.is_control_plane().then(|| situation.control_planes().count());
    Some(Arc::new(Upgrade {
        installer: talos_skew.installer.clone(),
        from: talos_skew.runs.clone(),
        to: talos_skew.wants.clone(),
        schematic: talos_skew.schematic.clone(),
        path: match talos_skew.runs.minor() {
            runs if runs < Minor::v1(8) => UpgradePath::Preserving,
            runs if runs < Minor::v1(13) => UpgradePath::ByNode,
            _ => UpgradePath::InstallOnly,
        },
        // The pods of the only node have nowhere to go.
        skips_drain: situation.request.no_drain || situation.nodes.len() == 1,
        skips_etcd_check: control_planes == Some(2),
        interrupts_api: outage::during_reboot(situation, node),
        note_on: listed.map(|listed| listed.name.clone()),
    }))
}
