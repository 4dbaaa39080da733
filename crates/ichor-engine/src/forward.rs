//! A loopback port that leads to one port of the cluster, so that another program's connections use the provider too.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ichor_spec::Host;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::driver::Driver;

/// The other program has its own, and usually a shorter one.
const DIAL_TIMEOUT: Duration = Duration::from_secs(30);

/// It carries TLS as it is, so whoever else connects still needs credentials. Dropping it ends every connection.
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
