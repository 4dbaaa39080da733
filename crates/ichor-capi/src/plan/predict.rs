//! What the management cluster looks like once the controllers have acted on an operation.

use std::sync::Arc;

use ichor_kubevirt::config::Manifest;
use ichor_planner::{Api, Desired, Installed, KubeNode, Observed, Time};
use ichor_spec::Host;
use serde_json::json;

use super::follow::ETCD;
use super::machine::{Machine, MachineSpec};
use super::{Management, Operation, replicas};

pub(super) fn after(
    mut live: Management,
    desired: &Desired,
    observed: &mut Observed,
    operation: &Operation,
    now: Time,
) {
    let object = &operation.object;
    let is_bootstrapping = object.kind() == "TalosControlPlane" && live.machines.is_empty() && !operation.deletes();
    live.objects.retain(|other| (other.kind(), other.name()) != (object.kind(), object.name()));
    live.machines.retain(|machine| match object.kind() {
        "TalosControlPlane" => !machine.is_control_plane,
        "MachineDeployment" => machine.deployment.as_deref() != Some(object.name()),
        kind => !(kind == "Cluster" && operation.deletes()),
    });
    if !operation.deletes() {
        live.machines.extend(machines(object));
        live.objects.push(settled(object));
    } else if object.kind() == "Cluster" {
        live.objects.retain(|it| !matches!(it.kind(), "TalosControlPlane" | "MachineDeployment" | "KubevirtCluster"));
        live.objects.retain(|it| it.kind() != "VirtualMachineInstance");
    }
    if object["spec"]["type"] == "LoadBalancer" && live.balanced.is_empty() {
        live.balanced.push(Host::Name("the-load-balancer".to_owned()));
    } else if object.kind() == "Service" && object["spec"]["type"] != "LoadBalancer" {
        live.balanced.clear();
    } else if object.kind() == "Secret" {
        live.keys = (!operation.deletes()).then(|| ichor_spec::fingerprint(desired.secrets()));
    }
    if is_bootstrapping {
        desired.cluster().addons.iter().for_each(|addon| observed.saw_addon(&addon.name, Installed::Nothing, now));
    }
    if is_bootstrapping || observed.api().nodes().is_some() {
        let has_applied_manifests = observed.api().nodes().into_iter().flatten().any(|node| node.has_applied_manifests);
        let node = |machine: &Machine| KubeNode {
            name: machine.name.clone(),
            ready: true,
            has_applied_manifests,
            ..KubeNode::default()
        };
        observed.saw_api(Api::Ready(live.machines.iter().map(node).collect()), now);
    }
    observed.saw_provider(Arc::new(live), now);
}

fn machines(owner: &Manifest) -> impl Iterator<Item = Machine> {
    let is_control_plane = owner.kind() == "TalosControlPlane";
    (1..=replicas(owner)).map(move |number| {
        let name = format!("{}-{number}", owner.name());
        Machine {
            node: Some(name.clone()),
            name,
            is_control_plane,
            deployment: (!is_control_plane).then(|| owner.name().to_owned()),
            made_from: MachineSpec::of(owner),
            ..Machine::default()
        }
    })
}

/// The object with the status that its kind ends up with.
fn settled(object: &Manifest) -> Manifest {
    let mut settled = object.clone();
    settled.0["status"] = match object.kind() {
        "DataVolume" => json!({"phase": "Succeeded"}),
        "TalosControlPlane" => json!({"conditions": [{"type": ETCD, "status": "True"}]}),
        _ => json!({"ready": true}),
    };
    if let Some(fields) = settled.0.as_object_mut() {
        fields.shift_remove("stringData");
    }
    settled
}
