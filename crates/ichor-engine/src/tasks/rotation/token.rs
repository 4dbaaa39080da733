//! Service account tokens that differ only in the key that signed them.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ichor_talos_config::{Pem, Rotation};
use serde_json::json;

use super::call;
use crate::step_error::StepError;

/// A token with the old key, and one with the new. Their claims are those of a token that the API server has issued for
/// an account with no permissions.
pub(super) async fn signed_with_both(client: &kube::Client, rotation: &Rotation) -> Result<[String; 2], StepError> {
    let request =
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": 600}});
    let path = "/api/v1/namespaces/kube-node-lease/serviceaccounts/default/token";
    let issued = call(client, http::Method::POST, path, &request).await?;
    let claims = issued["status"]["token"].as_str().and_then(|token| token.split('.').nth(1)).unwrap_or_default();
    let [old, new] = [rotation.old_secrets(), rotation.new_secrets()].map(|it| sign(claims, it.service_account_key()));
    let (old, new) = old.zip(new).ok_or_else(|| StepError::failed("the key is neither RSA nor ECDSA P-256"))?;
    Ok([old, new])
}

fn sign(claims: &str, key: &Pem) -> Option<String> {
    let unsigned =
        |algorithm: &str| format!("{}.{claims}", URL_SAFE_NO_PAD.encode(json!({"alg": algorithm}).to_string()));
    let random = SystemRandom::new();
    let (text, signature) = match RsaKeyPair::from_der(key.der()).or_else(|_| RsaKeyPair::from_pkcs8(key.der())) {
        Ok(pair) => {
            let (text, mut signature) = (unsigned("RS256"), vec![0; pair.public_modulus_len()]);
            pair.sign(&RSA_PKCS1_SHA256, &random, text.as_bytes(), &mut signature).ok()?;
            (text, signature)
        }
        Err(_) => {
            let pair = EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, key.der()).ok()?;
            let text = unsigned("ES256");
            let signature = pair.sign(&random, text.as_bytes()).ok()?.as_ref().to_vec();
            (text, signature)
        }
    };
    Some(format!("{text}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
