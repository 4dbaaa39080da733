//! Each change in what the planner answers, and each step.

use std::collections::BTreeSet;

use ichor_log::Changes;
use ichor_planner::{Decision, Outcome, Record, Step};
use tracing::info;

const TARGET: &str = "ichor::decide";

#[derive(Default)]
pub(crate) struct DecisionLog {
    /// The waits and findings of the last decision.
    reasons: BTreeSet<String>,
    record: Record,
    record_changes: Changes,
}

impl DecisionLog {
    /// Logs what is new in the decision. If anything is, `before` is called first, to log the observations behind it.
    pub(crate) fn record(&mut self, decision: &Decision, before: impl FnOnce()) {
        if !tracing::enabled!(target: TARGET, tracing::Level::INFO) {
            return;
        }
        let mut reasons = BTreeSet::new();
        // Every step is followed by a momentary wait, and the observation that ends it is logged anyway.
        for wait in decision.waits.iter().filter(|wait| !wait.awaited.is_momentary()) {
            reasons.insert(format!("{} waits for {}", wait.subject, wait.awaited));
        }
        reasons.extend(decision.refusals.iter().map(|refusal| format!("refused: {refusal}")));
        reasons.extend(decision.findings.iter().map(ToString::to_string));
        if reasons != self.reasons || !decision.steps.is_empty() {
            before();
        }
        for reason in self.reasons.difference(&reasons) {
            info!(target: TARGET, "no longer: {reason}");
        }
        for reason in reasons.difference(&self.reasons) {
            info!(target: TARGET, "{reason}");
        }
        self.reasons = reasons;
        if decision.record != self.record {
            for change in self.record_changes.of("record", &decision.record) {
                info!(target: TARGET, "record: {change}");
            }
            self.record = decision.record.clone();
        }
    }
}

pub(crate) fn step_started(step: &Step) {
    let address = step.target.as_ref().map(|target| format!(" at {}", target.address)).unwrap_or_default();
    info!(target: TARGET, "{}{address} starts `{}`: {}", step.subject, step.action.name(), step.action);
}

pub(crate) fn step_ended(step: &Step, outcome: &Outcome) {
    info!(target: TARGET, "{} ends `{}`: {outcome:?}", step.subject, step.action.name());
}
