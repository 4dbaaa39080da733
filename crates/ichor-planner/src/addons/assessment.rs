//! The state of one add-on, from one observation.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ichor_spec::{Addon, Chart, Content, Manage, Manifests, Origin, is_same_chart_version};

use super::action::AddonAction;
use super::changes;
use crate::observed::{Adopter, Installed, Presence, Release, ReleaseState};

/// helm's own timeout. Someone else's release that has been pending for longer is assumed to be abandoned.
const HELM_GIVES_UP: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AddonState {
    /// With the reason.
    Unknown(String),
    Missing,
    Changed,
    Failed,
    Pending,
    Current,
    /// The add-on is installed, and `manage: once` leaves it unchanged.
    Kept,
    HandedOver(Adopter),
}

impl fmt::Display for AddonState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unknown(_) => "unknown",
            Self::Missing => "missing",
            Self::Changed => "changed",
            Self::Failed => "failed",
            Self::Pending => "pending",
            Self::Current => "current",
            Self::Kept => "installed",
            Self::HandedOver(_) => "handed over",
        })
    }
}

pub(super) struct AddonAssessment {
    pub(super) state: AddonState,
    pub(super) action: Option<AddonAction>,
    /// What must happen before the action. The text completes "waiting for ...".
    pub(super) awaited: Option<String>,
}

impl AddonAssessment {
    pub(super) fn at_rest(state: AddonState) -> Self {
        Self { state, action: None, awaited: None }
    }

    /// `among` narrows manifests to the objects at these positions.
    pub(super) fn of(addon: &Addon, installed: &Installed, among: Option<&[usize]>) -> Self {
        match (&addon.content, installed) {
            (_, Installed::Unreadable(reason)) => Self {
                state: AddonState::Unknown(reason.clone()),
                action: None,
                awaited: Some(format!("the cluster to report what is installed ({reason})")),
            },
            (_, Installed::Adopted(adopter)) => Self::at_rest(AddonState::HandedOver(*adopter)),
            (Content::Chart(chart), Installed::Release(release)) => of_release(chart, addon.manage, release),
            (Content::Chart(chart), _) => install(chart, AddonState::Missing, 0),
            (Content::Manifests(manifests), Installed::Objects(objects)) => {
                of_objects(addon, manifests, objects, among)
            }
            (Content::Manifests(manifests), _) => {
                of_objects(addon, manifests, &vec![Presence::Missing; addon.objects().len()], among)
            }
        }
    }
}

fn install(chart: &Arc<Chart>, state: AddonState, after: u32) -> AddonAssessment {
    let (version, unlock) = (chart.version.clone().or(chart.first_version.clone()), state == AddonState::Pending);
    let action =
        AddonAction::Release { chart: Arc::clone(chart), version, from: None, after, unlock, changes: Arc::new([]) };
    AddonAssessment { state, action: Some(action), awaited: None }
}

fn of_release(chart: &Arc<Chart>, manage: Manage, release: &Release) -> AddonAssessment {
    let is_as_wanted = || {
        chart.version.as_ref().is_none_or(|version| is_same_chart_version(version, &release.chart_version))
            && release.digest.as_ref().is_none_or(|digest| *digest == chart.digest)
            && changes::is_same(&release.values, &chart.values)
    };
    let (state, is_in_use) = match release.state {
        ReleaseState::Uninstalled => return install(chart, AddonState::Missing, release.revision),
        _ if manage == Manage::Once && release.was_deployed => return AddonAssessment::at_rest(AddonState::Kept),
        ReleaseState::Deployed if is_as_wanted() => return AddonAssessment::at_rest(AddonState::Current),
        ReleaseState::Deployed => (AddonState::Changed, false),
        ReleaseState::Failed => (AddonState::Failed, false),
        // ichor's own helm cannot outlive its run, since it reaches the cluster only through that run.
        ReleaseState::Pending { by_ichor, age } => (AddonState::Pending, !by_ichor && age < HELM_GIVES_UP),
    };
    let awaited =
        is_in_use.then(|| "another helm process to finish, or its pending release to be five minutes old".to_owned());
    if !release.was_deployed {
        return AddonAssessment { awaited, ..install(chart, state, release.revision) };
    }
    let keeps_version = !chart.location.is_pinned() || release.digest.as_ref() == Some(&chart.digest);
    let action = AddonAction::Release {
        chart: Arc::clone(chart),
        version: chart.version.clone().or_else(|| keeps_version.then(|| release.chart_version.clone())),
        from: Some(release.chart_version.clone()),
        after: release.revision,
        unlock: state == AddonState::Pending,
        changes: changes::of_values(&release.values, &chart.values).into(),
    };
    AddonAssessment { state, action: Some(action), awaited }
}

fn of_objects(
    addon: &Addon,
    manifests: &Arc<Manifests>,
    seen: &[Presence],
    among: Option<&[usize]>,
) -> AddonAssessment {
    let (mut create, mut update, mut deferred, mut changes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let (mut adopter, mut unserved) = (None, None);
    for (position, (object, presence)) in addon.objects().iter().zip(seen).enumerate() {
        match presence {
            _ if among.is_some_and(|among| !among.contains(&position)) => {}
            Presence::Adopted(by) => adopter = Some(*by),
            Presence::Missing => create.push(position),
            Presence::Unserved => {
                deferred.push(position);
                unserved = unserved.or(Some(object));
            }
            Presence::Same => {}
            _ if addon.manage == Manage::Once => {}
            Presence::Differs { live, applied } => {
                update.push(position);
                changes.extend(changes::of_object(object, live, applied));
            }
            Presence::Disputed => {
                update.push(position);
                changes.push(changes::whole(object));
            }
        }
    }
    // The objects that ichor generates define no kinds, so applying some of them early would gain nothing.
    if matches!(manifests.origin, Origin::Generated) && !deferred.is_empty() {
        deferred.append(&mut create);
        deferred.sort_unstable();
    }
    let is_ready = !create.is_empty() || !update.is_empty();
    let state = match adopter {
        _ if !create.is_empty() || !deferred.is_empty() => AddonState::Missing,
        _ if is_ready => AddonState::Changed,
        Some(adopter) => return AddonAssessment::at_rest(AddonState::HandedOver(adopter)),
        None if addon.manage == Manage::Once => return AddonAssessment::at_rest(AddonState::Kept),
        None => return AddonAssessment::at_rest(AddonState::Current),
    };
    // Objects that can be applied go first, since they may be the operator that defines the missing kinds.
    let awaited =
        unserved.filter(|_| !is_ready).map(|it| format!("the kind {} of {} to exist", it.kind, it.api_version));
    if !is_ready {
        create = std::mem::take(&mut deferred);
    }
    let action =
        AddonAction::Apply { manifests: Arc::clone(manifests), create, update, deferred, changes: changes.into() };
    AddonAssessment { state, action: Some(action), awaited }
}
