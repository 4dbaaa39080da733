//! Talos's bootstrap provider. Real talosctl generates and patches each config, with the library that it shares.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::conditions::Conditions;
use super::{
    CONFIG, CONFIG_TEMPLATE, ClusterApi, admission, decoded, is_paused, offer_secret, owner, secret_text, tolerate,
};
use crate::handle::Node;
use crate::host::api::{Api, Resource, items, name, namespace, text};
use crate::host::{Admit, Controller};
use crate::machine::minor;
use crate::pki::{self, Authority, PemPair, Subject};

const AVAILABLE: &str = "DataSecretAvailable";
const FAILED: &str = "DataSecretGenerationFailed";

pub(super) struct Provider {
    pub(super) release: ClusterApi,
    pub(super) talosctl: PathBuf,
}

impl Controller for Provider {
    fn watches(&self) -> Vec<Resource> {
        vec![CONFIG]
    }

    fn admission(&self) -> Vec<(Resource, Admit)> {
        vec![(CONFIG, admission::config), (CONFIG_TEMPLATE, admission::immutable)]
    }

    fn reconcile<'a>(&'a mut self, api: &'a Api, _: &'a [Node]) -> BoxFuture<'a, Result<()>> {
        let pass = async move {
            // A spec cannot change, so neither can a failure.
            let has_failed =
                |config: &Value| items(&config["status"]["conditions"]).iter().any(|it| it["reason"] == FAILED);
            for config in api.all(CONFIG).iter().filter(|it| it["status"]["ready"] != true && !has_failed(it)) {
                tolerate(self.serve(api, config).await)?;
            }
            Ok(())
        };
        pass.boxed()
    }
}

impl Provider {
    async fn serve(&self, api: &Api, config: &Value) -> Result<()> {
        let Some(machine) = owner(api, self.release.machines(), config) else { return Ok(()) };
        let Some(cluster) = self.release.cluster_of(api, &machine).filter(|it| !is_paused(it)) else { return Ok(()) };
        let (mut conditions, mut status) = (Conditions::of(config), json!({}));
        if !self.release.has_infrastructure(&cluster) {
            conditions.either(AVAILABLE, false, "WaitingForClusterInfrastructure");
        } else {
            let bundle = self.bundle(api, &cluster).await?;
            match self.generate(&cluster, &machine, &config["spec"], &bundle).await {
                Ok(data) => {
                    let secret = format!("{}-bootstrap-data", name(&machine));
                    offer_secret(api, &cluster, &secret, json!({"value": data}), CONFIG.owning(config)).await?;
                    status = json!({"ready": true, "dataSecretName": secret});
                    conditions.met(AVAILABLE);
                }
                Err(error) => {
                    conditions.unmet(AVAILABLE, "Error", FAILED, &format!("failure applying patches: {error}"))
                }
            }
        }
        conditions.summarize(&[AVAILABLE]);
        status["conditions"] = conditions.json();
        let config = api.find(CONFIG, namespace(config), name(config)).unwrap_or_else(|| config.clone());
        Ok(api.set_status(CONFIG, &config, status).await.map(drop)?)
    }

    /// The one that was supplied, or a new one; and the two Secrets that follow from it.
    async fn bundle(&self, api: &Api, cluster: &Value) -> Result<String> {
        let (own, owner) = (name(cluster), self.release.clusters().owning(cluster));
        let bundle = match secret_text(api, namespace(cluster), &format!("{own}-talos"), "bundle") {
            Some(bundle) => bundle,
            None => {
                // That contract's keys are quick to make.
                let folder = tempfile::tempdir()?;
                self.run(folder.path(), "gen secrets --talos-version v1.6 -o secrets.yaml").await?;
                let bundle = fs::read_to_string(folder.path().join("secrets.yaml"))?;
                offer_secret(api, cluster, &format!("{own}-talos"), json!({"bundle": bundle}), owner.clone()).await?;
                bundle
            }
        };
        let parsed: Value = serde_saphyr::from_str(&bundle)?;
        let pair = |which: &str| {
            let [certificate, key] = ["crt", "key"].map(|key| decoded(&parsed["certs"][which][key]));
            certificate.zip(key).map(|(certificate, key)| PemPair { certificate, key }).context("the bundle lacks a CA")
        };
        let (kubernetes, talos) = (pair("k8s")?, pair("os")?);
        let data = json!({"tls.crt": kubernetes.certificate, "tls.key": kubernetes.key});
        offer_secret(api, cluster, &format!("{own}-ca"), data, owner.clone()).await?;
        let admin = Authority::load(&talos)?.issue(Subject::client("", "os:admin"))?;
        let [ca, crt, key] = [talos.certificate, admin.certificate, admin.key].map(pki::base64);
        let talosconfig = json!({"context": own, "contexts": {own: {"ca": ca, "crt": crt, "key": key}}});
        offer_secret(
            api,
            cluster,
            &format!("{own}-talosconfig"),
            json!({"talosconfig": talosconfig.to_string()}),
            owner,
        )
        .await?;
        Ok(bundle)
    }

