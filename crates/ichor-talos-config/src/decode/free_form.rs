//! Values that have no typed field, so that their type is inferred from how they are written.

use std::cmp::Ordering;

use ichor_yaml::{Map, Node, Resolved, Value};

/// The value as Go writes it after reading it: numbers in decimal, and keys in order.
pub(crate) fn normalised(node: &Node) -> Node {
    let decoded = match &node.value {
        Value::List(items) => Node::list(items.iter().map(normalised)),
        Value::Map(map) => {
            let mut map: Map = map.entries().map(|(key, value)| (key, normalised(value))).collect();
            map.sort_by(natural_order);
            map.into()
        }
        Value::Scalar(scalar) => match scalar.resolve() {
            Resolved::Null => Node::null(),
            Resolved::Bool(value) => value.into(),
            Resolved::Int(value) => value.into(),
            Resolved::Float(value) => Node::plain(float(value)),
            Resolved::Text(text) if scalar.is_plain() && is_date(text) => format!("{text}T00:00:00Z").into(),
            Resolved::Text(text) if scalar.is_plain() => text.into(),
            Resolved::Text(_) => return node.clone(),
        },
    };
    decoded.derived_from(node)
}

fn is_date(text: &str) -> bool {
    let date = || {
        let mut parts = text.split('-');
        let mut part = |length| parts.next().filter(|part| part.len() == length && !part.starts_with('+'));
        let (year, month, day) = (part(4)?.parse().ok()?, part(2)?.parse::<u8>().ok()?, part(2)?.parse().ok()?);
        time::Date::from_calendar_date(year, month.try_into().ok()?, day).ok()
    };
    text.len() == 10 && date().is_some()
}

fn float(value: f64) -> String {
    if !value.is_finite() {
        return if value.is_nan() {
            ".nan"
        } else if value > 0.0 {
            ".inf"
        } else {
            "-.inf"
        }
        .to_owned();
    }
    let scientific = format!("{value:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => value.to_string(),
    }
}

/// The order of Go's map keys: numbers by their value, so `z9` before `z10`, and letters after all else.
pub(crate) fn natural_order(a: &str, b: &str) -> Ordering {
    pieces(a).cmp(pieces(b))
}

/// Splits a key into sortable pieces: each run of digits, and each other character.
fn pieces(mut rest: &str) -> impl Iterator<Item = (u8, usize, &str, usize)> {
    let mut after_digits = false;
    std::iter::from_fn(move || {
        let first = rest.chars().next()?;
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let (piece, after) = rest.split_at(digits.max(first.len_utf8()));
        rest = after;
        let follows_digits = std::mem::replace(&mut after_digits, digits > 0);
        Some(match first {
            _ if digits > 0 => {
                let significant = piece.trim_start_matches('0');
                (2, significant.len(), significant, digits)
            }
            _ if first.is_alphabetic() => (if follows_digits { 0 } else { 3 }, 0, piece, 0),
            _ => (1, 0, piece, 0),
        })
    })
}
