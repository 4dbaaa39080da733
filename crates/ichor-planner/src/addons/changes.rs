//! Redacted diffs of Helm values and Kubernetes objects.

use ichor_spec::Object;
use ichor_talos_config::{Change, Concealed, Config};
use ichor_yaml::{Node, Resolved, Value, map};

/// Whether helm would store the same value for both. helm stores every number as a float.
pub(super) fn is_same(a: &Node, b: &Node) -> bool {
    match (&a.value, &b.value) {
        (Value::Scalar(a), Value::Scalar(b)) => match (a.resolve(), b.resolve()) {
            (Resolved::Int(a), Resolved::Int(b)) => a as f64 == b as f64,
            (Resolved::Int(int), Resolved::Float(float)) | (Resolved::Float(float), Resolved::Int(int)) => {
                int as f64 == float
            }
            _ => a == b,
        },
        (Value::List(a), Value::List(b)) => a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| is_same(a, b)),
        (Value::Map(a), Value::Map(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_same(a, b)))
        }
        _ => false,
    }
}

pub fn of_values(live: &Node, wanted: &Node) -> Vec<Change> {
    between(live, wanted, None)
}

pub(super) fn of_object(object: &Object, live: &Node, applied: &Node) -> Vec<Change> {
    let (mut live, mut applied) = (live.clone(), applied.clone());
    // The API server's copy has no secret markers, and may hold a secret in another form than the manifest does.
    let mut holds_secret = object.kind == "Secret";
    object.body.visit(&mut |node| holds_secret |= node.secret);
    if holds_secret {
        live.mark_secret();
        applied.mark_secret();
    }
    let changes = between(&live, &applied, Some(object));
    if changes.is_empty() { vec![whole(object)] } else { changes }
}

/// A change that names the object and shows none of its fields.
pub(super) fn whole(object: &Object) -> Change {
    Change {
        document: Some(object.to_string()),
        path: String::new(),
        old: None,
        new: None,
        concealed: Concealed::default(),
    }
}

/// Reuses the machine config diff, which hides secrets and any free text that only the cluster has.
fn between(old: &Node, new: &Node, object: Option<&Object>) -> Vec<Change> {
    const FIELD: &str = "tree";
    // The API version distinguishes the fields of built-in kinds from those of a custom resource.
    let api_version = object.map_or("", |object| &object.api_version);
    let config = |tree: &Node| {
        Config::from_documents(vec![map! { "apiVersion" => api_version, "kind" => "Addon", FIELD => tree }])
    };
    let change = |change: Change| Change {
        document: object.map(Object::to_string),
        path: change.path.strip_prefix(FIELD).unwrap_or_default().trim_start_matches('.').to_owned(),
        ..change
    };
    config(old).diff(&config(new)).into_iter().map(change).collect()
}
