//! How to do each thing on Proxmox, from what it has.

mod conflicts;
mod datacenter;
mod operation;
mod placement;
mod predict;
mod preflight;
pub(crate) mod privileges;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use ichor_planner::provider::{
    self, Context, DataDisks, FirstConfig, HowTo, MachineProvider, MachineState, ProviderState, Work,
};
use ichor_planner::{Desired, Observed, Subject, Time};
use ichor_spec::{Cluster, NodeSpec};
use ichor_talos_config::Config;
use ichor_yaml::{Diagnostic, Findings};

pub(crate) use self::conflicts::unknown_vm;
pub(crate) use self::datacenter::{Bridge, Capacity, Datacenter, Host, Power, Storage, UnreadVm, Vm, addresses_in};
pub(crate) use self::operation::{How, Operation, Target};
use self::placement::Placement;
pub(crate) use self::placement::shared_host;
use crate::config::Proxmox;
use crate::vm::{CDROM, Changes, Image, Mark, SYSTEM_SERIAL, Wanted, drives, is_on, property};

impl ProviderState for Datacenter {
    fn machine_provider<'a>(&'a self, run: Context<'a>) -> Option<Box<dyn MachineProvider + 'a>> {
        let cluster = run.desired.cluster();
        let options = cluster.provider.config()?;
        let own = self.vms_of(&cluster.name).map(|(vm, mark)| (mark.vm.as_str(), (vm, mark))).collect();
        Some(Box::new(PlanContext { run, cluster, options, datacenter: self, own, placement: OnceCell::new() }))
    }

    fn predict(
        &self,
        desired: &Desired,
        observed: &mut Observed,
        node: Option<&NodeSpec>,
        operation: &ichor_planner::Operation,
        now: Time,
    ) {
        if let Some(operation) = operation.downcast() {
            predict::after(self.clone(), desired, observed, node, operation, now);
        }
    }

    fn has_machines_of(&self, cluster: &str) -> bool {
        self.vms_of(cluster).next().is_some() || self.unread.iter().any(|vm| vm.tagged_name(cluster).is_some())
    }
}

/// One cluster in one datacenter.
struct PlanContext<'a> {
    run: Context<'a>,
    cluster: &'a Cluster,
    options: &'a Proxmox,
    datacenter: &'a Datacenter,
    /// The cluster's VMs, by the name in their mark.
    own: BTreeMap<&'a str, (&'a Vm, &'a Mark)>,
    placement: OnceCell<Placement<'a>>,
}

/// What is known of the VM with one name.
enum Lookup<'a> {
    Found(&'a Vm, &'a Mark),
    /// It may be this one.
    Unknown(&'a UnreadVm),
    Absent,
}

impl<'a> PlanContext<'a> {
    fn look_up(&self, name: &str) -> Lookup<'a> {
        if let Some((vm, mark)) = self.own.get(name) {
            return Lookup::Found(vm, mark);
        }
        let may_be_it = |vm: &&UnreadVm| vm.may_be(&self.cluster.name, self.options.pool.as_deref(), Some(name));
        self.datacenter.unread.iter().find(may_be_it).map_or(Lookup::Absent, Lookup::Unknown)
    }

    fn vm_of(&self, node: &NodeSpec) -> Lookup<'a> {
        node.vm.as_ref().map_or(Lookup::Absent, |vm| self.look_up(&vm.name))
    }

    /// Whether the node gets a new system disk in this run, in a new VM or in what is left of its old one.
    fn needs_system_disk(&self, node: &NodeSpec) -> bool {
        match self.vm_of(node) {
            Lookup::Found(vm, _) => !vm.has_system_disk(),
            Lookup::Unknown(_) => false,
            Lookup::Absent => true,
        }
    }

    /// Whether the node's VM is to be shut down and changed, which must not fail halfway.
    fn changes_hardware(&self, node: &NodeSpec) -> bool {
        let (Lookup::Found(vm, mark), Some(wanted)) = (self.vm_of(node), Wanted::of(self.cluster, node)) else {
            return false;
        };
        wanted.changes(&vm.options, Some(mark), None).need_restart()
    }

    /// It has no VMID yet.
    fn new_mark(&self, name: &str) -> Mark {
        let fingerprint = ichor_spec::fingerprint(self.run.desired.secrets());
        Mark { cluster: self.cluster.name.clone(), vm: name.to_owned(), fingerprint, ..Mark::default() }
    }

    fn placement(&self) -> &Placement<'a> {
        self.placement.get_or_init(|| placement::place(self))
    }

    /// The operation that makes an existing VM match the spec, if `choose` wants one for these changes.
    fn configure(&self, node: &NodeSpec, choose: impl Fn(Power, &Changes) -> Option<How>) -> HowTo {
        let (Lookup::Found(vm, mark), Some(wanted)) = (self.vm_of(node), Wanted::of(self.cluster, node)) else {
            return HowTo::Done;
        };
        let changes = wanted.changes(&vm.options, Some(mark), None);
        let Some(how) = choose(vm.power, &changes) else { return HowTo::Done };
        let (target, summary) = (target(vm, mark), changes.summary.join(", "));
        unless_locked(vm, Operation::Configure { target, wanted: Arc::new(wanted), how, summary })
    }
}

