//! A machine config, read the way a node reads it, in the main document's form and in the newer documents' form.

mod access;
mod cel;
pub(crate) mod components;
mod conflicts;
mod firewall;
pub(crate) mod install;
mod kubelet;
pub(crate) mod network;
mod troubles;
mod trust;
pub(crate) mod validate;
mod volumes;

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};

use base64::Engine;
use serde_json::Value;

use crate::pki::PemPair;

pub(crate) struct Config {
    /// As it was sent.
    pub(crate) text: String,
    /// The `v1alpha1` document; null if there is none.
    main: Value,
    documents: Vec<Value>,
    /// What the cluster endpoint's host resolved to when the config arrived.
    pub(crate) endpoint_addresses: Vec<IpAddr>,
}

/// A scalar as text, unless it is empty.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn texts(value: &Value) -> Vec<String> {
    items(value).filter_map(text).collect()
}

fn is_true(value: &Value) -> bool {
    text(value).is_some_and(|word| ["true", "yes", "y", "on"].contains(&word.to_lowercase().as_str()))
}

fn text_map(value: &Value) -> BTreeMap<String, String> {
    value.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value).unwrap_or_default())).collect()
}

fn from_base64(value: &Value) -> String {
    let bytes = base64::engine::general_purpose::STANDARD.decode(text(value).unwrap_or_default());
    String::from_utf8(bytes.unwrap_or_default()).unwrap_or_default()
}

fn encoded_pair(value: &Value) -> PemPair {
    PemPair { certificate: from_base64(&value["crt"]), key: from_base64(&value["key"]) }
}

impl Config {
    pub(crate) fn parse(source: &str) -> Result<Self, String> {
        let options = serde_saphyr::options! { strict_booleans: true, legacy_octal_numbers: true, with_snippet: false };
        let all: Vec<Value> = serde_saphyr::from_str_multiple_with_options(source, options)
            .map_err(|error| format!("decode error: {error}"))?;
        let all: Vec<_> = all.into_iter().filter(|document| !document.is_null()).collect();
        if all.is_empty() || !all.iter().all(Value::is_object) {
            return Err("config not found".into());
        }
        let (mut mains, documents): (Vec<_>, Vec<_>) = all.into_iter().partition(|document| document["kind"].is_null());
        if mains.len() > 1 {
            return Err("duplicate document /v1alpha1/ is not allowed".into());
        }
        let main = mains.pop().unwrap_or_default();
        let mut config = Self { text: source.into(), main, documents, endpoint_addresses: Vec::new() };
        let resolved = config.endpoint_host().and_then(|host| (host, 0).to_socket_addrs().ok());
        config.endpoint_addresses = resolved.into_iter().flatten().map(|address| address.ip()).collect();
        Ok(config)
    }

    fn at(&self, pointer: &str) -> &Value {
        self.main.pointer(pointer).unwrap_or(&Value::Null)
    }

    fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.documents.iter().filter(move |document| document["kind"] == kind)
    }

    fn document<'a>(&'a self, kind: &'a str) -> &'a Value {
        self.all(kind).next().unwrap_or(&Value::Null)
    }

    fn has(&self, kind: &str) -> bool {
        !self.document(kind).is_null()
    }

    /// A setting that Talos 1.14 or 1.15 moved from the main document to one of its own.
    fn moved<'a>(&'a self, old: &str, kind: &'a str, new: &str) -> &'a Value {
        self.document(kind).pointer(new).unwrap_or_else(|| self.at(old))
    }

    /// Without the main document a node stays in maintenance mode.
    pub(crate) fn is_complete(&self) -> bool {
        !self.main.is_null()
    }

    /// Whether the two say the same, however they are laid out.
    pub(crate) fn says_the_same(&self, other: &Self) -> bool {
        self.main == other.main && self.documents == other.documents
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        matches!(self.main["machine"]["type"].as_str(), Some("controlplane" | "init"))
    }

    pub(crate) fn hostname(&self) -> Option<String> {
        text(&self.document("HostnameConfig")["hostname"]).or_else(|| text(self.at("/machine/network/hostname")))
    }

    pub(crate) fn registers_with_fqdn(&self) -> bool {
        is_true(self.moved("/machine/kubelet/registerWithFQDN", "KubeNodeConfig", "/registerWithFQDN"))
    }

    pub(crate) fn cluster_name(&self) -> Option<String> {
        text(self.moved("/cluster/clusterName", "KubeClusterConfig", "/clusterName"))
    }

    pub(crate) fn endpoint(&self) -> String {
        text(self.moved("/cluster/controlPlane/endpoint", "KubeClusterConfig", "/endpoint")).unwrap_or_default()
    }

    pub(crate) fn endpoint_host(&self) -> Option<String> {
        host_of(&self.endpoint())
    }

    /// What the node goes by at the discovery service, if it uses that.
    pub(crate) fn discovery_id(&self) -> Option<String> {
        let old = is_true(self.at("/cluster/discovery/enabled"))
            && !is_true(self.at("/cluster/discovery/registries/service/disabled"));
        let enabled = old || !self.document("DiscoveryServiceConfig").is_null();
        text(self.moved("/cluster/id", "DiscoveryIdentityConfig", "/clusterID")).filter(|_| enabled)
    }

    pub(crate) fn machine_token(&self) -> Option<String> {
        text(self.at("/machine/token"))
    }

    pub(crate) fn bootstrap_token(&self) -> Option<String> {
        text(self.at("/cluster/token"))
    }

    pub(crate) fn talos_ca(&self) -> PemPair {
        encoded_pair(self.at("/machine/ca"))
    }

    pub(crate) fn etcd_ca(&self) -> PemPair {
        self.moved_ca("/cluster/etcd/ca", "EtcdCAConfig")
    }

    pub(crate) fn kubernetes_ca(&self) -> PemPair {
        self.moved_ca("/cluster/ca", "KubeAPIServerCAConfig")
    }

    pub(crate) fn aggregator_ca(&self) -> PemPair {
        self.moved_ca("/cluster/aggregatorCA", "KubeAggregatorCAConfig")
    }

    fn moved_ca(&self, old: &str, kind: &str) -> PemPair {
        let document = self.document(kind);
        match text(&document["issuingCA"]["cert"]).or_else(|| text(&document["acceptedCAs"][0])) {
            Some(certificate) => PemPair { certificate, key: text(&document["issuingCA"]["key"]).unwrap_or_default() },
            None => encoded_pair(self.at(old)),
        }
    }

    pub(crate) fn service_account_key(&self) -> String {
        text(&self.document("KubeServiceAccountConfig")["issuer"]["privateKey"])
            .unwrap_or_else(|| from_base64(self.at("/cluster/serviceAccount/key")))
    }

    /// The `resources` of kube-apiserver's EncryptionConfiguration.
    pub(crate) fn encrypted_resources(&self) -> Value {
        if let Some(resources) = self.document("KubeEtcdEncryptionConfig").pointer("/config/resources") {
            return resources.clone();
        }
        let keys = [("secretbox", "key2", "secretboxEncryptionSecret"), ("aescbc", "key1", "aescbcEncryptionSecret")];
        let providers = keys.into_iter().filter_map(|(provider, name, field)| {
            let secret = text(&self.main["cluster"][field])?;
            Some(serde_json::json!({provider: {"keys": [{"name": name, "secret": secret}]}}))
        });
        let providers: Vec<_> = providers.chain([serde_json::json!({"identity": {}})]).collect();
        serde_json::json!([{"resources": ["secrets"], "providers": providers}])
    }

    pub(crate) fn talos_sans(&self) -> Vec<String> {
        texts(self.at("/machine/certSANs"))
    }

    pub(crate) fn api_server_sans(&self) -> Vec<String> {
        texts(self.moved("/cluster/apiServer/certSANs", "KubeAPIServerConfig", "/certExtraSANs"))
    }

    pub(crate) fn api_server_port(&self) -> u16 {
        let port = self.moved("/cluster/controlPlane/localAPIServerPort", "KubeAPIServerConfig", "/apiPort");
        port.as_u64().and_then(|port| port.try_into().ok()).unwrap_or(6443)
    }

    pub(crate) fn api_server_arguments(&self) -> BTreeMap<String, String> {
        text_map(self.moved("/cluster/apiServer/extraArgs", "KubeAPIServerConfig", "/extraArgs"))
    }

    /// Each path on the host, and where the API server's pod has it.
    pub(crate) fn api_server_mounts(&self) -> Vec<(String, String)> {
        let volumes = items(self.at("/cluster/apiServer/extraVolumes"));
        volumes.filter_map(|volume| text(&volume["hostPath"]).zip(text(&volume["mountPath"]))).collect()
    }

    pub(crate) fn audit_policy(&self) -> &Value {
        self.moved("/cluster/apiServer/auditPolicy", "KubeAuditPolicyConfig", "/configuration")
    }

    /// The path and content of each file that Talos can create, and that others than root can read.
    pub(crate) fn files_for_anyone(&self) -> Vec<(String, String)> {
        let is_readable = |file: &&Value| file["permissions"].as_u64().is_some_and(|mode| mode & 0o004 != 0);
        let files = items(self.at("/machine/files")).filter(|file| file["op"] == "create").filter(is_readable);
        let files = files.filter_map(|file| text(&file["path"]).zip(text(&file["content"])));
        files.filter(|(path, _)| path.starts_with("/var/")).collect()
    }

    pub(crate) fn pod_subnets(&self) -> Vec<String> {
        self.subnets("podSubnets", "10.244.0.0/16")
    }

    pub(crate) fn service_subnets(&self) -> Vec<String> {
        self.subnets("serviceSubnets", "10.96.0.0/12")
    }

    fn subnets(&self, field: &str, default: &str) -> Vec<String> {
        let given = texts(self.moved(&format!("/cluster/network/{field}"), "KubeNetworkConfig", &format!("/{field}")));
        if given.is_empty() { vec![default.into()] } else { given }
    }

    pub(crate) fn has_cni(&self) -> bool {
        let is_in_documents = !self.document("KubeNetworkConfig").is_null();
        if is_in_documents {
            return !self.document("KubeFlannelCNIConfig").is_null();
        }
        self.at("/cluster/network/cni/name") != "none"
    }

    /// The name and the text of each.
    pub(crate) fn inline_manifests(&self) -> Vec<(String, String)> {
        let listed = items(self.at("/cluster/inlineManifests")).map(|it| (&it["name"], &it["contents"]));
        let documents = self.all("KubeInlineManifestConfig").map(|it| (&it["name"], &it["manifest"]));
        listed.chain(documents).filter_map(|(name, manifest)| text(name).zip(text(manifest))).collect()
    }

    pub(crate) fn time_sync_disabled(&self) -> bool {
        is_true(self.at("/machine/time/disabled")) || self.document("TimeSyncConfig")["enabled"] == false
    }

    /// The image of `kubelet`, or of a component such as `kube-apiserver`.
    pub(crate) fn image(&self, component: &str) -> Option<String> {
        let (old, kind) = match component {
            "kube-apiserver" => ("/cluster/apiServer/image", "KubeAPIServerConfig"),
            "kube-controller-manager" => ("/cluster/controllerManager/image", "KubeControllerManagerConfig"),
            "kube-scheduler" => ("/cluster/scheduler/image", "KubeSchedulerConfig"),
            "kube-proxy" => ("/cluster/proxy/image", "KubeProxyConfig"),
            _ => ("/machine/kubelet/image", "KubeletConfig"),
        };
        text(self.moved(old, kind, "/image"))
    }

    pub(crate) fn version_of(&self, component: &str) -> String {
        self.image(component).as_deref().and_then(tag_of).unwrap_or_default().to_owned()
    }

    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        let mut labels = text_map(self.moved("/machine/nodeLabels", "KubeNodeConfig", "/labels"));
        if self.is_control_plane() && self.document("KubeNodeConfig").is_null() {
            labels.insert(CONTROL_PLANE_ROLE.into(), String::new());
        }
        labels
    }

    pub(crate) fn annotations(&self) -> BTreeMap<String, String> {
        text_map(self.moved("/machine/nodeAnnotations", "KubeNodeConfig", "/annotations"))
    }

    /// Each taint's key, with `value:Effect` or `Effect`.
    pub(crate) fn taints(&self) -> BTreeMap<String, String> {
        let mut taints = text_map(self.moved("/machine/nodeTaints", "KubeNodeConfig", "/taints"));
        let schedules = ["allowSchedulingOnControlPlanes", "allowSchedulingOnMasters"];
        let schedules = schedules.iter().any(|key| is_true(&self.main["cluster"][key]));
        if self.is_control_plane() && !schedules && self.document("KubeNodeConfig").is_null() {
            taints.insert(CONTROL_PLANE_ROLE.into(), "NoSchedule".into());
        }
        taints
    }
}

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

fn tag_of(image: &str) -> Option<&str> {
    Some(image.split('@').next()?.rsplit('/').next()?.split_once(':')?.1)
}

/// A URL's host, without the brackets of an IPv6 address.
pub(crate) fn host_of(url: &str) -> Option<String> {
    Some(url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned())
}
