//! What a machine says of its kubelet, its static pods and its etcd, which is as late and as stale as on Talos.

use std::time::Duration;

use super::machine::{Machine, Phase};
use super::specs::{Edit, NAMES, Setup, Slot};
use super::world::World;
use crate::{
    Api, ApiServer, Condition, ControlPlane, Etcd, Member, MirrorPod, Observed, RenderedPod, Service, StaticPod,
    SystemRole, Time, Workload, WorkloadPod,
};

/// Talos checks etcd every 20 seconds, and gives each check 15.
const ETCD_CHECK: Duration = Duration::from_secs(35);
const HEARTBEAT: u64 = 10;
const STATIC_PODS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// Lasts for a boot.
#[derive(Clone, Copy, Default)]
pub(super) struct Lag {
    etcd_was_healthy_at: Option<Time>,
    /// Talos tells of the static pods as they were with this config, until it next polls the kubelet.
    old_pods: Option<(&'static Setup, Time)>,
    kubelet_is_unchecked_until: Time,
    /// Talos has rendered the static pods in this boot.
    pub(super) has_pods: bool,
}

impl Machine {
    fn differs(&self, differ: impl Fn(&Setup, &Setup) -> bool) -> bool {
        self.boot.running.zip(self.boot.config).is_some_and(|(old, new)| differ(old, new))
    }

    fn has_other(&self, edit: Edit) -> bool {
        self.differs(|old, new| (old.edit == edit) != (new.edit == edit))
    }

    pub(super) fn kubelet_is_outdated(&self) -> bool {
        self.has_other(Edit::KubeletFlag) || self.differs(|old, new| old.kubernetes[4] != new.kubernetes[4])
    }

    /// `place` is that of the pod in [`STATIC_PODS`].
    pub(super) fn pod_is_outdated(&self, place: usize) -> bool {
        let has_other_flag = place == 0 && self.is_control_plane() && self.has_other(Edit::ApiServerFlag);
        has_other_flag || self.differs(|old, new| old.kubernetes[place] != new.kubernetes[place])
    }
}

impl World {
    /// Whether the node runs with this edit, and the edit is one that breaks what it touches.
    pub(super) fn suffers(&self, slot: Slot, edit: Edit) -> bool {
        let boot = &self.machines[slot].boot;
        let config = if edit == Edit::Route { boot.config } else { boot.running };
        self.fatal_edit == Some(edit) && config.is_some_and(|config| config.edit == edit)
    }

    /// The kubelet takes up what its config now says.
    pub(super) fn reload(&mut self, slot: Slot) {
        let (checked, polled) = (self.within(2..7), self.within(0..15));
        let machine = &mut self.machines[slot];
        if machine.kubelet_is_outdated() {
            machine.boot.lag.kubelet_is_unchecked_until = checked;
        }
        if machine.has_other(Edit::ApiServerFlag) {
            machine.boot.api_server = false;
        }
        machine.boot.lag.old_pods = machine.boot.running.map(|old| (old, polled));
        machine.boot.running = machine.boot.config;
    }

    pub(super) fn check_etcd(&mut self) {
        for slot in 0..NAMES.len() {
            if self.etcd_is_healthy(slot) {
                self.machines[slot].boot.lag.etcd_was_healthy_at = Some(self.now);
            }
        }
    }

    /// What Talos's last check of etcd found.
    pub(super) fn etcd_flag(&self, slot: Slot) -> Etcd {
        let machine = &self.machines[slot];
        let was_healthy = machine.boot.lag.etcd_was_healthy_at.is_some_and(|at| self.now < at + ETCD_CHECK);
        if !machine.runs_etcd() {
            Etcd::NotRunning
        } else if was_healthy || self.etcd_is_healthy(slot) {
            Etcd::Healthy
        } else {
            Etcd::Unhealthy
        }
    }

    pub(super) fn serves_api(&self, slot: Slot) -> bool {
        self.machines[slot].boot.api_server && self.etcd_is_healthy(slot)
    }

