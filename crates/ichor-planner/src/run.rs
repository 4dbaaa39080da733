//! One run of a command, without its I/O. The engine and the simulator both drive it.

use crate::decision::{Decision, Verdict};
use crate::desired::Desired;
use crate::observed::{Observed, Time};
use crate::progress::{Outcome, Progress};
use crate::record::Record;
use crate::request::Request;
use crate::step::Step;

pub struct Run<'a> {
    desired: &'a Desired,
    request: &'a Request,
    record: Record,
    progress: Progress,
    /// The steps that the user was shown, and agreed to.
    agreed: Vec<Step>,
    completed: Vec<Step>,
}

/// What the caller is to do with a decision.
#[derive(Debug)]
pub enum Next {
    /// Store the decision's record, call [`Run::start`], and execute the steps. The run continues while this is
    /// `Working`.
    Proceed(Verdict),
    /// Ask the user about these destructive steps, which were not in the plan, and pass them to [`Run::agree`].
    Ask(Vec<Step>),
    /// A prompt is needed, but the steps in flight must end first, so that nothing changes while the user decides.
    Hold,
}

impl<'a> Run<'a> {
    pub fn new(desired: &'a Desired, request: &'a Request, record: Record, agreed: Vec<Step>) -> Self {
        Self { desired, request, record, progress: Progress::default(), agreed, completed: Vec::new() }
    }

    pub fn decide(&self, observed: &Observed, now: Time) -> (Decision, Next) {
        let decision = crate::next(self.desired, self.request, observed, &self.record, &self.progress, now);
        let mut unshown = Vec::new();
        for step in &decision.steps {
            if step.is_destructive() && !self.agreed.iter().any(|shown| step.is_covered_by(shown)) {
                unshown.push(step.clone());
            }
        }
        let next = if unshown.is_empty() {
            Next::Proceed(decision.verdict(&self.progress, now))
        } else if self.progress.in_flight().next().is_none() {
            Next::Ask(unshown)
        } else {
            Next::Hold
        };
        (decision, next)
    }

    pub fn agree(&mut self, steps: Vec<Step>) {
        self.agreed.extend(steps);
    }

    pub fn start(&mut self, decision: &Decision) {
        self.record.clone_from(&decision.record);
        for step in &decision.steps {
            self.progress.started(step.clone());
        }
    }

    pub fn step_ended(&mut self, step: Step, outcome: Outcome, now: Time) {
        let is_done = outcome == Outcome::Done;
        self.progress.ended(&step.subject, outcome, now);
        if is_done {
            self.completed.push(step);
        }
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// The steps that were carried out, in the order in which they ended.
    pub fn completed(&self) -> &[Step] {
        &self.completed
    }
}
