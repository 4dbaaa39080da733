//! Deleting all that bears the cluster's mark, whatever the spec says today. No node is asked anything.

use std::collections::BTreeSet;

use ichor_spec::libvirt::{Names, WholeImage};

use super::{Operation, Power, Site, Volume, preflight, shared};
use crate::decision::Decision;
use crate::host_rules::{HOST_LACKS, LEFT_IN_PLACE};
use crate::record::Record;
use crate::subject::Subject;

pub(super) fn decide(site: &Site<'_, '_>, decision: &mut Decision) {
    if let Some(finding) = preflight::other_secrets(site) {
        return decision.object(finding);
    }
    // The volumes of a pool that is not active cannot be seen, and would be left behind.
    match site.host.pool(site.options.pool_name()).filter(|pool| !pool.is_active) {
        Some(pool) if pool.is_own() => {
            return site.offer(shared::pool_subject(), Operation::StartPool { xml: None, is_active: false }, decision);
        }
        Some(pool) if site.options.pool.is_some() => {
            let finding = HOST_LACKS.finding(format!("the storage pool {} is not active", pool.name));
            return decision.object(finding.help("start it with `virsh pool-start`"));
        }
        _ => {}
    }
    let machines = machines(site);
    for machine in &machines {
        delete_machine(site, machine, decision);
    }
    if !machines.is_empty() {
        return;
    }
    decision.record = Record::default();
    delete_network(site, decision);
    delete_images(site, decision);
    if let Some(pool) = site.host.pools.iter().find(|pool| pool.is_own() && pool.is_active)
        && site.host.volumes.iter().all(|volume| volume.pool != pool.name)
    {
        site.offer(shared::pool_subject(), Operation::DeletePool, decision);
    }
}

/// The names of the cluster's machines, and of those of which only disks are left.
pub(super) fn machines<'a>(site: &Site<'_, 'a>) -> BTreeSet<&'a str> {
    let name = &site.cluster.name;
    let of_volumes = site.host.volumes_of(name).filter_map(|volume| site.names.domain_of(&volume.name));
    site.host.domains_of(name).map(|it| it.name.as_str()).chain(of_volumes).collect()
}

pub(super) fn deletion(site: &Site<'_, '_>, name: &str) -> Operation {
    deletion_of(site, name, volumes_of(site, name), false)
}

/// Deletes all of a machine but its data disks. `None` if nothing else is left of it.
pub(super) fn replacement(site: &Site<'_, '_>, name: &str) -> Option<Operation> {
    let has_domain = site.host.domains_of(&site.cluster.name).any(|domain| domain.name == name);
    let disposable = [site.names.system_disk(name), site.names.cidata(name)];
    let (deleted, kept): (Vec<Volume>, Vec<Volume>) =
        volumes_of(site, name).into_iter().partition(|volume| disposable.contains(&volume.name));
    let keeps_data_disks = kept.iter().any(|volume| volume.name != site.names.serial_log(name));
    (has_domain || !deleted.is_empty()).then(|| deletion_of(site, name, deleted, keeps_data_disks))
}

fn volumes_of(site: &Site<'_, '_>, name: &str) -> Vec<Volume> {
    site.host.volumes.iter().filter(|volume| site.names.domain_of(&volume.name) == Some(name)).cloned().collect()
}

fn deletion_of(site: &Site<'_, '_>, name: &str, volumes: Vec<Volume>, keeps_data_disks: bool) -> Operation {
    let domain = site.host.domains_of(&site.cluster.name).find(|domain| domain.name == name);
    Operation::DeleteMachine {
        uuid: domain.map(|domain| domain.uuid.clone()),
        is_active: domain.is_some_and(|domain| domain.power != Power::Off),
        volumes,
        log: site.names.serial_log(name),
        keeps_data_disks,
    }
}

fn delete_machine(site: &Site<'_, '_>, name: &str, decision: &mut Decision) {
    let node = site.cluster.nodes.iter().find(|node| node.vm.as_ref().is_some_and(|vm| vm.name == name));
    let operation = deletion(site, name);
    let subject = node.map_or_else(|| Subject::Resource(format!("VM {name}")), |node| Subject::Node(node.name.clone()));
    site.offer(subject, operation, decision);
}

fn delete_network(site: &Site<'_, '_>, decision: &mut Decision) {
    let Some(network) = site.host.network_of(&site.cluster.name) else { return };
    let is_plugged_in = |name: &String| *name == network.name || (network.is_active && *name == network.bridge);
    match site.host.domains.iter().find(|domain| domain.attachments.iter().any(is_plugged_in)) {
        Some(guest) => decision.findings.push(
            LEFT_IN_PLACE
                .finding(format!(
                    "the network {} is kept, since the VM {} is plugged into it",
                    network.name, guest.name
                ))
                .help("unplug that VM, and run `ichor down` again"),
        ),
        None => {
            let operation = Operation::DeleteNetwork { uuid: network.uuid.clone(), is_active: network.is_active };
            site.offer(shared::network_subject(), operation, decision);
        }
    }
}

fn delete_images(site: &Site<'_, '_>, decision: &mut Decision) {
    let (host, pool) = (site.host, site.options.pool_name());
    let sources = site.cluster.nodes.iter().filter_map(|node| site.cluster.boot_source(node));
    let named: BTreeSet<String> = sources.map(|source| Names::image(&source)).collect();
    let in_pool = || host.volumes.iter().filter(|volume| volume.pool == pool);
    for image in in_pool().filter(|volume| Names::is_image(&volume.name)) {
        let is_used = host.volumes.iter().any(|volume| volume.backing.as_ref() == Some(&image.path))
            || host.domains.iter().flat_map(|domain| &domain.disks).any(|disk| disk.path == image.path);
        let is_marker =
            |it: &&Volume| WholeImage::from_marker(&it.name).is_some_and(|whole| whole.volume == image.name);
        let mut volumes: Vec<Volume> = in_pool().filter(is_marker).cloned().collect();
        // One that is not whole, and that this spec does not name, may be another cluster's upload.
        if !is_used && (!volumes.is_empty() || named.contains(&image.name)) {
            volumes.push(image.clone());
            site.offer(shared::image_subject(&image.name), Operation::DeleteImage { volumes }, decision);
        }
    }
}
