//! What the host and the nodes look like once an operation has gone well.

use std::sync::Arc;

use ichor_planner::provider::{Boot, FirstConfig, booted, booted_from_disk};
use ichor_planner::{Desired, Observed, Time};
use ichor_spec::{Cluster, ImageFormat, NodeSpec, Vm};
use ichor_talos_config::ByteSize;
use ipnet::IpNet;

use super::{Disk, Domain, Hypervisor, Mark, Network, NewDisk, Operation, Pool, Power, Volume};
use crate::config::{self, Attachment, Libvirt, Names, OWN_POOL, OWN_POOL_FOLDER, OWN_POOL_UUID, WholeImage};

pub(super) fn after(
    mut host: Hypervisor,
    desired: &Desired,
    observed: &mut Observed,
    node: Option<&NodeSpec>,
    operation: &Operation,
    now: Time,
) {
    if let Some((node, vm)) = node.and_then(|node| Some((node, node.vm.as_ref()?))) {
        on_node(desired, observed, &host, node, operation, now);
        on_domain(desired, &mut host, node, vm, operation);
    }
    on_host(desired.cluster(), &mut host, operation);
    observed.saw_provider(Arc::new(host), now);
}

fn on_host(cluster: &Cluster, host: &mut Hypervisor, operation: &Operation) {
    match operation {
        Operation::StartPool { .. } => {
            host.pools.retain(|pool| !pool.is_own());
            let (name, uuid, folder) = (OWN_POOL.into(), OWN_POOL_UUID.into(), Some(OWN_POOL_FOLDER.into()));
            host.pools.push(Pool { name, uuid, folder, is_active: true, autostarts: true, ..Pool::default() });
        }
        Operation::CreateNetwork { uuid, .. } => host.networks.push(new_network(cluster, uuid)),
        Operation::StartNetwork { uuid, .. } => {
            for network in host.networks.iter_mut().filter(|network| network.uuid == *uuid) {
                (network.is_active, network.autostarts) = (true, true);
            }
        }
        Operation::Reserve { network: uuid, add, .. } => {
            for network in host.networks.iter_mut().filter(|network| network.uuid == *uuid) {
                network.reservations.extend(add.iter().cloned());
            }
        }
        Operation::LoadImage { pool, source } => {
            let image = WholeImage { volume: Names::image(source), format: ImageFormat::Qcow2, size: ByteSize(0) };
            for name in [image.marker(), image.volume] {
                add_volume(host, &NewDisk { pool: pool.clone(), name, size: ByteSize(0), backing: None });
            }
        }
        Operation::RetireSeed { uuid, .. } => {
            host.domains.iter_mut().filter(|it| it.uuid == *uuid).for_each(|it| it.has_first_config = false);
        }
        Operation::DeleteMachine { uuid, volumes, .. } => {
            host.domains.retain(|domain| Some(&domain.uuid) != uuid.as_ref());
            host.volumes.retain(|volume| !volumes.contains(volume));
        }
        Operation::DeleteNetwork { uuid, .. } => host.networks.retain(|network| network.uuid != *uuid),
        Operation::DeleteImage { volumes } => host.volumes.retain(|volume| !volumes.contains(volume)),
        Operation::DeletePool => host.pools.retain(|pool| !pool.is_own()),
        Operation::CreateMachine { .. } | Operation::StartMachine { .. } | Operation::Resize { .. } => {}
    }
}

fn new_network(cluster: &Cluster, uuid: &str) -> Network {
    let gateway = |subnet: &IpNet| {
        IpNet::new(*cluster.network.gateways.iter().find(|it| subnet.contains(*it))?, subnet.prefix_len()).ok()
    };
    let is_routed = cluster.provider.config::<Libvirt>().is_some_and(|options| options.network == Attachment::Routed);
    Network {
        name: Names::new(&cluster.name).network(),
        uuid: uuid.to_owned(),
        mark: Some(Mark { cluster: cluster.name.clone(), ..Mark::default() }),
        is_active: true,
        autostarts: true,
        forward: if is_routed { "route" } else { "nat" }.to_owned(),
        gateways: cluster.network.subnets.iter().filter_map(gateway).collect(),
        reservations: config::reservations(cluster),
        ..Network::default()
    }
}

