//! Getting a VM running for each node, all at once.

use std::sync::Arc;

use ichor_spec::Vm;
use ichor_talos_config::Config;

use super::{Machines, other_secrets, pursue, pursue_all};
use crate::decision::{Decision, Phase};
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::Identity;
use crate::provider::{DataDisks, FirstConfig, HowTo, MachineState, Work};
use crate::record::Record;
use crate::retry;
use crate::rules::{LEFT_IN_PLACE, MEMBER_IS_BLANK};
use crate::situation::{Node, Situation};
use crate::step::Action;
use crate::up::bootstrap::BootstrapState;
use crate::up::listed::{is_membership_known, known_to, kube_node};
use crate::up::replace;
use crate::wait::WaitReason;

/// Returns `Done` once the nodes' configs can be rendered, so that the rest of the run can be decided.
pub(crate) fn decide(situation: &Situation<'_>, bootstrap_state: &BootstrapState, decision: &mut Decision) -> Phase {
    let Some(machines) = &situation.machines else { return Phase::Done };
    if machines.states.is_empty() {
        decision.record = Record::default();
    }
    preflight(situation, machines, decision);
    if !decision.refusals.is_empty() {
        return Phase::Pending;
    }

    let mut work = Work::default();
    machines.provider.prepare(&mut work);
    pursue_all(situation, work, decision);

    let has_cluster = has_cluster(situation, machines, bootstrap_state);
    for node in situation.selected() {
        if let Some(vm) = &node.spec.vm {
            NodeVm { situation, machines, node, vm, has_cluster }.decide(decision);
        }
    }

    let mut work = Work::default();
    machines.provider.maintain(&mut work);
    pursue_all(situation, work, decision);
    machines.check_permissions(decision);
    if machines.provider.can_render_configs() { Phase::Done } else { Phase::Pending }
}

fn preflight(situation: &Situation<'_>, machines: &Machines<'_>, decision: &mut Decision) {
    for finding in machines.provider.preflight() {
        if !situation.desired.waives(&finding) {
            decision.add_finding(finding);
        }
    }
    if !situation.request.prune {
        for (name, _) in machines.unnamed(situation) {
            let finding =
                LEFT_IN_PLACE.finding(format!("the VM {name} is no longer in the spec, and is left unchanged"));
            decision.add_finding(
                finding.help("add it back to the spec, or remove it and its node with `ichor up --prune`"),
            );
        }
    }
    decision.refusals.extend(other_secrets(situation));
    decision.refusals.extend(machines.provider.conflicts());
}

/// Whether etcd was ever bootstrapped on these VMs.
fn has_cluster(situation: &Situation<'_>, machines: &Machines<'_>, bootstrap_state: &BootstrapState) -> bool {
    // A first config is erased only once its node has joined, so this holds even while every VM is off.
    let mut states = situation.nodes.iter().filter_map(|node| machines.state_of(node.spec));
    let has_joined = states.any(|state| state.first_config == FirstConfig::Erased);
    has_joined || (*bootstrap_state != BootstrapState::NotSeen && !machines.states.is_empty())
}

/// Checks each running node against what the provider set up. This comes last, and skips the nodes that are busy.
pub(crate) fn verify(situation: &Situation<'_>, decision: &mut Decision) {
    let Some(machines) = &situation.machines else { return };
    for node in situation.selected() {
        if let Found::Member(machine, _) = node.found
            && !decision.concerns(&node.subject())
        {
            let found = machines.provider.verify(node.spec, machine);
            decision.findings.extend(found.into_iter().filter(|finding| !situation.desired.waives(finding)));
        }
    }
}

struct NodeVm<'s, 'a> {
    situation: &'s Situation<'a>,
    machines: &'s Machines<'a>,
    node: &'s Node<'a>,
    vm: &'a Vm,
    has_cluster: bool,
}

impl NodeVm<'_, '_> {
    fn decide(&self, decision: &mut Decision) {
        let Self { situation, node, .. } = *self;
        if matches!(node.found, Found::Busy(_)) {
            return;
        }
        if let Some(last) = node.last
            && matches!(last.step.action, Action::Provide(_))
            && let Some(awaited) = situation.awaited_inventory(last)
        {
            return decision.waits.push(situation.wait_for(&node.subject(), awaited));
        }
        // A VM in maintenance mode only needs a config, so it is not deleted.
        let is_replaced = situation.request.replace.contains(&node.spec.name) && !matches!(node.found, Found::Blank(_));
        if is_replaced && self.remove_old_vm(decision) == Phase::Pending {
            return;
        }
        match self.machines.state_of(node.spec) {
            Some(state) if state.exists => {
                self.update_first_config(state, decision);
                pursue(situation, node.subject(), self.start(), decision);
            }
            state => self.create(state.is_some_and(|state| state.has_system_disk), decision),
        }
    }

