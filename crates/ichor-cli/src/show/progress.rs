//! A run as it goes: a live line for each node on a terminal, and plain timestamped lines elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ichor_engine::{Event, Reporter, Transfer};
use ichor_planner::{ActionKind, Outcome, Step, Subject, Wait};
use ichor_yaml::{Diagnostic, Severity};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::{plan, printable};
use crate::printer::Printer;

/// How often a log repeats a wait that goes on.
const REMINDER: Duration = Duration::from_secs(30);

/// What is said of a node that has nothing left to do.
pub(crate) enum Finished<'a> {
    As(&'static str),
    /// The run may have stopped waiting for a node, so this returns the nodes that were seen in maintenance mode.
    Reset {
        in_maintenance: &'a dyn Fn() -> BTreeSet<Subject>,
    },
}

pub(crate) struct Progress<'a> {
    printer: &'a Printer,
    agrees_to_all: bool,
    finished: Finished<'a>,
    bars: MultiProgress,
    width: usize,
    lines: BTreeMap<Subject, Line>,
    busy: BTreeSet<Subject>,
    /// The drain or check that each subject keeps retrying, which is printed only once.
    polling: BTreeMap<Subject, ActionKind>,
    /// The subject of each planned step that is still to come, so that a pause between two steps is not shown as done.
    to_come: Vec<Subject>,
    api_is_ready: bool,
}

struct Line {
    bar: ProgressBar,
    text: String,
    said: Instant,
}

impl<'a> Progress<'a> {
    pub(crate) fn new(printer: &'a Printer, nodes: &[&str], finished: Finished<'a>, agrees_to_all: bool) -> Self {
        let width = nodes.iter().map(|name| name.len()).max().unwrap_or(0).max(Subject::Cluster.to_string().len());
        let (bars, lines, busy) = (MultiProgress::new(), BTreeMap::new(), BTreeSet::new());
        if !printer.wants_bars() {
            bars.set_draw_target(ProgressDrawTarget::hidden());
        }
        Self {
            printer,
            agrees_to_all,
            finished,
            bars,
            width,
            lines,
            busy,
            polling: BTreeMap::new(),
            to_come: Vec::new(),
            api_is_ready: false,
        }
    }

