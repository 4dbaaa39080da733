//! What this run has started, and how it went.

use std::collections::BTreeMap;

use crate::observed::Time;
use crate::step::Step;
use crate::subject::Subject;

/// How a step ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// No reply came, so the step may have happened.
    Unknown(String),
    /// The step did not happen, and may work later.
    Retryable(String),
    /// The step did not happen, and retrying will not help.
    Failed(String),
}

/// The steps of each subject, in order. A retry replaces the attempt that it repeats.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    attempts: BTreeMap<Subject, Vec<Attempt>>,
    latest_end: Time,
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub step: Step,
    /// How many times in a row this subject was given such a step.
    pub(crate) count: u32,
    /// When the first of those attempts ended.
    pub(crate) since: Time,
    /// `None` while in flight.
    pub end: Option<(Time, Outcome)>,
}

impl Progress {
    pub(crate) const NONE: Self = Self { attempts: BTreeMap::new(), latest_end: Time::ZERO };

    pub fn started(&mut self, step: Step) {
        let attempts = self.attempts.entry(step.subject.clone()).or_default();
        let repeated = attempts.pop_if(|last| last.step.action.kind() == step.action.kind());
        let (count, since) = repeated.map_or((1, Time::MAX), |last| (last.count + 1, last.since));
        attempts.push(Attempt { step, count, since, end: None });
    }

    pub fn ended(&mut self, subject: &Subject, outcome: Outcome, at: Time) {
        if let Some(attempt) = self.attempts.get_mut(subject).and_then(|attempts| attempts.last_mut()) {
            attempt.since = attempt.since.min(at);
            attempt.end = Some((at, outcome));
            self.latest_end = self.latest_end.max(at);
        }
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &Step> {
        let last = self.attempts.values().filter_map(|attempts| attempts.last());
        last.filter(|attempt| attempt.end.is_none()).map(|attempt| &attempt.step)
    }

    /// Whether this run has taken no step.
    pub fn is_empty(&self) -> bool {
        self.attempts.is_empty()
    }

    pub fn last(&self, subject: &Subject) -> Option<&Attempt> {
        self.history(subject).last()
    }

    pub fn history(&self, subject: &Subject) -> &[Attempt] {
        self.attempts.get(subject).map_or(&[], Vec::as_slice)
    }

    /// The steps of each subject that has any.
    pub(crate) fn histories(&self) -> impl Iterator<Item = &[Attempt]> {
        self.attempts.values().map(Vec::as_slice)
    }

    /// When any step last ended, or the start of the run.
    pub fn latest_end(&self) -> Time {
        self.latest_end
    }
}

impl Attempt {
    pub(crate) fn ended_at(&self) -> Option<Time> {
        self.end.as_ref().map(|(at, _)| *at)
    }

    pub fn is_done(&self) -> bool {
        matches!(self.end, Some((_, Outcome::Done)))
    }

    /// Whether the step happened, or may have.
    pub(crate) fn may_have_happened(&self) -> bool {
        matches!(self.end, None | Some((_, Outcome::Done | Outcome::Unknown(_))))
    }
}
