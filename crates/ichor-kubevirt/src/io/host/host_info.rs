//! Facts about the host cluster. Those that this user may not read stay unknown.

use std::net::IpAddr;

use futures::future::try_join_all;
use ichor_engine::Collection;
use ichor_planner::HostLocation;
use ipnet::IpNet;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::{HostCluster, Kind, Result};
use crate::config::{Binding, Manifest};
use crate::plan::{HostInfo, Permission};

const NODE: Kind = Kind::cluster_scoped("v1", "Node", "nodes");
const STORAGE_CLASS: Kind = Kind::cluster_scoped("storage.k8s.io/v1", "StorageClass", "storageclasses");
const SERVICE_CIDR: Kind = Kind::cluster_scoped("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs");
const ACCESS_REVIEW: Kind =
    Kind::cluster_scoped("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");
const KUBEVIRT: Kind = Kind::new("kubevirt.io/v1", "KubeVirt", "kubevirts");
const CONFIG_MAP: Kind = Kind::new("v1", "ConfigMap", "configmaps");
const ATTACHMENT: Kind =
    Kind::new("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "network-attachment-definitions");

impl HostCluster {
    /// The caller fills in `denied` and `rejected`.
    pub async fn host_info(&self) -> Result<HostInfo> {
        let namespace = &self.options.namespace;
        let (location, follows_current_context) = self.location().await?;
        let mut missing = Vec::new();
        for (name, kind) in [("KubeVirt", Kind::VM), ("CDI", Kind::DATA_VOLUME)] {
            if !self.serves(kind).await? {
                missing.push(name);
            }
        }
        let (nodes, storage_classes, service_cidrs, system_pods, own_pods, settings, api, dns, own_namespace) = tokio::try_join!(
            self.list_if_allowed(NODE.cluster_wide(), ListParams::default()),
            self.list_if_allowed(STORAGE_CLASS.cluster_wide(), ListParams::default()),
            self.list_if_allowed(SERVICE_CIDR.cluster_wide(), ListParams::default()),
            self.list_if_allowed(Kind::POD.in_namespace("kube-system"), ListParams::default().limit(50)),
            self.list_if_allowed(Kind::POD.in_namespace(namespace), ListParams::default().limit(20)),
            self.list_if_allowed(KUBEVIRT.cluster_wide(), ListParams::default()),
            self.get_if_allowed(Kind::SERVICE.in_namespace("default"), "kubernetes"),
            self.get_if_allowed(CONFIG_MAP.in_namespace("kube-system"), "coredns"),
            self.get_if_allowed(Kind::NAMESPACE.cluster_wide(), namespace),
        )?;

        let mut subnets = Vec::new();
        let mut add = |values: &[Value], what: &str| {
            for subnet in values.iter().filter_map(parse_subnet) {
                subnets.push((subnet, what.to_owned()));
            }
        };
        for service_cidr in service_cidrs.iter().flatten() {
            add(service_cidr.items("/spec/cidrs"), "the host's subnet for Services");
        }
        if let Some(Some(api)) = &api {
            add(api.items("/spec/clusterIPs"), "the address of a Service on the host");
        }
        for node in nodes.iter().flatten() {
            add(node.items("/spec/podCIDRs"), &format!("the subnet for pods on the host's node {}", node.name()));
            let addresses: Vec<Value> =
                node.items("/status/addresses").iter().map(|it| it["address"].clone()).collect();
            add(&addresses, &format!("the address of the host's node {}", node.name()));
        }
        // Calico and Cilium can give pods addresses outside their nodes' subnets.
        for pod in system_pods.iter().chain(&own_pods).flatten() {
            add(std::slice::from_ref(&pod["status"]["podIP"]), "the address of a pod on the host");
        }

        let permitted = "/spec/configuration/network/permitBridgeInterfaceOnPodNetwork";
        let has_attachment = self.has_attachment().await?;
        Ok(HostInfo {
            place: format!("the namespace {namespace} of {}", location.context),
            location,
            follows_current_context,
            missing,
            has_namespace: own_namespace.map(|found| found.is_some()),
            subnets,
            dns_domain: dns.flatten().and_then(|dns| served_domain(dns.text("/data/Corefile")?)),
            storage_classes,
            nodes,
            has_attachment,
            permits_bridge: settings.into_iter().flatten().find_map(|it| it.pointer(permitted)?.as_bool()),
            denied: Vec::new(),
            rejected: Default::default(),
        })
    }

    /// This cluster and namespace, and whether they depend on the kubeconfig's current context.
    pub async fn location(&self) -> Result<(HostLocation, bool)> {
        let connection = self.connect().await?;
        let location = HostLocation {
            server: connection.server.clone(),
            namespace: self.options.namespace.clone(),
            context: connection.context.clone(),
        };
        Ok((location, connection.follows_current_context))
    }

    /// Whether the spec's Multus network exists. `None` if the spec has none, or this user may not read it.
    async fn has_attachment(&self) -> Result<Option<bool>> {
        let Binding::Multus(name) = &self.options.network else { return Ok(None) };
        let (namespace, name) = name.split_once('/').unwrap_or((&self.options.namespace, name));
        let attachment = self.get_if_allowed(ATTACHMENT.in_namespace(namespace), name).await?;
        Ok(attachment.map(|found| found.is_some()))
    }

    /// Which of these permissions this user lacks in the namespace.
    pub async fn denied(&self, needed: &[(Kind, &[&'static str])]) -> Result<Vec<Permission>> {
        let mut reviews = Vec::new();
        for (kind, verbs) in needed {
            for verb in *verbs {
                reviews.push(self.review(kind.permission(verb)));
            }
        }
        Ok(try_join_all(reviews).await?.into_iter().flatten().collect())
    }

    /// Returns the permission if it is denied.
    async fn review(&self, permission: Permission) -> Result<Option<Permission>> {
        let (resource, subresource) = permission.resource.split_once('/').unwrap_or((&permission.resource, ""));
        let review = json!({"spec": {"resourceAttributes": {
            "namespace": self.options.namespace,
            "verb": permission.verb,
            "group": permission.group,
            "resource": resource,
            "subresource": subresource,
        }}});
        let answer = self.client().await?.create(&ACCESS_REVIEW.cluster_wide(), review).await;
        // If even the review is forbidden, a missing permission shows when it is used.
        match if_allowed(answer.map_err(|error| self.failure(error)))? {
            Some(answer) if answer["status"]["allowed"] == false => Ok(Some(permission)),
            _ => Ok(None),
        }
    }

    /// `None` if this user may not read it, and `Some(None)` if it does not exist.
    async fn get_if_allowed(&self, collection: Collection, name: &str) -> Result<Option<Option<Manifest>>> {
        if_allowed(self.get_from(&collection, name).await)
    }

    /// `None` if this user may not list the kind, or it is not served.
    pub async fn list_if_allowed(&self, collection: Collection, params: ListParams) -> Result<Option<Vec<Manifest>>> {
        Ok(if_allowed(self.list_from(&collection, &params).await)?.flatten())
    }
}

/// Turns 403 into `None`.
fn if_allowed<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(failure) if failure.is_forbidden() => Ok(None),
        other => other.map(Some),
    }
}

/// A CIDR, or a single address.
fn parse_subnet(value: &Value) -> Option<IpNet> {
    let text = value.as_str()?;
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// The zone of CoreDNS's `kubernetes` plugin, if it has exactly one apart from the reverse zones.
fn served_domain(corefile: &str) -> Option<String> {
    let lines = corefile.lines().filter_map(|line| line.trim().strip_prefix("kubernetes "));
    let words = lines.flat_map(|line| line.split_whitespace().take_while(|word| !word.starts_with(['{', '#'])));
    let zones: Vec<&str> = words.map(|zone| zone.trim_end_matches('.')).filter(|it| !it.ends_with(".arpa")).collect();
    let [zone] = zones[..] else { return None };
    Some(zone.to_owned()).filter(|zone| zone.parse::<ichor_spec::NodeName>().is_ok())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_domain_is_read_only_where_it_is_certain() {
        for (line, expected) in [
            ("kubernetes cluster.local in-addr.arpa ip6.arpa {", Some("cluster.local")),
            ("kubernetes host.test. {", Some("host.test")),
            ("kubernetes a.test b.test in-addr.arpa {", None),
            ("kubernetes {$DOMAIN} in-addr.arpa {", None),
            ("# kubernetes old.test {", None),
        ] {
            let corefile = format!(".:53 {{\n    errors\n    {line}\n      pods insecure\n    }}\n}}\n");
            assert_eq!(super::served_domain(&corefile).as_deref(), expected, "{line}");
        }
    }
}
