//! What goes wrong, and how it is put right when the faults stop.

use super::history::History;
use super::machine::{Disk, Machine, Owner, Phase};
use super::specs::{Edit, PINNED, Slot, Spec, home, is_control_plane, lease};
use super::world::{INTRUDER, World, label};
use crate::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Crash,
    /// It stays off.
    Death,
    /// Every control plane restarts, and is slow to mount `/var`.
    PowerCut,
    CutOff,
    EndpointCutOff,
    DiskLost,
    AllControlPlaneDisksLost,
    /// Another machine takes its place.
    Swap,
    /// It boots the ISO again, with its disk intact.
    WrongMedium,
    /// Another blank machine gets its boot address.
    LeaseTaken,
}

const FAULTS: [Fault; 10] = {
    use Fault::*;
    [Crash, Death, PowerCut, CutOff, EndpointCutOff, DiskLost, AllControlPlaneDisksLost, Swap, WrongMedium, LeaseTaken]
};

/// The sorts of trouble that one history has. Leaving most out of each lets the rest combine in more ways.
#[derive(Debug, Default)]
pub(super) struct Weather {
    faults: Vec<Fault>,
    faults_left: u32,
    /// The chance, in percent, of being killed after a decision.
    pub(super) deadliness: u32,
    pub(super) is_lossy: bool,
    pub(super) is_laggy: bool,
    pub(super) loses_record: bool,
    is_stormy: bool,
}

impl Weather {
    pub(super) fn stormy(world: &mut World) -> Self {
        Self {
            faults: FAULTS.into_iter().filter(|_| world.chance(30)).collect(),
            faults_left: world.rng.u32(1..7),
            deadliness: [0, 10, 25][world.rng.usize(..3)],
            is_lossy: world.rng.bool(),
            is_laggy: world.rng.bool(),
            loses_record: world.rng.bool(),
            is_stormy: true,
        }
    }

    /// With no fault that loses a disk, and fewer kills, since these runs are long.
    pub(super) fn passing(world: &mut World) -> Self {
        let mut weather = Self::stormy(world);
        weather.faults = FAULTS[..5].iter().copied().filter(|_| world.chance(40)).collect();
        weather.deadliness /= 4;
        weather
    }

    /// Kills, late answers and a lost record, with machines and a network that never fail.
    pub(super) fn interruptions(world: &mut World) -> Self {
        Self { faults: Vec::new(), is_lossy: false, ..Self::stormy(world) }
    }

    pub(super) fn is_calm(&self) -> bool {
        !self.is_stormy
    }
}

impl History {
    /// People are likelier to interrupt a run that shows no progress, or that has just bootstrapped.
    pub(super) fn is_killed(&mut self, lull: usize) -> bool {
        let is_tempting = lull > 3 || self.memory.asked.is_some();
        self.world.chance(self.weather.deadliness * if is_tempting { 3 } else { 1 })
    }

    pub(super) fn maybe_fault(&mut self) {
        if self.weather.faults_left > 0 && self.world.chance(15) {
            self.fault();
        }
    }

    pub(super) fn fault(&mut self) {
        let Some(&fault) = self.world.rng.choice(&self.weather.faults) else { return };
        self.weather.faults_left = self.weather.faults_left.saturating_sub(1);
        let slot = *self.world.rng.choice(self.spec.slots).unwrap();
        let slots = match fault {
            Fault::PowerCut | Fault::AllControlPlaneDisksLost => self.spec.control_planes().collect(),
            _ => vec![slot],
        };
        for slot in slots {
            note!(self.world, "FAULT {fault:?} on {}", label(slot));
            if !matches!(fault, Fault::CutOff | Fault::EndpointCutOff | Fault::LeaseTaken) {
                self.last_upset = self.world.now;
                self.changed_in[slot] = 0;
            }
            self.world.suffer(fault, slot);
        }
    }
}

