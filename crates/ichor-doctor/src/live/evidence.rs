//! Everything that was observed of a cluster, whether or not ichor manages it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::SystemTime;

use ichor_planner::{Answer, Api, Etcd, KubeNode, Machine, Member, Observed, Service, is_same_host};
use ichor_spec::{Cluster, Host};
use ichor_talos_config::{Role, Target};
use ichor_yaml::{Diagnostic, Span, Stage};
use ipnet::IpNet;

use super::chain::{Check, Link};
use super::exit::Exit;

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub cluster: String,
    pub nodes: Vec<NodeEvidence>,
    /// The nodes come from a spec, so there should be no others, and help can suggest `ichor up`.
    pub has_spec: bool,
    /// The URL of the Kubernetes API.
    pub endpoint: Option<String>,
    pub api: Api,
    /// Whether the endpoint's host refuses connections to trustd's port.
    pub endpoint_lacks_trustd: bool,
    /// The names of the Nodes that take no new pods.
    pub cordoned: Vec<String>,
    /// The PodDisruptionBudgets that allow no disruptions, as `namespace/name`.
    pub exhausted_budgets: Vec<String>,
    /// The pods of the CNI, kube-proxy and CoreDNS. `None` if they could not be listed.
    pub network_pods: Option<Vec<NetworkPod>>,
    pub sandbox_failures: Vec<SandboxFailure>,
    /// Whether etcd runs at the peer address of each member that no node here accounts for, by the member's id.
    /// A member that is missing from this was not tried.
    pub etcd_peers: BTreeMap<u64, bool>,
    /// Checks that were run elsewhere, for example by the provider.
    pub checks: Vec<Check>,
    pub now: Option<SystemTime>,
}

/// A node, and what it reported.
#[derive(Clone, Debug)]
pub struct NodeEvidence {
    pub name: String,
    /// Where it should answer.
    pub address: Host,
    pub role: Option<Role>,
    /// Its place in the spec.
    pub span: Option<Span>,
    /// `None` if it was not asked.
    pub answer: Option<Answer>,
    /// Where it answers before it has a config, if that is another address, and what answered there.
    pub at_boot_address: Option<(Host, Answer)>,
    /// The machine's state, which may have been read at its boot address.
    pub machine: Option<Machine>,
    pub details: NodeDetails,
}

/// Details that need extra calls. They are all empty if those calls were not made.
#[derive(Clone, Debug, Default)]
pub struct NodeDetails {
    /// Read only from an unhealthy node.
    pub kernel_log: String,
    /// A virtual machine's serial log.
    pub console: String,
    /// What the certificate at its address is valid for.
    pub certified_names: Vec<String>,
    pub addresses: Vec<IpNet>,
    pub nameservers: Vec<IpAddr>,
    pub time_servers: Vec<String>,
    /// Talos's own findings, by id, with their details.
    pub diagnostics: Vec<(String, String)>,
    /// The volumes that could not be made ready, with the reason.
    pub failed_volumes: Vec<(String, String)>,
    /// The nodes that it has discovered, itself included.
    pub peers: Vec<Peer>,
    pub pods: Vec<Pod>,
    /// The services that have exited since they were last healthy.
    pub service_exits: Vec<ServiceExit>,
    /// The ports of trustd and etcd that accepted no connection from this machine.
    pub closed_ports: Vec<u16>,
    /// What could not be read, and why.
    pub unseen: Vec<(Link, String)>,
}

/// A node as discovery knows it.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    pub hostname: String,
    pub addresses: Vec<IpAddr>,
}

/// One of Kubernetes's own programs on a node: a part of the control plane, kube-proxy, the CNI or CoreDNS.
#[derive(Clone, Debug, Default)]
pub struct Pod {
    /// The name of its container, such as `kube-apiserver`.
    pub component: String,
    pub image: String,
    /// From its static pod status, like the next two. That is missing until some API server has answered, and is
    /// kept unchanged while none does.
    pub is_ready: bool,
    /// Why it is not running, such as `CrashLoopBackOff`.
    pub waiting: Option<String>,
    pub started: Option<SystemTime>,
    /// Whether the container runtime runs it now. `None` if the runtime could not be asked.
    pub is_running: Option<bool>,
    /// Its last run, if it is not running.
    pub last_exit: Option<Exit>,
}

