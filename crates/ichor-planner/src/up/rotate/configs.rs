//! One stage of a rotation on one node: the change to its config, and the evidence that it has worked.

use std::sync::Arc;
use std::time::Duration;

use ichor_talos_config::{Change, Concealed, Impact, Minor, Role, RotatedField, RotationPhase};
use ichor_yaml::Diagnostic;

use crate::locate::Found;
use crate::observed::{Machine, Member};
use crate::rules::CHANGE_UNDONE;
use crate::situation::{Node, Situation};
use crate::step::{Action, Method};
use crate::up::outage;
use crate::wait::WaitReason;

/// How long a resumed run waits for a kubelet to restart for a config that an earlier run sent.
const KUBELET_STOPS: Duration = Duration::from_secs(30);

/// Bringing one field of the configs of one role to a phase.
#[derive(Clone, Copy, Debug)]
pub(in crate::up) struct ConfigStage {
    pub(super) field: RotatedField,
    pub(super) phase: RotationPhase,
    pub(super) role: Role,
}

pub(in crate::up) enum NodeRotation {
    Needs(Action),
    Waits(WaitReason),
    Done,
    /// Like `Done`, but a node that is drained stays so, since that is for the stage that comes next.
    DoneWithoutReboot,
    Failed(Diagnostic),
}

pub(super) fn talos_of(node: &Node<'_>) -> Minor {
    match node.found {
        Found::Member(Machine { talos: Some(talos), .. }, _) => talos.minor(),
        _ => node.spec.image.version.minor(),
    }
}

pub(super) fn reboots_for_trustd_token(node: &Node<'_>) -> bool {
    talos_of(node) < Minor::v1(14)
}

impl ConfigStage {
    pub(in crate::up) fn next_for(
        self,
        situation: &Situation<'_>,
        node: &Node<'_>,
        machine: &Machine,
        member: &Member,
    ) -> NodeRotation {
        let Some(rotation) = situation.request.rotation.as_deref().filter(|_| node.spec.role == self.role) else {
            return NodeRotation::DoneWithoutReboot;
        };
        let has_reached = |config| rotation.phase_of(self.field, config) >= Some(self.phase);
        let sent = node.latest(|action| matches!(action, Action::Update { .. }));
        if has_reached(&member.config) {
            if self.restarts_kubelet() && !kubelet_has_rejoined(situation, member, sent.is_some()) {
                return NodeRotation::Waits(WaitReason::KubeletRejoin);
            }
            // An earlier run may have sent the config, and the old API server answers until the kubelet replaces it.
            if self.restarts_api_server()
                && !situation.observed.is_predicted()
                && let Some(awaited) = node.missing_evidence(member)
            {
                return NodeRotation::Waits(awaited);
            }
            return if self.field == RotatedField::TrustdToken {
                NodeRotation::Done
            } else {
                NodeRotation::DoneWithoutReboot
            };
        }
        if let Some(sent) = sent.filter(|sent| sent.is_done())
            && matches!(&sent.step.action, Action::Update { config, .. } if has_reached(config))
        {
            let name = node.spec.name.as_str();
            let finding = CHANGE_UNDONE.finding(format!("{name} accepted the new config, but is running the old one"));
            return NodeRotation::Failed(
                finding.object(name).help("stop whatever else changes its config, and run the command again"),
            );
        }

        let needs_reboot = self.field == RotatedField::TrustdToken && reboots_for_trustd_token(node);
        let mut impact = Impact { needs_reboot, ..Impact::default() };
        impact.restarts.extend(self.restarts_kubelet().then_some("kubelet"));
        impact.restarts.extend(self.restarts_api_server().then_some("kube-apiserver"));
        let interrupts_api = match needs_reboot {
            true => outage::during_reboot(situation, node),
            false => outage::during_live_change(situation, node, machine, &impact),
        };
        NodeRotation::Needs(Action::Update {
            config: Arc::new(rotation.in_phase(self.field, self.phase, &member.config)),
            changes: Arc::new([self.change()]),
            method: if needs_reboot { Method::Reboot } else { Method::Live },
            impact: Arc::new(impact),
            interrupts_api,
            was_healthy: node.is_healthy(),
        })
    }

    fn restarts_kubelet(self) -> bool {
        matches!(self.field, RotatedField::BootstrapToken | RotatedField::KubernetesCa)
    }

    fn restarts_api_server(self) -> bool {
        self.role == Role::ControlPlane && !matches!(self.field, RotatedField::TalosCa | RotatedField::TrustdToken)
    }

    /// The values are secrets and certificates, which would tell the user nothing.
    fn change(self) -> Change {
        let field = self.field;
        let path = match (self.phase, field) {
            (_, RotatedField::BootstrapToken | RotatedField::TrustdToken) => format!("~ use the new {field}"),
            (RotationPhase::Old | RotationPhase::Accepting, _) => format!("+ also accept the new {field}"),
            (RotationPhase::Issuing, _) => format!("~ use the new {field}, and still accept the old one"),
            (RotationPhase::New, _) => format!("- stop accepting the old {field}"),
        };
        Change { document: None, path, old: None, new: None, concealed: Concealed::default() }
    }
}

/// A kubelet is healthy even if the API refuses it, so it must also have renewed its Lease since it started.
fn kubelet_has_rejoined(situation: &Situation<'_>, member: &Member, was_changed_by_this_run: bool) -> bool {
    if situation.observed.is_predicted() {
        return true;
    }
    let kubelet = member.services.iter().find(|service| service.id == "kubelet" && service.healthy == Some(true));
    let Some((started, name)) = kubelet.and_then(|it| it.health_changed).zip(member.node_name.as_deref()) else {
        return false;
    };
    // The config's last change may be a later one, by another tool, for which the kubelet never restarts.
    let is_restart_due = was_changed_by_this_run || situation.now < KUBELET_STOPS;
    let is_old = is_restart_due && member.config_changed.is_some_and(|changed| started < changed);
    !is_old && situation.observed.has_heartbeat_since(name, started)
}
