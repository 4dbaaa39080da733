//! Keeping [`Observed`] current: one task for each address, and one for the Kubernetes API.

mod addons;
mod data;
mod lock;
mod names;
mod orphans;
mod vitals;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ichor_planner::{Answer, Api, Observed, RetiredToken, Time};
use ichor_spec::{Cluster, Host};
use ichor_yaml::Diagnostic;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use super::probe::{Look, Probe};
use crate::access::Access;
use crate::kubernetes::Kubernetes;
use crate::lock;
use crate::log::ObservationLog;
use crate::tasks::rotation::find_token;

pub(crate) use self::lock::LockKeeping;

/// The pause between observations of something that nothing waits for.
const IDLE_PAUSE: Duration = Duration::from_secs(2);
/// How long an address that is expected to be unused is given to respond.
const GRACE: Duration = Duration::from_millis(150);

/// The pause between inventories, unless a step ends it. Each takes several logins.
const INVENTORY_PAUSE: Duration = Duration::from_secs(15);

/// Observes until it is dropped.
pub struct Watcher {
    pub(crate) access: Access,
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
}

struct Shared {
    start: Instant,
    observed: Mutex<Observed>,
    log: ObservationLog,
    news: Notify,
    /// One for each address, and one under `None` for the API.
    nudges: BTreeMap<Option<Host>, Notify>,
    focus: Mutex<Focus>,
    /// The names of the add-ons that are waited for.
    awaited_addons: watch::Sender<BTreeSet<String>>,
    inventory_nudge: Notify,
    wanted_vitals: watch::Sender<vitals::Wanted>,
}

/// What is waited for, and so is polled often.
#[derive(Default)]
struct Focus {
    on: BTreeSet<Option<Host>>,
    since: Time,
}

impl Watcher {
    /// Returns once the first observation of the cluster is complete.
    pub async fn start(access: Access, cluster: &Cluster) -> Result<Self, Diagnostic> {
        let inventory = access.provider.inventory().await?;
        let addresses: BTreeSet<Host> = inventory.addresses.into_iter().collect();
        crate::open_files::require(addresses.len())?;
        let shared = Arc::new(Shared {
            start: Instant::now(),
            observed: Mutex::default(),
            log: ObservationLog::default(),
            news: Notify::new(),
            nudges: addresses.iter().cloned().map(Some).chain([None]).map(|key| (key, Notify::new())).collect(),
            focus: Mutex::default(),
            awaited_addons: watch::Sender::default(),
            inventory_nudge: Notify::new(),
            wanted_vitals: watch::Sender::default(),
        });
        let mut tasks = JoinSet::new();
        if let Some(state) = inventory.state {
            lock(&shared.observed).saw_provider(state, Time::ZERO);
            tasks.spawn(watch_inventory(Arc::clone(&shared), access.clone()));
        }
        for address in addresses {
            tasks.spawn(watch_address(Arc::clone(&shared), access.clone(), address));
        }
        match access.kubernetes.clone() {
            Some(kubernetes) => {
                tasks.spawn(watch_api(Arc::clone(&shared), kubernetes, access.retired_token_ids.clone()));
            }
            None => lock(&shared.observed).saw_api(Api::Silent("no credentials".to_owned()), Time::ZERO),
        }
        if let Some(kubernetes) = access.kubernetes.clone() {
            tasks.spawn(vitals::watch(Arc::clone(&shared), kubernetes));
        }
        let mut watcher = Self { access, shared, tasks };
        watcher.log_observed();
        watcher.first_look(cluster).await;
        watcher.watch_addons().await;
        Ok(watcher)
    }

