//! The planner's output.

use ichor_yaml::{Diagnostic, Findings};

use crate::desired::Desired;
use crate::observed::Time;
use crate::progress::Progress;
use crate::record::Record;
use crate::step::{Action, Method, Step};
use crate::subject::Subject;
use crate::upgrade::UpgradePath;
use crate::wait::Wait;

#[derive(Clone, Debug)]
pub struct Decision {
    /// The steps that can start now, in parallel.
    pub steps: Vec<Step>,
    pub waits: Vec<Wait>,
    /// Errors that stop the whole run. If there are any, there are no steps.
    pub refusals: Findings,
    /// Warnings, and errors that stop only the nodes which they concern.
    pub findings: Findings,
    /// The caller stores this before it starts any of the steps.
    pub record: Record,
    /// Whether to take the cluster's lock, and hold it until the run ends.
    pub wants_lock: bool,
}

/// Whether the run continues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Working,
    Done,
    /// Something was refused, failed, or took too long, and nothing else can be done.
    Stopped,
}

/// Whether one part of a run is finished, so that the parts which depend on it may start.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Done,
    /// A step, a wait or a refusal was added to the decision, or a step is in flight.
    Pending,
}

impl Decision {
    pub(crate) fn new(record: Record) -> Self {
        let (steps, waits, refusals, findings) = Default::default();
        Self { steps, waits, refusals, findings, record, wants_lock: false }
    }

    /// Whether the decision already has a step, a wait or an error for the subject.
    pub fn concerns(&self, subject: &Subject) -> bool {
        self.steps.iter().any(|step| step.subject == *subject)
            || self.waits.iter().any(|wait| wait.subject == *subject)
            || self.has_error_about(subject)
    }

    pub(crate) fn has_error_about(&self, subject: &Subject) -> bool {
        let is_its = |finding: &Diagnostic| finding.object_name().is_some_and(|name| name == subject.to_string());
        self.findings.iter().any(|finding| finding.is_error() && is_its(finding))
    }

    pub fn verdict(&self, progress: &Progress, now: Time) -> Verdict {
        let has_hope = self.waits.iter().any(|wait| wait.deadline.is_some_and(|deadline| now < deadline));
        if !self.steps.is_empty() || progress.in_flight().next().is_some() || has_hope {
            Verdict::Working
        } else if self.waits.is_empty() && self.refusals.is_empty() && !self.findings.iter().any(Diagnostic::is_error) {
            Verdict::Done
        } else {
            Verdict::Stopped
        }
    }

    /// Adds a finding about a change that has not begun. An error stops the whole run.
    pub fn add_finding(&mut self, finding: Diagnostic) {
        if finding.is_error() { &mut self.refusals } else { &mut self.findings }.push(finding);
    }

    /// Drops all steps if there is a refusal, and notes in the record what the remaining steps are about to do.
    pub(crate) fn settle(mut self, desired: &Desired) -> Self {
        self.findings.retain(|finding| finding.is_error() || !desired.waives(finding));
        if !self.refusals.is_empty() {
            self.steps.clear();
            self.waits.clear();
        }
        for step in &self.steps {
            let name = step.subject.to_string();
            match &step.action {
                Action::Configure { .. } => {
                    self.record.machines.extend(step.target.as_ref().map(|target| (name, target.machine.clone())));
                }
                Action::Bootstrap { snapshot, .. } => {
                    self.record.restoring = snapshot.is_some();
                    self.record.restored_from = snapshot.as_ref().map(|path| path.display().to_string());
                    self.record.asked_to_bootstrap = Some(name);
                    self.record.bootstrapped = false;
                }
                Action::Update { method: Method::Try, .. } => drop(self.record.on_trial.insert(name)),
                Action::Upgrade(upgrade) if upgrade.path == UpgradePath::InstallOnly => {
                    self.record.installing.extend(step.target.as_ref().map(|target| (name, target.boot_id.clone())));
                }
                Action::Reboot { .. } => {
                    if let Some((reboots, target)) = self.record.reboots.as_mut().zip(step.target.as_ref()) {
                        reboots.told_in.insert(name, target.boot_id.clone());
                    }
                }
                _ => {}
            }
        }
        self
    }
}
