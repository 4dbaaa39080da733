//! Finding out what is installed, and what the cluster's objects say.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use futures::FutureExt;
use futures::future::try_join_all;
use ichor_engine::ListParams;
use ichor_kubevirt::config::{Manifest, Objects};
use ichor_kubevirt::io::host::{Failure, Kind};
use ichor_kubevirt::plan::HostInfo;
use ichor_talos_config::{Secrets, Version};
use ichor_yaml::{Findings, Source};

use super::{Capi, kinds};
use crate::config::{ApiVersion, bundle_secret};
use crate::plan::{Component, Management, Part};

const MANAGE: &[&str] = &["get", "create", "patch", "delete"];
const PROVIDER_LABEL: &str = "cluster.x-k8s.io/provider";
const PROVIDER: Kind = Kind::new("clusterctl.cluster.x-k8s.io/v1alpha3", "Provider", "providers");

impl Capi {
    pub(super) async fn observe(&self) -> Result<Management, Failure> {
        let installed = self.installed.get_or_try_init(|| self.host_info()).await?;
        let api = Management::api(&installed.served, &self.cluster).unwrap_or_default();
        let (management, host) = (&self.management, self.host());
        let (selector, own_selector) = (self.selector(), host.selector());

        // The kinds that ichor creates are listed without a selector, to find other objects that have a name it needs.
        let mut lists = Vec::new();
        for kind in kinds::managed(api) {
            lists.push(management.list(kind, ""));
        }
        for kind in kinds::per_machine(api) {
            lists.push(management.list(kind, &selector));
        }
        for kind in self.hosted() {
            lists.push(host.list(kind, ""));
        }
        for kind in [Kind::VM, Kind::VMI] {
            lists.push(host.list(kind, &own_selector));
        }
        let mut singles = Vec::new();
        if let Some(name) = &self.options.infra_secret {
            singles.push(management.get(Kind::SECRET, name));
        }
        if self.infra.is_none() && installed.host_info.has_namespace == Some(false) {
            singles.push(management.get(Kind::NAMESPACE, management.namespace()));
        }
        let (lists, singles, bundle) = tokio::try_join!(try_join_all(lists), try_join_all(singles), self.bundle())?;

        let (secret, keys) = bundle.unzip();
        let objects: Vec<Manifest> =
            lists.into_iter().flatten().chain(singles.into_iter().flatten()).chain(secret).collect();
        let last_birth = objects.iter().filter(|it| it.kind() == "Machine").filter_map(age).min();
        let mut live = installed.clone().with_objects(&self.cluster.name, objects);
        live.keys = keys.flatten();
        live.last_birth = last_birth;
        Ok(live)
    }

    fn hosted(&self) -> impl Iterator<Item = Kind> {
        kinds::HOSTED.into_iter().filter(|kind| *kind != Kind::SERVICE || self.options.host.network.is_pod())
    }

    /// The bundle Secret's metadata, and a fingerprint of its data. The controllers use it no matter who created it.
    async fn bundle(&self) -> Result<Option<(Manifest, Option<String>)>, Failure> {
        let name = bundle_secret(&self.cluster.name);
        let Some(secret) = self.management.get(Kind::SECRET, &name).await? else { return Ok(None) };
        let secrets = Kind::SECRET.in_namespace(self.management.namespace());
        let Some(whole) = self.management.get_from(&secrets, &name).await? else { return Ok(None) };
        let keys = || {
            let bytes = base64::engine::general_purpose::STANDARD.decode(whole["data"]["bundle"].as_str()?).ok()?;
            let documents = ichor_yaml::parse(&Source::decode(&name, &bytes).ok()?).ok()?;
            Some(ichor_spec::fingerprint(&Secrets::from_yaml(documents.first()?, &mut Findings::new())?))
        };
        Ok(Some((secret, keys())))
    }

