//! Snapshots of etcd on this machine's disk. They are never there in the clear.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use ichor_planner::{EtcdContents, Outcome};
use ichor_sops::{Keys, Sealer};
use ichor_spec::Cluster;
use ichor_talos_api::{Client, Error, SnapshotCheck};
use ichor_yaml::Diagnostic;
use tempfile::NamedTempFile;
use tokio::time::timeout;

use super::TRANSFER_TIMEOUT;
use crate::access::describe;
use crate::database;
use crate::execute::{STEP_TIMEOUT, outcome};
use crate::files::{cannot_write, create_private_folder};
use crate::rules::SNAPSHOT_UNUSABLE;

const PIECE: usize = 1 << 20;
/// A database is made of whole pages, and a page of whole blocks of this size.
const BLOCK: usize = 512;

/// Whom a cluster's snapshots are encrypted to.
#[derive(Clone, Debug)]
pub struct Recipients {
    /// age public keys.
    pub keys: Vec<String>,
    /// The file that an age key had to be made in. The user has to be told to back it up.
    pub new_key: Option<PathBuf>,
}

impl Recipients {
    pub fn of(cluster: &Cluster) -> Result<Self, Diagnostic> {
        let keys = named(cluster);
        if !keys.is_empty() {
            return Ok(Self { keys, new_key: None });
        }
        let own = ichor_sops::ensure_key(&Keys::discover())?;
        Ok(Self { keys: vec![own.recipient], new_key: own.created_in })
    }
}

/// Whoever can open the secrets can read all of etcd anyway.
pub(super) fn named(cluster: &Cluster) -> Vec<String> {
    Some(cluster.backups.recipients.clone())
        .filter(|named| !named.is_empty())
        .unwrap_or_else(|| ichor_sops::recipients_of(&cluster.secrets))
}

/// An encrypted file that appears under its name only once it is whole and on the disk.
struct SnapshotFile<'a> {
    path: &'a Path,
    sealer: Sealer<NamedTempFile>,
}

