//! The state of every machine and etcd cluster, under one lock, so that promises are judged on a consistent view.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crate::config::Config;
use crate::config::network::Network;
use crate::hooks::{Hooks, Rpc, UpgradeFailure};
use crate::kubernetes::store::Store;
use crate::machine::{self, BootMedium, Machine};
use crate::node::api_clients::ApiClients;
use crate::node::images::Images;
use crate::node::kubelet_service::KubeletService;
use crate::node::static_pods::StaticPods;
use crate::node::troubles::Surroundings;
use crate::pki::Authority;

pub(crate) struct World {
    pub(crate) nodes: Vec<NodeState>,
    /// Every etcd cluster ever founded. Nodes refer to one by its index.
    pub(crate) clusters: Vec<Cluster>,
    pub(crate) hooks: Hooks,
    pub(crate) violations: Vec<String>,
    pub(crate) discovery: bool,
    /// The nodes have real kubelets.
    pub(crate) runs_pods: bool,
    pub(crate) surroundings: Surroundings,
    /// No image with any of these in its name can be pulled.
    pub(crate) withheld_images: Vec<String>,
    /// How often a cluster has gone from having a quorum to having none.
    pub(crate) quorum_losses: usize,
    /// How often a VIP has had to wait for the lease of its last holder to run out.
    pub(crate) vip_outages: usize,
    /// The address of a load balancer, and the control plane that it leads to.
    pub(crate) load_balancer: Option<(IpAddr, Option<usize>)>,
    pub(crate) services: Vec<Service>,
}

/// One address of a host cluster's Service. The node that it leads to holds it, on every port.
#[derive(Clone, PartialEq)]
pub(crate) struct Service {
    pub(crate) address: IpAddr,
    pub(crate) names: Vec<String>,
    pub(crate) backends: Vec<usize>,
    pub(crate) target: Option<usize>,
}

/// What a virtual machine's surroundings tell it.
#[derive(Default)]
pub(crate) struct Platform {
    pub(crate) hostname: Option<String>,
    /// Read at each boot that finds none on the disk. With an error, the node never gets as far as maintenance mode.
    pub(crate) config: Option<Result<Arc<Config>, String>>,
    /// An address that leads to it through NAT, and that it does not know.
    pub(crate) nat: Option<IpAddr>,
}

/// A node's stage, as its `MachineStatus` gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// Without power, or still in its firmware.
    #[default]
    Off,
    Booting,
    Installing,
    Maintenance,
    Running,
    Rebooting,
    ShuttingDown,
    Resetting,
    Upgrading,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Power {
    On,
    Off,
    /// Off, and on again as soon as it has stopped.
    Cycling,
    /// Off for good.
    Retired,
}

pub(crate) struct NodeState {
    pub(crate) machine: Machine,
    pub(crate) platform: Platform,
    pub(crate) power: Power,
    /// Whether its thread is still in a boot.
    pub(crate) active: bool,
    pub(crate) plugged: bool,
    pub(crate) latency: Duration,
    pub(crate) installed: Option<Installation>,
    /// The installer of its last upgrade.
    pub(crate) upgraded_with: Option<String>,
    pub(crate) volumes: crate::node::volumes::Volumes,
    /// The config on the STATE partition.
    pub(crate) saved: Option<Arc<Config>>,
    /// On the EPHEMERAL partition, like the kubelet's certificate.
    pub(crate) etcd_data: Option<EtcdData>,
    pub(crate) kubelet_certificate: bool,
    /// The CA that signed that certificate.
    pub(crate) kubelet_issuer: Option<String>,
    pub(crate) images: Images,
    pub(crate) uploaded_snapshot: Option<Vec<u8>>,
    /// Faults that strike once.
    pub(crate) upgrade_failure: Option<UpgradeFailure>,
    pub(crate) cuts_snapshot_short: bool,
    /// It was asked to reboot or reset, and its etcd member is not back yet.
    pub(crate) disrupted: bool,
    pub(crate) boot: Boot,
    pub(crate) tally: Tally,
}

#[derive(Clone)]
pub(crate) struct Installation {
    pub(crate) disk: String,
    pub(crate) version: String,
    pub(crate) schematic: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct EtcdData {
    pub(crate) cluster: usize,
    pub(crate) member: u64,
}

/// What has been done to a machine.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) calls: HashMap<Rpc, usize>,
    pub(crate) applies: usize,
    pub(crate) bootstraps: usize,
    pub(crate) reboots: usize,
    pub(crate) resets: usize,
    pub(crate) upgrades: usize,
    pub(crate) boots: usize,
    pub(crate) wiped: Vec<String>,
    pub(crate) console: Vec<String>,
}

