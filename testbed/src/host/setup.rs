//! What the host has before a test begins: kinds, webhooks, nodes, a storage class and DNS settings.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::api::{self, Api, Resource, items, text};
use super::servers::Login;
use super::virt_api::PORT;
use super::{Admit, HostOptions};
use crate::pki;

/// A kind to install: from upstream's definition where [`HostOptions::reference`] is set, and else with no schema.
#[derive(Clone, Debug)]
pub struct Crd {
    /// Under `data/crds`. Empty for a kind that has no definition there.
    pub folder: &'static str,
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    /// For the definition with no schema.
    pub labels: Vec<(&'static str, &'static str)>,
    /// A version that the definition with no schema serves as well.
    pub older_version: Option<&'static str>,
}

impl Crd {
    pub(crate) fn of(folder: &'static str, resource: Resource) -> Self {
        let Resource { api_version, kind, plural } = resource;
        Self { folder, api_version, kind, plural, labels: Vec::new(), older_version: None }
    }

    fn definition(&self, reference: Option<&Path>) -> Result<Value> {
        let Self { folder, kind, plural, .. } = self;
        let (group, version) = self.api_version.split_once('/').context("a kind of the core group")?;
        let name = format!("{plural}.{group}");
        if let Some(root) = reference.filter(|_| !folder.is_empty()) {
            let path = root.join(format!("data/crds/{folder}/{name}.yaml"));
            let text = std::fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?;
            let options = serde_saphyr::options! { strict_booleans: true };
            return Ok(serde_saphyr::from_str_with_options(&text, options)?);
        }
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let status = if *kind == api::VMI.kind { json!({}) } else { json!({"status": {}}) };
        let served = |name: &str| json!({"name": name, "served": true, "storage": name == version, "schema": schema, "subresources": status});
        let versions: Vec<Value> = self.older_version.into_iter().chain([version]).map(served).collect();
        Ok(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": name, "labels": self.labels.iter().copied().collect::<Value>()},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions},
        }))
    }
}

pub(super) async fn install(
    api: &Api,
    options: &HostOptions,
    login: &Login,
    (number, address): (u8, Ipv4Addr),
    hooks: &[(Resource, Admit)],
) -> Result<()> {
    let mut crds = options.crds.clone();
    if options.kubevirt {
        crds.extend([api::VM, api::VMI, api::KUBEVIRT].map(|resource| Crd::of("kubevirt-v1.9.0", resource)));
        crds.extend([Crd::of("cdi-v1.66.0", api::DATA_VOLUME), Crd::of("", api::ATTACHMENT)]);
    }
    for crd in &crds {
        let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        let (code, answer) = api.request("POST", definitions, &crd.definition(options.reference.as_deref())?).await?;
        ensure!(code == 201, "installing {}: {}", crd.kind, answer["message"]);
    }
    for crd in &crds {
        let is_served = |it: &Value| items(&it["resources"]).iter().any(|it| it["kind"] == crd.kind);
        until(api, &format!("/apis/{}", crd.api_version), is_served).await?;
        until(api, &Resource::new(crd.api_version, crd.kind, crd.plural).collection(""), |_| true).await?;
    }
    until(api, "/api/v1/namespaces/default/services/kubernetes", |_| true).await?;
    let mut objects = basics(number, address);
    objects.extend(options.kubevirt.then(|| kubevirt(address)).into_iter().flatten());
    objects.push(webhooks(login, address, hooks));
    for object in &objects {
        api.apply(object, "kube-system").await.with_context(|| format!("applying {}", object["kind"]))?;
        let resource = [api::NODE, api::KUBEVIRT].into_iter().find(|resource| object["kind"] == resource.kind);
        if let Some(resource) = resource {
            api.request("PATCH", &(resource.path(object) + "/status"), &json!({"status": object["status"]})).await?;
        }
    }
    if options.kubevirt {
        let is_available = |it: &Value| items(&it["status"]["conditions"]).iter().any(|it| it["status"] == "True");
        until(api, "/apis/apiregistration.k8s.io/v1/apiservices/v1.subresources.kubevirt.io", is_available).await?;
        until(api, "/apis/subresources.kubevirt.io/v1", |_| true).await?;
    }
    until_admitting(api).await
}

