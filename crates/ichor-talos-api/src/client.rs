//! One HTTP/2 connection, and gRPC calls over it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use http::uri::{PathAndQuery, Uri};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use ichor_log::{Call, Peer};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::metadata::AsciiMetadataValue;
use tonic_prost::ProstCodec;
use tower::util::BoxCloneSyncService;

use crate::handshake::failed;
use crate::liveness::{Heard, Overheard};
use crate::{ConnectError, Error, ResourceKind};

/// Talos's own limit on a message.
const MAX_MESSAGE: usize = 32 << 20;
/// How long a connection may be idle before the client sends a liveness probe.
const QUIET: Duration = Duration::from_secs(5);
/// How long the node then has to respond.
const PATIENCE: Duration = Duration::from_secs(10);

type Transport = BoxCloneSyncService<http::Request<Body>, http::Response<hyper::body::Incoming>, hyper::Error>;

/// A connection to one node. Clones share it, and it closes when the last is dropped.
///
/// Once the node closes the stream, or is silent for 15 seconds despite a probe, every call returns [`Error::Lost`].
#[derive(Clone)]
pub struct Client {
    grpc: Grpc<Transport>,
    /// The task that owns the stream holds the sender, and stops when every receiver is gone.
    open: watch::Receiver<()>,
    /// The node as the log names it.
    name: Arc<str>,
    certified_names: Arc<[String]>,
    /// The node that calls are relayed to.
    target: Option<AsciiMetadataValue>,
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Client").field("closed", &self.is_closed()).finish()
    }
}

