//! Sprig's functions on text and numbers. Non-deterministic functions are left out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gtmpl_ng::{FuncError, Template, Value};
use ichor_talos_config::Version;
use ichor_yaml::Indent;
use regex::Regex;
use sha2::{Digest, Sha256};

use super::{RUN, collections, to_node, to_value};
use crate::variables::has_mark;

/// The most items or characters that a function makes from a number.
pub(super) const MOST: usize = 1 << 16;
/// Functions that pass text through without inspecting it, so that a variable mark in it is preserved.
const KEEP_MARKS: [&str; 12] = [
    "quote",
    "squote",
    "cat",
    "indent",
    "nindent",
    "toString",
    "toJson",
    "toRawJson",
    "toPrettyJson",
    "toYaml",
    "trim",
    "join",
];

macro_rules! register {
    ($template:ident: $($name:literal)*) => {$(
        let function = |arguments: &[Value]| call($name, arguments);
        $template.add_func($name, function);
        $template.add_func(&format!("must{}{}", $name[..1].to_uppercase(), &$name[1..]), function);
    )*};
}

pub(super) fn add_all(template: &mut Template) {
    register!(template:
        "quote" "squote" "cat" "indent" "nindent" "toString" "toJson" "toRawJson" "toPrettyJson" "toYaml" "fromJson"
        "upper" "lower" "title" "trim" "trimAll" "trimPrefix" "trimSuffix" "nospace" "contains" "hasPrefix" "hasSuffix"
        "replace" "repeat" "substr" "trunc" "split" "splitn" "splitList" "join" "b64enc" "b64dec" "sha256sum" "base" "dir"
        "regexMatch" "regexFind" "regexFindAll" "regexReplaceAll" "regexReplaceAllLiteral" "regexSplit" "env" "fail"
        "atoi" "int" "int64" "add" "add1" "sub" "mul" "div" "mod" "max" "min" "semver" "semverCompare"
        "default" "empty" "coalesce" "ternary" "required" "all" "any" "kindIs" "kindOf" "deepEqual" "deepCopy"
        "list" "tuple" "first" "last" "rest" "initial" "append" "push" "prepend" "concat" "reverse" "uniq" "without" "has"
        "compact" "sortAlpha" "toStrings" "until" "untilStep"
        "dict" "get" "set" "unset" "hasKey" "keys" "values" "pick" "omit" "pluck" "dig" "merge" "mergeOverwrite"
    );
}

fn call(name: &'static str, arguments: &[Value]) -> Result<Value, FuncError> {
    if let ("fail", [why]) | ("required", [why, Value::Nil | Value::NoValue]) = (name, arguments) {
        return Err(FuncError::Generic(why.to_string()));
    }
    let result = collections::call(name, arguments).or_else(|| {
        if !KEEP_MARKS.contains(&name) && arguments.iter().any(|argument| has_mark(&argument.to_string())) {
            RUN.with_borrow_mut(|run| run.blinded = Some(name));
        }
        on_values(name, arguments).or_else(|| on_numbers(name, arguments)).or_else(|| on_text(name, arguments))
    });
    result.ok_or_else(|| FuncError::Generic(format!("`{name}` cannot take these arguments")))
}

pub(super) fn is_nil(value: &Value) -> bool {
    matches!(value, Value::Nil | Value::NoValue)
}

/// As Sprig converts: what is no number is zero.
pub(super) fn integer(value: &Value) -> i64 {
    match value {
        Value::Number(number) => number.as_i64().or_else(|| number.as_f64().map(|it| it as i64)).unwrap_or(0),
        Value::Bool(value) => i64::from(*value),
        other => other.to_string().parse().unwrap_or(0),
    }
}

