//! Data that exists in one place only: local volumes, and etcd's after a loss of quorum. Histories that put it at risk,
//! and the promise that it is never erased unasked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::faults::{Fault, Weather};
use super::history::History;
use super::judge::{End, Grounds, Promise, require};
use super::run::{Ending, messages};
use super::specs::{Edit, NAMES, SHAPES, Slot, Spec, name};
use super::world::{INTRUDER, World, label};
use crate::{Action, Api, EtcdContents, Hardware, Intent, LocalVolume, Observed, Request, Step, Time};

const FIVE_CONTROL_PLANES: &[Slot] = &[0, 1, 2, 3, 4];

#[derive(Default)]
pub(super) struct Data {
    /// The nodes that have a local PersistentVolume on their system disk.
    pub(super) volumes: BTreeSet<Slot>,
    /// The API answers, and does not list them.
    list_fails: bool,
    /// How far each machine's etcd has got, while it has data.
    revisions: [i64; INTRUDER + 1],
    /// The revision in each file that a run has saved.
    files: BTreeMap<PathBuf, i64>,
}

impl World {
    fn local_volumes(&self) -> Vec<LocalVolume> {
        let volume = |slot: &Slot| LocalVolume {
            name: format!("data-{}", NAMES[*slot]),
            claim: format!("default/data-{}", NAMES[*slot]),
            path: Some("/var/local/data".to_owned()),
            nodes: vec![NAMES[*slot].to_owned()],
        };
        self.data.volumes.iter().map(volume).collect()
    }

    fn contents(&self, revision: i64) -> EtcdContents {
        EtcdContents { revision, volumes: Some(self.local_volumes()) }
    }

    /// Like the engine: the volumes while the API answers, and each control plane's database while it does not.
    pub(super) fn show_data(&self, observed: &mut Observed, now: Time) {
        if observed.api().nodes().is_some() {
            let is_listed = matches!(self.api(), Api::Ready(_)) && !self.data.list_fails;
            let listed = if is_listed { Ok(self.local_volumes()) } else { Err("no list".to_owned()) };
            return observed.saw_volumes(listed, now);
        }
        let members = observed.machines().filter_map(|machine| machine.member.as_ref());
        let unread = members.filter(|it| it.has_etcd_data == Some(true) && observed.database(it).is_none());
        for boot_id in unread.map(|member| member.boot_id.clone()).collect::<Vec<_>>() {
            if let Some(index) = self.machines.iter().position(|machine| machine.boot.id.to_string() == boot_id) {
                observed.saw_database(boot_id, Ok(self.contents(self.data.revisions[index])));
            }
        }
    }

    /// A machine that has booted the installer shows the partitions that its volume is on.
    pub(super) fn hardware_seen(&self, index: usize) -> Arc<Hardware> {
        let machine = &self.machines[index];
        let mut hardware = Arc::clone(machine.hardware());
        if self.data.volumes.contains(&index) && machine.disk.has_talos && !machine.boot.from_disk {
            Arc::make_mut(&mut hardware).drives[0].contents = Some(vec!["gpt".to_owned()]);
        }
        hardware
    }
}

