//! Keys and certificates, in the encodings that every Talos version reads.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ichor_yaml::Node;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use time::OffsetDateTime;
use x509_parser::certificate::X509Certificate;
use x509_parser::der_parser::parse_der;

use crate::decode::scalar::decode_base64;

pub(super) const CERTIFICATE: &str = "CERTIFICATE";
pub(super) const EC_KEY: &str = "EC PRIVATE KEY";
const ED25519_KEY: &str = "ED25519 PRIVATE KEY";
const RSA_KEY: &str = "RSA PRIVATE KEY";
const PKCS8_KEY: &str = "PRIVATE KEY";

/// Why a key or certificate could not be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CertificateError {
    #[error("a certificate must end after it starts, between the years 1970 and 9999")]
    Validity,
    #[error("the CA in the secrets cannot sign certificates")]
    Authority,
    #[error("the system could not generate a key")]
    Generation,
}

/// A certificate or a private key. Clones are cheap, and `Debug` shows only which of the two it is.
#[derive(Clone, PartialEq)]
pub struct Pem {
    text: Arc<str>,
    first: Arc<pem::Pem>,
}

impl Pem {
    /// The PEM text, as talosctl and kubectl read it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The bytes of the first block.
    pub fn der(&self) -> &[u8] {
        self.first.contents()
    }

    pub(super) fn new(label: &str, der: &[u8]) -> Self {
        let block = pem::Pem::new(label, der);
        let text = pem::encode_config(&block, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF));
        Self { text: text.into(), first: block.into() }
    }

    /// Keeps the text as it is, so that a config made from it equals the one that a node already has.
    pub(crate) fn from_base64(encoded: &str) -> Option<Self> {
        Self::from_text(&String::from_utf8(decode_base64(encoded)?).ok()?)
    }

    fn from_text(text: &str) -> Option<Self> {
        Some(Self { text: text.into(), first: pem::parse(text).ok()?.into() })
    }

    /// The main document has PEM in base64, and the newer documents have it as text.
    pub(crate) fn from_config(value: &Node) -> Option<Self> {
        let text = value.as_str()?;
        Self::from_text(text).or_else(|| Self::from_base64(text))
    }

    /// A trust bundle of two certificates. Everything but the text is about the first.
    pub(crate) fn followed_by(&self, other: &Self) -> Self {
        Self { text: format!("{}\n{}", self.text.trim_end(), other.text).into(), first: Arc::clone(&self.first) }
    }

    /// The public half of a private key.
    pub(crate) fn public_key(&self) -> Option<Self> {
        Some(Self::new("PUBLIC KEY", &self.key_pair()?.subject_public_key_info()))
    }

    /// When a certificate stops being valid.
    pub fn expires(&self) -> SystemTime {
        let seconds = self.certificate().map(|parsed| parsed.validity().not_after.timestamp());
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0))
    }

    /// As configs and kubeconfigs hold it.
    pub fn base64(&self) -> String {
        STANDARD.encode(self.text.as_bytes())
    }

    pub(crate) fn certificate(&self) -> Option<X509Certificate<'_>> {
        let (_, certificate) = x509_parser::parse_x509_certificate(self.der()).ok()?;
        (self.first.tag() == CERTIFICATE).then_some(certificate)
    }

    /// The key, if its label names its encoding: Talos picks the parser by the label.
    pub(super) fn key_pair(&self) -> Option<KeyPair> {
        let pair = KeyPair::try_from(self.der()).ok()?;
        let is_pkcs8 = key_in_pkcs8(self.der()).is_some();
        let is_rsa = pair.algorithm() == &rcgen::PKCS_RSA_SHA256;
        let fits = match self.first.tag() {
            PKCS8_KEY => is_pkcs8,
            ED25519_KEY => pair.algorithm() == &rcgen::PKCS_ED25519,
            RSA_KEY => !is_pkcs8 && is_rsa,
            EC_KEY => !is_pkcs8 && !is_rsa,
            _ => false,
        };
        fits.then_some(pair)
    }

    pub(crate) fn is_key_of(&self, certificate: &Pem) -> bool {
        self.key_pair().zip(certificate.certificate()).is_some_and(|(pair, certificate)| {
            pair.der_bytes() == certificate.public_key().subject_public_key.data.as_ref()
        })
    }

    pub(crate) fn is_signed_by(&self, authority: &Pem) -> bool {
        self.certificate().zip(authority.certificate()).is_some_and(|(certificate, authority)| {
            certificate.issuer().as_raw() == authority.subject().as_raw()
                && certificate.verify_signature(Some(authority.public_key())).is_ok()
        })
    }
}

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.first.tag())
    }
}