    async fn host_info(&self) -> Result<Management, Failure> {
        let (management, host) = (&self.management, self.host());
        let versions = management.versions("cluster.x-k8s.io").await?;
        let served: Vec<ApiVersion> = versions.iter().filter_map(|version| ApiVersion::named(version)).collect();
        let api = Management::api(&served, &self.cluster).unwrap_or_default();
        let managed: Vec<_> =
            kinds::managed(api).into_iter().chain([Kind::SECRET]).map(|kind| (kind, MANAGE)).collect();
        let mut hosted: Vec<_> = self.hosted().map(|kind| (kind, MANAGE)).collect();
        if self.options.host.network.is_pod() {
            hosted.push((Kind::PORT_FORWARD, &["get"]));
        }
        let (components, host_info, denied, denied_by_host, rejected) = tokio::try_join!(
            self.components(api),
            host.host_info(),
            management.denied(&managed),
            host.denied(&hosted),
            self.dry_run_machines().map(Ok),
        )?;
        let denied = [denied, denied_by_host].concat();
        // The cluster's own objects are in the management cluster, wherever its VMs are.
        let (location, follows_current_context) = management.location().await?;
        // `Management` has private fields, so there is no literal for it here.
        let mut installed = Management::default();
        installed.served = served;
        installed.components = components;
        installed.host_info = HostInfo { denied, rejected, location, follows_current_context, ..host_info };
        Ok(installed)
    }

    /// clusterctl records versions in Provider objects. With other installers, only the image's tag has the version.
    async fn components(&self, api: ApiVersion) -> Result<Vec<Component>, Failure> {
        let (providers, deployments) = tokio::try_join!(
            self.management.list_if_allowed(PROVIDER.cluster_wide(), ListParams::default()),
            self.management
                .list_if_allowed(Kind::DEPLOYMENT.cluster_wide(), ListParams::default().labels(PROVIDER_LABEL)),
        )?;
        let component = async |part: Part| {
            let is_served = self.management.serves(kinds::marker(part, api)).await?;
            let own: Vec<&Manifest> =
                deployments.iter().flatten().filter(|it| it.label(PROVIDER_LABEL) == Some(part.label())).collect();
            let provider = providers.iter().flatten().find(|it| it.name() == part.label());
            let version = provider.and_then(|it| it.text("/version")?.parse().ok()).or_else(|| tag(own.first()?));
            // With no Deployment, it may run some other way.
            let is_ready = |it: &&Manifest| it["status"]["readyReplicas"].as_u64().is_some_and(|ready| ready > 0);
            let is_running = (!own.is_empty()).then(|| own.iter().any(is_ready));
            Ok::<_, Failure>(Component { part, is_served, version, is_running })
        };
        try_join_all(Part::ALL.map(component)).await
    }

    /// Dry-runs one VM for each pool. Otherwise KubeVirt would validate a template's VM only once a rollout has begun.
    async fn dry_run_machines(&self) -> BTreeMap<String, String> {
        let pools: BTreeMap<&String, _> = self.cluster.nodes.iter().map(|node| (&node.pool, node)).collect();
        let mut rejected = BTreeMap::new();
        for (pool, node) in pools {
            let Some(machine) = Objects::of(&self.cluster).map(|objects| objects.template(node)) else { continue };
            if let Some(reason) = self.host().why_rejected(Kind::VM, &machine).await {
                rejected.insert(pool.clone(), reason);
            }
        }
        rejected
    }
}

fn tag(deployment: &Manifest) -> Option<Version> {
    let manager = deployment.items("/spec/template/spec/containers").iter().find(|it| it["name"] == "manager")?;
    manager["image"].as_str()?.split('@').next()?.rsplit(':').next()?.parse().ok()
}

fn age(object: &Manifest) -> Option<Duration> {
    let made: jiff::Timestamp = object.text("/metadata/creationTimestamp")?.parse().ok()?;
    jiff::Timestamp::now().duration_since(made).try_into().ok()
}
