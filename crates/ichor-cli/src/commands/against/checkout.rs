//! The files of a git revision, in a temporary folder. The repository's own index and work tree are not touched.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ichor_yaml::Diagnostic;
use tempfile::TempDir;

use crate::rules::BAD_REVISION;

pub(super) struct Checkout {
    repository: PathBuf,
    temporary: TempDir,
    commit: String,
}

fn git(folder: &Path, index: Option<&Path>, arguments: &[&OsStr]) -> Result<Vec<u8>, String> {
    let mut command = Command::new("git");
    command.current_dir(folder).args(arguments).envs(index.map(|index| ("GIT_INDEX_FILE", index)));
    let output = command.output().map_err(|error| format!("cannot run git: {error}"))?;
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(String::from_utf8_lossy(&output.stderr).trim().to_owned())
    }
}

fn words<const N: usize>(words: [&str; N]) -> [&OsStr; N] {
    words.map(OsStr::new)
}

impl Checkout {
    /// `folder` is anywhere in the repository.
    pub(super) fn of(folder: &Path, revision: &str) -> Result<Self, Diagnostic> {
        let failed = |reason: String| {
            let finding = BAD_REVISION.finding(format!("cannot read the revision {revision:?}: {reason}"));
            finding.help("name a branch, tag or commit of the spec's repository; in a shallow clone, fetch it first")
        };
        let folder = Path::new(".").join(folder);
        let top = git(&folder, None, &words(["rev-parse", "--show-toplevel"])).map_err(failed)?;
        let repository = PathBuf::from(OsStr::from_bytes(top.strip_suffix(b"\n").unwrap_or(&top)));
        let wanted = format!("{revision}^{{commit}}");
        let commit =
            git(&folder, None, &words(["rev-parse", "--verify", "--end-of-options", &wanted])).map_err(failed)?;
        let commit = String::from_utf8_lossy(&commit).trim().to_owned();

        let temporary = tempfile::tempdir().map_err(|error| failed(error.to_string()))?;
        let (index, mut prefix) = (temporary.path().join("index"), OsStr::new("--prefix=").to_owned());
        prefix.push(temporary.path().join("tree/"));
        git(&repository, Some(&index), &words(["read-tree", "--no-sparse-checkout", &commit])).map_err(failed)?;
        git(&repository, Some(&index), &["checkout-index".as_ref(), "--all".as_ref(), &prefix]).map_err(failed)?;

        // A file that git ignores, such as one with local variables, is the same for both revisions.
        let listing = words(["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]);
        for name in
            git(&repository, None, &listing).map_err(failed)?.split(|byte| *byte == 0).filter(|it| !it.is_empty())
        {
            let name = OsStr::from_bytes(name.strip_suffix(b"/").unwrap_or(name));
            let _ = std::os::unix::fs::symlink(repository.join(name), temporary.path().join("tree").join(name));
        }
        Ok(Self { repository, temporary, commit })
    }

    /// Where a file of the work tree is in the revision. `None` for one outside the repository.
    pub(super) fn path_of(&self, file: &Path) -> Option<PathBuf> {
        let folder = Path::new(".").join(file.parent()?).canonicalize().ok()?;
        let inner = folder.strip_prefix(self.repository.canonicalize().ok()?).ok()?;
        Some(self.temporary.path().join("tree").join(inner).join(file.file_name()?))
    }

    /// Whether a tracked file at or under this path differs from the revision.
    pub(super) fn has_changed(&self, path: &Path) -> bool {
        let Ok(path) = path.canonicalize() else { return false };
        let arguments =
            ["diff".as_ref(), "--name-only".as_ref(), self.commit.as_ref(), "--".as_ref(), path.as_os_str()];
        git(&self.repository, None, &arguments).is_ok_and(|names| !names.is_empty())
    }
}
