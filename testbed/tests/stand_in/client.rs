//! ichor's Talos client against the stand-in.

use std::time::Duration;

use ichor_talos_api::{
    ApplyMode, Code, ConfigSlot, ConnectError, ConnectOptions, Error, Peer, RebootMode, Reset, ResourceEvent,
    ResourceKind, Stage, Wipe,
};
use ichor_testbed::{Disk, Machine, Phase, Point, Testbed, isolated};
use serde_json::json;

use crate::cluster::{Cluster, address, block_on, in_maintenance, machines, meet, wait_for_etcd_to_prepare};

#[test]
fn hardware_is_read_in_maintenance_mode_of_every_version() {
    isolated(|| {
        // The version, whether it can be read, and whether volumes can.
        let versions = [
            ("v1.6.8", false, false),
            ("v1.7.7", false, true),
            ("v1.8.4", false, true),
            ("v1.12.6", true, true),
            ("v1.13.9", true, true),
        ];
        let machine = |index| {
            let mut machine = Machine::new(&format!("{}/24", address(index))).with_talos(versions[index].0);
            machine.disks.push(Disk { holds_data: true, ..Disk::new("/dev/nvme0n1", 1 << 40, "0123") });
            machine.disks.push(Disk { holds_data: true, mbr: true, ..Disk::new("/dev/sdb", 1 << 40, "") });
            machine
        };
        let testbed = Testbed::light((0..versions.len()).map(machine));
        for (index, (version, tells_version, has_volumes)) in versions.into_iter().enumerate() {
            block_on(async {
                let client = in_maintenance(&address(index)).await;
                match client.version().await {
                    Ok(found) => assert_eq!((found.tag.as_str(), true), (version, tells_version)),
                    Err(error) => {
                        assert!(matches!(error, Error::NotSupported(_)) && !tells_version, "{version}: {error}")
                    }
                }
                let disks = client.disks().await.unwrap();
                let nvme = disks.iter().find(|disk| disk.id == "nvme0n1").unwrap();
                assert_eq!((nvme.serial.as_str(), nvme.transport.as_str(), nvme.size), ("0123", "nvme", 1 << 40));
                assert!(disks.iter().any(|disk| disk.cdrom && disk.dev_path == "/dev/sr0"));
                assert_eq!(client.system_disk().await, Ok(None));
                let volumes = client.discovered_volumes().await.unwrap_or_default();
                let partitions = |disk| volumes.iter().filter(|volume| volume.parent == disk).count();
                assert_eq!(["nvme0n1", "sdb", "sda"].map(partitions), [has_volumes.into(), has_volumes.into(), 0]);

                let physical: Vec<_> = client.links().await.unwrap().into_iter().filter(|link| link.physical).collect();
                assert_eq!(
                    physical.iter().map(|link| (link.name.as_str(), link.up)).collect::<Vec<_>>(),
                    [("eth0", true)]
                );
                let held = client.addresses().await.unwrap();
                assert!(
                    held.iter().any(|held| held.link == "eth0" && held.address.addr().to_string() == address(index))
                );
                assert_eq!(
                    client.system_information().await.unwrap().unwrap().uuid,
                    testbed.node(index).inspect().uuid
                );
                assert_eq!(client.machine_status().await.unwrap().stage, Stage::Maintenance);
                assert!(client.schematic().await.unwrap().is_some_and(|id| id.len() == 64));
                assert_eq!(client.node_name().await, Ok(None));
                assert!(client.machine_config(ConfigSlot::Running).await.is_err());
            });
        }
    });
}

