use super::{Changes, ImageVolume, Mark, Options, Wanted, why_kept};

fn wanted(settings: &str) -> Wanted {
    wanted_in("", settings)
}

fn wanted_in(network: &str, settings: &str) -> Wanted {
    static PROVIDERS: std::sync::LazyLock<ichor_spec::Providers> =
        std::sync::LazyLock::new(|| ichor_spec::Providers::new([&crate::KIND]));
    let text = format!(
        "version: 2
name: lab
provider: {{proxmox: {{url: 'https://pve:8006', storage: vms}}}}
talos: {{version: v1.13.9}}
kubernetes: {{version: v1.34.3}}
network: {{subnet: 192.168.1.0/24{network}}}
pools: {{cp: {{role: controlplane, count: 1, {settings}}}}}
"
    );
    let environment = ichor_spec::Environment::default().with_providers(&PROVIDERS);
    let cluster = ichor_spec::load_text("cluster.yaml", &text, &environment).cluster.unwrap();
    Wanted::of(&cluster, &cluster.nodes[0]).unwrap()
}

fn apply(options: &mut Options, wanted: &Wanted, image: Option<&ImageVolume>) -> Changes {
    let changes =
        wanted.changes(options, Some(&Mark::of(options).unwrap_or(Mark { vmid: 100, ..Mark::default() })), image);
    options.extend(changes.set.clone());
    options.retain(|key, _| !changes.delete.contains(key));
    changes
}

fn created(settings: &str) -> Options {
    let (mut options, wanted) = (Options::new(), wanted(settings));
    apply(&mut options, &wanted, Some(&ImageVolume { id: "local:import/x.qcow2".to_owned(), is_iso: false }));
    apply(&mut options, &wanted, None);
    options
}

fn set(options: &mut Options, key: &str, value: &str) {
    options.insert(key.to_owned(), value.to_owned());
}

#[test]
fn proxmoxs_own_spelling_is_no_change() {
    let settings =
        "link: {mac: 'bc:24:11:0a:0b:0c', vlan: 20}, vmPatches: [{cpu: 'cputype=host', virtio0: 'backup=no'}]";
    let mut options = created(settings);
    set(&mut options, "net0", "virtio=BC:24:11:0A:0B:0C,bridge=vmbr0,firewall=1,tag=20");
    set(&mut options, "virtio0", "vms:100/vm-100-disk-0.qcow2,backup=0,discard=on,serial=ichor-system,size=20G");
    set(&mut options, "cpu", "host");
    set(&mut options, "vga", "none");
    let notes = format!("Ask Bo first.\n{}\nRack 3\n", options["description"]);
    set(&mut options, "description", &notes);
    let changes = apply(&mut options, &wanted(settings), None);
    assert!(changes.is_empty(), "{changes:?}");
}

#[test]
fn what_leaves_the_spec_is_unset_and_what_people_set_stays() {
    let mut options =
        created("link: {mtu: 9000}, vmPatches: [{cpu: 'host,flags=+aes', numa: true, net0: queues=4, tags: prod}]");
    let net0 = format!("{},rate=100", options["net0"]);
    set(&mut options, "net0", &net0);
    set(&mut options, "tags", "ichor.lab;lab-cp-1;mine;prod");
    let notes = format!("{}\nRack 3", options["description"]);
    set(&mut options, "description", &notes);
    let changes = apply(&mut options, &wanted(""), None);
    assert_eq!(changes.delete, ["numa"]);
    assert_eq!(options["cpu"], "x86-64-v2-AES");
    assert!(options["net0"].ends_with(",bridge=vmbr0,rate=100"), "{}", options["net0"]);
    assert_eq!(options["tags"], "ichor.lab;lab-cp-1;mine");
    assert!(options["description"].ends_with("}\nRack 3"));
    assert!(apply(&mut options, &wanted(""), None).is_empty());
}

#[test]
fn nameservers_that_leave_the_spec_leave_the_vm() {
    let mut options = Options::new();
    apply(&mut options, &wanted_in(", nameservers: [192.168.1.53, 192.168.1.54]", ""), None);
    assert_eq!(options["nameserver"], "192.168.1.53 192.168.1.54");
    assert_eq!(apply(&mut options, &wanted(""), None).delete, ["nameserver"]);
}

#[test]
fn only_what_the_guest_notices_takes_a_restart() {
    for (settings, needs_restart) in [
        ("vmPatches: [{onboot: false, protection: true, tags: prod}]", false),
        ("cpus: 4", true),
        ("dataDisks: {data: 1536MiB}", true),
        ("image: {extensions: [qemu-guest-agent]}", true),
    ] {
        let changes = apply(&mut created(""), &wanted(settings), None);
        assert_eq!((changes.is_empty(), changes.need_restart()), (false, needs_restart), "{settings}");
    }
    assert!(apply(&mut created("image: {extensions: [qemu-guest-agent]}"), &wanted(""), None).is_empty());
}

#[test]
fn a_vm_is_kept_for_any_disk_that_would_go_with_it() {
    for (slot, drive, is_kept) in [
        ("scsi1", "vms:vm-100-disk-5,size=8G", true),
        ("scsi1", "local:100/photos.qcow2", true),
        ("scsi1", "local:100/vm-9999-moved-here.raw", true),
        ("virtio2", "vms:vm-100-disk-5,serial=mine", true),
        ("unused0", "vms:vm-100-disk-5", true),
        ("virtio2", "vms:vm-100-disk-5,serial=data", true),
        ("scsi1", "vms:vm-100-disk-5,serial=ichor-system", true),
        ("scsi1", "vms:vm-9999-pvc-a,size=8G", false),
        ("scsi1", "local:9999/vm-9999-pvc-a.raw", false),
        ("scsi1", "/dev/disk/by-id/ata-X,size=8G", false),
        ("ide1", "local:iso/rescue.iso,media=cdrom", false),
    ] {
        let mut options = created("dataDisks: {data: 10GiB}");
        set(&mut options, slot, drive);
        assert_eq!(why_kept(&options, &Mark::of(&options).unwrap(), true).is_some(), is_kept, "{drive}");
    }
}

/// VMs keep their notes through every later release.
#[test]
fn a_stored_mark_is_read_and_written_whole() {
    let line = r#"ichor: {"cluster":"lab","vm":"lab-wk-1","vmid":101,"fingerprint":"aab571cbd8c914c3","disks":["data"],"patched":{"cpu":"host"},"new":true}"#;
    let options = Options::from([("description".to_owned(), format!("Rack 3\r\n{line} \r\n"))]);
    assert_eq!(Mark::of(&options).unwrap().line(), line);
}
