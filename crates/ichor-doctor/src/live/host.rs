//! The checks that concern a host cluster, derived from the findings about its objects.

use ichor_yaml::{Node, Recovery, Severity, Stage};

use super::chain::{Check, Link};
use crate::files::{self, Finding, Snapshot};

/// `node_of` gives the name by which the chain knows a VM.
pub fn host_checks(snapshot: &Snapshot, node_of: &dyn Fn(&str) -> String) -> Vec<Check> {
    let of = |kind: &'static str| snapshot.objects.iter().filter(move |object| object.str_at("kind") == Some(kind));
    let name = |object: &Node| object.str_at("metadata.name").unwrap_or_default().to_owned();
    let mut checks = vec![Check::sound(Link::Provider)];
    checks.extend(snapshot.unseen.iter().map(|what| Check::unseen(Link::Provider, what)));
    checks.extend(of("Cluster").next().map(|_| Check::sound(Link::ClusterApi)));
    for instance in of("VirtualMachineInstance").filter(|it| it.str_at("status.phase") == Some("Running")) {
        checks.extend([Link::Vm, Link::Disk].map(|link| Check::sound(link).on(&node_of(&name(instance)))));
    }
    let vms: Vec<String> = of("VirtualMachine").chain(of("VirtualMachineInstance")).map(name).collect();
    let report = files::examine_host(snapshot);
    for finding in report.findings.iter().filter(|finding| finding.diagnostic.severity() != Severity::Info) {
        let check = check(finding);
        match &finding.machines[..] {
            [vm] if vms.contains(vm) => checks.push(check.on(&node_of(vm))),
            _ => checks.push(check),
        }
    }
    checks
}

fn check(finding: &Finding) -> Check {
    use files::Link as Own;
    let diagnostic = finding.diagnostic.clone();
    let is_transient = diagnostic.rule().recovery == Recovery::Transient;
    let link = match finding.link {
        Own::Input | Own::Controllers => Link::Provider,
        Own::Infrastructure if diagnostic.rule().stage == Some(Stage::Endpoint) => Link::Endpoint,
        Own::Cluster | Own::Infrastructure | Own::ControlPlane | Own::Bootstrap | Own::Machine | Own::Workers => {
            Link::ClusterApi
        }
        Own::Disk => Link::Disk,
        Own::TalosApi if is_transient => Link::TalosApi,
        // What keeps Talos from getting or using its config is a fault in how the VM is defined.
        Own::Vm | Own::Instance | Own::TalosApi => Link::Vm,
        Own::Kubernetes if is_transient || diagnostic.is_error() => Link::ApiServer,
        Own::Kubernetes => Link::Vm,
        Own::Node => Link::Node,
    };
    // The rest of the cluster comes up without its workers.
    let blocks_cluster = diagnostic.is_error() && finding.link != Own::Workers;
    let check = if is_transient {
        // The nodes themselves may know a better reason, so any fault up to their boot explains it.
        Check::symptom(link, diagnostic).after(Some(link.max(Link::Boot)))
    } else if blocks_cluster {
        Check::cause(link, diagnostic)
    } else {
        Check::aside(link, diagnostic)
    };
    check.with_symptoms(finding.symptoms.clone())
}