#[test]
fn one_handshake_tells_what_it_met() {
    isolated(|| {
        let Some((ours, theirs)) = Cluster::new("v1.7.7").zip(Cluster::new("v1.7.7")) else { return };
        let mut machines = machines(5, "v1.7.7");
        (machines[2].clock_skew, machines[3].clock_skew, machines[4].clock_skew) = (3600, -2 * 86_400, -3600);
        let testbed = Testbed::light(machines);
        block_on(async {
            for index in 1..5 {
                ours.configure(index, "controlplane").await;
                wait_for_etcd_to_prepare(&testbed, index);
            }
            let pinned = |text: &str| {
                let mut options = ours.options("node");
                options.fingerprint = Some(text.parse().unwrap());
                options
            };
            for (index, options, expected) in [
                (0, pinned(&testbed.node(0).inspect().fingerprint.unwrap()), "Ok(Maintenance"),
                (0, pinned(&format!("{}=", "A".repeat(43))), "Err(WrongFingerprint"),
                (1, ours.options("203.0.113.1"), "Ok(Ours"),
                (1, ours.options("not a name"), "Err(InvalidName"),
                (1, theirs.options("node"), "Ok(Foreign { name: Some(\"n1\")"),
                (1, ConnectOptions::new("node", None), "Ok(Foreign"),
                (2, ours.options("node"), "Err(NotYetValid"),
                (3, ours.options("node"), "Err(Expired"),
                (3, theirs.options("node"), "Ok(Foreign"),
                (4, ours.options("node"), "Err(CredentialsRefused"),
            ] {
                let met = format!("{:?}", meet(&address(index), &options).await);
                assert!(met.starts_with(expected), "node {index} as {}: expected {expected}, met {met}", options.name);
            }
            let Ok(Peer::Ours(client)) = meet(&address(1), &ours.options("node")).await else { panic!("not ours") };
            let is_certified = |name: &str| client.certified_names().iter().any(|it| it == name);
            assert_eq!(["n1", &address(1), "203.0.113.1"].map(is_certified), [true, true, false]);
            let (near, _) = tokio::io::duplex(64);
            assert!(matches!(
                ichor_talos_api::connect(near, &ours.options("node")).await,
                Err(ConnectError::Handshake(_))
            ));
        });
    });
}

#[test]
fn an_installer_is_run_by_the_name_that_the_node_stored_it_under() {
    isolated(|| {
        let Some(cluster) = Cluster::new("v1.13.8") else { return };
        let testbed = Testbed::light(machines(1, "v1.13.8"));
        block_on(async {
            cluster.configure(0, "controlplane").await;
            wait_for_etcd_to_prepare(&testbed, 0);
            let Ok(Peer::Ours(client)) = meet(&address(0), &cluster.options("n0")).await else { panic!("not ours") };
            let tagged = "ghcr.io/siderolabs/installer:v1.13.9";
            for installer in [tagged, &format!("{tagged}@sha256:{}", "0".repeat(64))] {
                let stored = client.pull_installer(installer).await.unwrap();
                assert_eq!(client.run_installer(&stored).await, Ok(()), "{installer}");
            }
        });
        assert!(testbed.take_violations()[0].contains("a second installer in one boot"));
    });
}

#[test]
fn the_port_is_open_during_an_install_only_from_1_13_and_with_a_host_name() {
    isolated(|| {
        for (talos, name, open) in [("v1.12.6", "n0", false), ("v1.13.9", "n0", true), ("v1.13.9", "", false)] {
            let Some(cluster) = Cluster::new(talos) else { return };
            let testbed = Testbed::light(machines(1, talos));
            let installing = testbed.hold(Point::Phase(Phase::Installing));
            block_on(async {
                let network = if name.is_empty() { json!({}) } else { json!({"hostname": name}) };
                let config = cluster.config(0, "controlplane", json!({"network": network}));
                in_maintenance(&address(0)).await.apply_configuration(&config, ApplyMode::Auto).await.unwrap();
                installing.wait().wait_until("the port", |node| node.api_open == open && node.fingerprint.is_none());
                if open {
                    assert_eq!(cluster.client(0).await.machine_status().await.unwrap().stage, Stage::Installing);
                } else {
                    assert!(std::net::TcpStream::connect((address(0), ichor_talos_api::PORT)).is_err());
                }
            });
        }
    });
}

