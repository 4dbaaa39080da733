//! KubePrism: a port on each node that leads to an API server that is ready.

use anyhow::Result;
use tokio::net::TcpStream;

use crate::kubernetes::kubelet::server;
use crate::node::Context;
use crate::transport;

pub(super) const URL: &str = "https://127.0.0.1:7445";
const PORT: u16 = 7445;

pub(super) async fn serve(node: Context) -> Result<()> {
    let listener = transport::listen(PORT).await?;
    loop {
        let mut client = transport::accept(&listener).await?;
        // With no API server to lead to, it closes the connection, as the real one does.
        let Some(server) = node.read(server) else { continue };
        tokio::spawn(async move {
            let mut upstream = TcpStream::connect((server.address, server.config.api_server_port())).await?;
            upstream.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut upstream).await
        });
    }
}
