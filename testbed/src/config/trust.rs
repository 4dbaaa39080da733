//! The CAs and keys that a config accepts, which are more than those it issues from during a rotation.

use anyhow::Result;

use super::{Config, from_base64, items, texts};
use crate::pki::Authority;

impl Config {
    /// In PEM, the issuing CA first.
    pub(crate) fn talos_trust(&self) -> String {
        let accepted = items(self.at("/machine/acceptedCAs")).map(|entry| from_base64(&entry["crt"]));
        [self.talos_ca().certificate].into_iter().chain(accepted).collect()
    }

    pub(crate) fn kubernetes_trust(&self) -> String {
        let old_form = items(self.at("/cluster/acceptedCAs")).map(|entry| from_base64(&entry["crt"]));
        let mut all = vec![self.kubernetes_ca().certificate];
        all.extend(old_form.chain(texts(&self.document("KubeAPIServerCAConfig")["acceptedCAs"])));
        all.dedup();
        all.concat()
    }

    pub(crate) fn kubernetes_authority(&self) -> Result<Authority> {
        Ok(Authority::load(&self.kubernetes_ca())?.trusting(self.kubernetes_trust()))
    }

    /// The key that signs service account tokens, and then the others that verify them.
    pub(crate) fn service_account_keys(&self) -> String {
        let accepted = texts(&self.document("KubeServiceAccountConfig")["accepted"]["publicKeys"]);
        [self.service_account_key()].into_iter().chain(accepted).collect()
    }

    /// When this differs between two configs, Talos restarts the kubelet and the static pods. It does not change the
    /// kubelet's spec.
    pub(crate) fn kubernetes_secrets(&self) -> (String, Option<String>) {
        (self.kubernetes_trust(), self.bootstrap_token())
    }
}
