//! Whether a step that was tried before is tried again.

use std::time::Duration;

use ichor_yaml::Diagnostic;

use crate::decision::Decision;
use crate::progress::{Attempt, Outcome};
use crate::rules::{DRAIN_TIMED_OUT, GATE_CLOSED, STEP_FAILED};
use crate::situation::Situation;
use crate::step::Step;
use crate::task::Task;
use crate::wait::{Awaited, Wait};

const DRAINING: Duration = Duration::from_secs(10 * 60);
/// Storage may have much to copy after a node was away.
const GATING: Duration = Duration::from_secs(30 * 60);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(crate) enum Retry {
    Now,
    Later(Wait),
    Never(Diagnostic),
}

/// Judges a step by its subject's last one, if that was of the same kind.
pub(crate) fn of(situation: &Situation<'_>, step: &Step) -> Retry {
    let last = situation.progress.last(&step.subject).filter(|last| last.step.action.name() == step.action.name());
    last.map_or(Retry::Now, |last| after(situation, last))
}

pub(crate) fn after(situation: &Situation<'_>, last: &Attempt) -> Retry {
    let (subject, action) = (&last.step.subject, &last.step.action);
    if matches!(action, crate::Action::Provide(_)) {
        return crate::operation::retry(situation, last);
    }
    let later = |awaited| Retry::Later(situation.wait_for(subject, awaited));
    let node = subject.node().and_then(|name| situation.desired.cluster().node(name.as_str()));
    let never = |finding: Diagnostic, help: &str| {
        let span = node.and_then(|node| node.span.clone());
        Retry::Never(finding.at(span, "").object(subject.to_string()).help(help))
    };
    let (Some(task), Some((at, Outcome::NotYet(reason) | Outcome::Lost(reason) | Outcome::Failed(reason)))) =
        (action.task().filter(|task| task.is_polled()), &last.end)
    else {
        return match last.retry() {
            Ok((at, _)) if situation.now >= at => Retry::Now,
            Ok((_, reason)) => later(Awaited::Retry(reason.to_owned())),
            Err(reason) => never(
                STEP_FAILED.finding(format!("the step {} failed for {subject}: {reason}", action.name())),
                match action.task() {
                    Some(Task::CopyDatabase { .. }) => "nothing was wiped for it; run this again",
                    Some(Task::Backup(_)) if situation.request.intent != crate::Intent::Up => {
                        "fix that and run this again"
                    }
                    Some(Task::Backup(_)) => "mend that and run this again; `up --no-backup` goes on without one",
                    _ => "mend what the node objects to and run this again; its console shows more",
                },
            ),
        };
    };
    let is_drain = matches!(task, Task::Drain { .. });
    let patience = situation.request.timeout.unwrap_or(if is_drain { DRAINING } else { GATING });
    let pause = (FIRST_PAUSE * 2u32.pow(last.count.min(8) - 1)).min(LONGEST_PAUSE);
    let is_over = matches!(last.end, Some((_, Outcome::Failed(_)))) || *at >= last.since.saturating_add(patience);
    match (is_over, is_drain) {
        (true, true) => never(
            DRAIN_TIMED_OUT.finding(format!("{subject} could not be drained: {reason}")),
            "let those pods move, and run this again; `--timeout` waits longer, and `--no-drain` stops them where they are",
        ),
        (true, false) => never(
            GATE_CLOSED.finding(format!("a gate holds up {subject}: {reason}")),
            "let that settle or correct the gate, and run this again; `--timeout` waits longer",
        ),
        _ if situation.now >= *at + pause => Retry::Now,
        (false, true) => later(Awaited::Task(format!("its pods to leave ({reason})"))),
        (false, false) => later(Awaited::Task(format!("a gate ({reason})"))),
    }
}

/// Starts the step, or says why not.
pub(crate) fn offer(situation: &Situation<'_>, step: Step, decision: &mut Decision) {
    match of(situation, &step) {
        Retry::Now => decision.steps.push(step),
        Retry::Later(wait) => decision.waits.push(wait.holding(step)),
        Retry::Never(finding) => decision.findings.push(finding),
    }
}
