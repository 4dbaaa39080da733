//! `cargo xtask soak`: many rounds of the test that changes a cluster at random, through kills and faults.

use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use crate::{cargo, tools};

pub(crate) fn run(arguments: &[&str]) -> Result<ExitCode> {
    let (mut light, mut full, mut seed) = (200, 10, SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
    for pair in arguments.chunks(2) {
        let (setting, value) = match pair {
            ["--light", value] => (&mut light, value),
            ["--full", value] => (&mut full, value),
            ["--seed", value] => (&mut seed, value),
            _ => bail!("usage: cargo xtask soak [--light ROUNDS] [--full ROUNDS] [--seed N]"),
        };
        *setting = value.parse().with_context(|| format!("{} takes a number", pair[0]))?;
    }
    let path = tools::provide(&[])?;
    for (mode, rounds) in [("light", light), ("full", full)].into_iter().filter(|(_, rounds)| *rounds > 0) {
        eprintln!("xtask: {rounds} rounds in {mode} mode, with --seed {seed}");
        let mut test = cargo();
        test.args("test --locked --workspace --test cli upkeep::soak -- --nocapture --test-threads 1".split(' '));
        test.env("PATH", &path).env("ICHOR_TEST_STRICT", "1").env("ICHOR_SOAK", format!("{mode} {rounds} {seed}"));
        crate::run(&mut test)?;
    }
    Ok(ExitCode::SUCCESS)
}
