//! Checks that the API server can reach its audit webhook, whether `kubernetes.audit` or a patch configures it.

use std::net::IpAddr;

use ichor_talos_config::Config;
use ichor_yaml::{Diagnostic, Node, Severity};
use url::Url;

use crate::addons::Object;
use crate::addons::rules::AUDIT_SINK_UNREACHABLE;
use crate::model::Cluster;

const BY_CLUSTER_IP: &str =
    "give the webhook's Service a fixed `clusterIP` from `kubernetes.serviceSubnets`, and use that address";

pub(super) fn check(cluster: &Cluster, config: &Config) -> Option<Diagnostic> {
    let (url, written) = sink(config)?;
    let host = url.host_str()?.trim_matches(['[', ']']).trim_end_matches('.');
    let (severity, why, fix) = match host.parse() {
        Ok(address) => judge_address(cluster, config, address)?,
        Err(_) => judge_name(cluster, host)?,
    };
    let host = if written.secret { "the audit webhook's host" } else { host };
    Some(AUDIT_SINK_UNREACHABLE.finding(format!("{host} {why}")).at(written, "").help(fix).with_severity(severity))
}

/// The server in the file that the API server's flag names.
fn sink(config: &Config) -> Option<(Url, &Node)> {
    let flag = config.at("cluster.apiServer.extraArgs.audit-webhook-config-file")?.as_str()?;
    let on_host = config.main()?.items_at("cluster.apiServer.extraVolumes").iter().find_map(|volume| {
        let rest = std::path::Path::new(flag).strip_prefix(volume.str_at("mountPath")?).ok()?;
        Some(std::path::Path::new(volume.str_at("hostPath")?).join(rest))
    })?;
    let is_it = |file: &&Node| file.str_at("path").is_some_and(|path| on_host == std::path::Path::new(path));
    let content = config.main()?.items_at("machine.files").iter().rfind(is_it)?.get("content")?;
    let kubeconfig = ichor_yaml::parse_str("sink", content.as_str()?).ok()?;
    Some((kubeconfig.items_at("clusters").first()?.str_at("cluster.server")?.parse().ok()?, content))
}

type Verdict = (Severity, &'static str, &'static str);

fn services(cluster: &Cluster) -> impl Iterator<Item = &Object> {
    cluster.addons.iter().flat_map(|addon| addon.objects()).filter(|object| object.kind == "Service")
}

fn judge_name(cluster: &Cluster, host: &str) -> Option<Verdict> {
    let is_it = |service: &Object| {
        host == service.name
            || host == format!("{}.{}", service.name, service.namespace.as_deref().unwrap_or("default"))
    };
    let endings = [".svc", ".svc.cluster.local", &format!(".svc.{}", cluster.kubernetes.dns_domain)];
    if endings.iter().any(|ending| host.ends_with(ending)) || services(cluster).any(is_it) {
        return Some((Severity::Error, "is the name of a Service, which the API server cannot resolve", BY_CLUSTER_IP));
    }
    let why = "looks like the name of a Service, and the API server uses only the node's DNS servers";
    (!host.contains('.') && host != "localhost").then_some((Severity::Warning, why, BY_CLUSTER_IP))
}

fn judge_address(cluster: &Cluster, config: &Config, address: IpAddr) -> Option<Verdict> {
    let kubernetes = &cluster.kubernetes;
    if kubernetes.pod_subnets.iter().any(|subnet| subnet.contains(&address)) {
        return Some((Severity::Warning, "is a pod's address, which is lost when the pod is replaced", BY_CLUSTER_IP));
    }
    if !kubernetes.service_subnets.iter().any(|subnet| subnet.contains(&address)) {
        let has_it = |it: &Object| it.body.str_at("spec.clusterIP").and_then(|ip| ip.parse().ok()) == Some(address);
        let why = "is outside the service subnets, so its Service cannot be created";
        return services(cluster).any(has_it).then_some((Severity::Error, why, BY_CLUSTER_IP));
    }
    let may_be_routed = config.kube_proxy_enabled().value || cluster.recipe.addons.cni.is_some();
    let fix = "keep kube-proxy, or install a CNI that replaces it";
    (!may_be_routed).then_some((Severity::Warning, "is a cluster IP, and kube-proxy is off", fix))
}