#[test]
fn a_node_moves_to_the_addresses_in_its_config_and_installs_where_it_says() {
    isolated(|| {
        let Some(cluster) = Cluster::new("v1.13.9") else { return };
        let mut machine = Machine::new("192.168.7.200/24");
        machine.disks.push(Disk::new("/dev/nvme0n1", 1 << 40, "WANTED"));
        let testbed = Testbed::light([machine]);
        let node = testbed.node(0);
        let network = json!({"interfaces": [{"interface": "eth0", "addresses": ["10.5.0.11/24", "fd00:5::11/64"]}]});
        let installing = |install| cluster.config(0, "controlplane", json!({"network": network, "install": install}));
        block_on(async {
            let client = in_maintenance("192.168.7.200").await;
            let refused = client
                .apply_configuration(&installing(json!({"diskSelector": {"serial": "X"}})), ApplyMode::Auto)
                .await;
            assert!(matches!(refused, Err(Error::Refused { code: Code::InvalidArgument, .. })), "{refused:?}");

            client.apply_configuration(&installing(json!({"disk": "/dev/vda"})), ApplyMode::Auto).await.unwrap();
            node.wait_until("the install to fail", |node| node.boots == 2 && node.fingerprint.is_some());

            let config = installing(json!({"diskSelector": {"serial": "WANT*"}}));
            in_maintenance("192.168.7.200").await.apply_configuration(&config, ApplyMode::Auto).await.unwrap();
            wait_for_etcd_to_prepare(&testbed, 0);
            assert_eq!(node.inspect().addresses.len(), 2);
            let Ok(Peer::Ours(client)) = meet("fd00:5::11", &cluster.options("node")).await else { panic!("not ours") };
            assert_eq!(client.system_disk().await.unwrap().as_deref(), Some("/dev/nvme0n1"));
        });
    });
}

#[test]
fn each_apply_mode_changes_its_own_slot() {
    isolated(|| {
        let Some(cluster) = Cluster::new("v1.13.9") else { return };
        let testbed = Testbed::light(machines(1, "v1.13.9").into_iter().map(Machine::with_disk_image));
        let node = testbed.node(0);
        let [plain, live, at_boot] = [json!({}), json!({"sysctls": {"a": "b"}}), json!({"env": {"TOKEN": "hunter2"}})]
            .map(|extra| cluster.config(0, "controlplane", extra));
        block_on(async {
            cluster.configure_all(&testbed, 1).await;
            assert_eq!(node.inspect().boots, 1);
            let client = cluster.client(0).await;
            let slots = async || {
                let running = client.machine_config(ConfigSlot::Running).await.unwrap().unwrap();
                [running, client.machine_config(ConfigSlot::Persistent).await.unwrap().unwrap()]
            };
            assert!(!client.dry_run_configuration(&live, ApplyMode::Auto).await.unwrap().reboots);
            assert!(client.dry_run_configuration(&at_boot, ApplyMode::Auto).await.unwrap().reboots);
            let refusal = client.apply_configuration(&at_boot, ApplyMode::NoReboot).await.unwrap_err().to_string();
            assert!(refusal.contains("immediate mode") && !refusal.contains("hunter2"), "{refusal}");

            let mut watch = client.watch(ResourceKind::MACHINE_CONFIG, Some("v1alpha1")).await.unwrap();
            client.apply_configuration(&live, ApplyMode::Try { timeout: Duration::from_secs(1) }).await.unwrap();
            for expected in [&plain, &live, &plain] {
                let ResourceEvent::Present(resource) = watch.next().await.unwrap() else {
                    panic!("the config went away")
                };
                assert!(resource.spec::<String>().unwrap() == *expected);
            }
            client.apply_configuration(&live, ApplyMode::Try { timeout: Duration::from_secs(600) }).await.unwrap();
            assert!(slots().await == [live.clone(), plain.clone()]);
            client.apply_configuration(&at_boot, ApplyMode::Staged).await.unwrap();
            assert!(slots().await == [live.clone(), at_boot.clone()]);

            let boot = client.boot_id().await.unwrap();
            assert!(client.apply_configuration(&at_boot, ApplyMode::Auto).await.unwrap().reboots);
            client.closed().await;
            assert!(matches!(client.version().await, Err(Error::Lost(_))));
            let after = node.wait_until("the reboot", |node| node.api_open && node.boot_id != boot);
            assert!(after.config == Some(at_boot) && after.reboots == 1);
            assert_eq!(cluster.client(0).await.machine_config(ConfigSlot::Persistent).await, Ok(None));
        });
    });
}

