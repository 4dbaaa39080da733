//! Finds the old project's unencrypted secrets, so that the layout encrypts them.

use std::collections::HashSet;

use ichor_talos_config::mark_secrets;
use ichor_yaml::{Node, Value};

use crate::model::Project;
use crate::variables::{Variables, references, sole_reference};
use crate::work::Work;

/// Marks every secret that would be written to a plain file, and every variable that stands for one.
pub(crate) fn mark_project(project: &mut Project, work: &mut Work<'_>) {
    let mut secret_variables = HashSet::new();
    ichor_secrecy::mark_typed(&mut project.head);
    for machine in &mut project.machines {
        let mut variables = work.variables.clone();
        let own = machine.settings.get("vars").into_iter().flat_map(Node::entries);
        for (name, value) in project.vars.entries().chain(own) {
            variables.define(format!("vars.{}", name.spelling()), value.clone());
        }
        for patch in machine.patches.iter_mut().filter(|patch| !patch.is_private) {
            for document in &mut patch.documents {
                let mut expanded = variables.expand(document);
                mark_patch(&mut expanded);
                find_variables(document, &expanded, &variables, &mut secret_variables);
                mark_patch(document);
            }
        }
    }
    for machine in &mut project.machines {
        for (key, value) in machine.settings.as_map_mut().into_iter().flat_map(|settings| settings.iter_mut()) {
            match key {
                "vars" => mark_variables(value, &secret_variables),
                "annotations" | "labels" => ichor_secrecy::mark(value),
                _ => {}
            }
        }
    }
    let mut shared = Node::from(std::mem::take(&mut project.vars));
    mark_variables(&mut shared, &secret_variables);
    project.vars = shared.as_map().cloned().unwrap_or_default();
    work.seal_plain_variables(&secret_variables);
}

/// Marks the secrets of one document of a patch.
pub(crate) fn mark_patch(document: &mut Node) {
    mark_secrets(document);
    document.visit_mut(&mut |node| {
        // A committed secret cannot be taken back. So a file counts as secret if only its owner may read it, or if it
        // even mentions a secret.
        let is_containerd_config = node.str_at("path").is_some_and(|path| path.starts_with("/etc/cri/"));
        let mode = node.get("permissions").and_then(Node::as_int);
        let is_private = matches!(mode, Some(0o600 | 0o400)) && !is_containerd_config;
        if let Some(content) = node.as_map_mut().and_then(|file| file.get_mut("content")) {
            // A text with variables gets its secrets from those, and stays readable.
            let is_literal = references(content.spelling()).next().is_none();
            // These formats have a structure that the secret detector understands.
            let is_free_text = !is_containerd_config && !content.spelling().contains("apiVersion:");
            if is_private || (is_literal && is_free_text && ichor_secrecy::mentions_secret(content.spelling())) {
                ichor_secrecy::hide(content);
            }
        }
    });
    document.visit_mut(&mut |node| {
        // A variable is encrypted where it is defined, and a directive is no value.
        node.secret &= sole_reference(node.spelling()).is_none();
        if let Some(directive) = node.as_map_mut().and_then(|map| map.get_mut("$patch")) {
            directive.secret = false;
        }
    });
}

/// Collects the variables of `symbolic` whose values are secrets in `expanded`, which has the same shape.
fn find_variables(symbolic: &Node, expanded: &Node, variables: &Variables, found: &mut HashSet<String>) {
    match (&symbolic.value, &expanded.value) {
        (Value::Scalar(scalar), _) if expanded.holds_secret() => {
            let scrubbed = ichor_secrecy::scrub_untrusted(expanded.spelling());
            for reference in references(scalar.text()) {
                let is_secret = sole_reference(scalar.text()).is_some()
                    || variables.get(reference).is_some_and(|value| !scrubbed.contains(value.spelling()));
                if let Some(name) = reference.strip_prefix("vars.").filter(|_| is_secret) {
                    found.insert(name.to_owned());
                }
            }
        }
        (Value::List(items), Value::List(facing)) => {
            for (item, facing) in items.iter().zip(facing.iter()) {
                find_variables(item, facing, variables, found);
            }
        }
        (Value::Map(map), Value::Map(facing)) => {
            for ((_, value), (_, facing)) in map.iter().zip(facing.iter()) {
                find_variables(value, facing, variables, found);
            }
        }
        _ => {}
    }
}

/// Marks the variables that are secret by their name or form, or are among `secret`, such as `db.password`.
pub(crate) fn mark_variables(variables: &mut Node, secret: &HashSet<String>) {
    ichor_secrecy::mark(variables);
    for path in secret {
        if let Some(mut value) = variables.at(path).cloned() {
            ichor_secrecy::hide(&mut value);
            variables.set(path, value);
        }
    }
    variables.visit_mut(&mut |node| node.secret &= sole_reference(node.spelling()).is_none());
}
