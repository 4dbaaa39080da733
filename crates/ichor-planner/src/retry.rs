//! Starting a step, and whether one that was tried before is tried again.

use std::time::Duration;

use ichor_talos_config::Config;
use ichor_yaml::Diagnostic;

use crate::Intent;
use crate::decision::Decision;
use crate::progress::{Attempt, Outcome};
use crate::rules::{ADDON_FAILED, DRAIN_TIMED_OUT, GATE_CLOSED, PROVIDER_FAILED, STEP_FAILED};
use crate::situation::Situation;
use crate::step::{Action, ActionKind, Step};
use crate::wait::{Wait, WaitReason};

pub(crate) const NO_EFFECT: &str = "it had no effect";

/// The pause between two tries doubles, from `first_pause` up to `longest_pause`.
struct Policy {
    first_pause: Duration,
    longest_pause: Duration,
    /// Added after a lost reply, so that the effect of a request that did arrive has time to show.
    after_lost_reply: Duration,
    limit: Limit,
}

enum Limit {
    Attempts(u32),
    /// Counted from the end of the first attempt. `--timeout` replaces it.
    Time(Duration),
}

const REQUEST: Policy = Policy {
    first_pause: Duration::from_millis(250),
    longest_pause: Duration::from_secs(32),
    after_lost_reply: Duration::from_secs(3),
    limit: Limit::Attempts(8),
};

const POLL: Policy = Policy { longest_pause: Duration::from_secs(10), after_lost_reply: Duration::ZERO, ..REQUEST };

fn policy(kind: ActionKind) -> Policy {
    let minutes = |count: u64| Limit::Time(Duration::from_secs(60 * count));
    match kind {
        // A provider's failures are seldom transient, but an interrupted run may still be finishing its last command.
        ActionKind::Provide(_) => Policy { limit: Limit::Attempts(3), ..REQUEST },
        ActionKind::Drain => Policy { limit: minutes(10), ..POLL },
        // A check fails until the nodes have acted on their new configs.
        ActionKind::Rotation(_) => Policy { longest_pause: Duration::from_secs(4), limit: minutes(5), ..POLL },
        // Replicated storage may take long to resync after a node was down.
        ActionKind::Gates => Policy { limit: minutes(30), ..POLL },
        // A new cluster may not be ready for an add-on yet, as when a webhook's pod is still starting.
        ActionKind::Addon(_) => Policy { first_pause: Duration::from_secs(1), limit: minutes(10), ..POLL },
        _ => REQUEST,
    }
}

pub(crate) enum Retry {
    Now,
    Later(Wait),
    Never(Diagnostic),
}

/// Adds the step to the decision, or else a wait or an error that says why it cannot start.
pub fn offer(situation: &Situation<'_>, step: Step, decision: &mut Decision) {
    if matches!(step.action, Action::Provide(_))
        && let Some(last) = situation.progress.last(&step.subject)
    {
        if last.end.is_none() {
            return;
        }
        // The operation was chosen from the inventory, which may not show the last step yet.
        if let Some(awaited) = situation.awaited_inventory(last) {
            return decision.waits.push(situation.wait_for(&step.subject, awaited));
        }
    }
    match of(situation, &step) {
        Retry::Now => decision.steps.push(step),
        Retry::Later(wait) => decision.waits.push(wait.holding(step)),
        Retry::Never(finding) => decision.findings.push(finding),
    }
}

/// Applies the retry policy if the subject's last step was of the same kind.
pub(crate) fn of(situation: &Situation<'_>, step: &Step) -> Retry {
    match situation.progress.last(&step.subject) {
        Some(last) if last.step.action.kind() == step.action.kind() => after(situation, last),
        _ => Retry::Now,
    }
}

