//! How a member differs from the spec, and what it takes to change that.

use std::sync::Arc;

use ichor_spec::{Bindings, NodeSpec};
use ichor_talos_config::{Change, Config, Fixed, FixedSetting, Role, Version};
use ichor_yaml::{Diagnostic, Findings, Node, emit_inline};

use super::versions::{self, Gap};
use super::{concerning, disk, link, render_beside, too_old};
use crate::desired::Desired;
use crate::observed::{Machine, Member};
use crate::rules::{CHANGE_NOT_IN_PLACE, IMPLICIT_CHANGE};
use crate::step::Method;
use crate::task::{Component, Lag};
use crate::up::is_same_host;

pub(crate) struct MemberAssessment {
    pub(crate) config: Arc<Config>,
    pub(crate) changes: Arc<[Change]>,
    pub(crate) method: Method,
    /// Whether the config for the next boot is the wanted one, as far as the node tells.
    pub(crate) is_saved: bool,
    /// Whether only the Talos that the node is to be upgraded to understands the config.
    pub(crate) is_too_new: bool,
    pub(crate) gap: Option<Gap>,
    /// The version of each part of Kubernetes in its running config, and those that are not the spec's.
    pub(crate) versions: Vec<(Component, Version)>,
    pub(crate) lags: Vec<Arc<Lag>>,
    pub(crate) findings: Findings,
}

pub(crate) fn member(desired: &Desired, node: &NodeSpec, machine: &Machine, member: &Member) -> MemberAssessment {
    let live = &*member.config;
    let (config, kubernetes) = render_beside(desired, node, bindings(desired, node, machine, live), Some(live));
    let changes = live.diff(&config);
    let (mut found, gap, mut is_too_new) = (Findings::new(), versions::gap(node, machine), false);
    if !changes.is_empty() {
        let fixed =
            live.fixed_changes(&config).into_iter().filter(|fixed| !is_as_it_runs(fixed, node, machine, member));
        found.extend(fixed.map(|fixed| not_in_place(node, &fixed)));
        found.extend(implicit_changes(desired, node, live, &config));
        let too_old = too_old(node, machine, &config);
        is_too_new = too_old.is_some() && gap.as_ref().is_some_and(|gap| gap.wants > gap.runs);
        found.extend(too_old.filter(|_| !is_too_new));
    }
    let touches_network = changes.iter().any(Change::touches_network);
    if touches_network {
        found.extend(link::missing(node, machine, &config));
    }
    let runs = machine.talos.as_ref().unwrap_or(&node.image.version).minor();
    let method = match changes.iter().any(|change| change.needs_reboot(runs)) {
        true => Method::Reboot,
        false if touches_network => Method::Try,
        false => Method::Live,
    };
    let saved = member.saved_config.as_ref().filter(|saved| !Arc::ptr_eq(saved, &member.config));
    let is_saved = saved.is_none_or(|saved| saved.diff(&config).is_empty());
    let findings = concerning(desired, node, found);
    let (versions, lags) = (versions::configured(live), versions::lags(live, kubernetes));
    let (config, changes) = (Arc::new(config), changes.into());
    MemberAssessment { config, changes, method, is_saved, is_too_new, gap, versions, lags, findings }
}

/// The node's earlier choices, unless `installDisk` now names a disk that Talos is not on.
fn bindings(desired: &Desired, node: &NodeSpec, machine: &Machine, live: &Config) -> Bindings {
    let mut bindings = desired.cluster().bindings_in(node, live);
    bindings.service.clone_from(&machine.service);
    if let (Some(key), Some(system)) = (&node.install_disk, machine.hardware.system_drive())
        && disk::matching(key, machine).is_some_and(|matching| !matching.contains(&system))
    {
        bindings.install_disk = None;
    }
    bindings
}

/// Writing down what DHCP or Talos chose, or naming the same disk another way, moves nothing.
fn is_as_it_runs(fixed: &Fixed, node: &NodeSpec, machine: &Machine, member: &Member) -> bool {
    let holds = |address| machine.hardware.nics.iter().any(|nic| nic.addresses.contains(&address));
    match fixed.setting {
        FixedSetting::Hostname if fixed.old == Fixed::AUTOMATIC => {
            member.node_name.as_deref().is_some_and(|name| is_same_host(&fixed.new, name))
        }
        FixedSetting::Address if fixed.old == Fixed::AUTOMATIC => node.addresses.iter().any(|net| holds(net.addr())),
        _ => false,
    }
}

fn not_in_place(node: &NodeSpec, fixed: &Fixed) -> Diagnostic {
    let Fixed { setting, old, new, wanted } = fixed;
    let way = match setting {
        FixedSetting::Hostname | FixedSetting::Role | FixedSetting::Address | FixedSetting::InstallDisk => {
            "take the node out of the spec and run `ichor up --prune`, then add it as it should be".to_owned()
        }
        _ => "build a new cluster: `ichor down`, then `ichor up`".to_owned(),
    };
    CHANGE_NOT_IN_PLACE
        .finding(format!("the {setting} of {} cannot change in place, from {old} to {new}", node.name))
        .at(wanted.as_ref().and_then(|wanted| wanted.span.clone()).or(node.span.clone()), "")
        .help(format!("put it back; or, to really change it, {way}"))
}

/// A value that a patch wrote has a place, and so is not implicit.
fn implicit_changes(desired: &Desired, node: &NodeSpec, live: &Config, wanted: &Config) -> Findings {
    let cluster = desired.cluster();
    let mut moved = Vec::new();
    if let (Some(old), Some(new)) = (live.endpoint(), wanted.endpoint())
        && cluster.implicit.endpoint
        && old.value != new.value
    {
        moved.push(("the endpoint", "kubernetes", "endpoint", Node::from(old.value), Node::from(new.value)));
    }
    let (old, new) = (live.schedules_on_control_planes(), wanted.schedules_on_control_planes());
    if cluster.implicit.scheduling
        && node.role == Role::ControlPlane
        && old != new
        && new == cluster.kubernetes.schedule_on_control_planes
    {
        moved.push(("scheduling on control planes", "kubernetes", "scheduleOnControlPlanes", old.into(), new.into()));
    }
    let (old, new) = (live.contracts(), wanted.contracts());
    if cluster.implicit.contract && (old.end() < new.start() || new.end() < old.start()) {
        let runs = cluster.talos.contract.clamp(*old.start(), *old.end());
        let text = |contract: ichor_talos_config::Minor| Node::from(contract.to_string());
        moved.push(("the contract", "talos", "contract", text(runs), text(cluster.talos.contract)));
    }
    let finding = |(what, section, key, old, new): (&str, &str, &str, Node, Node)| {
        let (old, new) = (emit_inline(&old), emit_inline(&new));
        IMPLICIT_CHANGE
            .finding(format!("{what} is a default, and would change from {old} to {new} under the running cluster"))
            .help(format!("under `{section}`, add `{key}: {old}` to keep it, or `{key}: {new}` to change it"))
    };
    moved.into_iter().map(finding).collect()
}