/// What lives in memory, and is lost with the power.
#[derive(Default)]
pub(crate) struct Boot {
    pub(crate) platform: String,
    /// Whether each volume that was tried has opened.
    pub(crate) volumes: BTreeMap<String, bool>,
    pub(crate) id: String,
    pub(crate) stage: Stage,
    pub(crate) version: String,
    pub(crate) schematic: Option<String>,
    pub(crate) config: Option<Arc<Config>>,
    /// When the running config last took the place of another.
    pub(crate) config_changed: Option<SystemTime>,
    /// A config was saved in this boot. Only then can the saved one be read.
    pub(crate) has_saved: bool,
    /// When to undo a tried config, and what to go back to.
    pub(crate) rollback: Option<(Instant, Arc<Config>)>,
    pub(crate) network: Network,
    /// Those of its addresses that are inside its own pod or service subnets, which Talos makes no use of.
    pub(crate) ignored: Vec<IpAddr>,
    /// Its config parts it from the other nodes, and not from the client.
    pub(crate) is_cut_off: bool,
    /// The VIPs that it has won.
    pub(crate) vips: BTreeSet<IpAddr>,
    /// What its cable answers for now.
    pub(crate) on_wire: BTreeSet<IpAddr>,
    /// Every address held in this boot: its certificate names them all.
    pub(crate) ever_held: BTreeSet<IpAddr>,
    pub(crate) api: Api,
    pub(crate) listening: bool,
    pub(crate) fingerprint: Option<String>,
    pub(crate) renews_maintenance_key: bool,
    /// `/var` is mounted and `cri` runs.
    pub(crate) cri: bool,
    pub(crate) time_synced: bool,
    pub(crate) bootstrap_requested: bool,
    /// That request was to found etcd from the uploaded snapshot.
    pub(crate) recovers: bool,
    /// When its latest download began, and how long that takes.
    pub(crate) download: Option<(Instant, Duration)>,
    pub(crate) is_installing: bool,
    /// An installer has run to its end, and the next boot is of the Talos that it wrote.
    pub(crate) has_installed: bool,
    pub(crate) etcd: Etcd,
    /// What the last health check of etcd found.
    pub(crate) etcd_looks_healthy: bool,
    /// The other members still know its etcd by an address that it no longer has.
    pub(crate) etcd_moved: bool,
    pub(crate) api_server: bool,
    /// Why kube-apiserver keeps exiting.
    pub(crate) api_server_error: Option<String>,
    /// The kubelet has its image and an address.
    pub(crate) kubelet: bool,
    pub(crate) kubelet_service: KubeletService,
    pub(crate) static_pods: StaticPods,
    pub(crate) api_clients: ApiClients,
    /// The cluster that its kubelet has registered with.
    pub(crate) registered: Option<usize>,
    /// Its kubelet has seen a DaemonSet that would put a CNI on it.
    pub(crate) cni_installed: bool,
    /// In pods mode, whether its Node was ready when it last read it.
    pub(crate) node_ready: Option<bool>,
    pub(crate) sequence: Option<Sequence>,
    /// Where this boot's part of the console starts.
    pub(crate) console_start: usize,
    pub(crate) events: Vec<crate::api::events::Event>,
    pub(crate) events_followed: bool,
    /// The last YAML and the version of each resource that has been read, by type and id.
    pub(crate) resource_versions: HashMap<(&'static str, String), (String, u64)>,
}

/// What answers on port 50000.
#[derive(Clone, Default)]
pub(crate) enum Api {
    #[default]
    Closed,
    Maintenance,
    /// Mutual TLS, with a certificate from this CA.
    Secure(Arc<Authority>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Etcd {
    #[default]
    Waiting,
    Preparing,
    Running,
    /// It has data of a member that was removed.
    Failed,
    /// It has left the cluster.
    Finished,
}

#[derive(Clone)]
pub(crate) enum Sequence {
    Reboot { actor: String },
    Shutdown { actor: String },
    Reset { actor: String, request: ichor_talos_api::proto::machine::ResetRequest },
    Upgrade { actor: String, image: String, wipes: bool },
}

pub(crate) struct Cluster {
    /// The etcd CA's certificate: clusters that share one were meant to be the same.
    pub(crate) authority: String,
    pub(crate) members: Vec<Member>,
    pub(crate) leader: Option<u64>,
    pub(crate) vips: BTreeMap<IpAddr, usize>,
    /// Until then nobody wins a VIP, since its last holder went without resigning.
    pub(crate) vip_lease_ends: Option<Instant>,
    /// The control plane that runs the one real controller manager.
    pub(crate) controller_manager: Option<usize>,
    /// Resets that are violations unless the whole cluster is being taken down.
    pub(crate) doubtful_resets: Vec<String>,
    pub(crate) store: Store,
}

#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) id: u64,
    pub(crate) hostname: String,
    pub(crate) address: IpAddr,
    pub(crate) learner: bool,
}

impl NodeState {
    pub(crate) fn new(machine: Machine) -> Self {
        let installed = match &machine.medium {
            BootMedium::Iso => None,
            BootMedium::DiskImage { dev_path } => Some(Installation {
                disk: dev_path.clone(),
                version: machine.talos_version.clone(),
                schematic: machine.schematic.clone(),
            }),
        };
        Self {
            machine,
            platform: Platform::default(),
            power: Power::On,
            active: false,
            plugged: true,
            latency: Duration::ZERO,
            installed,
            upgraded_with: None,
            volumes: Default::default(),
            saved: None,
            etcd_data: None,
            kubelet_certificate: false,
            kubelet_issuer: None,
            images: Images::default(),
            uploaded_snapshot: None,
            upgrade_failure: None,
            cuts_snapshot_short: false,
            disrupted: false,
            boot: Boot::default(),
            tally: Tally::default(),
        }
    }