impl Pod {
    /// The container runtime's state takes precedence over a status that may be stale.
    pub(super) fn is_serving(&self) -> bool {
        self.is_ready && self.is_running != Some(false)
    }
}

/// One of Talos's services, which has exited and is being restarted.
#[derive(Clone, Debug, Default)]
pub struct ServiceExit {
    pub service: String,
    pub count: usize,
    /// Talos's event for the last exit.
    pub message: String,
    /// The end of the service's log.
    pub log: String,
}

/// A pod that other pods need for their network, as the Kubernetes API lists it.
#[derive(Clone, Debug, Default)]
pub struct NetworkPod {
    pub namespace: String,
    pub name: String,
    /// The name of its main container.
    pub component: String,
    /// The name of its Node, once it has one.
    pub node: Option<String>,
    pub is_ready: bool,
    pub restarts: u32,
    /// Why a container of it is not running, such as `CrashLoopBackOff`, and the kubelet's message.
    pub waiting: Option<(String, String)>,
}

/// A pod that is pending because its network cannot be set up.
#[derive(Clone, Debug, Default)]
pub struct SandboxFailure {
    /// As `namespace/name`.
    pub pod: String,
    pub node: String,
    pub message: String,
    /// How often the kubelet has tried.
    pub attempts: u32,
}

impl Evidence {
    /// The evidence from a normal observation of a spec's cluster, without the extra details.
    pub fn of(cluster: &Cluster, observed: &Observed) -> Self {
        let node_evidence = |node: &ichor_spec::NodeSpec| {
            let elsewhere = || {
                let machine = observed.machine_at(node.boot_address.as_ref()?)?;
                let name = machine.member.as_ref().map(|member| member.node_name.as_deref().unwrap_or_default());
                name.is_none_or(|name| is_same_host(name, node.name.as_str())).then_some(machine)
            };
            NodeEvidence {
                name: node.name.to_string(),
                role: Some(node.role),
                span: node.span.clone(),
                answer: observed.probe_result(&node.address).map(|probe_result| probe_result.answer.clone()),
                at_boot_address: node
                    .boot_address
                    .as_ref()
                    .filter(|address| **address != node.address)
                    .and_then(|address| Some((address.clone(), observed.probe_result(address)?.answer.clone()))),
                machine: observed.machine_at(&node.address).or_else(elsewhere).cloned(),
                ..NodeEvidence::at(node.address.clone())
            }
        };
        // Under Cluster API, a node that is only a placeholder for its pool cannot respond.
        let is_real = |node: &&ichor_spec::NodeSpec| {
            observed.controllers().is_none_or(|controllers| controllers.has_machine(node.name.as_str()))
        };
        Self {
            cluster: cluster.name.clone(),
            nodes: cluster.nodes.iter().filter(is_real).map(node_evidence).collect(),
            has_spec: true,
            endpoint: Some(cluster.kubernetes.endpoint.url.clone()),
            api: observed.api().clone(),
            ..Self::default()
        }
    }

    /// Adds the planner's reasons for not configuring a machine that is in maintenance mode.
    pub fn add_objections<'a>(&mut self, findings: impl IntoIterator<Item = &'a Diagnostic>) {
        for finding in findings {
            let node = self.nodes.iter().find(|node| Some(node.name.as_str()) == finding.object_name());
            let Some(node) = node.filter(|node| node.is_blank()) else { continue };
            let link = if finding.rule().stage == Some(Stage::Install) { Link::Disk } else { Link::TalosApi };
            let check = if finding.is_error() { Check::cause } else { Check::aside };
            self.checks.push(check(link, finding.clone()).on(&node.name));
        }
    }

    pub(super) fn control_planes(&self) -> impl Iterator<Item = &NodeEvidence> + Clone {
        self.nodes.iter().filter(|node| node.role == Some(Role::ControlPlane))
    }

    pub(super) fn kube_node(&self, node: &NodeEvidence) -> Option<&KubeNode> {
        let own = node.member().and_then(|member| member.node_name.as_deref());
        self.api
            .nodes()?
            .iter()
            .find(|listed| own.map_or(is_same_host(&listed.name, &node.name), |it| it == listed.name))
    }

    pub fn endpoint_host(&self) -> Option<Host> {
        self.endpoint_parts()?.0.parse().ok()
    }

    /// The endpoint's host, and its port if it names one.
    pub(super) fn endpoint_parts(&self) -> Option<(&str, Option<&str>)> {
        let authority = self.endpoint.as_ref()?.split_once("://")?.1.split('/').next()?;
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
            _ => (authority, None),
        };
        Some((host.trim_matches(['[', ']']), port))
    }

    /// If the Kubernetes API is down, the first check that passes on no control plane node.
    pub(super) fn outage(&self) -> Option<Link> {
        let mut members = self.control_planes().filter_map(NodeEvidence::member);
        let serves = |node: &NodeEvidence| node.pod("kube-apiserver").is_some_and(Pod::is_serving);
        match self.api {
            Api::Ready(_) => None,
            _ if !members.any(|member| member.etcd == Etcd::Healthy) => Some(Link::Etcd),
            _ if !self.control_planes().any(serves) => Some(Link::ApiServer),
            Api::Unknown => None,
            _ => Some(Link::Endpoint),
        }
    }
}

