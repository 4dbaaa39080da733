//! A provider that does nothing but say how. It has no safety checks of its own, so that only the planner's count.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use ichor_spec::provider::{Capabilities, Key, ProviderConfig, ProviderKind, Shape};
use ichor_spec::{NodeSpec, Provider, Providers};
use ichor_talos_config::{ByteSize, Config};
use ichor_yaml::Findings;

use super::specs::{NAMES, Slot, uuid};
use crate::provider::{
    Boot, Context, DataDisks, FirstConfig, HowTo, MachineProvider, MachineState, Mark, ProviderState, Work, booted,
    booted_from_disk,
};
use crate::{Desired, Effect, Observed, Operation, ProviderOperation, Time};

pub(crate) static PROVIDERS: LazyLock<Providers> = LazyLock::new(|| Providers::new([&KIND]));

static KIND: ProviderKind =
    ProviderKind { key: Key::new("fake", Shape::Section(&[]), ""), read: |_| Provider::new(Fake), rules: &[] };

#[derive(Debug)]
struct Fake;

impl ProviderConfig for Fake {
    fn name(&self) -> &'static str {
        KIND.key.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::VIRTUAL_MACHINES
    }
}

/// What the host has of one machine.
#[derive(Clone, Debug, Default)]
pub(super) struct Vm {
    /// Without it, only the data disk is left.
    pub(super) exists: bool,
    pub(super) is_on: bool,
    pub(super) has_first_config: bool,
    pub(super) memory: ByteSize,
    pub(super) fingerprint: String,
}

/// Every machine has a data disk.
#[derive(Clone, Debug, Default)]
pub(super) struct Host {
    pub(super) vms: BTreeMap<Slot, Vm>,
}

#[derive(Clone, Debug)]
pub(super) struct VmOperation {
    pub(super) slot: Slot,
    pub(super) change: VmChange,
}

#[derive(Clone, Debug)]
pub(super) enum VmChange {
    Create { config: Arc<Config>, memory: ByteSize, fingerprint: String },
    Start,
    Resize(ByteSize),
    EraseFirstConfig,
    Delete(DataDisks),
}

impl Host {
    pub(super) fn apply(&mut self, VmOperation { slot, change }: &VmOperation) {
        let vm = self.vms.entry(*slot).or_default();
        match change {
            VmChange::Create { memory, fingerprint, .. } => {
                let (memory, fingerprint) = (*memory, fingerprint.clone());
                *vm = Vm { exists: true, is_on: true, has_first_config: true, memory, fingerprint };
            }
            VmChange::Start => vm.is_on = true,
            VmChange::Resize(memory) => vm.memory = *memory,
            VmChange::EraseFirstConfig => vm.has_first_config = false,
            VmChange::Delete(DataDisks::Keep) => (vm.exists, vm.is_on) = (false, false),
            VmChange::Delete(DataDisks::Delete) => drop(self.vms.remove(slot)),
        }
    }
}

impl Vm {
    fn first_config(&self) -> FirstConfig {
        match (self.exists, self.has_first_config) {
            (false, _) => FirstConfig::NotUsed,
            (true, true) => FirstConfig::Present,
            (true, false) => FirstConfig::Erased,
        }
    }
}

impl ProviderOperation for VmOperation {
    fn name(&self) -> &'static str {
        match self.change {
            VmChange::Create { .. } => "create",
            VmChange::Start => "start",
            VmChange::Resize(_) => "resize",
            VmChange::EraseFirstConfig => "erase-first-config",
            VmChange::Delete(_) => "delete",
        }
    }

    fn effect(&self) -> Effect {
        match self.change {
            VmChange::Create { .. } => Effect::Creates,
            VmChange::Start | VmChange::EraseFirstConfig => Effect::Harmless,
            VmChange::Resize(_) => Effect::Restarts,
            VmChange::Delete(_) => Effect::Deletes,
        }
    }
}

impl fmt::Display for VmOperation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name(), vm_name(self.slot))
    }
}

impl ProviderState for Host {
    fn machine_provider<'a>(&'a self, context: Context<'a>) -> Option<Box<dyn MachineProvider + 'a>> {
        Some(Box::new(OnHost { host: self, context }))
    }

