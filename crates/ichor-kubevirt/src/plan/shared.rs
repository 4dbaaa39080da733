//! The resources that the VMs share: the namespace, the Service and the images.

use ichor_planner::Subject;
use ichor_planner::provider::Work;
use ichor_spec::NodeSpec;
use serde_json::Value;

use super::{Operation, PlanContext, import_state};
use crate::config::ServiceType;

pub(super) fn service_subject() -> Subject {
    Subject::Resource("the Service".to_owned())
}

pub(super) fn image_subject(name: &str) -> Subject {
    let id: String = name.rsplit('-').next().unwrap_or(name).chars().take(6).collect();
    Subject::Resource(format!("image {id}"))
}

pub(super) fn prepare(cx: &PlanContext<'_>, work: &mut Work) {
    if !has_namespace(cx) {
        let place = cx.inventory.host_info().place.clone();
        let operation = Operation::CreateNamespace { namespace: cx.objects.namespace(), place };
        work.offer(Subject::Resource("the namespace".to_owned()), operation);
    } else if cx.options.network.is_pod() {
        service(cx, work);
    }
}

pub(super) fn is_prepared(cx: &PlanContext<'_>) -> bool {
    let mut work = Work::default();
    prepare(cx, &mut work);
    work.is_empty()
}

pub(super) fn has_namespace(cx: &PlanContext<'_>) -> bool {
    cx.inventory.host_info().has_namespace != Some(false)
        || cx.inventory.find("Namespace", &cx.options.namespace).is_some()
}

/// The Service comes before any machine, since its addresses go into the control planes' certificates.
fn service(cx: &PlanContext<'_>, work: &mut Work) {
    let service = cx.objects.service();
    let Some(live) = cx.inventory.service() else {
        return work.offer(service_subject(), Operation::ApplyService { service, is_new: true });
    };
    let needs_balancer = cx.options.service_type == ServiceType::LoadBalancer;
    if live.is_deleting() {
        work.wait(service_subject(), "the old one to be deleted");
    } else if !holds(&live["spec"], &service["spec"]) {
        work.offer(service_subject(), Operation::ApplyService { service, is_new: false });
    } else if needs_balancer && live.items("/status/loadBalancer/ingress").is_empty() {
        let what = "a load balancer to give it an address (on a host that has none, change `serviceType`)";
        work.wait(service_subject(), what);
    }
}

/// Whether `live` has every field of `wanted`. It may have more, such as the API server's defaults.
pub fn holds(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(wanted)) => wanted.iter().all(|(key, value)| holds(&live[key], value)),
        (Value::Array(live), Value::Array(wanted)) => wanted.iter().all(|it| live.iter().any(|own| holds(own, it))),
        _ => live == wanted,
    }
}

/// Whether the node's image is ready. If not, the step or the wait for it is added to `work`.
pub(super) fn image(cx: &PlanContext<'_>, node: &NodeSpec, work: &mut Work) -> bool {
    let (Some(image), Some(source)) = (cx.objects.image(node), cx.cluster.boot_source(node)) else { return false };
    let name = image.name().to_owned();
    let subject = image_subject(&name);
    let Some(live) = cx.inventory.own("DataVolume", &name) else {
        work.offer(subject, Operation::ImportImage { image, source: source.to_string() });
        return false;
    };
    let state = if live.is_deleting() { Some("being deleted".to_owned()) } else { import_state(live) };
    let Some(state) = state else { return true };
    work.wait(subject, format!("the import of {name} ({state})"));
    false
}

/// An image that neither the spec nor a machine uses would take up space, or retry its download, forever.
pub(super) fn sweep_images(cx: &PlanContext<'_>, work: &mut Work) {
    let images = cx.cluster.nodes.iter().filter_map(|node| cx.objects.image(node));
    let disks = cx.inventory.all("VirtualMachine").flat_map(|machine| machine.items("/spec/dataVolumeTemplates"));
    let cloned = disks.filter_map(|disk| disk["spec"]["source"]["pvc"]["name"].as_str()).map(str::to_owned);
    let needed: Vec<String> = images.map(|image| image.name().to_owned()).chain(cloned).collect();
    for image in
        cx.inventory.images().filter(|image| !image.is_deleting() && !needed.iter().any(|it| it == image.name()))
    {
        work.offer(image_subject(image.name()), Operation::Delete { object: image.clone() });
    }
}
