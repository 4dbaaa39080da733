//! Seeing which credentials each node accepts. A config that names a credential is not yet its effect.

use futures::{StreamExt, TryStreamExt};
use ichor_log::describe;
use ichor_spec::Host;
use ichor_talos_api::{Credentials, Peer};
use ichor_talos_config::{Rotation, RotationPhase};
use serde_json::json;
use tokio::time::timeout;

use super::call;
use crate::access::{Access, is_refusal, kubernetes_admin, talos_admin, why_unconnected};
use crate::execute::{STEP_TIMEOUT, no_credentials};
use crate::kubernetes::Kubernetes;
use crate::observe::running_config;
use crate::step_error::StepError;

const AT_ONCE: usize = 16;

pub(super) struct Checks<'a> {
    pub(super) access: &'a Access,
    pub(super) rotation: &'a Rotation,
    pub(super) addresses: &'a [Host],
}

impl Checks<'_> {
    pub(super) async fn talos_api(&self, phase: RotationPhase) -> Result<(), StepError> {
        let [old, new] = self.rotation.issuers();
        let credentials = match phase {
            RotationPhase::Old => talos_admin(&old, old.talos_ca().text())?,
            RotationPhase::Accepting => talos_admin(&new, new.talos_ca().text())?,
            _ => talos_admin(&new, self.rotation.new_secrets().talos_ca().text())?,
        };
        let checks: Vec<_> = self.addresses.iter().map(|address| self.connects(address, &credentials)).collect();
        futures::stream::iter(checks).buffer_unordered(AT_ONCE).try_collect().await
    }

    async fn connects(&self, address: &Host, credentials: &Credentials) -> Result<(), StepError> {
        let reason = match self.access.talos_as(address, credentials).await {
            Ok(Peer::Ours(_)) => return Ok(()),
            Ok(_) => "its certificate is not from that CA".to_owned(),
            Err(answer) => why_unconnected(&answer).to_owned(),
        };
        Err(StepError::retryable(format!("{address}: {reason}")))
    }

    pub(super) async fn old_talosconfig_is_refused(&self) -> Result<(), StepError> {
        let roots = self.rotation.new_secrets().talos_ca().text();
        let old = talos_admin(self.rotation.old_secrets(), roots)?;
        // The nodes take the new certificate, so the other one does not fail for some other reason.
        self.talos_api(RotationPhase::New).await?;
        for address in self.addresses {
            if !is_refusal(&self.access.talos_as(address, &old).await) {
                return Err(StepError::retryable(format!("{address} has not refused it")));
            }
        }
        Ok(())
    }

    pub(super) async fn old_kubeconfig_is_refused(&self) -> Result<(), StepError> {
        let cluster = self.access.cluster.as_deref().ok_or_else(no_credentials)?;
        let [old, _] = self.rotation.issuers();
        for (secrets, is_accepted) in [(self.rotation.new_secrets(), true), (&old, false)] {
            let (endpoint, _) = kubernetes_admin(&self.access.provider, cluster, secrets).await?;
            for (name, server) in self.api_servers(&endpoint).await? {
                let status = timeout(STEP_TIMEOUT, server.readyz()).await;
                let status = status.map_err(|_| StepError::retryable(format!("{name}: timed out")))?;
                let status = status.map_err(|error| StepError::retryable(format!("{name}: {}", describe(&error))))?;
                if !(if is_accepted { status.is_success() } else { status == http::StatusCode::UNAUTHORIZED }) {
                    let which = if is_accepted { "new" } else { "old" };
                    return Err(StepError::retryable(format!("{name} answers the {which} one with {status}")));
                }
            }
        }
        Ok(())
    }

    /// Has each API server review the bearer tokens.
    pub(super) async fn tokens(&self, accepted: &str, refused: Option<&str>) -> Result<(), StepError> {
        let endpoint = self.access.kubernetes.as_ref().ok_or_else(no_credentials)?;
        for (name, server) in self.api_servers(endpoint).await? {
            if !is_valid(&server, accepted).await? {
                return Err(StepError::retryable(format!("{name} does not accept the current token")));
            }
            if let Some(refused) = refused
                && is_valid(&server, refused).await?
            {
                return Err(StepError::retryable(format!("{name} still accepts the old token")));
            }
        }
        Ok(())
    }

    /// Each control plane's own API server, or the endpoint if a firewall hides them.
    async fn api_servers(&self, endpoint: &Kubernetes) -> Result<Vec<(String, Kubernetes)>, StepError> {
        if self.addresses.is_empty() {
            return Ok(vec![("the API server".to_owned(), endpoint.clone())]);
        }
        let mut servers = Vec::new();
        for address in self.addresses {
            let Ok(Peer::Ours(node)) = self.access.talos(address).await else {
                return Err(StepError::retryable(format!("{address} does not answer")));
            };
            let config = crate::execute::call_node(STEP_TIMEOUT, running_config(&node)).await?;
            let server = endpoint.at(address, config.api_port().try_into().unwrap_or_default());
            servers.push((
                format!("the API server at {address}"),
                server.map_err(|it| StepError::failed(it.to_string()))?,
            ));
        }
        Ok(servers)
    }
}

async fn is_valid(server: &Kubernetes, token: &str) -> Result<bool, StepError> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
    let reply =
        call(&server.client, http::Method::POST, "/apis/authentication.k8s.io/v1/tokenreviews", &review).await?;
    Ok(reply["status"]["authenticated"] == true)
}
