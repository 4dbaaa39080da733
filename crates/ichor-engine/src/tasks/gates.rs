//! Trying a node's gates, once each.

use std::time::Duration;

use ichor_planner::{Outcome, Subject};
use ichor_spec::{Cluster, Gate, GateTest, ObjectGate};
use kube::api::{DynamicObject, GroupVersionKind, ListParams};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tokio::process::Command;

use super::ask;
use crate::program::{self, Failure};
use crate::state::StateFolder;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const LONGEST_REASON: usize = 300;

pub(crate) async fn pass(client: &Client, cluster: &Cluster, node: &Subject, gates: &[Gate]) -> Outcome {
    for gate in gates {
        let result = match gate {
            Gate::Command(words) => run(cluster, node, words).await,
            Gate::Objects(objects) => look(client, objects).await.map_err(Outcome::Retryable),
        };
        match result {
            Ok(()) => {}
            Err(Outcome::Retryable(reason)) => {
                return Outcome::Retryable(format!(
                    "{gate}: {}",
                    reason.chars().take(LONGEST_REASON).collect::<String>()
                ));
            }
            Err(other) => return other,
        }
    }
    Outcome::Done
}

async fn run(cluster: &Cluster, node: &Subject, words: &[String]) -> Result<(), Outcome> {
    let failed = |reason: String| Outcome::Failed(reason);
    let (name, arguments) = words.split_first().ok_or_else(|| failed("the command is empty".to_owned()))?;
    let absolute = |path| std::path::absolute(path).map_err(|error| failed(error.to_string()));
    let folder = StateFolder::of(cluster);
    let mut command = Command::new(if name.contains('/') { absolute(cluster.dir.join(name))? } else { name.into() });
    command.args(arguments).current_dir(&cluster.dir).env("ICHOR_NODE", node.to_string());
    command
        .env("KUBECONFIG", absolute(folder.path("kubeconfig"))?)
        .env("TALOSCONFIG", absolute(folder.path("talosconfig"))?);
    match program::succeed(&mut command, "", COMMAND_TIMEOUT).await {
        Ok(_) => Ok(()),
        Err(Failure::Missing) => Err(failed(format!("there is no program `{name}`"))),
        Err(Failure::Refused(reason)) => Err(Outcome::Retryable(reason)),
    }
}

async fn look(client: &Client, gate: &ObjectGate) -> Result<(), String> {
    let (group, version) = gate.api_version.split_once('/').unwrap_or(("", &gate.api_version));
    let (resource, served) = match ask(pinned_kind(client, &GroupVersionKind::gvk(group, version, &gate.kind))).await {
        Err(refusal) if refusal.code == 404 => return Err(format!("the cluster does not serve {}", gate.api_version)),
        other => other?,
    };
    let api: Api<DynamicObject> = match gate.namespace.as_ref().filter(|_| served.scope == Scope::Namespaced) {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let selector = gate.name.as_ref().map(|name| ListParams::default().fields(&format!("metadata.name={name}")));
    let objects = ask(api.list(&selector.unwrap_or_default())).await?.items;
    if objects.is_empty() && gate.name.is_some() {
        return Err("there is no such object".to_owned());
    }
    let failing = |object: &DynamicObject| {
        let why = objection(&serde_json::to_value(object).ok()?, &gate.test)?;
        Some(format!("{} {why}", object.name_any()))
    };
    objects.iter().find_map(failing).map_or(Ok(()), Err)
}

/// What the object says instead, unless it passes.
fn objection(object: &Value, test: &GateTest) -> Option<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match test {
        GateTest::Condition(wanted) => {
            let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
            match conditions.find(|it| it["type"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(wanted))) {
                None => Some("has no such condition".to_owned()),
                Some(condition) if condition["status"] == "True" => None,
                Some(condition) => {
                    let message = condition["message"].as_str().map(|message| format!(": {message}"));
                    Some(format!("says {}{}", text(&condition["status"]), message.unwrap_or_default()))
                }
            }
        }
        GateTest::Field { path, values, .. } => match object.pointer(&format!("/{}", path.replace('.', "/"))).map(text)
        {
            None => Some("has no such field".to_owned()),
            Some(value) => (!values.contains(&value)).then(|| format!("has {value}")),
        },
    }
}
