//! Each change in what is observed.

use std::fmt::Debug;
use std::sync::{Mutex, PoisonError};

use ichor_log::Changes;
use ichor_planner::Observed;

const TARGET: &str = "ichor::observe";

#[derive(Default)]
pub(crate) struct ObservationLog(Mutex<Changes>);

impl ObservationLog {
    /// Logs how `state` differs from the last one of this subject.
    pub(crate) fn record(&self, subject: &str, state: &dyn Debug) {
        if !is_on() {
            return;
        }
        let changes = self.0.lock().unwrap_or_else(PoisonError::into_inner).of(subject, state);
        for change in changes {
            tracing::info!(target: TARGET, "{subject}: {change}");
        }
    }

    /// Logs everything but the machines, each of which is logged as it is observed.
    pub(crate) fn record_cluster(&self, observed: &Mutex<Observed>) {
        if is_on() {
            let cluster = observed.lock().unwrap_or_else(PoisonError::into_inner).without_machines();
            self.record("cluster", &cluster);
        }
    }
}

fn is_on() -> bool {
    tracing::enabled!(target: TARGET, tracing::Level::INFO)
}
