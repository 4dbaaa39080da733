//! Checking requests against Proxmox's own API schemas, which are in the reference data.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::{Map, Value};

use super::request::{Refusal, Request};

const UNKNOWN: &str = "property is not defined in schema and the schema does not allow additional properties";

/// By version. Without the reference data there are none.
pub(super) struct Schemas(Vec<(&'static str, Map<String, Value>)>);

impl Schemas {
    pub(super) fn load() -> Self {
        let load = |version| {
            let path = ichor_test_support::reference(&format!("data/proxmox/schema-{version}.json"))?;
            Some((version, serde_json::from_slice(&std::fs::read(path).expect("a schema")).expect("JSON")))
        };
        Self(["8.4", "9.1"].into_iter().map_while(load).collect())
    }

    /// The first version that refuses the request, and how.
    pub(super) fn misfit(&self, request: &Request) -> Option<(&'static str, Refusal)> {
        self.0.iter().find_map(|(version, paths)| Some((*version, check(paths, request).err()?)))
    }
}

fn check(paths: &Map<String, Value>, request: &Request) -> Result<(), Refusal> {
    let found = paths.iter().find_map(|(path, methods)| Some((bind(path, request)?, methods.get(&request.method)?)));
    let (parameters, method) = found.ok_or_else(|| Refusal::unknown(request))?;
    let none = Map::new();
    let known = method["parameters"]["properties"].as_object().unwrap_or(&none);
    for (name, value) in &parameters {
        let indexed = format!("{}[n]", name.trim_end_matches(|it: char| it.is_ascii_digit()));
        let rule = known.get(name).or(known.get(&indexed)).ok_or_else(|| Refusal::parameter(name, UNKNOWN))?;
        check_value(rule, value).map_err(|problem| Refusal::parameter(name, problem))?;
    }
    match known.iter().find(|(name, rule)| rule["optional"] != 1 && !parameters.contains_key(*name)) {
        Some((name, _)) => request.need(name).map(drop),
        None => Ok(()),
    }
}

/// The request's parameters with those in its path, if it has this path.
fn bind(template: &str, request: &Request) -> Option<BTreeMap<String, String>> {
    let (parts, mut parameters) = (template.split('/').skip(1), request.parameters.clone());
    for (part, segment) in parts.clone().zip(&request.segments) {
        match part.strip_prefix('{') {
            Some(name) => drop(parameters.insert(name.trim_end_matches('}').to_owned(), segment.clone())),
            None if part == segment => {}
            None => return None,
        }
    }
    (parts.count() == request.segments.len()).then_some(parameters)
}

fn check_value(rule: &Value, value: &str) -> Result<(), String> {
    let kind = rule["type"].as_str().unwrap_or("string");
    let has_type = match kind {
        "boolean" => ["0", "1"].contains(&value),
        "integer" => value.parse::<i64>().is_ok(),
        "number" => value.parse::<f64>().is_ok(),
        _ => true,
    };
    if !has_type {
        return Err(format!("type check ('{kind}') failed - got '{value}'"));
    }
    let number = value.parse::<f64>().unwrap_or_default();
    let limit = |name: &str| rule[name].as_f64().or_else(|| rule[name].as_str()?.parse().ok());
    let pattern =
        rule["pattern"].as_str().and_then(|it| Regex::new(&format!("^(?:{})$", it.replace("(?^", "(?"))).ok());
    if limit("minimum").is_some_and(|least| number < least) || limit("maximum").is_some_and(|most| number > most) {
        Err(format!("value {value} is out of range"))
    } else if limit("maxLength").is_some_and(|most| value.chars().count() as f64 > most) {
        Err("value is too long".to_owned())
    } else if rule["enum"].as_array().is_some_and(|all| all.iter().all(|it| it != value)) {
        Err(format!("value '{value}' does not have a value in the enumeration"))
    } else if pattern.is_some_and(|pattern| !pattern.is_match(value)) {
        Err("value does not match the regex pattern".to_owned())
    } else {
        rule["format"].as_object().map_or(Ok(()), |format| check_properties(format, value))
    }
}

fn check_properties(format: &Map<String, Value>, text: &str) -> Result<(), String> {
    for part in text.split(',') {
        let (rule, value) = match part.split_once('=') {
            Some((name, value)) => (format.get(name), value),
            None => (format.values().find(|rule| rule["default_key"] == 1), part),
        };
        let rule = rule.ok_or_else(|| format!("invalid format - {part}: {UNKNOWN}"))?;
        let rule = rule["alias"].as_str().map_or(rule, |name| &format[name]);
        // Booleans have more spellings here than in a form.
        if rule["type"] != "boolean" || !["on", "off", "yes", "no", "true", "false"].contains(&value) {
            check_value(rule, value).map_err(|problem| format!("invalid format - {part}: {problem}"))?;
        }
    }
    Ok(())
}
