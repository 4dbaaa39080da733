//! The spec and its secrets, with a memory of what they mean for each machine.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use ichor_spec::{Bindings, Cluster, NodeName, NodeSpec, Rendered};
use ichor_talos_config::{Config, Secrets, Version};
use ichor_yaml::Diagnostic;

use crate::assess::{self, BlankAssessment, MemberAssessment};
use crate::observed::{Hardware, Machine, Member};

/// What the cluster should be.
///
/// The planner runs on every observation, so it remembers the configs that it has rendered and compared. That changes
/// no answer.
pub struct Desired {
    cluster: Cluster,
    secrets: Secrets,
    /// From the rendered configs, so that a patch counts as much as a key.
    cluster_name: String,
    hostnames: BTreeMap<NodeName, String>,
    node_names: BTreeMap<NodeName, String>,
    blanks: Memo<BlankAssessment>,
    members: Memo<MemberAssessment>,
}

impl Desired {
    pub fn new(cluster: Cluster, secrets: Secrets) -> Self {
        let (mut cluster_name, mut hostnames) = (None, BTreeMap::new());
        let mut node_names = BTreeMap::new();
        for node in &cluster.nodes {
            let config = cluster.render(node, &secrets, &Bindings::default()).config;
            cluster_name = cluster_name.or_else(|| config.cluster_name().map(|name| name.value));
            hostnames.extend(config.hostname().map(|hostname| (node.name.clone(), hostname.value)));
            node_names.extend(config.node_name().map(|name| (node.name.clone(), name)));
        }
        let cluster_name = cluster_name.unwrap_or_else(|| cluster.name.clone());
        Self {
            cluster,
            secrets,
            cluster_name,
            hostnames,
            node_names,
            blanks: Memo::default(),
            members: Memo::default(),
        }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    pub(crate) fn cluster_name(&self) -> &str {
        &self.cluster_name
    }

    /// `None` where the name is left to DHCP or Talos.
    pub(crate) fn hostname(&self, node: &NodeSpec) -> Option<&str> {
        self.hostnames.get(&node.name).map(String::as_str)
    }

    /// The name of the node's Node object. `None` where the host name is left to DHCP or Talos.
    pub(crate) fn node_name(&self, node: &NodeSpec) -> Option<&str> {
        self.node_names.get(&node.name).map(String::as_str)
    }

    pub(crate) fn render(&self, node: &NodeSpec, bindings: &Bindings) -> Rendered {
        self.cluster.render(node, &self.secrets, bindings)
    }

    pub(crate) fn waives(&self, finding: &Diagnostic) -> bool {
        let node = finding.object_name().and_then(|name| self.cluster.node(name));
        self.cluster.waived(finding.code(), node.map(|node| &node.name))
    }

    /// `running` is a control plane's config, whose Kubernetes version a new node takes.
    pub(crate) fn assess_blank(
        &self,
        node: &NodeSpec,
        machine: &Machine,
        running: Option<&Arc<Config>>,
    ) -> Arc<BlankAssessment> {
        let key = Key::new(machine, [running.cloned(), None]);
        self.blanks.recall(node, key, || assess::blank(self, node, machine, running.map(Arc::as_ref)))
    }

    pub(crate) fn assess_member(&self, node: &NodeSpec, machine: &Machine, member: &Member) -> Arc<MemberAssessment> {
        let key = Key::new(machine, [Some(Arc::clone(&member.config)), member.saved_config.clone()]);
        self.members.recall(node, key, || assess::member(self, node, machine, member))
    }
}

/// All that an assessment reads of a machine. Configs are the same if they are the same allocation.
struct Key {
    address: ichor_spec::Host,
    hardware: Arc<Hardware>,
    talos: Option<Version>,
    schematic: Option<String>,
    fingerprint: Option<String>,
    service: Vec<ichor_spec::Host>,
    configs: [Option<Arc<Config>>; 2],
}

impl Key {
    fn new(machine: &Machine, configs: [Option<Arc<Config>>; 2]) -> Self {
        let Machine { address, hardware, talos, schematic, fingerprint, service, .. } = machine.clone();
        Self { address, hardware, talos, schematic, fingerprint, service, configs }
    }

    fn is(&self, other: &Self) -> bool {
        let pointers = |key: &Self| key.configs.each_ref().map(|config| config.as_ref().map(Arc::as_ptr));
        pointers(self) == pointers(other)
            && (Arc::ptr_eq(&self.hardware, &other.hardware) || self.hardware == other.hardware)
            && (&self.address, &self.talos) == (&other.address, &other.talos)
            && (&self.schematic, &self.fingerprint) == (&other.schematic, &other.fingerprint)
            && self.service == other.service
    }
}

type Entries<T> = Vec<(Key, Arc<T>)>;

struct Memo<T>(Mutex<BTreeMap<NodeName, Entries<T>>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Memo<T> {
    fn recall(&self, node: &NodeSpec, key: Key, work: impl FnOnce() -> T) -> Arc<T> {
        const ENTRIES_PER_NODE: usize = 256;
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let entries = all.entry(node.name.clone()).or_default();
        if let Some((_, known)) = entries.iter().rfind(|(known, _)| known.is(&key)) {
            return Arc::clone(known);
        }
        if entries.len() == ENTRIES_PER_NODE {
            entries.remove(0);
        }
        let made = Arc::new(work());
        entries.push((key, Arc::clone(&made)));
        made
    }
}
