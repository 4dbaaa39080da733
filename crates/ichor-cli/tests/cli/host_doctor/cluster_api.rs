use ichor_testbed::{ClusterApi, HostCluster, HostOptions, Mode, isolated};

use super::{create, diagnosed, project};
use crate::examining::finds_guest_sound;

const CLUSTER: &str = "
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: theirs}
spec:
  clusterNetwork: {pods: {cidrBlocks: [172.20.0.0/16]}, services: {cidrBlocks: [172.21.0.0/16]}}
  infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtCluster, name: infra}
  controlPlaneRef: {apiVersion: controlplane.cluster.x-k8s.io/v1alpha3, kind: TalosControlPlane, name: cp}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtCluster
metadata: {name: infra}
spec: {controlPlaneServiceTemplate: {spec: {type: ClusterIP}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata: {name: vms}
spec:
  template:
    spec:
      virtualMachineTemplate:
        spec:
          runStrategy: Always
          dataVolumeTemplates:
            - metadata: {name: system}
              spec:
                source: {http: {url: 'https://images.invalid/v1.12.6/openstack-amd64.raw.xz'}}
                storage: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
          template:
            spec:
              domain:
                memory: {guest: 4Gi}
                devices: {disks: [{name: system, disk: {bus: virtio}}], interfaces: [{name: net, bridge: {}}]}
              networks: [{name: net, pod: {}}]
              volumes: [{name: system, dataVolume: {name: system}}]
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlane
metadata: {name: cp}
spec:
  version: v1.34.3
  replicas: 1
  infrastructureTemplate:
    {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtMachineTemplate, name: vms, namespace: NAMESPACE}
  controlPlaneConfig: {controlplane: {generateType: controlplane, talosVersion: v1.12.6}}
";

const WORKERS: &str = "
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata: {name: workers}
spec:
  clusterName: theirs
  replicas: 1
  selector: {}
  template:
    spec:
      clusterName: theirs
      version: v1.34.3
      bootstrap: {configRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3, kind: TalosConfigTemplate, name: absent}}
      infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtMachineTemplate, name: vms}
";

/// No pod runs in the testbed, so this never has a ready one.
const CONTROLLER: &str = "
{apiVersion: apps/v1, kind: Deployment,
 metadata: {name: cacppt-controller-manager, labels: {cluster.x-k8s.io/provider: control-plane-talos}},
 spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}}";

#[test]
fn a_cluster_is_followed_to_its_first_broken_link() {
    isolated(|| {
        let release = ClusterApi { v1beta2: false, bootstrap: 11, control_plane: 10 };
        let Some(host) = HostCluster::with_cluster_api(HostOptions::new(Mode::Light, 5), release, None) else { return };
        let project = project("capi", &host.kubeconfig());
        host.set_load_balancer(false);
        let with = |setting: &str| format!("{setting}, generateType");
        let patch = with("strategicPatches: ['machine: {kubelett: {}}']");
        let flag = with("strategicPatches: ['cluster: {apiServer: {extraArgs: {audit-policy-file: /etc/policy}}}']");
        let hostname = with("hostname: {source: MachineName}");
        let seed = "volumes: [{name: seed, cloudInitNoCloud: {userData: ''}}, ";
        let cases = [
            ("paused", "  clusterNetwork", "  paused: true\n  clusterNetwork", "cluster-paused", "not-reconciled"),
            ("typo", "Cluster, name: infra", "Cluster, name: intra", "reference-dangling", "not-reconciled"),
            ("balancer", "ClusterIP", "LoadBalancer", "endpoint-pending", "not-reconciled"),
            ("namespace", ", namespace: NAMESPACE", "", "template-namespace-missing", "not-reconciled"),
            ("patch", "generateType", &patch, "patch-unknown-field", "bootstrap-data-failed"),
            ("seed", "volumes: [", seed, "cloud-init-invalid", "vm-failed"),
            ("metal", "openstack", "metal", "image-platform", "talos-unreachable"),
            ("nat", "bridge", "masquerade", "masquerade", "talos-unreachable"),
            ("flag", "generateType", &flag, "argument-file-unmounted", "guest-unhealthy"),
            ("name", "generateType", &hostname, "node-name-mismatch", "node-unmatched"),
        ];
        cases.iter().for_each(|(namespace, from, to, ..)| create(&host, namespace, CLUSTER, &[(from, to)]));
        create(&host, "sound", CLUSTER, &[]);
        for (namespace, _, _, code, symptom) in cases {
            diagnosed(&project, &format!("--cluster theirs -n {namespace}"), code, Some(symptom));
        }
        let sound = "--cluster theirs -n sound";
        finds_guest_sound(&project, sound);
        host.apply(WORKERS, "sound").unwrap();
        diagnosed(&project, sound, "reference-dangling", None);
        host.apply(CONTROLLER, "default").unwrap();
        diagnosed(&project, sound, "controller-missing", None);
    });
}