async fn until(api: &Api, path: &str, holds: impl Fn(&Value) -> bool) -> Result<()> {
    let start = Instant::now();
    loop {
        let (code, answer) = api.request("GET", path, &Value::Null).await?;
        if code == 200 && holds(&answer) {
            return Ok(());
        }
        ensure!(start.elapsed() < Duration::from_secs(180), "gave up on {path}: {answer}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// The API server learns of webhooks a moment after they are stored. Ours refuses every PodTemplate, to tell when.
async fn until_admitting(api: &Api) -> Result<()> {
    let (start, probe) = (Instant::now(), json!({"metadata": {"name": "probe"}}));
    loop {
        let (_, answer) = api.request("POST", "/api/v1/namespaces/default/podtemplates?dryRun=All", &probe).await?;
        if text(&answer["message"]).contains("denied the request") {
            return Ok(());
        }
        ensure!(start.elapsed() < Duration::from_secs(180), "the webhooks are not called: {answer}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn object(api_version: &str, kind: &str, metadata: Value, mut rest: Value) -> Value {
    (rest["apiVersion"], rest["kind"], rest["metadata"]) = (json!(api_version), json!(kind), metadata);
    rest
}

fn basics(number: u8, address: Ipv4Addr) -> Vec<Value> {
    let node = |index: u8| {
        let name = format!("host-{index}");
        let labels =
            json!({"kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64", "kubevirt.io/schedulable": "true"});
        let room = json!({"cpu": "32", "memory": "32Gi", "devices.kubevirt.io/kvm": "1k"});
        let status = json!({
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": address}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": PORT}},
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        let spec = json!({"podCIDRs": [format!("10.244.{}.0/24", number * 8 + index)]});
        object("v1", "Node", json!({"name": name, "labels": labels}), json!({"spec": spec, "status": status}))
    };
    let default = json!({"name": "local-path", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    let class = json!({"provisioner": "rancher.io/local-path", "volumeBindingMode": "WaitForFirstConsumer"});
    let dns = json!({"data": {"Corefile": ".:53 {\n  kubernetes cluster.local in-addr.arpa ip6.arpa {\n  }\n}\n"}});
    let others = [
        object("storage.k8s.io/v1", "StorageClass", default, class),
        object("v1", "ConfigMap", json!({"name": "coredns"}), dns),
    ];
    (1..=3).map(node).chain(others).collect()
}

/// virt-api is an aggregated API, so the real API server authorizes each `portforward` and carries its WebSocket.
fn kubevirt(address: Ipv4Addr) -> [Value; 4] {
    let own = |name: &str| json!({"name": name, "namespace": "kubevirt"});
    let status = json!({"phase": "Deployed", "observedKubeVirtVersion": "v1.9.0", "conditions": [{"type": "Available", "status": "True"}]});
    let aggregated = json!({
        "group": "subresources.kubevirt.io",
        "version": "v1",
        "service": {"namespace": "kubevirt", "name": "virt-api", "port": PORT},
        "insecureSkipTLSVerify": true,
        "groupPriorityMinimum": 1000,
        "versionPriority": 15,
    });
    [
        object("v1", "Namespace", json!({"name": "kubevirt"}), json!({})),
        object("kubevirt.io/v1", "KubeVirt", own("kubevirt"), json!({"spec": {}, "status": status})),
        object("v1", "Service", own("virt-api"), json!({"spec": {"type": "ExternalName", "externalName": address}})),
        object(
            "apiregistration.k8s.io/v1",
            "APIService",
            json!({"name": "v1.subresources.kubevirt.io"}),
            json!({"spec": aggregated}),
        ),
    ]
}

fn webhooks(login: &Login, address: Ipv4Addr, hooks: &[(Resource, Admit)]) -> Value {
    let rule = |resource: Resource| {
        let (group, version) = resource.api_version.split_once('/').unwrap_or(("", resource.api_version));
        json!({"apiGroups": [group], "apiVersions": [version], "resources": [resource.plural], "operations": ["CREATE", "UPDATE"]})
    };
    let probe = Resource::new("v1", "PodTemplate", "podtemplates");
    let webhook = json!({
        "name": "stand-in.testbed.invalid",
        "clientConfig": {"url": format!("https://{address}:{PORT}/admit"), "caBundle": pki::base64(&login.authority.certificate)},
        "rules": hooks.iter().map(|(resource, _)| *resource).chain([probe]).map(rule).collect::<Value>(),
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    });
    let kind = "MutatingWebhookConfiguration";
    object("admissionregistration.k8s.io/v1", kind, json!({"name": "stand-ins"}), json!({"webhooks": [webhook]}))
}
