//! Objects that the spec asks for and that do not exist, so that they have no status to say why.
//!
//! Each is only a symptom, since other objects on the host may show why it was not created.

use ichor_doctor::live::{Check, Link, VM_NOT_RUNNING};
use ichor_spec::NodeSpec;

use crate::plan::NamespaceInventory;

pub(crate) fn missing_machine(inventory: &NamespaceInventory, node: &NodeSpec) -> Option<Check> {
    inventory.own("VirtualMachine", &node.vm.as_ref()?.name).is_none().then(|| {
        let finding = VM_NOT_RUNNING.finding(format!("{} has no VM in {}", node.name, inventory.host_info().place));
        Check::symptom(Link::Vm, finding.help("run `ichor up`")).on(node.name.as_str())
    })
}
