//! A field of an object, which may or may not be present.

use std::borrow::Cow;

use ichor_yaml::{Diagnostic, Node, Rule, Span};

use super::objects::Object;
use super::read::is_unknown;

pub(super) const GIB: f64 = (1u64 << 30) as f64;

#[derive(Clone)]
pub(super) struct Field<'a> {
    pub(super) object: &'a Object,
    pub(super) path: String,
    pub(super) node: Option<&'a Node>,
    /// The field's own span or, if it is absent, that of its nearest ancestor.
    pub(super) span: Option<&'a Span>,
}

impl<'a> Field<'a> {
    /// The field below this one, along keys joined by dots.
    pub(super) fn get(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |field, key| field.key(key))
    }

    /// The field under one key, which may have dots in it.
    pub(super) fn key(&self, key: &str) -> Self {
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        self.below(path, self.node.and_then(|node| node.get(key)))
    }

    fn below(&self, path: String, node: Option<&'a Node>) -> Self {
        Self { object: self.object, path, node, span: node.and_then(|node| node.span.as_ref()).or(self.span) }
    }

    /// The items of the list at `path`; none if there is no list.
    pub(super) fn items(&self, path: &str) -> Vec<Self> {
        let list = self.get(path);
        let items = list.node.and_then(Node::as_list).unwrap_or_default().iter().enumerate();
        items.map(|(index, item)| list.below(format!("{}[{index}]", list.path), Some(item))).collect()
    }

    /// The keys of this map that have a value.
    pub(super) fn keys(&self) -> Vec<&'a str> {
        let entries = self.node.and_then(Node::as_map).into_iter().flat_map(|map| map.iter());
        entries.filter(|(_, value)| !value.is_null()).map(|(key, _)| key).collect()
    }

    /// The keys and texts of this map, as of labels.
    pub(super) fn pairs(&self) -> Vec<(&'a str, &'a str)> {
        let entries = self.node.and_then(Node::as_map).into_iter().flat_map(|map| map.iter());
        entries.map(|(key, value)| (key, value.as_str().unwrap_or_default())).collect()
    }

    pub(super) fn exists(&self) -> bool {
        self.node.is_some()
    }

    /// This field, if it is there.
    pub(super) fn present(self) -> Option<Self> {
        self.exists().then_some(self)
    }

    pub(super) fn has(&self, path: &str) -> bool {
        self.node.is_some_and(|node| node.at(path).is_some())
    }

    /// The string here. As in Go, an empty string counts as absent.
    pub(super) fn text(&self) -> Option<&'a str> {
        self.node?.as_str().filter(|text| !text.is_empty())
    }

    pub(super) fn text_at(&self, path: &str) -> Option<&'a str> {
        self.node?.str_at(path).filter(|text| !text.is_empty())
    }

    /// The text here, unless a template has yet to fill it in.
    pub(super) fn known(&self) -> Option<&'a str> {
        self.text().filter(|text| !is_unknown(text))
    }

    pub(super) fn is_unknown(&self) -> bool {
        self.text().is_some_and(is_unknown)
    }

    pub(super) fn int(&self) -> Option<i128> {
        self.node?.as_int()
    }

    pub(super) fn bool(&self) -> Option<bool> {
        self.node?.as_bool()
    }

    /// A Kubernetes quantity, such as `4Gi` or `500m`.
    pub(super) fn quantity(&self) -> Option<f64> {
        let text = self.text()?;
        if let Ok(number) = text.parse::<f64>() {
            return Some(number).filter(|number| number.is_finite());
        }
        let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
        let power = |units: [&str; 6]| units.iter().zip(1..).find(|(it, _)| **it == unit).map(|(_, power)| power);
        let factor = (unit == "m")
            .then_some(0.001)
            .or_else(|| power(["k", "M", "G", "T", "P", "E"]).map(|power| 1000f64.powi(power)))
            .or_else(|| power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024f64.powi(power)))?;
        Some(number.parse::<f64>().ok()? * factor)
    }

    /// The value for a message, with secrets hidden.
    pub(super) fn shown(&self) -> Cow<'a, str> {
        self.node.map_or(Cow::Borrowed(""), Node::shown)
    }

    pub(super) fn finding(&self, rule: &'static Rule, message: impl Into<String>) -> Diagnostic {
        self.named(rule.finding(message).at(self, ""))
    }

    /// A finding about a long text as a whole, which holds even if there are variables somewhere inside it.
    pub(super) fn finding_at_start(&self, rule: &'static Rule, message: impl Into<String>) -> Diagnostic {
        let start = self.span.map(|span| span.source().span(span.range().start..span.range().start));
        self.named(rule.finding(message).at(start, ""))
    }

    fn named(&self, finding: Diagnostic) -> Diagnostic {
        let finding = finding.object(self.object.title());
        if self.path.is_empty() { finding } else { finding.field(self.path.as_str()) }
    }
}

impl From<&Field<'_>> for Option<Span> {
    fn from(field: &Field) -> Self {
        field.span.cloned()
    }
}