fn on_values(name: &str, arguments: &[Value]) -> Option<Value> {
    let each = |items: &[Value], show: fn(String) -> String, joint: &str| {
        items.iter().filter(|item| !is_nil(item)).map(|item| show(item.to_string())).collect::<Vec<_>>().join(joint)
    };
    // Go's encoder escapes these, for the sake of HTML.
    let escaped = |json: String| json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    Some(Value::from(match (name, arguments) {
        ("quote", _) => each(arguments, |text| serde_json::Value::from(text).to_string(), " "),
        ("squote", _) => each(arguments, |text| format!("'{text}'"), " "),
        ("cat", _) => each(arguments, |text| text, " "),
        ("join", [joint, Value::Array(items)]) => each(items, |text| text, &joint.to_string()),
        ("join", [_, only]) => each(std::slice::from_ref(only), |text| text, ""),
        ("toString", [value]) => value.to_string(),
        ("toJson", [value]) => escaped(to_node(value).to_json().to_string()),
        ("toRawJson", [value]) => to_node(value).to_json().to_string(),
        ("toPrettyJson", [value]) => escaped(format!("{:#}", to_node(value).to_json())),
        ("toYaml", [value]) => ichor_yaml::emit([&to_node(value)], Indent::Two).trim_end_matches('\n').to_owned(),
        _ => return None,
    }))
}

fn on_numbers(name: &str, arguments: &[Value]) -> Option<Value> {
    let numbers: Vec<i64> = arguments.iter().map(integer).collect();
    Some(Value::from(match (name, numbers.as_slice()) {
        ("atoi" | "int" | "int64", [only]) => *only,
        ("add1", [only]) => only.wrapping_add(1),
        ("add", all) => all.iter().fold(0, |sum: i64, it| sum.wrapping_add(*it)),
        ("mul", all) => all.iter().fold(1, |product: i64, it| product.wrapping_mul(*it)),
        ("sub", [a, b]) => a.wrapping_sub(*b),
        ("div", [a, b]) => a.checked_div(*b)?,
        ("mod", [a, b]) => a.checked_rem(*b)?,
        ("max", all) => *all.iter().max()?,
        ("min", all) => *all.iter().min()?,
        _ => return None,
    }))
}

