//! The parts of a rotation that change no config.

mod checks;
mod token;

use ichor_planner::{RetiredToken, RotationTask, SystemRole};
use ichor_spec::Host;
use ichor_talos_config::{Credential, Pem};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::nodes::retry;
use super::owner_mark;
use crate::access::Access;
use crate::execute::no_credentials;
use crate::kube_api::{ask, optional};
use crate::observe::system_workloads;
use crate::step_error::StepError;

const PAGE: u32 = 500;

pub(crate) async fn run(access: &Access, task: RotationTask, addresses: &[Host]) -> Result<(), StepError> {
    let (rotation, _) = access.rotation.as_ref().ok_or_else(no_credentials)?;
    let client = &access.kubernetes.as_ref().ok_or_else(no_credentials)?.client;
    let checks = checks::Checks { access, rotation, addresses };
    match task {
        RotationTask::CheckTalosApi(phase, _) => checks.talos_api(phase).await,
        RotationTask::CheckBootstrapToken => checks.tokens(rotation.new_secrets().bootstrap_token(), None).await,
        RotationTask::RestartSystemPods(credential) => {
            let new = rotation.new_secrets();
            let renewed =
                if credential == Credential::KubernetesCa { new.kubernetes_ca() } else { new.service_account_key() };
            restart_system_pods(client, credential, renewed).await
        }
        RotationTask::RewriteSecrets => rewrite_secrets(client).await.map(drop),
        RotationTask::CheckRefused(Credential::TalosCa) => checks.old_talosconfig_is_refused().await,
        RotationTask::CheckRefused(Credential::KubernetesCa) => checks.old_kubeconfig_is_refused().await,
        RotationTask::CheckRefused(Credential::Tokens) => {
            let (old, new) = (rotation.old_secrets().bootstrap_token(), rotation.new_secrets().bootstrap_token());
            checks.tokens(new, Some(old)).await
        }
        RotationTask::CheckRefused(Credential::ServiceAccount) => {
            let [old, new] = token::signed_with_both(client, rotation).await?;
            checks.tokens(&new, Some(&old)).await
        }
        RotationTask::CheckRefused(Credential::Secretbox) => match rewrite_secrets(client).await? {
            0 => Ok(()),
            count => Err(StepError::retryable(format!("{count} Secrets were still written with the old key"))),
        },
    }
}

pub(crate) async fn restart_restored_pods(access: &Access, client: &Client) -> Result<(), StepError> {
    // Either CA may be the published one until such a rotation ends, and it restarts the pods itself.
    if access.rotation.as_ref().is_some_and(|(rotation, _)| rotation.credentials().contains(&Credential::KubernetesCa))
    {
        return Ok(());
    }
    let authority = access.kubernetes_ca.as_ref().ok_or_else(no_credentials)?;
    restart_system_pods(client, Credential::KubernetesCa, authority).await
}

/// Whether any of these bootstrap tokens has its Secret, which is what makes it valid.
pub(crate) async fn find_token(client: &Client, ids: &[String]) -> RetiredToken {
    let secrets = Api::<Secret>::namespaced(client.clone(), "kube-system");
    for id in ids {
        match optional(ask(secrets.get_metadata(&token_secret(id))).await) {
            Ok(None) => {}
            Ok(Some(_)) => return RetiredToken::Present,
            Err(error) => return RetiredToken::Unreadable(error.to_string()),
        }
    }
    RetiredToken::Absent
}

pub(crate) async fn revoke_tokens(client: &Client, ids: &[String]) -> Result<(), StepError> {
    let secrets = Api::<Secret>::namespaced(client.clone(), "kube-system");
    for id in ids {
        optional(ask(secrets.delete(&token_secret(id), &DeleteParams::default())).await).map_err(retry)?;
    }
    Ok(())
}

fn token_secret(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

/// A request whose objects need no type of their own.
async fn call(client: &Client, method: http::Method, path: &str, body: &Value) -> Result<Value, StepError> {
    let kind = if method == http::Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let request = http::Request::builder().method(method).uri(path).header("content-type", kind).body(body);
    ask(client.request(request.map_err(|error| StepError::failed(error.to_string()))?)).await.map_err(retry)
}

/// The annotation names the new credential, so a second run restarts nothing.
async fn restart_system_pods(client: &Client, credential: Credential, renewed: &Pem) -> Result<(), StepError> {
    let annotations = json!({format!("ichor/rotated-{}", credential.name()): owner_mark(renewed)});
    let patch = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
    for workload in system_workloads(client).await.map_err(StepError::retryable)? {
        let Some((namespace, name)) = workload.name.split_once('/') else { continue };
        // A pod that started before the controller manager has published the new CA would get the old one.
        let path = format!("/api/v1/namespaces/{namespace}/configmaps/kube-root-ca.crt");
        if credential == Credential::KubernetesCa {
            let published = call(client, http::Method::GET, &path, &Value::Null).await?;
            if !published["data"]["ca.crt"].as_str().is_some_and(|text| text.contains(renewed.text().trim())) {
                return Err(StepError::retryable(format!("{namespace}/kube-root-ca.crt still has the old CA")));
            }
        }
        let kind = if workload.role == SystemRole::CoreDns { "deployments" } else { "daemonsets" };
        let path = format!("/apis/apps/v1/namespaces/{namespace}/{kind}/{name}");
        call(client, http::Method::PATCH, &path, &patch).await?;
    }
    Ok(())
}

/// Returns how many Secrets were written. An empty patch makes the API server write an object only if it was encrypted
/// with another key than the first. No Secret's data is read.
async fn rewrite_secrets(client: &Client) -> Result<usize, StepError> {
    let (mut params, mut written) = (ListParams::default().limit(PAGE), 0);
    loop {
        let page = ask(Api::<Secret>::all(client.clone()).list_metadata(&params)).await.map_err(retry)?;
        for listed in &page.items {
            let secrets = Api::<Secret>::namespaced(client.clone(), &listed.namespace().unwrap_or_default());
            let (name, options, nothing) = (listed.name_any(), PatchParams::default(), Patch::Merge(json!({})));
            let patched = optional(ask(secrets.patch_metadata(&name, &options, &nothing)).await).map_err(retry)?;
            written += usize::from(patched.is_some_and(|it| it.resource_version() != listed.resource_version()));
        }
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(written),
        }
    }
}
