//! Finding the PersistentVolumes whose data is on the nodes' own disks.

use std::collections::{BTreeMap, BTreeSet};

use ichor_planner::LocalVolume;
use k8s_openapi::api::core::v1::{
    Node, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume, PersistentVolumeSpec, Pod,
};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use crate::kube_api::ask;

/// The field by which a selector names a Node.
const NAME_FIELD: &str = "metadata.name";

pub(crate) async fn list(client: &Client) -> Result<Vec<LocalVolume>, String> {
    let everything = ListParams::default();
    let volumes = ask(Api::<PersistentVolume>::all(client.clone()).list(&everything)).await?.items;
    if volumes.is_empty() {
        return Ok(Vec::new());
    }
    let nodes = ask(Api::<Node>::all(client.clone()).list(&everything)).await?.items;
    let mut pods = Vec::new();
    if needs_pods(&volumes, &nodes) {
        pods = ask(Api::<Pod>::all(client.clone()).list(&everything)).await?.items;
    }
    Ok(find_local(&volumes, &nodes, &pods))
}

/// Whether any hostPath or local volume could be on several nodes. Only its pods then show where the data is.
pub(crate) fn needs_pods(volumes: &[PersistentVolume], nodes: &[Node]) -> bool {
    let mut specs = volumes.iter().filter_map(spec_if_used);
    specs.any(|spec| path_on_node(spec).is_some() && possible_nodes(spec, nodes).len() > 1)
}

pub(crate) fn find_local(volumes: &[PersistentVolume], nodes: &[Node], pods: &[Pod]) -> Vec<LocalVolume> {
    let users = nodes_by_claim(pods);
    let mut found = Vec::new();
    for volume in volumes {
        let Some(spec) = spec_if_used(volume) else { continue };
        let path = path_on_node(spec);
        // A CSI volume that is tied to a zone or a hypervisor outlives the nodes there.
        if path.is_none() && !terms(spec).iter().flat_map(requirements).any(|it| names_nodes(it, nodes)) {
            continue;
        }
        let claim = claim_of(spec);
        let possible = possible_nodes(spec, nodes);
        let places = match users.get(&claim) {
            // Such a folder is not replicated: each node that a pod uses it on has data of its own.
            Some(used_on) if path.is_some() && possible.len() > 1 => {
                used_on.iter().map(|node| vec![node.clone()]).collect()
            }
            // With no pod to go by, any of these nodes may hold the only copy.
            None if path.is_some() => possible.into_iter().map(|node| vec![node]).collect(),
            _ => vec![possible],
        };
        for nodes in places.into_iter().filter(|nodes: &Vec<String>| !nodes.is_empty()) {
            found.push(LocalVolume { name: volume.name_any(), claim: claim.clone(), path: path.cloned(), nodes });
        }
    }
    found
}

/// A volume holds data once it is claimed. After its release, the data matters only under the `Retain` policy.
fn spec_if_used(volume: &PersistentVolume) -> Option<&PersistentVolumeSpec> {
    let spec = volume.spec.as_ref()?;
    let is_retained = spec.persistent_volume_reclaim_policy.as_deref() == Some("Retain");
    let is_used = match volume.status.as_ref().and_then(|status| status.phase.as_deref()) {
        Some("Bound") => true,
        Some("Released" | "Failed") => is_retained,
        _ => spec.claim_ref.is_some(),
    };
    is_used.then_some(spec)
}

fn claim_of(spec: &PersistentVolumeSpec) -> String {
    let claim = spec.claim_ref.clone().unwrap_or_default();
    format!("{}/{}", claim.namespace.unwrap_or_default(), claim.name.unwrap_or_default())
}

fn path_on_node(spec: &PersistentVolumeSpec) -> Option<&String> {
    let local = spec.local.as_ref().map(|local| &local.path);
    local.or(spec.host_path.as_ref().map(|host_path| &host_path.path))
}

fn terms(spec: &PersistentVolumeSpec) -> &[NodeSelectorTerm] {
    match spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref()) {
        Some(required) => &required.node_selector_terms,
        None => &[],
    }
}

fn requirements(term: &NodeSelectorTerm) -> impl Iterator<Item = &NodeSelectorRequirement> {
    term.match_expressions.iter().chain(&term.match_fields).flatten()
}

/// Whether it selects individual nodes. Each CSI driver has its own label for that, such as `openebs.io/nodeid`.
fn names_nodes(requirement: &NodeSelectorRequirement, nodes: &[Node]) -> bool {
    if requirement.operator != "In" {
        return false;
    }
    let label = requirement.key.rsplit('/').next().unwrap_or_default().to_lowercase();
    match label.as_str() {
        NAME_FIELD | "hostname" | "node" | "nodename" | "nodeid" => true,
        "zone" | "region" => false,
        _ => {
            let mut values = requirement.values.iter().flatten();
            values.any(|value| nodes.iter().any(|node| node.metadata.name.as_ref() == Some(value)))
        }
    }
}

/// The Nodes on which the volume can be used. If they were all deleted, the names in its node affinity.
fn possible_nodes(spec: &PersistentVolumeSpec, nodes: &[Node]) -> Vec<String> {
    let terms = terms(spec);
    let mut names = Vec::new();
    for node in nodes {
        if terms.is_empty() || terms.iter().any(|term| requirements(term).all(|it| is_met(it, node))) {
            names.push(node.name_any());
        }
    }
    if names.is_empty() {
        for requirement in terms.iter().flat_map(requirements).filter(|it| names_nodes(it, nodes)) {
            names.extend(requirement.values.iter().flatten().cloned());
        }
    }
    names
}

