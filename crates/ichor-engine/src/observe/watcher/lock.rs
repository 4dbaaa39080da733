//! Holding the cluster's lock, and recording its state in [`Observed`](ichor_planner::Observed).

use std::sync::Arc;
use std::time::Duration;

use ichor_planner::ClusterLock;
use ichor_spec::Cluster;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::{Shared, Watcher, lock};
use crate::lease::{Keeper, TRUSTED};

const RENEWAL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(300);
/// The timeout of one attempt. It is short, so that a lock that cannot be renewed is given up in time.
const TIME_LIMIT: Duration = Duration::from_secs(8);

/// Keeps trying for the lock, and renewing it, until it is dropped or released.
pub(crate) struct LockKeeping {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Watcher {
    /// The run, from any computer, that holds the cluster's lock.
    pub async fn lock_holder(&self) -> Option<String> {
        self.observed().api().nodes()?;
        crate::lease::holder(&self.access.kubernetes.as_ref()?.client).await
    }

    pub(crate) fn keep_lock(&self, cluster: &Cluster) -> Option<LockKeeping> {
        let mut keeper = Keeper::new(self.access.kubernetes.as_ref()?.client.clone(), cluster);
        let (shared, (stop, mut stopped)) = (Arc::clone(&self.shared), oneshot::channel());
        let task = tokio::spawn(async move {
            let mut renewed = None;
            // A renewal is never cut short, or it might land after the release.
            loop {
                let pause = tend(&shared, &mut keeper, &mut renewed).await;
                tokio::select! { () = sleep(pause) => {}, _ = &mut stopped => break }
            }
            if renewed.is_some() {
                keeper.release().await;
            }
        });
        Some(LockKeeping { stop, task })
    }
}

impl LockKeeping {
    pub(crate) async fn release(self) {
        drop(self.stop);
        let _ = timeout(TIME_LIMIT, self.task).await;
    }
}

/// Takes or renews the lock, and returns the pause before the next attempt.
async fn tend(shared: &Shared, keeper: &mut Keeper, renewed: &mut Option<Instant>) -> Duration {
    let began = Instant::now();
    let result =
        timeout(TIME_LIMIT, keeper.tend()).await.map_or(Err("timed out".to_owned()), |it| it.map_err(String::from));
    let is_ours = result == Ok(ClusterLock::Ours);
    let mut observed = lock(&shared.observed);
    match result {
        Ok(state) => {
            *renewed = is_ours.then_some(began);
            observed.saw_lock(state, shared.start.elapsed());
        }
        Err(_) if renewed.is_some_and(|at| at.elapsed() < TRUSTED) => {}
        // The lock's holder may be why the API is down, so the lock still counts as theirs.
        Err(_) if matches!(observed.lock(), ClusterLock::Theirs { .. }) => {}
        Err(reason) => observed.saw_lock(ClusterLock::Failing(reason), shared.start.elapsed()),
    }
    shared.news.notify_one();
    if is_ours { RENEWAL } else { RETRY }
}
