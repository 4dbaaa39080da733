//! Each add-on is observed once when the API answers, and again only while something waits for it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ichor_planner::{Subject, Wait};
use tokio::time::timeout;

use super::{Shared, Watcher, lock};
use crate::addons::Addons;

const PAUSE: Duration = Duration::from_secs(1);

impl Watcher {
    /// Returns once the first observation is complete, if the API answers.
    pub(super) async fn watch_addons(&mut self) {
        let Some(addons) = self.access.addons.clone() else { return };
        let (shared, mut awaited) = (Arc::clone(&self.shared), self.shared.awaited_addons.subscribe());
        look(&shared, &addons, &BTreeSet::new()).await;
        self.tasks.spawn(async move {
            loop {
                let _ = timeout(PAUSE, awaited.changed()).await;
                let names = awaited.borrow_and_update().clone();
                look(&shared, &addons, &names).await;
            }
        });
    }

    pub(crate) fn focus_on_addons(&self, waits: &[Wait]) {
        let name = |wait: &Wait| match &wait.subject {
            Subject::Addon(name) if wait.deadline.is_some() => Some(name.clone()),
            _ => None,
        };
        let names: BTreeSet<String> = waits.iter().filter_map(name).collect();
        self.shared.awaited_addons.send_if_modified(|old| std::mem::replace(old, names.clone()) != names);
    }
}

async fn look(shared: &Shared, addons: &Addons, awaited: &BTreeSet<String>) {
    for addon in &addons.all {
        let is_due = {
            let observed = lock(&shared.observed);
            observed.api().nodes().is_some() && (awaited.contains(&addon.name) || observed.addon(&addon.name).is_none())
        };
        if is_due {
            let at = shared.start.elapsed();
            let installed = addons.look(addon).await;
            lock(&shared.observed).saw_addon(&addon.name, installed, at);
            shared.news.notify_one();
        }
    }
}
