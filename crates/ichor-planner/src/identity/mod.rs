//! Checks that what a run is about to use belongs to this cluster. They run before and after every other decision.

mod endpoint;
mod host;
mod rules;

pub(crate) use endpoint::{ApiOwner, api_owner};
pub use host::HostLocation;
pub use rules::DOWN_INCOMPLETE;
pub use rules::RULES;
pub(crate) use rules::{NODES_NOT_IN_SPEC, OWNER_UNPROVEN};

use ichor_yaml::Findings;

use crate::decision::Decision;
use crate::situation::Situation;

/// Errors that stop the planner at once, since any decision would be based on another cluster's state.
pub(crate) fn refusals(situation: &Situation<'_>) -> Findings {
    if let Some(finding) = host::other_host(situation) {
        return vec![finding];
    }
    let found = endpoint::refusals(situation);
    if found.is_empty() {
        return found;
    }
    // If VMs of this name were created with other secrets, that is the root cause, and the endpoint is a symptom.
    crate::machines::other_secrets(situation).map_or(found, |finding| vec![finding])
}

/// Comes after the other decisions, and holds back the steps that rely on something unproven.
pub(crate) fn review(situation: &Situation<'_>, decision: &mut Decision) {
    endpoint::review(situation, decision);
    host::remember(situation, decision);
}