    /// The minor of the Talos that it runs.
    pub(crate) fn minor(&self) -> u32 {
        machine::minor(&self.boot.version).unwrap_or_default()
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        self.boot.config.as_ref().is_some_and(|config| config.is_control_plane())
    }

    /// Its host name with the domain, if it has one.
    pub(crate) fn fqdn(&self) -> String {
        let configured = self.boot.config.as_ref().and_then(|config| config.hostname());
        configured.or(self.platform.hostname.clone()).unwrap_or_else(|| {
            let hash = crate::pki::sha256_hex(self.machine.uuid.as_bytes());
            format!("talos-{}-{}", &hash[..3], &hash[3..6])
        })
    }

    pub(crate) fn hostname(&self) -> String {
        self.fqdn().split('.').next().unwrap_or_default().to_owned()
    }

    pub(crate) fn node_name(&self) -> String {
        let whole = self.boot.config.as_ref().is_some_and(|config| config.registers_with_fqdn());
        if whole { self.fqdn() } else { self.hostname() }.to_lowercase()
    }

    /// The address that others know it by, if it can be reached.
    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.boot
            .network
            .reachable()
            .filter(|it| !self.boot.ignored.contains(it))
            .find(|address| self.plugged && self.boot.on_wire.contains(address))
    }

    pub(crate) fn log(&mut self, line: impl Into<String>) {
        self.tally.console.push(line.into());
    }
}

impl World {
    /// The nodes that hold data of a cluster, powered or not.
    pub(crate) fn holders(&self, cluster: usize) -> impl Iterator<Item = (usize, &NodeState)> {
        self.nodes
            .iter()
            .enumerate()
            .filter(move |(_, node)| node.etcd_data.is_some_and(|data| data.cluster == cluster))
    }

    /// Control planes install the CNI, so only their configs count.
    pub(crate) fn has_cni(&self, cluster: usize) -> bool {
        self.holders(cluster).any(|(_, node)| node.saved.as_ref().is_some_and(|config| config.has_cni()))
    }

    /// A node's entry in its cluster's member list.
    pub(crate) fn member(&self, node: &NodeState) -> Option<&Member> {
        let data = node.etcd_data?;
        self.clusters[data.cluster].members.iter().find(|member| member.id == data.member)
    }

    pub(crate) fn voters(&self, cluster: usize) -> usize {
        self.clusters[cluster].members.iter().filter(|member| !member.learner).count()
    }

    /// The nodes whose member votes, runs and can be reached.
    pub(crate) fn live_voters(&self, cluster: usize) -> impl Iterator<Item = (usize, &NodeState)> {
        self.holders(cluster).filter(|(_, node)| self.votes(node))
    }

    fn votes(&self, node: &NodeState) -> bool {
        node.boot.etcd == Etcd::Running
            && !node.boot.etcd_moved
            && !node.boot.is_cut_off
            && node.address().is_some()
            && self.member(node).is_some_and(|member| !member.learner)
    }

    /// The cluster that a node is a healthy member of: it votes, and there is quorum.
    pub(crate) fn healthy_in(&self, node: &NodeState) -> Option<usize> {
        let cluster = node.etcd_data?.cluster;
        (self.clusters[cluster].leader.is_some() && self.votes(node)).then_some(cluster)
    }

