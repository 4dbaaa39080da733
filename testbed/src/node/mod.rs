//! One machine's life: a thread in its own network namespace, and on it one async runtime for each boot.
//!
//! Ending a boot drops its runtime, and with that every socket, task and child process, as losing power does.

pub(crate) mod api_clients;
mod boot;
pub(crate) mod etcd;
pub(crate) mod images;
pub(crate) mod kubelet_service;
mod lag;
pub(crate) mod real_etcd;
mod shutdown;
pub(crate) mod static_pods;
pub(crate) mod status;
pub(crate) mod troubles;
pub(crate) mod upgrade;
pub(crate) mod volumes;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use tokio::sync::watch;

use crate::config::Config;
use crate::config::validate::Validators;
use crate::hooks::{Fault, Phase, Point};
use crate::kubernetes::pods::Pods;
use crate::machine::Delays;
use crate::wire::Cable;
use crate::world::{Boot, NodeState, Power, World};

pub(crate) struct Shared {
    pub(crate) world: Mutex<World>,
    /// One for each node: it wakes that node's tasks to look at the world again.
    pub(crate) wakers: Vec<watch::Sender<()>>,
    /// One for each node: where its cable is plugged into the bridge.
    pub(crate) ports: Vec<OnceLock<String>>,
    /// `None` in light mode.
    pub(crate) programs: Option<Programs>,
    pub(crate) validators: Validators,
    pub(crate) folder: tempfile::TempDir,
}

pub(crate) struct Programs {
    pub(crate) etcd: PathBuf,
    pub(crate) api_server: PathBuf,
    pub(crate) controller_manager: PathBuf,
    /// `None` unless in pods mode.
    pub(crate) pods: Option<Pods>,
}

impl Shared {
    pub(crate) fn pods(&self) -> Option<&Pods> {
        self.programs.as_ref()?.pods.as_ref()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the world, and wakes every node.
    pub(crate) fn update_all<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.lock();
        let result = change(&mut world);
        world.settle();
        drop(world);
        self.wakers.iter().for_each(|waker| waker.send_replace(()));
        result
    }
}

/// One node's way into the world.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) shared: Arc<Shared>,
    pub(crate) index: usize,
}

impl Context {
    pub(crate) fn read<T>(&self, look: impl FnOnce(&World, &NodeState) -> T) -> T {
        let world = self.shared.lock();
        look(&world, &world.nodes[self.index])
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut NodeState) -> T) -> T {
        self.update_world(|world| change(&mut world.nodes[self.index]))
    }

    /// Only control planes matter to other nodes, so a hundred workers do not keep waking each other.
    pub(crate) fn update_world<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.shared.lock();
        let was_control_plane = world.nodes[self.index].is_control_plane();
        let result = change(&mut world);
        if was_control_plane || world.nodes[self.index].is_control_plane() {
            world.settle();
            drop(world);
            self.shared.wakers.iter().for_each(|waker| waker.send_replace(()));
        } else {
            self.shared.wakers[self.index].send_replace(());
        }
        result
    }

    /// Changes what nothing waits for.
    pub(crate) fn note<T>(&self, change: impl FnOnce(&mut NodeState) -> T) -> T {
        change(&mut self.shared.lock().nodes[self.index])
    }

    pub(crate) fn log(&self, line: impl Into<String>) {
        self.note(|node| node.log(line));
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.shared.wakers[self.index].subscribe()
    }

    /// Waits until `look` finds something.
    pub(crate) async fn find<T>(&self, look: impl Fn(&World, &NodeState) -> Option<T>) -> T {
        let mut changes = self.changes();
        loop {
            if let Some(found) = self.read(&look) {
                return found;
            }
            let _ = changes.changed().await;
        }
    }

    pub(crate) async fn until(&self, holds: impl Fn(&World, &NodeState) -> bool) {
        self.find(|world, node| holds(world, node).then_some(())).await;
    }

    /// The running config, once there is one.
    pub(crate) async fn config(&self) -> Arc<Config> {
        self.find(|_, node| node.boot.config.clone()).await
    }

    /// Waits out any hold at `point`, and suffers any fault there. Says whether the caller's connection is to break.
    pub(crate) async fn pass(&self, point: Point) -> bool {
        let holds = self.shared.lock().hooks.arrive(self.index, point);
        self.until(|world, _| holds.iter().all(|hold| world.hooks.is_released(*hold))).await;
        let fault = self.shared.lock().hooks.take_fault(self.index, point);
        let power = match fault {
            None => return false,
            Some(Fault::Disconnect) => return true,
            Some(Fault::Delay(delay)) => return tokio::time::sleep(delay).map(|()| false).await,
            Some(Fault::PowerOff) => Power::Off,
            Some(Fault::Crash) => Power::Cycling,
        };
        self.update(|node| node.switch(power));
        std::future::pending().await
    }

    /// Goes through a phase: its hooks, then its delay.
    pub(crate) async fn phase(&self, phase: Phase) {
        self.log(format!("phase {phase:?}"));
        self.pass(Point::Phase(phase)).await;
        let delays = self.read(|_, node| node.machine.delays.clone());
        let delay = match phase {
            Phase::Firmware => delays.firmware,
            Phase::Installing | Phase::Upgrading => delays.install,
            Phase::Booting => delays.boot,
            Phase::TimeSync => delays.time_sync,
            Phase::FoundingEtcd | Phase::JoiningEtcd => delays.etcd,
            Phase::StartingApiServer => delays.api_server,
            Phase::ApiServerListening => Duration::ZERO,
            // On Talos it takes anything up to five minutes, so a test that cares holds the node here.
            Phase::BackingOff => Duration::ZERO,
            Phase::RegisteringNode => delays.kubelet,
            Phase::Rebooting | Phase::Resetting => delays.shutdown,
        };
        tokio::time::sleep(delay).await;
    }

    /// Lets one of the machine's delays pass. Even a sleep of no time would take until the timer's next tick.
    pub(crate) async fn delay(&self, which: impl FnOnce(&Delays) -> Duration) {
        let delay = self.read(|_, node| which(&node.machine.delays));
        if delay.is_zero() { tokio::task::yield_now().await } else { tokio::time::sleep(delay).await }
    }

    /// Starts a task of this boot. A fault in the stand-in itself must fail the test, so it counts as a violation.
    pub(crate) fn spawn<F>(&self, name: &'static str, task: impl FnOnce(Self) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (node, task) = (self.clone(), tokio::spawn(task(self.clone())));
        tokio::spawn(async move {
            match task.await {
                Ok(Err(error)) => node.fail(format!("its {name} failed: {error:#}")),
                Err(error) if error.is_panic() => node.fail(format!("its {name} panicked")),
                _ => {}
            }
        });
    }

    pub(crate) fn fail(&self, what: String) {
        self.log(what.clone());
        self.shared.lock().violation(self.index, what);
    }

    /// A folder for one of this machine's programs.
    pub(crate) fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.shared.folder.path().join(format!("node-{}", self.index)).join(name);
        std::fs::create_dir_all(&folder)?;
        Ok(folder)
    }
}

