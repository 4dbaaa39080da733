//! Polling the heartbeats and the system pods, each only while the run waits for it.

use std::sync::Arc;
use std::time::Duration;

use ichor_planner::{Wait, WaitReason};
use tokio::time::sleep;

use super::{IDLE_PAUSE, Shared, Watcher, lock};
use crate::kubernetes::Kubernetes;
use crate::observe::pods;

const FIRST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Wanted {
    heartbeats: bool,
    system_pods: bool,
}

impl Watcher {
    pub(crate) fn focus_on_vitals(&self, waits: &[Wait]) {
        let wanted = Wanted {
            heartbeats: waits.iter().any(|wait| matches!(wait.awaited, WaitReason::Peers | WaitReason::KubeletRejoin)),
            system_pods: waits.iter().any(|wait| matches!(wait.awaited, WaitReason::SystemPods(_))),
        };
        self.shared.wanted_vitals.send_if_modified(|old| std::mem::replace(old, wanted) != wanted);
    }
}

pub(super) async fn watch(shared: Arc<Shared>, kubernetes: Kubernetes) {
    let mut changes = shared.wanted_vitals.subscribe();
    let mut pause = FIRST_PAUSE;
    loop {
        let wanted = *changes.borrow_and_update();
        let at = shared.start.elapsed();
        if wanted.heartbeats
            && let Ok(leases) = pods::heartbeats(&kubernetes.client).await
        {
            lock(&shared.observed).saw_heartbeats(leases, at);
            shared.news.notify_one();
        }
        if wanted.system_pods {
            let workloads = pods::system_workloads(&kubernetes.client).await;
            lock(&shared.observed).saw_system_pods(workloads, at);
            shared.news.notify_one();
        }
        tokio::select! {
            _ = changes.changed() => pause = FIRST_PAUSE,
            () = sleep(pause), if wanted != Wanted::default() => pause = IDLE_PAUSE.min(pause * 5 / 4),
        }
    }
}