fn target(vm: &Vm, mark: &Mark) -> Target {
    Target { host: vm.host.clone(), mark: mark.clone() }
}

/// A backup, a snapshot or a migration locks a VM for as long as it takes.
fn unless_locked(vm: &Vm, operation: Operation) -> HowTo {
    match vm.options.get("lock") {
        Some(lock) => HowTo::Wait(format!("{} to be unlocked ({lock})", vm.title())),
        None => HowTo::Do(operation.into()),
    }
}

fn wait_for_host(vm: &UnreadVm) -> HowTo {
    HowTo::Wait(format!("the host {}, which has VM {} ({})", vm.host, vm.id, vm.failure))
}

fn has_our_iso(vm: &Vm) -> bool {
    property(&vm.options, CDROM, "").is_some_and(|volume| volume.contains(":iso/ichor-talos-"))
}

impl MachineProvider for PlanContext<'_> {
    fn machines(&self) -> BTreeMap<String, MachineState> {
        let mut states = BTreeMap::new();
        let tagged = self.datacenter.unread.iter().filter_map(|vm| vm.tagged_name(&self.cluster.name));
        let named = self.cluster.nodes.iter().filter_map(|node| Some(node.vm.as_ref()?.name.as_str()));
        for name in self.own.keys().copied().chain(tagged).chain(named) {
            let state = match self.look_up(name) {
                Lookup::Found(vm, _) => MachineState {
                    uuid: property(&vm.options, "smbios1", "uuid"),
                    exists: vm.has_system_disk(),
                    has_system_disk: vm.has_system_disk(),
                    first_config: if has_our_iso(vm) { FirstConfig::Present } else { FirstConfig::NotUsed },
                },
                Lookup::Unknown(_) => MachineState { exists: true, has_system_disk: true, ..MachineState::default() },
                Lookup::Absent => continue,
            };
            states.insert(name.to_owned(), state);
        }
        states
    }

    fn marks(&self) -> Vec<provider::Mark> {
        let own = self.datacenter.vms_of(&self.cluster.name);
        own.map(|(vm, mark)| provider::Mark { object: vm.title(), fingerprint: mark.fingerprint.clone() }).collect()
    }

    fn preflight(&self) -> Findings {
        preflight::findings(self)
    }

    fn conflicts(&self) -> Findings {
        conflicts::of_up(self)
    }

    fn missing_permissions(&self, makes_changes: bool) -> Option<Diagnostic> {
        privileges::missing_to_change(self).filter(|_| makes_changes)
    }

    fn prepare(&self, _work: &mut Work) {}

    fn create(&self, node: &NodeSpec, _first_config: &dyn Fn() -> Arc<Config>, work: &mut Work) -> HowTo {
        let (Some(vm), Some(wanted), Some(image)) =
            (&node.vm, Wanted::of(self.cluster, node), Image::of(self.cluster, node))
        else {
            return HowTo::Done;
        };
        let Some(host) = self.placement().hosts.get(vm.name.as_str()) else {
            return HowTo::Wait("a host that can take the VM".to_owned());
        };
        let Some(image) = image.among(&host.images) else {
            let place = if host.shares(&image.storage) { &image.storage } else { &host.name };
            let subject = Subject::Resource(format!("image {} on {place}", &image.source.id[..8]));
            work.offer(subject, Operation::LoadImage { host: host.name.clone(), image });
            return HowTo::After("the image");
        };
        let summary = format!("{}, cpus {}, memory {}, disk {}", node.address, vm.cpus, vm.memory, vm.disk);
        let create = |target| Operation::Create { target, wanted: Arc::new(wanted), image, summary };
        if let Lookup::Found(old, mark) = self.vm_of(node) {
            return unless_locked(old, create(target(old, mark)));
        }
        HowTo::Do(create(Target { host: host.name.clone(), mark: self.new_mark(&vm.name) }).into())
    }

    fn start(&self, node: &NodeSpec) -> HowTo {
        if let Lookup::Unknown(vm) = self.vm_of(node) {
            return wait_for_host(vm);
        }
        self.configure(node, |power, changes| match power {
            Power::Stopped => Some(How::Start),
            _ if changes.is_empty() || changes.need_restart() => None,
            _ => Some(How::WhileRunning),
        })
    }

    fn restart(&self, node: &NodeSpec) -> HowTo {
        self.configure(node, |power, changes| {
            (power == Power::Running && changes.need_restart()).then_some(How::Restart)
        })
    }

    fn restarts_before_upgrade(&self, node: &NodeSpec) -> bool {
        let (Lookup::Found(vm, _), Some(wanted)) = (self.vm_of(node), Wanted::of(self.cluster, node)) else {
            return false;
        };
        let has_agent = |options| property(options, "agent", "").is_some_and(|enabled| is_on(&enabled));
        vm.power == Power::Running && has_agent(&wanted.options) && !has_agent(&vm.options)
    }

    fn stop(&self, node: &NodeSpec) -> HowTo {
        match self.vm_of(node) {
            Lookup::Found(vm, mark) if vm.is_highly_available && vm.power != Power::Stopped => {
                HowTo::Do(Operation::Stop(target(vm, mark)).into())
            }
            _ => HowTo::Done,
        }
    }

    /// No VM is given a config. An ISO stands in for one here, since it too goes once the node has joined.
    fn first_config_name(&self) -> &'static str {
        "ISO"
    }

    fn write_first_config(&self, node: &NodeSpec, _config: Option<Arc<Config>>) -> HowTo {
        let Lookup::Found(vm, mark) = self.vm_of(node) else { return HowTo::Done };
        unless_locked(vm, Operation::EjectIso(target(vm, mark)))
    }

    fn delete(&self, machine: &str, data_disks: DataDisks) -> HowTo {
        match self.look_up(machine) {
            Lookup::Found(vm, mark) if data_disks == DataDisks::Delete || !has_data_disks(vm) => {
                HowTo::Do(Operation::Delete(target(vm, mark)).into())
            }
            Lookup::Found(vm, mark) if vm.has_system_disk() => {
                HowTo::Do(Operation::DeleteSystemDisk(target(vm, mark)).into())
            }
            Lookup::Unknown(vm) => wait_for_host(vm),
            Lookup::Found(..) | Lookup::Absent => HowTo::Done,
        }
    }

    fn prepare_teardown(&self, work: &mut Work) {
        work.findings.extend(conflicts::of_down(self).into_iter().chain(preflight::unmarked(self)));
        for host in self.datacenter.hosts.iter().filter(|host| host.is_creating) {
            work.wait(Subject::Resource(format!("host {}", host.name)), "a VM that is still being created");
        }
    }

    /// The images stay: other clusters share them, and deleting one takes a privilege that opens the whole storage.
    fn teardown(&self, _work: &mut Work) {}
}

/// Whether it has a disk besides the system disk, whoever attached it.
fn has_data_disks(vm: &Vm) -> bool {
    drives(&vm.options)
        .chain(drives(&vm.next_options))
        .any(|drive| !drive.is_cdrom() && !drive.is_firmware() && drive.serial() != Some(SYSTEM_SERIAL))
}
