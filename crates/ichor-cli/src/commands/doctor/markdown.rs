//! Findings for a bug report. No line of any file is quoted, and messages hold no secret.

use std::path::Path;

use ichor_yaml::{Diagnostic, Span};

use super::print::subject;
use crate::show::{findings, printable};

/// `summary` is Markdown already. Each finding comes with its symptoms.
pub(super) fn page<'a>(summary: &str, found: impl Iterator<Item = (&'a Diagnostic, Vec<&'a Diagnostic>)>) -> String {
    let mut page = format!("## ichor doctor {}\n\n{summary}\n", env!("CARGO_PKG_VERSION"));
    for (index, (finding, symptoms)) in found.enumerate() {
        let rank = if index == 0 && finding.is_error() { ", the most likely root cause" } else { "" };
        page += &format!("\n### {}. `{}` ({}{rank})\n\n", index + 1, finding.code(), finding.severity());
        page += &format!("{}\n\n", prose(&findings::message(finding)));
        let places = [finding.span().map(place), subject(finding)].into_iter().flatten();
        let places: Vec<String> = places.map(|it| format!("`{}`", it.replace(['`', '\n'], " "))).collect();
        if !places.is_empty() {
            page += &format!("- Where: {}\n", places.join(", "));
        }
        page.extend(symptoms.iter().map(|symptom| format!("- Symptom: {}\n", prose(symptom.message()))));
        page.extend(finding.help_text().map(|help| format!("- Fix: {}\n", prose(help))));
    }
    printable(&page)
}

/// An absolute path would reveal the user's name, and tell a reader nothing.
fn place(span: &Span) -> String {
    let path = Path::new(span.source().name());
    let name = path.file_name().filter(|_| path.is_absolute()).unwrap_or(path.as_os_str());
    format!("{}:{}", name.display(), span.line())
}

/// Keeps code spans, and makes all else plain text on one line.
fn prose(text: &str) -> String {
    // Once it is escaped, a secret is no longer recognised.
    let text = ichor_secrecy::scrub(text);
    let parts: Vec<&str> = text.split('`').collect();
    let is_paired = !parts.len().is_multiple_of(2);
    let escaped = |part: &str| {
        part.chars()
            .flat_map(|c| "\\<>[]*_@#|&~".contains(c).then_some('\\').into_iter().chain([c]))
            .collect::<String>()
    };
    let parts = parts.iter().enumerate().map(|(index, part)| match is_paired && index % 2 == 1 {
        true => (*part).to_owned(),
        false => escaped(part),
    });
    parts.collect::<Vec<_>>().join(if is_paired { "`" } else { "\\`" }).replace('\n', " ")
}
