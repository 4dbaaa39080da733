//! Whether a node works, judged by evidence that is not older than its config.
//!
//! Talos's own ready status is not enough. It counts a kubelet that it has not checked yet as ready, its status of the
//! static pods lags by up to 35 seconds and stays as it was while no API server answers, and it checks etcd every 20
//! seconds.

use crate::guard::Guard;
use crate::observed::{Api, ApiServer, ControlPlane, Etcd, Member, MirrorPod, Observed, RenderedPod, Stage};
use crate::situation::Node;
use crate::wait::WaitReason;

const API_SERVER: &str = "kube-apiserver";

impl Etcd {
    /// Talos's flag may be 35 seconds old, so it counts only if the member has just answered a call that needs a
    /// leader.
    #[must_use]
    pub fn confirmed(self, has_answered_with_leader: bool) -> Self {
        let is_unconfirmed = self == Self::Healthy && !has_answered_with_leader;
        if is_unconfirmed && Guard::EtcdHasALeader.holds() { Self::Unknown } else { self }
    }
}

/// Whether a firewall allows access only to the cluster endpoint, so that a refused connection says nothing about a
/// node.
pub(crate) fn api_servers_are_hidden(observed: &Observed) -> bool {
    let mut control_planes = observed.machines().filter_map(|machine| machine.member.as_ref()?.control_plane.as_ref());
    let answers = |seen: &ControlPlane| matches!(seen.api_server, ApiServer::Ready | ApiServer::NotReady(_));
    matches!(observed.api(), Api::Ready(_)) && !control_planes.any(answers)
}

impl Node<'_> {
    /// Whether the node is configured and has no known fault. Being Ready is not required, since that may need a CNI.
    pub(crate) fn is_healthy(&self) -> bool {
        self.member().is_some_and(|member| self.fault(member).is_none())
    }

    /// Whether the node is healthy, and has been seen to run what its config says.
    pub(crate) fn is_working(&self) -> bool {
        self.member().is_some_and(|member| self.missing_evidence(member).is_none())
    }

    /// Whether the node is a control plane whose own API server reports that it is ready.
    pub(crate) fn serves_api(&self) -> bool {
        self.member()
            .and_then(|member| member.control_plane.as_ref())
            .is_some_and(|it| it.api_server == ApiServer::Ready)
    }

    /// Whether the node is a control plane whose API server is known to be down.
    pub(crate) fn api_server_is_down(&self) -> bool {
        self.member().is_some_and(|member| self.api_server_fault(member).is_some())
    }

    /// Whether the node is a control plane whose API server has not been seen to run with its latest config.
    pub(crate) fn api_server_is_unproven(&self) -> bool {
        let Some(member) = self.member() else { return false };
        let Some(control_plane) = &member.control_plane else { return false };
        let mut api_servers = control_plane.rendered.iter().filter(|pod| pod.name == API_SERVER);
        api_servers.any(|pod| self.unproven_pod(member, control_plane, pod).is_some())
    }

    /// Whether the node is a control plane whose API server has been seen to run, whatever else is wrong with it.
    pub(crate) fn has_working_api_server(&self) -> bool {
        let control_plane = self.member().and_then(|member| member.control_plane.as_ref());
        let has_started = control_plane.is_some_and(|it| it.rendered.iter().any(|pod| pod.name == API_SERVER));
        has_started && !self.api_server_is_down() && !self.api_server_is_unproven()
    }

    /// What to wait for until [`Self::is_working`] is true.
    pub(crate) fn missing_evidence(&self, member: &Member) -> Option<WaitReason> {
        if let Some(fault) = self.fault(member) {
            return Some(fault);
        }
        let control_plane = member.control_plane.as_ref().filter(|_| Guard::StaticPodsAreCurrent.holds())?;
        if control_plane.rendered.is_empty() {
            return Some(WaitReason::Ready(format!("{API_SERVER} has not started")));
        }
        let reason = control_plane.rendered.iter().find_map(|pod| self.unproven_pod(member, control_plane, pod));
        reason.map(WaitReason::Ready)
    }

    fn fault(&self, member: &Member) -> Option<WaitReason> {
        if !member.stage.is_steady() {
            return Some(WaitReason::Stage(member.stage));
        }
        let unmet = member.unmet.iter().find(|condition| condition.name != "nodeReady");
        if member.time_synced == Some(false) && (member.stage != Stage::Running || unmet.is_some()) {
            return Some(WaitReason::TimeSync);
        }
        if self.is_control_plane() && member.etcd != Etcd::Healthy {
            let has_booted = member.runtime_up || member.stage == Stage::Running;
            return Some(if has_booted { WaitReason::Etcd } else { WaitReason::Stage(member.stage) });
        }
        if member.stage != Stage::Running {
            return Some(WaitReason::Stage(member.stage));
        }
        let by_talos = unmet.map(|condition| condition.reason.clone());
        by_talos.or_else(|| kubelet_fault(member)).or_else(|| self.api_server_fault(member)).map(WaitReason::Ready)
    }

    fn api_server_fault(&self, member: &Member) -> Option<String> {
        match &member.control_plane.as_ref()?.api_server {
            ApiServer::NotReady(reason) => Some(format!("its {API_SERVER} is not ready: {reason}")),
            ApiServer::Refused if !self.api_servers_are_hidden => Some(format!("its {API_SERVER} is not listening")),
            ApiServer::Ready | ApiServer::Refused | ApiServer::Silent | ApiServer::Unreachable => None,
        }
    }

    /// Why the pod is not yet known to run with the config that Talos last rendered.
    fn unproven_pod(&self, member: &Member, control_plane: &ControlPlane, pod: &RenderedPod) -> Option<String> {
        let name = &pod.name;
        let container_id = match &pod.mirror {
            MirrorPod::Unknown => return Some(format!("no API server is available to report on {name}")),
            MirrorPod::Missing => return Some(format!("the kubelet has not created a mirror pod for {name}")),
            MirrorPod::Outdated => return Some(format!("{name} has not restarted with the new config yet")),
            MirrorPod::Current { ready: false, .. } => return Some(format!("{name} is not ready")),
            MirrorPod::Current { ready: true, container_id } => container_id,
        };
        if name != API_SERVER || control_plane.api_server == ApiServer::Ready {
            return None;
        }
        // A busy API server may be silent too, so this is missing evidence and not a fault.
        if control_plane.api_server == ApiServer::Silent && !self.api_servers_are_hidden {
            return Some(format!("its {name} accepts connections, but does not answer"));
        }
        // Up to Talos 1.13 this pod has no readiness probe, so it is ready for a moment even if it exits at once. Where
        // the API server cannot be asked, the same container must also be running when Talos next polls the kubelet.
        let is_confirmed = member.pods.iter().any(|reported| reported.ready && reported.container_id == *container_id);
        (!is_confirmed).then(|| format!("{name} is not yet confirmed to stay running"))
    }
}

fn kubelet_fault(member: &Member) -> Option<String> {
    if !Guard::KubeletIsChecked.holds() {
        return None;
    }
    if member.kubelet_is_outdated {
        return Some("the kubelet has not restarted with the new config yet".to_owned());
    }
    // Talos itself reports a missing kubelet as an unmet condition.
    let kubelet = member.services.iter().find(|service| service.id == "kubelet")?;
    match kubelet.healthy {
        Some(true) => None,
        Some(false) => Some(format!("the kubelet is not healthy: {}", kubelet.detail)),
        None => Some("the kubelet has not passed a health check yet".to_owned()),
    }
}
