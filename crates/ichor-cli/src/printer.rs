//! All output. Data goes to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use ichor_engine::StateFolder;
use ichor_log::Log;
use ichor_yaml::Diagnostic;
use serde_json::Value;

use crate::Exit;
use crate::args::{Args, Command};
use crate::show::findings;
use crate::show::plan::Secrets;

pub(crate) struct Printer {
    json: bool,
    is_quiet: bool,
    is_verbose: bool,
    secrets: Secrets,
    log: Log,
}

impl Printer {
    pub(crate) fn new(args: &Args) -> Self {
        let filter = crate::log::filter(args);
        let is_verbose = filter.is_verbose();
        let secrets = match &args.command {
            Command::Plan { goal, .. } | Command::Up { goal, .. } if goal.show_secrets => Secrets::Shown,
            _ => Secrets::Hidden,
        };
        Self { json: args.json, is_quiet: args.quiet, is_verbose, secrets, log: crate::log::start(args, filter) }
    }

    /// Whether diffs show secrets. Findings and the log never do.
    pub(crate) fn secrets(&self) -> Secrets {
        self.secrets
    }

    /// Progress bars would overwrite the log's lines.
    pub(crate) fn wants_bars(&self) -> bool {
        !self.is_quiet && !self.is_verbose
    }

    /// Gives the run a log file. If that fails the run continues, since it may be the one that ends an outage.
    pub(crate) fn open_log(&self, state: &StateFolder, command: &str) {
        let folder = state.path("logs");
        let opened = state
            .create()
            .and_then(|()| ichor_engine::create_private_folder(&folder))
            .and_then(|()| self.log.open_file(&folder, command).map_err(|it| ichor_engine::cannot_write(&folder, &it)));
        if let Err(finding) = opened {
            tracing::warn!("this run will not be logged: {}", finding.message());
        }
    }

    /// Keeps the log file, because the run is changing something.
    pub(crate) fn keep_log(&self) {
        self.log.keep_file();
    }

    /// Ends the log, and prints its path after a failure.
    pub(crate) fn finish(&self, exit: Exit) {
        tracing::info!(target: "ichor", printed = true, "exit status {}", exit as u8);
        if matches!(exit, Exit::Failure)
            && let Some(path) = self.log.keep_file()
        {
            self.alert(format_args!("The log of this run is in {}", path.display()));
        }
        self.log.close();
    }

    pub(crate) fn wants_json(&self) -> bool {
        self.json
    }

    /// Text for people, which `--json` replaces.
    pub(crate) fn text(&self, text: impl Display) {
        if !self.json {
            write_data(&mut anstream::stdout(), text);
        }
    }

    /// A line of a report that `--quiet` leaves out.
    pub(crate) fn summary(&self, line: impl Display) {
        if !self.is_quiet {
            self.text(format_args!("{line}\n"));
        }
    }

    /// A file's contents, byte for byte.
    pub(crate) fn file(&self, contents: impl Display) {
        write_data(&mut io::stdout(), contents);
    }

    /// A report as JSON, with no secret in any message.
    pub(crate) fn json(&self, mut report: Value) {
        scrub_json(&mut report);
        self.file(format_args!("{report:#}\n"));
    }

    /// Progress and advice, which `--quiet` leaves out.
    pub(crate) fn note(&self, text: impl Display) {
        if !self.is_quiet {
            self.alert(text);
        }
    }

    /// What the user must see even with `--quiet`.
    pub(crate) fn alert(&self, text: impl Display) {
        let _ = writeln!(anstream::stderr(), "{text}");
    }

    /// Shows findings now. With `--json` they are left for [`Printer::conclude`].
    pub(crate) fn findings(&self, found: &[Diagnostic]) {
        if self.json {
            return;
        }
        for finding in findings::distinct(found) {
            log_finding(finding);
            if finding.is_error() || !self.is_quiet {
                self.alert(format_args!("{}\n", findings::text(finding)));
            }
        }
    }

    /// Ends a command that reports: with `--json`, prints `report` with the findings added.
    pub(crate) fn conclude(&self, mut report: Value, found: &[Diagnostic]) {
        self.findings(found);
        if self.json {
            findings::distinct(found).for_each(log_finding);
            report["findings"] = findings::distinct(found).map(findings::json).collect();
            if found.iter().any(Diagnostic::is_error)
                && let Some(path) = self.log.keep_file()
            {
                report["log"] = path.display().to_string().into();
            }
            self.json(report);
        }
    }

    /// The answer to a yes/no question, or `None` if there is no terminal.
    pub(crate) fn ask(&self, question: &str) -> Option<bool> {
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return None;
        }
        let _ = write!(anstream::stderr(), "{question} [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).ok()?;
        Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }
}

fn log_finding(finding: &Diagnostic) {
    let place = finding.span().map(|span| format!("{span}: ")).unwrap_or_default();
    let help = finding.help_text().map(|help| format!("\nhelp: {help}")).unwrap_or_default();
    tracing::info!(target: "ichor", printed = true, "{place}{}[{}]: \
        {}{help}", finding.severity(), finding.code(), findings::message(finding));
}

fn scrub_json(value: &mut Value) {
    // Scripts need the exact paths, and a diff is already redacted or was asked to show its secrets.
    const VERBATIM: [&str; 5] = ["file", "files", "log", "old", "new"];
    match value {
        Value::String(text) => *text = ichor_secrecy::scrub(text),
        Value::Array(items) => items.iter_mut().for_each(scrub_json),
        Value::Object(entries) => {
            for (key, value) in entries {
                if !VERBATIM.contains(&key.as_str()) {
                    scrub_json(value);
                }
            }
        }
        _ => {}
    }
}

/// A closed pipe is not a failure. A full disk is, since the data would be truncated unnoticed.
fn write_data(to: &mut dyn Write, data: impl Display) {
    if let Err(error) = to.write_all(data.to_string().as_bytes()).and_then(|()| to.flush())
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        let failure = ichor_engine::cannot_write(std::path::Path::new("the output"), &error);
        let _ = writeln!(io::stderr(), "error: {}", failure.message());
        std::process::exit(1);
    }
}
