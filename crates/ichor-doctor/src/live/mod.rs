//! Finds the root causes of a live cluster's problems.

mod boot;
mod chain;
mod cni;
mod control_plane;
mod disk;
mod etcd;
mod evidence;
mod exit;
mod host;
mod images;
mod kubernetes;
mod log;
mod network;
mod rules;
mod settings;
mod stall;
mod talos_api;
#[cfg(test)]
mod tests;

pub use chain::{Cause, Check, Diagnosis, Link, LinkState, Symptom};
pub use etcd::untried_members;
pub use evidence::{Evidence, NetworkPod, NodeDetails, NodeEvidence, Peer, Pod, SandboxFailure, ServiceExit};
pub use exit::Exit;
pub use host::host_checks;
pub use log::{Log, quote};
pub use rules::{BOOTED_THE_ISO, CLUSTER_ABSENT, CPU_TOO_OLD, RULES, VM_NOT_RUNNING};
pub use stall::{explain_wait, incurable_cause, reason_for};
pub use talos_api::{NODE_UNREACHABLE, TALOS_API_CLOSED};

/// Runs every check for which there is evidence.
pub fn diagnose(evidence: &Evidence) -> Diagnosis {
    let mut checks = evidence.checks.clone();
    for node in &evidence.nodes {
        let mut own = talos_api::check(evidence, node);
        match node.machine.as_ref().zip(node.member()) {
            Some((machine, member)) => {
                own.extend(disk::check(evidence, node, machine, member));
                own.push(network::check(evidence, node, member));
                own.extend(network::clock(node, member));
                own.push(images::check(node, member));
                own.push(boot::check(node, member, evidence.now));
            }
            None => {
                let links = [Link::Disk, Link::Network, Link::Time, Link::Images, Link::Boot];
                own.extend(links.map(|link| Check::unseen(link, node.why_unseen())));
            }
        }
        checks.extend(own.into_iter().map(|check| check.on(&node.name)));
    }
    checks.extend(etcd::check(evidence));
    checks.extend(control_plane::check(evidence));
    checks.extend(kubernetes::check(evidence));
    Diagnosis::fold(evidence, checks)
}

/// `a`, `a and b`, `a, b and c`.
fn in_words(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}
