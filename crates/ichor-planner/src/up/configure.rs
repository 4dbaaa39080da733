//! Giving blank machines their first config, all at once.

use std::time::Duration;

use ichor_yaml::Diagnostic;

use super::bootstrap::BootstrapState;
use super::listed::{is_membership_known, known_to};
use crate::decision::{Decision, Phase};
use crate::guard::Guard;
use crate::locate::{Found, pins_match};
use crate::observed::Machine;
use crate::progress::Attempt;
use crate::retry::{self, Retry};
use crate::rules::{BACK_IN_MAINTENANCE, MACHINE_CHANGED, MEMBER_IS_BLANK};
use crate::situation::{Node, Situation};
use crate::step::Action;
use crate::wait::{Blocker, Wait, WaitReason};

/// How long maintenance mode may go on answering after it has accepted a config.
const LINGERING: Duration = Duration::from_secs(45);

pub(super) fn decide(situation: &Situation<'_>, bootstrap_state: &BootstrapState, decision: &mut Decision) {
    let running = situation.control_planes().find_map(Node::member).map(|member| &member.config);
    for node in situation.selected() {
        let Found::Blank(machine) = node.found else { continue };
        // Its VM is still to be changed.
        if situation.machines.is_some() && decision.concerns(&node.subject()) {
            continue;
        }
        if let Some(finding) = other_machine(situation, node, machine) {
            decision.add_finding(finding);
            continue;
        }
        // This comes before the checks, which could fail because the node's own install has already begun.
        if first_config(node).is_some_and(Attempt::is_done) {
            linger(situation, node, machine, decision);
            continue;
        }
        let assessment = situation.desired.assess_blank(node.spec, machine, running);
        assessment.findings.iter().cloned().for_each(|finding| decision.add_finding(finding));
        if situation.request.is_unattended {
            decision.refusals.extend(assessment.if_unattended.iter().cloned());
        }
        if super::rebuild::delete_old_node(situation, node, machine, decision) == Phase::Pending {
            continue;
        }
        if super::replace::remove_old(situation, node, None, decision) == Phase::Pending {
            continue;
        }
        let action = Action::Configure {
            config: super::skew::first_config(situation, assessment.config.clone()),
            erase: assessment.erase.clone(),
            fingerprint: node.spec.fingerprint.clone(),
        };
        let step = node.step(machine, action);
        match (await_membership(situation, bootstrap_state, node), retry::of(situation, &step)) {
            (Err(refusal), _) => decision.add_finding(refusal),
            (_, Retry::Never(finding)) => decision.findings.push(finding),
            (Ok(Some(wait)), _) | (_, Retry::Later(wait)) => decision.waits.push(wait.holding(step)),
            (Ok(None), Retry::Now) => decision.steps.push(step),
        }
    }
}

/// The node's last step, if that was to configure it.
fn first_config<'a>(node: &Node<'a>) -> Option<&'a Attempt> {
    node.last.filter(|last| matches!(last.step.action, Action::Configure { .. }))
}

/// While a node installs or reboots, DHCP may hand its boot address to another blank machine.
fn other_machine(situation: &Situation<'_>, node: &Node<'_>, machine: &Machine) -> Option<Diagnostic> {
    let name = &node.spec.name;
    let earlier = situation.record.machines.get(name.as_str()).filter(|_| Guard::SameMachine.holds())?;
    let is_vouched_for = (situation.request.replaces(node.spec) && first_config(node).is_none())
        || pins_match(node.spec, machine) == Some(true);
    (!is_vouched_for && !earlier.is_same_machine(&machine.hardware.identity)).then(|| {
        MACHINE_CHANGED
            .finding(format!(
                "{name} was the machine with {earlier}, but the machine in maintenance mode at {} has {}",
                machine.address, machine.hardware.identity
            ))
            .at(node.spec.span.clone(), "")
            .object(name.as_str())
            .help(format!("to replace it with this machine, run `ichor up --replace {name}`"))
    })
}

/// Waits for a node to leave maintenance mode after its config. The config is not resent, as that would fix nothing.
fn linger(situation: &Situation<'_>, node: &Node<'_>, machine: &Machine, decision: &mut Decision) {
    let blank_since = situation.observed.probe_result(&machine.address).map(|probe_result| probe_result.since);
    let since = blank_since.max(node.last.and_then(|last| last.ended_at())).unwrap_or_default();
    if machine.at < since + LINGERING {
        let time_limit = WaitReason::LeavingMaintenance.time_limit();
        return decision.waits.push(situation.wait_from(since, time_limit, Some(node), WaitReason::LeavingMaintenance));
    }
    decision.findings.push(
        BACK_IN_MAINTENANCE
            .finding(format!("{} accepted its config, but is in maintenance mode again", node.spec.name))
            .at(node.spec.span.clone(), "")
            .object(node.spec.name.as_str())
            .help("read its console for the installer's error, and make it boot from its disk before the ISO"),
    );
}

/// A member in maintenance mode may only have booted the wrong medium, so setting it up again needs `--replace`.
fn await_membership(
    situation: &Situation<'_>,
    bootstrap_state: &BootstrapState,
    node: &Node<'_>,
) -> Result<Option<Wait>, Diagnostic> {
    let name = &node.spec.name;
    if situation.request.replaces(node.spec) || !Guard::ReplaceIsAsked.holds() {
        return Ok(None);
    }
    if let Some(witness) = known_to(situation, node) {
        return Err(MEMBER_IS_BLANK
            .finding(format!("{name} is in maintenance mode, but {witness} still lists it as a member"))
            .at(node.spec.span.clone(), "")
            .object(name.as_str())
            .help(format!(
                "if it only booted the wrong medium, boot it from its disk; to erase it and set it up again, run \
                 `ichor up --replace {name}`"
            )));
    }
    let is_known = match bootstrap_state {
        BootstrapState::NotSeen => {
            let was_blank = |other: &Node<'_>| first_config(other).is_some() || matches!(other.found, Found::Blank(_));
            let is_empty =
                |other: &Node<'_>| other.member().is_some_and(|it| it.runtime_up && it.has_etcd_data.is_some());
            let is_asked_for = situation.request.only.is_some() || situation.request.bootstrap.is_some();
            // A control plane that answers will soon report whether it has data, so only the others can be skipped.
            let is_excused = |other: &Node<'_>| is_asked_for && other.member().is_none() && other.last.is_none();
            let unheard = situation.control_planes().find(|it| !was_blank(it) && !is_empty(it) && !is_excused(it));
            match unheard.filter(|_| Guard::MembershipIsKnown.holds()) {
                None => true,
                Some(other) => {
                    let reason = Blocker::EtcdDataUnknown(other.name());
                    let wait = situation.wait(Some(node), WaitReason::Turn(reason));
                    return Ok(Some(if other.selected { wait.behind_others() } else { wait }));
                }
            }
        }
        _ => is_membership_known(situation, node) || !Guard::MembershipIsKnown.holds(),
    };
    Ok((!is_known).then(|| situation.wait(Some(node), WaitReason::Membership)))
}
