//! Writes the project to disk. It writes all files or none, and never overwrites a file.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ichor_yaml::{Diagnostic, Node};

use crate::files::File;
use crate::model::Project;
use crate::rules::{NOT_CARRIED, OUTPUT};
use crate::variables::written;
use crate::work::Work;

pub(crate) const SPEC: &str = "cluster.yaml";
pub(crate) const SCHEMA: &str = "cluster.schema.json";
pub(crate) const SECRETS: &str = "secrets.sops.yaml";
pub(crate) const PRIVATE: &str = "private/";
pub(crate) const SEALED: &str = "imported.sops.yaml";

/// Returns the files that were written, and the file in which a new age key was created, if any.
pub(crate) fn all(
    spec: &str,
    project: &Project,
    work: &mut Work<'_>,
) -> Result<(Vec<PathBuf>, Option<PathBuf>), Diagnostic> {
    let root = &work.request.output;
    let mut files: Vec<(String, File)> = std::mem::take(&mut work.files.0).into_iter().collect();
    let public = |text: String| File { bytes: text.into(), is_private: false };
    let private: Vec<String> =
        files.iter().filter(|(_, it)| it.is_private).map(|(name, _)| format!("/{name}\n")).collect();
    let ignore = root.join(".gitignore");
    if !exists(&ignore) {
        files.insert(0, (".gitignore".into(), public(format!(".ichor/\nrendered/\n{}", private.concat()))));
    } else if private.iter().any(|line| !line[1..].starts_with(PRIVATE)) {
        let finding = NOT_CARRIED
            .finding(format!("{} was left as it is, and some files have unencrypted secrets", ignore.display()));
        work.note(
            finding.help(format!("make sure that it has these lines: {}", private.concat().trim().replace('\n', " "))),
        );
    }
    if !exists(&root.join(SCHEMA)) {
        files.push((SCHEMA.into(), public(format!("{:#}\n", ichor_spec::schema(work.env.providers())))));
    }
    let mut to_encrypt: Vec<(&str, Node)> =
        project.secrets.iter().map(|secrets| (SECRETS, secrets.to_yaml())).collect();
    to_encrypt.extend((!work.sealed.is_empty()).then(|| (SEALED, written(&work.sealed.clone().into()))));

    // A file that is there already with the same bytes is the source's own, and serves both tools.
    files.retain(|(name, file)| !fs::read(root.join(name)).is_ok_and(|there| there == file.bytes));
    let names =
        [SPEC].into_iter().chain(files.iter().map(|(name, _)| name.as_str())).chain(to_encrypt.iter().map(|it| it.0));
    if let Some(taken) = names.map(|name| root.join(name)).find(|path| exists(path)) {
        let finding = OUTPUT.finding(format!("{} exists already, and nothing was written", taken.display()));
        return Err(finding.help("give `-o` a new folder"));
    }

    let mut new_key = None;
    for (name, document) in to_encrypt {
        let encrypted = ichor_sops::encrypt(&document, &root.join(name), work.env.keys())?;
        work.found.extend(encrypted.findings);
        new_key = new_key.or(encrypted.new_key);
        files.push((name.into(), public(encrypted.text)));
    }
    // Last, so that a run which is killed leaves no spec that lacks a file.
    files.push((SPEC.into(), public(spec.to_owned())));
    let mut done = Vec::new();
    for (name, file) in &files {
        let path = root.join(name);
        if let Err(error) = create(&path, file, &mut done) {
            done.iter().for_each(|path| drop(fs::remove_file(path)));
            let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
            let reason = if is_full { "the disk is full".to_owned() } else { error.to_string() };
            let finding = OUTPUT.finding(format!("cannot write {}: {reason}", path.display()));
            return Err(finding.help("check that you may write there, and that the disk has room"));
        }
    }
    Ok((done, new_key))
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn create(path: &Path, file: &File, done: &mut Vec<PathBuf>) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    // The file gets its name only once it is complete, so that a killed run leaves no partial file.
    let permissions = Permissions::from_mode(if file.is_private { 0o600 } else { 0o666 });
    let mut staged = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
    staged.write_all(&file.bytes)?;
    staged.persist_noclobber(path)?;
    done.push(path.to_owned());
    Ok(())
}
