//! What a node looks like once its VM has been created or started.

use std::sync::Arc;

use ichor_spec::{NodeSpec, SYSTEM_DISK};
use ichor_talos_config::{Config, Link, Role};

use crate::desired::Desired;
use crate::observed::{Drive, Hardware, Identity, Machine, Nic, Observed, Time};
use crate::predict::newly_booted;
use crate::provider::FirstConfig;

pub enum Boot {
    Maintenance,
    /// With this config, and no data yet.
    First(Arc<Config>),
    /// With this config, as a node that has joined the cluster before.
    Again(Arc<Config>),
}

/// Records a virtual machine that has just booted.
pub fn booted(desired: &Desired, observed: &mut Observed, node: &NodeSpec, boot: Boot, now: Time) {
    let has_etcd_data = matches!(boot, Boot::Again(_)) && node.role == Role::ControlPlane;
    let machine = match boot {
        Boot::Maintenance => {
            let address = node.boot_address.as_ref().unwrap_or(&node.address);
            let is_installed = desired.cluster().boot_source(node).is_some_and(|source| !source.is_iso);
            Machine::new(address.clone(), now, Arc::new(hardware(node, is_installed)))
        }
        Boot::First(config) | Boot::Again(config) => {
            let mut member = newly_booted(&config, desired.hostname(node).unwrap_or(node.name.as_str()));
            member.has_etcd_data = Some(has_etcd_data);
            Machine { member: Some(member), ..Machine::new(node.address.clone(), now, Arc::new(hardware(node, true))) }
        }
    };
    observed.saw_machine(machine);
}

/// Records an existing VM that has been started. A VM that was off could not be queried, so it is assumed to come back
/// matching the spec.
pub fn booted_from_disk(
    desired: &Desired,
    observed: &mut Observed,
    node: &NodeSpec,
    first_config: FirstConfig,
    now: Time,
) {
    if observed.machine_at(&node.address).is_some() {
        return;
    }
    let service = observed.service_addresses();
    let boot = match first_config {
        FirstConfig::Erased | FirstConfig::NotUsed => {
            Boot::Again(Arc::new(crate::assess::assumed_config(desired, node, service)))
        }
        _ => Boot::First(Arc::new(crate::assess::first_config(desired, node, None, service))),
    };
    booted(desired, observed, node, boot, now);
}

fn hardware(node: &NodeSpec, is_installed: bool) -> Hardware {
    let Some(vm) = &node.vm else { return Hardware::default() };
    let disk = ichor_talos_config::Disk {
        dev_path: SYSTEM_DISK.to_owned(),
        size: vm.disk,
        transport: "virtio".to_owned(),
        ..Default::default()
    };
    // Which of the two names the link gets depends on the image's kernel arguments.
    let link = Link {
        name: "eth0".to_owned(),
        alt_names: vec!["enp1s0".to_owned()],
        mac: Some(vm.mac),
        permanent_mac: Some(vm.mac),
        driver: "virtio_net".to_owned(),
        physical: true,
        up: true,
        ..Link::default()
    };
    Hardware {
        identity: Identity::new(&vm.uuid, [vm.mac]),
        drives: vec![Drive { disk, contents: Some(Vec::new()), is_system: is_installed, ..Drive::default() }],
        nics: vec![Nic { link, ..Nic::default() }],
        ..Hardware::default()
    }
}
