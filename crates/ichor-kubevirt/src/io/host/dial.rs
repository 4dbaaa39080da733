//! Connections to a machine's ports, through KubeVirt's `portforward`: one WebSocket for each.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use http::HeaderValue;
use hyper_util::rt::TokioIo;
use ichor_engine::{ApiError, KubeClient, Stream};
use ichor_spec::Host;
use ichor_talos_config::Role;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{self, Message};

use super::{Failure, HostCluster, Kind, Result};
use crate::config::{Binding, Manifest, ROLE_LABEL};
use crate::plan::{instance_address, is_running};

const BUFFER: usize = 1 << 16;
/// KubeVirt pings every second, so a longer silence is a dead connection.
const SILENCE: Duration = Duration::from_secs(90);
/// How long one control plane has to answer before the next is tried too.
const HEAD_START: Duration = Duration::from_millis(750);
/// Limits the load on the host's API server, since a port is tried repeatedly while a node boots.
const AFTER_REFUSAL: Duration = Duration::from_millis(300);

impl HostCluster {
    pub async fn port_forward(&self, instance: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        let failure = match self.client().await {
            Ok(client) => match self.open_websocket(client, instance, port).await {
                Ok(stream) => return Ok(stream),
                Err(error) => self.failure_to("get", Kind::PORT_FORWARD, error),
            },
            Err(failure) => failure,
        };
        sleep(AFTER_REFUSAL).await;
        Err(dial_error(failure))
    }

    async fn open_websocket(
        &self,
        client: &KubeClient,
        instance: &str,
        port: u16,
    ) -> std::result::Result<Box<dyn Stream>, ApiError> {
        let broken = |error: &dyn std::fmt::Display| ApiError::new(500, error.to_string());
        let instances = self.collection(Kind { plural: Kind::VMI.plural, ..Kind::PORT_FORWARD });
        let subresource = format!("portforward/{port}/tcp");
        let mut request = instances.request(|instances| instances.get_subresource(&subresource, instance))?;
        for (name, value) in [
            ("connection", "Upgrade"),
            ("upgrade", "websocket"),
            ("sec-websocket-version", "13"),
            ("sec-websocket-key", generate_key().as_str()),
            ("sec-websocket-protocol", "plain.kubevirt.io"),
        ] {
            request.headers_mut().insert(name, HeaderValue::from_str(value).map_err(|error| broken(&error))?);
        }
        let reply = client.send(request).await?;
        if reply.status() != http::StatusCode::SWITCHING_PROTOCOLS {
            let code = reply.status().as_u16();
            let body = client.call(reply.into_body().collect_bytes()).await?;
            let status = Manifest(serde_json::from_slice(&body).unwrap_or_default());
            let text = String::from_utf8_lossy(&body);
            let message: String = status.text("/message").unwrap_or(&text).trim().chars().take(300).collect();
            return Err(ApiError::new(code, message));
        }
        let upgraded = TokioIo::new(hyper::upgrade::on(reply).await.map_err(|error| broken(&error))?);
        let (near, far) = tokio::io::duplex(BUFFER);
        tokio::spawn(relay(WebSocketStream::from_raw_socket(upgraded, protocol::Role::Client, None).await, far));
        Ok(Box::new(near))
    }

    /// Connects to whichever running control plane answers first, in place of their Service.
    pub async fn dial_control_plane(&self, port: u16) -> io::Result<Box<dyn Stream>> {
        let selector = format!("{},{ROLE_LABEL}={}", self.selector(), Role::ControlPlane);
        let running = self.running(&selector).await.map_err(|failure| io::Error::other(failure.to_string()))?;
        if running.is_empty() {
            sleep(AFTER_REFUSAL).await;
            return Err(io::Error::other("no control plane's VM runs"));
        }
        let tries = (0..).zip(&running).map(|(place, instance)| {
            Box::pin(async move {
                sleep(HEAD_START * place.min(2)).await;
                self.port_forward(instance.name(), port).await
            })
        });
        futures::future::select_ok(tries).await.map(|(stream, _)| stream)
    }

    /// Each running machine's name, and the address by which a control plane reaches it now.
    pub async fn node_addresses(&self) -> Result<Vec<(String, Host)>> {
        let address = |instance: &Manifest| match self.options.network {
            // With masquerade there is only one node, and it does not know its pod's address.
            Binding::Masquerade => Some(Ipv4Addr::LOCALHOST.into()),
            _ => instance_address(instance),
        };
        let running = self.running(&self.selector()).await?;
        Ok(running.iter().filter_map(|it| Some((it.name().to_owned(), Host::Ip(address(it)?)))).collect())
    }

    async fn running(&self, selector: &str) -> Result<Vec<Manifest>> {
        Ok(self.list_with_version(Kind::VMI, selector).await?.0.into_iter().filter(is_running).collect())
    }
}

/// What a refused `portforward` says about the machine.
fn dial_error(failure: Failure) -> io::Error {
    if let Failure::Refused(error) = &failure {
        let message = error.message();
        // If the interface has no address, virt-api connects to that port on its own host.
        if message.contains("dial tcp :") || message.contains("no network interfaces are present") {
            return io::Error::other("KubeVirt knows no address of its VM");
        }
        // The API server says "connection refused" too, when virt-api is down.
        if message.contains("dialing VM") && message.contains("connection refused") {
            return io::ErrorKind::ConnectionRefused.into();
        }
        if error.status() == Some(404) {
            return io::Error::other("its VM does not run");
        }
    }
    io::Error::other(failure.to_string())
}

/// Runs as its own task, so that pings are answered even while the stream is not being read.
async fn relay(socket: WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>, local: DuplexStream) {
    let ((mut sink, mut messages), (mut reader, mut writer)) = (socket.split(), tokio::io::split(local));
    let outward = async {
        let mut buffer = vec![0; BUFFER];
        while let Ok(length @ 1..) = reader.read(&mut buffer).await {
            if sink.send(Message::binary(buffer[..length].to_vec())).await.is_err() {
                return;
            }
        }
        let _ = sink.close().await;
    };
    let inward = async {
        while let Ok(Some(Ok(message))) = timeout(SILENCE, messages.next()).await {
            if message.is_binary() && writer.write_all(&message.into_data()).await.is_err() {
                return;
            }
        }
    };
    tokio::select! { () = outward => {}, () = inward => {} }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_machines_own_refusal_is_a_closed_port() {
        for (code, message, expected) in [
            (500, "dialing VM: dial tcp 10.244.1.7:50000: connect: connection refused", "connection refused"),
            (500, "dialing VM: dial tcp [fd00::7]:50000: connect: connection refused", "connection refused"),
            (500, "dialing VM: dial tcp :50000: connect: connection refused", "KubeVirt knows no address of its VM"),
            (400, "no network interfaces are present", "KubeVirt knows no address of its VM"),
            (404, "virtualmachineinstance.kubevirt.io \"a\" not found", "its VM does not run"),
            (
                503,
                "error trying to reach service: dial tcp 10.96.0.7:443: connect: connection refused",
                "the host cluster says: error trying to reach service: dial tcp 10.96.0.7:443: connect: connection refused",
            ),
        ] {
            assert_eq!(dial_error(Failure::Refused(ApiError::new(code, message))).to_string(), expected);
        }
    }
}
