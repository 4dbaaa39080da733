//! Verifying the server's certificate, and remembering one that fails, so that the error can show its fingerprint.

use std::sync::{Arc, Mutex};

use ichor_engine::lock;
use ichor_log::describe;
use ichor_yaml::{Diagnostic, Source};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use sha2::{Digest, Sha256};

use crate::config::Trust;
use crate::rules::UNTRUSTED;

#[derive(Debug)]
pub(super) struct Verifier {
    provider: Arc<CryptoProvider>,
    /// `None` if only the pins count, or if the system has no roots.
    roots: Option<Arc<dyn ServerCertVerifier>>,
    trust: Trust,
    rejection: Mutex<Option<Diagnostic>>,
}

impl Verifier {
    pub(super) fn new(trust: &Trust) -> Result<Arc<Self>, Diagnostic> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let roots: Option<Arc<dyn ServerCertVerifier>> = match trust {
            Trust::Fingerprints(_) => None,
            Trust::SystemRoots => {
                rustls_platform_verifier::Verifier::new(provider.clone()).ok().map(|it| Arc::new(it) as _)
            }
            Trust::CaFile(path) => {
                let help =
                    "copy /etc/pve/pve-root-ca.pem from a host, and give its path, relative to the spec, as `ca`";
                let source = Source::read_sensitive(path).map_err(|finding| finding.help(help))?;
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(CertificateDer::pem_slice_iter(source.text().as_bytes()).flatten());
                let verifier = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone()).build();
                let is_empty = |_| UNTRUSTED.finding(format!("{} has no PEM certificate", path.display())).help(help);
                Some(verifier.map_err(is_empty)?)
            }
        };
        Ok(Arc::new(Self { provider, roots, trust: trust.clone(), rejection: Mutex::default() }))
    }

    pub(super) fn client_config(self: &Arc<Self>) -> Result<ClientConfig, rustls::Error> {
        let builder =
            ClientConfig::builder_with_provider(self.provider.clone()).with_safe_default_protocol_versions()?;
        Ok(builder.dangerous().with_custom_certificate_verifier(self.clone()).with_no_client_auth())
    }

    /// Why the last certificate was rejected, if it was.
    pub(super) fn rejection(&self) -> Option<Diagnostic> {
        lock(&self.rejection).clone()
    }

    fn explain(&self, server: &str, digest: &[u8], error: &rustls::Error) -> Diagnostic {
        let fingerprint = digest.iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":");
        let is_unknown_ca = matches!(
            error,
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)
        );
        let (reason, other_fix) = match &self.trust {
            Trust::Fingerprints(_) => {
                ("it is not among `fingerprints`".to_owned(), "Proxmox renews its certificates, so `ca` lasts longer")
            }
            _ if is_unknown_ca => (
                "it is signed by an unknown CA".to_owned(),
                "or, better, set `ca` to a copy of the host's /etc/pve/pve-root-ca.pem, which outlasts its certificates",
            ),
            _ => (
                describe(error),
                "or use a name in `url` that the certificate is valid for, and renew it if it has expired",
            ),
        };
        UNTRUSTED.finding(format!("the certificate of {server} is not trusted: {reason}")).help(format!(
            "if `pvenode cert info` on the host shows this fingerprint, pin it under `provider.proxmox`:\n  \
             fingerprints: [\"{fingerprint}\"]\n{other_fix}"
        ))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let digest: [u8; 32] = Sha256::digest(leaf).into();
        let verdict = match (&self.roots, &self.trust) {
            (Some(roots), _) => roots.verify_server_cert(leaf, intermediates, server, ocsp, now),
            (None, Trust::Fingerprints(pins)) if pins.contains(&digest) => Ok(ServerCertVerified::assertion()),
            (None, _) => Err(CertificateError::UnknownIssuer.into()),
        };
        *lock(&self.rejection) = verdict.as_ref().err().map(|error| self.explain(&server.to_str(), &digest, error));
        verdict
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
