//! The objects around the machines: namespace, image, Service and Secrets.

use std::collections::BTreeMap;

use ichor_spec::{Bindings, Cluster, ImageLocation, NodeSpec};
use ichor_talos_config::{ByteSize, Config, Role, Secrets};
use serde_json::{Value, json};

use super::names::{CLUSTER_LABEL, NODE_LABEL, Names, ROLE_LABEL};
use super::{KubeVirt, Manifest, to_yaml};

/// Large enough for the disk in any Talos image.
pub(crate) const IMAGE_SIZE: ByteSize = ByteSize::gib(6);
/// User data that Talos treats as no config.
const NO_CONFIG: &str = "#cloud-config\n";
const PORTS: [(&str, u16); 3] = [("kubernetes", 6443), ("talos", 50000), ("trustd", 50001)];

/// Renders one cluster's objects.
pub struct Objects<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) options: &'a KubeVirt,
    pub(super) names: Names,
    /// Whether images are imported at [`IMAGE_SIZE`], whatever the disks' size.
    has_small_images: bool,
}

impl<'a> Objects<'a> {
    /// `None` for a cluster that does not run on KubeVirt.
    pub fn of(cluster: &'a Cluster) -> Option<Self> {
        Some(Self {
            cluster,
            options: cluster.provider.config_or_base::<KubeVirt>()?,
            names: Names::new(&cluster.name),
            has_small_images: false,
        })
    }

    /// For machines that were cloned from an image of [`IMAGE_SIZE`], and that another image would replace.
    #[must_use]
    pub fn with_small_images(self) -> Self {
        Self { has_small_images: true, ..self }
    }

    /// An object in the cluster's namespace, with our labels and nothing else.
    pub fn object(&self, api_version: &str, kind: &str, name: &str) -> Manifest {
        let metadata = json!({"name": name, "namespace": self.options.namespace, "labels": self.names.labels()});
        Manifest(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}))
    }

    pub fn namespace(&self) -> Manifest {
        let metadata = json!({"name": self.options.namespace, "labels": self.names.labels()});
        Manifest(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
    }

    /// The DataVolume that the node's disk is cloned from. Nodes with one image and one size of disk share it.
    ///
    /// It has the disk's size. CDI grows a disk image when it imports one, and not when it clones one; and on file
    /// storage, KubeVirt before 1.9 does so only with the feature gate `ExpandDisks`.
    pub fn image(&self, node: &NodeSpec) -> Option<Manifest> {
        let source = self.cluster.boot_source(node)?;
        let size = if self.has_small_images { IMAGE_SIZE } else { node.vm.as_ref()?.disk };
        let url = match &source.location {
            ImageLocation::Url(url) => url.clone(),
            ImageLocation::File { .. } => source.to_string(),
        };
        let mut image = self.object("cdi.kubevirt.io/v1beta1", "DataVolume", &self.names.image(&source, size));
        // No VM ever mounts the image, so a class that waits for a first consumer would wait forever.
        image["metadata"]["annotations"] = json!({"cdi.kubevirt.io/storage.bind.immediate.requested": "true"});
        image["spec"] = self.data_volume(json!({"http": {"url": url}}), size);
        Some(image)
    }

    /// The access mode is stated, since CDI knows none for local-path.
    pub(super) fn data_volume(&self, source: Value, size: ByteSize) -> Value {
        let mut storage =
            json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": quantity(size)}}});
        if let Some(class) = &self.options.storage_class {
            storage["storageClassName"] = json!(class);
        }
        json!({"source": source, "storage": storage})
    }

    /// The Service in front of the control planes on the pod network.
    pub fn service(&self) -> Manifest {
        let mut service = self.object("v1", "Service", &self.names.service());
        service["spec"] = json!({
            "type": self.options.service_type.to_string(),
            "selector": {CLUSTER_LABEL: self.cluster.name, ROLE_LABEL: Role::ControlPlane.to_string()},
            "ports": PORTS.map(|(name, port)| json!({"name": name, "protocol": "TCP", "port": port, "targetPort": port})),
        });
        service
    }

    /// What the machine of this name reads at its first boot. With no config, it waits in maintenance mode.
    pub fn secret(&self, machine: &str, config: Option<&Config>) -> Manifest {
        let mut secret = self.object("v1", "Secret", &Names::secret(machine));
        secret["metadata"]["labels"][NODE_LABEL] = json!(machine);
        secret["metadata"]["annotations"] = json!({Self::HOLDS_CONFIG: config.is_some().to_string()});
        secret["stringData"] = json!({"userdata": config.map_or_else(|| NO_CONFIG.to_owned(), Config::to_yaml)});
        secret
    }

    /// The annotation that says whether a Secret holds a config, so that its data need not be read.
    pub const HOLDS_CONFIG: &'static str = "ichor/holds-config";
}

/// Formats a size as Kubernetes itself would.
pub fn quantity(size: ByteSize) -> String {
    let units = [("Ti", 40), ("Gi", 30), ("Mi", 20)];
    match units.into_iter().find(|(_, bits)| size.bytes().is_multiple_of(1 << bits)) {
        Some((unit, bits)) => format!("{}{unit}", size.bytes() >> bits),
        None => size.bytes().to_string(),
    }
}

/// The file name and YAML of what `up` would apply on a new host.
pub fn render(cluster: &Cluster, secrets: &Secrets) -> Vec<(String, String)> {
    let Some(objects) = cluster.provider.config::<KubeVirt>().and(Objects::of(cluster)) else { return Vec::new() };
    let images = cluster.nodes.iter().filter_map(|node| objects.image(node));
    let images: BTreeMap<String, Manifest> = images.map(|image| (image.name().to_owned(), image)).collect();
    let images = ("images.yaml".to_owned(), to_yaml(&images.into_values().collect::<Vec<_>>()));
    let service = objects.options.network.is_pod().then(|| ("service.yaml".to_owned(), to_yaml(&[objects.service()])));
    let machine = |node: &NodeSpec| {
        let machine = objects.machine(node, secrets);
        let config = cluster.render(node, secrets, &Bindings::default()).config;
        (format!("vm-{}.yaml", node.name), to_yaml(&[objects.secret(machine.name(), Some(&config)), machine]))
    };
    [images].into_iter().chain(service).chain(cluster.nodes.iter().map(machine)).collect()
}
