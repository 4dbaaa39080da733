//! How to do each thing in a cluster that runs KubeVirt, from what its namespace holds.

mod disks;
mod down;
mod host_info;
mod inventory;
mod machines;
mod operation;
mod predict;
mod preflight;
pub mod rules;
mod shared;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use ichor_planner::provider::{Context, DataDisks, HowTo, MachineProvider, MachineState, Mark, ProviderState, Work};
use ichor_planner::{Desired, HostLocation, Machine, Observed, Time};
use ichor_spec::{Cluster, Host, NodeSpec};
use ichor_talos_config::Config;
use ichor_yaml::{Diagnostic, Findings};

use crate::config::{KubeVirt, Manifest, Names, Objects};

pub use host_info::{HostInfo, Permission, host_findings};
pub use inventory::{NamespaceInventory, import_state, instance_address, is_running};
pub use operation::Operation;
pub use shared::holds;

impl ProviderState for NamespaceInventory {
    fn machine_provider<'a>(&'a self, context: Context<'a>) -> Option<Box<dyn MachineProvider + 'a>> {
        let cluster = context.desired.cluster();
        let options = cluster.provider.config()?;
        let objects = Objects::of(cluster)?;
        Some(Box::new(PlanContext {
            run: context,
            cluster,
            options,
            inventory: self,
            objects,
            names: Names::new(&cluster.name),
        }))
    }

    fn predict(
        &self,
        desired: &Desired,
        observed: &mut Observed,
        node: Option<&NodeSpec>,
        operation: &ichor_planner::Operation,
        now: Time,
    ) {
        if let Some(operation) = operation.downcast() {
            predict::after(self.clone(), desired, observed, node, operation, now);
        }
    }

    fn settled(&self) -> Option<Arc<dyn ProviderState>> {
        Some(Arc::new(predict::settled(self.clone())))
    }

    fn has_machines_of(&self, _cluster: &str) -> bool {
        !self.machine_names().is_empty()
    }

    fn host_location(&self) -> Option<&HostLocation> {
        Some(&self.host_info().location)
    }

    fn follows_current_context(&self) -> bool {
        self.host_info().follows_current_context
    }

    fn address_of(&self, node: &NodeSpec) -> Option<Host> {
        if node.address.ip().is_some() {
            return None;
        }
        instance_address(self.own("VirtualMachineInstance", &node.vm.as_ref()?.name)?).map(Host::Ip)
    }

    /// The addresses inside the host cluster, and then those outside it.
    fn service_addresses(&self) -> Vec<Host> {
        let Some(service) = self.service() else { return Vec::new() };
        let outside = service.items("/status/loadBalancer/ingress").iter().flat_map(|it| [&it["ip"], &it["hostname"]]);
        service.items("/spec/clusterIPs").iter().chain(outside).filter_map(|it| it.as_str()?.parse().ok()).collect()
    }
}

/// One cluster in one namespace of the host.
struct PlanContext<'a> {
    run: Context<'a>,
    cluster: &'a Cluster,
    options: &'a KubeVirt,
    inventory: &'a NamespaceInventory,
    objects: Objects<'a>,
    names: Names,
}

impl<'a> PlanContext<'a> {
    /// The node's VirtualMachine, if it has one with our labels.
    fn machine(&self, node: &NodeSpec) -> Option<&'a Manifest> {
        self.inventory.own("VirtualMachine", &node.vm.as_ref()?.name)
    }

    fn wanted(&self, node: &NodeSpec) -> Manifest {
        let mut machine = self.objects.machine(node, self.run.desired.secrets());
        disks::note_growth(self, node, &mut machine);
        machine
    }
}

impl MachineProvider for PlanContext<'_> {
    fn machines(&self) -> BTreeMap<String, MachineState> {
        self.inventory
            .machine_names()
            .into_iter()
            .map(|name| (name.to_owned(), machines::state(self.inventory, name)))
            .collect()
    }

    fn marks(&self) -> Vec<Mark> {
        preflight::marks(self)
    }

    fn preflight(&self) -> Findings {
        preflight::findings(self)
    }

    fn conflicts(&self) -> Findings {
        preflight::conflicts(self)
    }

    fn missing_permissions(&self, makes_changes: bool) -> Option<Diagnostic> {
        preflight::forbidden(self, makes_changes)
    }

    fn prepare(&self, work: &mut Work) {
        shared::prepare(self, work);
    }

    fn can_render_configs(&self) -> bool {
        shared::is_prepared(self)
    }

    fn create(&self, node: &NodeSpec, first_config: &dyn Fn() -> Arc<Config>, work: &mut Work) -> HowTo {
        machines::create(self, node, first_config, work)
    }

    fn start(&self, node: &NodeSpec) -> HowTo {
        machines::start(self, node)
    }

    fn restart(&self, node: &NodeSpec) -> HowTo {
        machines::restart(self, node)
    }

    fn stop(&self, node: &NodeSpec) -> HowTo {
        machines::stop(self, node)
    }

    fn first_config_name(&self) -> &'static str {
        "Secret"
    }

    fn write_first_config(&self, node: &NodeSpec, config: Option<Arc<Config>>) -> HowTo {
        let Some(vm) = &node.vm else { return HowTo::Done };
        let is_new = self.inventory.own("Secret", &Names::secret(&vm.name)).is_none();
        HowTo::Do(Operation::ApplySecret { secret: self.objects.secret(&vm.name, config.as_deref()), is_new }.into())
    }

    fn delete(&self, machine: &str, data_disks: DataDisks) -> HowTo {
        down::delete_machine(self, machine, data_disks)
    }

    fn maintain(&self, work: &mut Work) {
        disks::grow(self, work);
        shared::sweep_images(self, work);
    }

    fn verify(&self, node: &NodeSpec, machine: &Machine) -> Findings {
        disks::confirm(self, node, machine)
    }

    fn teardown(&self, work: &mut Work) {
        down::delete_shared(self, work);
    }
}
