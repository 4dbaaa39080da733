//! A node's VirtualMachine.

use ichor_spec::{NodeSpec, Vm, short_digest};
use ichor_talos_config::{Arch, Role, Secrets};
use serde_json::{Value, json};

use super::names::{CLUSTER_LABEL, KEYS_ANNOTATION, NODE_LABEL, Names, ROLE_LABEL, SHAPE_ANNOTATION};
use super::objects::quantity;
use super::patch::merge;
use super::{Binding, Manifest, Objects};

/// Time for Talos to stop its pods and etcd. With none, every stop is a power cut.
const GRACE_SECONDS: u32 = 120;

impl Objects<'_> {
    /// A VirtualMachine for any node of this node's pool. It has no identity and no config, and its disks' names have
    /// no prefix.
    pub fn template(&self, node: &NodeSpec) -> Manifest {
        let Some(vm) = &node.vm else { return Manifest::default() };
        let mut machine = self.object("kubevirt.io/v1", "VirtualMachine", &vm.name);
        machine["spec"] = self.spec(node, vm);
        self.patched(machine, vm, self.labels(node))
    }

    /// The node's own machine, which reads its config from [`Objects::secret`].
    pub fn machine(&self, node: &NodeSpec, secrets: &Secrets) -> Manifest {
        let Some(vm) = &node.vm else { return Manifest::default() };
        let mut machine = self.object("kubevirt.io/v1", "VirtualMachine", &vm.name);
        machine["spec"] = self.spec(node, vm);
        let secret = json!({"secretRef": {"name": Names::secret(&vm.name)}});
        let mut own = json!({
            "domain": {"firmware": {"uuid": vm.uuid}, "devices": {"disks": [{"name": "config", "disk": {"bus": "virtio"}}]}},
            "volumes": [{"name": "config", "cloudInitNoCloud": secret}],
        });
        // On the pod network the VM takes its pod's MAC, since some CNIs drop frames from any other.
        if !self.options.network.is_pod() || node.link.mac.is_some() {
            own["domain"]["devices"]["interfaces"] = json!([{"name": "default", "macAddress": vm.mac.to_string()}]);
        }
        merge(&mut machine["spec"]["template"]["spec"], &own);
        let mut labels = self.labels(node);
        labels[NODE_LABEL] = json!(vm.name);
        let mut machine = self.patched(machine, vm, labels);
        prefix_disks(&mut machine, &vm.name);

        // The disks' own definitions are left out, since they matter only when a disk is created.
        let shape = short_digest(&[&canonical(&machine["spec"]["template"]).to_string()]);
        let mut definition = machine.0.clone();
        merge(&mut definition, &json!({"spec": {"dataVolumeTemplates": null}}));
        let keys = ichor_spec::fingerprint(secrets);
        for disk in disk_templates(&mut machine) {
            merge(disk, &json!({"metadata": {"annotations": {KEYS_ANNOTATION: keys}}}));
        }
        let marks = json!({
            KEYS_ANNOTATION: keys,
            SHAPE_ANNOTATION: short_digest(&[&canonical(&definition).to_string()]),
        });
        let template = json!({"metadata": {"annotations": {SHAPE_ANNOTATION: shape}}});
        merge(&mut machine, &json!({"metadata": {"annotations": marks}, "spec": {"template": template}}));
        machine
    }

    fn labels(&self, node: &NodeSpec) -> Value {
        let mut labels = self.names.labels();
        labels[ROLE_LABEL] = json!(node.role.to_string());
        labels
    }

    /// Our names and labels are applied last, so that no patch can change who owns the machine.
    fn patched(&self, mut machine: Manifest, vm: &Vm, labels: Value) -> Manifest {
        self.options.vm_patches.iter().chain(&vm.patches).for_each(|patch| merge(&mut machine, patch));
        merge(&mut machine, &self.object("kubevirt.io/v1", "VirtualMachine", &vm.name));
        let marked = json!({"metadata": {"labels": labels}});
        merge(&mut machine, &marked);
        merge(&mut machine, &json!({"spec": {"template": marked}}));
        disk_templates(&mut machine).for_each(|disk| merge(disk, &marked));
        machine
    }

    fn spec(&self, node: &NodeSpec, vm: &Vm) -> Value {
        let image = self.image(node).map(|image| image.name().to_owned());
        let clone = json!({"pvc": {"namespace": self.options.namespace, "name": image}});
        let data = vm.data_disks.iter().map(|(serial, size)| (Some(serial.as_str()), json!({"blank": {}}), *size));
        let (mut templates, mut disks, mut volumes) = (Vec::new(), Vec::new(), Vec::new());
        for (serial, source, size) in [(None, clone, vm.disk)].into_iter().chain(data) {
            let name = Names::volume(serial);
            templates.push(json!({"metadata": {"name": name}, "spec": self.data_volume(source, size)}));
            volumes.push(json!({"name": name, "dataVolume": {"name": name}}));
            disks.push(match serial {
                Some(serial) => json!({"name": name, "disk": {"bus": "virtio"}, "serial": serial}),
                None => json!({"name": name, "disk": {"bus": "virtio"}, "bootOrder": 1}),
            });
        }
        let (binding, network) = match &self.options.network {
            Binding::Bridge => ("bridge", json!({"name": "default", "pod": {}})),
            Binding::Masquerade => ("masquerade", json!({"name": "default", "pod": {}})),
            Binding::Multus(name) => ("bridge", json!({"name": "default", "multus": {"networkName": name}})),
        };
        let mut instance = json!({
            "architecture": node.image.arch.to_string(),
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "domain": {
                "cpu": {"cores": vm.cpus},
                "memory": {"guest": quantity(vm.memory)},
                "devices": {
                    "disks": disks,
                    "interfaces": [{"name": "default", binding: {}}],
                    "rng": {},
                    "logSerialConsole": true,
                },
            },
            "networks": [network],
            "volumes": volumes,
        });
        if node.image.arch == Arch::Arm64 {
            // KubeVirt enables Secure Boot by default.
            instance["domain"]["firmware"] = json!({"bootloader": {"efi": {"secureBoot": false}}});
        }
        if !self.options.node_selector.is_empty() {
            instance["nodeSelector"] = json!(self.options.node_selector);
        }
        if node.role == Role::ControlPlane {
            instance["affinity"] = self.spread();
        }
        json!({"runStrategy": "Always", "dataVolumeTemplates": templates, "template": {"spec": instance}})
    }

    /// The anti-affinity is only preferred, so that a single-node host can still run three control planes.
    fn spread(&self) -> Value {
        let peers =
            json!({"matchLabels": {CLUSTER_LABEL: self.cluster.name, ROLE_LABEL: Role::ControlPlane.to_string()}});
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": peers});
        let preferred = json!([{"weight": 100, "podAffinityTerm": term}]);
        json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}})
    }
}

