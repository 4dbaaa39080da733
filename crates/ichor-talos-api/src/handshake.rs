//! One TLS handshake, and what it says about the node.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use x509_parser::prelude::{GeneralName, X509Certificate};

use crate::{Client, ConnectError, Credentials, Fingerprint};

/// How to verify the node at the other end of a stream.
#[derive(Clone, Debug)]
pub struct ConnectOptions {
    /// The node's host name or IP address for TLS, which need not be where the stream leads.
    ///
    /// It is not checked, since NAT and tunnel addresses are not among the [`Client::certified_names`].
    pub name: String,
    /// Without them, every configured node is [`Peer::Foreign`].
    pub credentials: Option<Credentials>,
    /// The key that a node in maintenance mode must have.
    pub fingerprint: Option<Fingerprint>,
}

impl ConnectOptions {
    /// Options with no pinned fingerprint.
    pub fn new(name: impl Into<String>, credentials: Option<Credentials>) -> Self {
        Self { name: name.into(), credentials, fingerprint: None }
    }
}

/// The kind of node that a handshake found.
#[derive(Debug)]
pub enum Peer {
    /// A node with no config: it asked for no client certificate. Only its fingerprint says which machine it is.
    Maintenance { client: Client, fingerprint: Fingerprint },
    /// A node whose certificate is from our CA, and which accepted ours.
    Ours(Client),
    /// A node that is configured with another CA.
    Foreign {
        /// The common name in its certificate, which Talos sets to the host name. It is not verified.
        name: Option<String>,
    },
}

/// Does the TLS and HTTP/2 handshakes over `stream`.
pub async fn connect<S>(stream: S, options: &ConnectOptions) -> Result<Peer, ConnectError>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let name =
        ServerName::try_from(options.name.clone()).map_err(|_| ConnectError::InvalidName(options.name.clone()))?;
    let provider = Arc::new(aws_lc_rs::default_provider());
    let witness = Arc::new(Witness {
        algorithms: provider.signature_verification_algorithms,
        identity: options.credentials.as_ref().map(|credentials| credentials.identity.clone()),
        chain: OnceLock::new(),
        asked_for_certificate: AtomicBool::new(false),
    });
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(failed)?
        .dangerous()
        .with_custom_certificate_verifier(witness.clone())
        .with_client_cert_resolver(witness.clone());
    // Offered but not required: Talos 1.7.0 to 1.8.1 selects no protocol.
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.resumption = Resumption::disabled();

    let tls = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
    let Some((leaf, intermediates)) = witness.chain.get().and_then(|chain| chain.split_first()) else {
        return Err(match tls {
            Ok(_) => failed("the peer sent no certificate"),
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionRefused => ConnectError::Refused,
            Err(error) => failed(ichor_log::describe(&error)),
        });
    };
    let (_, parsed) = x509_parser::parse_x509_certificate(leaf).map_err(failed)?;

    if !witness.asked_for_certificate.load(Ordering::SeqCst) {
        let tls = tls.map_err(failed)?;
        let found = Fingerprint::of(parsed.public_key().raw);
        if let Some(pinned) = options.fingerprint.filter(|pinned| *pinned != found) {
            return Err(ConnectError::WrongFingerprint { pinned, found });
        }
        return Ok(Peer::Maintenance {
            client: Client::over(tls, &options.name, Vec::new()).await?,
            fingerprint: found,
        });
    }

    let instant = |seconds: i64| UNIX_EPOCH + Duration::from_secs(seconds.try_into().unwrap_or(0));
    let not_before = instant(parsed.validity().not_before.timestamp());
    let not_after = instant(parsed.validity().not_after.timestamp());
    // The chain is verified at a time when the leaf is valid, so that a wrong clock never makes our node look foreign.
    let valid_at = UnixTime::since_unix_epoch(not_before.duration_since(UNIX_EPOCH).unwrap_or_default());
    let is_ours =
        options.credentials.as_ref().zip(ParsedCertificate::try_from(leaf).ok()).is_some_and(|(credentials, leaf)| {
            let algorithms = witness.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&leaf, &credentials.roots, intermediates, valid_at, algorithms)
                .is_ok()
        });
    if !is_ours {
        let name = parsed.subject().iter_common_name().find_map(|name| name.as_str().ok());
        return Ok(Peer::Foreign { name: name.map(str::to_owned) });
    }
    let now = SystemTime::now();
    if now < not_before {
        return Err(ConnectError::NotYetValid { not_before });
    }
    if now > not_after {
        return Err(ConnectError::Expired { not_after });
    }
    Ok(Peer::Ours(Client::over(tls.map_err(|error| from_io(&error))?, &options.name, names_in(&parsed)).await?))
}

fn names_in(certificate: &X509Certificate<'_>) -> Vec<String> {
    let text = |name: &GeneralName<'_>| match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v6 = || <[u8; 16]>::try_from(*bytes).map(IpAddr::from);
            Some(<[u8; 4]>::try_from(*bytes).map(IpAddr::from).or_else(|_| v6()).ok()?.to_canonical().to_string())
        }
        _ => None,
    };
    let names = certificate.subject_alternative_name().ok().flatten();
    names.iter().flat_map(|names| &names.value.general_names).filter_map(text).collect()
}

pub(crate) fn failed(error: impl ToString) -> ConnectError {
    ConnectError::Handshake(error.to_string())
}

/// Distinguishes a node's rejection of our certificate from a stream that merely broke.
pub(crate) fn from_io(error: &std::io::Error) -> ConnectError {
    use rustls::AlertDescription as Alert;
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::AlertReceived(
            alert @ (Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRequired
            | Alert::CertificateUnknown
            | Alert::DecryptError
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate),
        )) => ConnectError::CredentialsRefused(format!("{alert:?}")),
        _ => failed(ichor_log::describe(error)),
    }
}

/// Records the server's certificate, and whether it asks for ours. This checks only that the server holds its
/// certificate's key. [`connect`] verifies the certificate itself, before any request is sent.
#[derive(Debug)]
struct Witness {
    algorithms: WebPkiSupportedAlgorithms,
    identity: Option<Arc<CertifiedKey>>,
    chain: OnceLock<Vec<CertificateDer<'static>>>,
    asked_for_certificate: AtomicBool,
}

impl ServerCertVerifier for Witness {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.chain
            .get_or_init(|| [leaf].into_iter().chain(intermediates).map(|der| der.clone().into_owned()).collect());
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ResolvesClientCert for Witness {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.asked_for_certificate.store(true, Ordering::SeqCst);
        self.identity.clone()
    }

    fn has_certs(&self) -> bool {
        true
    }
}
