//! `.ichor/<cluster>/`: a lock, credentials and hints. Losing it loses nothing.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ichor_planner::Record;
use ichor_spec::Cluster;
use ichor_yaml::Diagnostic;

use crate::rules::{ALREADY_RUNNING, CANNOT_WRITE};

#[derive(Clone, Debug)]
pub struct StateFolder {
    path: PathBuf,
}

/// The right to change the cluster, until it is dropped or the process ends.
#[derive(Debug)]
pub struct Lock {
    folder: StateFolder,
    _file: File,
}

impl StateFolder {
    /// Nothing is made until something is written.
    pub fn of(cluster: &Cluster) -> Self {
        Self { path: cluster.dir.join(".ichor").join(&cluster.name) }
    }

    /// The folders of the other clusters that were managed from the same project folder, with their names.
    pub fn others_beside(cluster: &Cluster) -> Vec<(String, Self)> {
        let mut others = Vec::new();
        for entry in fs::read_dir(cluster.dir.join(".ichor")).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name != cluster.name {
                others.push((name, Self { path: entry.path() }));
            }
        }
        others
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// A folder inside this one, with a lock of its own.
    pub fn within(&self, name: &str) -> Self {
        Self { path: self.path(name) }
    }

    pub fn write(&self, name: &str, text: &str) -> Result<(), Diagnostic> {
        self.create()?;
        write_private(&self.path(name), text, Overwrite::Durably)
    }

    /// A record that is missing is an empty one. So is one that is damaged, with a warning.
    pub fn record(&self) -> Record {
        let path = self.path("record.json");
        let reason = match fs::read(&path).map(|json| serde_json::from_slice(&json)) {
            Ok(Ok(record)) => return record,
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Record::default();
            }
            Err(error) => crate::describe(&error),
            Ok(Err(error)) => error.to_string(),
        };
        tracing::warn!("cannot read {} ({reason}), so ichor carries on from the cluster's state alone", path.display());
        Record::default()
    }

    pub fn lock(&self) -> Result<Lock, Diagnostic> {
        self.create()?;
        let path = self.path("lock");
        let opened = File::options().create(true).append(true).mode(0o600).open(&path);
        let mut file = opened.map_err(|error| cannot_write(&path, &error))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(cannot_write(&path, &error)),
            Err(TryLockError::WouldBlock) => {
                let holder = fs::read_to_string(&path).ok().and_then(|text| text.trim().parse::<u32>().ok());
                let holder = holder.map(|process| format!(" (process {process})")).unwrap_or_default();
                return Err(ALREADY_RUNNING
                    .finding(format!("another ichor{holder} is changing this cluster"))
                    .help("wait for it to end, then run this again; `ichor status` works meanwhile"));
            }
        }
        file.set_len(0)
            .and_then(|()| writeln!(file, "{}", std::process::id()))
            .map_err(|it| cannot_write(&path, &it))?;
        Ok(Lock { folder: self.clone(), _file: file })
    }

    fn create(&self) -> Result<(), Diagnostic> {
        self.path.parent().into_iter().chain([&*self.path]).try_for_each(create_private_folder)
    }
}

impl Lock {
    pub fn folder(&self) -> &StateFolder {
        &self.folder
    }

    pub(crate) fn save_record(&self, record: &Record) -> Result<(), Diagnostic> {
        let json = serde_json::to_string_pretty(record);
        self.folder.write("record.json", &json.map_err(|error| cannot_write(&self.folder.path, &error.into()))?)
    }
}

/// What [`write_private`] does about a file that is already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overwrite {
    /// Fail, and flush to the disk: for what cannot be made again.
    Never,
    /// Replace it, and flush to the disk.
    Durably,
    /// Replace it without waiting for the disk: for what is made again in a moment.
    Quickly,
}

/// Writes a file that only its owner can read. It appears whole or not at all.
pub fn write_private(path: &Path, text: &str, overwrite: Overwrite) -> Result<(), Diagnostic> {
    let write = || {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o600)).tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        if overwrite != Overwrite::Quickly {
            file.as_file().sync_all()?;
        }
        if overwrite == Overwrite::Never {
            file.persist_noclobber(path)?
        } else {
            file.persist(path)?
        };
        io::Result::Ok(())
    };
    write().map_err(|error| cannot_write(path, &error))
}

/// Makes a folder that only its owner can enter and that git ignores, whatever the repository's own rules say.
pub fn create_private_folder(path: &Path) -> Result<(), Diagnostic> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| cannot_write(path, &error))?;
    let ignore = path.join(".gitignore");
    if ignore.exists() { Ok(()) } else { fs::write(&ignore, "*\n").map_err(|error| cannot_write(&ignore, &error)) }
}

/// The finding for a write that failed.
pub fn cannot_write(path: &Path, error: &io::Error) -> Diagnostic {
    CANNOT_WRITE
        .finding(format!("cannot write {}: {}", path.display(), crate::access::describe(error)))
        .help("check that the folder exists, that you may write to it, and that the disk has room")
}
