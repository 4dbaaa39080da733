//! The cluster's Kubernetes API, reached through the provider.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use ichor_log::describe;
use ichor_planner::{Api, KubeNode};
use ichor_spec::Host;
use ichor_talos_config::ClientCertificate;
use ichor_yaml::Indent;
use k8s_openapi::api::core::v1::Node;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::timeout;

use crate::access::dial;
use crate::driver::{Driver, Stream};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The annotation on a Node from the start of its drain until it is uncordoned.
pub(crate) const TURN: &str = "ichor/turn";
/// The annotation on a Node from `ichor drain` until `ichor uncordon`.
pub(crate) const DRAINED: &str = "ichor/drained";
/// The annotation on a Node from a change of its Kubernetes version until Talos's manifests are applied.
pub(crate) const STALE_MANIFESTS: &str = "ichor/stale-manifests";
/// The annotation on a Node from the start of a Talos installer until it is uncordoned. Its value is the boot ID.
pub(crate) const INSTALLING: &str = "ichor/installing";
/// The annotation on a control plane's Node from a config change that affects Talos's manifests until they are applied.
pub(crate) const EDITED_MANIFESTS: &str = "ichor/edited-manifests";
/// Under Cluster API, the annotation on the control planes' Nodes once the manifests that they render are applied.
pub(crate) const APPLIED_MANIFESTS: &str = "ichor/applied-manifests";

#[derive(Clone)]
pub(crate) struct Kubernetes {
    pub(crate) client: kube::Client,
    provider: Arc<dyn Driver>,
    config: kube::Config,
    has_connected: Arc<AtomicBool>,
    /// During a rotation, the credentials to try when an API server does not know the first ones.
    fallback: Option<Box<Self>>,
}

impl Kubernetes {
    pub(crate) async fn new(
        provider: Arc<dyn Driver>,
        endpoint: &str,
        admin: &ClientCertificate,
    ) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let kubeconfig = ichor_talos_config::kubeconfig("ichor", endpoint, None, admin);
        let kubeconfig = Kubeconfig::from_yaml(&ichor_yaml::emit([&kubeconfig], Indent::Two))?;
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        Self::connect(provider, config)
    }

    /// The same credentials, for the API server of one control plane.
    pub(crate) fn at(&self, address: &Host, port: u16) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let mut config = self.config.clone();
        config.cluster_url = format!("https://{}", address.with_port(port)).parse()?;
        // Every API server's certificate has this name, but may lack the address that reaches it through NAT.
        config.tls_server_name = Some("kubernetes".to_owned());
        let own = Self::connect(Arc::clone(&self.provider), config)?;
        Ok(match &self.fallback {
            Some(fallback) => own.or_else_as(fallback.at(address, port)?),
            None => own,
        })
    }

    /// Sends each request again with the credentials of `other` if it is refused as unauthenticated.
    pub(crate) fn or_else_as(self, other: Self) -> Self {
        let (first, second) = (self.client.clone(), other.client.clone());
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let (first, second) = (first.clone(), second.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect_bytes().await?;
                let response = first.send(http::Request::from_parts(head.clone(), body.clone().into())).await?;
                if response.status() != http::StatusCode::UNAUTHORIZED {
                    return Ok(response);
                }
                second.send(http::Request::from_parts(head, body.into())).await
            }
        });
        Self { client: kube::Client::new(service, "default"), fallback: Some(Box::new(other)), ..self }
    }

    fn connect(provider: Arc<dyn Driver>, config: kube::Config) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let dialler = Arc::clone(&provider);
        let has_connected = Arc::new(AtomicBool::new(false));
        let connected = Arc::clone(&has_connected);
        let connector = tower::service_fn(move |uri: http::Uri| {
            let provider = Arc::clone(&dialler);
            let connected = Arc::clone(&connected);
            Box::pin(async move {
                let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
                let host: Host = host.parse().map_err(|_| io::Error::other(format!("{host} is not a host")))?;
                let stream = dial(&*provider, &host, uri.port_u16().unwrap_or(443)).await?;
                connected.store(true, Ordering::Relaxed);
                io::Result::Ok(TokioIo::new(Dialled(stream)))
            })
        });
        let transport = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .build(config.rustls_https_connector_with_connector(connector)?);
        let service = tower::ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .layer(crate::LogRequests("cluster"))
            .service(transport);
        Ok(Self { client: kube::Client::new(service, "default"), provider, config, has_connected, fallback: None })
    }

    pub(crate) async fn readyz(&self) -> kube::Result<http::StatusCode> {
        let mut readiness = http::Request::new(kube::client::Body::empty());
        *readiness.uri_mut() = http::Uri::from_static("/readyz");
        Ok(self.client.send(readiness).await?.status())
    }

    /// Whether anything has accepted a connection at the endpoint, so that its answer is worth waiting for.
    pub(crate) fn has_connected(&self) -> bool {
        self.has_connected.load(Ordering::Relaxed)
    }

    pub(crate) async fn observe(&self) -> Api {
        // Any reply at all came over TLS from a certificate of our CA.
        match timeout(REQUEST_TIMEOUT, self.readyz()).await {
            Err(_) => return Api::Silent("timed out".to_owned()),
            Ok(Err(error)) if is_from_other_ca(&error) => return Api::with_other_ca(),
            Ok(Err(error)) => return Api::Silent(describe(&error)),
            Ok(Ok(status)) if !status.is_success() => return Api::Starting(format!("/readyz says {status}")),
            Ok(Ok(_)) => {}
        }
        let nodes = kube::Api::<Node>::all(self.client.clone());
        match timeout(REQUEST_TIMEOUT, nodes.list(&Default::default())).await {
            Err(_) => Api::Starting("listing nodes timed out".to_owned()),
            Ok(Err(error)) => Api::Starting(describe(&error)),
            Ok(Ok(list)) => Api::Ready(list.into_iter().map(kube_node).collect()),
        }
    }
}

