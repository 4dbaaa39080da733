//! What the planner answers.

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
    /// Ready now, all at once.
    pub steps: Vec<Step>,
    pub waits: Vec<Wait>,
    /// Reasons to change nothing. With any of these there are no steps.
    pub refusals: Findings,
    /// Warnings, and errors that stop only the nodes which they concern.
    pub findings: Findings,
    /// To be stored before any of the steps starts.
    pub record: Record,
    /// From now to the end of the run, the cluster's lock is to be taken and kept.
    pub wants_lock: bool,
}

/// Whether to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Working,
    Done,
    /// Something was refused, failed, or took too long, and nothing else can be done.
    Stopped,
}

/// Whether one part of a run is through, so that the parts which depend on it may start.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Done,
    /// The decision has its next step, its wait or its refusal, or a step is in flight.
    Pending,
}

impl Decision {
    pub(crate) fn new(record: Record) -> Self {
        let (steps, waits, refusals, findings) = Default::default();
        Self { steps, waits, refusals, findings, record, wants_lock: false }
    }

    /// Whether it already has something to say of the subject.
    pub fn concerns(&self, subject: &Subject) -> bool {
        let is_its = |finding: &Diagnostic| finding.object_name().is_some_and(|name| name == subject.to_string());
        self.steps.iter().any(|step| step.subject == *subject)
            || self.waits.iter().any(|wait| wait.subject == *subject)
            || self.findings.iter().any(|finding| finding.is_error() && is_its(finding))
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

    /// Files a finding about a change that has not begun: an error refuses everything.
    pub fn add_finding(&mut self, finding: Diagnostic) {
        if finding.is_error() { &mut self.refusals } else { &mut self.findings }.push(finding);
    }

    /// Lets refusals stop everything, and notes in the record what the remaining steps are about to do.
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