    async fn generate(&self, cluster: &Value, machine: &Value, spec: &Value, bundle: &str) -> Result<String> {
        let newest = match self.release.bootstrap {
            ..=6 => 8,
            7 => 9,
            8 | 9 => 10,
            release => u32::from(release) + 1,
        };
        let stated =
            spec["talosVersion"].as_str().and_then(|version| minor(&format!("{version}.0")).or(minor(version)));
        let network = &cluster["spec"]["clusterNetwork"];
        let mut first = json!({"cluster": {"network": {"dnsDomain": network["serviceDomain"].as_str().unwrap_or("cluster.local")}}});
        for (key, field) in [("pods", "podSubnets"), ("services", "serviceSubnets")] {
            network[key]
                .get("cidrBlocks")
                .into_iter()
                .for_each(|blocks| first["cluster"]["network"][field] = blocks.clone());
        }
        let hostname = match text(&spec["hostname"]["source"]) {
            "MachineName" => Some(name(machine)),
            "InfrastructureName" => Some(text(&machine["spec"]["infrastructureRef"]["name"])),
            _ => None,
        };
        let mut last = None;
        match hostname {
            Some(hostname) if stated >= Some(12) && newest >= 12 => {
                last = Some(
                    json!({"apiVersion": "v1alpha1", "kind": "HostnameConfig", "auto": "off", "hostname": hostname}),
                );
            }
            Some(hostname) => first["machine"] = json!({"network": {"hostname": hostname}}),
            None => {}
        }
        let strategic = items(&spec["strategicPatches"]).iter().map(|patch| text(patch).to_owned());
        let patches = [&first].into_iter().chain(spec.get("configPatches")).map(Value::to_string).chain(strategic);

        let (folder, endpoint) = (tempfile::tempdir()?, &cluster["spec"]["controlPlaneEndpoint"]);
        fs::write(folder.path().join("secrets.yaml"), bundle)?;
        let mut arguments = format!(
            "gen config {} https://{}:{} --with-secrets secrets.yaml --talos-version v1.{} --kubernetes-version {} -t {} \
             --install-disk= --install-image= --with-docs=false --with-examples=false -o -",
            name(cluster),
            text(&endpoint["host"]),
            endpoint["port"],
            stated.unwrap_or(newest).min(newest),
            text(&machine["spec"]["version"]).trim_start_matches('v'),
            if spec["generateType"] == "join" { "worker" } else { text(&spec["generateType"]) },
        );
        for (index, patch) in patches.chain(last.iter().map(Value::to_string)).enumerate() {
            fs::write(folder.path().join(index.to_string()), patch)?;
            arguments += &format!(" --config-patch @{index}");
        }
        self.run(folder.path(), &arguments).await
    }

    async fn run(&self, folder: &Path, arguments: &str) -> Result<String> {
        let mut command = Command::new(&self.talosctl);
        command.args(arguments.split_whitespace()).current_dir(folder).env("HOME", folder);
        let output = tokio::process::Command::from(command).output().await?;
        let said =
            |bytes: &[u8]| String::from_utf8_lossy(bytes).replace("generating PKI and tokens", "").trim().to_owned();
        if output.status.success() { Ok(said(&output.stdout) + "\n") } else { Err(anyhow!(said(&output.stderr))) }
    }
}
