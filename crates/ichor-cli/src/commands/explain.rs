//! `explain`.

use ichor_yaml::{Rule, closest};
use serde_json::{Value, json};

use crate::printer::Printer;
use crate::rules::{self, BAD_ARGUMENT};
use crate::show::{BOLD, table};
use crate::{Exit, Failure};

const MOST_SUGGESTED: usize = 5;

pub(super) fn run(code: Option<&str>, printer: &Printer) -> Result<Exit, Failure> {
    let all = rules::all();
    let (text, json) = match code.map(|code| code.trim().to_lowercase()) {
        None => {
            let row = |rule: &&Rule| [rule.code.to_owned(), rule.severity.to_string(), rule.title.to_owned()];
            let rules: Value = all.iter().copied().map(rule_json).collect();
            (table(["CODE", "SEVERITY", "MEANING"], all.iter().map(row)), json!({"rules": rules}))
        }
        Some(code) => {
            let rule = all.iter().find(|rule| rule.code == code).ok_or_else(|| {
                let codes = || all.iter().map(|rule| rule.code);
                let mut near: Vec<&str> = closest(&code, codes()).into_iter().collect();
                if near.is_empty() {
                    near.extend(codes().filter(|known| known.contains(&code)).take(MOST_SUGGESTED));
                }
                let help = if near.is_empty() {
                    "`ichor explain` lists them all".to_owned()
                } else {
                    format!("did you mean `{}`?", near.join("` or `"))
                };
                BAD_ARGUMENT.finding(format!("no finding has the code {code:?}")).help(help)
            })?;
            let Rule { severity, title, explanation, .. } = rule;
            (format!("{BOLD}{code}{BOLD:#} ({severity}): {title}\n\n{explanation}\n"), rule_json(rule))
        }
    };
    printer.text(text);
    if printer.wants_json() {
        printer.file(format_args!("{json:#}\n"));
    }
    Ok(Exit::Success)
}

fn rule_json(rule: &Rule) -> Value {
    let Rule { code, severity, title, explanation, .. } = rule;
    json!({"code": code, "severity": severity.to_string(), "title": title, "explanation": explanation})
}
