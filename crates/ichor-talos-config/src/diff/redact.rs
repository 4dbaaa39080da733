//! Turns differences into changes that hold no secret.
//!
//! A wanted value knows whether it is secret. A value read back from a node does not, so it is also judged by its
//! successor, by the secrets known from elsewhere, and by its looks.

use std::collections::HashSet;

use ichor_yaml::{Map, Node, REDACTED, Value};

use super::compare::{Difference, ITEM_NAMES, Step, keys};
use super::credentials::{Hint, hint, holds_credential, holds_random_word, is_switch, without_url_credentials};
use super::{Change, absent};
use crate::Config;
use crate::view::kind;

/// Talos's own fields that hold a secret wherever they occur.
const SECRET_FIELDS: [&str; 14] = [
    "aescbcEncryptionSecret",
    "apiToken",
    "auth",
    "clusterSecret",
    "identityToken",
    "key",
    "passphrase",
    "password",
    "presharedKey",
    "privateKey",
    "secret",
    "secretboxEncryptionSecret",
    "token",
    "uniqueToken",
];

/// Fields that carry a file, or the value of something named beside it.
const PAYLOADS: [&str; 5] = ["content", "contents", "manifest", "value", "data"];
const ENVIRONMENTS: [&str; 3] = ["env", "environment", "variables"];

/// A shorter secret is hidden only where it is a whole value: it would be found inside too many others.
const SHORTEST_SOUGHT: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Old,
    New,
}

/// Where a value stands.
#[derive(Clone)]
struct Place<'a> {
    kind: &'a str,
    keys: Vec<&'a str>,
    /// The name or path of the nearest item or document around it.
    owner: &'a str,
}

impl<'a> Place<'a> {
    fn under(&self, key: &'a str, map: &'a Node) -> Self {
        let owner = ITEM_NAMES.into_iter().find_map(|field| map.str_at(field)).unwrap_or(self.owner);
        Self { kind: self.kind, keys: [self.keys.as_slice(), &[key]].concat(), owner }
    }

    fn field(&self) -> &'a str {
        self.keys.last().copied().unwrap_or_default()
    }

    fn is_secret_field(&self) -> bool {
        match self.keys.as_slice() {
            ["cluster", "extraManifestHeaders", _] | ["headers", _] => true,
            [.., "keys", "secret"] => true,
            keys => SECRET_FIELDS.contains(&self.field()) && !absent::is_free_form(self.kind, keys),
        }
    }

    /// What a document says it is: never a secret, though a file encrypted whole marks it as one.
    fn is_header(&self) -> bool {
        matches!(self.keys.as_slice(), ["kind" | "apiVersion" | "version"])
    }

    fn suggests_credential(&self, text: &str, side: Side) -> bool {
        let field = self.field();
        let is_payload = PAYLOADS.contains(&field);
        let in_environment = self.keys.iter().any(|key| ENVIRONMENTS.contains(key));
        // Talos's own fields are known, so only the names that others chose need guessing at.
        let named =
            if absent::is_free_form(self.kind, &self.keys) || !self.kind.is_empty() { hint(field) } else { Hint::None };
        let owned = if is_payload { hint(self.owner.rsplit('/').next().unwrap_or_default()) } else { Hint::None };
        let assigned = text.split_once('=').filter(|_| in_environment).map_or(Hint::None, |(name, _)| hint(name));
        let is_plain = named == Hint::Strong || (field == "value" && owned == Hint::Strong) || holds_credential(text);
        let is_likely = || {
            (named.max(owned).max(assigned) > Hint::None && text.parse::<u32>().is_err())
                || ((is_payload || in_environment) && holds_random_word(&without_url_credentials(text)))
        };
        is_plain || (side == Side::Old && is_likely())
    }
}

pub(super) struct Redactor<'a> {
    known: HashSet<&'a str>,
}