#[test]
fn a_cluster_is_bootstrapped_observed_shrunk_and_reset() {
    isolated(|| {
        let Some(cluster) = Cluster::new("v1.13.9") else { return };
        let testbed = Testbed::light(machines(4, "v1.13.9"));
        let gap = testbed.hold(Point::Phase(Phase::FoundingEtcd));
        block_on(async {
            cluster.configure_all(&testbed, 3).await;
            let first = cluster.client(0).await;
            let mut pods = first.watch(ResourceKind::STATIC_POD, None).await.unwrap();
            assert_eq!(pods.next().await, Ok(ResourceEvent::CaughtUp));
            let services = first.services().await.unwrap();
            assert!(services.iter().any(|service| service.id == "etcd" && service.state == "Preparing"));
            assert!(first.time_status().await.unwrap().unwrap().synced);

            // In the gap a repeat says yes too, nothing is on disk, and the worker still has no API.
            first.bootstrap().await.unwrap();
            gap.wait();
            first.bootstrap().await.unwrap();
            assert_eq!(first.path_exists("/var/lib/etcd/member").await, Ok(false));
            assert!(!testbed.node(3).inspect().api_open);
            drop(gap);

            assert!(matches!(pods.next().await, Ok(ResourceEvent::Present(_))));
            testbed.nodes().iter().for_each(|node| drop(node.wait_until("ready", |node| node.ready)));
            assert!(matches!(first.bootstrap().await, Err(Error::Refused { code: Code::AlreadyExists, .. })));
            assert_eq!(first.path_exists("/var/lib/etcd/member").await, Ok(true));
            assert!(first.static_pods().await.unwrap().iter().all(|pod| pod.ready && pod.containers.len() == 1));
            assert!(first.dmesg().await.unwrap().contains("etcd is healthy"));
            assert!(matches!(first.read_file("/etc/nothing").await, Err(Error::NotFound(_))));

            let worker = cluster.client(3).await;
            assert_eq!(worker.path_exists("/var/lib/kubelet/pki/kubelet-client-current.pem").await, Ok(true));
            assert_eq!(worker.hostname().await.unwrap().unwrap().hostname, "n3");
            assert!(matches!(worker.etcd_members().await, Err(Error::NotSupported(_))));

            let status = first.etcd_status().await.unwrap();
            assert_eq!(status.leader, Some(status.member_id));
            assert_eq!(first.etcd_forfeit_leadership().await.unwrap().as_deref(), Some("n1"));
            assert_eq!(first.etcd_forfeit_leadership().await, Ok(None));

            testbed.node(2).power_off();
            let dead = first.etcd_members().await.unwrap().into_iter().find(|member| member.hostname == "n2").unwrap();
            first.etcd_remove_member(dead.id).await.unwrap();
            assert!(matches!(first.etcd_remove_member(dead.id).await, Err(Error::NotFound(_))));
            let second = cluster.client(1).await;
            second.etcd_leave().await.unwrap();
            assert_eq!(testbed.etcd_clusters(), [["n0"]]);
            second.reboot(RebootMode::Default).await.unwrap();
            testbed.node(1).wait_until("it to join again", |node| node.reboots == 1 && node.etcd_healthy);

            worker.reset(&Reset { graceful: false, reboot: true, wipe: Wipe::StateAndEphemeral }).await.unwrap();
            testbed.node(3).wait_for_maintenance();
            let reset = testbed.node(3).inspect();
            assert_eq!(
                (reset.wiped.join(" "), reset.installed_to),
                ("STATE EPHEMERAL".into(), Some("/dev/sda".into()))
            );
        });
    });
}
