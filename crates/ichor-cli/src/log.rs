//! Starts the log as `-v`, `-q` and `ICHOR_LOG` ask.

use clap::CommandFactory;
use clap::error::ErrorKind;
use ichor_log::{Filter, Log};
use tracing::Level;

use crate::args::{Args, Command};

const VARIABLE: &str = "ICHOR_LOG";

/// What goes to standard error. A flag overrides the variable, and an invalid variable is a usage error.
pub(crate) fn filter(args: &Args) -> Filter {
    let level = match args.verbose {
        0 if args.quiet => return Filter::of(Level::ERROR),
        0 => Level::WARN,
        1 => return Filter::of(Level::DEBUG),
        _ => return Filter::of(Level::TRACE),
    };
    let Some(text) = std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) else { return Filter::of(level) };
    text.to_string_lossy().parse().unwrap_or_else(|fix: String| {
        Args::command().error(ErrorKind::InvalidValue, format!("{VARIABLE} is not a log filter: {fix}")).exit()
    })
}

pub(crate) fn start(args: &Args, filter: Filter) -> Log {
    let changes_cluster = matches!(
        args.command,
        Command::Up { .. }
            | Command::Down(_)
            | Command::Reboot { .. }
            | Command::Backup(_)
            | Command::Drain { .. }
            | Command::Uncordon { .. }
            | Command::Shutdown { .. }
            | Command::Rotate(_)
            | Command::Restore { .. }
    );
    let log = Log::install(filter, changes_cluster);
    let words: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let (system, processor) = (std::env::consts::OS, std::env::consts::ARCH);
    tracing::info!(target: "ichor", "version {} on {system} {processor}: \
        {}", env!("CARGO_PKG_VERSION"), words.join(" "));
    log
}
