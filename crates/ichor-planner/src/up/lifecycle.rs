//! When the cluster can bear a machine being made or restarted, whichever provider does it.

use ichor_yaml::Diagnostic;

use super::listed::{is_membership_known, known_to};
use super::turn;
use crate::decision::Decision;
use crate::locate::Found;
use crate::rules::MEMBER_IS_BLANK;
use crate::situation::{Node, Situation};
use crate::step::{Action, Step};
use crate::wait::{Awaited, Wait};

/// A machine that is made with its config joins by itself, so whether it was a member before is asked first.
pub(crate) fn may_create(
    situation: &Situation<'_>,
    node: &Node<'_>,
    joins_a_cluster: bool,
) -> Result<Option<Wait>, Diagnostic> {
    let name = &node.spec.name;
    if !joins_a_cluster || situation.request.replaces(node.spec) || node.last.is_some() {
        return Ok(None);
    }
    if let Some(witness) = known_to(situation, node) {
        return Err(MEMBER_IS_BLANK
            .finding(format!("the machine of {name} is gone, but {witness} knows it as a member"))
            .at(node.spec.span.clone(), "")
            .object(name.as_str())
            .help(format!("to make it anew, with an empty disk, run `ichor up --replace {name}`")));
    }
    Ok((!is_membership_known(situation, node)).then(|| situation.wait(Some(node), Awaited::Membership)))
}

/// What a restart of this node waits for, given all else that was decided. One node is down at a time.
pub(crate) fn restart_hindrance(
    situation: &Situation<'_>,
    decision: &Decision,
    node: &Node<'_>,
    step: &Step,
) -> Option<Wait> {
    let behind = |reason: String| Some(situation.wait(Some(node), Awaited::Turn(reason)).behind_others());
    if matches!(node.found, Found::Unknown) {
        return Some(situation.wait(Some(node), Awaited::News));
    }
    // Its own config is on trial, or has yet to show its effects.
    let is_updating = node.last.is_some_and(|last| last.step.action.changes_member());
    if is_updating && decision.waits.iter().any(|wait| wait.subject == step.subject) {
        return behind("its new config goes first".to_owned());
    }
    let others = || situation.nodes.iter().filter(|other| other.spec.name != node.spec.name);
    let goes_first = |other: &&Node<'_>| {
        let subject = other.subject();
        // A node that was dead before this run holds nobody up for longer than it takes to say so.
        let counts =
            |wait: &&Wait| wait.subject == subject && (other.last.is_some() || !wait.is_overdue(situation.now));
        let is_queued = |wait: &Wait| wait.held.as_ref().is_some_and(|it| matches!(it.action, Action::Provide(_)));
        let has_failed =
            |finding: &Diagnostic| finding.is_error() && finding.object_name() == Some(other.spec.name.as_str());
        matches!(other.found, Found::Busy(_))
            || decision.steps.iter().any(|other| other.subject == subject)
            || decision.findings.iter().any(has_failed)
            // Broken nodes do not wait for each other to heal: without a quorum, none would.
            || (node.is_healthy() && decision.waits.iter().filter(counts).any(|wait| !is_queued(wait)))
    };
    if let Some(other) = others().find(goes_first) {
        return behind(format!("{} goes first", other.spec.name));
    }
    // One that does not answer may still be part of the quorum.
    let peers = || others().filter(|other| node.is_control_plane() && other.is_control_plane());
    if node.member().is_none()
        && peers().any(Node::is_healthy)
        && let Some(other) = peers().find(|other| !other.is_healthy())
    {
        return Some(situation.wait(Some(node), Awaited::Turn(format!("{} is not healthy", other.spec.name))));
    }
    turn::hindrance(situation, node, step)
}
