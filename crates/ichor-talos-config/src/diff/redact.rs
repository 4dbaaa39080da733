//! Turns differences into changes that show no secret.
//!
//! Both configs have had their secrets marked. An old value is also hidden if a secret takes its place, if it repeats
//! a known secret, or if it is free text that the project no longer has.

use std::cell::OnceCell;
use std::fmt;

use ichor_secrecy::Scrubber;
use ichor_yaml::{Map, Node, REDACTED, Value};

use super::Change;
use super::compare::{Difference, Step, keys};
use super::free_text::{Class, ClearText};
use crate::Config;
use crate::view::kind;

/// The old and the new value of a change, secrets included. `Debug` shows neither.
#[derive(Clone, Default, PartialEq)]
pub struct Concealed(Option<[Option<Node>; 2]>);

impl fmt::Debug for Concealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Change {
    /// The same change with nothing hidden, for a user who asked for that.
    #[must_use]
    pub fn revealed(&self) -> Self {
        let Concealed(Some(values)) = self.concealed.clone() else { return self.clone() };
        let [old, new] = values.map(|value| {
            value.map(|mut value| {
                value.visit_mut(&mut |node| node.secret = false);
                value
            })
        });
        Self { old, new, ..self.clone() }
    }
}

/// Where a value comes from, which decides how much of it is shown.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// The project has it, and it is marked if it is secret.
    Project,
    /// Only the cluster has it.
    Cluster,
    /// Only the cluster has it, and the project gives the same setting another value in the clear.
    Replaced,
    /// The value replaces a secret, or is replaced by one.
    Secret,
}

pub(super) struct Redactor<'a> {
    secrets: Scrubber,
    wanted: &'a Config,
    clear_text: OnceCell<ClearText<'a>>,
}

impl<'a> Redactor<'a> {
    pub(super) fn new([live, wanted]: [&'a Config; 2]) -> Self {
        let mut secrets = Scrubber::default();
        for document in live.documents().iter().chain(wanted.documents()) {
            secrets.learn(document);
        }
        Self { secrets, wanted, clear_text: OnceCell::new() }
    }

    pub(super) fn is_known(&self, text: &str) -> bool {
        self.secrets.finds_known(text)
    }

    pub(super) fn change(&self, difference: &Difference<'a>) -> Change {
        let Difference { document, trail, old, new, gives_way_to_secret } = difference;
        let replaces_secret = old.zip(*new).is_some_and(|(old, new)| old.holds_secret() || new.holds_secret());
        let is_same_setting = matches!(trail.last(), Some(Step::Field(_)))
            && [old, new].iter().all(|value| value.is_some_and(|value| value.as_str().is_some_and(is_one_word)));
        let old_origin = if replaces_secret || *gives_way_to_secret {
            Origin::Secret
        } else if is_same_setting {
            Origin::Replaced
        } else {
            Origin::Cluster
        };
        let new_origin = if replaces_secret { Origin::Secret } else { Origin::Project };
        let (kind, name) = (kind(document), document.get("name"));
        Change {
            document: (!kind.is_empty()).then(|| match name {
                Some(name) => format!("{kind} {}", self.name(name).unwrap_or(REDACTED).escape_debug()),
                None => kind.to_owned(),
            }),
            path: self.path(trail),
            old: old.map(|old| self.value(old, document, &mut keys(trail), old_origin)),
            new: new.map(|new| self.value(new, document, &mut keys(trail), new_origin)),
            concealed: Concealed(Some([old.cloned(), new.cloned()])),
        }
    }

    /// A key, or the name of a document or an item, if it may be shown.
    fn name<'n>(&self, name: &'n Node) -> Option<&'n str> {
        let text = name.as_scalar()?.text();
        (!name.secret && !self.is_known(text) && !ichor_secrecy::holds_secret(text)).then_some(text)
    }

    fn key<'n>(&self, key: &'n Node) -> &'n str {
        if key.secret || ichor_secrecy::holds_secret(key.spelling()) { REDACTED } else { key.spelling() }
    }

    fn path(&self, trail: &[Step<'_>]) -> String {
        let mut path = String::new();
        for step in trail {
            path += &match *step {
                Step::Field(key) => match self.key(key) {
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

    /// A copy without secrets. It has no spans either, since the whole source could be read through them.
    fn value(&self, node: &'a Node, document: &Node, keys: &mut Vec<&'a str>, origin: Origin) -> Node {
        let text = match &node.value {
            Value::Scalar(scalar) => scalar.text(),
            Value::List(items) => return Node::list(items.iter().map(|item| self.value(item, document, keys, origin))),
            Value::Map(map) => {
                let mut shown = Vec::new();
                for (key, value) in map.entries() {
                    keys.push(key.spelling());
                    shown.push((self.key(key), self.value(value, document, keys, origin)));
                    keys.pop();
                }
                return shown.into_iter().collect::<Map>().into();
            }
        };
        // A document's kind and version are never secret, although a fully encrypted file marks them as such.
        let shown = if matches!(keys.as_slice(), ["kind" | "apiVersion" | "version"]) {
            text.to_owned()
        } else if node.secret || self.is_known(text) {
            REDACTED.to_owned()
        } else {
            self.text(text, Class::in_document(document, keys), origin)
        };
        if shown == REDACTED {
            Node { secret: true, ..REDACTED.into() }
        } else if shown == text {
            node.value.clone().into()
        } else {
            shown.into()
        }
    }

    fn text(&self, text: &str, class: Class, origin: Origin) -> String {
        let shown = match (origin, class) {
            (Origin::Secret, _) => return REDACTED.to_owned(),
            (Origin::Project, _) => text.to_owned(),
            // There is no way to know which parameter of a URL is a token.
            (_, Class::Typed) | (Origin::Replaced, Class::Setting) => match text.split_once('?') {
                Some((url, _)) if (url.contains("://") || url.starts_with('/')) && !self.clear_text().has(text) => {
                    format!("{url}?{REDACTED}")
                }
                _ => text.to_owned(),
            },
            _ => self.clear_text().shown(text),
        };
        self.secrets.scrub(&shown)
    }

    fn clear_text(&self) -> &ClearText<'a> {
        self.clear_text.get_or_init(|| {
            let mut clear_text = ClearText::default();
            self.wanted.documents().iter().for_each(|document| clear_text.learn(document));
            clear_text
        })
    }
}

fn is_one_word(text: &str) -> bool {
    !text.contains(char::is_whitespace)
}
