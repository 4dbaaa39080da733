//! The objects that ask Cluster API for a cluster.

use ichor_kubevirt::config::{CLUSTER_LABEL, Manifest, Objects};
use ichor_spec::{Bindings, Cluster, Host, NodeSpec, short_digest};
use ichor_talos_config::{Role, Secrets};
use ichor_yaml::{Indent, emit};
use serde_json::{Value, json};

use super::{
    ApiVersion, BOOTSTRAP, CLUSTER_NAME_LABEL, CONTROL_PLANE, Capi, INFRASTRUCTURE, bundle_secret, patches, stem,
};

/// What the objects depend on besides the spec.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub api: ApiVersion,
    /// The addresses that a load balancer gave the Service.
    pub service: Vec<Host>,
    /// The last patch of the control planes: see [`carried_manifests`](super::carried_manifests).
    pub carried: Option<String>,
    /// The pools whose machines are cloned from an image of 6 GiB, and are not to be replaced for that alone.
    pub small_image_pools: Vec<String>,
}

impl Choices {
    pub fn offline(cluster: &Cluster) -> Self {
        let api = cluster.provider.config::<Capi>().and_then(|options| options.api_version);
        Self { api: api.unwrap_or_default(), ..Self::default() }
    }
}

/// Every object of a cluster but its Secret. None of them holds a secret.
#[derive(Clone, Debug)]
pub struct Blueprint {
    /// What lives beside the virtual machines: the images, and on the pod network the Service.
    pub hosted: Vec<Manifest>,
    /// The KubevirtCluster.
    pub infrastructure: Manifest,
    pub cluster: Manifest,
    /// The control planes first, then by name.
    pub pools: Vec<Pool>,
    is_split: bool,
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    pub role: Role,
    pub count: usize,
    /// The name of the DataVolume that its disks are cloned from.
    pub image: String,
    pub machine_template: Manifest,
    /// A worker pool's. The control planes' config is part of `owner`.
    pub config_template: Option<Manifest>,
    /// The TalosControlPlane, or a MachineDeployment.
    pub owner: Manifest,
}

impl Pool {
    pub fn templates(&self) -> impl Iterator<Item = &Manifest> {
        std::iter::once(&self.machine_template).chain(&self.config_template)
    }
}

impl Blueprint {
    /// Says which Talos a machine template's image holds.
    pub const TALOS_ANNOTATION: &str = "ichor/talos";

    /// `None` with another provider.
    pub fn of(cluster: &Cluster, choices: &Choices) -> Option<Self> {
        let builder = Builder::of(cluster, choices)?;
        let (mut hosted, mut pools) = (Vec::<Manifest>::new(), Vec::new());
        for (node, count) in patches::pools(cluster) {
            let mut builder = Builder::of(cluster, choices)?;
            if choices.small_image_pools.contains(&node.pool) {
                builder.objects = builder.objects.with_small_images();
            }
            let image = builder.marked(builder.objects.image(node)?);
            pools.push(builder.pool(node, count, image.name()));
            if hosted.iter().all(|known| known.name() != image.name()) {
                hosted.push(image);
            }
        }
        hosted.extend(builder.options.host.network.is_pod().then(|| builder.marked(builder.objects.service())));
        let infrastructure = builder.infrastructure();
        let cluster = builder.cluster(&infrastructure, &pools.first()?.owner);
        Some(Self { hosted, infrastructure, cluster, pools, is_split: builder.options.infra_secret.is_some() })
    }

    /// The cluster's bundle, in the Secret that the bootstrap provider would otherwise generate.
    pub fn secret(cluster: &Cluster, secrets: &Secrets) -> Option<Manifest> {
        let choices = Choices::default();
        let mut secret = Builder::of(cluster, &choices)?.object("v1", "Secret", &bundle_secret(&cluster.name));
        secret.0["stringData"] = json!({"bundle": emit([&secrets.to_yaml()], Indent::Four)});
        Some(secret)
    }

