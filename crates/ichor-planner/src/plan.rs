//! All that a run would do if nothing went wrong.

use ichor_yaml::Findings;

use crate::desired::Desired;
use crate::observed::{ClusterLock, Observed, Time};
use crate::predict;
use crate::progress::{Outcome, Progress};
use crate::record::Record;
use crate::request::{Intent, Request};
use crate::situation::Situation;
use crate::step::Step;
use crate::up::superseded;
use crate::wait::Wait;

/// The simulated time between two stages. It is longer than every pause between steps.
const STAGE: Time = Time::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// In order. The steps of one stage run at once.
    pub stages: Vec<Vec<Step>>,
    /// What the run would be left waiting for, once the provider has finished its own work. Some hold a step back.
    pub waits: Vec<Wait>,
    /// Reasons to change nothing.
    pub refusals: Findings,
    pub findings: Findings,
}

impl Plan {
    /// Every step, ending with those that a wait holds back.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.stages.iter().flatten().chain(self.waits.iter().filter_map(|wait| wait.held.as_ref()))
    }
}

/// Iterates [`next`](crate::next) over a prediction of each step.
pub fn plan(desired: &Desired, request: &Request, observed: &Observed, record: &Record, mut now: Time) -> Plan {
    let (mut observed, mut record, mut progress) = (observed.clone(), record.clone(), Progress::default());
    let mut plan = Plan::default();
    let mut has_waited = false;
    observed.refresh(now);
    observed.saw_lock(ClusterLock::Ours, now);
    if !request.replace.is_empty() {
        // The run will wait for these Nodes to become NotReady, but the steps after that must be shown and confirmed
        // now.
        let dying = superseded(&Situation::new(desired, request, &observed, &record, &progress, now));
        dying.iter().for_each(|name| predict::found_dead(&mut observed, name, now));
    }
    loop {
        let decision = crate::next(desired, request, &observed, &record, &progress, now);
        record = decision.record;
        // Later rounds repeat the first one's findings, or describe a prediction.
        if progress.is_empty() && !has_waited {
            plan.findings = decision.findings;
        }
        plan.refusals = decision.refusals;
        plan.waits = decision.waits;
        if !plan.refusals.is_empty() {
            plan.stages.clear();
            return plan;
        }
        if decision.steps.is_empty() && (has_waited || plan.waits.is_empty()) {
            return plan;
        }
        for step in &decision.steps {
            progress.started(step.clone());
            progress.ended(&step.subject, Outcome::Done, now);
            predict::after(desired, &mut observed, step, now);
        }
        plan.stages.extend(Some(decision.steps).filter(|steps| !steps.is_empty()));
        now += STAGE;
        has_waited = true;
        if let Some(settled) = observed.provider().and_then(|state| state.settled()) {
            observed.saw_provider(settled, now);
        }
        match request.intent {
            Intent::Down => observed.refresh(now),
            Intent::Restore => predict::meanwhile(&mut observed, record.restored_from.is_none(), now),
            _ => predict::meanwhile(&mut observed, false, now),
        }
    }
}
