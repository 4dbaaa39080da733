//! Finding out what is installed, and what the cluster's objects say.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use futures::FutureExt;
use futures::future::try_join_all;
use ichor_kubevirt::config::{Manifest, Objects};
use ichor_kubevirt::io::host::{Failure, Kind};
use ichor_talos_config::{Secrets, Version};
use ichor_yaml::{Findings, Source};

use super::{Capi, kinds};
use crate::config::{ApiVersion, bundle_secret};
use crate::plan::{Component, Management, Part};

const MANAGE: &[&str] = &["get", "create", "patch", "delete"];
const PROVIDER_LABEL: &str = "cluster.x-k8s.io/provider";

impl Capi {
    pub(super) async fn observe(&self) -> Result<Management, Failure> {
        let installed = self.installed.get_or_try_init(|| self.host_info()).await?;
        let api = Management::api(&installed.served, &self.cluster).unwrap_or_default();
        let (management, host, selector) = (&self.management, self.host(), self.selector());
        let own = host.selector();
        // Those with no selector could have a name that we need.
        let lists = (kinds::asked(api).map(|kind| (management, kind, "")).into_iter())
            .chain(kinds::followed(api).map(|kind| (management, kind, selector.as_str())))
            .chain(self.hosted().map(|kind| (host, kind, "")))
            .chain([Kind::VM, Kind::VMI].map(|kind| (host, kind, own.as_str())));
        let is_new = self.infra.is_none() && installed.host_info.has_namespace == Some(false);
        let singles = (self.options.infra_secret.iter().map(|name| (Kind::SECRET, name)))
            .chain(is_new.then_some((Kind::NAMESPACE, &self.options.management.namespace)));
        let (lists, singles, bundle) = tokio::try_join!(
            try_join_all(lists.map(|(cluster, kind, selector)| cluster.list(kind, selector))),
            try_join_all(singles.map(|(kind, name)| management.get(kind, name))),
            self.bundle(),
        )?;
        let (secret, keys) = bundle.unzip();
        let objects: Vec<Manifest> =
            lists.into_iter().flatten().chain(singles.into_iter().flatten()).chain(secret).collect();
        let last_birth = objects.iter().filter(|it| it.kind() == "Machine").filter_map(age).min();
        let mut live = installed.clone().with_objects(&self.cluster.name, objects);
        (live.keys, live.last_birth) = (keys.flatten(), last_birth);
        Ok(live)
    }

    fn hosted(&self) -> impl Iterator<Item = Kind> {
        kinds::HOSTED.into_iter().filter(|kind| *kind != Kind::SERVICE || self.options.host.network.is_pod())
    }

    /// The Secret without its data, and a fingerprint of that. Whoever made it, the controllers will use it.
    async fn bundle(&self) -> Result<Option<(Manifest, Option<String>)>, Failure> {
        let name = bundle_secret(&self.cluster.name);
        let Some(secret) = self.management.get(Kind::SECRET, &name).await? else { return Ok(None) };
        let path = format!("/api/v1/namespaces/{}/secrets/{name}", self.options.management.namespace);
        let Some(whole) = self.management.read(&path).await? else { return Ok(None) };
        let keys = || {
            let bytes = base64::engine::general_purpose::STANDARD.decode(whole["data"]["bundle"].as_str()?).ok()?;
            let documents = ichor_yaml::parse(&Source::decode(&name, &bytes).ok()?).ok()?;
            Some(ichor_spec::fingerprint(&Secrets::from_yaml(documents.first()?, &mut Findings::new())?))
        };
        Ok(Some((secret, keys())))
    }

    async fn host_info(&self) -> Result<Management, Failure> {
        let (management, host) = (&self.management, self.host());
        let mut installed = Management::default();
        installed.served =
            management.versions("cluster.x-k8s.io").await?.iter().filter_map(|it| ApiVersion::named(it)).collect();
        let api = Management::api(&installed.served, &self.cluster).unwrap_or_default();
        let asked: Vec<_> = kinds::asked(api).into_iter().chain([Kind::SECRET]).map(|kind| (kind, MANAGE)).collect();
        let mut hosted: Vec<_> = self.hosted().map(|kind| (kind, MANAGE)).collect();
        hosted.extend(self.options.host.network.is_pod().then_some((Kind::PORT_FORWARD, &["get"][..])));
        let (components, mut host_info, denied, denied_by_host, rejected) = tokio::try_join!(
            self.components(api),
            host.host_info(),
            management.denied(&asked),
            host.denied(&hosted),
            self.rehearse().map(Ok),
        )?;
        (host_info.denied, host_info.rejected) = ([denied, denied_by_host].concat(), rejected);
        management.locate(&mut host_info).await?;
        (installed.components, installed.host_info) = (components, host_info);
        Ok(installed)
    }

    /// clusterctl notes versions in Provider objects. Other installers leave only an image's tag.
    async fn components(&self, api: ApiVersion) -> Result<Vec<Component>, Failure> {
        let deployments = format!("/apis/apps/v1/deployments?labelSelector={PROVIDER_LABEL}");
        let (noted, deployments) = tokio::try_join!(
            self.management.peek_all("/apis/clusterctl.cluster.x-k8s.io/v1alpha3/providers"),
            self.management.peek_all(&deployments),
        )?;
        let component = async |part: Part| {
            let mut component = Component::new(part, self.management.serves(kinds::telling(part, api)).await?);
            let own: Vec<&Manifest> =
                deployments.iter().flatten().filter(|it| it.label(PROVIDER_LABEL) == Some(part.label())).collect();
            let note = noted.iter().flatten().find(|it| it.name() == part.label());
            component.version = note.and_then(|it| it.text("/version")?.parse().ok()).or_else(|| tag(own.first()?));
            // With no Deployment, it may run some other way.
            let is_ready = |it: &&Manifest| it["status"]["readyReplicas"].as_u64().is_some_and(|ready| ready > 0);
            component.is_running = (!own.is_empty()).then(|| own.iter().any(is_ready));
            Ok::<_, Failure>(component)
        };
        try_join_all(Part::ALL.map(component)).await
    }

    /// A machine in a template meets KubeVirt's checks only once a rollout has begun, so each pool's has a dry run.
    async fn rehearse(&self) -> BTreeMap<String, String> {
        let pools: BTreeMap<&String, _> = self.cluster.nodes.iter().map(|node| (&node.pool, node)).collect();
        let mut rejected = BTreeMap::new();
        for (pool, node) in pools {
            let Some(machine) = Objects::of(&self.cluster).map(|objects| objects.template(node)) else { continue };
            rejected.extend(self.host().objection(Kind::VM, &machine).await.map(|why| (pool.clone(), why)));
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
