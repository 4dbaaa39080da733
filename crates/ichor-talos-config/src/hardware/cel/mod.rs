//! The part of the Common Expression Language that disk and link selectors use.
//!
//! An expression outside that subset evaluates to "unknown", and is never reported as an error.

#[cfg(test)]
mod differential;
mod evaluate;
mod syntax;
mod tokens;

pub(super) use evaluate::Subject;
use evaluate::Value;

/// Why an expression has no value.
#[derive(Debug)]
enum Fault {
    /// Talos would refuse it. The reason quotes none of the expression, which may be secret.
    Broken(&'static str),
    /// The expression may be valid, but it is outside the supported subset.
    Beyond,
}

const NEEDS_U: Fault = Fault::Broken("sizes are unsigned, so a number needs a `u`, as in `100u * GB`");

fn verdict(expression: &str, subject: Subject<'_>) -> Result<bool, Fault> {
    let tree = syntax::parse(tokens::split(expression)?)?;
    match subject.evaluate(&tree)? {
        Value::Bool(verdict) => Ok(verdict),
        Value::Unknown => Err(Fault::Beyond),
        _ => Err(Fault::Broken("it is not a condition: compare the value with something")),
    }
}

/// `None` if the result is unknown, or if Talos would reject the expression.
pub(super) fn evaluate(expression: &str, subject: Subject<'_>) -> Option<bool> {
    verdict(expression, subject).ok()
}

/// Why Talos is certain to refuse a disk, volume or link selector, if it is.
pub(crate) fn selector_problem(expression: &str) -> Option<&'static str> {
    let subjects = [Subject::Disk(&super::Disk::default()), Subject::Link(&super::Link::default())];
    subjects.into_iter().find_map(|subject| match verdict(expression, subject) {
        Err(Fault::Broken(reason)) => Some(reason),
        _ => None,
    })
}

/// `text` as a CEL string literal, with any special characters escaped.
pub(crate) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            _ if c.is_control() => quoted.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
