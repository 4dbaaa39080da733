//! A value in a YAML tree, with its origin.

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock};

use crate::emit::emit_inline;
use crate::map::Map;
use crate::scalar::{Resolved, Scalar, old_bool};
use crate::source::Span;

/// What is shown in place of a secret.
pub const REDACTED: &str = "(secret)";

/// A value, where it was written, and whether it is secret. Clones are cheap, and equality is by data alone.
#[derive(Clone)]
pub struct Node {
    pub value: Value,
    /// For a map, a list or an empty value, this is the span of its key, since that is what a reader looks for.
    pub span: Option<Span>,
    /// Set on scalars only; see [`Node::mark_secret`].
    pub secret: bool,
}

#[derive(Clone, PartialEq)]
pub enum Value {
    Scalar(Scalar),
    List(Arc<Vec<Node>>),
    Map(Map),
}

impl Node {
    pub fn null() -> Self {
        Self::plain("null")
    }

    /// A scalar that means what its bare spelling means, such as `0o644`. For text, use `Node::from`.
    pub fn plain(spelling: impl Into<Arc<str>>) -> Self {
        Value::Scalar(Scalar::new(spelling, true)).into()
    }

    pub fn list(items: impl IntoIterator<Item = impl Into<Node>>) -> Self {
        Value::List(Arc::new(items.into_iter().map(Into::into).collect())).into()
    }

    /// Takes the position of `origin`, and its secrecy: for a value that was derived from it.
    #[must_use]
    pub fn derived_from(mut self, origin: &Node) -> Self {
        self.span.clone_from(&origin.span);
        if origin.secret {
            self.mark_secret();
        }
        self
    }

    /// Gives `span` to every value in here that has no position yet.
    #[must_use]
    pub fn placed_at(mut self, span: Option<&Span>) -> Self {
        self.visit_mut(&mut |node| {
            if node.span.is_none() {
                node.span = span.cloned();
            }
        });
        self
    }

    /// Marks every scalar value in here as secret. Keys stay readable.
    pub fn mark_secret(&mut self) {
        self.visit_mut(&mut |node| node.secret = node.as_scalar().is_some());
    }

    /// Whether any key or value in here is marked secret.
    pub fn holds_secret(&self) -> bool {
        self.secret
            || match &self.value {
                Value::Scalar(_) => false,
                Value::List(items) => items.iter().any(Node::holds_secret),
                Value::Map(map) => map.entries().any(|(key, value)| key.secret || value.holds_secret()),
            }
    }

