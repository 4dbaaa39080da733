//! Looking at add-ons and installing them: charts with helm, and manifests by server-side apply.

mod api;
mod gather;
mod helm;
mod objects;
mod release;
mod setback;
mod talos;

use std::sync::Arc;

pub use gather::gather_manifests;
pub use helm::{check_charts, check_helm};
use ichor_planner::{AddonAction, Adopter, Installed, Outcome};
use ichor_spec::{Addon, Cluster, Content};
use ichor_talos_config::ClientCertificate;
use ichor_yaml::{Map, Node};
use serde_json::Value;
pub(crate) use talos::{Bootstrap, Scope};

use self::api::Api;
use self::helm::{Helm, Revision};
use self::setback::{Setback, outcome};
use crate::access::Access;
use crate::driver::Driver;
use crate::kubernetes::Kubernetes;

/// How many requests one look has under way.
const AT_ONCE: usize = 8;

/// The spec's add-ons, and the way to them.
pub(crate) struct Addons {
    pub(crate) all: Vec<Addon>,
    api: Api,
    helm: Helm,
}

impl Addons {
    /// None for a spec without any.
    pub(crate) fn new(
        provider: &Arc<dyn Driver>,
        cluster: &Cluster,
        kubernetes: &Kubernetes,
        admin: ClientCertificate,
    ) -> Option<Arc<Self>> {
        (!cluster.addons.is_empty()).then(|| {
            let (api, helm) =
                (Api::new(kubernetes.client.clone(), "ichor"), Helm::new(Arc::clone(provider), cluster, admin));
            Arc::new(Self { all: cluster.addons.clone(), api, helm })
        })
    }

    pub(crate) async fn look(&self, addon: &Addon) -> Installed {
        let api = self.api.afresh();
        let installed = match &addon.content {
            Content::Chart(chart) => release::look(&api, chart).await,
            Content::Manifests(manifests) => {
                objects::presences(&api, manifests, addon.manage).await.map(Installed::Objects)
            }
        };
        installed.unwrap_or_else(|error| Installed::Unreadable(error.message))
    }
}

pub(crate) async fn execute(access: &Access, addon_action: &AddonAction) -> Outcome {
    let Some(addons) = &access.addons else { return Outcome::Failed("there are no credentials".to_owned()) };
    let api = addons.api.afresh();
    let result = match addon_action {
        AddonAction::Release { chart, version, from, after, unlock, .. } => {
            let (version, number) = (version.as_deref(), after.saturating_add(1));
            match release::prepare(&api, chart, *after, *unlock).await {
                Ok(()) => addons.helm.release(&Revision { chart, version, number, is_install: from.is_none() }).await,
                Err(error) => Err(error),
            }
        }
        AddonAction::Apply { manifests, create, update, .. } => {
            objects::apply(&api, manifests, |at| create.contains(&at) || update.contains(&at)).await
        }
    };
    outcome(result)
}

/// Who has taken over the object with this metadata, by the marks that each leaves on what it applies.
fn adopter(metadata: &Value) -> Option<Adopter> {
    let has = |section: &str, key: &str| metadata[section].get(key).is_some();
    let managers = metadata["managedFields"].as_array().into_iter().flatten();
    let mut managers = managers.filter_map(|fields| fields["manager"].as_str());
    if has("labels", "helm.toolkit.fluxcd.io/name") || has("labels", "kustomize.toolkit.fluxcd.io/name") {
        return Some(Adopter::Flux);
    }
    let is_argo = has("annotations", "argocd.argoproj.io/tracking-id")
        || has("labels", "argocd.argoproj.io/instance")
        || managers.any(|manager| manager == "argocd-controller");
    is_argo.then_some(Adopter::ArgoCd)
}

fn to_node(value: &Value) -> Node {
    match value {
        Value::String(text) => text.into(),
        Value::Array(items) => Node::list(items.iter().map(to_node)),
        Value::Object(map) => map.iter().map(|(key, value)| (key, to_node(value))).collect::<Map>().into(),
        scalar => Node::plain(scalar.to_string()),
    }
}
