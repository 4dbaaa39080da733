//! Finding out what the host cluster is. What this user may not read stays unknown.

use std::net::IpAddr;

use futures::future::try_join_all;
use http::Method;
use ichor_planner::HostLocation;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Failure, HostCluster, JSON, Kind, Result};
use crate::config::{Binding, Manifest};
use crate::plan::{HostInfo, Permission};

impl HostCluster {
    pub async fn host_info(&self) -> Result<HostInfo> {
        let namespace = &self.options.namespace;
        let mut host_info = HostInfo::default();
        host_info.place = format!("the namespace {namespace} of {}", self.connect().await?.context);
        self.locate(&mut host_info).await?;
        for (name, kind) in [("KubeVirt", Kind::VM), ("CDI", Kind::DATA_VOLUME)] {
            host_info.missing.extend((!self.serves(kind).await?).then_some(name));
        }
        let own_pods = format!("/api/v1/namespaces/{namespace}/pods?limit=20");
        let own_namespace = format!("/api/v1/namespaces/{namespace}");
        let (nodes, classes, ranges, system_pods, own_pods, settings, api, dns, own_namespace) = tokio::try_join!(
            self.peek_all("/api/v1/nodes"),
            self.peek_all("/apis/storage.k8s.io/v1/storageclasses"),
            self.peek_all("/apis/networking.k8s.io/v1/servicecidrs"),
            self.peek_all("/api/v1/namespaces/kube-system/pods?limit=50"),
            self.peek_all(&own_pods),
            self.peek_all("/apis/kubevirt.io/v1/kubevirts"),
            self.peek("/api/v1/namespaces/default/services/kubernetes"),
            self.peek("/api/v1/namespaces/kube-system/configmaps/coredns"),
            self.peek(&own_namespace),
        )?;
        let mut note = |values: &[Value], what: &str| {
            let subnet = |text: &str| text.parse::<IpNet>().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from));
            host_info.subnets.extend(values.iter().filter_map(|it| Some((subnet(it.as_str()?)?, what.to_owned()))));
        };
        ranges.iter().flatten().for_each(|range| note(range.items("/spec/cidrs"), "the host's subnet for Services"));
        api.iter()
            .flatten()
            .for_each(|api| note(api.items("/spec/clusterIPs"), "the address of a Service on the host"));
        for node in nodes.iter().flatten() {
            note(node.items("/spec/podCIDRs"), &format!("the subnet for pods on the host's node {}", node.name()));
            let addresses: Vec<Value> =
                node.items("/status/addresses").iter().map(|it| it["address"].clone()).collect();
            note(&addresses, &format!("the address of the host's node {}", node.name()));
        }
        // Calico and Cilium can give pods addresses outside their nodes' subnets.
        for pod in system_pods.iter().chain(&own_pods).flatten() {
            note(std::slice::from_ref(&pod["status"]["podIP"]), "the address of a pod on the host");
        }
        host_info.dns_domain = dns.flatten().and_then(|dns| served_domain(dns.text("/data/Corefile")?));
        let permitted = "/spec/configuration/network/permitBridgeInterfaceOnPodNetwork";
        host_info.permits_bridge = settings.into_iter().flatten().find_map(|it| it.pointer(permitted)?.as_bool());
        if let Binding::Multus(name) = &self.options.network {
            let (namespace, name) = name.split_once('/').unwrap_or((namespace, name));
            let path = format!("/apis/k8s.cni.cncf.io/v1/namespaces/{namespace}/network-attachment-definitions/{name}");
            host_info.has_attachment = self.peek(&path).await?.map(|found| found.is_some());
        }
        host_info.has_namespace = own_namespace.map(|found| found.is_some());
        (host_info.nodes, host_info.storage_classes) = (nodes, classes);
        Ok(host_info)
    }

    /// Notes this namespace as the one that holds the cluster's own objects.
    pub async fn locate(&self, host_info: &mut HostInfo) -> Result<()> {
        let connection = self.connect().await?;
        host_info.location = HostLocation {
            server: connection.server.clone(),
            namespace: self.options.namespace.clone(),
            context: connection.context.clone(),
        };
        host_info.follows_current_context = connection.follows_current_context;
        Ok(())
    }

    /// Those of these permissions that this user lacks in the namespace.
    pub async fn denied(&self, needed: &[(Kind, &[&'static str])]) -> Result<Vec<Permission>> {
        let needed = needed.iter().flat_map(|(kind, verbs)| verbs.iter().map(|verb| kind.permission(verb)));
        let ask = async |permission: Permission| {
            let Permission { verb, resource, group } = &permission;
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            let namespace = &self.options.namespace;
            let attributes = json!({"namespace": namespace, "verb": verb, "group": group, "resource": resource, "subresource": subresource});
            let review = json!({"spec": {"resourceAttributes": attributes}});
            let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
            // Where even this may not be asked, the requests themselves will tell.
            let answer = readable(self.send(Method::POST, path, ("content-type", JSON), Some(&review)).await)?;
            Ok::<_, Failure>(answer.is_some_and(|answer| answer["status"]["allowed"] == false).then_some(permission))
        };
        Ok(try_join_all(needed.map(ask)).await?.into_iter().flatten().collect())
    }

    /// `None` if it may not be read; `Some(None)` if it is not there.
    async fn peek(&self, path: &str) -> Result<Option<Option<Manifest>>> {
        Ok(readable(self.read(path).await)?.map(|found| found.map(Manifest)))
    }

    pub async fn peek_all(&self, path: &str) -> Result<Option<Vec<Manifest>>> {
        Ok(self.peek(path).await?.flatten().map(|list| list.items("/items").iter().cloned().map(Manifest).collect()))
    }
}

fn readable<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(Failure::Refused { code: 403, .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// The zone of CoreDNS's `kubernetes` plugin, where it has just one beside the reverse ones.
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