/// Whether a step that is still needed after this attempt is tried again.
pub(crate) fn after(situation: &Situation<'_>, last: &Attempt) -> Retry {
    let give_up = |reason: &str| Retry::Never(failure(situation, last, reason));
    let Some((ended_at, outcome)) = &last.end else { return give_up("it is still in progress") };
    let mut policy = policy(last.step.action.kind());
    let mut pause = policy.first_pause.saturating_mul(2u32.saturating_pow(last.count - 1)).min(policy.longest_pause);
    let reason = match outcome {
        Outcome::Failed(reason) => return give_up(reason),
        Outcome::Retryable(reason) => reason,
        Outcome::Unknown(reason) => {
            pause += policy.after_lost_reply;
            reason
        }
        Outcome::Done => {
            // Waiting longer does not help a step that succeeds and changes nothing.
            if matches!(policy.limit, Limit::Time(_)) {
                policy.limit = REQUEST.limit;
            }
            NO_EFFECT
        }
    };
    match policy.limit {
        Limit::Attempts(most) if last.count >= most => return give_up(&format!("{reason} ({most} attempts)")),
        Limit::Time(limit) if *ended_at >= last.since.saturating_add(situation.request.timeout.unwrap_or(limit)) => {
            return give_up(reason);
        }
        Limit::Attempts(_) | Limit::Time(_) => {}
    }
    if situation.now >= *ended_at + pause {
        return Retry::Now;
    }
    let awaited = match last.step.action {
        Action::Drain { .. } if !last.is_done() => WaitReason::Eviction(reason.to_owned()),
        Action::Gates(_) if !last.is_done() => WaitReason::Gate(reason.to_owned()),
        _ => WaitReason::Retry(reason.to_owned()),
    };
    Retry::Later(situation.wait_for(&last.step.subject, awaited))
}

/// The finding for a step that is not tried again.
pub(crate) fn failure(situation: &Situation<'_>, last: &Attempt, reason: &str) -> Diagnostic {
    let Step { subject, action, .. } = &last.step;
    let cluster = situation.desired.cluster();
    let node = subject.node().and_then(|name| cluster.node(name.as_str()));
    let mut span = node.and_then(|node| node.span.clone());
    let step_failed = || STEP_FAILED.finding(format!("the step {} failed for {subject}: {reason}", action.name()));
    let finding = match action {
        Action::Provide(_) => {
            span = None;
            PROVIDER_FAILED
                .finding(format!("{subject}: could not {action}: {reason}"))
                .help("fix the cause and run the command again; it continues from here")
        }
        Action::Addon(_) => {
            let addon = cluster.addons.iter().find(|addon| addon.name == subject.to_string());
            span = addon.and_then(|addon| addon.span.clone());
            ADDON_FAILED
                .finding(format!("could not {} {subject}: {reason}", action.name()))
                .help("fix the cause and run the command again; it continues from this add-on")
        }
        Action::Drain { .. } if !last.is_done() => {
            DRAIN_TIMED_OUT.finding(format!("{subject} could not be drained: {reason}")).help(
                "unblock those pods, and run the command again; pass `--timeout` to wait longer, or `--no-drain` to \
                 stop them without evicting them",
            )
        }
        Action::Gates(_) if !last.is_done() => {
            GATE_CLOSED.finding(format!("a gate is blocking {subject}: {reason}")).help(
                "wait for the gate to pass, or correct it, and run the command again; pass `--timeout` to wait longer",
            )
        }
        Action::Rotation { .. } | Action::RestartRestoredPods => STEP_FAILED
            .finding(format!("could not {action}: {reason}"))
            .help("fix the cause and run the same command again; it continues from here"),
        Action::Keep { config } if config.firewall().is_some() => step_failed().help(if_cut_off(config)),
        Action::CopyDatabase { .. } => step_failed().help("the node was not wiped; run the command again"),
        Action::Backup(_) if situation.request.intent == Intent::Up => {
            step_failed().help("fix the cause and run the command again; or skip the backup with `up --no-backup`")
        }
        Action::Backup(_) => step_failed().help("fix the cause and run the command again"),
        _ => step_failed().help("fix what the node reports and run the command again; its console shows more"),
    };
    finding.at(span, "").object(subject.to_string())
}

/// Help for a config that a node did not keep.
pub(crate) fn if_cut_off(config: &Config) -> &'static str {
    match config.firewall() {
        Some(_) => {
            "if the firewall locked ichor out, the node rolls it back; add the address that the node sees this machine \
             connect from to `network.firewall.allow`, or to your own rule for port 50000"
        }
        None => "`ichor plan` shows the change; if it touches the network, it probably cut the node off",
    }
}
