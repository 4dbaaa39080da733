//! Whether Talos can start, install itself and run on a VM's hardware.

use ichor_spec::rules::VM_TOO_SMALL;
use ichor_talos_config::{DiskSelector, Minor, Role};

use crate::files::field::{Field, GIB};
use crate::files::model::{Claim, Image, Machine, Model};
use crate::files::report::{Found, Grade, Link};
use crate::files::rules::{DISK_TOO_SMALL, VM_STOPPED};

ichor_yaml::rules! {
    pub(super) static RULES;

    IMAGE_UNBOOTABLE = Error "image-unbootable" "The VM cannot boot its Talos image",
        "An installer is a container image for upgrades, not a bootable disk. An image must match the VM's \
         architecture. `efi: {}` turns on Secure Boot, under which the firmware refuses an ordinary Talos image.",
        recovery: Permanent;

    INSTALL_DISK_ABSENT = Error "install-disk-absent" "The VM has no such disk to install on",
        "Booted from an ISO, Talos installs on `machine.install.disk`. Disks on the virtio bus are /dev/vda, /dev/vdb \
         and so on; on sata, scsi or usb they are /dev/sda and so on.",
        recovery: Permanent;

    ISO_BOOTS_FIRST = Warning "iso-boots-first" "The ISO comes before the disk in the boot order",
        "After the installation the firmware starts the ISO again, and from Talos v1.8 the ISO halts when it finds \
         Talos on a disk. With the disk first, the firmware falls through to the ISO only while the disk is blank.",
        recovery: Permanent;

    CPU_MODEL = Error "cpu-model-too-old" "The VM's CPU model is below x86-64-v2",
        "From v1.7, Talos stops immediately on such a CPU, and the VM resets in a loop. Only the serial console says \
         why.",
        recovery: Permanent;

    GRACE_PERIOD = Warning "vm-power-cut" "Stopping the VM cuts its power",
        "With `terminationGracePeriodSeconds: 0`, KubeVirt kills the VM without asking it to shut down. etcd and the \
         file systems get no chance to finish their writes.",
        recovery: Permanent;
}

pub(super) fn check(model: &Model, machine: &Machine, found: &mut Found) {
    stopped(machine, found);
    cpu(machine, found);
    size(machine, found);
    let grace = machine.spec.get("terminationGracePeriodSeconds");
    if grace.int() == Some(0) {
        let finding = grace.finding(&GRACE_PERIOD, format!("every stop of {} is a power cut", machine.object.title()));
        found.add(Link::Kubernetes, finding.help("write `terminationGracePeriodSeconds: 120`"));
    }
    let Some(image) = &machine.image else { return };
    bootable(machine, image, found);
    let system = if image.is_iso { installation(machine, image, found) } else { Some(image.volume.clone()) };
    let definition = system.and_then(|volume| Claim::of(&volume, machine.vm.as_ref(), model.objects)?.definition);
    if let Some(size) = definition.map(|it| Claim::storage(&it).get("resources.requests.storage"))
        && size.quantity().is_some_and(|bytes| bytes < 6.0 * GIB)
        && !found.has(&DISK_TOO_SMALL, &size)
    {
        let finding = size
            .finding(&VM_TOO_SMALL, format!("a system disk of {} is below the 6 GiB that Talos needs", size.shown()));
        found.add(Link::Kubernetes, finding.help("write `storage: 20Gi`"));
    }
}

fn stopped(machine: &Machine, found: &mut Found) {
    let Some(vm) = &machine.vm else { return };
    let strategy = Some(vm.get("runStrategy")).filter(|it| matches!(it.text(), Some("Halted" | "Manual")));
    let Some(switch) = strategy.or(Some(vm.get("running")).filter(|it| it.bool() == Some(false))) else { return };
    let state = machine.object.text("status.printableStatus");
    if state.is_some_and(|state| state != "Stopped") {
        return;
    }
    let finding = switch.finding(&VM_STOPPED, format!("nothing starts {}", machine.object.title()));
    let help = match machine.is_template {
        true => "write `runStrategy: Always`".to_owned(),
        false => format!(
            "write `runStrategy: Always`, or run `virtctl {}start {}`",
            machine.object.namespace_flag(),
            machine.name
        ),
    };
    found.add(Link::Vm, finding.help(help).error_if(machine.by_provider || state.is_some()));
}

fn cpu(machine: &Machine, found: &mut Found) {
    let model = machine.spec.get("domain.cpu.model");
    let minds = machine.image.as_ref().and_then(Image::minor).is_none_or(|minor| minor >= Minor::v1(7));
    if minds && model.text().is_some_and(crate::cpu::is_too_old) {
        let message = format!("Talos does not start on the CPU model `{}`", model.shown());
        let finding = model.finding(&CPU_MODEL, message).error_if(!machine.spec.has("domain.cpu.features"));
        found.add(Link::Instance, finding.help("write `model: host-model`"));
    }
}

