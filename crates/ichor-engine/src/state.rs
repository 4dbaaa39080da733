//! `.ichor/<cluster>/`: a lock, credentials and hints. Losing it loses nothing.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ichor_planner::Record;
use ichor_spec::Cluster;
use ichor_yaml::Diagnostic;

use crate::files::{Overwrite, cannot_write, create_private_folder, write_private};
use crate::rules::ALREADY_RUNNING;

#[derive(Clone, Debug)]
pub struct StateFolder {
    path: PathBuf,
}

/// The exclusive right to change the cluster, until it is dropped or the process ends.
#[derive(Debug)]
pub struct Lock {
    folder: StateFolder,
    _file: File,
}

impl StateFolder {
    /// Nothing is created until something is written.
    pub fn of(cluster: &Cluster) -> Self {
        Self { path: cluster.dir.join(".ichor").join(&cluster.name) }
    }

    /// The folders of the other clusters that were managed from the folder `project`, with their names.
    pub fn others_in(project: &Path, cluster: &Cluster) -> Vec<(String, Self)> {
        let mut others = Vec::new();
        for entry in fs::read_dir(project.join(".ichor")).into_iter().flatten().flatten() {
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

    /// A missing record counts as empty. So does a damaged one, with a warning.
    pub fn record(&self) -> Record {
        let path = self.path("record.json");
        let reason = match fs::read(&path).map(|json| serde_json::from_slice(&json)) {
            Ok(Ok(record)) => return record,
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Record::default();
            }
            Err(error) => ichor_log::describe(&error),
            Ok(Err(error)) => error.to_string(),
        };
        tracing::warn!("cannot read {} ({reason}), so ichor continues from the cluster's state alone", path.display());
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
                    .help("wait for it to finish, then run the command again; `ichor status` works in the meantime"));
            }
        }
        file.set_len(0)
            .and_then(|()| writeln!(file, "{}", std::process::id()))
            .map_err(|it| cannot_write(&path, &it))?;
        Ok(Lock { folder: self.clone(), _file: file })
    }

    /// Creates the folder if needed, and makes sure that git ignores it.
    pub fn create(&self) -> Result<(), Diagnostic> {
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
