//! Giving each running VM a stand-in node. A node belongs to a system disk, and is blank again when that is new.

use std::sync::Arc;

use super::options::{first, is_drive, property};
use super::{Datacenter, Vm, cloud_init};
use crate::host::guest::Image;
use crate::world::{NodeState, Platform, Power};
use crate::{BootMedium, Disk, Factory, Link, Machine, Mode, Node, Options, Testbed};

/// Nodes that are switched off.
pub(super) fn testbed(count: usize, mode: Mode) -> Option<Testbed> {
    let spare = (1..=count).map(|number| Machine::new(&format!("198.19.0.{number}/24")));
    let testbed = Testbed::start(Options::new(mode), spare)?;
    testbed.nodes().iter().for_each(Node::power_off);
    Some(testbed)
}

pub(super) struct Guests {
    seats: Vec<Seat>,
    factory: Arc<Factory>,
}

struct Seat {
    node: Node,
    /// The number of its system disk's volume.
    disk: Option<u64>,
    vm: u32,
    /// Which of the VM's starts it runs in.
    start: Option<usize>,
}

impl Guests {
    pub(super) fn new(nodes: Vec<Node>, factory: Arc<Factory>) -> Self {
        Self { seats: nodes.into_iter().map(|node| Seat { node, disk: None, vm: 0, start: None }).collect(), factory }
    }

    pub(super) fn of(&self, vm: u32) -> Option<Node> {
        self.seats.iter().find(|seat| seat.disk.is_some() && seat.vm == vm).map(|seat| seat.node.clone())
    }

    pub(super) fn follow(&mut self, dc: &mut Datacenter) {
        for seat in &mut self.seats {
            seat.follow(dc, &self.factory);
        }
        for vm in dc.vms.values().filter(|vm| vm.is_running) {
            if self.seats.iter().all(|seat| seat.vm != vm.id || seat.start.is_none()) {
                self.boot(dc, vm);
            }
        }
    }

    /// `None` if the VM has no Talos to boot.
    fn boot(&mut self, dc: &Datacenter, vm: &Vm) -> Option<()> {
        let system_disk = dc.volume(&vm.host, first(vm.options.get("virtio0")?))?;
        let known = self.seats.iter().position(|seat| seat.disk == Some(system_disk.number));
        let iso = vm.options.get("ide0").and_then(|drive| dc.volume(&vm.host, first(drive))?.image.as_deref());
        let image = system_disk.image.as_deref().or(iso).and_then(|url| Image::at(url.trim_end_matches(".iso")));
        let index = known.or_else(|| self.seats.iter().position(|seat| seat.disk.is_none() && image.is_some()))?;
        let seat = &mut self.seats[index];
        let mut machine = hardware(dc, vm);
        seat.node.0.update(|state| {
            if let Some(image) = image.filter(|_| known.is_none()) {
                (machine.talos_version, machine.schematic) = (image.version, image.schematic);
                machine.platform = image.platform;
                if system_disk.image.is_some() {
                    machine = machine.clone().with_disk_image();
                }
                *state = NodeState::new(machine.clone());
            }
            let own = &mut state.machine;
            (own.disks, own.links, own.has_agent_channel) = (machine.disks, machine.links, machine.has_agent_channel);
            let is_nocloud = own.platform == "nocloud";
            let addresses = cloud_init::addresses(vm);
            if is_nocloud && !addresses.is_empty() {
                own.links[0].dhcp = addresses;
            }
            let hostname = vm.options.get("name").filter(|_| is_nocloud).cloned();
            (state.platform, state.power) = (Platform { hostname, config: None, nat: None }, Power::On);
        });
        (seat.disk, seat.vm, seat.start) = (Some(system_disk.number), vm.id, Some(vm.starts));
        Some(())
    }
}

impl Seat {
    fn follow(&mut self, dc: &mut Datacenter, factory: &Factory) {
        let (is_off, schematic) =
            self.node.0.read(|_, state| (state.power == Power::Off, state.boot.schematic.clone()));
        match dc.vms.get_mut(&self.vm).filter(|vm| vm.is_running && Some(vm.starts) == self.start) {
            Some(vm) if is_off && vm.is_highly_available => vm.power_on(),
            Some(vm) if is_off => vm.is_running = false,
            Some(_) => {
                let own = factory.schematics().into_iter().find(|(id, _)| Some(id) == schematic.as_ref());
                let has_agent = own.is_some_and(|(_, text)| text.contains("qemu-guest-agent"));
                return self.node.0.note(|state| state.machine.has_guest_agent = has_agent);
            }
            None => {}
        }
        if self.start.take().is_some() {
            self.node.power_off();
        }
        if self.disk.take_if(|number| dc.volumes.iter().all(|volume| volume.number != *number)).is_some() {
            self.node.0.update(|state| (state.etcd_data, state.saved) = (None, None));
        }
    }
}

fn hardware(dc: &Datacenter, vm: &Vm) -> Machine {
    let option = |key: &str| vm.options.get(key).map_or("", String::as_str);
    let mut drives: Vec<_> = vm.options.iter().filter(|(key, _)| is_drive(key) && key.starts_with("virtio")).collect();
    drives.sort_by_key(|(key, _)| key.len());
    let disk = |((_, drive), letter): ((&String, &String), char)| {
        let size = dc.volume(&vm.host, first(drive)).map_or(0, |volume| volume.size);
        Disk::new(&format!("/dev/vd{letter}"), size, property(drive, "serial").unwrap_or_default())
    };
    let mac = cloud_init::mac(vm);
    let lease = dc.leases.get(&mac).copied().into_iter().collect();
    Machine {
        uuid: property(option("smbios1"), "uuid").unwrap_or_default().to_owned(),
        links: vec![Link { driver: "virtio_net".into(), dhcp: lease, ..Link::new("eth0", &mac) }],
        disks: drives.into_iter().zip('a'..='z').map(disk).collect(),
        medium: BootMedium::Iso,
        secure_boot: option("efidisk0").contains("efitype=4m") && vm.options.contains_key("tpmstate0"),
        has_tpm: vm.options.contains_key("tpmstate0"),
        has_agent_channel: vm.is_on("agent"),
        ..Machine::new("192.0.2.1/24")
    }
}
