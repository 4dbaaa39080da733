//! The canonical form in which Talos writes a config. Fields are in Talos's order, and most are omitted when empty.

use ichor_yaml::{Map, Node, Value};

use super::scalar;
use crate::fields::{self, Field, Shape, Type};

pub(crate) fn document(decoded: &Node) -> Node {
    fields::of_document(decoded).map_or_else(|| decoded.clone(), |fields| value(fields, decoded))
}

/// The canonical form of a whole field: one value, or a list or map of values.
pub(crate) fn field(field: &Field, decoded: &Node) -> Node {
    let mut node = decoded.clone();
    match (field.shape, &mut node.value) {
        _ if field.value_type() != Type::Section => {}
        (Shape::One, _) => return value(field, decoded),
        (Shape::List, Value::List(items)) => {
            *items = items.iter().map(|item| value(field, item)).collect::<Vec<_>>().into()
        }
        (Shape::Map, Value::Map(map)) => map.iter_mut().for_each(|(_, item)| *item = value(field, item)),
        _ => {}
    }
    node
}

/// One value of a field.
pub(crate) fn value(section: &Field, decoded: &Node) -> Node {
    let mut node = decoded.clone();
    if let (Type::Section, Some(map)) = (section.value_type(), node.as_map_mut()) {
        for (name, value) in map.iter_mut() {
            if let Some(child) = section.child(name) {
                *value = field(child, value);
            }
        }
        tidy(section, map);
    }
    node
}

/// Restores the canonical form of a section after its direct entries changed.
pub(crate) fn tidy(section: &Field, map: &mut Map) {
    map.retain(|name, value| {
        section.child(name).is_none_or(|field| !value.is_null() && (field.always || !is_unset(field, value)))
    });
    for field in section.children.iter().filter(|field| field.always) {
        if map.get(field.name).is_none() {
            map.insert(field.name, unset(field));
        }
    }
    let rank = |name: &str| section.children.iter().position(|field| field.name == name).unwrap_or(usize::MAX);
    map.sort_by(|a, b| rank(a).cmp(&rank(b)));
}

pub(crate) fn unset(field: &Field) -> Node {
    match (field.shape, field.value_type()) {
        _ if field.optional => Node::null(),
        (Shape::List, _) => Node::list(Vec::<Node>::new()),
        (Shape::Map, _) | (_, Type::Any) => Map::new().into(),
        (_, Type::Section) => value(field, &Map::new().into()),
        (_, other) => scalar::zero(other),
    }
}

/// Whether Talos cannot tell this from a field that was never set.
pub(crate) fn is_unset(field: &Field, node: &Node) -> bool {
    match &node.value {
        _ if node.is_null() => true,
        _ if field.optional => false,
        Value::List(items) => items.is_empty(),
        Value::Map(map) if field.is_implicit_section() => {
            map.iter().all(|(name, value)| field.child(name).is_some_and(|child| is_unset(child, value)))
        }
        Value::Map(map) => map.is_empty(),
        Value::Scalar(_) => *node == scalar::zero(field.value_type()),
    }
}
