//! How to do each thing on a libvirt host, from what the host has.

mod down;
mod hypervisor;
mod machines;
mod operation;
mod predict;
mod preflight;
mod resize;
mod shared;

use std::collections::BTreeMap;
use std::sync::Arc;

use ichor_planner::provider::{self, Context, DataDisks, HowTo, MachineProvider, MachineState, ProviderState, Work};
use ichor_planner::{Desired, Observed, Time};
use ichor_spec::{Cluster, NodeSpec};
use ichor_talos_config::Config;
use ichor_yaml::Findings;

use crate::config::{Libvirt, Names};

pub use hypervisor::{Disk, Domain, Hypervisor, Mark, Network, Pool, Power, Route, Volume};
pub use operation::{NewDisk, Operation, Seed, Shape};

impl ProviderState for Hypervisor {
    fn machine_provider<'a>(&'a self, context: Context<'a>) -> Option<Box<dyn MachineProvider + 'a>> {
        let cluster = context.desired.cluster();
        let options = cluster.provider.config()?;
        Some(Box::new(PlanContext { run: context, cluster, options, host: self, names: Names::new(&cluster.name) }))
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

    fn has_machines_of(&self, cluster: &str) -> bool {
        self.domains_of(cluster).next().is_some() || self.volumes_of(cluster).next().is_some()
    }
}

/// One cluster on one host.
struct PlanContext<'a> {
    run: Context<'a>,
    cluster: &'a Cluster,
    options: &'a Libvirt,
    host: &'a Hypervisor,
    names: Names,
}

impl<'a> PlanContext<'a> {
    /// The node's domain, if it has one with our mark.
    fn domain(&self, node: &NodeSpec) -> Option<&'a Domain> {
        self.domain_named(&node.vm.as_ref()?.name)
    }

    fn domain_named(&self, name: &str) -> Option<&'a Domain> {
        self.host.domains_of(&self.cluster.name).find(|domain| domain.name == name)
    }
}

impl MachineProvider for PlanContext<'_> {
    fn machines(&self) -> BTreeMap<String, MachineState> {
        machines::states(self)
    }

    fn marks(&self) -> Vec<provider::Mark> {
        let mut marks = Vec::new();
        for domain in self.host.domains_of(&self.cluster.name) {
            if let Some(mark) = &domain.mark {
                marks.push(provider::Mark { object: format!("VM {}", domain.name), fingerprint: mark.keys.clone() });
            }
        }
        marks
    }

    fn preflight(&self) -> Findings {
        preflight::findings(self)
    }

    fn conflicts(&self) -> Findings {
        preflight::conflicts(self)
    }

    fn prepare(&self, work: &mut Work) {
        if let Some(operation) = shared::pool_operation(self) {
            work.offer(shared::pool_subject(), operation);
        }
        if let Some(operation) = shared::network_operation(self) {
            work.offer(shared::network_subject(), operation);
        }
    }

    fn create(&self, node: &NodeSpec, first_config: &dyn Fn() -> Arc<Config>, work: &mut Work) -> HowTo {
        machines::create(self, node, first_config, work)
    }

    fn start(&self, node: &NodeSpec) -> HowTo {
        machines::start(self, node)
    }

    fn restart(&self, node: &NodeSpec) -> HowTo {
        match self.domain(node) {
            Some(domain) if domain.power == Power::Running => {
                resize::operation(self, node, domain).map_or(HowTo::Done, |operation| HowTo::Do(operation.into()))
            }
            _ => HowTo::Done,
        }
    }

    fn first_config_name(&self) -> &'static str {
        "cidata"
    }

    /// A domain's cidata is never reported as missing, so this is only ever asked to erase it.
    fn write_first_config(&self, node: &NodeSpec, _config: Option<Arc<Config>>) -> HowTo {
        machines::erase_first_config(self, node).map_or(HowTo::Done, |operation| HowTo::Do(operation.into()))
    }

    fn delete(&self, machine: &str, data_disks: DataDisks) -> HowTo {
        down::delete_machine(self, machine, data_disks)
    }

    fn prepare_teardown(&self, work: &mut Work) {
        down::activate_pool(self, work);
    }

    fn teardown(&self, work: &mut Work) {
        down::delete_shared(self, work);
    }
}
