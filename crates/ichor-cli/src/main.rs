//! The `ichor` command: arguments, prompts, progress and printing.

mod args;
mod commands;
mod credentials;
mod live;
mod local_access;
mod log;
mod output;
mod printer;
mod project;
mod providers;
mod rotation_file;
mod rules;
mod run;
mod shared_secrets;
mod show;
mod source_command;
mod viewer;

use std::process::ExitCode;

use clap::Parser;
use ichor_yaml::{Diagnostic, Findings};

use args::Args;
use printer::Printer;

/// Configs are trees of small strings, and the C library's allocator takes an eighth of a large `plan`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What is wrong, when a command cannot go on.
pub(crate) struct Failure(pub(crate) Findings);

impl From<Diagnostic> for Failure {
    fn from(finding: Diagnostic) -> Self {
        Self(vec![finding])
    }
}

/// The exit status of a command. clap reports usage errors itself, with status 2.
#[derive(Clone, Copy)]
pub(crate) enum Exit {
    Success = 0,
    Failure = 1,
    ChangesPending = 3,
}

impl Exit {
    pub(crate) fn judging(findings: &[Diagnostic]) -> Self {
        if findings.iter().any(Diagnostic::is_error) { Self::Failure } else { Self::Success }
    }
}

fn main() -> ExitCode {
    let args = Args::try_parse().unwrap_or_else(|error| args::with_hint(error).exit());
    let printer = Printer::new(&args);
    let exit = commands::run(args, &printer).unwrap_or_else(|Failure(findings)| {
        printer.conclude(serde_json::json!({}), &findings);
        Exit::Failure
    });
    printer.finish(exit);
    ExitCode::from(exit as u8)
}
