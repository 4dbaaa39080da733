//! Checks that a node runs the intended Talos image, from the intended disk.

use ichor_planner::{Machine, Member, Stage};
use ichor_talos_config::{Minor, Schematic, Version};
use ichor_yaml::{Diagnostic, Severity};

use super::chain::{Check, Link};
use super::evidence::{Evidence, NodeEvidence};
use super::log::quote;
use super::rules::BOOTED_THE_ISO;

ichor_yaml::rules! {
    pub(super) static RULES;

    VOLUME_FAILED = Error "volume-failed" "Talos cannot provision or open a volume",
        "No disk matches the volume's selector or has room for it, or the volume has a different file system or \
         encryption key. Without EPHEMERAL nothing starts. Without a user volume, the kubelet may not start.";

    RUNS_FROM_STICK = Warning "runs-from-stick" "Talos runs from a USB stick, not from the install disk",
        "A machine booted from a disk image counts as installed and ignores `machine.install`, so etcd and every \
         container live on the stick.";

    IMAGE_NOT_RUNNING = Warning "image-not-running" "A node lacks the extensions or kernel arguments of its config",
        "The installer image in a config is used only by an install or an upgrade. A machine booted from a disk image \
         keeps that image's schematic until it is upgraded.";

    UPGRADE_NOT_RUNNING = Warning "upgrade-not-running" "A node runs an older Talos version than its config specifies",
        "Changing the config does not upgrade a node. An upgrade can also appear to succeed and then be rolled back: \
         if the new image does not finish booting, often because an extension is missing, Talos returns to the old \
         image and keeps no log of why.";
}

pub(super) fn check(evidence: &Evidence, node: &NodeEvidence, machine: &Machine, member: &Member) -> Vec<Check> {
    let failed = |(volume, reason): &(String, String)| {
        let finding = VOLUME_FAILED
            .finding(format!("the volume {volume} of {} cannot be made ready: {}", node.name, quote(reason)))
            .help(format!("compare its config with `talosctl get discoveredvolumes -n {}`", node.address));
        if member.runtime_up { Check::aside(Link::Disk, finding) } else { Check::cause(Link::Disk, finding) }
    };
    let failures = node.details.failed_volumes.iter().filter(|(_, reason)| !is_passing(machine, member, reason));
    let mut checks: Vec<Check> = failures.map(failed).collect();
    if machine.hardware.system_drive().is_some() {
        let remarks = [on_stick(node, machine, member), other_image(evidence, node, machine, member)];
        checks.extend(remarks.into_iter().flatten().map(|finding| Check::aside(Link::Disk, finding)));
    }
    checks.push(Check::sound(Link::Disk));
    checks
}

/// Whether a volume's failure is one that every healthy node goes through.
fn is_passing(machine: &Machine, member: &Member, reason: &str) -> bool {
    // No volume can be placed until the installer has created the system disk. From Talos 1.14 an install may run in
    // the stage `booting`.
    let lacks_system_disk = reason.contains("system_disk") && machine.hardware.system_drive().is_none();
    // The installer, and each volume that is being created, locks the disk for a moment.
    let is_locked = reason.contains("error locking disk") && member.stage != Stage::Running;
    member.stage == Stage::Installing || lacks_system_disk || is_locked
}

fn on_stick(node: &NodeEvidence, machine: &Machine, member: &Member) -> Option<Diagnostic> {
    let (drive, wanted) = (machine.hardware.system_drive()?, member.config.install_disk()?.value);
    let other = machine.hardware.drives.iter().find(|other| wanted.matches(&other.disk) == Some(true))?;
    (drive.disk.transport == "usb" && wanted.matches(&drive.disk) == Some(false)).then(|| {
        RUNS_FROM_STICK
            .finding(format!("{} runs from {drive}, though its config names {other}", node.name))
            .field("machine.install")
            .help("write the ISO to the stick instead of the disk image; then reinstall the node")
    })
}

fn other_image(evidence: &Evidence, node: &NodeEvidence, machine: &Machine, member: &Member) -> Option<Diagnostic> {
    let (name, installer, running) = (&node.name, member.config.installer()?.value, machine.talos.as_ref()?);
    let (repository, tag) = installer.split('@').next()?.rsplit('/').next()?.split_once(':')?;
    let upgrade = match evidence.has_spec {
        true => "run `ichor up`".to_owned(),
        false => format!("run `talosctl upgrade -n {} --image {installer}`", node.address),
    };
    // An image that is not from the Image Factory has no extensions, like one with the empty schematic.
    let schematic = machine.schematic.clone().unwrap_or_else(|| Schematic::default().id());
    let finding = if tag.parse::<Version>().is_ok_and(|wanted| wanted > *running) {
        let medium = machine.hardware.drives.iter().find(|drive| drive.is_boot_medium);
        // From 1.8 an ISO that finds Talos installed halts.
        if let Some(medium) = medium.filter(|_| running.minor() < Minor::v1(8)) {
            let message = format!("{name} should be on {tag}, but runs {running} with {medium} still attached");
            return Some(
                BOOTED_THE_ISO
                    .finding(message)
                    .help("remove the boot medium, or put the disk first in the boot order; then reboot"),
            );
        }
        let finding = UPGRADE_NOT_RUNNING
            .finding(format!("{name} runs Talos {running}, and its config names the installer of {tag}"))
            .help(format!("{upgrade}; if that was done, watch its console to see why the new image does not boot"));
        // Other tools leave the installer at their own version, whatever the machine was booted from.
        if evidence.has_spec { finding } else { finding.with_severity(Severity::Info) }
    } else if repository.len() == 64 && schematic != repository {
        let own = machine.schematic.as_deref().map_or("no schematic".to_owned(), |id| format!("the schematic {id}"));
        IMAGE_NOT_RUNNING.finding(format!("{name} runs {own}, and its config names {repository}")).help(upgrade)
    } else {
        return None;
    };
    Some(finding.field("machine.install.image"))
}
