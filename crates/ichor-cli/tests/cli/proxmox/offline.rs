//! What needs no Proxmox: the starter spec, rendered settings, refused specs, and the doctor on a dump.

use super::SPEC;
use crate::project::Project;

#[test]
fn the_starter_spec_is_valid_and_says_what_to_fill_in() {
    let project = Project::empty();
    project.run("init lab --provider proxmox").succeeds();
    assert!(project.read("lab/cluster.yaml").contains("url: https://pve.example.net:8006 # fill in"));
    project.run("check -f lab/cluster.yaml").succeeds().says("no errors, 0 warnings");
}

#[test]
fn rendered_settings_need_no_token_and_satisfy_the_doctor() {
    let project = Project::new(SPEC);
    project.run("render -o out").succeeds();
    let settings = project.read("out/provider/vm-lab-wk-1.conf");
    for line in ["cpu: x86-64-v2-AES", "memory: 4096", "name: lab-wk-1", "ipconfig0: ip=192.168.1.21/24,gw=192.168.1.1"]
    {
        assert!(settings.lines().any(|own| own == line), "no {line:?} in\n{settings}");
    }
    project.run("doctor out/provider/vm-lab-wk-1.conf").succeeds().never_says("warning[");
}

#[test]
fn the_doctor_names_the_faults_of_a_vm_made_with_the_defaults_of_qm() {
    let project = Project::empty();
    let dump = "boot: order=ide2;scsi0\nide2: local:iso/metal-amd64.iso,media=cdrom\nmemory: 4096\nname: talos\n\
                net0: virtio=BC:24:11:00:00:01,bridge=vmbr0\nscsi0: local-lvm:vm-100-disk-0,size=32G\ncores: 2\n\
                smbios1: uuid=00112233-4455-6677-8899-aabbccddeeff\n";
    for (name, text) in [("100.conf", dump.to_owned()), ("dump.txt", format!("\u{feff}{}", dump.replace('\n', "\r\n")))]
    {
        project.write(name, &text);
        project
            .run(&format!("doctor {name}"))
            .exits(1)
            .says("kvm64")
            .says("[vm-disk-controller]")
            .says("[vm-boot-order]");
    }
}

#[test]
fn a_spec_that_cannot_work_is_refused_with_the_fix() {
    for (from, to, fix) in [
        ("https://pve", "http://pve", "https"),
        ("ca: pve-root-ca.pem", "insecure: true", "fingerprints"),
        ("ca: pve-root-ca.pem", "fingerprints: [AB:CD]", "SHA-256"),
        ("    storage: local-lvm\n", "", "storage"),
        ("worker,", "worker, vmPatches: [{memory: 8192}],", "beside `vmPatches`"),
        ("worker,", "worker, vmPatches: [{cpu: kvm64}],", "remove `cpu` in `vmPatches`"),
        ("worker,", "worker, vmPatches: [{hostpci0: '0000:01:00'}],", "mapping=NAME"),
        ("worker,", "worker, vmPatches: [{args: '-cpu host'}],", "no API token"),
        ("worker,", "worker, image: {arch: arm64},", "amd64"),
    ] {
        Project::new(&SPEC.replace(from, to)).run("check").exits(1).says(fix);
    }
}

#[test]
fn a_misspelt_vm_option_is_a_warning() {
    let project = Project::new(&SPEC.replace("worker,", "worker, vmPatches: [{baloon: 0, hostpci1: mapping=gpu}],"));
    project.run("check").succeeds().says("did you mean `balloon`?").says("1 warning");
}
