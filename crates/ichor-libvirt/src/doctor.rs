//! The virtual machines of a cluster on libvirt.

use ichor_doctor::live::{
    BOOTED_THE_ISO, CPU_TOO_OLD, Check, Evidence, Link, Log, NodeEvidence, VM_NOT_RUNNING, quote,
};

use crate::plan::{Domain, Hypervisor, Power};

pub(crate) fn check(host: &Hypervisor, evidence: &Evidence) -> Vec<Check> {
    let ours = |mark: Option<&crate::plan::Mark>| mark.is_some_and(|it| it.cluster == evidence.cluster);
    let stopped = host.networks.iter().find(|network| ours(network.mark.as_ref()) && !network.is_active);
    let provider = stopped.map_or(Check::sound(Link::Provider), |network| {
        let finding = VM_NOT_RUNNING.finding(format!("the network {} is stopped", network.name));
        Check::cause(Link::Provider, finding.object(network.name.as_str()).help("run `ichor up`, which starts it"))
    });
    let machines = evidence.nodes.iter().map(|node| machine(evidence, host, node).on(&node.name));
    machines.chain([provider]).collect()
}

fn machine(evidence: &Evidence, host: &Hypervisor, node: &NodeEvidence) -> Check {
    let address = node.address.to_string();
    let domain = host.domains_of(&evidence.cluster).find(|it| it.mark.as_ref().is_some_and(|it| it.address == address));
    let state = match domain {
        Some(domain) if domain.power == Power::Running => {
            return halted(node, domain).filter(|_| node.machine.is_none()).unwrap_or(Check::sound(Link::Vm));
        }
        Some(Domain { power: Power::Paused, .. }) => "is paused, which can mean that the host's disk is full",
        Some(_) => "is powered off",
        None => "does not exist",
    };
    Check::symptom(Link::Vm, VM_NOT_RUNNING.finding(format!("the VM of {} {state}", node.name)).help("run `ichor up`"))
}

/// Why a VM that runs has no Talos API.
fn halted(node: &NodeEvidence, domain: &Domain) -> Option<Check> {
    let (name, console) = (&domain.name, Log(&node.details.console));
    let model = domain.cpu_model.as_deref().filter(|model| ichor_doctor::cpu::is_too_old(model));
    let said = console.last(&["or higher is required, halting"]).map(|(line, _)| quote(line));
    if let Some(reason) = said.or(model.map(|model| format!("its model is {model}"))) {
        let finding = CPU_TOO_OLD
            .finding(format!("Talos cannot run on the processor of {name}: {reason}"))
            .help(format!("with `virsh edit {name}`, set `<cpu mode='host-passthrough'/>`; then power it off and on"));
        return Some(Check::cause(Link::Vm, finding).incurable());
    }
    let (line, _) = console.last(&["booted from another media"])?;
    let finding = BOOTED_THE_ISO
        .finding(format!("{name} has booted the ISO again: {}", quote(line)))
        .help(format!("with `virsh edit {name}`, put the disk first in the boot order; then power it off and on"));
    Some(Check::cause(Link::Vm, finding).incurable())
}
