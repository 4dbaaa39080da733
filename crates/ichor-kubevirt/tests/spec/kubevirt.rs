//! The kubevirt provider's defaults, objects and refusals.

use ichor_kubevirt::config::{Manifest, Objects, SHAPE_ANNOTATION};
use ichor_spec::Bindings;
use ichor_talos_config::Secrets;
use serde_json::json;

use crate::{cluster, config, loaded, value};

fn spec(text: &str) -> String {
    let pools = "pools: {cp: {role: controlplane, count: 1}, wk: {role: worker, count: 1}}";
    crate::with_usual(["provider: kubevirt", "network: {}", pools], text)
}

fn machine(text: &str, node: &str) -> Manifest {
    let lab = cluster(&spec(text));
    Objects::of(&lab).unwrap().machine(lab.node(node).unwrap(), &Secrets::placeholder())
}

/// A running cluster depends on each of these values, and a new shape restarts every machine.
#[test]
fn the_defaults_never_move() {
    assert_eq!(loaded(&spec("")).findings.len(), 0);
    let lab = cluster(&spec(""));
    assert_eq!(lab.kubernetes.endpoint.url, "https://lab-api.default.svc.cluster.local:6443");
    let network = "{dnsDomain: cluster.internal, podSubnets: [10.243.0.0/16], serviceSubnets: [10.95.0.0/16]}";
    assert_eq!(value(&config(&lab, "lab-wk-1"), "cluster.network"), network);
    assert!(config(&lab, "lab-wk-1").uses_dhcp());
    let source = lab.boot_source(&lab.nodes[0]).unwrap();
    assert!(source.to_string().ends_with("/v1.12.6/nocloud-amd64.qcow2"));
    let first = machine("", "lab-cp-1");
    assert_eq!(first["spec"]["template"]["metadata"]["annotations"][SHAPE_ANNOTATION], "7b7863bd0fdb6ad3");
    let image = Objects::of(&lab).unwrap().image(&lab.nodes[0]).unwrap();
    assert_eq!(image["spec"]["storage"]["resources"]["requests"]["storage"], "20Gi");
    assert_eq!(first["spec"]["dataVolumeTemplates"][0]["spec"]["source"]["pvc"]["name"], image.name());
}

#[test]
fn the_service_is_in_both_certificates_of_a_control_plane() {
    let lab = cluster(&spec("provider: {kubevirt: {namespace: guests, hostDomain: host.test}}"));
    let bindings = Bindings { service: vec!["10.96.0.9".parse().unwrap()], ..Bindings::default() };
    let [control_plane, worker] =
        [0, 1].map(|it| lab.render(&lab.nodes[it], &Secrets::placeholder(), &bindings).config);
    for path in ["machine.certSANs", "cluster.apiServer.certSANs"] {
        let names = control_plane.at(path).unwrap().to_json();
        for name in ["lab-api", "lab-api.guests.svc", "lab-api.guests.svc.host.test", "10.96.0.9"] {
            assert!(names.as_array().unwrap().contains(&json!(name)), "{path} lacks {name}: {names}");
        }
    }
    assert!(value(&control_plane, "machine.certSANs").contains("127.0.0.1"));
    assert_eq!(value(&worker, "machine.certSANs"), "[lab-wk-1]");
}

#[test]
fn a_spec_for_other_machines_works_with_one_line_changed() {
    let text = spec(
        "network: {subnet: 192.0.2.0/24, vip: 192.0.2.10}\n\
         kubernetes: {version: v1.35.2, endpoint: 'https://192.0.2.10:6443'}\n\
         pools: {cp: {role: controlplane, nodes: {a: {address: 192.0.2.11, bootAddress: 192.0.2.99}}}}",
    );
    assert_eq!(loaded(&text).findings.iter().map(|it| it.code()).collect::<Vec<_>>(), ["spec-no-effect"; 5]);
    let lab = cluster(&text);
    assert_eq!((lab.nodes[0].address.to_string().as_str(), &lab.nodes[0].boot_address), ("a", &None));
    assert!(!config(&lab, "a").to_yaml().contains("192.0.2."));
}

#[test]
fn multus_gives_fixed_addresses_and_a_vip() {
    let text = "provider: {kubevirt: {network: {multus: net/lan}}}\nnetwork: {subnet: 192.0.2.0/24}";
    let (lab, worker) = (cluster(&spec(text)), machine(text, "lab-wk-1"));
    assert_eq!(lab.kubernetes.endpoint.url, "https://192.0.2.10:6443");
    assert_eq!(lab.nodes[1].addresses[0].to_string(), "192.0.2.21/24");
    let instance = &worker["spec"]["template"]["spec"];
    assert_eq!(instance["networks"], json!([{"name": "default", "multus": {"networkName": "net/lan"}}]));
    let mac = instance["domain"]["devices"]["interfaces"][0]["macAddress"].as_str().unwrap();
    assert!(config(&lab, "lab-wk-1").to_yaml().contains(mac));
}

