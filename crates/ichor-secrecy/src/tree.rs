//! Marks the secrets in YAML that has no schema: helm values, manifests, pods, variables and unknown fields.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use ichor_yaml::{Node, Source, Value};

use crate::names::{self, Hint, hint, is_secret_pair, variable_is_secret};
use crate::scrubber::{remember, remember_text};
use crate::text;
use crate::values::{could_be_secret, is_ordinary};

/// Marks every value in here as secret, whatever it looks like, and keeps findings from quoting its file.
pub fn hide(tree: &mut Node) {
    // A typo such as `password: {x}` makes the secret a key, and then there is no value to mark.
    if tree.as_scalar().is_none() {
        never_quote(tree);
    }
    tree.visit_mut(&mut flag);
    remember(tree);
}

fn flag(node: &mut Node) {
    if node.as_str().is_some_and(|text| !text.is_empty()) {
        node.secret = true;
        never_quote(node);
    }
}

/// Keeps findings from quoting the file that the node is in.
pub fn never_quote(node: &Node) {
    if let Some(span) = &node.span {
        span.source().mark_sensitive();
    }
}

/// Marks the values that are secrets by their names or their form, and those that look generated.
pub fn mark(tree: &mut Node) {
    mark_entry("", tree);
}

/// Like [`mark`], for a value whose key is `key`.
pub fn mark_entry(key: &str, value: &mut Node) {
    walk(value, Place { name: key, is_secret: false }, &mut judge);
}

/// For the values of a typed field, where only a known form counts: a serial number looks generated too.
pub fn mark_typed(value: &mut Node) {
    if let Some(items) = value.as_list_mut() {
        mark_arguments(items);
    }
    value.visit_mut(&mut |node| mark_text(node, text::find));
}

/// Marks the content of a file, such as `{path: /root/.netrc, content: ...}`, if its path says that it is a secret.
pub fn mark_secret_file(file: &mut Node) {
    if !is_secret_file(file) {
        return;
    }
    if file.get("path").or(file.get("mountPath")).is_some() {
        // The content may stand under a misspelled key.
        never_quote(file);
    }
    for (key, value) in file.as_map_mut().into_iter().flat_map(|map| map.iter_mut()) {
        // An inline manifest has a name, not a path, and shows by its kind whether it is a Secret.
        let is_manifest = value.spelling().contains("apiVersion") && !value.spelling().contains("kind: Config\n");
        if (key == "content" || key == "contents") && !is_manifest && could_be_secret(value.spelling()) {
            hide(value);
        }
    }
}

fn is_secret_file(file: &Node) -> bool {
    ["path", "mountPath", "name"].iter().filter_map(|key| file.str_at(key)).any(names::is_secret_file)
}

/// Marks the secrets in a map of variables, whose names are a stronger hint than other keys are.
pub fn mark_variables(variables: &mut Node) {
    variables.visit_mut(&mut |node| {
        for (name, value) in node.as_map_mut().into_iter().flat_map(|map| map.iter_mut()) {
            if value.as_str().is_some_and(|text| !value.secret && variable_is_secret(name, text)) {
                flag(value);
                remember_text(value.spelling());
            }
        }
    });
    walk(variables, Place { name: "", is_secret: false }, &mut |node, place| {
        if place.announces_secret(node.spelling()) {
            flag(node);
            remember_text(node.spelling());
        }
    });
}

/// Calls `visit` on each value in a position where a secret belongs, whatever the value is: it may be a placeholder.
pub fn visit_secret_places(tree: &Node, visit: &mut impl FnMut(&Node)) {
    walk(&mut tree.clone(), Place { name: "", is_secret: false }, &mut |node, place| {
        if place.is_secret || hint(place.name) == Hint::Strong {
            visit(node);
        }
    });
}

/// Whether a file may hold a secret, in which case no finding quotes its lines.
///
/// The secrets in its text are remembered. After a typo, they may have been read as a key or as part of another value.
pub fn is_sensitive(source: &Source) -> bool {
    source.is_sensitive_by(|text| {
        text::find(text).into_iter().for_each(|span| remember_text(&text[span]));
        text::may_hold_secret(text)
    })
}

/// The context of a scalar.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// Its key, or the name beside it if its key is `value`.
    name: &'a str,
    /// Whether everything here is secret, as in a Secret's `data`.
    is_secret: bool,
}

impl Place<'_> {
    fn announces_secret(self, text: &str) -> bool {
        (self.is_secret && could_be_secret(text)) || is_secret_pair(self.name, text)
    }
}

