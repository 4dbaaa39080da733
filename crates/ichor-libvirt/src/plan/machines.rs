//! Creating and starting machines.

use std::collections::BTreeMap;
use std::sync::Arc;

use ichor_planner::provider::{FirstConfig, HowTo, MachineState, Work};
use ichor_spec::{Delivery, NodeSpec};
use ichor_talos_config::Config;

use super::{NewDisk, Operation, PlanContext, Power, Seed, resize, shared};
use crate::config::{self, Accelerator, WholeImage};

/// The cluster's domains, and those of which only volumes are left.
pub(super) fn states(cx: &PlanContext<'_>) -> BTreeMap<String, MachineState> {
    let mut states: BTreeMap<String, MachineState> = BTreeMap::new();
    for volume in &cx.host.volumes {
        if let Some(name) = cx.names.domain_of(&volume.name) {
            states.entry(name.to_owned()).or_default().has_system_disk |= volume.name == cx.names.system_disk(name);
        }
    }
    for domain in cx.host.domains_of(&cx.cluster.name) {
        let state = states.entry(domain.name.clone()).or_default();
        state.uuid = Some(domain.uuid.clone());
        state.exists = true;
        state.first_config = if domain.has_first_config { FirstConfig::Present } else { FirstConfig::Erased };
    }
    // A machine that booted an ISO never had a first config.
    for node in cx.cluster.nodes.iter().filter(|node| node.delivery() == Delivery::Api) {
        if let Some(state) = node.vm.as_ref().and_then(|vm| states.get_mut(&vm.name))
            && state.first_config == FirstConfig::Erased
        {
            state.first_config = FirstConfig::NotUsed;
        }
    }
    states
}

pub(super) fn create(
    cx: &PlanContext<'_>,
    node: &NodeSpec,
    first_config: &dyn Fn() -> Arc<Config>,
    work: &mut Work,
) -> HowTo {
    let Some(wanted) = config::Domain::of(cx.cluster, node) else { return HowTo::Done };
    let Some(folder) = shared::pool_folder(cx) else { return HowTo::After("the pool") };
    let has_disk = cx.host.volume(&cx.names.system_disk(&wanted.vm.name)).is_some();
    let needs_image = !has_disk || wanted.source.is_iso;
    let image = if needs_image { shared::image(cx, &wanted.source, work) } else { None };
    if shared::network_operation(cx).is_some() {
        return HowTo::After("the network");
    }
    if needs_image && image.is_none() {
        return HowTo::After("the image");
    }
    let config = (node.delivery() == Delivery::AtCreation).then(first_config);
    HowTo::Do(creation(cx, &wanted, folder, image, config).into())
}

fn creation(
    cx: &PlanContext<'_>,
    wanted: &config::Domain<'_>,
    folder: &str,
    image: Option<WholeImage>,
    config: Option<Arc<Config>>,
) -> Operation {
    let (node, vm, pool) = (wanted.node, wanted.vm, cx.options.pool_name());
    let disk = |name, size, backing| NewDisk { pool: pool.to_owned(), name, size, backing };
    let system = disk(cx.names.system_disk(&vm.name), vm.disk, image.filter(|_| !wanted.source.is_iso));
    let data = vm.data_disks.iter().map(|(serial, size)| disk(cx.names.data_disk(&vm.name, serial), *size, None));
    let seed = config.map(|config| {
        let name = cx.names.cidata(&vm.name);
        Seed {
            pool: pool.to_owned(),
            existing: cx.host.volume(&name).filter(|volume| volume.pool == pool).map(|volume| volume.capacity),
            name,
            hostname: node.name.to_string(),
            config: Some(config),
        }
    });
    let accelerator = cx.host.accelerators.get(&node.image.arch).copied().unwrap_or(Accelerator::Emulation);
    Operation::CreateMachine {
        uuid: vm.uuid.clone(),
        xml: wanted.xml(folder, accelerator, cx.run.desired.secrets()),
        // An existing disk may hold a node's data, so it is kept.
        disks: [system].into_iter().chain(data).filter(|disk| cx.host.volume(&disk.name).is_none()).collect(),
        seed,
        summary: format!("{}, cpus {}, memory {}, disk {}", node.address, vm.cpus, vm.memory, vm.disk),
    }
}

pub(super) fn start(cx: &PlanContext<'_>, node: &NodeSpec) -> HowTo {
    let Some(domain) = cx.domain(node) else { return HowTo::Done };
    let start = Operation::StartMachine { uuid: domain.uuid.clone(), power: domain.power };
    if domain.power == Power::Running {
        return if domain.autostarts { HowTo::Done } else { HowTo::Do(start.into()) };
    }
    if shared::pool_folder(cx).is_none() {
        return HowTo::After("the pool");
    }
    if shared::network_operation(cx).is_some() {
        return HowTo::After("the network");
    }
    match resize::operation(cx, node, domain) {
        Some(resize) if domain.power == Power::Off => HowTo::Do(resize.into()),
        _ => HowTo::Do(start.into()),
    }
}

pub(super) fn erase_first_config(cx: &PlanContext<'_>, node: &NodeSpec) -> Option<Operation> {
    let domain = cx.domain(node).filter(|domain| domain.power == Power::Running)?;
    let volume = cx.host.volume(&cx.names.cidata(&domain.name))?;
    let seed = Seed {
        pool: volume.pool.clone(),
        name: volume.name.clone(),
        existing: Some(volume.capacity),
        hostname: node.name.to_string(),
        config: None,
    };
    Some(Operation::RetireSeed { uuid: domain.uuid.clone(), seed })
}
