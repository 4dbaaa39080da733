use ichor_testbed::{HostCluster, HostOptions, Mode, isolated, wait_until};
use serde_json::json;

use super::{create, diagnosed, project};
use crate::examining::{codes, finds_guest_sound};

const VM: &str = "
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: node}
spec:
  runStrategy: Always
  dataVolumeTemplates:
    - metadata: {name: system}
      spec:
        source: {http: {url: 'https://images.invalid/v1.12.6/nocloud-amd64.raw.xz'}}
        storage: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
  template:
    spec:
      domain:
        memory: {guest: 4Gi}
        devices: {disks: [{name: system, disk: {bus: virtio}}], interfaces: [{name: net, bridge: {}}]}
      networks: [{name: net, pod: {}}]
      volumes: [{name: system, dataVolume: {name: system}}]
";

const ONLY_VMS: &str = "
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: vms},
 rules: [{apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: vms},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: vms}, subjects: [{kind: User, name: guest}]}";

#[test]
fn a_vm_is_followed_to_what_holds_it_up() {
    isolated(|| {
        let Some(host) = HostCluster::start(HostOptions::new(Mode::Light, 3)) else { return };
        let project = project("kubevirt", &host.kubeconfig());
        let secret = "volumes: [{name: seed, cloudInitNoCloud: {secretRef: {name: absent}}}, ";
        let cases = [
            ("halted", "Always", "Halted", "vm-stopped", None),
            ("url", "v1.12.6/nocloud", "nocloud", "disk-not-ready", Some("disk-not-ready")),
            ("small", "20Gi", "2Gi", "disk-too-small", Some("disk-not-ready")),
            (
                "class",
                "storage: {a",
                "storage: {storageClassName: fast, a",
                "storage-class-missing",
                Some("still-waiting"),
            ),
            ("mode", "accessModes: [ReadWriteOnce], ", "", "data-volume-invalid", Some("disk-not-ready")),
            ("memory", "4Gi", "400Gi", "vm-unschedulable", Some("vm-unschedulable")),
            ("secret", "volumes: [", secret, "reference-dangling", Some("vm-pod-stuck")),
            ("network", "pod: {}", "multus: {networkName: absent}", "reference-dangling", Some("vm-failed")),
        ];
        cases.iter().for_each(|(namespace, from, to, ..)| create(&host, namespace, VM, &[(from, to)]));
        for (namespace, _, _, code, symptom) in cases {
            diagnosed(&project, &format!("--vm node -n {namespace}"), code, symptom);
        }
        create(&host, "rerun", VM, &[("Always", "RerunOnFailure")]);
        let vm = "/apis/kubevirt.io/v1/namespaces/rerun/virtualmachines/node";
        wait_until("its first start", || host.get(vm)["status"]["ready"] == true);
        host.request("DELETE", &vm.replace("machines", "machineinstances"), &json!({}));
        diagnosed(&project, "--vm node -n rerun", "vm-stopped", None);
        project.run("doctor --vm nod -n url").fails("not-on-host").says("did you mean `node`?");
        project.run("doctor --vm node -n url --markdown").exits(1).says("✗ disk").says("### 1. `disk-not-ready`");

        // Somebody who may list VMs and nothing else still learns what those tell.
        host.apply(ONLY_VMS, "memory").unwrap();
        project.write("guest", &host.kubeconfig_for("guest"));
        let report = diagnosed(&project, "--vm node -n memory --kubeconfig guest", "vm-unschedulable", None);
        assert!(report["chain"][0]["unseen"].to_string().contains("datavolumes"), "{report:#}");
        project.run("doctor --vm node -n url --kubeconfig guest").fails("not-on-host").says("may not read");

        let report = diagnosed(&project, "", "vm-not-running", Some("node-unreachable"));
        assert_eq!(codes(&report["findings"]), ["vm-not-running"; 2], "{report:#}");
        project.run("up --yes").succeeds();
        project.run("talosconfig -o talosconfig").succeeds();
        finds_guest_sound(&project, "");
        finds_guest_sound(&project, "--vm lab-cp-1 -n guests --talosconfig talosconfig");
        let (worker, halt) =
            ("/apis/kubevirt.io/v1/namespaces/guests/virtualmachines/lab-wk-1", json!({"runStrategy": "Halted"}));
        assert_eq!(host.request("PATCH", worker, &json!({"spec": halt})).0, 200);
        diagnosed(&project, "", "vm-stopped", Some("node-unreachable"));
    });
}