fn walk(node: &mut Node, place: Place<'_>, visit: &mut impl FnMut(&mut Node, Place<'_>)) {
    if node.as_scalar().is_some() {
        return visit(node, place);
    }
    let is_collection_of_secrets = place.is_secret || names::holds_secrets(place.name);
    // Beside a name, or under `secret`, `key` selects one entry of a Secret or a ConfigMap.
    let is_reference =
        place.name == "secret" || ["name", "secretName", "path"].iter().any(|key| node.get(key).is_some());
    let is_kubernetes_secret = node.str_at("kind") == Some("Secret");
    let label = ["name", "key", "path"].iter().find_map(|key| node.str_at(key)).unwrap_or_default().to_owned();
    let is_secret_file = is_secret_file(node);
    match &mut node.value {
        Value::Scalar(_) => {}
        Value::List(items) => {
            let items = Arc::make_mut(items);
            mark_arguments(items);
            // A list called `secrets` has the names of Secrets.
            let lists_secrets = is_collection_of_secrets && !place.name.to_ascii_lowercase().ends_with("secrets");
            for item in items {
                walk(item, Place { is_secret: place.is_secret || lists_secrets, ..place }, visit);
            }
        }
        Value::Map(map) => {
            for (key, value) in map.iter_mut() {
                let is_secret = match key {
                    "data" | "stringData" if is_kubernetes_secret => true,
                    "content" | "contents" if is_secret_file => !value.spelling().contains("apiVersion"),
                    _ if place.is_secret && ["data", "stringData"].contains(&place.name) => true,
                    "key" => is_collection_of_secrets && !is_reference,
                    _ => is_collection_of_secrets && !names::is_about_secret(key),
                };
                let name = match key {
                    "value" | "values" if label.is_empty() => place.name,
                    "value" | "values" if value.as_map().is_none() => &label,
                    _ => key,
                };
                walk(value, Place { name, is_secret }, visit);
            }
        }
    }
}

fn judge(node: &mut Node, place: Place<'_>) {
    let Some(text) = node.as_str() else { return };
    if place.announces_secret(text) {
        remember_text(text);
        flag(node);
    } else if names::is_public_randomness(place.name) {
        mark_text(node, text::find);
    } else {
        mark_text(node, text::find_with_doubtful);
    }
}

/// Marks a text that holds secrets, and remembers those parts alone: the rest of a manifest is no secret.
fn mark_text(node: &mut Node, find: fn(&str) -> text::Spans) {
    /// Every node of a cluster has the same long manifests, which are searched once.
    const LONG: usize = 512;
    thread_local!(static VERDICTS: RefCell<HashMap<String, bool>> = RefCell::default());
    let Some(text) = node.as_str() else { return };
    let search = |find: fn(&str) -> text::Spans| {
        let spans = find(text);
        spans.iter().for_each(|span| remember_text(&text[span.clone()]));
        // Both run, so that every secret in it is remembered.
        let has_secret_value = documents_hold_secret(text);
        has_secret_value || !spans.is_empty()
    };
    let holds_secret = if text.len() < LONG {
        search(find)
    } else if let Some(verdict) = VERDICTS.with_borrow(|verdicts| verdicts.get(text).copied()) {
        verdict
    } else {
        // No serial number is this long, so the verdict need not depend on the field.
        let verdict = search(text::find_with_doubtful);
        VERDICTS.with_borrow_mut(|verdicts| verdicts.insert(text.to_owned(), verdict));
        verdict
    };
    if holds_secret {
        flag(node);
    }
}

/// Judges a text that is YAML or JSON, such as an inline manifest, as it would be judged in a file of its own.
fn documents_hold_secret(text: &str) -> bool {
    if !text.contains(':') || !(text.contains('\n') || text.starts_with(['{', '['])) {
        return false;
    }
    let mut holds_secret = false;
    for mut document in ichor_yaml::parse(&Source::new("", text)).unwrap_or_default() {
        // A schema describes secrets, and has none.
        if document.as_scalar().is_some() || document.str_at("kind") == Some("CustomResourceDefinition") {
            continue;
        }
        walk(&mut document, Place { name: "", is_secret: false }, &mut |node, place| {
            // A small number among secrets is a setting, such as `iterations`.
            if place.announces_secret(node.spelling()) && !is_ordinary(node.spelling()) {
                remember_text(node.spelling());
                holds_secret = true;
            }
        });
    }
    holds_secret
}

/// In `[--token, X]`, an item is secret because of the one before it.
fn mark_arguments(items: &mut [Node]) {
    if !items.iter().any(|item| item.spelling().starts_with('-')) {
        return;
    }
    let words: Vec<String> = items.iter().map(|item| item.spelling().replace(char::is_whitespace, "_")).collect();
    let mut spans = text::find(&words.join(" "));
    spans.sort_by_key(|span| span.start);
    let mut starts = spans.into_iter().map(|span| span.start).peekable();
    let mut end = 0;
    for (item, word) in items.iter_mut().zip(&words) {
        let start = end;
        end += word.len() + 1;
        let mut is_secret = false;
        while let Some(found) = starts.next_if(|found| *found < end) {
            // A secret further inside the item is found when the item itself is judged.
            is_secret |= found == start || word.starts_with("-p");
        }
        if is_secret && could_be_secret(item.spelling()) {
            remember_text(item.spelling());
            flag(item);
        }
    }
}
