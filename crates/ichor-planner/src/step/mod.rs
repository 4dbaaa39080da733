//! One thing to do. The executor has no choices left.

mod action;
mod display;
mod kind;

use std::time::Duration;

pub use action::{Action, DrainPurpose, Erase, Method, RotationTask};
pub(crate) use display::API_IS_DOWN;
use ichor_spec::Host;
pub use kind::ActionKind;

use crate::observed::{Identity, Machine, Member};
use crate::operation::Effect;
use crate::subject::Subject;

/// How long a node keeps a config in try mode before it rolls back.
pub const TRIAL: Duration = Duration::from_secs(90);

#[derive(Clone, Debug)]
pub struct Step {
    pub subject: Subject,
    /// For a step that goes to a node's Talos API.
    pub target: Option<Target>,
    pub action: Action,
}

/// The machine that a step was decided for.
#[derive(Clone, Debug)]
pub struct Target {
    pub address: Host,
    /// The step is abandoned if another machine answers at the address.
    pub machine: Identity,
    /// The node's boot ID when the step was decided. It is empty in maintenance mode.
    pub boot_id: String,
}

impl Target {
    pub(crate) fn of(machine: &Machine) -> Self {
        Self {
            address: machine.address.clone(),
            machine: machine.hardware.identity.clone(),
            boot_id: machine.member.as_ref().map(|member| member.boot_id.clone()).unwrap_or_default(),
        }
    }
}

impl Step {
    /// Whether it erases, reboots, or takes a risk, and so needs the user's consent.
    pub fn is_destructive(&self) -> bool {
        self.action.is_destructive()
    }

    /// Whether consent to `shown` covers this step: the same thing, to the same disk of the same machine.
    pub fn is_covered_by(&self, shown: &Step) -> bool {
        let is_same_machine = match (&self.target, &shown.target) {
            (Some(own), Some(other)) => own.machine.is_same_machine(&other.machine),
            _ => true,
        };
        self.subject == shown.subject && is_same_machine && consent_covers(&shown.action, &self.action)
    }

    /// Whether the member has not rebooted since the step was decided.
    pub(crate) fn is_for_this_boot(&self, member: &Member) -> bool {
        self.target.as_ref().is_some_and(|target| target.boot_id == member.boot_id)
    }
}

fn consent_covers(shown: &Action, action: &Action) -> bool {
    match (shown, action) {
        (Action::Configure { erase: shown, .. }, Action::Configure { erase, .. }) => erase == shown,
        // The disk that the install erases was created by this run.
        (Action::Provide(shown), Action::Configure { .. }) => shown.effect() == Effect::Creates,
        (Action::Update { method: shown_method, impact: shown, .. }, Action::Update { method, impact, .. }) => {
            method == shown_method && impact.risks.iter().all(|risk| shown.risks.contains(risk))
        }
        (Action::Bootstrap { vouched: shown, .. }, Action::Bootstrap { vouched, .. }) => vouched == shown,
        // Consent to a destructive step covers a drain, which is the gentler way to stop the pods.
        (_, Action::Drain { .. }) => shown.is_destructive(),
        (Action::Upgrade(_), Action::Reboot { .. }) | (Action::Reboot { into: Some(_), .. }, Action::Upgrade(_)) => {
            true
        }
        (Action::LeaveEtcd(shown), Action::LeaveEtcd(id) | Action::RemoveMember { id, .. })
        | (Action::RemoveMember { id: shown, .. }, Action::RemoveMember { id, .. }) => id == shown,
        (Action::Addon(shown), Action::Addon(addon_action)) => addon_action.is_downgrade() == shown.is_downgrade(),
        (Action::Provide(shown), Action::Provide(operation)) => operation.effect() == shown.effect(),
        _ => action.kind() == shown.kind(),
    }
}