    fn predict(
        &self,
        desired: &Desired,
        observed: &mut Observed,
        node: Option<&NodeSpec>,
        operation: &Operation,
        now: Time,
    ) {
        let operation: &VmOperation = operation.downcast().unwrap();
        let mut host = self.clone();
        host.apply(operation);
        match (&operation.change, node) {
            (VmChange::Create { config, .. }, Some(node)) => {
                booted(desired, observed, node, Boot::First(Arc::clone(config)), now);
            }
            (VmChange::Start | VmChange::Resize(_), Some(node)) => {
                booted_from_disk(desired, observed, node, host.vms[&operation.slot].first_config(), now);
            }
            _ => {}
        }
        observed.saw_provider(Arc::new(host), now);
    }

    fn has_machines_of(&self, _cluster: &str) -> bool {
        !self.vms.is_empty()
    }
}

fn vm_name(slot: Slot) -> String {
    format!("lab-{}", NAMES[slot])
}

fn slot_named(name: &str) -> Option<Slot> {
    (0..NAMES.len()).find(|slot| vm_name(*slot) == name)
}

fn how_to(slot: Slot, change: VmChange) -> HowTo {
    HowTo::Do(VmOperation { slot, change }.into())
}

struct OnHost<'a> {
    host: &'a Host,
    context: Context<'a>,
}

impl OnHost<'_> {
    fn vm(&self, node: &NodeSpec) -> Option<(Slot, &Vm)> {
        let slot = slot_named(&node.vm.as_ref()?.name)?;
        Some((slot, self.host.vms.get(&slot)?))
    }
}

impl MachineProvider for OnHost<'_> {
    fn machines(&self) -> BTreeMap<String, MachineState> {
        let state = |slot: Slot, vm: &Vm| MachineState {
            uuid: vm.exists.then(|| uuid(slot)),
            exists: vm.exists,
            has_system_disk: vm.exists,
            first_config: vm.first_config(),
        };
        self.host.vms.iter().map(|(slot, vm)| (vm_name(*slot), state(*slot, vm))).collect()
    }

    fn marks(&self) -> Vec<Mark> {
        let mark = |(slot, vm): (&Slot, &Vm)| Mark { object: vm_name(*slot), fingerprint: vm.fingerprint.clone() };
        self.host.vms.iter().map(mark).collect()
    }

    fn preflight(&self) -> Findings {
        Findings::new()
    }

    fn conflicts(&self) -> Findings {
        Findings::new()
    }

    fn prepare(&self, _work: &mut Work) {}

    fn create(&self, node: &NodeSpec, first_config: &dyn Fn() -> Arc<Config>, _work: &mut Work) -> HowTo {
        let vm = node.vm.as_ref().unwrap();
        let Some(slot) = slot_named(&vm.name) else { return HowTo::Wait("room on the host".to_owned()) };
        let fingerprint = ichor_spec::fingerprint(self.context.desired.secrets());
        how_to(slot, VmChange::Create { config: first_config(), memory: vm.memory, fingerprint })
    }

    fn start(&self, node: &NodeSpec) -> HowTo {
        match self.vm(node) {
            Some((slot, vm)) if !vm.is_on => how_to(slot, VmChange::Start),
            _ => HowTo::Done,
        }
    }

    fn restart(&self, node: &NodeSpec) -> HowTo {
        let memory = node.vm.as_ref().unwrap().memory;
        match self.vm(node) {
            Some((slot, vm)) if vm.is_on && vm.memory != memory => how_to(slot, VmChange::Resize(memory)),
            _ => HowTo::Done,
        }
    }

    fn first_config_name(&self) -> &'static str {
        "seed"
    }

    fn write_first_config(&self, node: &NodeSpec, _config: Option<Arc<Config>>) -> HowTo {
        self.vm(node).map_or(HowTo::Done, |(slot, _)| how_to(slot, VmChange::EraseFirstConfig))
    }

    fn delete(&self, machine: &str, data_disks: DataDisks) -> HowTo {
        let Some(slot) = slot_named(machine) else { return HowTo::Done };
        match self.host.vms.get(&slot) {
            Some(vm) if vm.exists || data_disks == DataDisks::Delete => how_to(slot, VmChange::Delete(data_disks)),
            _ => HowTo::Done,
        }
    }

    fn teardown(&self, _work: &mut Work) {}
}