fn size(machine: &Machine, found: &mut Found) {
    let Some((memory, bytes)) = machine.memory().and_then(|it| Some((it.clone(), it.quantity()?))) else { return };
    let domain = machine.spec.get("domain");
    let is_control_plane = machine.role == Some(Role::ControlPlane);
    let (role, least) = if machine.is_worker() { ("worker", 1.0) } else { ("control plane", 2.0) };
    let topology = ["cores", "sockets", "threads"].map(|key| domain.get("cpu").get(key));
    let asked = ["resources.limits.cpu", "resources.requests.cpu"].map(|path| domain.get(path));
    let has_one_cpu =
        topology.iter().chain(&asked).all(|it| !it.is_unknown() && it.quantity().is_none_or(|it| it <= 1.0));
    if bytes < least * GIB {
        let finding =
            memory.finding(&VM_TOO_SMALL, format!("{} of memory is below a {role}'s {least} GiB", memory.shown()));
        let is_hopeless = bytes <= GIB * if is_control_plane { 1.0 } else { 0.5 };
        found.add(Link::Kubernetes, finding.error_if(is_hopeless).help(format!("write `{}Gi`", least * 2.0)));
    } else if !machine.is_worker() && (has_one_cpu || bytes < 3.7 * GIB) {
        let cpus = if has_one_cpu { " and one CPU" } else { "" };
        let message = format!(
            "{} has {}{cpus}; 4Gi and two CPUs are recommended for a control plane",
            machine.object.title(),
            memory.shown()
        );
        let finding = domain.finding(&VM_TOO_SMALL, message).info_if(true);
        found.add(Link::Kubernetes, finding.help("write `cpu: {cores: 2}` and `memory: {guest: 4Gi}`"));
    }
}

fn bootable(machine: &Machine, image: &Image, found: &mut Found) {
    let mut report = |field: &Field, message: String, help: String| {
        found.add(Link::Instance, field.finding(&IMAGE_UNBOOTABLE, message).help(help));
    };
    let name = image.at.text().unwrap_or_default();
    let is_container = image.at.path.ends_with("containerDisk.image") || image.at.path.ends_with("registry.url");
    let is_installer =
        name.contains("siderolabs/installer") || (name.contains("factory.talos.dev/") && name.contains("installer"));
    if is_container && is_installer && !name.contains("-disk") {
        let platform = if machine.by_provider { "openstack" } else { "nocloud" };
        report(
            &image.at,
            "this is Talos's installer image, which is not a bootable disk".to_owned(),
            image.instead(platform),
        );
    }
    let architecture = machine.spec.get("architecture");
    if let Some((own, theirs)) = architecture.known().zip(image.arch).filter(|(own, theirs)| own != theirs) {
        report(
            &architecture,
            format!("the VM is {own}, and its image is for {theirs}"),
            format!("use the `{own}` image"),
        );
    }
    if machine.has_secure_boot() && image.is_certain && !image.secure_boot && machine.spec.has("domain.features.smm") {
        let message = "Secure Boot is on, and the Talos image is not signed for it".to_owned();
        report(
            &machine.spec.get("domain.firmware.bootloader.efi"),
            message,
            "write `efi: {secureBoot: false}`".to_owned(),
        );
    }
}

/// Returns the volume that Talos installs itself on, if that can be determined.
fn installation<'a>(machine: &Machine<'a>, iso: &Image, found: &mut Found) -> Option<Field<'a>> {
    let all = machine.spec.items("domain.devices.disks");
    let drive = all.iter().find(|disk| disk.text_at("name") == iso.volume.text_at("name"))?;
    let is_writable = |disk: &&Field| {
        let kinds = ["dataVolume", "persistentVolumeClaim", "emptyDisk", "hostDisk", "ephemeral", "containerDisk"];
        let volume = machine.volume(disk.text_at("name"));
        disk.path != drive.path && !disk.has("cdrom") && volume.is_some_and(|it| kinds.iter().any(|key| it.has(key)))
    };
    // KubeVirt adds a disk for each volume that has none, in an unspecified order.
    if machine.spec.items("volumes").len() > all.len() {
        return None;
    }
    let Some(first) = all.iter().find(is_writable) else {
        let message = format!("{} boots an ISO, and has no disk to install on", machine.object.title());
        let finding = machine.spec.get("domain.devices.disks").finding(&INSTALL_DISK_ABSENT, message);
        found.add(Link::TalosApi, finding.help("add a blank DataVolume of 20Gi, as a disk with `bootOrder: 1`"));
        return None;
    };
    let order = |disk: &Field| disk.get("bootOrder").int();
    let disk_order = all.iter().filter(is_writable).filter_map(order).min();
    if order(drive).is_some_and(|own| disk_order.is_none_or(|theirs| own < theirs)) {
        let message = format!("{} starts its ISO again after the installation", machine.object.title());
        let finding = drive.get("bootOrder").finding(&ISO_BOOTS_FIRST, message);
        found.add(Link::TalosApi, finding.help("give the disk `bootOrder: 1`, and the ISO `bootOrder: 2`"));
    }
    let (mut devices, mut counts) = (Vec::new(), [0u8; 2]);
    for disk in all.iter().filter(|disk| !disk.has("cdrom")) {
        let is_virtio = disk.get("disk.bus").known()? == "virtio";
        let count = &mut counts[usize::from(is_virtio)];
        devices.push((format!("/dev/{}d{}", if is_virtio { 'v' } else { 's' }, char::from(b'a' + *count % 26)), disk));
        *count = count.wrapping_add(1);
    }
    let setup = machine.setup.as_ref()?;
    let wanted = setup.config.install_disk().filter(|disk| setup.is_whole || disk.node.span.is_some())?;
    let DiskSelector::Path(path) = &wanted.value else { return None };
    let chosen = devices.iter().find(|(device, disk)| device == path && is_writable(disk));
    if chosen.is_none() && ["/dev/sd", "/dev/vd", "/dev/nvme", "/dev/xvd"].iter().any(|start| path.starts_with(start)) {
        let (device, _) = devices.iter().find(|(_, disk)| disk.path == first.path)?;
        let message = format!("{} has no disk {} to install on", machine.name, wanted.node.shown());
        let finding = setup.finding(&INSTALL_DISK_ABSENT, "machine.install.disk", Some(&wanted.node), message);
        found.add(Link::TalosApi, finding.at(first, "its disk").help(format!("write `disk: {device}`")));
    }
    machine.volume(chosen?.1.text_at("name"))
}
