//! The settings of a Proxmox VM that keep Talos from working, whoever made the VM.

use ichor_doctor::live::CPU_TOO_OLD;
use ichor_spec::rules::VM_TOO_SMALL;
use ichor_talos_config::ByteSize;
use ichor_yaml::{Diagnostic, Severity};

use crate::rules::{
    AGENT, BOOT_ORDER, CLOUD_INIT_IGNORED, DISK_CONTROLLER, DYNAMIC_MEMORY, FIRMWARE, NIC, UNSAFE_CACHE,
};
use crate::vm::{Drive, Options, Properties, drives, family, is_on, property};

/// Each finding, with the option that it is about.
type Faults = Vec<(String, Diagnostic)>;

struct Examined<'a> {
    options: &'a Options,
    /// What stands for the VM in a `qm` command.
    id: &'a str,
    faults: Faults,
}

pub(crate) fn faults(options: &Options, id: &str) -> Faults {
    let mut vm = Examined { options, id, faults: Faults::new() };
    vm.check_cpu();
    vm.check_firmware();
    vm.check_boot_order();
    vm.check_disks();
    vm.check_network();
    vm.check_memory();
    vm.check_image();
    vm.faults
}

fn disks(options: &Options) -> impl Iterator<Item = Drive<'_>> {
    drives(options).filter(|drive| !drive.is_cdrom() && !drive.is_firmware() && family(drive.slot) != "unused")
}

fn iso(options: &Options) -> Option<Drive<'_>> {
    drives(options).find(|drive| drive.is_cdrom() && drive.volume().to_lowercase().ends_with(".iso"))
}

fn number(options: &Options, key: &str) -> Option<u32> {
    property(options, key, "")?.parse().ok()
}

/// The device paths of the disks, if Talos is still to be installed on one from an ISO.
pub(super) fn install_disks(options: &Options) -> Option<Vec<String>> {
    iso(options)?;
    let (virtio, others): (Vec<_>, Vec<_>) = disks(options).partition(|disk| family(disk.slot) == "virtio");
    let paths =
        |prefix: &'static str, count| ('a'..='z').take(count).map(move |letter| format!("/dev/{prefix}{letter}"));
    Some(paths("vd", virtio.len()).chain(paths("sd", others.len())).collect())
}

/// The dump does not say whether the node is a control plane node, which needs more than a worker.
pub(super) fn size_faults(options: &Options) -> Faults {
    let mut faults = Faults::new();
    let memory = number(options, "memory").unwrap_or(512);
    if memory < 2048 {
        let needs = if memory < 1024 {
            "1024 on a worker, and 2048 on a control plane node"
        } else {
            "2048 on a control plane node"
        };
        let finding = VM_TOO_SMALL.finding(format!("the VM has {memory} MiB of memory, and Talos needs {needs}"));
        faults.push(("memory".to_owned(), finding.help("run `qm set VMID --memory 4096`")));
    }
    if number(options, "cores").unwrap_or(1).saturating_mul(number(options, "sockets").unwrap_or(1)) < 2 {
        let finding = VM_TOO_SMALL
            .finding("the VM has one CPU, and a control plane node needs two")
            .with_severity(Severity::Info);
        faults.push(("cores".to_owned(), finding.help("run `qm set VMID --cores 2`")));
    }
    let sizes: Option<Vec<_>> = disks(options).map(|disk| Some((disk.size()?, disk.slot))).collect();
    if let Some((size, slot)) = sizes.into_iter().flatten().max().filter(|(size, _)| *size < ByteSize::gib(10)) {
        let finding = VM_TOO_SMALL.finding(format!("the VM's disk has {size}, and Talos needs 10GiB"));
        faults.push((slot.to_owned(), finding.help(format!("run `qm disk resize VMID {slot} 20G`"))));
    }
    faults
}