    pub fn observed(&self) -> MutexGuard<'_, Observed> {
        lock(&self.shared.observed)
    }

    pub fn access(&self) -> Access {
        self.access.clone()
    }

    pub fn now(&self) -> Time {
        self.shared.start.elapsed()
    }

    /// Brings the log up to date with all that is observed.
    pub(crate) fn log_observed(&self) {
        self.shared.log.record_cluster(&self.shared.observed);
    }

    /// Returns when something has been observed since it last returned.
    pub(crate) async fn news(&self) {
        self.shared.news.notified().await;
    }

    /// Polls these addresses often, starting at once for any that are new. `None` is the API.
    pub(crate) fn focus_on(&self, wanted: BTreeSet<Option<Host>>) {
        let mut focus = lock(&self.shared.focus);
        if focus.on != wanted {
            wanted.difference(&focus.on).for_each(|key| self.nudge(key));
            *focus = Focus { on: wanted, since: self.now() };
        }
    }

    /// Ends the pause before the next observation.
    pub(crate) fn nudge(&self, key: &Option<Host>) {
        if let Some(nudge) = self.shared.nudges.get(key) {
            nudge.notify_one();
        }
    }

    pub(crate) fn nudge_inventory(&self) {
        self.shared.inventory_nudge.notify_one();
    }

    /// Probing an unused address takes seconds to fail. Before the first `up`, the VIP and the nodes' final addresses
    /// are unused, and nothing depends on them yet.
    async fn first_look(&self, cluster: &Cluster) {
        let is_complete = |observed: &Observed| {
            let is_tried = |key: &Option<Host>| match key {
                Some(address) => observed.probe_result(address).is_some(),
                None => *observed.api() != Api::Unknown,
            };
            self.shared.nudges.keys().all(is_tried)
        };
        let is_enough = |observed: &Observed| {
            let is_machine =
                |address| observed.probe_result(address).is_some_and(|it| matches!(it.answer, Answer::Machine(_)));
            let has_cluster =
                observed.machines().filter_map(|it| it.member.as_ref()).any(|it| it.has_etcd_data != Some(false));
            let is_endpoint_taken = self.access.kubernetes.as_ref().is_some_and(Kubernetes::has_connected);
            cluster
                .nodes
                .iter()
                .all(|node| is_machine(&node.address) || node.boot_address.as_ref().is_some_and(is_machine))
                && (!(has_cluster || is_endpoint_taken) || *observed.api() != Api::Unknown)
        };
        while !is_complete(&self.observed()) {
            if !is_enough(&self.observed()) {
                self.news().await;
            } else if timeout_at(self.shared.start + GRACE, self.news()).await.is_err() && is_enough(&self.observed()) {
                return;
            }
        }
    }
}

impl Shared {
    /// The pause is short at first, and grows with the time since the last change and with the number of addresses.
    async fn pause(&self, key: &Option<Host>) {
        let pause = match &*lock(&self.focus) {
            focus if focus.on.contains(key) => {
                let crowd = Duration::from_millis(5) * u32::try_from(focus.on.len()).unwrap_or(u32::MAX);
                let tedium = self.start.elapsed().saturating_sub(focus.since) / 50;
                crowd.max(tedium).clamp(Duration::from_millis(40), IDLE_PAUSE)
            }
            _ => IDLE_PAUSE,
        };
        if let Some(nudge) = self.nudges.get(key) {
            tokio::select! { () = sleep(pause) => {}, () = nudge.notified() => {} }
        }
    }
}

async fn watch_address(shared: Arc<Shared>, access: Access, address: Host) {
    let mut probe = Probe::new(address.clone());
    let key = Some(address);
    loop {
        let look = probe.look(&access, shared.start.elapsed()).await;
        match &look {
            Look::Machine(machine) => shared.log.record(&machine.address.to_string(), machine),
            Look::Other(address, answer, _) => shared.log.record(&address.to_string(), answer),
        }
        look.record(&mut lock(&shared.observed));
        shared.news.notify_one();
        let is_awaited = lock(&shared.focus).on.contains(&key);
        tokio::select! { () = shared.pause(&key) => {}, () = probe.changed(), if is_awaited => {} }
    }
}

async fn watch_inventory(shared: Arc<Shared>, access: Access) {
    let mut pause = INVENTORY_PAUSE;
    loop {
        tokio::select! {
            () = sleep(pause) => {}
            () = shared.inventory_nudge.notified() => {}
            () = access.provider.changed() => {}
        }
        let at = shared.start.elapsed();
        let inventory = access.provider.inventory().await;
        pause = if inventory.is_ok() { INVENTORY_PAUSE } else { IDLE_PAUSE };
        match inventory.map(|inventory| inventory.state) {
            Ok(Some(state)) => lock(&shared.observed).saw_provider(state, at),
            Ok(None) => {}
            Err(finding) => lock(&shared.observed).saw_provider_fail(finding.message().to_owned()),
        }
        shared.log.record_cluster(&shared.observed);
        shared.news.notify_one();
    }
}

async fn watch_api(shared: Arc<Shared>, kubernetes: Kubernetes, retired_token_ids: Vec<String>) {
    let mut are_tokens_read = false;
    loop {
        let at = shared.start.elapsed();
        let api = kubernetes.observe().await;
        // Only a restore brings a token back, so they are read once each time that the API comes up.
        if !matches!(api, Api::Ready(_)) {
            are_tokens_read = false;
        } else if !are_tokens_read {
            let token = find_token(&kubernetes.client, &retired_token_ids).await;
            are_tokens_read = !matches!(token, RetiredToken::Unreadable(_));
            lock(&shared.observed).saw_retired_token(token);
        }
        lock(&shared.observed).saw_api(api, at);
        shared.log.record_cluster(&shared.observed);
        shared.news.notify_one();
        shared.pause(&None).await;
    }
}
