//! The life of a VM, whichever provider makes it: created, started, restarted, replaced and deleted.

pub(crate) mod down;
pub(crate) mod predict;
pub(crate) mod restart;
pub(crate) mod up;

use std::collections::BTreeMap;

use ichor_spec::NodeSpec;
use ichor_talos_config::Secrets;
use ichor_yaml::Diagnostic;

use crate::decision::Decision;
use crate::guard::Guard;
use crate::operation::Operation;
use crate::provider::{DataDisks, HowTo, MachineProvider, MachineState, Mark, Work};
use crate::retry;
use crate::rules::OTHER_SECRETS;
use crate::situation::{Node, Situation};
use crate::step::Action;
use crate::subject::Subject;
use crate::wait::{Blocker, WaitReason};

/// The cluster's VMs, and the provider that says how to change them.
pub(crate) struct Machines<'a> {
    provider: Box<dyn MachineProvider + 'a>,
    states: BTreeMap<String, MachineState>,
}

/// A VM with the cluster's ownership mark, or its leftover disks, that is not in the spec.
pub(crate) struct OrphanVm {
    /// The VM's name at the provider.
    pub(crate) name: String,
    /// Its SMBIOS UUID, unless only its disks are left.
    pub(crate) uuid: Option<String>,
    pub(crate) delete: Operation,
}

impl<'a> Machines<'a> {
    pub(crate) fn new(provider: Box<dyn MachineProvider + 'a>) -> Self {
        Self { states: provider.machines(), provider }
    }

    fn state_of(&self, node: &NodeSpec) -> Option<&MachineState> {
        self.states.get(&node.vm.as_ref()?.name)
    }

    /// This is separate from the node's own subject, so that the node's steps can run at the same time.
    fn first_config_subject(&self, node: &Node<'_>) -> Subject {
        Subject::Resource(format!("{} {}", node.spec.name, self.provider.first_config_name()))
    }

    fn unnamed(&self, situation: &Situation<'_>) -> impl Iterator<Item = (&String, &MachineState)> {
        self.states.iter().filter(|(name, _)| situation.node_with_vm(name).is_none() || !Guard::NamedVmStays.holds())
    }

    /// Adds the refusal for missing permissions. It comes last, since it depends on the steps.
    fn check_permissions(&self, decision: &mut Decision) {
        let makes_changes = decision.steps.iter().any(|step| matches!(step.action, Action::Provide(_)));
        decision.refusals.extend(self.provider.missing_permissions(makes_changes));
    }
}

/// The VMs that are not in the spec, except those that are already being deleted.
pub(crate) fn orphan_vms(situation: &Situation<'_>) -> Vec<OrphanVm> {
    let mut orphan_vms = Vec::new();
    let Some(machines) = &situation.machines else { return orphan_vms };
    for (name, state) in machines.unnamed(situation) {
        if let HowTo::Do(delete) = machines.provider.delete(name, DataDisks::Delete) {
            orphan_vms.push(OrphanVm { name: name.clone(), uuid: state.uuid.clone(), delete });
        }
    }
    orphan_vms
}

/// The operation that stops the node's VM, if a shutdown from within would not last.
pub(crate) fn stop(situation: &Situation<'_>, node: &Node<'_>) -> Option<Operation> {
    match situation.machines.as_ref()?.provider.stop(node.spec) {
        HowTo::Do(operation) => Some(operation),
        HowTo::Done | HowTo::Wait(_) | HowTo::After(_) => None,
    }
}

/// The refusal for VMs that have the cluster's name and were created with other secrets.
pub(crate) fn other_secrets(situation: &Situation<'_>) -> Option<Diagnostic> {
    let secrets = situation.desired.secrets();
    // Without a secrets file there is nothing to compare, which `down` warns of.
    if *secrets == Secrets::placeholder() || !Guard::VmOwnerIsChecked.holds() {
        return None;
    }
    let is_other = |mark: &Mark| !ichor_spec::has_fingerprint(secrets, &mark.fingerprint);
    let other = situation.machines.as_ref()?.provider.marks().into_iter().find(is_other)?;
    let cluster = &situation.desired.cluster().name;
    let message = format!("the {} belongs to a cluster named {cluster} that has other secrets", other.object);
    Some(OTHER_SECRETS.finding(message).help(
        "give this cluster another `name`, or restore those secrets; if they are lost and you want to delete that \
         cluster, move the secrets file away and run `ichor down`",
    ))
}

/// Turns the provider's answer into a step or a wait.
fn pursue(situation: &Situation<'_>, subject: Subject, how_to: HowTo, decision: &mut Decision) {
    match how_to {
        HowTo::Done => {}
        HowTo::Do(operation) => retry::offer(situation, operation.step(subject), decision),
        HowTo::Wait(what) => decision.waits.push(situation.wait_for_provider(&subject, WaitReason::Resource(what))),
        HowTo::After(resource) => {
            let wait = situation.wait_for(&subject, WaitReason::Turn(Blocker::Resource(resource)));
            decision.waits.push(wait.behind_others());
        }
    }
}

/// Several nodes may ask for the same thing, such as their image. It is done only once.
fn pursue_all(situation: &Situation<'_>, work: Work, decision: &mut Decision) {
    for finding in work.findings {
        decision.add_finding(finding);
    }
    for (subject, how_to) in work.items {
        if !decision.concerns(&subject) {
            pursue(situation, subject, how_to, decision);
        }
    }
}
