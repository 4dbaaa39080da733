//! Deleting machines, and then the network, the images and the pool.

use std::collections::BTreeSet;

use ichor_planner::provider::{DataDisks, HowTo, Work};
use ichor_planner::rules::{HOST_LACKS, LEFT_IN_PLACE};

use super::{Operation, PlanContext, Power, Volume, shared};
use crate::config::{Names, WholeImage};

/// The volumes of a pool that is not active cannot be seen, and would be left behind.
pub(super) fn activate_pool(cx: &PlanContext<'_>, work: &mut Work) {
    let Some(pool) = cx.host.pool(cx.options.pool_name()).filter(|pool| !pool.is_active) else { return };
    if pool.is_own() {
        work.offer(shared::pool_subject(), Operation::StartPool { xml: None, is_active: false });
    } else if cx.options.pool.is_some() {
        let finding = HOST_LACKS.finding(format!("the storage pool {} is not active", pool.name));
        work.findings.push(finding.help("start it with `virsh pool-start`"));
    }
}

pub(super) fn delete_machine(cx: &PlanContext<'_>, name: &str, data_disks: DataDisks) -> HowTo {
    let disposable = [cx.names.system_disk(name), cx.names.cidata(name)];
    let log = cx.names.serial_log(name);
    let mut volumes = Vec::new();
    let mut keeps_data_disks = false;
    for volume in cx.host.volumes.iter().filter(|volume| cx.names.domain_of(&volume.name) == Some(name)) {
        if data_disks == DataDisks::Delete || disposable.contains(&volume.name) {
            volumes.push(volume.clone());
        } else if volume.name != log {
            keeps_data_disks = true;
        }
    }
    let domain = cx.domain_named(name);
    if domain.is_none() && volumes.is_empty() {
        return HowTo::Done;
    }
    let uuid = domain.map(|domain| domain.uuid.clone());
    let is_active = domain.is_some_and(|domain| domain.power != Power::Off);
    HowTo::Do(Operation::DeleteMachine { uuid, is_active, volumes, log, keeps_data_disks }.into())
}

pub(super) fn delete_shared(cx: &PlanContext<'_>, work: &mut Work) {
    delete_network(cx, work);
    delete_images(cx, work);
    if let Some(pool) = cx.host.pools.iter().find(|pool| pool.is_own() && pool.is_active)
        && cx.host.volumes.iter().all(|volume| volume.pool != pool.name)
    {
        work.offer(shared::pool_subject(), Operation::DeletePool);
    }
}

fn delete_network(cx: &PlanContext<'_>, work: &mut Work) {
    let Some(network) = cx.host.network_of(&cx.cluster.name) else { return };
    let is_plugged_in = |name: &String| *name == network.name || (network.is_active && *name == network.bridge);
    match cx.host.domains.iter().find(|domain| domain.attachments.iter().any(is_plugged_in)) {
        Some(guest) => work.findings.push(
            LEFT_IN_PLACE
                .finding(format!(
                    "the network {} is kept, because the VM {} is attached to it",
                    network.name, guest.name
                ))
                .help("detach that VM, and run `ichor down` again"),
        ),
        None => {
            let operation = Operation::DeleteNetwork { uuid: network.uuid.clone(), is_active: network.is_active };
            work.offer(shared::network_subject(), operation);
        }
    }
}

fn delete_images(cx: &PlanContext<'_>, work: &mut Work) {
    let (host, pool) = (cx.host, cx.options.pool_name());
    let sources = cx.cluster.nodes.iter().filter_map(|node| cx.cluster.boot_source(node));
    let named: BTreeSet<String> = sources.map(|source| Names::image(&source)).collect();
    let in_pool = || host.volumes.iter().filter(|volume| volume.pool == pool);
    for image in in_pool().filter(|volume| Names::is_image(&volume.name)) {
        let is_used = host.volumes.iter().any(|volume| volume.backing.as_ref() == Some(&image.path))
            || host.domains.iter().flat_map(|domain| &domain.disks).any(|disk| disk.path == image.path);
        let is_marker =
            |it: &&Volume| WholeImage::from_marker(&it.name).is_some_and(|whole| whole.volume == image.name);
        let mut volumes: Vec<Volume> = in_pool().filter(is_marker).cloned().collect();
        // An incomplete image that this spec does not use may be another cluster's upload in progress.
        if !is_used && (!volumes.is_empty() || named.contains(&image.name)) {
            volumes.push(image.clone());
            work.offer(shared::image_subject(&image.name), Operation::DeleteImage { volumes });
        }
    }
}
