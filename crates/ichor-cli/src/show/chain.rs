//! A live cluster's checks as a tree, with each symptom under its cause.

use std::fmt::Write;

use anstyle::Style;
use ichor_doctor::live::{Cause, Diagnosis, LinkState, Symptom};
use ichor_yaml::Severity;
use serde_json::{Value, json};

use super::{BOLD, GREEN, RED, YELLOW, counted, findings, printable};

const DIM: Style = Style::new().dimmed();
/// More nodes than this are counted, not named.
const MOST_NAMED: usize = 5;

/// Gathers the items that have one key, in the order in which each key first comes.
fn grouped<T, K: PartialEq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        match groups.iter_mut().find(|group| key(&group[0]) == key(&item)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

fn named<'a>(nodes: impl IntoIterator<Item = &'a Option<String>>) -> String {
    let names: Vec<&str> = nodes.into_iter().filter_map(Option::as_deref).collect();
    if names.len() > MOST_NAMED { counted(names.len(), "node") } else { names.join(", ") }
}

/// The first message, and the other nodes that have the same problem.
fn summary<'a>(message: &str, others: impl IntoIterator<Item = &'a Option<String>>) -> String {
    let (message, others) = (message.lines().next().unwrap_or_default(), named(others));
    printable(&if others.is_empty() { message.to_owned() } else { format!("{message} (also on {others})") })
}

fn kinds_of_cause(diagnosis: &Diagnosis) -> Vec<Vec<&Cause>> {
    grouped(&diagnosis.causes, |cause| (cause.link, cause.finding.code(), cause.finding.severity()))
}

fn symptoms_at<'a>(diagnosis: &'a Diagnosis, state: &LinkState) -> impl Iterator<Item = &'a Symptom> {
    diagnosis.causes.iter().flat_map(|cause| &cause.symptoms).filter(|symptom| symptom.link == state.link)
}

/// One word for the state of a check, as it appears in JSON.
fn verdict(diagnosis: &Diagnosis, state: &LinkState) -> &'static str {
    let own = diagnosis.causes.iter().filter(|cause| cause.link == state.link);
    match own.map(|cause| cause.finding.severity()).min() {
        Some(Severity::Error) => "broken",
        _ if symptoms_at(diagnosis, state).next().is_some() => "symptom",
        Some(Severity::Warning) => "warning",
        _ if state.sound.is_empty() && !state.unseen.is_empty() => "unseen",
        _ => "sound",
    }
}

/// The text for a check: a line beside its name, and further lines below.
fn lines(diagnosis: &Diagnosis, state: &LinkState) -> Vec<String> {
    let mut lines = Vec::new();
    for causes in kinds_of_cause(diagnosis).into_iter().filter(|causes| causes[0].link == state.link) {
        lines.push(summary(causes[0].finding.message(), causes[1..].iter().map(|cause| &cause.node)));
        let mut symptoms: Vec<&Symptom> = causes.iter().flat_map(|cause| &cause.symptoms).collect();
        symptoms.sort_by_key(|symptom| symptom.link);
        let kinds = grouped(symptoms, |symptom| (symptom.link, symptom.finding.code()));
        for (index, kind) in kinds.iter().enumerate() {
            let branch = if index + 1 == kinds.len() { "└─" } else { "├─" };
            let said = summary(kind[0].finding.message(), kind[1..].iter().map(|symptom| &symptom.node));
            lines.push(format!("{DIM}{branch} so {said}{DIM:#}"));
        }
    }
    let is_plain = lines.is_empty() && state.unseen.is_empty();
    if lines.is_empty() && symptoms_at(diagnosis, state).next().is_some() {
        let nodes = named(symptoms_at(diagnosis, state).map(|symptom| &symptom.node));
        lines.push(format!("{DIM}a symptom{}{}{DIM:#}", if nodes.is_empty() { "" } else { " on " }, printable(&nodes)));
    } else if is_plain || (lines.is_empty() && !state.sound.is_empty()) {
        lines.push(printable(&named(&state.sound)));
    }
    for unseen in grouped(&state.unseen, |(_, why)| why.clone()) {
        let nodes = named(unseen.iter().map(|(node, _)| node));
        let place = if nodes.is_empty() { String::new() } else { format!(" on {nodes}") };
        lines.push(format!("{DIM}{}{DIM:#}", printable(&format!("not checked{place}: {}", unseen[0].1))));
    }
    lines
}

pub(crate) fn tree(diagnosis: &Diagnosis) -> String {
    let mut text = format!("{BOLD}{}{BOLD:#}\n", printable(&diagnosis.cluster));
    for (index, state) in diagnosis.links.iter().enumerate() {
        let (branch, stem) = if index + 1 == diagnosis.links.len() { ("└─", " ") } else { ("├─", "│") };
        let (mark, style) = match verdict(diagnosis, state) {
            "broken" => ("✗", RED),
            "symptom" => ("·", DIM),
            "warning" => ("!", YELLOW),
            "unseen" => ("?", DIM),
            _ => ("✓", GREEN),
        };
        let said = lines(diagnosis, state).join(&format!("\n{stem}{:17}", ""));
        let _ = writeln!(text, "{}", format!("{branch} {style}{mark}{style:#} {:12} {said}", state.link).trim_end());
    }
    text
}

/// The tree, and then each kind of cause with its fix.
pub(crate) fn text(diagnosis: &Diagnosis) -> String {
    let mut text = tree(diagnosis);
    for causes in kinds_of_cause(diagnosis) {
        let _ = writeln!(text, "\n{}", findings::text(&causes[0].finding));
    }
    if diagnosis.causes.iter().all(|cause| !cause.finding.is_error()) {
        let is_whole = diagnosis.links.iter().all(|state| state.unseen.is_empty());
        let verdict = match (diagnosis.causes.is_empty(), is_whole) {
            (true, true) => "All checks passed.",
            (false, true) => "No errors found.",
            (_, false) => "No errors found among the checks that could be made.",
        };
        let _ = writeln!(text, "\n{verdict}");
    }
    text
}

pub(crate) fn json(diagnosis: &Diagnosis) -> Value {
    let symptom = |symptom: &Symptom| {
        let mut entry = findings::json(&symptom.finding);
        entry["link"] = symptom.link.id().into();
        entry
    };
    let cause = |cause: &Cause| {
        let mut entry = findings::json(&cause.finding);
        (entry["link"], entry["symptoms"]) = (cause.link.id().into(), cause.symptoms.iter().map(symptom).collect());
        entry
    };
    let link = |state: &LinkState| {
        let unseen: Value = state.unseen.iter().map(|(node, why)| json!({"node": node, "reason": why})).collect();
        json!({"link": state.link.id(), "state": verdict(diagnosis, state), "unseen": unseen})
    };
    let (chain, found): (Value, Value) =
        (diagnosis.links.iter().map(link).collect(), diagnosis.causes.iter().map(cause).collect());
    json!({"cluster": diagnosis.cluster, "chain": chain, "findings": found})
}