    /// Adds what the node says of its kubelet and its static pods.
    pub(super) fn report_kubernetes(&self, slot: Slot, member: &mut Member) {
        let machine = &self.machines[slot];
        if machine.phase != Phase::Up {
            return;
        }
        let unmet = |name: &str| Condition { name: name.to_owned(), reason: String::new() };
        let is_checked = self.now >= machine.boot.lag.kubelet_is_unchecked_until;
        let healthy = is_checked.then(|| !self.suffers(slot, Edit::KubeletFlag));
        member.services.push(Service { id: "kubelet".to_owned(), healthy, ..Service::default() });
        member.unmet.extend((healthy == Some(false)).then(|| unmet("services")));
        member.kubelet_is_outdated = machine.kubelet_is_outdated();
        if !machine.is_control_plane() {
            return;
        }
        if !machine.boot.lag.has_pods {
            member.control_plane = Some(ControlPlane { rendered: Vec::new(), api_server: ApiServer::Unreachable });
            return;
        }
        member.pods = self.pods_as_reported(slot);
        member.unmet.extend(member.pods.iter().any(|pod| !pod.ready).then(|| unmet("staticPods")));
        member.control_plane = Some(self.control_plane(slot));
    }

    /// With no API server to authorize its request, Talos keeps the status that it last had.
    fn pods_as_reported(&self, slot: Slot) -> Vec<StaticPod> {
        let boot = &self.machines[slot].boot;
        let old = boot.lag.old_pods.filter(|(_, polled)| self.now < *polled || !self.has_api_server());
        let Some(config) = old.map(|(old, _)| old).or(boot.running) else { return Vec::new() };
        let crashes = self.fatal_edit == Some(Edit::ApiServerFlag) && config.edit == Edit::ApiServerFlag;
        let mut pods = Vec::new();
        for (name, version) in STATIC_PODS.into_iter().zip(config.kubernetes.iter().flatten()) {
            let ready = !crashes || name != STATIC_PODS[0];
            let container_id = if old.is_some() { "old" } else { "new" }.to_owned();
            pods.push(StaticPod { name: name.into(), image: format!("{name}:{version}"), ready, container_id });
        }
        pods
    }

    fn control_plane(&self, slot: Slot) -> ControlPlane {
        let machine = &self.machines[slot];
        let api_server = match (machine.boot.api_server, self.etcd_is_healthy(slot)) {
            _ if self.hides_api_servers => ApiServer::Unreachable,
            (true, true) => ApiServer::Ready,
            (true, false) => ApiServer::NotReady("etcd".to_owned()),
            (false, _) => ApiServer::Refused,
        };
        let can_ask = api_server == ApiServer::Ready || matches!(self.api(), Api::Ready(_));
        let mut rendered = Vec::new();
        for (place, name) in STATIC_PODS.into_iter().enumerate() {
            let mirror = if !can_ask {
                MirrorPod::Unknown
            } else if machine.pod_is_outdated(place) {
                MirrorPod::Outdated
            } else {
                // With no readiness probe, the mirror pod is ready before the API server is.
                let ready = place > 0 || !self.suffers(slot, Edit::ApiServerFlag);
                MirrorPod::Current { ready, container_id: "new".to_owned() }
            };
            rendered.push(RenderedPod { name: name.to_owned(), mirror });
        }
        ControlPlane { rendered, api_server }
    }

    /// Shows the kubelets' heartbeats, and system pods that run.
    pub(super) fn show_vitals(&self, observed: &mut Observed, at: Time) {
        if !matches!(self.api(), Api::Ready(_)) {
            return;
        }
        let is_heard = |slot: &Slot| {
            let machine = &self.machines[*slot];
            let has_server =
                (0..NAMES.len()).any(|server| self.serves_api(server) && !self.suffers(server, Edit::Route));
            let is_broken = self.suffers(*slot, Edit::Route) || self.suffers(*slot, Edit::KubeletFlag) || !has_server;
            machine.phase == Phase::Up && machine.boot.kubelet && !is_broken
        };
        let renewed = (self.now.as_secs() / HEARTBEAT).to_string();
        let leases = (0..NAMES.len()).filter(is_heard).map(|slot| (NAMES[slot].to_owned(), renewed.clone()));
        observed.saw_heartbeats(leases, at);
        let running = |role| {
            let pods = vec![WorkloadPod { name: String::new(), node: None, problem: None }];
            Workload { role, name: String::new(), is_observed: true, desired: 1, outdated: 0, pods }
        };
        observed
            .saw_system_pods(Ok([SystemRole::Cni, SystemRole::KubeProxy, SystemRole::CoreDns].map(running).into()), at);
    }
}
