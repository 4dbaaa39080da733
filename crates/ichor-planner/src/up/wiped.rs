//! Verifying that a reset has wiped a node. A node that loses power just after it accepts its reset keeps its keys.

use std::time::Duration;

use crate::decision::Decision;
use crate::observed::Machine;
use crate::progress::Attempt;
use crate::rules::NOT_WIPED;
use crate::situation::Situation;
use crate::step::Action;
use crate::wait::WaitReason;

/// How long a pruned node is looked for. It is short, because DHCP may well give the node another address.
const REBOOT: Duration = Duration::from_secs(120);

/// Whether the machine that this reset went to has answered in maintenance mode since, at any address.
pub(crate) fn is_seen_blank(situation: &Situation<'_>, reset: &Attempt) -> bool {
    let (Some(target), Some(ended)) = (&reset.step.target, reset.ended_at()) else { return false };
    let is_it = |machine: &Machine| machine.hardware.identity.is_same_machine(&target.machine);
    situation.observed.machines().any(|machine| machine.member.is_none() && machine.at >= ended && is_it(machine))
}

/// Waits for each pruned node to appear in maintenance mode, and warns of those that do not. Other steps continue.
pub(super) fn confirm_pruned(situation: &Situation<'_>, decision: &mut Decision) {
    for history in situation.progress.histories() {
        let Some(reset) = history.iter().rfind(|attempt| matches!(attempt.step.action, Action::Reset)) else {
            continue;
        };
        let (Some(target), Some(ended)) = (&reset.step.target, reset.ended_at()) else { continue };
        let subject = &reset.step.subject;
        let is_in_spec = situation.nodes.iter().any(|node| node.subject() == *subject);
        if is_in_spec || !reset.may_have_happened() || is_seen_blank(situation, reset) || decision.concerns(subject) {
            continue;
        }
        let mut wait = situation.wait_from(ended, REBOOT, None, WaitReason::Maintenance(target.address.clone()));
        wait.subject = subject.clone();
        if !wait.is_overdue(situation.now) {
            decision.waits.push(wait);
            continue;
        }
        let message =
            format!("{subject} was told to reset, but was not seen in maintenance mode at {}", target.address);
        decision.findings.push(NOT_WIPED.finding(message).object(subject.to_string()).help(
            "look for it with `ichor discover SUBNET`; if it is not in maintenance mode, it may still hold the \
             cluster's keys",
        ));
    }
}
