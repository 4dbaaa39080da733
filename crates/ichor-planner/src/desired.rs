//! The spec and its secrets, with a cache of the assessment of each machine.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use ichor_spec::{Bindings, Cluster, NodeName, NodeSpec, Rendered};
use ichor_talos_config::{Config, Secrets, Version, VolumeStatus};
use ichor_yaml::Diagnostic;

use crate::assess::{self, BlankAssessment, MemberAssessment, MemberConfig};
use crate::observed::{BootMode, Hardware, Machine, Member};

/// What the cluster should be.
///
/// The planner runs on every observation, so this caches the configs that were rendered and compared. The cache never
/// changes a result.
pub struct Desired {
    cluster: Cluster,
    secrets: Secrets,
    /// These names come from the rendered configs, so that patches are respected.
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

    pub fn waives(&self, finding: &Diagnostic) -> bool {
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
        let key = Key::new(machine, [running.cloned(), None], None);
        self.blanks.recall(node, key, || assess::blank(self, node, machine, running.map(Arc::as_ref)))
    }

    pub(crate) fn assess_member(&self, node: &NodeSpec, machine: &Machine, member: &Member) -> Arc<MemberAssessment> {
        let (config, saved_config, node_name) = (&member.config, &member.saved_config, member.node_name.as_deref());
        let key = Key::new(machine, [Some(Arc::clone(config)), saved_config.clone()], node_name);
        // The assessment sees only what is in the cache key, so that a cached result cannot be stale.
        let member = MemberConfig { running: config, saved: saved_config.as_ref(), node_name };
        self.members.recall(node, key, || assess::member(self, node, machine, &member))
    }
}

/// Everything that an assessment reads of a machine. Configs are compared by pointer.
struct Key {
    facts: Facts,
    configs: [Option<Arc<Config>>; 2],
}

#[derive(PartialEq)]
struct Facts {
    address: ichor_spec::Host,
    hardware: Arc<Hardware>,
    talos: Option<Version>,
    schematic: Option<String>,
    boot: BootMode,
    volumes: Vec<VolumeStatus>,
    fingerprint: Option<String>,
    service: Vec<ichor_spec::Host>,
    node_name: Option<String>,
}

impl Key {
    fn new(machine: &Machine, configs: [Option<Arc<Config>>; 2], node_name: Option<&str>) -> Self {
        // Every field is named, so that a new one cannot be forgotten here.
        let Machine { address, hardware, talos, schematic, boot, volumes, fingerprint, service, at: _, member: _ } =
            machine.clone();
        let node_name = node_name.map(str::to_owned);
        Self {
            facts: Facts { address, hardware, talos, schematic, boot, volumes, fingerprint, service, node_name },
            configs,
        }
    }

    fn is(&self, other: &Self) -> bool {
        let pointers = |key: &Self| key.configs.each_ref().map(|config| config.as_ref().map(Arc::as_ptr));
        pointers(self) == pointers(other) && self.facts == other.facts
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ichor_spec::Environment;

    use super::*;

    fn desired(node_keys: &str) -> Desired {
        let spec = format!(
            "version: 1\nname: lab\nprovider: metal\ntalos: {{version: v1.13.9}}\nkubernetes: {{version: v1.34.3}}\n\
             pools: {{cp: {{role: controlplane, nodes: {{a: {{address: 192.0.2.11, {node_keys}}}}}}}}}"
        );
        let loaded = ichor_spec::load_text("cluster.yaml", &spec, &Environment::default());
        Desired::new(loaded.cluster.unwrap(), Secrets::placeholder())
    }

    #[test]
    fn a_member_is_assessed_again_once_it_tells_its_name() {
        let (before, after) = (desired("auto: {hostname: false}"), desired(""));
        let config = Arc::new(before.render(&before.cluster.nodes[0], &Bindings::default()).config);
        let node = &after.cluster.nodes[0];
        let machine = Machine::new(node.address.clone(), Duration::ZERO, Arc::new(Hardware::default()));
        let is_refused = |node_name: Option<&str>| {
            let member =
                Member { config: Arc::clone(&config), node_name: node_name.map(Into::into), ..Member::default() };
            after
                .assess_member(node, &machine, &member)
                .findings
                .iter()
                .any(|it| it.is(&crate::rules::CHANGE_NOT_IN_PLACE))
        };
        assert!(is_refused(None));
        assert!(!is_refused(Some("a")));
    }
}