impl<'a> Redactor<'a> {
    pub(super) fn new(configs: [&'a Config; 2]) -> Self {
        let mut redactor = Self { known: HashSet::new() };
        for document in configs.into_iter().flat_map(Config::documents) {
            redactor.learn(document, &mut Place { kind: kind(document), keys: Vec::new(), owner: "" });
        }
        redactor
    }

    fn learn(&mut self, node: &'a Node, place: &mut Place<'a>) {
        match &node.value {
            Value::Scalar(scalar) => {
                let text = scalar.text().trim();
                if (node.secret || place.is_secret_field()) && !place.is_header() && !is_switch(text) {
                    self.known.insert(text);
                }
            }
            Value::List(items) => items.iter().for_each(|item| self.learn(item, place)),
            Value::Map(map) => {
                for (key, value) in map.iter() {
                    place.keys.push(key);
                    self.learn(value, place);
                    place.keys.pop();
                }
            }
        }
    }

    pub(super) fn is_known(&self, text: &str) -> bool {
        self.known.contains(text.trim())
            || self.known.iter().any(|secret| secret.len() >= SHORTEST_SOUGHT && text.contains(secret))
    }

    pub(super) fn change(&self, difference: &Difference<'a>) -> Change {
        let Difference { document, trail, old, new, gives_way_to_secret } = difference;
        let item_name = trail.iter().rev().find_map(|step| match step {
            Step::Item { name, .. } => *name,
            Step::Field(_) => None,
        });
        let (kind, name) = (kind(document), document.get("name"));
        let place = Place { kind, keys: keys(trail), owner: item_name.or(name).map_or("", Node::spelling) };
        let replaces_secret = old.zip(*new).is_some_and(|(old, new)| old.holds_secret() || new.holds_secret());
        Change {
            document: (!kind.is_empty()).then(|| match name {
                Some(name) => format!("{kind} {}", self.name(name).unwrap_or(REDACTED).escape_debug()),
                None => kind.to_owned(),
            }),
            path: self.path(trail),
            old: old.map(|old| self.value(old, &place, Side::Old, replaces_secret || *gives_way_to_secret)),
            new: new.map(|new| self.value(new, &place, Side::New, replaces_secret)),
        }
    }

    /// The name of a document or an item, if it may be shown.
    fn name<'n>(&self, name: &'n Node) -> Option<&'n str> {
        name.as_str().filter(|text| !name.secret && !self.is_known(text) && without_url_credentials(text) == *text)
    }

    fn path(&self, trail: &[Step<'_>]) -> String {
        let mut path = String::new();
        for step in trail {
            path += &match *step {
                Step::Field(key) => match shown_key(key) {
                    key if key.is_empty()
                        || key.contains(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_') =>
                    {
                        format!("[{key:?}]")
                    }
                    key if path.is_empty() => key.to_owned(),
                    key => format!(".{key}"),
                },
                Step::Item { index, name } => match name.and_then(|name| self.name(name)) {
                    Some(name) => format!("[{}]", name.escape_debug()),
                    None => format!("[{index}]"),
                },
            };
        }
        path
    }

    /// A copy without secrets, and without positions, through which the whole source could be read.
    fn value(&self, node: &'a Node, place: &Place<'a>, side: Side, hide_all: bool) -> Node {
        match &node.value {
            Value::List(items) => Node::list(items.iter().map(|item| self.value(item, place, side, hide_all))),
            Value::Map(map) => {
                let entry = |(key, value): (&'a Node, &'a Node)| {
                    (shown_key(key), self.value(value, &place.under(key.spelling(), node), side, hide_all))
                };
                map.entries().map(entry).collect::<Map>().into()
            }
            Value::Scalar(scalar) => {
                let text = scalar.text();
                let is_secret = hide_all
                    || node.secret
                    || (place.is_secret_field() && !text.is_empty())
                    || (!is_switch(text) && (self.is_known(text) || place.suggests_credential(text, side)));
                if is_secret && !place.is_header() {
                    return Node { secret: true, ..REDACTED.into() };
                }
                match without_url_credentials(text) {
                    shown if shown == text => node.value.clone().into(),
                    shown => shown.as_ref().into(),
                }
            }
        }
    }
}

fn shown_key(key: &Node) -> &str {
    if key.secret { REDACTED } else { key.spelling() }
}
