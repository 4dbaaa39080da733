//! A chart on this machine: a folder or an archive.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use sha2::{Digest, Sha256};

/// Far more than fits in a Helm release, but low enough to end a symlink loop.
const MOST_FILES: usize = 10_000;
const LARGEST_DESCRIPTION: u64 = 1 << 20;

pub(super) struct LocalChart {
    pub(super) version: String,
    pub(super) digest: String,
}

/// An error says why there is no chart.
pub(super) fn read(path: &Path) -> Result<LocalChart, String> {
    let reason = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound if path.exists() => "it has no Chart.yaml".to_owned(),
        io::ErrorKind::NotFound => "it does not exist".to_owned(),
        _ => error.to_string(),
    };
    let mut parts = Vec::new();
    let description = if path.is_dir() {
        let description = fs::read_to_string(path.join("Chart.yaml")).map_err(reason)?;
        gather(path, "", &mut parts).map_err(|error| error.to_string())?;
        description
    } else if path.exists() && !path.is_file() {
        return Err("it is neither a folder nor a file".to_owned());
    } else {
        let archive = fs::read(path).map_err(reason)?;
        parts.push(digest([&archive]));
        description_in(&archive).ok_or("it is not a chart archive")?
    };
    let description = ichor_yaml::parse_str("Chart.yaml", &description).map_err(|error| error.to_string())?;
    let version = description.str_at("version").ok_or("its Chart.yaml has no `version`")?;
    Ok(LocalChart { version: version.to_owned(), digest: digest(parts) })
}

/// 32 hexadecimal digits.
pub(super) fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut whole = Sha256::new();
    parts.into_iter().for_each(|part| whole.update(Sha256::digest(part)));
    whole.finalize().iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}

/// Hidden files are left out: they are an editor's or git's, and differ between checkouts.
fn gather(folder: &Path, prefix: &str, parts: &mut Vec<String>) -> io::Result<()> {
    let mut names = folder.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.sort();
    for name in names.iter().filter(|name| !name.as_encoded_bytes().starts_with(b".")) {
        if parts.len() > MOST_FILES {
            return Err(io::Error::other(format!("it holds more than {MOST_FILES} files")));
        }
        let (path, name) = (folder.join(name), format!("{prefix}/{}", name.display()));
        if path.is_dir() {
            gather(&path, &name, parts)?;
        } else if path.is_file() {
            parts.push(digest([name.into_bytes(), fs::read(path)?]));
        }
    }
    Ok(())
}

fn description_in(archive: &[u8]) -> Option<String> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(archive));
    let is_it = |path: &Path| path.ends_with("Chart.yaml") && path.components().count() == 2;
    let entry = archive.entries().ok()?.map_while(Result::ok).find(|entry| entry.path().is_ok_and(|it| is_it(&it)))?;
    io::read_to_string(entry.take(LARGEST_DESCRIPTION)).ok()
}
