//! Finding and opening the old project's files.

use std::path::{Path, PathBuf};

use ichor_sops::rules::{NO_KEY, PROGRAM};
use ichor_yaml::{Diagnostic, Node, Source};

use crate::files::place;
use crate::rules::SOURCE;
use crate::work::Work;
use crate::write::PRIVATE;

/// How far below the given folder a project's main file is looked for.
const DEEPEST_SEARCH: usize = 4;

/// A file that may be encrypted.
pub(crate) struct Opened {
    pub(crate) source: std::sync::Arc<Source>,
    pub(crate) documents: Vec<Node>,
    pub(crate) is_encrypted: bool,
    /// Why the documents still hold ciphertext.
    pub(crate) locked: Option<Diagnostic>,
}

impl Work<'_> {
    /// The project's main file: the source itself, or the nearest one of these names under it.
    pub(crate) fn locate(&mut self, names: &[&str]) -> Result<PathBuf, Diagnostic> {
        let source = &self.request.source;
        let mut folders = vec![source.clone()];
        let mut found = if source.is_dir() { Vec::new() } else { folders.clone() };
        for _ in 0..DEEPEST_SEARCH {
            if !found.is_empty() {
                break;
            }
            let first = |folder: &PathBuf| names.iter().map(|name| folder.join(name)).find(|path| path.is_file());
            found = folders.iter().filter_map(first).collect();
            folders = folders.iter().flat_map(|folder| entries(folder)).filter(|path| path.is_dir()).collect();
        }
        let [path] = found.as_slice() else {
            let all = found.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
            let what = if found.is_empty() { format!("no {}", names[0]) } else { format!("several projects: {all}") };
            return Err(SOURCE.finding(format!("{} has {what}", source.display())).help("name the file itself"));
        };
        let path = tidy(path);
        self.dir = path.parent().map(Path::to_owned).unwrap_or_default();
        Ok(path)
    }

    pub(crate) fn open(&self, path: &Path) -> Result<Opened, Diagnostic> {
        self.open_source(Source::read(&tidy(path))?)
    }

    pub(crate) fn open_source(&self, source: std::sync::Arc<Source>) -> Result<Opened, Diagnostic> {
        let mut documents = ichor_yaml::parse(&source)?;
        let is_encrypted = ichor_sops::is_encrypted(&documents);
        let mut locked = None;
        if is_encrypted {
            match ichor_sops::open(&source, self.env.keys()) {
                Ok(clear) => documents = clear,
                Err(error) if error.is(&NO_KEY) || error.is(&PROGRAM) => locked = Some(error),
                Err(error) => return Err(error),
            }
        }
        documents.retain(|document| !document.is_null());
        documents
            .iter_mut()
            .filter_map(Node::as_map_mut)
            .for_each(|map| map.retain(|key, _| !is_encrypted || key != "sops"));
        Ok(Opened { source, documents, is_encrypted, locked })
    }

    /// Copies a file as it is, and returns its path from the spec.
    pub(crate) fn copy(&mut self, path: &Path, is_private: bool) -> Result<String, Diagnostic> {
        let bytes = std::fs::read(path).map_err(|error| {
            SOURCE.finding(format!("cannot read {}: {error}", path.display())).help("correct the path")
        })?;
        Ok(self.add_file(&place(&tidy(path), &self.dir), bytes, is_private))
    }

    /// Adds a file, and returns its path from the spec.
    ///
    /// A `.gitignore` that exists is never changed, so beside one, private files go into a folder that ignores itself.
    pub(crate) fn add_file(&mut self, path: &str, bytes: Vec<u8>, is_private: bool) -> String {
        let output = &self.request.output;
        let is_there = || std::fs::read(output.join(path)).is_ok_and(|there| there == bytes);
        if !is_private || !output.join(".gitignore").exists() || is_there() {
            return self.files.add(path, bytes, is_private);
        }
        self.files.add(&format!("{PRIVATE}.gitignore"), "*\n", false);
        self.files.add(&format!("{PRIVATE}{path}"), bytes, true)
    }
}

/// What a folder holds, by name, without hidden entries.
pub(crate) fn entries(folder: &Path) -> Vec<PathBuf> {
    let listed = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> =
        listed.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).map(|it| it.path()).collect();
    paths.sort();
    paths
}

/// A path without its `.` parts, which keeps findings short.
pub(crate) fn tidy(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != std::path::Component::CurDir).collect()
}
