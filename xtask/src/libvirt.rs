//! What the libvirt tests need, from Debian. They run only as root on amd64, and nothing is installed otherwise.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::debian::{apt, is_root_on_amd64};
use crate::tools;

const PACKAGES: &str = "libvirt-daemon-system libvirt-clients qemu-system-x86 qemu-utils dnsmasq-base iptables ovmf \
                        libxml2-utils openssh-server openssh-client busybox-static cpio syslinux syslinux-common \
                        isolinux mtools dosfstools xorriso xz-utils zstd swtpm swtpm-tools";
const KERNEL: &str = "linux-image-cloud-amd64";

/// Installs what is missing, and gives the folder in which the guests' kernel is unpacked.
pub(crate) fn provide() -> Result<Option<PathBuf>> {
    if !is_root_on_amd64() {
        return Ok(None);
    }
    let is_installed =
        |package| output("dpkg-query", &["-Wf${Status}", package]).is_some_and(|it| it.ends_with(" installed"));
    let missing: Vec<&str> = PACKAGES.split(' ').filter(|package| !is_installed(package)).collect();
    let kernel = tools::root()?.join("guest-kernel");
    if !missing.is_empty() || !kernel.exists() {
        crate::run(apt().arg("update"))?;
    }
    if !missing.is_empty() {
        eprintln!("xtask: installing {} with apt-get", missing.join(" "));
        crate::run(apt().args(["install", "--yes", "--no-install-recommends"]).args(missing))?;
    }
    if !kernel.exists() {
        unpack_kernel(&kernel)?;
    }
    Ok(Some(kernel))
}

/// Installing it would change what this machine boots.
fn unpack_kernel(folder: &Path) -> Result<()> {
    let needs = output("apt-cache", &["depends", KERNEL]).unwrap_or_default();
    let package = needs.split_whitespace().find(|word| word.starts_with("linux-image-") && *word != KERNEL);
    let package = package.with_context(|| format!("apt has no {KERNEL}"))?;
    let parent = folder.parent().context("a folder for tools")?;
    fs::create_dir_all(parent)?;
    let scratch = tempfile::tempdir_in(parent)?;
    crate::run(apt().args(["download", package]).current_dir(&scratch))?;
    crate::run(Command::new("sh").args(["-c", "dpkg-deb -x *.deb root"]).current_dir(&scratch))?;
    Ok(fs::rename(scratch.path().join("root"), folder)?)
}

fn output(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
