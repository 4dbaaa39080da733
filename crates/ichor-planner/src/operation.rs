//! Steps that go to a provider, and when each may start.

use std::fmt;
use std::sync::Arc;

use ichor_yaml::Diagnostic;

use crate::decision::Decision;
use crate::progress::Attempt;
use crate::retry::Retry;
use crate::rules::PROVIDER_FAILED;
use crate::situation::Situation;
use crate::step::{Action, Step};
use crate::subject::Subject;
use crate::wait::{Awaited, Wait};
use crate::{kubevirt, libvirt};

/// A provider's failures are seldom passing ones, but an interrupted run may still be finishing its last command.
const MOST_ATTEMPTS: u32 = 3;

/// Something for a provider to do. Each can be cut off at any point, and is then found to be still needed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Operation {
    Libvirt(libvirt::Operation),
    KubeVirt(kubevirt::Operation),
    Capi(crate::capi::Operation),
}

/// What an operation does to a machine, in terms that every provider shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// None, or nothing that a running one notices.
    Harmless,
    /// Makes one that has a new disk.
    Creates,
    Restarts,
    /// Deletes a machine, or what is left of one.
    Deletes,
}

impl Operation {
    pub fn effect(&self) -> Effect {
        match self {
            Self::Libvirt(operation) => operation.effect(),
            Self::KubeVirt(operation) => operation.effect(),
            Self::Capi(operation) => operation.effect(),
        }
    }

    /// Whether the node must be healthy again after the restart, before the next one goes.
    pub(crate) fn restarts_healthy_node(&self) -> bool {
        matches!(
            self,
            Self::Libvirt(libvirt::Operation::Resize { was_healthy: true, .. })
                | Self::KubeVirt(kubevirt::Operation::UpdateMachine { was_healthy: true, .. })
        )
    }

    /// What differs between the machines that it replaces and the new ones. Already redacted.
    pub fn changes(&self) -> &[ichor_talos_config::Change] {
        if let Self::Capi(operation) = self { &operation.changes } else { &[] }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Libvirt(operation) => operation.name(),
            Self::KubeVirt(operation) => operation.name(),
            Self::Capi(operation) => operation.name(),
        }
    }

    pub(crate) fn step(self, subject: Subject) -> Step {
        Step { subject, target: None, action: Action::Provide(Arc::new(self)) }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Libvirt(operation) => operation.fmt(f),
            Self::KubeVirt(operation) => operation.fmt(f),
            Self::Capi(operation) => operation.fmt(f),
        }
    }
}

/// Starts a step that the inventory calls for, unless the inventory is older than the subject's last step.
pub(crate) fn offer(situation: &Situation<'_>, step: Step, decision: &mut Decision) {
    let Some(last) = situation.progress.last(&step.subject) else { return decision.steps.push(step) };
    let Some(ended) = last.ended_at() else { return };
    let wait = |awaited| Wait { subject: step.subject.clone(), ..situation.wait(None, awaited) };
    let (seen_at, failure) = situation.observed.inventory_state();
    if seen_at < ended {
        return decision
            .waits
            .push(wait(failure.map_or(Awaited::Inventory, |reason| Awaited::Provider(reason.to_owned()))));
    }
    if last.step.action.name() != step.action.name() {
        return decision.steps.push(step);
    }
    match retry(situation, last) {
        Retry::Now => decision.steps.push(step),
        Retry::Later(wait) => decision.waits.push(wait),
        Retry::Never(finding) => decision.findings.push(finding),
    }
}

/// Whether an operation that is still needed is tried again.
pub(crate) fn retry(situation: &Situation<'_>, last: &Attempt) -> Retry {
    match last.retry() {
        Ok((_, reason)) if last.count >= MOST_ATTEMPTS => Retry::Never(failure(&last.step, reason)),
        Ok((at, _)) if situation.now >= at => Retry::Now,
        Ok((_, reason)) => Retry::Later(situation.wait_for(&last.step.subject, Awaited::Retry(reason.to_owned()))),
        Err(reason) => Retry::Never(failure(&last.step, &reason)),
    }
}

pub(crate) fn failure(step: &Step, reason: &str) -> Diagnostic {
    PROVIDER_FAILED
        .finding(format!("{}: could not {}: {reason}", step.subject, step.action))
        .object(step.subject.to_string())
        .help("fix that and run the command again; it carries on from here")
}
