//! One command: the plan, consent, and then the engine's loop.

use std::rc::Rc;
use std::time::Duration;

use ichor_yaml::Findings;

use super::history::History;
use super::judge::{End, Grounds, Promise, require};
use super::sight::Watcher;
use super::specs::{NAMES, serial_of};
use super::tasks::subject_of;
use super::wire::{Flight, Leg};
use crate::guard::Guard;
use crate::{Action, Api, Decision, Intent, Next, Plan, Request, Run, Step, Time, Verdict, Wait};

const MOST_DECISIONS: u32 = 1500;
/// The pauses, in seconds, while nothing happens. They grow, so that deadlines are reached in few decisions.
const LULLS: [u64; 5] = [4, 10, 35, 125, 900];

pub(super) enum Ending {
    Done,
    /// With the errors, and the waits that ran out.
    Stopped(Findings, Vec<Wait>),
    Killed,
}

impl History {
    pub(super) fn plan(&mut self, request: &Request) -> (Plan, Watcher) {
        let mut watcher = Watcher::start(&mut self.world, self.spec);
        // The engine looks at them again and again only in a run that may remove them or leave them behind.
        if request.prune || request.intent == Intent::Down || !Guard::PruneIsAsked.holds() {
            watcher.watch_orphans(&mut self.world);
        }
        (crate::plan(self.spec.desired(), request, &watcher.observed, &self.record, Time::ZERO), watcher)
    }

    pub(super) fn run(&mut self, request: Request) -> Result<Ending, End> {
        note!(self.world, "RUN {request:?} with {:?} and {:?}", self.spec, self.record);
        self.has_named_bootstrap_node |= request.bootstrap.is_some();
        let is_smooth = self.weather.is_calm() && self.flights.is_empty() && self.world.next_event().is_none();
        let (plan, mut watcher) = self.plan(&request);
        // No plan can show what a worker needs whose API opens only once a control plane is up.
        let is_in_sight = self.spec.slots.iter().all(|slot| watcher.gist(*slot).member || watcher.gist(*slot).blank);
        note!(self.world, "the plan: {:?}", deeds(plan.steps()));
        if !plan.refusals.is_empty() {
            note!(self.world, "refused: {:?}", messages(&plan.refusals));
            return Ok(Ending::Stopped(plan.refusals, Vec::new()));
        }
        let agreed: Vec<Step> = plan.steps().cloned().collect();
        let is_asked = agreed.iter().any(Step::is_destructive);
        if is_asked && self.world.rng.bool() {
            self.think(&mut watcher)?;
        }
        let request = Rc::new(request);
        let mut run = Command {
            consent: Rc::new(if is_asked { agreed.clone() } else { Vec::new() }),
            state: Run::new(self.spec.desired(), &request, self.record.clone(), agreed),
            request: Rc::clone(&request),
            watcher,
            lull: 0,
            wants_lock: false,
        };
        let ending = self.converge(&mut run);
        self.runs += 1;
        // Only the reboot tells whether an earlier run's installer finished, and a plan takes it that it did.
        let count = |is_it: fn(&Action) -> bool| plan.steps().map(|step| &step.action).filter(|it| is_it(it)).count();
        let resumes_install = count(|task| matches!(task, Action::Reboot { into: Some(_), .. }))
            > count(|task| matches!(task, Action::Upgrade(_)));
        if is_smooth && is_in_sight && !resumes_install && matches!(ending, Ok(Ending::Done)) {
            let (shown, done) = (deeds(plan.steps()), deeds(run.state.completed().iter()));
            require(shown == done, Promise::AsPlanned, || format!("the plan was {shown:?}, and the run {done:?}"))?;
        }
        ending
    }

    /// The world moves on while a person reads.
    fn think(&mut self, watcher: &mut Watcher) -> Result<(), End> {
        self.maybe_fault();
        let until = self.world.within(1..20);
        self.pass(until)?;
        if watcher.is_waiting() {
            watcher.refresh(&mut self.world, 0);
        }
        watcher.refresh(&mut self.world, 0);
        Ok(())
    }

    fn converge(&mut self, run: &mut Command<'_>) -> Result<Ending, End> {
        for _ in 0..MOST_DECISIONS {
            let now = run.watcher.now(&self.world);
            let (decision, next) = run.state.decide(&run.watcher.observed, now);
            run.wants_lock |= decision.wants_lock;
            if let Next::Proceed(verdict) = next {
                self.start(run, &decision);
                run.state.start(&decision);
                let Decision { mut refusals, findings, waits, record, .. } = decision;
                self.record = record;
                note!(
                    self.world,
                    "{verdict:?}: {:?} {:?}",
                    awaited(&waits),
                    messages(refusals.iter().chain(&findings))
                );
                match verdict {
                    Verdict::Working => {}
                    Verdict::Done => return Ok(Ending::Done),
                    Verdict::Stopped => {
                        refusals.extend(findings);
                        return Ok(Ending::Stopped(refusals, waits));
                    }
                }
            } else if let Next::Ask(unshown) = next {
                note!(self.world, "asked again: {:?}", deeds(unshown.iter()));
                Rc::make_mut(&mut run.consent).extend(unshown.iter().cloned());
                run.state.agree(unshown);
                self.think(&mut run.watcher)?;
                continue;
            }
            if self.is_killed(run.lull) {
                note!(self.world, "KILLED");
                return Ok(Ending::Killed);
            }
            self.maybe_fault();
            self.await_news(run)?;
        }
        Err(End::Broken(Promise::RunsEnd, format!("no end after {MOST_DECISIONS} decisions")))
    }

