//! `ichor reboot`: a rolling reboot of the selected nodes, and no other change.
//!
//! Until the run finishes, the record keeps the boot ID of each node that was told to reboot, so that the same command
//! can resume after being killed.

use super::bootstrap::BootstrapState;
use super::state::is_node_change;
use super::{lock, ready, roll};
use crate::decision::{Decision, Verdict};
use crate::locate::Found;
use crate::rules::{REBOOT_RESUMED, STEP_FAILED};
use crate::situation::{Node, Situation};

pub(crate) fn decide(situation: &Situation<'_>, decision: &mut Decision) {
    super::refuse_conflicts(situation, decision);
    super::maintenance::remark(situation, decision);
    for node in situation.selected().filter(|node| matches!(node.found, Found::Blank(_))) {
        let finding = STEP_FAILED.finding(format!("could not reboot {}: it is in maintenance mode", node.spec.name));
        decision.refusals.push(finding.help("set it up with `ichor up`, or leave it out with `--node` or `--pool`"));
    }
    let earlier = situation.selected().filter(|node| node.latest(is_node_change).is_none() && is_done(situation, node));
    let earlier: Vec<&str> = earlier.map(|node| node.spec.name.as_str()).collect();
    if !earlier.is_empty() {
        let finding = REBOOT_RESUMED.finding(format!("an interrupted run has already rebooted {}", earlier.join(", ")));
        decision.findings.push(
            finding.help("this run reboots the rest; to reboot all of them, run the command once more afterwards"),
        );
    }
    let _ = roll::decide(situation, roll::Pace::default(), decision);
    ready::decide(situation, &BootstrapState::judge(situation), decision);
    lock::decide(situation, decision);
    if decision.verdict(situation.progress, situation.now) == Verdict::Done {
        decision.record.reboots = None;
    }
}

/// Whether the node is in a later boot than the one in which it was told to reboot.
pub(super) fn is_done(situation: &Situation<'_>, node: &Node<'_>) -> bool {
    let told_in = situation.record.reboots.as_ref().and_then(|reboots| reboots.told_in.get(node.spec.name.as_str()));
    told_in.zip(node.member()).is_some_and(|(boot_id, member)| *boot_id != member.boot_id)
}
