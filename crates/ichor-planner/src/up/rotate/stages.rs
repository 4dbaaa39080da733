//! The order in which each credential is rotated.

use ichor_talos_config::Role::{ControlPlane, Worker};
use ichor_talos_config::RotationPhase::{Accepting, Issuing, New, Old};
use ichor_talos_config::{Credential, RotatedField, Rotation};

use super::configs::{ConfigStage, reboots_for_trustd_token};
use crate::situation::Situation;
use crate::step::RotationTask;

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Configs(ConfigStage),
    Task(RotationTask),
    RevokeTokens,
    SaveTrustdToken,
    AwaitSystemPods,
}

pub(super) fn of(situation: &Situation<'_>, rotation: &Rotation) -> Vec<Stage> {
    let credentials = rotation.credentials();
    let mut stages = Vec::new();
    for credential in &credentials {
        match credential {
            Credential::TalosCa => talos_ca(&mut stages),
            Credential::Tokens => tokens(situation, &mut stages),
            Credential::KubernetesCa => kubernetes_ca(&mut stages),
            Credential::ServiceAccount => service_account(&mut stages),
            Credential::Secretbox => secretbox(&mut stages),
        }
    }
    // A restore in the middle of the rotation brings the old token back. A run that has revoked it skips this stage.
    if credentials.contains(&Credential::Tokens) {
        stages.push(Stage::RevokeTokens);
    }
    stages.extend(credentials.into_iter().map(|credential| Stage::Task(RotationTask::CheckRefused(credential))));
    stages
}

/// A worker's API trusts the CAs that trustd last sent it, and asks again when its own config changes. So the control
/// planes go first in every phase.
fn talos_ca(stages: &mut Vec<Stage>) {
    for phase in [Old, Accepting, Issuing, New] {
        for role in [ControlPlane, Worker] {
            if phase != Old {
                stages.push(Stage::Configs(ConfigStage { field: RotatedField::TalosCa, phase, role }));
            }
            stages.push(Stage::Task(RotationTask::CheckTalosApi(phase, role)));
        }
    }
}

fn tokens(situation: &Situation<'_>, stages: &mut Vec<Stage>) {
    let configs = |field, role| Stage::Configs(ConfigStage { field, phase: New, role });
    stages.extend([
        configs(RotatedField::BootstrapToken, ControlPlane),
        Stage::Task(RotationTask::CheckBootstrapToken),
        configs(RotatedField::BootstrapToken, Worker),
        Stage::RevokeTokens,
    ]);
    // trustd knows only one token. A worker with the new token waits, and one that boots with the old is locked out.
    let [control_planes, workers] = [ControlPlane, Worker].map(|role| configs(RotatedField::TrustdToken, role));
    if situation.nodes.iter().any(reboots_for_trustd_token) {
        stages.extend([Stage::SaveTrustdToken, control_planes, workers]);
    } else {
        stages.extend([workers, control_planes]);
    }
}

fn kubernetes_ca(stages: &mut Vec<Stage>) {
    let configs = |phase, role| Stage::Configs(ConfigStage { field: RotatedField::KubernetesCa, phase, role });
    stages.extend([
        // In the last phase each kubelet drops its certificate, and joins again with this token.
        Stage::Task(RotationTask::CheckBootstrapToken),
        configs(Accepting, ControlPlane),
        configs(Accepting, Worker),
        configs(Issuing, ControlPlane),
        configs(Issuing, Worker),
        // Pods trust only the issuing CA, and most read it only when they start.
        Stage::Task(RotationTask::RestartSystemPods(Credential::KubernetesCa)),
        Stage::AwaitSystemPods,
        // The control planes would refuse each worker's old certificate until that worker's turn.
        configs(New, Worker),
        configs(New, ControlPlane),
    ]);
}

fn service_account(stages: &mut Vec<Stage>) {
    let configs =
        |phase| Stage::Configs(ConfigStage { field: RotatedField::ServiceAccount, phase, role: ControlPlane });
    stages.extend([
        configs(Accepting),
        configs(Issuing),
        Stage::Task(RotationTask::RestartSystemPods(Credential::ServiceAccount)),
        Stage::AwaitSystemPods,
        configs(New),
    ]);
}

fn secretbox(stages: &mut Vec<Stage>) {
    let configs = |phase| Stage::Configs(ConfigStage { field: RotatedField::Secretbox, phase, role: ControlPlane });
    stages.extend([configs(Accepting), configs(Issuing), Stage::Task(RotationTask::RewriteSecrets)]);
}