impl NodeEvidence {
    /// A node that is named after its address until its hostname is known.
    pub fn at(address: Host) -> Self {
        let name = address.to_string();
        Self {
            name,
            address,
            role: None,
            span: None,
            answer: None,
            at_boot_address: None,
            machine: None,
            details: NodeDetails::default(),
        }
    }

    pub fn member(&self) -> Option<&Member> {
        self.machine.as_ref()?.member.as_ref()
    }

    /// Whether the node is reached at its own address, rather than by a name or through NAT.
    pub fn holds_its_address(&self) -> bool {
        self.held_addresses().any(|held| self.address.ip() == Some(held))
    }

    pub(super) fn is_blank(&self) -> bool {
        self.machine.as_ref().is_some_and(|machine| machine.member.is_none())
    }

    pub(super) fn why_unseen(&self) -> &'static str {
        if self.is_blank() { "it has no config" } else { "its Talos API cannot be read" }
    }

    pub(super) fn service(&self, id: &str) -> Option<&Service> {
        self.member()?.services.iter().find(|service| service.id == id)
    }

    pub(super) fn runs(&self, id: &str) -> bool {
        self.service(id).is_some_and(|service| service.state == "Running")
    }

    pub(super) fn pod(&self, component: &str) -> Option<&Pod> {
        self.details.pods.iter().find(|pod| pod.component == component)
    }

    /// How the service last exited, unless it has been healthy since.
    pub(super) fn service_exit(&self, id: &str) -> Option<&ServiceExit> {
        let service = self.service(id)?;
        let is_healthy = service.state == "Running" && service.healthy == Some(true);
        self.details.service_exits.iter().find(|exit| exit.service == id && !is_healthy)
    }

    pub(super) fn diagnostic(&self, id: &str) -> Option<&str> {
        self.details.diagnostics.iter().find(|(own, _)| own == id).map(|(_, details)| details.as_str())
    }

    /// Every address on its links but loopback's.
    pub(super) fn held_addresses(&self) -> impl Iterator<Item = IpAddr> + Clone {
        let nics = self.machine.iter().flat_map(|machine| &machine.hardware.nics);
        let is_routed = |address: &IpAddr| match address {
            IpAddr::V4(address) => !address.is_loopback() && !address.is_link_local(),
            IpAddr::V6(address) => !address.is_loopback(),
        };
        nics.flat_map(|nic| nic.addresses.iter().copied()).filter(is_routed)
    }

    /// Whether it has a certificate for this host.
    pub(super) fn is_certified_for(&self, host: &str) -> bool {
        let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        self.details
            .certified_names
            .iter()
            .any(|name| name.eq_ignore_ascii_case(host) || Some(name) == wildcard.as_ref())
    }

    /// The first error in the node's running config that would break this stage.
    pub(super) fn config_fault(&self, stage: Stage) -> Option<Diagnostic> {
        let mut found = Vec::new();
        self.member()?.config.check(&Target::new(self.machine.as_ref()?.talos.as_ref()?), &mut found);
        found.into_iter().find(|finding| finding.is_error() && finding.rule().stage == Some(stage))
    }
}
