//! Writing files atomically, so that a kill or a full disk leaves no partial file.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ichor_yaml::Diagnostic;
use tempfile::TempPath;

use crate::rules::CANNOT_WRITE;

/// As many symbolic links as Linux follows.
const MOST_LINKS: usize = 40;

/// What to do about a file that is already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overwrite {
    /// Fail if the file exists, and flush to the disk. This is for files that cannot be recreated.
    Never,
    /// Replace it, and flush to the disk.
    Durably,
    /// Replace it without waiting for the disk. This is for files that are cheap to recreate.
    Quickly,
}

/// Who may read a new file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readers {
    Owner,
    /// Whoever the umask allows.
    Anyone,
}

/// A file that is written under a temporary name beside its path. Dropping it deletes it.
#[derive(Debug)]
#[must_use]
pub struct StagedFile {
    temporary: TempPath,
    path: PathBuf,
    overwrite: Overwrite,
}

impl StagedFile {
    pub fn new(path: &Path, text: &str, readers: Readers, overwrite: Overwrite) -> Result<Self, Diagnostic> {
        let stage = || {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
            let permissions = Permissions::from_mode(if readers == Readers::Owner { 0o600 } else { 0o666 });
            let file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
            file.as_file().write_all(text.as_bytes())?;
            if overwrite != Overwrite::Quickly {
                file.as_file().sync_all()?;
            }
            io::Result::Ok(file.into_temp_path())
        };
        let temporary = stage().map_err(|error| cannot_write(path, &error))?;
        Ok(Self { temporary, path: path.to_owned(), overwrite })
    }

    /// A new text for a file that exists, with the permissions that it has.
    pub fn replacing(path: &Path, text: &str) -> Result<Self, Diagnostic> {
        let staged = Self::new(path, text, Readers::Owner, Overwrite::Durably)?;
        let copied = path.metadata().and_then(|old| fs::set_permissions(&staged.temporary, old.permissions()));
        copied.map(|()| staged).map_err(|error| cannot_write(path, &error))
    }

    /// Renames the file into place. That needs no space, so files that are all staged first appear together or not at
    /// all.
    pub fn commit(self) -> Result<(), Diagnostic> {
        let renamed = match self.overwrite {
            Overwrite::Never => self.temporary.persist_noclobber(&self.path),
            Overwrite::Durably | Overwrite::Quickly => self.temporary.persist(&self.path),
        };
        renamed.map_err(|failure| cannot_write(&self.path, &failure.error))
    }
}

/// Writes a file that only its owner can read. For a path that the user gave, go through [`Destination`].
pub fn write_private(path: &Path, text: &str, overwrite: Overwrite) -> Result<(), Diagnostic> {
    StagedFile::new(path, text, Readers::Owner, overwrite)?.commit()
}

/// What a path that the user gave refers to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Stdout,
    /// A pipe, a terminal or an open file descriptor, which is written to and never replaced.
    Stream(PathBuf),
    /// A file or folder that may not exist yet, with symbolic links followed so that they stay links.
    File(PathBuf),
}

impl Destination {
    pub fn of(given: &Path) -> Result<Self, Diagnostic> {
        if given.as_os_str() == "-" {
            return Ok(Self::Stdout);
        }
        let mut path = given.to_owned();
        for _ in 0..MOST_LINKS {
            if path == Path::new("/dev/stdout") {
                return Ok(Self::Stdout);
            }
            // These links lead to whatever the shell opened, which is not ours to replace even if it is a file.
            if path.starts_with("/dev/fd") || path.starts_with("/proc/self/fd") {
                return Ok(Self::Stream(path));
            }
            let Ok(kind) = path.symlink_metadata().map(|metadata| metadata.file_type()) else {
                return Ok(Self::File(path));
            };
            if kind.is_block_device() {
                let finding = CANNOT_WRITE.finding(format!("{} is a disk", given.display()));
                return Err(finding.help("mount it, and give the path of a file on it"));
            }
            if kind.is_file() || kind.is_dir() {
                return Ok(Self::File(path));
            }
            if !kind.is_symlink() {
                return Ok(Self::Stream(path));
            }
            let target = path.read_link().map_err(|error| cannot_write(given, &error))?;
            path = path.parent().unwrap_or(Path::new("")).join(target);
        }
        let finding = CANNOT_WRITE.finding(format!("{} is a loop of symbolic links", given.display()));
        Err(finding.help("remove the link, or give another path"))
    }

    /// Copies `data` to standard output or to a stream. It fails if the reader goes away before the end.
    pub fn send(&self, data: &mut dyn Read) -> Result<(), Diagnostic> {
        match self {
            Self::Stdout => {
                let mut stdout = io::stdout().lock();
                let sent = io::copy(data, &mut stdout).and_then(|_| stdout.flush());
                sent.map_err(|error| cannot_write(Path::new("to standard output"), &error))
            }
            Self::Stream(path) => {
                let sent = File::options().append(true).open(path).and_then(|mut stream| io::copy(data, &mut stream));
                sent.map(drop).map_err(|error| cannot_write(path, &error))
            }
            Self::File(path) => Err(cannot_write(path, &io::Error::other("it is not a pipe or a device"))),
        }
    }
}

/// Makes a folder that only its owner can enter and that git ignores, whatever the repository's own rules say.
pub fn create_private_folder(path: &Path) -> Result<(), Diagnostic> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| cannot_write(path, &error))?;
    let ignore = path.join(".gitignore");
    // An empty `.gitignore` hides nothing. A full disk or a power cut may have left one.
    if fs::metadata(&ignore).is_ok_and(|metadata| metadata.len() > 0) {
        return Ok(());
    }
    StagedFile::new(&ignore, "*\n", Readers::Anyone, Overwrite::Quickly)?.commit()
}

/// The finding for a write that failed.
pub fn cannot_write(path: &Path, error: &io::Error) -> Diagnostic {
    let (reason, help) = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            ("the disk is full".to_owned(), "free some space, and run the command again")
        }
        io::ErrorKind::NotFound => ("its folder does not exist".to_owned(), "create the folder, or correct the path"),
        io::ErrorKind::PermissionDenied => {
            ("permission denied".to_owned(), "get write access to its folder, or use another one")
        }
        io::ErrorKind::BrokenPipe => ("the reader stopped early".to_owned(), "check the command that reads from it"),
        _ => (ichor_log::describe(error), "check the path, and that you may write there"),
    };
    CANNOT_WRITE.finding(format!("cannot write {}: {reason}", path.display())).help(help)
}