impl Examined<'_> {
    fn get(&self, key: &str, name: &str) -> Option<String> {
        property(self.options, key, name)
    }

    fn is_on(&self, key: &str, name: &str) -> bool {
        self.get(key, name).is_some_and(|value| is_on(&value))
    }

    /// Adds a fault that one `qm set` fixes.
    fn add(&mut self, key: &str, finding: Diagnostic, arguments: &str) {
        let help = format!("run `qm set {} {arguments}`, then stop and start the VM", self.id);
        self.faults.push((key.to_owned(), finding.help(help)));
    }

    fn check_cpu(&mut self) {
        // Before Proxmox 8 had x86-64-v2 types, Talos's guide added the missing instructions like this.
        if self.options.get("args").is_some_and(|arguments| arguments.contains("-cpu"))
            || self.get("arch", "").is_some_and(|it| it == "aarch64")
        {
            return;
        }
        let message = match self.get("cpu", "") {
            None => "the CPU type is not set, so it is kvm64, on which Talos does not boot".to_owned(),
            Some(model) if ichor_doctor::cpu::is_too_old(&model) => {
                format!("Talos does not boot on the CPU type {model}")
            }
            Some(_) => return,
        };
        self.add("cpu", CPU_TOO_OLD.finding(message), "--cpu x86-64-v2-AES");
    }

    fn check_firmware(&mut self) {
        let is_uefi = self.get("bios", "").is_some_and(|bios| bios == "ovmf");
        let new_efi_disk = "--efidisk0 STORAGE:1,efitype=4m,pre-enrolled-keys=0";
        if is_uefi && self.is_on("efidisk0", "pre-enrolled-keys") {
            let finding = FIRMWARE.finding("the EFI disk has pre-enrolled keys, with which Secure Boot rejects Talos");
            self.add("efidisk0", finding, new_efi_disk);
        } else if is_uefi && !self.options.contains_key("efidisk0") {
            let finding = FIRMWARE.finding("the VM has UEFI and no EFI disk, so it forgets its boot entries and keys");
            self.add("bios", finding.with_severity(Severity::Warning), new_efi_disk);
        } else if !is_uefi && iso(self.options).is_some_and(|iso| iso.volume().contains("secureboot")) {
            let finding = FIRMWARE.finding("a Secure Boot ISO does not boot with SeaBIOS");
            self.add("bios", finding, &format!("--bios ovmf {new_efi_disk}"));
        }
    }

    fn check_boot_order(&mut self) {
        let (disks, iso): (Vec<_>, _) = (disks(self.options).map(|disk| disk.slot).collect(), iso(self.options));
        let Some(disk) = disks.first() else {
            return self.add(
                "boot",
                BOOT_ORDER.finding("the VM has no disk for Talos"),
                "--virtio0 STORAGE:20 --boot 'order=virtio0;ide2'",
            );
        };
        // The older form has a letter for each kind of device. Without either, Proxmox tries the disk and then the CD.
        let Some(order) = self.options.get("boot") else { return };
        let by_letter = |letter| match letter {
            'c' => Some(*disk),
            'd' => iso.as_ref().map(|iso| iso.slot),
            'n' => Some("net0"),
            _ => None,
        };
        let order: Vec<&str> = match order.split_once("order=") {
            Some((_, slots)) => slots.split([';', ',']).collect(),
            None => order.trim_start_matches("legacy=").chars().filter_map(by_letter).collect(),
        };
        let first_disk = order.iter().position(|slot| disks.contains(slot));
        let iso_place = iso.as_ref().and_then(|iso| order.iter().position(|slot| *slot == iso.slot));
        let disk = first_disk.map_or(*disk, |place| order[place]);
        let fix = match &iso {
            Some(iso) => format!("--boot 'order={disk};{}'", iso.slot),
            None => format!("--boot order={disk}"),
        };
        let finding = match (first_disk, iso_place) {
            // A node that always boots from the network needs no disk in the order.
            (None, None) if order.iter().any(|slot| family(slot) == "net") => BOOT_ORDER
                .finding("no disk is in the boot order, so the VM boots only from the network")
                .with_severity(Severity::Warning),
            (None, _) => BOOT_ORDER.finding("no disk is in the boot order, so the installed Talos never boots"),
            (Some(disk), Some(iso)) if iso < disk => BOOT_ORDER
                .finding("the ISO comes before the disk, so the VM boots it again after the install")
                .with_severity(Severity::Warning),
            (Some(_), None) if iso.is_some() => BOOT_ORDER
                .finding("the ISO is not in the boot order, so the VM boots only if Talos is on its disk already")
                .with_severity(Severity::Info),
            (Some(_), _) => return,
        };
        self.add("boot", finding, &fix);
    }

    fn check_disks(&mut self) {
        if disks(self.options).any(|disk| family(disk.slot) == "scsi") {
            let finding = match self.get("scsihw", "").as_deref().unwrap_or("lsi") {
                model @ ("lsi" | "lsi53c810") => Some(
                    DISK_CONTROLLER.finding(format!("the SCSI controller is {model}, on which Talos may find no disk")),
                ),
                "virtio-scsi-single" => Some(
                    DISK_CONTROLLER
                        .finding("Talos's guide advises against VirtIO SCSI single")
                        .with_severity(Severity::Info),
                ),
                _ => None,
            };
            finding.into_iter().for_each(|finding| self.add("scsihw", finding, "--scsihw virtio-scsi-pci"));
        }
        for disk in disks(self.options).filter(|disk| disk.properties.get("cache") == Some("unsafe")) {
            let finding = UNSAFE_CACHE.finding(format!("the disk {} has `cache=unsafe`", disk.slot));
            self.faults
                .push((disk.slot.to_owned(), finding.help("set the disk's cache to the default, which is none")));
        }
    }

    fn check_network(&mut self) {
        let nics = self.options.iter().filter(|(key, _)| family(key) == "net");
        let nics: Vec<(&String, Properties)> = nics.map(|(key, value)| (key, Properties::parse(key, value))).collect();
        let is_down = |nic: &Properties| nic.get("link_down").is_some_and(is_on) || nic.get("bridge").is_none();
        // A network card may be passed through instead.
        if self.options.keys().any(|key| family(key) == "hostpci") {
            return;
        }
        match nics.first() {
            None => self.add("net0", NIC.finding("the VM has no network device"), "--net0 virtio,bridge=vmbr0"),
            Some((key, _)) if nics.iter().all(|(_, nic)| is_down(nic)) => {
                let finding = NIC.finding(format!("the network device {key} is disconnected"));
                self.faults
                    .push(((*key).clone(), finding.help("under Hardware, give it a bridge and clear Disconnect")));
            }
            Some(_) => {}
        }
        if let Some((key, _)) = nics.iter().find(|(_, nic)| nic.get("firewall").is_some_and(is_on)) {
            let finding = NIC
                .finding(format!("{key} is subject to Proxmox's firewall, if that is on"))
                .with_severity(Severity::Info);
            let help = "allow ports 50000, 50001 and 6443, and keep the IP filter off if the cluster has a VIP";
            self.faults.push(((*key).clone(), finding.help(help)));
        }
    }

    fn check_memory(&mut self) {
        let memory = number(self.options, "memory").unwrap_or(512);
        if let Some(least) = number(self.options, "balloon").filter(|least| (1..memory).contains(least)) {
            let finding =
                DYNAMIC_MEMORY.finding(format!("the host may shrink the VM's memory from {memory} to {least} MiB"));
            self.add("balloon", finding, "--balloon 0");
        }
        if self.options.get("hotplug").is_some_and(|kinds| kinds.split(',').any(|kind| kind == "memory")) {
            self.add("hotplug", DYNAMIC_MEMORY.finding("memory hotplug is on"), "--hotplug disk,network,usb");
        }
    }

    /// Only an ISO's name says anything about the image.
    fn check_image(&mut self) {
        let has_cloud_init = drives(self.options).any(|drive| drive.is_cloud_init());
        if has_cloud_init && self.get("citype", "").is_some_and(|format| format != "nocloud") {
            self.add(
                "citype",
                CLOUD_INIT_IGNORED.finding("the cloud-init drive is not in the nocloud format"),
                "--citype nocloud",
            );
        }
        let ip_config = self.options.iter().find(|(key, value)| family(key) == "ipconfig" && value.contains('/'));
        if let Some((key, _)) = ip_config.filter(|_| !has_cloud_init) {
            let finding = CLOUD_INIT_IGNORED.finding(format!("`{key}` is set, and the VM has no cloud-init drive"));
            self.add(key, finding, "--ide3 STORAGE:cloudinit");
        }
        let Some(iso) = iso(self.options) else { return };
        let name = iso.volume().to_lowercase();
        if name.contains("arm64") && self.get("arch", "").is_none_or(|arch| arch != "aarch64") {
            let finding =
                BOOT_ORDER.finding("the ISO is for arm64, and the VM is not").with_severity(Severity::Warning);
            self.faults
                .push((iso.slot.to_owned(), finding.help("unless the host is an ARM machine, boot the amd64 ISO")));
        }
        if has_cloud_init && name.contains("metal-") {
            let finding = CLOUD_INIT_IGNORED.finding("the VM has a cloud-init drive, and a metal ISO does not read it");
            self.faults.push((iso.slot.to_owned(), finding.help("boot the Image Factory's nocloud image")));
        }
        if (name.contains("guest-agent") || name.contains("qemu")) && !self.is_on("agent", "") {
            self.add(
                "agent",
                AGENT.finding("the ISO seems to have the guest agent, and the option is off"),
                "--agent 1",
            );
        }
    }
}
