//! Checks the values that must be unique to each node, and those that must be the same on all nodes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::net::IpAddr;

use ichor_talos_config::{Config, Located, Mac, Role};
use ichor_yaml::{Findings, Node, Severity};

use crate::model::{Cluster, NodeSpec};
use crate::names::{Host, NodeName};
use crate::report::Report;
use crate::report::Who;
use crate::rules::{DUPLICATE_ADDRESS, DUPLICATE_HARDWARE, DUPLICATE_HOSTNAME, NODES_DISAGREE};

/// Which node had each value first, and where that was written.
struct Claims<K>(HashMap<K, (NodeName, Node)>);

impl<K> Default for Claims<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq> Claims<K> {
    /// The earlier claim, if there is one.
    fn claim(&mut self, value: K, node: &NodeSpec, written: &Node) -> Option<&(NodeName, Node)> {
        match self.0.entry(value) {
            Entry::Occupied(earlier) => Some(earlier.into_mut()),
            Entry::Vacant(free) => {
                free.insert((node.name.clone(), written.clone()));
                None
            }
        }
    }
}

#[derive(Default)]
pub(super) struct UniquenessCheck {
    names: Claims<NodeName>,
    hostnames: Claims<String>,
    etcd_names: Claims<String>,
    dialled: Claims<Host>,
    booting: Claims<Host>,
    statics: Claims<IpAddr>,
    hardware: Claims<String>,
    pub(super) vips: HashMap<IpAddr, Node>,
    settings: HashMap<&'static str, (NodeName, Located<String>)>,
}

impl UniquenessCheck {
    pub(super) fn count(&mut self, node: &NodeSpec, config: &Config, found: &mut Findings) {
        self.name(node, config, found);
        self.addresses(node, config, found);
        self.hardware(node, config, found);
        self.settings(node, config, found);
        for vip in config.vips() {
            self.vips.entry(vip.value).or_insert(vip.node);
        }
    }

    fn name(&mut self, node: &NodeSpec, config: &Config, found: &mut Findings) {
        if let Some((_, first)) = self.names.claim(node.name.clone(), node, &node.recipe.name) {
            let finding = DUPLICATE_HOSTNAME.finding(format!("two nodes are called {}", node.name));
            return found.push(finding.at(&node.recipe.name, "").at(first, "the other").help("rename one"));
        }
        let (Some(hostname), Some(node_name)) = (config.hostname(), config.node_name()) else { return };
        let label = node_name.split('.').next().unwrap_or_default().to_owned();
        let mut namesake = self.hostnames.claim(node_name, node, &hostname.node);
        // etcd identifies members by the hostname's first label, and a joining node removes any member with its name.
        if namesake.is_none() && node.role == Role::ControlPlane {
            namesake = self.etcd_names.claim(label, node, &hostname.node);
        }
        if let Some((other, first)) = namesake {
            let finding = DUPLICATE_HOSTNAME.finding(format!("the hostname {hostname} conflicts with that of {other}"));
            let fix =
                "give each node a hostname that is unique up to the first dot; in a patch, write `${{ node.name }}`";
            found.push(finding.at(&hostname.node, "").at(elsewhere(first, &hostname.node), "the other").help(fix));
        }
    }

    fn addresses(&mut self, node: &NodeSpec, config: &Config, found: &mut Findings) {
        let twice = |written: &Node, (other, first): &(NodeName, Node)| {
            let finding = DUPLICATE_ADDRESS.finding(format!("{} is also {other}'s address", written.shown()));
            finding.at(written, "").at(elsewhere(first, written), "the other").help("give each node its own address")
        };
        let written = &node.recipe.address;
        let is_named_twice = self.names.0.get(&node.name).is_some_and(|(_, first)| first.span != node.span);
        let shared = self.dialled.claim(node.address.clone(), node, written).filter(|_| !is_named_twice);
        let is_shared = shared.is_some();
        found.extend(shared.map(|earlier| twice(written, earlier)));
        if let Some((boot, written)) = node.boot_address.as_ref().zip(node.recipe.boot_address.as_ref()) {
            found.extend(self.booting.claim(boot.clone(), node, written).map(|earlier| twice(written, earlier)));
        }
        for own in config.static_addresses().iter().filter(|own| !is_link_local(own.value.addr())) {
            let ip = own.value.addr();
            let earlier = self.statics.claim(ip, node, &own.node).filter(|(other, _)| *other != node.name);
            if let Some(earlier) = earlier.filter(|_| !(is_shared && node.address.ip() == Some(ip))) {
                // A second address may be on a private network, such as a direct cable to the node's storage.
                let is_certain = self.dialled.0.contains_key(&ip.into());
                let severity = if is_certain { Severity::Error } else { Severity::Warning };
                found.push(twice(&own.node, earlier).with_severity(severity));
            }
        }
    }

