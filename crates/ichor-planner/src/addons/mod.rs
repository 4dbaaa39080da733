//! Add-ons are installed one at a time, in the spec's order, once the Kubernetes API responds.

mod action;
mod assessment;
mod changes;
mod remarks;
#[cfg(test)]
mod tests;

pub use action::AddonAction;
use assessment::AddonAssessment;
pub use assessment::AddonState;
pub use changes::of_values;
use ichor_spec::Addon;
use ichor_yaml::Diagnostic;

use crate::decision::Decision;
use crate::desired::Desired;
use crate::observed::{Installed, Observed, Presence, Time};
use crate::progress::Attempt;
use crate::retry::{self, Retry};
use crate::situation::Situation;
use crate::step::{Action, Step};
use crate::subject::Subject;
use crate::wait::{Blocker, Wait, WaitReason};

#[derive(Clone, Debug)]
pub struct AddonStatus<'a> {
    pub spec: &'a Addon,
    pub state: AddonState,
    /// A release's chart version and revision.
    pub release: Option<(&'a str, u32)>,
}

/// The status of each add-on in the spec.
pub fn addon_status<'a>(desired: &'a Desired, observed: &'a Observed) -> Vec<AddonStatus<'a>> {
    let status = |spec: &'a Addon| {
        let installed = observed.addon(&spec.name).map(|(installed, _)| installed);
        let unknown = || AddonState::Unknown("the Kubernetes API does not answer".to_owned());
        let release = match installed {
            Some(Installed::Release(release)) => Some((release.chart_version.as_str(), release.revision)),
            _ => None,
        };
        AddonStatus {
            spec,
            state: installed.map_or_else(unknown, |it| AddonAssessment::of(spec, it, None).state),
            release,
        }
    };
    desired.cluster().addons.iter().map(status).collect()
}

/// What an unfinished add-on does next.
enum Turn {
    Busy,
    Take(Step),
    Wait(Wait),
    GiveUp(Diagnostic),
}

/// Runs after the config decisions, which take priority. A run with `--node` or `--pool` skips add-ons.
pub(crate) fn decide(situation: &Situation<'_>, decision: &mut Decision) {
    decide_after(situation, None, decision);
}

/// Like `decide`, but all add-ons wait for `blocker` if it is set.
pub fn decide_after(situation: &Situation<'_>, blocker: Option<Blocker>, decision: &mut Decision) {
    let addons = &situation.desired.cluster().addons;
    if addons.is_empty() || situation.request.only.is_some() {
        return;
    }
    remarks::replaced_flannel(situation, decision);
    let mut ahead = blocked_by(situation, decision).or(blocker.map(WaitReason::Turn));
    for addon in addons {
        let Some(turn) = turn(situation, addon, ahead.as_ref()) else { continue };
        if let Turn::Take(step) | Turn::Wait(Wait { held: Some(step), .. }) = &turn {
            remarks::skipped_minor(addon, step, decision);
        }
        match turn {
            Turn::Busy => {}
            Turn::Take(step) => decision.steps.push(step),
            Turn::Wait(wait) => decision.waits.push(wait),
            Turn::GiveUp(finding) => decision.findings.push(finding),
        }
        ahead = ahead.or_else(|| Some(WaitReason::Turn(Blocker::Addon(addon.name.clone()))));
    }
}

/// Add-ons wait while a control plane is changing, because helm fails if the API server restarts.
fn blocked_by(situation: &Situation<'_>, decision: &Decision) -> Option<WaitReason> {
    if situation.observed.api().nodes().is_none() {
        return Some(WaitReason::Addon("the Kubernetes API to report whether it is installed".to_owned()));
    }
    let is_change = |step: &Step| step.action.changes_member();
    let changing = situation.control_planes().find(|node| {
        let subject = node.subject();
        let mut waits = decision.waits.iter().filter(|wait| wait.subject == subject);
        let mut steps = decision.steps.iter().chain(situation.progress.in_flight());
        steps.any(|step| step.subject == subject && is_change(step))
            || waits.any(|wait| wait.held.iter().chain(node.last.map(|last| &last.step)).any(is_change))
    });
    changing.map(|node| WaitReason::Turn(Blocker::Changing(node.name())))
}

