//! The folder of a cluster's logs.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const KEPT: usize = 10;
const TIME_FORMAT: &str = "%Y%m%dT%H%M%S%.3fZ";

/// A new log that only its owner can read. Names sort by age.
pub(crate) fn create(folder: &Path, command: &str) -> io::Result<(File, PathBuf)> {
    let path = folder.join(format!("{}-{command}.log", jiff::Timestamp::now().strftime(TIME_FORMAT)));
    let file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
    Ok((file, path))
}

/// Deletes the oldest logs in the folder of `current`. Files with other names belong to the user, and are kept.
pub(crate) fn prune(current: &Path) {
    let Some(Ok(entries)) = current.parent().map(fs::read_dir) else { return };
    let mut older: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    older.retain(|path| path != current && is_log(path));
    older.sort();
    for path in older.iter().rev().skip(KEPT - 1) {
        // One that cannot be deleted now is tried again by the next run.
        let _ = fs::remove_file(path);
    }
}

fn is_log(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".log"));
    let Some((time, command)) = name.and_then(|name| name.split_once('-')) else { return false };
    jiff::civil::DateTime::strptime("%Y%m%dT%H%M%S%.fZ", time).is_ok()
        && command.bytes().all(|byte| byte.is_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_ten_logs_stay_and_so_do_other_files() {
        let folder = tempfile::tempdir().unwrap();
        let old = |day: u32| folder.path().join(format!("202001{day:02}T000000.000Z-up.log"));
        let others = ["notes.log", "20190101T000000.000Z-up copy.log"].map(|name| folder.path().join(name));
        for path in (1..=12).map(old).chain(others.clone()) {
            fs::write(path, "").unwrap();
        }
        let (_, current) = create(folder.path(), "down").unwrap();
        prune(&current);
        assert_eq!((1..=12).filter(|day| old(*day).exists()).collect::<Vec<_>>(), Vec::from_iter(4..=12));
        assert!(current.exists() && others.iter().all(|path| path.exists()));
    }
}
