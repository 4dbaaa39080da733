//! Reads the files, folders and standard input that `doctor` is given.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use ichor_doctor::files::File;
use ichor_yaml::{Diagnostic, Findings, Source, limits};

use crate::Failure;
use crate::rules::BAD_ARGUMENT;

/// Markdown is read only if it is named, because the examples in a project's docs are not its configs.
const ENDINGS: [&str; 8] = ["yaml", "yml", "json", "sh", "bash", "conf", "txt", "log"];

/// The files, and why some in a folder could not be read. A file that was named explicitly must be readable.
pub(super) fn read(paths: &[PathBuf]) -> Result<(Vec<File>, Findings), Failure> {
    let (mut files, mut unread, mut failed) = (Vec::new(), Findings::new(), Findings::new());
    let mut seen = HashSet::new();
    for path in paths {
        let mut pending = vec![(path.clone(), true)];
        while let Some((path, named)) = pending.pop() {
            // This also ends a loop of links.
            if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
                continue;
            }
            let outcome = match named && path.as_os_str() == "-" {
                true => standard_input().map(|source| files.push(File::new(source, true))),
                false if path.is_dir() => {
                    entries(&path).map(|all| pending.extend(all.into_iter().map(|it| (it, false))))
                }
                false => Source::read(&path).map(|source| files.push(File::new(source, named))),
            };
            // Most text files and logs in a folder are about something else, so an unreadable one is not worth a warning.
            if !named && path.extension().is_some_and(|it| it == "txt" || it == "log" || it == "conf") {
                continue;
            }
            if named { &mut failed } else { &mut unread }.extend(outcome.err());
        }
    }
    if failed.is_empty() { Ok((files, unread)) } else { Err(Failure(failed)) }
}

fn standard_input() -> Result<std::sync::Arc<Source>, Diagnostic> {
    let mut bytes = Vec::new();
    std::io::stdin().take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| {
        BAD_ARGUMENT.finding(format!("cannot read standard input: {error}")).help("pass a file instead")
    })?;
    Source::decode("<stdin>", &bytes)
}

/// The entries of a folder that are worth opening, in reverse order of their names.
fn entries(folder: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    let listing = folder.read_dir().map_err(|error| {
        BAD_ARGUMENT.finding(format!("cannot list {}: {error}", folder.display())).help("pass its files instead")
    })?;
    let is_wanted = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let has_ending = path.extension().is_some_and(|own| ENDINGS.iter().any(|it| own.eq_ignore_ascii_case(it)));
        !name.starts_with('.') && name != "node_modules" && (path.is_dir() || (has_ending && path.is_file()))
    };
    let mut paths: Vec<PathBuf> = listing.flatten().map(|entry| entry.path()).filter(is_wanted).collect();
    paths.sort_by(|a, b| b.cmp(a));
    Ok(paths.into_iter().map(|path| path.strip_prefix(".").map_or(path.clone(), Path::to_owned)).collect())
}
