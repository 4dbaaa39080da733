//! The loop: observe, ask the planner, start what is ready. It runs again on every completion, observation or tick.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ichor_planner::{Action, Decision, Desired, Intent, Next, Outcome, Request, Run, Step, Verdict, Wait, WaitReason};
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

/// The planner also runs on a timer, since deadlines and pauses expire without any event.
const TICK: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub enum Event<'a> {
    Started(&'a Step),
    /// How far a step in flight has got.
    Moved(&'a Step, Transfer),
    Ended(&'a Step, &'a Outcome),
    /// Whether the Kubernetes API is ready. It is sent before each [`Event::Waiting`].
    Api(bool),
    /// All current waits. A node with no wait and no step has nothing left to do, or has failed.
    Waiting(&'a [Wait], &'a [Diagnostic]),
    /// There has been no progress for a while, and this is why. The run continues, since the problem may be temporary.
    Stalled(&'a Diagnostic),
}

/// Receives a run's events, and asks the user for confirmation.
pub trait Reporter {
    fn on_event(&mut self, event: Event<'_>);

    /// Asks about destructive steps that were not shown before the run.
    fn confirm(&mut self, steps: &[Step]) -> bool;
}

/// How a run ended.
#[derive(Debug, Default)]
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
    reporter: &mut dyn Reporter,
) -> Report {
    // The doctor would report a VM that is being deleted as a fault. With no credentials it examines nothing.
    let deletes = request.intent == Intent::Down && desired.cluster().provider.lifecycle() != Lifecycle::Preexisting;
    let examiner = if deletes { Access::anonymous(watcher.access.provider.clone()) } else { watcher.access.clone() };
    let mut run_loop = RunLoop {
        run: Run::new(desired, request, lock.folder().record(), agreed),
        desired,
        watcher,
        lock,
        examiner: &examiner,
        reporter,
        lease: None,
    };
    let findings = run_loop.until_done().await.unwrap_or_else(|finding| vec![finding]);
    // The Lease has gone with the cluster, and asking for its release would only wait for an API that is not there.
    let is_gone = request.intent == Intent::Down && !findings.iter().any(Diagnostic::is_error);
    if !is_gone && let Some(lease) = run_loop.lease {
        lease.release().await;
    }
    Report { done: run_loop.run.completed().to_vec(), findings }
}

/// The I/O around a [`Run`].
struct RunLoop<'a> {
    run: Run<'a>,
    desired: &'a Desired,
    watcher: &'a Watcher,
    lock: &'a Lock,
    examiner: &'a Access,
    reporter: &'a mut dyn Reporter,
    lease: Option<LockKeeping>,
}

impl RunLoop<'_> {
    async fn until_done(&mut self) -> Result<Findings, Diagnostic> {
        let (watcher, cluster) = (self.watcher, self.desired.cluster());
        let mut in_flight = FuturesUnordered::new();
        let mut stall = Stall::new(cluster, self.examiner);
        let mut decision_log = DecisionLog::default();
        loop {
            let (decision, next, now) = {
                let observed = watcher.observed();
                let now = watcher.now();
                let (decision, next) = self.run.decide(&observed, now);
                (decision, next, now)
            };
            decision_log.record(&decision, || watcher.log_observed());
            if decision.wants_lock && self.lease.is_none() {
                self.lease = watcher.keep_lock(cluster);
            }
            match next {
                Next::Hold => {}
                Next::Ask(steps) => {
                    self.ask(steps)?;
                    continue;
                }
                Next::Proceed(verdict) => {
                    stall.follow(&decision.waits, decision.steps.is_empty() && in_flight.is_empty(), now);
                    self.start(&decision)?;
                    for step in decision.steps.iter().cloned() {
                        in_flight.push(async move { (execute(&watcher.access, &step).await, step) });
                    }
                    if verdict != Verdict::Working || stall.is_hopeless(&decision.waits, now) {
                        return Ok(stall::conclude(cluster, decision, self.examiner).await);
                    }
                    watcher.focus_on(awaited_addresses(self.desired, &decision.waits));
                    watcher.focus_on_addons(&decision.waits);
                    watcher.focus_on_vitals(&decision.waits);
                }
            }
            tokio::select! {
                Some((outcome, step)) = in_flight.next() => self.step_ended(step, outcome),
                new = stall.examined() => new.iter().for_each(|finding| self.reporter.on_event(Event::Stalled(finding))),
                () = watcher.news() => {}
                () = sleep(TICK) => {}
            }
        }
    }

    fn ask(&mut self, steps: Vec<Step>) -> Result<(), Diagnostic> {
        if !self.reporter.confirm(&steps) {
            let finding = NOT_CONFIRMED.finding("the run reached a step that was not in the confirmed plan");
            return Err(finding.help("run the command again to see the current plan"));
        }
        self.run.agree(steps);
        Ok(())
    }

    /// Stores the record before any step starts, and reports what is now going on.
    fn start(&mut self, decision: &Decision) -> Result<(), Diagnostic> {
        if decision.record != *self.run.record() {
            self.lock.save_record(&decision.record)?;
        }
        self.run.start(decision);
        for step in &decision.steps {
            log::step_started(step);
            self.reporter.on_event(Event::Started(step));
        }
        for step in self.run.progress().in_flight() {
            if let Action::Provide(operation) = &step.action
                && let Some(transfer) = self.watcher.access.provider.transfer(operation)
            {
                self.reporter.on_event(Event::Moved(step, transfer));
            }
        }
        if decision.refusals.is_empty() {
            let is_ready = self.watcher.observed().api().nodes().is_some();
            self.reporter.on_event(Event::Api(is_ready));
            self.reporter.on_event(Event::Waiting(&decision.waits, &decision.findings));
        }
        Ok(())
    }

    fn step_ended(&mut self, step: Step, outcome: Outcome) {
        log::step_ended(&step, &outcome);
        self.reporter.on_event(Event::Ended(&step, &outcome));
        // The time is taken first, so that every observation requested below counts as newer than the step.
        let now = self.watcher.now();
        if matches!(step.action, Action::Provide(_)) {
            self.watcher.nudge_inventory();
        }
        self.watcher.nudge(&None);
        // What is known of this node is now stale, and decisions about control planes need fresh observations of all of
        // them.
        for node in &self.desired.cluster().nodes {
            if Some(&node.name) == step.subject.node() || node.role == Role::ControlPlane {
                addresses(node).for_each(|address| self.watcher.nudge(&address));
            }
        }
        self.run.step_ended(step, outcome, now);
    }
}

/// The finding for a plan that was declined, or that there was nobody to ask about.
pub fn not_confirmed(was_asked: bool) -> Diagnostic {
    let why = if was_asked {
        "the plan was declined"
    } else {
        "the plan needs confirmation, and there is no terminal to ask on"
    };
    NOT_CONFIRMED.finding(format!("{why}; nothing was changed")).help("to confirm in advance, pass `--yes`")
}

fn addresses(node: &NodeSpec) -> impl Iterator<Item = Option<Host>> {
    [Some(&node.address), node.boot_address.as_ref()].into_iter().flatten().cloned().map(Some)
}

/// The addresses to poll often. `None` is the Kubernetes API.
fn awaited_addresses(desired: &Desired, waits: &[Wait]) -> BTreeSet<Option<Host>> {
    let is_active = |wait: &&Wait| wait.deadline.is_some() || !matches!(wait.awaited, WaitReason::Turn(_));
    let names: BTreeSet<_> = waits.iter().filter(is_active).filter_map(|wait| wait.subject.node()).collect();
    let nodes = desired.cluster().nodes.iter();
    let awaited = nodes.filter(|node| node.role == Role::ControlPlane || names.contains(&node.name));
    awaited.flat_map(addresses).chain([None]).collect()
}
