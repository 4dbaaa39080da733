//! Running the doctor when a run makes no progress.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::time::Duration;

use ichor_doctor::live::{self, Diagnosis};
use ichor_planner::{Action, Decision, Inventory, Step, Subject, Time, Wait, WaitReason};
use ichor_spec::Cluster;
use ichor_yaml::{Diagnostic, Findings};

use crate::access::Access;
use crate::examine::examine;

/// How long the same nodes are waited for before the first examination.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
/// The time between examinations. It does not grow, since a crash loop may begin minutes into a wait.
const PAUSE: Duration = Duration::from_secs(4);
/// An examination connects to every node, so a large cluster has fewer of them.
const PAUSE_PER_NODE: Duration = Duration::from_millis(250);

pub(crate) struct Stall<'a> {
    cluster: &'a Cluster,
    access: &'a Access,
    subjects: BTreeSet<Subject>,
    due: Time,
    examination: Option<Pin<Box<dyn Future<Output = Diagnosis> + 'a>>>,
    /// A diagnosis that was made entirely since the last progress.
    diagnosis: Option<Diagnosis>,
    told: BTreeSet<(&'static str, Option<String>)>,
}

impl<'a> Stall<'a> {
    pub(crate) fn new(cluster: &'a Cluster, access: &'a Access) -> Self {
        let (subjects, told) = (BTreeSet::new(), BTreeSet::new());
        Self { cluster, access, subjects, due: FIRST_PAUSE, examination: None, diagnosis: None, told }
    }

    /// Records what the run waits for now, and begins an examination if one is due.
    pub(crate) fn follow(&mut self, waits: &[Wait], is_idle: bool, now: Time) {
        // A node's wait reason changes with each cycle of a crash loop, so that does not count as progress.
        let subjects: BTreeSet<Subject> = waits.iter().map(|wait| wait.subject.clone()).collect();
        if !is_idle || subjects != self.subjects {
            (self.subjects, self.due) = (subjects, now + FIRST_PAUSE);
            (self.examination, self.diagnosis) = (None, None);
        } else if self.examination.is_some() {
            let nodes = u32::try_from(self.cluster.nodes.len()).unwrap_or(u32::MAX);
            self.due = now + PAUSE + PAUSE_PER_NODE.saturating_mul(nodes);
        } else if now >= self.due {
            self.due = now + PAUSE;
            self.examination = Some(Box::pin(diagnose(self.cluster, self.access)));
        }
    }

    /// Returns when an examination ends, with the faults that have not been reported yet. Safe to cancel.
    pub(crate) async fn examined(&mut self) -> Findings {
        let Some(examination) = &mut self.examination else { return std::future::pending().await };
        let diagnosis = examination.await;
        self.examination = None;
        let earlier = self.diagnosis.take().unwrap_or_default();
        let mut news = Findings::new();
        for cause in diagnosis.causes.iter().filter(|cause| cause.is_certain()) {
            // An incurable fault usually ends the run, which then reports it. It is reported here only if the run went
            // on.
            let was_known = earlier.causes.iter().any(|it| it.is_incurable && it.node == cause.node);
            if (was_known || !cause.is_incurable) && self.told.insert((cause.finding.code(), cause.node.clone())) {
                news.push(cause.finding.clone());
            }
        }
        self.diagnosis = Some(diagnosis);
        news
    }

    /// Whether every remaining wait has a cause that neither time nor a later step will fix.
    pub(crate) fn is_hopeless(&self, waits: &[Wait], now: Time) -> bool {
        let Some(diagnosis) = &self.diagnosis else { return false };
        let mut has_incurable_wait = false;
        for wait in waits.iter().filter(|wait| wait.deadline.is_some()) {
            let name = wait.subject.node().map(|name| name.as_str());
            let is_broken = diagnosis.causes.iter().any(|cause| cause.is_incurable && cause.node.as_deref() == name);
            // A node that only waits for other nodes is stuck exactly if they are.
            if matches!(wait.awaited, WaitReason::Turn(_)) && !is_broken {
                continue;
            }
            if name.is_some() && wait.held.as_ref().is_some_and(may_be_a_cure) {
                return false;
            }
            if !wait.is_overdue(now) {
                if live::incurable_cause(diagnosis, wait).is_none() {
                    return false;
                }
                has_incurable_wait = true;
            }
        }
        has_incurable_wait
    }
}

/// The excluded steps are held until a node works, so they cannot be what fixes it.
fn may_be_a_cure(step: &Step) -> bool {
    !matches!(step.action, Action::Component { .. } | Action::SyncManifests | Action::Uncordon(_))
}

async fn diagnose(cluster: &Cluster, access: &Access) -> Diagnosis {
    // `down` deletes machines without credentials, so every node would look foreign.
    if access.kubernetes.is_none() {
        return Diagnosis::default();
    }
    if !cluster.provider.is_delegated() {
        return live::diagnose(&examine(access, cluster).await.0);
    }
    // Cluster API's conditions explain a machine that does not run yet, and the wait has already quoted them.
    let Ok(Inventory { state: Some(state), .. }) = access.provider.inventory().await else {
        return Diagnosis::default();
    };
    let Some(mut running) = state.controllers().map(|controllers| controllers.resolve_nodes(cluster)) else {
        return Diagnosis::default();
    };
    running.nodes.retain(|node| state.address_of(node).is_some());
    if running.control_planes().next().is_none() {
        return Diagnosis::default();
    }
    live::diagnose(&examine(access, &running).await.0)
}

/// The findings of a run's last decision, with the doctor's explanation of each remaining wait.
pub(crate) async fn conclude(cluster: &Cluster, decision: Decision, access: &Access) -> Findings {
    let Decision { refusals: mut findings, findings: others, waits, .. } = decision;
    findings.extend(others);
    let has_cause = findings.iter().any(Diagnostic::is_error) || waits.iter().any(|wait| wait.deadline.is_some());
    let left: Vec<&Wait> = waits.iter().filter(|wait| wait.deadline.is_some() || !has_cause).collect();
    let diagnosis = if left.is_empty() { Diagnosis::default() } else { diagnose(cluster, access).await };
    let mut reasons = Findings::new();
    for wait in left {
        let finding = live::reason_for(cluster, &diagnosis, wait);
        if reasons.iter().any(|known| known.code() == finding.code() && known.message() == finding.message()) {
            continue;
        }
        let node = finding.object_name().and_then(|name| cluster.node(name));
        reasons.push(
            match node.filter(|_| finding.is(&live::NODE_UNREACHABLE) || finding.is(&live::TALOS_API_CLOSED)) {
                Some(node) => crate::console::with_tail(finding, &*access.provider, node).await,
                None => finding,
            },
        );
    }
    let rank = |reason: &Diagnostic| diagnosis.causes.iter().position(|it| it.finding.message() == reason.message());
    reasons.sort_by_key(|reason| rank(reason).unwrap_or(usize::MAX));
    findings.extend(reasons);
    findings.sort_by_key(Diagnostic::severity);
    findings
}