    fn hardware(&mut self, node: &NodeSpec, config: &Config, found: &mut Findings) {
        let from_keys = node.recipe.hardware.iter().filter_map(|written| {
            let text = written.as_str()?;
            let identity = text.parse::<Mac>().map_or_else(|_| text.to_lowercase(), |mac| mac.to_string());
            Some((identity, written.clone(), true))
        });
        let from_config = config.links().into_iter().filter_map(|link| {
            let selector = link.value.to_string();
            let words = selector.split(|c: char| !c.is_ascii_hexdigit() && c != ':');
            let mut macs = words.filter_map(|word| word.parse::<Mac>().ok());
            Some((macs.next().filter(|_| macs.next().is_none())?.to_string(), link.node, false))
        });
        let mut own: Vec<_> = from_keys.chain(from_config).collect();
        own.sort_by(|a, b| a.0.cmp(&b.0));
        own.dedup_by(|a, b| a.0 == b.0);
        for (identity, written, is_key) in own {
            // One patch may list the interfaces of every machine, and Talos skips those that are not present.
            let earlier = self.hardware.claim(identity.clone(), node, &written);
            if let Some((other, first)) = earlier.filter(|(_, first)| is_key || first.span != written.span) {
                let shown = if is_key { written.shown() } else { identity.into() };
                let finding = DUPLICATE_HARDWARE.finding(format!("{shown} is also used by {other}")).at(&written, "");
                let finding = finding
                    .at(elsewhere(first, &written), "the other")
                    .help("give each node the value from its own machine");
                found.push(if is_key { finding } else { finding.with_severity(Severity::Warning) });
            }
        }
    }

    fn settings(&mut self, node: &NodeSpec, config: &Config, found: &mut Findings) {
        let services = config.service_subnets().into_iter().next();
        let services = services.map(|first| Located { value: first.value.to_string(), node: first.node });
        let own = [
            ("service subnet", services),
            ("DNS domain", Some(config.dns_domain())),
            ("cluster name", config.cluster_name()),
        ];
        for (what, own) in own.into_iter().filter_map(|(what, own)| Some((what, own?))) {
            let (other, first) = self.settings.entry(what).or_insert_with(|| (node.name.clone(), own.clone()));
            if first.value != own.value {
                let finding = NODES_DISAGREE.finding(format!("the {what} is {first} on {other}, and {own} here"));
                found.push(
                    finding
                        .at(&own.node, "")
                        .at(&first.node, "")
                        .help("set it for every node, under `kubernetes` or in `defaults`"),
                );
            }
        }
    }

    /// The checks that can run only after every node has been seen.
    pub(super) fn check(&self, cluster: &Cluster, report: &Report) {
        for node in &cluster.nodes {
            let written = &node.recipe.address;
            // The config rules already compare the VIP with a control plane node's own static address.
            let is_covered = node.is_static() && node.recipe.addressing.vip.is_some();
            if let Some(vip) = node.address.ip().and_then(|ip| self.vips.get(&ip)).filter(|_| !is_covered) {
                let finding = DUPLICATE_ADDRESS.finding(format!("{} is also the VIP", written.shown())).at(written, "");
                let fix = "give the VIP an unused address, outside any DHCP range";
                report.add(finding.at(vip, "the VIP").help(fix), Some(&Who::of(node)));
            }
            let waiting = self.booting.0.get(&node.address).filter(|(other, _)| *other != node.name);
            if let Some((other, boot)) = waiting {
                let finding = DUPLICATE_ADDRESS
                    .finding(format!("the `bootAddress` of {other} is {}, this node's address", boot.shown()));
                let finding = finding.at(boot, "").at(written, "").with_severity(Severity::Warning);
                report.add(
                    finding.help(format!("configure {other} first, then remove its `bootAddress`")),
                    Some(&Who::of(node)),
                );
            }
        }
    }
}

/// The other source location, unless both nodes inherit the value from the same place.
fn elsewhere(first: &Node, second: &Node) -> Option<ichor_yaml::Span> {
    first.span.clone().filter(|_| first.span != second.span)
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
