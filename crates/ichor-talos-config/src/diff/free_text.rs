//! Hides the free text that only the cluster has.
//!
//! The origin of a value that is read from a node or an API server is unknown: it may have come from an encrypted file
//! that no longer exists. So its free text is hidden unless the project has the same text unencrypted. Typed fields
//! stay readable.

use std::collections::HashSet;
use std::ops::Range;

use ichor_secrecy::is_ordinary;
use ichor_yaml::{Node, REDACTED, Source, Value};

use crate::fields::{self, Shape, Type};

/// How much is known about what a value can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// A field of Talos's or of Kubernetes's own schema.
    Typed,
    /// A setting of some other program: a flag, an annotation, a helm value or a field of a custom resource.
    Setting,
    /// A file, an environment or a command line.
    FreeText,
}

const FREE_TEXT_SECTIONS: [&str; 6] = ["env", "environment", "variables", "args", "command", "entrypoint"];
const FILES: [&str; 3] = ["content", "contents", "manifest"];
const SETTING_SECTIONS: [&str; 11] = [
    "extraArgs",
    "extraKernelArgs",
    "extraTags",
    "annotations",
    "nodeAnnotations",
    "data",
    "stringData",
    "binaryData",
    "parameters",
    "volumeAttributes",
    "httpHeaders",
];
/// Keys whose value is a name in any schema.
const NAMES: [&str; 9] =
    ["apiGroup", "apiVersion", "kind", "name", "namespace", "image", "repository", "tag", "version"];

impl Class {
    /// The class of the fields of a Talos document or a Kubernetes object.
    pub(super) fn of_document(document: &Node) -> Self {
        let is_built_in = |api_version: &str| match api_version.split_once('/') {
            Some((group, _)) => !group.contains('.') || (group.ends_with(".k8s.io") && !group.contains(".config.")),
            // A kubeconfig only looks like an object.
            None => api_version == "v1" && document.str_at("kind") != Some("Config"),
        };
        if fields::of_document(document).is_some() || document.str_at("apiVersion").is_some_and(is_built_in) {
            Self::Typed
        } else {
            Self::Setting
        }
    }

    /// The class of the value at `keys`. Talos's schema says nothing of what it passes on without reading it.
    pub(super) fn in_document(document: &Node, keys: &[&str]) -> Self {
        let Some(mut field) = fields::of_document(document) else { return Self::of_document(document).at(keys) };
        let mut rest = keys.iter();
        while field.value_type() == Type::Section
            && let Some(child) = rest.next().and_then(|key| field.child(key))
        {
            field = child;
            if field.shape == Shape::Map {
                rest.next();
            }
        }
        // These have Kubernetes's own schemas.
        let is_passed_on = field.value_type() == Type::Any && !["pods", "pod", "auditPolicy"].contains(&field.name);
        if is_passed_on { Self::Setting } else { Self::Typed }.at(keys)
    }

    /// The class of the value at `keys`, in a document of this class.
    fn at(self, keys: &[&str]) -> Self {
        match keys {
            // A container's variables are listed by name, and may refer to other objects.
            [.., "containers" | "initContainers", "env", "name"] => Self::Typed,
            _ if keys.contains(&"valueFrom") => Self::Typed,
            _ if keys.iter().any(|key| FREE_TEXT_SECTIONS.contains(key)) => Self::FreeText,
            [.., last] if FILES.contains(last) => Self::FreeText,
            _ if keys.iter().any(|key| SETTING_SECTIONS.contains(key)) => Self::Setting,
            [.., last] if NAMES.contains(last) => Self::Typed,
            [.., "labels", _] => Self::Typed,
            _ => self,
        }
    }
}

/// The lines of every value that the project has in the clear.
#[derive(Default)]
pub(super) struct ClearText<'a>(HashSet<&'a str>);

impl<'a> ClearText<'a> {
    pub(super) fn learn(&mut self, tree: &'a Node) {
        tree.visit(&mut |node| {
            if !node.secret {
                self.0.extend(node.spelling().lines().map(str::trim));
            }
        });
    }

    pub(super) fn has(&self, line: &str) -> bool {
        self.0.contains(line.trim())
    }

