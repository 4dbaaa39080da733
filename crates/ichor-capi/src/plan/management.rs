//! What a management cluster has.

use std::collections::BTreeMap;
use std::time::Duration;

use ichor_kubevirt::config::{Manifest, ROLE_LABEL};
use ichor_kubevirt::plan::{HostInfo, instance_address};
use ichor_spec::{Cluster, Host, NodeSpec};
use ichor_talos_config::{Role, Version};

use super::machine::Machine;
use crate::config::{ApiVersion, CLUSTER_NAME_LABEL, Capi, stem};

/// The objects in the cluster's namespace, ours and those that could conflict with them, and what is installed.
#[derive(Clone, Debug, Default)]
pub struct Management {
    /// The versions of Cluster API's own kinds that are served.
    pub served: Vec<ApiVersion>,
    /// One for each [`Part`].
    pub components: Vec<Component>,
    /// A Secret is here without its data.
    pub objects: Vec<Manifest>,
    /// The fingerprint of the bundle in the cluster's Secret, if that holds one.
    pub keys: Option<String>,
    /// The cluster that runs the virtual machines.
    pub host_info: HostInfo,
    /// How long ago the newest Machine was created.
    pub last_birth: Option<Duration>,
    /// The addresses that a load balancer gave our Service.
    pub(crate) balanced: Vec<Host>,
    pub(super) machines: Vec<Machine>,
}

/// A controller that the cluster needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Core,
    Infrastructure,
    Bootstrap,
    ControlPlane,
}

/// Each `None` means unknown, since finding out needs permissions outside the namespace.
#[derive(Clone, Debug)]
pub struct Component {
    pub part: Part,
    /// Whether the API server serves its kinds.
    pub is_served: bool,
    pub version: Option<Version>,
    pub is_running: Option<bool>,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Core, Self::Infrastructure, Self::Bootstrap, Self::ControlPlane];

    /// What clusterctl calls it, in the label `cluster.x-k8s.io/provider` and as the name of its Provider object.
    pub fn label(self) -> &'static str {
        match self {
            Self::Core => "cluster-api",
            Self::Infrastructure => "infrastructure-kubevirt",
            Self::Bootstrap => "bootstrap-talos",
            Self::ControlPlane => "control-plane-talos",
        }
    }
}

impl Component {
    pub fn new(part: Part, is_served: bool) -> Self {
        Self { part, is_served, version: None, is_running: None }
    }
}

impl Management {
    /// Machines, KubevirtMachines and TalosConfigs are summarised, and are not among [`Self::objects`].
    #[must_use]
    pub fn with_objects(self, cluster: &str, objects: Vec<Manifest>) -> Self {
        let is_one_machines = |it: &Manifest| matches!(it.kind(), "Machine" | "KubevirtMachine" | "TalosConfig");
        let (parts, objects): (Vec<_>, Vec<_>) = objects.into_iter().partition(is_one_machines);
        let machines = parts.iter().filter(|it| it.kind() == "Machine").map(|it| Machine::read(it, &parts));
        let services = objects.iter().filter(|it| it.kind() == "Service" && it.is_of(cluster));
        let ingress = services.flat_map(|service| service.items("/status/loadBalancer/ingress"));
        let balanced = ingress.filter_map(|it| it["ip"].as_str().or(it["hostname"].as_str())?.parse().ok()).collect();
        Self { machines: machines.collect(), balanced, objects, ..self }
    }

    /// The API version to use: the spec's, or else the newest.
    pub fn api(served: &[ApiVersion], cluster: &Cluster) -> Option<ApiVersion> {
        let asked = cluster.provider.config::<Capi>().and_then(|options| options.api_version);
        let is_served = |version: &ApiVersion| served.contains(version);
        asked.filter(is_served).or_else(|| ApiVersion::ALL.iter().copied().find(is_served))
    }

    /// `cluster` with its machines as nodes. A pool with too few machines is filled up with its placeholder nodes.
    pub(super) fn populate(&self, cluster: &Cluster) -> Cluster {
        let of_pool = |nodes: &Vec<&NodeSpec>| {
            let mut names: Vec<&str> =
                self.machines_like(cluster, nodes[0]).iter().map(|it| it.name.as_str()).collect();
            names.extend(nodes.iter().skip(names.len()).map(|node| node.name.as_str()));
            let address = |name| self.machine_address(name).filter(|_| !cluster.provider.is_on_pod_network());
            names
                .into_iter()
                .filter_map(|name| crate::config::machine_like(nodes[0], name, address(name)))
                .collect::<Vec<_>>()
        };
        let mut populated = cluster.clone();
        populated.nodes = pools(cluster).values().flat_map(of_pool).collect();
        populated.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        populated
    }

    /// Each pool that has too few machines, with how many it has and how many it should have.
    pub fn short_pools<'c>(&self, cluster: &'c Cluster) -> Vec<(&'c str, usize, usize)> {
        let count = |(pool, nodes): (_, Vec<_>)| (pool, self.machines_like(cluster, nodes[0]).len(), nodes.len());
        pools(cluster).into_iter().map(count).filter(|(_, has, wants)| has < wants).collect()
    }

    /// The current address of the machine of this name.
    pub fn machine_address(&self, name: &str) -> Option<Host> {
        instance_address(self.find("VirtualMachineInstance", name)?).map(Host::Ip)
    }

    /// Whether any virtual machine of the cluster is powered on.
    pub fn has_instances(&self) -> bool {
        self.objects.iter().any(|object| object.kind() == "VirtualMachineInstance")
    }

    /// The object of this name, even if it is another cluster's.
    pub fn find(&self, kind: &str, name: &str) -> Option<&Manifest> {
        self.objects.iter().find(|object| object.kind() == kind && object.name() == name)
    }

    /// The live object that `wanted` stands for.
    pub(super) fn live_object(&self, wanted: &Manifest) -> Option<&Manifest> {
        self.find(wanted.kind(), wanted.name())
    }

    /// What this provider created for the cluster. The provider `kubevirt` does not set Cluster API's label, and a
    /// machine's instance, which has both labels, belongs to its controller.
    pub(super) fn ours<'a>(&'a self, cluster: &'a str) -> impl Iterator<Item = &'a Manifest> {
        let is_marked = move |it: &&Manifest| it.is_of(cluster) && it.label(CLUSTER_NAME_LABEL) == Some(cluster);
        self.objects.iter().filter(is_marked).filter(|it| it.label(ROLE_LABEL).is_none())
    }

    /// The machines of this node's pool.
    fn machines_like(&self, cluster: &Cluster, node: &NodeSpec) -> Vec<&Machine> {
        let deployment = (node.role == Role::Worker).then(|| stem(&cluster.name, &node.pool));
        self.machines_of(deployment.as_deref()).collect()
    }

    /// The machines of a MachineDeployment, or with `None` the control planes.
    pub(super) fn machines_of<'a>(&'a self, deployment: Option<&str>) -> impl Iterator<Item = &'a Machine> {
        self.machines.iter().filter(move |machine| match deployment {
            Some(name) => machine.deployment.as_deref() == Some(name),
            None => machine.is_control_plane,
        })
    }
}

fn pools(cluster: &Cluster) -> BTreeMap<&str, Vec<&NodeSpec>> {
    let mut pools: BTreeMap<_, Vec<_>> = BTreeMap::new();
    cluster.nodes.iter().for_each(|node| pools.entry(node.pool.as_str()).or_default().push(node));
    pools
}
