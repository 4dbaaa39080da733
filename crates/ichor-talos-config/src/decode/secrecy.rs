//! Marks the values of secret fields, and applies the secret heuristics to all other values.

use ichor_yaml::{Node, closest};

use crate::fields::{self, Field, Secrecy, Shape, Type};

pub(super) fn by_field(field: &Field, value: &Node) -> Node {
    let mut value = value.clone();
    match (field.secrecy, field.value_type()) {
        (Secrecy::Secret, _) => ichor_secrecy::hide(&mut value),
        (_, Type::Section) => {}
        (Secrecy::Possible, _) | (_, Type::Any | Type::Argument) => ichor_secrecy::mark(&mut value),
        (_, Type::Text) if field.shape == Shape::Map => ichor_secrecy::mark(&mut value),
        (_, Type::Text | Type::Url) => ichor_secrecy::mark_typed(&mut value),
        _ => {}
    }
    value
}

/// Marks the secrets in a patch or a config as it was written, and changes nothing else in it.
pub fn mark_secrets(document: &mut Node) {
    if let Some(operations) = document.as_list_mut() {
        for operation in operations {
            let pointer = operation.str_at("path").unwrap_or_default().to_owned();
            if let Some(value) = operation.as_map_mut().and_then(|operation| operation.get_mut("value")) {
                *value = at_pointer(&pointer, value);
            }
        }
        return;
    }
    match fields::of_document(document) {
        Some(section) => mark_sections(section, document),
        None => ichor_secrecy::mark(document),
    }
}

/// `node` is one instance of the section.
fn mark_sections(section: &Field, node: &mut Node) {
    if let Some(file) = by_path(section, node) {
        *node = file;
    }
    for (key, value) in node.as_map_mut().into_iter().flat_map(|map| map.iter_mut()) {
        match section.child(key) {
            None if key == "$patch" => {}
            None => *value = guess_under(section, key, value.clone()),
            Some(field) => mark_field(field, value),
        }
    }
}

fn mark_field(field: &Field, value: &mut Node) {
    *value = by_field(field, value);
    if field.value_type() != Type::Section {
        return;
    }
    if let Some(items) = value.as_list_mut() {
        items.iter_mut().for_each(|item| mark_sections(field, item));
    } else if field.shape == Shape::Map {
        value.as_map_mut().into_iter().flat_map(|map| map.iter_mut()).for_each(|(_, it)| mark_sections(field, it));
    } else {
        mark_sections(field, value);
    }
}

/// For a section that describes a file, whose path may suggest that the content is a key or a token.
pub(super) fn by_path(section: &Field, node: &Node) -> Option<Node> {
    let has_content = ["content", "contents"].iter().any(|name| section.child(name).is_some());
    has_content.then(|| {
        let mut file = node.clone();
        ichor_secrecy::mark_secret_file(&mut file);
        file
    })
}

/// For a value under a key that `section` does not have, since a misspelt `password` still holds a password.
pub(super) fn guess_under(section: &Field, key: &str, mut value: Node) -> Node {
    let meant = closest(key, section.children.iter().map(|field| field.name)).and_then(|name| section.child(name));
    if meant.is_some_and(|field| field.secrecy == Secrecy::Secret) {
        ichor_secrecy::hide(&mut value);
    } else {
        ichor_secrecy::mark_entry(key, &mut value);
    }
    value
}

/// For the value of an RFC 6902 operation, which must be hidden even if the operation fails.
pub(crate) fn at_pointer(pointer: &str, value: &Node) -> Node {
    let mut field = fields::main();
    // Path segments that are not fields are list indexes and map keys.
    for step in pointer.split('/') {
        field = field.child(step).unwrap_or(field);
    }
    let mut value = value.clone();
    if field.secrecy == Secrecy::Secret {
        ichor_secrecy::hide(&mut value);
    } else if field.value_type() == Type::Section && pointer.rsplit('/').next() == Some(field.name) {
        mark_field(field, &mut value);
    } else if field.value_type() == Type::Section && value.as_map().is_some() {
        mark_sections(field, &mut value);
    } else {
        ichor_secrecy::mark_entry(pointer.rsplit('/').next().unwrap_or_default(), &mut value);
    }
    value
}

/// A scalar in place of a section that has secret fields may be one of those secrets.
pub(super) fn hide_if_any_field_is_secret(section: &Field, value: &Node) {
    if value.as_scalar().is_some() && has_secret_field(section) {
        ichor_secrecy::hide(&mut value.clone());
    }
}

fn has_secret_field(section: &Field) -> bool {
    section.children.iter().any(|field| field.secrecy == Secrecy::Secret || has_secret_field(field))
}

/// For values without a known field, this judges by the key's name and by the text.
pub(crate) fn guess(mut value: Node) -> Node {
    ichor_secrecy::mark(&mut value);
    value
}
