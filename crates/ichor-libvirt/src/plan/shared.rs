//! The resources that the VMs share: the pool, the network and the images.

use ichor_planner::Subject;
use ichor_planner::provider::Work;
use ichor_spec::Source;

use super::{Operation, PlanContext};
use crate::config::{self, Names, Reservation, WholeImage};

pub(super) fn pool_subject() -> Subject {
    Subject::Resource("the pool".to_owned())
}

pub(super) fn network_subject() -> Subject {
    Subject::Resource("the network".to_owned())
}

pub(super) fn image_subject(volume: &str) -> Subject {
    let id: String = volume.rsplit('-').next().unwrap_or(volume).chars().take(6).collect();
    Subject::Resource(format!("image {id}"))
}

pub(super) fn pool_operation(cx: &PlanContext<'_>) -> Option<Operation> {
    match cx.host.pool(cx.options.pool_name()) {
        Some(pool) if cx.options.pool.is_some() || (pool.is_active && pool.autostarts) => None,
        Some(pool) => Some(Operation::StartPool { xml: None, is_active: pool.is_active }),
        None => Some(Operation::StartPool { xml: Some(config::own_pool_xml()), is_active: false }),
    }
}

/// The pool's folder, once the pool is ready.
pub(super) fn pool_folder<'a>(cx: &PlanContext<'a>) -> Option<&'a str> {
    if pool_operation(cx).is_some() {
        return None;
    }
    cx.host.pool(cx.options.pool_name())?.folder.as_deref()
}

/// `None` once the network is ready.
pub(super) fn network_operation(cx: &PlanContext<'_>) -> Option<Operation> {
    if !cx.options.network.is_own() {
        return None;
    }
    let operation = match cx.host.network_of(&cx.cluster.name) {
        None => {
            let subnets: Vec<String> = cx.cluster.network.subnets.iter().map(ToString::to_string).collect();
            let xml = config::network_xml(cx.cluster).unwrap_or_default();
            Operation::CreateNetwork { xml, uuid: cx.names.network_uuid(), subnets: subnets.join(", ") }
        }
        Some(own) if !own.is_active || !own.autostarts => {
            Operation::StartNetwork { uuid: own.uuid.clone(), is_active: own.is_active }
        }
        Some(own) => {
            let mut add = config::reservations(cx.cluster);
            add.retain(|wanted| !own.reservations.contains(wanted));
            if add.is_empty() {
                return None;
            }
            let is_in_the_way = |old: &&Reservation| {
                let has_name = |new: &Reservation| !new.hostname.is_empty() && new.hostname == old.hostname;
                add.iter().any(|new| new.mac == old.mac || new.address == old.address || has_name(new))
            };
            let remove = own.reservations.iter().filter(is_in_the_way).cloned().collect();
            Operation::Reserve { network: own.uuid.clone(), remove, add }
        }
    };
    Some(operation)
}

/// The image, once it is in the pool.
pub(super) fn image(cx: &PlanContext<'_>, source: &Source, work: &mut Work) -> Option<WholeImage> {
    let (pool, volume) = (cx.options.pool_name(), Names::image(source));
    let subject = image_subject(&volume);
    let whole = cx.host.whole_image(pool, &volume);
    if whole.is_none() {
        work.offer(subject, Operation::LoadImage { pool: pool.to_owned(), source: source.clone() });
    }
    whole
}