fn is_met(requirement: &NodeSelectorRequirement, node: &Node) -> bool {
    let value = match requirement.key.as_str() {
        NAME_FIELD => node.metadata.name.as_ref(),
        label => node.labels().get(label),
    };
    let listed = requirement.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = || number(value).zip(number(listed.first()));
    match requirement.operator.as_str() {
        "In" => value.is_some_and(|value| listed.contains(value)),
        "NotIn" => !value.is_some_and(|value| listed.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, limit)| value > limit),
        "Lt" => numbers().is_some_and(|(value, limit)| value < limit),
        _ => false,
    }
}

/// For each claim, as `namespace/name`, the nodes that have a pod which uses it.
fn nodes_by_claim(pods: &[Pod]) -> BTreeMap<String, BTreeSet<String>> {
    let mut users: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for pod in pods {
        let Some(spec) = &pod.spec else { continue };
        let Some(node) = spec.node_name.as_ref().filter(|name| !name.is_empty()) else { continue };
        for claim in spec.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.as_ref()) {
            let claim = format!("{}/{}", pod.namespace().unwrap_or_default(), claim.claim_name);
            users.entry(claim).or_default().insert(node.clone());
        }
    }
    users
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The places of one volume, among the nodes a.example.net and b. Its claim is used on the nodes in `pods`.
    fn places(mut spec: Value, phase: &str, pods: &[&str]) -> Vec<String> {
        let node = |name: &str, host: &str| {
            let labels = json!({
                "kubernetes.io/hostname": host, "openebs.io/nodeid": format!("id-{host}"), "example.net/machine": name,
                "topology.kubernetes.io/zone": host, "disk": "fast",
            });
            serde_json::from_value(json!({"metadata": {"name": name, "labels": labels}})).unwrap()
        };
        let pod = |node: &&str| {
            let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "db"}}]);
            let spec = json!({"nodeName": node, "containers": [], "volumes": volumes});
            serde_json::from_value(json!({"metadata": {"namespace": "shop"}, "spec": spec})).unwrap()
        };
        if phase != "Available" {
            spec["claimRef"] = json!({"namespace": "shop", "name": "db"});
        }
        let volume = json!({"metadata": {"name": "pv"}, "spec": spec, "status": {"phase": phase}});
        let volumes = [serde_json::from_value(volume).unwrap()];
        let nodes = [node("a.example.net", "a"), node("b", "b")];
        let pods: Vec<Pod> = pods.iter().map(pod).filter(|_| needs_pods(&volumes, &nodes)).collect();
        find_local(&volumes, &nodes, &pods).iter().map(|volume| volume.nodes.join("+")).collect()
    }

    fn pinned(mut source: Value, key: &str, values: &[&str]) -> Value {
        let list = if key == NAME_FIELD { "matchFields" } else { "matchExpressions" };
        let term = json!({list: [{"key": key, "operator": "In", "values": values}]});
        source["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [term]}});
        source
    }

    #[test]
    fn a_volume_is_on_the_nodes_that_it_is_tied_to() {
        let local = || json!({"local": {"path": "/var/db"}});
        let host_path = || json!({"hostPath": {"path": "/var/db"}});
        let csi = || json!({"csi": {"driver": "d", "volumeHandle": "h"}});
        let hostname = "kubernetes.io/hostname";
        let table: [(Value, &[&str], &[&str]); 14] = [
            (pinned(local(), hostname, &["a"]), &[], &["a.example.net"]),
            (pinned(host_path(), NAME_FIELD, &["b"]), &[], &["b"]),
            (pinned(local(), "topology.kubernetes.io/zone", &["b"]), &[], &["b"]),
            (pinned(local(), hostname, &["deleted"]), &[], &["deleted"]),
            (pinned(local(), "disk", &["fast"]), &["b"], &["b"]),
            (host_path(), &["a.example.net", "b"], &["a.example.net", "b"]),
            (host_path(), &[], &["a.example.net", "b"]),
            (pinned(csi(), "openebs.io/nodeid", &["id-b"]), &[], &["b"]),
            (pinned(csi(), "example.net/machine", &["b"]), &[], &["b"]),
            (pinned(csi(), hostname, &["a", "b"]), &["b"], &["a.example.net+b"]),
            (pinned(csi(), hostname, &["deleted", "b"]), &[], &["b"]),
            (pinned(csi(), "topology.kubernetes.io/zone", &["b"]), &["b"], &[]),
            (csi(), &["b"], &[]),
            (json!({"nfs": {"server": "nas", "path": "/db"}}), &["b"], &[]),
        ];
        for (spec, pods, expected) in table {
            assert_eq!(places(spec.clone(), "Bound", pods), expected, "{spec}");
        }
    }

    #[test]
    fn only_a_volume_that_is_claimed_or_retained_counts() {
        for (phase, policy, counts) in [
            ("Bound", "Delete", true),
            ("Pending", "Delete", true),
            ("Available", "Retain", false),
            ("Released", "Retain", true),
            ("Released", "Delete", false),
        ] {
            let source = json!({"local": {"path": "/var/db"}, "persistentVolumeReclaimPolicy": policy});
            let found = places(pinned(source, NAME_FIELD, &["b"]), phase, &[]);
            assert_eq!(!found.is_empty(), counts, "{phase} {policy}");
        }
    }
}
