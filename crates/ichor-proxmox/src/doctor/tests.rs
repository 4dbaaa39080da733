use ichor_yaml::{Severity, Source};

use super::read_vm_dumps;

const SOUND: &str = "\
agent: 1
boot: order=scsi0;ide2;net0
cores: 2
cpu: x86-64-v2-AES
ide2: local:iso/metal-amd64.iso,media=cdrom,size=300M
memory: 4096
name: talos-1
net0: virtio=BC:24:11:00:00:01,bridge=vmbr0
ostype: l26
scsi0: local-lvm:vm-100-disk-0,size=32G
scsihw: virtio-scsi-pci
smbios1: uuid=00112233-4455-6677-8899-aabbccddeeff
";

/// The errors and warnings of each VM, as `code option`.
fn faults(text: &str) -> Vec<String> {
    let describe = |dump: ichor_doctor::files::VmDump| {
        let found = dump.findings.iter().filter(|finding| finding.severity() != Severity::Info);
        found
            .map(|finding| format!("{} {}", finding.code(), finding.field_path().unwrap()))
            .collect::<Vec<_>>()
            .join(", ")
    };
    read_vm_dumps(&Source::new("dump", text)).into_iter().map(describe).collect()
}

/// The sound VM, with each line replacing the option of its name. A name alone removes the option.
fn edited(lines: &str) -> String {
    let key = |line: &str| line.split(':').next().unwrap().to_owned();
    let kept = SOUND.lines().filter(|line| lines.lines().all(|new| key(new) != key(line)));
    kept.chain(lines.lines().filter(|line| line.contains(':'))).map(|line| format!("{line}\n")).collect()
}

#[test]
fn the_usual_faults_are_named() {
    for (lines, expected) in [
        ("", ""),
        ("cpu", "cpu-too-old cpu"),
        ("cpu: cputype=kvm64,flags=+aes", "cpu-too-old cpu"),
        ("cpu: flags=+aes", "cpu-too-old cpu"),
        ("cpu\nargs: -cpu kvm64,+cx16,+lahf_lm,+popcnt,+sse3,+ssse3,+sse4.1,+sse4.2", ""),
        ("cpu: host", ""),
        ("scsihw", "vm-disk-controller scsihw"),
        ("scsihw\nscsi0\nvirtio0: local-lvm:vm-100-disk-0,size=32G\nboot: order=virtio0;ide2", ""),
        ("scsihw: virtio-scsi-single\nnet0: virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1", ""),
        ("boot: order=ide2;scsi0", "vm-boot-order boot"),
        ("boot: order=ide2;scsi0\nide2: none,media=cdrom", ""),
        ("boot: order=ide2;net0", "vm-boot-order boot"),
        ("scsi0\nunused0: local-lvm:vm-100-disk-0", "vm-boot-order boot"),
        (
            "bios: ovmf\nefidisk0: local-lvm:vm-100-disk-1,efitype=4m,pre-enrolled-keys=1,size=4M",
            "vm-firmware efidisk0",
        ),
        ("efidisk0: local-lvm:vm-100-disk-1,efitype=4m,pre-enrolled-keys=1,size=4M", ""),
        ("bios: ovmf", "vm-firmware bios"),
        ("ide2: local:iso/metal-amd64-secureboot.iso,media=cdrom", "vm-firmware bios"),
        ("balloon: 2048", "vm-dynamic-memory balloon"),
        ("balloon: 4096", ""),
        ("hotplug: disk,network,memory", "vm-dynamic-memory hotplug"),
        ("memory", "vm-too-small memory"),
        ("scsi0: local-lvm:vm-100-disk-0,size=4247M", "vm-too-small scsi0"),
        ("scsi0: local-lvm:vm-100-disk-0,cache=unsafe,size=1T", "vm-disk-cache scsi0"),
        ("net0", "vm-nic net0"),
        ("net0: virtio=BC:24:11:00:00:01,bridge=vmbr0,link_down=1", "vm-nic net0"),
        ("ide0: local-lvm:vm-100-cloudinit,media=cdrom", "vm-cloud-init-ignored ide2"),
        ("ipconfig0: ip=10.0.0.5/24,gw=10.0.0.1", "vm-cloud-init-ignored ipconfig0"),
        ("agent\nide2: local:iso/talos-qemu-guest-agent.iso,media=cdrom", "vm-guest-agent agent"),
    ] {
        assert_eq!(faults(&edited(lines)), [expected], "{lines}");
    }
}

#[test]
fn a_dump_is_found_however_it_is_pasted() {
    let broken = edited("cpu: kvm64");
    for text in [
        format!("It keeps rebooting.\n\n```\nroot@pve:~# qm config 100\n{broken}root@pve:~#\n```\nAny idea?"),
        format!("[CODE]\n{broken}[/CODE]"),
        broken.replace('\n', "\r\n\r\n"),
        broken.replace('\n', "\ntags: \n"),
        broken.replace(": ", ":\u{a0}").replace('\n', " # mine\n"),
        broken.lines().map(|line| format!(">   {line}  \n")).collect(),
        format!("#my notes%3A\n{broken}\n[before-upgrade]\n{SOUND}\n[PENDING]\ncpu: host\n"),
    ] {
        assert_eq!(faults(&text), ["cpu-too-old cpu"], "{text}");
    }
    assert_eq!(faults(&format!("{SOUND}\n{broken}")), ["", "cpu-too-old cpu"]);
}

#[test]
fn another_tools_settings_are_no_dump() {
    let task = "- proxmox_kvm:\n    name: talos\n    cores: 2\n    boot: order=scsi0\n    ostype: l26\n    scsihw: lsi\n    scsi0: local-lvm:32\n";
    assert_eq!(faults(task), [""; 0]);
}