    /// A VM in maintenance mode runs nothing, so a restart that it needs comes at once, and before its config.
    fn start(&self) -> HowTo {
        let is_configured = self.node.last.is_some_and(|last| matches!(last.step.action, Action::Configure { .. }));
        match self.machines.provider.start(self.node.spec) {
            HowTo::Done if matches!(self.node.found, Found::Blank(_)) && !is_configured => {
                self.machines.provider.restart(self.node.spec)
            }
            how_to => how_to,
        }
    }

    fn remove_old_vm(&self, decision: &mut Decision) -> Phase {
        let data_disks = if Guard::ReplaceKeepsDataDisks.holds() { DataDisks::Keep } else { DataDisks::Delete };
        let delete = match self.machines.provider.delete(&self.vm.name, data_disks) {
            HowTo::Do(operation) => Some(operation),
            HowTo::Done => None,
            // The VM may well exist, and still run.
            wait @ (HowTo::Wait(_) | HowTo::After(_)) => {
                pursue(self.situation, self.node.subject(), wait, decision);
                return Phase::Pending;
            }
        };
        replace::remove_old(self.situation, self.node, delete, decision)
    }

    fn create(&self, has_system_disk: bool, decision: &mut Decision) {
        let Self { situation, node, vm, .. } = *self;
        let mut work = Work::default();
        let how_to = self.machines.provider.create(node.spec, &|| self.first_config(), &mut work);
        pursue_all(situation, work, decision);
        let HowTo::Do(operation) = how_to else { return pursue(situation, node.subject(), how_to, decision) };
        let step = operation.step(node.subject());

        // A new VM may join by itself, so first check whether the node was a member before.
        let joins_as_new = self.has_cluster && !has_system_disk;
        let is_agreed = situation.request.replaces(node.spec) || node.last.is_some();
        if joins_as_new && !is_agreed && Guard::LostVmNeedsReplace.holds() {
            let name = &node.spec.name;
            if let Some(witness) = known_to(situation, node) {
                let finding = MEMBER_IS_BLANK
                    .finding(format!("the VM of {name} is gone, but {witness} still lists it as a member"))
                    .at(node.spec.span.clone(), "")
                    .object(name.as_str())
                    .help(format!("to create it again, with an empty disk, run `ichor up --replace {name}`"));
                return decision.add_finding(finding);
            }
            if !is_membership_known(situation, node) {
                return decision.waits.push(situation.wait(Some(node), WaitReason::Membership).holding(step));
            }
        }
        // With this in the record, a later run gives the first boot the same long timeout as this run.
        decision.record.machines.insert(node.spec.name.to_string(), Identity::new(&vm.uuid, [vm.mac]));
        retry::offer(situation, step, decision);
    }

    /// After a reset, Talos would read the first config again and rejoin. So that config is erased once the node has
    /// joined.
    fn update_first_config(&self, state: &MachineState, decision: &mut Decision) {
        let has_joined = self.node.member().is_some_and(|member| {
            let is_known = member.has_kubelet_certificate == Some(true) || kube_node(self.situation, member).is_some();
            member.runtime_up && is_known
        });
        let config = match state.first_config {
            FirstConfig::Present if has_joined => None,
            FirstConfig::Missing if has_joined || self.has_cluster => None,
            FirstConfig::Missing => Some(self.first_config()),
            FirstConfig::Present | FirstConfig::Erased | FirstConfig::NotUsed => return,
        };
        let how_to = self.machines.provider.write_first_config(self.node.spec, config);
        pursue(self.situation, self.machines.first_config_subject(self.node), how_to, decision);
    }

    /// A new node takes its Kubernetes version from a running control plane.
    fn first_config(&self) -> Arc<Config> {
        let Self { situation, node, .. } = *self;
        let running = situation.control_planes().find_map(Node::member).map(|member| &*member.config);
        let service = situation.observed.service_addresses();
        let config = crate::assess::first_config(situation.desired, node.spec, running, service);
        crate::up::skew::first_config(situation, Arc::new(config))
    }
}
