//! Clusters from nothing to nothing, on three hosts, with a token that has only what ichor asked for.

use ichor_testbed::{Mode, Proxmox, isolated};

use super::{ONE_CONTROL_PLANE, assert_no_writes, disks, grant, qm_stop, running, without_privileges, writes};
use crate::as_planned::up_as_planned;

fn hosts(proxmox: &Proxmox) -> Vec<String> {
    proxmox.vms().iter().map(|(name, vm)| format!("{name} {}", vm.host)).collect()
}

#[test]
fn a_cluster_is_created_scaled_resized_migrated_and_destroyed() {
    isolated(|| {
        let Some((project, proxmox)) = without_privileges(Mode::Full, &[]) else { return };
        grant(&proxmox, &project.run("plan").fails("proxmox-privileges"));
        assert_no_writes(&proxmox);
        up_as_planned(&project, "");
        assert_eq!(hosts(&proxmox), ["lab-cp-1 pve1", "lab-cp-2 pve2", "lab-cp-3 pve3", "lab-wk-1 pve1"]);
        assert_eq!(writes(&proxmox).iter().filter(|it| it.contains("/download-url")).count(), 3);
        assert_eq!(proxmox.testbed.etcd_clusters(), [["lab-cp-1", "lab-cp-2", "lab-cp-3"]]);
        let worker = proxmox.guest("lab-wk-1").inspect();
        assert_eq!((worker.applies, worker.boots, worker.platform.as_str()), (1, 1, "nocloud"));
        assert!(proxmox.vms()["lab-wk-1"].options["virtio0"].ends_with("size=20G"));

        project.forget();
        assert_eq!(up_as_planned(&project, ""), [""; 0]);
        assert_no_writes(&proxmox);
        project.run("doctor").succeeds().never_says("[vm-");

        project.edit("worker, count: 1", "worker, count: 2, dataDisks: {data: 10GiB}");
        up_as_planned(&project, "");
        assert_eq!(proxmox.vms()["lab-wk-2"].host, "pve2");
        assert!(writes(&proxmox).iter().all(|it| !it.contains("/download-url")));
        assert!(proxmox.vms()["lab-wk-1"].options["virtio1"].contains("serial=data"));

        proxmox.with(|it| it.migrate("lab-cp-3", "pve1"));
        project.edit("cpus: 2, memory: 4GiB, disk: 20GiB", "cpus: 4, memory: 6GiB, disk: 30GiB");
        project.run("plan").succeeds().says("warning[control-planes-share-host]").says("memory from 4096 to 6144");
        project.run("up").exits(1);
        assert_no_writes(&proxmox);
        up_as_planned(&project, "");
        for vm in proxmox.vms().values() {
            assert_eq!([&vm.options["cores"], &vm.options["memory"]], ["4", "6144"]);
            assert!(vm.options["virtio0"].ends_with("size=30G") && vm.pending.is_empty() && vm.is_running, "{vm:?}");
        }
        assert_eq!((proxmox.vms()["lab-cp-3"].host.as_str(), proxmox.testbed.quorum_losses()), ("pve1", 0));

        project.edit("worker, count: 2", "worker, count: 1");
        up_as_planned(&project, "--prune --discard-data lab-wk-2");
        assert_eq!(proxmox.vms().len(), 4);
        project.run("status --exit-code").succeeds();

        project.run("down --yes").succeeds();
        assert_eq!((proxmox.vms().len(), disks(&proxmox)), (0, vec![]));
        project.run("down --yes").succeeds();
    });
}

#[test]
fn the_vms_of_a_dead_host_are_unknown_and_never_made_again() {
    isolated(|| {
        let (project, proxmox) = running(&[]);
        proxmox.with(|it| it.set_host_power("pve2", false));
        for command in ["plan", "up --yes", "up --yes --replace lab-cp-2", "down --yes", "doctor"] {
            project.run(command).fails("vm-unknown").says("pve2");
        }
        assert_no_writes(&proxmox);

        let listed = "nodes: {lab-cp-1: {address: 192.168.1.11}, lab-cp-2: {address: 192.168.1.12, maintenance: true}, \
                      lab-cp-3: {address: 192.168.1.13}}";
        project.edit("count: 3", listed);
        project.edit("worker, count: 1", "worker, count: 2");
        project.run("up --yes").succeeds().says("no new VM goes to pve2");
        assert_eq!(hosts(&proxmox)[4], "lab-wk-2 pve3");

        proxmox.with(|it| it.set_host_power("pve2", true));
        project.edit(listed, "count: 3");
        project.run("up --yes").succeeds();
        assert_eq!((proxmox.vms().len(), proxmox.testbed.quorum_losses()), (5, 0));
        project.run("status --exit-code").succeeds();
    });
}

