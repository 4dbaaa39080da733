//! The kinds of Cluster API and its providers.

use ichor_kubevirt::config::Manifest;
use ichor_kubevirt::io::host::Kind;

use crate::config::{ApiVersion, BOOTSTRAP, CONTROL_PLANE, INFRASTRUCTURE};
use crate::plan::Part;

/// The kinds that ichor creates in the cluster that runs the VMs.
pub(super) const HOSTED: [Kind; 2] = [Kind::DATA_VOLUME, Kind::SERVICE];

const KUBEVIRT_CLUSTER: Kind = Kind::new(INFRASTRUCTURE, "KubevirtCluster", "kubevirtclusters");
const CONFIG_TEMPLATE: Kind = Kind::new(BOOTSTRAP, "TalosConfigTemplate", "talosconfigtemplates");
const TALOS_CONTROL_PLANE: Kind = Kind::new(CONTROL_PLANE, "TalosControlPlane", "taloscontrolplanes");

/// The kinds that ichor creates in the management cluster.
pub(super) fn managed(api: ApiVersion) -> [Kind; 6] {
    [
        Kind::new(api.with_group(), "Cluster", "clusters"),
        Kind::new(api.with_group(), "MachineDeployment", "machinedeployments"),
        Kind::new(INFRASTRUCTURE, "KubevirtMachineTemplate", "kubevirtmachinetemplates"),
        KUBEVIRT_CLUSTER,
        CONFIG_TEMPLATE,
        TALOS_CONTROL_PLANE,
    ]
}

/// The kinds that the controllers create for each machine.
pub(super) fn per_machine(api: ApiVersion) -> [Kind; 3] {
    [
        Kind::new(api.with_group(), "Machine", "machines"),
        Kind::new(INFRASTRUCTURE, "KubevirtMachine", "kubevirtmachines"),
        Kind::new(BOOTSTRAP, "TalosConfig", "talosconfigs"),
    ]
}

/// A kind that is served only where the part is installed. Other providers share its group.
pub(super) fn marker(part: Part, api: ApiVersion) -> Kind {
    match part {
        Part::Infrastructure => KUBEVIRT_CLUSTER,
        Part::Bootstrap => CONFIG_TEMPLATE,
        Part::ControlPlane => TALOS_CONTROL_PLANE,
        _ => managed(api)[0],
    }
}

pub(super) fn of(object: &Manifest) -> Option<Kind> {
    let managed = ApiVersion::ALL.iter().flat_map(|api| managed(*api));
    let mut all = managed.chain(HOSTED).chain([Kind::SECRET, Kind::NAMESPACE]);
    all.find(|kind| kind.kind == object.kind() && object["apiVersion"] == kind.api_version)
}
