//! All that the API server itself calls: the webhooks, virt-api's `portforward`, and a kubelet's logs.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{SinkExt, StreamExt};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};
use tonic::body::Body;

use super::Admit;
use super::api::{Api, POD, Resource, VMI, text, uid};
use super::launcher::Seats;
use super::servers::Login;
use crate::pki::{self, ClientAuth, Subject};
use crate::transport::{self, Response, respond, respond_json};

pub(super) const PORT: u16 = 8443;
const ROOT: &str = "/apis/subresources.kubevirt.io/v1";
const PROTOCOL: &str = "plain.kubevirt.io";

struct Server {
    api: Arc<Api>,
    seats: Seats,
    hooks: Vec<(Resource, Admit)>,
}

/// Returns once it listens.
pub(super) async fn serve(
    login: &Login,
    address: Ipv4Addr,
    api: Arc<Api>,
    seats: Seats,
    hooks: Vec<(Resource, Admit)>,
) -> Result<()> {
    let own =
        login.authority.issue(Subject { name: "virt-api", hosts: vec![address.to_string()], ..Subject::default() })?;
    let tls = tokio_rustls::TlsAcceptor::from(pki::server_tls(&own, ClientAuth::None, &["http/1.1"], 0)?);
    let (listener, server) = (transport::listen(PORT).await?, Arc::new(Server { api, seats, hooks }));
    tokio::spawn(async move {
        while let Ok(stream) = transport::accept(&listener).await {
            let (tls, server) = (tls.clone(), server.clone());
            let service = hyper::service::service_fn(move |request| {
                let server = server.clone();
                async move { Ok::<_, Infallible>(server.answer(request).await) }
            });
            tokio::spawn(async move {
                let connection = hyper::server::conn::http1::Builder::new();
                anyhow::Ok(
                    connection
                        .serve_connection(TokioIo::new(tls.accept(stream).await?), service)
                        .with_upgrades()
                        .await?,
                )
            });
        }
    });
    Ok(())
}