#[test]
fn nodes_are_replaced_rebuilt_and_shut_down() {
    isolated(|| {
        let worker = ("worker, count: 1", "worker, count: 1, firstAddress: 192.168.1.21, dataDisks: {data: 10GiB}");
        let (project, proxmox) = running(&[worker]);
        let data_disk = || proxmox.vms()["lab-wk-1"].options["virtio1"].clone();
        let before = data_disk();
        for (node, vm) in [("lab-cp-2", "lab-cp-2"), ("lab-wk-1", "lab-wk-1")] {
            qm_stop(&proxmox, vm);
            up_as_planned(&project, &format!("--replace {node}"));
            let guest = proxmox.guest(vm).inspect();
            assert_eq!((guest.boots, guest.applies), (1, 1), "{node}");
        }
        assert_eq!((data_disk(), disks(&proxmox).len()), (before.clone(), 9));

        project.edit("192.168.1.21", "192.168.1.31");
        project.run("up --yes").exits(1).says("--rebuild lab-wk-1");
        project.run("up --yes --rebuild lab-wk-1").succeeds();
        assert!(proxmox.vms()["lab-wk-1"].options["ipconfig0"].contains("192.168.1.31/24"));
        assert_eq!(
            proxmox.guest("lab-wk-1").inspect().addresses,
            ["192.168.1.31".parse::<std::net::IpAddr>().unwrap()]
        );
        assert_eq!((data_disk(), proxmox.testbed.quorum_losses()), (before, 0));

        proxmox.with(|it| it.vm("lab-wk-1").is_highly_available = true);
        project.run("shutdown --yes").succeeds();
        ichor_testbed::wait_until("every VM to stop", || proxmox.vms().values().all(|vm| !vm.is_running));
        project.run("up --yes").succeeds();
        project.run("status --exit-code").succeeds();
        project.run("down --yes").succeeds();
        assert_eq!(disks(&proxmox), [""; 0]);
    });
}

#[test]
fn a_vm_that_was_deleted_is_not_made_again_unasked() {
    isolated(|| {
        let (project, proxmox) = running(&[ONE_CONTROL_PLANE]);
        qm_stop(&proxmox, "lab-wk-1");
        project.run("doctor").exits(1).says("lab-wk-1").says("stopped");
        let vm = &proxmox.vms()["lab-wk-1"];
        proxmox.call("DELETE", &format!("/nodes/{}/qemu/{}", vm.host, vm.id));
        project.run("up --yes").exits(1).says("--replace lab-wk-1");
        assert_no_writes(&proxmox);
        project.run("up --yes --replace lab-wk-1").succeeds();
        project.run("status --exit-code").succeeds();
    });
}

/// Proxmox is often within reach when the VMs' network is not, and the cluster may then be quite healthy.
#[test]
fn a_resize_stops_at_the_first_vm_if_no_node_can_be_reached() {
    isolated(|| {
        let (project, proxmox) = running(&[]);
        proxmox.testbed.nodes().iter().for_each(|node| node.set_plugged(false));
        project.edit("memory: 4GiB", "memory: 6GiB");
        project.run("up --yes --timeout 20s").fails("node-unreachable");
        assert_eq!(proxmox.vms().values().map(|vm| vm.starts).collect::<Vec<_>>(), [2, 1, 1, 1]);
    });
}

#[test]
fn a_rollout_stops_at_a_vm_that_does_not_start_again() {
    isolated(|| {
        let (project, proxmox) =
            running(&[("count: 1", "count: 3"), ("controlplane, count: 3", "controlplane, count: 1")]);
        proxmox.with(|it| it.grant_everything());
        project.edit("worker,", "worker, vmPatches: [{hostpci0: mapping=missing}],");
        for _ in 0..2 {
            project.run("up --yes").fails("provider-failed").says("mapping not found");
            let stopped: Vec<String> =
                proxmox.vms().into_iter().filter(|(_, vm)| !vm.is_running).map(|it| it.0).collect();
            assert_eq!(stopped, ["lab-wk-1"]);
        }
        project.edit(" vmPatches: [{hostpci0: mapping=missing}],", "");
        project.run("up --yes").succeeds();
        project.run("status --exit-code").succeeds();
    });
}
