//! Steps, before and after they are taken.

use std::fmt::Write;

use ichor_planner::{Action, Erase, Plan, Step};
use ichor_talos_config::Change;
use ichor_yaml::{Indent, Node};
use serde_json::{Value, json};

use super::{BOLD, GREEN, RED, YELLOW, counted, machines, printable};

/// What a diff does with secrets, and with the free text that only the cluster has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Secrets {
    Hidden,
    Shown,
}

impl Secrets {
    fn in_change(self, change: &Change) -> Change {
        if self == Self::Shown { change.revealed() } else { change.clone() }
    }
}

/// A value that would make its line longer than this goes on lines of its own.
const WIDEST_CHANGE: usize = 110;

pub(crate) fn text(cluster: &str, plan: &Plan, secrets: Secrets) -> String {
    let width = plan.steps().map(|step| step.subject.to_string().len()).max().unwrap_or(0);
    let mut out = format!("{BOLD}Plan for {cluster}: {}{BOLD:#}\n", counted(plan.steps().count(), "step"));
    for (number, stage) in (1..).zip(&plan.stages) {
        for (index, step) in stage.iter().enumerate() {
            write_step(&mut out, &if index == 0 { format!("{number}.") } else { String::new() }, step, width, secrets);
        }
    }
    for wait in &plan.waits {
        if let Some(step) = &wait.held {
            write_step(&mut out, "?", step, width, secrets);
            let _ = writeln!(out, "{:width$}       after waiting for {}", "", printable(&wait.awaited.to_string()));
        }
    }
    out
}

pub(crate) fn steps_text(steps: &[Step], secrets: Secrets) -> String {
    let mut out = String::new();
    steps.iter().for_each(|step| write_step(&mut out, "", step, 0, secrets));
    out
}

fn write_step(out: &mut String, mark: &str, step: &Step, width: usize, secrets: Secrets) {
    let style = if step.is_destructive() { YELLOW } else { anstyle::Style::new() };
    let action = printable(&step.action.to_string());
    let _ = writeln!(out, "{mark:>4} {BOLD}{:width$}{BOLD:#}  {style}{action}{style:#}", step.subject);
    let created = creates(step).into_iter().map(|object| format!("+ {object}"));
    write_lines(out, created.chain(changes(step).iter().flat_map(|change| change_lines(&secrets.in_change(change)))));
    if let Action::Update { impact, .. } = &step.action {
        if !impact.restarts.is_empty() && !impact.needs_reboot {
            let restarts: Vec<&str> = impact.restarts.iter().copied().collect();
            let _ = writeln!(out, "       Talos restarts {}", restarts.join(", "));
        }
        for risk in &impact.risks {
            let _ = writeln!(out, "       {YELLOW}! {}{YELLOW:#}", printable(&risk.to_string()));
        }
    }
}

pub(crate) fn changes_text(changes: &[Change], secrets: Secrets) -> String {
    let mut out = String::new();
    write_lines(&mut out, changes.iter().flat_map(|change| change_lines(&secrets.in_change(change))));
    out
}

fn write_lines(out: &mut String, lines: impl Iterator<Item = String>) {
    for line in lines {
        let style = match line.chars().next() {
            Some('+') => GREEN,
            Some('-') => RED,
            _ => anstyle::Style::new(),
        };
        let _ = writeln!(out, "       {style}{}{style:#}", super::without_controls(&line));
    }
}

fn changes(step: &Step) -> &[Change] {
    match &step.action {
        Action::Update { changes, .. } => changes,
        Action::Addon(addon_action) => addon_action.changes(),
        Action::Provide(operation) => operation.changes(),
        _ => &[],
    }
}

fn risks(step: &Step) -> Vec<String> {
    match &step.action {
        Action::Update { impact, .. } => impact.risks.iter().map(ToString::to_string).collect(),
        _ => Vec::new(),
    }
}

fn creates(step: &Step) -> Vec<String> {
    step.addon_action().into_iter().flat_map(|addon_action| addon_action.creates()).map(ToString::to_string).collect()
}

fn change_lines(change: &Change) -> Vec<String> {
    let line = change.to_string();
    if line.len() <= WIDEST_CHANGE && !line.contains("\\n") {
        return vec![line];
    }
    let block = |value: &Option<Node>| match value {
        None => String::new(),
        Some(value) => value.as_str().map_or_else(|| ichor_yaml::emit([value], Indent::Two), str::to_owned),
    };
    let (old, new) = (block(&change.old), block(&change.new));
    let place = change.document.iter().chain([&change.path]).filter(|part| !part.is_empty()).cloned();
    let heading = format!("{} {}:", line.chars().next().unwrap_or('~'), place.collect::<Vec<_>>().join(": "));
    let diff = similar::TextDiff::from_lines(&old, &new);
    let hunks = diff.grouped_ops(1);
    let lines = hunks.iter().flatten().flat_map(|operation| diff.iter_changes(operation));
    let lines = lines.map(|line| format!("{}   {}", line.tag(), line.value().trim_end_matches('\n')));
    std::iter::once(heading).chain(lines).collect()
}

pub(crate) fn json(plan: &Plan, secrets: Secrets) -> Value {
    let staged = (1..).zip(&plan.stages).flat_map(|(number, stage)| stage.iter().map(move |step| (Some(number), step)));
    let held = plan.waits.iter().filter_map(|wait| wait.held.as_ref()).map(|step| (None::<u32>, step));
    let steps = staged.chain(held).map(|(stage, step)| {
        let mut step = step_json(step, secrets);
        step["stage"] = json!(stage);
        step
    });
    let waits = plan.waits.iter().map(|wait| {
        json!({"subject": wait.subject.to_string(), "node": wait.subject.node().map(|node| node.as_str()), "for": wait.awaited.to_string()})
    });
    json!({"steps": steps.collect::<Value>(), "waits": waits.collect::<Value>()})
}

pub(crate) fn change_json(change: &Change, secrets: Secrets) -> Value {
    let change = secrets.in_change(change);
    let (old, new) = (change.old.as_ref().map(Node::to_json), change.new.as_ref().map(Node::to_json));
    json!({"document": change.document, "path": change.path, "old": old, "new": new})
}

pub(crate) fn step_json(step: &Step, secrets: Secrets) -> Value {
    let erases = match &step.action {
        Action::Configure { erase: Some(Erase::Drive(drive)), .. } => machines::drive_json(drive),
        _ => Value::Null,
    };
    json!({
        "subject": step.subject.to_string(),
        "node": step.subject.node().map(|node| node.as_str()),
        "action": step.action.name(),
        "description": step.action.to_string(),
        "destructive": step.is_destructive(),
        "reboot": step.action.reboots(),
        "file": step.action.saves_to().map(|path| path.display().to_string()),
        "erases": erases,
        "risks": risks(step),
        "creates": creates(step),
        "changes": changes(step).iter().map(|change| change_json(change, secrets)).collect::<Value>(),
    })
}
