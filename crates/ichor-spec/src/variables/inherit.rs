//! Inheritance: the most specific scalar wins, maps merge, lists append, and null removes.
//!
//! Inheritance is resolved together with variables, so that an overridden value is never evaluated.

use std::collections::HashMap;
use std::mem::discriminant;

use ichor_yaml::{Map, Node, Value};

use super::{Scope, uses_variables};
use crate::keys::{Conformer, Key, Shape};
use crate::rules::CONFLICT;

impl Scope<'_> {
    /// The value of one key of `section`, from `layers` that are ordered from least to most specific.
    pub(crate) fn settle(&self, layers: &[&Node], section: Shape, name: &str) -> Option<Node> {
        let key = section.key(name)?;
        let values: Vec<Node> = layers.iter().filter_map(|layer| layer.as_map()?.get(name).cloned()).collect();
        let value = self.inherit(&values, key.shape, key.name)?;
        if !values.iter().any(uses_variables) {
            return Some(value);
        }
        Conformer { spec: self.spec_shape(), report: self.report, who: self.who.as_ref(), raw: false }
            .conform(value, key.shape, key.name)
    }

    /// A map or list whose contents are left for inner scopes to expand, even if it comes from a variable.
    pub(crate) fn open_as(&self, node: &Node, shape: Shape, key: &'static str) -> Option<Node> {
        if node.as_str().is_none() {
            return Some(node.clone());
        }
        let opened = self.open(node).or_else(|| self.lost(key))?;
        let raw = opened.as_scalar().is_none();
        Conformer { spec: self.spec_shape(), report: self.report, who: self.who.as_ref(), raw }
            .conform(opened, shape, key)
    }

    /// The values that take effect, least specific first: the most specific value, and the maps or lists that it
    /// extends.
    pub(super) fn contributing(&self, values: &[Node]) -> Option<Vec<Node>> {
        let mut counted: Vec<Node> = Vec::new();
        for value in values.iter().rev() {
            let value = self.open(value)?;
            if value.is_null()
                || counted.first().is_some_and(|it| discriminant(&it.value) != discriminant(&value.value))
            {
                break;
            }
            let stands_alone = value.as_scalar().is_some();
            counted.push(value);
            if stands_alone {
                break;
            }
        }
        counted.reverse();
        Some(counted)
    }

    pub(super) fn inherit(&self, values: &[Node], shape: Shape, key: &'static str) -> Option<Node> {
        let counted = self.contributing(values).or_else(|| self.lost(key))?;
        let nearest = counted.last()?;
        let merged = self.deeper(nearest, || match &nearest.value {
            Value::Scalar(_) => self.expand(nearest).or_else(|| self.lost(key)),
            Value::List(_) => {
                let items = counted.iter().filter_map(Node::as_list).flatten();
                Some(Node::list(items.filter_map(|item| self.expand(item).or_else(|| self.lost(key)))))
            }
            Value::Map(_) => Some(self.merge(&counted, shape, key).into()),
        })?;
        Some(Node { span: nearest.span.clone(), ..merged })
    }

    fn merge(&self, maps: &[Node], shape: Shape, key: &'static str) -> Map {
        let mut entries: Vec<(Node, Vec<Node>)> = Vec::new();
        let mut positions: HashMap<String, usize> = HashMap::new();
        for map in maps {
            for displaced in shape.keys().filter(|key| map.get(key.name).is_some()).flat_map(|key| key.displaces) {
                if let Some(position) = positions.get(*displaced) {
                    entries[*position].1.clear();
                }
            }
            for (name, value) in map.entries() {
                let Some(name) = self.expand_key(name) else { continue };
                let text = name.spelling().to_owned();
                let position = *positions.entry(text).or_insert_with(|| {
                    entries.push((name, Vec::new()));
                    entries.len() - 1
                });
                entries[position].1.push(value.clone());
            }
        }
        let settled = entries.into_iter().filter_map(|(name, values)| {
            let known = name.as_str().and_then(|name| shape.key(name));
            let (shape, key) = known.map_or((Shape::Any, key), |known| (known.shape, known.name));
            Some((name, self.inherit(&values, shape, key)?))
        });
        let mut merged: Map = settled.collect();
        shape.keys().for_each(|key| self.refuse_beside(key, &mut merged));
        merged
    }

    fn refuse_beside(&self, key: &Key, map: &mut Map) {
        let Some(own) = map.key(key.name).filter(|_| !key.displaces.is_empty()).cloned() else { return };
        for other in key.displaces {
            if let Some(beside) = map.key(other) {
                let finding = CONFLICT.finding(format!("`{other}` cannot be combined with `{}`", key.name));
                let fix = format!("remove one, or drop an inherited `{0}` with `{0}: null`", key.name);
                self.refuse(finding.at(beside, "").at(&own, "conflicts with this").help(fix));
                map.remove(other);
            }
        }
    }

    fn lost<T>(&self, key: &'static str) -> Option<T> {
        // One bad variable must not hide the next.
        if key != "vars" {
            self.report.damage(key);
        }
        None
    }
}
