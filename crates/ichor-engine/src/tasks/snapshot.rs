//! etcd snapshots on the local disk. They are never written unencrypted.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ichor_log::describe;
use ichor_planner::EtcdContents;
use ichor_sops::{Keys, Label, Sealer};
use ichor_spec::{Cluster, Host};
use ichor_talos_api::{Client, Error, Peer, SnapshotCheck};
use ichor_talos_config::Pem;
use ichor_yaml::Diagnostic;
use tempfile::NamedTempFile;
use tokio::time::timeout;

use super::{TRANSFER_TIMEOUT, transfer};
use crate::access::{Access, why_unconnected};
use crate::database;
use crate::execute::{STEP_TIMEOUT, call_node};
use crate::files::{cannot_write, create_private_folder};
use crate::rules::{BACKUP_FAILED, SNAPSHOT_UNUSABLE};
use crate::step_error::{StepError, StepErrorKind};

const PIECE: usize = 1 << 20;
/// A database is made of whole pages, and a page of whole blocks of this size.
const BLOCK: usize = 512;

/// Whom a cluster's snapshots are encrypted to.
#[derive(Clone, Debug)]
pub struct Recipients {
    /// age public keys.
    pub keys: Vec<String>,
    /// Where a new age key was saved, if one had to be generated. The user must be told to back it up.
    pub new_key: Option<PathBuf>,
}

impl Recipients {
    pub fn of(cluster: &Cluster) -> Result<Self, Diagnostic> {
        let keys = configured_recipients(cluster);
        if !keys.is_empty() {
            return Ok(Self { keys, new_key: None });
        }
        let own = ichor_sops::ensure_key(&Keys::discover())?;
        Ok(Self { keys: vec![own.recipient], new_key: own.created_in })
    }
}

/// The spec's recipients, or else those of the secrets file: anyone who can decrypt that can read all of etcd anyway.
pub fn configured_recipients(cluster: &Cluster) -> Vec<String> {
    if cluster.backups.recipients.is_empty() {
        return cluster.secrets.file().map(ichor_sops::recipients_of).unwrap_or_default();
    }
    cluster.backups.recipients.clone()
}

/// How a snapshot is encrypted and labelled.
#[derive(Clone, Debug)]
pub struct Sealing {
    /// age public keys.
    pub recipients: Vec<String>,
    pub label: Label,
}

impl Sealing {
    pub(crate) fn of(cluster: &Cluster, owner: Option<&str>) -> Result<Self, Diagnostic> {
        let label = Label { name: cluster.name.clone(), owner: owner.map(str::to_owned) };
        Ok(Self { recipients: Recipients::of(cluster)?.keys, label })
    }
}

/// Tells a cluster's snapshots from those of another with the same name. A talosconfig is enough to compute it.
pub fn owner_mark(talos_ca: &Pem) -> String {
    URL_SAFE_NO_PAD.encode(&digest(&SHA256, talos_ca.der()).as_ref()[..12])
}

/// An encrypted file that appears under its name only once it is complete and synced to disk.
struct SnapshotFile<'a> {
    path: &'a Path,
    sealer: Sealer<NamedTempFile>,
}

impl<'a> SnapshotFile<'a> {
    fn create(sealing: &Sealing, path: &'a Path) -> Result<Self, StepError> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // An existing folder belongs to the user, and gets no `.gitignore`.
        if !folder.exists() {
            create_private_folder(folder)?;
        }
        let file = tempfile::Builder::new().prefix(".partial-snapshot-").tempfile_in(folder);
        let sealer = file.and_then(|file| Sealer::new(&sealing.recipients, sealing.label.clone(), file));
        Ok(Self { path, sealer: sealer.map_err(|error| unwritable(path, &error))? })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), StepError> {
        self.sealer.write_all(bytes).map_err(|error| unwritable(self.path, &error))
    }

    fn finish(self) -> Result<(), StepError> {
        let file = self.sealer.finish().map_err(|error| unwritable(self.path, &error))?;
        file.as_file().sync_all().map_err(|error| unwritable(self.path, &error))?;
        file.persist_noclobber(self.path).map_err(|error| unwritable(self.path, &error.error))?;
        Ok(())
    }
}

fn unwritable(path: &Path, error: &io::Error) -> StepError {
    cannot_write(path, error).into()
}

fn interrupted(error: Error) -> StepError {
    StepError::from_source(StepErrorKind::Retryable, error)
}

async fn download(work: impl Future<Output = Result<(), StepError>>) -> Result<(), StepError> {
    match timeout(TRANSFER_TIMEOUT, work).await {
        Ok(result) => result,
        Err(_) => Err(StepError::retryable("the transfer took too long")),
    }
}

