//! The files that go next to the spec, held in memory until they are written.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use crate::model::unused;

#[derive(PartialEq, Eq)]
pub(crate) struct File {
    pub(crate) bytes: Vec<u8>,
    /// The file has unencrypted secrets, so only its owner may read it, and git must ignore it.
    pub(crate) is_private: bool,
}

/// By their paths from the spec.
#[derive(Default)]
pub(crate) struct Files(pub(crate) BTreeMap<String, File>);

impl Files {
    /// Returns the path that the file got: `path`, or one like it if another file has that.
    pub(crate) fn add(&mut self, path: &str, bytes: impl Into<Vec<u8>>, is_private: bool) -> String {
        let file = File { bytes: bytes.into(), is_private };
        let (stem, ending) = split_ending(path);
        let is_taken = |stem: &str| {
            let path = format!("{stem}{ending}");
            path == crate::write::SPEC || self.0.get(&path).is_some_and(|other| *other != file)
        };
        let path = unused(stem, "-", is_taken) + ending;
        self.0.insert(path.clone(), file);
        path
    }
}

/// `a/b.sops.yaml` is `a/b` and `.sops.yaml`.
pub(crate) fn split_ending(path: &str) -> (&str, &str) {
    let endings = [".sops.yaml", ".sops.yml", ".yaml", ".yml", ".json"];
    let stem = endings.iter().find_map(|ending| path.strip_suffix(ending)).unwrap_or(path);
    path.split_at(stem.len())
}

/// The path from the spec for a file of the project in `dir`: the same one, unless that would lead outside.
pub(crate) fn place(path: &Path, dir: &Path) -> String {
    let outside = || path.file_name().map_or(path, Path::new);
    let relative = if path.starts_with(dir) && (path.is_relative() || dir.is_absolute()) {
        path.strip_prefix(dir).unwrap_or(path)
    } else {
        outside()
    };
    let mut parts = Vec::new();
    for part in relative.components() {
        match part {
            // In a spec, text with a colon or a line break is a patch, and `${{` a variable.
            Component::Normal(name) => parts.push(name.to_string_lossy().replace([':', '\n', '$'], "-")),
            Component::ParentDir => drop(parts.pop()),
            _ => {}
        }
    }
    parts.join("/")
}
