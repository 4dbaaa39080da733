//! The connection to a cluster, and the credentials for it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ichor_log::{Call, describe};
use ichor_planner::{Answer, Silence};
use ichor_spec::{Cluster, Host};
use ichor_talos_api::{ConnectError, ConnectOptions, Credentials, Peer};
use ichor_talos_config::{ClientCertificate, Pem, Rotation, Secrets, TalosRole};
use ichor_yaml::Diagnostic;
use tokio::time::{Instant, timeout, timeout_at};

use crate::addons::Addons;

use crate::driver::{Driver, Stream};
use crate::examine::Talosconfig;
use crate::kubernetes::Kubernetes;
use crate::rules::CREDENTIALS_UNUSABLE;

const DIAL_TIMEOUT: Duration = Duration::from_secs(4);
/// A tunnel needs a login and several round trips before it connects.
const TUNNEL_TIMEOUT: Duration = Duration::from_secs(9);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The certificates of one run never leave memory. They are valid this long before and after now, for wrong node
/// clocks.
const RUN_CERTIFICATE_MARGIN: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone)]
pub struct Access {
    pub(crate) provider: Arc<dyn Driver>,
    pub(crate) talos: Option<Credentials>,
    pub(crate) kubernetes: Option<Kubernetes>,
    pub(crate) addons: Option<Arc<Addons>>,
    pub(crate) cluster: Option<Arc<Cluster>>,
    /// What the cluster's snapshots are marked with.
    pub(crate) owner: Option<String>,
    /// The certificate that pods must trust, unless a rotation is replacing it.
    pub(crate) kubernetes_ca: Option<Pem>,
    /// The IDs of the bootstrap tokens that rotations have revoked.
    pub(crate) retired_token_ids: Vec<String>,
    /// Set while a rotation is unfinished, with the Talos credentials of its new bundle.
    pub(crate) rotation: Option<(Arc<Rotation>, Credentials)>,
}

impl Access {
    /// Without credentials, only machines in maintenance mode can be read. Every configured node looks foreign.
    pub fn anonymous(provider: Arc<dyn Driver>) -> Self {
        Self {
            provider,
            talos: None,
            kubernetes: None,
            addons: None,
            cluster: None,
            owner: None,
            kubernetes_ca: None,
            retired_token_ids: Vec::new(),
            rotation: None,
        }
    }

    /// Connects to the Talos API with a talosconfig's certificate, and not to Kubernetes.
    pub fn with_talosconfig(provider: Arc<dyn Driver>, talosconfig: &Talosconfig, cluster: Option<&Cluster>) -> Self {
        Self {
            talos: Some(talosconfig.credentials.clone()),
            cluster: cluster.cloned().map(Arc::new),
            ..Self::anonymous(provider)
        }
    }

    /// Connects as the cluster's administrator.
    pub async fn new(provider: Arc<dyn Driver>, cluster: &Cluster, secrets: &Secrets) -> Result<Self, Diagnostic> {
        let (kubernetes, admin) = kubernetes_admin(&provider, cluster, secrets).await?;
        Ok(Self {
            addons: Addons::new(&provider, cluster, &kubernetes, admin),
            provider,
            talos: Some(talos_admin(secrets, secrets.talos_ca().text())?),
            kubernetes: Some(kubernetes),
            cluster: Some(Arc::new(cluster.clone())),
            owner: Some(crate::tasks::owner_mark(secrets.talos_ca())),
            kubernetes_ca: Some(secrets.kubernetes_ca().clone()),
            retired_token_ids: secrets.retired().bootstrap_token_ids.clone(),
            rotation: None,
        })
    }

    /// Connects as the administrator of a cluster whose nodes may be in any phase of the rotation.
    pub async fn during(
        provider: Arc<dyn Driver>,
        cluster: &Cluster,
        rotation: Arc<Rotation>,
    ) -> Result<Self, Diagnostic> {
        let [old, new] = rotation.issuers();
        let mut access = Self::new(provider, cluster, &old).await?;
        let (fallback, _) = kubernetes_admin(&access.provider, cluster, &new).await?;
        access.kubernetes = access.kubernetes.map(|kubernetes| kubernetes.or_else_as(fallback));
        access.rotation = Some((rotation, talos_admin(&new, new.talos_ca().text())?));
        Ok(access)
    }

    pub fn driver(&self) -> Arc<dyn Driver> {
        Arc::clone(&self.provider)
    }

    /// A new connection to the Talos API, or the reason why there is none.
    pub(crate) async fn talos(&self, address: &Host) -> Result<Peer, Answer> {
        self.talos_by(Instant::now() + TUNNEL_TIMEOUT + HANDSHAKE_TIMEOUT, address, ichor_talos_api::PORT).await
    }

