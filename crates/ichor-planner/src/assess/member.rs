//! How a configured node differs from the spec, and what it takes to change that.

use std::sync::Arc;

use ichor_spec::{Bindings, NodeSpec};
use ichor_talos_config::settings::KUBERNETES_DOCUMENTS;
use ichor_talos_config::{Change, Config, Impact, Minor, Role, Version};
use ichor_yaml::{Findings, Node, emit_inline};

use super::fixed::Rebuild;
use super::network_first::{NetworkChange, network_change};
use super::versions::{self, TalosSkew};
use super::{concerning, disk, fixed, installer, link, readable, render_beside, volumes};
use crate::desired::Desired;
use crate::observed::Machine;
use crate::rules::IMPLICIT_CHANGE;
use crate::step::Method;
use crate::upgrade::{Component, ComponentSkew};

pub(crate) struct MemberAssessment {
    pub(crate) config: Arc<Config>,
    pub(crate) changes: Arc<[Change]>,
    pub(crate) method: Method,
    pub(crate) impact: Arc<Impact>,
    /// Talos has no try mode for a change that reboots, so the network part of such a change is applied first.
    pub(crate) network_first: Option<NetworkChange>,
    /// Whether the config for the next boot is the wanted one, as far as the node reports.
    pub(crate) is_saved: bool,
    /// Whether the config needs the Talos version that the node will be upgraded to.
    pub(crate) is_too_new: bool,
    /// The oldest contract that the config can be of, if the running config is of an older one.
    pub(crate) new_contract: Option<Minor>,
    pub(crate) talos_skew: Option<TalosSkew>,
    /// Set if `--rebuild` would make the changes that `findings` refuses.
    pub(crate) rebuild: Option<Rebuild>,
    /// The version of each Kubernetes component in the running config.
    pub(crate) versions: Vec<(Component, Version)>,
    pub(crate) component_skews: Vec<Arc<ComponentSkew>>,
    pub(crate) findings: Findings,
}

/// The parts of a configured node that an assessment may read.
pub(crate) struct MemberConfig<'a> {
    pub(crate) running: &'a Arc<Config>,
    pub(crate) saved: Option<&'a Arc<Config>>,
    pub(crate) node_name: Option<&'a str>,
}

pub(crate) fn member(
    desired: &Desired,
    node: &NodeSpec,
    machine: &Machine,
    member: &MemberConfig<'_>,
) -> MemberAssessment {
    let bindings = bindings(desired, node, machine, member.running);
    let whole = with_bindings(desired, node, machine, member, bindings.clone());
    let is_untried = whole.method == Method::Reboot && whole.network_first.is_none();
    if is_untried && whole.config.firewall() != member.running.firewall() {
        // The APIs are restricted after the reboot, when that can be done in try mode.
        return with_bindings(desired, node, machine, member, Bindings { opens_apis: true, ..bindings });
    }
    whole
}