impl History {
    /// Holds a request against the promise as it reaches a machine, and notes what it saves.
    pub(super) fn judge_data(&mut self, index: usize, step: &Step, grounds: &Grounds) -> Result<(), End> {
        let (machine, who) = (&self.world.machines[index], label(index));
        let data = &mut self.world.data;
        let erases_var = match &step.action {
            Action::Configure { .. } => !machine.boot.from_disk,
            Action::Reset => grounds.request.intent != Intent::Down,
            other => matches!(other, Action::WipeEtcd),
        };
        if erases_var && data.volumes.contains(&index) && machine.disk.has_talos {
            let is_agreed = grounds.request.discard_data.contains(who);
            require(is_agreed, Promise::DataIsKept, || format!("the only copy of a volume is erased on {who}"))?;
        }
        let newest_saved = data.files.values().max().copied();
        match &step.action {
            Action::WipeEtcd if machine.disk.etcd_data => {
                let is_saved = newest_saved >= Some(data.revisions[index]);
                require(is_saved, Promise::DataIsKept, || format!("etcd's data on {who} is wiped with no copy"))?;
            }
            Action::Backup(path) | Action::CopyDatabase { path, .. } => {
                data.files.insert(path.clone(), data.revisions[index]);
            }
            Action::Bootstrap { snapshot: Some(path), .. } => {
                let revision = *data.files.entry(path.clone()).or_default();
                let is_newest = !grounds.request.from_survivor || newest_saved == Some(revision);
                require(is_newest, Promise::DataIsKept, || format!("etcd is restored on {who} from older data"))?;
                data.revisions.fill(revision);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn play_data(&mut self) -> Result<(), End> {
        match self.world.rng.u8(..10) {
            0..4 => self.erase_volumes(),
            4 => self.replace_without_quorum(),
            5 => {
                self.start_from(Spec::new(SHAPES[2], Edit::None));
                let ending = self.run(self.recovery())?;
                require(matches!(ending, Ending::Stopped(..)), Promise::Converges, || "it goes through".to_owned())
            }
            _ => self.recover_from_survivors(),
        }
    }

    /// A prune, a replacement or a restore, with volumes on some nodes and `--discard-data` for some.
    fn erase_volumes(&mut self) -> Result<(), End> {
        let whole = Spec::new(SHAPES[2], Edit::None);
        self.start_from(whole);
        let mut request = Request { backup_to: Some("backup".into()), ..Request::default() };
        for &slot in whole.slots {
            if self.world.chance(40) {
                self.world.data.volumes.insert(slot);
            }
            if self.world.chance(40) {
                request.discard_data.insert(NAMES[slot].to_owned());
            }
        }
        self.world.data.list_fails = self.world.chance(15);
        match self.world.rng.u8(..3) {
            0 => {
                self.spec.slots = &[0, 1, 5];
                request.prune = true;
            }
            1 => {
                let slot = *self.world.rng.choice(whole.slots).unwrap();
                self.world.suffer(Fault::WrongMedium, slot);
                request.replace.insert(name(slot));
            }
            _ => {
                if self.world.rng.bool() {
                    [0, 1].into_iter().for_each(|slot| self.world.suffer(Fault::DiskLost, slot));
                }
                request.intent = Intent::Restore;
                request.snapshot = Some("snapshot".into());
                // The snapshot is older than the volumes.
                request.snapshot_contents = Some(EtcdContents { revision: 0, volumes: Some(Vec::new()) });
            }
        }
        self.world.settle();
        self.weather = Weather::passing(&mut self.world);
        for _ in 0..self.world.rng.u32(1..4) {
            self.fault();
            self.run(request.clone())?;
        }
        Ok(())
    }

    /// Two of three control planes have only booted the installer, and their disks are the majority.
    fn replace_without_quorum(&mut self) -> Result<(), End> {
        self.start_from(Spec::new(SHAPES[2], Edit::None));
        [0, 1].into_iter().for_each(|slot| self.world.suffer(Fault::WrongMedium, slot));
        self.world.settle();
        self.run(Request { replace: [0, 1].map(name).into(), ..Request::default() })?;
        self.world.settle();
        let is_kept = [0, 1].iter().all(|slot| self.world.machines[*slot].disk.etcd_data);
        require(is_kept, Promise::DataIsKept, || "the majority of etcd's disks is erased".to_owned())
    }

    /// `ichor restore` with no file, as the command line prepares it.
    fn recovery(&self) -> Request {
        let snapshot = self.record.interrupted_restore();
        let revision = snapshot.as_ref().and_then(|path| self.world.data.files.get(path));
        Request {
            intent: Intent::Restore,
            from_survivor: true,
            backup_to: Some(format!("run-{}", self.runs).into()),
            snapshot_contents: revision.map(|revision| self.world.contents(*revision)),
            snapshot,
            ..Request::default()
        }
    }

    /// Three of five control planes lose their disks, and the other two are at different revisions.
    fn recover_from_survivors(&mut self) -> Result<(), End> {
        let spec = Spec::new(FIVE_CONTROL_PLANES, Edit::None);
        self.start_from(spec);
        let mut slots = spec.slots.to_vec();
        self.world.rng.shuffle(&mut slots);
        slots[2..].iter().for_each(|slot| self.world.suffer(Fault::DiskLost, *slot));
        self.world.data.revisions[slots[0]] = 100;
        self.world.data.revisions[slots[1]] = 90;
        self.world.settle();
        self.weather = Weather::passing(&mut self.world);
        self.weather.deadliness *= 4;
        self.weather.is_lossy |= self.world.rng.bool();
        for _ in 0..self.world.rng.u32(1..5) {
            self.run(self.recovery())?;
            if self.weather.loses_record {
                (self.record, self.memory) = Default::default();
            }
        }
        self.calm_down(spec)?;
        if !self.world.has_quorum()
            && let Ending::Stopped(findings, _) = self.run(self.recovery())?
        {
            // With every survivor wiped and the record lost, the user names the newest file.
            let is_told = findings.iter().any(|finding| finding.is(&crate::rules::NOTHING_TO_RESTORE));
            require(is_told, Promise::Converges, || format!("it stops at {:?}", messages(&findings)))?;
            let newest = self.world.data.files.iter().max_by_key(|(_, revision)| **revision);
            let snapshot_contents = newest.map(|(_, revision)| self.world.contents(*revision));
            let snapshot = newest.map(|(path, _)| path.clone());
            self.run(Request { from_survivor: false, snapshot, snapshot_contents, ..self.recovery() })?;
        }
        self.world.settle();
        require(self.world.has_quorum(), Promise::Converges, || "the cluster is not restored".to_owned())?;
        let revision = self.world.data.revisions[0];
        require(revision == 100, Promise::DataIsKept, || format!("the cluster is back at revision {revision}"))
    }
}
