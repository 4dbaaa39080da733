//! `doctor --cluster` and `doctor --vm`: a guest of a host cluster, with no spec.

use ichor_doctor::live::{Check, Diagnosis, Evidence, Link, diagnose};
use ichor_engine::Talosconfig;
use ichor_kubevirt::config::KubeVirt;
use ichor_kubevirt::io::examine::{Guest, Visit};
use ichor_yaml::{Diagnostic, Source};

use crate::Failure;
use crate::args::Doctor;
use crate::viewer::read_talosconfig;

const TALOS_PORT: u16 = 50000;

pub(super) async fn examine(guest: Guest<'_>, name: &str, options: &Doctor) -> Result<Diagnosis, Failure> {
    let given = options.talosconfig.as_deref().map(|path| read_talosconfig(&Source::read(path)?)).transpose()?;
    let namespace = options.namespace.as_deref().unwrap_or("default");
    let mut host = KubeVirt::in_namespace(namespace);
    (host.kubeconfig, host.context) = (options.kubeconfig.clone(), options.context.clone());
    let visit = ichor_kubevirt::io::examine::visit(&host, guest).await?;
    let mut evidence = nodes(&visit, given).await.unwrap_or_else(|why| {
        let mut evidence = Evidence::default();
        evidence.checks.push(Check::unseen(Link::TalosApi, why));
        evidence
    });
    evidence.cluster = format!("{namespace}/{name}");
    evidence.checks.splice(0..0, visit.checks);
    Ok(diagnose(&evidence))
}

/// The evidence from the nodes themselves, or why they cannot be queried.
async fn nodes(visit: &Visit, given: Option<Talosconfig>) -> Result<Evidence, String> {
    let reason = |finding: Diagnostic| finding.message().to_owned();
    let kept =
        || Some(Source::decode("its talosconfig", visit.talosconfig.as_ref()?).and_then(|it| read_talosconfig(&it)));
    if visit.running.is_empty() {
        return Err("no running VM was found".to_owned());
    }
    let found = given.map(Ok).or_else(kept).ok_or("there are no credentials for it; add `--talosconfig FILE`")?;
    let mut talosconfig = found.map_err(reason)?;
    talosconfig.endpoints = visit.running.iter().map(|name| (name.clone(), TALOS_PORT)).collect();
    talosconfig.nodes.clear();
    let mut evidence =
        ichor_engine::examine_with_talosconfig(visit.provider.clone(), &talosconfig).await.map_err(reason)?;
    // Only ichor connects to a node by its VM's name, so a certificate that lacks that name is not a fault.
    for node in evidence.nodes.iter_mut().filter(|node| !node.details.certified_names.is_empty()) {
        node.details.certified_names.push(node.address.to_string());
    }
    Ok(evidence)
}