impl<'a> SnapshotFile<'a> {
    fn create(cluster: &Cluster, path: &'a Path) -> Result<Self, Outcome> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // A folder that is there is the user's, and is not given a `.gitignore`.
        if !folder.exists() {
            create_private_folder(folder).map_err(failed)?;
        }
        let recipients = Recipients::of(cluster).map_err(failed)?;
        let file = tempfile::Builder::new().prefix(".partial-snapshot-").tempfile_in(folder);
        let sealer = file.and_then(|file| Sealer::new(&recipients.keys, &cluster.name, file));
        Ok(Self { path, sealer: sealer.map_err(|error| unwritable(path, &error))? })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Outcome> {
        self.sealer.write_all(bytes).map_err(|error| unwritable(self.path, &error))
    }

    fn finish(self) -> Result<(), Outcome> {
        let file = self.sealer.finish().map_err(|error| unwritable(self.path, &error))?;
        file.as_file().sync_all().map_err(|error| unwritable(self.path, &error))?;
        file.persist_noclobber(self.path).map_err(|error| unwritable(self.path, &error.error))?;
        Ok(())
    }
}

fn failed(finding: Diagnostic) -> Outcome {
    Outcome::Failed(finding.message().to_owned())
}

fn unwritable(path: &Path, error: &io::Error) -> Outcome {
    failed(cannot_write(path, error))
}

fn interrupted(error: Error) -> Outcome {
    Outcome::Retryable(error.to_string())
}

async fn transfer(work: impl Future<Output = Result<(), Outcome>>) -> Outcome {
    match timeout(TRANSFER_TIMEOUT, work).await {
        Ok(Ok(())) => Outcome::Done,
        Ok(Err(outcome)) => outcome,
        Err(_) => Outcome::Retryable("the transfer took too long".to_owned()),
    }
}

pub(crate) async fn take(client: &Client, cluster: &Cluster, path: &Path) -> Outcome {
    transfer(async {
        let mut file = SnapshotFile::create(cluster, path)?;
        let mut snapshot = client.etcd_snapshot().await.map_err(interrupted)?;
        let mut check = SnapshotCheck::default();
        while let Some(piece) = snapshot.next().await.map_err(interrupted)? {
            check.update(&piece);
            file.write(&piece)?;
        }
        if !check.is_whole() {
            return Err(Outcome::Retryable("the snapshot does not match its checksum".to_owned()));
        }
        file.finish()
    })
    .await
}

/// Saves the database of a member that has no quorum, in the form of a snapshot.
///
/// With `revision`, the copy is one to restore from, and must be readable and at that revision. Without it, whatever
/// the node has is saved.
pub(crate) async fn copy_database(client: &Client, cluster: &Cluster, path: &Path, revision: Option<i64>) -> Outcome {
    transfer(async {
        let mut bytes = match client.etcd_database().await {
            // etcd has made its folder and never written a database, so there is nothing to lose.
            Err(Error::NotFound(_)) if revision.is_none() => return Ok(()),
            other => other.map_err(interrupted)?,
        };
        let found = database::read(&bytes).map(|contents| contents.revision);
        match (revision, &found) {
            (Some(_), Err(damage)) => return Err(Outcome::Retryable(format!("its database is unreadable: {damage}"))),
            (Some(expected), Ok(found)) if *found != expected => {
                let reason = format!("etcd has gone from revision {expected} to {found} since it was read");
                return Err(Outcome::Failed(reason));
            }
            _ => {}
        }
        // A damaged database gets no checksum, so that it is never taken for a whole snapshot.
        if found.is_ok() {
            SnapshotCheck::append_checksum(&mut bytes);
        }
        let mut file = SnapshotFile::create(cluster, path)?;
        file.write(&bytes)?;
        file.finish()
    })
    .await
}

/// The snapshot in the clear, ending in its checksum. The file may be encrypted, and may be a copied database.
fn load(cluster: &Cluster, path: &Path) -> Result<Vec<u8>, Diagnostic> {
    const OTHER_FILE: &str = "name a whole file that `ichor backup` or `talosctl etcd snapshot` wrote";
    const OTHER_KEY: &str = "point SOPS_AGE_KEY_FILE at the key, or decrypt it with `age -d` and name the result";
    let unusable = |why: String, help: &str| {
        SNAPSHOT_UNUSABLE.finding(format!("cannot restore from {}: {why}", path.display())).help(help)
    };
    let mut bytes = match decrypt(cluster, path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none() => {
            return Err(unusable(error.to_string(), OTHER_KEY));
        }
        Err(error) => return Err(unusable(describe(&error), OTHER_FILE)),
    };
    let mut check = SnapshotCheck::default();
    bytes.chunks(PIECE).for_each(|piece| check.update(piece));
    if check.is_whole() {
        return Ok(bytes);
    }
    if !bytes.len().is_multiple_of(BLOCK) {
        return Err(unusable("it does not end in its checksum".to_owned(), OTHER_FILE));
    }
    if let Err(damage) = database::read(&bytes) {
        return Err(unusable(format!("it has no checksum, and {damage}"), OTHER_FILE));
    }
    SnapshotCheck::append_checksum(&mut bytes);
    Ok(bytes)
}

fn decrypt(cluster: &Cluster, path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = BufReader::new(File::open(path)?);
    ichor_sops::unseal(file, &named(cluster), &Keys::discover())?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads the whole of a snapshot, so that nothing is wiped for one that cannot be restored. Gives what it holds, if
/// that can be told.
pub fn check_snapshot(cluster: &Cluster, path: &Path) -> Result<Option<EtcdContents>, Diagnostic> {
    let snapshot = load(cluster, path)?;
    Ok(database::read(&snapshot).ok())
}

pub(crate) async fn restore(client: &Client, cluster: &Cluster, path: &Path) -> Outcome {
    let snapshot = match load(cluster, path) {
        Ok(snapshot) => snapshot,
        Err(finding) => return failed(finding),
    };
    let starts = (0..snapshot.len()).step_by(PIECE);
    let pieces = starts.map(move |start| snapshot[start..snapshot.len().min(start + PIECE)].to_vec());
    match outcome(TRANSFER_TIMEOUT, client.upload_snapshot(futures::stream::iter(pieces)), None).await {
        Outcome::Done => outcome(STEP_TIMEOUT, client.bootstrap_from_snapshot(), None).await,
        // The upload alone changes nothing.
        Outcome::Unknown(reason) => Outcome::Retryable(reason),
        other => other,
    }
}
