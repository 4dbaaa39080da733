//! Finding the data that a run could destroy. Only a run that may erase something does this.

use std::sync::Arc;
use std::time::Duration;

use ichor_planner::{Etcd, EtcdContents, Intent};
use ichor_spec::Host;
use ichor_talos_api::{Error, Peer};
use tokio::time::{sleep, timeout};

use super::{Shared, Watcher, lock};
use crate::access::Access;
use crate::tasks::TRANSFER_TIMEOUT;
use crate::{database, volumes};

const PAUSE: Duration = Duration::from_millis(500);

impl Watcher {
    /// Keeps listing the local PersistentVolumes. Returns after the first list, if the API answers.
    pub async fn watch_volumes(&mut self) {
        let Some(kubernetes) = self.access.kubernetes.clone() else { return };
        let shared = Arc::clone(&self.shared);
        list_volumes(&shared, &kubernetes.client).await;
        self.tasks.spawn(async move {
            loop {
                let began = shared.start.elapsed();
                list_volumes(&shared, &kubernetes.client).await;
                // A large cluster is slow to list, and is asked less often.
                sleep(PAUSE.max(shared.start.elapsed() - began)).await;
            }
        });
    }

    /// Reads each control plane's database once, if the Kubernetes API is down. Returns once the reachable ones are
    /// read.
    pub async fn watch_databases(&mut self, intent: Intent) {
        let (shared, access) = (Arc::clone(&self.shared), self.access.clone());
        read_databases(&shared, &access, intent).await;
        self.tasks.spawn(async move {
            loop {
                sleep(PAUSE).await;
                read_databases(&shared, &access, intent).await;
            }
        });
    }
}

async fn list_volumes(shared: &Shared, client: &kube::Client) {
    if lock(&shared.observed).api().nodes().is_none() {
        return;
    }
    let at = shared.start.elapsed();
    let listed = volumes::list(client).await;
    lock(&shared.observed).saw_volumes(listed, at);
    shared.news.notify_one();
}

async fn read_databases(shared: &Shared, access: &Access, intent: Intent) {
    for (address, boot_id) in unread_databases(shared, intent) {
        if let Ok(Some(contents)) = timeout(TRANSFER_TIMEOUT, read_database(access, &address, &boot_id)).await {
            lock(&shared.observed).saw_database(boot_id, contents);
            shared.news.notify_one();
        }
    }
}

/// The address and the boot ID of each control plane whose database is still to be read.
fn unread_databases(shared: &Shared, intent: Intent) -> Vec<(Host, String)> {
    let observed = lock(&shared.observed);
    let mut unread = Vec::new();
    if observed.api().nodes().is_some() {
        return unread;
    }
    for machine in observed.machines() {
        let Some(member) = &machine.member else { continue };
        // A backup takes a snapshot from any member that can give one.
        if intent == Intent::Backup && member.etcd == Etcd::Healthy {
            return Vec::new();
        }
        if member.has_etcd_data == Some(true) && observed.database(member).is_none() {
            unread.push((machine.address.clone(), member.boot_id.clone()));
        }
    }
    unread
}

/// What the database holds, or why it cannot be read. `None` if it is worth trying again.
async fn read_database(access: &Access, address: &Host, boot_id: &str) -> Option<Result<EtcdContents, String>> {
    let Ok(Peer::Ours(client)) = access.talos(address).await else { return None };
    if client.boot_id().await.ok()? != boot_id {
        return None;
    }
    match client.etcd_database().await {
        Ok(file) => Some(database::read(&file).map_err(|damage| damage.to_string())),
        Err(Error::Lost(_)) => None,
        Err(error) => Some(Err(error.to_string())),
    }
}
