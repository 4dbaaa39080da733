//! Debian's package manager, which only root can use.

use std::env;
use std::path::Path;
use std::process::Command;

pub(crate) fn is_root_on_amd64() -> bool {
    let is_root = Command::new("id").arg("-u").output().is_ok_and(|output| output.stdout == b"0\n");
    is_root && env::consts::ARCH == "x86_64" && Path::new("/etc/debian_version").exists()
}

pub(crate) fn apt() -> Command {
    let mut command = Command::new("apt-get");
    command.arg("-qq").env("DEBIAN_FRONTEND", "noninteractive").stdout(std::io::stderr());
    command
}
