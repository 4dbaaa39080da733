//! Observing and installing add-ons: charts with helm, and manifests by server-side apply.

mod api;
mod gather;
mod helm;
mod objects;
mod release;
mod talos;

use std::sync::Arc;

pub use gather::gather_manifests;
pub use helm::{check_charts, check_helm};
use ichor_planner::{AddonAction, Adopter, Installed};
use ichor_spec::{Addon, Cluster, Content};
use ichor_talos_config::ClientCertificate;
use ichor_yaml::{Map, Node};
use serde_json::Value;
pub(crate) use talos::{Bootstrap, Scope};

use self::api::Api;
use self::helm::{Helm, Revision};
use crate::driver::Driver;
use crate::kube_api::KubeClient;
use crate::kubernetes::Kubernetes;
use crate::step_error::StepError;

/// How many requests run at once while an add-on is observed.
const AT_ONCE: usize = 8;

/// The spec's add-ons, and the clients that install them.
pub(crate) struct Addons {
    pub(crate) all: Vec<Addon>,
    api: Api,
    helm: Helm,
}

impl Addons {
    /// `None` if the spec has no add-ons.
    pub(crate) fn new(
        provider: &Arc<dyn Driver>,
        cluster: &Cluster,
        kubernetes: &Kubernetes,
        admin: ClientCertificate,
    ) -> Option<Arc<Self>> {
        if cluster.addons.is_empty() {
            return None;
        }
        Some(Arc::new(Self {
            all: cluster.addons.clone(),
            api: Api::new(KubeClient::new(kubernetes.client.clone()), "ichor"),
            helm: Helm::new(Arc::clone(provider), cluster, admin),
        }))
    }

    pub(crate) async fn look(&self, addon: &Addon) -> Installed {
        let api = self.api.without_cache();
        let installed = match &addon.content {
            Content::Chart(chart) => release::look(&api, chart).await,
            Content::Manifests(manifests) => {
                objects::presences(&api, manifests, addon.manage).await.map(Installed::Objects)
            }
        };
        installed.unwrap_or_else(|error| Installed::Unreadable(error.to_string()))
    }

    pub(crate) async fn execute(&self, action: &AddonAction) -> Result<(), StepError> {
        let api = self.api.without_cache();
        match action {
            AddonAction::Release { chart, version, from, after, unlock, .. } => {
                release::prepare(&api, chart, *after, *unlock).await?;
                let revision = Revision {
                    chart,
                    version: version.as_deref(),
                    number: after.saturating_add(1),
                    is_install: from.is_none(),
                };
                self.helm.release(&revision).await
            }
            AddonAction::Apply { manifests, create, update, .. } => {
                objects::apply(&api, manifests, |index| create.contains(&index) || update.contains(&index)).await
            }
        }
    }
}

/// The GitOps tool that manages the object with this metadata, going by its labels, annotations and field managers.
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
