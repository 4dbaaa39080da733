//! Each request to a Kubernetes API or a web server, without its headers and bodies.

use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::{Method, Request, Response};
use ichor_log::{Call, Peer, describe};
use tower::{BoxError, Layer, Service};

/// A layer for a Kubernetes client. It holds the name that the log gives the cluster.
#[derive(Clone, Copy, Debug)]
pub struct LogRequests(pub &'static str);

#[derive(Clone, Debug)]
pub struct Logged<S> {
    cluster: &'static str,
    inner: S,
}

impl<S> Layer<S> for LogRequests {
    type Service = Logged<S>;

    fn layer(&self, inner: S) -> Logged<S> {
        Logged { cluster: self.0, inner }
    }
}

impl<S, In, Out> Service<Request<In>> for Logged<S>
where
    S: Service<Request<In>, Response = Response<Out>>,
    S::Error: Into<BoxError>,
    S::Future: Send + 'static,
{
    type Response = Response<Out>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Out>, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context).map_err(Into::into)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let server = request.uri().authority().map(|server| format!(" at {server}")).unwrap_or_default();
        let what = format!("{}{server} {} {}", self.cluster, request.method(), request.uri().path());
        let call = if request.method() == Method::GET {
            Call::poll(Peer::Kubernetes, what)
        } else if request.uri().query().is_some_and(|query| query.contains("dryRun=")) {
            Call::poll(Peer::Kubernetes, what + " (dry run)")
        } else {
            Call::start(Peer::Kubernetes, what)
        };
        let reply = self.inner.call(request);
        Box::pin(async move {
            let reply = reply.await.map_err(Into::<BoxError>::into);
            match &reply {
                Ok(reply) => call.end(reply.status()),
                Err(error) => call.end(describe(&**error)),
            }
            reply
        })
    }
}

/// Sends a request to a web server. Only the host and the file's name are logged: the rest of a URL may be a token.
pub(crate) async fn send_http(request: reqwest::RequestBuilder) -> reqwest::Result<reqwest::Response> {
    let (client, request) = request.build_split();
    let request = request?;
    let (server, file) = (request.url().origin().ascii_serialization(), request.url().path().rsplit('/').next());
    let file = ichor_secrecy::scrub_untrusted(file.unwrap_or_default());
    let call = Call::start(Peer::Http, format!("{} {server}/.../{file}", request.method()));
    let reply = client.execute(request).await.map_err(reqwest::Error::without_url);
    match &reply {
        Ok(reply) => call.end(reply.status()),
        Err(error) => call.end(describe(error)),
    }
    reply
}