impl Client {
    pub(crate) async fn over<S>(stream: S, name: &str, certified_names: Vec<String>) -> Result<Self, ConnectError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        // hyper drives the stream in its own task, so it gets one end of a pipe that we can close at any time.
        let (near, mut far) = tokio::io::duplex(64 << 10);
        let (mut stream, mut heard) = Overheard::new(stream);
        let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(near)).await.map_err(failed)?;
        tokio::spawn(connection);
        let grpc = grpc(sender);
        let (alive, open) = watch::channel(());
        let client = Self { grpc, open, name: name.into(), certified_names: certified_names.into(), target: None };
        let silence = silence(Self { open: watch::channel(()).1, ..client.clone() }, heard.clone());
        tokio::spawn(async move {
            let (mut from_node, mut to_node) = tokio::io::split(&mut stream);
            let (mut from_us, mut to_us) = tokio::io::split(&mut far);
            let sending = async {
                // After a failed write, the node's last data (a reply or a TLS alert) may still be waiting to be read.
                let _ = tokio::io::copy(&mut from_us, &mut to_node).await;
                tokio::time::sleep(Duration::from_secs(1)).await;
            };
            tokio::select! {
                _ = tokio::io::copy(&mut from_node, &mut to_us) => {}
                () = sending => {}
                () = silence => {}
                () = alive.closed() => {}
            }
            // A caller that sees a call fail must also see the connection as closed.
            drop(alive);
        });
        // In TLS 1.3 the server accepts or rejects the client's certificate in the first read after the handshake.
        let first = heard.wait_for(Option::is_some).await.ok().and_then(|first| first.clone());
        first.unwrap_or_else(|| Err(failed("the peer closed the stream")))?;
        Ok(client)
    }

    /// A client whose calls this node, which must be a control plane, relays to the one at `node`.
    pub fn relayed_to(&self, node: &str) -> Result<Self, ConnectError> {
        let target = node.parse().map_err(|_| ConnectError::InvalidName(node.to_owned()))?;
        let name = format!("{node} through {}", self.name).into();
        Ok(Self { target: Some(target), name, certified_names: Arc::default(), ..self.clone() })
    }

    pub fn is_relayed(&self) -> bool {
        self.target.is_some()
    }

    /// The host names and addresses in the node's certificate. A relayed node's are not known.
    pub fn certified_names(&self) -> &[String] {
        &self.certified_names
    }

    pub(crate) fn request<Q>(&self, message: Q) -> tonic::Request<Q> {
        let mut request = tonic::Request::new(message);
        if let Some(target) = &self.target {
            request.metadata_mut().insert("node", target.clone());
        }
        request
    }

    /// Whether the connection has ended.
    pub fn is_closed(&self) -> bool {
        self.open.has_changed().is_err()
    }

    /// Waits for the connection to end.
    pub async fn closed(&self) {
        let _ = self.open.clone().changed().await;
    }

    pub(crate) async fn unary<Q, R>(&self, path: &'static str, request: Q) -> Result<R, Error>
    where
        Q: Message + fmt::Debug + 'static,
        R: Message + Default + 'static,
    {
        logged(self.call(path, &request), async {
            let mut grpc = self.ready().await?;
            let reply = grpc.unary(self.request(request), PathAndQuery::from_static(path), ProstCodec::default());
            reply.await.map(tonic::Response::into_inner).map_err(Error::from_status)
        })
        .await
    }

    pub(crate) async fn stream<Q, R>(&self, path: &'static str, request: Q) -> Result<tonic::Streaming<R>, Error>
    where
        Q: Message + fmt::Debug + 'static,
        R: Message + Default + 'static,
    {
        logged(self.call(path, &request), self.open_stream(path, request)).await
    }

    pub(crate) async fn upload<Q, R>(
        &self,
        path: &'static str,
        requests: impl futures::Stream<Item = Q> + Send + 'static,
    ) -> Result<R, Error>
    where
        Q: Message + 'static,
        R: Message + Default + 'static,
    {
        logged(self.call(path, &()), async {
            let mut grpc = self.ready().await?;
            let request = tonic::Request::new(requests);
            let reply = grpc.client_streaming(request, PathAndQuery::from_static(path), ProstCodec::default());
            reply.await.map(tonic::Response::into_inner).map_err(Error::from_status)
        })
        .await
    }

    pub(crate) async fn collect<Q, R>(&self, path: &'static str, request: Q) -> Result<Vec<R>, Error>
    where
        Q: Message + fmt::Debug + 'static,
        R: Message + Default + 'static,
    {
        logged(self.call(path, &request), async {
            self.open_stream(path, request).await?.try_collect().await.map_err(Error::from_status)
        })
        .await
    }

    async fn open_stream<Q, R>(&self, path: &'static str, request: Q) -> Result<tonic::Streaming<R>, Error>
    where
        Q: Message + 'static,
        R: Message + Default + 'static,
    {
        let mut grpc = self.ready().await?;
        let request = self.request(request);
        let reply = grpc.server_streaming(request, PathAndQuery::from_static(path), ProstCodec::default());
        reply.await.map(tonic::Response::into_inner).map_err(Error::from_status)
    }

    async fn ready(&self) -> Result<Grpc<Transport>, Error> {
        let mut grpc = self.grpc.clone();
        grpc.ready().await.map_err(|error| Error::Lost(error.to_string()))?;
        Ok(grpc)
    }

    /// Only the requests of read calls are logged, since others carry machine configs and snapshots.
    fn call(&self, path: &'static str, request: &dyn fmt::Debug) -> Call {
        const READS: [&str; 11] =
            ["Get", "List", "Watch", "Read", "Status", "Version", "Logs", "Dmesg", "Disks", "Containers", "Time"];
        let what = format!("{} {}", self.name, path.rsplit('.').next().unwrap_or(path));
        if READS.iter().any(|ending| path.ends_with(ending)) {
            let request = format!("{request:?}");
            let fields = request.find(" {").map_or("", |start| &request[start..]);
            Call::poll(Peer::Talos, what + fields)
        } else {
            Call::start(Peer::Talos, what)
        }
    }
}

async fn logged<T>(call: Call, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let result = request.await;
    match &result {
        Ok(_) => call.end("ok"),
        Err(error) => call.end(error.without_config()),
    }
    result
}

fn grpc(sender: SendRequest<Body>) -> Grpc<Transport> {
    let service = tower::service_fn(move |request| sender.clone().send_request(request));
    Grpc::with_origin(BoxCloneSyncService::new(service), Uri::from_static("https://talos"))
        .max_decoding_message_size(MAX_MESSAGE)
}

/// Completes when the node stops responding.
///
/// HTTP/2 pings do not work: Talos keeps gRPC's default policy, which hangs up on a client that pings a quiet
/// connection more often than every five minutes. A cheap read that every mode allows is used instead.
async fn silence(client: Client, mut heard: Heard) {
    loop {
        if let Ok(Ok(())) = timeout(QUIET, heard.changed()).await {
            continue;
        }
        let answered = timeout(PATIENCE, client.get(ResourceKind::MACHINE_STATUS, "machine")).await.is_ok();
        if !answered && !heard.has_changed().unwrap_or(false) {
            return;
        }
    }
}

/// The only entry of a reply that has one entry for each node queried.
pub(crate) fn only<T>(messages: Vec<T>) -> Result<T, Error> {
    messages.into_iter().next().ok_or_else(|| Error::Malformed("the reply is empty".into()))
}
