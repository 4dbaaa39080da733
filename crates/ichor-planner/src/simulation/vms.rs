//! Histories of a cluster of VMs, and the promises that hold when a provider is asked to do something.

use std::sync::Arc;

use super::fake_provider::{Vm, VmChange, VmOperation};
use super::faults::{Fault, Weather};
use super::history::History;
use super::judge::{End, Grounds, Promise, require};
use super::machine::{Disk, Owner, Phase};
use super::run::{Ending, awaited, messages};
use super::specs::{Edit, NAMES, SHAPES, Setup, Slot, Spec, is_control_plane, name};
use super::wire::Flight;
use super::world::World;
use crate::provider::DataDisks;
use crate::{Intent, Method, Observed, Outcome, Request, Time};

const MOST_CALM_RUNS: usize = 3;

impl World {
    pub(super) fn show_vms(&self, observed: &mut Observed, now: Time) {
        if let Some(host) = &self.host {
            observed.saw_provider(Arc::new(host.clone()), now);
        }
    }

    fn vm(&self, slot: Slot) -> Option<&Vm> {
        self.host.as_ref()?.vms.get(&slot)
    }

    fn operate(&mut self, operation: &VmOperation) {
        let slot = operation.slot;
        match &operation.change {
            VmChange::Create { config, .. } => {
                self.machines[slot].disk =
                    Disk { has_talos: true, config: Some(Setup::read(config)), ..Disk::default() };
                self.enter(slot, Phase::Off, Some(1..20));
            }
            VmChange::Start | VmChange::Resize(_) => self.enter(slot, Phase::Off, Some(1..6)),
            VmChange::EraseFirstConfig => {}
            VmChange::Delete(_) => {
                self.machines[slot].disk = Disk::default();
                self.machines[slot].cut_off_until = Time::ZERO;
                self.enter(slot, Phase::Off, None);
            }
        }
        self.host.get_or_insert_default().apply(operation);
    }
}

impl History {
    /// An operation reaches the host.
    pub(super) fn land_on_host(&mut self, flight: &Flight, operation: &VmOperation) -> Result<Outcome, End> {
        note!(self.world, "the host gets: {operation}");
        let (slot, grounds) = (operation.slot, &flight.grounds);
        let vm = self.world.vm(slot);
        let is_possible = match operation.change {
            VmChange::Create { .. } => vm.is_none_or(|vm| !vm.exists),
            VmChange::Delete(_) => vm.is_some(),
            _ => vm.is_some_and(|vm| vm.exists),
        };
        if !is_possible {
            return Ok(Outcome::Retryable("it is not as it was seen".to_owned()));
        }
        let who = NAMES[slot];
        let is_ours = self.world.machines[slot].owner == Owner::Us;
        require(is_ours, Promise::OnlyOursIsTouched, || format!("the VM of {who} is another cluster's"))?;
        if flight.step.is_destructive() {
            let is_agreed =
                grounds.consent.iter().any(|shown| shown.action.to_string() == flight.step.action.to_string());
            require(is_agreed, Promise::NothingDestroyedUnasked, || format!("nobody agreed to {operation}"))?;
            self.judge_change(slot, &flight.step.action, grounds)?;
        }
        match operation.change {
            VmChange::Create { .. } => self.judge_creation(slot, grounds)?,
            VmChange::Delete(data_disks) => self.judge_deletion(slot, data_disks, grounds)?,
            VmChange::Resize(_) => {
                let interrupts_api = flight.step.action.to_string().contains("API will be down");
                self.judge_update(slot, Method::Reboot, interrupts_api, false, grounds)?;
            }
            VmChange::EraseFirstConfig => {
                let has_joined = self.world.machines[slot].disk.kubelet_certificate;
                require(has_joined, Promise::DoneIsTrue, || {
                    format!("{who} loses its first config before it has joined")
                })?;
            }
            VmChange::Start => {}
        }
        self.world.operate(operation);
        Ok(Outcome::Done)
    }