    /// The part of a text of unknown origin that is safe to show.
    pub(super) fn shown(&self, text: &str) -> String {
        if is_ordinary(text) || is_bare_flag(text) || self.has(text) {
            return text.to_owned();
        }
        let source = Source::new("", text);
        if let Some(hidden) = self.free_text_in_objects(&source) {
            return self.without(source.text(), hidden);
        }
        if text.trim().contains('\n') {
            return self.without(text, std::iter::once(0..text.len()).collect());
        }
        match text.split_once('=').filter(|(name, value)| is_setting_name(name) && !is_padding(value)) {
            Some((_, value)) if is_ordinary(value) => text.to_owned(),
            Some((name, _)) => format!("{name}={REDACTED}"),
            None => REDACTED.to_owned(),
        }
    }

    /// Where a manifest has free text and comments. `None` if the text is not all Kubernetes objects.
    fn free_text_in_objects(&self, source: &std::sync::Arc<Source>) -> Option<Vec<Range<usize>>> {
        if !source.text().contains("apiVersion") {
            return None;
        }
        let mut objects = ichor_yaml::parse(source).ok()?;
        objects.retain(|object| !object.is_null());
        let mut hidden = Vec::new();
        for object in &objects {
            object.get("kind").and(object.get("apiVersion"))?;
            let is_list = object.get("items").is_some();
            let members = if is_list { object.items_at("items") } else { std::slice::from_ref(object) };
            for member in members {
                self.find_free_text(member, Class::of_document(member), &mut Vec::new(), &mut hidden);
            }
        }
        let mut start = 0;
        for line in source.text().split_inclusive('\n') {
            hidden.extend(line.find('#').map(|mark| start + mark + 1..start + line.len()));
            start += line.len();
        }
        (!objects.is_empty()).then_some(hidden)
    }

    fn find_free_text<'n>(&self, node: &'n Node, class: Class, keys: &mut Vec<&'n str>, found: &mut Vec<Range<usize>>) {
        match &node.value {
            Value::Scalar(scalar) => {
                let text = scalar.text();
                if class.at(keys) != Class::Typed && !is_ordinary(text) && !is_bare_flag(text) && !self.has(text) {
                    found.extend(node.span.as_ref().map(|span| span.range()));
                }
            }
            Value::List(items) => items.iter().for_each(|item| self.find_free_text(item, class, keys, found)),
            Value::Map(map) => {
                for (key, value) in map.iter() {
                    keys.push(key);
                    self.find_free_text(value, class, keys, found);
                    keys.pop();
                }
            }
        }
    }

    /// The text with these parts hidden, line by line, so that a diff still shows which lines changed.
    fn without(&self, text: &str, hidden: Vec<Range<usize>>) -> String {
        let mut is_hidden = vec![false; text.len()];
        for range in hidden {
            is_hidden[range].fill(true);
        }
        let mut shown = String::new();
        let mut start = 0;
        for line in text.split_inclusive('\n') {
            let is_clear = self.has(line);
            let mut is_hiding = false;
            for (offset, character) in line.char_indices() {
                let is_layout = character == '\n' || (character.is_whitespace() && !is_hiding);
                let hides = is_hidden[start + offset] && !is_clear && !is_layout;
                if !hides {
                    shown.push(character);
                } else if !is_hiding {
                    shown.push_str(REDACTED);
                }
                is_hiding = hides;
            }
            start += line.len();
        }
        shown
    }
}

/// Whether this is all that follows the first `=` of some base64.
fn is_padding(text: &str) -> bool {
    text.trim().trim_matches('=').is_empty()
}

fn is_bare_flag(text: &str) -> bool {
    text.strip_prefix("--").is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-'))
}

/// Whether this is a name, like the `TZ` of `TZ=UTC` or a flag's name, rather than the start of a password.
fn is_setting_name(name: &str) -> bool {
    let is_variable = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    let is_flag = name.bytes().all(|byte| byte.is_ascii_lowercase() || b"-_.".contains(&byte));
    (is_variable || is_flag) && !name.is_empty() && !ichor_secrecy::may_hold_secret(name)
}