fn add_volume(host: &mut Hypervisor, disk: &NewDisk) {
    let folder = host.pool(&disk.pool).and_then(|pool| pool.folder.clone()).unwrap_or_default();
    host.volumes.retain(|volume| (&volume.pool, &volume.name) != (&disk.pool, &disk.name));
    host.volumes.push(Volume {
        pool: disk.pool.clone(),
        name: disk.name.clone(),
        path: format!("{folder}/{}", disk.name),
        capacity: disk.size,
        backing: disk.backing.as_ref().map(|image| format!("{folder}/{}", image.volume)),
    });
}

fn on_domain(desired: &Desired, host: &mut Hypervisor, node: &NodeSpec, vm: &Vm, operation: &Operation) {
    let data_disks = vm.data_disks.keys().map(|serial| Disk { serial: Some(serial.clone()), ..Disk::default() });
    match operation {
        Operation::CreateMachine { disks, seed, .. } => {
            let cidata = seed.iter().map(|seed| (seed.pool.clone(), seed.name.clone()));
            let cidata = cidata.map(|(pool, name)| NewDisk { pool, name, size: ByteSize(0), backing: None });
            disks.iter().cloned().chain(cidata).for_each(|disk| add_volume(host, &disk));
            let domain = new_domain(desired, node, vm);
            host.domains.push(Domain { has_first_config: seed.is_some(), disks: data_disks.collect(), ..domain });
        }
        Operation::Resize { uuid, shape, .. } => {
            shape.create.iter().for_each(|disk| add_volume(host, disk));
            for volume in &mut host.volumes {
                volume.capacity =
                    shape.grow.iter().find(|(grown, _)| grown == volume).map_or(volume.capacity, |it| it.1);
            }
            if let Some(domain) = host.domains.iter_mut().find(|domain| domain.uuid == *uuid) {
                (domain.cpus, domain.memory) = (shape.cpus, shape.memory);
                domain.disks.extend(data_disks);
            }
        }
        Operation::StartMachine { .. } => {}
        _ => return,
    }
    for domain in host.domains.iter_mut().filter(|domain| domain.uuid == vm.uuid) {
        (domain.power, domain.autostarts) = (Power::Running, true);
    }
}

fn new_domain(desired: &Desired, node: &NodeSpec, vm: &Vm) -> Domain {
    let cluster = desired.cluster();
    let options = cluster.provider.config::<Libvirt>();
    Domain {
        name: vm.name.clone(),
        uuid: vm.uuid.clone(),
        mark: Some(Mark {
            cluster: cluster.name.clone(),
            address: node.address.to_string(),
            keys: ichor_spec::fingerprint(desired.secrets()),
        }),
        arch: config::Domain::machine(node.image.arch).0.to_owned(),
        uses_uefi: options.is_some_and(|options| options.uses_uefi(node)),
        cpus: vm.cpus,
        memory: vm.memory,
        macs: vec![vm.mac.to_string()],
        attachments: options.map(|options| options.attachment(&cluster.name)).into_iter().collect(),
        ..Domain::default()
    }
}

fn on_node(
    desired: &Desired,
    observed: &mut Observed,
    host: &Hypervisor,
    node: &NodeSpec,
    operation: &Operation,
    now: Time,
) {
    match operation {
        Operation::CreateMachine { seed, .. } => {
            let config = seed.as_ref().and_then(|seed| seed.config.clone());
            booted(desired, observed, node, config.map_or(Boot::Maintenance, Boot::First), now);
        }
        Operation::StartMachine { uuid, .. } | Operation::Resize { uuid, .. } => {
            let is_erased = host.domains.iter().any(|domain| domain.uuid == *uuid && !domain.has_first_config);
            let first_config = if is_erased { FirstConfig::Erased } else { FirstConfig::Present };
            booted_from_disk(desired, observed, node, first_config, now);
        }
        _ => {}
    }
}
