//! Deleting machines, and then the images and the Service.

use ichor_planner::provider::{DataDisks, HowTo, Work};

use super::{Operation, PlanContext, shared};
use crate::config::{Manifest, Names};

/// Deletes one machine with its disks and its Secret, and then waits until they are all gone.
pub(super) fn delete_machine(cx: &PlanContext<'_>, name: &str, data_disks: DataDisks) -> HowTo {
    let all = cx.inventory.parts_of(name);
    let mut parts = Vec::new();
    let mut kept_disks = Vec::new();
    for &part in &all {
        // A claim is deleted along with its DataVolume.
        if part.is_deleting() || part.kind() == "PersistentVolumeClaim" {
            continue;
        }
        let is_data_disk = part.kind() == "DataVolume" && part.name() != Names::disk(name, None);
        if is_data_disk && data_disks == DataDisks::Keep {
            kept_disks.push(part.name().to_owned());
        } else {
            parts.push(part.clone());
        }
    }
    if !parts.is_empty() {
        return HowTo::Do(Operation::DeleteMachine { parts, kept_disks }.into());
    }
    match all.into_iter().find(|part| !kept_disks.iter().any(|kept| kept == part.name())) {
        Some(part) => HowTo::Wait(going(part)),
        None => HowTo::Done,
    }
}

pub(super) fn delete_shared(cx: &PlanContext<'_>, work: &mut Work) {
    let images = cx.inventory.images().map(|image| (shared::image_subject(image.name()), image));
    let service = cx.inventory.service().map(|service| (shared::service_subject(), service));
    for (subject, object) in images.chain(service) {
        if object.is_deleting() {
            // An image waits for its claim, whose finalizers say why it stays.
            let claim = cx.inventory.find("PersistentVolumeClaim", object.name()).filter(|claim| claim.is_deleting());
            work.wait(subject, going(claim.unwrap_or(object)));
        } else {
            work.offer(subject, Operation::Delete { object: object.clone() });
        }
    }
}

fn going(object: &Manifest) -> String {
    let finalizers: Vec<&str> = object.items("/metadata/finalizers").iter().filter_map(|it| it.as_str()).collect();
    match finalizers.is_empty() {
        true => format!("the {object} to be deleted"),
        false => format!("the {object} to be deleted (held by {})", finalizers.join(", ")),
    }
}
