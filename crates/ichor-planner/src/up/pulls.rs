//! Pulling the images of an upgrade on all nodes at once, before the first node is touched.
//!
//! That way a failed pull cannot stop an upgrade halfway, and no drained node waits for a download.

use ichor_talos_config::Change;

use super::{kubernetes, skew, talos};
use crate::assess::MemberAssessment;
use crate::decision::Decision;
use crate::guard::Guard;
use crate::retry;
use crate::situation::{Node, Situation};
use crate::step::{Action, Step};
use crate::subject::Subject;
use crate::upgrade::{Component, Image, ImageUse};
use crate::wait::{Blocker, Wait, WaitReason};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Pulls {
    #[default]
    Done,
    /// A config change, such as a new registry mirror, may be needed for the pulls. It is applied to all nodes first.
    AfterConfig,
    Underway,
}

impl Pulls {
    /// The wait of a step that belongs to an upgrade, if it may not start yet.
    pub(super) fn hold(self, situation: &Situation<'_>, step: &Step) -> Option<Wait> {
        let awaited = WaitReason::Turn(Blocker::ImagePulls);
        (self != Self::Done).then(|| situation.wait_for(&step.subject, awaited).behind_others().holding(step.clone()))
    }
}

pub(super) fn decide(situation: &Situation<'_>, decision: &mut Decision) -> Pulls {
    if !Guard::ImagesComeFirst.holds() {
        return Pulls::Done;
    }
    let last_pull = |node: &Node<'_>| situation.progress.last(&Subject::Images(node.spec.name.clone()));
    let has_pulled = |node: &Node<'_>| last_pull(node).is_some_and(|last| last.is_done());
    let proxy = new_proxy_image(situation);
    let mut steps = Vec::new();
    let mut is_after_config = false;
    for (node, machine, assessment) in
        situation.assessed_in_service().filter(|(node, ..)| node.selected && !has_pulled(node))
    {
        let images = images_of(situation, node, &assessment, proxy.as_ref());
        if images.is_empty() || !node.member().is_some_and(|member| member.runtime_up) {
            continue;
        }
        is_after_config |=
            assessment.changes.iter().any(bears_on_pulls) && !skew::holds_config(situation, node, &assessment);
        let subject = Subject::Images(node.spec.name.clone());
        steps.push(Step { subject, ..node.step(machine, Action::Pull(images)) });
    }
    if is_after_config {
        return Pulls::AfterConfig;
    }
    // A node that is restarting for its new config has not yet reported which images it needs.
    let is_changing = |node: &Node<'_>| {
        let is_updated = node.latest(|action| matches!(action, Action::Update { .. })).is_some();
        is_updated && !has_pulled(node) && !node.member().is_some_and(|member| member.runtime_up)
    };
    let is_pulling = |node: &Node<'_>| last_pull(node).is_some_and(|last| last.end.is_none());
    let is_underway = !steps.is_empty() || situation.selected().any(|node| is_pulling(node) || is_changing(node));
    for step in steps {
        if !situation.progress.in_flight().any(|other| other.subject == step.subject) {
            retry::offer(situation, step, decision);
        }
    }
    if is_underway { Pulls::Underway } else { Pulls::Done }
}

/// Only a control plane's config names kube-proxy's image, and every node runs it.
fn new_proxy_image(situation: &Situation<'_>) -> Option<String> {
    for (_, _, assessment) in situation.assessed_in_service() {
        let skew = assessment.component_skews.iter().find(|skew| skew.component == Component::Proxy);
        if let Some(skew) =
            skew.filter(|skew| kubernetes::is_due(situation, skew) && skew.config.kube_proxy_enabled().value)
        {
            return Some(skew.image.clone());
        }
    }
    None
}

fn images_of(
    situation: &Situation<'_>,
    node: &Node<'_>,
    assessment: &MemberAssessment,
    proxy: Option<&String>,
) -> Vec<Image> {
    let mut images = Vec::new();
    if let Some(upgrade) = talos::wanted_upgrade(situation, node, assessment) {
        images.push(Image { name: upgrade.installer.clone(), used_by: ImageUse::Talos });
    }
    for skew in &assessment.component_skews {
        if skew.component != Component::Proxy && kubernetes::is_due(situation, skew) {
            images.push(Image { name: skew.image.clone(), used_by: skew.component.image_use() });
        }
    }
    images.extend(proxy.map(|name| Image { name: name.clone(), used_by: ImageUse::Pods }));
    images
}

/// Whether a pull may fail before this change and succeed after it.
fn bears_on_pulls(change: &Change) -> bool {
    const SECTIONS: [&str; 4] = ["machine.env", "machine.files", "machine.registries", "machine.time"];
    const KINDS: [&str; 6] = ["CRI", "Environment", "Image", "Registry", "StaticHost", "TrustedRoots"];
    change.touches_network()
        || match &change.document {
            Some(document) => KINDS.iter().any(|start| document.starts_with(start)),
            None => SECTIONS.iter().any(|section| change.path.starts_with(section)),
        }
}
