//! The rules that check the model. Each module covers one part of it.

mod admission;
mod boot;
mod bootstrap;
mod capi;
mod data_volumes;
mod delivery;
mod interfaces;
mod members;
mod network;
mod references;
mod scripts;
mod services;
mod storage;
mod subnets;

use ichor_yaml::Rule;

pub(super) use self::boot::INSTALL_DISK_ABSENT;
pub(super) use self::capi::{EMPTY_NAMESPACE, TEMPLATE_NAMESPACE};
use super::field::Field;
use super::model::Model;
use super::report::Found;

pub(super) fn rules() -> impl Iterator<Item = &'static Rule> {
    let lists = [
        admission::RULES,
        boot::RULES,
        bootstrap::RULES,
        capi::RULES,
        data_volumes::RULES,
        delivery::RULES,
        interfaces::RULES,
        members::RULES,
        network::RULES,
        references::RULES,
        scripts::RULES,
        services::RULES,
        storage::RULES,
        subnets::RULES,
    ];
    lists.into_iter().flatten().copied()
}

pub(super) fn all(model: &Model, found: &mut Found) {
    references::check(model, found);
    capi::check(model, found);
    bootstrap::check(model, found);
    data_volumes::check(model, found);
    for machine in &model.machines {
        machine.introduce(found);
        // A VM that runs has been admitted, perhaps by a KubeVirt that allows more than these rules know.
        if machine.object.get("status.ready").bool() != Some(true) {
            admission::check(machine, found);
            interfaces::check(model, machine, found);
        }
        storage::check(model, machine, found);
        if machine.is_talos {
            delivery::check(model.objects, machine, found);
            boot::check(model, machine, found);
        }
    }
    storage::shared_disks(model, found);
    let host_ranges = subnets::host_ranges(model.objects);
    for cluster in model.clusters() {
        let peers = network::Peers::of(model, &cluster);
        for machine in &cluster {
            machine.introduce(found);
            network::check(machine, &peers, found);
            subnets::check(model, machine, &host_ranges, found);
        }
    }
    services::check(model, found);
    members::check(model, found);
    scripts::check(model, found);
}

/// The fields that repeat the value of an earlier field.
fn repeats<'a>(fields: impl IntoIterator<Item = Field<'a>>) -> Vec<Field<'a>> {
    let mut seen = std::collections::HashSet::new();
    fields.into_iter().filter(|field| field.known().is_some_and(|text| !seen.insert(text))).collect()
}

/// Whether the field may be this number. A template's variable that has no value yet may be any number.
fn may_be(field: &Field, number: u16) -> bool {
    field.is_unknown() || field.int() == Some(number.into())
}

fn is_dns_label(text: &str) -> bool {
    let inner = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    inner && text.len() <= 63 && !text.starts_with('-') && !text.ends_with('-')
}
