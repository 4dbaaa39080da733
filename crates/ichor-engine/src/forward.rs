//! A loopback port that forwards to one port of the cluster, so that other programs can connect through the provider.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ichor_spec::Host;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::driver::Driver;

/// The other program has its own timeout, which is usually shorter.
const DIAL_TIMEOUT: Duration = Duration::from_secs(30);

/// TLS passes through unchanged, so anyone else who connects still needs credentials. Dropping this ends every
/// connection.
pub struct Forward {
    address: SocketAddr,
    _task: JoinSet<()>,
}

impl Forward {
    /// Listens on `local`, or on any free port if that is 0.
    pub async fn open(provider: Arc<dyn Driver>, host: Host, port: u16, local: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await?;
        let (address, mut task) = (listener.local_addr()?, JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut near, _)) = listener.accept().await {
                let (provider, host) = (Arc::clone(&provider), host.clone());
                connections.spawn(async move {
                    near.set_nodelay(true)?;
                    let mut far = tokio::time::timeout(DIAL_TIMEOUT, provider.dial(&host, port)).await??;
                    tokio::io::copy_bidirectional(&mut near, &mut far).await
                });
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, _task: task })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
