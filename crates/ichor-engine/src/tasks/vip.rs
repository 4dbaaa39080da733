//! Having a control plane give up its VIPs.
//!
//! A VIP's holder is elected through etcd. A holder that leaves etcd first drops the address but can no longer resign,
//! so the other control planes wait a minute for its lease to expire.

use std::net::IpAddr;
use std::time::Duration;

use ichor_talos_api::{ApplyMode, Client, Error};
use ichor_talos_config::Config;

const POLL: Duration = Duration::from_millis(100);

/// `config` is the running one without `vips`. The node resigns as it removes the addresses.
pub(crate) async fn release(client: &Client, config: &Config, vips: &[IpAddr]) -> Result<(), Error> {
    client.apply_configuration(&config.to_yaml(), ApplyMode::NoReboot).await?;
    while client.addresses().await?.iter().any(|held| vips.contains(&held.address.addr())) {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