    /// The control planes that a node can find: the one at its cluster endpoint, and with discovery all of them.
    pub(crate) fn control_planes_known_to<'a>(&'a self, seeker: &'a NodeState) -> impl Iterator<Item = &'a NodeState> {
        let config = seeker.boot.config.as_deref().filter(|_| seeker.address().is_some());
        let is_named =
            |it: &&Service| config.and_then(Config::endpoint_host).is_some_and(|host| it.names.contains(&host));
        let service = self.services.iter().find(is_named).map(|service| &service.address);
        self.nodes.iter().filter(move |node| {
            let (Some(config), Some(theirs)) = (config, node.boot.config.as_deref()) else { return false };
            let at_endpoint =
                || config.endpoint_addresses.iter().chain(service).any(|address| node.boot.on_wire.contains(address));
            let discovered =
                || self.discovery && config.discovery_id().is_some_and(|id| Some(id) == theirs.discovery_id());
            theirs.is_control_plane() && node.address().is_some() && (at_endpoint() || discovered())
        })
    }

    /// The addresses that a node's cable should answer for.
    pub(crate) fn wanted_on_wire(&self, index: usize) -> BTreeSet<IpAddr> {
        let node = &self.nodes[index];
        let balanced = self.load_balancer.filter(|(_, target)| *target == Some(index)).map(|(address, _)| address);
        let vips = node.boot.network.vips.iter().filter(|vip| vip.reachable).map(|vip| vip.address.addr());
        let vips = vips.filter(|vip| node.boot.vips.contains(vip));
        let served = self.services.iter().filter(|service| service.target == Some(index)).map(|it| it.address);
        let lent = served.chain(node.platform.nat).filter(|_| !node.boot.network.addresses.is_empty());
        node.boot.network.reachable().chain(vips).chain(balanced).chain(lent).filter(|_| node.plugged).collect()
    }

    /// Works out what follows from who is up: leaders, and who holds each shared address.
    pub(crate) fn settle(&mut self) {
        for index in 0..self.clusters.len() {
            let live: Vec<_> = self.live_voters(index).map(|(node, _)| node).collect();
            let live = if live.len() > self.voters(index) / 2 { live } else { Vec::new() };
            let (nodes, cluster) = (&self.nodes, &mut self.clusters[index]);

            let ids: Vec<_> = live.iter().filter_map(|node| nodes[*node].etcd_data).map(|data| data.member).collect();
            cluster.store.replicate_to(cluster.members.iter().map(|member| member.id), &ids);
            self.quorum_losses += usize::from(cluster.leader.is_some() && ids.is_empty());
            cluster.leader = cluster.leader.filter(|leader| ids.contains(leader)).or(ids.first().copied());

            let lost = cluster.vips.values().find(|holder| !live.is_empty() && !live.contains(holder));
            if let Some(holder) = lost {
                cluster.vip_lease_ends = Some(Instant::now() + nodes[*holder].machine.delays.vip_lease);
                self.vip_outages += 1;
            }
            // A node resigns as it begins to shut down, and when its config no longer has the VIP.
            let wanted_by = |node: usize| {
                let vips = nodes[node].boot.network.vips.iter().map(|vip| vip.address.addr());
                vips.filter(move |_| nodes[node].boot.sequence.is_none())
            };
            cluster.vips.retain(|vip, holder| live.contains(holder) && wanted_by(*holder).any(|wanted| wanted == *vip));
            if cluster.vip_lease_ends.is_none() {
                for (vip, node) in live.iter().flat_map(|node| wanted_by(*node).map(|vip| (vip, *node))) {
                    cluster.vips.entry(vip).or_insert(node);
                }
            }

            let serving = || live.iter().copied().filter(|node| nodes[*node].boot.api_server);
            cluster.controller_manager =
                serving().find(|node| Some(*node) == cluster.controller_manager).or(serving().next());
        }
        for (index, node) in self.nodes.iter_mut().enumerate() {
            let won = node.etcd_data.into_iter().flat_map(|data| &self.clusters[data.cluster].vips);
            node.boot.vips = won.filter(|(_, holder)| **holder == index).map(|(vip, _)| *vip).collect();
        }
        for service in &mut self.services {
            let merit = |index: &usize| {
                let node = &self.nodes[*index];
                (node.boot.api_server, node.address().is_some(), service.target == Some(*index))
            };
            service.target = service.backends.iter().copied().max_by_key(merit);
        }
        if let Some((address, target)) = self.load_balancer {
            let up = |index: &usize| self.nodes[*index].address().is_some() && self.nodes[*index].boot.api_server;
            self.load_balancer = Some((address, target.filter(up).or((0..self.nodes.len()).find(up))));
        }
    }
}
