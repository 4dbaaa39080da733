//! The Kubernetes API of both modes, and the Image Factory.

use std::fs;

use futures::{StreamExt, TryStreamExt};
use ichor_talos_api::{ApplyMode, RebootMode, Reset, Wipe};
use ichor_test_support::tool;
use ichor_testbed::{Factory, Machine, Testbed, isolated, wait_until};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, WatchEvent};
use serde_json::{Value, json};

use crate::cluster::{Cluster, VIP, address, block_on, in_maintenance, machines};

fn vip_holder(testbed: &Testbed) -> Option<usize> {
    testbed.nodes().iter().position(|node| node.inspect().addresses.contains(&VIP.parse().unwrap()))
}

async fn kube_client(cluster: &Cluster) -> kube::Client {
    let kubeconfig =
        kube::config::Kubeconfig::from_yaml(&cluster.ok("kubeconfig - -e 10.5.0.11 -n 10.5.0.11")).unwrap();
    kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap().try_into().unwrap()
}

/// What ichor relies on. It runs against the real API server too, which keeps the model honest.
async fn check_nodes_and_leases(cluster: &Cluster, node_count: usize) {
    let client = kube_client(cluster).await;
    assert_eq!(client.apiserver_version().await.unwrap().git_version, "v1.34.3");
    assert_eq!(client.request_text(http::Request::get("/readyz").body(Vec::new()).unwrap()).await.unwrap(), "ok");

    let nodes: Api<Node> = Api::all(client.clone());
    let listed = nodes.list(&Default::default()).await.unwrap();
    assert_eq!(listed.items.len(), node_count);
    let mut watch = nodes.watch(&Default::default(), &listed.metadata.resource_version.unwrap()).await.unwrap().boxed();
    let config = cluster.config(0, "controlplane", json!({"nodeLabels": {"zone": "attic"}}));
    cluster.client(0).await.apply_configuration(&config, ApplyMode::NoReboot).await.unwrap();
    loop {
        if let WatchEvent::Modified(node) = watch.try_next().await.unwrap().unwrap()
            && node.metadata.labels.unwrap_or_default().contains_key("zone")
        {
            let taints = node.spec.unwrap().taints.unwrap();
            assert!(taints.iter().any(|taint| taint.key == "node-role.kubernetes.io/control-plane"));
            break;
        }
    }

    let leases: Api<Lease> = Api::namespaced(client, "kube-system");
    let code = |result: kube::Result<Lease>| match result {
        Ok(_) => 200,
        Err(kube::Error::Api(status)) => status.code,
        Err(error) => panic!("{error}"),
    };
    let new: Lease =
        serde_json::from_value(json!({"metadata": {"name": "lock"}, "spec": {"holderIdentity": "a"}})).unwrap();
    let mut held = leases.create(&Default::default(), &new).await.unwrap();
    assert_eq!(code(leases.create(&Default::default(), &new).await), 409);
    held.spec.as_mut().unwrap().holder_identity = Some("b".into());
    assert_eq!(code(leases.replace("lock", &Default::default(), &held).await), 200);
    assert_eq!(code(leases.replace("lock", &Default::default(), &held).await), 409);
    leases.delete("lock", &Default::default()).await.unwrap();
    assert_eq!(code(leases.get("lock").await), 404);
}

