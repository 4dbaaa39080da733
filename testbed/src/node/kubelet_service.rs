//! The kubelet as one of Talos's services: started with a config, checked a little later, and restarted for a new one.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::{Context, images, troubles};
use crate::config::Config;
use crate::kubernetes::pods::RealKubelet;
use crate::world::NodeState;

const KUBELET: &str = "kubelet";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Stopped,
    /// Running, and not checked yet. Talos counts that as ready.
    Starting,
    Healthy,
    /// It has exited, and Talos waits before it starts it again.
    Exited,
}

#[derive(Default)]
pub(crate) struct KubeletService {
    pub(crate) state: State,
    /// What it was started with.
    pub(crate) config: Option<Arc<Config>>,
    /// Why it keeps exiting.
    pub(crate) error: Option<String>,
    /// How often it has exited with the config that it has now.
    pub(crate) exits: usize,
    pub(crate) health_changed: Option<SystemTime>,
    /// The version of Talos's `KubeletSpec`, and when that was written.
    pub(crate) spec: Option<(u64, SystemTime)>,
}

impl KubeletService {
    pub(crate) fn is_healthy(&self) -> bool {
        self.state == State::Healthy
    }

    pub(crate) fn enter(&mut self, state: State) {
        (self.state, self.health_changed) = (state, Some(SystemTime::now()));
    }
}

pub(super) fn start(node: &Context) {
    node.spawn("kubelet spec controller", write_spec);
    // A real kubelet is supervised once its containerd runs.
    if node.shared.pods().is_none() {
        node.spawn("kubelet service", |node| async move { supervise(&node, None).await });
    }
}

/// Returns with a config in which `inputs` are not as in `config`.
async fn next_change<T: PartialEq>(node: &Context, config: &Arc<Config>, inputs: impl Fn(&Config) -> T) -> Arc<Config> {
    let mut seen = config.clone();
    loop {
        seen = node.find(|_, state| state.boot.config.clone().filter(|new| !Arc::ptr_eq(new, &seen))).await;
        if inputs(&seen) != inputs(config) {
            return seen;
        }
    }
}

async fn write_spec(node: Context) -> Result<()> {
    let mut config = node.config().await;
    for version in 1.. {
        node.note(|state| state.boot.kubelet_service.spec = Some((version, SystemTime::now())));
        config = next_change(&node, &config, |config| config.inputs_of(KUBELET)).await;
    }
    Ok(())
}

pub(crate) async fn supervise(node: &Context, real: Option<&RealKubelet<'_>>) -> Result<()> {
    node.until(|_, state| state.boot.time_synced && !troubles::addresses_overlap(state)).await;
    loop {
        troubles::pull(node, |config| config.image(KUBELET)).await;
        let config = node.config().await;
        images::download(node, images::SERVICES, &config.image(KUBELET).unwrap_or_default()).await;
        // Talos deletes a client certificate that the config no longer trusts, and the kubelet joins again.
        let trusted = config.kubernetes_trust();
        let dropped = node.update(|state| {
            let is_wiped = !state.kubelet_certificate;
            state.kubelet_issuer.take_if(|issuer| is_wiped || !trusted.contains(issuer.as_str()))
        });
        if let Some(kubelet) = real.filter(|_| dropped.is_some()) {
            kubelet.forget_certificate();
        }
        let replaced = async {
            next_change(node, &config, |config| (config.inputs_of(KUBELET), config.kubernetes_secrets())).await;
            // The old kubelet stays healthy while it shuts down.
            node.delay(|delays| delays.kubelet_stop).await;
        };
        let running = async {
            match real {
                Some(kubelet) => kubelet.run(&config).await,
                None => run(node, &config).await,
            }
        };
        tokio::select! {
            () = replaced => {}
            result = running => result?,
        }
        node.update(|state| stop(state, State::Stopped));
        // talosctl watches for the service to go away before it waits for it to be healthy again.
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn run(node: &Context, config: &Arc<Config>) -> Result<()> {
    let error = config.error_of(KUBELET);
    node.note(|state| state.boot.kubelet_service.exits = 0);
    loop {
        node.update(|state| {
            state.boot.kubelet = true;
            state.boot.kubelet_service.config = Some(config.clone());
            state.boot.kubelet_service.enter(State::Starting);
        });
        node.delay(|delays| delays.health_check).await;
        if error.is_none() {
            break;
        }
        node.update(|state| {
            state.boot.kubelet_service.error.clone_from(&error);
            state.boot.kubelet_service.exits += 1;
            stop(state, State::Exited);
        });
        node.delay(|delays| delays.service_restart).await;
    }
    node.update(|state| {
        state.boot.kubelet_service.error = None;
        state.boot.kubelet_service.enter(State::Healthy);
    });
    std::future::pending().await
}

/// The pods run on, and Talos forgets their status.
pub(crate) fn stop(state: &mut NodeState, then: State) {
    state.boot.kubelet_service.enter(then);
    state.boot.static_pods.reported.clear();
}