    /// All objects, in an order in which each can be applied.
    pub fn objects(&self) -> impl Iterator<Item = &Manifest> {
        let pools = self.pools.iter().flat_map(|pool| pool.templates().chain([&pool.owner]));
        self.hosted.iter().chain([&self.infrastructure, &self.cluster]).chain(pools)
    }

    /// The objects, grouped by the cluster that they go to: the management cluster, and the `infraCluster` if there is
    /// one.
    pub fn files<T>(&self, [management, infra]: [T; 2]) -> Vec<(T, Vec<Manifest>)> {
        let apart = if self.is_split { self.hosted.len() } else { 0 };
        let mut files = vec![(management, self.objects().skip(apart).cloned().collect())];
        files.extend(self.is_split.then(|| (infra, self.hosted.clone())));
        files
    }
}

struct Builder<'a> {
    cluster: &'a Cluster,
    options: &'a Capi,
    objects: Objects<'a>,
    choices: &'a Choices,
}

impl<'a> Builder<'a> {
    fn of(cluster: &'a Cluster, choices: &'a Choices) -> Option<Self> {
        Some(Self { cluster, options: cluster.provider.config::<Capi>()?, objects: Objects::of(cluster)?, choices })
    }

    fn marked(&self, mut object: Manifest) -> Manifest {
        object.0["metadata"]["labels"][CLUSTER_NAME_LABEL] = json!(self.cluster.name);
        object
    }

    fn object(&self, api_version: &str, kind: &str, name: &str) -> Manifest {
        let mut object = self.marked(self.objects.object(api_version, kind, name));
        object.0["metadata"]["namespace"] = json!(self.options.management.namespace);
        object
    }

    fn with_spec(&self, api_version: &str, kind: &str, name: &str, spec: Value) -> Manifest {
        let mut object = self.object(api_version, kind, name);
        object.0["spec"] = spec;
        object
    }

    /// A template cannot be changed, and a new name is what starts a rollout.
    fn template(&self, api_version: &str, kind: &str, stem: &str, spec: Value) -> Manifest {
        let mut sorted = spec.clone();
        sorted.sort_all_objects();
        let name = format!("{stem}-{:.8}", short_digest(&[&sorted.to_string()]));
        self.with_spec(api_version, kind, &name, json!({"template": {"spec": spec}}))
    }

    fn reference(&self, api: ApiVersion, object: &Manifest) -> Value {
        let (api_version, kind, name) = (&object["apiVersion"], object.kind(), object.name());
        let group = api_version.as_str().and_then(|it| it.split('/').next());
        let namespace = &self.options.management.namespace;
        match api {
            ApiVersion::V1Beta1 => {
                json!({"apiVersion": api_version, "kind": kind, "name": name, "namespace": namespace})
            }
            ApiVersion::V1Beta2 => json!({"apiGroup": group, "kind": kind, "name": name}),
        }
    }

    /// The endpoint is set, since the Service that the provider creates lacks the port at which workers get
    /// certificates.
    fn infrastructure(&self) -> Manifest {
        let endpoint = &self.cluster.kubernetes.endpoint;
        let mut spec = json!({
            "controlPlaneEndpoint": {"host": endpoint.host.to_string(), "port": endpoint.port},
            "controlPlaneServiceTemplate": {
                "metadata": {"namespace": self.options.host.namespace},
                "spec": {"type": "ClusterIP"},
            },
        });
        if let Some(name) = &self.options.infra_secret {
            let namespace = &self.options.management.namespace;
            spec["infraClusterSecretRef"] =
                json!({"apiVersion": "v1", "kind": "Secret", "name": name, "namespace": namespace});
        }
        self.with_spec(INFRASTRUCTURE, "KubevirtCluster", &self.cluster.name, spec)
    }

