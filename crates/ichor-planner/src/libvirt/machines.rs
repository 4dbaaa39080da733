//! Making and starting machines, all at once.

use std::sync::Arc;

use ichor_spec::Delivery;
use ichor_spec::libvirt::{self, Accelerator, WholeImage};

use super::{Domain, NewDisk, Operation, Power, Seed, Site, down, resize, shared};
use crate::decision::Decision;
use crate::locate::Found;
use crate::observed::Identity;
use crate::situation::Node;
use crate::subject::Subject;
use crate::up::{clears_way, kube_node, may_create};
use crate::wait::{Awaited, Blocker};

pub(super) fn decide(site: &Site<'_, '_>, was_founded: bool, decision: &mut Decision) {
    let situation = site.situation;
    let folder = shared::pool(site, decision);
    let has_network = shared::network(site, decision);
    // A first config is erased only once its node has joined, so this holds even while every machine is off.
    let has_joined = |node: &Node<'_>| {
        node.spec.delivery() == Delivery::AtCreation && site.domain(node.spec).is_some_and(|it| !it.has_first_config)
    };
    let was_founded = was_founded || situation.nodes.iter().any(has_joined);
    for node in situation.selected().filter(|node| !matches!(node.found, Found::Busy(_))) {
        let Some(wanted) = libvirt::Domain::of(site.cluster, node.spec) else { continue };
        if situation.replaces_machine(node) {
            let delete = down::replacement(site, &wanted.vm.name);
            if clears_way(situation, node, delete.map(crate::Operation::Libvirt), decision) {
                continue;
            }
        }
        let domain = site.domain(node.spec);
        let has_disk = site.host.volume(&site.names.system_disk(&wanted.vm.name)).is_some();
        let needs_image = domain.is_none() && (!has_disk || wanted.source.is_iso);
        let image = folder.filter(|_| needs_image).and_then(|_| shared::image(site, &wanted.source, decision));
        let lacking = match (domain, folder) {
            (Some(domain), _) if domain.power == Power::Running => {
                running(site, node, domain, decision);
                continue;
            }
            (_, None) => "the pool",
            _ if !has_network => "the network",
            _ if needs_image && image.is_none() => "the image",
            (Some(domain), _) => {
                let start = Operation::StartMachine { uuid: domain.uuid.clone(), power: domain.power };
                let resized = resize::operation(site, node, domain).filter(|_| domain.power == Power::Off);
                site.offer(node.subject(), resized.unwrap_or(start), decision);
                continue;
            }
            (None, Some(folder)) => {
                let step = create(site, &wanted, folder, image).step(node.subject());
                let is_blank = !has_disk && node.spec.delivery() == Delivery::AtCreation;
                match may_create(situation, node, was_founded && is_blank) {
                    Err(refusal) => decision.object(refusal),
                    Ok(Some(wait)) => decision.waits.push(wait.holding(step)),
                    Ok(None) => {
                        // So that a later run is as patient with its first boot as this one.
                        let identity = Identity::new(&wanted.vm.uuid, [wanted.vm.mac]);
                        decision.record.machines.insert(node.spec.name.to_string(), identity);
                        crate::retry::offer(situation, step, decision);
                    }
                }
                continue;
            }
        };
        decision.waits.push(situation.wait(Some(node), Awaited::Turn(Blocker::Resource(lacking))).behind_others());
    }
}

fn create(site: &Site<'_, '_>, wanted: &libvirt::Domain<'_>, folder: &str, image: Option<WholeImage>) -> Operation {
    let (node, vm, pool) = (wanted.node, wanted.vm, site.options.pool_name());
    let disk = |name, size, backing| NewDisk { pool: pool.to_owned(), name, size, backing };
    let system = disk(site.names.system_disk(&vm.name), vm.disk, image.filter(|_| !wanted.source.is_iso));
    let data = vm.data_disks.iter().map(|(serial, size)| disk(site.names.data_disk(&vm.name, serial), *size, None));
    let running = site.situation.control_planes().find_map(Node::member).map(|member| &*member.config);
    let seed = (node.delivery() == Delivery::AtCreation).then(|| {
        let name = site.names.cidata(&vm.name);
        Seed {
            pool: pool.to_owned(),
            existing: site.host.volume(&name).filter(|volume| volume.pool == pool).map(|volume| volume.capacity),
            name,
            hostname: node.name.to_string(),
            config: Some(Arc::new(crate::assess::first_config(site.situation.desired, node, running))),
        }
    });
    let accelerator = site.host.accelerators.get(&node.image.arch).copied().unwrap_or(Accelerator::Emulation);
    Operation::CreateMachine {
        uuid: vm.uuid.clone(),
        xml: wanted.xml(folder, accelerator, site.situation.desired.secrets()),
        // A disk that is there may hold a node's data.
        disks: [system].into_iter().chain(data).filter(|disk| site.host.volume(&disk.name).is_none()).collect(),
        seed,
        summary: format!("{}, cpus {}, memory {}, disk {}", node.address, vm.cpus, vm.memory, vm.disk),
    }
}

fn running(site: &Site<'_, '_>, node: &Node<'_>, domain: &Domain, decision: &mut Decision) {
    if !domain.autostarts {
        let start = Operation::StartMachine { uuid: domain.uuid.clone(), power: domain.power };
        site.offer(node.subject(), start, decision);
    }
    // After a reset, Talos reads cidata again, and would rejoin with the config of the day it was made.
    let has_joined = node.member().is_some_and(|member| {
        member.runtime_up
            && (member.has_kubelet_certificate == Some(true) || kube_node(site.situation, member).is_some())
    });
    let volume = site.host.volume(&site.names.cidata(&domain.name));
    if let Some(volume) = volume.filter(|_| domain.has_first_config && has_joined) {
        let seed = Seed {
            pool: volume.pool.clone(),
            name: volume.name.clone(),
            existing: Some(volume.capacity),
            hostname: node.spec.name.to_string(),
            config: None,
        };
        site.offer(seed_subject(node), Operation::RetireSeed { uuid: domain.uuid.clone(), seed }, decision);
    }
}

/// Apart from the node's own, whose steps go on meanwhile.
pub(super) fn seed_subject(node: &Node<'_>) -> Subject {
    Subject::Resource(format!("{} cidata", node.spec.name))
}
