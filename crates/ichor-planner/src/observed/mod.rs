//! What is known of the live world. It can be built with no spec, and "unknown" is never taken for "absent".

mod addon;
mod control_plane;
mod data;
mod hardware;
mod inventory;
mod kubernetes;
mod machine;
mod names;
mod vitals;

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ichor_spec::Host;

pub use addon::{Adopter, Installed, Presence, Release, ReleaseState};
pub use control_plane::{ApiServer, ControlPlane, MirrorPod, RenderedPod};
pub use data::{EtcdContents, LocalVolume};
pub use hardware::{Drive, Hardware, Identity, Nic, Partition};
pub use inventory::Inventory;
pub use kubernetes::{Api, ClusterLock, KubeNode, RetiredToken};
pub use machine::{BootMode, Condition, Etcd, EtcdMember, Machine, Member, Service, Stage, StaticPod};
pub(crate) use vitals::SystemPods;
pub use vitals::{SystemRole, Workload, WorkloadPod};

use crate::provider::ProviderState;

/// How long after the run began.
pub type Time = Duration;

/// Why there was no response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Silence {
    /// A host is there with the port closed, as on a node that installs.
    PortClosed,
    /// The port accepts a connection and then sends nothing: a worker without a control plane, or a very slow node.
    NoHandshake,
    /// The port accepts a connection, and the TLS handshake fails for this reason.
    HandshakeFailed(String),
    /// Nothing is there, or the connection broke.
    Unreachable(String),
}

/// What the Talos port at one address said.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// A machine in maintenance mode, or one that trusts our CA.
    Machine(Identity),
    /// A node with another CA, and the name in its certificate.
    Foreign(Option<String>),
    /// A node of ours whose API cannot be used, for example because its clock is wrong.
    Unusable(String),
    Silent(Silence),
}

/// The latest answer at one address.
#[derive(Clone, Debug)]
pub struct ProbeResult {
    pub answer: Answer,
    /// When the probe began. The answer is no older than this.
    pub at: Time,
    /// Since when the answers have been of this sort.
    pub since: Time,
}

/// Machines by hardware identity, what answered at each address, and the Kubernetes API.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    machines: BTreeMap<Identity, Machine>,
    probe_results: BTreeMap<Host, ProbeResult>,
    names: BTreeMap<String, Vec<IpAddr>>,
    api: Api,
    api_at: Time,
    was_api_ready: bool,
    retired_token: RetiredToken,
    vitals: vitals::Vitals,
    lock: ClusterLock,
    lock_since: Time,
    addons: BTreeMap<String, (Installed, Time)>,
    data: data::Data,
    provider: Option<Arc<dyn ProviderState>>,
    provider_at: Time,
    /// Why there is no newer inventory than `provider`.
    provider_failure: Option<String>,
}

impl Observed {
    /// Records a machine. An answer that is older than the stored one is dropped.
    pub fn saw_machine(&mut self, mut machine: Machine) {
        machine.service = self.service_addresses();
        let identity = machine.hardware.identity.clone();
        let known = self.machine(&identity).map(|known| (known.hardware.identity.clone(), known.at));
        let was_member = self.machine(&identity).map(|known| known.member.is_some());
        if !self.saw(machine.address.clone(), Answer::Machine(identity.clone()), machine.at) {
            return;
        }
        if was_member != Some(machine.member.is_some())
            && let Some(probe_result) = self.probe_results.get_mut(&machine.address)
        {
            probe_result.since = machine.at;
        }
        match known {
            Some((_, at)) if at > machine.at => return,
            Some((key, _)) => drop(self.machines.remove(&key)),
            None => {}
        }
        self.machines.insert(identity, machine);
    }

    /// Records an answer, and returns whether it was the latest from that address.
    pub fn saw(&mut self, address: Host, answer: Answer, at: Time) -> bool {
        let mut since = at;
        if let Some(earlier) = self.probe_results.get(&address) {
            if earlier.at > at {
                return false;
            }
            match (&earlier.answer, &answer) {
                (Answer::Machine(was), Answer::Machine(is)) if was.is_same_machine(is) => since = earlier.since,
                (Answer::Machine(_), _) => self.machines.retain(|_, machine| machine.address != address),
                (was, is) if discriminant(was) == discriminant(is) => since = earlier.since,
                _ => {}
            }
        }
        self.probe_results.insert(address, ProbeResult { answer, at, since });
        true
    }

    /// Records the state of the cluster's endpoint.
    pub fn saw_api(&mut self, api: Api, at: Time) {
        if at >= self.api_at {
            self.was_api_ready |= api.nodes().is_some();
            (self.api, self.api_at) = (api, at);
        }
    }