impl NodeState {
    /// A machine's own doing never overrules the test's hand on the switch.
    fn switch(&mut self, power: Power) {
        if self.power == Power::On {
            self.power = power;
        }
    }
}

/// Lets the reply to a request get out before the node acts on it, as it mostly does on Talos.
const REPLY_GRACE: Duration = Duration::from_millis(25);

pub(crate) fn spawn(node: Context) -> JoinHandle<()> {
    let life = move || {
        if let Err(error) = live(&node) {
            node.fail(format!("the stand-in failed: {error:#}"));
        }
    };
    thread::Builder::new().name("stand-in".into()).spawn(life).expect("starting a thread")
}

fn live(node: &Context) -> Result<()> {
    let namespace = node.shared.pods().map(|pods| pods.network_namespace(node.index)).transpose()?;
    let mut cable = Cable::connect_in(namespace)?;
    node.shared.ports[node.index].get_or_init(|| cable.port.clone());
    loop {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(node.until(|_, state| state.power != Power::Off));
        let power = node.update(|state| {
            if state.power == Power::Cycling {
                state.power = Power::On;
            }
            state.active = state.power == Power::On;
            state.power
        });
        if power == Power::Retired {
            return Ok(());
        }
        let orderly = runtime.block_on(async {
            tokio::select! {
                biased;
                () = node.until(|_, state| state.power != Power::On) => Ok(false),
                result = follow_addresses(node, &mut cable) => result.map(|()| false),
                result = boot::run(node) => result.map(|()| true),
            }
        })?;
        // A machine that loses power does not get to close its connections.
        if !orderly {
            cable.hold(BTreeSet::new())?;
        }
        drop(runtime);
        cable.hold(BTreeSet::new())?;
        node.update_world(|world| {
            crate::kubernetes::kubelet::stopped(world, node.index);
            world.nodes[node.index].boot = Boot::default();
            world.nodes[node.index].active = false;
        });
    }
}

/// Keeps the cable in step with the addresses that the node should hold.
async fn follow_addresses(node: &Context, cable: &mut Cable) -> Result<()> {
    loop {
        let differing = |world: &World, state: &NodeState| {
            Some(world.wanted_on_wire(node.index)).filter(|wanted| *wanted != state.boot.on_wire)
        };
        let wanted = node.find(differing).await;
        cable.hold(wanted.clone())?;
        node.update(|state| {
            state.log(format!("addresses: {wanted:?}"));
            state.boot.ever_held.extend(state.boot.network.addresses.iter().map(|entry| entry.address.addr()));
            state.boot.ever_held.extend(&state.boot.vips);
            state.boot.on_wire = wanted;
        });
    }
}
