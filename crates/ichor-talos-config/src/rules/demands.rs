//! Declarative constraints on a document's fields, and how a violation is reported.
//!
//! A path is keys joined by dots. `key[]` stands for each item of a list, `key{}` for each key of a map, and `key?` for
//! a section that may be absent. What follows the last of these marks is the field that the demand is about.

use ichor_yaml::{Node, Rule, closest};

use super::checker::{Checker, entries, given, setting, text};
use super::codes::{
    ADDRESS_SYNTAX, NAME_SYNTAX, SETTING_CONFLICT, SETTING_INVALID, SETTING_MISSING, SETTING_REPEATED,
    SETTING_UNSUPPORTED,
};
use super::forms::Form;
use super::selectors::{self, Subject};
use crate::NEWEST_KNOWN;
use crate::view::is_true;

pub(super) enum Demand {
    Needs(&'static str, Shape),
    /// The field may be absent.
    May(&'static str, Shape),
    /// At least one of these fields of the section must be set.
    AnyOf(&'static str, &'static [&'static str]),
    /// At most one of these fields of the section may be set.
    Apart(&'static str, &'static [&'static str]),
    /// The field must be absent, for this reason.
    Never(&'static str, &'static str),
    /// No two items of the list have the same value in this field, or, with no field, are the same.
    Distinct(&'static str, &'static str),
    /// The first switch needs the second.
    Implies(&'static str, &'static str),
    /// Applies from this Talos minor on.
    Since(u16, &'static [Demand]),
    /// Applies to each section at the path.
    Within(&'static str, &'static [Demand]),
    /// A custom check, for each value at the path.
    Custom(&'static str, fn(&Checker, &Node)),
}

pub(super) enum Shape {
    /// Any value is accepted. The string is an example for the help text.
    Like(&'static str),
    Text(&'static Form),
    /// Words separated by spaces.
    OneOf(&'static str),
    Between(i64, i64),
    Selector(&'static Subject),
}

pub(super) const NOT_NEGATIVE: Shape = Shape::Between(0, i64::MAX);

pub(super) fn apply(checker: &Checker, owner: &Node, demands: &[Demand]) {
    for demand in demands {
        match *demand {
            Demand::Needs(path, ref shape) => field(checker, owner, path, shape, true),
            Demand::May(path, ref shape) => field(checker, owner, path, shape, false),
            Demand::AnyOf(path, fields) => each(owner, path, &mut |section| any_of(checker, section, fields)),
            Demand::Apart(path, fields) => {
                each(owner, path, &mut |section| apart(checker, &SETTING_CONFLICT, section, fields));
            }
            Demand::Never(path, reason) => each(owner, path, &mut |node| {
                if is_set(node) {
                    checker.flag(&SETTING_UNSUPPORTED, node, reason).fix("remove it");
                }
            }),
            Demand::Distinct(path, field) => each(owner, path, &mut |list| {
                let items = list.as_list().unwrap_or_default().iter();
                let values = items.filter_map(|item| if field.is_empty() { Some(item) } else { item.get(field) });
                distinct(
                    checker,
                    &SETTING_REPEATED,
                    values,
                    "remove or change one of the two; patches append to lists",
                );
            }),
            Demand::Implies(switch, needed) => {
                if let Some(node) = owner.at(switch).filter(|_| is_true(owner, switch) && !is_true(owner, needed)) {
                    checker
                        .flag(&SETTING_CONFLICT, node, format!("is on while `{needed}` is off"))
                        .against(owner.at(needed).unwrap_or(node), "this must be on too")
                        .fix(format!("write `{}`, or `{}`", setting(switch, "false"), setting(needed, "true")));
                }
            }
            Demand::Since(minor, demands) if checker.since(minor) => apply(checker, owner, demands),
            Demand::Since(..) => {}
            Demand::Within(path, demands) => each(owner, path, &mut |section| apply(checker, section, demands)),
            Demand::Custom(path, check) => each(owner, path, &mut |node| check(checker, node)),
        }
    }
}

/// Calls `visit` on every value at `path`.
pub(super) fn each<'n>(node: &'n Node, path: &str, visit: &mut dyn FnMut(&'n Node)) {
    if path.is_empty() {
        return visit(node);
    }
    let (step, rest) = path.split_once('.').unwrap_or((path, ""));
    if let Some(key) = step.strip_suffix("[]") {
        node.items_at(key).iter().for_each(|item| each(item, rest, visit));
    } else if let Some(key) = step.strip_suffix("{}") {
        entries(node, key).for_each(|(key, _)| visit(key));
    } else if let Some(child) = node.get(step.trim_end_matches('?')) {
        each(child, rest, visit);
    }
}

fn field(checker: &Checker, owner: &Node, path: &str, shape: &Shape, needed: bool) {
    let (sections, name) = path.split_at(path.rfind([']', '}', '?']).map_or(0, |mark| mark + 1));
    let name = name.trim_start_matches('.');
    each(owner, sections, &mut |section| match if name.is_empty() { Some(section) } else { given(section, name) } {
        Some(value) => shape.judge(checker, value),
        None if needed => checker
            .flag_field(&SETTING_MISSING, section, name, "is missing or empty")
            .fix(format!("add `{}`", setting(name, &shape.example()))),
        None => {}
    });
}

/// Whether a value is other than Go's zero for its type. An empty map counts, since it stands for a section.
pub(super) fn is_set(node: &Node) -> bool {
    node.as_str() != Some("")
        && node.as_int() != Some(0)
        && node.as_list().is_none_or(|items| !items.is_empty())
        && !(node.as_scalar().is_some_and(|scalar| scalar.is_plain()) && node.as_bool() == Some(false))
}

fn any_of(checker: &Checker, section: &Node, fields: &[&str]) {
    if !fields.iter().filter_map(|field| section.at(field)).any(is_set) {
        let fields = fields.join("`, `");
        checker
            .flag(&SETTING_MISSING, section, format!("has none of `{fields}`"))
            .fix(format!("add one of `{fields}`"));
    }
}

pub(super) fn apart(checker: &Checker, rule: &'static Rule, section: &Node, fields: &[&str]) {
    let mut present = fields.iter().filter_map(|&name| Some((name, section.at(name).filter(|node| is_set(node))?)));
    if let (Some((first, first_node)), Some((second, second_node))) = (present.next(), present.next()) {
        checker
            .flag(rule, second_node, format!("cannot be used together with `{first}`"))
            .against(first_node, "the other one")
            .fix(format!("remove `{first}` or `{second}`"));
    }
}

pub(super) fn distinct<'n>(checker: &Checker, rule: &'static Rule, values: impl Iterator<Item = &'n Node>, fix: &str) {
    let mut seen = std::collections::HashMap::new();
    for value in values.filter(|value| value.as_str().is_some()) {
        if let Some(earlier) = seen.insert(text(value), value) {
            checker.flag(rule, value, format!("repeats `{}`", value.shown())).against(earlier, "already here").fix(fix);
        }
    }
}

impl Shape {
    fn example(&self) -> String {
        match *self {
            Self::Like(example) => example.to_owned(),
            Self::Selector(subject) => format!("'{}'", subject.example),
            Self::Text(form) => form.example.to_owned(),
            Self::OneOf(words) => words.split(' ').next().unwrap_or_default().to_owned(),
            Self::Between(least, _) => least.to_string(),
        }
    }

    pub(super) fn judge(&self, checker: &Checker, value: &Node) {
        match *self {
            Self::Text(form) if !(form.accepts)(text(value)) => {
                // URLs and keys hold credentials whether or not anybody marked them.
                let harmless = [&ADDRESS_SYNTAX, &NAME_SYNTAX, &SETTING_INVALID].contains(&form.rule);
                let shown = if harmless { format!("is `{}`, which ", value.shown()) } else { String::new() };
                checker
                    .flag(form.rule, value, format!("{shown}is not {}", form.expected))
                    .fix(format!("write it like `{}`", form.example));
            }
            Self::OneOf(words) if !words.split(' ').any(|word| word == text(value)) => {
                let meant = closest(text(value), words.split(' ')).filter(|_| !value.secret);
                let choices = format!("one of `{}`", words.replace(' ', "`, `"));
                checker
                    .flag(&SETTING_INVALID, value, format!("is `{}`, which is not {choices}", value.shown()))
                    // A newer Talos version may accept the value.
                    .error_if(checker.target.talos.minor() <= NEWEST_KNOWN)
                    .fix(meant.map_or(format!("write {choices}"), |word| format!("write `{word}`")));
            }
            Self::Between(least, most) if value.as_int().is_some_and(|it| it < least.into() || it > most.into()) => {
                let range = if most == i64::MAX { format!("{least} or more") } else { format!("{least} to {most}") };
                checker
                    .flag(&SETTING_INVALID, value, format!("is {}, and must be {range}", value.shown()))
                    .fix(format!("write a number that is {range}"));
            }
            Self::Selector(subject) => selectors::check(checker, subject, value),
            _ => {}
        }
    }
}
