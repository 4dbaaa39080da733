//! `cargo xtask test`: everything that CI checks.

use anyhow::Result;

use crate::pods::{self, Support};
use crate::{cargo, libvirt, tools};

pub(crate) fn run() -> Result<()> {
    let path = tools::provide(&[])?;
    let mut folders = Vec::new();
    folders.extend(libvirt::provide()?.map(|folder| ("ICHOR_GUEST_KERNEL", folder)));
    match pods::provide()? {
        Support::Installed(folder) => folders.push((pods::VARIABLE, folder)),
        Support::Lacks(need) => eprintln!("xtask: the tests with real pods are skipped: they need {need}"),
    }
    for arguments in [
        "fmt --all --check",
        "clippy --workspace --all-targets --locked -- --deny warnings",
        "test --workspace --locked --no-fail-fast",
    ] {
        eprintln!("xtask: cargo {arguments}");
        crate::run(
            cargo().args(arguments.split(' ')).envs(folders.clone()).env("PATH", &path).env("ICHOR_TEST_STRICT", "1"),
        )?;
    }
    Ok(())
}