    fn cluster(&self, infrastructure: &Manifest, control_plane: &Manifest) -> Manifest {
        let (kubernetes, api) = (&self.cluster.kubernetes, self.choices.api);
        let blocks =
            |nets: &[ipnet::IpNet]| json!({"cidrBlocks": nets.iter().map(ToString::to_string).collect::<Value>()});
        let spec = json!({
            "clusterNetwork": {
                "pods": blocks(&kubernetes.pod_subnets),
                "services": blocks(&kubernetes.service_subnets),
                "serviceDomain": kubernetes.dns_domain,
            },
            "infrastructureRef": self.reference(api, infrastructure),
            "controlPlaneRef": self.reference(api, control_plane),
        });
        self.with_spec(api.with_group(), "Cluster", &self.cluster.name, spec)
    }

    fn pool(&self, node: &NodeSpec, count: usize, image: &str) -> Pool {
        let (cluster, api) = (&self.cluster.name, self.choices.api);
        let (stem, version) = (stem(cluster, &node.pool), self.cluster.kubernetes.version.to_string());
        let machine_template = self.machine_template(node, &stem);
        let (config_template, owner) = match node.role {
            Role::ControlPlane => {
                let spec = json!({
                    "version": version,
                    "replicas": count,
                    // This reference has the v1beta1 form under either API, and some releases stall without its
                    // namespace.
                    "infrastructureTemplate": self.reference(ApiVersion::V1Beta1, &machine_template),
                    "controlPlaneConfig": {"controlplane": self.config(node)},
                });
                // It is not named after the pool, since renaming the pool would then create a new etcd.
                (None, self.with_spec(CONTROL_PLANE, "TalosControlPlane", &format!("{cluster}-control-plane"), spec))
            }
            Role::Worker => {
                let config = self.template(BOOTSTRAP, "TalosConfigTemplate", &stem, self.config(node));
                let labels = json!({CLUSTER_NAME_LABEL: cluster, "cluster.x-k8s.io/deployment-name": stem});
                let machine = json!({
                    "clusterName": cluster,
                    "version": version,
                    "bootstrap": {"configRef": self.reference(api, &config)},
                    "infrastructureRef": self.reference(api, &machine_template),
                });
                let spec = json!({
                    "clusterName": cluster,
                    "replicas": count,
                    "selector": {"matchLabels": labels},
                    "template": {"metadata": {"labels": labels}, "spec": machine},
                });
                (Some(config), self.with_spec(api.with_group(), "MachineDeployment", &stem, spec))
            }
        };
        let (name, role, image) = (node.pool.clone(), node.role, image.to_owned());
        Pool { name, role, count, image, machine_template, config_template, owner }
    }

    fn machine_template(&self, node: &NodeSpec, stem: &str) -> Manifest {
        let mut machine = self.objects.template(node).0;
        if let Some(machine) = machine.as_object_mut() {
            machine.retain(|key, _| ["metadata", "spec"].contains(&key.as_str()));
        }
        if let Some(metadata) = machine["metadata"].as_object_mut() {
            metadata.shift_remove("name");
        }
        // Only the controller may change or delete the VM. Its pod keeps the label, for the Service.
        if let Some(labels) = machine["metadata"]["labels"].as_object_mut() {
            labels.shift_remove(CLUSTER_LABEL);
        }
        let spec =
            json!({"virtualMachineBootstrapCheck": {"checkStrategy": "none"}, "virtualMachineTemplate": machine});
        let mut template = self.template(INFRASTRUCTURE, "KubevirtMachineTemplate", stem, spec);
        template.0["metadata"]["annotations"][Blueprint::TALOS_ANNOTATION] = json!(node.image.version.to_string());
        template
    }

    fn config(&self, node: &NodeSpec) -> Value {
        let bindings = Bindings { service: self.choices.service.clone(), ..Bindings::default() };
        let mut patches = patches::texts(self.cluster, node, &bindings);
        patches.extend(self.choices.carried.clone().filter(|_| node.role == Role::ControlPlane));
        let mut config =
            json!({"generateType": node.role.to_string(), "talosVersion": self.cluster.talos.contract.to_string()});
        // The KubeVirt provider looks for a Node of its own object's name, which a DHCP server must not override.
        if node.auto.hostname {
            config["hostname"] = json!({"source": "InfrastructureName"});
        }
        config["strategicPatches"] = json!(patches);
        config
    }
}
