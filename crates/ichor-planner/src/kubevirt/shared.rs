//! What the machines stand on: the namespace, the Service and the images. Each says whether it is ready.

use ichor_spec::NodeSpec;
use ichor_spec::kubevirt::{Manifest, ServiceType};
use serde_json::Value;

use super::{Operation, Site, import_state};
use crate::decision::Decision;
use crate::subject::Subject;

pub(super) fn service_subject() -> Subject {
    Subject::Resource("the Service".to_owned())
}

pub(super) fn image_subject(name: &str) -> Subject {
    let id: String = name.rsplit('-').next().unwrap_or(name).chars().take(6).collect();
    Subject::Resource(format!("image {id}"))
}

pub(super) fn namespace(site: &Site<'_, '_>, decision: &mut Decision) -> bool {
    let survey = site.estate.survey();
    let is_there =
        survey.has_namespace != Some(false) || site.estate.find("Namespace", &site.options.namespace).is_some();
    if !is_there {
        let operation = Operation::CreateNamespace { namespace: site.objects.namespace(), place: survey.place.clone() };
        site.offer(Subject::Resource("the namespace".to_owned()), operation, decision);
    }
    is_there
}

/// It comes before any machine, since its addresses go into the control planes' certificates.
pub(super) fn service(site: &Site<'_, '_>, decision: &mut Decision) -> bool {
    if !site.options.network.is_pod() {
        return true;
    }
    let (service, live) = (site.objects.service(), site.estate.service());
    let awaited = match live {
        Some(live) if live.is_deleting() => "the old one to be deleted",
        Some(live) if holds(&live["spec"], &service["spec"]) => {
            let is_balanced = !live.items("/status/loadBalancer/ingress").is_empty();
            if is_balanced || site.options.service_type != ServiceType::LoadBalancer {
                return true;
            }
            "a load balancer to give it an address (on a host that has none, change `serviceType`)"
        }
        _ => {
            site.offer(service_subject(), Operation::ApplyService { service, is_new: live.is_none() }, decision);
            return false;
        }
    };
    decision.waits.push(site.wait(service_subject(), awaited.to_owned()));
    false
}

/// Whether `live` says all that `wanted` does. It may say more, as the API server's defaults do.
pub(crate) fn holds(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(wanted)) => wanted.iter().all(|(key, value)| holds(&live[key], value)),
        (Value::Array(live), Value::Array(wanted)) => wanted.iter().all(|it| live.iter().any(|own| holds(own, it))),
        _ => live == wanted,
    }
}

/// Several nodes may ask for one image, which is imported once.
pub(super) fn image(site: &Site<'_, '_>, node: &NodeSpec, decision: &mut Decision) -> bool {
    let (Some(image), Some(source)) = (site.objects.image(node), site.cluster.boot_source(node)) else { return false };
    let name = image.name().to_owned();
    let (subject, live) = (image_subject(&name), site.estate.own("DataVolume", &name));
    let is_decided = decision.steps.iter().any(|step| step.subject == subject)
        || decision.waits.iter().any(|wait| wait.subject == subject)
        || decision.findings.iter().any(|finding| finding.object_name() == Some(&subject.to_string()));
    let state =
        |live: &Manifest| if live.is_deleting() { Some("being deleted".to_owned()) } else { import_state(live) };
    match live.map(state) {
        Some(None) => return true,
        _ if is_decided => {}
        Some(Some(state)) => decision.waits.push(site.wait(subject, format!("the import of {name} ({state})"))),
        None => {
            let operation = Operation::ImportImage { image, source: source.to_string() };
            site.offer(subject, operation, decision);
        }
    }
    false
}

/// An image that neither the spec nor a machine names would hold its space, or retry its download, for ever.
pub(super) fn sweep_images(site: &Site<'_, '_>, decision: &mut Decision) {
    let images = site.cluster.nodes.iter().filter_map(|node| site.objects.image(node));
    let disks = site.estate.all("VirtualMachine").flat_map(|machine| machine.items("/spec/dataVolumeTemplates"));
    let cloned = disks.filter_map(|disk| disk["spec"]["source"]["pvc"]["name"].as_str()).map(str::to_owned);
    let needed: Vec<String> = images.map(|image| image.name().to_owned()).chain(cloned).collect();
    for image in
        site.estate.images().filter(|image| !image.is_deleting() && !needed.iter().any(|it| it == image.name()))
    {
        site.offer(image_subject(image.name()), Operation::Delete { object: image.clone() }, decision);
    }
}