    pub fn saw_retired_token(&mut self, token: RetiredToken) {
        self.retired_token = token;
    }

    pub(crate) fn retired_token(&self) -> &RetiredToken {
        &self.retired_token
    }

    /// Whether the API was ready at some time in this run, and has not been seen to be since `time`.
    pub(crate) fn has_lost_api_since(&self, time: Time) -> bool {
        self.was_api_ready && !self.is_predicted() && (self.api.nodes().is_none() || self.api_at < time)
    }

    /// Records an attempt to take the cluster's lock.
    pub fn saw_lock(&mut self, lock: ClusterLock, at: Time) {
        if discriminant(&lock) != discriminant(&self.lock) {
            self.lock_since = at;
        }
        self.lock = lock;
    }

    /// Since when the lock has been in its current state.
    pub(crate) fn lock_since(&self) -> Time {
        self.lock_since
    }

    pub fn lock(&self) -> &ClusterLock {
        &self.lock
    }

    /// Records an observation of the add-on with this name.
    pub fn saw_addon(&mut self, name: &str, installed: Installed, at: Time) {
        self.addons.insert(name.to_owned(), (installed, at));
    }

    /// The latest observation of an add-on, and when it began.
    pub fn addon(&self, name: &str) -> Option<(&Installed, Time)> {
        self.addons.get(name).map(|(installed, at)| (installed, *at))
    }

    /// Records the provider's inventory.
    pub fn saw_provider(&mut self, state: Arc<dyn ProviderState>, at: Time) {
        let service = state.service_addresses();
        self.machines.values_mut().for_each(|machine| machine.service.clone_from(&service));
        self.provider = Some(state);
        self.provider_at = at;
        self.provider_failure = None;
    }

    /// Records why the provider did not answer. The last inventory is kept, with its time.
    pub fn saw_provider_fail(&mut self, reason: String) {
        self.provider_failure = Some(reason);
    }

    pub fn provider(&self) -> Option<&Arc<dyn ProviderState>> {
        self.provider.as_ref()
    }

    /// Whether the provider has any machine or disk of the cluster of this name.
    pub fn has_machines_of(&self, cluster: &str) -> bool {
        self.provider().is_some_and(|state| state.has_machines_of(cluster))
    }

    /// The controllers that own the machines, if the provider has any.
    pub fn controllers(&self) -> Option<&dyn crate::provider::Controllers> {
        self.provider()?.controllers()
    }

    pub(crate) fn service_addresses(&self) -> Vec<Host> {
        self.provider().map(|state| state.service_addresses()).unwrap_or_default()
    }

    /// When the provider's inventory was requested, and why there is no newer one.
    pub fn inventory_state(&self) -> (Time, Option<&str>) {
        (self.provider_at, self.provider_failure.as_deref())
    }

    /// A copy without anything that the Talos API reported.
    #[must_use]
    pub fn without_machines(&self) -> Self {
        Self { machines: BTreeMap::new(), probe_results: BTreeMap::new(), ..self.clone() }
    }

    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.machines.values()
    }

    pub fn probe_results(&self) -> impl Iterator<Item = (&Host, &ProbeResult)> {
        self.probe_results.iter()
    }

    /// `None` if the address has not been tried yet.
    pub fn probe_result(&self, address: &Host) -> Option<&ProbeResult> {
        self.probe_results.get(address)
    }

    /// The machine that last answered at `address`, unless it has gone silent elsewhere since.
    pub fn machine_at(&self, address: &Host) -> Option<&Machine> {
        match &self.probe_result(address)?.answer {
            Answer::Machine(identity) => self.machine(identity),
            _ => None,
        }
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    /// When the request behind [`Observed::api`] began.
    pub fn api_at(&self) -> Time {
        self.api_at
    }

    fn machine(&self, identity: &Identity) -> Option<&Machine> {
        let similar = || self.machines().find(|machine| machine.hardware.identity.is_same_machine(identity));
        self.machines.get(identity).or_else(similar)
    }

    /// Pretends that everything was seen again at `now`, unchanged.
    pub fn refresh(&mut self, now: Time) {
        self.machines.values_mut().for_each(|machine| machine.at = now);
        self.probe_results.values_mut().for_each(|probe_result| probe_result.at = now);
        self.addons.values_mut().for_each(|(_, at)| *at = now);
        self.api_at = now;
        self.vitals.are_assumed = true;
        self.provider_at = now;
        self.data.refresh(now);
    }
}
