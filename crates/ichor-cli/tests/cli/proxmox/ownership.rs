//! What is not ours is never touched.

use ichor_testbed::isolated;

use super::{ONE_CONTROL_PLANE, assert_no_writes, disks, qm_set, qm_stop, running};
use crate::project::Project;

#[test]
fn copies_namesakes_and_other_peoples_disks_outlive_the_cluster() {
    isolated(|| {
        let (project, proxmox) = running(&[ONE_CONTROL_PLANE]);
        let worker = proxmox.vms()["lab-wk-1"].clone();
        proxmox.call("POST", "/nodes/pve3/qemu?vmid=200&name=lab-wk-2&pool=talos&scsi0=local-lvm:1");
        proxmox.with(|it| {
            it.copy_vm("lab-wk-1", 300);
            it.vms.get_mut(&300).unwrap().options.insert("name".into(), "restored".into());
            it.put_volume(&worker.host, "local-lvm:vm-9999-pvc-a", 1 << 30, None);
        });
        project.run("up --yes --prune").succeeds();
        assert_no_writes(&proxmox);

        // The first disk is pending until the VM's next start, and would be deleted all the same.
        qm_set(&proxmox, "lab-wk-1", "scsi1=local-lvm:8&scsi2=local-lvm:vm-9999-pvc-a");
        project.run("down --yes").exits(1).says("scsi1").says("which ichor did not create");
        assert!(proxmox.vms().values().filter(|vm| vm.id < 200).all(|vm| vm.is_running));
        assert_no_writes(&proxmox);
        qm_stop(&proxmox, "lab-wk-1");
        proxmox.call("POST", &format!("/nodes/{}/qemu/{}/status/start", worker.host, worker.id));
        qm_stop(&proxmox, "lab-wk-1");
        qm_set(&proxmox, "lab-wk-1", "delete=scsi1&force=1&protection=1");
        project.run("down --yes").fails("vm-kept").says("is protected");
        assert_no_writes(&proxmox);

        qm_set(&proxmox, "lab-wk-1", "protection=0");
        project.run("down --yes").succeeds();
        assert_eq!(Vec::from_iter(proxmox.vms().into_keys()), ["lab-wk-2", "restored"]);
        assert_eq!(
            disks(&proxmox),
            [format!("{} local-lvm:vm-9999-pvc-a", worker.host), "pve3 local-lvm:vm-200-disk-0".into()]
        );
        project.run("up --yes").fails("name-taken").says(&format!("it is a copy of VM {}", worker.id));
    });
}

#[test]
fn another_cluster_of_the_same_name_touches_nothing() {
    isolated(|| {
        let (project, proxmox) = running(&[ONE_CONTROL_PLANE]);
        let mut other = Project::new(&project.read("cluster.yaml"));
        other.write("pve-root-ca.pem", &proxmox.ca);
        other.environment = project.environment.clone();
        for command in ["up --yes", "up --yes --replace lab-wk-1", "down --yes", "shutdown --yes"] {
            other.run(command).exits(1);
        }
        assert_no_writes(&proxmox);
        project.run("status --exit-code").succeeds();
    });
}

#[test]
fn a_vmid_that_someone_takes_first_is_left_to_them() {
    isolated(|| {
        let (project, proxmox) = super::ready(&[ONE_CONTROL_PLANE]);
        let (asked, has_asked) = std::sync::mpsc::sync_channel(0);
        let (go_on, may_go_on) = std::sync::mpsc::channel::<()>();
        proxmox.observe(move |request| {
            if request == "GET /cluster/nextid" && asked.send(()).is_ok() {
                let _ = may_go_on.recv();
            }
        });
        let up = project.start("up --yes");
        has_asked.recv_timeout(std::time::Duration::from_secs(180)).unwrap();
        proxmox.call("POST", "/nodes/pve3/qemu?vmid=100&name=theirs");
        drop((has_asked, go_on));
        crate::project::Ran::of(up).succeeds();
        let vms = proxmox.vms();
        assert_eq!((vms.len(), vms["theirs"].id, vms["theirs"].starts), (3, 100, 0));
    });
}

#[test]
fn a_vm_whose_notes_were_overwritten_is_left_alone_until_its_mark_is_put_back() {
    isolated(|| {
        let (project, proxmox) = running(&[ONE_CONTROL_PLANE]);
        qm_set(&proxmox, "lab-wk-1", "description=Rack+3");
        project.run("down").exits(1).says("has this cluster's tag but not its mark");
        let refusal = project.run("up --yes").fails("name-taken");
        refusal.never_says("address-in-use");
        assert_no_writes(&proxmox);

        let line = refusal.stderr.lines().map(str::trim).find(|line| line.starts_with("ichor: ")).unwrap();
        qm_set(&proxmox, "lab-wk-1", &format!("description={line}&tags=mine"));
        project.edit("worker,", "worker, hosts: [pve3],");
        project.run("plan --exit-code").succeeds().says("warning[vm-untagged]").says("warning[vm-elsewhere]");
    });
}
