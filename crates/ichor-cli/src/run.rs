//! A run that changes a cluster: its plan is shown, confirmed, prepared for and executed.

use ichor_engine::{Lock, Recipients, StateFolder};
use ichor_planner::{Intent, Plan, Request, State, Step, Subject};
use ichor_spec::Lifecycle;
use ichor_yaml::{Diagnostic, Findings};
use serde_json::{Value, json};

use crate::args::Pace;
use crate::live::Live;
use crate::printer::Printer;
use crate::project::Project;
use crate::show::progress::{Finished, Progress};
use crate::{Exit, Failure, credentials, rotation_file, show};

pub(crate) struct Run<'a> {
    pub(crate) request: Request,
    project: &'a Project,
    agrees_to_all: bool,
    printer: &'a Printer,
    lock: Lock,
    shown: Findings,
}

impl<'a> Run<'a> {
    /// Takes the folder's lock, so this must come before the cluster is first observed.
    pub(crate) fn begin(
        project: &'a Project,
        mut request: Request,
        pace: &Pace,
        printer: &'a Printer,
    ) -> Result<Self, Diagnostic> {
        request.timeout = pace.timeout;
        request.is_unattended = pace.yes;
        let lock = StateFolder::of(&project.cluster).lock()?;
        printer.open_log(lock.folder(), &format!("{:?}", request.intent).to_lowercase());
        let cluster = &project.cluster;
        tracing::info!(
            target: "ichor",
            "{} has {} in its spec, with Talos {} and Kubernetes {}",
            cluster.name,
            show::counted(cluster.nodes.len(), "node"),
            cluster.talos.version,
            cluster.kubernetes.version
        );
        Ok(Self { request, project, agrees_to_all: pace.yes, printer, lock, shown: Findings::new() })
    }

    /// Shows the plan, and gets consent where it needs any.
    pub(crate) fn agree(&mut self, plan: &Plan) -> Result<(), Failure> {
        let remarks = plan.findings.iter().filter(|finding| !finding.is_error());
        let remarks: Findings = self.project.warnings.iter().chain(remarks).cloned().collect();
        if !plan.refusals.is_empty() {
            return Err(Failure(plan.refusals.iter().cloned().chain(remarks).collect()));
        }
        self.show_new(remarks);
        for step in plan.steps() {
            tracing::info!(target: "ichor::decide", printed = true, "planned for {}: {}", step.subject, step.action);
        }
        let text = show::plan::text(&self.project.cluster.name, plan, self.printer.secrets());
        // These erase nothing, and still cannot be taken back.
        let is_drastic = matches!(self.request.intent, Intent::Rotate | Intent::Shutdown);
        if self.agrees_to_all || !plan.steps().any(|step| is_drastic || step.is_destructive()) {
            if plan.steps().next().is_some() {
                self.printer.note(text);
            }
            return Ok(());
        }
        self.printer.alert(text);
        let answer = self.printer.ask("Continue?");
        if answer == Some(true) { Ok(()) } else { Err(ichor_engine::not_confirmed(answer.is_some()).into()) }
    }

    /// Prepares what the steps rely on: the schematics, a key for the snapshot, and credentials.
    pub(crate) async fn prepare(&mut self, live: &Live, plan: &Plan) -> Result<(), Failure> {
        let cluster = &self.project.cluster;
        let registered = ichor_engine::register_schematics(cluster, &live.needing_images(plan)).await;
        if registered.iter().any(Diagnostic::is_error) {
            return Err(Failure(registered));
        }
        self.show_new(registered);
        if plan.steps().any(|step| step.action.saves_to().is_some())
            && let Some(key) = Recipients::of(cluster)?.new_key
        {
            self.printer.alert(format_args!(
                "Created an age key in {}\nBack it up now: without it nobody can decrypt the snapshots.",
                key.display()
            ));
        }
        // Credentials are written before the first step, so that talosctl works if a node gets stuck.
        credentials::keep(cluster, &rotation_file::issuer(self.project, live.desired.secrets().clone())?)?;
        Ok(())
    }

    /// Runs the steps. Unless the run fails, prints what `success` makes of the number of steps taken.
    pub(crate) async fn carry_out(mut self, live: &Live, plan: &Plan, success: impl FnOnce(usize) -> String) -> Exit {
        let done = self.execute(live, plan).await;
        self.conclude(&done, json!({}), success)
    }

    /// Runs the steps, and returns those that were taken.
    pub(crate) async fn execute(&mut self, live: &Live, plan: &Plan) -> Vec<Step> {
        let cluster = &self.project.cluster;
        let subjects: Vec<String> = plan.steps().map(|step| step.subject.to_string()).collect();
        let names: Vec<&str> =
            cluster.nodes.iter().map(|node| node.name.as_str()).chain(subjects.iter().map(String::as_str)).collect();
        let in_maintenance = || {
            let observed = live.watcher.observed();
            let nodes = ichor_planner::status(&live.desired, &self.request, &observed).into_iter();
            let blank = nodes.filter(|node| matches!(node.state, State::Maintenance));
            blank.map(|node| Subject::Node(node.spec.name.clone())).collect()
        };
        let finished = match (self.request.intent, cluster.provider.lifecycle()) {
            (Intent::Down, Lifecycle::Created | Lifecycle::Delegated) => Finished::As("deleted"),
            (Intent::Down, _) => Finished::Reset { in_maintenance: &in_maintenance },
            (Intent::Shutdown, _) => Finished::As("off"),
            (Intent::Up, _) if !self.request.prune => Finished::As("up to date"),
            _ => Finished::As("done"),
        };
        let mut progress = Progress::new(self.printer, &names, finished, self.agrees_to_all);
        progress.expect(plan.steps());
        let agreed = plan.steps().cloned().collect();
        let report =
            ichor_engine::converge(&live.desired, &self.request, &live.watcher, &self.lock, agreed, &mut progress)
                .await;
        drop(progress);
        self.show_new(report.findings);
        report.done
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.shown.iter().any(Diagnostic::is_error)
    }

    /// With `--json`, prints `report` with the steps and the findings added.
    pub(crate) fn conclude(mut self, done: &[Step], mut report: Value, success: impl FnOnce(usize) -> String) -> Exit {
        if self.printer.wants_json() {
            self.shown.sort_by_key(Diagnostic::severity);
            report["steps"] = done.iter().map(|step| show::plan::step_json(step, self.printer.secrets())).collect();
            self.printer.conclude(report, &self.shown);
        }
        let exit = Exit::judging(&self.shown);
        if matches!(exit, Exit::Success) {
            self.printer.note(success(done.len()));
        }
        exit
    }

    pub(crate) fn show_new(&mut self, mut new: Findings) {
        new.retain(|it| !self.shown.iter().any(|old| old.code() == it.code() && old.message() == it.message()));
        self.printer.findings(&new);
        self.shown.extend(new);
    }
}
