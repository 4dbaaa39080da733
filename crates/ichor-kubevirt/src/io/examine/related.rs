//! Which objects in a namespace belong to one cluster or VM. Faults in the others are not reported.

use std::collections::HashSet;

use serde_json::Value;

use super::Subject;
use crate::config::Manifest;

/// Kinds that describe the host or the namespace. All of their objects are kept.
const SURROUNDINGS: &str = "Node StorageClass StorageProfile ServiceCIDR KubeVirt CDI Deployment Provider \
                            CustomResourceDefinition Service NetworkPolicy NetworkAttachmentDefinition";
const DISKS: [&str; 3] = ["DataVolume", "PersistentVolumeClaim", "DataSource"];

pub(super) fn to(subject: &Subject, objects: Vec<Manifest>) -> Vec<Manifest> {
    let (surroundings, mut rest): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| SURROUNDINGS.split_whitespace().any(|kind| kind == object.kind()));
    let is_member = |object: &Manifest| match *subject {
        Subject::Cluster(name) => {
            object.label("cluster.x-k8s.io/cluster-name") == Some(name) || object["spec"]["clusterName"] == name
        }
        _ => false,
    };
    let mut kept = Vec::new();
    let mut new: Vec<Manifest> = rest.extract_if(.., |object| subject.is(object) || is_member(object)).collect();
    while !new.is_empty() {
        let mut named = HashSet::new();
        new.iter().for_each(|object| mentions(&object["spec"], &mut named));
        let uids: HashSet<&str> = new.iter().filter_map(|object| object.text("/metadata/uid")).collect();
        let follows = |object: &mut Manifest| {
            let owners = object.items("/metadata/ownerReferences").iter().filter_map(|owner| owner["uid"].as_str());
            let mut ties =
                owners.chain(object.label("kubevirt.io/created-by")).chain(object.text("/involvedObject/uid"));
            ties.any(|uid| uids.contains(uid))
                || named.contains(&(object.kind(), object.name()))
                || (DISKS.contains(&object.kind()) && named.contains(&("", object.name())))
        };
        let next = rest.extract_if(.., follows).collect();
        kept.append(&mut new);
        new = next;
    }
    kept.extend(surroundings);
    kept
}

/// The kinds and names that a spec refers to. A reference to a disk has no kind.
fn mentions<'a>(value: &'a Value, named: &mut HashSet<(&'a str, &'a str)>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| mentions(item, named)),
        Value::Object(map) => {
            named.extend(value["kind"].as_str().zip(value["name"].as_str()));
            let disks = [&value["dataVolume"]["name"], &value["pvc"]["name"], &value["claimName"]];
            named.extend(disks.into_iter().filter_map(|name| Some(("", name.as_str()?))));
            map.values().for_each(|inner| mentions(inner, named));
        }
        _ => {}
    }
}

/// The Secrets that rules read: a Cluster's own, or those that hold a VM's user data.
pub(super) fn secrets(subject: &Subject, objects: &[Manifest]) -> Vec<String> {
    let mut names = Vec::new();
    if let Subject::Cluster(name) = subject {
        names.extend(["talos", "ca", "talosconfig"].map(|suffix| format!("{name}-{suffix}")));
    }
    for object in objects {
        let volumes = [object.items("/spec/template/spec/volumes"), object.items("/spec/volumes")].concat();
        let volumes = volumes.iter().filter(|_| subject.is(object));
        let sources = volumes.flat_map(|volume| [&volume["cloudInitNoCloud"], &volume["cloudInitConfigDrive"]]);
        let references = sources.flat_map(|source| [&source["secretRef"], &source["networkDataSecretRef"]]);
        let references = references.chain([&object["spec"]["infraClusterSecretRef"]]);
        names.extend(references.filter_map(|reference| Some(reference["name"].as_str()?.to_owned())));
    }
    // No Secret can have any other name.
    names.retain(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte)));
    names.retain(|name| name.starts_with(|first: char| first.is_ascii_alphanumeric()));
    names.sort();
    names.dedup();
    names
}
