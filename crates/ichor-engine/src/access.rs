//! The connection to a cluster, and the credentials for it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ichor_log::Call;
use ichor_planner::{Answer, Silence};
use ichor_spec::{Cluster, Host};
use ichor_talos_api::{ConnectError, ConnectOptions, Credentials, Peer};
use ichor_talos_config::{Secrets, TalosRole};
use ichor_yaml::Diagnostic;
use tokio::time::{Instant, timeout, timeout_at};

use crate::addons::Addons;
pub(crate) use crate::cause::describe;
use crate::driver::{Driver, Stream};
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
}

impl Access {
    /// Without credentials, only machines in maintenance mode can be read. Every configured node looks foreign.
    pub fn anonymous(provider: Arc<dyn Driver>) -> Self {
        Self { provider, talos: None, kubernetes: None, addons: None, cluster: None }
    }

    /// Connects as the cluster's administrator.
    pub async fn new(provider: Arc<dyn Driver>, cluster: &Cluster, secrets: &Secrets) -> Result<Self, Diagnostic> {
        let unusable = |error: &dyn std::fmt::Display| {
            CREDENTIALS_UNUSABLE.finding(error.to_string()).help("restore the secrets file from your backup")
        };
        let now = SystemTime::now();
        let (from, until) = (now - RUN_CERTIFICATE_MARGIN, now + RUN_CERTIFICATE_MARGIN);
        let client = secrets.talos_client(TalosRole::Admin, from, until).map_err(|error| unusable(&error))?;
        let talos = Credentials::from_pem(client.ca().text(), client.certificate().text(), client.key().text());
        let admin = secrets.kubernetes_admin(from, until).map_err(|error| unusable(&error))?;
        let kubernetes = Kubernetes::new(Arc::clone(&provider), &cluster.kubernetes.endpoint.url, &admin).await;
        let kubernetes = kubernetes.map_err(|error| unusable(&error))?;
        Ok(Self {
            addons: Addons::new(&provider, cluster, &kubernetes, admin),
            provider,
            talos: Some(talos.map_err(|error| unusable(&error))?),
            kubernetes: Some(kubernetes),
            cluster: Some(Arc::new(cluster.clone())),
        })
    }

    /// A new connection to the Talos API, or the reason why there is none.
    pub(crate) async fn talos(&self, address: &Host) -> Result<Peer, Answer> {
        self.talos_by(Instant::now() + TUNNEL_TIMEOUT + HANDSHAKE_TIMEOUT, address, ichor_talos_api::PORT).await
    }

    /// Like [`Self::talos`], for any port and with a deadline.
    pub(crate) async fn talos_by(&self, deadline: Instant, address: &Host, port: u16) -> Result<Peer, Answer> {
        let call = Call::poll(ichor_log::Peer::Talos, format!("{} connect", address.with_port(port)));
        let met = self.connect(deadline, address, port).await;
        match &met {
            Ok(Peer::Maintenance { .. }) => call.end("a machine in maintenance mode"),
            Ok(Peer::Ours(_)) => call.end("a node of this cluster"),
            Ok(Peer::Foreign { name }) => call.end(format_args!("a node of another cluster, named {name:?}")),
            Err(answer) => call.end(why_unconnected(answer)),
        }
        met
    }

    async fn connect(&self, deadline: Instant, address: &Host, port: u16) -> Result<Peer, Answer> {
        let unreachable = |reason: String| Answer::Silent(Silence::Unreachable(reason));
        let dialled = timeout_at(deadline, dial(&*self.provider, address, port)).await;
        let stream =
            dialled.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|error| match error.kind() {
                io::ErrorKind::ConnectionRefused => Answer::Silent(Silence::PortClosed),
                _ => unreachable(describe(&error)),
            })?;
        let options = ConnectOptions::new(address.to_string(), self.talos.clone());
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