/// `None` for an add-on that needs nothing more.
fn turn(situation: &Situation<'_>, addon: &Addon, ahead: Option<&WaitReason>) -> Option<Turn> {
    let subject = Subject::Addon(addon.name.clone());
    let last = situation.progress.last(&subject);
    // Applied objects are not checked again, or an object that something else keeps changing would make the run
    // endless.
    let left = match last {
        Some(Attempt { end: None, .. }) => return Some(Turn::Busy),
        Some(last) if last.is_done() => Some(left_by(&last.step)?),
        _ => None,
    };
    let seen = situation.observed.addon(&addon.name);
    let AddonAssessment { action, awaited, .. } =
        AddonAssessment::of(addon, seen.map_or(&Installed::Nothing, |(it, _)| it), left);
    if seen.is_some() && action.is_none() && awaited.is_none() {
        return None;
    }
    let step =
        action.map(|action| Step { subject: subject.clone(), target: None, action: Action::Addon(action.into()) });
    let wait = |awaited| Wait { subject: subject.clone(), held: step.clone(), ..situation.wait(None, awaited) };
    let pause = match last.filter(|last| !last.is_done()).map(|last| retry::after(situation, last)) {
        Some(Retry::Never(finding)) => return Some(Turn::GiveUp(finding)),
        Some(Retry::Later(wait)) => Some(wait.awaited),
        Some(Retry::Now) | None => None,
    };
    // Any step may have provided what this add-on needs, or done its work, so the observation must be newer.
    let is_fresh = seen.is_some_and(|(_, at)| at >= situation.progress.latest_end());
    Some(match (ahead, pause, awaited) {
        (Some(ahead), ..) => Turn::Wait(wait(ahead.clone()).behind_others()),
        (_, Some(pause), _) => Turn::Wait(wait(pause)),
        _ if !is_fresh => Turn::Wait(wait(WaitReason::FreshObservation)),
        (.., Some(awaited)) => Turn::Wait(wait(WaitReason::Addon(awaited))),
        _ => Turn::Take(step?),
    })
}

/// The objects that a step left for later, if any.
fn left_by(step: &Step) -> Option<&[usize]> {
    match step.addon_action()? {
        AddonAction::Apply { deferred, .. } if !deferred.is_empty() => Some(deferred),
        _ => None,
    }
}

/// Whether the CNI add-on is installed. `None` if there is no such add-on, or this run skips it.
pub fn has_cni(situation: &Situation<'_>) -> Option<bool> {
    let addon = situation.desired.cluster().addons.iter().find(|addon| addon.is_cni)?;
    let is_done = situation.progress.last(&Subject::Addon(addon.name.clone())).is_some_and(Attempt::is_done);
    let is_installed = match situation.observed.addon(&addon.name) {
        _ if is_done => true,
        Some((Installed::Adopted(_), _)) => true,
        Some((Installed::Release(release), _)) => release.was_deployed,
        Some((Installed::Objects(objects), _)) => !objects.iter().all(is_absent),
        _ => false,
    };
    (is_installed || situation.request.only.is_none()).then_some(is_installed)
}

fn is_absent(presence: &Presence) -> bool {
    matches!(presence, Presence::Missing | Presence::Unserved)
}

/// A new cluster has no add-ons, and any add-on is assumed to define the kinds that other add-ons wait for.
pub(crate) fn predict(desired: &Desired, observed: &mut Observed, step: &Step, now: Time) {
    for addon in &desired.cluster().addons {
        let predicted = match (&step.action, observed.addon(&addon.name)) {
            (Action::Bootstrap { .. }, _) => Installed::Nothing,
            (Action::Addon(_), Some((Installed::Objects(objects), _))) => {
                let served = |it: &Presence| if is_absent(it) { Presence::Missing } else { it.clone() };
                Installed::Objects(objects.iter().map(served).collect())
            }
            _ => continue,
        };
        observed.saw_addon(&addon.name, predicted, now);
    }
}
