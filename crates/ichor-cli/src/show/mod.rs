//! Turning results into text for people and JSON for programs.

pub(crate) mod addons;
pub(crate) mod chain;
pub(crate) mod findings;
pub(crate) mod machines;
pub(crate) mod markdown;
pub(crate) mod plan;
pub(crate) mod progress;

use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::ProgressBar;

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const GREEN: Style = AnsiColor::Green.on_default();
pub(crate) const RED: Style = AnsiColor::Red.on_default();
pub(crate) const YELLOW: Style = AnsiColor::Yellow.on_default();

/// Shows `message` on a terminal for as long as `work` takes.
pub(crate) fn spinner<T>(message: &'static str, work: impl FnOnce() -> T) -> T {
    let bar = ProgressBar::new_spinner().with_message(message);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    let result = work();
    bar.finish_and_clear();
    result
}

/// Columns, each as wide as its widest cell. On a terminal that is too narrow for them, a block for each row.
pub(crate) fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = std::iter::once(header.map(str::to_owned)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let room = terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| usize::from(width.0));
    if room.is_some_and(|room| widths.iter().sum::<usize>() + 2 * (N - 1) > room) {
        let width = header.iter().map(|title| title.len()).max().unwrap_or(0);
        let block = |row: &[String; N]| -> String {
            let cells = header.iter().zip(row).filter(|(_, cell)| !cell.is_empty());
            cells.map(|(title, cell)| format!("{title:width$}  {}\n", printable(cell))).collect()
        };
        return rows[1..].iter().map(block).collect::<Vec<_>>().join("\n");
    }
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        printable(cells.trim_end()) + "\n"
    };
    rows.iter().map(line).collect()
}

/// `1 step`, `2 steps`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Text that quotes a machine, a file or another program, without secrets and without control characters.
pub(crate) fn printable(text: &str) -> String {
    without_controls(&ichor_secrecy::scrub(text))
}

/// Machines name their own disks and links, and must not be able to control the terminal through those names.
pub(crate) fn without_controls(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}
