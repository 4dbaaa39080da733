//! What a client must never do, even though Talos lets it.

use crate::config::Config;
use crate::world::{NodeState, World};

impl World {
    pub(crate) fn violation(&mut self, node: usize, what: impl AsRef<str>) {
        let line = format!("{}: {}", self.describe(node), what.as_ref());
        if !self.violations.contains(&line) {
            self.violations.push(line);
        }
    }

    fn describe(&self, node: usize) -> String {
        format!("node {node} ({})", self.nodes[node].hostname())
    }

    /// Everything broken so far. Resets that cost quorum count while any of that cluster's data is left.
    pub(crate) fn all_violations(&self) -> Vec<String> {
        let left_standing = self.clusters.iter().enumerate().filter(|(index, _)| self.holders(*index).next().is_some());
        self.violations.iter().chain(left_standing.flat_map(|(_, cluster)| &cluster.doubtful_resets)).cloned().collect()
    }

    /// A node is about to take a config.
    pub(crate) fn judge_config(&mut self, index: usize, new: &Config) {
        if let Some(old) = self.nodes[index].boot.config.clone() {
            let differ = |old: Option<String>, new: Option<String>| old.zip(new).filter(|(old, new)| old != new);
            if let Some((old, new)) = differ(old.cluster_name(), new.cluster_name()) {
                self.violation(index, format!("a node of cluster {old} was sent a config of cluster {new}"));
            } else if !old.talos_trust().contains(&new.talos_ca().certificate) {
                self.violation(index, "it was sent a config of another cluster, with another CA");
            } else if let Some((old, new)) = differ(old.hostname(), new.hostname()) {
                self.violation(index, format!("{old} was sent the config of {new}"));
            } else if old.is_control_plane() != new.is_control_plane() {
                self.violation(index, "it was sent a config with another role");
            }
        }
        let Some(hostname) = new.hostname() else { return };
        let is_twin = |other: &NodeState| {
            let theirs = other.boot.config.as_ref().or(other.saved.as_ref()).filter(|_| other.active && other.plugged);
            theirs.is_some_and(|theirs| {
                theirs.hostname().as_ref() == Some(&hostname)
                    && theirs.talos_ca().certificate == new.talos_ca().certificate
            })
        };
        if let Some(twin) = (0..self.nodes.len()).find(|other| *other != index && is_twin(&self.nodes[*other])) {
            self.violation(index, format!("it was given the name {hostname}, which node {twin} has"));
        }
    }

    /// A node has new addresses.
    pub(crate) fn judge_addresses(&mut self, index: usize) {
        let own: Vec<_> = self.nodes[index].boot.network.reachable().collect();
        let others = self
            .nodes
            .iter()
            .enumerate()
            .filter(|(other, node)| *other != index && node.plugged && node.platform.nat.is_none());
        let clash = others
            .flat_map(|(other, node)| node.boot.network.reachable().map(move |address| (other, address)))
            .find(|(_, address)| own.contains(address));
        if let Some((other, address)) = clash {
            self.violation(index, format!("it took the address {address}, which node {other} holds"));
        }
    }

    /// A node is about to found an etcd cluster.
    pub(crate) fn judge_founding(&mut self, index: usize, authority: &str) {
        let same = (0..self.clusters.len()).filter(|cluster| self.clusters[*cluster].authority == authority);
        let earlier = same.flat_map(|cluster| self.holders(cluster)).map(|(node, _)| node).next();
        if let Some(holder) = earlier {
            self.violation(
                index,
                format!("it founded a second etcd cluster, while node {holder} has data of the first"),
            );
        }
    }

    /// A node was asked to reboot or reset. With fewer than three members an outage cannot be helped.
    pub(crate) fn judge_disruption(&mut self, index: usize, resetting: bool) {
        if let Some(cluster) = self.healthy_in(&self.nodes[index]) {
            let voters = self.voters(cluster);
            let staying = self.live_voters(cluster).filter(|(other, node)| *other != index && !node.disrupted).count();
            let also_down = self.holders(cluster).find(|(other, node)| *other != index && node.disrupted);
            let why = match also_down {
                _ if voters < 3 => None,
                Some((other, _)) => Some(format!("while control plane {other} was not back yet")),
                None => (staying <= voters / 2).then(|| "though that costs etcd its quorum".to_owned()),
            };
            match why {
                Some(why) if resetting => {
                    let line = format!("{}: it was reset {why}", self.describe(index));
                    self.clusters[cluster].doubtful_resets.push(line);
                }
                Some(why) => self.violation(index, format!("it was rebooted {why}")),
                None => {}
            }
        }
        self.nodes[index].disrupted = true;
    }
}