impl Server {
    async fn answer(self: Arc<Self>, request: http::Request<Incoming>) -> Response {
        let path = request.uri().path().to_owned();
        match path.strip_prefix(ROOT).unwrap_or(&path).split('/').skip(1).collect::<Vec<_>>()[..] {
            [] => {
                let resource =
                    json!({"name": "virtualmachineinstances/portforward", "namespaced": true, "kind": "", "verbs": []});
                let group = ROOT.trim_start_matches("/apis/");
                respond_json(
                    200,
                    &json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group, "resources": [resource]}),
                )
            }
            ["admit"] => {
                let body = request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
                respond_json(200, &self.admit(&serde_json::from_slice::<Value>(&body).unwrap_or_default()["request"]))
            }
            ["namespaces", namespace, "virtualmachineinstances", name, "portforward", port]
            | ["namespaces", namespace, "virtualmachineinstances", name, "portforward", port, "tcp"] => {
                self.forward(request, namespace, name, port).await
            }
            ["containerLogs", namespace, pod, "guest-console-log"] => {
                let pod = self.api.find(POD, namespace, pod).unwrap_or_default();
                let node =
                    self.seats.running(|running| pod["metadata"]["labels"]["kubevirt.io/created-by"] == running.uid);
                respond(
                    200,
                    "text/plain",
                    Body::new(node.map(|it| it.inspect().console.join("\n")).unwrap_or_default()),
                )
            }
            _ => refuse(404, "not found".to_owned()),
        }
    }

    fn admit(&self, request: &Value) -> Value {
        let mut object = request["object"].clone();
        let hooks: Vec<Admit> =
            self.hooks.iter().filter(|(it, _)| object["kind"] == it.kind).map(|(_, it)| *it).collect();
        let verdict = match hooks.is_empty() {
            true => Err("this kind is only a probe".to_owned()),
            false => hooks.iter().try_for_each(|admit| admit(&request["oldObject"], &mut object)),
        };
        let changed = ["metadata", "spec"].into_iter().filter(|part| object[part] != request["object"][part]);
        let patch: Value =
            changed.map(|part| json!({"op": "add", "path": format!("/{part}"), "value": object[part]})).collect();
        let mut response = match verdict {
            Ok(()) => json!({"allowed": true, "patchType": "JSONPatch", "patch": pki::base64(patch.to_string())}),
            Err(message) => json!({"allowed": false, "status": {"code": 422, "reason": "Invalid", "message": message}}),
        };
        response["uid"] = request["uid"].clone();
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }

    /// Like virt-api, it dials the first interface's address before it upgrades.
    async fn forward(
        self: Arc<Self>,
        request: http::Request<Incoming>,
        namespace: &str,
        name: &str,
        port: &str,
    ) -> Response {
        let Some(instance) = self.api.find(VMI, namespace, name) else {
            return refuse(404, format!("virtualmachineinstance.kubevirt.io {name:?} not found"));
        };
        let Some(interface) = instance["status"]["interfaces"].get(0) else {
            return refuse(400, "no network interfaces are present".to_owned());
        };
        let (Ok(address), Ok(port)) = (text(&interface["ipAddress"]).parse::<IpAddr>(), port.parse::<u16>()) else {
            // With no address, the real one dials itself.
            return refuse(
                500,
                format!("Internal error occurred: dialing VM: dial tcp :{port}: connect: connection refused"),
            );
        };
        let header = |name: &str| request.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
        if header("sec-websocket-protocol") != PROTOCOL || header("sec-websocket-key").is_empty() {
            return refuse(400, "not a WebSocket of the right protocol".to_owned());
        }
        let accept = derive_accept_key(header("sec-websocket-key").as_bytes());
        let guest = match TcpStream::connect((address, port)).await {
            Ok(guest) => guest,
            Err(error) => {
                let why = error.to_string().to_lowercase();
                return refuse(
                    500,
                    format!("Internal error occurred: dialing VM: dial tcp {address}:{port}: connect: {why}"),
                );
            }
        };
        tokio::spawn(async move {
            let upgraded = TokioIo::new(hyper::upgrade::on(request).await?);
            self.relay(WebSocketStream::from_raw_socket(upgraded, Role::Server, None).await, guest, uid(&instance))
                .await
        });
        let mut response = respond(101, "application/octet-stream", Body::empty());
        let headers = [
            ("connection", "Upgrade"),
            ("upgrade", "websocket"),
            ("sec-websocket-accept", &accept),
            ("sec-websocket-protocol", PROTOCOL),
        ];
        for (name, value) in headers {
            response.headers_mut().insert(name, value.parse().expect("a header's value"));
        }
        response
    }

    /// Pings every second, and hangs up after a minute without a pong, or when the machine stops.
    async fn relay(
        &self,
        mut socket: WebSocketStream<TokioIo<hyper::upgrade::Upgraded>>,
        mut guest: TcpStream,
        instance: &str,
    ) -> Result<()> {
        guest.set_nodelay(true)?;
        let (mut buffer, mut pings, mut pong) =
            (vec![0; 1 << 15], tokio::time::interval(Duration::from_secs(1)), Instant::now());
        while pong.elapsed() < Duration::from_secs(60) && self.seats.running(|it| it.uid == instance).is_some() {
            tokio::select! {
                _ = pings.tick() => socket.send(Message::Ping(Default::default())).await?,
                read = guest.read(&mut buffer) => match read? {
                    0 => break,
                    length => socket.send(Message::binary(buffer[..length].to_vec())).await?,
                },
                message = socket.next() => match message.transpose()? {
                    Some(Message::Binary(bytes)) => guest.write_all(&bytes).await?,
                    Some(Message::Pong(_)) => pong = Instant::now(),
                    _ => break,
                },
            }
        }
        Ok(())
    }
}

fn refuse(code: u16, message: String) -> Response {
    respond_json(
        code,
        &json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": message}),
    )
}
