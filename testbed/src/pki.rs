//! Certificates, made from nothing but the keys in a config.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rcgen::{CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair, PublicKeyData};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::time_provider::TimeProvider;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig};
use sha2::{Digest, Sha256};
use time::OffsetDateTime;

/// A certificate and its key, in PEM. Either may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PemPair {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

/// A CA that can sign.
pub(crate) struct Authority {
    pub(crate) certificate: String,
    /// The CAs that its owner accepts, this one among them.
    pub(crate) trusted: String,
    issuer: Issuer<'static, KeyPair>,
}

/// What a leaf certificate says. With `hosts` it serves; `client` adds client authentication.
#[derive(Default)]
pub(crate) struct Subject<'a> {
    pub(crate) name: &'a str,
    pub(crate) organization: &'a str,
    pub(crate) hosts: Vec<String>,
    pub(crate) client: bool,
    pub(crate) clock_skew: i64,
}

impl<'a> Subject<'a> {
    pub(crate) fn client(name: &'a str, organization: &'a str) -> Self {
        Self { name, organization, client: true, ..Self::default() }
    }
}

impl Authority {
    pub(crate) fn load(pair: &PemPair) -> Result<Self> {
        let issuer = Issuer::from_ca_cert_pem(&pair.certificate, load_key(&pair.key)?)?;
        Ok(Self::new(pair.certificate.clone(), issuer))
    }

    fn new(certificate: String, issuer: Issuer<'static, KeyPair>) -> Self {
        Self { trusted: certificate.clone(), certificate, issuer }
    }

    pub(crate) fn trusting(self, trusted: String) -> Self {
        Self { trusted, ..self }
    }

    /// The CA of maintenance mode: new at each boot, with an empty subject.
    pub(crate) fn throwaway() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let key = ed25519_key()?;
        Ok(Self::new(params.self_signed(&key)?.pem(), Issuer::new(params, key)))
    }

    /// A new CA, for a cluster that has no config to take one from.
    pub(crate) fn named(name: &str) -> Result<Self> {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        Ok(Self::new(params.self_signed(&key)?.pem(), Issuer::new(params, key)))
    }

    /// A certificate for a new P-256 key.
    pub(crate) fn issue(&self, subject: Subject<'_>) -> Result<PemPair> {
        self.certify(subject, &KeyPair::generate()?)
    }

    /// Like Talos's own, it lasts a day from the node's "now", and is not backdated.
    pub(crate) fn certify(&self, subject: Subject<'_>, key: &KeyPair) -> Result<PemPair> {
        let serves = !subject.hosts.is_empty();
        let mut params = CertificateParams::new(subject.hosts)?;
        params.distinguished_name = DistinguishedName::new();
        for (kind, text) in [(DnType::OrganizationName, subject.organization), (DnType::CommonName, subject.name)] {
            if !text.is_empty() {
                params.distinguished_name.push(kind, text);
            }
        }
        params.not_before = now(subject.clock_skew);
        params.not_after = params.not_before + time::Duration::days(1);
        params.key_usages = vec![rcgen::KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages.extend(serves.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        params.extended_key_usages.extend(subject.client.then_some(ExtendedKeyUsagePurpose::ClientAuth));
        Ok(PemPair { certificate: params.signed_by(key, &self.issuer)?.pem(), key: key.serialize_pem() })
    }
}

/// Whether a TLS server asks for a client certificate, and from which CA.
pub(crate) enum ClientAuth<'a> {
    None,

    /// Any certificate passes the handshake, as at kube-apiserver, and is judged later by [`is_trusted`].
    Unchecked,
    Required(&'a str),
}

pub(crate) fn server_tls(
    own: &PemPair,
    clients: ClientAuth<'_>,
    alpn: &[&str],
    skew: i64,
) -> Result<Arc<ServerConfig>> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = |ca| anyhow::Ok(WebPkiClientVerifier::builder_with_provider(roots(ca)?, provider.clone()));
    let verifier = match clients {
        ClientAuth::None => WebPkiClientVerifier::no_client_auth(),

        ClientAuth::Unchecked => Arc::new(AnyClient(provider.signature_verification_algorithms)),
        ClientAuth::Required(ca) => verifier(ca)?.build()?,
    };
    let mut config = ServerConfig::builder_with_details(provider, Arc::new(Clock(skew)))
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![certificate_der(&own.certificate)?], key_der(&own.key)?)?;
    config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
    Ok(Arc::new(config))
}

pub(crate) fn client_tls(authority: &Authority, subject: Subject<'_>) -> Result<Arc<ClientConfig>> {
    let own = authority.issue(subject)?;
    let mut config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(&authority.trusted)?)
        .with_client_auth_cert(vec![certificate_der(&own.certificate)?], key_der(&own.key)?)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config))
}

pub(crate) fn is_trusted(client: &CertificateDer<'_>, trusted: &str) -> bool {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier =
        roots(trusted).ok().and_then(|roots| WebPkiClientVerifier::builder_with_provider(roots, provider).build().ok());
    verifier.is_some_and(|verifier| verifier.verify_client_cert(client, &[], UnixTime::now()).is_ok())
}

#[derive(Debug)]
struct AnyClient(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[rustls::DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::Error::General("only TLS 1.3 is served".to_owned()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[derive(Debug)]
struct Clock(i64);

impl TimeProvider for Clock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_secs(now(self.0).unix_timestamp().try_into().ok()?)))
    }
}

fn now(skew: i64) -> OffsetDateTime {
    OffsetDateTime::now_utc() + time::Duration::seconds(skew)
}

fn roots(ca: &str) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for block in pem::parse_many(ca)? {
        roots.add(block.into_contents().into())?;
    }
    Ok(Arc::new(roots))
}

fn certificate_der(text: &str) -> Result<CertificateDer<'static>> {
    Ok(pem::parse(text).context("reading a certificate")?.into_contents().into())
}

fn key_der(text: &str) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::try_from(pem::parse(text).context("reading a key")?.into_contents()).map_err(anyhow::Error::msg)
}

fn load_key(text: &str) -> Result<KeyPair> {
    Ok(KeyPair::try_from(&key_der(text)?)?)
}

pub(crate) fn ed25519_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ED25519)?)
}

/// As Talos prints it on the console.
pub(crate) fn fingerprint(key: &KeyPair) -> String {
    base64(Sha256::digest(key.subject_public_key_info()))
}

pub(crate) fn base64(bytes: impl AsRef<[u8]>) -> String {
    base64::Engine::encode(&base64::engine::general_purpose::STANDARD, bytes)
}

pub(crate) fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(crate) fn random_uuid() -> String {
    let digits = format!("{:032x}", fastrand::u128(..));
    [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
}
