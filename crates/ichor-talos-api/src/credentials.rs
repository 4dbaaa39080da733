//! The client's certificate, and the ways to verify a node's identity.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::RootCertStore;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use sha2::{Digest, Sha256};

/// A cluster's Talos CA and a client certificate from it: the `ca`, `crt` and `key` of a talosconfig.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) roots: Arc<RootCertStore>,
    pub(crate) identity: Arc<CertifiedKey>,
}

/// Which part of some [`Credentials`] could not be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the Talos credentials are unusable: {0}")]
pub struct InvalidCredentials(&'static str);

impl Credentials {
    /// Reads PEM text. `ca` may hold several certificates, and `key` may bear Talos's `ED25519 PRIVATE KEY` label.
    pub fn from_pem(ca: &str, certificate: &str, key: &str) -> Result<Self, InvalidCredentials> {
        let mut roots = RootCertStore::empty();
        for authority in certificates(ca).ok_or(InvalidCredentials("the CA is not a PEM certificate"))? {
            roots.add(authority).map_err(|_| InvalidCredentials("the CA certificate is damaged"))?;
        }
        let chain = certificates(certificate).ok_or(InvalidCredentials("the client certificate is not PEM"))?;
        let key = pem::parse(key)
            .ok()
            .and_then(|block| PrivateKeyDer::try_from(block.into_contents()).ok())
            .ok_or(InvalidCredentials("the client key is not a PEM private key"))?;
        let identity = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())
            .map_err(|_| InvalidCredentials("the client key does not belong to the client certificate"))?;
        Ok(Self { roots: Arc::new(roots), identity: Arc::new(identity) })
    }

    /// Why a node whose clock agrees with this machine's would refuse the client certificate.
    pub fn flaw(&self) -> Option<String> {
        let (_, certificate) = x509_parser::parse_x509_certificate(self.identity.cert.first()?).ok()?;
        let (validity, now) = (certificate.validity(), x509_parser::time::ASN1Time::now());
        let usage = certificate.extended_key_usage().ok().flatten();
        if now > validity.not_after {
            Some(format!("expired on {}", validity.not_after))
        } else if now < validity.not_before {
            Some(format!("is not valid until {}", validity.not_before))
        } else {
            let is_exact = usage.is_some_and(|usage| usage.value.client_auth && !usage.value.server_auth);
            (!is_exact).then(|| "is not exclusively for client authentication".to_owned())
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Credentials").finish_non_exhaustive()
    }
}

fn certificates(text: &str) -> Option<Vec<CertificateDer<'static>>> {
    let blocks = pem::parse_many(text).ok()?.into_iter().filter(|block| block.tag() == "CERTIFICATE");
    Some(blocks.map(|block| block.into_contents().into()).collect::<Vec<_>>()).filter(|found| !found.is_empty())
}

/// The SHA-256 of a node's public key, written in base64 as its console shows it.
///
/// It changes at each boot, and again when the node's clock is set or its addresses change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 32]);

/// Text that is not a [`Fingerprint`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a fingerprint is 44 characters of base64 that end in `=`, as on the node's console")]
pub struct InvalidFingerprint;

impl Fingerprint {
    pub(crate) fn of(subject_public_key_info: &[u8]) -> Self {
        Self(Sha256::digest(subject_public_key_info).into())
    }
}

impl FromStr for Fingerprint {
    type Err = InvalidFingerprint;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = STANDARD.decode(text.trim()).map_err(|_| InvalidFingerprint)?;
        bytes.try_into().map(Self).map_err(|_| InvalidFingerprint)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&STANDARD.encode(self.0))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
