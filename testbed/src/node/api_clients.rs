//! The controller manager and the scheduler, which exit whenever no API server answers, and then back off.

use std::time::SystemTime;

use anyhow::Result;

use super::Context;
use super::static_pods::reaches_api;
use crate::hooks::Phase;

const NEVER_CONNECTED: &str = r#""command failed" err="unable to load configmap based request-header-client-ca-file: Get \"https://127.0.0.1:7445/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication\": EOF""#;
const LEASE_LOST: &str = r#""Leaderelection lost""#;
/// An outage of half a minute costs this many.
const RESTARTS_PER_OUTAGE: u32 = 3;

/// Both come and go together.
#[derive(Default)]
pub(crate) struct ApiClients {
    /// For as long as the node is up.
    pub(crate) restarts: u32,
    pub(crate) backs_off: bool,
    /// When they last exited, and with what error.
    pub(crate) last_exit: Option<(SystemTime, &'static str)>,
}

pub(super) async fn run(node: Context) -> Result<()> {
    node.until(|_, state| !state.boot.static_pods.running.is_empty()).await;
    let mut error = NEVER_CONNECTED;
    loop {
        if node.read(reaches_api) {
            node.until(|world, state| !reaches_api(world, state)).await;
            error = LEASE_LOST;
        }
        node.update(|state| {
            let clients = &mut state.boot.api_clients;
            clients.restarts += RESTARTS_PER_OUTAGE;
            (clients.backs_off, clients.last_exit) = (true, Some((SystemTime::now(), error)));
        });
        node.until(reaches_api).await;
        node.phase(Phase::BackingOff).await;
        node.update(|state| state.boot.api_clients.backs_off = false);
    }
}
