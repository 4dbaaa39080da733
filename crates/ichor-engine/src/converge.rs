//! The loop: observe, ask the planner, start what is ready. It runs again on every completion, observation or tick.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ichor_planner::{Action, Awaited, Desired, Intent, Outcome, Progress, Request, Step, Verdict, Wait};
use ichor_spec::{Host, Lifecycle, NodeSpec};
use ichor_talos_config::Role;
use ichor_yaml::{Diagnostic, Findings};
use tokio::time::sleep;

use crate::access::Access;
use crate::execute::execute;
use crate::image::Transfer;
use crate::log::{self, DecisionLog};
use crate::observe::{LockKeeping, Watcher};
use crate::rules::NOT_CONFIRMED;
use crate::stall::{self, Stall};
use crate::state::Lock;

/// Deadlines and pauses pass without any news.
const TICK: Duration = Duration::from_millis(200);

#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    Started(&'a Step),
    /// How far a step in flight has got.
    Moved(&'a Step, Transfer),
    Ended(&'a Step, &'a Outcome),
    /// Whether the Kubernetes API is ready, told before each [`Event::Waiting`].
    Api(bool),
    /// All that is waited for now. A node with no wait and no step has nothing left to do, or has failed.
    Waiting(&'a [Wait], &'a [Diagnostic]),
    /// Nothing has moved for a while, and this is why. The run goes on, since it may pass.
    Stalled(&'a Diagnostic),
}

/// Whoever watches a run.
pub trait Audience {
    fn tell(&mut self, event: Event<'_>);

    /// Asks about destructive steps that were not shown before the run.
    fn confirm(&mut self, steps: &[Step]) -> bool;
}

/// How a run ended.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The steps that were carried out, in the order in which they ended.
    pub done: Vec<Step>,
    /// The run failed if any of these is an error.
    pub findings: Findings,
}

/// Runs until the cluster matches the request, or nothing more can be done. `agreed` are the steps that were shown.
pub async fn converge(
    desired: &Desired,
    request: &Request,
    watcher: &Watcher,
    lock: &Lock,
    agreed: Vec<Step>,
    audience: &mut dyn Audience,
) -> Report {
    let mut keeping = None;
    let report = run(desired, request, watcher, lock, agreed, audience, &mut keeping).await;
    // The lock has gone with the cluster, and asking for its release would only wait for an API that is not there.
    let is_gone = request.intent == Intent::Down && !report.findings.iter().any(Diagnostic::is_error);
    if !is_gone && let Some(keeping) = keeping {
        keeping.release().await;
    }
    report
}

async fn run(
    desired: &Desired,
    request: &Request,
    watcher: &Watcher,
    lock: &Lock,
    mut agreed: Vec<Step>,
    audience: &mut dyn Audience,
    keeping: &mut Option<LockKeeping>,
) -> Report {
    let (mut record, mut progress, mut report) = (lock.folder().record(), Progress::default(), Report::default());
    let mut in_flight = FuturesUnordered::new();
    // To the doctor, a VM that is being deleted would be a fault. With no credentials it examines nothing.
    let deletes = request.intent == Intent::Down && desired.cluster().provider.lifecycle() != Lifecycle::Owner;
    let examiner = if deletes { Access::anonymous(watcher.access.provider.clone()) } else { watcher.access.clone() };
    let mut stall = Stall::new(desired.cluster(), &examiner);
    let mut decision_log = DecisionLog::default();
    loop {
        let (decision, now) = {
            let observed = watcher.observed();
            let now = watcher.now();
            (ichor_planner::next(desired, request, &observed, &record, &progress, now), now)
        };
        decision_log.record(&decision, || watcher.log_observed());
        if decision.wants_lock && keeping.is_none() {
            *keeping = watcher.keep_lock(desired.cluster());
        }
        let unshown = |step: &&Step| step.is_destructive() && !agreed.iter().any(|shown| step.is_covered_by(shown));
        let unshown: Vec<Step> = decision.steps.iter().filter(unshown).cloned().collect();
        if !unshown.is_empty() {
            // Steps in flight end first: nothing moves while a person thinks.
            if in_flight.is_empty() {
                if !audience.confirm(&unshown) {
                    let finding = NOT_CONFIRMED.finding("the run came to a step that was not agreed to");
                    report.findings.push(finding.help("run the command again to see the plan as it is now"));
                    return report;
                }
                agreed.extend(unshown);
                continue;
            }
        } else {
            if decision.record != record {
                if let Err(finding) = lock.save_record(&decision.record) {
                    report.findings.push(finding);
                    return report;
                }
                record = decision.record.clone();
            }
            let is_idle = decision.steps.is_empty() && in_flight.is_empty();
            stall.follow(&decision.waits, is_idle, now);
            let verdict = if stall.is_hopeless(&decision.waits, now) {
                Verdict::Stopped
            } else {
                decision.verdict(&progress, now)
            };
            for step in &decision.steps {
                progress.started(step.clone());
                log::step_started(step);
                audience.tell(Event::Started(step));
                let step = step.clone();
                in_flight.push(async move { (execute(&watcher.access, &step).await, step) });
            }
            for step in progress.in_flight() {
                if let Action::Provide(operation) = &step.action
                    && let Some(transfer) = watcher.access.provider.transfer(operation)
                {
                    audience.tell(Event::Moved(step, transfer));
                }
            }
            if decision.refusals.is_empty() {
                let is_ready = watcher.observed().api().nodes().is_some();
                audience.tell(Event::Api(is_ready));
                audience.tell(Event::Waiting(&decision.waits, &decision.findings));
            }
            if verdict != Verdict::Working {
                report.findings = stall::conclude(desired.cluster(), decision, &examiner).await;
                return report;
            }
            watcher.focus_on(awaited_addresses(desired, &decision.waits));
            watcher.focus_on_addons(&decision.waits);
            watcher.focus_on_vitals(&decision.waits);
        }
        tokio::select! {
            Some((outcome, step)) = in_flight.next() => {
                log::step_ended(&step, &outcome);
                audience.tell(Event::Ended(&step, &outcome));
                progress.ended(&step.subject, outcome.clone(), watcher.now());
                if matches!(step.action, Action::Provide(_)) {
                    watcher.nudge_inventory();
                }
                watcher.nudge(&None);
                // What is known of this node is now void, and decisions about control planes want news of them all.
                let is_affected = |node: &&NodeSpec| Some(&node.name) == step.subject.node() || node.role == Role::ControlPlane;
                let affected = desired.cluster().nodes.iter().filter(is_affected);
                affected.flat_map(addresses).for_each(|address| watcher.nudge(&address));
                report.done.extend((outcome == Outcome::Done).then_some(step));
            }
            new = stall.examined() => new.iter().for_each(|finding| audience.tell(Event::Stalled(finding))),
            () = watcher.news() => {}
            () = sleep(TICK) => {}
        }
    }
}

/// The finding for a plan that was declined, or that there was nobody to ask about.
pub fn not_confirmed(was_asked: bool) -> Diagnostic {
    let why =
        if was_asked { "the plan was declined" } else { "the plan needs consent, and there is no terminal to ask at" };
    NOT_CONFIRMED.finding(format!("{why}; nothing was changed")).help("to agree beforehand, pass `--yes`")
}

fn addresses(node: &NodeSpec) -> impl Iterator<Item = Option<Host>> {
    [Some(&node.address), node.boot_address.as_ref()].into_iter().flatten().cloned().map(Some)
}

/// What to look at often. `None` is the Kubernetes API.
fn awaited_addresses(desired: &Desired, waits: &[Wait]) -> BTreeSet<Option<Host>> {
    let is_active = |wait: &&Wait| wait.deadline.is_some() || !matches!(wait.awaited, Awaited::Turn(_));
    let names: BTreeSet<_> = waits.iter().filter(is_active).filter_map(|wait| wait.subject.node()).collect();
    let nodes = desired.cluster().nodes.iter();
    let awaited = nodes.filter(|node| node.role == Role::ControlPlane || names.contains(&node.name));
    awaited.flat_map(addresses).chain([None]).collect()
}
