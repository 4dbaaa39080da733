//! Machines on a network that this machine can reach, with no provider to ask: bare metal.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::select_ok;
use ichor_planner::Inventory;
use ichor_spec::{Cluster, Host};
use ichor_yaml::Diagnostic;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::sleep;

use crate::driver::{Driver, Stream};

/// RFC 8305 recommends this delay between the attempts at a name's addresses.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub struct Direct {
    addresses: Vec<Host>,
}

impl Direct {
    pub fn of(cluster: &Cluster) -> Self {
        Self { addresses: cluster.node_addresses() }
    }
}

#[async_trait]
impl Driver for Direct {
    async fn inventory(&self) -> Result<Inventory, Diagnostic> {
        Ok(Inventory { addresses: self.addresses.clone(), state: None })
    }

    async fn dial(&self, address: &Host, port: u16) -> io::Result<Box<dyn Stream>> {
        dial_directly(address, port).await
    }
}

/// The attempts overlap, because one address of a node that is off would use up the whole time limit.
pub async fn dial_directly(address: &Host, port: u16) -> io::Result<Box<dyn Stream>> {
    let mut attempts = Vec::new();
    for (position, target) in (0..).zip(lookup_host((address.to_string(), port)).await?) {
        attempts.push(Box::pin(async move {
            if position > 0 {
                sleep(ATTEMPT_DELAY * position).await;
            }
            TcpStream::connect(target).await
        }));
    }
    if attempts.is_empty() {
        return Err(io::Error::other(format!("{address} has no address")));
    }
    let (stream, _) = select_ok(attempts).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