#[test]
fn a_real_cluster_comes_of_the_keys_in_the_configs() {
    isolated(|| {
        let Some((cluster, kubectl)) = Cluster::new("v1.12.6").zip(tool("kubectl")) else { return };
        let Some(testbed) = Testbed::full(machines(4, "v1.12.6")) else { return };
        let kubectl = |arguments: &str| cluster.run_program(&kubectl, &format!("--kubeconfig admin.conf {arguments}"));
        block_on(async {
            cluster.bring_up(&testbed, 3).await;
            cluster.ok("kubeconfig admin.conf -e 10.5.0.11 -n 10.5.0.11");
            assert_eq!(kubectl("get nodes").unwrap().matches(" Ready ").count(), 4);
            kubectl("create secret generic kept --from-literal a=b").unwrap();
            wait_until("the controller manager", || kubectl("get serviceaccount default").is_ok());
            check_nodes_and_leases(&cluster, 4).await;

            let first = cluster.client(0).await;
            assert_eq!(first.etcd_members().await.unwrap().iter().filter(|member| !member.is_learner).count(), 3);
            first.etcd_forfeit_leadership().await.unwrap();
            assert_eq!(vip_holder(&testbed), Some(0));
            first.reboot(RebootMode::Default).await.unwrap();
            testbed.node(0).wait_until("it to be back", |node| node.boots == 3 && node.ready);
            assert_ne!(vip_holder(&testbed), Some(0));
            kubectl("get secret kept").unwrap();

            let reset = Reset { graceful: true, reboot: true, wipe: Wipe::StateAndEphemeral };
            cluster.client(2).await.reset(&reset).await.unwrap();
            testbed.node(2).wait_for_maintenance();
            assert_eq!(cluster.client(0).await.etcd_members().await.unwrap().len(), 2);
        });
    });
}

#[test]
fn a_hundred_light_nodes_form_a_cluster() {
    isolated(|| {
        let Some(cluster) = Cluster::new("v1.13.9") else { return };
        let testbed = Testbed::light(machines(100, "v1.13.9").into_iter().map(Machine::with_disk_image));
        block_on(async {
            let worker = cluster.config(3, "worker", json!({"network": {}}));
            for index in 3..100 {
                in_maintenance(&address(index)).await.apply_configuration(&worker, ApplyMode::Auto).await.unwrap();
            }
            for index in 0..3 {
                cluster.configure(index, "controlplane").await;
            }
            crate::cluster::wait_for_etcd_to_prepare(&testbed, 0);
            cluster.client(0).await.bootstrap().await.unwrap();
            testbed.nodes().iter().for_each(|node| drop(node.wait_until("ready", |node| node.ready)));
            check_nodes_and_leases(&cluster, 100).await;
        });
    });
}

#[test]
fn the_vip_follows_quorum_and_a_replacement_takes_its_namesakes_place() {
    isolated(|| {
        let Some((cluster, kubectl)) = Cluster::new("v1.13.9").zip(tool("kubectl")) else { return };
        let testbed = Testbed::light(machines(3, "v1.13.9"));
        block_on(async {
            cluster.bring_up(&testbed, 3).await;
            fs::write(cluster.path("admin.conf"), cluster.ok("kubeconfig - -e 10.5.0.11 -n 10.5.0.11")).unwrap();
            testbed.node(0).swap_for_blank();
            wait_until("the VIP to move", || vip_holder(&testbed) == Some(1));
            assert!(cluster.run_program(&kubectl, "--kubeconfig admin.conf get nodes").unwrap().contains("n2"));

            testbed.node(2).set_plugged(false);
            wait_until("the VIP to go", || vip_holder(&testbed).is_none());
            testbed.node(2).set_plugged(true);
            cluster.configure(0, "controlplane").await;
            testbed.node(0).wait_until("it to join", |node| node.ready);
            assert_eq!(testbed.etcd_clusters(), [["n0", "n1", "n2"]]);
        });
    });
}

#[test]
fn the_factory_names_a_schematic_by_its_hash() {
    isolated(|| {
        let factory = Factory::start();
        block_on(async {
            let client = reqwest::Client::new();
            let posted =
                client.post(format!("{}/schematics", Factory::URL)).body("customization: {}\n").send().await.unwrap();
            let id = posted.json::<Value>().await.unwrap()["id"].clone();
            assert_eq!(id, "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba");
            for (path, expected) in [
                ("/versions", "v1.13.9"),
                ("/version/v1.13.9/extensions/official", "siderolabs/iscsi-tools"),
                ("/version/v0.0.1/extensions/official", "version 0.0.1 is not available"),
            ] {
                let text = client.get(format!("{}{path}", Factory::URL)).send().await.unwrap().text().await.unwrap();
                assert!(text.contains(expected), "{path}: {text}");
            }
        });
        assert_eq!(factory.schematics().len(), 1);
    });
}
