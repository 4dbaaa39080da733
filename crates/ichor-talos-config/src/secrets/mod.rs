//! The secrets bundle: the CAs, keys and tokens that identify a cluster.

mod pki;
mod read;
mod renew;
mod retired;
#[cfg(test)]
mod tests;

use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use ichor_yaml::{Node, map};
use rcgen::DnType::OrganizationName;

use self::pki::Algorithm;
pub(crate) use self::pki::Identity;
pub use self::pki::{CertificateError, Pem};
pub use self::read::SECRETS_RULES;
pub use self::retired::Retired;
use crate::version::Minor;

/// What `talosctl gen secrets` writes. `Debug` hides what is secret.
#[derive(Clone, Debug, PartialEq)]
pub struct Secrets {
    pub(crate) cluster_id: Node,
    pub(crate) cluster_secret: Node,
    pub(crate) bootstrap_token: Node,
    pub(crate) secretbox_key: Option<Node>,
    /// The key that clusters created on Talos v1.2 or older use to encrypt etcd data.
    pub(crate) aescbc_key: Option<Node>,
    pub(crate) trustd_token: Node,
    pub(crate) talos: Identity,
    pub(crate) kubernetes: Identity,
    pub(crate) aggregator: Identity,
    pub(crate) etcd: Identity,
    pub(crate) service_account_key: Pem,
    pub(crate) retired: Retired,
}

impl Secrets {
    /// The secrets of a new cluster.
    ///
    /// From contract v1.7 the service-account key is RSA-4096, which takes seconds to generate. With v1.6 it is P-256
    /// and instant, and the bundle still works with every contract, so that is the one for tests.
    pub fn generate(contract: Minor, now: SystemTime) -> Result<Self, CertificateError> {
        let id_encoding = if contract >= Minor::v1(14) { STANDARD } else { URL_SAFE };
        let service_account = if contract >= Minor::v1(7) { Algorithm::Rsa4096 } else { Algorithm::P256 };
        Ok(Self {
            cluster_id: id_encoding.encode(random::<32>()?).into(),
            cluster_secret: secret(STANDARD.encode(random::<32>()?)),
            bootstrap_token: secret(token()?),
            secretbox_key: Some(secret(STANDARD.encode(random::<32>()?))),
            aescbc_key: None,
            trustd_token: secret(token()?),
            talos: Identity::authority(Algorithm::Ed25519, &[(OrganizationName, "talos")], now)?,
            kubernetes: Identity::authority(Algorithm::P256, &[(OrganizationName, "kubernetes")], now)?,
            aggregator: Identity::authority(Algorithm::P256, &[], now)?,
            etcd: Identity::authority(Algorithm::P256, &[(OrganizationName, "etcd")], now)?,
            service_account_key: service_account.generate()?,
            retired: Retired::default(),
        })
    }

    /// Well-formed values that contain no key, for checking configs without the real secrets. They cannot sign
    /// anything.
    pub fn placeholder() -> Self {
        let key = Pem::new(pki::EC_KEY, b"placeholder");
        let authority = Identity { certificate: Pem::new(pki::CERTIFICATE, b"placeholder"), key: key.clone() };
        let zeros = STANDARD.encode([0; 32]);
        let token = secret("absent.0000000000000000");
        Self {
            cluster_id: Node::from(&zeros),
            cluster_secret: secret(&zeros),
            bootstrap_token: token.clone(),
            secretbox_key: Some(secret(&zeros)),
            aescbc_key: None,
            trustd_token: token,
            talos: authority.clone(),
            kubernetes: authority.clone(),
            aggregator: authority.clone(),
            etcd: authority,
            service_account_key: key,
            retired: Retired::default(),
        }
    }

    /// The bundle as talosctl reads it.
    pub fn to_yaml(&self) -> Node {
        let mut secrets = map! { "bootstraptoken" => &self.bootstrap_token };
        for (name, key) in
            [("aescbcencryptionsecret", &self.aescbc_key), ("secretboxencryptionsecret", &self.secretbox_key)]
        {
            if let Some(key) = key {
                secrets.set(name, key);
            }
        }
        let mut bundle = map! {
            "cluster" => map! { "id" => &self.cluster_id, "secret" => &self.cluster_secret },
            "secrets" => secrets,
            "trustdinfo" => map! { "token" => &self.trustd_token },
            "certs" => map! {
                "etcd" => self.etcd.to_yaml(),
                "k8s" => self.kubernetes.to_yaml(),
                "k8saggregator" => self.aggregator.to_yaml(),
                "k8sserviceaccount" => map! { "key" => secret(self.service_account_key.base64()) },
                "os" => self.talos.to_yaml(),
            },
        };
        if self.retired != Retired::default() {
            bundle.set(Retired::KEY, self.retired.to_yaml());
        }
        bundle
    }

    /// The name under which the cluster's nodes find each other. It is not secret.
    pub fn cluster_id(&self) -> &str {
        self.cluster_id.as_str().unwrap_or_default()
    }

    /// The CA certificate of the Talos API.
    pub fn talos_ca(&self) -> &Pem {
        &self.talos.certificate
    }

    /// The CA certificate of etcd, which stays the same for the life of the cluster.
    pub fn etcd_ca(&self) -> &Pem {
        &self.etcd.certificate
    }

    /// Every CA certificate, with its name.
    pub fn authorities(&self) -> [(&'static str, &Pem); 4] {
        [
            ("Talos", self.talos_ca()),
            ("Kubernetes", self.kubernetes_ca()),
            ("aggregator", &self.aggregator.certificate),
            ("etcd", self.etcd_ca()),
        ]
    }

    /// The token with which a kubelet joins the cluster.
    pub fn bootstrap_token(&self) -> &str {
        self.bootstrap_token.as_str().unwrap_or_default()
    }

    /// The part of that token which names its Secret.
    pub fn bootstrap_token_id(&self) -> &str {
        self.bootstrap_token().split('.').next().unwrap_or_default()
    }

    /// The key that signs service account tokens.
    pub fn service_account_key(&self) -> &Pem {
        &self.service_account_key
    }

    /// The CA certificate of the Kubernetes API.
    pub fn kubernetes_ca(&self) -> &Pem {
        &self.kubernetes.certificate
    }
}

impl Identity {
    pub(crate) fn to_yaml(&self) -> Node {
        map! { "crt" => self.certificate.base64(), "key" => secret(self.key.base64()) }
    }
}

pub(crate) fn secret(value: impl Into<Node>) -> Node {
    let mut node = value.into();
    node.mark_secret();
    ichor_secrecy::remember(&node);
    node
}

fn random<const N: usize>() -> Result<[u8; N], CertificateError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|_| CertificateError::Generation)?;
    Ok(bytes)
}

fn token() -> Result<String, CertificateError> {
    let mut token = String::new();
    while token.len() < 23 {
        // Drawing again, rather than taking a remainder, leaves every character equally likely.
        let [byte] = random()?;
        token.extend(if token.len() == 6 { Some('.') } else { char::from_digit(u32::from(byte % 64), 36) });
    }
    Ok(token)
}
