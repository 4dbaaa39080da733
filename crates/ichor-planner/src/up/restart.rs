//! Restarting a running node's VM to give it another size or definition. That is a turn in the rollout like any reboot.

use ichor_yaml::Diagnostic;

use crate::decision::Decision;
use crate::operation::Effect;
use crate::situation::{Node, Situation};
use crate::step::Action;
use crate::wait::Awaited;
use crate::{kubevirt, libvirt};

pub(super) enum Restart {
    NotNeeded,
    Needed(Action),
    /// The provider is not done with the VM, or has not said so yet.
    Pending(Awaited),
    Failed(Diagnostic),
}

pub(super) fn is_restart(action: &Action) -> bool {
    matches!(action, Action::Provide(operation) if operation.effect() == Effect::Restarts)
}

/// `decision` has what the provider is about to do besides.
pub(super) fn of(situation: &Situation<'_>, node: &Node<'_>, decision: &Decision) -> Restart {
    let last = node.latest(is_restart);
    let (inventory_at, failure) = situation.observed.inventory_state();
    if last.and_then(|last| last.ended_at()) > Some(inventory_at) {
        return Restart::Pending(failure.map_or(Awaited::Inventory, |reason| Awaited::Provider(reason.to_owned())));
    }
    let needed = if let Some(site) = libvirt::Site::of(situation) {
        site.restart_of(node, decision)
    } else if let Some(site) = kubevirt::Site::of(situation) {
        site.restart_of(node)
    } else {
        Ok(None)
    };
    match needed {
        Err(awaited) => Restart::Pending(awaited),
        Ok(None) => Restart::NotNeeded,
        Ok(Some(operation)) => match last.filter(|last| last.is_done()) {
            Some(last) => Restart::Failed(crate::retry::failure(situation, last, crate::retry::NO_EFFECT)),
            None => Restart::Needed(operation.step(node.subject()).action),
        },
    }
}
