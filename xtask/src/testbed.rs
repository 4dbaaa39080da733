//! `cargo xtask testbed` and `bench`: they build ichor and the testbed, and hand over to the testbed's programs.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::pods::{self, Support};
use crate::{cargo, tools};

pub(crate) fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let mut command = command()?;
    if arguments.iter().take_while(|argument| *argument != "--").any(|argument| argument == "--pods") {
        match pods::provide()? {
            Support::Installed(folder) => command.env(pods::VARIABLE, folder),
            Support::Lacks(need) => bail!("real pods cannot run here: they need {need}"),
        };
    }
    crate::delegate(command.args(arguments))
}

/// The testbed's program, with ichor and the tools on its `PATH`.
pub(crate) fn command() -> Result<Command> {
    program("ichor-testbed", "dev")
}

/// `cargo xtask bench`.
pub(crate) fn bench(arguments: &[OsString]) -> Result<ExitCode> {
    crate::delegate(program("ichor-bench", "release")?.args(arguments))
}

fn program(name: &str, profile: &str) -> Result<Command> {
    let folder = build(&["ichor-cli", "ichor-testbed"], profile)?;
    let mut command = Command::new(folder.join(name));
    command.env("PATH", tools::provide(&[folder])?);
    Ok(command)
}

/// Returns the folder that holds the programs.
pub(crate) fn build(packages: &[&str], profile: &str) -> Result<PathBuf> {
    let output = cargo()
        .args(["build", "--locked", "--message-format", "json-render-diagnostics", "--profile", profile])
        .args(packages.iter().flat_map(|package| ["--package", package]))
        .stderr(Stdio::inherit())
        .output()
        .context("starting cargo")?;
    ensure!(output.status.success(), "the build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let program = messages.flatten().find_map(|message| message["executable"].as_str().map(PathBuf::from));
    program.and_then(|program| program.parent().map(PathBuf::from)).context("cargo built no program")
}
