//! `completions` and `man`.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use ichor_engine::cannot_write;

use crate::args::Args;
use crate::printer::Printer;
use crate::{Exit, Failure};

pub(super) fn completions(shell: Shell, printer: &Printer) -> Exit {
    // The script is buffered, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "ichor", &mut script);
    printer.file(String::from_utf8_lossy(&script));
    Exit::Success
}

pub(super) fn pages(folder: &Path, printer: &Printer) -> Result<Exit, Failure> {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Args::command(), folder));
    written.map_err(|error| cannot_write(folder, &error))?;
    printer.note(format_args!("Wrote the manual pages to {}", folder.display()));
    Ok(Exit::Success)
}
