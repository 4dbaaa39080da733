//! Making the bundle that a rotation leads to.

use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::DnType::OrganizationName;

use super::pki::Algorithm;
use super::{CertificateError, Identity, Pem, Secrets, random, secret, token};
use crate::{Config, Credential};

impl Secrets {
    /// This bundle with new values for `credentials`. Each new key is of the same type as the one that it replaces.
    pub fn renewed(&self, credentials: &[Credential], now: SystemTime) -> Result<Self, CertificateError> {
        let authority =
            |old: &Identity, name| Identity::authority(Algorithm::of(&old.key), &[(OrganizationName, name)], now);
        let mut new = self.clone();
        new.retired.rotations = self.retired.rotations.saturating_add(1);
        for credential in Credential::ALL.into_iter().filter(|credential| credentials.contains(credential)) {
            match credential {
                Credential::TalosCa => new.replace_talos_ca(authority(&self.talos, "talos")?),
                Credential::KubernetesCa => new.replace_kubernetes_ca(authority(&self.kubernetes, "kubernetes")?),
                Credential::Tokens => {
                    new.retired.bootstrap_token_ids.insert(0, self.bootstrap_token_id().to_owned());
                    (new.bootstrap_token, new.trustd_token) = (secret(token()?), secret(token()?));
                }
                Credential::ServiceAccount => {
                    new.service_account_key = Algorithm::of(&self.service_account_key).generate()?;
                }
                Credential::Secretbox => {
                    new.retired.secretbox_keys.splice(0..0, self.secretbox_key.clone());
                    new.secretbox_key = Some(secret(STANDARD.encode(random::<32>()?)));
                }
            }
        }
        Ok(new)
    }

    /// This bundle with the two CAs that a control plane node issues from, as after `talosctl rotate-ca`.
    ///
    /// `None` for a node of another cluster. The etcd CA tells, since no tool rotates it.
    pub fn with_cas_of(&self, config: &Config) -> Option<Self> {
        let pem = |kind, new, old| Pem::from_config(config.moved(kind, new, old)?);
        if pem("EtcdCAConfig", "issuingCA.cert", "cluster.etcd.ca.crt")?.der() != self.etcd.certificate.der() {
            return None;
        }
        let talos = Identity {
            certificate: Pem::from_config(config.at("machine.ca.crt")?)?,
            key: Pem::from_config(config.at("machine.ca.key")?)?,
        };
        let kubernetes = Identity {
            certificate: pem("KubeAPIServerCAConfig", "issuingCA.cert", "cluster.ca.crt")?,
            key: pem("KubeAPIServerCAConfig", "issuingCA.key", "cluster.ca.key")?,
        };
        let mut new = self.clone();
        if talos.certificate.der() != self.talos_ca().der() {
            new.replace_talos_ca(talos);
        }
        if kubernetes.certificate.der() != self.kubernetes_ca().der() {
            new.replace_kubernetes_ca(kubernetes);
        }
        if new != *self {
            new.retired.rotations = self.retired.rotations.saturating_add(1);
        }
        Some(new)
    }

    fn replace_talos_ca(&mut self, new: Identity) {
        let old = std::mem::replace(&mut self.talos, new);
        self.retired.talos_cas.insert(0, old.certificate);
    }

    fn replace_kubernetes_ca(&mut self, new: Identity) {
        let old = std::mem::replace(&mut self.kubernetes, new);
        self.retired.kubernetes_cas.insert(0, old.certificate);
    }
}