fn on_text(name: &str, arguments: &[Value]) -> Option<Value> {
    let texts: Vec<String> = arguments.iter().map(|it| (!is_nil(it)).then(|| it.to_string())).collect::<Option<_>>()?;
    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
    let count = |text: &str| text.parse::<usize>().ok().filter(|count| *count <= MOST);
    let limit = |text: &str| text.parse::<usize>().unwrap_or(usize::MAX);
    let regex = |pattern: &str| Regex::new(pattern).ok();
    let list = |parts: &mut dyn Iterator<Item = &str>| Value::Array(parts.map(Value::from).collect());
    let numbered = |parts: &mut dyn Iterator<Item = &str>| {
        Value::Map(parts.enumerate().map(|(index, part)| (format!("_{index}"), part.into())).collect())
    };
    Some(match (name, texts.as_slice()) {
        ("env", [name]) => RUN.with_borrow(|run| run.environment.get(*name).cloned().unwrap_or_default()).into(),
        ("upper", [text]) => text.to_uppercase().into(),
        ("lower", [text]) => text.to_lowercase().into(),
        ("title", [text]) => text
            .split_inclusive(|it: char| !it.is_alphanumeric() && it != '_')
            .map(capitalised)
            .collect::<String>()
            .into(),
        ("trim", [text]) => text.trim().into(),
        ("trimAll", [cut, text]) => text.trim_matches(|it| cut.contains(it)).into(),
        ("trimPrefix", [cut, text]) => text.strip_prefix(cut).unwrap_or(text).into(),
        ("trimSuffix", [cut, text]) => text.strip_suffix(cut).unwrap_or(text).into(),
        ("nospace", [text]) => text.replace(char::is_whitespace, "").into(),
        ("contains", [part, text]) => text.contains(part).into(),
        ("hasPrefix", [part, text]) => text.starts_with(part).into(),
        ("hasSuffix", [part, text]) => text.ends_with(part).into(),
        ("replace", [old, new, text]) => text.replace(old, new).into(),
        ("repeat", [times, text]) => text.repeat(count(times).filter(|times| times * text.len() <= MOST)?).into(),
        ("indent" | "nindent", [width, text]) => {
            let line = format!("\n{}", " ".repeat(count(width).filter(|width| *width <= 256)?));
            format!("{}{}", &line[usize::from(name == "indent")..], text.replace('\n', &line)).into()
        }
        ("substr", [start, end, text]) => text.get(start.parse().unwrap_or(0)..limit(end).min(text.len()))?.into(),
        ("trunc", [length, text]) => match length.strip_prefix('-') {
            Some(length) => text.get(text.len().saturating_sub(limit(length))..)?.into(),
            None => text.get(..limit(length).min(text.len()))?.into(),
        },
        ("splitList", [joint, text]) => list(&mut text.split(joint)),
        ("split", [joint, text]) => numbered(&mut text.split(joint)),
        ("splitn", [joint, most, text]) => numbered(&mut text.splitn(limit(most), joint)),
        ("base", [path]) => path.trim_end_matches('/').rsplit('/').next()?.into(),
        ("dir", [path]) => path.rsplit_once('/').map_or(".", |(dir, _)| if dir.is_empty() { "/" } else { dir }).into(),
        ("b64enc", [text]) => STANDARD.encode(text).into(),
        ("b64dec", [text]) => String::from_utf8(STANDARD.decode(text).ok()?).ok()?.into(),
        ("sha256sum", [text]) => hex::encode(Sha256::digest(text)).into(),
        ("fromJson", [text]) => to_value(&ichor_yaml::parse_str("", text).ok()?),
        ("regexMatch", [pattern, text]) => regex(pattern)?.is_match(text).into(),
        ("regexFind", [pattern, text]) => regex(pattern)?.find(text).map_or("", |found| found.as_str()).into(),
        ("regexFindAll", [pattern, text, most]) => {
            list(&mut regex(pattern)?.find_iter(text).take(limit(most)).map(|it| it.as_str()))
        }
        ("regexSplit", [pattern, text, most]) => list(&mut regex(pattern)?.splitn(text, limit(most))),
        ("regexReplaceAll", [pattern, text, new]) => regex(pattern)?.replace_all(text, *new).into_owned().into(),
        ("regexReplaceAllLiteral", [pattern, text, new]) => {
            regex(pattern)?.replace_all(text, regex::NoExpand(new)).into_owned().into()
        }
        ("semver", [version]) => {
            let parts = ["Major", "Minor", "Patch"].into_iter().zip(numbers(version)?);
            Value::Map(parts.map(|(name, number)| (name.to_owned(), number.into())).collect())
        }
        ("semverCompare", [range, version]) => satisfies(version, range)?.into(),
        _ => return None,
    })
}

fn capitalised(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// The parts that a version states, without a wildcard or a pre-release.
fn numbers(version: &str) -> Option<Vec<i64>> {
    let parts = version.trim_start_matches('v').split(['-', '+']).next()?.split('.');
    parts.take_while(|part| !["x", "X", "*"].contains(part)).map(|part| part.parse().ok()).collect()
}

fn satisfies(version: &str, range: &str) -> Option<bool> {
    let own = numbers(version)?;
    let condition = Regex::new(r"(>=|<=|!=|[=<>~^])?\s*(v?[0-9xX*][^\s,]*)").ok()?;
    let holds = |found: regex::Captures<'_>| {
        let bound = numbers(&found[2])?;
        // A pre-release meets only a condition that names one.
        let order = match (version.contains('-'), found[2].contains('-')) {
            (true, false) => return Some(false),
            (true, true) => version.parse::<Version>().ok()?.cmp(&found[2].parse().ok()?),
            (false, is_early) => own.iter().take(bound.len()).cmp(&bound).then(is_early.cmp(&false)),
        };
        let shares = |parts: usize| own.iter().zip(&bound).take(parts).all(|(own, bound)| own == bound);
        Some(match found.get(1).map_or("=", |operator| operator.as_str()) {
            ">=" => order.is_ge(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            "<" => order.is_lt(),
            "!=" => order.is_ne(),
            "~" => order.is_ge() && shares(2),
            "^" => order.is_ge() && shares(1),
            _ => order.is_eq(),
        })
    };
    let all = |part: &str| condition.captures_iter(part).map(holds).try_fold(true, |all, one| Some(all & one?));
    range.split("||").filter(|_| !range.contains(" - ")).map(all).reduce(|any, one| Some(any? | one?))?
}
