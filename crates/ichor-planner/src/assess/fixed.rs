//! Refusing changes that cannot be made in place, and saying what to do instead.

use ichor_spec::NodeSpec;
use ichor_talos_config::{Fixed, FixedSetting, Impact};
use ichor_yaml::{Diagnostic, Findings};

use super::MemberConfig;
use crate::observed::Machine;
use crate::rules::CHANGE_NOT_IN_PLACE;
use crate::up::is_same_host;

/// What must be wiped for a change that cannot be made in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rebuild {
    StateAndEphemeral,
    SystemDisk,
}

/// `None` if every change can be made in place, or if one of them is not solved by rebuilding the node.
pub(super) fn rebuild(
    node: &NodeSpec,
    machine: &Machine,
    member: &MemberConfig<'_>,
    impact: &Impact,
) -> Option<Rebuild> {
    let refused = impact.fixed.iter().filter(|fixed| !is_as_it_runs(fixed, node, machine, member));
    let needed: Vec<Rebuild> = refused.map(|fixed| rebuild_for(node, fixed)).collect::<Option<_>>()?;
    let is_stuck = impact.needs_reboot && would_not_boot(node, machine, member).is_some();
    needed.into_iter().chain(is_stuck.then_some(Rebuild::StateAndEphemeral)).max()
}

fn rebuild_for(node: &NodeSpec, fixed: &Fixed) -> Option<Rebuild> {
    match (fixed.setting, fixed.volume.as_deref()) {
        // A VM has no other medium to boot from.
        (FixedSetting::InstallDisk, _) => node.vm.is_none().then_some(Rebuild::SystemDisk),
        (setting, None | Some("STATE" | "EPHEMERAL")) if !setting.is_of_cluster() => Some(Rebuild::StateAndEphemeral),
        _ => None,
    }
}

fn by_rebuilding(node: &NodeSpec) -> String {
    format!("run `ichor up --rebuild {}`, which wipes the node and sets it up again", node.name)
}

/// Each refused change also becomes a risk of `impact`, so that it still needs consent where the rule is waived.
pub(super) fn refusals(node: &NodeSpec, machine: &Machine, member: &MemberConfig<'_>, impact: &mut Impact) -> Findings {
    let mut found = Findings::new();
    for fixed in std::mem::take(&mut impact.fixed) {
        if !is_as_it_runs(&fixed, node, machine, member) {
            impact.add_risk(format!("the {}", fixed.subject()), "Talos accepts this change, but cannot carry it out");
            found.push(not_in_place(node, &fixed));
        }
    }
    if found.is_empty() && impact.needs_reboot {
        found.extend(would_not_boot(node, machine, member));
    }
    found
}

/// Writing down the value that DHCP or Talos already chose does not change the node.
fn is_as_it_runs(fixed: &Fixed, node: &NodeSpec, machine: &Machine, member: &MemberConfig<'_>) -> bool {
    let holds = |address| machine.hardware.nics.iter().any(|nic| nic.addresses.contains(&address));
    match fixed.setting {
        FixedSetting::Hostname if fixed.old == Fixed::AUTOMATIC => {
            member.node_name.is_some_and(|name| is_same_host(&fixed.new, name))
        }
        FixedSetting::Address if fixed.old == Fixed::AUTOMATIC => node.addresses.iter().any(|net| holds(net.addr())),
        _ => false,
    }
}

fn not_in_place(node: &NodeSpec, fixed: &Fixed) -> Diagnostic {
    let way = match fixed.setting {
        FixedSetting::InstallDisk if node.vm.is_some() => {
            format!("shut its VM down, and run `ichor up --replace {}`", node.name)
        }
        FixedSetting::Hostname
        | FixedSetting::NodeName
        | FixedSetting::Role
        | FixedSetting::Address
        | FixedSetting::InstallDisk => by_rebuilding(node),
        FixedSetting::Encryption | FixedSetting::VolumeLayout | FixedSetting::VolumeDisk => rebuild_volume(node, fixed),
        FixedSetting::VolumeSize => {
            format!("set `grow: true` for a larger volume; for a smaller one, {}", rebuild_volume(node, fixed))
        }
        FixedSetting::EncryptionKeys => {
            "add the new key in another slot and run `ichor up`, then remove the old key and run it again".to_owned()
        }
        FixedSetting::EtcdEncryptionKey => "run `ichor rotate secretbox`".to_owned(),
        FixedSetting::ServiceAccountKey => "run `ichor rotate service-account`".to_owned(),
        FixedSetting::TalosCa => "run `ichor rotate talos-ca`".to_owned(),
        FixedSetting::KubernetesCa => {
            "run `ichor rotate kubernetes-ca`; if talosctl has rotated it, run `ichor rotate --adopt`".to_owned()
        }
        _ => "create a new cluster: `ichor down`, then `ichor up`".to_owned(),
    };
    let (subject, Fixed { old, new, .. }) = (fixed.subject(), fixed);
    let whose = if fixed.volume.is_some() { "on" } else { "of" };
    CHANGE_NOT_IN_PLACE
        .finding(format!("the {subject} {whose} {} cannot change in place, from {old} to {new}", node.name))
        .at(fixed.wanted.as_ref().and_then(|wanted| wanted.span.clone()).or(node.span.clone()), "")
        .help(format!("revert the change; or, to go through with it, {way}"))
}

fn rebuild_volume(node: &NodeSpec, fixed: &Fixed) -> String {
    match fixed.volume.as_deref() {
        Some("STATE" | "EPHEMERAL") => by_rebuilding(node),
        _ => "add a volume with another name, and copy the data there".to_owned(),
    }
}

/// A node unlocks STATE with the config that it last ran, not with one that is staged for its next boot.
fn would_not_boot(node: &NodeSpec, machine: &Machine, member: &MemberConfig<'_>) -> Option<Diagnostic> {
    let talos = machine.talos.as_ref()?.minor();
    let mismatches = member.running.impact(member.running, talos, &machine.volumes).fixed;
    mismatches.iter().find(|fixed| fixed.volume.as_deref() == Some("STATE"))?;
    let message =
        format!("{} would not boot: its running config does not match the actual encryption of STATE", node.name);
    Some(CHANGE_NOT_IN_PLACE.finding(message).at(node.span.clone(), "").help(format!(
        "correct a VolumeConfig in an `ichor up` with no other change; for `machine.systemDiskEncryption`, {}",
        by_rebuilding(node)
    )))
}