#[test]
fn vm_patches_merge_by_name_and_cannot_take_the_labels_away() {
    let text = "provider: {kubevirt: {vmPatches: [{metadata: {name: x, labels: null}}, \
        {spec: {dataVolumeTemplates: [{metadata: {name: system}, spec: {storage: {accessModes: [ReadWriteMany]}}}]}}]}}\n\
        pools: {cp: {role: controlplane, count: 1}, wk: {role: worker, count: 1, dataDisks: {Fast_1: 1GiB}, vmPatches: \
        [{spec: {template: {spec: {hostname: '${{ node.name }}', domain: {devices: {rng: null, disks: [{name: system, cache: none}]}}}}}}]}}";
    let (control_plane, worker) = (machine(text, "lab-cp-1"), machine(text, "lab-wk-1"));
    assert!(worker.is_of("lab") && worker.name() == "lab-wk-1");
    let system = &worker["spec"]["dataVolumeTemplates"][0];
    assert_eq!(system["metadata"]["name"], "lab-wk-1-system");
    assert_eq!(system["spec"]["storage"]["accessModes"], json!(["ReadWriteMany"]));
    let instance = &worker["spec"]["template"]["spec"];
    let devices = &instance["domain"]["devices"];
    assert_eq!(instance["hostname"], "lab-wk-1");
    assert_eq!(instance["volumes"][0]["dataVolume"]["name"], "lab-wk-1-system");
    assert_eq!(
        devices["disks"][0],
        json!({"name": "system", "disk": {"bus": "virtio"}, "bootOrder": 1, "cache": "none"})
    );
    assert_eq!((&devices["disks"][1]["serial"], devices.get("rng")), (&json!("Fast_1"), None));
    assert!(control_plane.pointer("/spec/template/spec/domain/devices/rng").is_some());
}

#[test]
fn a_disk_that_a_patch_adds_is_each_machines_own_however_its_volume_names_it() {
    let text = "defaults: {vmPatches: [{spec: {dataVolumeTemplates: [{metadata: {name: extra}}], template: {spec: {volumes: \
        [{name: own, persistentVolumeClaim: {claimName: extra}}, {name: shared, persistentVolumeClaim: {claimName: nfs}}]}}}}]}";
    let worker = machine(text, "lab-wk-1");
    let volumes = worker.items("/spec/template/spec/volumes").iter();
    let claims: Vec<&str> = volumes.filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str()).collect();
    assert_eq!(claims, ["lab-wk-1-extra", "nfs"]);
}

#[test]
fn what_cannot_work_is_found_offline() {
    let patched = |patch: &str| format!("provider: {{kubevirt: {{vmPatches: [{patch}]}}}}");
    let masquerade = "{spec: {template: {spec: {domain: {devices: {interfaces: [{name: default, bridge: null, masquerade: {}}]}}}}}}";
    let fixed = "{machine: {network: {interfaces: [{interface: eth0, addresses: [192.0.2.9/24]}]}}}";
    for (text, code) in [
        ("provider: {kubevirt: {network: masquerade}}", "masquerade-several-nodes"),
        (&patched(masquerade), "masquerade-several-nodes"),
        ("pools: {cp: {role: controlplane, count: 3}}", "pod-network-quorum"),
        ("provider: {kubevirt: {network: multus}}", "spec-missing-key"),
        ("provider: {kubevirt: {network: {multus: lan}}}", "address-missing"),
        ("provider: {kubevirt: {namespace: My.Lab}}", "spec-invalid-value"),
        ("name: lab-", "spec-invalid-value"),
        (&patched("{template: {}}"), "spec-invalid-value"),
        (&patched("{spec: [1]}"), "spec-invalid-value"),
        (&patched("{metadata: {annotations: {a: '${{ env.DB_PASSWORD }}'}}}"), "spec-invalid-value"),
        (&patched("{spec: {runStrategy: Halted}}"), "vm-unfit"),
        (&patched("{spec: {runStrategy: RerunOnFailure}}"), "vm-unfit"),
        (&patched("{spec: {running: true}}"), "vm-unfit"),
        ("network: {nameservers: [192.0.2.1]}", "service-unresolved"),
        ("kubernetes: {version: v1.35.2, endpoint: 'https://lab-api.old.svc.cluster.local:6443'}", "endpoint-unserved"),
        (&format!("pools: {{cp: {{role: controlplane, count: 1, patches: [{fixed}]}}}}"), "vm-unfit"),
        ("kubernetes: {version: v1.35.2, endpoint: 'https://192.0.2.11:6443'}", "endpoint-unserved"),
        ("finalPatches: [{cluster: {controlPlane: {localAPIServerPort: 443}}}]", "vm-unfit"),
        ("defaults: {disk: 5GiB}", "vm-unfit"),
        ("defaults: {installDisk: /dev/sda}", "vm-unfit"),
        ("defaults: {image: {secureBoot: true}}", "vm-unfit"),
        ("defaults: {image: {source: talos.raw}}", "vm-unfit"),
        ("defaults: {image: {source: 'https://images.test/talos.iso'}}", "vm-unfit"),
        ("defaults: {image: {source: 'https://me:hunter2@images.test/talos.raw'}}", "vm-unfit"),
    ] {
        let found = loaded(&spec(text)).findings;
        assert_eq!(found.first().map(|finding| finding.code()), Some(code), "{text}: {found:#?}");
    }
}
