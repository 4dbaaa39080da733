//! Pools, and the nodes that they list or count.

use std::collections::HashMap;
use std::net::IpAddr;

use ichor_talos_config::Role;
use ichor_yaml::{Node, map};

use super::network::offset;
use super::node::{self, Member};
use super::{Shared, Stated, items, parsed};
use crate::keys::{NODE, POOL, Shape};
use crate::limits::NODES;
use crate::model::NodeSpec;
use crate::names::{NodeName, dns_form};
use crate::provider::Unusable;
use crate::rules::{ADDRESS_MISSING, CONFLICT, INVALID_VALUE, MISSING_KEY, TOO_LARGE};
use crate::variables::Scope;

/// The default offset into the subnet of the first node of a pool that has a `count`.
const FIRST_CONTROL_PLANE: u32 = 11;
const FIRST_WORKER: u32 = 21;

/// A node's name and its own keys.
type Listed = (Node, Node);

struct Pool<'a> {
    name: Node,
    keys: Node,
    role: Role,
    scope: Scope<'a>,
    members: Vec<Listed>,
}

/// `None` if a limit is exceeded.
pub(super) fn nodes(pools: &Node, shared: &Shared<'_>, outer: &Scope<'_>) -> Option<Vec<(NodeSpec, Stated)>> {
    let mut defaulted = HashMap::new();
    let (mut read, mut total) = (Vec::new(), 0);
    for (name, keys) in pools.entries() {
        let Some(pool) = pool(name, keys, shared, &mut defaulted, outer) else {
            outer.report.damage("pools");
            continue;
        };
        total += pool.members.len();
        if total > NODES as usize {
            let finding = TOO_LARGE.finding(format!("the cluster has more than {NODES} nodes"));
            outer.refuse(finding.at(name, "the limit is exceeded here").help("split it into several clusters"));
            return None;
        }
        read.push(pool);
    }
    let mut nodes = Vec::with_capacity(total);
    for Pool { name: pool, keys: pool_keys, role, scope, members } in &read {
        for (name, keys) in members {
            let Some(checked) = node_name(name, scope) else { continue };
            let member = Member { name: checked, written: name, pool, role: *role, pool_keys, keys };
            nodes.push(node::read(&member, shared, scope));
            if scope.is_exhausted() {
                return None;
            }
        }
    }
    Some(nodes)
}

fn pool<'a>(
    name: &Node,
    keys: &Node,
    shared: &Shared<'_>,
    defaulted: &mut HashMap<Role, Node>,
    outer: &Scope<'a>,
) -> Option<Pool<'a>> {
    let name = outer.expand_key(name)?;
    let keys = outer.open_as(keys, POOL, "pools")?;
    let scope = outer.nested(keys.as_map().and_then(|keys| keys.get("vars")), None);
    let setting = |key| scope.settle(&[&keys], POOL, key);
    // Without its role, the pool's nodes are still worth checking.
    let is_control_plane = setting("role").is_some_and(|role| role.as_str() == Some("controlplane"));
    let role = if is_control_plane { Role::ControlPlane } else { Role::Worker };
    let members = match (keys.get("nodes"), keys.get("count")) {
        (Some(nodes), _) if shared.provider.is_delegated() => {
            // The length of the list is used as the count, so that the rest of the pool can be checked.
            let nodes = scope.open_as(nodes, Shape::Map(&NODE), "nodes")?;
            let count = nodes.as_map().map_or(1, |nodes| nodes.len());
            shared.provider.report_unusable(Unusable::NodeList(count), &nodes, &scope);
            let count = Node::plain(count.to_string()).placed_at(nodes.span.as_ref());
            counted(&format!("{}-{}", shared.name, name.shown()), &count, &[], &scope)
        }
        (Some(nodes), count) => {
            if let Some(other) = count.or(keys.get("firstAddress")) {
                let finding = CONFLICT.finding("a pool has either `nodes`, or a `count` and a `firstAddress`");
                scope.refuse(finding.at(other, "").at(nodes, "listed here").help("remove one of the two"));
            }
            listed(&scope.open_as(nodes, Shape::Map(&NODE), "nodes")?, &scope)
        }
        (None, Some(_)) => {
            let count = setting("count")?;
            let first = setting("firstAddress").or_else(|| default_first(&count, role, shared, defaulted, &scope));
            counted(&format!("{}-{}", shared.name, name.shown()), &count, items(first.as_ref()), &scope)
        }
        (None, None) if scope.report.is_damaged(&["nodes", "count"]) => return None,
        (None, None) => {
            let finding = MISSING_KEY.finding(format!("the pool `{}` has no nodes", name.shown())).at(&name, "");
            scope.refuse(finding.help("give it a `role`, and `nodes` by name or a `count`"));
            return None;
        }
    };
    Some(Pool { name, keys, role, scope, members })
}