fn disk_templates(machine: &mut Value) -> impl Iterator<Item = &mut Value> {
    machine.pointer_mut("/spec/dataVolumeTemplates").and_then(Value::as_array_mut).into_iter().flatten()
}

/// Gives the machine disks of its own, as Cluster API's provider does, so that one patch serves both.
fn prefix_disks(machine: &mut Value, prefix: &str) {
    let names = disk_templates(machine).filter_map(|disk| disk.pointer_mut("/metadata/name"));
    let renamed =
        |name: &mut Value| std::mem::replace(name, json!(format!("{prefix}-{}", name.as_str().unwrap_or(""))));
    let own: Vec<Value> = names.map(renamed).collect();
    let volumes =
        machine.pointer_mut("/spec/template/spec/volumes").and_then(Value::as_array_mut).into_iter().flatten();
    let used = volumes.filter_map(|volume| match volume.get("dataVolume") {
        Some(_) => volume.pointer_mut("/dataVolume/name"),
        None => volume.pointer_mut("/persistentVolumeClaim/claimName"),
    });
    used.filter(|name| own.contains(name)).for_each(|name| drop(renamed(name)));
}

/// Keys are sorted, so that reordering a patch's keys restarts nothing.
fn canonical(value: &Value) -> Value {
    let mut value = value.clone();
    value.sort_all_objects();
    value
}
