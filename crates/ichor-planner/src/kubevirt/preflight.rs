//! Holding the spec against the host and what is in the namespace, before anything changes.

use ichor_spec::kubevirt::{CLUSTER_LABEL, KEYS_ANNOTATION, Manifest, Names};
use ichor_spec::{NodeSpec, Vm};
use ichor_talos_config::Secrets;
use ichor_yaml::{Diagnostic, Findings};

use super::{Site, host_findings, survey};
use crate::decision::Decision;
use crate::host_rules::{HOST_FORBIDS, LEFT_IN_PLACE, NAME_TAKEN, OTHER_SECRETS, VM_FIXED, VM_REJECTED};
use crate::request::Intent;
use crate::step::Action;

/// What a user who knows better may waive.
pub(super) fn findings(site: &Site<'_, '_>) -> Findings {
    let mut found = Findings::new();
    // A cluster that runs has shown that it can.
    if selected(site).any(|(node, _)| site.machine(node).is_none()) {
        found = host_findings(site.cluster, site.estate.survey());
        let own = site.estate.service_addresses().into_iter().filter_map(|address| address.ip());
        let own: Vec<_> = own.map(|ip| (ip.into(), "the address of its Service on the host".to_owned())).collect();
        if !found.iter().any(Diagnostic::is_error) {
            found.extend(survey::clashes(site.cluster, &own));
        }
    }
    for (node, vm) in selected(site) {
        let rejected = site.estate.survey().rejected.get(&vm.name).map(|why| {
            let finding = VM_REJECTED.finding(format!("the host would refuse the VM {}: {why}", vm.name));
            finding.help("correct `vmPatches`; `ichor render` writes the VM as it would be sent")
        });
        let kept = super::disks::unresizable(site, node);
        found.extend(rejected.into_iter().chain(kept).map(|finding| finding.object(node.name.as_str())));
    }
    found.extend(left_over(site));
    found
}

pub(super) fn conflicts(site: &Site<'_, '_>) -> Findings {
    let mut names = Vec::new();
    names.extend(site.options.network.is_pod().then(|| ("Service", site.names.service())));
    for (node, vm) in selected(site) {
        let serials = [None].into_iter().chain(vm.data_disks.keys().map(|serial| Some(serial.as_str())));
        names.extend(serials.map(|serial| ("DataVolume", Names::disk(&vm.name, serial))));
        names.extend(site.objects.image(node).map(|image| ("DataVolume", image.name().to_owned())));
        names.extend(["VirtualMachine", "VirtualMachineInstance"].map(|kind| (kind, vm.name.clone())));
        names.push(("Secret", Names::secret(&vm.name)));
    }
    names.sort();
    names.dedup();
    let taken = names.iter().filter_map(|(kind, name)| match site.estate.find(kind, name) {
        Some(object) => Some(object).filter(|object| !object.is_of(&site.cluster.name)),
        None if *kind == "DataVolume" => site.estate.find("PersistentVolumeClaim", name).filter(|claim| {
            claim.label(CLUSTER_LABEL) != Some(&site.cluster.name) || !super::estate::is_bound_to_go(claim)
        }),
        None => None,
    });
    let taken = taken.map(|object| {
        let finding = NAME_TAKEN.finding(format!("the {object} in {} is not ichor's", site.estate.survey().place));
        finding.help("rename the cluster or the node, use another `namespace`, or delete that object")
    });
    let rewired = selected(site).filter_map(|(node, _)| fixed(site, node, site.machine(node)?));
    other_secrets(site).into_iter().chain(taken).chain(rewired).collect()
}

pub(super) fn other_secrets(site: &Site<'_, '_>) -> Option<Diagnostic> {
    let secrets = Some(site.situation.desired.secrets()).filter(|secrets| **secrets != Secrets::placeholder())?;
    let (ours, name) = (ichor_spec::libvirt::fingerprint(secrets), &site.cluster.name);
    // A disk may outlive its VM, and a new VM of that name would boot from it.
    let machines = site.estate.all("VirtualMachine").chain(site.estate.all("DataVolume"));
    let mut machines = machines.filter(|machine| machine.is_of(name));
    let other = machines.find(|machine| machine.annotation(KEYS_ANNOTATION).is_some_and(|keys| keys != ours))?;
    let kind = if other.kind() == "DataVolume" { "disk" } else { "VM" };
    let message = format!("the {kind} {} belongs to a cluster named {name} that has other secrets", other.name());
    Some(OTHER_SECRETS.finding(message).help(crate::libvirt::OTHER_SECRETS_HELP))
}

/// The permissions with these verbs that are lacking, if the decision needs the host to do anything.
pub(super) fn forbidden(site: &Site<'_, '_>, decision: &Decision, verbs: &[&str]) -> Option<Diagnostic> {
    let acts = decision.steps.iter().any(|step| matches!(step.action, Action::Provide(_)));
    let dials = site.situation.request.intent == Intent::Up;
    let denied = site.estate.survey().denied.iter().filter(|it| match it.resource.ends_with("/portforward") {
        true => dials,
        false => acts && verbs.contains(&it.verb),
    });
    let denied: Vec<String> = denied.map(ToString::to_string).collect();
    (!denied.is_empty()).then(|| {
        let message = format!("in {}, this user lacks {}", site.estate.survey().place, denied.join(", "));
        HOST_FORBIDS.finding(message).help("have it granted; docs/kubevirt.md has a Role with all that ichor needs")
    })
}

fn selected<'a>(site: &Site<'_, 'a>) -> impl Iterator<Item = (&'a NodeSpec, &'a Vm)> {
    site.situation.selected().filter_map(|node| Some((node.spec, node.spec.vm.as_ref()?)))
}

/// The node's config, or what is on its disk, would not work after such a change.
fn fixed(site: &Site<'_, '_>, node: &NodeSpec, live: &Manifest) -> Option<Diagnostic> {
    let wanted = site.wanted(node);
    let paths = [
        ("architecture", "/spec/template/spec/architecture"),
        ("network", "/spec/template/spec/networks/0/multus/networkName"),
    ];
    let (what, _) = paths.into_iter().find(|(_, path)| live.text(path) != wanted.text(path))?;
    let finding = VM_FIXED.finding(format!("the {what} of the VM {} cannot change", live.name()));
    Some(
        finding.at(node.span.clone(), "").help("put it back; or build the cluster anew: `ichor down`, then `ichor up`"),
    )
}

fn left_over(site: &Site<'_, '_>) -> impl Iterator<Item = Diagnostic> {
    let left = site.estate.machine_names().into_iter();
    let left = left.filter(|name| !site.situation.names_machine(name) && !site.situation.request.prune);
    left.map(|name| {
        let finding = LEFT_IN_PLACE.finding(format!("the spec no longer names the VM {name}, which is left as it is"));
        finding.help("name it again, or remove it and its node with `ichor up --prune`")
    })
}
