//! How Talos gets onto the disk: the installer, the disk, and settings that the installer ignores.

use ichor_yaml::Node;

use super::checker::{Checker, derived, given, setting, text};
use super::codes::{
    DEPRECATED, EXTENSIONS_IGNORED, INSTALL_DISK_MISSING, INSTALL_DISK_PATH, INSTALLER_UNPUBLISHED, INSTALLER_VERSION,
    KERNEL_ARGS_IGNORED, KERNEL_ARGS_REFUSED,
};
use super::demands::Demand::{self, May, Never, Since};
use super::demands::Shape::{OneOf, Text};
use super::demands::apply;
use super::forms::{IMAGE, image_parts};
use super::volumes::DISK;
use crate::view::is_true;
use crate::{Minor, Version};

const SELECTOR: &[Demand] = &[
    May("diskSelector.type", OneOf("ssd hdd nvme sd")),
    Since(9, &[Never("diskSelector.name", "is no longer supported: select by `serial`, `wwid` or `model`")]),
];

pub(super) fn check(checker: &Checker) {
    if let Some(image) = installer(checker) {
        installer_image(checker, image);
    }
    let install = checker.config.at("machine.install");
    match checker.document("UnattendedInstallConfig") {
        Some(document) => unattended(checker, document),
        None if checker.target.metal => disk(checker, install),
        None => {}
    }
    if let Some(install) = install {
        kernel_args(checker, install);
        extensions(checker, install);
    }
}

pub(super) fn installer<'a>(checker: &Checker<'a>) -> Option<&'a Node> {
    let in_document = checker.document("UnattendedInstallConfig").and_then(|it| given(it, "installer.image"));
    in_document.or_else(|| checker.given("machine.install.image"))
}

fn installer_image(checker: &Checker, image: &Node) {
    Text(&IMAGE).judge(checker, image);
    let (name, tag) = image_parts(text(image));
    let Some(version) = tag.and_then(|tag| tag.parse::<Version>().ok()) else { return };
    let talos = &checker.target.talos;
    if name == "ghcr.io/siderolabs/installer" && version.minor() >= Minor::v1(14) && !text(image).contains("-alpha") {
        checker
            .flag(&INSTALLER_UNPUBLISHED, image, "names an image that is not published from Talos v1.14")
            .fix(format!("write `factory.talos.dev/metal-installer/<schematic ID>:{talos}`"));
    } else if version.minor() != talos.minor() {
        checker
            .flag(&INSTALLER_VERSION, image, format!("installs Talos {}, not {talos}", derived(image, version)))
            .fix(format!("write `{}`", derived(image, format!("{name}:{talos}"))));
    }
}

fn unattended(checker: &Checker, document: &Node) {
    const MATCH: &str = "provisioning.diskSelector.match";
    match given(document, MATCH) {
        Some(selector) => DISK.judge(checker, selector),

        None => checker
            .flag_field(&INSTALL_DISK_MISSING, document, MATCH, "is missing, so there is no disk to install on")
            .fix(format!("add `{}`, with this machine's disk", setting(MATCH, "'disk.dev_path == \"/dev/sda\"'"))),
    }
}

/// The disk that holds the partition at `path`, by the names that Linux and udev give.
fn disk_of_partition(path: &str) -> Option<&str> {
    let unnumbered = Some(path.trim_end_matches(|c: char| c.is_ascii_digit())).filter(|rest| *rest != path)?;
    let name = unnumbered.strip_prefix("/dev/")?;
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    if begins(&["sd", "vd", "xvd", "hd"]) {
        Some(unnumbered)
    } else if begins(&["nvme", "mmcblk"]) {
        unnumbered.strip_suffix('p')
    } else {
        unnumbered.strip_suffix("-part")
    }
}

fn disk(checker: &Checker, install: Option<&Node>) {
    let Some(machine) = checker.config.at("machine") else { return };
    if let Some(install) = install.filter(|install| install.get("diskSelector").is_some()) {
        apply(checker, install, SELECTOR);
    } else if let Some(path) = given(machine, "install.disk") {
        if !text(path).starts_with('/') {
            checker
                .flag(&INSTALL_DISK_PATH, path, format!("is `{}`, which is not the path of a device", path.shown()))
                .fix(format!(
                    "write `disk: {}`",
                    derived(path, format!("/dev/{}", text(path).trim_start_matches("dev/")))
                ));
        } else if let Some(whole) = disk_of_partition(text(path)) {
            checker
                .flag(&INSTALL_DISK_PATH, path, format!("is `{}`, which is a partition", path.shown()))
                .fix(format!("write `disk: {}` if all of that disk may be erased", derived(path, whole)));
        }
    } else {
        checker
            .flag_field(&INSTALL_DISK_MISSING, machine, "install.disk", "is missing, so there is no disk to install on")
            // From v1.14, a machine that boots from a disk image needs no install section.
            .error_if(install.is_some() || !checker.since(14))
            .fix("add `machine: {install: {disk: /dev/sda}}`, with this machine's disk");
    }
}

fn kernel_args(checker: &Checker, install: &Node) {
    const FIX: &str = "move them to the image's schematic (`image.kernelArgs` in a spec)";
    let Some(arguments) = given(install, "extraKernelArgs") else { return };
    let secure_boot =
        checker.target.secure_boot || installer(checker).is_some_and(|it| text(it).contains("-secureboot"));
    if let Some(switch) = install.get("grubUseUKICmdline").filter(|_| is_true(install, "grubUseUKICmdline")) {
        checker
            .flag(&KERNEL_ARGS_REFUSED, arguments, "cannot be used while `grubUseUKICmdline` is on")
            .against(switch, "it is on here")
            .error_if(checker.target.metal)
            .fix(format!("{FIX}; or, on a machine that boots with GRUB, add `grubUseUKICmdline: false`"));
    } else if secure_boot {
        checker.flag(&KERNEL_ARGS_IGNORED, arguments, "have no effect with Secure Boot").fix(FIX);
    } else if checker.since(10) && install.get("grubUseUKICmdline").is_none() {
        checker.flag(&KERNEL_ARGS_IGNORED, arguments, "have no effect on a new installation with UEFI").fix(FIX);
    }
}

fn extensions(checker: &Checker, install: &Node) {
    let Some(extensions) = given(install, "extensions") else { return };
    if checker.since(10) {
        checker.flag(&EXTENSIONS_IGNORED, extensions, "have no effect from Talos v1.10")
    } else {
        checker.flag(&DEPRECATED, extensions, "is deprecated, and has no effect from Talos v1.10")
    }
    .fix("move them to the image's schematic (`image.extensions` in a spec)");
}