impl World {
    pub(super) fn suffer(&mut self, fault: Fault, slot: Slot) {
        let until = if self.rng.bool() { self.within(2..60) } else { Time::MAX };
        let slowly = self.rng.bool();
        let is_free = self.machines[INTRUDER].phase == Phase::Off;
        let machine = &mut self.machines[slot];
        match fault {
            Fault::CutOff => return machine.cut_off_until = until,
            Fault::EndpointCutOff => return self.endpoint_cut_until = until,
            Fault::LeaseTaken => {
                if is_free && lease(slot) != home(slot) && !machine.holds(lease(slot)) {
                    machine.cut_off_until = if slowly { until } else { machine.cut_off_until };
                    self.machines[INTRUDER].lease = lease(slot);
                    self.power_on(INTRUDER);
                }
                return;
            }
            _ if machine.phase == Phase::Off && machine.phase_ends.is_none() => return,
            Fault::Death => return self.enter(slot, Phase::Off, None),
            Fault::Crash => {}
            Fault::PowerCut => machine.mounts_slowly = slowly,
            Fault::WrongMedium => machine.boots_iso = true,
            Fault::Swap if slot != PINNED => (machine.serial, machine.disk) = (INTRUDER + 1 + slot, Disk::default()),
            Fault::DiskLost | Fault::AllControlPlaneDisksLost | Fault::Swap => machine.disk = Disk::default(),
        }
        self.enter(slot, Phase::Off, Some(1..15));
    }

    /// Has a node of another cluster stand where this one's machine should.
    pub(super) fn usurp(&mut self, spec: Spec, slot: Slot, owner: Owner) {
        note!(self, "a node of {owner:?} has the address of {}", label(slot));
        self.enter(slot, Phase::Off, None);
        self.machines[INTRUDER].owner = owner;
        self.install(INTRUDER, Spec { renamed: true, ..Spec::new(spec.slots, Edit::None) }.config(slot));
    }

    /// Does what only a person on site can: mends machines and the network, and removes what the spec does not name.
    pub(super) fn mend(&mut self, spec: Spec) {
        (self.endpoint_cut_until, self.longest_pull) = (Time::ZERO, 60);
        (self.nameserver_is_fatal, self.environment_is_fatal) = (false, false);
        for index in 0..self.machines.len() {
            let machine = &mut self.machines[index];
            (machine.cut_off_until, machine.mounts_slowly) = (Time::ZERO, false);
            machine.second = machine.second.filter(|second| *second == lease(index));
            // A node that the user had replaced and that is still there is wiped of etcd's data, and rebooted.
            if let Some(cluster) = self.cluster.as_ref().filter(|_| machine.owner == Owner::Us) {
                let was_removed =
                    machine.disk.etcd_data && !cluster.voters.contains(&index) && cluster.learner != Some(index);
                if was_removed || (machine.boot.kubelet && !cluster.nodes.contains(&index)) {
                    machine.disk.etcd_data &= !was_removed;
                    machine.phase = if machine.is_blank() { machine.phase } else { Phase::Off };
                }
            }
            if !spec.slots.contains(&index) {
                *machine = Machine::default();
                if let Some(cluster) = &mut self.cluster {
                    cluster.voters.retain(|voter| *voter != index);
                    cluster.nodes.retain(|node| *node != index);
                    cluster.cordoned.remove(&index);
                    cluster.learner.take_if(|learner| *learner == index);
                }
            } else if machine.phase == Phase::Off || (machine.boots_iso && machine.phase == Phase::Maintenance) {
                machine.boots_iso = false;
                self.enter(index, Phase::Off, Some(0..5));
            } else {
                machine.boots_iso = false;
            }
        }
    }

    /// Without enough data for a quorum, Talos's own recovery begins by wiping what is left.
    pub(super) fn wipe_hopeless_etcd(&mut self) {
        let keeps_data = |slot: Slot| {
            let machine = &self.machines[slot];
            machine.disk.etcd_data && !matches!(machine.phase, Phase::Accepted | Phase::Resetting)
        };
        if !self.has_quorum_of(keeps_data) {
            for slot in (0..INTRUDER).filter(|slot| is_control_plane(*slot)) {
                if std::mem::take(&mut self.machines[slot].disk.etcd_data) {
                    note!(self, "the user wipes etcd on {}", label(slot));
                    self.enter(slot, Phase::Off, Some(0..5));
                }
            }
        }
    }
}
