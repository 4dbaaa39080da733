//! What machines, etcd and Kubernetes make of a task.

use super::machine::Phase;
use super::specs::{Setup, Slot, release, slot_of};
use super::world::World;
use crate::{Action, Api, DrainPurpose, Outcome, Step, Upgrade, UpgradePath};

/// Whether it goes to the Kubernetes API, and not to a machine.
pub(super) fn is_for_kubernetes(task: &Action) -> bool {
    matches!(
        task,
        Action::Gates(_)
            | Action::Drain { .. }
            | Action::Uncordon(_)
            | Action::ReturnToService(_)
            | Action::DeleteNode(_)
    )
}

fn is_noted(upgrade: &Upgrade) -> bool {
    upgrade.path == UpgradePath::InstallOnly && upgrade.note_on.is_some()
}

pub(super) fn subject_of(step: &Step) -> Option<Slot> {
    step.subject.node().map(|name| slot_of(name.as_str()))
}

impl World {
    /// The answer to a task that has no effect.
    pub(super) fn objection_to(&self, index: usize, task: &Action) -> Option<Outcome> {
        let machine = &self.machines[index];
        let is_steady = matches!(machine.phase, Phase::Early | Phase::Up);
        let needs_api = is_for_kubernetes(task)
            || matches!(
                task,
                Action::SyncManifests | Action::SyncEditedManifests | Action::Component { note_on: Some(_), .. }
            )
            || matches!(task, Action::Upgrade(upgrade) if is_noted(upgrade));
        let not_yet = |reason: &str| Some(Outcome::Retryable(reason.to_owned()));
        match task {
            _ if needs_api && !matches!(self.api(), Api::Ready(_)) => not_yet("the API is down"),
            Action::Gates(_) if self.now < self.gate_closed_until => not_yet("storage is settling"),
            Action::Backup(_) | Action::LeaveEtcd(_) | Action::RemoveMember { .. } if !self.etcd_is_healthy(index) => {
                not_yet("no quorum")
            }
            Action::Pull(_) | Action::Upgrade(_) | Action::Component { .. } if machine.phase != Phase::Up => {
                not_yet("it is not up")
            }
            // Another sequence holds the lock, which only the event log tells.
            Action::Reboot { .. } | Action::WipeEtcd if !is_steady => Some(Outcome::Done),
            _ => None,
        }
    }

    /// Unlike etcd, it removes a member whatever that costs.
    pub(super) fn carry_out(&mut self, index: usize, task: &Action) -> Outcome {
        let (now, is_doomed) = (self.now, self.upgrade_fails_on == Some(index));
        let machine = &mut self.machines[index];
        match (task, &mut self.cluster) {
            (Action::Drain { purpose, .. }, Some(cluster)) => {
                if *purpose == DrainPurpose::Maintenance {
                    cluster.cordoned.remove(&index);
                    cluster.out_of_service.insert(index);
                } else {
                    cluster.cordoned.entry(index).or_insert(now);
                }
                if now < self.budget_blocks_until {
                    return Outcome::Retryable("a disruption budget".to_owned());
                }
                cluster.drained.insert(index);
            }
            (Action::Uncordon(_) | Action::DeleteNode(_), Some(cluster)) => {
                cluster.cordoned.remove(&index);
                cluster.drained.remove(&index);
                cluster.nodes.retain(|node| *node != index || matches!(task, Action::Uncordon(_)));
            }
            (Action::ReturnToService(_), Some(cluster)) => {
                cluster.cordoned.remove(&index);
                cluster.drained.remove(&index);
                cluster.out_of_service.remove(&index);
            }
            (Action::Shutdown, _) => self.enter(index, Phase::Off, None),
            (Action::Upgrade(upgrade), cluster) => {
                machine.boot.installed_at = Some(now);
                if let Some(cluster) = cluster.as_mut().filter(|_| is_noted(upgrade)) {
                    cluster.installing.insert(index, machine.boot.id);
                }
                if !is_doomed {
                    machine.disk.talos = Some(release(&upgrade.to.to_string()));
                }
            }
            (Action::ReleaseVip { config, .. }, _) => {
                let config = Some(Setup::read(config));
                (machine.boot.config, machine.disk.config) = (config, config);
            }
            (Action::Component { skew, note_on, .. }, Some(cluster)) => {
                let config = Some(Setup::read(&skew.config));
                (machine.boot.config, machine.disk.config) = (config, config);
                cluster.noted.extend(note_on.as_ref().map(|_| index));
                cluster.has_stale_manifests = true;
            }
            (Action::SyncManifests | Action::SyncEditedManifests, Some(cluster)) => {
                cluster.noted.clear();
                cluster.has_stale_manifests = false;
            }
            (Action::LeaveEtcd(id) | Action::RemoveMember { id, .. }, Some(cluster)) => {
                let slot = *id as Slot;
                cluster.voters.retain(|voter| *voter != slot);
                cluster.learner.take_if(|learner| *learner == slot);
                if matches!(task, Action::LeaveEtcd(_)) {
                    (machine.disk.etcd_data, machine.boot.etcd, machine.boot.has_left) = (false, false, true);
                    machine.boot.api_server = false;
                }
            }
            (Action::WipeEtcd, _) => {
                (machine.disk.etcd_data, machine.disk.kubelet_certificate) = (false, false);
                self.enter(index, Phase::Rebooting, Some(0..5));
            }
            _ => {}
        }
        if matches!(task, Action::Reboot { .. })
            || matches!(task, Action::Upgrade(it) if it.path != UpgradePath::InstallOnly)
        {
            self.enter(index, Phase::Rebooting, Some(0..5));
            self.gate_closed_until = self.within(0..90);
        }
        Outcome::Done
    }
}