/// Every Talos cluster's CA has the same subject, so another one's certificate usually fails on its signature.
fn is_from_other_ca(error: &(dyn Error + 'static)) -> bool {
    use rustls::CertificateError::{BadSignature, UnknownIssuer, UnsupportedSignatureAlgorithmForPublicKeyContext};
    if let Some(rustls::Error::InvalidCertificate(fault)) = error.downcast_ref() {
        return matches!(fault, UnknownIssuer | BadSignature | UnsupportedSignatureAlgorithmForPublicKeyContext { .. });
    }
    // The `source` of an I/O error skips the error that it wraps.
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => is_from_other_ca(wrapped),
        None => error.source().is_some_and(is_from_other_ca),
    }
}

fn kube_node(node: Node) -> KubeNode {
    let status = node.status.unwrap_or_default();
    let ready = status.conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready");
    let info = status.node_info.unwrap_or_default();
    let annotations = node.metadata.annotations.unwrap_or_default();
    KubeNode {
        name: node.metadata.name.unwrap_or_default(),
        addresses: status.addresses.iter().flatten().filter_map(|address| address.address.parse().ok()).collect(),
        ready: ready.as_ref().is_some_and(|condition| condition.status == "True"),
        reason: ready.and_then(|condition| condition.message).unwrap_or_else(|| "no status yet".to_owned()),
        kubelet_version: info.kubelet_version,
        uuid: info.system_uuid,
        boot_id: info.boot_id,
        is_talos: info.os_image.starts_with("Talos"),
        has_turn: annotations.contains_key(TURN),
        is_cordoned: node.spec.is_some_and(|spec| spec.unschedulable == Some(true)),
        is_drained: annotations.contains_key(DRAINED),
        awaits_manifests: annotations.contains_key(STALE_MANIFESTS),
        installing_in: annotations.get(INSTALLING).cloned(),
        has_edited_manifests: annotations.contains_key(EDITED_MANIFESTS),
        has_applied_manifests: annotations.contains_key(APPLIED_MANIFESTS),
    }
}

/// A provider's stream in the form that hyper's connection pool takes.
struct Dialled(Box<dyn Stream>);

impl Connection for Dialled {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl AsyncRead for Dialled {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Dialled {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
