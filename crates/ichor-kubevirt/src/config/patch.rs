//! `vmPatches`: maps merge, null removes, lists of named things merge by name, and other lists are replaced.

use serde_json::{Map, Value};

pub(super) fn merge(target: &mut Value, patch: &Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                match value {
                    Value::Null => drop(target.shift_remove(key)),
                    _ => merge(target.entry(key).or_insert(Value::Null), value),
                }
            }
        }
        (Value::Array(target), Value::Array(patch)) if is_named(target) && is_named(patch) => {
            for item in patch {
                match target.iter_mut().find(|own| name(own) == name(item)) {
                    Some(own) => merge(own, item),
                    None => target.push(item.clone()),
                }
            }
        }
        (target, Value::Object(_)) => {
            *target = Map::new().into();
            merge(target, patch);
        }
        (target, _) => *target = patch.clone(),
    }
}

fn name(item: &Value) -> Option<&str> {
    item["name"].as_str().or(item["metadata"]["name"].as_str())
}

fn is_named(items: &[Value]) -> bool {
    !items.is_empty() && items.iter().all(|item| name(item).is_some())
}
