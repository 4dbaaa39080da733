//! A scalar's spelling, and what Go's YAML library, which Talos uses, takes it to mean.

use std::sync::Arc;

/// A scalar as it was written.
#[derive(Clone)]
pub struct Scalar {
    text: Arc<str>,
    plain: bool,
    from_environment: bool,
}

/// What a scalar means where no field type says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resolved<'a> {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(&'a str),
}

impl Scalar {
    pub(crate) fn new(text: impl Into<Arc<str>>, plain: bool) -> Self {
        Self { text: text.into(), plain, from_environment: false }
    }

    /// The value of an environment variable, which nobody could put in quotes. It is a number or a boolean only if
    /// it would be written back with the same spelling, so `012345`, `1_000` and `TRUE` are text.
    pub fn from_environment(text: &str) -> Self {
        let is_integer = text.parse::<i64>().is_ok_and(|number| number.to_string() == text);
        Self { text: text.into(), plain: is_integer || matches!(text, "true" | "false"), from_environment: true }
    }

    pub fn is_from_environment(&self) -> bool {
        self.from_environment
    }

    /// What it means in a field that takes only numbers or only booleans. Quotes make it text even there.
    pub fn resolve_in_typed_field(&self) -> Resolved<'_> {
        if self.from_environment { resolve_plain(&self.text) } else { self.resolve() }
    }

    /// The spelling, without quotes or escapes.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it was written bare, and so may be a number, a boolean or null.
    pub fn is_plain(&self) -> bool {
        self.plain
    }

    pub fn is_null(&self) -> bool {
        self.plain && spells_null(&self.text)
    }

    pub fn resolve(&self) -> Resolved<'_> {
        if self.plain { resolve_plain(&self.text) } else { Resolved::Text(&self.text) }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        // The first test also makes `.nan` equal to itself.
        (self.plain == other.plain && self.text == other.text) || self.resolve() == other.resolve()
    }
}

fn spells_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

pub(crate) fn resolve_plain(text: &str) -> Resolved<'_> {
    match text {
        _ if spells_null(text) => Resolved::Null,
        "true" | "True" | "TRUE" => Resolved::Bool(true),
        "false" | "False" | "FALSE" => Resolved::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Resolved::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Resolved::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Resolved::Float(f64::NEG_INFINITY),
        _ if text.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '+' | '-' | '.')) => {
            number(text).unwrap_or(Resolved::Text(text))
        }
        _ => Resolved::Text(text),
    }
}

fn number(text: &str) -> Option<Resolved<'static>> {
    if !text.bytes().all(|byte| byte.is_ascii_hexdigit() || b"+-._xXoO".contains(&byte)) {
        return None;
    }
    let text = text.replace('_', "");
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    if !digits.starts_with('+')
        && let Ok(magnitude) = u64::from_str_radix(digits, radix)
    {
        let magnitude = i128::from(magnitude);
        return Some(Resolved::Int(if text.starts_with('-') { -magnitude } else { magnitude }));
    }
    text.parse().ok().filter(|float: &f64| float.is_finite()).map(Resolved::Float)
}

/// The booleans of YAML 1.1, which Go takes in a boolean field and Kubernetes takes anywhere.
pub(crate) fn old_bool(text: &str) -> Option<bool> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Resolved::{Bool, Float, Int, Null, Text};
    use super::*;

    #[test]
    fn plain_scalars_mean_what_go_takes_them_for() {
        for (text, expected) in [
            ("~", Null),
            ("True", Bool(true)),
            ("yes", Text("yes")),
            ("0", Int(0)),
            ("0644", Int(420)),
            ("0o644", Int(420)),
            ("0x1a4", Int(420)),
            ("-1_000", Int(-1000)),
            ("089", Float(89.0)),
            ("1.10", Float(1.1)),
            ("1e3", Float(1000.0)),
            (".5", Float(0.5)),
            ("1e999", Text("1e999")),
            ("1.2.3", Text("1.2.3")),
            ("0x+1", Text("0x+1")),
            ("+inf", Text("+inf")),
            ("1:30", Text("1:30")),
            ("-", Text("-")),
        ] {
            assert_eq!(resolve_plain(text), expected, "{text}");
        }
    }
}
