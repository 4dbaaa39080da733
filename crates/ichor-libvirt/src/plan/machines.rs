//! Making and starting machines.

use std::collections::BTreeMap;
use std::sync::Arc;

use ichor_planner::provider::{FirstConfig, HowTo, MachineState, Work};
use ichor_spec::{Delivery, NodeSpec};
use ichor_talos_config::Config;

use super::{NewDisk, Operation, Power, Seed, Site, resize, shared};
use crate::config::{self, Accelerator, WholeImage};

/// The cluster's domains, and those of which only volumes are left.
pub(super) fn states(site: &Site<'_>) -> BTreeMap<String, MachineState> {
    let mut states: BTreeMap<String, MachineState> = BTreeMap::new();
    for volume in &site.host.volumes {
        if let Some(name) = site.names.domain_of(&volume.name) {
            states.entry(name.to_owned()).or_default().has_system_disk |= volume.name == site.names.system_disk(name);
        }
    }
    for domain in site.host.domains_of(&site.cluster.name) {
        let state = states.entry(domain.name.clone()).or_default();
        state.uuid = Some(domain.uuid.clone());
        state.exists = true;
        state.first_config = if domain.has_first_config { FirstConfig::Present } else { FirstConfig::Erased };
    }
    // A machine that booted an ISO never had a first config.
    for node in site.cluster.nodes.iter().filter(|node| node.delivery() == Delivery::Api) {
        if let Some(state) = node.vm.as_ref().and_then(|vm| states.get_mut(&vm.name))
            && state.first_config == FirstConfig::Erased
        {
            state.first_config = FirstConfig::NotUsed;
        }
    }
    states
}

pub(super) fn create(
    site: &Site<'_>,
    node: &NodeSpec,
    first_config: &dyn Fn() -> Arc<Config>,
    work: &mut Work,
) -> HowTo {
    let Some(wanted) = config::Domain::of(site.cluster, node) else { return HowTo::Done };
    let Some(folder) = shared::pool_folder(site) else { return HowTo::After("the pool") };
    let has_disk = site.host.volume(&site.names.system_disk(&wanted.vm.name)).is_some();
    let needs_image = !has_disk || wanted.source.is_iso;
    let image = if needs_image { shared::image(site, &wanted.source, work) } else { None };
    if shared::network_operation(site).is_some() {
        return HowTo::After("the network");
    }
    if needs_image && image.is_none() {
        return HowTo::After("the image");
    }
    let config = (node.delivery() == Delivery::AtCreation).then(first_config);
    HowTo::Do(creation(site, &wanted, folder, image, config).into())
}

fn creation(
    site: &Site<'_>,
    wanted: &config::Domain<'_>,
    folder: &str,
    image: Option<WholeImage>,
    config: Option<Arc<Config>>,
) -> Operation {
    let (node, vm, pool) = (wanted.node, wanted.vm, site.options.pool_name());
    let disk = |name, size, backing| NewDisk { pool: pool.to_owned(), name, size, backing };
    let system = disk(site.names.system_disk(&vm.name), vm.disk, image.filter(|_| !wanted.source.is_iso));
    let data = vm.data_disks.iter().map(|(serial, size)| disk(site.names.data_disk(&vm.name, serial), *size, None));
    let seed = config.map(|config| {
        let name = site.names.cidata(&vm.name);
        Seed {
            pool: pool.to_owned(),
            existing: site.host.volume(&name).filter(|volume| volume.pool == pool).map(|volume| volume.capacity),
            name,
            hostname: node.name.to_string(),
            config: Some(config),
        }
    });
    let accelerator = site.host.accelerators.get(&node.image.arch).copied().unwrap_or(Accelerator::Emulation);
    Operation::CreateMachine {
        uuid: vm.uuid.clone(),
        xml: wanted.xml(folder, accelerator, site.context.desired.secrets()),
        // A disk that is there may hold a node's data.
        disks: [system].into_iter().chain(data).filter(|disk| site.host.volume(&disk.name).is_none()).collect(),
        seed,
        summary: format!("{}, cpus {}, memory {}, disk {}", node.address, vm.cpus, vm.memory, vm.disk),
    }
}

pub(super) fn start(site: &Site<'_>, node: &NodeSpec) -> HowTo {
    let Some(domain) = site.domain(node) else { return HowTo::Done };
    let start = Operation::StartMachine { uuid: domain.uuid.clone(), power: domain.power };
    if domain.power == Power::Running {
        return if domain.autostarts { HowTo::Done } else { HowTo::Do(start.into()) };
    }
    if shared::pool_folder(site).is_none() {
        return HowTo::After("the pool");
    }
    if shared::network_operation(site).is_some() {
        return HowTo::After("the network");
    }
    match resize::operation(site, node, domain) {
        Some(resize) if domain.power == Power::Off => HowTo::Do(resize.into()),
        _ => HowTo::Do(start.into()),
    }
}

pub(super) fn erase_first_config(site: &Site<'_>, node: &NodeSpec) -> Option<Operation> {
    let domain = site.domain(node).filter(|domain| domain.power == Power::Running)?;
    let volume = site.host.volume(&site.names.cidata(&domain.name))?;
    let seed = Seed {
        pool: volume.pool.clone(),
        name: volume.name.clone(),
        existing: Some(volume.capacity),
        hostname: node.name.to_string(),
        config: None,
    };
    Some(Operation::RetireSeed { uuid: domain.uuid.clone(), seed })
}
