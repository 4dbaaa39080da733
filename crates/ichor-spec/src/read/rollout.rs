//! `maxUnavailable`, `gates` and `backup`.

use std::path::Path;

use ichor_talos_config::Role;
use ichor_yaml::Node;

use super::files::Files;
use super::node::Member;
use super::{items, parsed};
use crate::keys::POOL;
use crate::rollout::{Backups, Gate, GateTest, ObjectGate, Rollout};
use crate::rules::{CONFLICT, INVALID_VALUE, MISSING_KEY};
use crate::variables::Scope;

const OF_OBJECTS: [&str; 7] = ["apiVersion", "kind", "namespace", "name", "condition", "field", "equals"];

pub(super) fn read(member: &Member<'_>, gates: Option<&Node>, scope: &Scope<'_>) -> Rollout {
    let written = scope.settle(&[member.pool_keys], POOL, "maxUnavailable");
    let max_unavailable = written.as_ref().and_then(parsed).unwrap_or(1);
    if let Some(written) = written.filter(|_| member.role == Role::ControlPlane && max_unavailable > 1) {
        let finding = CONFLICT.finding("control planes are always updated one at a time").at(&written, "");
        scope.add(finding.help("remove `maxUnavailable` from this pool"));
    }
    Rollout { max_unavailable, gates: items(gates).iter().filter_map(|keys| gate(keys, scope)).collect() }
}

pub(super) fn backups(keys: &Node, dir: &Path, files: &Files<'_>, scope: &Scope<'_>) -> Backups {
    let folder = keys.get("folder").and_then(|it| Some(files.folder_of(it).join(super::local_path(it, scope)?)));
    Backups {
        folder: folder.unwrap_or_else(|| dir.join("backups")),
        to: keys.get("to").and_then(parsed),
        keep: keys.get("keep").and_then(parsed),
        recipients: texts(keys.get("recipients")),
    }
}

fn texts(value: Option<&Node>) -> Vec<String> {
    items(value).iter().filter_map(Node::as_scalar).map(|scalar| scalar.text().to_owned()).collect()
}

fn gate(keys: &Node, scope: &Scope<'_>) -> Option<Gate> {
    let mut is_secret = false;
    keys.visit(&mut |node| is_secret |= node.secret);
    if is_secret {
        let finding = INVALID_VALUE.finding("a gate is shown in plans, and cannot hold a secret").at(keys, "");
        scope.add(finding.help("have the gate's program read the secret itself"));
        return None;
    }
    let text = |key| texts(keys.get(key)).pop().filter(|text| !text.is_empty());
    let clash = |one: &str, other: &str| {
        let finding = CONFLICT.finding(format!("a gate has `{one}` or `{other}`, not both")).at(keys, "");
        scope.add(finding.help("write two gates"));
        None
    };
    let lacks = |what: &str| {
        if !scope.report.is_damaged(&OF_OBJECTS) && !scope.report.is_damaged(&["command"]) {
            scope.add(MISSING_KEY.finding(format!("this gate has no {what}")).at(keys, "").help(
                "give it a `command`; or `apiVersion` and `kind`, with a `condition` or a `field` and what it `equals`",
            ));
        }
        None
    };
    if let Some(command) = keys.get("command") {
        return match (OF_OBJECTS.iter().find(|key| keys.get(key).is_some()), texts(Some(command))) {
            (Some(other), _) => clash("command", other),
            (None, words) if words.first().is_none_or(String::is_empty) => lacks("program"),
            (None, words) => Some(Gate::Command(words)),
        };
    }
    let test = match (text("condition"), text("field"), texts(keys.get("equals"))) {
        (Some(_), Some(_), _) => return clash("condition", "field"),
        (Some(condition), None, values) if values.is_empty() => GateTest::Condition(condition),
        (Some(_), None, _) => return clash("condition", "equals"),
        (None, Some(_), values) if values.is_empty() => return lacks("`equals`"),
        (None, Some(path), values) => GateTest::Field { path: path.trim_start_matches('.').to_owned(), values },
        (None, None, _) => return lacks("`command`, `condition` or `field`"),
    };
    let Some(api_version) = text("apiVersion") else { return lacks("`apiVersion`") };
    let Some(kind) = text("kind") else { return lacks("`kind`") };
    Some(Gate::Objects(ObjectGate { api_version, kind, namespace: text("namespace"), name: text("name"), test }))
}