    fn start(&mut self, run: &mut Command<'_>, decision: &Decision) {
        let (watcher, memory) = (&run.watcher, &mut self.memory);
        // With every control plane blank and no member in sight, ichor takes the cluster to be gone.
        let is_gone = || self.spec.control_planes().all(|slot| watcher.gist(slot).blank);
        if run.request.intent == Intent::Down {
            *memory = Default::default();
        } else if watcher.shows(|gist| gist.etcd_data) {
            (memory.saw_etcd_data, memory.asked) = (true, None);
        } else if run.state.progress().is_empty() && !watcher.shows(|gist| gist.member) && is_gone() {
            (memory.saw_etcd_data, memory.asked) = (false, None);
        }
        let has_quorum = self.spec.control_planes().any(|slot| watcher.gist(slot).healthy) || self.world.has_quorum();
        memory.restoring =
            !has_quorum && (memory.restoring || (run.request.intent == Intent::Restore && !decision.steps.is_empty()));
        let works = self.weather.is_calm() && matches!(self.world.api(), Api::Ready(_));
        for &slot in self.spec.slots.iter().filter(|_| run.request.intent == Intent::Up) {
            let gist = watcher.gist(slot);
            if gist.member && gist.serial == Some(self.world.machines[slot].serial) {
                memory.machines[slot] = gist.serial;
            }
        }
        for step in &decision.steps {
            note!(self.world, "start {}: {}", step.subject, step.action);
            let grounds = Grounds {
                run: self.runs,
                at: self.world.now,
                spec: self.spec,
                request: Rc::clone(&run.request),
                consent: Rc::clone(&run.consent),
                memory: self.memory,
                gists: std::array::from_fn(|slot| watcher.gist(slot)),
                sign_of_cluster: watcher.shows(|gist| gist.sign_of_cluster),
                had_pods: std::array::from_fn(|slot| {
                    works
                        && self.world.machines[slot].boot.kubelet
                        && watcher.observed.api().nodes().is_some_and(|all| all.iter().any(|it| it.name == NAMES[slot]))
                }),
                sees_rival: self.has_rival && watcher.observed.api().nodes().is_some(),
                api_answers: watcher.shows(|gist| gist.sign_of_cluster && !gist.member),
            };
            if let Some(slot) = subject_of(step).filter(|_| !matches!(step.action, Action::Pull(_))) {
                self.ledger.touched[slot] = self.runs;
            }
            match (&step.action, subject_of(step)) {
                (Action::Bootstrap { .. }, slot) => (self.memory.asked, self.memory.saw_etcd_data) = (slot, false),
                (Action::Upgrade(_), Some(slot)) => {
                    self.memory.installing[slot] = step.target.as_ref().and_then(|it| it.boot_id.parse().ok());
                }
                (Action::Reset, _) | (_, None) => {}
                (action, _) if action.is_part_of_sequence() => {}
                (_, Some(slot)) => self.memory.machines[slot] = step.target.as_ref().map(|it| serial_of(&it.machine)),
            }
            self.flights.push(Flight { step: step.clone(), grounds, due: self.world.within(0..1), leg: Leg::Connect });
            run.lull = 0;
        }
    }

    /// Jumps to when there may be something new to decide.
    fn await_news(&mut self, run: &mut Command<'_>) -> Result<(), End> {
        let before = self.world.now;
        let soon = self.world.within(if self.weather.is_laggy { 0..6 } else { 3..8 });
        let until = if run.watcher.is_waiting() || !self.flights.is_empty() {
            soon
        } else {
            let lull = before + Duration::from_secs(LULLS[run.lull.min(LULLS.len() - 1)]);
            run.lull += 1;
            self.world.next_event().map_or(lull, |event| event.min(lull)).max(soon)
        };
        for (step, outcome) in self.pass(until)? {
            note!(self.world, "end {}: {outcome:?}", step.subject);
            run.state.step_ended(step, outcome, run.watcher.now(&self.world));
            run.lull = 0;
        }
        let lags = self.weather.is_laggy && until - before < Duration::from_secs(6) && self.world.rng.bool();
        run.watcher.refresh(&mut self.world, if lags { 40 } else { 0 });
        if run.request.prune || run.request.intent == Intent::Down {
            run.watcher.watch_orphans(&mut self.world);
        }
        if run.wants_lock {
            run.watcher.tend_lock(&self.world, self.has_rival);
        }
        Ok(())
    }
}

struct Command<'a> {
    state: Run<'a>,
    request: Rc<Request>,
    watcher: Watcher,
    /// What the user was really asked about.
    consent: Rc<Vec<Step>>,
    /// How many times nothing was in flight since a step last started or ended.
    lull: usize,
    wants_lock: bool,
}

/// By node, and in their order for each.
pub(super) fn deeds<'a>(steps: impl Iterator<Item = &'a Step>) -> Vec<String> {
    let mut steps: Vec<&Step> = steps.collect();
    steps.sort_by_key(|step| &step.subject);
    steps.iter().map(|step| format!("{}: {}", step.subject, step.action)).collect()
}

pub(super) fn awaited(waits: &[Wait]) -> Vec<String> {
    waits.iter().map(|wait| format!("{} awaits {}", wait.subject, wait.awaited)).collect()
}

pub(super) fn messages<'a>(findings: impl IntoIterator<Item = &'a ichor_yaml::Diagnostic>) -> Vec<&'a str> {
    findings.into_iter().map(|finding| finding.message()).collect()
}
