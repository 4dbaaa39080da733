//! Machines on a network that this machine can reach, with no provider to ask: bare metal.

use std::io;

use async_trait::async_trait;
use ichor_planner::Inventory;
use ichor_spec::{Cluster, Host};
use ichor_yaml::Diagnostic;
use tokio::net::TcpStream;

use crate::driver::{Driver, Stream};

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

pub async fn dial_directly(address: &Host, port: u16) -> io::Result<Box<dyn Stream>> {
    let stream = TcpStream::connect((address.to_string(), port)).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
