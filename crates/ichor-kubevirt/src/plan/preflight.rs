//! Checking the spec against the host and what is in the namespace, before anything changes.

use ichor_planner::Intent;
use ichor_planner::provider::{Mark, ProviderState};
use ichor_planner::rules::{NAME_TAKEN, VM_FIXED};
use ichor_spec::{NodeSpec, Vm};
use ichor_yaml::{Diagnostic, Findings};

use super::{PlanContext, host_findings, host_info};
use crate::config::{CLUSTER_LABEL, KEYS_ANNOTATION, Manifest, Names};
use crate::plan::rules::{HOST_FORBIDS, VM_REJECTED};

/// Problems that the user may waive.
pub(super) fn findings(cx: &PlanContext<'_>) -> Findings {
    let mut found = Findings::new();
    // If all the VMs exist already, the host has shown that it can run them.
    if selected(cx).any(|(node, _)| cx.machine(node).is_none()) {
        found = host_findings(cx.cluster, cx.inventory.host_info());
        let own = cx.inventory.service_addresses().into_iter().filter_map(|address| address.ip());
        let own: Vec<_> = own.map(|ip| (ip.into(), "the address of its Service on the host".to_owned())).collect();
        if !found.iter().any(Diagnostic::is_error) {
            found.extend(host_info::clashes(cx.cluster, &own));
        }
    }
    for (node, vm) in selected(cx) {
        let rejected = cx.inventory.host_info().rejected.get(&vm.name).map(|why| {
            let finding = VM_REJECTED.finding(format!("the host cluster would reject the VM {}: {why}", vm.name));
            finding.help("correct `vmPatches`; `ichor render` writes the VM as it would be sent")
        });
        let kept = super::disks::unresizable(cx, node);
        found.extend(rejected.into_iter().chain(kept).map(|finding| finding.object(node.name.as_str())));
    }
    found
}

pub(super) fn conflicts(cx: &PlanContext<'_>) -> Findings {
    let mut names = Vec::new();
    names.extend(cx.options.network.is_pod().then(|| ("Service", cx.names.service())));
    for (node, vm) in selected(cx) {
        let serials = [None].into_iter().chain(vm.data_disks.keys().map(|serial| Some(serial.as_str())));
        names.extend(serials.map(|serial| ("DataVolume", Names::disk(&vm.name, serial))));
        names.extend(cx.objects.image(node).map(|image| ("DataVolume", image.name().to_owned())));
        names.extend(["VirtualMachine", "VirtualMachineInstance"].map(|kind| (kind, vm.name.clone())));
        names.push(("Secret", Names::secret(&vm.name)));
    }
    names.sort();
    names.dedup();
    let taken = names.iter().filter_map(|(kind, name)| match cx.inventory.find(kind, name) {
        Some(object) => Some(object).filter(|object| !object.is_of(&cx.cluster.name)),
        None if *kind == "DataVolume" => cx.inventory.find("PersistentVolumeClaim", name).filter(|claim| {
            claim.label(CLUSTER_LABEL) != Some(&cx.cluster.name) || !super::inventory::is_bound_to_go(claim)
        }),
        None => None,
    });
    let taken = taken.map(|object| {
        let finding = NAME_TAKEN
            .finding(format!("the {object} in {} does not belong to this cluster", cx.inventory.host_info().place));
        finding.help("rename the cluster or the node, use another `namespace`, or delete that object")
    });
    let rewired = selected(cx).filter_map(|(node, _)| fixed(cx, node, cx.machine(node)?));
    taken.chain(rewired).collect()
}

/// A disk may outlive its VM, and a new VM of that name would boot from it, so disks have a mark too.
pub(super) fn marks(cx: &PlanContext<'_>) -> Vec<Mark> {
    let mut marks = Vec::new();
    for (kind, word) in [("VirtualMachine", "VM"), ("DataVolume", "disk")] {
        for object in cx.inventory.all(kind).filter(|object| object.is_of(&cx.cluster.name)) {
            if let Some(fingerprint) = object.annotation(KEYS_ANNOTATION) {
                marks.push(Mark { object: format!("{word} {}", object.name()), fingerprint: fingerprint.to_owned() });
            }
        }
    }
    marks
}

/// The missing permissions. A run that only observes the cluster needs only `portforward`.
pub(super) fn forbidden(cx: &PlanContext<'_>, makes_changes: bool) -> Option<Diagnostic> {
    let intent = cx.run.request.intent;
    let verbs: &[&str] = if intent == Intent::Down { &["delete"] } else { &["get", "create", "patch"] };
    let denied = cx.inventory.host_info().denied.iter().filter(|permission| {
        if permission.resource.ends_with("/portforward") {
            intent == Intent::Up
        } else {
            makes_changes && verbs.contains(&permission.verb)
        }
    });
    let denied: Vec<String> = denied.map(ToString::to_string).collect();
    (!denied.is_empty()).then(|| {
        let message = format!("in {}, this user lacks {}", cx.inventory.host_info().place, denied.join(", "));
        HOST_FORBIDS
            .finding(message)
            .help("ask for those permissions; docs/kubevirt.md has a Role with everything that ichor needs")
    })
}

fn selected<'a>(cx: &PlanContext<'a>) -> impl Iterator<Item = (&'a NodeSpec, &'a Vm)> {
    cx.run.selected().filter_map(|node| Some((node, node.vm.as_ref()?)))
}

/// The node's config, or what is on its disk, would not work after such a change.
fn fixed(cx: &PlanContext<'_>, node: &NodeSpec, live: &Manifest) -> Option<Diagnostic> {
    let wanted = cx.wanted(node);
    let paths = [
        ("architecture", "/spec/template/spec/architecture"),
        ("network", "/spec/template/spec/networks/0/multus/networkName"),
    ];
    let (what, _) = paths.into_iter().find(|(_, path)| live.text(path) != wanted.text(path))?;
    let finding = VM_FIXED.finding(format!("the {what} of the VM {} cannot change", live.name()));
    Some(
        finding
            .at(node.span.clone(), "")
            .help("revert the change; or recreate the cluster: `ichor down`, then `ichor up`"),
    )
}
