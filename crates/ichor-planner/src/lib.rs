//! Decides the next steps that bring a Talos cluster to its spec.
//!
//! [`next`] makes every decision, from what was observed and what has been tried. It does no I/O and reads no clock.
//! [`plan`] iterates it over a prediction of each step.

mod addons;
mod assess;
mod decision;
mod desired;
mod down;
mod guard;
mod health;
mod host_rules;
mod identity;
mod locate;
mod machines;
mod observed;
mod operation;
mod plan;
mod predict;
mod progress;
pub mod provider;
mod record;
mod request;
mod retry;
pub mod rules;
mod run;
#[cfg(test)]
mod simulation;
mod situation;
mod status;
mod step;
mod subject;
mod up;
mod upgrade;
mod volumes;
mod wait;

pub use addons::{AddonAction, AddonState, AddonStatus, addon_status};
pub use decision::{Decision, Verdict};
pub use desired::Desired;
pub use host_rules::HOST_RULES;
pub use identity::{DOWN_INCOMPLETE, HostLocation, RULES as IDENTITY_RULES};
pub use observed::BootMode;
pub use observed::{Adopter, Installed, Presence, Release, ReleaseState};
pub use observed::{
    Answer, Api, Condition, Drive, Etcd, EtcdMember, Hardware, Identity, Inventory, KubeNode, Machine, Member, Nic,
    Observed, Partition, ProbeResult, Service, Silence, Stage, Time,
};
pub use observed::{ApiServer, ControlPlane, MirrorPod, RenderedPod, SystemRole, Workload, WorkloadPod};
pub use observed::{ClusterLock, RetiredToken, StaticPod};
pub use observed::{EtcdContents, LocalVolume};
pub use operation::{Effect, Operation, ProviderOperation};
pub use plan::{Plan, plan};
pub use progress::{Attempt, Outcome, Progress};
pub use record::Record;
pub use request::{Intent, Request};
pub use rules::RULES;
pub use run::{Next, Run};
pub use status::{NodeStatus, State, status};
pub use step::{Action, ActionKind, DrainPurpose, Erase, Method, RotationTask, Step, TRIAL, Target};
pub use subject::Subject;
pub use up::{is_same_host, unwatched_addresses};
pub use upgrade::{Component, ComponentSkew, Image, ImageUse, Upgrade, UpgradePath};
pub use wait::{Blocker, Wait, WaitReason};

use situation::Situation;

/// The steps that are ready now, and what the rest waits for.
///
/// `record` is what earlier decisions asked to have remembered. The caller stores [`Decision::record`] before it
/// starts any step, and passes it back in.
pub fn next(
    desired: &Desired,
    request: &Request,
    observed: &Observed,
    record: &Record,
    progress: &Progress,
    now: Time,
) -> Decision {
    let situation = Situation::new(desired, request, observed, record, progress, now);
    let mut decision = Decision::new(situation.record.clone());
    if let Some(refusal) = request.refusal(desired.cluster()) {
        decision.refusals.push(refusal);
        return decision;
    }
    decision.refusals = identity::refusals(&situation);
    if !decision.refusals.is_empty() {
        return decision;
    }
    match request.intent {
        Intent::Up => up::decide(&situation, &mut decision),
        Intent::Down => {
            down::decide(&situation, &mut decision);
            volumes::list_for_down(&situation, &mut decision);
        }
        Intent::Reboot => up::reboot::decide(&situation, &mut decision),
        Intent::Backup => up::back_up(&situation, &mut decision),
        Intent::Restore => up::restore::decide(&situation, &mut decision),
        Intent::Drain => up::maintenance::drain(&situation, &mut decision),
        Intent::Uncordon => up::maintenance::uncordon(&situation, &mut decision),
        Intent::Shutdown => up::shutdown::decide(&situation, &mut decision),
        Intent::Rotate => up::rotate::decide(&situation, &mut decision),
    }
    if request.intent == Intent::Down {
        up::teardown::review(&situation, &mut decision);
    }
    identity::review(&situation, &mut decision);
    decision.settle(desired)
}
