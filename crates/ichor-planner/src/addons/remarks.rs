//! Warnings to show before an add-on changes a running cluster.

use ichor_spec::Addon;
use ichor_talos_config::{Cni, Minor, Version};

use super::AddonAction;
use crate::decision::Decision;
use crate::rules::{CILIUM_MINOR_SKIPPED, FLANNEL_REMAINS};
use crate::situation::{Node, Situation};
use crate::step::Step;

pub(super) fn replaced_flannel(situation: &Situation<'_>, decision: &mut Decision) {
    let Some(addon) = situation.desired.cluster().addons.iter().find(|addon| addon.is_cni) else { return };
    let mut members = situation.control_planes().filter_map(Node::member);
    if members.any(|it| it.has_etcd_data == Some(true) && it.config.cni().value == Cni::Flannel) {
        let finding =
            FLANNEL_REMAINS.finding(format!("running pods keep Flannel's network after {} replaces it", addon.name));
        decision.findings.push(finding.at(addon.span.clone(), "").help("afterwards, run `ichor reboot`"));
    }
}

pub(super) fn skipped_minor(addon: &Addon, step: &Step, decision: &mut Decision) {
    let Some(AddonAction::Release { chart, version: Some(to), from: Some(from), .. }) = step.addon_action() else {
        return;
    };
    let (Ok(to), Ok(from)) = (to.parse::<Version>(), from.parse::<Version>()) else { return };
    let between = (0..100).map(Minor::v1).find(|minor| from.minor() < *minor && *minor < to.minor());
    if let Some(between) = between.filter(|_| chart.release == "cilium") {
        let finding = CILIUM_MINOR_SKIPPED.finding(format!("Cilium would be upgraded directly from {from} to {to}"));
        decision.findings.push(finding.at(addon.span.clone(), "").help(format!("upgrade to {between} first")));
    }
}
