//! Where the machines of an ichor cluster come from. Providers do I/O, and decide nothing.

mod capi;
mod examine;
mod host;
mod kubevirt;
mod libvirt;
mod metal;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ichor_engine::{Provider, Stream};
use ichor_spec::{Cluster, Host};
use tokio::net::TcpStream;

pub use examine::{Guest, Visit, visit};
pub use host::{RULES as HOST_RULES, current_context, host_variable};
pub use libvirt::RULES;
pub use metal::Metal;

/// The provider that the spec names.
pub fn provider_for(cluster: &Cluster) -> Arc<dyn Provider> {
    if let Some(options) = cluster.provider.kubevirt() {
        return Arc::new(kubevirt::KubeVirt::new(cluster, options));
    }
    if let Some(options) = cluster.provider.capi() {
        return Arc::new(capi::Capi::new(cluster, options));
    }
    match cluster.provider.libvirt() {
        Some(options) => Arc::new(libvirt::Libvirt::new(cluster, options)),
        None => Arc::new(Metal::of(cluster)),
    }
}

/// Where the spec says that its nodes answer.
fn addresses(cluster: &Cluster) -> Vec<Host> {
    cluster.nodes.iter().flat_map(|node| [Some(&node.address), node.boot_address.as_ref()]).flatten().cloned().collect()
}

async fn dial_directly(address: &Host, port: u16) -> io::Result<Box<dyn Stream>> {
    let stream = TcpStream::connect((address.to_string(), port)).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