    /// Calls `visit` on this value, then on every value under it.
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        visit(self);
        match &self.value {
            Value::Scalar(_) => {}
            Value::List(items) => items.iter().for_each(|item| item.visit(visit)),
            Value::Map(map) => map.iter().for_each(|(_, value)| value.visit(visit)),
        }
    }

    /// Calls `visit` on this value, then on every value under the result.
    pub fn visit_mut(&mut self, visit: &mut impl FnMut(&mut Node)) {
        visit(self);
        match &mut self.value {
            Value::Scalar(_) => {}
            Value::List(items) => Arc::make_mut(items).iter_mut().for_each(|item| item.visit_mut(visit)),
            Value::Map(map) => map.iter_mut().for_each(|(_, value)| value.visit_mut(visit)),
        }
    }

    pub fn is_null(&self) -> bool {
        self.as_scalar().is_some_and(Scalar::is_null)
    }

    pub fn as_scalar(&self) -> Option<&Scalar> {
        match &self.value {
            Value::Scalar(scalar) => Some(scalar),
            _ => None,
        }
    }

    /// Any scalar but null, as it was spelled: `1.30` stays `1.30`.
    pub fn as_str(&self) -> Option<&str> {
        self.as_scalar().filter(|scalar| !scalar.is_null()).map(Scalar::text)
    }

    /// Any scalar as it was spelled, `null` and `~` too, as suits a key. Empty for a list or a map.
    pub fn spelling(&self) -> &str {
        self.as_scalar().map_or("", Scalar::text)
    }

    /// What Go accepts in a boolean field: bare `true` and `false`, and `yes`, `off` and the like even in quotes.
    pub fn as_bool(&self) -> Option<bool> {
        match self.as_scalar()?.resolve_in_typed_field() {
            Resolved::Bool(value) => Some(value),
            Resolved::Text(text) => old_bool(text),
            _ => None,
        }
    }

    pub fn as_int(&self) -> Option<i128> {
        match self.as_scalar()?.resolve() {
            Resolved::Int(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_list(&self) -> Option<&[Node]> {
        match &self.value {
            Value::List(items) => Some(items),
            _ => None,
        }
    }

    pub fn as_list_mut(&mut self) -> Option<&mut Vec<Node>> {
        match &mut self.value {
            Value::List(items) => Some(Arc::make_mut(items)),
            _ => None,
        }
    }

    pub fn as_map(&self) -> Option<&Map> {
        match &self.value {
            Value::Map(map) => Some(map),
            _ => None,
        }
    }

    pub fn as_map_mut(&mut self) -> Option<&mut Map> {
        match &mut self.value {
            Value::Map(map) => Some(map),
            _ => None,
        }
    }

    /// The keys and values of a map; none for anything else.
    pub fn entries(&self) -> impl Iterator<Item = (&Node, &Node)> {
        self.as_map().into_iter().flat_map(Map::entries)
    }

    /// The value under `key`, if this is a map and the value is not null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.as_map()?.get(key).filter(|value| !value.is_null())
    }

    /// Like [`Node::get`], along keys joined by dots: `machine.install.disk`.
    pub fn at(&self, path: &str) -> Option<&Node> {
        path.split('.').try_fold(self, Node::get)
    }

    /// The items of the list at a dotted path; none if there is no list.
    pub fn items_at(&self, path: &str) -> &[Node] {
        self.at(path).and_then(Node::as_list).unwrap_or_default()
    }

    /// The text at a dotted path.
    pub fn str_at(&self, path: &str) -> Option<&str> {
        self.at(path)?.as_str()
    }

    /// Sets the value at a dotted path, creating any missing maps on the way.
    pub fn set(&mut self, path: &str, value: impl Into<Node>) {
        let mut map = self.as_map_mut().map(std::mem::take).unwrap_or_default();
        match path.split_once('.') {
            Some((key, rest)) => map.entry(key).set(rest, value),
            None => *map.entry(path) = value.into(),
        }
        self.value = Value::Map(map);
    }

    /// The value on one line for a message, with secrets hidden.
    pub fn shown(&self) -> Cow<'_, str> {
        match &self.value {
            Value::Scalar(_) if self.secret => REDACTED.into(),
            Value::Scalar(scalar) if !scalar.text().contains(char::is_control) => scalar.text().into(),
            _ => emit_inline(&self.redacted()).into(),
        }
    }

    /// A copy in which every secret reads [`REDACTED`].
    #[must_use]
    pub fn redacted(&self) -> Self {
        let mut copy = self.clone();
        copy.visit_mut(&mut |node| {
            if node.secret {
                node.value = Node::from(REDACTED).value;
            }
        });
        copy
    }

    fn hash_into(&self, hasher: &mut DefaultHasher) {
        self.visit(&mut |node| {
            node.spelling().hash(hasher);
            node.entries().for_each(|(key, _)| key.spelling().hash(hasher));
        });
    }

    /// What sort of value this is, for "expected a list, found ...".
    pub fn sort(&self) -> &'static str {
        match &self.value {
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
            Value::Scalar(scalar) => match scalar.resolve() {
                Resolved::Null => "nothing",
                Resolved::Bool(_) => "a boolean",
                Resolved::Int(_) | Resolved::Float(_) => "a number",
                Resolved::Text(_) => "text",
            },
        }
    }

    /// The same data as JSON, secrets included. Numbers that JSON cannot hold become text.
    pub fn to_json(&self) -> serde_json::Value {
        use serde_json::{Number, Value as Json};
        match &self.value {
            Value::List(items) => items.iter().map(Node::to_json).collect(),
            Value::Map(map) => map.iter().map(|(key, value)| (key, value.to_json())).collect(),
            Value::Scalar(scalar) => {
                let number = match scalar.resolve() {
                    Resolved::Null => return Json::Null,
                    Resolved::Bool(value) => return value.into(),
                    Resolved::Int(value) => Number::from_i128(value),
                    Resolved::Float(value) => Number::from_f64(value),
                    Resolved::Text(_) => None,
                };
                number.map_or_else(|| scalar.text().into(), Json::Number)
            }
        }
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

/// `{:?}` gives the value with its marked secrets hidden. `{:#?}`, which the log uses, gives only a digest: a tree
/// that was read from a cluster has secrets that nothing has marked.
impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            // The key is random, so a password cannot be guessed from a digest.
            static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
            let mut hasher = KEY.build_hasher();
            self.hash_into(&mut hasher);
            return write!(f, "yaml#{:08x}", hasher.finish() >> 32);
        }
        f.write_str(&emit_inline(&self.redacted()))
    }
}

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        Self { value, span: None, secret: false }
    }
}

impl From<Map> for Node {
    fn from(map: Map) -> Self {
        Value::Map(map).into()
    }
}

impl From<&Node> for Node {
    fn from(node: &Node) -> Self {
        node.clone()
    }
}

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        Value::Scalar(Scalar::new(text, false)).into()
    }
}

impl From<String> for Node {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&String> for Node {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

macro_rules! plain_from {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Node {
            fn from(value: $kind) -> Self {
                Self::plain(value.to_string())
            }
        }
    )*};
}

plain_from!(bool, u8, u16, u32, u64, usize, i32, i64, i128);

#[cfg(test)]
mod tests {
    use crate::{Node, map, parse_str};

    #[test]
    fn equality_is_by_data() {
        for (a, b, equal) in [
            ("{a: 1, b: x}", "{b: 'x', a: 0x1}", true),
            ("{a: 1}", "{a: '1'}", false),
            ("{a: 1}", "{a: 1, b: 2}", false),
            ("[1, 2]", "[2, 1]", false),
            (".nan", ".nan", true),
        ] {
            assert_eq!(parse_str("a", a).unwrap() == parse_str("b", b).unwrap(), equal, "{a} {b}");
        }
    }

    #[test]
    fn secrets_stay_hidden_through_copies_and_debug() {
        let mut token = Node::from("hunter2");
        token.mark_secret();
        let mut tree = map! { "user" => "me" };
        tree.set("auth.token", Node::from("HUNTER2").derived_from(&token));
        assert_eq!(format!("{tree:?}"), "{user: me, auth: {token: (secret)}}");
        assert_eq!(tree.str_at("auth.token"), Some("HUNTER2"));
        assert!(tree.holds_secret() && !tree.get("user").unwrap().holds_secret());
    }
}
