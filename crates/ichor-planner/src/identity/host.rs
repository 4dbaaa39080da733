//! Whether the host cluster behind a kubectl context is the one that this cluster was created in.

use ichor_yaml::Diagnostic;
use serde::{Deserialize, Serialize};

use super::rules::{CONTEXT_NOT_PINNED, OTHER_HOST};
use crate::decision::Decision;
use crate::request::Intent;
use crate::situation::Situation;

/// One namespace of one Kubernetes cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostLocation {
    /// A digest of the API server's URL and CA. A context's name is only a label, and two kubeconfigs may share one.
    pub server: String,
    pub namespace: String,
    pub context: String,
}

impl HostLocation {
    fn is_same_place(&self, other: &Self) -> bool {
        self.server == other.server && self.namespace == other.namespace
    }
}

impl std::fmt::Display for HostLocation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the namespace {} of {}", self.namespace, self.context)
    }
}

fn has_machines(situation: &Situation<'_>) -> bool {
    situation.observed.has_machines_of(&situation.desired.cluster().name)
}

pub(super) fn other_host(situation: &Situation<'_>) -> Option<Diagnostic> {
    let here = situation.observed.provider()?.host_location()?;
    let name = &situation.desired.cluster().name;
    // If the VMs are here, their ownership marks decide, even if the context or the server URL has changed.
    if has_machines(situation) {
        return None;
    }
    let message = match &situation.record.host {
        Some(made) if made.is_same_place(here) => return None,
        Some(made) if made.context == here.context && made.namespace == here.namespace => {
            format!(
                "the context {} now points to a different cluster than the one that {name} was created in",
                here.context
            )
        }
        Some(made) => {
            format!("{name} was created in {made}, and is not in {here}")
        }
        // The record shows that a cluster exists, but not where. That is also briefly true during `down`.
        None if situation.record.bootstrapped && situation.progress.is_empty() => {
            format!("{name} was created from this directory, and is not in {here}")
        }
        None => return None,
    };
    Some(OTHER_HOST.finding(message).help(format!(
        "set the provider's `context` and `namespace` to where the cluster is; if that cluster is gone, delete \
         .ichor/{name}"
    )))
}

pub(super) fn remember(situation: &Situation<'_>, decision: &mut Decision) {
    let Some(state) = situation.observed.provider() else { return };
    let Some(here) = state.host_location() else { return };
    if !decision.refusals.is_empty() {
        return;
    }
    let is_new = !has_machines(situation);
    // Before the first VM is created, and after the last is deleted, the cluster may move to another host.
    let is_making = decision.steps.iter().chain(situation.progress.in_flight()).any(|step| step.action.adds_node());
    decision.record.host = (!is_new || is_making).then(|| here.clone());
    if is_new && situation.request.intent != Intent::Down && state.follows_current_context() {
        let context = &here.context;
        let finding =
            CONTEXT_NOT_PINNED.finding(format!("the cluster will be created in {context}, kubectl's current context"));
        decision.findings.push(finding.help(format!("add `context: {context}` to the provider")));
    }
}