pub(crate) async fn take(client: &Client, sealing: &Sealing, path: &Path) -> Result<(), StepError> {
    download(async {
        let mut file = SnapshotFile::create(sealing, path)?;
        let mut snapshot = client.etcd_snapshot().await.map_err(interrupted)?;
        let mut check = SnapshotCheck::default();
        while let Some(piece) = snapshot.next().await.map_err(interrupted)? {
            check.update(&piece);
            file.write(&piece)?;
        }
        if !check.is_whole() {
            return Err(StepError::retryable("the snapshot does not match its checksum"));
        }
        file.finish()
    })
    .await
}

/// Takes a snapshot from the first of these control planes that gives one, with no more than the role `os:etcd:backup`.
pub async fn snapshot_directly(
    access: &Access,
    endpoints: &[(Host, u16)],
    sealing: &Sealing,
    path: &Path,
) -> Result<(), Diagnostic> {
    let mut reasons = Vec::new();
    for (address, port) in endpoints {
        let attempt = async {
            let client = match access.talos_by(tokio::time::Instant::now() + STEP_TIMEOUT, address, *port).await {
                Ok(Peer::Ours(client)) => client,
                Ok(_) => return Err(StepError::failed("it is not a node of the talosconfig's cluster")),
                Err(answer) => return Err(StepError::failed(why_unconnected(&answer))),
            };
            // This call needs a leader. A member without one would give a snapshot too, of data that may be old.
            call_node(STEP_TIMEOUT, client.etcd_members()).await?;
            take(&client, sealing, path).await
        };
        match attempt.await {
            Ok(()) => return Ok(()),
            Err(error) => reasons.push(format!("{address}: {error}")),
        }
    }
    let finding = BACKUP_FAILED.finding(format!("no control plane node gave a snapshot ({})", reasons.join("; ")));
    Err(finding.help("check that the talosconfig has the role `os:etcd:backup`; `ichor doctor` shows why etcd is down"))
}

/// Saves the database of a member that has no quorum, in the form of a snapshot.
///
/// With `revision`, the copy is one to restore from, and must be readable and at that revision. Without it, whatever
/// the node has is saved.
pub(crate) async fn copy_database(
    client: &Client,
    sealing: &Sealing,
    path: &Path,
    revision: Option<i64>,
) -> Result<(), StepError> {
    download(async {
        let mut bytes = match client.etcd_database().await {
            // etcd has made its folder and never written a database, so there is nothing to lose.
            Err(Error::NotFound(_)) if revision.is_none() => return Ok(()),
            other => other.map_err(interrupted)?,
        };
        let found = database::read(&bytes).map(|contents| contents.revision);
        match (revision, &found) {
            (Some(_), Err(damage)) => {
                return Err(StepError::retryable(format!("its database is unreadable: {damage}")));
            }
            (Some(expected), Ok(found)) if *found != expected => {
                let reason = format!("etcd has gone from revision {expected} to {found} since it was read");
                return Err(StepError::failed(reason));
            }
            _ => {}
        }
        // A damaged database gets no checksum, so that it is never taken for a whole snapshot.
        if found.is_ok() {
            SnapshotCheck::append_checksum(&mut bytes);
        }
        let mut file = SnapshotFile::create(sealing, path)?;
        file.write(&bytes)?;
        file.finish()
    })
    .await
}

/// The decrypted snapshot, ending in its checksum. The file may be encrypted, and may be a copied database.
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
    ichor_sops::unseal(file, &configured_recipients(cluster), &Keys::discover())?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads the whole of a snapshot, so that nothing is wiped for one that cannot be restored. Returns its
/// contents, if they can be read.
pub fn check_snapshot(cluster: &Cluster, path: &Path) -> Result<Option<EtcdContents>, Diagnostic> {
    let snapshot = load(cluster, path)?;
    Ok(database::read(&snapshot).ok())
}

pub(crate) async fn restore(client: &Client, cluster: &Cluster, path: &Path) -> Result<(), StepError> {
    let mut snapshot = load(cluster, path)?;
    match database::bump_revision(&mut snapshot, SystemTime::now()) {
        Ok(()) => SnapshotCheck::append_checksum(&mut snapshot),
        // The checksum says that etcd wrote this file, and the control planes are already wiped, so etcd gets to try.
        Err(damage) => tracing::warn!("the snapshot's revision is not bumped, since {damage}: reboot the workers"),
    }
    let starts = (0..snapshot.len()).step_by(PIECE);
    let pieces = starts.map(move |start| snapshot[start..snapshot.len().min(start + PIECE)].to_vec());
    transfer(client.upload_snapshot(futures::stream::iter(pieces))).await?;
    call_node(STEP_TIMEOUT, client.bootstrap_from_snapshot()).await
}
