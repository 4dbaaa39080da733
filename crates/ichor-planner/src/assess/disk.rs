//! Which disk an install erases.

use ichor_spec::NodeSpec;
use ichor_talos_config::{Config, DiskSelector};
use ichor_yaml::{Diagnostic, Node, Rule, emit_inline};

use super::listed;
use crate::observed::{Drive, Machine};
use crate::rules::{INSTALL_DISK_UNCLEAR, INSTALL_DISK_UNNAMED, INSTALL_DISK_UNVERIFIED};
use crate::step::Erase;

/// The exact disk to put in the config, where Talos would otherwise not pick the intended one.
pub(super) fn choose(
    node: &NodeSpec,
    machine: &Machine,
    offline: &Config,
    is_unbound: bool,
) -> Result<Option<DiskSelector>, Diagnostic> {
    let exactly = |drive: &Drive| Some(DiskSelector::Path(drive.disk.dev_path.clone()));
    if is_unbound {
        let drive = machine.hardware.system_drive().map_or_else(|| machine.hardware.default_drive(), Ok);
        return drive.map(exactly).map_err(|problem| {
            let message = format!("{} has no `installDisk`, and {problem}", node.name);
            refusal(&INSTALL_DISK_UNCLEAR, message, node, None, machine)
        });
    }
    let (Some(_), Some(selector)) = (&node.install_disk, offline.install_disk()) else { return Ok(None) };
    let matching = matching(&selector.value, machine).unwrap_or_default();
    let fit: Vec<&Drive> = matching.iter().copied().filter(|drive| drive.unfit().is_none()).collect();
    Ok(match fit[..] {
        [drive] if matching.len() > 1 => exactly(drive),
        _ => None,
    })
}

/// The disk that Talos will erase for this config, or `None` if Talos is already installed.
pub(super) fn erased(node: &NodeSpec, machine: &Machine, config: &Config) -> Result<Option<Erase>, Diagnostic> {
    let system = machine.hardware.system_drive();
    let Some(selector) = config.install_disk() else {
        let message = format!("the config of {} names no install disk", node.name);
        return system.map(|_| None).ok_or_else(|| refusal(&INSTALL_DISK_UNCLEAR, message, node, None, machine));
    };
    let refuse = |rule, problem: String| {
        let message = format!("the install disk of {}, {}, {problem}", node.name, selector.value);
        Err(refusal(rule, message, node, Some(&selector.node), machine))
    };
    match (matching(&selector.value, machine).as_deref(), system) {
        (None, None) => refuse(&INSTALL_DISK_UNVERIFIED, "cannot be checked against this machine".to_owned()),
        (None, Some(_)) => Ok(None),
        (Some(matching), Some(system)) if matching.contains(&system) => Ok(None),
        // Device names shift once the USB stick is removed, and a path that now matches nothing is harmless.
        (Some([]), Some(_)) if matches!(selector.value, DiskSelector::Path(_)) => Ok(None),
        (Some(_), Some(system)) => refuse(
            &INSTALL_DISK_UNCLEAR,
            format!("is not {}, where Talos is already installed and would stay", system.disk.dev_path),
        ),
        (Some([]), None) => refuse(&INSTALL_DISK_UNCLEAR, "matches no disk".to_owned()),
        (Some([drive]), None) => match drive.unfit() {
            Some(reason) => refuse(&INSTALL_DISK_UNCLEAR, format!("is {reason}")),
            None => Ok(Some(Erase::Drive(Box::new((*drive).clone())))),
        },
        (Some(several), None) => refuse(&INSTALL_DISK_UNCLEAR, format!("matches {} disks", several.len())),
    }
}

/// The error for erasing an automatically chosen disk without a prompt.
pub(super) fn unnamed(node: &NodeSpec, machine: &Machine, drive: &Drive) -> Diagnostic {
    let name = &node.name;
    let line = format!("installDisk: {}", emit_inline(&machine.hardware.selector_for(drive)));
    INSTALL_DISK_UNNAMED
        .finding(format!("{name} has no `installDisk`, and {drive} may not be empty"))
        .at(node.span.clone(), "")
        .help(format!(
            "run this at a terminal without `--yes`; or, to erase that disk, add this to {name}:\n    {line}"
        ))
}

/// `None` if the selector cannot be evaluated for some disk.
pub(super) fn matching<'a>(selector: &DiskSelector, machine: &'a Machine) -> Option<Vec<&'a Drive>> {
    let mut matching = Vec::new();
    // If Talos reports symlinks for some disks, then a disk without any really has none.
    let knows_links = machine.hardware.drives.iter().any(|drive| !drive.disk.symlinks.is_empty());
    let when_unknown = (knows_links && matches!(selector, DiskSelector::Path(_))).then_some(false);
    for drive in &machine.hardware.drives {
        let matches = match &machine.talos {
            Some(talos) => selector.matches_on(&drive.disk, talos.minor()),
            None => selector.matches(&drive.disk),
        };
        matching.extend(matches.or(when_unknown)?.then_some(drive));
    }
    Some(matching)
}

fn refusal(
    rule: &'static Rule,
    message: String,
    node: &NodeSpec,
    cause: Option<&Node>,
    machine: &Machine,
) -> Diagnostic {
    let drives = machine.hardware.drives.iter().map(|drive| match drive.unfit() {
        Some(_) => drive.to_string(),
        None => format!("{drive}\n    installDisk: {}", emit_inline(&machine.hardware.selector_for(drive))),
    });
    rule.finding(message).at(cause.and_then(|cause| cause.span.clone()).or(node.span.clone()), "").help(format!(
        "select exactly one disk. The disks of {}:{}",
        machine.address,
        listed(drives)
    ))
}
