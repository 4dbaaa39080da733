//! The files that a spec names, each read once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ichor_yaml::{Diagnostic, Node, closest};

use super::PatchOrigin;
use crate::rules::{FILE_EMPTY, INVALID_VALUE};
use crate::variables::{Scope, uses_variables};

/// The documents of one file.
pub struct File {
    pub documents: Vec<Node>,
    pub(super) uses_variables: bool,
    pub(super) origin: PatchOrigin,
}

impl File {
    pub(super) fn new(mut documents: Vec<Node>, origin: PatchOrigin) -> Rc<Self> {
        documents.retain(|document| !document.is_null());
        Rc::new(Self { uses_variables: documents.iter().any(uses_variables), documents, origin })
    }
}

pub struct Files<'a> {
    dir: &'a Path,
    /// The folder of each file that the spec extends, by the file's name in findings.
    bases: HashMap<String, &'a Path>,
    read: RefCell<HashMap<PathBuf, Result<Rc<File>, Diagnostic>>>,
    listed: RefCell<HashMap<PathBuf, Rc<[PathBuf]>>>,
}

impl<'a> Files<'a> {
    pub(super) fn new(dir: &'a Path, bases: &'a [PathBuf]) -> Self {
        let bases = bases.iter().filter_map(|base| Some((base.display().to_string(), base.parent()?))).collect();
        Self { dir, bases, read: RefCell::default(), listed: RefCell::default() }
    }

    /// The folder that a path is relative to: that of the spec, or of the base, in which it is written.
    pub(super) fn folder_of(&self, written: &Node) -> &'a Path {
        written.span.as_ref().and_then(|span| self.bases.get(span.source().name())).copied().unwrap_or(self.dir)
    }

    /// The file at the path in `name`.
    pub(super) fn file(&self, name: &Node, scope: &Scope<'_>) -> Option<Rc<File>> {
        self.read_settings(&self.path(name, scope)?, name, scope)
    }

    /// Like [`Files::file`], but a folder gives its YAML and JSON files in name order.
    pub fn file_or_folder(&self, name: &Node, scope: &Scope<'_>) -> Vec<Option<Rc<File>>> {
        let Some(paths) = self.paths(name, scope) else { return vec![None] };
        paths.iter().map(|path| self.read_settings(path, name, scope)).collect()
    }

    /// The item itself, or the documents of the file or folder that it names, with their variables filled in.
    pub fn documents(&self, item: &Node, scope: &Scope<'_>) -> Vec<Node> {
        if item.as_str().is_none() {
            return vec![item.clone()];
        }
        let read = self.file_or_folder(item, scope);
        read.iter().flatten().flat_map(|file| &file.documents).filter_map(|it| scope.expand(it)).collect()
    }

    /// Like [`Files::file_or_folder`], but a file may be empty: an object that leaves a manifest is not deleted.
    pub(super) fn manifests(&self, name: &Node, scope: &Scope<'_>) -> Vec<Option<Rc<File>>> {
        let Some(paths) = self.paths(name, scope) else { return vec![None] };
        paths.iter().map(|path| self.read(path, name, scope)).collect()
    }

    fn paths(&self, name: &Node, scope: &Scope<'_>) -> Option<Rc<[PathBuf]>> {
        let path = self.path(name, scope)?;
        Some(Rc::clone(self.listed.borrow_mut().entry(path).or_insert_with_key(|path| list(path).into())))
    }

    /// A secret value that is not a file's path may be a misplaced secret, so the finding must not show it.
    pub fn path(&self, name: &Node, scope: &Scope<'_>) -> Option<PathBuf> {
        let path = name.as_str().filter(|path| !path.is_empty()).map(|path| self.folder_of(name).join(path));
        let path = path.filter(|path| !name.secret || path.exists());
        if path.is_none() {
            let finding = INVALID_VALUE.finding(format!("`{}` is not the path of a file", name.shown()));
            scope.refuse(finding.at(name, "").help("write a path that is relative to the spec"));
        }
        path
    }

    /// Reads a file that must not be empty, since an empty one would undo everything that it used to set.
    fn read_settings(&self, path: &Path, name: &Node, scope: &Scope<'_>) -> Option<Rc<File>> {
        let file = self.read(path, name, scope)?;
        if file.documents.is_empty() && !scope.env.is_replaced(path) && !has_comment(path) {
            let finding = FILE_EMPTY.finding(format!("{} is empty", path.display())).at(name, "named here");
            scope.refuse(finding.help("restore its contents; if it is meant to be empty, write a `#` comment in it"));
            return None;
        }
        Some(file)
    }

    fn read(&self, path: &Path, name: &Node, scope: &Scope<'_>) -> Option<Rc<File>> {
        let mut read = self.read.borrow_mut();
        let file = read.entry(path.to_owned()).or_insert_with(|| {
            let origin = PatchOrigin::File(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
            scope.env.read(path).map(|documents| File::new(documents, origin))
        });
        let refuse = |finding: Diagnostic| match advice(name.spelling(), path) {
            Some(fix) => scope.refuse(finding.at(name, "named here").help(fix)),
            None => scope.refuse(finding.at(name, "named here")),
        };
        file.clone().map_err(refuse).ok()
    }
}

/// For a file with no documents. A pipe has been read to its end already, and opening it again would block.
fn has_comment(path: &Path) -> bool {
    path.is_file() && std::fs::read(path).is_ok_and(|bytes| bytes.contains(&b'#'))
}

/// Help for a path that does not exist, if the likely cause can be recognised.
fn advice(written: &str, path: &Path) -> Option<String> {
    if path.symlink_metadata().is_ok() {
        return None;
    }
    let habits = [
        (written.starts_with('@'), "write the path without `@`"),
        (written.starts_with('~'), "write a path relative to the spec, or start it with `${{ env.HOME }}`"),
        (
            written.contains('*'),
            "wildcards are not supported; name a folder of patches to apply all its files, in name order",
        ),
        (written.contains('\\'), "write `/` between the parts of a path"),
    ];
    habits.into_iter().find(|(holds, _)| *holds).map(|(_, fix)| fix.to_owned()).or_else(|| {
        let beside = Path::new(".").join(path.parent()?).read_dir().ok()?;
        let mut names: Vec<String> = beside.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        names.sort();
        let near = closest(path.file_name()?.to_str()?, names.iter().map(String::as_str))?;
        Some(format!("create the file, or correct the path: did you mean `{}`?", near.escape_debug()))
    })
}

/// If the path is not a readable folder, it is treated as a file, and reading it reports any error.
fn list(path: &Path) -> Vec<PathBuf> {
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let Ok::<Vec<PathBuf>, _>(mut paths) = entries else { return vec![path.to_owned()] };
    paths.retain(|path| {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_data =
            |ending: &std::ffi::OsStr| ["yaml", "yml", "json"].iter().any(|it| ending.eq_ignore_ascii_case(it));
        !is_hidden && path.extension().is_some_and(is_data) && !path.is_dir()
    });
    paths.sort();
    paths
}