    pub(crate) fn expect<'s>(&mut self, steps: impl Iterator<Item = &'s Step>) {
        self.to_come =
            steps.filter(|step| step.action.is_part_of_sequence()).map(|step| step.subject.clone()).collect();
    }

    /// `mark` stands in for the spinner once the line is at rest.
    fn say(&mut self, name: &Subject, text: &str, mark: Option<&str>) {
        let new_line =
            || Line { bar: self.bars.add(ProgressBar::new_spinner()), text: String::new(), said: Instant::now() };
        let line = self.lines.entry(name.clone()).or_insert_with(new_line);
        let is_new = line.text != text;
        if self.bars.is_hidden() {
            if is_new || (mark.is_none() && line.said.elapsed() >= REMINDER) {
                let time = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ");
                let still = if is_new { "" } else { "still " };
                self.printer.note(format_args!("{time} {name:0$}  {still}{1}", self.width, printable(text)));
                line.said = Instant::now();
            }
        } else if is_new {
            let template = match mark {
                Some(mark) => format!("{mark} {{prefix:.bold}}  {{wide_msg}}"),
                None => "{spinner:.cyan} {prefix:.bold}  {wide_msg} {elapsed:>4.dim}".to_owned(),
            };
            line.bar.set_style(
                ProgressStyle::with_template(&template).unwrap_or_else(|_| ProgressStyle::default_spinner()),
            );
            line.bar.set_prefix(format!("{name:0$}", self.width));
            line.bar.set_message(printable(text).replace('\n', " "));
            line.bar.reset_elapsed();
        } else if mark.is_none() && line.said.elapsed() >= Duration::from_millis(100) {
            line.bar.tick();
            line.said = Instant::now();
        }
        text.clone_into(&mut line.text);
    }

    /// A bar on a terminal, and a line for each tenth elsewhere.
    fn moved(&mut self, name: &Subject, Transfer { activity, done, total, .. }: Transfer) {
        let Some(total) = total.filter(|total| *total > 0) else { return self.say(name, activity, None) };
        if self.bars.is_hidden() {
            let percent = done.saturating_mul(10) / total * 10;
            return self.say(name, &format!("{activity}, {percent}% of {}", indicatif::HumanBytes(total)), None);
        }
        self.say(name, activity, None);
        let style =
            ProgressStyle::with_template("{spinner:.cyan} {prefix:.bold}  {msg} {wide_bar} {bytes}/{total_bytes}");
        if let (Some(line), Ok(style)) = (self.lines.get(name), style) {
            line.bar.set_style(style);
            line.bar.set_length(total);
            line.bar.set_position(done);
        }
    }

    fn waiting(&mut self, waits: &[Wait], findings: &[Diagnostic]) {
        let mut resting: BTreeSet<Subject> =
            self.lines.keys().filter(|name| !self.busy.contains(*name)).cloned().collect();
        let mut said = BTreeSet::new();
        for wait in waits {
            let name = &wait.subject;
            resting.remove(name);
            // Every step is followed by a momentary wait, which is not worth a line.
            if !wait.awaited.is_momentary() && said.insert(name) {
                self.say(name, &format!("waiting for {}", wait.awaited), None);
            }
        }
        let mut seen = None;
        for name in resting {
            let has_failed = findings.iter().any(|it| it.is_error() && it.object_name() == Some(&name.to_string()));
            match has_failed {
                true => self.say(&name, "failed", Some("✗")),
                false if self.to_come.contains(&name) => {}
                false if name == Subject::Cluster && !self.api_is_ready => {}
                false if name == Subject::Cluster => self.say(&name, "the Kubernetes API answers", Some("✓")),
                false => match self.finished {
                    Finished::As(text) => self.say(&name, text, Some("✓")),
                    Finished::Reset { in_maintenance } => {
                        if seen.get_or_insert_with(in_maintenance).contains(&name) {
                            self.say(&name, "in maintenance mode", Some("✓"));
                        } else {
                            self.say(&name, "reset, but not seen since", Some("!"));
                        }
                    }
                },
            }
        }
    }
}

impl Reporter for Progress<'_> {
    fn on_event(&mut self, event: Event<'_>) {
        match event {
            Event::Started(step) => {
                self.printer.keep_log();
                self.busy.insert(step.subject.clone());
                let earlier = match step.action.is_polled() {
                    true => self.polling.insert(step.subject.clone(), step.action.kind()),
                    false => self.polling.remove(&step.subject),
                };
                if earlier != Some(step.action.kind()) {
                    self.say(&step.subject, &step.action.to_string(), None);
                }
            }
            Event::Ended(step, outcome) => {
                self.busy.remove(&step.subject);
                let is_done = *outcome == Outcome::Done && step.action.is_part_of_sequence();
                if let Some(place) = self.to_come.iter().position(|it| is_done && *it == step.subject) {
                    self.to_come.swap_remove(place);
                }
                if let Outcome::Unknown(reason) = outcome {
                    self.say(&step.subject, &format!("checking whether the step took effect ({reason})"), None);
                }
            }
            Event::Api(is_ready) => self.api_is_ready = is_ready,
            Event::Moved(step, transfer) => self.moved(&step.subject, transfer),
            Event::Waiting(waits, findings) => self.waiting(waits, findings),
            Event::Stalled(finding) => {
                tracing::info!(target: "ichor::decide", printed = true, "stalled: {finding}");
                let warning = super::findings::text(&finding.clone().with_severity(Severity::Warning));
                self.bars.suspend(|| self.printer.note(format_args!("{warning}\n")));
            }
        }
    }

    fn confirm(&mut self, steps: &[Step]) -> bool {
        self.bars.suspend(|| {
            self.printer.alert(format_args!(
                "This was not in the plan:\n{}",
                plan::steps_text(steps, self.printer.secrets()).trim_end()
            ));
            self.agrees_to_all || self.printer.ask("Continue?") == Some(true)
        })
    }
}

/// Leaves the lines on the screen as they last were.
impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.lines.values().for_each(|line| line.bar.abandon());
    }
}
