//! `cargo xtask test`: everything that CI checks, or the part that is quick.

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
    match tools::s3_server()? {
        Some(program) => folders.push(("ICHOR_S3_SERVER", program)),
        None => eprintln!("xtask: the tests with an S3 server are skipped: they need micromamba, mamba or conda"),
    }
    // Most tests spend their time waiting for a cluster.
    let threads = std::thread::available_parallelism().map_or(2, |cores| 2 * cores.get()).to_string();
    let threads = std::env::var("RUST_TEST_THREADS").unwrap_or(threads);
    for arguments in [
        "fmt --all --check",
        "clippy --workspace --all-targets --locked -- --deny warnings",
        "test --workspace --locked --no-fail-fast",
    ] {
        eprintln!("xtask: cargo {arguments}");
        let mut command = cargo();
        command.args(arguments.split(' ')).envs(folders.clone()).env("PATH", &path);
        crate::run(command.env("ICHOR_TEST_STRICT", "1").env("RUST_TEST_THREADS", &threads))?;
    }
    Ok(())
}

/// The tests that start no cluster, with a sample of the simulator's histories.
pub(crate) fn quick() -> Result<()> {
    let path = tools::provide(&[])?;
    crate::run(cargo().args(["fmt", "--all", "--check"]))?;
    let mut tests = cargo();
    tests.args("test --workspace --locked --no-fail-fast -- --skip every_guard_keeps_a_promise".split(' '));
    tests.env("PATH", path).env("ICHOR_TEST_QUICK", "1").env("ICHOR_SEED", "0..200").env_remove("ICHOR_TEST_STRICT");
    crate::run(&mut tests)
}
