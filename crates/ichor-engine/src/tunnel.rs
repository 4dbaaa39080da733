//! A proxy on loopback, through which other programs reach a cluster that only the provider can connect to.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use ichor_spec::{Cluster, Host};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::driver::{Driver, Stream};

const LONGEST_REQUEST: u64 = 1 << 14;

/// Serves HTTP's `CONNECT` until it is dropped.
///
/// Any user of this machine can connect, so only the cluster's APIs, which ask for a certificate, are reached through
/// the provider. Any other address is connected to from this machine.
pub struct Tunnel {
    url: String,
    _server: JoinSet<()>,
}

impl Tunnel {
    pub async fn open(provider: Arc<dyn Driver>, cluster: &Cluster) -> io::Result<Self> {
        let endpoint = &cluster.kubernetes.endpoint;
        let nodes = cluster.nodes.iter().map(|node| (node.address.clone(), ichor_talos_api::PORT));
        let apis: Arc<[(Host, u16)]> = nodes.chain([(endpoint.host.clone(), endpoint.port)]).collect();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (url, mut server) = (format!("http://{}", listener.local_addr()?), JoinSet::new());
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, Arc::clone(&provider), Arc::clone(&apis)));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { url, _server: server })
    }

    /// For `HTTPS_PROXY`.
    pub fn url(&self) -> &str {
        &self.url
    }
}

async fn relay(client: TcpStream, provider: Arc<dyn Driver>, apis: Arc<[(Host, u16)]>) -> io::Result<()> {
    let (mut client, mut request) = (BufReader::new(client), String::new());
    let mut head = (&mut client).take(LONGEST_REQUEST);
    while head.read_line(&mut request).await? > "\r\n".len() {}
    let target = request.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()).unwrap_or_default();
    let stream = match apis.iter().find(|(host, port)| host.with_port(*port) == target) {
        Some((host, port)) => provider.dial(host, *port).await,
        None => TcpStream::connect(target).await.map(|stream| Box::new(stream) as Box<dyn Stream>),
    };
    let status = if stream.is_ok() { "200 OK" } else { "502 Bad Gateway" };
    client.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await?;
    tokio::io::copy_bidirectional(&mut client, &mut stream?).await.map(drop)
}
