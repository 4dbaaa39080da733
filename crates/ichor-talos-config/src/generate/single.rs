//! The config format up to contract v1.13, where nearly everything is in the main document.

use ichor_yaml::{Node, map};

use super::defaults::{AUDIT_POLICY, KUBE_PRISM_PORT, NO_LOAD_BALANCERS, POD_SECURITY, stable_hostname};
use super::{Base, Fields, main_document, text};
use crate::secrets::{Secrets, secret};
use crate::url::Url;

pub(super) fn generate(base: &Base, secrets: &Secrets) -> Vec<Node> {
    let mut documents = vec![main_document(machine(base, secrets), cluster(base, secrets))];
    documents.extend(base.since(12).then(|| stable_hostname().into()));
    documents
}

fn machine(base: &Base, secrets: &Secrets) -> Fields {
    let kubelet = map! {
        "image" => base.kubelet_image(),
        "defaultRuntimeSeccompProfileEnabled" => true,
        "disableManifestsDirectory" => true,
    };
    let install = Fields::default()
        .with_some("disk", base.install_disk.as_ref().map(text))
        .with_some("image", base.installer.as_ref().map(text))
        .with("wipe", false)
        .with_if(base.since(12), "grubUseUKICmdline", true);
    let host_dns = Fields::default().with("enabled", true).with_if(base.since(8), "forwardKubeDNSToHost", true);
    let features = Fields::default()
        .with_if(!base.since(12), "rbac", true)
        .with_if(!base.since(12), "stableHostname", true)
        .with_if(!base.since(12), "apidCheckExtKeyUsage", true)
        .with("diskQuotaSupport", true)
        .with("kubePrism", map! { "enabled" => true, "port" => KUBE_PRISM_PORT })
        .with_if(base.since(7), "hostDNS", host_dns);
    base.machine(secrets)
        .with("kubelet", kubelet)
        .with_if(!base.since(13), "network", map! {})
        .with("install", install)
        .with("features", features)
        .with_if(base.since(8) && base.is_control_plane(), "nodeLabels", map! { NO_LOAD_BALANCERS => "" })
}

fn cluster(base: &Base, secrets: &Secrets) -> Fields {
    let discovery = map! {
        "enabled" => true,
        "registries" => map! { "kubernetes" => map! { "disabled" => true }, "service" => map! {} },
    };
    let shared = Fields::default()
        .with("id", &secrets.cluster_id)
        .with("secret", &secrets.cluster_secret)
        .with("controlPlane", map! { "endpoint" => text(&base.endpoint) })
        .with_if(base.since(8) || base.is_control_plane(), "clusterName", text(&base.cluster_name))
        .with("network", base.add_network(Fields::default()))
        .with("token", &secrets.bootstrap_token);
    if !base.is_control_plane() {
        return shared.with("ca", base.authority(&secrets.kubernetes)).with("discovery", discovery);
    }
    shared
        .with_some("aescbcEncryptionSecret", secrets.aescbc_key.as_ref())
        .with_some("secretboxEncryptionSecret", secrets.secretbox_key.as_ref())
        .with("ca", secrets.kubernetes.to_yaml())
        .with("aggregatorCA", secrets.aggregator.to_yaml())
        .with("serviceAccount", map! { "key" => secret(secrets.service_account_key.base64()) })
        .with("apiServer", api_server(base))
        .with("controllerManager", map! { "image" => base.image("controller-manager") })
        .with("proxy", map! { "image" => base.image("proxy") })
        .with("scheduler", map! { "image" => base.image("scheduler") })
        .with("discovery", discovery)
        .with("etcd", map! { "ca" => secrets.etcd.to_yaml() })
        .with_if(base.schedule_on_control_planes, "allowSchedulingOnControlPlanes", true)
}

fn api_server(base: &Base) -> Fields {
    let host = Node::from(Url::parse(base.endpoint.spelling()).map_or("", |url| url.host)).derived_from(&base.endpoint);
    Fields::default()
        .with("image", base.image("apiserver"))
        .with_if(!base.since(12), "certSANs", Node::list([host]))
        .with_if(!base.since(12), "disablePodSecurityPolicy", true)
        .with("admissionControl", Node::list([map! { "name" => "PodSecurity", "configuration" => &*POD_SECURITY }]))
        .with("auditPolicy", &*AUDIT_POLICY)
}
