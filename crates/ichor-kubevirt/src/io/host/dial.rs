//! Connections to a machine's ports, through KubeVirt's `portforward`: one WebSocket for each.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use hyper_util::rt::TokioIo;
use ichor_engine::Stream;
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
/// Each try is a request to the host's API server, and a port is tried again and again while a node boots.
const AFTER_REFUSAL: Duration = Duration::from_millis(300);

impl HostCluster {
    pub async fn port_forward(&self, instance: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        let failure = match self.upgrade(instance, port).await {
            Ok(stream) => return Ok(stream),
            Err(failure) => self.naming(failure, "get", Kind::PORT_FORWARD),
        };
        sleep(AFTER_REFUSAL).await;
        Err(dial_error(failure))
    }

    async fn upgrade(&self, instance: &str, port: u16) -> Result<Box<dyn Stream>> {
        let instances = Kind { plural: Kind::VMI.plural, ..Kind::PORT_FORWARD };
        let request = http::Request::get(format!("{}/{instance}/portforward/{port}/tcp", self.path(instances)))
            .header("connection", "Upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", generate_key())
            .header("sec-websocket-protocol", "plain.kubevirt.io")
            .body(kube::client::Body::empty());
        let broken = |error: &dyn std::fmt::Display| Failure::Refused { code: 500, message: error.to_string() };
        let reply = self.answered(self.connect().await?.client.send(request.map_err(|it| broken(&it))?)).await?;
        if reply.status() != http::StatusCode::SWITCHING_PROTOCOLS {
            let code = reply.status().as_u16();
            let body = self.answered(reply.into_body().collect_bytes()).await?;
            let status = Manifest(serde_json::from_slice(&body).unwrap_or_default());
            let text = String::from_utf8_lossy(&body);
            let message = status.text("/message").unwrap_or(&text).trim().chars().take(300).collect();
            return Err(Failure::Refused { code, message });
        }
        let upgraded = TokioIo::new(hyper::upgrade::on(reply).await.map_err(|it| broken(&it))?);
        let (near, far) = tokio::io::duplex(BUFFER);
        tokio::spawn(relay(WebSocketStream::from_raw_socket(upgraded, protocol::Role::Client, None).await, far));
        Ok(Box::new(near))
    }

    /// Whichever running control plane answers first, as its Service would give.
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
            // The only node does not know its pod's address.
            Binding::Masquerade => Some(Ipv4Addr::LOCALHOST.into()),
            _ => instance_address(instance),
        };
        let running = self.running(&self.selector()).await?;
        Ok(running.iter().filter_map(|it| Some((it.name().to_owned(), Host::Ip(address(it)?)))).collect())
    }

    async fn running(&self, selector: &str) -> Result<Vec<Manifest>> {
        Ok(self.list_at(Kind::VMI, selector).await?.0.into_iter().filter(is_running).collect())
    }
}

/// What a refused `portforward` says about the machine.
fn dial_error(failure: Failure) -> io::Error {
    match failure {
        // Given an interface with no address, virt-api dials a port of its own.
        Failure::Refused { message, .. }
            if message.contains("dial tcp :") || message.contains("no network interfaces are present") =>
        {
            io::Error::other("KubeVirt knows no address of its VM")
        }
        // The API server says "connection refused" too, when virt-api is down.
        Failure::Refused { message, .. }
            if message.contains("dialing VM") && message.contains("connection refused") =>
        {
            io::ErrorKind::ConnectionRefused.into()
        }
        Failure::Refused { code: 404, .. } => io::Error::other("its VM does not run"),
        other => io::Error::other(other.to_string()),
    }
}

/// Runs by itself, so that pings are answered while nobody reads.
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
            assert_eq!(dial_error(Failure::Refused { code, message: message.to_owned() }).to_string(), expected);
        }
    }
}