fn listed(nodes: &Node, scope: &Scope<'_>) -> Vec<Listed> {
    let member = |(name, keys)| {
        let member = scope.expand_key(name).zip(scope.open_as(keys, NODE, "nodes"));
        member.or_else(|| {
            scope.report.damage("nodes");
            None
        })
    };
    nodes.entries().filter_map(member).collect()
}

fn counted(prefix: &str, count: &Node, first: &[Node], scope: &Scope<'_>) -> Vec<Listed> {
    let member = |index: u32| {
        let address = |first: &Node| {
            let address = offset(parsed::<IpAddr>(first)?, index).or_else(|| {
                let finding = INVALID_VALUE.finding("there are not enough addresses for all the nodes").at(first, "");
                scope.refuse(finding.help("start at a lower address"));
                scope.report.damage("firstAddress");
                None
            })?;
            Some(Node::from(address.to_string()).derived_from(first))
        };
        let name = Node::from(dns_form(&format!("{prefix}-{}", index + 1)));
        (name.placed_at(count.span.as_ref()), map! { "address" => Node::list(first.iter().filter_map(address)) })
    };
    (0..parsed(count).unwrap_or(0)).map(member).collect()
}

/// Only one pool of a role gets a default, so that no pool's addresses depend on the others' sizes or order.
fn default_first(
    count: &Node,
    role: Role,
    shared: &Shared<'_>,
    defaulted: &mut HashMap<Role, Node>,
    scope: &Scope<'_>,
) -> Option<Node> {
    if !shared.provider.takes_addresses_from_spec() {
        return None;
    }
    if parsed(count) == Some(0) || scope.report.is_damaged(&["firstAddress", "subnet", "network", "provider", "role"]) {
        return None;
    }
    let steps = if role == Role::ControlPlane { FIRST_CONTROL_PLANE } else { FIRST_WORKER };
    let other = defaulted.insert(role, count.clone());
    if other.is_none() && !shared.network.subnets.is_empty() {
        let first = shared.network.subnets.iter().filter_map(|subnet| {
            let first = Node::from(offset(subnet.net.network(), steps)?.to_string());
            Some(Node { span: count.span.clone(), secret: subnet.node.secret, ..first })
        });
        return Some(Node::list(first));
    }
    let finding = ADDRESS_MISSING.finding("this pool's nodes have no addresses").at(count, "");
    let other = other.filter(|_| !shared.network.subnets.is_empty()).and_then(|other| other.span);
    let or_subnet =
        if shared.network.subnets.is_empty() { ", or set `network.subnet` to use the default addresses" } else { "" };
    let help = format!("add `firstAddress` to the pool{or_subnet}");
    scope.refuse(finding.at(other, "this pool already uses the default addresses").help(help));
    scope.report.damage("firstAddress");
    None
}

fn node_name(name: &Node, scope: &Scope<'_>) -> Option<NodeName> {
    let text = name.as_scalar()?.text();
    let refuse = |why| {
        let finding = INVALID_VALUE.finding(format!("`{}` cannot be a node's name", name.shown())).at(name, "");
        let plain = text.to_lowercase().replace(['_', ' '], "-");
        let fix = if plain.parse::<NodeName>().is_ok() {
            format!("write `{plain}`: {why}")
        } else {
            format!("rename it: {why}")
        };
        scope.refuse(finding.help(fix));
        scope.report.damage("nodes");
    };
    text.parse().map_err(refuse).ok()
}
