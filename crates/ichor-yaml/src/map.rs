//! A YAML map: keys in the order written, each with its own position.

use std::collections::HashMap;
use std::sync::Arc;

use crate::node::Node;

/// A map with text keys. A clone shares its entries until one side changes them.
#[derive(Clone, Default)]
pub struct Map(Arc<Vec<(Node, Node)>>);

impl Map {
    pub fn new() -> Self {
        Self::default()
    }

    /// The caller guarantees that the keys are scalars and distinct.
    pub(crate) fn from_distinct(entries: Vec<(Node, Node)>) -> Self {
        Self(Arc::new(entries))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.position(key).map(|index| &self.0[index].1)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        self.position(key).map(|index| &mut Arc::make_mut(&mut self.0)[index].1)
    }

    /// The key itself, for pointing at it.
    pub fn key(&self, key: &str) -> Option<&Node> {
        self.position(key).map(|index| &self.0[index].0)
    }

    /// Replaces the value in place, or appends the entry. `key` is text, or a scalar node that keeps its position.
    pub fn insert(&mut self, key: impl Into<Node>, value: impl Into<Node>) {
        let (key, value) = (key.into(), value.into());
        let position = self.position(key.spelling());
        let entries = Arc::make_mut(&mut self.0);
        match position {
            Some(index) => entries[index] = (key, value),
            None => entries.push((key, value)),
        }
    }

    /// The value at `key`, appended as null if there was none.
    pub fn entry(&mut self, key: &str) -> &mut Node {
        let position = self.position(key);
        let entries = Arc::make_mut(&mut self.0);
        let index = position.unwrap_or_else(|| {
            entries.push((key.into(), Node::null()));
            entries.len() - 1
        });
        &mut entries[index].1
    }

    pub fn remove(&mut self, key: &str) -> Option<Node> {
        self.position(key).map(|index| Arc::make_mut(&mut self.0).remove(index).1)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &Node) -> bool) {
        Arc::make_mut(&mut self.0).retain(|(key, value)| keep(key.spelling(), value));
    }

    /// A stable sort by key.
    pub fn sort_by(&mut self, mut compare: impl FnMut(&str, &str) -> std::cmp::Ordering) {
        if !self.0.is_sorted_by(|a, b| compare(a.0.spelling(), b.0.spelling()).is_le()) {
            Arc::make_mut(&mut self.0).sort_by(|a, b| compare(a.0.spelling(), b.0.spelling()));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.0.iter().map(|(key, value)| (key.spelling(), value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&str, &mut Node)> {
        Arc::make_mut(&mut self.0).iter_mut().map(|(key, value)| (key.spelling(), value))
    }

    /// Entries with their keys as nodes, for pointing at a key or carrying its position along.
    pub fn entries(&self) -> impl Iterator<Item = (&Node, &Node)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.0.iter().position(|(candidate, _)| candidate.spelling() == key)
    }
}

/// Maps are equal whatever the order of their keys.
impl PartialEq for Map {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.len() == other.len()
                && self.iter().zip(other.iter()).all(|((key, value), (facing_key, facing))| {
                    if key == facing_key { value == facing } else { other.get(key) == Some(value) }
                }))
    }
}

impl<K: Into<Node>, V: Into<Node>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        // Looking each key up would take quadratic time, which only a short map can afford.
        const SHORT: usize = 32;
        let mut entries = entries.into_iter().map(|(key, value)| (key.into(), value.into()));
        let mut map = Self::new();
        for (key, value) in entries.by_ref().take(SHORT) {
            map.insert(key, value);
        }
        let mut places = HashMap::new();
        for (key, value) in entries {
            let all = Arc::make_mut(&mut map.0);
            if places.is_empty() {
                places.extend(all.iter().enumerate().map(|(place, (key, _))| (key.spelling().to_owned(), place)));
            }
            let place = *places.entry(key.spelling().to_owned()).or_insert(all.len());
            match all.get_mut(place) {
                Some(entry) => *entry = (key, value),
                None => all.push((key, value)),
            }
        }
        map
    }
}

/// Builds a map [`Node`]: `map! { "name" => "eth0", "dhcp" => true }`.
#[macro_export]
macro_rules! map {
    ($($key:expr => $value:expr),* $(,)?) => {
        $crate::Node::from(<$crate::Map as ::std::iter::FromIterator<($crate::Node, $crate::Node)>>::from_iter([
            $(($crate::Node::from($key), $crate::Node::from($value))),*
        ]))
    };
}

#[cfg(test)]
mod tests {
    use super::Map;

    #[test]
    fn a_repeated_key_keeps_its_first_place_and_its_last_value() {
        for keys in [3, 100] {
            let map: Map = (0..keys * 2).map(|index| (index % keys, index)).collect();
            let values: Vec<_> = map.iter().filter_map(|(_, value)| value.as_int()).collect();
            assert_eq!(values, (keys..keys * 2).collect::<Vec<i128>>());
        }
    }
}