/// PKCS#8 is a version, an algorithm, and then the key in the algorithm's own encoding.
fn key_in_pkcs8(der: &[u8]) -> Option<&[u8]> {
    let (_, outer) = parse_der(der).ok()?;
    match outer.as_sequence().ok()?.as_slice() {
        [_, algorithm, key, ..] if algorithm.as_sequence().is_ok() => key.as_slice().ok(),
        _ => None,
    }
}

#[derive(Clone, Copy)]
pub(super) enum Algorithm {
    Ed25519,
    P256,
    Rsa4096,
}

impl Algorithm {
    pub(super) fn of(key: &Pem) -> Self {
        match key.key_pair().map(|pair| pair.algorithm()) {
            Some(algorithm) if algorithm == &rcgen::PKCS_ED25519 => Self::Ed25519,
            Some(algorithm) if algorithm == &rcgen::PKCS_RSA_SHA256 => Self::Rsa4096,
            _ => Self::P256,
        }
    }

    /// Never uses the plain PKCS#8 label, which Talos reads only from v1.10.3.
    pub(super) fn generate(self) -> Result<Pem, CertificateError> {
        let key = || match self {
            Self::Ed25519 => {
                // Straight from the operating system: aws-lc's own generator takes longer to start than a render does.
                let pair = Ed25519KeyPair::from_seed_unchecked(&super::random::<32>().ok()?).ok()?;
                Some(Pem::new(ED25519_KEY, pair.to_pkcs8v1().ok()?.as_ref()))
            }
            Self::P256 => {
                let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).ok()?;
                Some(Pem::new(EC_KEY, pair.private_key().as_der().ok()?.as_ref()))
            }
            Self::Rsa4096 => {
                let pkcs8 = rsa::KeyPair::generate(rsa::KeySize::Rsa4096).ok()?.as_der().ok()?;
                Some(Pem::new(RSA_KEY, key_in_pkcs8(pkcs8.as_ref())?))
            }
        };
        key().ok_or(CertificateError::Generation)
    }
}

/// A certificate and its key.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identity {
    pub(crate) certificate: Pem,
    pub(crate) key: Pem,
}

impl Identity {
    pub(super) fn authority(
        algorithm: Algorithm,
        subject: &[(DnType, &str)],
        now: SystemTime,
    ) -> Result<Self, CertificateError> {
        const DAY: Duration = Duration::from_hours(24);
        // Backdated, so that the CA is already valid on a machine whose hardware clock is set to local time.
        let validity = now.checked_sub(DAY).zip(now.checked_add(DAY * 3650));
        let (not_before, not_after) = validity.ok_or(CertificateError::Validity)?;
        let mut params = params(subject, not_before, not_after)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        params.extended_key_usages.insert(0, ExtendedKeyUsagePurpose::ServerAuth);
        let key = algorithm.generate()?;
        let certificate = key.key_pair().and_then(|pair| params.self_signed(&pair).ok());
        Ok(Self { certificate: Pem::new(CERTIFICATE, certificate.ok_or(CertificateError::Generation)?.der()), key })
    }

    pub(crate) fn issue_client(
        &self,
        subject: &[(DnType, &str)],
        not_before: SystemTime,
        not_after: SystemTime,
    ) -> Result<Self, CertificateError> {
        let mut params = params(subject, not_before, not_after)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        let signer = self.key.key_pair().ok_or(CertificateError::Authority)?;
        // A cluster that avoids Ed25519 for its CA, as FIPS builds do, refuses it from clients too.
        let algorithm = if signer.algorithm() == &rcgen::PKCS_ED25519 { Algorithm::Ed25519 } else { Algorithm::P256 };
        let key = algorithm.generate()?;
        let issuer = Issuer::from_ca_cert_der(&self.certificate.der().into(), signer).ok();
        let signed = key.key_pair().zip(issuer).and_then(|(pair, issuer)| params.signed_by(&pair, &issuer).ok());
        let certificate = signed.map(|signed| Pem::new(CERTIFICATE, signed.der()));
        let certificate = certificate.filter(|certificate| certificate.is_signed_by(&self.certificate));
        Ok(Self { certificate: certificate.ok_or(CertificateError::Authority)?, key })
    }
}

fn params(
    subject: &[(DnType, &str)],
    not_before: SystemTime,
    not_after: SystemTime,
) -> Result<CertificateParams, CertificateError> {
    let date = |time: SystemTime| {
        let seconds = time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
        OffsetDateTime::from_unix_timestamp(seconds.try_into().ok()?).ok()
    };
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) =
        date(not_before).zip(date(not_after)).filter(|(start, end)| start < end).ok_or(CertificateError::Validity)?;
    params.distinguished_name = DistinguishedName::new();
    for (part, value) in subject {
        params.distinguished_name.push(part.clone(), *value);
    }
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    Ok(params)
}
