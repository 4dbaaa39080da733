//! What this run has started, and how it went.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::observed::Time;
use crate::step::Step;
use crate::subject::Subject;

/// How often a step is tried before it counts as getting nowhere.
const MOST_ATTEMPTS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// How a step ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    Done,
    /// No answer came: it may have happened.
    Lost(String),
    /// It did not happen, and may work later.
    NotYet(String),
    /// It did not happen, and never will.
    Failed(String),
}

/// The steps of each subject, in order. A repeat takes the place of what it repeats.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    attempts: BTreeMap<Subject, Vec<Attempt>>,
    latest_end: Time,
}

#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    pub(crate) step: Step,
    /// How many times in a row this subject was given such a step.
    pub(crate) count: u32,
    /// When the first of those ended.
    pub(crate) since: Time,
    /// `None` while in flight.
    pub(crate) end: Option<(Time, Outcome)>,
}

impl Progress {
    pub(crate) const NONE: Self = Self { attempts: BTreeMap::new(), latest_end: Time::ZERO };

    pub fn started(&mut self, step: Step) {
        let attempts = self.attempts.entry(step.subject.clone()).or_default();
        let repeated = attempts.pop_if(|last| last.step.action.name() == step.action.name());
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

    pub(crate) fn last(&self, subject: &Subject) -> Option<&Attempt> {
        self.history(subject).last()
    }

    pub(crate) fn history(&self, subject: &Subject) -> &[Attempt] {
        self.attempts.get(subject).map_or(&[], Vec::as_slice)
    }

    /// The steps of each subject that has any.
    pub(crate) fn histories(&self) -> impl Iterator<Item = &[Attempt]> {
        self.attempts.values().map(Vec::as_slice)
    }

    /// When any step last ended, or the start of the run.
    pub(crate) fn latest_end(&self) -> Time {
        self.latest_end
    }
}

impl Attempt {
    pub(crate) fn ended_at(&self) -> Option<Time> {
        self.end.as_ref().map(|(at, _)| *at)
    }

    pub(crate) fn is_done(&self) -> bool {
        matches!(self.end, Some((_, Outcome::Done)))
    }

    /// Whether the step happened, or may have.
    pub(crate) fn may_have_happened(&self) -> bool {
        matches!(self.end, None | Some((_, Outcome::Done | Outcome::Lost(_))))
    }

    /// When the step may be repeated and why it needs to be, or why it must not be.
    pub(crate) fn retry(&self) -> Result<(Time, &str), String> {
        // A lost reply leaves the node time to show that it did get the request.
        const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(3);
        let pause = FIRST_PAUSE * 2u32.pow(self.count.min(MOST_ATTEMPTS) - 1);
        let (at, reason) = match &self.end {
            Some((_, Outcome::Failed(reason))) => return Err(reason.clone()),
            Some((at, Outcome::Lost(reason))) => (*at + BENEFIT_OF_DOUBT, reason.as_str()),
            Some((at, Outcome::NotYet(reason))) => (*at, reason.as_str()),
            Some((at, Outcome::Done)) => (*at, "it had no effect"),
            None => return Err("it is still under way".to_owned()),
        };
        if self.count >= MOST_ATTEMPTS {
            return Err(format!("{reason} ({MOST_ATTEMPTS} attempts)"));
        }
        Ok((at + pause, reason))
    }
}