fn with_bindings(
    desired: &Desired,
    node: &NodeSpec,
    machine: &Machine,
    member: &MemberConfig<'_>,
    bindings: Bindings,
) -> MemberAssessment {
    let live = &**member.running;
    let (mut config, kubernetes) = render_beside(desired, node, bindings, Some(live));
    let mut talos_skew = versions::talos_skew(node, machine);
    if let Some(talos_skew) = &talos_skew {
        installer::keep_newer_installer(talos_skew, live, &mut config);
    }
    let changes = live.diff(&config);
    let too_old = if changes.is_empty() { None } else { readable::too_old(node, machine, &config) };
    let is_too_new = too_old.is_some() && talos_skew.as_ref().is_some_and(|it| it.wants > it.runs);
    if let Some(talos_skew) = &mut talos_skew {
        let upgraded_with = if is_too_new { live } else { &config };
        installer::fit(talos_skew, &desired.cluster().talos.factory, node, machine, upgraded_with);
        let rejection = match is_too_new {
            true => readable::after_upgrade(node, talos_skew, live),
            false => readable::after_downgrade(node, talos_skew, &config),
        };
        talos_skew.findings.extend(rejection);
    }
    let runs = machine.talos.as_ref().unwrap_or(&node.image.version).minor();
    let mut impact = live.impact(&config, runs, &machine.volumes);
    let rebuild = fixed::rebuild(node, machine, member, &impact);
    let mut found = fixed::refusals(node, machine, member, &mut impact);
    found.extend(installer::unnamed_schematic(node, machine));
    if !changes.is_empty() {
        found.extend(implicit_changes(desired, node, live, &config));
        found.extend(too_old.filter(|_| !is_too_new));
        found.extend(volumes::tpm(node, machine, Some(live), &config));
        for volumes::NewVolume { name, drive } in volumes::place(node, machine, (Some(live), &config), None, &mut found)
        {
            impact.add_risk(format!("the volume {name} on {drive}"), "Talos formats it in the disk's free space");
        }
    }
    let new_contract = Some(*config.contracts().start()).filter(|new| new > live.contracts().start());
    let mut network_first = None;
    if impact.touches_network {
        found.extend(link::missing(node, machine, &config));
    }
    if impact.touches_network && impact.needs_reboot {
        network_first = network_change(node, machine, live, &config, &impact);
        if network_first.is_none() {
            let why = "Talos cannot use try mode for a change that needs a reboot, and this network change depends on \
                       the other changes; to use try mode, apply it separately";
            impact.add_risk("the network change", why);
        }
    }
    let method = if impact.needs_reboot {
        Method::Reboot
    } else if impact.touches_network {
        Method::Try
    } else {
        Method::Live
    };
    let saved = member.saved.filter(|saved| !Arc::ptr_eq(saved, member.running));
    let is_saved = saved.is_none_or(|saved| saved.diff(&config).is_empty());
    let findings = concerning(desired, node, found);
    let (versions, component_skews) = (versions::configured(live), versions::component_skews(live, kubernetes));
    let (config, changes, impact) = (Arc::new(config), changes.into(), Arc::new(impact));
    MemberAssessment {
        config,
        changes,
        method,
        impact,
        network_first,
        is_saved,
        is_too_new,
        new_contract,
        talos_skew,
        rebuild,
        versions,
        component_skews,
        findings,
    }
}

/// The values that were chosen for the node earlier, unless `installDisk` now names a disk that Talos is not on.
fn bindings(desired: &Desired, node: &NodeSpec, machine: &Machine, live: &Config) -> Bindings {
    let mut bindings = desired.cluster().bindings_in(node, live);
    bindings.service.clone_from(&machine.service);
    // A node that has used DHCP on every link so far has none chosen in its config.
    if bindings.link.is_none() && !node.extra_links().is_empty() {
        bindings.link = link::choose(node, machine).ok();
    }
    if let (Some(key), Some(system)) = (&node.install_disk, machine.hardware.system_drive())
        && disk::matching(key, machine).is_some_and(|matching| !matching.contains(&system))
    {
        bindings.install_disk = None;
    }
    bindings
}

/// Finds defaults that would change on a running cluster. A value that a patch sets is not a default.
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
    // A new contract has new defaults, one of which can make Secrets unreadable. No upgrade brings them unasked.
    if cluster.implicit.contract && (old.end() < new.start() || new.end() < old.start()) {
        let runs = cluster.talos.contract.clamp(*old.start(), *old.end());
        let text = |contract: Minor| Node::from(contract.to_string());
        moved.push(("the contract", "talos", "contract", text(runs), text(cluster.talos.contract)));
    }
    let finding = |(what, section, key, old, new): (&str, &str, &str, Node, Node)| {
        let (old, new) = (emit_inline(&old), emit_inline(&new));
        let migrate = if key == "contract" && cluster.talos.contract >= KUBERNETES_DOCUMENTS {
            "; `ichor migrate` can later change it without the new defaults"
        } else {
            ""
        };
        IMPLICIT_CHANGE
            .finding(format!(
                "{what} is not set in the spec, and its default would change from {old} to {new} on the running cluster"
            ))
            .help(format!("under `{section}`, add `{key}: {old}` to keep it, or `{key}: {new}` to change it{migrate}"))
    };
    moved.into_iter().map(finding).collect()
}
