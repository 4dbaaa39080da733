//! Adding a context to the user's own kubeconfig or talosconfig: which files, and keeping other writers out.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ichor_engine::{Destination, Overwrite, Readers, StagedFile, cannot_write};
use ichor_yaml::{Diagnostic, Indent, Map, Node, Source};

use super::{Client, entries};
use crate::rules::CANNOT_MERGE;

const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

/// Returns the file that has the context, and the context's name.
pub(crate) fn into_file(client: Client, ours: &Node, given: Option<&Path>) -> Result<(PathBuf, String), Diagnostic> {
    let paths = match given {
        Some(given) => vec![file_at(given)?.ok_or_else(|| {
            CANNOT_MERGE.finding(format!("{} is not a file", given.display())).help("leave out `--merge`, or `-o`")
        })?],
        None => usual_files(client)?,
    };
    // Which files have to change is known only once they are read, and a file that need not change may be read-only.
    let mut locks: Vec<FileLock> = Vec::new();
    loop {
        let before = paths.iter().map(|path| read(client, path)).collect::<Result<Vec<Node>, _>>()?;
        let mut after = before.clone();
        let (holder, context) = match client {
            Client::Kubernetes => entries::merge_kubeconfig(&mut after, ours),
            Client::Talos(_) => (0, entries::merge_talosconfig(&mut after[0], ours)),
        };
        let changed: Vec<usize> = (0..paths.len()).filter(|index| before[*index] != after[*index]).collect();
        if changed.iter().any(|index| locks.iter().all(|lock| lock.file != paths[*index])) {
            // Locks are taken in one order, so that two runs cannot wait for each other.
            let mut wanted: Vec<&PathBuf> = changed.iter().map(|index| &paths[*index]).collect();
            wanted.sort();
            locks.clear();
            for path in wanted {
                locks.push(FileLock::take(path)?);
            }
            continue;
        }
        let mut staged = Vec::new();
        for index in changed {
            let text = ichor_yaml::emit([&after[index]], Indent::Two);
            staged.push(StagedFile::new(&paths[index], &text, Readers::Owner, Overwrite::Durably)?);
        }
        staged.into_iter().try_for_each(StagedFile::commit)?;
        return Ok((paths[holder].clone(), context));
    }
}

/// The file's canonical path, so that a link into a dotfiles folder stays a link. `None` for a pipe or a device.
fn file_at(path: &Path) -> Result<Option<PathBuf>, Diagnostic> {
    match Destination::of(path)? {
        Destination::File(file) => Ok(Some(file.canonicalize().unwrap_or(file))),
        Destination::Stdout | Destination::Stream(_) => Ok(None),
    }
}

/// The files that kubectl or talosctl reads, in order, except those that `ichor env` set. There is at least one.
fn usual_files(client: Client) -> Result<Vec<PathBuf>, Diagnostic> {
    let variable = std::env::var_os(client.variable()).unwrap_or_default();
    let (listed, folder) = match client {
        Client::Kubernetes => (std::env::split_paths(&variable).collect(), ".kube"),
        Client::Talos(_) => (vec![PathBuf::from(variable)], ".talos"),
    };
    let mut files = Vec::new();
    for path in listed.iter().filter(|path| !path.as_os_str().is_empty() && path.iter().all(|part| part != ".ichor")) {
        files.extend(file_at(path)?.filter(|file| !files.contains(file)));
    }
    if files.is_empty()
        && let Some(home) = std::env::home_dir()
    {
        files.extend(file_at(&home.join(folder).join("config"))?);
    }
    // As kubectl does, a new entry goes into the first file that exists, or else into the first.
    if files.iter().any(|file| file.exists()) {
        files.retain(|file| file.exists());
    }
    if files.is_empty() {
        let finding = CANNOT_MERGE.finding(format!("this user has no default {}", client.file_name()));
        return Err(finding.help("pass the file to merge into with `-o FILE`"));
    }
    Ok(files)
}

/// An empty map for a file that is empty or missing.
fn read(client: Client, path: &Path) -> Result<Node, Diagnostic> {
    let mut documents = if path.exists() { ichor_yaml::parse(&Source::read_sensitive(path)?)? } else { Vec::new() };
    documents.retain(|document| !document.is_null());
    let is_fit = match client {
        Client::Kubernetes => entries::is_kubeconfig,
        Client::Talos(_) => entries::is_talosconfig,
    };
    match &documents[..] {
        [] => Ok(Map::new().into()),
        // Adding to a file that sops has encrypted would make it unreadable.
        [only] if is_fit(only) && !ichor_sops::is_encrypted(&documents) => Ok(only.clone()),
        _ => Err(CANNOT_MERGE
            .finding(format!("{} is not a plain {}, and nothing was changed", path.display(), client.file_name()))
            .help("pass another file with `-o FILE`")),
    }
}

/// `FILE.lock`, which is also how kubectl keeps other writers out.
struct FileLock {
    file: PathBuf,
    lock: PathBuf,
}

impl FileLock {
    fn take(file: &Path) -> Result<Self, Diagnostic> {
        if let Some(folder) = file.parent() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)
                .map_err(|error| cannot_write(folder, &error))?;
        }
        let mut name = file.as_os_str().to_owned();
        name.push(".lock");
        let (lock, started) = (PathBuf::from(name), Instant::now());
        loop {
            match File::create_new(&lock) {
                Ok(_) => return Ok(Self { file: file.to_owned(), lock }),
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(cannot_write(file, &error)),
                Err(_) if started.elapsed() > LOCK_TIMEOUT => {
                    let finding = CANNOT_MERGE.finding(format!("another program has locked {}", file.display()));
                    return Err(finding.help(format!("if no kubectl or ichor is running, delete {}", lock.display())));
                }
                Err(_) => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.lock);
    }
}
