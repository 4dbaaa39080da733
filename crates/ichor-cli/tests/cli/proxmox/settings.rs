//! The settings of VMs, and the images that they boot.

use ichor_testbed::isolated;

use super::{ONE_CONTROL_PLANE, assert_no_writes, qm_set, qm_stop, ready, running, writes};
use crate::as_planned::up_as_planned;

#[test]
fn a_vm_gets_its_vlan_firmware_devices_and_host() {
    isolated(|| {
        let worker = "worker, hosts: [pve3], vmPatches: [{cpu: host, hostpci0: 'mapping=gpu,pcie=1', tags: a;b}],";
        let (project, proxmox) = running(&[
            ONE_CONTROL_PLANE,
            ("worker,", worker),
            ("pool: talos", "firmware: uefi"),
            ("defaults: {", "defaults: {link: {vlan: 20}, "),
        ]);
        let vm = &proxmox.vms()["lab-wk-1"];
        assert_eq!((vm.host.as_str(), vm.pool.as_ref()), ("pve3", None));
        for (key, part) in [
            ("net0", "tag=20"),
            ("bios", "ovmf"),
            ("efidisk0", "pre-enrolled-keys=0"),
            ("cpu", "host"),
            ("hostpci0", "mapping=gpu"),
            ("tags", "a;b;ichor.lab;lab-wk-1"),
        ] {
            assert!(vm.options[key].contains(part), "{key}: {}", vm.options[key]);
        }
        assert!(!proxmox.guest("lab-wk-1").inspect().config.unwrap().contains("vlan"));

        qm_set(&proxmox, "lab-wk-1", "onboot=0&protection=1");
        assert_eq!(up_as_planned(&project, ""), ["lab-wk-1 set-options"]);
        project.edit("cpu: host, hostpci0: 'mapping=gpu,pcie=1', ", "");
        up_as_planned(&project, "");
        let vm = &proxmox.vms()["lab-wk-1"];
        assert_eq!([&vm.options["cpu"], &vm.options["onboot"], &vm.options["protection"]], ["x86-64-v2-AES", "1", "1"]);
        assert_eq!((vm.options.get("hostpci0"), vm.starts), (None, 2));

        writes(&proxmox);
        for (from, to) in [("vlan: 20", "vlan: 21"), ("disk: 20GiB", "disk: 15GiB")] {
            project.edit(from, to);
            project.run("up --yes").fails("vm-fixed");
            project.edit(to, from);
        }
        assert_no_writes(&proxmox);
    });
}

#[test]
fn a_vm_gets_the_agents_channel_before_its_image_gets_the_agent() {
    isolated(|| {
        let (project, proxmox) = running(&[ONE_CONTROL_PLANE]);
        assert_eq!(proxmox.vms()["lab-wk-1"].options["agent"], "0");
        project.edit("worker,", "worker, image: {extensions: [qemu-guest-agent]},");
        up_as_planned(&project, "");
        assert_eq!(proxmox.vms()["lab-wk-1"].options["agent"], "1");
        assert_eq!(proxmox.guest("lab-wk-1").inspect().upgrades, 1);
        project.run("status --exit-code").succeeds();
    });
}

#[test]
fn secure_boot_comes_with_a_tpm_and_no_iso_stays_in_the_way_of_a_migration() {
    isolated(|| {
        let image = "defaults: {dataDisks: {data: 10GiB}, encryption: tpm, image: {secureBoot: true}, ";
        let (project, proxmox) = ready(&[ONE_CONTROL_PLANE, ("defaults: {", image)]);

        up_as_planned(&project, "");
        assert!(proxmox.with(|it| it.volumes()).iter().any(|volume| volume.ends_with(".iso")));
        let vm = &proxmox.vms()["lab-wk-1"];
        assert!(vm.options["tpmstate0"].contains("version=v2.0") && vm.options["bios"] == "ovmf");
        proxmox.with(|it| it.migrate("lab-wk-1", "pve3"));
        assert_eq!(up_as_planned(&project, ""), [""; 0]);

        // A TPM that was made again would have the same volume name, so this one is given another.
        let tpm = "local-lvm:vm-101-sealed,version=v2.0";
        proxmox.with(|it| {
            it.put_volume("pve3", "local-lvm:vm-101-sealed", 4 << 20, None);
            it.vm("lab-wk-1").options.extend([("tpmstate0".into(), tpm.into()), ("parent".into(), "snapshot".into())]);
        });
        qm_stop(&proxmox, "lab-wk-1");
        project.run("up --yes --replace lab-wk-1").fails("vm-kept").says("qm delsnapshot");
        proxmox.with(|it| it.vm("lab-wk-1").options.remove("parent"));
        project.run("up --yes --replace lab-wk-1").succeeds();
        assert_eq!(proxmox.vms()["lab-wk-1"].options["tpmstate0"], tpm);
    });
}

#[test]
fn a_vm_is_not_left_off_for_a_change_that_cannot_be_made() {
    isolated(|| {
        let (project, proxmox) = running(&[ONE_CONTROL_PLANE]);
        let spec = project.read("cluster.yaml");
        project.edit("worker,", "worker, vmPatches: [{hostpci0: mapping=gpu}],");
        project.run("up --yes").fails("proxmox-privileges").says("/mapping/pci/gpu");
        project.write("cluster.yaml", &spec.replace("worker,", "worker, dataDisks: {data: 10GiB},"));
        proxmox.with(|it| it.set_storage("local-lvm", "lvmthin", "rootdir", 1 << 40));
        project.run("up --yes").fails("host-lacks").says("local-lvm");
        assert_no_writes(&proxmox);

        project.write("cluster.yaml", &spec.replace("worker,", "worker, memory: 5GiB, vmPatches: [{tags: 'a#b'}],"));
        project.run("up --yes").fails("provider-failed").says("tags");
        assert!(proxmox.vms()["lab-wk-1"].is_running);
    });
}

#[test]
fn a_worker_that_comes_before_its_cluster_still_gets_its_config() {
    isolated(|| {
        let (project, proxmox) = ready(&[ONE_CONTROL_PLANE]);
        project.run("up --yes --pool wk").succeeds();
        assert_eq!(proxmox.guest("lab-wk-1").inspect().applies, 1);
    });
}

#[test]
fn a_local_image_is_uploaded_and_a_reserved_lease_needs_no_subnet() {
    isolated(|| {
        let (project, proxmox) = ready(&[
            ("defaults: {", "defaults: {image: {source: talos.raw}, "),
            ("network: {subnet: 192.168.1.0/24, vip: 192.168.1.10}\n", ""),
            ("count: 3", "nodes: {cp: {address: 192.168.1.50, link: {mac: 'bc:24:11:00:00:50'}}}"),
            ("count: 1", "nodes: {wk: {address: 192.168.1.51, link: {mac: 'bc:24:11:00:00:51'}}}"),
        ]);
        let first_sector = [format!("{:510}", "v1.13.9/nocloud-amd64.raw\n").as_bytes(), &[0x55, 0xaa]].concat();
        std::fs::write(project.path("talos.raw"), first_sector).unwrap();
        for last in [50, 51] {
            proxmox.with(|it| {
                it.leases.insert(format!("bc:24:11:00:00:{last}"), format!("192.168.1.{last}/24").parse().unwrap())
            });
        }
        up_as_planned(&project, "");
        assert_eq!(writes(&proxmox).iter().filter(|it| it.contains("/upload")).count(), 2);
        assert_eq!(proxmox.vms()["lab-cp"].options["ipconfig0"], "ip=dhcp");
        project.run("status --exit-code").succeeds();
    });
}