    /// Like [`Self::talos`], for any port and with a deadline.
    pub(crate) async fn talos_by(&self, deadline: Instant, address: &Host, port: u16) -> Result<Peer, Answer> {
        let call = Call::poll(ichor_log::Peer::Talos, format!("{} connect", address.with_port(port)));
        let mut met = self.connect(deadline, address, port, self.talos.as_ref()).await;
        if let Some((_, new)) = &self.rotation
            && is_refusal(&met)
        {
            met = self.connect(deadline, address, port, Some(new)).await;
        }
        match &met {
            Ok(Peer::Maintenance { .. }) => call.end("a machine in maintenance mode"),
            Ok(Peer::Ours(_)) => call.end("a node of this cluster"),
            Ok(Peer::Foreign { name }) => call.end(format_args!("a node of another cluster, named {name:?}")),
            Err(answer) => call.end(why_unconnected(answer)),
        }
        met
    }

    /// Like [`Self::talos`], with other credentials.
    pub(crate) async fn talos_as(&self, address: &Host, credentials: &Credentials) -> Result<Peer, Answer> {
        let deadline = Instant::now() + TUNNEL_TIMEOUT + HANDSHAKE_TIMEOUT;
        self.connect(deadline, address, ichor_talos_api::PORT, Some(credentials)).await
    }

    async fn connect(
        &self,
        deadline: Instant,
        address: &Host,
        port: u16,
        credentials: Option<&Credentials>,
    ) -> Result<Peer, Answer> {
        let unreachable = |reason: String| Answer::Silent(Silence::Unreachable(reason));
        let dialled = timeout_at(deadline, dial(&*self.provider, address, port)).await;
        let stream =
            dialled.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|error| match error.kind() {
                io::ErrorKind::ConnectionRefused => Answer::Silent(Silence::PortClosed),
                _ => unreachable(describe(&error)),
            })?;
        let options = ConnectOptions::new(address.to_string(), credentials.cloned());
        let deadline = deadline.min(Instant::now() + HANDSHAKE_TIMEOUT);
        match timeout_at(deadline, ichor_talos_api::connect(stream, &options)).await {
            Ok(Ok(peer)) => Ok(peer),
            // A worker's port accepts connections and sends nothing until a control plane has signed its certificate.
            Err(_) => Err(Answer::Silent(Silence::NoHandshake)),
            Ok(Err(ConnectError::Refused)) => Err(Answer::Silent(Silence::PortClosed)),
            Ok(Err(error @ ConnectError::Handshake(_))) => {
                Err(Answer::Silent(Silence::HandshakeFailed(error.to_string())))
            }
            Ok(Err(error)) => Err(Answer::Unusable(error.to_string())),
        }
    }
}

/// A node that rejects a client certificate may close the connection before its alert has been read.
pub(crate) fn is_refusal(met: &Result<Peer, Answer>) -> bool {
    matches!(met, Err(Answer::Unusable(_) | Answer::Silent(Silence::HandshakeFailed(_))))
}

fn unusable(error: impl std::fmt::Display) -> Diagnostic {
    CREDENTIALS_UNUSABLE.finding(error.to_string()).help("restore the secrets file from your backup")
}

/// A client of the Talos CA in `secrets`, which trusts the servers of the CAs in `roots`.
pub(crate) fn talos_admin(secrets: &Secrets, roots: &str) -> Result<Credentials, Diagnostic> {
    let now = SystemTime::now();
    let client = secrets
        .talos_client(TalosRole::Admin, now - RUN_CERTIFICATE_MARGIN, now + RUN_CERTIFICATE_MARGIN)
        .map_err(unusable)?;
    Credentials::from_pem(roots, client.certificate().text(), client.key().text()).map_err(unusable)
}

pub(crate) async fn kubernetes_admin(
    provider: &Arc<dyn Driver>,
    cluster: &Cluster,
    secrets: &Secrets,
) -> Result<(Kubernetes, ClientCertificate), Diagnostic> {
    let now = SystemTime::now();
    let admin =
        secrets.kubernetes_admin(now - RUN_CERTIFICATE_MARGIN, now + RUN_CERTIFICATE_MARGIN).map_err(unusable)?;
    let kubernetes = Kubernetes::new(Arc::clone(provider), &cluster.kubernetes.endpoint.url, &admin).await;
    Ok((kubernetes.map_err(unusable)?, admin))
}

/// Why [`Access::talos`] gave no connection.
pub(crate) fn why_unconnected(answer: &Answer) -> &str {
    match answer {
        Answer::Silent(Silence::PortClosed) => "the port is closed",
        Answer::Silent(Silence::NoHandshake) => "no TLS handshake",
        Answer::Silent(Silence::HandshakeFailed(reason) | Silence::Unreachable(reason)) | Answer::Unusable(reason) => {
            reason
        }
        _ => "no answer",
    }
}

/// Seeds the TLS library's random numbers, which takes tens of milliseconds that the first handshake need not wait for.
pub fn prepare_tls() {
    let _ = aws_lc_rs::rand::fill(&mut [0]);
}

pub(crate) async fn dial(provider: &dyn Driver, address: &Host, port: u16) -> io::Result<Box<dyn Stream>> {
    let time_limit = if provider.needs_tunnel() { TUNNEL_TIMEOUT } else { DIAL_TIMEOUT };
    timeout(time_limit, provider.dial(address, port)).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}