    fn judge_creation(&mut self, slot: Slot, grounds: &Grounds) -> Result<(), End> {
        self.ledger.created[slot] = grounds.run;
        let is_member = self.world.cluster.as_ref().is_some_and(|cluster| cluster.nodes.contains(&slot));
        require(!is_member || grounds.request.replace.contains(&name(slot)), Promise::NothingDestroyedUnasked, || {
            format!("the member {} gets an empty disk", NAMES[slot])
        })
    }

    fn judge_deletion(&self, slot: Slot, data_disks: DataDisks, grounds: &Grounds) -> Result<(), End> {
        let (request, who) = (&grounds.request, NAMES[slot]);
        let unasked = |holds, how: &str| require(holds, Promise::NothingDestroyedUnasked, || format!("{who} {how}"));
        if request.intent == Intent::Down {
            return unasked(!grounds.spec.protect, "is deleted, and the cluster is protected");
        }
        if !grounds.spec.slots.contains(&slot) {
            unasked(request.prune, "is deleted without --prune")?;
        } else {
            unasked(request.replace.contains(&name(slot)), "is in the spec, and is deleted without --replace")?;
            unasked(self.ledger.created[slot] != grounds.run, "is deleted by the run that made it")?;
            // A run cannot know of a VM that has only just come up.
            let machine = &self.world.machines[slot];
            let is_at_work = machine.phase == Phase::Up && machine.boot.kubelet && self.ledger.created[slot] == 0;
            unasked(!is_at_work, "is replaced while it is at work")?;
            require(data_disks == DataDisks::Keep, Promise::DataIsKept, || format!("{who} loses its data disk"))?;
        }
        let loses_volume = self.world.data.volumes.contains(&slot) && !request.discard_data.contains(who);
        require(!loses_volume, Promise::DataIsKept, || format!("the only copy of a volume is deleted with {who}"))?;
        require(!self.world.is_voter(slot), Promise::QuorumIsKept, || format!("{who} is deleted while it is in etcd"))
    }

    pub(super) fn play_vms(&mut self) -> Result<(), End> {
        let slots = SHAPES[[0, 2, 2, 2][self.world.rng.usize(..4)]];
        let spec = Spec { is_virtual: true, ..Spec::new(slots, Edit::None) };
        self.world.host = Some(Default::default());
        let scene = self.world.rng.u8(..12);
        if scene == 0 {
            self.spec = spec;
            return self.run_to_the_end(Request::default());
        }
        self.start_on_vms(spec);
        match scene {
            1 => self.resize(),
            2 | 3 => self.delete_cluster(),
            4..7 => self.prune_vms(),
            _ => self.replace_vm(),
        }
    }

    fn start_on_vms(&mut self, spec: Spec) {
        self.start_from(spec);
        let fingerprint = ichor_spec::fingerprint(spec.desired().secrets());
        for &slot in spec.slots {
            let memory = spec.desired().cluster().node(NAMES[slot]).unwrap().vm.as_ref().unwrap().memory;
            let vm =
                Vm { exists: true, is_on: true, has_first_config: false, memory, fingerprint: fingerprint.clone() };
            self.world.host.get_or_insert_default().vms.insert(slot, vm);
        }
    }

    fn resize(&mut self) -> Result<(), End> {
        self.spec.has_more_memory = true;
        self.run_to_the_end(Request::default())
    }

    fn delete_cluster(&mut self) -> Result<(), End> {
        let request = Request { intent: Intent::Down, ..Request::default() };
        match self.world.rng.u8(..4) {
            0 => self.spec.protect = true,
            1 => {
                for &slot in self.spec.slots {
                    self.world.machines[slot].owner = Owner::OtherCa;
                }
                for vm in self.world.host.get_or_insert_default().vms.values_mut() {
                    "other secrets".clone_into(&mut vm.fingerprint);
                }
            }
            _ => return self.run_to_the_end(request),
        }
        self.run(request).map(drop)
    }

