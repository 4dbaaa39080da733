//! A node's virtual machine.

use ichor_spec::{Cluster, Delivery, NodeSpec, Source, Vm, fingerprint};
use ichor_talos_config::{Arch, Secrets};

use super::xml::{Element, SEED_NAMESPACE, element, mark};
use super::{Attachment, LOG_FOLDER, Libvirt, Names};

/// What runs the guest's instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accelerator {
    Kvm,
    Emulation,
}

/// A node of a cluster on libvirt.
pub struct Domain<'a> {
    pub node: &'a NodeSpec,
    pub vm: &'a Vm,
    pub source: Source,
    cluster: &'a Cluster,
    options: &'a Libvirt,
}

impl<'a> Domain<'a> {
    pub fn of(cluster: &'a Cluster, node: &'a NodeSpec) -> Option<Self> {
        let (options, vm) = (cluster.provider.config::<Libvirt>()?, node.vm.as_ref()?);
        Some(Self { node, vm, source: cluster.boot_source(node)?, cluster, options })
    }

    /// libvirt's name for an architecture, and the machine type that is used for it.
    pub fn machine(arch: Arch) -> (&'static str, &'static str) {
        match arch {
            Arch::Amd64 => ("x86_64", "q35"),
            Arch::Arm64 => ("aarch64", "virt"),
        }
    }

    /// The domain's XML, with its volumes in `folder`.
    pub fn xml(&self, folder: &str, accelerator: Accelerator, secrets: &Secrets) -> String {
        let (kind, cpu) = match accelerator {
            Accelerator::Kvm => ("kvm", "host-passthrough"),
            // The default model lacks x86-64-v2, without which Talos does not boot.
            Accelerator::Emulation => ("qemu", "maximum"),
        };
        let mark = mark(&self.cluster.name).with("address", &self.node.address).with("keys", fingerprint(secrets));
        let first_config = (self.node.delivery() == Delivery::AtCreation)
            .then(|| element("seed:pending").with("xmlns:seed", SEED_NAMESPACE));
        let is_amd64 = self.node.image.arch == Arch::Amd64;
        let features =
            element("features")
                .child(element("acpi"))
                .children(is_amd64.then(|| element("apic")))
                .children((is_amd64 && self.node.image.secure_boot).then(|| element("smm").with("state", "on")))
                .children((!is_amd64).then(|| {
                    element("gic").with("version", if accelerator == Accelerator::Kvm { "host" } else { "3" })
                }));
        element("domain")
            .with("type", kind)
            .child(element("name").text(&self.vm.name))
            .child(element("uuid").text(&self.vm.uuid))
            .child(element("metadata").child(mark).children(first_config))
            .child(element("memory").with("unit", "KiB").text(self.vm.memory.bytes() / 1024))
            .child(element("vcpu").text(self.vm.cpus))
            .child(self.os())
            .child(features)
            .child(element("cpu").with("mode", cpu))
            .child(element("clock").with("offset", "utc"))
            .child(element("devices").children(self.disks(folder)).children(self.other_devices()).children(self.tpm()))
            .to_string()
    }

    fn os(&self) -> Element {
        let (arch, machine) = Self::machine(self.node.image.arch);
        let os = element("os").child(element("type").with("arch", arch).with("machine", machine).text("hvm"));
        if !self.options.uses_uefi(self.node) {
            return os;
        }
        // Microsoft's keys would refuse Talos's loader. With none enrolled, a Secure Boot image enrols its own.
        let feature =
            |name, is_on| element("feature").with("enabled", if is_on { "yes" } else { "no" }).with("name", name);
        let features = [feature("secure-boot", self.node.image.secure_boot), feature("enrolled-keys", false)];
        os.with("firmware", "efi").child(element("firmware").children(features))
    }

    fn disks(&self, folder: &str) -> Vec<Element> {
        let (names, domain) = (Names::new(&self.cluster.name), &self.vm.name);
        let path = |volume: String| format!("{folder}/{volume}");
        let boot = |order| element("boot").with("order", order);
        let mut disks = vec![writable(&path(names.system_disk(domain)), "vda").child(boot(1))];
        let letters = 'b'..='y';
        for (serial, letter) in self.vm.data_disks.keys().zip(letters) {
            disks.push(data_disk(&path(names.data_disk(domain, serial)), &format!("vd{letter}"), serial));
        }
        let read_only = |device, path: String, target: Element| {
            disk(device, &path, element("driver").with("name", "qemu").with("type", "raw"))
                .child(target)
                .child(element("readonly"))
        };
        if self.source.is_iso {
            // The ISO boots second, since Talos halts when it boots from an ISO and finds itself installed.
            let target = element("target").with("dev", "sda").with("bus", "scsi");
            disks.push(read_only("cdrom", path(Names::image(&self.source)), target).child(boot(2)));
            disks.push(element("controller").with("type", "scsi").with("model", "virtio-scsi"));
        }
        if self.node.delivery() == Delivery::AtCreation {
            disks.push(read_only("disk", path(names.cidata(domain)), virtio("vdz")));
        }
        disks
    }

    /// Talos seals a disk's key to the Secure Boot state, so a TPM is of use only with that.
    fn tpm(&self) -> Option<Element> {
        let model = if self.node.image.arch == Arch::Amd64 { "tpm-crb" } else { "tpm-tis" };
        let backend = element("backend").with("type", "emulator").with("version", "2.0");
        self.node.image.secure_boot.then(|| element("tpm").with("model", model).child(backend))
    }

    fn other_devices(&self) -> [Element; 5] {
        let names = Names::new(&self.cluster.name);
        let kind = if matches!(self.options.network, Attachment::Bridge(_)) { "bridge" } else { "network" };
        let log = format!("{LOG_FOLDER}/{}", names.serial_log(&self.vm.name));
        let agent = element("target").with("type", "virtio").with("name", "org.qemu.guest_agent.0");
        [
            element("interface")
                .with("type", kind)
                .child(element("mac").with("address", self.vm.mac))
                .child(element("source").with(kind, self.options.attachment(&self.cluster.name)))
                .child(element("model").with("type", "virtio"))
                .child(element("rom").with("enabled", "no")),
            element("serial").with("type", "pty").child(element("log").with("file", log).with("append", "off")),
            // With the guest agent in the image and no channel for it, Talos never finishes booting.
            element("channel").with("type", "unix").child(agent),
            element("rng")
                .with("model", "virtio")
                .child(element("backend").with("model", "random").text("/dev/urandom")),
            element("memballoon").with("model", "virtio"),
        ]
    }
}

/// A data disk to add to a domain that exists.
pub fn data_disk_xml(path: &str, target: &str, serial: &str) -> String {
    data_disk(path, target, serial).to_string()
}

fn data_disk(path: &str, target: &str, serial: &str) -> Element {
    writable(path, target).child(element("serial").text(serial))
}

fn writable(path: &str, target: &str) -> Element {
    let driver = element("driver").with("name", "qemu").with("type", "qcow2").with("discard", "unmap");
    disk("disk", path, driver).child(virtio(target))
}

/// Disks are given by path, since AppArmor gives QEMU no access to a disk of the type `volume`.
fn disk(device: &str, path: &str, driver: Element) -> Element {
    element("disk")
        .with("type", "file")
        .with("device", device)
        .child(driver)
        .child(element("source").with("file", path))
}

fn virtio(target: &str) -> Element {
    element("target").with("dev", target).with("bus", "virtio")
}
