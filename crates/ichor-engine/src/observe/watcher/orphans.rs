//! Probing the nodes that the cluster lists and the spec does not. They show which cluster the API belongs to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use ichor_planner::{Observed, unwatched_addresses};
use ichor_spec::Host;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Probe, Watcher, lock};

const PAUSE: Duration = Duration::from_millis(500);

impl Watcher {
    /// Probes each orphan node that is listed now, once.
    pub async fn look_at_orphans(&self) {
        let mut addresses: BTreeSet<Host> = unwatched_addresses(&self.observed()).into_iter().collect();
        addresses.retain(|address| !self.shared.nudges.contains_key(&Some(address.clone())));
        let look = |address| async move { Probe::new(address).look(&self.access, self.now()).await };
        let at_once = crate::open_files::spare_connections(self.shared.nudges.len());
        let mut looks = futures::stream::iter(addresses).map(look).buffer_unordered(at_once);
        while let Some(look) = looks.next().await {
            look.record(&mut self.observed());
        }
    }

    /// Keeps probing the orphan nodes, and `also`. Returns once those, and each one that is listed now, have been probed.
    pub async fn watch_orphans(&mut self, also: Vec<Host>) {
        let mut first = also.clone();
        let (shared, access) = (Arc::clone(&self.shared), self.access.clone());
        self.tasks.spawn(async move {
            let (mut watched, mut probes) = (BTreeSet::new(), JoinSet::new());
            loop {
                let mut new = unwatched_addresses(&lock(&shared.observed));
                new.append(&mut first);
                new.retain(|it| !shared.nudges.contains_key(&Some(it.clone())) && watched.insert(it.clone()));
                for address in new {
                    let (shared, access, mut probe) = (Arc::clone(&shared), access.clone(), Probe::new(address));
                    probes.spawn(async move {
                        loop {
                            let look = probe.look(&access, shared.start.elapsed()).await;
                            look.record(&mut lock(&shared.observed));
                            shared.news.notify_one();
                            sleep(PAUSE).await;
                        }
                    });
                }
                sleep(PAUSE).await;
            }
        });
        let is_complete = |observed: &Observed| {
            unwatched_addresses(observed).is_empty()
                && also.iter().all(|address| observed.probe_result(address).is_some())
        };
        while !is_complete(&self.observed()) {
            self.news().await;
        }
    }
}