    fn prune_vms(&mut self) -> Result<(), End> {
        let whole = self.spec;
        let worker = *whole.slots.last().unwrap();
        let request = Request { prune: true, backup_to: Some("snapshot".into()), ..Request::default() };
        match self.world.rng.u8(..6) {
            // A worker of the spec is out of reach, and has lost its Node.
            0 => self.hide(worker),
            // The spec gives a worker that is out of reach another name, and so another VM.
            1 if worker == 6 => {
                self.spec.has_alias = true;
                self.world.suffer(Fault::CutOff, worker);
            }
            2 => {
                self.spec.slots = &whole.slots[..whole.slots.len() - 1];
                self.world.data.volumes.insert(worker);
            }
            3 => {
                self.spec.slots = &whole.slots[..whole.slots.len() - 1];
                return self.run(Request { prune: false, ..request }).map(drop);
            }
            _ => {
                self.spec.slots = &[0];
                return self.run_to_the_end(request);
            }
        }
        self.run(request).map(drop)
    }

    fn replace_vm(&mut self) -> Result<(), End> {
        let slots = self.spec.slots.iter().filter(|slot| !is_control_plane(**slot) || self.spec.slots.len() > 2);
        let slot = *self.world.rng.choice(slots.collect::<Vec<_>>()).unwrap();
        let mut request =
            Request { replace: [name(slot)].into(), backup_to: Some("snapshot".into()), ..Request::default() };
        match self.world.rng.u8(..8) {
            // The user is wrong about it: it answers, or is only out of reach, with or without the API.
            0 => {}
            1 => self.world.machines[slot].cut_off_until = Time::MAX,
            2 => {
                self.world.machines[slot].cut_off_until = Time::MAX;
                self.world.endpoint_cut_until = Time::MAX;
                request.discard_data.insert(NAMES[slot].to_owned());
            }
            3 => {
                self.world.suffer(Fault::Death, slot);
                self.world.data.volumes.insert(slot);
            }
            4 => {
                // Somebody has deleted it by hand.
                self.world.operate(&VmOperation { slot, change: VmChange::Delete(DataDisks::Keep) });
                self.run(Request::default())?;
                return self.run_to_the_end(request);
            }
            _ => {
                self.world.suffer(Fault::Death, slot);
                return self.run_to_the_end(request);
            }
        }
        self.run(request).map(drop)
    }

    /// Runs the command through kills, late answers and lost replies, and then until the host has what the spec says.
    fn run_to_the_end(&mut self, request: Request) -> Result<(), End> {
        if self.world.chance(70) {
            self.weather = Weather::interruptions(&mut self.world);
            self.weather.is_lossy = self.world.rng.bool();
            for _ in 0..self.world.rng.u32(1..4) {
                self.has_rival = self.world.chance(10);
                self.run(request.clone())?;
                if self.weather.loses_record {
                    (self.record, self.memory) = Default::default();
                }
            }
        }
        note!(self.world, "CALM");
        (self.weather, self.has_rival) = (Weather::default(), false);
        let mut ending = Ending::Killed;
        for _ in 0..MOST_CALM_RUNS {
            let until = self.world.within(40..41);
            self.pass(until)?;
            self.world.settle();
            ending = self.run(request.clone())?;
            if matches!(ending, Ending::Done) {
                break;
            }
        }
        if let Ending::Stopped(findings, waits) = ending {
            let how = format!("it stops at {:?} {:?}", messages(&findings), awaited(&waits));
            return Err(End::Broken(Promise::Converges, how));
        }
        let wanted = if request.intent == Intent::Down { &[] } else { self.spec.slots };
        let vms = &self.world.host.as_ref().unwrap().vms;
        let is_as_wanted = |(slot, vm): (&Slot, &Vm)| {
            let node = self.spec.desired().cluster().node(NAMES[*slot]).unwrap();
            !vm.has_first_config
                && vm.memory == node.vm.as_ref().unwrap().memory
                && self.world.machines[*slot].boot.kubelet
        };
        let is_there = vms.keys().eq(wanted) && vms.iter().all(is_as_wanted);
        require(is_there, Promise::Converges, || format!("the run is done, and the host has {vms:?}"))
    }
}
