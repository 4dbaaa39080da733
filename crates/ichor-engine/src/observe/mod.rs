//! Observing the live cluster.

mod control_plane;
mod downloads;
mod hardware;
mod member;
mod pods;
mod probe;
mod volumes;
mod watcher;

use futures::StreamExt;
use ichor_planner::{Observed, Time};
use ichor_spec::Host;

pub(crate) use hardware::read as read_hardware;
pub(crate) use member::read_with as read_member;
pub(crate) use member::running_config;
pub(crate) use pods::{runs_steadily, system_workloads};
pub(crate) use probe::read_machine;
pub(crate) use watcher::LockKeeping;
pub use watcher::Watcher;

use crate::access::Access;
use probe::Probe;

/// Probes each address once, and reads nothing else.
pub async fn discover(access: &Access, addresses: Vec<Host>) -> Observed {
    let at_once = crate::open_files::spare_connections(0);
    let look = |address| async move { Probe::new(address).look(access, Time::ZERO).await };
    let mut looks = futures::stream::iter(addresses).map(look).buffer_unordered(at_once);
    let mut observed = Observed::default();
    while let Some(look) = looks.next().await {
        look.record(&mut observed);
    }
    observed
}

/// For what an older Talos, or maintenance mode, cannot report. A broken connection is still an error.
fn optional<T>(result: Result<T, ichor_talos_api::Error>) -> Result<Option<T>, ichor_talos_api::Error> {
    match result {
        Err(lost @ ichor_talos_api::Error::Lost(_)) => Err(lost),
        other => Ok(other.ok()),
    }
}
