//! The options of the providers that run on KubeVirt, and the defaults that follow from them.

use ichor_spec::Endpoint;
use ichor_spec::provider::{Files, Scope, items, parsed, variant};
use ichor_spec::rules::{INVALID_VALUE, MISSING_KEY, NO_EFFECT};
use ichor_yaml::{Map, Node};
use ipnet::IpNet;
use serde_json::Value;

use crate::config::{Binding, DNS_DOMAIN, KubeVirt, POD_SUBNET, SERVICE_SUBNET, ServiceType};

pub fn options(written: Option<&Node>, files: &Files<'_>, scope: &Scope<'_>) -> KubeVirt {
    let option = |key| written.and_then(|options| options.get(key));
    let selector = option("nodeSelector").and_then(Node::as_map).into_iter().flat_map(Map::iter);
    let usual = KubeVirt::in_namespace("default");
    KubeVirt {
        kubeconfig: option("kubeconfig").and_then(|path| files.path(path, scope)),
        context: option("context").and_then(parsed),
        namespace: option("namespace").and_then(parsed).unwrap_or(usual.namespace),
        storage_class: option("storageClass").and_then(parsed),
        service_type: match option("serviceType").and_then(Node::as_str) {
            Some("NodePort") => ServiceType::NodePort,
            Some("LoadBalancer") => ServiceType::LoadBalancer,
            _ => ServiceType::ClusterIp,
        },
        network: option("network").map(|network| binding(network, scope)).unwrap_or_default(),
        node_selector: selector.filter_map(|(key, value)| Some((key.to_owned(), parsed(value)?))).collect(),
        host_domain: option("hostDomain").and_then(parsed).unwrap_or(usual.host_domain),
        vm_patches: vm_patches(option("vmPatches"), files, scope),
    }
}

fn binding(written: &Node, scope: &Scope<'_>) -> Binding {
    match variant(written) {
        Some(("masquerade", _)) => Binding::Masquerade,
        Some(("multus", name)) => Binding::Multus(name.and_then(parsed).unwrap_or_else(|| {
            let finding = MISSING_KEY.finding("`multus` needs a name").at(written, "");
            scope.refuse(finding.help("write `network: {multus: NAME}`"));
            scope.report.damage("provider");
            String::new()
        })),
        _ => Binding::Bridge,
    }
}

pub(super) fn vm_patches(written: Option<&Node>, files: &Files<'_>, scope: &Scope<'_>) -> Vec<Value> {
    let documents = |item| files.documents(item, scope);
    items(written).iter().flat_map(documents).filter_map(|patch| vm_patch(&patch, scope)).collect()
}

fn vm_patch(patch: &Node, scope: &Scope<'_>) -> Option<Value> {
    let is_known = |key: &Node| matches!(key.as_str(), Some("apiVersion" | "kind" | "metadata" | "spec"));
    let misplaced = match patch.as_map() {
        Some(map) => map.entries().find(|(key, _)| !is_known(key)).map(|(key, _)| key),
        None => Some(patch),
    };
    let is_no_map = |path: &&str| patch.at(path).is_some_and(|value| value.as_map().is_none());
    let flat = ["metadata", "spec", "spec.template", "spec.template.spec"].into_iter().find(is_no_map);
    let mut secret = None;
    patch.visit(&mut |node| secret = secret.or(node.secret.then_some(node)));
    let finding = match (misplaced.or(flat.and_then(|path| patch.at(path))), secret) {
        (Some(misplaced), _) => INVALID_VALUE
            .finding("a VM patch must be a partial VirtualMachine, with `metadata` or `spec` at the top level")
            .at(misplaced, "")
            .help("write it like `{spec: {template: {spec: {priorityClassName: high}}}}`"),
        (_, Some(secret)) => INVALID_VALUE
            .finding("this secret would be stored in plain text in a VirtualMachine")
            .at(secret, "")
            .help("put it in a Secret in the host cluster, and refer to that in the patch"),
        (None, None) => return Some(patch.to_json()),
    };
    scope.refuse(finding);
    None
}

/// Gives the `kubernetes` and `network` keys a guest's defaults, and removes what cannot apply on the pod network.
pub(super) fn apply_defaults(
    options: &KubeVirt,
    name: &Node,
    kubernetes: &mut Node,
    network: &mut Node,
    scope: &Scope<'_>,
) {
    for (key, default) in [("podSubnets", POD_SUBNET), ("serviceSubnets", SERVICE_SUBNET), ("dnsDomain", DNS_DOMAIN)] {
        if items(kubernetes.get(key)).is_empty() {
            kubernetes.set(key, Node::from(default).derived_from(name));
        }
    }
    if !options.network.is_pod() {
        return;
    }
    let host = kubernetes.str_at("endpoint").and_then(Endpoint::parse).and_then(|endpoint| endpoint.host.ip());
    let mut subnets = items(network.get("subnet")).iter().filter_map(parsed::<IpNet>);
    if host.is_some_and(|ip| Some(ip) == network.get("vip").and_then(parsed) || subnets.any(|it| it.contains(&ip))) {
        take_out(kubernetes, "endpoint", "an endpoint on the nodes' own network", scope);
    }
    for key in ["subnet", "gateway", "vip"] {
        take_out(network, key, &format!("`network.{key}`"), scope);
    }
}

fn take_out(keys: &mut Node, key: &str, what: &str, scope: &Scope<'_>) {
    keys.get(key).into_iter().for_each(|written| ignore(written, what, scope));
    if let Some(keys) = keys.as_map_mut() {
        keys.remove(key);
    }
}

pub(super) fn ignore(written: &Node, what: &str, scope: &Scope<'_>) {
    let finding =
        NO_EFFECT.finding(format!("{what} has no effect on the pod network, where the host cluster assigns addresses"));
    scope.add(
        finding.at(written, "").help("remove it; or, for fixed addresses, give the provider `network: {multus: NAME}`"),
    );
}
