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
mod prune;
mod rules;
#[cfg(test)]
mod tests;
mod up;
mod volumes;

use ichor_kubevirt::config::Manifest;
use ichor_planner::provider::{Controllers, ProviderState, Situation};
use ichor_planner::{Decision, Desired, HostLocation, Observed, Time, Wait, WaitReason};
use ichor_spec::{Cluster, Host, NodeSpec};

use crate::config::Capi;

pub use management::{Component, Management, Part};
pub use operation::Operation;
pub use rules::RULES;

/// The help text for a missing permission.
pub const GRANT: &str = "ask for those permissions; docs/capi.md has a Role with everything that ichor needs";

/// A situation on a management cluster.
struct PlanContext<'a> {
    situation: &'a Situation<'a>,
    cluster: &'a Cluster,
    options: &'a Capi,
    live: &'a Management,
}

impl ProviderState for Management {
    fn controllers(&self) -> Option<&dyn Controllers> {
        Some(self)
    }

    fn predict(
        &self,
        desired: &Desired,
        observed: &mut Observed,
        _node: Option<&NodeSpec>,
        operation: &ichor_planner::Operation,
        now: Time,
    ) {
        if let Some(operation) = operation.downcast() {
            predict::after(self.clone(), desired, observed, operation, now);
        }
    }

    /// Any object that holds the cluster's keys counts.
    fn has_machines_of(&self, cluster: &str) -> bool {
        self.keys.is_some() || self.find("Cluster", cluster).is_some() || !self.machines.is_empty()
    }

    fn host_location(&self) -> Option<&HostLocation> {
        Some(&self.host_info.location)
    }

    fn follows_current_context(&self) -> bool {
        self.host_info.follows_current_context
    }

    fn address_of(&self, node: &NodeSpec) -> Option<Host> {
        self.machine_address(node.name.as_str())
    }

    fn service_addresses(&self) -> Vec<Host> {
        self.balanced.clone()
    }
}

impl Controllers for Management {
    fn up(&self, situation: &Situation<'_>, decision: &mut Decision) {
        let Some(cx) = PlanContext::new(situation, self) else { return };
        up::decide(&cx, decision);
        decision.refusals.extend(preflight::forbidden(&cx, decision));
    }

    fn down(&self, situation: &Situation<'_>, decision: &mut Decision) {
        let Some(cx) = PlanContext::new(situation, self) else { return };
        down::decide(&cx, decision);
        decision.refusals.extend(preflight::forbidden(&cx, decision));
    }

    fn resolve_nodes(&self, cluster: &Cluster) -> Cluster {
        self.populate(cluster)
    }

    fn has_machine(&self, name: &str) -> bool {
        self.machines.iter().any(|machine| machine.name == name)
    }

    fn is_deleting(&self, name: &str) -> bool {
        self.machines.iter().any(|machine| machine.name == name && machine.is_deleting)
    }
}

impl<'a> PlanContext<'a> {
    fn new(situation: &'a Situation<'a>, live: &'a Management) -> Option<Self> {
        let cluster = situation.desired.cluster();
        Some(Self { situation, cluster, options: cluster.provider.config()?, live })
    }

    fn offer(&self, operation: Operation, decision: &mut Decision) {
        ichor_planner::provider::offer(self.situation, operation.step(), decision);
    }

    /// While the management cluster does not answer, the wait reports that instead, with the same deadline.
    fn wait(&self, object: &Manifest, awaited: WaitReason) -> Wait {
        let subject = operation::subject(object);
        let deadline = self.situation.wait_for(&subject, awaited.clone()).deadline;
        Wait { deadline, ..self.situation.wait_for_provider(&subject, awaited) }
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
