//! Checking a node's gates, once each.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ichor_planner::Subject;
use ichor_spec::{Cluster, Gate, GateTest, ObjectGate};
use kube::api::ListParams;
use serde_json::Value;
use tokio::process::Command;

use crate::kube_api::{ApiError, Collection, KubeClient};
use crate::program;
use crate::state::StateFolder;
use crate::step_error::{StepError, StepErrorKind};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const LONGEST_REASON: usize = 300;

/// A closed gate is a retryable error.
pub(crate) async fn check(
    client: &kube::Client,
    cluster: &Cluster,
    node: &Subject,
    gates: &[Gate],
) -> Result<(), StepError> {
    let client = KubeClient::with_short_timeout(client.clone());
    for gate in gates {
        let result = match gate {
            Gate::Command(words) => run_command(cluster, node, words).await,
            Gate::Objects(objects) => check_objects(&client, objects).await,
        };
        match result {
            Ok(()) => {}
            Err(error) if error.kind() == StepErrorKind::Retryable => {
                let shortened = error.message().chars().take(LONGEST_REASON).collect();
                return Err(error.with_message(shortened).context(gate));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn run_command(cluster: &Cluster, node: &Subject, words: &[String]) -> Result<(), StepError> {
    let (name, arguments) = words.split_first().ok_or_else(|| StepError::failed("the command is empty"))?;
    let folder = StateFolder::of(cluster);
    let mut command = Command::new(if name.contains('/') { absolute(&cluster.dir.join(name))? } else { name.into() });
    command.args(arguments).current_dir(&cluster.dir);
    command.env("ICHOR_NODE", node.to_string());
    command.env("KUBECONFIG", absolute(&folder.path("kubeconfig"))?);
    command.env("TALOSCONFIG", absolute(&folder.path("talosconfig"))?);
    match program::run_for_bytes(&mut command, "", COMMAND_TIMEOUT).await {
        Ok(_) => Ok(()),
        Err(error) if program::is_missing(&error) => Err(error.with_message(format!("there is no program `{name}`"))),
        Err(error) => Err(error),
    }
}

fn absolute(path: &Path) -> Result<PathBuf, StepError> {
    std::path::absolute(path).map_err(|error| StepError::from_source(StepErrorKind::Failed, error))
}

async fn check_objects(client: &KubeClient, gate: &ObjectGate) -> Result<(), StepError> {
    let ObjectGate { api_version, kind, namespace, name, test } = gate;
    // A gate that cannot be read is closed, whatever the status.
    let closed = |error: ApiError| StepError::from_source(StepErrorKind::Retryable, error);
    let not_served = || StepError::retryable(format!("the cluster does not serve {api_version} {kind}"));

    let resources = client.discover_resources(api_version).await.map_err(closed)?;
    let collection = Collection::find(&resources, api_version, kind, namespace.as_deref()).ok_or_else(not_served)?;
    let params = match name {
        Some(name) => ListParams::default().fields(&format!("metadata.name={name}")),
        None => ListParams::default(),
    };
    let objects = client.list(&collection, &params).await.map_err(closed)?.ok_or_else(not_served)?.items;
    if objects.is_empty() && name.is_some() {
        return Err(StepError::retryable("there is no such object"));
    }
    for object in &objects {
        if let Some(reason) = why_failing(object, test) {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            return Err(StepError::retryable(format!("{name} {reason}")));
        }
    }
    Ok(())
}

/// `None` if the object passes the test.
fn why_failing(object: &Value, test: &GateTest) -> Option<String> {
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
