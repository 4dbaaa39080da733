//! The doctor's checks of a cluster's hosts and VMs.

mod dump;
mod settings;
#[cfg(test)]
mod tests;

use ichor_doctor::live::{Check, Evidence, Link, NodeEvidence, VM_NOT_RUNNING};
use ichor_spec::{Cluster, NodeSpec};
use ichor_yaml::Severity;

pub use self::dump::read_vm_dumps;
pub(crate) use self::settings::faults;
use crate::config::Proxmox;
use crate::plan::{Datacenter, Power, Vm, addresses_in, shared_host, unknown_vm};
use crate::rules::{ADDRESS_IN_USE, VM_PAUSED};

pub(crate) fn check(cluster: &Cluster, datacenter: &Datacenter, evidence: &Evidence) -> Vec<Check> {
    let find = |name: &str| datacenter.vms_of(&cluster.name).find(|(_, mark)| mark.vm == name).map(|(vm, _)| vm);
    let mut checks = vec![Check::sound(Link::Provider)];
    let shared = shared_host(cluster, datacenter, |name| Some(find(name)?.host.clone()));
    checks.extend(shared.map(|finding| Check::aside(Link::Provider, finding)));
    for seen in &evidence.nodes {
        let Some((node, spec)) = cluster.node(&seen.name).and_then(|node| Some((node, node.vm.as_ref()?))) else {
            continue;
        };
        let own = match find(&spec.name) {
            Some(vm) => existing(datacenter, node, vm, seen),
            None => vec![missing(cluster, datacenter, node, &spec.name, seen)],
        };
        checks.extend(own.into_iter().map(|check| check.on(&seen.name)));
    }
    checks
}

fn missing(cluster: &Cluster, datacenter: &Datacenter, node: &NodeSpec, name: &str, seen: &NodeEvidence) -> Check {
    let pool = cluster.provider.config::<Proxmox>().and_then(|options| options.pool.as_deref());
    match datacenter.unread.iter().find(|vm| vm.may_be(&cluster.name, pool, Some(name))) {
        Some(vm) if seen.machine.is_some() => Check::aside(Link::Vm, unknown_vm(node, vm, &cluster.name)),
        Some(vm) => Check::cause(Link::Vm, unknown_vm(node, vm, &cluster.name)),
        None => Check::symptom(
            Link::Vm,
            VM_NOT_RUNNING.finding(format!("the VM of {} does not exist", node.name)).help("run `ichor up`"),
        ),
    }
}

fn existing(datacenter: &Datacenter, node: &NodeSpec, vm: &Vm, seen: &NodeEvidence) -> Vec<Check> {
    let (name, id, host) = (&node.name, vm.id, &vm.host);
    let mut checks = vec![match vm.power {
        Power::Running => Check::sound(Link::Vm),
        Power::Paused => {
            let help = format!("check that its storage is not full, and run `qm resume {id}` on {host}");
            Check::cause(
                Link::Vm,
                VM_PAUSED.finding(format!("VM {id} of {name} is paused")).with_severity(Severity::Error).help(help),
            )
        }
        Power::Stopped => {
            let finding = VM_NOT_RUNNING.finding(format!("VM {id} of {name} is powered off, on {host}"));
            Check::symptom(Link::Vm, finding.help("run `ichor up`"))
        }
    }];
    let own = addresses_in(&vm.options);
    for other in datacenter.vms.iter().filter(|other| other.id != id && other.power == Power::Running) {
        if let Some(address) = addresses_in(&other.options).into_iter().find(|address| own.contains(address)) {
            let finding = ADDRESS_IN_USE
                .finding(format!("{} runs too, and also has {address}, the address of {name}", other.title()));
            checks.push(Check::cause(
                Link::Vm,
                finding.help(format!("stop it, with `qm stop {}` on {}", other.id, other.host)),
            ));
        }
    }
    // ichor's own settings have none of these faults, but people edit VMs. The spec has its own checks of their size.
    let faults = faults(&vm.options, &id.to_string()).into_iter().map(|(_, finding)| finding);
    for finding in faults.filter(|finding| finding.severity() != Severity::Info && vm.has_system_disk()) {
        let is_cause = finding.is_error() && seen.machine.is_none();
        let finding = finding.clone().with_message(format!("VM {id} of {name}: {}", finding.message()));
        checks.push(if is_cause {
            Check::cause(Link::Vm, finding)
        } else {
            Check::aside(Link::Vm, finding.with_severity(Severity::Warning))
        });
    }
    checks
}
