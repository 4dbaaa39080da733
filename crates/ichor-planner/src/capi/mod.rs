//! What to ask of Cluster API, and what to wait for. Its controllers own the machines, so no step goes to a node.

mod changes;
mod down;
mod follow;
mod machine;
mod management;
mod manifests;
mod operation;
mod predict;
mod preflight;
mod providers;
mod rules;
mod surplus;
#[cfg(test)]
mod tests;
mod up;
mod volumes;

use ichor_spec::Cluster;
use ichor_spec::capi::Capi;
use ichor_spec::kubevirt::Manifest;

pub use management::{Component, Management, Part};
pub use operation::Operation;
pub(crate) use predict::after;
pub use rules::RULES;

use crate::decision::Decision;
use crate::observed::Holdings;
use crate::situation::Situation;
use crate::wait::{Awaited, Wait};

/// What to do about a permission that is lacking.
pub const GRANT: &str = "have it granted; docs/capi.md has a Role with all that ichor needs";

/// A situation on a management cluster.
pub(crate) struct Site<'s, 'a> {
    situation: &'s Situation<'a>,
    cluster: &'a Cluster,
    options: &'a Capi,
    live: &'a Management,
}

impl<'s, 'a> Site<'s, 'a> {
    pub(crate) fn of(situation: &'s Situation<'a>) -> Option<Self> {
        let cluster = situation.desired.cluster();
        let Holdings::Capi(live) = situation.observed.holdings() else { return None };
        Some(Self { situation, cluster, options: cluster.provider.capi()?, live })
    }

    pub(crate) fn up(&self, decision: &mut Decision) {
        up::decide(self, decision);
        decision.refusals.extend(preflight::forbidden(self, decision));
    }

    pub(crate) fn down(&self, decision: &mut Decision) {
        down::decide(self, decision);
        decision.refusals.extend(preflight::forbidden(self, decision));
    }

    fn offer(&self, operation: Operation, decision: &mut Decision) {
        crate::retry::offer(self.situation, operation.step(), decision);
    }

    /// While the management cluster does not answer, that is all there is to say.
    fn wait(&self, object: &Manifest, awaited: Awaited) -> Wait {
        let (_, failure) = self.situation.observed.inventory_state();
        let wait = Wait { subject: operation::subject(object), ..self.situation.wait(None, awaited) };
        Wait { awaited: failure.map_or(wait.awaited, |reason| Awaited::Provider(reason.to_owned())), ..wait }
    }

    /// The machines of a TalosControlPlane or a MachineDeployment. Any other object has none.
    fn machines(&self, owner: &Manifest) -> Vec<&'a machine::Machine> {
        match owner.kind() {
            "TalosControlPlane" => self.live.machines_of(None).collect(),
            "MachineDeployment" => self.live.machines_of(Some(owner.name())).collect(),
            _ => Vec::new(),
        }
    }
}

fn replicas(owner: &Manifest) -> usize {
    owner["spec"]["replicas"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0)
}
